"""A comparison as one HTML page, for someone who has to decide."""

from typing import Any

import pandas as pd

from gar import __version__
from gar._utils import CarbonUnit, dollars
from gar._utils.pages import page_of
from gar.policies import POLICIES
from gar.report.briefing import KEY, SAME, Briefing
from gar.report.chart import chart
from gar.report.recommendation import NO_MARGIN, RECOMMENDED, TODAY
from gar.report.tasks import task_rows

# What each row of the table does. A policy of your own is described by its docstring.
_RULES = {
    TODAY: "What you run now",
    RECOMMENDED: "What this page advises",
    "GAR": "The least carbon among the models that are likely enough to be right",
    "GAR-Fixed": "The least carbon among the models likely enough to be right, with a cap on each request",
    "GAR-ε": "The least carbon among the models that are nearly as likely to be right as the best",
    "GAR-Target": "The least carbon among the models likely enough to be right, with a bar for each task",
    "GAR-PD": "Steers toward a carbon budget, by favouring smaller models once it runs over",
    "GAR-Price": "Takes a larger model only where its accuracy is worth the carbon, with a safety margin",
    NO_MARGIN: "Weighs accuracy against carbon with no safety margin, so it misses about half the time",
    "GAR-Budget": "The most accuracy that fits within a carbon budget",
    "GAR-Cascade": "Weighs accuracy against carbon, and may stop a long answer or ask a second model",
    "Largest": "Every request goes to the largest model",
    "Always-large-us": "Every request goes to the largest model, in us-east-1",
    "Smallest": "Every request goes to the smallest model",
    "AccMax-Unconstrained": "The model most likely to be right, whatever its carbon",
    "AccMax-Feasible": "The model most likely to be right, within the limits",
    "Oracle-Feasible": "The least carbon among the models that really were right. No router can know that",
}


def render(comparison: Any) -> str:
    brief, models, certificate = Briefing(comparison), comparison.models, comparison.certificate
    requests = brief.yearly or 1e6
    rules = {kind.label: kind.summary.rstrip(".") for kind in POLICIES.values()} | _RULES
    points = comparison.table.loc[[TODAY, RECOMMENDED]]
    return page_of(
        "gar.report", {"dollars": dollars, "percent": "{:.1%}".format}, {"known": pd.notna}
    ).render(
        comparison=comparison,
        brief=brief,
        same=SAME,
        requests=requests,
        unit=CarbonUnit.of([requests * points["carbon_g"].max()]),
        models=models.reset_index().to_dict("records"),
        model_unit=CarbonUnit.of(1e6 * models["carbon_g"]),
        chart=chart(comparison.frontier, points, models, certificate and certificate.target),
        tasks=task_rows(*comparison.by_task()),
        table=comparison.readable(),
        key=KEY,
        rules=rules,
        version=__version__,
    )
