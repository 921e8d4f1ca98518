"""A routed request, and why its pick won and each other choice lost."""

import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from html import escape
from math import inf, isnan
from secrets import token_hex
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from gar._utils import CarbonUnit, GarError, columns, dollars, wrapped
from gar.data import ModelMetadata
from gar.grid.times import duration, iso
from gar.policies import Estimates, Policy
from gar.policies.base import UNSERVED
from gar.router.reasons import Reasons

if TYPE_CHECKING:
    import pandas as pd

NO_CERTIFICATE = "the router has no certificate"


class Bill(NamedTuple):
    """A request's dollars, and what today would have been billed for it. None is not known."""

    cost_usd: float | None = None
    baseline_usd: float | None = None

    @property
    def saving_usd(self) -> float | None:
        cost, baseline = self
        return None if cost is None or baseline is None else baseline - cost


class Decision(NamedTuple):
    """One routed request, the same for Python, the command line, the service and LiteLLM."""

    id: str
    ticket: int  # its place in a budget's accounts; -1 if it was only looked at
    choice: int  # the index of `model` in the router's choices
    carbon_g: float  # as estimated
    grams_per_wh: float
    input_tokens: float
    baseline_g: float  # the estimate for today
    violated: bool
    certified: bool  # whether the router's certificate covers this pick
    model: ModelMetadata
    price: float = 0.0  # the carbon price that it met
    why_uncertified: str | None = None
    cost_usd: float | None = None  # as estimated; None if the model has no price
    baseline_usd: float | None = None  # the same for today
    start: datetime | None = None  # when to make the call, in UTC; None if the query has no deadline
    max_tokens: int | None = None  # the token cap that a cascade has set on this call
    may_follow: bool = False  # whether it is a call of a cascade, which may ask for another
    estimates: Estimates | None = None  # of every choice

    @property
    def bill(self) -> Bill:
        return Bill(self.cost_usd, self.baseline_usd)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters to send with the call."""
        return self.model.params_under(self.max_tokens)

    def is_cut(self, output_tokens: float, stated: bool | None = None) -> bool:
        return is_cut(self.max_tokens, output_tokens, stated)

    @property
    def waiting_saves_g(self) -> float | None:
        """The forecast saving against making the same call at once. A receipt does not have it."""
        if self.start is None or self.estimates is None:
            return None
        at_once, later = (
            grams.item(0, self.choice) for grams in (self.estimates.at_once_g, self.estimates.carbon_g)
        )
        return float(self.carbon_g * (at_once / later - 1) if later else at_once)

    @property
    def receipt(self) -> "Decision":
        """All that `feedback` needs, without the arrays. It holds nothing of the prompt."""
        return Decision(*self[:-1])


class Candidate(NamedTuple):
    model: str
    region: str
    p_correct: float
    latency_p95_ms: float | None
    carbon_g: float
    picked: bool
    reason: str
    cost_usd: float | None = None


@dataclass(frozen=True)
class Explanation:
    """What decided the pick and what it trades, and a row for every choice."""

    summary: str
    candidates: list[Candidate]
    decision: Decision = field(compare=False)

    @classmethod
    def of(cls, policy: Policy, decision: Decision) -> Self:
        if (e := decision.estimates) is None:
            raise GarError("A receipt has no estimates. Explain the decision that it came from.")
        why, model = Reasons(policy.in_force, decision, e), decision.model
        rows = zip(e.choices.items, why.p, e.latency_ms[0].tolist(), e.cost_usd[0].tolist(), strict=True)
        candidates = [
            Candidate(
                item.name,
                item.region,
                p,
                if_known(ms),
                why.grams[i],
                i == why.pick,
                why.outcome(i),
                if_known(usd),
            )
            for i, (item, p, ms, usd) in enumerate(rows)
        ]
        said = [
            f"{policy.label} picks {model.name} in {model.region}: {why.cause()}.",
            why.trade(),
            why.caveats(),
        ]
        if decision.why_uncertified not in (None, NO_CERTIFICATE, UNSERVED):
            said.append(f"Not certified: {decision.why_uncertified}.")
        return cls(" ".join(filter(None, said)), candidates, decision)

    @property
    def waiting(self) -> str | None:
        """For a query with a deadline: when it starts, and what that is forecast to save."""
        decision, e = self.decision, self.decision.estimates
        if decision.start is None or e is None:
            return None
        now, start = e.now.item(0), decision.start.timestamp()
        if saved_g := decision.waiting_saves_g:
            when = (
                f"Start at {iso(start)}, in {duration(start - now)}. Waiting is forecast to save "
                f"{saved_g / (saved_g + decision.carbon_g):.0%} of this call's carbon."
            )
        else:
            soon = "now" if start - now < 1 else "within this hour"
            when = f"Start {soon}, at {iso(start)}: no hour before the deadline is forecast to be cleaner."
        return " ".join(filter(None, [when, e.choices.grid.forecast_gap(decision.model.region, now)]))

    def to_dict(self) -> dict[str, Any]:
        """The decision as JSON, as `gar route --json` and the service give it."""
        decision, pick = self.decision, self.candidates[self.decision.choice]
        timing = decision.start and {
            "start": iso(decision.start.timestamp()),
            "waiting_saves_g": decision.waiting_saves_g,
            "waiting": self.waiting,
        }
        return {
            "model": pick.model,
            "region": pick.region,
            "params": decision.params,
            **(timing or {}),
            "violated": decision.violated,
            "certified": decision.certified,
            "why": self.summary,
            "p_correct": pick.p_correct,
            "latency_p95_ms": pick.latency_p95_ms,
            "carbon_g": decision.carbon_g,
            "saving_g": decision.baseline_g - decision.carbon_g,
            "cost_usd": decision.cost_usd,
            "saving_usd": decision.bill.saving_usd,
            "unserved": decision.why_uncertified == UNSERVED,
            "lambda": decision.price,
            "candidates": [candidate._asdict() for candidate in self.candidates],
        }

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        table = pd.DataFrame(self.candidates).astype({"latency_p95_ms": float, "cost_usd": float})
        return table[[*Candidate._fields[:5], "cost_usd", "reason"]]

    def _sentences(self) -> list[str]:
        params = self.decision.params
        send = f"Send these parameters with the call: {json.dumps(params)}" if params else None
        return [self.summary, *filter(None, [self.waiting, send])]

    def _table(self) -> str:
        """The candidates, less any column that is unknown or the same region throughout."""
        models, regions, p, ms, grams, _, outcomes, usd = zip(*self.candidates, strict=True)
        unit = CarbonUnit.of(grams)
        shown = {
            "Model": models,
            "Region": regions if len(set(regions)) > 1 else [],
            "Accuracy": [f"{one:.1%}" for one in p],
            "p95 ms": [None if one is None else f"{one:,.0f}" for one in ms],
            f"{unit.name} CO2e": [unit.number(one) for one in grams],
            "$/1,000": [None if one is None else dollars(1000 * one) for one in usd],
            "Outcome": outcomes,
        }
        table = [
            [name, *(cell or "unknown" for cell in cells)] for name, cells in shown.items() if any(cells)
        ]
        align = "".join("<" if name in ("Model", "Region", "Outcome") else ">" for name, *_ in table)
        note = "These are predictions for this request." + " Dollars are for 1,000 like it." * any(
            shown["$/1,000"]
        )
        return f"{columns(list(zip(*table, strict=True)), align)}\n{note}"

    def __repr__(self) -> str:
        summary, *rest = self._sentences()
        return "\n".join([wrapped(summary), *rest, "", self._table()])

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{escape(sentence)}</p>" for sentence in self._sentences())
        return f'<div class="tex2jax_ignore mathjax_ignore">{text}<pre>{escape(self._table())}</pre></div>'


def is_cut(cap: int | None, output_tokens: float, stated: bool | None) -> bool:
    """Whether an answer stopped at a limit. Unless that is stated, it did if it used all of its cap."""
    return output_tokens >= (cap or inf) if stated is None else bool(stated)


def check_tokens(output_tokens: float, input_tokens: float) -> None:
    if not all(0 <= count < inf for count in (output_tokens, input_tokens)):
        raise GarError(f"The token counts are {output_tokens} and {input_tokens}. Give 0 or more.")


def new_id() -> str:
    """Ids that are made together sort together, so a ledger's index grows at one end."""
    return f"{time.time_ns() >> 24:010x}{token_hex(7)}"


def time_of(call_id: str) -> float:
    """When `new_id` made it, in seconds since 1970."""
    return (int(call_id[:10], 16) << 24) / 1e9


def if_known(figure: float) -> float | None:
    return None if isnan(figure) else figure
