"""The choices that each request may use: by its own lists, what is available, and what models can take."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gar._utils import GarError
from gar.data import Queries, lies_in
from gar.data.abilities import FATAL, Obstacle
from gar.data.efforts import is_among
from gar.policies.estimates import Estimates
from gar.policies.siting import Siting


def restrict(e: Estimates, queries: Queries, available: Any, obstacles: np.ndarray | None) -> None:
    """Every limit on what a request may use becomes part of `e.allowed` here."""
    choices: Siting = e.choices
    e.allowed = _rows(queries.allowed_regions, _in, e)
    # Were the price still relative to a clean region that is barred, it would cost accuracy.
    cleanest = choices.cleanest(e.allowed)
    if queries.allowed_models is not None:
        e.allowed, e.barred = e.allowed & _rows(queries.allowed_models, _named, e), "not allowed"
        if not e.allowed.any(axis=1).all():
            raise GarError("None of a request's allowed models runs in its allowed regions. Widen one.")
    if available is not None:
        if np.shape(available) not in (e.p.shape, e.p.shape[1:]):
            raise GarError(f"available needs a true or false for each of the {len(choices)} choices.")
        e.allowed, e.barred = e.allowed & np.asarray(available, dtype=bool), "not allowed or available"
        if not e.allowed.any(axis=1).all():
            raise GarError("None of the choices that a request may use is available.")
    if obstacles is not None:
        e.obstacle = np.where(e.allowed, choices.spread(obstacles), Obstacle.NONE)
        e.allowed, e.unserved = _ablest(choices, e.allowed, e.obstacle)
    left = choices.cleanest(e.allowed)  # but losing a model does not reprice the others
    e.unit_g = choices.units_g(np.where(left < np.inf, left, cleanest))


def _ablest(choices: Siting, allowed: np.ndarray, obstacle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The allowed choices with the least obstacle, and whether even these cannot take the request."""
    least = np.where(allowed, obstacle, len(Obstacle)).min(axis=1, keepdims=True)
    ablest = allowed & (obstacle == least)
    windows = ablest * choices.pool.abilities.windows.clip(max=1e18).take(choices.model)
    tight = np.isin(least, (Obstacle.MAYBE_WINDOW, Obstacle.WINDOW))
    return ablest & ~(tight & (windows < windows.max(axis=1, keepdims=True))), least[:, 0] >= FATAL


def _rows(lists: np.ndarray | None, mask_of: Callable[[Siting, Any], list[bool]], e: Estimates) -> np.ndarray:
    """A row of a mask for each request's list of names. One with no list may use anything."""
    if lists is None:
        return np.ones(e.p.shape, dtype=bool)
    anything = [True] * len(e.choices)
    masks = {names: anything if names is None else mask_of(e.choices, names) for names in set(lists)}
    return np.array([masks[names] for names in lists], dtype=bool).reshape(e.p.shape)


def _in(choices: Siting, regions: tuple[str, ...]) -> list[bool]:
    if not any(mask := [lies_in(item.region, regions) for item in choices.items]):
        raise GarError(
            f"No model runs in the allowed regions {list(regions)}. "
            f"This router has: {', '.join(choices.regions)}."
        )
    return mask


def _named(choices: Siting, models: tuple[str, ...]) -> list[bool]:
    if not any(mask := [is_among(item.name, models) for item in choices.items]):
        known = ", ".join(dict.fromkeys(item.name for item in choices.items))
        raise GarError(f"This router has none of the allowed models {list(models)}. It has: {known}.")
    return mask
