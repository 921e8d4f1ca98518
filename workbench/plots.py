"""The notebooks' plots, beyond those of `gar.report.plots`. Each takes a DataFrame and an optional `ax`."""

from collections.abc import Iterable, Mapping
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gar._utils import require
from gar.metrics import interval
from gar.report import style
from gar.report.plots import MAX_POINTS, Axes, axes, error_bars, legend, name_points
from gar.report.style import GREY, INK, Look, figure, look, plain
from workbench.rivals import CASCADES, INFORMED, ONE_CALL

style.LOOKS |= {
    "Certified": Look(style.GREEN, "P"),
    "No margin": Look(GREY, "o", "--"),
    "Oracle": Look(INK, "*", ":"),
    "Random mix": Look(GREY, ".", "--"),
    "Best per dataset": Look(style.OLIVE, "h", "--"),
    "kNN": Look(style.WINE, "<", "--"),
    "Clusters": Look(style.SAND, ">", "--"),
    "Two-model threshold": Look(style.PURPLE, "p", "--"),
    "MESS+": Look(style.TEAL, "d", "--"),
    "CARROT": Look("#E69F00", "v", "--"),
    "Latency as carbon": Look("#56B4E9", "x", "--"),
    "Largest with a cap": Look(INK, "s", "--"),
    "FrugalGPT": Look("#D55E00", "^", "-."),
    "Confidence threshold": Look("#0072B2", "o", "-."),
}
style.LOOKS |= {name + INFORMED: style.LOOKS[name] for name in style.LOOKS if name in ONE_CALL | CASCADES}


def traffic(shares: pd.DataFrame, ax: Axes | None = None, colours: Mapping[str, Any] | None = None) -> Axes:
    """A stacked bar for each policy, from `metrics.traffic`, by model or by region, in `colours`' order."""
    by = "model" if "model" in shares else "region"
    policies, parts = shares["policy"].unique(), shares[by].unique()
    wide = shares.pivot(index="policy", columns=by, values="share").reindex(policies)[parts].fillna(0)
    colours = colours or (style.model_colours if by == "model" else style.region_colours)(parts)
    ax, left = axes(ax, height=1.1 + 0.27 * max(len(wide), len(parts) * 0.7)), np.zeros(len(wide))
    for name, share in wide[[name for name in colours if name in wide]].items():
        bars = ax.barh(range(len(wide)), share, 0.75, left, color=colours[name], label=plain(name, 26))
        ink = INK if np.dot(to_rgb(colours[name]), (0.3, 0.6, 0.1)) > 0.5 else "white"
        labels = [f"{value:.0%}" if value >= 0.07 else "" for value in share]
        ax.bar_label(bars, labels, label_type="center", color=ink, size=7)
        left = left + share.to_numpy()
    _rows(ax, wide.index)
    ax.set(xlim=(0, 1), xlabel="Share of requests")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(False)
    return legend(ax)


def intensity(regions: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The grid's intensity in each region (a column), over the index."""
    ax = axes(ax, height=2.4)
    for name, colour in style.region_colours(regions).items():
        ax.plot(regions[name].iloc[:: -(-len(regions) // MAX_POINTS)], color=colour, lw=1, label=plain(name))
    ax.set(ylabel="Grid intensity\n(g CO₂e/kWh)", ylim=(0, 1.08 * ax.dataLim.ymax + 1))
    return legend(ax)


def intervals(
    table: pd.DataFrame,
    column: str,
    ax: Axes | None = None,
    label: str | None = None,
    name: str | None = None,
) -> Axes:
    """A dot and its interval for each row. `label` names the axis, and `name` the dots in a legend."""
    ax = axes(ax, height=1 + 0.25 * len(table))
    for place, (key, row) in enumerate(table.iterrows()):
        how = (style.own_look(key) or Look(INK, "o"))._asdict()
        ax.errorbar(row[column], place, xerr=error_bars(row, column), lw=1, label=name and plain(name), **how)
    _rows(ax, table.index)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
    ax.set_xlabel(label or column)
    return ax


def choices(candidates: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """One request's estimates, from `Explanation.to_frame`, marked by why each choice won or lost."""
    ax = axes(ax, height=3)
    reasons = candidates["reason"].map(lambda reason: fill(plain(reason, 120), 26)).rename(None)
    won = reasons.drop_duplicates().str.startswith("picked").tolist()
    how = {"hue": reasons, "palette": [style.GREEN if one else GREY for one in won]}
    how |= {"size": reasons, "sizes": [240 if one else 50 for one in won], "style": reasons}
    how["markers"] = ["*" if one else "os^Dv"[place % 5] for place, one in enumerate(won)]
    _seaborn().scatterplot(candidates, x="carbon_g", y="p_correct", ax=ax, **how)
    if candidates["carbon_g"].min() > 0:
        style.log_scale(ax)
    ax.margins(0.08, 0.15)
    ax.set(xlabel="Predicted carbon (g CO₂e)", ylabel="Predicted chance of a right answer")
    names = candidates["model"] + (", " + candidates["region"] if candidates["region"].nunique() > 1 else "")
    name_points(ax, candidates.rename(columns={"p_correct": "accuracy"}).set_axis(names))
    return legend(ax)


def means(rows: pd.DataFrame, x: str, y: str, by: str, ax: Axes | None = None, **options: Any) -> Axes:
    """For each name in `by`, the mean of `y` at each `x`, with its 95% interval."""
    looks = {name: look(name, place) for place, name in enumerate(rows[by].unique())}
    options |= {
        "palette": [one.color for one in looks.values()],
        "markers": [one.marker for one in looks.values()],
    }
    options |= {"hue": by, "style": by, "dashes": False, "errorbar": ("se", 1.96), "ax": axes(ax, height=3)}
    return legend(_seaborn().lineplot(rows.reset_index(drop=True), x=x, y=y, markeredgewidth=0, **options))


def resampled(draws: pd.DataFrame, x: str, y: str, by: str, ax: Axes | None = None) -> Axes:
    """For each `y` and each of two names in `by`, a dot at the first draw, and the interval of the others."""
    ax = _seaborn().pointplot(
        draws.reset_index(drop=True), x=x, y=y, hue=by, ax=axes(ax), estimator=lambda values: values.iloc[0],
        errorbar=lambda values: list(interval(x, values.to_numpy()).values())[1:],
        palette=[INK, style.BLUE], markers=["o", "s"], dodge=0.35, linestyle="none", linewidth=1, ms=4,
    )  # fmt: skip
    ax.set_ylabel("")
    return legend(ax)


def reliability(answers: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """One model's rows of `calibration.binned`: the share that was right, against the prediction."""
    ax = means(answers, "predicted", "right", "estimator", ax, err_style="bars", err_kws={"elinewidth": 0.6})
    ax.lines[0].set_markersize(8)  # so that it shows where the next line lies on top of it
    ax.axline((0.5, 0.5), slope=1, color=GREY, linestyle=":", linewidth=1, label="Perfect")
    ax.set(xlabel="Predicted chance", ylabel="Share right")
    return legend(ax)


def bisection(
    scan: pd.Series, floor: float, tried: Mapping[float, float], aim: float, ax: Axes | None = None
) -> Axes:
    """The floors that a search `tried`, over a `scan`. Both hold the accuracy at each floor."""
    ax, found = axes(ax), {"color": look("GAR-Target").color, "mec": "white", "ms": 6, "label": "Floor found"}
    ax.plot(scan, color=GREY, linewidth=1, label="Every floor")
    ax.axhline(aim, color=INK, linestyle="--", linewidth=0.8, label="Aim")
    ax.plot(list(tried), list(tried.values()), "o-", color=style.BLUE, lw=0.6, ms=3, label="Steps 1, 2, 3, …")
    for step, point in enumerate(list(tried.items())[:3], 1):
        text = {"textcoords": "offset points", "ha": "right", "size": 7, "color": style.BLUE}
        ax.annotate(str(step), point, (-2, 3), in_layout=False, **text)
    ax.plot(floor, {**scan, **tried}[floor], "D", **found)
    ax.margins(0.06, 0.12)
    ax.set(xlabel="Floor τ", ylabel="Accuracy")
    return legend(ax)


def estimates(table: pd.DataFrame, x: str, y: str, ax: Axes | None = None, name: str = "") -> Axes:
    """A line through the rows, with the interval of `y` as a band. `name` gives its look and label."""
    ax, how = axes(ax, height=3), look(name, len(ax.get_lines()) if ax else 0)
    ax.plot(table[x], table[y], label=plain(name), **how._asdict())
    if f"{y}_low" in table:
        ax.fill_between(table[x], table[f"{y}_low"], table[f"{y}_high"], color=how.color, alpha=0.15, lw=0)
    return ax


def as_one(panels: Iterable[Axes]) -> Axes:
    """Make panels of one kind read as one figure: one legend above, and each axis named once."""
    axes = list(panels)
    once: dict[str, Any] = {}
    fig, named = axes[0].figure, set()
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        once |= dict(zip(labels, handles, strict=True))
        if ax.get_legend():
            ax.get_legend().remove()
        place = ax.get_subplotspec()
        if not place.is_last_row():
            ax.set_xlabel("")
        if (place.rowspan, ax.get_ylabel()) in named:
            ax.set_ylabel("")
        named.add((place.rowspan, ax.get_ylabel()))
    if once:
        fig.legend(once.values(), once, loc="outside upper center", ncols=min(len(once), 5))
    return axes[0]


def _seaborn() -> Any:
    return require("seaborn", "workbench")  # only here, since it adds a third of a second to a kernel's start


def _rows(ax: Axes, names: pd.Index) -> None:
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def panels(titles: Iterable[str], columns: int = 3, height: float = 1.9, **options: Any) -> dict[str, Any]:
    """Small multiples: titled axes for each name, in rows of `height` inches."""
    names = list(titles)
    columns = min(columns, len(names))
    rows = -(-len(names) // columns)
    axes = figure(rows, columns, height=rows * height + 0.8, squeeze=False, **options)[1].ravel()
    for place in range(len(names), len(axes)):
        axes[place].remove()
        axes[place - columns].tick_params(labelbottom=True)
    for name, ax in zip(names, axes, strict=False):
        ax.set_title(plain(name, 90 // columns))
    return dict(zip(names, axes, strict=False))


def stamp(fig: Figure, basis: str) -> None:
    """Say, under the plots, what is real, modelled or simulated."""
    gap = 0.14 / fig.get_figheight()
    fig.set_layout_engine("constrained", rect=(0, gap, 1, 1 - gap))
    fig.text(0.995, gap / 4, plain(basis, 130), ha="right", va="bottom", size=7, color=GREY, style="italic")
