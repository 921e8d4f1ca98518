"""A comparison as one HTML page, for someone who has to decide."""

from base64 import b64encode
from importlib.resources import files

import matplotlib as mpl
import pandas as pd
from jinja2 import Environment, StrictUndefined

from gar import __version__, formatting, plots, style
from gar.comparison import NO_MARGIN, RECOMMENDED, TODAY, Comparison

_RULES = {
    "GAR": "the least carbon among the models whose chance of a right answer is above a floor, tau",
    "GAR-Fixed": "GAR, with a cap on each request's carbon",
    "GAR-ε": "the least carbon among the models that are nearly as likely to be right as the best",
    "GAR-Target": "GAR, with a floor for each dataset",
    "GAR-PD": "trades accuracy against carbon, at a price that follows a budget",
    "GAR-Price": "trades accuracy against carbon, at the highest price that is certified to keep the target",
    NO_MARGIN: "the same, aimed straight at the target, so it misses about half the time",
    "GAR-Budget": "GAR-Price's choice, with the price moved to hold a budget",
    "Always-large-us": "the largest model, in us-east-1",
    "AccMax-Unconstrained": "the model most likely to be right",
    "AccMax-Feasible": "the same, within the limits",
    "Oracle-Feasible": "the least carbon among the models that really were right. No router can know that",
}


def render(comparison: Comparison) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figures": formatting.figures, "percent": "{:.1%}".format}
    template = environment.from_string(files("gar").joinpath("report_page.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        advice=comparison.recommendation,
        today=comparison.table.loc[TODAY].to_dict(),
        then=comparison.table.loc[RECOMMENDED].to_dict(),
        models=comparison.models.reset_index().to_dict("records"),
        table=comparison.readable(),
        rules={name: rule for name, rule in _RULES.items() if name in comparison.table.index},
        wide=_frontier(comparison, narrow=False),
        narrow=_frontier(comparison, narrow=True),
        version=__version__,
    )


def _frontier(comparison: Comparison, narrow: bool) -> str:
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
