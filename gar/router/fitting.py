"""The one way from a log to a router, for `gar.fit`, `gar.compare`, the audit and the dashboard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from gar import grid as grids
from gar._utils import GarError, StrPath
from gar.data import Log, ModelPool
from gar.data.imputation import prepare
from gar.estimators.predictor import Prediction, Predictor
from gar.grid import FixedGrid, Grid
from gar.policies import Backtest, Choices, Policy
from gar.policies.bill import bill_in_words
from gar.policies.today import Mix
from gar.router.baseline import carbon_in_words, on_served_by, today_in_words, with_shares
from gar.router.coverage import ceiling_in_words
from gar.router.router import GARRouter
from gar.router.settings import GarSettings

FOLDS = 5
# The keywords of `gar.fit` that name a step of the `Predictor`.
STEPS = {f"{step}_estimator": step for step in ("accuracy", "latency", "length")} | {"features": "features"}

Progress = Callable[[int, int], None]  # called with (steps done, steps in all)
Tell = Callable[[], None]  # called after each step
GridLike = Grid | Mapping[str, float] | StrPath | Sequence[StrPath] | None


def fit(
    log: Log,
    pool: ModelPool,
    settings: GarSettings | Policy | StrPath | None = None,
    *,
    grid: GridLike = None,
    progress: Progress | None = None,
    **options: Any,
) -> GARRouter:
    """Fit estimators on a log, tune the policy on out-of-fold predictions, and give the router.

    `options` are those of `GarSettings`, and override `settings`, which may be a saved file. `policy` is a
    name or a `Policy`, and what it leaves unset is tuned. `grid` is a `Grid`, trace files, or a dict of
    intensities. `router.notes` lists every imputed value and default that was used.

    `accuracy_estimator`, `latency_estimator`, `length_estimator` and `features` replace the steps of
    `gar.estimators.Predictor`: by a scikit-learn estimator, say, or a function from prompts to embeddings.
    """
    steps = estimators_in(options)
    settings = GarSettings.of(settings, **options)
    settings, log = checked(settings, log, pool)
    log, choices = prepared(log, pool, as_grid(grid), settings)
    tell = counter(progress, FOLDS + 2)
    router = Trial.of(log, choices, predictor_for(settings.kind, **steps), settings.seed, tell).router(
        settings
    )
    tell()
    return router


class Folds(NamedTuple):
    """A prepared log, each query's fold, and for each fold the estimators that were fitted without it."""

    log: Log
    fold: np.ndarray
    predictors: list[Predictor]

    @classmethod
    def of(
        cls, log: Log, pool: ModelPool, predictor: Predictor, seed: int, tell: Tell = lambda: None
    ) -> Self:
        """Features too are fitted anew for each fold."""
        log, fold, predictors = predictor.parse(log), folds(log, seed), []
        for k in range(FOLDS):
            predictors.append(predictor.fit(log[fold != k], pool))
            tell()
        return cls(log, fold, predictors)

    def backtest(self, choices: Choices) -> Backtest:
        log, fold = self.log[self.log.complete], self.fold[self.log.complete]
        parts = [one.predict_both(log.queries[fold == k]) for k, one in enumerate(self.predictors)]
        back = np.argsort(np.argsort(fold, kind="stable"))
        tagged, bare = (both[0] and Prediction.join(both).rows(back) for both in zip(*parts, strict=True))
        return Backtest(log, choices, tagged, bare, fold=fold)


@dataclass(frozen=True)
class Trial:
    """Estimators that are fitted once, for any number of routers.

    Those are tuned on `train`, which is the log predicted out of fold. Nothing is fitted or tuned on `test`.
    """

    predictor: Predictor
    train: Backtest
    test: Any = None  # a Backtest, if some queries were held out
    folds: Folds | None = None  # what predicted `train`

    @classmethod
    def of(
        cls,
        log: Log,
        choices: Choices,
        predictor: Predictor,
        seed: int = 0,
        tell: Tell = lambda: None,
        test: Log | None = None,
    ) -> Self:
        """For a prepared log. `tell` is called after each of the FOLDS + 1 fits."""
        by_fold = Folds.of(log, choices.pool, predictor, seed, tell)
        fitted = predictor.fit(by_fold.log, choices.pool)
        tell()
        return cls._predicted(fitted, by_fold, choices, None if test is None else test[test.complete])

    def with_accuracy(self, estimator: Any, most: int | None = None, tell: Tell = lambda: None) -> Self:
        """With another estimator of accuracy, which learns from at `most` so many queries in each fit."""
        assert self.folds is not None
        log, fold, predictors = self.folds
        fitted = []
        for k, predictor in enumerate([*predictors, self.predictor]):
            fitted.append(predictor.with_accuracy(estimator, _sample(log[fold != k], most)))
            tell()
        test = None if self.test is None else self.test.log
        return self._predicted(fitted.pop(), Folds(log, fold, fitted), self.train.choices, test)

    @classmethod
    def _predicted(cls, fitted: Predictor, folds: Folds, choices: Choices, test: Log | None) -> Self:
        train = folds.backtest(choices)
        train = train.replace(in_sample=fitted.predict_both(train.log.queries))
        held_out = None if test is None else Backtest(test, choices, *fitted.predict_both(test.queries))
        return cls(fitted, train, held_out, folds)

    def router(self, settings: GarSettings | Policy | None = None, **options: Any) -> GARRouter:
        """The router that `gar.fit` gives for these settings, on the estimators and queries of `train`."""
        settings = GarSettings.of(settings, **options)
        trial = self.serving(settings.kind)
        backtest = trial.train.workload(settings)
        policy = backtest.tune(settings.build())
        runs = backtest.replay(policy), backtest.today()
        effects = carbon_in_words(*runs), bill_in_words(*runs, policy.max_cost)
        today = " ".join([today_in_words(backtest, settings), *effects])
        notes = (*backtest.log.notes, today, *policy.notes, *settings.unused())
        notes += tuple(filter(None, [ceiling_in_words(backtest, policy, settings, runs[0])]))
        judge = (
            backtest.judge.last()
            if backtest.judge and policy.planner(backtest.choices, backtest.judge)
            else None
        )
        return GARRouter.of(replace(self.predictor, judge=judge), backtest.choices, policy, settings, notes)

    def serving(self, policy: type[Policy] | Policy) -> "Trial":
        """With its answers judged, if this policy looks at them."""
        return self._judged if policy.judges else self

    @cached_property
    def _judged(self) -> "Trial":
        train = self.train.judged()
        return replace(self, train=train, test=self.test and self.test.judged(train.judge))

    def placed(self, pool: ModelPool) -> Self:
        """The same trial, with the models in other regions."""
        train, test = (part and part.workload(pool=pool) for part in (self.train, self.test))
        return replace(self, train=train, test=test)

    def __repr__(self) -> str:
        return f"Trial({len(self.train):,} queries to tune on, {len(self.test or ()):,} held out)"


def checked(settings: GarSettings, log: Log, pool: ModelPool) -> tuple[GarSettings, Log]:
    """What a user gave, with shares in the place of a baseline that is a gateway's log."""
    if not isinstance(log, Log) or not isinstance(pool, ModelPool):
        raise GarError("Give a log from gar.read_log(...), and a pool from gar.ModelPool.from_file(...).")
    settings, notes = with_shares(settings, log.with_efforts(pool)[1])
    return settings, log.replace(notes=(*log.notes, *notes))


def prepared(log: Log, pool: ModelPool, grid: Grid, settings: GarSettings) -> tuple[Log, Choices]:
    """The log with its gaps filled, and the choices on offer. A bad region is refused here, early."""
    grid = grid.for_regions(pool.region_names)
    log, pool = prepare(log, pool, grid.span(pool.region_names), settings.seed)
    log = log.replace(notes=(*log.notes, *on_served_by(settings, log, pool)))
    return log, choices_for(log, pool, grid, **settings.siting)


def choices_for(log: Log, pool: ModelPool, grid: Grid, **siting: Any) -> Choices:
    """Choices whose carbon price is relative to the hungriest model of this prepared log."""
    reference_wh = float(np.nanmean(log.energy_wh, axis=0).max())
    return Choices(pool, grid, reference_wh, served=Mix.served(log, pool), **siting)


def cross_fit(log: Log, choices: Choices, predictor: Predictor, seed: int = 0) -> Backtest:
    """Out-of-fold predictions for a whole prepared log."""
    return Folds.of(log, choices.pool, predictor, seed).backtest(choices)


def _sample(log: Log, most: int | None) -> Log:
    """Queries that every model answered come first."""
    if most is None or len(log) <= most:
        return log
    order = np.random.default_rng(0).permutation(len(log))
    return log[order[np.argsort(~log.complete[order], kind="stable")][:most]]


def folds(log: Log, seed: int = 0, count: int = FOLDS) -> np.ndarray:
    """A random fold for each query. Each fold gets its share of the queries that every model answered."""
    order = np.random.default_rng([seed, 1]).permutation(len(log))
    fold = np.empty(len(log), dtype=int)
    fold[order[np.argsort(~log.complete[order], kind="stable")]] = np.arange(len(log)) % count
    return fold


def predictor_for(policy: type[Policy] | Policy, **steps: Any) -> Predictor:
    """The policy's own accuracy estimator and the default for each other step, unless `steps` name one."""
    return Predictor(**{"accuracy": policy.accuracy_estimator} | steps)


def estimators_in(options: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords that name estimators out of `options`. None is the default, or for latency, none."""
    given = {step: options.pop(keyword) for keyword, step in STEPS.items() if keyword in options}
    return {step: value for step, value in given.items() if value is not None or step == "latency"}


def counter(progress: Progress | None, total: int) -> Tell:
    """A function to call after each step, which tells `progress`."""
    done = iter(range(1, total + 1))
    return lambda: progress(next(done), total) if progress else None


def as_grid(grid: GridLike) -> Grid:
    if isinstance(grid, Grid):
        return grid
    if not grid or isinstance(grid, Mapping):
        return FixedGrid(grid or None)  # type: ignore[arg-type]
    return grids.read_grid(grid) if isinstance(grid, str | PathLike) else grids.read_grid(*grid)
