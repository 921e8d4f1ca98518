"""The results tab: the frontier, the traffic, the history and a year's totals."""

from collections.abc import Callable
from math import isfinite

import ipywidgets as w
import numpy as np
from matplotlib.colors import to_hex

from gar.dashboard.charts import FrontierChart, HistoryCharts
from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.policies import Policy
from gar.report import style
from gar.router import GarSettings


class ResultsTab:
    title = "Results"

    def __init__(self, session: Session, market_prices: Callable[[], dict[str, float]]) -> None:
        self.frontier, self.history = FrontierChart(), HistoryCharts()
        self.traffic, self.year, self.notes = html(), html(), html()
        self.captions = {name: html() for name in ("frontier", "carbon", "price")}
        self.requests = w.BoundedFloatText(1e6, min=0, max=1e15, step=1000, description="Requests a day")
        self.tariff = w.Text(
            description="Your price for a kWh", placeholder="not set", continuous_update=False
        )
        for field in (self.requests, self.tariff):
            session.on(field, lambda _: None)  # the page is drawn after every action
        self._market_prices = market_prices
        self._drawn: Outcome | None = None
        self.view = box(
            "gar-results",
            card(
                "Accuracy against carbon", self.frontier.view, self.captions["frontier"], classes="gar-wide"
            ),
            card("Where the traffic goes", self.traffic, classes="gar-slim"),
            card("Rolling carbon", self.history.carbon.view, self.captions["carbon"]),
            card("Carbon price λ", self.history.price.view, self.captions["price"]),
            card("A year at your volume", box("gar-fields", self.requests, self.tariff), self.year),
            card("What these figures rest on", self.notes),
        )

    def show(self, outcome: Outcome) -> None:
        self._show_year(outcome)
        if outcome is self._drawn:
            return
        self.traffic.value = MACROS.traffic(_shares(outcome, "model"), _shares(outcome, "region"))
        notes = *outcome.trial.train.log.notes, *outcome.router.pool.sources()
        self.notes.value = MACROS.notes([outcome.setup.study.description, *notes])
        self.frontier.show(outcome)
        capped = outcome.run.choices.capped
        self.captions["frontier"].value = MACROS.frontier(self.frontier.swept.label, capped)
        self._show_history(outcome)
        self._drawn = outcome

    def _show_history(self, outcome: Outcome) -> None:
        policy, run = outcome.router.policy, outcome.run
        budget_g, held_over = getattr(policy, "budget_g", None), getattr(policy, "window", None)
        window = min(held_over or GarSettings().window or 1, len(run) if held_over else max(len(run) // 4, 1))
        self.history.show(outcome, window, moving := bool(outcome.router.dispatcher.pacers))
        reveal(self.history.price.view, moving)
        over = run.windows_over(budget_g, window) if budget_g and held_over else None
        self.captions["carbon"].value = MACROS.rolling(window, budget_g, over)
        priced = policy.in_force is policy and type(policy).gain is not Policy.gain
        self.captions["price"].value = MACROS.price(policy, moving, priced)

    def _show_year(self, outcome: Outcome) -> None:
        typed = self.tariff.value.strip()
        tariff = _number(typed)
        zones = {*outcome.run.choices.zones, *outcome.baseline.choices.zones}
        prices = self._market_prices() if not typed else dict.fromkeys(zones, tariff)
        table = outcome.year(self.requests.value, prices)
        source = "market" if not typed else "own" if isfinite(tariff) else "unreadable"
        self.year.value = MACROS.year(table.to_dict("index"), source)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _shares(outcome: Outcome, by: str) -> list[tuple[str, float, str]]:
    """Each model's or region's name, share of the requests and colour. Models go from small to large."""
    run = outcome.run
    items = sorted(run.choices.items, key=lambda item: item.params_b)
    colours = (
        style.model_colours(item.name for item in items)
        if by == "model"
        else style.region_colours(run.choices.regions)
    )
    went_to = run.went_to(by)
    return [(name, went_to[name].mean(), to_hex(colour)) for name, colour in colours.items()]
