"""reports/README.md: the real studies side by side, from each one's saved tables.

`python -m workbench.headline` writes it again, and the notebooks' cells on real data, and runs no notebook.
"""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from gar._utils import write_atomically
from gar.report import formatting
from workbench import claims, real_data, tables

ROOT = Path(__file__).parents[1]
HELD_OUT = ("reasoning", "confidence")  # no part of GAR's design was chosen on these
LEADS, VERDICTS = "tables/12_leads.csv", "tables/14_verdicts.csv"
FIGURES = {
    "figures/12_frontier.png": (
        "Accuracy against carbon on {}, for GAR-Cascade and the strongest router of each kind. A line is one "
        "router as its knob turns, and a circle is one model alone. Up and to the left is better."
    ),
    "figures/14_regret.png": (
        "GAR-PD's regret on {}: the carbon that it emits beyond the best plan in hindsight. A line that is "
        "no steeper than the dotted one grows as the paper claims."
    ),
}


def write(root: Path, ran: Collection[str]) -> None:
    """Write the front page and, if a real study is among those that `ran`, the cells on real data."""
    if text := page(root / "reports"):
        write_atomically(root / "reports/README.md", text)
    if set(ran) & set(real_data.REAL):
        real_data.write(root)


def page(reports: Path) -> str:
    """It takes the real studies that have a report, and is empty if none has."""
    sections = _leads(reports) + _claims(reports)
    if not sections:
        return ""
    links = ", ".join(f"[{name}]({name}/README.md)" for name in real_data.having(reports, "README.md"))
    opening = [
        "# GAR on all the real studies",
        "GAR sends each request to the model that can answer it with the least carbon. This page sums up how "
        "well that works on public logs of real models' answers. The answers and the hourly grid are real, "
        "and energy and latency are modelled. Brackets are 95% intervals.",
        f"Each study has a full report: {links}. The [demo](demo/README.md) is simulated, and is left out "
        "here. [Results](../docs/results.md) describes the studies and explains the findings, and the "
        "[glossary](../docs/glossary.md) has the terms. `make reproduce` writes this page.",
    ]
    return "\n\n".join(opening + sections) + "\n"


def pooled(leads: pd.DataFrame) -> pd.DataFrame:
    """The geometric mean over studies of each row's `mean`, with its 95% interval."""
    logs = np.log(leads[["mean", "mean_low", "mean_high"]])
    groups = logs.assign(square=((logs["mean_high"] - logs["mean_low"]) / 2) ** 2).groupby(
        "against", sort=False
    )
    centre, reach = groups["mean"].mean(), np.sqrt(groups["square"].sum()) / groups.size()
    return np.exp(pd.DataFrame({"mean": centre, "mean_low": centre - reach, "mean_high": centre + reach}))


def _leads(reports: Path) -> list[str]:
    if not (found := real_data.having(reports, LEADS)):
        return []
    leads = pd.concat({name: pd.read_csv(reports / name / LEADS, index_col=0) for name in found})
    leads.index.names = ["study", "against"]
    columns = {name: leads.loc[name, "mean"] for name in found}
    for name, some in (("Held out", [one for one in found if one in HELD_OUT]), ("All", found)):
        if some:
            columns |= {key.replace("mean", name): column for key, column in pooled(leads.loc[some]).items()}
    table = pd.DataFrame(columns).rename_axis("Against").reset_index()
    text = formatting.as_text(table, {name: (name, ".2f") for name in (*found, "Held out", "All")})
    return [
        "## How much less carbon than other routers?",
        "Our best router is [GAR-Cascade](../docs/cascades.md). The table says how many times its carbon "
        "another router emits at equal accuracy, so above 1, ours emits less. Each figure is a geometric "
        "mean over 99%, 95% and 90% of the best model's accuracy, from section 12 of the reports.",
        tables.to_markdown(text),
        "Every router's knob is set in hindsight, except that of our certified router. That one "
        "is tuned in advance and keeps a margin of accuracy, which costs carbon. No part of the design was "
        f"chosen on the held-out studies, {' and '.join(HELD_OUT)}.",
        *_figure(reports, "figures/12_frontier.png"),
    ]


def _claims(reports: Path) -> list[str]:
    if not (found := real_data.having(reports, VERDICTS)):
        return []
    saved = {name: pd.read_csv(reports / name / VERDICTS, index_col=0) for name in found}
    rows = []
    for claim in claims.CLAIMS:
        if claim is claims.SPEED:
            time, verdict = claims.judge_speed(ROOT / "docs/performance.md")
            measure, cells = f"{claim.measure}: {time} in our benchmark, which uses no study", {}
        else:
            each = {name: table.loc[claim.claim] for name, table in saved.items()}
            measure, verdict = claim.measure, claims.overall(one.verdict for one in each.values())
            cells = {name: f"{one.verdict.capitalize()}: {_text(one.measured)}" for name, one in each.items()}
        row = {"Claim": claim.claim, "Verdict": verdict.capitalize(), "The paper's figure": claim.paper}
        rows.append(row | {"What we measure": measure} | cells)
    return [
        "## Do the paper's claims hold?",
        'GAR follows Sheshanarayana, Pal, Sinha and Dasgupta, "GAR: Carbon-Aware Routing for LLM Inference '
        'via Constrained Optimization" ([arXiv 2605.11603](https://arxiv.org/abs/2605.11603)). We know the '
        "paper only from its abstract, from summaries, and from the public reviews of its ICLR 2026 "
        "submission. Our GAR-PD is a [reconstruction](../docs/method.md#the-papers-policies), and our models "
        "and tasks are not the paper's. So a verdict says whether a claim carries over to our studies, and "
        "not whether the paper's own figure is right.",
        "The studies' columns are for the paper's own policies and estimators, from section 14 of the "
        "reports. [Notebook 14](../notebooks/14_paper_claims.ipynb) shows how each is measured.",
        tables.to_markdown(pd.DataFrame(rows).fillna("–")),
        "A rule gives each study's verdict. Where the studies differ, the claim holds in part. The rules "
        "were fixed before the held-out studies were scored.",
        "\n".join(f"- **{claim.about.capitalize()}.** {claim.rule}" for claim in claims.CLAIMS),
        "The saving depends on the models: it can be large only if small ones often match the largest. The "
        "claim about regret is from the ICLR submission, and the later arXiv abstract does not make it. Our "
        "definition of regret may not be the paper's, and no finite run can settle how it grows in the end.",
        "The time is the longest that [Performance](../docs/performance.md) gives for `route(text)`, under "
        "any policy. No report times anything, since each must be the same from run to run.",
        *_figure(reports, "figures/14_regret.png"),
    ]


def _figure(reports: Path, file: str) -> list[str]:
    """That of the first study which has it."""
    return [
        f"![{Path(file).stem[3:]}]({name}/{file})\n\n{FIGURES[file].format(name)}"
        for name in real_data.having(reports, file)[:1]
    ]


def _text(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running "-3% ..." as a formula."""
    return cell.removeprefix("'")


if __name__ == "__main__":
    write(ROOT, real_data.REAL)
