"""Makes a log whole enough to learn from and replay, and notes what was imputed."""

from functools import reduce

import numpy as np
import pandas as pd
import scipy

from gar._utils import GarError
from gar.data.billing import with_billed_prices, with_sound_bills
from gar.data.columns import one_of_each
from gar.data.duplicates import originals
from gar.data.gaps import with_failures
from gar.data.log import OF_ONE_RUN, OUTCOMES, Log
from gar.data.pool import JOULES_PER_WH, ModelPool
from gar.data.served import with_served_by

DEFAULT_TOKENS = 256
MIN_QUERIES = 10

Span = tuple[float, float] | None


def prepare(log: Log, pool: ModelPool, span: Span = None, seed: int = 0) -> tuple[Log, ModelPool]:
    """The log, ready to fit on: one row for each prompt, in time order, with every outcome that can be had.

    The pool comes back with its energy figures and prices refitted, where the log measured or billed them.
    `span` is the period that the grid has a trace for, if it has one.
    """
    log, pool = log.with_efforts(pool)
    log = with_failures(log.replace(energy_wh=log.measured_wh).in_order_of(pool), pool.largest.name)
    log = _one_row_for_each_prompt(with_sound_bills(log, pool))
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
        tags = pd.Series(log.queries.dataset, index=range(len(log)), dtype=object)
        shift = tags.value_counts(normalize=True).sub(
            tags[log.complete].value_counts(normalize=True), fill_value=0
        )
        if shift.abs().sum() / 2 > 0.15:
            log = _noted(
                log,
                f"The queries that are scored are another mix of datasets than the log, with far less of "
                f"{shift.idxmax()!r}. Results and any certificate hold for that mix only.",
            )
    log, pool = _with_measured_energy(with_served_by(log, pool), pool)
    log = _with_latency(_with_tokens(log).with_energy(pool), pool)
    pool, notes = with_billed_prices(log, pool)
    return _in_time_order(reduce(_noted, notes, log), span, seed), pool


def _noted(log: Log, note: str) -> Log:
    return log if note in log.notes else log.replace(notes=(*log.notes, note))


def _named(log: Log, cells: np.ndarray) -> str:
    return ", ".join(name for name, column in zip(log.models, cells.T, strict=True) if column.any())


def _one_row_for_each_prompt(log: Log) -> Log:
    """With no question twice, no split can put one on both sides, and each is one piece of evidence."""
    if log.queries.prompt is None:
        return log
    group = originals(log)
    first = np.unique(group, return_index=True)[1]
    if len(first) == len(log):
        return log
    names = OUTCOMES if log.cost_usd is None else (*OUTCOMES, "cost_usd")
    means = {name: pd.DataFrame(getattr(log, name)).groupby(group).mean().to_numpy() for name in names}
    # The mean of several waits has a thinner tail than one wait, and it is the tail that must be learnt.
    means["latency_ms"] = pd.DataFrame(log.latency_ms).groupby(group).first().to_numpy()
    note = f"{len(log) - len(first):,} queries repeat or reword an earlier prompt, and are averaged with it."
    served_by = None if log.served_by is None else one_of_each(pd.Series(log.served_by), group)
    return _noted(log[first].replace(**means, **_first_answers(log, group), served_by=served_by), note)


def _first_answers(log: Log, group: np.ndarray) -> dict[str, np.ndarray]:
    """Each model's first answer in each group, whole, so that models are compared on the same wording."""
    rows = pd.DataFrame(np.isnan(log.correct)).groupby(group).idxmin().to_numpy()
    merged = (np.bincount(group)[group] > 1)[:, None]
    correct, tokens = (
        np.where(merged, whole, np.nan if own is None else own)
        for whole, own in zip(log.own_outcomes(), (log.own_correct, log.own_tokens), strict=True)
    )
    log = log.replace(own_correct=correct, own_tokens=tokens)
    return {
        name: np.take_along_axis(cells, rows, axis=0)
        for name in OF_ONE_RUN
        if (cells := getattr(log, name)) is not None
    }


def _with_tokens(log: Log) -> Log:
    missing = np.isnan(log.output_tokens) & ~np.isnan(log.correct)
    if not missing.any():
        return log
    known = pd.DataFrame(log.output_tokens)
    if known.count().sum():
        imputed = known.mean().fillna(np.nanmean(log.output_tokens)).to_numpy()
        what = "the model's mean length (or all models', where it has none)"
    else:
        imputed, what = np.array(DEFAULT_TOKENS), f"{DEFAULT_TOKENS} tokens"
    tokens = np.where(missing, imputed, log.output_tokens)
    note = f"{missing.sum():,} answers ({_named(log, missing)}) have no output_tokens, so {what} stands in."
    return _noted(log.replace(output_tokens=tokens), note)


def _with_measured_energy(log: Log, pool: ModelPool) -> tuple[Log, ModelPool]:
    measured = ~np.isnan(log.energy_wh)
    if not measured.any():
        return log, pool
    refitted, tokens, prompt_tokens = {}, log.output_tokens.copy(), log.queries.prompt_tokens()
    for column, model in enumerate(pool):
        joules, counted = log.energy_wh[:, column] * JOULES_PER_WH, ~np.isnan(tokens[:, column])
        if (rows := measured[:, column] & counted).any():
            terms = np.column_stack([tokens[:, column], np.ones(len(log)), prompt_tokens])
            beta, alpha, prefill = scipy.optimize.nnls(terms[rows], joules[rows])[0].tolist()
        elif measured[:, column].any():
            beta, prefill = model.joules_per_token, 0.0
            alpha = 0.0 if beta else float(np.nanmean(joules))
        else:
            continue
        refitted[model.name] = {
            "joules_per_token": beta,
            "joules_per_request": alpha,
            "joules_per_input_token": prefill,
            "energy_source": "measured in the log",
        }
        if beta:
            tokens[~counted, column] = ((joules - alpha - prefill * prompt_tokens) / beta).clip(0)[~counted]
    log = _noted(log, f"Energy is measured in the log for {_named(log, measured)}.")
    if len(refitted) < len(pool):
        log = _noted(log, "The other models' energy is modelled: check that both count the same hardware.")
    if inferred := np.isnan(log.output_tokens).sum() - np.isnan(tokens).sum():
        log = _noted(log, f"{inferred:,} answers have no output_tokens, so their energy gives their length.")
    return log.replace(output_tokens=tokens), pool.with_models(refitted)


def _with_latency(log: Log, pool: ModelPool) -> Log:
    missing = np.isnan(log.latency_ms) & ~np.isnan(log.correct)
    if not missing.any():
        return log
    timed = ~np.isnan(log.latency_ms + log.output_tokens)
    pace = np.array([model.ms_per_token for model in pool], dtype=float)
    latency = np.where(missing, log.output_tokens * pace, log.latency_ms)
    # A model's own timings come before the pool's figure, which may be from other hardware. Their mean would
    # have no tail, so each gap borrows the timing of one answer, drawn from those nearest in length.
    rng, borrowed = np.random.default_rng(0), missing & timed.any(axis=0)
    for model in np.flatnonzero(borrowed.any(axis=0)):
        tokens, ms = log.output_tokens[:, model].clip(1), log.latency_ms[:, model]
        gaps, donors = missing[:, model], np.flatnonzero(timed[:, model])
        donors = donors[np.argsort(tokens[donors], kind="stable")]
        low, high = (tokens[donors].searchsorted(tokens[gaps], side) for side in ("left", "right"))
        donor = donors[rng.integers((low - 3).clip(0), (high + 3).clip(max=len(donors)))]
        latency[gaps, model] = ms[donor] * tokens[gaps] / tokens[donor]
    unknown = missing & np.isnan(latency)
    for cells, note in (
        (unknown, "Latency is not known for {1}, so no limit on it can be set."),
        (borrowed, "{0:,} answers ({1}) have no latency, so that of an answer of like length stands in."),
        (
            missing & ~unknown & ~borrowed,
            "Latency is modelled as tokens times ms_per_token, for {0:,} answers ({1}).",
        ),
    ):
        if cells.any():
            log = _noted(log, note.format(cells.sum(), _named(log, cells)))
    return log.replace(latency_ms=latency)


def _in_time_order(log: Log, span: Span, seed: int) -> Log:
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
