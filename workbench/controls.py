"""Live controls for a figure in a notebook."""

from collections.abc import Callable, Iterable
from html import escape
from typing import Any

from gar._utils import GarError, require
from gar.report import style
from workbench import plots

STAND_IN = "Live controls: run this notebook in JupyterLab (make lab) to use them."


class Controls:
    """Sliders that redraw a figure. `draw` gets each one's value by name, and returns a figure or its axes.

    The figure goes into an `Image` as PNG bytes, since `interact` and `Output` widgets can hang papermill.
    """

    def __init__(self, draw: Callable[..., Any], basis: str, drawn: bool = True, **sliders: Any) -> None:
        widgets = require("ipywidgets", "workbench")
        self.draw, self.basis, self.sliders = draw, basis, sliders
        self.image = widgets.Image(format="png", layout={"max_width": "700px", "width": "100%"})
        self.message = widgets.HTML()
        self.widget = widgets.VBox([*sliders.values(), self.message, self.image])
        for control in sliders.values():
            control.observe(self.redraw, "value")
        if drawn:
            self.redraw()

    def redraw(self, _change: Any = None) -> None:
        try:
            fig = self.draw(**{name: control.value for name, control in self.sliders.items()}).figure
        except GarError as error:
            self.message.value = escape(str(error))
            return
        plots.stamp(fig, self.basis)
        self.message.value, self.image.value = "", style.render(fig, dpi=120)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        # The widget's own text holds the picture's bytes, which would make saved notebooks differ.
        return self.widget._repr_mimebundle_(**options) | {"text/plain": STAND_IN}

    def __repr__(self) -> str:
        return STAND_IN


def slider(label: str, values: Iterable[float], start: float, form: str = "g") -> Any:
    """A slider over `values` and `start`. It redraws when it is let go."""
    options = {format(value, form): value for value in values} | {format(start, form): start}
    return require("ipywidgets", "workbench").SelectionSlider(
        options=sorted(options.items(), key=lambda option: option[1]),
        value=start,
        description=label,
        continuous_update=False,
        style={"description_width": "14em"},
        layout={"width": "36em"},
    )
