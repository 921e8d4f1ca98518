"""How good an estimator's predictions were, with bootstrap intervals. Arrays are (queries, models)."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from gar.metrics import Bootstrap, interval

BINS = 10  # of equal counts, for the reliability diagram and the ECE
AUC_BINS = 500  # predictions that share one of these count as tied


def scores(predicted: Mapping[str, np.ndarray], correct: np.ndarray, models: Sequence[str]) -> pd.DataFrame:
    """Brier score, expected calibration error and AUC, for each estimator and model, and their "mean".

    A model that is always or never right has no AUC.

    >>> p, right = np.array([[0.2], [0.4], [0.6], [0.8]]), np.array([[0], [1], [0], [1]])
    >>> scores({"ours": p}, right, ["m"]).loc[("ours", "m"), ["brier", "auc"]].round(9).tolist()
    [0.2, 0.75]
    """
    bootstrap = Bootstrap(len(correct))
    rows: dict[tuple[str, str], dict[str, float]] = {}
    for name, p in predicted.items():
        draws = np.array([_draws(bootstrap, *pair) for pair in zip(p.T, correct.T, strict=True)])
        mean = np.ma.masked_invalid(draws).mean(axis=0).filled(np.nan)
        for model, of_model in [*zip(models, draws, strict=True), ("mean", mean)]:
            rows[name, model] = {}
            for metric, values in zip(("brier", "ece", "auc"), of_model, strict=True):
                rows[name, model] |= interval(metric, np.where(np.isnan(values), values[0], values))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["estimator", "model"])


def binned(predicted: Mapping[str, np.ndarray], correct: np.ndarray, models: Sequence[str]) -> pd.DataFrame:
    """A row for each estimator, model and query: whether it was `right`, and its bin's mean prediction."""
    parts = []
    for name, table in predicted.items():
        for model, p, y in zip(models, table.T, correct.T, strict=True):
            said = pd.Series(p).groupby(_bin(p, BINS)).transform("mean")
            parts.append(pd.DataFrame({"estimator": name, "model": model, "predicted": said, "right": y}))
    return pd.concat(parts, ignore_index=True)


def coverage(predicted: Mapping[str, np.ndarray], real: np.ndarray, models: Sequence[str]) -> pd.DataFrame:
    """The share of latencies at or under their predicted p95, and the mean of that prediction."""
    bootstrap = Bootstrap(len(real))
    rows = {
        (name, model): interval("coverage", bootstrap.means(ms <= p95)) | {"latency_p95_ms": p95.mean()}
        for name, table in predicted.items()
        for model, p95, ms in zip(models, table.T, real.T, strict=True)
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["estimator", "model"])


def _draws(bootstrap: Bootstrap, p: np.ndarray, y: np.ndarray) -> np.ndarray:
    count, gap = _binned(bootstrap, p, BINS, np.ones(len(p)), p - y)
    right, wrong = _binned(bootstrap, p, AUC_BINS, y, 1 - y)
    with np.errstate(invalid="ignore"):
        auc = (right * (wrong.cumsum(axis=1) - wrong / 2)).sum(axis=1) / (right.sum(1) * wrong.sum(1))
    ece = np.abs(gap).sum(axis=1) / count.sum(axis=1)
    ece[1:] = (ece[1:] - ece[1:].mean() + ece[0]).clip(0)  # resampling adds noise, which only widens a gap
    return np.array([bootstrap.means((p - y) ** 2), ece, auc])


def _bin(p: np.ndarray, bins: int) -> np.ndarray:
    """Bins of equal counts, but equal p share one."""
    rank = np.sort(p.round(12)).searchsorted(p.round(12))
    return np.unique(rank * bins // len(p), return_inverse=True)[1]


def _binned(bootstrap: Bootstrap, p: np.ndarray, bins: int, *values: np.ndarray) -> list[np.ndarray]:
    """Each of `values` summed in bins of ascending `p`, with a row for each resample."""
    cells = np.arange(len(p)), _bin(p, bins)
    return [bootstrap.sums(sparse.csr_array((column.astype(float), cells))) for column in values]
