"""The results tab: the frontier, the traffic, what each limit does, the history and a year's totals."""

from collections.abc import Callable

from matplotlib.colors import to_hex

from gar.dashboard.charts import FrontierChart, HistoryCharts
from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.typed import Field, Quantity
from gar.policies import Result
from gar.report import style
from gar.router import GarSettings


class ResultsTab:
    title = "Results"

    def __init__(self, session: Session, market_prices: Callable[[], dict[str, float]]) -> None:
        self.frontier, self.history = FrontierChart(), HistoryCharts()
        self.traffic, self.year, self.notes = html(), html(), html()
        self.bill, self.budget, self.waiting, self.calls = html(), html(), html(), html()
        self.captions = {name: html() for name in ("frontier", "carbon", "price")}
        self.tariff = Field(
            session, "Your price for a kWh", Quantity(), lambda price: session.put(tariff=price), "not set"
        )
        self._market_prices = market_prices
        self._drawn: Result | None = None
        self.cards = {
            "calls": card("Calls for each request", self.calls),
            "waiting": card("What waiting saves", self.waiting),
            "budget": card("The carbon budget", self.budget),
            "price": card("Carbon price λ", self.history.price.view, self.captions["price"]),
        }
        self.view = box(
            "gar-results",
            card(
                "Accuracy against carbon", self.frontier.view, self.captions["frontier"], classes="gar-wide"
            ),
            card("Where the traffic goes", self.traffic, classes="gar-slim"),
            *self.cards.values(),
            card("Carbon as requests arrive", self.history.carbon.view, self.captions["carbon"]),
            card("The bill", self.bill),
            card("A year at your volume", self.year, box("gar-fields", self.tariff.view)),
            card("What these figures rest on", self.notes),
        )

    def show(self, outcome: Outcome) -> None:
        setup, moving = outcome.setup, bool(outcome.tuned.router.dispatcher.pacers)
        for name, shown in (
            ("calls", outcome.policy.judges),
            ("waiting", setup.wait_hours),
            ("budget", setup.ceiling_g),
        ):
            reveal(self.cards[name], bool(shown))
            getattr(self, name).value = getattr(MACROS, name)(outcome) if shown else ""
        reveal(self.cards["price"], moving)
        self.bill.value = MACROS.bill(outcome)
        self._show_year(outcome)
        if outcome.run is not self._drawn:  # the charts are slow to draw
            self._show_run(outcome, moving)
        self.captions["frontier"].value = MACROS.frontier(self.frontier.swept.label, outcome)

    def _show_run(self, outcome: Outcome, moving: bool) -> None:
        self._drawn = None
        self.traffic.value = MACROS.traffic(_shares(outcome, "model"), _shares(outcome, "region"))
        notes = *outcome.trial.train.log.notes, *outcome.run.choices.pool.sources()
        self.notes.value = MACROS.notes([outcome.setup.study.description, *notes])
        self.frontier.show(outcome)
        self._show_history(outcome, moving)
        self._drawn = outcome.run

    def _show_history(self, outcome: Outcome, moving: bool) -> None:
        policy, run = outcome.policy, outcome.run
        budget_g, held_over = getattr(policy, "budget_g", None), getattr(policy, "window", None)
        window = min(held_over or GarSettings().window or 1, len(run) if held_over else max(len(run) // 4, 1))
        self.history.show(outcome, window, moving)
        over = run.windows_over(budget_g, window) if budget_g and held_over else None
        self.captions["carbon"].value = MACROS.rolling(window, budget_g, over)
        self.captions["price"].value = MACROS.price(run.price[-1]) if moving else ""

    def _show_year(self, outcome: Outcome) -> None:
        self.tariff.show(tariff := outcome.setup.tariff)
        zones = {*outcome.run.choices.zones, *outcome.baseline.choices.zones}
        table = outcome.year(self._market_prices() if tariff is None else dict.fromkeys(zones, tariff))
        self.year.value = MACROS.year(table.to_dict("index"), outcome.setup)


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
