"""Reductions of short rows. NumPy's own take several times as long, for one row or for many."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

BARRED = np.array(-np.inf)  # as an array, which NumPy need not convert
_array = lru_cache(256)(np.array)


def greatest(values: np.ndarray, among: np.ndarray | None = None, within: float = 0.0) -> np.ndarray:
    """A mask of the greatest values in each row, counting only those `among` a mask.

    >>> greatest(np.array([[3, 1, 2, 2]]), among=np.array([[False, True, True, True]]))
    array([[False, False,  True,  True]])
    """
    if among is None:
        return values >= max_in_row(values)[:, None] - within
    return among & (values >= max_in_row(np.where(among, values, -np.inf))[:, None] - within)


def any_in_row(mask: np.ndarray) -> np.ndarray:
    return mask.dot(_ones(mask.shape[1], bool))


def none_in_row(mask: np.ndarray) -> np.ndarray:
    return np.zeros(1, bool) if len(mask) == 1 and any_true(mask) else ~any_in_row(mask)


def sum_in_row(values: np.ndarray) -> np.ndarray:
    return values.dot(_ones(values.shape[1], float))


def max_in_row(values: np.ndarray) -> np.ndarray:
    if len(values) == 1:
        return values.take(values.argmax(1))
    return np.maximum.reduce(np.asfortranarray(values), 1)


def min_in_row(values: np.ndarray) -> np.ndarray:
    return values.take(values.argmin(1)) if len(values) == 1 else np.minimum.reduce(values, 1)


def operand(value: Any) -> Any:
    """A setting as an array. NumPy would convert a number at each use, which takes as long as a short row."""
    return _array(value) if type(value) is float else value


def any_true(mask: np.ndarray) -> bool:
    return 1 in mask.tobytes()


def all_true(mask: np.ndarray) -> bool:
    return 0 not in mask.tobytes()


@cache
def _ones(n: int, dtype: type) -> np.ndarray:
    return np.ones(n, dtype)
