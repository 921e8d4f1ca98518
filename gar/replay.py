"""Scoring a fitted router on a log, and the baselines to set beside it."""

import numpy as np

from gar._utils import GarError
from gar._utils.rows import any_in_row, greatest
from gar.data import Log
from gar.estimators.features import CHUNK
from gar.policies import Backtest, Policy, Result
from gar.policies.dispatch import Dispatcher, Picks, best
from gar.router import GARRouter

US = "us-east-1"


def replay(router: GARRouter, log: Log) -> Result:
    """Score a router on a log that it was not fitted on, in the log's order. The router is left as it was.

    Every query needs every model's score and token count. The log of `gar.load_study` has its gaps filled.
    """
    log, judge, results = log.in_order_of(router.pool), router.predictor.judge, []
    dispatcher = Dispatcher(router.policy, router.choices, judge)
    for start in range(0, max(len(log), 1), CHUNK):
        part = log[start : start + CHUNK].with_energy(router.pool)
        if np.isnan(part.correct.sum() + part.energy_wh.sum()):
            raise GarError(
                f"{log.source} lacks some scores or token counts, so a pick could not be scored. "
                "Replay log[log.complete]. If tokens are missing, take the log from gar.load_study."
            )
        backtest = Backtest(part, router.choices, router.predictor.predict(part.queries))
        results.append(router.policy.play(backtest.judged(judge) if judge else backtest, dispatcher))
    return Result.merged(results, np.concatenate)


def baselines(backtest: Backtest, limits: Policy) -> dict[str, Result]:
    """The paper's five and always-large-us, judged by the floor and the latency limit of a policy."""
    return {
        "Largest": backtest.largest(limits),
        "Always-large-us": backtest.always(backtest.pool.largest.name, US, limits),
        "Smallest": backtest.always(backtest.pool.smallest.name, limits=limits),
        "AccMax-Unconstrained": most_accurate(backtest, limits, feasible_only=False),
        "AccMax-Feasible": most_accurate(backtest, limits, feasible_only=True),
        "Oracle-Feasible": oracle(backtest, limits.latency_ms),
    }


def most_accurate(backtest: Backtest, limits: Policy, feasible_only: bool) -> Result:
    """AccMax: the greatest predicted accuracy, among all choices or only the feasible ones."""
    e = backtest.estimates
    among = limits.feasible(e) if feasible_only else None
    if among is not None:
        among = np.where(any_in_row(among)[:, None], among, limits.fallback(e))
    return backtest.score(best(e.p if among is None else np.where(among, e.p, -np.inf), e), limits)


def oracle(backtest: Backtest, latency_ms: float | None = None) -> Result:
    """The least carbon among the choices that really were right and in time. No router can know that.

    Where none was, it takes the least carbon of all, and that counts as a violation.
    """
    scores = (
        backtest.correct if latency_ms is None else backtest.correct * (backtest.latency_ms <= latency_ms)
    )
    choice = np.where(greatest(scores), backtest.carbon_g, np.inf).argmin(axis=1)
    return backtest.score(Picks(choice, scores.max(axis=1) == 0, np.nan))
