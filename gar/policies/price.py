"""GAR-Price: one price on carbon, certified to keep an accuracy promise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from gar._utils.rows import any_in_row, greatest
from gar.estimators import SharedAccuracyEstimator
from gar.policies.backtest import Backtest
from gar.policies.base import Policy
from gar.policies.bill import overruns
from gar.policies.caps import with_shadow_prices
from gar.policies.certificate import Certificate
from gar.policies.dispatch import Offer
from gar.policies.estimates import Estimates
from gar.policies.options import LEARNT, Option, share
from gar.policies.paper import PrimalDual
from gar.policies.result import Result
from gar.policies.safeguards import Safeguards
from gar.policies.screen import Screen
from gar.policies.search import MIN_TASK, TESTED, certify, task_prices

SWEPT = np.r_[1e-4, np.geomspace(0.005, 20, 59)]  # for a frontier
_LIMITS = ("latency_ms", "gamma_l", "max_cost", "bill_margin")


@dataclass(frozen=True, kw_only=True)
class Price(Policy, name="price", label="GAR-Price"):
    """Trades accuracy against carbon, at the highest carbon price that is certified to keep the target.

    It takes the greatest p - lambda c among the choices in time, with c relative to the grid's mean.
    """

    colour, marker = "#009E73", "P"
    accuracy_estimator = SharedAccuracyEstimator
    ignores: ClassVar[tuple[str, ...]] = ("gamma_c",)
    needs: ClassVar[tuple[str, ...]] = ("price",)
    reaches_target_by = "price"
    wins_by = PrimalDual.wins_by
    loses_by = PrimalDual.loses_by
    not_shortlisted = PrimalDual.loses_by
    falls_back_to = "the most accurate choice that is in time, or else the fastest"

    confidence: Annotated[
        float,
        Field(ge=0.5, lt=1),
        share("Confidence that it holds (%)", "How sure it must be that the target holds.", (0.5, 0.99)),
    ] = 0.95
    per_task: Annotated[
        bool, Option("Certify each task", "Certify the target for each dataset too, not just for their mix.")
    ] = False
    price: Annotated[
        float | None,
        Field(ge=0),
        Option(
            "Carbon price λ",
            "A fixed carbon price, in place of a certified one.",
            slider=(0.001, 20),
            switch="Fix the price, with no certificate",
            start=lambda _: 1.0,
            advanced=True,
            shown="price {}",
        ),
    ] = None
    accuracies: Annotated[list[float] | None, LEARNT] = (
        None  # to rank the models by, if no price is certified
    )
    safeguards: Annotated[Safeguards | None, LEARNT] = None  # those of a certified price

    def gain(self, e: Estimates) -> np.ndarray:
        return e.p

    def fallback(self, e: Estimates) -> np.ndarray:
        if self.latency_ms is None:
            return greatest(self.gain(e), e.allowed)
        in_time = self.in_time(e) if e.allowed is None else self.in_time(e) & e.allowed
        fastest = greatest(-np.nan_to_num(e.latency_ms), e.allowed)
        return np.where(any_in_row(in_time)[:, None], greatest(self.gain(e), in_time), fastest)

    def offer(self, e: Estimates) -> Offer:
        if self.safeguards is None:
            return super().offer(e)
        return self.safeguards.offer(super().offer, self, e)

    def screen(self) -> Screen | None:
        return None if self.safeguards is None else Screen(self.safeguards)

    def fit(self, backtest: Backtest) -> Self:
        return self._or_today(self._priced(backtest), backtest)

    def _or_today(self, routed: Self, backtest: Backtest) -> Self:
        """The tuned policy; or today's one model, if that keeps the promise and limits for less carbon."""
        shown = routed.certificate
        if self.price is not None or shown is None or not (shown.holds and shown.stays):
            return routed
        unshown = replace(shown, price=None, emits_more=True, certified_tasks=[], tasks={})
        staying = self._uncertified(unshown, backtest)
        stay, run = (
            backtest.replay(with_shadow_prices(one, backtest.estimates)) for one in (staying, routed)
        )
        leaves = backtest.choices.not_today[stay.choice].any() or stay.violated.sum() > run.violated.sum()
        return routed if leaves or run.carbon_g.mean() < stay.carbon_g.mean() else staying

    def _priced(self, backtest: Backtest) -> Self:
        if self.price is not None:
            return self
        safeguards = Safeguards.of(backtest)
        certificate, runs = certify(self.replace(safeguards=safeguards), backtest)
        if self.per_task and (most := certificate.price):  # no task pays for what another is spared
            prices = task_prices(self.replace(safeguards=safeguards), backtest, most)
            safeguards = replace(safeguards, task_prices=prices)
            certificate, runs = certify(self.replace(safeguards=safeguards), backtest, most)
        if certificate.price is None:
            return self._uncertified(certificate, backtest)
        policy = self.replace(price=certificate.price, accuracies=None, safeguards=safeguards)
        policy = policy.owing(certificate, runs)
        if self.per_task and not safeguards.task_prices:
            return policy.noting(f"No dataset has {MIN_TASK} queries, so only their mix is certified.")
        return policy

    def _uncertified(self, certificate: Certificate, backtest: Backtest) -> Self:
        best = (~backtest.choices.not_today if certificate.stays else backtest.correct.mean(axis=0)).argmax()
        if self.max_cost and overruns(backtest.estimates, self).mean(axis=0)[best] > 0:
            # The best model cannot have every request, so it gets those that gain most by it.
            certificate = replace(certificate, more_queries=None, limited_by_bill=True)
            return self.replace(certificate=certificate, price=TESTED[0], safeguards=None)
        accuracies = backtest.log.correct.mean(axis=0)
        if certificate.stays:  # a more accurate model would cost carbon that the promise does not ask for
            accuracies[backtest.choices.model[best]] += 1
        return self.replace(certificate=certificate, accuracies=accuracies.tolist(), safeguards=None)

    def owing(self, certificate: Certificate, runs: Mapping[Backtest, Result]) -> Self:
        """With this certificate for its price, and safeguards that know what a request owes in its runs."""
        assert self.safeguards is not None
        judged = []
        for case, run in runs.items():
            e = case.estimates[:]
            if planner := self.planner(case.choices, case.judge):
                planner.open(e)
            judged.append((case, e.final_p, run))
        safeguards = self.safeguards.owing(certificate.target, judged, self.keeps_today)
        return self.replace(certificate=certificate, safeguards=safeguards)

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        """Without what holds one target, which would stop the frontier there."""
        free = self.replace(
            safeguards=self.safeguards and replace(self.safeguards, owed=None, task_prices={})
        )
        return free.over("price", SWEPT[np.linspace(0, len(SWEPT) - 1, points).astype(int)])

    @property
    def in_force(self) -> Policy:
        if self.price is not None or self.accuracies is None:
            return super().in_force
        limits: Any = {name: getattr(self, name) for name in _LIMITS}
        price = 1.0 if self.max_cost is None else TESTED[0]  # next best, if the bill bars it: by accuracy
        kind = _AsToday if self.certificate and self.certificate.stays else _MostAccurate
        return kind(of=self, price=price, shadow_prices=self.shadow_prices, **limits)

    def setting(self) -> str:
        failed = self.certificate is not None and self.certificate.price is None
        return "not certified" if self.price is None or failed else super().setting()


@dataclass(frozen=True, kw_only=True)
class _MostAccurate(Price, listed=False):
    """What a policy does where no price can be certified: the model that was best on the log."""

    wins_by = "the best accuracy on the log (no saving could be certified)"
    loses_by = Policy.loses_by
    not_shortlisted = "less accurate on the log"

    of: Price

    def limits(self, e: Estimates) -> Iterator[tuple[str, np.ndarray]]:
        return self.of.limits(e)

    def gain(self, e: Estimates) -> np.ndarray:
        return np.broadcast_to(np.array(self.of.accuracies)[e.choices.model], e.p.shape)

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return greatest(self.gain(e), feasible)

    def controllers(self, choices: Any) -> Any:
        return self.of.controllers(choices)


class _AsToday(_MostAccurate, listed=False):
    """The same, where the promise is against one model that runs today. That one comes first."""

    wins_by = "today's accuracy, or else the best on the log (no saving could be certified)"
    not_shortlisted = "not today's model"
