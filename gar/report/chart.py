"""Where the marks of the report's chart go. The page draws them, so that its text is as large on a phone."""

from math import ceil, floor, log10
from typing import Any

import numpy as np
import pandas as pd

from gar._utils import CarbonUnit
from gar.frontier import pareto

LOG_FROM = 20  # the ratio of most carbon to least, from which that axis is logarithmic


def chart(
    curves: pd.DataFrame, points: pd.DataFrame, models: pd.DataFrame, target: float | None
) -> dict[str, Any]:
    """Accuracy against the carbon of a million requests. Places are percentages, from the top left.

    `curves` is from `frontier.to_frame`. Each row of `points`, then of `models`, gets a mark: x, y, the ends
    of its interval, and how many earlier models it would hide, and so must stand clear of.
    """
    fronts = {
        name: curve.iloc[pareto(curve["accuracy"].to_numpy(), curve["carbon_g"].to_numpy())]
        for name, curve in curves.groupby("policy", sort=False)
    }
    first, points = len(points), pd.concat([points, models])
    shown = pd.concat([*fronts.values(), points])
    grams = 1e6 * shown["carbon_g"].to_numpy()
    unit = CarbonUnit.of([grams.max()])
    log = grams.min() > 0 and grams.max() > LOG_FROM * grams.min()
    across = _decades(grams / unit.grams) if log else _steps(0, grams.max() / unit.grams or 1)
    scores = [*shown["accuracy"], *points["accuracy_low"], *points["accuracy_high"], *filter(None, [target])]
    up = _steps(max(min(scores) - 0.005, 0), min(max(scores) + 0.005, 1))
    scale = np.log if log else np.asarray

    def x(amount: Any) -> Any:
        return (100 * (scale(amount) - scale(across[0])) / np.ptp(scale(across))).round(2)

    def y(accuracy: Any) -> Any:
        return (100 * (up[-1] - np.asarray(accuracy)) / np.ptp(up)).round(2)

    def places(rows: pd.DataFrame, *heights: str) -> list[list[float]]:
        carbon = x(1e6 * rows["carbon_g"].to_numpy() / unit.grams)
        return list(np.column_stack([carbon, *(y(rows[name]) for name in heights)]).tolist())

    marks = places(points, "accuracy", "accuracy_low", "accuracy_high")
    for row, mark in enumerate(marks):
        mark.append(sum(abs(mark[0] - one[0]) < 5 and abs(mark[1] - one[1]) < 4 for one in marks[first:row]))
    return {
        "axis": f"{unit.name} CO₂e for a million requests" + ", log scale" * bool(log),
        "across": [(x(tick), f"{tick:,.10g}") for tick in across],
        "up": [(y(tick), f"{100 * tick:.4g}%") for tick in up],
        "lines": {name: places(front, "accuracy") for name, front in fronts.items()},
        "marks": marks,
        "target": None if target is None else y(target),
    }


def _steps(low: float, high: float) -> np.ndarray:
    """At most eight round numbers, which take in both ends.

    >>> _steps(0, 7.11).tolist(), _steps(0.79, 0.97).round(2).tolist()
    ([0.0, 2.0, 4.0, 6.0, 8.0], [0.75, 0.8, 0.85, 0.9, 0.95, 1.0])
    """
    size = 10.0 ** floor(log10((high - low) / 6))
    step = next(size * times for times in (1, 2, 5, 10) if 6 * size * times >= high - low - 1e-12)
    return step * np.arange(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)


def _decades(amounts: np.ndarray) -> np.ndarray:
    return 10.0 ** np.arange(floor(log10(amounts.min())), ceil(log10(amounts.max())) + 1)
