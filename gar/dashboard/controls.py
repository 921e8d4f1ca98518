"""The settings panel: a control for each field of `GarSettings`, shown only where it has an effect."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Any

import ipywidgets as w
import numpy as np

from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.settings import DEFAULT_KEEP, POLICY_LABELS, GarSettings

POLICY_HELP = {
    "price": "The least carbon that still certifies your accuracy target.",
    "budget": "The most accuracy within a carbon budget.",
    "gar": "The paper's rule: the least carbon above an accuracy floor.",
    "fixed": "GAR, with a cap on each request's carbon.",
    "epsilon": "The least carbon within ε of the best predicted accuracy.",
    "target": "GAR, with a floor for each dataset that reaches a macro accuracy.",
    "primal-dual": "The paper's moving price, which steers toward a carbon budget.",
}


def _grams(outcome: Outcome) -> tuple[float, float]:
    means = outcome.workload.carbon_g.mean(axis=0).clip(1e-9)
    return means.min() / 2, means.max() * 3


def _milliseconds(outcome: Outcome) -> tuple[float, float]:
    low, high = np.quantile(np.nan_to_num(outcome.trial.train.forecast.latency_ms).clip(1), [0.01, 0.99])
    return low / 2, high * 2


def _slow_tail(outcome: Outcome) -> float:
    return float(np.quantile(outcome.trial.train.forecast.latency_ms, 0.9, axis=0).max())


@dataclass(frozen=True)
class Knob:
    """A slider. `span` and `step` are in the setting's own unit, and with no step the scale is logarithmic.

    A setting that may be unset has a tick box, labelled `switch`, which turns it on at `start`.
    """

    label: str
    span: Callable[[Outcome], tuple[float, float]] | tuple[float, float]
    step: float | None = None
    form: str = ".3r"
    scale: float = 1  # 100 shows a share as a percentage
    switch: str = ""
    start: Callable[[Outcome], float] | None = None


KNOBS = {
    "keep": Knob("Accuracy target (% of the best model's)", (0.5, 1), 0.005, scale=100),
    "accuracy": Knob(
        "Accuracy target (%)", (0.05, 1), 0.005, scale=100, switch="State the target as an accuracy",
        start=lambda o: DEFAULT_KEEP * o.trial.train.log.correct.mean(axis=0).max(),
    ),
    "confidence": Knob("Confidence that it holds (%)", (0.5, 0.99), 0.01, scale=100),
    "epsilon": Knob("Tolerance ε (points of accuracy)", (0, 0.5), 0.005, scale=100),
    "c_cap": Knob("Carbon cap (g a request)", _grams),
    "budget_g": Knob("Carbon budget B (g a request)", _grams),
    "window": Knob(
        "Window W (requests)", (10, 5000), form=",.0f", switch="Hold the budget in every window",
        start=lambda _: GarSettings().window or 1,
    ),
    "tau": Knob(
        "Accuracy floor τ (%)", (0, 1), 0.01, scale=100, switch="Set a floor for each request",
        start=lambda o: o.tuned.policy.tau or np.quantile(o.trial.train.forecast.p.max(axis=1), 0.05),
    ),
    "latency_ms": Knob(
        "Limit L on p95 latency (ms)", _milliseconds, form=",.0f", switch="Limit the latency",
        start=_slow_tail,
    ),
    "gamma_l": Knob("Latency margin (%)", (0, 0.5), 0.01, scale=100),
    "gamma_c": Knob("Carbon margin (%)", (0, 0.5), 0.01, scale=100),
    "eta": Knob("Step size η", (0.001, 1)),
    "price": Knob(
        "Carbon price λ", (0.001, 20), switch="Fix the price, with no certificate",
        start=lambda o: o.tuned.policy.price,
    ),
    "pue": Knob(
        "Power usage effectiveness", (1, 2.5), 0.01, switch="Override the pool's PUE",
        start=lambda o: o.setup.pool.pue,
    ),
}  # fmt: skip
_ADVANCED = ("gamma_l", "gamma_c", "eta", "price", "pue")


class Control:
    """The slider of one setting, and its tick box."""

    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name, self.knob = session, name, (knob := KNOBS[name])
        # With continuous updates, the browser would round each value to a step and send that back.
        look = {"description": knob.label, "readout_format": knob.form, "continuous_update": False}
        look["tooltip"] = GarSettings.model_fields[name].description or ""
        self.slider = (
            w.FloatSlider(step=knob.step * knob.scale, **look)
            if knob.step
            else w.FloatLogSlider(step=0.01, **look)
        )
        self.switch = w.Checkbox(description=knob.switch, indent=False)
        self.view = box(f"gar-control gar-set-{name}", self.switch, self.slider)
        session.on(self.slider, lambda value: self._set(value / knob.scale, 6 if knob.step else 4))
        session.on(self.switch, self._turn)

    def _turn(self, on: bool) -> None:
        if on and self.knob.start:
            self._set(self.knob.start(self.session.outcome), 3)
        else:
            self.session.set(**{self.name: None})

    def _set(self, value: float, digits: int) -> None:
        value = float(f"{value:.{digits}g}")
        self.session.set(**{self.name: round(value) if self.knob.form.endswith(".0f") else value})

    def show(self, outcome: Outcome) -> None:
        knob, settings = self.knob, outcome.settings
        used = outcome.setup.uses(self.name)
        value = getattr(settings, self.name)
        if value is None and not knob.switch:  # left to the tuning
            value = DEFAULT_KEEP if self.name == "keep" else getattr(outcome.tuned.policy, self.name, None)
        reveal(self.view, used)
        reveal(self.slider, value is not None)
        reveal(self.switch, bool(knob.switch) and (self.name, settings.policy) != ("window", "primal-dual"))
        self.switch.value = value is not None
        self.switch.disabled = self.name == "latency_ms" and not outcome.setup.study.log.knows_latency
        if used and value is not None:
            self._place(value * knob.scale, knob.span(outcome) if callable(knob.span) else knob.span)

    def _place(self, value: float, span: tuple[float, float]) -> None:
        """The range widens where a value from a file lies outside it."""
        slider = self.slider
        low, high = min(span[0] * self.knob.scale, value or span[0]), max(span[1] * self.knob.scale, value)
        if isinstance(slider, w.FloatLogSlider):
            low, high = floor(20 * log10(low) + 1e-9) / 20, ceil(20 * log10(high) - 1e-9) / 20
        with slider.hold_sync():
            slider.min, slider.max = min(low, slider.min), max(high, slider.max)
            slider.value = value
            slider.min, slider.max = low, high


class SettingsPanel:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.policy = w.Dropdown(description="Policy", options=[(POLICY_LABELS[p], p) for p in POLICY_HELP])
        self.help = html()
        self.controls = {name: Control(session, name) for name in KNOBS}
        main = [control.view for name, control in self.controls.items() if name not in _ADVANCED]
        more = box("gar-stack", *(self.controls[name].view for name in _ADVANCED))
        self.view = card(
            "Settings", self.policy, self.help, *main, w.Accordion([more], titles=["Margins and more"])
        )
        session.on(self.policy, self._choose)

    def _choose(self, policy: str) -> None:
        options: dict[str, Any] = {"policy": policy}
        if policy == "primal-dual" and self.session.setup.options.get("window") is None:
            options["window"] = GarSettings().window
        self.session.set(**options)

    def show(self, outcome: Outcome) -> None:
        self.policy.value = outcome.settings.policy
        self.help.value = MACROS.hint(POLICY_HELP[outcome.settings.policy])
        for control in self.controls.values():
            control.show(outcome)
