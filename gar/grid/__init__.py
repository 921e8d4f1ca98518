"""Carbon intensity at a time: fixed figures, a recorded trace, or live."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gar.grid.base import FixedGrid, Grid
from gar.grid.trace import Series, TraceGrid

if TYPE_CHECKING:
    from gar.grid.live import LiveGrid
    from gar.grid.providers import BIDDING_ZONES
    from gar.grid.reader import read_grid

__all__ = ["BIDDING_ZONES", "FixedGrid", "Grid", "LiveGrid", "Series", "TraceGrid", "read_grid"]

# These load on first use, so that routing needs neither httpx nor pandas.
_HOMES = {"BIDDING_ZONES": "providers", "LiveGrid": "live", "read_grid": "reader"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gar.grid' has no attribute {name!r}")
    return getattr(import_module(f"gar.grid.{_HOMES[name]}"), name)
