"""HTML from a package's template, in which users' text stays text."""

from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template


def page_of(
    package: str, filters: Mapping[str, Callable], tests: Mapping[str, Callable] | None = None
) -> "Template":
    """Its `page.html`."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(filters)
    environment.tests.update(tests or {})
    return environment.from_string(files(package).joinpath("page.html").read_text("utf-8"))
