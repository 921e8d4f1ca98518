"""What `gar.compare` found, as tables, words and a page."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gar._utils import StrPath, write_atomically
from gar.policies.certificate import Certificate
from gar.report import formatting
from gar.report.recommendation import (
    RECOMMENDED,
    TODAY,
    Recommendation,
)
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
    mixed: bool = False  # whether today is several models
    ceiling: str = ""  # what a ceiling covers and whether it conflicts, in words. The table is without it.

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
            runs = "today's mix" if self.mixed else "today's model"
            text += (
                f" It saves nothing, since {runs} is below the target. If today's accuracy is enough, "
                "keep it, or compare again with a lower target."
                if self.table.loc[TODAY, "accuracy"] < self.certificate.target
                else f" It saves nothing. {runs.capitalize()} reaches the target on this log, but it breaks "
                "a limit, or the log is too short to be sure of it."
            )
        return text

    def summary(self) -> str:
        """The recommendation in a few lines."""
        advice, unused = self.recommendation, self.models[~self.models["worth_using"]]
        lines = [
            f"{advice.headline}.",
            advice.reason,
            self.effect(),
            self.bill,
            *filter(None, [self.ceiling]),
        ]
        lines += [f"{name}. {verdict}" for name, verdict in unused["verdict"].items()]
        lead = "To fit it" if advice.routed else "No router is needed. To fit one all the same"
        return "\n".join([*lines, f"{lead}: {self.command}"])

    def readable(self) -> pd.DataFrame:
        """The main columns of `table`, as text."""
        names = ["accuracy", "macro_accuracy", "carbon_g", "saving", "saving_low", "saving_high"]
        names += ["cost_change", "latency_p95_ms", "in_time", "violations", "setting"]
        headings = {"macro_accuracy": "Macro", "carbon_g": "g CO2e", "latency_p95_ms": "p95 ms"}
        headings["cost_change"] = "Bill"
        formats = {name: (heading, formatting.COLUMNS[name][1]) for name, heading in headings.items()}
        shown = self.table[names].round({"saving_low": 9, "saving_high": 9})  # else noise is an interval
        return formatting.as_text(shown.dropna(axis=1, how="all").reset_index(), formats)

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

    def __repr__(self) -> str:
        parts = self.readable().to_string(index=False), task_table(*self.by_task()), self.summary()
        return "\n\n".join(filter(None, parts))
