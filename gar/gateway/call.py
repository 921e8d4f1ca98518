"""One caller's request, and what LiteLLM's callbacks are told of it."""

from dataclasses import dataclass, field
from typing import Any

from gar.gateway.responses import Response
from gar.gateway.view import Place, View
from gar.router import Decision
from gar.traffic import Chain
from gar.traffic.accounts import Entry


@dataclass
class Call:
    """It lasts over all the attempts that LiteLLM makes at the request, and is charged once.

    The router may change between them, so it holds its places by name.
    """

    id: str | None = None
    routed: bool | None = None  # its arm of a trial, once that is drawn
    session_id: str | None = None
    team: str | None = None
    dataset: str | None = None
    previous: Response | None = None  # that it goes on from
    ours: bool = False  # whether it has come to a deployment with a gar_model, or to its group
    view: View | None = None  # that the attempt in hand was picked under
    tried: set[Place] = field(default_factory=set)
    next: Place | None = None  # where the attempt that is about to be made goes
    decision: Decision | None = None  # for that attempt, if the router picked for it
    # If it is not routed:
    looked: bool = False  # whether the router has been asked what it would pick
    shadow: Decision | None = None  # that pick
    entry: Entry | None = None  # as it is booked
    # For a cascade:
    cascade: bool = False  # whether further calls can be made after it
    chain: Chain | None = None  # if they may be
    follows: bool = False  # whether it is such a further call, whose `decision` has been made and booked
    added_logprobs: bool = False  # whether it asks for them though its caller did not

    def signals(self) -> dict[str, Any]:
        """Where it goes and its estimates, for JSON. Empty if it is neither picked for nor passed by."""
        if (decision := self.decision) is not None:
            savings = {
                "saving_g": decision.baseline_g - decision.carbon_g,
                "saving_usd": decision.bill.saving_usd,
            }
            return {"id": decision.id, "routed": True, **_of(decision), **savings}
        if (entry := self.entry) is None:
            return {}
        return {
            "routed": False,
            **{key: getattr(entry, key) for key in ("id", "model", "region", "carbon_g", "cost_usd")},
            **dict.fromkeys(("violated", "certified"), False),
            "saving_g": 0.0,
            "saving_usd": entry.bill.saving_usd,
            "shadow": self.shadow and _of(self.shadow),
        }


def _of(pick: Decision) -> dict[str, Any]:
    figures = {key: getattr(pick, key) for key in ("violated", "certified", "carbon_g", "cost_usd")}
    return {"model": pick.model.name, "region": pick.model.region, **figures}
