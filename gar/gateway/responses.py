"""Calls that go on from an earlier response, which only the deployment that gave it has."""

import json
from typing import Any, NamedTuple, Self

from gar._utils import GarError, require
from gar.gateway.limits import Deployment, Limits, id_of, labels_of
from gar.router.sessions import Pins

UNKNOWN = (
    "previous_response_id is not an id that this gateway gave, so the deployment that has it is not known. "
    "Send the id as the gateway returned it, or name that deployment's id as the model."
)


class Unavailable(GarError):
    """The only deployment that could serve a request cannot be called now."""


class Response(NamedTuple):
    """What is known of one. LiteLLM writes the deployment into its id, and the ledger keeps the rest."""

    id: str  # the provider's own
    deployment: str | None = None
    model: str | None = None  # the pool's entry, and so the effort
    routed: bool | None = None

    @classmethod
    def of(cls, response_id: Any) -> Self | None:
        """The proxy has decrypted the id by now."""
        if not (response_id and isinstance(response_id, str)):
            return None
        utils = require("litellm.responses.utils", "litellm").ResponsesAPIRequestUtils
        deployment = utils.get_model_id_from_response_id(response_id)
        own = utils.decode_previous_response_id_to_original_previous_response_id(response_id)
        return cls(own, None if deployment == "None" else deployment)  # "None" if no Router made the call

    @property
    def name(self) -> str:
        """What it is pinned by."""
        return f"gateway's response\n{self.id}"

    def pin(self, pins: Pins) -> None:
        if pins.get(self.name) != (value := json.dumps(self[1:])):
            pins.put(self.name, value)

    def recalled(self, pins: Pins) -> Self:
        """Two servers may give the same id, so a pin counts only if it is of the same deployment."""
        pinned = type(self)(self.id, *json.loads(pins.get(self.name) or "[]"))
        return pinned if self.deployment in (None, pinned.deployment) else self

    def among(self, stand_ins: list[Deployment], limits: Limits) -> list[Deployment]:
        """Its deployment: at the same effort, if that is known and allowed."""
        if not (own := [d for d in stand_ins if id_of(d) == self.deployment]):
            raise Unavailable(
                f"{self._held}, which is unhealthy, or is not in this group. Try again later, or send the "
                "whole conversation without previous_response_id."
            )
        if not (allowed := limits.within(own)):
            raise GarError(f"{self._held}. {limits.objection(own[0])}")
        return [d for d in allowed if labels_of(d)[0] == self.model] or allowed

    def check(self, deployment: Deployment) -> None:
        if self.deployment not in (None, id_of(deployment)):
            raise GarError(f"{self._held}, so this request cannot go to {id_of(deployment)}.")

    @property
    def _held(self) -> str:
        return f"The earlier response is held by the deployment {self.deployment!s:.200}"
