"""The routing rules. Each maps arrays of estimates to a gain and a cost for every choice.

`gar.dispatch` then picks the greatest gain - price * cost. The paper's floor rules are the case where every
feasible choice has the same gain, so that the least carbon wins.
"""

from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from gar.choices import Estimates
from gar.errors import GarError
from gar.pacing import GuardedPacer, Pacer, WindowPacer, YearlyPacer
from gar.settings import POLICY_OPTIONS, GarSettings
from gar.spelling import in_any_case

P = TypeVar("P", bound="Policy")

# Where regions have caps, a request may find all its choices full. So those that the rule passed over are
# ranked behind them, by this much if they are feasible and by twice this if they are not.
SET_ASIDE = -1e9


class Offer(NamedTuple):
    gain: np.ndarray  # (queries, choices), and -inf for a choice that is ruled out
    cost: np.ndarray  # (queries, choices)
    violated: np.ndarray  # (queries,)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """GAR: the least carbon among the choices that meet the floor and the latency limit.

    The other policies override one or two of its steps.
    """

    label: ClassVar[str] = "GAR"
    wins_by: ClassVar[str] = "the least carbon"
    loses_by: ClassVar[str] = "emits more carbon"
    falls_back_to: ClassVar[str] = "the largest model"
    not_shortlisted: ClassVar[str] = ""  # set it with `shortlist`, or `offer` may skip that step

    tau: float | None = None
    latency_ms: float | None = None
    gamma_l: float = 0.05
    gamma_c: float = 0.10
    price: float = 1.0
    tolls: list[float] | None = None  # where the price on each capped region starts

    def limits(self, e: Estimates) -> Iterator[tuple[str, np.ndarray]]:
        """Each limit that defines the feasible set (Eq. 3): what failing it means, and who meets it."""
        if e.allowed is not None:
            yield "region not allowed", e.allowed
        if self.latency_ms is not None:
            yield "too slow", (1 + self.gamma_l) * e.latency_ms <= self.latency_ms
        if (floor := self.floor(e)) is not None:
            yield "below the accuracy floor", e.p >= floor

    def floor(self, e: Estimates) -> np.ndarray | float | None:
        return self.tau

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return feasible

    def gain(self, e: Estimates) -> np.ndarray:
        return np.zeros(e.p.shape)

    def cost(self, e: Estimates) -> np.ndarray:
        return e.carbon_g / e.unit_g

    def fallback(self, e: Estimates) -> np.ndarray:
        """Who may serve a request that has no feasible choice."""
        return greatest(np.broadcast_to(e.choices.params_b, e.p.shape), e.allowed)

    def pacer(self) -> Pacer | None:
        """A fresh controller of the price, for a policy that moves it."""
        return None

    def feasible(self, e: Estimates) -> np.ndarray | None:
        """The mask of choices that meet every limit, or None if there are no limits."""
        feasible = None
        for _, met in self.limits(e):
            feasible = met if feasible is None else feasible & met
        return feasible

    def offer(self, e: Estimates) -> Offer:
        feasible = self.feasible(e)
        if feasible is None:
            if not self.not_shortlisted:
                return Offer(self.gain(e), self.cost(e), np.zeros(len(e), dtype=bool))
            feasible = np.ones(e.p.shape, dtype=bool)
        eligible = self.shortlist(e, feasible)
        violated = ~any_in_row(eligible)
        gain = np.where(eligible, self.gain(e), -np.inf)
        if np.count_nonzero(violated):
            eligible = np.where(any_in_row(feasible)[:, None], feasible, self.fallback(e))
            gain = np.where(violated[:, None] & eligible, 0.0, gain)
        if e.choices.capped:
            behind = np.where(feasible, SET_ASIDE, 2 * SET_ASIDE) + e.p
            behind = behind if e.allowed is None else np.where(e.allowed, behind, -np.inf)
            gain = np.where(gain > -np.inf, gain, behind)
        return Offer(gain, self.cost(e), violated)


@dataclass(frozen=True, kw_only=True)
class Fixed(Policy):
    """GAR-Fixed: GAR under a cap on each request. If nothing fits, the cap goes, and that is a violation."""

    label = "GAR-Fixed"
    not_shortlisted = "over the carbon cap"

    c_cap: float

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return feasible & ((1 + self.gamma_c) * e.carbon_g <= self.c_cap)


@dataclass(frozen=True, kw_only=True)
class Epsilon(Policy):
    """GAR-ε: the least carbon among the feasible choices within `epsilon` of the best of them."""

    label = "GAR-ε"
    not_shortlisted = "more than ε below the best accuracy"

    epsilon: float = 0.05

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return greatest(e.p, feasible, within=self.epsilon + 1e-12)


@dataclass(frozen=True, kw_only=True)
class Target(Policy):
    """GAR-Target: GAR with a floor for each dataset. Any other tag, or none, gets the pooled floor `tau`."""

    label = "GAR-Target"

    floors: dict[str, float]

    def floor(self, e: Estimates) -> np.ndarray | float | None:
        if e.dataset is None:
            return self.tau
        tags, floor_of = e.dataset.tolist(), in_any_case(self.floors)
        floors = {tag: floor_of(tag or "", self.tau or 0.0) for tag in set(tags)}
        return np.array([floors[tag] for tag in tags])[:, None]


@dataclass(frozen=True, kw_only=True)
class PrimalDual(Policy):
    """GAR-PD: the greatest p - lambda c~ / B among the feasible choices, with lambda moved by Eq. 9."""

    label = "GAR-PD"
    wins_by = "the best accuracy for its carbon"
    loses_by = "gives less accuracy for its carbon"

    budget_g: float
    window: int = 100
    eta: float = 0.05
    price: float = 0.0

    def gain(self, e: Estimates) -> np.ndarray:
        return e.p

    def cost(self, e: Estimates) -> np.ndarray:
        return e.carbon_g * ((1 + self.gamma_c) / self.budget_g)

    def pacer(self) -> Pacer:
        return WindowPacer(self.budget_g, self.window, self.price, self.eta)


@dataclass(frozen=True, kw_only=True)
class Price(Policy):
    """GAR-Price: the greatest p - lambda c among the choices in time, with c relative to the grid's mean."""

    label = "GAR-Price"
    wins_by = PrimalDual.wins_by
    loses_by = PrimalDual.loses_by
    falls_back_to = "the most accurate choice that is in time, or else the fastest"

    price: float = field()  # no default: it is certified, or the user's

    def gain(self, e: Estimates) -> np.ndarray:
        return e.p

    def fallback(self, e: Estimates) -> np.ndarray:
        fastest = greatest(-np.nan_to_num(e.latency_ms), e.allowed)
        in_time = Policy(latency_ms=self.latency_ms, gamma_l=self.gamma_l).feasible(e)
        if in_time is None:
            return greatest(self.gain(e))
        return np.where(any_in_row(in_time)[:, None], greatest(self.gain(e), in_time), fastest)


@dataclass(frozen=True, kw_only=True)
class MostAccurate(Price):
    """What GAR-Price does where no price can be certified: the model that was best on the log."""

    wins_by = "the best accuracy on the log (no price could be certified)"
    loses_by = Policy.loses_by
    not_shortlisted = "less accurate on the log"

    accuracies: list[float]  # of each model of the pool
    price: float = 1.0

    def gain(self, e: Estimates) -> np.ndarray:
        return np.broadcast_to(np.array(self.accuracies)[e.choices.model], e.p.shape)

    def shortlist(self, e: Estimates, feasible: np.ndarray) -> np.ndarray:
        return greatest(self.gain(e), feasible)


@dataclass(frozen=True, kw_only=True)
class Budget(Price):
    """GAR-Budget: GAR-Price's choice, with lambda moved by each request's overrun, and a guard.

    `price` is where lambda starts. `headroom` is the share of the window that is kept for surprises.
    """

    label = "GAR-Budget"

    budget_g: float
    window: int | None = 100
    price: float = 0.05
    headroom: float = 0.15

    def cost(self, e: Estimates) -> np.ndarray:
        return e.carbon_g / self.budget_g

    def pacer(self) -> Pacer:
        if self.window is None:
            return YearlyPacer(self.budget_g, self.price)
        return GuardedPacer(self.budget_g, self.window, self.price, self.headroom)


POLICIES: dict[str, type[Policy]] = {
    "gar": Policy,
    "fixed": Fixed,
    "epsilon": Epsilon,
    "target": Target,
    "primal-dual": PrimalDual,
    "price": Price,
    "budget": Budget,
}


def name_of(kind: type[Policy]) -> str:
    """The name in `GarSettings` of this policy, or of the nearest one that it derives from."""
    return next(name for base in kind.__mro__ for name, known in POLICIES.items() if known is base)


def from_settings(kind: type[P], settings: GarSettings, **tuned: Any) -> P:
    """A policy with its options from the settings, and from `tuned` for those found on data."""
    read = {"latency_ms", "gamma_l", *POLICY_OPTIONS[name_of(kind)]}
    options = {f.name: getattr(settings, f.name) for f in fields(kind) if f.name in read}
    options = {
        name: value for name, value in options.items() if value is not None or name == "window"
    } | tuned
    for f in fields(kind):
        if f.name not in options and f.default is MISSING:
            raise GarError(f"{kind.label} needs {f.name}. Give it, or let gar.fit choose it from a log.")
    return kind(**options)


def greatest(values: np.ndarray, among: np.ndarray | None = None, within: float = 0.0) -> np.ndarray:
    """A mask of the greatest values in each row, counting only those `among` a mask.

    >>> greatest(np.array([[3, 1, 2, 2]]), among=np.array([[False, True, True, True]]))
    array([[False, False,  True,  True]])
    """
    if among is None:
        return values >= _max_in_row(values) - within
    return among & (values >= _max_in_row(np.where(among, values, -np.inf)) - within)


# NumPy reduces short rows slowly. These two take a quarter of the time of any(axis=1) and max(axis=1).
def any_in_row(mask: np.ndarray) -> np.ndarray:
    return mask.dot(np.ones(mask.shape[1], dtype=bool))


def _max_in_row(values: np.ndarray) -> np.ndarray:
    return np.maximum.reduce(np.asfortranarray(values), axis=1, keepdims=True)
