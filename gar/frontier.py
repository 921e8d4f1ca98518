"""Accuracy against carbon as a router's knob turns, and routers compared at equal accuracy."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from gar.dispatch import Picks
from gar.evidence import FOLDS, Evidence, folds
from gar.metrics import Bootstrap, interval
from gar.policies import POLICIES, Policy, from_settings
from gar.replay import Run, Workload
from gar.settings import GarSettings
from gar.tuning import tune

POINTS = 60
RESAMPLES = 400
PRICES = np.r_[1e-4, np.geomspace(0.005, 20, POINTS - 1)]


class Curve(NamedTuple):
    """A swept router. Row 0 of `accuracy` and `carbon_g` is the workload, and the rest are resamples of it.

    Every curve of one workload has the same resamples, so differences between curves are paired.
    """

    knob: np.ndarray  # (points,)
    accuracy: np.ndarray  # (1 + resamples, points)
    carbon_g: np.ndarray

    @classmethod
    def of(cls, knob: Iterable[float], runs: Iterable[Run]) -> "Curve":
        correct, carbon = np.stack([(run.correct, run.carbon_g) for run in runs], axis=2)
        bootstrap = Bootstrap(len(correct), RESAMPLES)
        return cls(np.array(list(knob)), bootstrap.means(correct), bootstrap.means(carbon))

    def fronts(self, ends: "Curve") -> list[tuple[np.ndarray, np.ndarray]]:
        """For each row, (accuracy, carbon) of the points, with `ends`, that none beats on both."""
        fronts = []
        rows = np.hstack([self.accuracy, ends.accuracy]), np.hstack([self.carbon_g, ends.carbon_g])
        for accuracy, carbon in zip(*rows, strict=True):
            order = np.lexsort([-accuracy, carbon])
            best = np.maximum.accumulate(accuracy[order])
            kept = order[np.r_[True, best[1:] > best[:-1]]]
            fronts.append((accuracy[kept], carbon[kept]))
        return fronts


def sweep(run_at: Callable[[float], Run], knob: Iterable[float]) -> Curve:
    """One run for each value. Under `joblib.parallel_config`, they go to its workers or Dask cluster."""
    values = [float(value) for value in knob]
    return Curve.of(values, Parallel()(delayed(run_at)(value) for value in values))


def policy_curve(evidence: Evidence, settings: GarSettings, points: int = POINTS) -> Curve:
    """The frontier of `settings.policy`: its tau, epsilon, target, budget or price is swept."""
    workload, name = evidence.workload(settings), settings.policy
    if name == "target":
        keeps = np.linspace(0.5, 1, max(points // 5, 3)) ** 0.5
        return sweep(partial(_cross_tuned, evidence, settings), keeps)
    mean_g = workload.carbon_g.mean(axis=0).clip(1e-12)
    budgets = "budget_g", np.geomspace(mean_g.min(), 1.5 * mean_g.max(), points // 2)
    knob, values = {
        "epsilon": ("epsilon", np.linspace(0, 1, points) ** 2),
        "primal-dual": budgets,
        "budget": budgets,
        "price": ("price", PRICES[np.linspace(0, POINTS - 1, points).astype(int)]),
    }.get(name, ("tau", np.linspace(0, 1, points)))
    # GAR-Fixed's cap changes what counts as a violation, and no pick.
    policy = from_settings(POLICIES["gar" if name == "fixed" else name], settings, **{knob: values[0]})
    return sweep(partial(_replay_with, workload, policy, knob), values)


def single_models(workload: Workload) -> Curve:
    """A point for each choice, used for every request."""
    choices = range(len(workload.choices))
    return Curve.of(choices, (workload.score(np.full(len(workload), choice)) for choice in choices))


def at_equal_accuracy(
    curves: Mapping[str, Curve], workload: Workload, keeps: Iterable[float] = (0.95, 0.9)
) -> dict[str, dict[float | str, np.ndarray]]:
    """For each curve, draws of `area`, and of its carbon at each share `keep` of the largest's accuracy.

    Carbon is a share of always-largest. Between two neighbouring points of a frontier, traffic is split
    between them. Any router may also use the least-emitting model alone, or the largest. `area` is the
    mean accuracy over all carbon budgets between those two, as a share of the largest model's.
    """
    singles = single_models(workload)
    columns = [int(singles.carbon_g[0].argmin()), int(workload.choices.params_b.argmax())]
    ends = Curve(singles.knob[columns], singles.accuracy[:, columns], singles.carbon_g[:, columns])
    result = {}
    for name, curve in curves.items():
        rows = list(zip(curve.fronts(ends), ends.accuracy[:, 1].clip(1e-12), ends.carbon_g, strict=True))
        draws: dict[float | str, np.ndarray] = {
            keep: np.array([np.interp(keep * top, a, c) / end[1] for (a, c), top, end in rows])
            for keep in keeps
        }
        steps = np.linspace(0, 1, 501)
        draws["area"] = np.array(
            [np.interp(low + steps * (high - low), c, a).mean() / top for (a, c), top, (low, high) in rows]
        )
        result[name] = draws
    return result


def equal_accuracy_table(
    draws: Mapping[str, Mapping[float | str, np.ndarray]], ours: str = "GAR-Price"
) -> pd.DataFrame:
    """Columns carbon_95, ratio_95 (its carbon over `ours`) and so on, and area, each with its interval."""
    rows: dict[str, dict[str, float]] = {}
    for name, router in draws.items():
        rows[name] = {}
        for keep, values in router.items():
            if isinstance(keep, str):
                rows[name] |= interval(keep, values)
            else:
                rows[name] |= interval(f"carbon_{keep * 100:g}", values)
                rows[name] |= interval(f"ratio_{keep * 100:g}", values / draws[ours][keep])
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("router")


def to_frame(curves: Mapping[str, Curve]) -> pd.DataFrame:
    """A row for each router and point: policy, knob, accuracy and carbon_g, with their intervals."""
    return pd.DataFrame(
        {"policy": name, "knob": knob} | interval("accuracy", accuracy) | interval("carbon_g", carbon)
        for name, curve in curves.items()
        for knob, accuracy, carbon in zip(curve.knob, curve.accuracy.T, curve.carbon_g.T, strict=True)
    )


def cross_tuned(evidence: Evidence, settings: GarSettings) -> Run:
    """Each fold of the queries, under the policy as tuned on the other folds.

    So every query is scored, and none by a setting that was chosen on it. The policy meets the whole stream
    each time, so that a moving price is not always just starting.
    """
    fold, workload = folds(evidence.log, settings.seed), evidence.workload(settings)
    runs = [workload.replay(tune(evidence[fold != k], settings).policy) for k in range(FOLDS)]
    columns = (np.choose(fold, [getattr(run, name) for run in runs]) for name in Picks._fields)
    return workload.score(Picks(*columns))


def _cross_tuned(evidence: Evidence, settings: GarSettings, keep: float) -> Run:
    return cross_tuned(evidence, settings.replace(keep=keep))


def _replay_with(workload: Workload, policy: Policy, knob: str, value: float) -> Run:
    changes: dict[str, Any] = {knob: value}
    return workload.replay(replace(policy, **changes))
