"""What a routed call takes with it: to its model, and into LiteLLM's spend logs."""

from collections.abc import Mapping
from typing import Any

from gar.gateway.call import Call
from gar.gateway.limits import metadata_of
from gar.gateway.params import Request, asking_for_logprobs, with_cap, with_params
from gar.gateway.view import Place, View

_SLOT = "spend_logs_metadata"
_NOTES = "gar_id", "gar_model", "gar_region", "gar_carbon_g"


def as_picked(asked: Request, view: View, place: Place, call: Call, call_type: Any) -> Request:
    """With the pool's params, the router's cap, and a request for what a cascade's judge reads."""
    request = with_params(asked, view.params(place), view.entries.share_a_model(place[0]))
    if (decision := call.decision) is None or (router := view.router) is None:
        return request
    if decision.max_tokens is not None:
        request = with_cap(request, decision.max_tokens, asked, call_type)
    if not decision.may_follow:
        return request
    judge = router.predictor.judge
    wanted = judge is not None and judge.expects_[router.pool.names.index(place[0]), 1]
    call.added_logprobs = bool(wanted and not request.get("logprobs"))
    return asking_for_logprobs(request) if wanted else request


def note_for_spend_logs(request: Request, signals: Any, call: Call | None) -> None:
    """Note a picked call's id and estimate. Any other loses those of an attempt or a request before it."""
    notes = {}
    if call is not None and (pick := call.decision) is not None:
        notes = dict(zip(_NOTES, (pick.id, pick.model.name, pick.model.region, pick.carbon_g), strict=True))
    elif call is not None:
        notes = {"gar_id": call.id}
    # Only in LiteLLM's own field: the other may be sent to the provider.
    own: Any = next(
        (one for one in metadata_of(request) if one.get("routing_plugin_signals") is signals), None
    )
    if own is None or not isinstance(stated := own.get(_SLOT) or {}, Mapping):
        return
    if "gar_id" in stated:
        stated = own[_SLOT] = {key: value for key, value in stated.items() if key not in _NOTES}
    if notes:
        own[_SLOT] = {**stated, **notes}
