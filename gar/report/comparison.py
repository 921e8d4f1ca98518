"""What `gar.compare` found, as tables, words and a page."""

import re
from dataclasses import dataclass
from html import escape
from math import inf, nan

import pandas as pd

from gar._utils import CarbonUnit, StrPath, carbon, wrapped, write_atomically
from gar._utils.text import WIDTH
from gar.policies import Result
from gar.policies.certificate import Certificate
from gar.report import formatting
from gar.report.briefing import KEY, Briefing
from gar.report.recommendation import Recommendation
from gar.report.tasks import task_table
from gar.router.settings import GarSettings


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `gar.compare` found. In each table, a column X has its 95% interval in X_low and X_high."""

    table: pd.DataFrame  # `metrics.summarise` of each policy and baseline, against today, and its setting
    models: pd.DataFrame  # each model alone, its share under the recommendation, and a verdict
    frontier: pd.DataFrame  # the sweep of GAR-Price, and of a recommended cascade or a policy of your own
    recommendation: Recommendation
    settings: GarSettings  # for `gar.fit`
    command: str  # the same, for a shell
    certificate: Certificate | None
    assumptions: tuple[str, ...]
    tasks: pd.DataFrame  # each dataset's queries, accuracy, best_accuracy (or today_accuracy) and kept
    bill: str  # what the recommendation does to it, in words
    mixed: bool  # whether today is several models
    ceiling: str  # what a ceiling covers and whether it conflicts, in words. The table is without it.
    today: Result  # what today does on the log

    def effect(self) -> str:
        """What the recommendation changes, in a sentence or two."""
        return Briefing(self).effect()

    def summary(self, width: int | None = None) -> str:
        """The recommendation, what it saves, the risk, and how to switch it on. Wrapped, with a `width`."""
        return Briefing(self).text(width)

    def readable(self) -> pd.DataFrame:
        """The main columns of `table`, as text."""
        names = ["accuracy", "carbon_g", "saving", "saving_low", "saving_high", "cost_change"]
        names += ["latency_p95_ms", "macro_accuracy", "in_time", "violations", "setting"]
        shown = self.table[names].round({"saving_low": 9, "saving_high": 9})  # else noise is an interval
        shown = shown.replace([inf, -inf], nan)  # a share of a today that emits or costs nothing
        unit = CarbonUnit.of(shown["carbon_g"])
        shown["carbon_g"] = shown["carbon_g"].map(unit.number)
        shown["setting"] = shown["setting"].str.replace(r"\b(cap|budget) ([\d,.]+) g\b", _in_unit, regex=True)
        formats = {
            "accuracy": ("Accuracy", ".1%"),
            "carbon_g": (f"{unit.name} CO2e", ""),
            "cost_change": ("Bill", "+.1%"),
            "latency_p95_ms": ("p95 ms", ",.0f"),
            "macro_accuracy": ("Macro", ".1%"),
        }
        return formatting.as_text(shown.dropna(axis=1, how="all").reset_index(), formats)

    def tables(self, width: int = WIDTH) -> str:
        """Every policy and baseline, as text that fits the width."""
        table = self.readable()
        blocks = formatting.in_blocks(table, f"<{'>' * (table.shape[1] - 2)}<", width)
        return f"Every policy and baseline:\n{blocks}\n\n{wrapped(KEY, width)}"

    def by_task(self) -> tuple[dict[str, list[float]], list[str], str]:
        """The arguments of `task_table`."""
        tasks = dict(zip(self.tasks.index, self.tasks.drop(columns="kept").to_numpy().tolist(), strict=True))
        return (
            tasks,
            self.certificate.certified_tasks if self.certificate and self.recommendation.routed else [],
            "today's" if "today_accuracy" in self.tasks else "the best model's",
        )

    def to_html(self) -> str:
        """The report: one page that needs no other file, no script and no network."""
        from gar.report.page import render

        return render(self)

    def save(self, path: StrPath) -> None:
        """Write the report to an HTML file."""
        write_atomically(path, self.to_html())

    def text(self, width: int = WIDTH) -> str:
        """What `gar compare` prints."""
        return "\n\n".join(
            filter(None, [self.summary(width), task_table(*self.by_task()), self.tables(width)])
        )

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        table = f"{self.readable().to_html(index=False, border=0)}<p>{escape(KEY)}</p>"
        details = f"<details><summary>Every policy and baseline</summary>{table}</details>"
        # Jupyter would take the text between two dollar signs for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{Briefing(self).html()}{details}</div>'


def _in_unit(setting: re.Match[str]) -> str:
    return f"{setting[1]} {carbon(float(setting[2].replace(',', '')))}"
