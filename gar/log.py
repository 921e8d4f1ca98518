"""An evaluation log: queries, and what each model really did with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gar.errors import GarError, suggest
from gar.pool import ModelPool
from gar.queries import Queries
from gar.spelling import in_any_case

OUTCOMES = ("correct", "output_tokens", "latency_ms", "energy_wh")
CHARACTERS_PER_TOKEN = 4  # the stand-in where tokens were not counted


@dataclass(frozen=True, eq=False)
class Log:
    """Each outcome is an array of shape (queries, models), with NaN where the log does not have it.

    Outcomes are known only after a call. Estimators learn from them and replay scores with them, but a
    router is only ever handed `queries`.
    """

    queries: Queries
    models: tuple[str, ...]
    correct: np.ndarray
    output_tokens: np.ndarray
    latency_ms: np.ndarray
    energy_wh: np.ndarray
    source: str = "the log"
    first_seen: Mapping[str, str] = field(default_factory=dict)  # model -> "runs.csv, row 4"
    notes: tuple[str, ...] = ()  # what was averaged, left out or stood in for; shown to the user

    @property
    def complete(self) -> np.ndarray:
        """A mask of the queries that every model answered."""
        return ~np.isnan(self.correct).any(axis=1)

    @property
    def knows_latency(self) -> bool:
        """Whether every model has some latency to learn from."""
        return not np.isnan(self.latency_ms).all(axis=0).any()

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def in_order_of(self, pool: ModelPool) -> Self:
        """The same log with a column for each model of the pool. The two must name the same models."""
        spelling = in_any_case({name: name for name in pool.names})
        models = [spelling(name, name) for name in self.models]
        for name in models:
            if name not in pool.names:
                raise GarError(
                    f"{self.first_seen.get(name, self.source)}: the model {name!r} is not in the pool. "
                    f"{suggest(name, pool.names)} Add a [[model]] of that name, or remove its rows."
                )
        for name in pool.names:
            if name not in models:
                raise GarError(
                    f"The pool's model {name!r} has no rows in {self.source}. "
                    "Evaluate it on the same queries, or remove it from the pool."
                )
        order = [models.index(name) for name in pool.names]
        if order == sorted(order):
            return self.replace(models=pool.names)
        return self.replace(models=pool.names, **{name: getattr(self, name)[:, order] for name in OUTCOMES})

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        outcomes = {name: getattr(self, name)[rows] for name in OUTCOMES}
        return self.replace(queries=self.queries[rows], **outcomes)

    def __repr__(self) -> str:
        return f"Log({len(self):,} queries, {self.complete.sum():,} answered by all of {list(self.models)})"
