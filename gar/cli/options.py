"""The arguments that several commands share. Those for settings are generated from `GarSettings`."""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gar.errors import GarError
from gar.settings import DEFAULT_KEEP, POLICY_LABELS, POLICY_OPTIONS, GarSettings

Log = Annotated[
    str,
    typer.Argument(
        metavar="LOG", help="A table of results, lm-eval's output, Inspect logs, or a folder of these."
    ),
]
Pool = Annotated[str, typer.Option(metavar="FILE", help="The models and their regions, as TOML.")]
Settings = Annotated[
    str | None, typer.Option(metavar="FILE", help="Saved settings, as from gar esg. Flags override them.")
]
Grids = Annotated[
    list[str] | None,
    typer.Option("--grid", metavar="FILE", help="Carbon intensity by time and region. Repeat for each file."),
]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="Of grid times that have no offset, as Europe/Berlin. Else UTC."),
]

FLAGGED = [name for name in GarSettings.model_fields if name != "disclosures"]
_LISTS = {"regions": "DE,FR", "region_caps": "FR=0.4,DE=0.8"}
_POLICIES = {label.lower(): name for name, label in POLICY_LABELS.items()}  # as gar compare prints them
_METAVARS = {"policy": "NAME", "window": "N|none", "seed": "N"} | _LISTS


def with_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put a flag for each setting in the place of a command's `**flags`."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_flag(name))
        for name in FLAGGED
    ]
    command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return command


def _flag(name: str) -> Any:
    field, parts = GarSettings.model_fields[name], []
    if name == "policy":
        parts.append(f"One of: {', '.join(POLICY_LABELS)}.")
    if users := [policy for policy, options in POLICY_OPTIONS.items() if name in options]:
        parts.append(f"For: {', '.join(users)}.")
    if default := DEFAULT_KEEP if name == "keep" else field.default:
        parts.append(f" [default: {default}]")
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        metavar=_METAVARS.get(name, "X"),
        help=" ".join([field.description or "", *parts]),
    )
    # All are taken as text, so that GarSettings is the only judge of a value.
    return Annotated[list[str] | None, option] if name in _LISTS else Annotated[str | None, option]


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed, as options of `GarSettings`. The word none unsets one.

    >>> given({"keep": None, "window": "none", "region_caps": ["FR=0.4, DE=1"]})
    {'window': None, 'region_caps': {'FR': '0.4', 'DE': '1'}}
    >>> given({"policy": "GAR-PD"})
    {'policy': 'primal-dual'}
    """
    options: dict[str, Any] = {}
    for name, value in flags.items():
        if isinstance(value, str):
            word = value.strip().lower()
            options[name] = None if word == "none" else _POLICIES.get(word, word)
        elif value:
            items = [] if [word.lower() for word in value] == ["none"] else split(value)
            options[name] = dict(map(_cap, items)) if name == "region_caps" else items or None
    return options


def split(values: list[str]) -> list[str]:
    """The items of a flag that may be repeated, or hold several with commas."""
    items = [item.strip() for value in values for item in re.split("[,;|]", value) if item.strip()]
    if not items:  # an unset shell variable must not lift a limit
        raise GarError("A list of regions is empty. Name at least one, as DE,FR, or leave the flag out.")
    return items


def _cap(item: str) -> tuple[str, str]:
    region, equals, share = item.partition("=")
    if not equals:
        raise GarError(f"--region-caps has {item!r}. Write each as a region and its share, such as FR=0.4.")
    return region.strip(), share.strip()
