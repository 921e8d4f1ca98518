"""Why a pick won, and why each other choice lost."""

from dataclasses import dataclass
from html import escape
from math import isnan
from typing import TYPE_CHECKING, NamedTuple, Self

from gar.choices import Estimates
from gar.dispatch import NOISE
from gar.policies import SET_ASIDE, Policy

if TYPE_CHECKING:
    import pandas as pd


class Candidate(NamedTuple):
    model: str
    region: str
    p_correct: float
    latency_p95_ms: float | None
    carbon_g: float
    picked: bool
    reason: str


@dataclass(frozen=True)
class Explanation:
    """A sentence on the pick, and a row for every choice."""

    summary: str
    candidates: list[Candidate]

    @classmethod
    def of(cls, policy: Policy, e: Estimates, pick: int, violated: bool, price: float) -> Self:
        """For the one request in `e`. `price` is lambda as it met it."""
        offer, feasible = policy.offer(e), policy.feasible(e)
        values = (offer.gain - price * offer.cost)[0].tolist()
        limits = [(reason, met[0].tolist()) for reason, met in policy.limits(e)]

        def reason(choice: int) -> str:
            failed = " and ".join(reason for reason, met in limits if not met[choice])
            if choice == pick:
                return "picked" + (f", though {failed}" if failed else "")
            if failed or values[choice] < SET_ASIDE / 2:
                return failed or policy.not_shortlisted
            if values[choice] > values[pick] + NOISE:
                return _CAPPED if e.choices.capped else "does not fit in the budget just now"
            return policy.loses_by if values[choice] < values[pick] - NOISE else "tied, and is no faster"

        rows = zip(
            e.choices.items, e.p[0].tolist(), e.latency_ms[0].tolist(), e.carbon_g[0].tolist(), strict=True
        )
        candidates = [
            Candidate(item.name, item.region, p, None if isnan(ms) else ms, g, i == pick, reason(i))
            for i, (item, p, ms, g) in enumerate(rows)
        ]
        won = f"{policy.label} picks {candidates[pick].model} in {candidates[pick].region}"
        if values[pick] < SET_ASIDE / 2:
            why = "the choices that it would rather take are in regions at their caps"
            why += ", and this one is a violation" * violated
        elif not violated:
            among = (
                "" if feasible is None and not policy.not_shortlisted else " among the choices that qualify"
            )
            why = f"it has {policy.wins_by}{among}"
        elif feasible is not None and not feasible.any():
            why = f"no choice meets every limit, a violation, so it takes {policy.falls_back_to}"
        elif offer.violated[0]:
            why = f"every feasible choice is {policy.not_shortlisted}, a violation, so that is set aside"
        else:
            why = "every choice that qualifies is in a region at its cap, a violation"
        return cls(f"{won}: {why}.", candidates)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.candidates).drop(columns="picked").astype({"latency_p95_ms": float})

    def __repr__(self) -> str:
        return (
            f"{self.summary}\n{self.to_frame().to_string(index=False, formatters=_SHOWN, na_rep='unknown')}"
        )

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(index=False, formatters=_SHOWN, na_rep="unknown")
        return f"<p>{escape(self.summary)}</p>{table}"


_CAPPED = "its region is capped, and is full or kept for requests that gain more"
_SHOWN = {"p_correct": "{:.3f}".format, "latency_p95_ms": "{:,.0f}".format, "carbon_g": "{:.3g}".format}
