"""docs/results.md quotes the saved reports truly. Run this file with Python to refresh its figures."""

import re
from functools import cache
from pathlib import Path
from string import Formatter

import numpy as np
import pandas as pd

from workbench.real_data import REAL

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/results.md"
TWO = REAL[:2]


@cache
def table(study, name, *index):
    saved = pd.read_csv(ROOT / f"reports/{study}/tables/{name}.csv", keep_default_na=False, na_values=[""])
    return saved.set_index(list(index)).sort_index() if index else saved


def cell(name, column, studies=TWO, **row):
    """That cell of each study's table."""
    key = tuple(row.values()) if len(row) > 1 else next(iter(row.values()))
    return np.array([table(study, name, *row).loc[key, column] for study in studies])


def stacked(name, studies=TWO):
    return pd.concat([table(study, name) for study in studies], keys=studies)


def row(label, form, values):
    return f"| {label} |" + f" {{:{form}}} |" * len(values), values


def geometric_mean(values):
    return np.exp(np.log(np.asarray(values, dtype=float)).mean())


def cascades():
    for label, router in {
        "The best rival that makes one call": "The best rival with one call",
        "GAR-Price, which only picks the model": "GAR-Price",
        "The same, with token caps": "Caps, one call",
        "The same, with further calls and no caps": "Further calls, no caps",
        "**GAR-Cascade**, which has both": "GAR-Cascade",
        "GAR-Cascade, for work that can wait 24 hours": "GAR-Cascade, waiting 24 hours",
    }.items():
        yield row(label, ".2f", cell("12_actions", "mean", REAL, router=router))
    others = [study for study in REAL if study != "reasoning"]
    leads = cell("12_leads", "mean", others, against="The best rival with one call")
    yield "makes one call emits {:.2f} times our carbon", [geometric_mean(leads)]
    for label, form, router, column in [
        ("GAR-Price's carbon", ".2f", "GAR-Price", "carbon"),
        ("GAR-Cascade's carbon", ".2f", "GAR-Cascade", "carbon"),
        ("The accuracy that the cascade kept", ".1%", "GAR-Cascade", "kept"),
        ("Calls for each request", ".1f", "GAR-Cascade", "calls"),
    ]:
        yield row(label, form, cell("12_certified", column, REAL, keep=0.95, router=router))
    tasks = stacked("12_tasks", REAL).query("router == 'GAR-Cascade'").eval("kept = accuracy / best")
    worst = tasks.sort_values("kept").groupby(level=0).first().loc[list(REAL)]
    yield row("The same, on its worst task", ".0%", worst.kept)
    yield "on confidence has only {:,} queries", [worst.queries["confidence"]]
    yield "small samples, at most {:.1%} miss", [stacked("12_misses", REAL).missed.max()]


def price():
    ratios = [geometric_mean(table(study, "06_shuffles")[["ratio_95", "ratio_90"]][:1]) for study in REAL]
    yield "{:.2f} times as much on mmlu-pro, {:.2f} on zeroeval, {:.2f} on reasoning and {:.2f} on", ratios


def certificate():
    missed = stacked("07_audit", REAL).query("confidence == 0.95").missed
    yield "On all four studies, at most {:.1%} miss", [missed.max()]
    for size in (200, 500, 1000):
        yield row(f"Certified on {size:,} queries", ".2f", cell("07_cost", "carbon", target=0.95, size=size))
    unsure = {"target": 0.95, "confidence": 0.5, "tags": True}
    yield row("With no margin, on 500 queries", ".2f", cell("07_audit", "carbon", **unsure))
    yield row("How often those with no margin miss", ".0%", cell("07_audit", "missed", **unsure))
    yield "covers {:.1%} to {:.1%} of held-out", stacked("07_coverage").covered.agg(["min", "max"])
    yield "tight limits, at least {:.0f}% of", [np.floor(100 * stacked("07_in_time").unflagged.min())]


def budgets():
    runs = stacked("08_windows").groupby("policy")[["windows_over", "spent"]].agg(["min", "max"])
    yield "GAR-Budget has at most {:.1%} of its", [runs.windows_over["max"]["GAR-Budget"]]
    yield "GAR-PD has {:.0%} to {:.0%}", runs.windows_over.loc["GAR-PD"]
    yield "spends {:.0%} to {:.0%} of the budget", runs.spent.loc["GAR-Budget"]
    yearly = stacked("08_yearly").max()
    yield "ends within {:.1%} of the budget", [yearly.off]
    yield "up to {:.1f} points on average, and by {:.1f} at worst", [yearly.behind, yearly.worst]


def safeguards():
    promised, left_out = stacked("09_safeguards").query("marked < 1"), stacked("09_left_out")
    yield "a router keeps as little as {:.0%}", [promised.without.min()]
    yield "it keeps at least {:.1%} in each", [promised.guarded.min()]
    yield "Chemistry keeps {:.0%}", [left_out.guarded.min()]
    yield (
        "Of the {} tasks that we left out of the log in turn, {} keep 94%",
        [
            len(left_out),
            (left_out.guarded >= 0.94).sum(),
        ],
    )
    yield "they mark at most {:.1%}", [cell("09_safeguards", "marked", situation="Ordinary traffic").max()]
    added = -cell("09_safeguards_cost", "saving", router="With safeguards")
    yield "They add {:.1%} to the carbon on mmlu-pro and {:.1%} on zeroeval", added
    runs = stacked("09_per_task")
    ordinary = runs.traffic == "Like the log"
    mix, each = runs.certified == "The mix", runs.certified == "Each task"
    yield "the router keeps {:.0%} on mmlu-pro and {:.0%} on zeroeval", runs.kept[mix & ~ordinary]
    yield "raises those to {:.0%} and {:.0%}", runs.kept[each & ~ordinary]
    more = runs.carbon[each & ordinary].to_numpy() / runs.carbon[mix & ordinary].to_numpy() - 1
    yield "for {:.0%} and {:.0%} more carbon", more
    yield row("The bill, with no limit", ".0%", cell("09_bill", "bill", limit="None"))
    yield row("The bill, with `max_cost=1.0`", ".1%", cell("09_bill", "bill", limit="1.0"))
    yield row("Carbon, with no limit", ".0%", cell("09_bill", "carbon", limit="None"))
    yield row("Carbon, with `max_cost=1.0`", ".0%", cell("09_bill", "carbon", limit="1.0"))


def regions():
    for label, step in {
        "Choosing the model": "Model",
        "Then choosing the region": "Place",
        "Then following each hour's grid": "Hour",
    }.items():
        yield row(label, ".0%", cell("10_split", "added", caps="Caps of 30%", step=step))
    blind = cell("10_plans", "saving", policy="Carbon-blind, spread evenly")
    yield row("A router that ignores the grid, and spreads traffic evenly", ".0%", blind)
    ours, plan = (cell("10_plans", "carbon_g", policy=name) for name in ("GAR-Price", "Linear programme"))
    yield "It emits {:.0%} more on mmlu-pro, and {:.0%} more on zeroeval", ours / plan - 1


def refreshed(page):
    """The page with each quoted figure as the tables have it now."""
    for section in (cascades, price, certificate, budgets, safeguards, regions):
        for words, values in section():
            parts = Formatter().parse(words)
            pattern = "".join(re.escape(text) + r"-?[\d,.]*\d%?" * (at is not None) for text, at, *_ in parts)
            page, count = re.subn(pattern, words.format(*values), page)
            assert count == 1, f"docs/results.md should say this once: {words}"
    return page


def test_the_figures_are_those_of_the_saved_tables():
    page = PAGE.read_text(encoding="utf-8")
    assert page == refreshed(page), "Refresh them with: python tests/workbench/test_results_page.py"


def test_a_stale_figure_is_found():
    page = refreshed(PAGE.read_text(encoding="utf-8"))
    stale = re.sub(r"ends within \S+", "ends within 77.7%", page)
    assert stale != page and refreshed(stale) == page


def test_what_it_says_of_the_rivals_is_true():
    assert (stacked("12_rivals", REAL).filter(regex="at_.*_high") >= 1).all(axis=None)
    assert cell("12_rivals", "mean_low", ["confidence"], router="FrugalGPT") <= 1
    assert (table("zeroeval", "12_rivals").at_99_low <= 1).sum() >= 3
    routers = stacked("06_equal_accuracy", REAL).query("router != 'Oracle'")
    assert (routers.filter(regex="ratio_.*_high") >= 1).all(axis=None)
    published = routers[~routers.router.str.contains("GAR|our carbon")].groupby(level=0)
    behind = (published[["ratio_95_low", "ratio_90_low"]].min() > 1).loc[list(REAL)]
    assert behind.to_numpy().tolist() == [[True, True], [False, True], [False, False], [False, False]]


def test_what_it_says_of_the_promises_is_true():
    cascade, price = (
        cell("12_certified", "carbon", REAL, keep=0.99, router=name) for name in ("GAR-Cascade", "GAR-Price")
    )
    assert list(cascade < price) == [study in ("mmlu-pro", "confidence") for study in REAL]
    assert stacked("09_left_out").query("guarded < 0.94").task.tolist() == ["chemistry"]
    assert (stacked("09_bill").kept >= 0.95).all()
    assert (cell("09_safeguards", "marked", situation="Regions bar the best model") == 1).all()
    copies = stacked("09_safeguards").query("situation == 'The log is 8 copies of 100 questions'")
    assert ((copies.marked == 1) | (copies.guarded > 0.99)).all()


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
