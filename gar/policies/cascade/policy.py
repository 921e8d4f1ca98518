"""GAR-Cascade: GAR-Price with more actions, which are to cap an answer and to call again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from gar._utils import GarError
from gar.data.queries import MAX_CALLS
from gar.estimators.judge import Judge
from gar.policies.backtest import Backtest
from gar.policies.base import Policy
from gar.policies.bill import least_dollar_price, overrun
from gar.policies.caps import with_shadow_prices
from gar.policies.cascade.chains import Plan
from gar.policies.cascade.planner import Planner
from gar.policies.cascade.planning import planned, with_cut_price
from gar.policies.certificate import Certificate
from gar.policies.choices import Choices
from gar.policies.dispatch import CHUNK, Dispatcher
from gar.policies.estimates import Estimates
from gar.policies.options import LEARNT, Option, share
from gar.policies.price import Price
from gar.policies.result import Calls, Result
from gar.policies.safeguards import Safeguards
from gar.policies.search import TESTED, cases_of, certify, paired_test

STRIDE = 8  # of the tested prices, which is a factor of 1.6. A plan serves the prices within one stride.
LEAST_SAVING = 0.01  # of the carbon: for less, it is not worth a second call
IN_TIME = 0.95  # the share of chains that must meet the latency limit


@dataclass(frozen=True)
class Tuning:
    """What `fit` sets. A cascade holds a second one, for requests that can make only one call."""

    price: float | None
    certificate: Certificate | None
    safeguards: Safeguards | None
    plan: Plan | None
    shadow_prices: list[float] | None
    dollar_price: float

    @classmethod
    def of(cls, policy: "Cascade") -> Self:
        return cls(**{name: getattr(policy, name) for name in cls.__dataclass_fields__})


@dataclass(frozen=True, kw_only=True)
class Cascade(Price, name="cascade", label="GAR-Cascade"):
    """GAR-Price that also caps runaway answers, and looks at each answer to keep it or call another model.

    Where that does not pay on the log, it has no `plan`, and is GAR-Price.
    """

    colour, marker = "#004D38", "p"
    judges = True
    tuned_for = (*Price.tuned_for, "max_cut", "max_calls")

    max_cut: Annotated[
        float,
        Field(ge=0, le=0.5),
        share(
            "Final answers that may be cut (%)",
            "Share of final answers that a token cap may cut. They count as wrong.",
            (0, 0.1),
            step=0.005,
        ),
    ] = 0.0
    max_calls: Annotated[
        int,
        Field(ge=1, le=MAX_CALLS),
        Option("Most calls for a request", "Most calls for one request.", (1, MAX_CALLS), 1, advanced=True),
    ] = MAX_CALLS
    plan: Annotated[Plan | None, LEARNT] = None
    single: Annotated[Tuning | None, LEARNT] = None

    def gain(self, e: Estimates) -> np.ndarray:
        return e.p if e.chain_gain is None else e.chain_gain

    def usable(self, e: Estimates) -> np.ndarray | None:
        """The choices that any of a request's calls may take, if there is time."""
        return self._untimed.feasible(e)

    @cached_property
    def _untimed(self) -> Policy:
        return self.replace(latency_ms=None)

    def planner(self, choices: Choices, judge: Judge | None) -> Planner | None:
        return None if self.plan is None else Planner(self, choices, judge)

    @cached_property
    def alone(self) -> Policy:
        if self.single is None:
            return self
        own = vars(self.single) | {"single": None}
        changed = {  # what has been set or cleared since the fit holds for both
            "price": self.certificate is None or self.price != self.certificate.price,
            "shadow_prices": self.shadow_prices is None,
            "dollar_price": self.max_cost is None,
        }
        return self.replace(**{name: value for name, value in own.items() if not changed.get(name)})

    def fit(self, backtest: Backtest) -> Self:
        fresh = self.replace(plan=None, single=None)
        return fresh._or_today(fresh._cascading(backtest), backtest)

    def _cascading(self, backtest: Backtest) -> Self:
        best = self._priced(backtest)
        if best.certificate is not None and (best.certificate.price is None or self.per_task):
            why = "each task is certified on its own" if best.certificate.price else "no price is certified"
            return best.noting(f"It makes one call for each request and sets no cap, since {why}.")
        plain = best = with_shadow_prices(best, backtest.estimates)
        fresh = plain.replace(
            certificate=None, safeguards=plain.safeguards and replace(plain.safeguards, owed=None)
        )
        for calls in sorted({1, self.max_calls} - (set() if self.max_cut else {1})):
            other: Any = planned(fresh.replace(max_calls=calls), backtest.untimed())
            if self.price is None:
                other = other._certified(backtest) if other._gain(fresh, backtest, hopeful=True) > 0 else None
            else:
                other = other._with_dollar_price(backtest)
            if other is not None and other._beats(best, backtest):
                best = other.replace(max_calls=self.max_calls, single=Tuning.of(best) if calls > 1 else None)
        if best.plan is None:
            return best.noting("Token caps and further calls do not pay on this log, so it makes one call.")
        return best

    def _certified(self, backtest: Backtest) -> Self | None:
        """At the highest price that passes, by the walk of GAR-Price.

        A rehearsal is slow. So strides from the price of single calls find where the walk starts.
        """
        assert self.price is not None
        # GAR-Price has had its own chance to pass by luck, so this one gets half the risk.
        strict = self.replace(confidence=0.5 if self.confidence == 0.5 else (1 + self.confidence) / 2)
        test, cases, passed = paired_test(strict, backtest), cases_of(backtest), {}
        step = TESTED.index(self.price)
        plans = {step: self.plan}

        def passes(step: int) -> bool:
            nearest = min(plans, key=lambda other: abs(other - step))
            one = self.replace(price=TESTED[step], plan=plans[nearest])
            one = with_shadow_prices(one, backtest.estimates)
            if abs(nearest - step) >= STRIDE:
                plans[step] = (one := planned(one, cases[0])).plan
            elif one.max_calls == 1:
                one = with_cut_price(one, cases[0])
            one = one._with_dollar_price(backtest)
            if all(test.margin(one._rehearsed(case).correct) >= 0 for case in cases):
                passed[TESTED[step]] = one
            return TESTED[step] in passed

        end = len(TESTED)
        while not passes(step):
            if (end := step) < STRIDE:
                return None
            step -= STRIDE
        for stride in (STRIDE, 1):
            while step + stride < end and passes(step + stride):
                step += stride
            end = min(end, step + stride)
        certificate, runs = certify(strict, backtest, candidates=dict(sorted(passed.items())))
        certificate = replace(certificate, confidence=self.confidence)
        return passed[certificate.price].owing(certificate, runs) if certificate.price else None

    def _with_dollar_price(self, backtest: Backtest) -> Self:
        """With the least price on dollars at which whole chains keep the limit on the bill."""
        if self.max_cost is None:
            return self
        sample = backtest[:: -(-len(backtest) // 4000)]
        today_usd, other = sample.estimates.today_usd, sample.choices.not_today

        def spent(price: float) -> np.ndarray:
            run = self.replace(dollar_price=price)._rehearsed(sample)
            return overrun(self, run.cost_usd, today_usd, other[run.choice] | (run.calls > 1))

        return self.replace(dollar_price=least_dollar_price(spent, today_usd.mean(), 9))

    def _gain(self, other: Self, backtest: Backtest, hopeful: bool = False) -> float:
        """Over another at the same price, in right answers a request. `hopeful` adds two standard errors."""
        run, then = self._rehearsed(backtest), other._rehearsed(backtest)
        saved = ((1 - LEAST_SAVING) * then.carbon_g - run.carbon_g) / np.ravel(backtest.estimates.unit_g)
        gain = run.correct - then.correct + self.price * saved
        return float(gain.mean() + hopeful * 2 * gain.std() / np.sqrt(len(gain)))

    def _beats(self, other: Self, backtest: Backtest) -> bool:
        """Whether it is the better of the two, and keeps the limits as well."""
        run, then = backtest.replay(self), backtest.replay(other)
        if self.latency_ms is not None:
            now, before = (float(np.mean(one.latency_ms <= self.latency_ms)) for one in (run, then))
            if now < min(IN_TIME, before):
                return False
        if self.max_cost is not None:
            most_usd = max(self.max_cost * backtest.today().cost_usd.mean(), then.cost_usd.mean())
            if run.cost_usd.mean() > most_usd:
                return False
        if self.certificate is None:
            return self._gain(other, backtest) > 0
        return bool(run.carbon_g.mean() < (1 - LEAST_SAVING) * then.carbon_g.mean())

    def _rehearsed(self, backtest: Backtest) -> Result:
        """A quick replay, in which no controller moves."""
        return self.play(backtest, Dispatcher(self, backtest.choices, backtest.judge).without_controllers())

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        if backtest.fold is None:
            raise GarError(
                "A cascade learns at each point of its frontier, and would be scored on what it learnt from. "
                "Sweep a cross-fitted backtest, such as study.standard(Cascade) or trial.train."
            )
        policies, plan, planned_at = {}, None, 0.0
        for price, policy in Price.sweep(self.replace(single=None), backtest, points).items():
            if price > 1.6 * planned_at:
                policies[price], planned_at = planned(policy, backtest), price
            else:
                policies[price] = with_cut_price(policy.replace(plan=plan), backtest)
            plan = policies[price].plan
        return policies

    def setting(self) -> str:
        calls = 1 if self.plan is None else self.plan.calls
        return super().setting() + (", one call" if calls == 1 else f", up to {calls} calls")

    def play(self, backtest: Backtest, dispatcher: Dispatcher) -> Result:
        if dispatcher.planner is None:
            return super().play(backtest, dispatcher)
        # Requests go in rounds of calls. Where one bears on the next, few are under way together.
        together = 64 if dispatcher.controllers else 512 if self.max_cut else CHUNK // 2
        groups = np.array_split(np.arange(len(backtest)), max(-(-len(backtest) // together), 1))
        parts = [_calls(backtest, rows, dispatcher) for rows in groups]
        return backtest.score_calls(Calls._make(map(np.concatenate, zip(*parts, strict=True))), self.price)


def _calls(backtest: Backtest, rows: np.ndarray, dispatcher: Dispatcher) -> Calls:
    """The calls that these requests make, with each answer taken from the log."""
    e, planner, choices, i = (
        backtest.estimates[rows],
        dispatcher.planner,
        backtest.choices,
        np.arange(len(rows)),
    )
    choice, violated, _ = dispatcher.decide(e)
    shape, limit = (len(rows), MAX_CALLS), dispatcher.policy.latency_ms
    made = Calls(np.full(shape, -1), np.full(shape, np.inf), np.zeros(len(rows), dtype=int), violated)
    chains, cap, e = planner.chains(e), e.cap_on(choice), e.after(choice)
    while len(i):
        made.choice[i, chains.calls], made.cap[i, chains.calls] = choice, cap
        model = choices.model[choice]
        waited = limit and (backtest.waited_ms(rows[i], model, cap) + choices.network_ms[choice]) / limit
        chains = chains.after(model, *backtest.answers.at((rows[i], model)).under(cap), waited)
        made.final[i], go_on, choice, cap, violated = planner.follow(chains, e, dispatcher)
        i, chains, e = i[go_on], chains[go_on], e[go_on]
        made.violated[i] |= violated if len(i) else False
    return made
