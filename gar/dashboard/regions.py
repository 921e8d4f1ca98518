"""Where the models may run, and how much of the traffic each region may get."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import ipywidgets as w

from gar._utils import GarError
from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.typed import Field, Quantity
from gar.data import covers, place_of


class Row(NamedTuple):
    allowed: w.Checkbox
    label: w.HTML
    cap: Field
    view: w.Box


class RegionsPanel:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.traced = w.Checkbox(description="Run every model in six regions", indent=False)
        self.rows: dict[str, Row] = {}
        self._table = box("gar-stack")
        self.view = card("Regions", self.traced, html(MACROS.region_head()), self._table)
        session.on(self.traced, self._spread)

    def show(self, outcome: Outcome) -> None:
        setup, settings = outcome.setup, outcome.settings
        reveal(self.traced, setup.traceable)
        self.traced.value = setup.traced
        allowed = outcome.run.choices.places
        caps = setup.pool.caps(settings.region_caps)
        caps |= zip(allowed, outcome.run.choices.caps, strict=True)
        means = setup.study.grid.mean(tuple(setup.regions.values()))
        for (place, name), mean in zip(setup.regions.items(), means, strict=True):
            row = self.rows.get(place) or self.rows.setdefault(place, self._row(place))
            row.allowed.value, row.allowed.tooltip = place in allowed, f"Allow {name}"
            row.label.value = MACROS.region(name, mean)
            row.cap.show(100 * caps[place] if caps.get(place, 1) < 1 else None)
            row.allowed.disabled = allowed == (place,)  # requests have to go somewhere
            row.cap.view.disabled = place not in allowed or len(allowed) == 1
        self._table.children = [self.rows[place].view for place in setup.regions]

    def _row(self, place: str) -> Row:
        allowed, label = w.Checkbox(indent=False), html()
        share = Quantity("%", most=100, usual=(5, 100))
        cap = Field(self.session, "The region's cap (%)", share, partial(self._cap, place), "none")
        self.session.on(allowed, partial(self._allow, place))
        return Row(allowed, label, cap, box("gar-region", allowed, label, cap.view))

    def _spread(self, traced: bool) -> None:
        setup = replace(self.session.setup, traced=traced)
        self.session.change(setup.setting(regions=None, region_caps={}))

    def _allow(self, place: str, allowed: bool) -> None:
        setup, places = self.session.setup, self.session.outcome.run.choices.places
        regions = tuple(
            name for one, name in setup.regions.items() if (allowed if one == place else one in places)
        )
        if not regions:
            raise GarError("Requests have to go somewhere. Keep at least one region ticked.")
        self.session.set(regions=None if len(regions) == len(setup.regions) else regions)

    def _cap(self, place: str, percent: float | None) -> None:
        setup, percent = self.session.setup, 100 if percent is None else percent
        if percent == 0:
            raise GarError(f"a cap is above 0%. To send nothing to {setup.regions[place]}, untick it.")
        others = setup.regions.keys() - {place}
        caps = {
            name: cap
            for name, cap in setup.settings.region_caps.items()
            if place_of(name) in others or not covers(name, setup.regions[place])
        }
        if percent < 100 or setup.pool.caps({}).get(place, 1) < 1:
            caps[setup.regions[place]] = percent / 100
        self.session.set(region_caps=caps)
