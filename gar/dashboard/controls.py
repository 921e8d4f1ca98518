"""The settings panel: a control for each option that a policy declares, shown only where it has an effect."""

from dataclasses import replace
from math import ceil, floor, log10
from typing import Annotated, Any, Literal, get_args, get_origin

import ipywidgets as w
from pydantic import Field as Bounds
from pydantic.fields import FieldInfo

from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.dashboard.typed import Field, Quantity
from gar.policies import POLICIES, Option, Policy, Price, built_in
from gar.policies.options import MOST_KEEP

PUE = Option(
    "Power usage effectiveness",
    "The data centre's total power over its IT power.",
    slider=(1, 2.5),
    step=0.01,
    switch="Override the pool's PUE",
    start=lambda backtest: backtest.pool.pue,
    advanced=True,
    annotation=Annotated[float | None, Bounds(ge=1, le=10)],
)


def _completed(name: str, option: Option, policy: Policy) -> Option:
    """What a bare field does not say: its range, its step and, if it may stay unset, its tick box."""
    if type(None) in option.types and not (option.switch or option.start or name in policy.needs):
        option = replace(option, switch=f"Set {name}")
    if option.slider is None:  # from zero to five times its default, within the bounds of its `Field`
        end = 5 * (getattr(policy, name) if option.default is ... else option.default or 0) or 1
        low = _bounds(option).get("ge", min(end, 0))
        high = _bounds(option).get("le", end if end > low else max(low + 1, 0))
        option = replace(option, slider=(low, high), step=option.step or _step(option, low, high))
    if option.step is None and isinstance(option.slider, tuple) and option.slider[0] <= 0:
        return replace(option, step=_step(option, *option.slider))
    return option


def _bounds(option: Option) -> dict[str, float]:
    stated = FieldInfo.from_annotation(option.annotation).metadata
    return {end: getattr(one, end) for one in stated for end in ("ge", "gt", "le", "lt") if hasattr(one, end)}


def _quantity(option: Option, unit: str, scale: float) -> Quantity:
    ends = {end: scale * value for end, value in _bounds(option).items()}
    least, most = ends.get("ge", ends.get("gt", -1e15)), ends.get("le", ends.get("lt", 1e15))
    excluded = tuple(ends[end] for end in ("gt", "lt") if end in ends)
    return Quantity(unit, least, most, excluded, whole=int in option.types)


def _idle_on_this_log(name: str, outcome: Outcome) -> bool:
    """Whether a flag that is off has nothing to act on: there are no tasks, or today's model is the best."""
    log = outcome.trial.train.log
    if name == "keep_of":
        return outcome.run.choices.is_today(outcome.setup.pool.names[log.correct.mean(axis=0).argmax()])
    return name == "per_task" and log.queries.dataset is None


def _step(option: Option, low: float, high: float) -> float:
    return 1 if int in option.types else (high - low) / 100


def _two_words(option: Option) -> tuple[Any, ...]:
    words = tuple(word for kind in option.types if get_origin(kind) is Literal for word in get_args(kind))
    return words if len(words) == 2 else ()


class Flag:
    """The tick box of a setting that is true or false, or one of two words."""

    def __init__(self, session: Session, name: str, option: Option) -> None:
        self.name, self.option = name, option
        self.values = _two_words(option) or (False, True)
        self.switch = w.Checkbox(description=option.label, tooltip=option.help, indent=False)
        self.view = box(f"gar-control gar-set-{name}", self.switch)
        session.on(self.switch, lambda on: session.set(**{name: self.values[on]}))

    def show(self, outcome: Outcome) -> None:
        self.switch.value = on = getattr(outcome.settings, self.name, None) == self.values[1]
        reveal(self.view, outcome.setup.uses(self.name) and (on or not _idle_on_this_log(self.name, outcome)))


class Control:
    """The slider of one setting, the box to type it in, and its tick box."""

    def __init__(self, session: Session, name: str, option: Option) -> None:
        self.session, self.name, self.option = session, name, option
        self.label = option.label.replace("(g a request)", "(mg a request)")
        unit = "%" if option.percent else "mg" if self.label != option.label else "ms" * name.endswith("_ms")
        self.scale = {"%": 100, "mg": 1000}.get(unit, 1)
        self.field = Field(session, self.label, _quantity(option, unit, self.scale), self._set)
        self.field.view.tooltip = option.help
        # With continuous updates, the browser would round each value to a step and send that back.
        look = {"readout_format": ",.0f" if int in option.types else ",.3r", "continuous_update": False}
        self.slider = (
            w.FloatSlider(step=option.step * self.scale, tooltip=option.help, **look)
            if option.step
            else w.FloatLogSlider(step=0.01, tooltip=option.help, **look)
        )
        self.switch = w.Checkbox(description=option.switch, indent=False)
        self.view = box(f"gar-control gar-set-{name}", self.switch, self.field.view, self.slider)
        session.on(self.slider, lambda value: self._set(value, 6 if option.step else 3))
        session.on(self.switch, self._turn)

    def _start(self, outcome: Outcome) -> Any:
        """Where a setting that is unset stands: at its tuned value, if it has one."""
        tuned, start = getattr(outcome.policy, self.name, None), self.option.start
        value = tuned or (start(outcome.trial.train) if start else self.option.default)
        return value and float(f"{value:.3g}")

    def _turn(self, on: bool) -> None:
        if on:
            self._set((self._start(self.session.outcome) or 1) * self.scale)
        else:
            self.session.set(**{self.name: None})

    def _set(self, shown: float, digits: int = 12) -> None:
        value = float(f"{shown / self.scale:.{digits}g}")
        self.session.set(**{self.name: round(value) if int in self.option.types else value})

    def show(self, outcome: Outcome) -> None:
        reveal(self.view, used := outcome.setup.uses(self.name))
        if not used:
            return
        option, value = self.option, getattr(outcome.settings, self.name)
        if value is None and not option.switch:  # left to the tuning
            value = self._start(outcome)
        reveal(self.slider, value is not None)
        reveal(self.field.view, value is not None)
        reveal(self.switch, bool(option.switch) and type(None) in option.types)
        self.switch.value = value is not None
        unknown = {
            "latency_ms": outcome.trial.predictor.latency is None,
            "max_cost": outcome.setup.pool.unpriced,
        }
        self.switch.disabled = bool(unknown.get(self.name))
        if value is None:
            return
        span: Any = option.slider(outcome.backtest) if callable(option.slider) else option.slider
        quantity = replace(self.field.quantity, usual=(span[0] * self.scale, span[1] * self.scale))
        if self.name == "keep":
            today = outcome.settings.keep_of == "today"
            self.field.view.description = (
                self.label.replace("the best model's", "today's") if today else self.label
            )
            quantity = replace(quantity, most=100 * (MOST_KEEP if today else 1))
        self.field.quantity = quantity
        self.field.show(value * self.scale)
        self._place(value * self.scale, span)

    def _place(self, value: float, span: tuple[float, float]) -> None:
        """The range widens where a value that was typed or loaded lies outside it."""
        slider = self.slider
        low, high = min(span[0] * self.scale, value or span[0]), max(span[1] * self.scale, value)
        if isinstance(slider, w.FloatLogSlider):
            low, high = floor(20 * log10(low) + 1e-9) / 20, ceil(20 * log10(high) - 1e-9) / 20
        with slider.hold_sync():
            slider.min, slider.max = min(low, slider.min), max(high, slider.max)
            slider.value = value
            slider.min, slider.max = low, high


class SettingsPanel:
    """It offers every policy that is defined, so a class of the user's own is among them."""

    def __init__(self, session: Session) -> None:
        self.session, first = session, session.setup.policy
        # The opening policy may hold more than options, such as its floors.
        defaults = {name: o.default for name, o in first.options().items() if o.default is not ...}
        self._opening: dict[str, Any] = {first.name: first.replace(**defaults)}
        self.policy, self.help = w.Dropdown(description="Policy"), html()
        self.controls: dict[str, Control | Flag] = {}
        self._declared: dict[str, Option] = {}
        for kind in built_in():
            self._provide(kind())
        self._main, self._more = box("gar-stack"), box("gar-stack")
        folded = w.Accordion([self._more], titles=["Margins and more"])
        self.view = card("Settings", self.policy, self.help, self._main, folded)
        session.on(self.policy, lambda name: session.change(session.setup.choosing(self._policies[name])))

    @property
    def _policies(self) -> dict[str, Any]:
        """The default policy's family comes first."""
        first = {name: kind for name, kind in POLICIES.items() if issubclass(kind, Price)}
        return first | POLICIES | self._opening

    def _provide(self, policy: Policy) -> None:
        """A control for each number and flag. Two policies may declare one name in different ways."""
        for name, option in (policy.options() | {"pue": PUE}).items():
            if self._declared.get(name) == option:
                continue
            self._declared[name] = option
            if old := self.controls.pop(name, None):
                old.view.close()
            if option.types & {int, float}:
                self.controls[name] = Control(self.session, name, _completed(name, option, policy))
            elif bool in option.types or _two_words(option):
                self.controls[name] = Flag(self.session, name, option)

    def show(self, outcome: Outcome) -> None:
        self.policy.options = [(policy.label, name) for name, policy in self._policies.items()]
        self.policy.value = outcome.settings.policy
        self.help.value = MACROS.hint(outcome.settings.kind.summary)
        self._provide(policy := outcome.setup.policy)
        for control in self.controls.values():
            control.show(outcome)
        names = sorted([*policy.options(), "pue"], key=lambda name: name in ("tau", "latency_ms", "max_cost"))
        controls = [self.controls[name] for name in names if name in self.controls]  # the limits come last
        folded = [one for one in controls if one.option.advanced and one.name != "max_calls"]
        self._main.children = [one.view for one in controls if one not in folded]
        self._more.children = [one.view for one in folded]
