"""Does the certificate keep its promise? Fit on a sample, score on other queries, and repeat."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import binomtest

from gar.estimators.judge.answers import parsed
from gar.policies import Policy
from gar.policies.dispatch import NOISE
from gar.router import GarSettings
from gar.router.fitting import Trial, choices_for, predictor_for
from gar.studies import Study

MAX_UNSEEN = 7000


def resample(
    study: Study, size: int, seeds: Iterable[int], settings: Iterable[GarSettings | Policy]
) -> pd.DataFrame:
    """For each seed, a router fitted on `size` random queries as `gar.fit` would, and scored on others.

    There is a row for each seed and setting, for requests with and without their tags. `carbon` is a share
    of always-largest, `saving` is against today, and `kept` is a share of the accuracy that `keep_of` names.
    Under `joblib.parallel_config`, the seeds go to its workers or Dask cluster.
    """
    asked = [GarSettings.of(one) for one in settings]
    log = study.log.replace(queries=study.log.queries.replace(input_tokens=study.log.queries.prompt_tokens()))
    study = replace(study, log=parsed(log) if any(one.kind.judges for one in asked) else log, _fitted={})
    jobs = (delayed(_once)(study, size, seed, asked) for seed in seeds)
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
    log, rows = study.log[drawn], []
    choices = choices_for(log, study.standard_pool, study.grid)
    steps = {} if any(s.latency_ms for s in settings) else {"latency": None}
    predictors = [predictor_for(s.kind, **steps) for s in settings]
    trials = {one: Trial.of(log, choices, one, test=study.log[unseen]) for one in set(predictors)}
    tests = {}  # settings that differ only in their target share one
    for s, predictor in zip(settings, predictors, strict=True):
        trial = trials[predictor].serving(s.kind)
        if (key := (id(trial), repr(s.siting))) not in tests:
            train, test = trial.train.workload(s), trial.test.workload(s)
            tests[key] = train, test, test.untagged(), test.largest(), test.today()
        train, test, untagged, largest, today = tests[key]
        policy = train.tune(s.build())
        accuracies = test.reference(policy.keeps_today).mean(axis=0)
        for tags, backtest in ((True, test), (False, untagged)):
            run = backtest.replay(policy)
            rows.append(
                {
                    "size": size,
                    "seed": seed,
                    "confidence": s.confidence,
                    "target": s.keep or s.accuracy,
                    "tags": tags,
                    "missed": run.correct.mean() < policy.target(accuracies) - NOISE,
                    "fell_back": policy.certificate is not None and policy.certificate.price is None,
                    "kept": run.correct.mean() / accuracies.max(),
                    "carbon": run.carbon_g.mean() / largest.carbon_g.mean(),
                    "saving": 1 - run.carbon_g.mean() / today.carbon_g.mean(),
                }
            )
    return rows
