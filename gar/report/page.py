"""A comparison as one HTML page, for someone who has to decide."""

from base64 import b64encode
from typing import Any

import matplotlib as mpl
import pandas as pd

from gar import __version__
from gar._utils import figures
from gar._utils.pages import page_of
from gar.policies import POLICIES
from gar.report import plots, style
from gar.report.recommendation import NO_MARGIN, RECOMMENDED, TODAY
from gar.report.tasks import task_rows

_RULES = {
    NO_MARGIN: "The same, aimed straight at the target, so it misses about half the time",
    "Always-large-us": "The largest model, in us-east-1",
    "AccMax-Unconstrained": "The model most likely to be right",
    "AccMax-Feasible": "The same, within the limits",
    "Oracle-Feasible": "The least carbon among the models that really were right. No router can know that",
}


def render(comparison: Any) -> str:
    template = page_of("gar.report", {"figures": figures, "percent": "{:.1%}".format}, {"known": pd.notna})
    rules = {kind.label: kind.summary for kind in POLICIES.values()} | _RULES
    return template.render(
        comparison=comparison,
        advice=comparison.recommendation,
        today=comparison.table.loc[TODAY].to_dict(),
        then=comparison.table.loc[RECOMMENDED].to_dict(),
        models=comparison.models.reset_index().to_dict("records"),
        tasks=task_rows(*comparison.by_task()),
        table=comparison.readable(),
        rules={name: rules[name].rstrip(".") for name in comparison.table.index if name in rules},
        wide=_frontier(comparison, narrow=False),
        narrow=_frontier(comparison, narrow=True),
        version=__version__,
    )


def _frontier(comparison: Any, narrow: bool) -> str:
    """The figure, as a data URL. A phone gets one of its own, since the wide one would shrink too far."""
    with mpl.rc_context():
        fig, ax = style.figure(width=3.8, height=4.2) if narrow else style.figure(width=7.6)
        points = comparison.table.loc[[TODAY, RECOMMENDED]]
        models = comparison.models
        if len(comparison.recommendation.run.choices.regions) > 1:
            models = models.set_axis(models.index + ", " + models["region"])
        plots.frontier(_in_kg(comparison.frontier), ax, _in_kg(points), _in_kg(models))
        ax.set_xlabel("kg CO₂e for a million requests" + ", log scale" * (ax.get_xscale() == "log"))
        if comparison.certificate is not None:
            ax.axhline(comparison.certificate.target, color=style.GREY, ls="--", lw=1, label="Target")
        ax.yaxis.set_major_formatter(mpl.ticker.PercentFormatter(1))
        below = {"loc": "upper center", "bbox_to_anchor": (0.42, -0.16), "ncols": 2, "columnspacing": 1}
        plots.legend(ax, **below if narrow else {})
        return f"data:image/png;base64,{b64encode(style.render(fig, dpi=200)).decode()}"


def _in_kg(frame: pd.DataFrame) -> pd.DataFrame:
    """Grams for one request, as kilograms for a million: the unit of the rest of the page."""
    return frame.assign(**{name: 1000 * frame[name] for name in frame.filter(like="carbon_g")})
