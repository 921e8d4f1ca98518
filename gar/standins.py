"""Makes a log whole enough to learn from and replay, and says what stood in for what was missing."""

import numpy as np
import pandas as pd

from gar.carbon import JOULES_PER_WH, LinearCarbonEstimator, input_tokens
from gar.errors import GarError
from gar.grid import Grid
from gar.log import OUTCOMES, Log
from gar.pool import ModelPool

DEFAULT_TOKENS = 256
MIN_QUERIES = 10


def prepare(log: Log, pool: ModelPool, grid: Grid, seed: int = 0) -> tuple[Log, ModelPool]:
    """The log as a workload: one row for each prompt, in time order, with every outcome that can be had.

    The pool comes back with its energy figures refitted, for each model whose energy the log measured.
    """
    log = _one_row_for_each_prompt(log.in_order_of(pool))
    complete = int(log.complete.sum())
    if complete < MIN_QUERIES:
        raise GarError(
            f"Only {complete} different prompts in {log.source} were answered by every model, and GAR needs "
            f"at least {MIN_QUERIES}. Run all the models on the same queries: a few hundred is a good start."
        )
    if complete < len(log):
        log = _noted(
            log,
            f"{len(log) - complete:,} of {len(log):,} queries were not answered by every model. Estimators "
            "learn from them, and scores leave them out.",
        )
    log, pool = _with_energy(_with_tokens(log), pool)
    return _in_time_order(_with_latency(log, pool), pool, grid, seed), pool


def _noted(log: Log, note: str) -> Log:
    return log if note in log.notes else log.replace(notes=(*log.notes, note))


def _named(log: Log, cells: np.ndarray) -> str:
    return ", ".join(name for name, column in zip(log.models, cells.T, strict=True) if column.any())


def _one_row_for_each_prompt(log: Log) -> Log:
    """With no prompt twice, no split anywhere can put one on both sides."""
    if log.queries.prompt is None:
        return log
    keys = [(prompt or "").strip() or row for row, prompt in enumerate(log.queries.prompt)]
    group = pd.factorize(np.array(keys, dtype=object))[0]
    first = np.unique(group, return_index=True)[1]
    if len(first) == len(log):
        return log
    means = {name: pd.DataFrame(getattr(log, name)).groupby(group).mean().to_numpy() for name in OUTCOMES}
    note = f"{len(log) - len(first):,} queries repeat an earlier prompt, and are averaged with it."
    return _noted(log[first].replace(**means), note)


def _with_tokens(log: Log) -> Log:
    missing = np.isnan(log.output_tokens) & ~np.isnan(log.correct)
    if not missing.any():
        return log
    known = pd.DataFrame(log.output_tokens)
    if known.count().sum():
        stand_in = known.mean().fillna(np.nanmean(log.output_tokens)).to_numpy()
        what = "the model's mean length (or all models', where it has none)"
    else:
        stand_in, what = np.array(DEFAULT_TOKENS), f"{DEFAULT_TOKENS} tokens"
    # Where energy was measured, it tells which of a model's answers were the long ones.
    energy = pd.DataFrame(log.energy_wh)
    tokens = np.where(missing, stand_in * (energy / energy.mean()).fillna(1).to_numpy(), log.output_tokens)
    note = f"{missing.sum():,} answers ({_named(log, missing)}) have no output_tokens, so {what} stands in."
    return _noted(log.replace(output_tokens=tokens), note)


def _with_energy(log: Log, pool: ModelPool) -> tuple[Log, ModelPool]:
    from scipy.optimize import nnls

    measured = ~np.isnan(log.energy_wh) & ~np.isnan(log.output_tokens)
    if measured.any():
        refitted, prompt_tokens = {}, input_tokens(log.queries)
        for model, rows in enumerate(measured.T):
            if rows.any():
                terms = np.column_stack([log.output_tokens[:, model], np.ones(len(log)), prompt_tokens])
                beta, alpha, prefill = nnls(terms[rows], log.energy_wh[rows, model] * JOULES_PER_WH)[
                    0
                ].tolist()
                refitted[pool.names[model]] = {
                    "joules_per_token": beta,
                    "joules_per_request": alpha,
                    "joules_per_input_token": prefill,
                    "energy_source": "measured in the log",
                }
        pool = pool.with_models(refitted)
        log = _noted(log, f"Energy is measured in the log for {_named(log, measured)}.")
        if len(refitted) < len(pool):
            log = _noted(
                log, "The other models' energy is modelled: check that both count the same hardware."
            )
    modelled = LinearCarbonEstimator().energy_wh(pool, log.queries, log.output_tokens)
    return log.replace(energy_wh=np.where(measured, log.energy_wh, modelled)), pool


def _with_latency(log: Log, pool: ModelPool) -> Log:
    missing = np.isnan(log.latency_ms) & ~np.isnan(log.correct)
    if not missing.any():
        return log
    # A model's own measured pace comes before the pool's figure, which may be from other hardware.
    tokens = np.where(np.isnan(log.latency_ms), 0, np.nan_to_num(log.output_tokens)).sum(axis=0)
    pace = np.array([model.ms_per_token for model in pool], dtype=float)
    np.divide(np.nansum(log.latency_ms, axis=0), tokens, out=pace, where=tokens > 0)
    log = log.replace(latency_ms=np.where(missing, log.output_tokens * pace, log.latency_ms))
    if (unknown := missing & np.isnan(pace)).any():
        log = _noted(log, f"Latency is not known for {_named(log, unknown)}, so no limit on it can be set.")
    if (modelled := missing & ~unknown).any():
        where = f"{modelled.sum():,} answers ({_named(log, modelled)})"
        log = _noted(log, f"Latency is modelled as tokens times the model's time for a token, for {where}.")
    return log


def _in_time_order(log: Log, pool: ModelPool, grid: Grid, seed: int) -> Log:
    span = grid.span(tuple(dict.fromkeys(choice.region for choice in pool.choices)))
    times = log.queries.timestamp
    if span is not None and times is not None and not np.isnan(times).any():
        return log[np.argsort(times, kind="stable")]
    # Logs come task by task, which traffic does not. Sorting first makes the order of rows irrelevant.
    names = [c for c in (log.queries.query_id, log.queries.dataset, log.queries.prompt) if c is not None]
    order = np.lexsort([pd.factorize(c, sort=True)[0] for c in names]) if names else np.arange(len(log))
    log = log[np.random.default_rng(seed).permutation(order)]
    if span is None:
        return log.replace(queries=log.queries.replace(timestamp=None))
    times = np.linspace(*span, len(log), endpoint=False)
    note = "Queries are shuffled and spread evenly over the grid trace."
    return _noted(log.replace(queries=log.queries.replace(timestamp=times)), note)
