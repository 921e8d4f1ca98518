"""A ceiling on a calendar period's carbon. It changes no pick until the period is on course to pass it."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import inf, isclose, isnan
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from gar._utils import carbon
from gar.grid.times import DAY_S, HOUR_S
from gar.policies.controllers import Controller
from gar.policies.demand import FADE, SLOTS, Book, flat, page, period_of, to_come, unflat
from gar.policies.estimates import Estimates

PRESSED = "the carbon ceiling came before the accuracy target"
BELOW_FLOOR = "below the accuracy floor"  # the one limit of a policy that gives way
PRICES = np.r_[0, np.geomspace(0.01, 100, 33), 1e9]  # the rungs: from no change, to the least carbon
TOP = len(PRICES) - 1
SPARE = 1.05  # once it acts, it leaves room for this many times the requests that it expects
REPAY = 1000  # a ceiling on the mean makes up for a debt over at least this many requests
REPLAY_S = 60  # how long a query's own timestamp stands for the present

HOLDS, CONFLICT, OUT_OF_REACH, SPENT = "holds", "conflict", "out of reach", "spent"


class Outlook(NamedTuple):
    """How the period stands, in modelled kg. `projected_kg` is its total if the ceiling changes no more."""

    status: str
    period: str
    budget_kg: float
    spent_kg: float
    projected_kg: float
    least_kg: float  # its total with the least carbon from now on
    mean_g: float | None = None  # of a ceiling on the mean, whose kg then follow the traffic

    def __str__(self) -> str:
        def shown(kg: float) -> str:
            if self.mean_g:
                return f"{carbon(self.mean_g * kg / self.budget_kg)} a request"
            return carbon(1000 * kg)

        facts = (
            f"This {self.period} has emitted {carbon(1000 * self.spent_kg)} CO2e. At the accuracy target it "
            f"is on course for {shown(self.projected_kg)}, against a ceiling of {shown(self.budget_kg)}."
        )
        if self.status == HOLDS:
            return facts
        acts = {
            CONFLICT: "The router gives up some accuracy to hold it",
            OUT_OF_REACH: f"Even the least carbon comes to {shown(self.least_kg)}, so the router takes that",
            SPENT: f"The ceiling is spent, so the router takes the least carbon until the next {self.period}",
        }[self.status]
        needed = max(self.spent_kg + SPARE * (self.projected_kg - self.spent_kg), self.budget_kg)
        return f"{facts} The two conflict. {acts}. To keep both takes a ceiling of {shown(needed)} or more."


class Ceiling(Controller):
    """Holds `budget_kg` over each period, or else a mean of `mean_g` a request.

    It learns what requests would emit at each of the `PRICES`, forecasts how many are still to come, and
    takes the lowest price at which they fit. A request then leaves the policy's pick only for less carbon.
    It starts to act on a low forecast, and from then on goes by the likely one.
    """

    name = "ceiling"
    leads = True
    _learnt = ("fitted", "recent", "curve", "count", "due")  # what a new fit makes stale
    moving = (*_learnt, "day", "hours", "profile", "limit", "acted", "rung", "eased", "share")

    def __init__(
        self, policy: Any, budget_kg: float | None, period: str, mean_g: float | None = None
    ) -> None:
        self.policy, self.period = policy, period
        self.budget_g, self.mean_g = 1000 * (budget_kg or 0), mean_g or 0.0
        self.fitted = crc32(f"{policy.name} {policy.setting()}".encode())
        self.limit = self.budget_g + self.mean_g
        self.days: Book = {}
        self.periods: Book = {}
        self.day, self.hours, self.profile = 0, [0.0] * 24, [0.0] * 24
        # Of recent traffic: routed requests, their `share`s and their grams; then the others and theirs.
        self.recent = [0.0] * 5
        self.curve = [0.0] * len(PRICES)  # the grams of a sample of those requests, at each price
        self.count = 0  # the requests steered
        self.acted = -1e9  # the first day of the period in which it last had to act
        self.rung, self.eased = (
            0,
            0.0,
        )  # the price in force, and the share of requests that meet the one below
        self.share = 1.0  # of the carbon: what that leaves
        self.due = [0.0] * 4  # the plan holds between two times, and up to these grams and this count
        self._stamp, self._stamped_at = 0.0, -inf
        self._news: tuple[Outlook, ...] = ()  # what is yet to be logged
        self._told: frozenset[tuple[int, bool]] = frozenset()
        self._batch: Any = None
        self._row, self._wanted = 0, -1

    def begin(self, e: Estimates) -> None:
        self._batch, self._row, self._wanted = _Batch(e, self.policy) if len(e) else None, 0, -1
        e.pressed = np.zeros(len(e), dtype=bool)

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        batch, row = self._batch, self._row
        if batch.e.follows:
            return values
        if self._wanted < 0:
            self._wanted = values.index(max(values))
            stamp = inf if batch.e.time is None else batch.e.time.item(row)
            self._stamp, self._stamped_at = stamp, -inf if isnan(stamp - stamp) else time.time()
            now, (since, until, grams, count) = self._now(), self.due
            if not (since <= now < until and self._open(now)[1] <= grams and self.count < count):
                self._plan(now)
        if not (rung := self.rung and self._rung()):
            return values
        return (batch.worth(row, self._wanted, PRICES[rung : rung + 1])[0] * (price or 1)).tolist()

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        if (batch := self._batch) is None:  # a call that was not picked here
            return self.book(carbon_g, 1)
        e, row, wanted = batch.e, self._row, self._wanted
        self._batch, self._row, self._wanted = batch if row + 1 < len(e) else None, row + 1, -1
        if e.spent is not None:  # the ledger counts a call under its token cap
            carbon_g *= batch.grams.item(row, choice) / (e.carbon_g.item(row, choice) or 1)
        self.book(carbon_g, int(not e.follows))
        if e.follows:
            return
        model, rung, self.count = e.choices.model, self._rung(), self.count + 1
        if rung and model[choice] != model[wanted]:
            e.pressed[row] = e.carbon_g.item(row, choice) < e.carbon_g.item(row, wanted)
        if (weight := 1 if self.recent[0] < 500 or self.count < 500 else 7 * (self.count % 7 == 0)) > 0:
            picks = np.r_[wanted, batch.worth(row, wanted, PRICES[1:]).argmax(axis=1)]
            if model[picks[rung]] != model[choice]:  # as in a conversation, which no price moves
                picks[:] = choice
            self.curve = (self.curve + weight * batch.grams[row].take(picks)).tolist()

    def affords(self, margin: np.ndarray, carbon_g: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """Which of a cascade's further calls are made. Each gains `margin` at the policy's own price."""
        made = margin[:, None] >= (PRICES - self.policy.price).clip(0) * cost[:, None]
        self.curve = (self.curve + carbon_g @ made).tolist()
        return np.asarray(made[:, self._rung()])

    def settle(self, ticket: int, extra_g: float) -> None:
        self.book(extra_g, 0)

    def recall(self, days: Mapping[int, Sequence[float]]) -> None:
        """Go by a ledger's requests and grams for each day, which knows the day that each call belongs to."""
        today = int(time.time() // DAY_S)
        first, end = period_of(today, self.period)
        within = [sums for day, sums in days.items() if first <= day < end]
        own, sums = page(self.periods, first, first), [float(sum(one[i] for one in within)) for i in (0, 1)]
        if not isclose(own[1], sums[1], rel_tol=1e-6):
            self.due = [0.0] * 4
        own[:] = sums
        for day in range(today - SLOTS + 2, today + 1):
            if day in days or day in self.days:
                page(self.days, day, today)[:] = days.get(day, (0.0, 0.0))[:2]
        requests, grams, *_ = days[max(days)] if days else (0, 0)
        if requests > 0 and not any(self.recent):  # something to project by, until it has requests of its own
            self.recent = [1.0, 1.0, grams / requests, 0.0, 0.0]

    def expect(self, share: float) -> None:
        """This share of the traffic is routed from now on. An earlier, smaller trial is no guide to that."""
        routed, others = self.recent[0], self.recent[3]
        if others * share > routed * (1 - share):
            kept = routed * (1 - share) / (others * share)
            self.recent[3:] = [kept * figure for figure in self.recent[3:]]
        self.due = [0.0] * 4

    def state(self) -> dict[str, Any]:
        return super().state() | {"days": flat(self.days), "periods": flat(self.periods)}

    def restore(self, state: dict[str, Any]) -> None:
        if state["fitted"] != self.fitted:  # what requests emitted under another rule says little of this one
            state = state | {key: getattr(self, key) for key in self._learnt}
        if state["limit"] != self.limit:  # and a new ceiling has had no conflict yet
            state = state | {key: getattr(self, key) for key in ("limit", "acted", "due")}
        super().restore(state)
        self.days, self.periods = unflat(state["days"]), unflat(state["periods"])

    def outlook(self) -> Outlook:
        """How the present period stands. Hold the router's lock."""
        return self._weigh(self._now())[0]

    def tell(self) -> None:
        """Log, once in a period, that it has to act; and once that it is spent."""
        for outlook in self._news:
            logging.getLogger("gar.ceiling").warning("%s", outlook)
        self._news = ()

    def _weigh(self, now: float) -> tuple[Outlook, int, float, float]:
        """The outlook, and the `rung`, `eased` and `share` that it calls for."""
        first, end = period_of(today := int(now // DAY_S), self.period)
        requests, spent = self.periods.get(first, (0.0, 0.0))
        hours = self.hours if today == self.day else [0.0] * 24
        low, likely = (max(n, 1) for n in to_come(now, end, self.days, hours, self.profile))
        if self.mean_g:
            low = likely = max(min(likely, requests), REPAY)
        routed, shares, routed_g, others, others_g = self.recent
        left = np.divide(self.curve, self.curve[0]) if self.curve[0] > 0 else np.ones(len(PRICES))
        each_g = (max(routed_g, 0) * routed / (shares or 1) * left + others_g) / (routed + others or 1)

        def room_g(more: float) -> float:
            """What each of so many more requests may emit."""
            return (self.budget_g + self.mean_g * (requests + more) - spent) / more

        budget, totals = self.budget_g + self.mean_g * (requests + likely), spent + likely * each_g
        surely_g = each_g[0] * max(1 - 2 / (routed + others + 1) ** 0.5, 0 if self.mean_g else 1 / low)
        status, rung, eased = HOLDS, 0, 0.0
        if spent >= self.budget_g > 0:
            status, rung = SPENT, TOP
        elif self.acted == first or surely_g > room_g(low):
            fits = each_g <= (most_g := room_g(SPARE * likely))
            rung = int(fits.argmax()) if fits.any() else TOP
            if rung and fits[rung] and each_g[rung - 1] <= room_g(1):
                eased = float((most_g - each_g[rung]) / (each_g[rung - 1] - each_g[rung]))
            if rung or totals[0] > 0.99 * budget:  # so that it does not flap between the two
                status = OUT_OF_REACH if totals[TOP] > budget else CONFLICT
        kg: Any = (float(grams) / 1000 for grams in (budget, max(spent, 0), totals[0], totals[TOP]))
        share = left[rung] + eased * (left[rung - 1] - left[rung])
        return (
            Outlook(status, self.period, *kg)._replace(mean_g=self.mean_g or None),
            rung,
            eased,
            float(share),
        )

    def _plan(self, now: float) -> None:
        spent, (first, end) = self._open(now)[1], period_of(int(now // DAY_S), self.period)
        outlook, self.rung, self.eased, self.share = self._weigh(now)
        if outlook.status != HOLDS:
            self.acted = first
            if (news := (first, outlook.status == SPENT)) not in self._told:
                self._told, self._news = self._told | {news}, (*self._news, outlook)
        wait, room = min((end * DAY_S - now) / 20, HOUR_S), abs(1000 * outlook.budget_kg - spent)
        since, requests = max(now - wait, first * DAY_S), min(self.count // 8, 200)
        self.due = [since, now + wait, spent + room / 30, self.count + requests]

    def _rung(self) -> int:
        """That of the request in hand. Multiples of the golden ratio spread the two evenly."""
        return self.rung - (self.count * 0.6180339887 % 1 < self.eased)

    def _now(self) -> float:
        return self._stamp if (clock := time.time()) < self._stamped_at + REPLAY_S else clock

    def _open(self, now: float) -> list[float]:
        """The requests and grams of that moment's period."""
        if (day := int(now // DAY_S)) != self.day:
            if total := sum(self.hours):
                self.profile = [FADE * p + n / total for p, n in zip(self.profile, self.hours, strict=True)]
            self.day, self.hours = day, [0.0] * 24
            self.recent, self.curve = ([FADE * x for x in sums] for sums in (self.recent, self.curve))
        first = period_of(day, self.period)[0]
        return self.periods.get(first) or page(
            self.periods, first, period_of(int(time.time() // DAY_S), self.period)[0]
        )

    def book(self, carbon_g: float, requests: int, routed: bool = True) -> None:
        """Count calls, or with no `requests` a correction. Traffic that is not `routed` counts too."""
        period = self._open(now := self._now())
        for sums in (period, self.days.get(self.day) or page(self.days, self.day, int(time.time() // DAY_S))):
            sums[0] += requests
            sums[1] += carbon_g
        self.hours[int(now % DAY_S // HOUR_S)] += requests
        self.recent[0 if routed else 3] += requests
        self.recent[1] += requests * self.share * routed
        self.recent[2 if routed else 4] += carbon_g


class FixedCeiling(Ceiling):
    """One that stays on a rung, to show what that price would do."""

    def __init__(self, policy: Any, rung: int) -> None:
        super().__init__(policy, None, "year")
        self.rung = rung

    def _plan(self, now: float) -> None:
        pass


class _Batch:
    """The requests in hand. Most need none of these arrays, so they are made on first use."""

    def __init__(self, e: Estimates, policy: Any) -> None:
        self.e, self.policy = e, policy

    @cached_property
    def grams(self) -> np.ndarray:
        return self.e.emitted_g

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        e = self.e
        usable = allowed = np.ones(e.p.shape, dtype=bool) if e.allowed is None else e.allowed
        for reason, met in self.policy.limits(e):
            usable = usable if reason == BELOW_FLOOR else usable & met
        return e.final_p, e.carbon_g / e.unit_g, np.where(usable.any(axis=1, keepdims=True), usable, allowed)

    def worth(self, row: int, wanted: int, prices: np.ndarray) -> np.ndarray:
        """For each price, each choice's accuracy over that price, less its cost. No dearer one can win."""
        p, cost, usable = (term[row] for term in self._terms)
        values = p / prices[:, None] - cost
        kept = values[:, wanted, None].copy()
        values = np.where(
            usable, np.where(cost < cost[wanted], values, np.minimum(values, kept - 1e-9)), -inf
        )
        values[:, wanted] = kept[:, 0]
        return values
