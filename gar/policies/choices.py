"""Models in regions: a prediction for each model becomes estimates for each choice."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from gar._utils import GarError, suggest
from gar.data import ModelMetadata, ModelPool, Queries, covers, lies_in, place_of, zone_of
from gar.data.abilities import FATAL, Obstacle
from gar.data.billing import no_price
from gar.data.efforts import is_among
from gar.estimators.predictor import Prediction
from gar.grid import Grid
from gar.grid.waiting import plan, present
from gar.policies.today import Mix


class Kept(IntEnum):
    """Whether a request was kept where its conversation is, and whether a free pick was more accurate."""

    NO = 0
    FREELY = 1
    AT_A_LOSS = 2


@dataclass(slots=True)
class Estimates:
    """All that a policy sees. Arrays have shape (queries, choices)."""

    choices: "Choices"
    p: np.ndarray
    latency_ms: np.ndarray
    carbon_g: np.ndarray
    unit_g: np.ndarray | float = 1.0  # the carbon that a price is relative to: one figure, or (queries, 1)
    allowed: np.ndarray | None = None  # the choices that each request may use; None if all may use any
    dataset: np.ndarray | None = None  # (queries,)
    barred: str = "region not allowed"  # what to say of a choice that is not `allowed`
    # These are for the safeguards of a certificate. The first three are from the `Prediction`.
    own_energy_wh: Any = None
    own_latency_ms: np.ndarray | None = None
    novelty: np.ndarray | None = None
    doubt: np.ndarray | None = None  # (queries,): each one's `Doubt`; None if there is none
    max_price: np.ndarray | None = None  # (queries, 1): the highest price that each one's task may meet
    traded: np.ndarray | None = None  # (queries,): the choice that a trade gave each, or else -1
    # These three are what dollars are worked out from. The last two have a column for each model.
    input_tokens: Any = None
    tokens: Any = None
    own_tokens: Any = None
    max_tokens: np.ndarray | None = None  # (queries,): the caller's own limit on the answer, or NaN
    held_back: np.ndarray | None = None  # (queries,): whether the limit on the bill cost it accuracy
    kept: np.ndarray | None = None  # (queries,): each one's `Kept`; None if no request has a conversation
    obstacle: np.ndarray | None = None  # each choice's `Obstacle`, if it would be allowed otherwise
    unserved: np.ndarray | None = None  # (queries,): whether no allowed choice can take it
    # These are None unless some query has a deadline. Then `carbon_g` is the forecast for the `start`.
    start: np.ndarray | None = None  # when each choice would be called, in seconds since 1970
    now: Any = None  # (queries,): when each was asked
    grams_per_wh: Any = None  # at the start
    at_once_g: Any = None  # the carbon with no waiting
    # These are for a cascade.
    fold: np.ndarray | None = None  # (queries,): in a backtest, the fold that each was held out in
    chain_p: np.ndarray | None = None  # the accuracy of a chain that starts with each choice
    chain_gain: np.ndarray | None = None  # the same, with what a cap saves and what later calls cost
    caps: np.ndarray | None = None  # the token cap that each choice would get; infinite for none
    spent: np.ndarray | None = None  # (queries, models): the share of its tokens that it would then use
    follows: bool = False  # whether these are further calls, for requests that have been counted
    # These two are for a ceiling, and have an entry for each query.
    time: np.ndarray | None = None  # its own timestamp, or NaN
    pressed: Any = None  # whether the ceiling moved it to another model, or stopped a further call

    @property
    def final_p(self) -> np.ndarray:
        """The predicted accuracy of the answer that will stand, if the request starts with each choice."""
        return self.p if self.chain_p is None else self.chain_p

    def cap_on(self, choice: np.ndarray) -> np.ndarray:
        """The token cap on each request's pick. A request in doubt has none."""
        caps = np.full(len(self), np.inf) if self.caps is None else self.caps[np.arange(len(self)), choice]
        return caps if self.doubt is None else np.where(self.doubt > 0, np.inf, caps)

    @property
    def cost_usd(self) -> np.ndarray:
        """What each choice is expected to be billed. It is NaN for a model with no price."""
        return self.choices.spread(self.choices.pool.cost_usd(self.input_tokens, self.tokens))

    @property
    def capped_tokens(self) -> np.ndarray:
        """`tokens` under any token caps. A request in doubt has none."""
        if self.spent is None:
            return self.tokens
        return self.tokens * (
            self.spent if self.doubt is None else np.where(self.doubt[:, None] > 0, 1, self.spent)
        )

    @property
    def billed_usd(self) -> np.ndarray:
        """`cost_usd` under any token caps."""
        return self.choices.spread(self.choices.pool.cost_usd(self.input_tokens, self.capped_tokens))

    @property
    def emitted_g(self) -> np.ndarray:
        """`carbon_g` under any token caps."""
        if self.spent is None:
            return self.carbon_g
        pool, queries = self.choices.pool, Queries(len(self), input_tokens=self.input_tokens)
        capped, whole = (
            pool.energy_wh(queries, tokens) + 1e-30 for tokens in (self.capped_tokens, self.tokens)
        )
        return self.carbon_g * self.choices.spread(capped / whole)

    @property
    def today_usd(self) -> np.ndarray:
        """The same for today, with an entry for each query."""
        usd = self.choices.today_usd(self.choices.pool.cost_usd(self.input_tokens, self.tokens))
        return usd * 0 if self.follows else usd

    def to_send(self, row: int, cap: float) -> int | None:
        """A token cap as a parameter. None where there is none, or the caller's own limit is no higher."""
        needless = cap == np.inf or (self.max_tokens is not None and self.max_tokens[row] <= cap)
        return None if needless else int(cap)

    def after(self, first: np.ndarray) -> "Estimates":
        """For the calls that follow these. They start when the first did, in whichever region."""
        if self.start is None:
            return self.replace(spent=None)
        start = np.broadcast_to(self.start[np.arange(len(self)), first, None], self.start.shape)
        carbon_g = np.where(start == self.start, self.carbon_g, self.at_once_g)  # no forecast for that hour
        return self.replace(start=start, carbon_g=carbon_g, spent=None)

    def as_covered(self, best: int) -> np.ndarray | None:
        """`allowed`, as a certificate sees it: a prompt may be too long for any model but its `best`."""
        if self.obstacle is None:
            return self.allowed
        too_long = np.isin(self.obstacle, (Obstacle.MAYBE_WINDOW, Obstacle.WINDOW))
        return self.allowed | (too_long & (self.choices.model != best))

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: slice | np.ndarray) -> "Estimates":
        sliced: list[Any] = [c[rows] if isinstance(c, np.ndarray) else c for c in _every_field(self)]
        return Estimates(*sliced)

    def sample(self, most: int = 4000) -> "Estimates":
        """At most that many requests, evenly spread, for a search that goes over them many times."""
        return self[:: -(-len(self) // most)]

    def replace(self, **changes: Any) -> "Estimates":
        return replace(self, **changes)


_every_field = attrgetter(*(field.name for field in fields(Estimates)))


class Choices:
    """The pool's models in the regions that may be used, on a grid.

    `reference_wh` is the mean energy of the hungriest model. A price is relative to that much energy at
    a mean intensity, so scaling the grid or the PUE changes no pick. That intensity is of the cleanest
    region that a model may use, for the model whose cleanest is the dirtiest.

    Savings and the bill are counted against today's `mix`. That is the `baseline`, which is a model or
    shares; else what a log says was `served`; else always-largest.
    """

    def __init__(
        self,
        pool: ModelPool,
        grid: Grid,
        reference_wh: float,
        pue: float | None = None,
        regions: Sequence[str] | None = None,
        region_caps: Mapping[str, float] | None = None,
        baseline: str | Mapping[str, float] | None = None,
        served: Mix | None = None,
    ) -> None:
        self.pool, self.grid, self.reference_wh, self.pue = pool, grid, reference_wh, pue or pool.pue
        self.served, self._stated = served, Mix.of(baseline, pool) if baseline else served
        hosted = {place_of(choice.region): choice.region for choice in reversed(pool.choices)}
        for name in (*(regions or ()), *(region_caps or ())):
            if not any(covers(name, region) for region in pool.region_names):
                raise GarError(f"No model of the pool runs in {name!r}. {suggest(name, hosted.values())}")
        self.items: tuple[ModelMetadata, ...] = tuple(
            c for c in pool.choices if not regions or lies_in(c.region, regions)
        )
        self.places = tuple(dict.fromkeys(place_of(choice.region) for choice in self.items))
        self.regions = tuple(hosted[place] for place in self.places)
        self.zones = tuple(map(zone_of, self.regions))
        grid.mean(self.regions)  # refuses an unknown region now, not at the first request

        self.model = np.array([pool.names.index(choice.name) for choice in self.items])
        self.region = np.array([self.places.index(place_of(choice.region)) for choice in self.items])
        self.params_b = np.array([choice.params_b for choice in self.items], dtype=float)
        network = {place_of(region.name): region.latency_ms for region in pool.regions}
        self.network_ms = np.array([network.get(place, 0.0) for place in self.places])[self.region]
        self._own_pue = {place_of(region.name): region.pue for region in pool.regions}
        self.pues = np.array([self.pue_in(choice.region) for choice in self.items], dtype=float)
        self._kwh = self.pues / 1000  # at the meter, for each Wh of a choice
        caps = pool.caps({_capped(name, hosted): share for name, share in (region_caps or {}).items()})
        self.caps = [caps.get(place, 1.0) for place in self.places]
        if sum(self.caps) < 1 - 1e-9:
            raise GarError(f"The caps of {list(self.regions)} add up to {sum(self.caps):.0%}. Raise one.")
        self.capped = min(self.caps) < 1
        self._unit: tuple[list[float], float] = [], 0.0  # the last mean intensities, and their unit
        self._one_each = self.model.tolist() == list(range(len(pool)))
        self.first_of = {model: i for i, model in reversed(list(enumerate(self.model.tolist())))}
        self._starts = np.flatnonzero(np.diff(self.model, prepend=-1))  # a model's choices are side by side
        self._widths = np.diff(self._starts, append=len(self))
        self._delayed = bool(self.network_ms.any())

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def largest(self) -> ModelMetadata:
        """Always-largest: the largest model, in its first region.

        It stands for life without a router, so no limit on regions moves it. Only a region that is out of
        use and has no known intensity is passed over.
        """
        for choice in sorted(self.pool.choices, key=lambda choice: -choice.params_b):
            with suppress(GarError):
                self.grid.mean(choice.regions)
                break
        return choice

    @cached_property
    def mix(self) -> Mix:
        return self._stated or Mix({self.largest.name: 1.0})

    @cached_property
    def today_models(self) -> tuple[ModelMetadata, ...]:
        """Those of the `mix`, each in its first region."""
        homes = {choice.name: choice for choice in reversed(self.pool.choices)}
        return tuple(homes[name] for name in self._stated.shares) if self._stated else (self.largest,)

    @property
    def today(self) -> ModelMetadata:
        """The one with the largest share."""
        return self.today_models[0]

    @cached_property
    def today_shares(self) -> np.ndarray:
        """The share of today's requests, for each model of the pool."""
        return np.array([self.mix.shares.get(name, 0.0) for name in self.pool.names])

    @property
    def today_name(self) -> str:
        return self.mix.in_words()

    @property
    def today_placed(self) -> str:
        return self.mix.in_words({one.name: f"{one.name} in {one.region}" for one in self.today_models})

    def is_today(self, name: str) -> bool:
        """Whether this one model is all of today."""
        return len(self.today_models) == 1 and name == self.today.name

    @cached_property
    def not_today(self) -> np.ndarray:
        """A mask of the choices whose model is not all of today."""
        return np.array([not self.is_today(item.name) for item in self.items])

    @cached_property
    def _today(self) -> tuple[np.ndarray, tuple[str, ...], np.ndarray, np.ndarray]:
        """The columns and regions of today's models, and the weights on their Wh (as kWh) and bills."""
        mix, models = self.mix, self.today_models
        kwh = [(mix.energy or mix.shares)[one.name] * self.pue_in(one.region) / 1000 for one in models]
        usd = [(mix.usd or mix.shares)[one.name] for one in models]
        columns = [self.pool.names.index(one.name) for one in models]
        return np.array(columns), tuple(one.region for one in models), np.array(kwh), np.array(usd)

    def today_usd(self, usd_by_model: np.ndarray) -> np.ndarray:
        """What today is expected to bill for each query, given what each model of the pool would."""
        columns, _, _, weights = self._today
        return np.asarray(usd_by_model.take(columns, axis=1).dot(weights))

    def today_g(self, prediction: Prediction, queries: Queries) -> np.ndarray:
        """What today is expected to emit for each query. It does not wait."""
        columns, regions, kwh, _ = self._today
        if queries.deadline is None:
            intensity = self.grid.at(regions, queries.timestamp)
        else:
            intensity = present(self.grid, regions, queries)[1]
        return np.add.reduce(prediction.energy_wh.take(columns, axis=1) * (intensity * kwh), axis=1)

    def check_prices(self, policy: Any) -> None:
        used = {*self.mix.shares, *(item.name for item in self.items)}
        if policy.max_cost is not None and (unpriced := [n for n in self.pool.unpriced if n in used]):
            raise GarError(f"The limit on the bill cannot be checked. {no_price(unpriced)}")

    def pue_in(self, region: str) -> float:
        return self._own_pue.get(place_of(region)) or self.pue

    def spread(self, by_model: np.ndarray) -> np.ndarray:
        """An array with a column for each model, as one with a column for each choice."""
        return by_model if self._one_each else by_model.take(self.model, axis=1)

    def by_model(self, by_choice: np.ndarray, among: Any = None, otherwise: float = 0.0) -> np.ndarray:
        """A column for each model: the least value `among` a mask of its choices, or `otherwise` if none."""
        if self._one_each:
            return by_choice if among is None else np.where(among, by_choice, otherwise)
        least = np.full((len(by_choice), len(self.pool)), np.inf)
        values = by_choice if among is None else np.where(among, by_choice, np.inf)
        models = sorted(self.first_of)
        least[:, models] = np.minimum.reduceat(values, [self.first_of[model] for model in models], axis=1)
        return np.where(least == np.inf, otherwise, least)

    def over_regions(self, reduce: np.ufunc, by_choice: np.ndarray) -> np.ndarray:
        """For each choice, the least, the sum or the like of the values of all its model's choices."""
        if self._one_each:
            return by_choice
        return reduce.reduceat(by_choice, self._starts, axis=-1).repeat(self._widths, axis=-1)

    def best_of_each_model(self, values: np.ndarray) -> np.ndarray:
        """A column for each model that is on offer: the first of its choices with the greatest value."""
        parts = np.split(values, self._starts[1:], axis=1)
        return np.column_stack([part.argmax(axis=1) for part in parts]) + self._starts

    def has_every_model(self, mask: np.ndarray) -> np.ndarray:
        """For each row of a mask of choices, whether it leaves each model some region."""
        return np.asarray(self.over_regions(np.logical_or, mask).all(axis=1))

    @cached_property
    def confined(self) -> np.ndarray:
        """A mask of the choices whose model cannot take all the traffic, for the caps on its regions."""
        return self.over_regions(np.add, np.take(self.caps, self.region)) < 1 - 1e-9

    def latency_ms(self, by_model: np.ndarray) -> np.ndarray:
        return self.spread(by_model) + self.network_ms if self._delayed else self.spread(by_model)

    def grams_per_wh(self, times: np.ndarray | None) -> np.ndarray:
        return self._metered(self.grid.at(self.regions, times))

    def grams_per_wh_at(self, start: np.ndarray) -> np.ndarray:
        """What the grid really had at a time for each query and choice, as in `Estimates.start`."""
        grams = np.empty(start.shape)
        for choice, region in enumerate(self.region):
            grams[:, choice] = self.grid.at((self.regions[region],), start[:, choice])[:, 0]
        return grams * self._kwh

    def _metered(self, intensity: np.ndarray) -> np.ndarray:
        return intensity.take(self.region, axis=1) * self._kwh

    def estimates(
        self, prediction: Prediction, queries: Queries, available: np.ndarray | None = None
    ) -> Estimates:
        """`available` is a mask of the choices that may be used: one row for all queries, or one for each."""
        energy_wh = self.spread(prediction.energy_wh)
        mean = self.grid.mean(self.regions)
        if (cached := self._unit)[0] != mean.tolist():
            cached = self._unit = (
                mean.tolist(),
                self._unit_g(self._cleanest(mean, np.ones((1, len(self)), dtype=bool))).item(),
            )
        p, latency = self.spread(prediction.p), self.latency_ms(prediction.latency_ms)
        planned = None if queries.deadline is None else plan(self.grid, self.regions, queries, latency)
        grams = self.grams_per_wh(queries.timestamp) if planned is None else self._metered(planned.intensity)
        e = Estimates(self, p, latency, energy_wh * grams, cached[1], None, queries.dataset)
        if planned is not None:
            e.start, e.now, e.grams_per_wh = planned.start.take(self.region, axis=1), planned.now, grams
            e.at_once_g = energy_wh * self._metered(planned.at_once)
        e.own_energy_wh, e.novelty, e.max_tokens = energy_wh, prediction.novelty, queries.max_tokens
        e.time = queries.timestamp
        e.input_tokens, e.tokens, e.own_tokens = queries.prompt_tokens(), prediction.tokens, prediction.tokens
        if prediction.own_energy_wh is not None and prediction.own_latency_ms is not None:
            e.own_energy_wh = self.spread(prediction.own_energy_wh)
            e.own_latency_ms = self.latency_ms(prediction.own_latency_ms)
            e.own_tokens = prediction.own_tokens
        found = self.pool.abilities.obstacles(queries, e.input_tokens, e.tokens)
        if not (queries.allowed_regions is queries.allowed_models is available is found is None):
            self._restrict(e, mean, queries, available, found)
        return e

    def _restrict(self, e: Estimates, mean: np.ndarray, queries: Queries, available: Any, found: Any) -> None:
        """Every limit on what a request may use becomes part of `e.allowed` here."""
        e.allowed = _rows(queries.allowed_regions, self._in, e.p.shape)
        # Were the price still relative to a clean region that is barred, it would cost accuracy.
        cleanest = self._cleanest(mean, e.allowed)
        if queries.allowed_models is not None:
            named = _rows(queries.allowed_models, self._named, e.p.shape)
            e.allowed, e.barred = e.allowed & named, "not allowed"
            if not e.allowed.any(axis=1).all():
                raise GarError("None of a request's allowed models runs in its allowed regions. Widen one.")
        if available is not None:
            if np.shape(available) not in (e.p.shape, e.p.shape[1:]):
                raise GarError(f"available needs a true or false for each of the {len(self)} choices.")
            e.allowed, e.barred = e.allowed & np.asarray(available, dtype=bool), "not allowed or available"
            if not e.allowed.any(axis=1).all():
                raise GarError("None of the choices that a request may use is available.")
        if found is not None:
            e.obstacle = np.where(e.allowed, self.spread(found), Obstacle.NONE)
            e.allowed, e.unserved = self._ablest(e.allowed, e.obstacle)
        left = self._cleanest(mean, e.allowed)  # but losing a model does not reprice the others
        e.unit_g = self._unit_g(np.where(left < np.inf, left, cleanest))

    def _ablest(self, allowed: np.ndarray, obstacle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The allowed choices with the least obstacle, and whether even these cannot take the request."""
        least = np.where(allowed, obstacle, len(Obstacle)).min(axis=1, keepdims=True)
        ablest = allowed & (obstacle == least)
        windows = ablest * self.pool.abilities.windows.clip(max=1e18).take(self.model)
        tight = np.isin(least, (Obstacle.MAYBE_WINDOW, Obstacle.WINDOW))
        return ablest & ~(tight & (windows < windows.max(axis=1, keepdims=True))), least[:, 0] >= FATAL

    def _cleanest(self, mean: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """For each request and choice, the intensity of its model's cleanest allowed region, or infinity."""
        intensity = mean[self.region] * (self.pues / self.pue)
        return self.over_regions(np.minimum, np.where(allowed, intensity, np.inf))

    def _unit_g(self, cleanest: np.ndarray) -> np.ndarray:
        dirtiest = np.where(cleanest < np.inf, cleanest, 0).max(axis=1, keepdims=True)
        return self.reference_wh * self.pue / 1000 * dirtiest + 1e-30

    def _in(self, regions: tuple[str, ...]) -> list[bool]:
        if not any(mask := [lies_in(item.region, regions) for item in self.items]):
            raise GarError(
                f"No model runs in the allowed regions {list(regions)}. "
                f"This router has: {', '.join(self.regions)}."
            )
        return mask

    def _named(self, models: tuple[str, ...]) -> list[bool]:
        if not any(mask := [is_among(item.name, models) for item in self.items]):
            known = ", ".join(dict.fromkeys(item.name for item in self.items))
            raise GarError(f"This router has none of the allowed models {list(models)}. It has: {known}.")
        return mask


def _rows(lists: np.ndarray | None, mask_of: Callable[[Any], list[bool]], shape: Any) -> np.ndarray:
    """A row of a mask for each request's list of names. One with no list may use anything."""
    if lists is None:
        return np.ones(shape, dtype=bool)
    masks = {names: [True] * shape[1] if names is None else mask_of(names) for names in set(lists)}
    return np.array([masks[names] for names in lists], dtype=bool).reshape(shape)


def _capped(name: str, hosted: Mapping[str, str]) -> str:
    """The one region that the name in a cap means."""
    meant = [name] if place_of(name) in hosted else [one for one in hosted.values() if covers(name, one)]
    if len(meant) > 1:
        raise GarError(f"A cap is on one region, and {name!r} holds {', '.join(sorted(meant))}. Cap each.")
    return meant[0]
