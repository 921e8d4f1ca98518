"""The page's HTML, all of it from templates that escape what they are given, and small layout helpers."""

from base64 import b64encode
from importlib.resources import files
from typing import Any

import ipywidgets as w
from jinja2 import Environment, PackageLoader, StrictUndefined

from gar._utils import carbon, dollars, figures


def duration(ms: float) -> str:
    """
    >>> duration(812.4), duration(41_250)
    ('812 ms', '41.2 s')
    """
    return f"{ms:.0f} ms" if ms < 1000 else f"{figures(ms / 1000)} s"


_environment = Environment(
    loader=PackageLoader("gar.dashboard", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_environment.filters |= {
    "amount": lambda value: (
        "–" if value != value else figures(value) if abs(value) < 100 else f"{value:,.0f}"
    ),
    "base64": lambda content: b64encode(content).decode(),
    "carbon": carbon,
    "count": "{:,.0f}".format,
    "dollars": lambda usd: "–" if usd is None or usd != usd else dollars(usd).replace("-", "−"),
    "duration": duration,
    "figures": figures,
    "known": lambda value: value is not None and value == value,
    "points": lambda change: f"{abs(100 * change):.1f} points",
    "percent": lambda share: f"{share:.1%}".replace("-", "−"),
}
MACROS: Any = _environment.get_template("macros.html").module


def resource(name: str) -> str:
    return files("gar.dashboard").joinpath(name).read_text(encoding="utf-8")


def stylesheet() -> w.HTML:
    return w.HTML(f"<style>{resource('style.css')}</style>", layout={"display": "none"})


def html(value: str = "") -> w.HTML:
    """The only widget that may show a user's text: descriptions and labels would typeset it as LaTeX."""
    return w.HTML(str(value))


def box(classes: str, *children: w.Widget) -> w.Box:
    made = w.Box(children)
    for name in classes.split():
        made.add_class(name)
    return made


def card(title: str, *children: w.Widget, classes: str = "") -> w.Box:
    return box(f"gar-card {classes}", html(MACROS.heading(title)), *children)


def reveal(widget: w.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"
