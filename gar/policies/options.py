"""A policy's options. Its settings, flags, help, validation and sliders all follow from its fields."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import Field

from gar.policies.backtest import Backtest

DEFAULT_KEEP = 0.95
MOST_KEEP = 2  # of today's accuracy: more is taken for a percentage

LEARNT = "learnt"  # as in Annotated[float, LEARNT]: a field that `fit` sets, and that is no setting


@dataclass(frozen=True)
class Option:
    """How a field is shown, as in `Annotated[float, Field(ge=0), Option("Patience", slider=(0, 1))]`.

    `slider` is its range, or a function that finds one in a backtest. With no `step`, a range above zero is
    logarithmic. A field that may be None can have a tick box, labelled `switch`. That turns it on at its
    tuned value if it has one, else at `start(backtest)`.
    """

    label: str
    help: str = ""
    slider: tuple[float, float] | Callable[[Backtest], tuple[float, float]] | None = None
    step: float | None = None
    percent: bool = False
    switch: str = ""
    start: Callable[[Backtest], float] | None = None
    advanced: bool = False  # the dashboard folds it away
    shown: str = ""  # how a table states its value, as "cap {} g"
    # These two come from the field.
    annotation: Any = None
    default: Any = None

    @property
    def types(self) -> set[Any]:
        """The types that its value may have, with NoneType if it may be unset."""
        plain = get_args(self.annotation)[0] if get_origin(self.annotation) is Annotated else self.annotation
        return set(get_args(plain)) if type(None) in get_args(plain) else {plain}


@cache
def options_of(kind: Any) -> dict[str, Option]:
    """The fields of a policy's class that a user sets. One that is declared again keeps its `Option`."""
    hints, options = [get_type_hints(base, include_extras=True) for base in kind.__mro__], {}
    ignored = (*kind.ignores, "keep_of") if "keep" in kind.ignores else kind.ignores
    for field in fields(kind):
        declared = [hint[field.name] for hint in hints if field.name in hint]
        if field.name in ignored or LEARNT in getattr(declared[0], "__metadata__", ()):
            continue
        described = ((hint, o) for hint in declared for o in get_args(hint) if isinstance(o, Option))
        plain = Option(field.name.replace("_", " ").capitalize(), shown=f"{field.name} {{}}")
        hint, option = next(described, (declared[0], plain))
        default = field.default if field.default_factory is MISSING else field.default_factory()
        options[field.name] = replace(option, annotation=hint, default=... if default is MISSING else default)
    return options


def grams(backtest: Backtest) -> tuple[float, float]:
    """A range for a request's carbon."""
    means = backtest.carbon_g.mean(axis=0).clip(1e-9)
    return means.min() / 2, means.max() * 3


def _milliseconds(backtest: Backtest) -> tuple[float, float]:
    low, high = np.quantile(np.nan_to_num(backtest.prediction.latency_ms).clip(1), [0.01, 0.99])
    return low / 2, high * 2


def share(label: str, text: str, slider: tuple[float, float], step: float = 0.01, **more: Any) -> Option:
    """An option from 0 to 1, which the dashboard shows in percent."""
    return Option(label, text, slider, step, percent=True, **more)


def margin(on: str) -> Option:
    return share(
        f"{on.capitalize()} margin (%)", f"Safety margin on predicted {on}.", (0, 0.5), advanced=True
    )


# The options that several policies share.
Keep = Annotated[
    float | None,
    Field(gt=0),  # how high it may be depends on `keep_of`
    share(
        "Accuracy target (% of the best model's)",
        f"Target, as a share of the best model's accuracy or today's. With no other target, {DEFAULT_KEEP}.",
        slider=(0.5, 1),
        step=0.005,
        start=lambda _: DEFAULT_KEEP,
    ),
]
KeepOf = Annotated[
    Literal["best", "today"],
    Option("Make that a share of today's accuracy", "Whose accuracy keep is a share of: best or today."),
]
Accuracy = Annotated[
    float | None,
    Field(gt=0, le=1),
    share(
        "Accuracy target (%)",
        "Target, as an accuracy from 0 to 1.",
        slider=(0.05, 1),
        step=0.005,
        switch="State the target as an accuracy",
        start=lambda backtest: DEFAULT_KEEP * backtest.log.correct.mean(axis=0).max(),
    ),
]
Floor = Annotated[
    float | None,
    Field(ge=0, le=1),
    share(
        "Accuracy floor τ (%)",
        "Floor on each query's predicted accuracy.",
        slider=(0, 1),
        switch="Set a floor for each request",
        start=lambda backtest: np.quantile(backtest.prediction.p.max(axis=1), 0.05),
        shown="tau {}",
    ),
]
LatencyLimit = Annotated[
    float | None,
    Field(gt=0),
    Option(
        "Limit L on p95 latency (ms)",
        "Limit L on p95 time to the last token.",
        slider=_milliseconds,
        switch="Limit the latency",
        start=lambda backtest: np.quantile(backtest.prediction.latency_ms, 0.9, axis=0).max(),
    ),
]
MaxCost = Annotated[
    float | None,
    Field(gt=0),
    share(
        "Most that the bill may be (% of today's)",
        "Limit on the bill, as a multiple of today's: 1.0 is never dearer.",
        slider=(0.05, 2),
        switch="Limit the bill",
        start=lambda _: 1.0,
    ),
]
BudgetGrams = Annotated[
    float | None,
    Field(gt=0),
    Option(
        "Carbon budget B (g a request)",
        "Budget B on mean carbon, g CO2e a request.",
        grams,
        shown="budget {} g",
    ),
]
WINDOW = Option(
    "Window W (requests)",
    "Requests W that B holds over.",
    slider=(10, 5000),
    switch="Hold the budget in every window",
)
