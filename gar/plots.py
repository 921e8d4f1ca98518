"""The figures. Each takes a tidy DataFrame and an optional `ax`, and returns the axes.

None uses pyplot. A column X is drawn with its interval where the frame has X_low and X_high.
"""

from collections.abc import Iterable, Mapping
from itertools import product
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from gar import style
from gar.floors import Search, Step
from gar.frontier import single_models, to_frame
from gar.metrics import rolling_carbon_g
from gar.replay import Run, Workload
from gar.style import GREY, INK, look, plain

Axes = Any  # matplotlib's own annotations refuse keywords that are passed as a dict

CARBON = "Carbon (g CO₂e a request)"
MAX_POINTS = 1500  # of a long series, which is more than a figure has pixels


def frontier(
    curves: pd.DataFrame | None,
    ax: Axes | None = None,
    points: pd.DataFrame | None = None,
    models: pd.DataFrame | None = None,
    band: bool | str = True,
    log: bool | None = None,
) -> Axes:
    """Accuracy against carbon. `curves` is from `frontier.to_frame`, and each is drawn as its Pareto front.

    `points` (a row for each policy, as from `metrics.summarise`) are marked, and `models` (as from
    `model_points`) are marked and named. `band` may name the one curve whose interval is drawn. The carbon
    axis is logarithmic if `log`, or by default if it spans more than a factor of 20.
    """
    ax = _axes(ax)
    for place, (name, curve) in enumerate(() if curves is None else curves.groupby("policy", sort=False)):
        front, how = pareto(curve), look(name, place)
        every = max(len(front) // 6, 1)
        marks = {"markersize": 4, "markevery": (place % every, every)}
        ax.plot(front["carbon_g"], front["accuracy"], label=plain(name), **how._asdict(), **marks)
        if band in (True, name) and "accuracy_low" in front:
            low, high = front["accuracy_low"], front["accuracy_high"]
            ax.fill_between(front["carbon_g"], low, high, color=how.color, alpha=0.12, linewidth=0)
    for place, (name, row) in enumerate(() if points is None else points.iterrows()):
        how = look(name, place)
        errors = {"xerr": _errors(row, "carbon_g"), "yerr": _errors(row, "accuracy"), "elinewidth": 0.8}
        marks = {"marker": how.marker, "markersize": 8, "markeredgecolor": "white", "markeredgewidth": 0.5}
        ax.errorbar(row["carbon_g"], row["accuracy"], color=how.color, zorder=4, **errors, **marks)
        ax.plot([], [], color=how.color, linestyle="", label=plain(name), **marks)
    if models is not None:
        errors = {"yerr": _errors(models, "accuracy"), "elinewidth": 0.8}
        ax.errorbar(models["carbon_g"], models["accuracy"], fmt="o", color=GREY, mfc="w", zorder=3, **errors)
    carbon = pd.concat([frame["carbon_g"] for frame in (curves, points, models) if frame is not None])
    if carbon.min() > 0 and (carbon.max() > 20 * carbon.min() if log is None else log):
        style.log_scale(ax)
    ax.set(xlabel=CARBON + (", log scale" if ax.get_xscale() == "log" else ""), ylabel="Accuracy")
    if models is not None:
        ax.margins(y=0.09)
        _name_points(ax, models)
    return legend(ax)


def model_points(workload: Workload) -> pd.DataFrame:
    """The `models` of `frontier`, for a workload: a row for each choice, used for every request."""
    choices = workload.choices
    several = len(choices) > len(set(choices.model))
    names = [f"{item.name}, {item.region}" if several else item.name for item in choices.items]
    return to_frame({"": single_models(workload)}).drop(columns=["policy", "knob"]).set_axis(names)


def pareto(curve: pd.DataFrame) -> pd.DataFrame:
    """The rows that no other beats on both carbon and accuracy, from the least carbon up."""
    curve = curve.sort_values(["carbon_g", "accuracy"], ascending=[True, False])
    return curve[curve["accuracy"] > curve["accuracy"].cummax().shift(fill_value=-1)]


def traffic(shares: pd.DataFrame, ax: Axes | None = None, colours: Mapping[str, Any] | None = None) -> Axes:
    """A stacked bar for each policy, from `metrics.traffic`, by model or by region, in `colours`' order."""
    by = "model" if "model" in shares else "region"
    policies, parts = shares["policy"].unique(), shares[by].unique()
    wide = shares.pivot(index="policy", columns=by, values="share").reindex(policies)[parts].fillna(0)
    colours = colours or (style.model_colours if by == "model" else style.region_colours)(parts)
    ax, left = _axes(ax, height=1.1 + 0.27 * max(len(wide), len(parts) * 0.7)), np.zeros(len(wide))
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


def history(runs: Mapping[str, Run], window: int) -> pd.DataFrame:
    """What `rolling_carbon` and `price` draw: columns policy, request, rolling_g and price."""
    frames = []
    for name, run in runs.items():
        rolling = rolling_carbon_g(run, min(window, len(run)))
        columns = {"request": np.arange(1, len(run) + 1), "rolling_g": rolling, "price": run.price}
        frames.append(pd.DataFrame({"policy": name} | columns).iloc[:: -(-len(run) // MAX_POINTS)])
    return pd.concat(frames, ignore_index=True)


def rolling_carbon(series: pd.DataFrame, ax: Axes | None = None, budget_g: float | None = None) -> Axes:
    """The window's mean carbon after each request, from `history`, against the budget."""
    ax = _series(series, "rolling_g", ax)
    if budget_g is not None:
        ax.axhline(budget_g, color=INK, linestyle="--", linewidth=1, label="Budget B")
    ax.set_ylabel("Rolling carbon\n(g CO₂e a request)")
    return legend(ax)


def price(series: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Lambda as each request met it, from `history`."""
    ax = _series(series, "price", ax)
    ax.set_ylabel("Price λ")
    return legend(ax)


def intensity(regions: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The grid's intensity in each region (a column), over the index."""
    ax = _axes(ax, height=2.4)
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
    ax = _axes(ax, height=1 + 0.25 * len(table))
    for place, (key, row) in enumerate(table.iterrows()):
        how = style.LOOKS.get(key, style.Look(INK, "o"))._asdict()
        ax.errorbar(row[column], place, xerr=_errors(row, column), lw=1, label=name and plain(name), **how)
    _rows(ax, table.index)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
    ax.set_xlabel(label or column)
    return ax


def choices(candidates: pd.DataFrame, ax: Axes | None = None, tau: float | None = None) -> Axes:
    """One request's estimates, from `Explanation.to_frame`, marked by why each choice won or lost."""
    ax = _axes(ax, height=3)
    for place, (reason, part) in enumerate(candidates.groupby("reason", sort=False)):
        picked = reason.startswith("picked")
        how = style.Look(style.GREEN, "*") if picked else look("", place)._replace(color=GREY)
        label = fill(plain(reason, 120), 26)
        ax.plot(part["carbon_g"], part["p_correct"], how.marker, c=how.color, ms=6 + 7 * picked, label=label)
    if tau is not None:
        ax.axhline(tau, color=INK, linestyle="--", linewidth=1, label=f"floor τ = {tau:g}")
    if candidates["carbon_g"].min() > 0:
        style.log_scale(ax)
    ax.margins(0.08, 0.15)
    ax.set(xlabel="Predicted carbon (g CO₂e)", ylabel="Predicted chance of a right answer")
    names = candidates["model"] + (", " + candidates["region"] if candidates["region"].nunique() > 1 else "")
    _name_points(ax, candidates.rename(columns={"p_correct": "accuracy"}).set_axis(names))
    return legend(ax)


def reliability(bins: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """One model's rows of `calibration.reliability`: the share that was right, against the prediction."""
    ax = _axes(ax, width=4.5)
    ax.axline((0.5, 0.5), slope=1, color=GREY, linestyle=":", linewidth=1, label="Perfect")
    for place, (name, part) in enumerate(bins.groupby("estimator", sort=False)):
        how = look(name, place)._asdict() | {
            "linewidth": 1,
            "markersize": 6 - 3 * place,
            "label": plain(name),
        }
        ax.errorbar(part["predicted"], part["observed"], _errors(part, "observed"), elinewidth=0.6, **how)
    ax.set(xlabel="Predicted chance", ylabel="Share right")
    return legend(ax)


def bisection(curve: pd.DataFrame, search: Search, ax: Axes | None = None) -> Axes:
    """A search's path, over the `curve` (columns tau and accuracy) that it probes."""
    ax, path, colour = _axes(ax), pd.DataFrame(search.path, columns=Step._fields), look("GAR-Target").color
    ax.plot(curve["tau"], curve["accuracy"], color=GREY, linewidth=1, label="Every floor")
    ax.axhline(search.aim, color=INK, linestyle="--", linewidth=0.8, label="Aim")
    ax.plot(path["tau"], path["accuracy"], "o-", color=style.BLUE, lw=0.6, ms=3, label="Steps 1, 2, 3, …")
    for step, row in enumerate(path[:3].itertuples(), 1):
        text = {"textcoords": "offset points", "ha": "right", "size": 7, "color": style.BLUE}
        ax.annotate(str(step), (row.tau, row.accuracy), (-2, 3), **text).set_in_layout(False)
    ax.plot(
        search.tau, search.accuracy, "D", color=colour, markeredgecolor="white", ms=6, label="Floor found"
    )
    ax.margins(0.06, 0.12)
    ax.set(xlabel="Floor τ", ylabel="Accuracy")
    return legend(ax)


def estimates(table: pd.DataFrame, x: str, y: str, ax: Axes | None = None, name: str = "") -> Axes:
    """A line through the rows, with the interval of `y` as a band. `name` gives its look and label."""
    ax, how = _axes(ax, height=3), look(name, len(ax.get_lines()) if ax else 0)
    ax.plot(table[x], table[y], label=plain(name), **how._asdict())
    if f"{y}_low" in table:
        ax.fill_between(table[x], table[f"{y}_low"], table[f"{y}_high"], color=how.color, alpha=0.15, lw=0)
    return ax


def as_one(axes: Iterable[Axes]) -> Axes:
    """Make panels of one kind read as one figure: one legend above, and each axis named once."""
    axes = list(axes)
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


def legend(ax: Axes, **options: Any) -> Axes:
    """A legend to the right of the axes, where it hides nothing, with each label once."""
    handles, labels = ax.get_legend_handles_labels()
    if once := dict(zip(labels, handles, strict=True)):
        ax.legend(once.values(), once, **{"loc": "upper left", "bbox_to_anchor": (1.01, 1)} | options)
    return ax


def _axes(ax: Axes | None, **size: Any) -> Axes:
    return style.figure(**size)[1] if ax is None else ax


def _errors(values: pd.Series | pd.DataFrame, column: str) -> np.ndarray | None:
    if f"{column}_low" not in values:
        return None
    low, middle, high = (np.atleast_1d(values[column + end]).astype(float) for end in ("_low", "", "_high"))
    return np.array([middle - low, high - middle]).clip(0)


def _rows(ax: Axes, names: pd.Index) -> None:
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def _series(series: pd.DataFrame, column: str, ax: Axes | None) -> Axes:
    ax = _axes(ax, height=2.4)
    for place, (name, part) in enumerate(series.groupby("policy", sort=False)):
        ax.plot(part["request"], part[column], color=look(name, place).color, linewidth=1, label=plain(name))
    ax.set_xlabel("Request")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return ax


def _name_points(ax: Axes, points: pd.DataFrame) -> None:
    """Each name goes where, beside its point, it covers least of the lines and of the other names."""
    ax.autoscale_view()
    to_axes = (ax.transScale + ax.transLimits).transform
    places, joined = to_axes(points[["carbon_g", "accuracy"]].to_numpy()), []
    for line in ax.get_lines():
        if line.get_linestyle() != "None" and len(line.get_xydata()) > 1:
            corners = (line.get_transform() - ax.transAxes).transform(line.get_xydata())
            joined.append(np.linspace(corners[:-1], corners[1:], 300 // len(corners) + 2).reshape(-1, 2))
    taken = np.vstack([places.repeat(30, axis=0), *joined])
    inches = ax.get_position().size * ax.figure.get_size_inches() * (0.85, 1)
    for row, (x, y) in enumerate(places):
        text = plain(points.index[row], 32)
        width, height, gap = 0.056 * len(text) / inches[0], 0.13 / inches[1], 0.11 / inches[0]
        spots = []
        beside = product((0, -1, 1, -2, 2, -3, 3), (gap + width / 2, -gap - width / 2))
        for lines, shift in [*beside, (1.3, 0), (-1.3, 0)]:
            middle = np.array([x + shift, y + lines * height])
            covered = (np.abs(taken - middle) < (width / 2 + gap / 2, height * 0.8)).all(axis=1).sum()
            outside = not (
                width / 2 < middle[0] < 1.04 - width / 2 and abs(middle[1] - 0.5) < 0.5 - height / 2
            )
            away = np.hypot(*((np.abs(places - middle) - (width / 2, 0)).clip(0) * inches).T)
            misleading = away.min() < 0.9 * away[row]  # it would be read as another point's name
            spots.append((1000 * outside + 300 * misleading + covered + 2 * lines**2, -shift, lines))
        _, back, lines = min(spots)
        middle, side = np.array([x - back, y + lines * height]), np.sign(back)
        taken = np.vstack([taken, np.linspace(middle - (width / 2, 0), middle + (width / 2, 0), 200)])
        how: dict[str, Any] = {"ha": ("center", "right", "left")[int(side)], "va": "center", "size": 7}
        how["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
        if abs(lines) >= 2:  # far enough to need a line back to its point
            how["arrowprops"] = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "relpos": (side > 0, 0.5)}
        anchor = middle + (side * width / 2, 0)
        ax.annotate(text, (x, y), anchor, xycoords=ax.transAxes, zorder=5, in_layout=False, **how)
