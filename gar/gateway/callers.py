"""Whose request it is: its session and its team, wherever a caller or LiteLLM has put them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_Notes = Sequence[Mapping[str, Any]]


def session_of(request: Mapping[str, Any], notes: _Notes) -> str | None:
    """The proxy lets a trace's id hide the session's header, and may make up an id for each request."""
    sent = (part["headers"] for part in notes if isinstance(part.get("headers"), Mapping))
    found = [
        value for some in sent for key, value in some.items() if str(key).lower() == "x-litellm-session-id"
    ]
    found += [*(part.get("session_id") for part in notes), request.get("litellm_session_id")]
    made_up = [part.get("session_id") for part in notes if part.get("litellm_session_id_generated")]
    return _first(one for one in found if one not in made_up)


def team_of(notes: _Notes) -> str | None:
    keys = "team", "user_api_key_team_alias", "user_api_key_team_id"
    return _first(part.get(key) for key in keys for part in notes)


def _first(values: Iterable[Any]) -> str | None:
    return next(filter(None, (str(value).strip() for value in values if value is not None)), None)
