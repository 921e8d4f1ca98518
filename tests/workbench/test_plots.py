import pandas as pd
import pytest
from matplotlib.colors import same_color

from gar.report import style
from gar.report.plots import frontier
from workbench import plots

AWKWARD = [r"$\nosuch{$", "_hidden"]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_traffic_stacks_in_the_order_of_the_colours():
    shares = pd.DataFrame({"policy": "GAR", "model": ["large", "small"], "share": [0.25, 0.75]})
    ax = plots.traffic(shares, colours=style.model_colours(["small", "large"]))
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 0.75), (0.75, 0.25)]
    assert legend_of(ax) == ["small", "large"]


def test_names_are_never_mathtext_and_never_hidden():
    table = pd.DataFrame({"carbon_g": [1.0, 2.0], "accuracy": [0.5, 0.6]}, AWKWARD)
    fig, (a, b, c) = style.figure(3, height=6)
    plots.traffic(pd.DataFrame({"policy": AWKWARD[0], "model": AWKWARD, "share": 0.5}), a)
    frontier(table.assign(policy=AWKWARD), b, points=table, models=table)
    plots.intervals(table, "accuracy", c)
    plots.stamp(fig, AWKWARD[0])
    style.render(fig, dpi=30)  # mathtext would raise here
    assert len(legend_of(a)) == len(legend_of(b)) == 2


def test_an_interval_is_drawn_from_its_low_to_its_high():
    table = pd.DataFrame({"x": [2.0], "x_low": [1.0], "x_high": [5.0]}, ["row"])
    assert plots.intervals(table, "x").collections[0].get_segments()[0][:, 0].tolist() == [1, 5]


def test_a_mean_has_a_band_of_1_96_standard_errors_in_its_policy_s_colour():
    rows = pd.DataFrame({"policy": "GAR-Price", "x": [1, 1, 2, 2], "y": [1.0, 3, 5, 7]})
    ax = plots.means(rows, "x", "y", "policy")
    line, band = ax.lines[0], ax.collections[0].get_paths()[0].vertices[:, 1]
    assert line.get_ydata().tolist() == [2, 6] and same_color(line.get_color(), style.look("GAR-Price").color)
    assert (band.min(), band.max()) == pytest.approx((2 - 1.96, 6 + 1.96))


def test_the_dot_is_the_first_draw_and_the_bar_spans_the_others():
    draws = pd.DataFrame({"rival": "kNN", "form": [*"aaabbb"], "ratio": [9.0, 1, 2, 4, 3, 5]})
    dot, bar = plots.resampled(draws, "ratio", "rival", "form").lines[:2]
    assert (dot.get_xdata().tolist(), list(bar.get_xdata())) == ([9], [1, 2])


def test_the_pick_stands_out_among_the_choices():
    reasons = ["too slow", "picked", "too slow"]
    table = pd.DataFrame({"model": [*"abc"], "region": "DE", "p_correct": 0.5, "reason": reasons})
    ax = plots.choices(table.assign(carbon_g=[1.0, 2, 3]))
    assert legend_of(ax) == reasons[:2] and ax.collections[0].get_sizes().argmax() == 1
    assert same_color(ax.collections[0].get_facecolors()[1], style.GREEN)
