"""An evaluation log: queries, and what each model really did with them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from gar._utils import GarError, in_any_case, suggest
from gar.data.efforts import Run, entries_for, params_for
from gar.data.pool import ModelPool
from gar.data.queries import Queries

OUTCOMES = ("correct", "output_tokens", "latency_ms", "energy_wh")
OF_ONE_RUN = ("response", "confidence", "own_correct", "own_tokens")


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
    notes: tuple[str, ...] = ()  # what was averaged, left out or imputed; shown to the user
    modelled: np.ndarray | None = None  # a mask of the `energy_wh` that came from a pool's figures
    unscored: np.ndarray | None = None  # where queries were run several times: the share with no score
    unrun: tuple[str, ...] = ()  # the models whose missing scores were judged to be no failures
    cost_usd: np.ndarray | None = None  # what each call was billed, if the log has that for any
    runs: Mapping[str, Run] = field(default_factory=dict)  # of the models that ran at a stated effort
    response: np.ndarray | None = None  # each answer's text, or None in its cell, if the log has any
    confidence: np.ndarray | None = None  # each answer's, as a probability, if the log has any
    # Where a cell is the mean of several runs, those two are of one run. These are that run's, or else NaN.
    own_correct: np.ndarray | None = None
    own_tokens: np.ndarray | None = None
    served_by: np.ndarray | None = None  # (queries,): the model that served each in the traffic, or None
    parsed: np.ndarray | None = None  # each answer as a judge reads it, so that it is read only once

    @property
    def complete(self) -> np.ndarray:
        """A mask of the queries that every model answered."""
        return ~np.isnan(self.correct).any(axis=1)

    @property
    def knows_latency(self) -> bool:
        """Whether every model has some latency to learn from."""
        return not np.isnan(self.latency_ms).all(axis=0).any()

    def replace(self, **changes: Any) -> Self:
        if "energy_wh" in changes:  # figures that a caller puts in are taken as measured
            changes.setdefault("modelled", None)
        prompts = changes.get("queries", self.queries).prompt
        if prompts is not self.queries.prompt or changes.keys() & {"response", "confidence"}:
            changes.setdefault("parsed", None)
        return replace(self, **changes)

    @property
    def measured_wh(self) -> np.ndarray:
        """`energy_wh`, with NaN wherever it was not measured."""
        return self.energy_wh if self.modelled is None else np.where(self.modelled, np.nan, self.energy_wh)

    def with_energy(self, pool: ModelPool) -> Self:
        """The log with each answer's energy modelled from its tokens, where it was not measured."""
        modelled = np.isnan(self.measured_wh)
        energy_wh = np.where(modelled, pool.energy_wh(self.queries, self.output_tokens), self.energy_wh)
        return self.replace(energy_wh=energy_wh, modelled=modelled)

    def own_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """The score and the tokens of the very answers that `response` and `confidence` are of."""
        return _or_else(self.own_correct, self.correct), _or_else(self.own_tokens, self.output_tokens)

    def unaveraged(self, pool: ModelPool) -> Self:
        """A prepared log with its `own_outcomes` for its means, and energy and dollars to match.

        Whatever looks at an answer must learn and be scored on this. A mean of several lengths hides the
        runaway answers, and tells more of a query than the one length that is seen live.
        """
        correct, tokens = self.own_outcomes()

        def moved(cells: np.ndarray, rate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            return (cells + np.nan_to_num(rate(tokens) - rate(self.output_tokens))).clip(0)

        usd = partial(pool.cost_usd, self.queries.prompt_tokens())
        return self.replace(
            correct=correct,
            output_tokens=tokens,
            energy_wh=moved(self.energy_wh, partial(pool.energy_wh, self.queries)),
            modelled=self.modelled,
            cost_usd=None if self.cost_usd is None else moved(self.cost_usd, usd),
            own_correct=None,
            own_tokens=None,
        )

    def with_efforts(self, pool: ModelPool) -> tuple[Self, ModelPool]:
        """The pool with an entry for each effort that its models ran at, and the log under those names."""
        if not self.runs:
            return self, pool
        plain = {name.casefold() for name in self.models if name not in self.runs}
        matched = entries_for(self.runs, [entry for entry in pool if entry.name.casefold() not in plain])
        entries = [
            model
            for entry in pool
            for model in [twin for own, twin in matched.values() if own is entry] or [entry]
        ]
        names = {name: twin.name for name, (_, twin) in matched.items()}
        notes = [
            f"Calls to {twin.name} carry {json.dumps(twin.params)}, since the log ran it at that effort."
            for own, twin in matched.values()
            if twin.params != own.params
        ]
        log = self.replace(
            models=tuple(names.get(name, name) for name in self.models),
            first_seen={names.get(name, name): place for name, place in self.first_seen.items()},
            runs={name: run for name, run in self.runs.items() if name not in names},
            notes=(*self.notes, *notes),
        )
        return log, ModelPool(entries, pool.pue, pool.regions)

    def in_order_of(self, pool: ModelPool) -> Self:
        """The same log with a column for each model of the pool. The two must name the same models."""
        return self.with_efforts(pool)[0]._in_order_of(pool)

    def _in_order_of(self, pool: ModelPool) -> Self:
        spelling = in_any_case({name: name for name in pool.names})
        models = [spelling(name, name) for name in self.models]
        for name in models:
            if name in self.runs or name not in pool.names:
                run = self.runs.get(name)
                how = f", with the params {json.dumps(params_for(run.effort))}" if run else ""
                raise GarError(
                    f"{self.first_seen.get(name, self.source)}: the model {name!r} is not in the pool{how}. "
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
        return self.replace(models=pool.names, **self._cells(np.s_[:, order]))

    def _cells(self, index: Any) -> dict[str, np.ndarray]:
        names = (*OUTCOMES, "modelled", "unscored", "cost_usd", "parsed", *OF_ONE_RUN)
        return {name: cells[index] for name in names if (cells := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        served_by = None if self.served_by is None else self.served_by[rows]
        return self.replace(queries=self.queries[rows], served_by=served_by, **self._cells(rows))

    def __repr__(self) -> str:
        return f"Log({len(self):,} queries, {self.complete.sum():,} answered by all of {list(self.models)})"


def _or_else(cells: np.ndarray | None, others: np.ndarray) -> np.ndarray:
    return others if cells is None else np.where(np.isnan(cells), others, cells)
