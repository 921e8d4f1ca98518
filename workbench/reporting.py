"""A notebook's results: shown where they are computed, and also written if there is a folder for them."""

import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gar._utils import StrPath, require, write_atomically
from gar.report import formatting, style
from gar.report.formatting import Column
from gar.studies import Study
from workbench import memo, plots, tables
from workbench.controls import Controls
from workbench.headings import headings
from workbench.tables import escape

ANSWER = "**The answer.** "


class Report:
    """One notebook's section of a study's report. `notebook` is its file's stem, such as "02_policies".

    With a folder `out`, it writes figures/02_NAME.png and .pdf, tables/02_NAME.csv and .tex, and
    02_policies.md, which `make reproduce` joins into the study's README.md. All text is plain, not Markdown.
    """

    def __init__(self, study: Study, notebook: str, title: str, out: StrPath | None = None) -> None:
        self.basis = f"{study.name}: {study.basis}"
        self.notebook, self.number = notebook, notebook.split("_")[0]
        self.out = Path(out) if out else None
        self._blocks: dict[str, str] = {}  # by name, so that a cell that is run twice adds nothing
        self._answers: dict[str, None] = {}
        self._add("", f"## {self.number}. {escape(title)}")

    def say(self, sentence: str) -> None:
        """A computed sentence."""
        _show({"text/markdown": escape(sentence)})
        self._add(sentence, escape(sentence))

    def answer(self, sentence: str) -> None:
        """A computed sentence that answers the notebook's question. The section has them as one paragraph."""
        _show({"text/markdown": escape(sentence)})
        self._answers[escape(sentence)] = None
        self._add(ANSWER, ANSWER + " ".join(self._answers))

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str,
        columns: list[str] | None = None,
        form: str | None = None,
        **formats: Column,
    ) -> None:
        """A table, with its index and only the `columns` listed. X_low and X_high show as X's interval.

        `formats` gives a column its (heading, format), as in `kept=("Accuracy kept", ".1%")`. The columns of
        `gar.metrics` and `workbench.headings` have theirs already, and any other gets three significant
        figures. With `form`, every column has that format, and its own name as its heading.
        """
        alike = {name: (name, form) for name in table} if form else {}
        table = tables.chosen(table, columns)
        text = formatting.as_text(table, headings(self.number, name) | alike | formats)
        block = f"{escape(caption)}\n\n{tables.to_markdown(text)}"
        _show({"text/markdown": block})
        if self.out:
            stem = f"tables/{self.number}_{name}"
            write_atomically(self.out / f"{stem}.csv", tables.to_csv(table))
            write_atomically(self.out / f"{stem}.tex", tables.to_latex(text, f"{caption} ({self.basis})"))
            self._add(stem, f"{block}\n\n[CSV]({stem}.csv) · [LaTeX]({stem}.tex)")

    def figure(self, name: str, drawn: Any, caption: str) -> None:
        """A figure, given as itself or as any of its axes. It is stamped with the study's basis."""
        fig = drawn.figure
        plots.stamp(fig, self.basis)
        png = style.render(fig)
        _show(
            {"image/png": b64encode(png).decode()}, {"image/png": {"width": round(100 * fig.get_figwidth())}}
        )
        _show({"text/markdown": escape(caption)})
        if self.out:
            stem = f"figures/{self.number}_{name}"
            fig.set_layout_engine("none")  # it is laid out now, and doing that again is most of the cost
            write_atomically(self.out / f"{stem}.png", png)
            write_atomically(self.out / f"{stem}.pdf", style.render(fig, "pdf"))
            self._add(stem, f"![{name.replace('_', ' ')}]({stem}.png)\n\n{escape(caption)} [PDF]({stem}.pdf)")

    def sliders(self, draw: Callable[..., Any], **sliders: Any) -> Controls:
        """A figure that the sliders redraw. `make reproduce` saves no picture of it, and so draws none."""
        return Controls(draw, self.basis, drawn=not (self.out and os.environ.get(memo.FOLDER)), **sliders)

    def _add(self, name: str, block: str) -> None:
        self._blocks[name] = block
        if self.out:
            write_atomically(self.out / f"{self.notebook}.md", "\n\n".join(self._blocks.values()) + "\n")


def _show(data: Mapping[str, str], metadata: Mapping[str, Any] | None = None) -> None:
    require("IPython.display", "workbench").display(data, metadata=metadata, raw=True)
