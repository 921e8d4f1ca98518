"""The paper's baselines, and always-large-us."""

import numpy as np

from gar.dispatch import Picks, best
from gar.evidence import Evidence
from gar.policies import Policy, any_in_row, from_settings, greatest
from gar.replay import Run, Workload
from gar.settings import GarSettings

US = "us-east-1"


def always(
    evidence: Evidence, model: str, settings: GarSettings | None = None, region: str | None = None
) -> Run:
    """Every request to one model, in `region` or else its first. One that breaks a limit is a violation."""
    settings = (settings or GarSettings()).replace(regions=None, region_caps={})
    pool = evidence.pool.placed(region or evidence.pool[model].region).uncapped()
    workload = evidence.replace(pool=pool).workload(settings)
    return _judged(workload, np.full(len(workload), pool.names.index(model)), settings)


def most_accurate(workload: Workload, settings: GarSettings, feasible_only: bool) -> Run:
    """AccMax: the greatest predicted accuracy, among all choices or only the feasible ones."""
    e, gar = workload.estimates, from_settings(Policy, settings)
    among = gar.feasible(e) if feasible_only else None
    if among is not None:
        among = np.where(any_in_row(among)[:, None], among, gar.fallback(e))
    return _judged(workload, best(e.p if among is None else np.where(among, e.p, -np.inf), e), settings)


def oracle(workload: Workload, latency_ms: float | None = None) -> Run:
    """The least carbon among the choices that really were right and in time. No router can know that.

    Where none was, it takes the least carbon of all, and that counts as a violation.
    """
    marks = workload.correct if latency_ms is None else workload.correct * (workload.latency_ms <= latency_ms)
    choice = np.where(greatest(marks), workload.carbon_g, np.inf).argmin(axis=1)
    return workload.score(Picks(choice, marks.max(axis=1) == 0, np.nan))


def baselines(evidence: Evidence, settings: GarSettings) -> dict[str, Run]:
    """All six, judged by the floor and the latency limit of `settings`."""
    workload, pool = evidence.workload(settings), evidence.pool
    return {
        "Largest": always(evidence, pool.largest.name, settings),
        "Always-large-us": always(evidence, pool.largest.name, settings, US),
        "Smallest": always(evidence, pool.smallest.name, settings),
        "AccMax-Unconstrained": most_accurate(workload, settings, feasible_only=False),
        "AccMax-Feasible": most_accurate(workload, settings, feasible_only=True),
        "Oracle-Feasible": oracle(workload, settings.latency_ms),
    }


def _judged(workload: Workload, choice: np.ndarray, settings: GarSettings) -> Run:
    feasible = from_settings(Policy, settings).feasible(workload.estimates)
    if feasible is None:
        return workload.score(choice)
    return workload.score(Picks(choice, ~feasible[np.arange(len(choice)), choice], np.nan))
