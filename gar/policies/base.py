"""What a policy is. The base class is the paper's GAR, and every other policy overrides some of its steps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from inspect import cleandoc
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from gar._utils import GarError, figures, suggest
from gar._utils.rows import BARRED, any_in_row, any_true, greatest, none_in_row, operand
from gar.estimators import LogisticAccuracyEstimator
from gar.policies.backtest import Backtest
from gar.policies.bill import BillGuard
from gar.policies.caps import LooseCaps, RegionCaps
from gar.policies.ceiling import BELOW_FLOOR
from gar.policies.certificate import Certificate
from gar.policies.choices import Choices
from gar.policies.controllers import Controller, Pacer
from gar.policies.dispatch import Dispatcher, Offer
from gar.policies.estimates import Estimates
from gar.policies.floors import search_floor
from gar.policies.options import (
    DEFAULT_KEEP,
    LEARNT,
    Accuracy,
    Floor,
    Keep,
    KeepOf,
    LatencyLimit,
    MaxCost,
    Option,
    margin,
    options_of,
)
from gar.policies.result import Result
from gar.policies.safeguards import Doubt
from gar.policies.screen import Screen

TUNED_FOR = ("keep", "keep_of", "accuracy", "confidence", "per_task")  # the options that only `fit` reads
UNSERVED = "no model can take this request"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The least carbon among the choices that meet a floor on predicted accuracy and the latency limit.

    A policy gives each choice a gain and a cost, and the pick is the greatest gain - price * cost. Here every
    feasible choice has the same gain, so the least carbon wins. To define a subclass is to register it: its
    fields are its settings, and the first paragraph of its docstring is its help.
    """

    # What a subclass does not state of these five, it does not inherit.
    name: ClassVar[str] = "gar"  # in settings, flags and saved files
    label: ClassVar[str] = "GAR"  # in tables and figures
    summary: ClassVar[str]
    colour: ClassVar[str | None] = "#0072B2"
    marker: ClassVar[str | None] = "o"

    accuracy_estimator: ClassVar[Any] = LogisticAccuracyEstimator  # unless `gar.fit` is given another
    judges: ClassVar[bool] = False  # whether it looks at answers, and so needs a `judged` backtest
    ignores: ClassVar[tuple[str, ...]] = ()  # inherited options that it has no use for
    needs: ClassVar[tuple[str, ...]] = ()  # fields that `fit` or the user must set before it can route
    tuned_for: ClassVar[tuple[str, ...]] = TUNED_FOR  # options that it takes a new fit to change
    reaches_target_by: ClassVar[str] = "tau"  # the field that `fit` sets to reach `keep` or `accuracy`

    # The words of an explanation.
    wins_by: ClassVar[str] = "the least carbon"
    loses_by: ClassVar[str] = "emits more carbon"
    falls_back_to: ClassVar[str] = "the largest model"
    not_shortlisted: ClassVar[str] = "not on the policy's shortlist"

    keep: Keep = None
    keep_of: KeepOf = "best"
    accuracy: Accuracy = None
    tau: Floor = None
    latency_ms: LatencyLimit = None
    max_cost: MaxCost = None
    gamma_l: Annotated[float, Field(ge=0), margin("latency")] = 0.05
    gamma_c: Annotated[float, Field(ge=0), margin("carbon")] = 0.10
    price: Annotated[float | None, LEARNT] = 1.0
    shadow_prices: Annotated[list[float] | None, LEARNT] = None  # where each capped region's starts
    dollar_price: Annotated[float, LEARNT] = 0.0  # the gain that a dollar is worth, under `max_cost`
    bill_margin: Annotated[float, LEARNT] = 0.0  # the share by which it takes a bill to be underestimated
    loose_caps: Annotated[bool, LEARNT] = False  # true of a capped router that was saved in format version 1
    certificate: Annotated[Certificate | None, LEARNT] = field(default=None, compare=False, repr=False)
    notes: Annotated[tuple[str, ...], LEARNT] = field(default=(), compare=False, repr=False)  # on the fit

    # The rule.

    def limits(self, e: Estimates) -> Iterator[tuple[str, np.ndarray]]:
        """Each limit that defines the feasible set (Eq. 3): what failing it means, and who meets it."""
        if self.latency_ms is not None:
            yield "too slow", self.in_time(e)
        if (floor := self.floor(e)) is not None:
            yield BELOW_FLOOR, e.p >= operand(floor)

    def in_time(self, e: Estimates) -> np.ndarray:
        return operand(1 + self.gamma_l) * e.latency_ms <= operand(self.latency_ms)

    def floor(self, e: Estimates) -> np.ndarray | float | None:
        return self.tau

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return feasible

    def gain(self, e: Estimates) -> np.ndarray:
        return np.zeros(e.p.shape)

    def cost(self, e: Estimates) -> np.ndarray:
        return e.carbon_g / operand(e.unit_g)

    def fallback(self, e: Estimates) -> np.ndarray:
        """Who may serve a request that has no feasible choice."""
        if e.allowed is None:
            return e.choices.is_largest.repeat(len(e.p), 0)
        return greatest(np.broadcast_to(e.choices.params_b, e.p.shape), e.allowed)

    def pacer(self) -> Pacer | None:
        """A fresh controller of the carbon price, for a policy that moves it."""
        return None

    def controllers(self, choices: Choices) -> list[Controller]:
        """A fresh controller for each constraint that spans requests. They steer in this order."""
        kind = LooseCaps if self.loose_caps else RegionCaps
        caps = kind(choices.caps, choices.region.tolist(), self.shadow_prices) if choices.capped else None
        bill = None if self.max_cost is None else BillGuard(self)
        return [controller for controller in (bill, caps, self.pacer()) if controller is not None]

    # Tuning.

    def fit(self, backtest: Backtest) -> Self:
        """A copy with all that was left unset chosen on the backtest. Here, that is the floor."""
        if self.tau is not None or "keep" not in self.options():
            return self
        search = search_floor(backtest, self, self.target(backtest.reference(self.keeps_today).mean(axis=0)))
        how = "reaches" if search.reached else f"gives {search.accuracy:.3f}. No floor reaches"
        note = f"tau = {search.tau:.3f} {how} an accuracy of {search.aim:.3f} on the log."
        return self.replace(tau=search.tau).noting(note)

    def sweep(self, backtest: Backtest, points: int) -> dict[float, Self]:
        """The policy at about that many values of its knob, which trace its frontier."""
        return self.over("tau", np.linspace(0, 1, points))

    def over(self, knob: str, values: Any) -> dict[float, Self]:
        return {float(value): self.replace(**{knob: float(value)}) for value in values}

    @property
    def keeps_today(self) -> bool:
        """Whether its target is a share of today's accuracy."""
        return self.keep_of == "today" and self.accuracy is None

    def target(self, accuracies: np.ndarray) -> float:
        """The accuracy to reach, given that of each column of `Backtest.reference`."""
        return self.accuracy or (self.keep or DEFAULT_KEEP) * float(np.max(accuracies))

    def noting(self, note: str) -> Self:
        """A copy that tells the user of a default that `fit` chose, or of a target that it missed."""
        return self.replace(notes=(*self.notes, note))

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    # What the rest of GAR asks of a policy. A subclass has no need to override these.

    def feasible(self, e: Estimates) -> np.ndarray | None:
        """The mask of choices that are allowed and meet every limit, or None if there are no limits."""
        feasible = e.allowed
        for _, met in self.limits(e):
            feasible = met if feasible is None else feasible & met
        return feasible

    def offer(self, e: Estimates) -> Offer:
        return self.plain_offer(e)

    def plain_offer(self, e: Estimates) -> Offer:
        """The offer with no safeguards."""
        gain, feasible = self.gain(e), self.feasible(e)
        if feasible is None and type(self).shortlist is Policy.shortlist:
            violated = np.zeros(len(e.p), bool)
        else:
            feasible = np.ones(e.p.shape, dtype=bool) if feasible is None else feasible
            gain, violated = self._narrowed(e, gain, feasible)
        if self.dollar_price:
            gain = gain - self.dollar_price * e.cost_usd
        return Offer(gain, self.cost(e), feasible, violated)

    def _narrowed(
        self, e: Estimates, gain: np.ndarray, feasible: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gain of the shortlist, or of the fallback for a request that has none; and which have none."""
        eligible = self.shortlist(e, feasible)
        if eligible is not feasible:  # no subclass may take a request where it is not allowed
            eligible = eligible & feasible
        gain, violated = np.where(eligible, gain, BARRED), none_in_row(eligible)
        if any_true(violated):
            fallback = self.fallback(e)
            if e.allowed is not None:
                fallback = np.where(any_in_row(fallback & e.allowed)[:, None], fallback, True) & e.allowed
            if eligible is not feasible:
                fallback = np.where(any_in_row(feasible)[:, None], feasible, fallback)
            gain = np.where(violated[:, None] & fallback, 0.0, gain)
        return gain, violated

    @property
    def missing(self) -> list[str]:
        """The fields that have yet to be set."""
        aims = (self.keep or self.accuracy) and "keep" in self.options()
        names = (*self.needs, self.reaches_target_by) if aims else self.needs
        return [name for name in names if getattr(self, name) is None]

    @property
    def in_force(self) -> "Policy":
        """The rule that makes the picks: this one, once nothing is missing."""
        if self.missing:
            raise GarError(
                f"{self.label} needs {self.missing[0]}. Give it, or let gar.fit choose it from a log."
            )
        return self

    def screen(self) -> Screen | None:
        """A fresh watch for requests that are unlike the log, for a policy that has safeguards."""
        return None

    def planner(self, choices: Choices, judge: Any) -> Any:
        """A fresh `Planner`, for a policy that sets token caps or makes further calls."""
        return None

    @property
    def alone(self) -> "Policy":
        """The rule for a request that can make only one call."""
        return self

    def play(self, backtest: Backtest, dispatcher: Dispatcher) -> Result:
        return backtest.score(dispatcher.decide(backtest.estimates[:], backtest.carbon_g))

    def uncovered(self, e: Estimates) -> list[str | None]:
        """For each request, why a certificate that holds does not cover its pick; or else None."""
        if e.allowed is None and e.own_latency_ms is None and e.doubt is None and e.held_back is None:
            return [None] * len(e)
        reasons = np.full(len(e), None)
        if e.obstacle is not None and self.certificate is not None:
            e = e.replace(allowed=e.as_covered(e.choices.pool.names.index(self.certificate.best_model)))
        if e.own_latency_ms is not None and self.screen() is None:
            reasons[:] = "this router has no safeguard against estimated_tokens"
        if e.allowed is not None or e.own_latency_ms is not None:
            latency_ms = e.latency_ms if e.own_latency_ms is None else e.own_latency_ms
            masks = self.feasible(e.replace(allowed=None, latency_ms=latency_ms)), self.feasible(e), e.allowed
            then, now, allowed = (
                e.choices.over_regions(np.logical_or, np.ones(e.p.shape, bool) if m is None else m)
                for m in masks
            )
            reasons[any_in_row(then & ~now)] = "this request's length or regions make some models too slow"
            reasons[any_in_row(~allowed)] = "some models are not allowed or available for this request"
            if e.obstacle is not None:
                reasons[any_in_row(~allowed & (e.obstacle > 0))] = "some models cannot take this request"
        if e.held_back is not None:
            reasons[e.held_back] = "the limit on the bill barred a more accurate model"
        if e.doubt is not None:
            reasons = np.where(
                (e.doubt > 0) & (e.doubt != Doubt.OWED),
                np.array(list(map(str, Doubt)), dtype=object)[e.doubt],
                reasons,
            )
        if e.unserved is not None:
            reasons[e.unserved] = UNSERVED
        return reasons.tolist()

    def conditions(self, choices: Choices) -> dict[str, Any]:
        """Everything that decides which model a query gets, ready for JSON. A certificate records it."""
        mean = choices.grid.mean(choices.regions)[choices.region] + 1e-9
        grid = [float(mean[choices.model == m].min() / mean.min()) for m in np.unique(choices.model)]
        certified = self.certificate is None or self.price == self.certificate.price
        own = self.options().keys() - {name for kind in built_in() for name in kind.options()}
        return {
            "pool": [
                [m.name, m.joules_per_request, m.joules_per_token, m.joules_per_input_token]
                for m in choices.pool
            ],
            "regions": [
                [one.name, choices.places[r]] for one, r in zip(choices.items, choices.region, strict=True)
            ],
            "region_caps": choices.caps,
            "latency_ms": self.latency_ms and [self.latency_ms, self.gamma_l, *choices.network_ms.tolist()],
            "tau": self.tau,
            "max_cost": self.max_cost and [self.max_cost, choices.mix.identity],
            **({"baseline": choices.mix.identity} if self.keeps_today else {}),
            "price": None if certified else self.price,
            "grid": [] if self.screen() else grid,  # with safeguards, the grid has no say in accuracy
            **{name: repr(getattr(self, name)) for name in sorted(own)},
        }

    def setting(self) -> str:
        """Where its knobs stand, in a few words for a table."""
        values = {
            option.shown: getattr(self, name) for name, option in self.options().items() if option.shown
        }
        return ", ".join(
            text.format(figures(value) if isinstance(value, float) else value)
            for text, value in values.items()
            if isinstance(value, float | int | str)
        )

    @classmethod
    def options(cls) -> dict[str, Option]:
        return options_of(cls)  # type: ignore[arg-type]

    def idle(self, option: str) -> str | None:
        """Why an option has no effect on this policy as it stands, or None if it has one."""
        if option not in self.options():
            return f"{self.label} does not use {option}."
        if option in TUNED_FOR and getattr(self, self.reaches_target_by) is not None:
            return f"{self.reaches_target_by} is given, so {option} is not used."
        if option in ("keep", "keep_of") and self.accuracy is not None:
            return f"accuracy is given, so {option} is not used."
        if option == "gamma_l" and self.latency_ms is None:
            return "There is no latency limit, so gamma_l is not used."
        return None

    def __init_subclass__(cls, name: str = "", label: str = "", listed: bool = True) -> None:
        own = vars(cls)
        cls.name = name or own.get("name") or re.sub(r"(?<=[a-z\d])(?=[A-Z])", "-", cls.__name__).lower()
        cls.label = label or own.get("label") or cls.__name__
        cls.colour, cls.marker = own.get("colour"), own.get("marker")
        if listed:
            _register(cls)


POLICIES: dict[str, type[Policy]] = {}  # every class that has been defined, by name


def built_in() -> list[type[Policy]]:
    """The policies that come with GAR."""
    return [kind for kind in POLICIES.values() if kind.__module__.startswith("gar.")]


def policy_named(name: Any) -> type[Policy]:
    """The class with this name or label, among those that are defined. It never imports anything."""
    known = {word.casefold(): kind for kind in POLICIES.values() for word in (kind.label, kind.name)}
    if kind := POLICIES.get(str(name)) or known.get(str(name).casefold()):
        return kind
    raise GarError(
        f"The policy {name!r:.60} is not defined. {suggest(str(name), POLICIES)} "
        "For a policy of your own, import its class first."
    )


def _register(kind: type[Policy]) -> None:
    """A class takes the place of an earlier one of its name, as when a notebook's cell is run again."""
    for ours in built_in():
        if ours.name == kind.name or ours.label == kind.label:
            raise GarError(
                f"{ours.label} ({ours.name!r}) is a built-in policy. Give yours another name and label."
            )
    kind.summary = " ".join(cleandoc(kind.__doc__ or "A policy of your own.").partition("\n\n")[0].split())
    POLICIES[kind.name] = kind


_register(Policy)
