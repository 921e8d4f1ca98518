"""Ways for the world to differ from what a router believes."""

import numpy as np
from scipy.special import expit, logit

from gar.evidence import Evidence
from gar.replay import Workload
from gar.settings import GarSettings


def stale(evidence: Evidence, settings: GarSettings, hours: float) -> Workload:
    """The router sees the grid as it was that many hours ago. With infinity, it sees only the mean."""
    workload, times = evidence.workload(settings), evidence.log.queries.timestamp
    if times is None:
        return workload
    seen = None if hours == np.inf else np.maximum(times - 3600 * hours, times.min())
    believed = workload.choices.estimates(evidence.forecast, evidence.log.queries.replace(timestamp=seen))
    return workload.believing(carbon_g=believed.carbon_g)


def miscalibrated(evidence: Evidence, sharpen: float = 1.0, shift: np.ndarray | float = 0.0) -> Evidence:
    """Predicted log-odds times `sharpen`, plus a `shift` for each model."""
    forecasts = {"forecast": evidence.forecast, "untagged": evidence.untagged}
    return evidence.replace(
        **{name: f._replace(p=expit(sharpen * logit(f.p) + shift)) for name, f in forecasts.items() if f}
    )


def hungrier(evidence: Evidence, factor: np.ndarray | float, known: bool = False) -> Evidence:
    """Each model really uses `factor` times the pool's energy. Unless that is `known`, estimates stay."""
    evidence = evidence.replace(log=evidence.log.replace(energy_wh=evidence.log.energy_wh * factor))
    forecasts = {"forecast": evidence.forecast, "untagged": evidence.untagged} if known else {}
    return evidence.replace(
        **{name: f._replace(energy_wh=f.energy_wh * factor) for name, f in forecasts.items() if f}
    )


def reordered(evidence: Evidence, seed: int) -> Evidence:
    """The same queries and the same hours, paired anew."""
    other = evidence[np.random.default_rng(seed).permutation(len(evidence))]
    queries = other.log.queries.replace(timestamp=evidence.log.queries.timestamp)
    return other.replace(log=other.log.replace(queries=queries))
