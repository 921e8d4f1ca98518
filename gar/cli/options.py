"""The arguments that several commands share. Those for settings are generated from the policies."""

import inspect
from collections.abc import Callable
from functools import wraps
from os.path import exists
from typing import Annotated, Any

import typer

from gar._utils import GarError, split_list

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
    typer.Option("--grid", metavar="FILE", help="Carbon intensity, as FILE or REGION=FILE. Repeat for each."),
]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="Of grid times that have no offset, as Europe/Berlin. Else UTC."),
]

_LISTS = {"regions": "DE,FR", "region_caps": "FR=0.4,DE=0.8"}
_METAVARS = {"policy": "NAME", "window": "N|none", "seed": "N", "keep_of": "best|today"} | _LISTS
_METAVARS |= {"baseline": "MODEL|SHARES|FILE", "period": "day|week|month|quarter|year", "volume": "N"}


def with_setting_flags(command: Callable[..., None], wanted: bool) -> Callable[..., None]:
    """The command with a flag for each setting in the place of its `**flags`.

    They come from the policies' classes, which load NumPy. So they are left out unless they are `wanted`.
    """
    flagged: Any = wraps(command)(lambda **given: command(**given))
    own = [one for one in inspect.signature(command).parameters.values() if one.kind != one.VAR_KEYWORD]
    flags = _flags() if wanted else []
    flags = [flag for flag in flags if flag.name not in {one.name for one in own}]
    flagged.__signature__ = inspect.Signature([*own, *flags])
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return flagged


def _flags() -> list[inspect.Parameter]:
    from gar.policies import POLICIES
    from gar.router import GarSettings

    general = GarSettings.model_fields
    helps = {"policy": f"{general['policy'].description} One of: {', '.join(POLICIES)}."}
    defaults = {name: field.default for name, field in general.items()}
    for name, option in (pair for kind in POLICIES.values() for pair in kind.options().items()):
        users = [kind.name for kind in POLICIES.values() if name in kind.options()]
        whose = f" For: {', '.join(users)}." if len(users) < len(POLICIES) else ""
        helps.setdefault(name, f"{option.help or option.label + '.'}{whose}")
        defaults.setdefault(name, option.default)
    helps |= {name: str(field.description) for name, field in general.items() if name not in helps}
    del helps["disclosures"]

    def flag(name: str, text: str) -> inspect.Parameter:
        text += f"  [default: {defaults[name]}]" if defaults[name] and defaults[name] is not ... else ""
        word = name.replace("_", "-")
        if isinstance(defaults[name], bool):
            switch = Annotated[bool | None, typer.Option(f"--{word}/--no-{word}", help=text)]
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=switch)
        option = typer.Option(f"--{word}", metavar=_METAVARS.get(name, "X"), help=text)
        # All are taken as text, so that GarSettings is the only judge of a value.
        kind = Annotated[list[str] | None, option] if name in _LISTS else Annotated[str | None, option]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)

    return [flag(name, text) for name, text in helps.items()]


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed, as options of `GarSettings`. The word none unsets one.

    >>> given({"keep": None, "window": "none", "region_caps": ["FR=0.4, DE=1"]})
    {'window': None, 'region_caps': {'FR': '0.4', 'DE': '1'}}
    """
    options: dict[str, Any] = {}
    for name, value in flags.items():
        if name == "baseline" and value and "=" in value and not exists(value):
            options[name] = _shares(value)
        elif isinstance(value, str):
            options[name] = None if value.strip().lower() == "none" else value.strip()
        elif isinstance(value, bool):
            options[name] = value
        elif value:
            items = [] if [word.lower() for word in value] == ["none"] else split(value)
            options[name] = dict(map(_cap, items)) if name == "region_caps" else items or None
    return options


def split(values: list[str], what: str = "regions") -> list[str]:
    """The items of a flag that may be repeated, or hold several with commas."""
    items = split_list(*values)
    if not items:  # an unset shell variable must not lift a limit
        raise GarError(f"A list of {what} is empty. Name at least one, or leave the flag out.")
    return items


def _shares(text: str) -> dict[str, str]:
    """
    >>> _shares("a=70%, b = 30%")
    {'a': '70', 'b': '30'}
    """
    pairs = [[part.strip() for part in item.rpartition("=")[::2]] for item in split_list(text)]
    shares = {name: share.removesuffix("%").strip() for name, share in pairs if name}
    if len(shares) < len(pairs) or len({share.endswith("%") for _, share in pairs}) > 1:
        raise GarError(
            f"--baseline is {text!r:.200}. Name each model once, with all shares written alike and a "
            "decimal point: a=0.7,b=0.3 or a=70%,b=30%."
        )
    return shares


def _cap(item: str) -> tuple[str, str]:
    region, equals, share = item.partition("=")
    if not equals:
        raise GarError(f"--region-caps has {item!r}. Write each as a region and its share, such as FR=0.4.")
    return region.strip(), share.strip()
