"""`gar.compare`: every policy and baseline on one log, and what to run."""

import shlex
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from gar._utils import StrPath
from gar.data import Log, ModelPool
from gar.estimators import LogisticAccuracyEstimator
from gar.frontier import cross_tuned, policy_curve, to_frame
from gar.metrics import summarise
from gar.policies import Backtest, Cascade, Policy, Price, Result, built_in
from gar.policies.bill import bill_in_words
from gar.policies.options import DEFAULT_KEEP
from gar.replay import baselines
from gar.report.comparison import Comparison
from gar.report.recommendation import (
    NO_MARGIN,
    RECOMMENDED,
    TODAY,
    cascade_wins,
    model_verdicts,
    recommend,
)
from gar.router.baseline import today_in_words
from gar.router.coverage import ceiling_in_words
from gar.router.fitting import (
    FOLDS,
    STEPS,
    GridLike,
    Progress,
    Trial,
    as_grid,
    checked,
    counter,
    estimators_in,
    predictor_for,
    prepared,
)
from gar.router.settings import OPTIONS, GarSettings

PAPER_QUERIES = 10_000  # the paper's estimator is many regressions, so on a long log it learns from a sample
CASCADE_POINTS = 12  # of its frontier, since each takes a replay of every call


def compare(
    log: Log,
    pool: ModelPool,
    settings: GarSettings | Policy | StrPath | None = None,
    *,
    grid: GridLike = None,
    progress: Progress | None = None,
    inputs: Sequence[str] = ("LOG", "--pool", "POOL"),
    **options: Any,
) -> Comparison:
    """Score every policy and baseline on a log, and recommend the settings' policy or a single model.

    It takes what `gar.fit` takes. With no policy named, it recommends GAR-Cascade where that wins. A policy
    of your own gets a row beside ours, and estimators that you name serve them all. `baseline` is what runs
    today, as in docs/today.md. `inputs` are the words that name the files in its `command`.
    """
    steps = estimators_in(options)
    settings = GarSettings.of(settings, **options)
    settings, log = checked(settings, log, pool)
    log, choices = prepared(log, pool, as_grid(grid), settings)
    entries, label = _entries(settings), settings.kind.label
    predictors = {name: predictor_for(entry.kind, **steps) for name, entry in entries.items()}
    main, others = predictors[Price.label], set(predictors.values()) - {predictors[Price.label]}
    tell = counter(progress, (FOLDS + 1) * (1 + len(others)) + len(entries) + 1)

    trial = Trial.of(log, choices, main, settings.seed, tell)
    backtests = {main: (ours := trial.train)}
    for other in others:  # they differ from the main one in accuracy alone
        most = PAPER_QUERIES if other.accuracy is LogisticAccuracyEstimator else None
        backtests[other] = trial.with_accuracy(other.accuracy, most, tell).train
    del trial  # its estimators take much memory

    today = ours.today(settings.limits)
    runs: dict[str, Result] = {}
    tuned, used = {}, {}
    for name, entry in entries.items():
        backtest, policy = backtests[predictors[name]], entry.build()
        used[name] = backtest = backtest.judged() if policy.judges else backtest
        tuned[name] = backtest.tune(policy)
        same = entry.kind is Cascade and not _cascades(tuned[name])  # then it is GAR-Price
        runs[name] = runs[Price.label] if same else cross_tuned(backtest, policy, settings.seed)
        tell()
    chooses = settings.kind is Price and "policy" not in settings.model_fields_set
    if chooses and _cascades(tuned[Cascade.label]) and cascade_wins(tuned[Cascade.label], runs):
        settings, label = entries[Cascade.label], Cascade.label
    backtest, policy = used[label], tuned[label]
    advice = recommend(ours, settings, policy, runs[label], backtest.final().replay(policy), today)
    runs = {TODAY: today, RECOMMENDED: advice.run} | runs
    runs |= baselines(backtests[predictors[Policy.label]], settings.limits)

    table = summarise(runs, today, settings.latency_ms)
    described = {name: one.setting() for name, one in tuned.items()}
    described |= {TODAY: choices.today_placed, RECOMMENDED: advice.name}
    described |= {"Largest": choices.largest.name, "Smallest": choices.pool.smallest.name}
    described["Oracle-Feasible"] = "knows the answers"
    table["setting"] = [described.get(name, "") for name in runs]
    curves = {Price.label: policy_curve(ours, entries[Price.label].build())}
    if settings.kind is Cascade and _cascades(policy):
        curves[label] = policy_curve(backtest, settings, CASCADE_POINTS)
    elif settings.kind not in built_in():
        curves[label] = policy_curve(backtest, settings)
    models = model_verdicts(ours, entries[Price.label].build(), advice.run)
    chosen = [f"{name}: {' '.join(one.notes)}" for name, one in tuned.items() if one.notes]
    assumptions = (*_assumptions(log, ours, settings, entries, "accuracy" not in steps), *chosen)
    tell()
    command = fit_command(inputs, settings, steps)
    names = ["queries", "accuracy", "today_accuracy" if settings.keeps_today else "best_accuracy"]
    by_task = ours.by_task(advice.run.correct, settings.keeps_today)
    tasks = pd.DataFrame.from_dict(by_task, orient="index", columns=names)
    tasks = tasks.assign(kept=tasks["accuracy"] / tasks[names[-1]]).astype({"queries": int})
    return Comparison(
        table,
        models,
        to_frame(curves),
        advice,
        settings,
        command,
        policy.certificate,
        assumptions,
        tasks.rename_axis("dataset"),
        bill_in_words(advice.run, today, settings.max_cost),
        len(choices.today_models) > 1,
        ceiling_in_words(backtest, policy, settings, backtest.replay(policy)) if settings.period else "",
        today,
    )


def fit_command(inputs: Sequence[str], settings: GarSettings, steps: Collection[str] = ()) -> str:
    """The `gar fit` command for these settings, quoted for a POSIX shell; or Python, if only that can do it.

    >>> fit_command(["my runs.csv", "--pool", "pool.toml"], GarSettings(L=900))
    "gar fit 'my runs.csv' --pool pool.toml -o router.gar --policy price --keep 0.95 --latency-ms 900"
    """
    if steps or settings.kind not in built_in():
        own = "".join(f", {keyword}=..." for keyword, step in STEPS.items() if step in steps)
        return f'gar.fit(log, pool, comparison.settings{own}).save("router.gar")'
    policy, defaults = settings.build(), GarSettings()
    skipped = {*OPTIONS.keys() - policy.options().keys(), "disclosures"}
    stated: dict[str, str] = {"policy": settings.policy}
    if settings.kind in (Price, Cascade) and not policy.idle("keep"):
        stated["keep"] = str(settings.keep or DEFAULT_KEEP)
    for name, value in settings:
        if name not in skipped and value != getattr(defaults, name):
            stated[name] = _typed(value)
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in stated.items())
    flags = [word for flag, value in pairs for word in ([flag] if value == "True" else [flag, value])]
    return shlex.join(["gar", "fit", *inputs, "-o", "router.gar", *flags])


def _cascades(policy: Policy) -> bool:
    return isinstance(policy, Cascade) and policy.plan is not None


def _typed(value: object) -> str:
    if isinstance(value, dict):
        value = tuple(f"{name}={_typed(share)}" for name, share in value.items())
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return "none" if value is None else str(value).removesuffix(".0")


def _entries(settings: GarSettings) -> dict[str, GarSettings]:
    """The settings of each router in the table."""
    entries = {}
    for kind in built_in():
        entries[kind.label] = settings.switched_to(kind)
        if kind is Price and settings.price is None and settings.confidence > 0.5:
            entries[NO_MARGIN] = settings.replace(policy=kind, confidence=0.5)
    return entries | {settings.kind.label: settings}


def _assumptions(
    log: Log, backtest: Backtest, asked: GarSettings, entries: dict[str, GarSettings], sampled: bool
) -> tuple[str, ...]:
    pool, choices, settings = backtest.pool, backtest.choices, entries[Price.label]
    regions = tuple(dict.fromkeys([*choices.regions, *(model.region for model in choices.today_models)]))
    own = ", ".join(f"{choices.pue_in(r):g} in {r}" for r in regions if choices.pue_in(r) != choices.pue)
    pue = f"{choices.pue:g} ({own})" if own else f"{choices.pue:g}"
    sentences = [
        f"Accuracy is from the log: {len(backtest):,} queries that all {len(pool)} models answered. "
        "The figures hold for traffic like these queries.",
        *log.notes,
        f"Carbon is modelled: a request's energy, times a data centre's overhead (a PUE of {pue}), times the "
        "grid's carbon intensity. It leaves out idle servers and the making of hardware.",
        *pool.sources(),
        choices.grid.describe(regions),
        today_in_words(backtest, asked, placed=True),
        f"The queries are split into {FOLDS} parts, or folds. Each is scored by a router that was fitted and "
        "tuned on the other parts, so it has not seen it. The settings shown are those tuned on all of them. "
        "A single model has nothing to tune, and is both chosen and scored on all the queries.",
        "Intervals are 95%, from resampling the queries. They leave out any error in the energy and grid "
        "figures, and in the prices.",
    ]
    if settings.latency_ms is not None:
        sentences.append(f"The limit on p95 latency is {settings.latency_ms:,g} ms.")
    for name, entry in entries.items():
        if entry.window != settings.window:
            sentences.append(f"{name} needs a window, and so has one of {entry.window} requests.")
    if sampled and len(log) * (FOLDS - 1) / FOLDS > PAPER_QUERIES:
        sentences.append(
            f"For the paper's five policies and AccMax, accuracy is learnt from {PAPER_QUERIES:,} queries of "
            "each fold's training part. gar fit would use them all."
        )
    return tuple(sentences)
