"""Whole figures, each laid out for one notebook from the parts in `plots`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from gar import ModelPool, metrics
from gar.frontier import Curve, to_frame
from gar.grid import Grid
from gar.policies import Backtest, Result
from gar.policies.certificate import Certificate
from gar.report import plots as shared
from gar.report import style
from gar.report.plots import CARBON, Axes
from gar.report.style import GREEN, GREY, INK, RED
from workbench import plots
from workbench.rivals import INFORMED

PRICE = "Carbon price λ"
MAX_PANELS, MAX_ROWS = 15, 30  # as many datasets as fit on a page

Budgeted = tuple[Mapping[str, Result], float, int]  # runs, with their budget in grams and their window


def side_by_side(table: pd.DataFrame, height: float, **labels: str) -> Any:
    """A panel of `plots.intervals` for each column that `labels` names."""
    axes = style.figure(1, len(labels), height=height, sharey=True)[1]
    for ax, (column, label) in zip(axes, labels.items(), strict=True):
        plots.intervals(table, column, ax, label).locator_params("x", nbins=6 - len(labels), min_n_ticks=2)
    return axes


def reliability(answers: pd.DataFrame) -> Axes:
    """A panel for each model, from `calibration.binned`."""
    models = answers["model"].unique()
    panels = plots.panels(models, columns=3 if len(models) < 7 else 4, sharex=True, sharey=True)
    for model, ax in panels.items():
        plots.reliability(answers[answers["model"] == model], ax)
    return plots.as_one(panels.values())


def scores(table: pd.DataFrame) -> Axes:
    lower, higher = "\n(lower is better)", "\n(higher is better)"
    return side_by_side(table, 2.1, brier=f"Brier score{lower}", ece=f"ECE{lower}", auc=f"AUC{higher}")[0]


def coverage(table: pd.DataFrame) -> Axes:
    """A panel for each estimator, from `calibration.coverage`."""
    height = 0.25 * len(table.index.unique("model"))
    panels = plots.panels(table.index.unique("estimator"), height=height, sharex=True, sharey=True)
    for name, ax in panels.items():
        plots.intervals(table.loc[name], "coverage", ax, "Share of answers within the predicted p95")
        ax.axvline(0.95, color=GREY, linestyle="--", linewidth=1)
    return ax


def accuracy_and_carbon(table: pd.DataFrame) -> Axes:
    right = side_by_side(table, 3.5, macro_accuracy="Macro accuracy", carbon_g=CARBON)[1]
    right.set_xlim(left=0)
    return right


def frontier(curves: Mapping[str, Curve], backtest: Backtest, band: bool | str = True) -> Axes:
    """The curves, and each model alone. `band` may name the one curve whose interval is drawn."""
    return shared.frontier(to_frame(curves), models=shared.model_points(backtest), band=band)


def traffic(shares: pd.DataFrame, pool: ModelPool, ax: Axes | None = None) -> Axes:
    """Each model's share, from the smallest model to the largest."""
    by_size = sorted(pool, key=lambda model: model.params_b)
    return plots.traffic(shares, ax, style.model_colours(model.name for model in by_size))


def tried(runs: Mapping[str, Result], largest: Result, pool: ModelPool) -> Axes:
    """The accuracy and carbon of some runs, over their traffic."""
    top, bottom = style.figure(2, 1, height=4.2, height_ratios=[5, 3])[1]
    points = metrics.summarise({**runs, "Largest": largest}, largest)
    shared.frontier(None, top, points=points, log=False).set_xlim(left=0)
    return traffic(metrics.traffic(runs), pool, bottom)


def searches(
    scans: Mapping[str, pd.Series], found: Mapping[str, tuple[float, dict[float, float]]], aims: pd.Series
) -> Axes:
    """A `plots.bisection` for each search that was `found`. The last is the pooled one, and always shows."""
    *tags, pooled = found
    shown = [*(tags[:MAX_PANELS] if len(tags) > 1 else []), pooled]
    panels = plots.panels(shown, columns=4, height=1.5 if len(shown) > 4 else 2, sharex=True)
    for name, ax in panels.items():
        plots.bisection(scans[name], *found[name], aims[name], ax)
    return plots.as_one(panels.values())


def against_aim(table: pd.DataFrame, title: str = "") -> Axes:
    rows = table.head(MAX_ROWS)
    ax = plots.intervals(rows, "accuracy", label="Accuracy", name="Held out, with its 95% interval")
    ax.plot(rows["aim"], range(len(rows)), "|", color=RED, ms=11, mew=2, label="Aim")
    ax.set_title(title)
    return plots.legend(ax)


def targets(sweep: pd.DataFrame) -> Axes:
    left, right = style.figure(1, 2, height=3)[1]
    left.plot(sweep["target"], sweep["target"], ":", color=GREY, label="On target")
    for ax, y, label in [
        (left, "macro_accuracy", "Held-out macro accuracy"),
        (right, "carbon_g", CARBON),
    ]:
        for name, part in sweep.groupby("policy"):
            plots.estimates(part, "target", y, ax, name)
        ax.set(xlabel="Target macro accuracy", ylabel=label)
        ax.locator_params(nbins=6)
    right.set_ylim(bottom=0)
    return plots.as_one([left, right])


def run_under_grid(backtest: Backtest, run: Result, budget_g: float, window: int) -> Axes:
    """One run of GAR-PD: the grid that it met, its carbon, and its carbon price."""
    regions, times = backtest.choices.regions, backtest.log.queries.timestamp
    hourly = np.broadcast_to(backtest.choices.grid.at(regions, times), (len(run), len(regions)))
    top, middle, bottom = style.figure(3, 1, height=5.2, sharex=True)[1]
    series = shared.history({"GAR-PD": run}, window)
    plots.intensity(pd.DataFrame(hourly, range(1, len(run) + 1), regions).rolling(window).mean(), top)
    shared.rolling_carbon(series, middle, budget_g).set_xlabel("")
    shared.price(series, bottom).get_legend().remove()
    bottom.set_ylabel(PRICE)
    return top


def histories(columns: Mapping[str, Budgeted], height: float = 3.5, one_scale: bool = True) -> Axes:
    """Rolling carbon over the carbon price, with a column for each title."""
    axes = style.figure(2, len(columns), height=height, sharex=True, squeeze=False)[1]
    for top in axes[0, 1:] if one_scale else ():
        top.sharey(axes[0, 0])
        top.tick_params(labelleft=False)
    for (title, (runs, budget_g, window)), (top, bottom) in zip(columns.items(), axes.T, strict=True):
        series = shared.history(runs, window)
        shared.rolling_carbon(series, top, budget_g).set_title(title)
        shared.price(series, bottom).set_ylabel(PRICE)
    return plots.as_one(axes.flat)


def pledge(path: pd.DataFrame, largest: pd.Series) -> Axes:
    """Carbon and accuracy in each year of a pledge."""
    left, right = style.figure(1, 2, height=3, sharex=True)[1]
    left.plot(path["year"], path["budget_g"], "--", color=INK, linewidth=1, label="Budget")
    for ax, y, label in [(left, "carbon_g", CARBON), (right, "accuracy", "Accuracy")]:
        ax.axhline(largest[y], color=GREY, linestyle=":", label="Largest")
        plots.estimates(path, "year", y, ax, "GAR-Price").set(
            xlabel="Year", ylabel=label, xticks=path["year"]
        )
    left.set_ylim(bottom=0)
    return plots.as_one([left, right])


def spending(runs: Mapping[str, Result], fifth: pd.Series, largest: Result) -> Axes:
    """Each run's carbon and accuracy in each fifth of the queries."""
    requests = pd.concat(
        pd.DataFrame({"policy": name, "fifth": fifth, "accuracy": run.correct}).assign(
            carbon=run.carbon_g / largest.carbon_g.mean()
        )
        for name, run in runs.items()
    )
    axes = style.figure(1, 2, height=2.9)[1]
    labels = {"carbon": "Carbon, of always-largest's mean", "accuracy": "Accuracy"}
    for ax, (y, label) in zip(axes, labels.items(), strict=True):
        plots.means(requests, "fifth", y, "policy", ax)
        ax.set(xlabel="Fifth of the queries, from easiest to hardest", ylabel=label, xticks=range(1, 6))
    return plots.as_one(axes)


def lead(draws: Mapping[str, Mapping[Any, np.ndarray]], published: Sequence[str]) -> Axes:
    """Each rival's carbon over GAR-Price's, from the draws of `at_equal_accuracy`."""
    axes, forms = (
        style.figure(1, 2, height=3, sharey=True)[1],
        {"As published": "", "With our carbon": INFORMED},
    )
    for ax, keep in zip(axes, (0.95, 0.9), strict=True):
        ratios = pd.concat(
            pd.DataFrame(
                {"rival": name, "form": form, "ratio": draws[name + end][keep] / draws["GAR-Price"][keep]}
            )
            for name in published
            for form, end in forms.items()
        )
        plots.resampled(ratios, "ratio", "rival", "form", ax)
        ax.axvline(1, color=style.look("GAR-Price").color, label="GAR-Price")
        ax.set(
            title=f"At {keep:.0%} of the best model's accuracy", xlabel="Carbon, as a multiple of GAR-Price's"
        )
    return plots.as_one(axes)


def price_search(path: pd.DataFrame, certificate: Certificate) -> Axes:
    """From `promises.walk`, down to where accuracy is clearly below the target."""
    lowest = min(certificate.target - 0.05, path["accuracy"].iloc[18])
    near, ax = path[path["accuracy"] >= lowest], style.figure(height=3)[1]
    ax.plot(near["price"], near["accuracy"], color=GREEN, label="Accuracy on the log")
    ax.plot(near["price"], near["bound"], color=GREEN, linestyle=":", label="Its lower bound")
    ax.axhline(certificate.target, color=INK, linestyle="--", linewidth=1, label="Target")
    if certificate.price:
        ax.axvline(certificate.price, color=GREY, linewidth=1, label="Certified carbon price")
    style.log_scale(ax)
    ax.set(xlabel=f"{PRICE}, log scale", ylabel="Accuracy")
    return plots.legend(ax)


def cost_of_promise(trials: pd.DataFrame) -> Axes:
    """Carbon by the size of the log, from the rows of `gar.audit.resample`."""
    trials = trials.assign(router=np.where(trials["confidence"] > 0.5, "Certified", "No margin"))
    axes = style.figure(1, 2, height=3)[1]
    for ax, (keep, part) in zip(axes, trials.groupby("target", sort=False), strict=True):
        style.log_scale(plots.means(part, "size", "carbon", "router", ax))
        ax.set(
            title=f"Keep {keep:.0%}", xlabel="Queries in the log", ylabel="Carbon, of always-largest", ylim=0
        )
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return plots.as_one(axes)


def stresses(cases: pd.DataFrame, keep: float) -> Axes:
    share = "Share of the best model's"
    axes = side_by_side(cases, 4.2, kept=f"{share} accuracy", carbon=f"{share} carbon")
    axes[0].axvline(keep, color=RED, linestyle="--", linewidth=1, label="Target")
    return plots.as_one(axes)


def freedoms(parts: pd.DataFrame) -> Axes:
    """What each freedom (a column) saves, and what is still emitted."""
    parts = parts.assign(**{"Still emitted": 1 - parts.sum(axis=1)})
    shares = parts.rename_axis(index="policy", columns="region").stack().rename("share").reset_index()
    colours = dict(zip(parts, [style.BLUE, GREEN, style.ORANGE, style.PALE], strict=True))
    ax = plots.traffic(shares, colours=colours)
    ax.set_xlabel("Share of always-large-us's carbon")
    return ax


def savings(tables: Mapping[str, pd.DataFrame]) -> Axes:
    axes = style.figure(1, len(tables), height=2.6, sharex=True)[1]
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        plots.intervals(table, "saving", ax, "Share of always-large-us's carbon saved").set_title(title)
    return axes[0]


def recommended(comparison: Any, basis: str) -> bytes:
    """Today and the recommendation on a comparison's frontier, as a PNG that states its `basis`."""
    points = comparison.table.loc[["Today", "Recommended"]]
    fig = shared.frontier(comparison.frontier, points=points, models=comparison.models).figure
    plots.stamp(fig, basis)
    return style.render(fig)


def actions(shares: pd.DataFrame) -> Axes:
    """Carbon at each target. A dotted line sets off the last row, which waits."""
    columns = shares.filter(regex=r"^at_\d+$").columns
    for ax, column in zip(
        side_by_side(shares, 2.7, **dict.fromkeys(columns, "Carbon")), columns, strict=True
    ):
        ax.axhline(len(shares) - 1.5, color=GREY, lw=0.6, linestyle=":")
        ax.set(title=f"At {column.removeprefix('at_')}%", xlim=0)
    return ax


def forecasts(grid: Grid, zones: Sequence[str], hours: int) -> Axes:
    """One request in each zone, in the middle of its trace: the real grid, the forecast and the start."""
    panels, ahead = plots.panels(zones), np.arange(-48, hours)
    for zone, ax in panels.items():
        now = int(np.mean(grid.span((zone,)) or 0) // 3600)
        real = grid.known(zone, 3600.0 * (now + ahead))
        expected = np.asarray(grid.forecast(zone, np.array([now]), hours - 1))[0]
        ax.axvspan(0, hours - 1, color=style.PALE, alpha=0.4, lw=0)
        ax.plot(ahead, real, color=INK, lw=1, label="Real")
        ax.plot(expected, color=GREEN, label="Forecast")
        ax.plot(expected.argmin(), real[48 + expected.argmin()], "o", color=RED, label="Start")
        ax.set(xlabel="Hours from the request", ylabel="Intensity (g CO₂e/kWh)")
    return plots.as_one(panels.values())


def deadlines(saved: pd.DataFrame) -> Axes:
    """The share saved, over the hours until the deadline."""
    ax = style.figure(height=3)[1]
    ax.plot(100 * saved["hindsight"], "s:", color=INK, label="With hindsight")
    ax.plot(100 * saved["planned"], "o-", color=GREEN, label="By the forecast")
    ax.set(xscale="log", xlabel="Hours until the deadline", ylabel="Carbon saved (%)", ylim=0)
    ax.set_xticks(saved.index, map(str, saved.index))
    ax.minorticks_off()
    ax.legend()
    return ax


def regret(runs: pd.DataFrame) -> Axes:
    """Regret against the length of a run, for each size of step, beside the square root."""
    ax, runs = style.figure(height=3.2)[1], runs.reset_index()
    for step, part in runs.groupby("step"):
        plots.estimates(part, "T", "regret", ax, f"With {step}")
    lengths = runs["T"].unique()
    root = runs["regret"].iloc[0] * np.sqrt(lengths / lengths[0])
    ax.plot(lengths, root, ":", color=INK, label="The square root of T")
    style.log_scale(ax)
    ax.set(yscale="log", xlabel="Requests, T", ylabel="Regret (multiples of B)")
    return plots.legend(ax)
