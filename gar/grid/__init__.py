"""Carbon intensity at a time: fixed figures, a recorded trace, or live."""

from gar.grid.base import FixedGrid, Grid
from gar.grid.trace import Series, TraceGrid

__all__ = ["FixedGrid", "Grid", "Series", "TraceGrid"]
