"""The one validated list of what a user can set."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gar.errors import GarError, describe
from gar.files import StrPath, read_text, write_atomically

FORMAT_VERSION = 1
DEFAULT_KEEP = 0.95
DEFAULT_BUDGET_SHARE = 0.65

PolicyName = Literal["gar", "fixed", "epsilon", "target", "primal-dual", "price", "budget"]
POLICY_LABELS: dict[str, str] = dict(
    zip(
        get_args(PolicyName),
        ["GAR", "GAR-Fixed", "GAR-ε", "GAR-Target", "GAR-PD", "GAR-Price", "GAR-Budget"],
        strict=True,
    )
)
# What each policy reads, beside latency_ms, gamma_l, pue and the regions, which all of them do.
POLICY_OPTIONS: dict[str, tuple[str, ...]] = {
    "gar": ("tau", "keep", "accuracy", "gamma_c"),
    "fixed": ("tau", "keep", "accuracy", "c_cap", "gamma_c"),
    "epsilon": ("tau", "epsilon", "gamma_c"),
    "target": ("keep", "accuracy", "gamma_c"),
    "primal-dual": ("tau", "budget_g", "window", "eta", "gamma_c"),
    "price": ("keep", "accuracy", "confidence", "tau", "price"),
    "budget": ("budget_g", "window", "tau"),
}
_SYMBOLS = {"L": "latency_ms", "B": "budget_g", "W": "window"}

Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class GarSettings(BaseModel):
    """Options for every policy. The paper's `L`, `B` and `W` name `latency_ms`, `budget_g` and `window`.

    >>> GarSettings(policy="gar", tau=0.7, L=2000).latency_ms
    2000.0
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    policy: PolicyName = Field("price", description="The routing rule.")
    keep: PositiveShare | None = Field(None, description="Target, as a share of the best model's accuracy.")
    accuracy: PositiveShare | None = Field(None, description="Target, as an accuracy from 0 to 1.")
    confidence: float = Field(0.95, ge=0.5, lt=1, description="How sure it must be that the target holds.")
    price: NonNegative | None = Field(None, description="A fixed lambda, in place of a certified one.")
    tau: Share | None = Field(None, description="Floor on each query's predicted accuracy.")
    latency_ms: Positive | None = Field(None, description="Limit L on p95 time to the last token.")
    epsilon: Share = Field(0.05, description="How far below the best predicted accuracy GAR-ε may go.")
    c_cap: Positive | None = Field(None, description="GAR-Fixed's cap on one request, g CO2e.")
    budget_g: Positive | None = Field(None, description="Budget B on mean carbon, g CO2e a request.")
    window: int | None = Field(100, ge=1, le=1_000_000, description="Requests W that B holds over.")
    eta: Positive = Field(0.05, description="GAR-PD's step size.")
    gamma_c: NonNegative = Field(0.10, description="Safety margin on predicted carbon.")
    gamma_l: NonNegative = Field(0.05, description="Safety margin on predicted latency.")
    pue: float | None = Field(None, ge=1, le=10, description="Power usage effectiveness; else the pool's.")
    regions: tuple[str, ...] | None = Field(None, min_length=1, description="The only regions to use.")
    region_caps: dict[str, PositiveShare] = Field({}, description="Most traffic that a region may get.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seed for folds and resamples.")
    disclosures: dict[str, bool | int | float | str] = Field(
        {}, description="What the company's report states. It only describes, and changes no pick."
    )

    def __init__(self, /, **options: Any) -> None:
        for symbol, name in _SYMBOLS.items():
            if symbol in options and name in options:
                raise GarError(f"{symbol} and {name} are the same setting. Give one of them.")
        try:
            super().__init__(**_spelt_out(options))
        except ValidationError as error:
            raise GarError(describe(error, type(self).model_fields)) from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.keep is not None and self.accuracy is not None:
            raise ValueError("keep and accuracy are two ways to state the target. Give one of them.")
        if self.policy == "primal-dual" and self.window is None:
            raise ValueError("GAR-PD needs a window. For a budget with no window, use the policy 'budget'.")
        return self

    def replace(self, **changes: Any) -> Self:
        """A validated copy. A new target takes the place of the old one, however that was stated."""
        old = self.model_dump(exclude_unset=True)
        if any(changes.get(name) is not None for name in ("keep", "accuracy", "price")):
            old = {name: old[name] for name in old.keys() - {"keep", "accuracy", "price"}}
        return type(self)(**old | _spelt_out(changes))

    def unused(self, among: Iterable[str] | None = None) -> list[str]:
        """A sentence for each option (of all, or of those named) that is set, and that the policy ignores."""
        idle = ignored_by(self.policy)
        return [
            f"{POLICY_LABELS[self.policy]} does not use {name}."
            for name, field in type(self).model_fields.items()
            if name in idle and getattr(self, name) != field.default
            if among is None or name in _spelt_out(dict.fromkeys(among))
        ]

    def to_json(self) -> str:
        """The versioned text that `save` writes."""
        options = self.model_dump(exclude={"policy"} - self.model_fields_set)  # a budget may yet choose it
        document = {"format": "gar-settings", "version": FORMAT_VERSION, "settings": options}
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"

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


def ignored_by(policy: str) -> set[str]:
    """The options that only other policies read."""
    return set().union(*POLICY_OPTIONS.values()) - set(POLICY_OPTIONS[policy])


def _spelt_out(options: dict[str, Any]) -> dict[str, Any]:
    return {_SYMBOLS.get(name, name): value for name, value in options.items()}
