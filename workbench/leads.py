"""How far one router leads another at equal accuracy, and what that lead rests on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gar import GarSettings
from gar.frontier import RESAMPLES, Curve, at_equal_accuracy, policy_curve, sweep
from gar.metrics import Bootstrap
from gar.policies import Backtest, Policy, Price, Result
from gar.policies.price import SWEPT
from gar.router.fitting import cross_fit, predictor_for, prepared
from gar.studies import Study

Draws = Mapping[str, Mapping[Any, np.ndarray]]  # from `at_equal_accuracy`


def knob_near(curve: Curve, accuracy: float) -> float:
    """The setting that comes nearest to this accuracy."""
    return float(curve.knob[np.abs(curve.accuracy[0] - accuracy).argmin()])


def priced(seen: Backtest, scored: Backtest) -> Curve:
    """GAR-Price's frontier, with the estimates of one backtest and the outcomes of another."""
    believing = scored.believing(p=seen.estimates.p, carbon_g=seen.estimates.carbon_g)
    return sweep(lambda price: believing.replay(Price(price=price)), SWEPT)


def share_of_largest(run: Result, backtest: Backtest) -> np.ndarray:
    """A run's carbon over always-largest's, and then the same in as many resamples as a frontier has."""
    resampled = Bootstrap(len(backtest), RESAMPLES)
    return resampled.means(run.carbon_g) / resampled.means(backtest.largest().carbon_g)


def verdict(table: pd.DataFrame, keep: int, published: Sequence[str]) -> str:
    """GAR-Price against the rivals in an `equal_accuracy_table`, at `keep` per cent, in words."""
    ratio, low, high = (table[f"ratio_{keep}{end}"] for end in ("", "_low", "_high"))
    best = ratio[list(published)].idxmin()
    saving, tied, ahead = 1 - 1 / ratio[best], table.index[(low <= 1) & (high >= 1)], table.index[high < 1]
    return (
        f"At {keep}%, GAR-Price emits {abs(saving):.1%} {'less' if saving >= 0 else 'more'} than the best "
        f"rival as published ({best}). It only ties with: {', '.join(tied) or 'none'}. "
        f"Ahead of it by more than the noise: {', '.join(ahead) or 'none'}."
    )


def shuffled(study: Study, seed: int) -> Draws:
    """GAR and GAR-Price at equal accuracy, with the folds and the hours drawn again, and all refitted."""
    untimed = study.log.replace(queries=study.log.queries.replace(timestamp=None))
    log, choices = prepared(untimed, study.standard_pool, study.grid, GarSettings(seed=seed))
    pair = {}
    for kind in (Price, Policy):
        backtest = cross_fit(log, choices, predictor_for(kind, latency=None), seed)
        pair[kind.label] = policy_curve(backtest, kind())
    return at_equal_accuracy(pair, backtest)


def by_shuffle(shuffles: Sequence[Draws]) -> pd.DataFrame:
    """For each shuffle, GAR-Price's carbon at 95% and 90%, and GAR's as a multiple of that."""
    ours, paper = (
        pd.DataFrame({keep: one[name][keep / 100][0] for keep in (95, 90)} for one in shuffles)
        for name in (Price.label, Policy.label)
    )
    return ours.add_prefix("carbon_").join((paper / ours).add_prefix("ratio_")).rename_axis("shuffle")
