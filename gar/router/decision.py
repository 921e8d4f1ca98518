"""A routed request, and why its pick won and each other choice lost."""

import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from html import escape
from math import inf, isnan
from secrets import token_hex
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from gar._utils import GarError, columns, figures
from gar.data import ModelMetadata
from gar.data.abilities import Obstacle
from gar.grid.times import duration, iso
from gar.policies import Estimates, Policy
from gar.policies.base import UNSERVED
from gar.policies.bill import overruns
from gar.policies.ceiling import PRESSED
from gar.policies.dispatch import NOISE
from gar.policies.safeguards import Doubt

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
    """A sentence on the pick, and a row for every choice."""

    summary: str
    candidates: list[Candidate]
    decision: Decision = field(compare=False)

    @classmethod
    def of(cls, policy: Policy, decision: Decision) -> Self:
        e, pick, violated, label = decision.estimates, decision.choice, decision.violated, policy.label
        if e is None:
            raise GarError("A receipt has no estimates. Explain the decision that it came from.")
        if e.allowed is not None and e.allowed.all():  # as it would be outside a batch
            e = e.replace(allowed=None)
        policy = policy.in_force
        offer, doubt = policy.offer(e), 0 if e.doubt is None else e.doubt.item(0)
        values, feasible = (offer.gain - decision.price * offer.cost)[0].tolist(), offer.feasible
        plain = (offer.plain_gain - decision.price * offer.cost)[0].tolist()
        top = values.index(max(values))
        barred = [] if e.allowed is None else [(e.barred, e.allowed)]
        if e.allowed is not None and e.obstacle is not None:
            barred = [(e.barred, e.allowed | (e.obstacle > 0))]
            barred += [(str(one), e.obstacle != one) for one in Obstacle if one]
        usd = [if_known(cost) for cost in e.cost_usd[0].tolist()]
        kept = e.kept is not None and e.kept.item(0)
        pressed = decision.why_uncertified == PRESSED
        dear = overruns(e, policy)[0] > 0 if policy.max_cost else [False] * len(usd)
        limits = [(reason, met[0].tolist()) for reason, met in (*barred, *policy.limits(e))]

        def reason(choice: int) -> str:
            failed = " and ".join(reason for reason, met in limits if not met[choice])
            if choice == pick:
                return "picked" + (f", though {failed}" if failed else "")
            if kept and not failed and e.choices.model[choice] != e.choices.model[pick]:
                return "the conversation is on another model"
            if pressed and not failed and e.carbon_g[0, choice] > e.carbon_g[0, pick]:
                return "emits too much for the carbon ceiling"
            if not failed and not doubt and values[choice] < plain[choice] > plain[pick] + NOISE:
                return "less accurate than the certificate needs"
            if failed or values[choice] == -inf:
                return failed or ("not the most accurate on the log" if doubt else policy.not_shortlisted)
            if values[choice] > values[pick] + NOISE:
                if dear[choice]:
                    return "would take the bill past its limit"
                return _CAPPED if e.choices.capped else "does not fit in the budget just now"
            return policy.loses_by if values[choice] < values[pick] - NOISE else "tied, and is no faster"

        rows = zip(
            e.choices.items, e.p[0].tolist(), e.latency_ms[0].tolist(), e.carbon_g[0].tolist(), strict=True
        )
        candidates = [
            Candidate(item.name, item.region, p, if_known(ms), g, i == pick, reason(i), usd[i])
            for i, (item, p, ms, g) in enumerate(rows)
        ]
        won = f"{label} picks {candidates[pick].model} in {candidates[pick].region}"
        if e.unserved is not None and e.unserved.item(0):
            why = "no model can take this request, a violation, and this one comes nearest"
        elif kept:
            why = "the conversation is on this model" + ", though that breaks a limit" * violated
        elif pressed:
            why = "a more accurate choice would not fit under the ceiling" + ", a violation" * violated
        elif dear[pick] and violated and not offer.violated[0]:
            why = "every choice would take the bill past its limit, a violation"
        elif dear[top] and values[pick] < values[top] - NOISE:
            why = "the choice that it would rather take would put the bill past its limit"
            why += ", and this one is a violation" * violated
        elif values[pick] == -inf or (doubt and e.choices.model[top] != e.choices.model[pick]):
            why = "the choices that it would rather take are in regions at their caps"
            why += ", and this one is a violation" * violated
        elif doubt and not violated:
            why = "it is the most accurate model that qualifies, by the log"
            why += f", and {Doubt.OWED!s}" * (doubt == Doubt.OWED)
        elif not violated and plain[top] < max(plain) - NOISE:
            why = "it has the least carbon at the accuracy that the certificate needs"
        elif not violated:
            why = f"it has {policy.wins_by}" + ("" if feasible is None else " among the choices that qualify")
            why += ", with its price in dollars counted" * bool(policy.dollar_price)
        elif feasible is not None and not feasible.any():
            why = f"no choice meets every limit, a violation, so it takes {policy.falls_back_to}"
        elif offer.violated[0]:
            why = f"every feasible choice is {policy.not_shortlisted}, a violation, so that is set aside"
        else:
            why = "every choice that qualifies is in a region at its cap, a violation"
        if decision.why_uncertified not in (None, NO_CERTIFICATE, UNSERVED):
            why += f". Not certified: {decision.why_uncertified}"
        return cls(f"{won}: {why}.", candidates, decision)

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

    def __repr__(self) -> str:
        rows = [["Model", "Region", "P(correct)", "p95 ms", "g CO2e", "US$", "Outcome"]]
        for model, region, p, ms, carbon_g, _, reason, usd in self.candidates:
            latency = "unknown" if ms is None else f"{ms:,.0f}"
            dollars = "unknown" if usd is None else figures(usd)
            rows.append([model, region, f"{p:.3f}", latency, f"{carbon_g:#.3g}", dollars, reason])
        params = self.decision.params
        send = f"Send these parameters with the call: {json.dumps(params)}" if params else None
        head = "\n".join(filter(None, [self.summary, send, self.waiting]))
        return f"{head}\n\n{columns(rows, '<<>>>><')}"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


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


_CAPPED = "its region is capped, and is full or kept for requests that gain more"
