"""`gar.compare`: every policy and baseline on one log, and what to run."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gar import formatting
from gar.baselines import always, baselines
from gar.certificate import Certificate
from gar.choices import Choices
from gar.errors import GarError
from gar.evidence import FOLDS, Evidence, Progress, Recipe
from gar.files import StrPath, write_atomically
from gar.forecast import Forecaster
from gar.frontier import cross_tuned, policy_curve, to_frame
from gar.log import Log
from gar.metrics import summarise
from gar.policies import Policy
from gar.pool import ModelPool
from gar.recommendation import Recommendation, model_verdicts, recommend
from gar.settings import DEFAULT_KEEP, POLICY_LABELS, GarSettings, ignored_by
from gar.standins import prepare
from gar.tuning import GridLike, as_grid, as_settings, recipe_for, tune

PAPER_QUERIES = 10_000  # the paper's estimator is many regressions, so on a long log it learns from a sample
NO_MARGIN = "GAR-Price, no margin"
TODAY, RECOMMENDED = "Today", "Recommended"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `gar.compare` found. In each table, a column X has its 95% interval in X_low and X_high."""

    table: pd.DataFrame  # `metrics.summarise` of each policy and baseline, against today, and its setting
    models: pd.DataFrame  # each model alone, its share under the recommendation, and a verdict
    frontier: pd.DataFrame  # GAR-Price at each of a fixed list of prices
    recommendation: Recommendation
    settings: GarSettings  # for `gar.fit`
    command: str  # the same, for a shell
    certificate: Certificate | None
    assumptions: tuple[str, ...]

    def effect(self) -> str:
        """What the recommendation changes, in words."""
        row, today = self.table.loc[RECOMMENDED], self.table.loc[TODAY, "setting"]
        if row["saving_low"] == row["saving_high"] == row["accuracy_change"] == 0:
            return "Carbon and accuracy stay as they are."
        sign = 1 if row["saving"] >= 0 else -1
        low, high = sorted(sign * row[["saving_low", "saving_high"]])
        carbon = f"{abs(row['saving']):.1%} {'less' if sign > 0 else 'more'} carbon"
        points = 100 * row[["accuracy_change", "accuracy_change_low", "accuracy_change_high"]].to_numpy()
        text = (
            f"Against today ({today}), that is {carbon} (95% interval {low:.1%} to {high:.1%}), and accuracy "
            f"changes by {points[0]:+.1f} points ({points[1]:+.1f} to {points[2]:+.1f})."
            if np.isfinite(row["saving"])
            else f"Today ({today}) emits nothing by these figures, so there is no saving to state."
        )
        if row["saving"] < 0 and self.certificate is not None:
            text += (
                " It saves nothing, since today's model is below the target. If today's accuracy is enough, "
                "keep it, or compare again with a lower target."
                if self.table.loc[TODAY, "accuracy"] < self.certificate.target
                else " It saves nothing. Today's model reaches the target on this log, but it breaks a "
                "limit, or the log is too short to be sure of it."
            )
        return text

    def summary(self) -> str:
        """The recommendation in a few lines."""
        advice, unused = self.recommendation, self.models[~self.models["worth_using"]]
        lines = [f"{advice.headline}.", advice.reason, self.effect()]
        lines += [f"{name}. {verdict}" for name, verdict in unused["verdict"].items()]
        lead = "To fit it" if advice.routed else "No router is needed. To fit one all the same"
        return "\n".join([*lines, f"{lead}: {self.command}"])

    def readable(self) -> pd.DataFrame:
        """The main columns of `table`, as text."""
        names = ["accuracy", "macro_accuracy", "carbon_g", "saving", "saving_low", "saving_high"]
        names += ["latency_p95_ms", "in_time", "violations", "setting"]
        headings = {"macro_accuracy": "Macro", "carbon_g": "g CO2e", "latency_p95_ms": "p95 ms"}
        formats = {name: (heading, formatting.COLUMNS[name][1]) for name, heading in headings.items()}
        shown = self.table[names].round({"saving_low": 9, "saving_high": 9})  # else noise is an interval
        return formatting.as_text(shown.dropna(axis=1, how="all").reset_index(), formats)

    def to_html(self) -> str:
        """The report: one page that needs no other file, no script and no network."""
        from gar.report_page import render

        return render(self)

    def save(self, path: StrPath) -> None:
        """Write the report to an HTML file."""
        write_atomically(path, self.to_html())

    def __repr__(self) -> str:
        return f"{self.readable().to_string(index=False)}\n\n{self.summary()}"


def compare(
    log: Log,
    pool: ModelPool,
    settings: GarSettings | StrPath | None = None,
    *,
    baseline: str | None = None,
    grid: GridLike = None,
    progress: Progress | None = None,
    inputs: Sequence[str] = ("LOG", "--pool", "POOL"),
    **options: Any,
) -> Comparison:
    """Score every policy and baseline on a log, and recommend the settings' policy or a single model.

    It takes what `gar.fit` takes. `baseline` is the model that runs today, by default the largest.
    `inputs` are the words that name the files in `Comparison.command`.
    """
    if not isinstance(log, Log) or not isinstance(pool, ModelPool):
        raise GarError("gar.compare takes gar.read_log(...) and gar.ModelPool.from_file(...).")
    settings, grid = as_settings(settings, **options), as_grid(grid)
    current = pool.largest if baseline is None else pool[baseline]
    log, pool = prepare(log, pool, grid, settings.seed)
    Choices(pool, settings, grid, 1.0)  # a bad region is refused before the slow part
    entries = _entries(settings)
    steps = iter(range(1, (total := 2 * FOLDS + len(entries) + 1) + 1))

    def tell(*_: int) -> None:
        if progress is not None:
            progress(next(steps), total)

    our_recipe = recipe_for(GarSettings())
    ours = Evidence.cross_fit(log, pool, grid, our_recipe, settings.seed, tell)
    workload = ours.workload(settings)
    sampled = _Sampled(recipe_for(GarSettings(policy="gar")).accuracy, latency=None)
    papers = _with_accuracy_of(Evidence.cross_fit(log, pool, grid, sampled, settings.seed, tell), ours)

    recipe = our_recipe if recipe_for(settings) == our_recipe else _Sampled(sampled.accuracy)
    final = Evidence.held_out(recipe.fit(log, pool), log, grid, ours.reference_wh)

    today = always(ours, current.name, settings)
    runs, tuned = {TODAY: today}, {}
    for name, entry in entries.items():
        evidence = ours if recipe_for(entry) == our_recipe else papers
        own = final if recipe == our_recipe else None
        runs[name], tuned[name] = cross_tuned(evidence, entry), tune(evidence, entry, own)
        tell()
    label = POLICY_LABELS[settings.policy]
    fitted = final.workload(settings).replay(tuned[label].policy)
    advice = recommend(workload, settings, tuned[label], runs[label], fitted, current.name, today)
    runs = {TODAY: today, RECOMMENDED: advice.run} | runs | baselines(papers, settings)

    table = summarise(runs, today, settings.latency_ms)
    described = {name: _setting(one.policy, one.certificate) for name, one in tuned.items()}
    described |= {TODAY: f"{current.name} in {current.region}", RECOMMENDED: advice.name}
    described |= {"Largest": pool.largest.name, "Smallest": pool.smallest.name}
    described["Oracle-Feasible"] = "knows the answers"
    table["setting"] = [described.get(name, "") for name in runs]
    curves = {POLICY_LABELS["price"]: policy_curve(ours, settings.replace(policy="price"))}
    models = model_verdicts(workload, settings, advice.run)
    chosen = [f"{name}: {' '.join(one.notes)}" for name, one in tuned.items() if one.notes]
    tell()
    return Comparison(
        table, models, to_frame(curves), advice, settings, fit_command(inputs, settings),
        tuned[label].certificate, (*_assumptions(log, ours, settings, current.name), *chosen),
    )  # fmt: skip


def fit_command(inputs: Sequence[str], settings: GarSettings) -> str:
    """The `gar fit` command for these settings, quoted for a POSIX shell.

    >>> fit_command(["my runs.csv", "--pool", "pool.toml"], GarSettings(L=900))
    "gar fit 'my runs.csv' --pool pool.toml -o router.gar --policy price --keep 0.95 --latency-ms 900"
    """
    skipped = {*ignored_by(settings.policy), "disclosures"}
    stated: dict[str, str] = {"policy": settings.policy}
    if settings.policy == "price" and settings.accuracy is None and settings.price is None:
        stated["keep"] = str(settings.keep or DEFAULT_KEEP)
    for name, value in settings:
        if name not in skipped and value != getattr(GarSettings(), name):
            stated[name] = _typed(value)
    flags = [word for name, value in stated.items() for word in (f"--{name.replace('_', '-')}", value)]
    return shlex.join(["gar", "fit", *inputs, "-o", "router.gar", *flags])


def _typed(value: object) -> str:
    if isinstance(value, dict):
        value = tuple(f"{region}={share}" for region, share in value.items())
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return "none" if value is None else str(value).removesuffix(".0")


def _entries(settings: GarSettings) -> dict[str, GarSettings]:
    """The settings of each router in the table."""
    entries = {}
    for name, label in POLICY_LABELS.items():
        window = settings.window or (GarSettings().window if name == "primal-dual" else None)
        entries[label] = settings.replace(policy=name, window=window)
        if name == "price" and settings.price is None and settings.confidence > 0.5:
            entries[NO_MARGIN] = settings.replace(policy=name, confidence=0.5)
    return entries


class _Sampled(Recipe):
    def fit(self, log: Log, pool: ModelPool) -> Forecaster:
        if len(log) > PAPER_QUERIES:
            order = np.random.default_rng(0).permutation(len(log))
            log = log[order[np.argsort(~log.complete[order], kind="stable")][:PAPER_QUERIES]]
        return super().fit(log, pool)


def _with_accuracy_of(papers: Evidence, ours: Evidence) -> Evidence:
    """The two recipes differ only in accuracy, so latency and length are predicted once."""
    return ours.replace(forecast=ours.forecast._replace(p=papers.forecast.p), untagged=None)


def _setting(policy: Policy, certificate: Certificate | None) -> str:
    if certificate is not None and not certificate.holds:
        return "not certified"
    if floors := getattr(policy, "floors", None):
        ends = (f"{end(floors.values()):.2f}" for end in (min, max))
        return f"tau {' to '.join(dict.fromkeys(ends))}"
    knobs = {"tau": "tau {}", "epsilon": "epsilon {}", "c_cap": "cap {} g", "budget_g": "budget {} g"}
    if policy.label == POLICY_LABELS["price"]:
        knobs["price"] = "price {}"
    values = {text: getattr(policy, name, None) for name, text in knobs.items()}
    return ", ".join(
        text.format(formatting.figures(value)) for text, value in values.items() if value is not None
    )


def _assumptions(log: Log, evidence: Evidence, settings: GarSettings, baseline: str) -> tuple[str, ...]:
    pool, choices = evidence.pool, evidence.workload(settings).choices
    sources: dict[str, list[str]] = {}
    for model in pool:
        sources.setdefault(model.energy_source, []).append(model.name)
    energy = "; ".join(f"{source} ({', '.join(names)})" for source, names in sources.items())
    regions = tuple(dict.fromkeys([*choices.regions, pool[baseline].region]))
    sentences = [
        f"Accuracy is from the log: {len(evidence):,} queries that all {len(pool)} models answered. "
        "The figures hold for traffic like these queries.",
        *log.notes,
        f"Carbon is modelled, as energy times a PUE of {choices.pue:g} times the grid's intensity. "
        "It leaves out idle servers and the making of hardware.",
        f"Energy: {energy}.",
        evidence.grid.describe(regions),
        f"Today is taken to be every request on {baseline} in {pool[baseline].region}.",
        f"The queries are split into {FOLDS} folds. Each is scored with estimators that were fitted, and "
        "settings that were tuned, on the other folds. The settings shown are those tuned on all of them. "
        "A single model has nothing to tune, and is both chosen and scored on all the queries.",
        "Intervals are 95%, from resampling the queries. They leave out any error in the energy and grid "
        "figures.",
    ]
    if settings.latency_ms is not None:
        sentences.append(f"The limit on p95 latency is {settings.latency_ms:,g} ms.")
    if settings.window is None:
        sentences.append(f"GAR-PD needs a window, and so has one of {GarSettings().window} requests.")
    if len(log) * (FOLDS - 1) / FOLDS > PAPER_QUERIES:
        sentences.append(
            f"For the paper's five policies and AccMax, accuracy is learnt from {PAPER_QUERIES:,} queries of "
            "each fold's training part. gar fit would use them all."
        )
    return tuple(sentences)
