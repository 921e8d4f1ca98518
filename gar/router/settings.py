"""What a user can set: which policy, its options, and where the models may run."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from math import fsum
from os import PathLike, fspath
from typing import Annotated, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    create_model,
    field_validator,
)

from gar._utils import GarError, StrPath, describe, read_text, suggest, write_atomically
from gar.policies import Budget, Cascade, Option, Policy, Price, built_in, policy_named
from gar.policies.ceiling import Ceiling
from gar.policies.demand import PERIOD_DAYS
from gar.policies.options import MOST_KEEP

FORMAT_VERSION = 1
OPTIONS = {name: option for kind in built_in() for name, option in kind.options().items()}
_SYMBOLS = {"L": "latency_ms", "B": "budget_g", "W": "window"}
_TARGETS = ("keep", "accuracy", "price")  # a new one takes the place of the others
_CEILINGS = ("budget_kg", "ceiling_g")  # and so it does here
_PERIODS = {name: name for name in PERIOD_DAYS} | {f"{name}ly": name for name in PERIOD_DAYS if name != "day"}
_PERIODS |= {"daily": "day", "annual": "year", "annually": "year"}
_SHARES = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1e15)]])


def _model(options: dict[str, Option]) -> Any:
    """A pydantic model with a field for each option."""
    config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, arbitrary_types_allowed=True)
    declared: dict[str, Any] = {name: (o.annotation, o.default) for name, o in options.items()}
    return create_model("PolicyOptions", __config__=config, **declared)


@cache
def _model_of(kind: type[Policy]) -> Any:
    return _model(kind.options())


class GarSettings(_model(OPTIONS)):  # type: ignore[misc]
    """The fields below, and the options that the policies declare. Those of other policies are kept too.

    `policy` is a name, or a `Policy` class or object. The other keywords override an object's own options.
    The paper's `L`, `B` and `W` name `latency_ms`, `budget_g` and `window`.

    >>> GarSettings(policy="gar", tau=0.7, L=2000).build().latency_ms
    2000.0
    """

    policy: str = Field(Price.name, description="The routing rule.")
    pue: float | None = Field(None, ge=1, le=10, description="Power usage effectiveness; else the pool's.")
    regions: tuple[str, ...] | None = Field(None, min_length=1, description="The only regions to use.")
    region_caps: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(
        {}, description="Most traffic that a region may get."
    )
    baseline: str | dict[str, float] | None = Field(
        None,
        description="What you run today: a model, shares such as a=0.7,b=0.3, or a gateway's log. "
        "Else the log's served_by, or else the largest model.",
    )
    budget_kg: float | None = Field(
        None,
        gt=0,
        le=1e15,
        description="A ceiling on each period's kg CO2e. It changes no pick unless it would be passed.",
    )
    ceiling_g: float | None = Field(
        None, gt=0, le=1e15, description="The same kind of ceiling, on a period's mean g CO2e a request."
    )
    period: str | None = Field(None, description="The ceiling's calendar period, in UTC. Else month.")
    volume: float | None = Field(
        None, gt=0, le=1e15, description="The requests that you expect in a period, to check budget_kg by."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seed for folds and resamples.")
    disclosures: dict[str, bool | int | float | str] = Field(
        {}, description="What the company's report states. It only describes, and changes no pick."
    )
    _asked: Any = PrivateAttr()  # the policy's class, or the object that was given

    def __init__(self, /, **options: Any) -> None:
        options = _spelt_out(options)
        asked = _class_or_object(options.get("policy", Price))
        options = _stated(asked) | options | ({"policy": asked.name} if "policy" in options else {})
        if any(options.get(name) is not None for name in _CEILINGS) and options.get("period") is None:
            options["period"] = "month"
        own, known = asked.options(), [*type(self).model_fields, *asked.options()]
        for name, value in options.items():
            if name not in known:
                raise GarError(f"{name!r} is not a known key. {suggest(name, known)}")
            if value is None and name in _needed(asked):
                able = [kind.name for kind in built_in() if name in kind.options().keys() - _needed(kind)]
                fix = f", or use the policy {able[0]!r}, which can do without" if able else ""
                raise GarError(f"{asked.label} needs a value for {name}. Give one{fix}.")
        try:
            checked = _model_of(_class(asked))(**{name: options[name] for name in own if name in options})
            super().__init__(**options | {name: value for name, value in checked if name in options})
        except ValidationError as error:
            raise GarError(describe(error, known)) from None
        if self.keep is not None and self.accuracy is not None:
            raise GarError("keep and accuracy are two ways to state the target. Give one of them.")
        if self.keep is not None and self.keep > (MOST_KEEP if self.keep_of == "today" else 1):
            raise GarError(
                f"keep is {options['keep']!r}. Give a share such as 0.95. It can be at most 1 of the best "
                f"model's accuracy, or {MOST_KEEP} of today's (--keep-of today)."
            )
        if self.budget_kg and self.ceiling_g:
            raise GarError("budget_kg and ceiling_g are two ways to state the ceiling. Give one of them.")
        if not self.budget_kg and (self.volume or (self.period and not self.ceiling_g)):
            raise GarError(
                f"{'volume' if self.volume else 'period'} belongs to a ceiling, and there is none. "
                "Give one too, as in --budget-kg 50 --period month."
            )
        self._asked = asked

    @field_validator("period", mode="before")
    @classmethod
    def _one_of_the_periods(cls, value: Any) -> str | None:
        return None if value is None else period_named(value)

    @field_validator("baseline", mode="before")
    @classmethod
    def _name_or_shares(cls, value: Any) -> Any:
        if value is None or isinstance(value, str | PathLike):
            return value and fspath(value)
        try:
            shares = _SHARES.validate_python(value)
        except ValidationError as error:
            raise GarError(
                f"baseline takes a model, shares or a file. {describe(error, ()).removeprefix(' is ')}"
            ) from None
        if not fsum(shares.values()):
            raise GarError("baseline gives no model a share. Give at least one a share above 0.")
        return shares

    @classmethod
    def of(cls, settings: "GarSettings | Policy | StrPath | None" = None, **options: Any) -> "GarSettings":
        """Settings, their file or a policy, with `options` over them.

        With no policy named, a budget means GAR-Budget, and `max_cut` or `max_calls` means GAR-Cascade.
        """
        if isinstance(settings, str | PathLike):
            settings = cls.load(settings)
        base = settings if isinstance(settings, GarSettings) else cls(policy=settings) if settings else cls()
        merged = base.replace(**options)
        if "policy" in merged.model_fields_set:
            return merged
        if merged.budget_g is not None:
            return merged.replace(policy=Budget)
        cascades = merged.max_cut or merged.max_calls != OPTIONS["max_calls"].default
        return merged.replace(policy=Cascade) if cascades else merged

    @property
    def kind(self) -> type[Policy]:
        return _class(self._asked)

    def build(self) -> Policy:
        """The policy with these options. What they leave unset is for `gar.fit` to choose."""
        names = [field.name for field in fields(self._asked)] if isinstance(self._asked, Policy) else []
        learnt = {name: getattr(self._asked, name) for name in names if name not in ("certificate", "notes")}
        return self.kind(**learnt | {name: value for name, value in self if name in self.kind.options()})

    def ceiling(self, policy: Policy) -> Ceiling | None:
        """A fresh controller for the ceiling, if there is one."""
        return Ceiling(policy, self.budget_kg, self.period, self.ceiling_g) if self.period else None

    @property
    def keeps_today(self) -> bool:
        """Whether the policy is to be tuned for a share of today's accuracy."""
        return self.keep_of == "today" and not self.build().idle("keep_of")

    @property
    def limits(self) -> Policy:
        """Just the floor and the latency limit, to judge a baseline by."""
        return Policy(tau=self.tau, latency_ms=self.latency_ms, gamma_l=self.gamma_l)

    @property
    def siting(self) -> dict[str, Any]:
        """The keywords of `Choices`."""
        return {name: getattr(self, name) for name in ("pue", "regions", "region_caps", "baseline")}

    def replace(self, **changes: Any) -> Self:
        """A validated copy. A new target takes the place of the old one, however that was stated."""
        changes = _spelt_out(changes)
        kept = {name: value for name, value in self if name in self.model_fields_set}
        asked = _class_or_object(changes.get("policy", self._asked))
        if "policy" in changes:  # the options that only the old policy knew go with it
            kept = {
                name: v for name, v in kept.items() if name not in self.model_extra or name in asked.options()
            }
        if any(changes.get(name) is not None for name in _CEILINGS):
            kept |= dict.fromkeys(_CEILINGS)
        after = kept | changes
        if after.get("budget_kg") is None:  # what belongs to a ceiling goes with it
            gone = ("volume", "period") if after.get("ceiling_g") is None else ("volume",)
            kept = {name: value for name, value in kept.items() if name not in gone}
        elif self.period and changes.get("period"):  # A year's ceiling must not become that of each month.
            scale = PERIOD_DAYS[period_named(changes["period"])] / PERIOD_DAYS[self.period]
            kept |= {name: kept[name] * scale for name in ("budget_kg", "volume") if kept.get(name)}
        for layer in (_stated(asked) if isinstance(changes.get("policy"), Policy) else {}, changes):
            if any(layer.get(name) is not None for name in _TARGETS):
                kept |= {name: None for name in _TARGETS if name in kept}
            kept |= layer
        return type(self)(**kept | ({"policy": asked} if "policy" in kept else {}))

    def switched_to(self, policy: type[Policy]) -> Self:
        """The same settings for another policy, with a default for any unset option that it needs."""
        return self.replace(policy=policy, **defaults_for(policy, dict(self)))

    def unused(self, among: Iterable[str] | None = None) -> list[str]:
        """A sentence for each option (of all, or of those named) that is set, and has no effect."""
        named, policy = OPTIONS if among is None else _spelt_out(dict.fromkeys(among)), self.build()
        stated = [name for name in OPTIONS if name in named and getattr(self, name) != OPTIONS[name].default]
        return list(filter(None, map(policy.idle, stated)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GarSettings) and dict(self) == dict(other)

    def to_json(self) -> str:
        """The versioned text that `save` writes."""
        options = self.model_dump(exclude={"policy"} - self.model_fields_set)  # a budget may yet choose it
        document = {"format": "gar-settings", "version": FORMAT_VERSION, "settings": options}
        try:
            return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        except TypeError as error:
            raise GarError(
                f"These settings cannot be saved, since a file holds only plain values: {error}."
            ) from None

    def save(self, path: StrPath) -> None:
        write_atomically(path, self.to_json())

    @classmethod
    def from_json(cls, text: str | bytes, source: str = "The settings file") -> Self:
        try:
            document = json.loads(text)
            kind, version, options = document["format"], document["version"], document["settings"]
            if kind != "gar-settings" or not isinstance(options, dict) or version < 1:
                raise ValueError("wrong format")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise GarError(
                f"{source} is damaged, or is not a GAR settings file. That is JSON of the form "
                '{"format": "gar-settings", "version": 1, "settings": {...}}.'
            ) from error
        if version > FORMAT_VERSION:
            raise GarError(f"{source} has format version {version}, from a newer GAR. Upgrade GAR.")
        try:
            return cls(**options)
        except GarError as error:
            raise GarError(f"{source}: {error}") from None

    @classmethod
    def load(cls, path: StrPath) -> Self:
        return cls.from_json(read_text(path, limit_mb=1), str(path))


def period_named(word: Any) -> str:
    """
    >>> period_named("Monthly")
    'month'
    """
    if name := _PERIODS.get(str(word).strip().casefold()):
        return name
    raise GarError(f"period is {word!r:.40}. Give one of: {', '.join(PERIOD_DAYS)}.")


def defaults_for(policy: Policy | type[Policy], options: Mapping[str, Any]) -> dict[str, Any]:
    """The default of each option that the policy cannot do without, and that `options` set to None."""
    return {name: policy.options()[name].default for name in _needed(policy) if options.get(name, 0) is None}


def _needed(policy: Policy | type[Policy]) -> set[str]:
    return {name for name, option in policy.options().items() if type(None) not in option.types}


def _spelt_out(options: dict[str, Any]) -> dict[str, Any]:
    for symbol, name in _SYMBOLS.items():
        if symbol in options and name in options:
            raise GarError(f"{symbol} and {name} are the same setting. Give one of them.")
    return {_SYMBOLS.get(name, name): value for name, value in options.items()}


def _class_or_object(policy: Any) -> Any:
    return policy if issubclass(_class(policy), Policy) else policy_named(policy)


def _class(policy: Any) -> Any:
    return policy if isinstance(policy, type) else type(policy)


def _stated(policy: Any) -> dict[str, Any]:
    """The options of a policy's object or class, but for those at the default of the settings."""
    values = {name: getattr(policy, name, option.default) for name, option in policy.options().items()}
    return {
        name: value
        for name, value in values.items()
        if value is not ... and (name not in OPTIONS or value != OPTIONS[name].default)
    }
