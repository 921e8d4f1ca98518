"""Replay: a policy picks from the estimates, and is scored on what really happened."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from gar.carbon import with_modelled_energy
from gar.choices import Choices, Estimates
from gar.dispatch import Dispatcher, Picks
from gar.errors import GarError
from gar.features import CHUNK
from gar.forecast import Forecast
from gar.log import Log
from gar.policies import Policy
from gar.pool import ModelPool
from gar.router import GARRouter


@dataclass(frozen=True)
class Run:
    """What one router did with a workload. Each array has an entry for each request, in order."""

    choices: Choices
    choice: np.ndarray
    correct: np.ndarray
    carbon_g: np.ndarray
    energy_wh: np.ndarray  # at the meter, so with the PUE
    latency_ms: np.ndarray
    violated: np.ndarray
    price: np.ndarray
    dataset: np.ndarray

    @property
    def model(self) -> np.ndarray:
        return np.array(self.choices.pool.names, dtype=object)[self.choices.model[self.choice]]

    @property
    def region(self) -> np.ndarray:
        return np.array([item.region for item in self.choices.items], dtype=object)[self.choice]

    def __len__(self) -> int:
        return len(self.choice)

    def __repr__(self) -> str:
        accuracy, carbon = self.correct.mean(), self.carbon_g.mean()
        return f"Run({len(self):,} requests, accuracy {accuracy:.3f}, {carbon:.3g} g CO2e a request)"


@dataclass(frozen=True)
class Workload:
    """Estimates, which a policy sees, beside outcomes, which it does not. All are (queries, choices).

    Predicting is the slow part, so a sweep builds one workload and replays many policies on it.
    """

    estimates: Estimates
    correct: np.ndarray
    carbon_g: np.ndarray
    energy_wh: np.ndarray
    latency_ms: np.ndarray
    dataset: np.ndarray  # (queries,): the tag to report under, whether or not the router saw it

    @classmethod
    def of(cls, log: Log, forecast: Forecast, choices: Choices) -> Self:
        """For a log in the pool's order, with every model's mark and energy for every query."""
        tags = log.queries.dataset
        return cls(
            choices.estimates(forecast, log.queries),
            choices.spread(log.correct),
            choices.spread(log.energy_wh) * choices.grams_per_wh(log.queries.timestamp),
            choices.spread(log.energy_wh) * choices.pue,
            choices.latency_ms(log.latency_ms),
            np.array(["all"], dtype=object).repeat(len(log))
            if tags is None
            else np.where(tags, tags, "untagged"),
        )

    @property
    def choices(self) -> Choices:
        return self.estimates.choices

    def replay(self, policy: Policy) -> Run:
        """Run a policy from a fresh start."""
        return self.score(Dispatcher(policy, self.choices).decide(self.estimates, self.carbon_g))

    def score(self, picks: Picks | np.ndarray) -> Run:
        """The outcomes of picks, or of a plain array of choices, however they were made."""
        n = len(self)
        choice, violated, price = picks if isinstance(picks, Picks) else (picks, np.zeros(n, bool), np.nan)
        cells = np.arange(n) * len(self.choices) + choice
        correct, carbon, energy, latency = (outcome.take(cells) for outcome in self._outcomes)
        prices = np.broadcast_to(price, n)
        return Run(self.choices, choice, correct, carbon, energy, latency, violated, prices, self.dataset)

    def marks(self, choice: np.ndarray) -> np.ndarray:
        """Only the `correct` of `score`, for searches that need no more."""
        return self.correct.take(np.arange(len(choice)) * len(self.choices) + choice)

    def largest(self) -> Run:
        """Every request to the largest model, in the first of its regions."""
        return self.score(np.full(len(self), self.choices.params_b.argmax()))

    def believing(self, **estimates: Any) -> Self:
        """The same outcomes, with other estimates: for ablations and stress tests."""
        return replace(self, estimates=self.estimates.replace(**estimates))

    @property
    def _outcomes(self) -> tuple[np.ndarray, ...]:
        return self.correct, self.carbon_g, self.energy_wh, self.latency_ms

    def __post_init__(self) -> None:
        for name in ("correct", "carbon_g", "energy_wh", "latency_ms"):  # `take` would copy any other layout
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name)))

    def __len__(self) -> int:
        return len(self.correct)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        correct, carbon, energy, latency = (outcome[rows] for outcome in self._outcomes)
        return type(self)(self.estimates[rows], correct, carbon, energy, latency, self.dataset[rows])

    def __repr__(self) -> str:
        return f"Workload({len(self):,} requests, {len(self.choices)} choices)"


def replay(router: GARRouter, log: Log) -> Run:
    """Score a router on a log that it was not fitted on, in the log's order. The router is left as it was.

    Every query needs every model's mark and token count: `gar.standins.prepare` fills in what it can.
    """
    log, dispatcher = log.in_order_of(router.pool), Dispatcher(router.policy, router.choices)
    runs = []
    for start in range(0, max(len(log), 1), CHUNK):
        part = _with_energy(log[start : start + CHUNK], router.pool)
        workload = Workload.of(part, router.forecaster.predict(part.queries), router.choices)
        runs.append(workload.score(dispatcher.decide(workload.estimates, workload.carbon_g)))
    columns = [field.name for field in fields(Run)][1:]
    return Run(router.choices, *(np.concatenate([getattr(run, name) for run in runs]) for name in columns))


def _with_energy(log: Log, pool: ModelPool) -> Log:
    log = with_modelled_energy(log, pool)
    if np.isnan(log.correct.sum() + log.energy_wh.sum()):
        raise GarError(
            f"{log.source} lacks some marks or token counts, so a pick might have no score. "
            "Replay log[log.complete], after gar.standins.prepare if tokens are missing."
        )
    return log
