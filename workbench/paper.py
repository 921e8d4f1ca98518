"""The paper's policies: the limits that they run under, and their frontiers. And a check of our grading."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gar import GarSettings, Log
from gar.frontier import POINTS, Curve, policy_curve, to_frame
from gar.policies import Backtest, Epsilon, Fixed, Policy, PrimalDual, Target
from gar.policies.options import DEFAULT_KEEP
from gar.policies.paper import DEFAULT_BUDGET_SHARE
from gar.report.plots import model_points, pareto_front
from gar.router.fitting import Trial, folds
from gar.studies import Study
from gar.studies.answers import ZEROEVAL, ZEROEVAL_TASKS, zeroeval_rows
from gar.studies.downloads import fetch
from workbench.memo import once


def paper_settings(study: Study) -> GarSettings:
    """The limits for the paper's policies, chosen on the training part so that each one binds.

    The demo has the paper's own tau and L. Elsewhere, tau leaves 5% of queries with no model above it, and L
    rules out the slowest model for 10%. The cap is over a fifth of GAR's picks. B is 65% of always-largest,
    or of GAR-PD unpriced if that is less.
    """
    train = study.trial(Policy).train
    e, s = train.estimates, GarSettings(tau=0.7, L=2000)
    if not (study.name == "demo" and study.standard_region):
        slow = (1 + s.gamma_l) * np.quantile(e.latency_ms, 0.9, axis=0).max()
        tau = min(_short(np.quantile(e.p.max(axis=1), 0.05)), 0.99)
        s = GarSettings(tau=tau, L=None if np.isnan(slow) else _short(slow))
    unpriced = train.replay(s.replace(policy="primal-dual").build().replace(budget_g=np.inf))
    spend = min(train.largest().carbon_g.mean(), unpriced.carbon_g.mean())
    cap = Fixed(tau=s.tau, latency_ms=s.latency_ms).fit(train, quantile=0.8).c_cap or 0
    return s.replace(c_cap=_short(cap), budget_g=_short(DEFAULT_BUDGET_SHARE * spend), keep=DEFAULT_KEEP)


def paper_curves(backtest: Backtest, points: int = POINTS) -> dict[str, Curve]:
    """The frontier of each of the paper's five policies."""
    # A copy holds nothing that was worked out since, so two notebooks of a run ask for the same thing.
    return once(_curves, backtest.replace(), points)


def _curves(backtest: Backtest, points: int) -> dict[str, Curve]:
    return {
        kind.label: policy_curve(backtest, kind(), points)
        for kind in (Policy, Fixed, Epsilon, Target, PrimalDual)
    }


def models_ahead(curves: Mapping[str, Curve], backtest: Backtest) -> list[str]:
    """The models that, used alone, are clearly more accurate than every curve is for the same carbon."""
    alone, fronts = (
        model_points(backtest),
        [pareto_front(one) for _, one in to_frame(curves).groupby("policy")],
    )
    routed = np.max([np.interp(alone.carbon_g, f.carbon_g, f.accuracy, left=0) for f in fronts], axis=0)
    return list(alone.index[(alone.accuracy_low > routed) & (routed > 0)])


def uncalibrated(trial: Trial) -> Backtest:
    """The held-out queries, with p as it is before temperature scaling."""
    fitted: Any = trial.predictor
    raw = fitted.accuracy.predict(fitted.features.transform(trial.test.log.queries), calibrated=False)
    return trial.test.believing(p=trial.test.choices.spread(raw))


def set_aside(log: Log) -> np.ndarray:
    """A mask of a random fifth of the queries, to calibrate on."""
    return folds(log) == 0


def zeroeval_grades() -> pd.DataFrame:
    """Accuracy by our rule, beside the figure that ZeroEval publishes, for each task and model."""
    grades = zeroeval_rows().groupby(["dataset", "model"], sort=False)["correct"].mean().to_frame("ours")
    for folder, task in ZEROEVAL_TASKS.items():
        summary = json.loads(fetch(f"{folder}.summary.json").read_bytes())
        published = {row["Model"]: float(row["Acc"]) / 100 for row in summary if row["Mode"] == "greedy"}
        for model, stem in ZEROEVAL.items():
            name = stem.replace("Meta-Llama-3.1-405B-Instruct", "Llama-3.1-405B-Inst")
            grades.loc[(task, model), "published"] = published[name]
    return grades.reset_index()


def _short(value: float) -> float:
    return float(f"{value:.2g}")
