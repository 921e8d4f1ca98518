"""The figures of `gar.report.plots`, on axes that are kept and redrawn to save building them again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gar._utils import CarbonUnit
from gar.dashboard.markup import MACROS, html
from gar.dashboard.outcome import Outcome
from gar.frontier import Curve, to_frame
from gar.policies import Policy, Price
from gar.report import plots, style
from gar.router import GarSettings

POINTS = 30
_STEPS = [1, 2, 5, 10]
_FONTS = b"system-ui, 'Segoe UI', 'DejaVu Sans', sans-serif"


def _plain(unit: float = 1.0) -> FuncFormatter:
    return FuncFormatter(lambda value, _: f"{value / unit:,.10f}".rstrip("0").rstrip("."))


class Chart:
    """An SVG image. Its text stays text, so the browser sets it, sharp at any size."""

    def __init__(self, name: str, width: float, height: float, left: float, top: float = 0.08) -> None:
        with mpl.rc_context():
            self._figure, self._ax = style.figure(width=width, height=height)
        self._figure.set_layout_engine(None)
        # Margins are in inches. They and the labels' places are fixed, since working them out is slow.
        across, up = width - left - 0.25, height - top - 0.45
        self._ax.set_position((left / width, 0.45 / height, across / width, up / height))
        self._ax.xaxis.set_label_coords(0.5, -0.27 / up)
        self._ax.yaxis.set_label_coords((0.17 - left) / across, 0.5)
        self.name, self.view = name, html()

    @contextmanager
    def redrawn(self) -> Iterator[Any]:
        ax = self._ax
        with mpl.rc_context(style.RC | {"svg.fonttype": "none", "svg.hashsalt": "gar"}):
            for artist in (*ax.lines, *ax.collections, *ax.texts):
                artist.remove()
            ax.containers.clear()
            ax.relim()
            ax.autoscale()
            yield ax
            svg = style.render(self._figure, "svg").replace(b"'DejaVu Sans'", _FONTS)
        self.view.value = MACROS.image(self.name, svg)


class FrontierChart(Chart):
    def __init__(self) -> None:
        super().__init__("Accuracy against carbon", 5.6, 3.2, left=0.68, top=0.3)
        self.swept = Policy()  # whose frontier is drawn
        self._swept_for: tuple[Any, ...] = ()

    def show(self, outcome: Outcome) -> None:
        curve, models = self._sweep(outcome)
        with self.redrawn() as ax:
            ax.set_xscale("linear")
            here = pd.DataFrame(outcome.headline, index=[outcome.policy.label])
            plots.frontier(curve, ax, here, models)
            ring = {"marker": "o", "markersize": 13, "mfc": "none", "color": style.INK, "linestyle": ""}
            ax.plot(here["carbon_g"], here["accuracy"], zorder=5, label="Your settings", **ring)
            ax.legend(
                handles=[ax.lines[0], ax.lines[-1]], loc="lower left", bbox_to_anchor=(0, 0.99), ncols=2
            )
            if ax.get_xscale() == "linear":
                ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 4, 5, 10]))
            unit = CarbonUnit.of(models["carbon_g"])
            ax.xaxis.set_major_formatter(_plain(unit.grams))
            ax.set_xlabel(f"Carbon ({unit.name} CO₂e a request){', log scale' * (ax.get_xscale() == 'log')}")
            ax.yaxis.set_major_locator(MaxNLocator(6, steps=_STEPS))
            ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))

    def _sweep(self, outcome: Outcome) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The curve and the single models. They stand until a setting moves that bears on them."""
        s, setup = outcome.settings, outcome.setup
        self.swept, policies = _quick_sweep(outcome)  # the same, wherever the knob stands
        siting = GarSettings(pue=s.pue, regions=s.regions)
        key = (
            outcome.trial.predictor,
            setup.traced,
            siting,
            setup.wait_hours,
            type(self.swept),
            repr(policies),
        )
        if key[:4] != self._swept_for[:4]:
            uncapped = outcome.trial.test.workload(siting, setup.pool.uncapped())
            self._backtest = uncapped.waiting(setup.wait_hours) if setup.wait_hours else uncapped
            points, model = plots.model_points(self._backtest), uncapped.choices.model
            self._models = points.iloc[points["carbon_g"].reset_index(drop=True).groupby(model).idxmin()]
        if key != self._swept_for:
            curve = Curve.of(policies, map(self._backtest.replay, policies.values()))
            self.curve, self._swept_for = to_frame({self.swept.label: curve}), key
        return self.curve, self._models


def _quick_sweep(outcome: Outcome) -> tuple[Policy, dict[float, Policy]]:
    """The tuned policy and its sweep; or, if each point would take a fit or a slow replay, the nearest's."""
    s, policy = outcome.settings, outcome.policy
    if policy.judges or outcome.tuned.router.dispatcher.pacers:
        policy = Price(tau=s.tau, latency_ms=s.latency_ms, gamma_l=s.gamma_l)
    free = {"shadow_prices": None, "max_cost": None, "dollar_price": 0.0, "bill_margin": 0.0}
    policy = policy.replace(keep=None, accuracy=None, **free)
    policies = policy.sweep(outcome.backtest, POINTS)
    if any(one.missing for one in policies.values()):
        return s.limits, s.limits.sweep(outcome.backtest, POINTS)
    return policy, policies


class HistoryCharts:
    """Rolling carbon, and lambda for a policy that moves it."""

    def __init__(self) -> None:
        self.carbon = Chart("Rolling carbon", 4.8, 2.1, left=0.85)
        self.price = Chart("Carbon price", 4.8, 2.1, left=0.7)

    def show(self, outcome: Outcome, window: int, moving: bool) -> None:
        series = plots.history({outcome.policy.label: outcome.run}, window)
        with self.carbon.redrawn() as ax:
            unit = CarbonUnit.of([outcome.headline["carbon_g"]])
            _tidy(plots.rolling_carbon(series, ax, getattr(outcome.policy, "budget_g", None)), unit.grams)
            ax.set_ylabel(f"{unit.name} CO₂e a request")
        if moving:
            with self.price.redrawn() as ax:
                _tidy(plots.price(series, ax))


def _tidy(ax: Any, unit: float = 1.0) -> None:
    ax.get_legend().remove()
    ax.set_ylim(0, 1.1 * ax.dataLim.ymax or 1)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=_STEPS, integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=_STEPS))
    ax.yaxis.set_major_formatter(_plain(unit))
