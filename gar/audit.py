"""Does the certificate keep its promise? Fit on a sample, score on other queries, and repeat."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import binomtest

from gar.certify import Promise
from gar.evidence import Evidence, Recipe, Trial
from gar.settings import GarSettings
from gar.studies import Study
from gar.tuning import tune

MAX_UNSEEN = 7000


def resample(study: Study, size: int, seeds: Iterable[int], settings: Iterable[GarSettings]) -> pd.DataFrame:
    """For each seed, a router fitted on `size` random queries as `gar.fit` would, and scored on others.

    There is a row for each seed and setting, for requests with and without their tags. `carbon` is a share
    of always-largest. Under `joblib.parallel_config`, the seeds go to its workers or Dask cluster.
    """
    jobs = (delayed(_once)(study, size, seed, list(settings)) for seed in seeds)
    return pd.DataFrame(row for rows in Parallel()(jobs) for row in rows)


def outcome(rows: pd.DataFrame) -> pd.Series:
    """Of rows of `resample`: how often the target was missed, with its 95% interval, and at what cost."""
    low, high = binomtest(int(rows["missed"].sum()), len(rows)).proportion_ci()
    means = rows[["missed", "fell_back", "kept", "carbon"]].mean()
    error = 1.96 * rows["carbon"].sem()
    carbon = {"carbon_low": means["carbon"] - error, "carbon_high": means["carbon"] + error}
    return pd.Series({"resamples": len(rows), **means, "missed_low": low, "missed_high": high, **carbon})


def _once(study: Study, size: int, seed: int, settings: list[GarSettings]) -> list[dict[str, object]]:
    place = np.random.default_rng([seed, size]).permutation(len(study.log))
    drawn, unseen = place < size, (place >= size) & (place < size + MAX_UNSEEN)
    recipe = Recipe() if any(s.latency_ms for s in settings) else Recipe(latency=None)
    trial = Trial.of(study.log[drawn], study.log[unseen], study.standard_pool, study.grid, recipe)
    fitted = Evidence.held_out(trial.forecaster, trial.train.log, study.grid, trial.train.reference_wh)
    marks, rows = trial.test.log.correct, []
    for s in settings:
        policy, certificate, _ = tune(trial.train, s, fitted)
        for tags in (True, False):
            workload = trial.test.workload(s, tags)
            run = workload.replay(policy)
            rows.append(
                {
                    "size": size,
                    "seed": seed,
                    "confidence": s.confidence,
                    "target": s.keep or s.accuracy,
                    "tags": tags,
                    "missed": run.correct.mean() < Promise(marks, s).target,
                    "fell_back": certificate is not None and certificate.price is None,
                    "kept": run.correct.mean() / marks.mean(axis=0).max(),
                    "carbon": run.carbon_g.mean() / workload.largest().carbon_g.mean(),
                }
            )
    return rows
