"""The notebooks' studies."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gar
from gar._utils import StrPath
from gar.studies import TRACED_ZONES, Study
from workbench.memo import FOLDER, once

ZONES = TRACED_ZONES  # every built-in study has an hourly grid for these six


def load_study(study: StrPath, pool: StrPath | None = None, grid: StrPath | None = None) -> Study:
    """`gar.load_study`. The notebooks of one `make reproduce` also share its reading and its fits."""
    names = study, pool, grid
    loaded = once(gar.load_study, *names)
    return replace(loaded, cache=partial(_shared, names, loaded)) if os.environ.get(FOLDER) else loaded


def everywhere(study: Study) -> gar.ModelPool:
    """The study's models, each in all six zones."""
    return gar.ModelPool(study.pool.placed(*ZONES), study.pool.pue)


def _shared(names: tuple, loaded: Study, fit: Callable[..., Any], study: Study, *arguments: Any) -> Any:
    """A fit is known by the study's names, since its bytes change as its grid and pool are used."""
    if all(
        getattr(study, part) is getattr(loaded, part) for part in ("log", "pool", "grid", "standard_region")
    ):
        return once(_fit, names, fit, *arguments)
    return fit(study, *arguments)


def _fit(names: tuple, fit: Callable[..., Any], *arguments: Any) -> Any:
    return fit(once(gar.load_study, *names), *arguments)
