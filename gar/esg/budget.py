"""A pledge as a carbon budget for each request."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """The straight path from the base year to the target, applied to the user's baseline.

    `baseline_g` is a request's mean carbon in the base year, counted at `baseline_pue`. `growth` is the
    traffic in `year` as a multiple of the base year's. `pue` is what the router will count carbon at.

    >>> Budget(50, base_year=2020, target_year=2030, year=2026, baseline_g=2.0, growth=1.4).budget_g
    1.0
    """

    cut_pct: float
    base_year: int
    target_year: int
    year: int
    baseline_g: float
    growth: float = 1.0
    absolute: bool = True
    baseline_pue: float = 1.0
    pue: float = 1.0

    @property
    def progress(self) -> float:
        """The share of the way to the target. The path is flat before the base year and after the target."""
        return min(1.0, max(0.0, (self.year - self.base_year) / (self.target_year - self.base_year)))

    @property
    def allowed(self) -> float:
        """The share of the base year's emissions, or of its intensity, that is left in `year`."""
        return 1 - self.cut_pct / 100 * self.progress

    @property
    def _restated_g(self) -> float:
        return self.baseline_g * self.pue / self.baseline_pue

    @property
    def _on_path_g(self) -> float:
        return self._restated_g * self.allowed / (self.growth if self.absolute else 1)

    @property
    def budget_g(self) -> float:
        return min(float(f"{self._on_path_g:.12g}"), self._restated_g, self.baseline_g)

    @property
    def arithmetic(self) -> list[str]:
        span, kind = self.target_year - self.base_year, "total emissions" if self.absolute else "intensity"
        past = (
            " The target year is past, so the path stays at the target."
            if self.year > self.target_year
            else ""
        )
        lines = [
            f"Pledge: cut {kind} by {self.cut_pct:g}% from {self.base_year} to {self.target_year}.{past}",
            f"Path in {self.year}: 1 - {self.cut_pct:g}% x {round(self.progress * span)}/{span} years "
            f"= {self.allowed:.4g} of the base year.",
        ]
        if self.pue != self.baseline_pue:
            lines.append(
                f"Baseline at the router's PUE: {self.baseline_g:.4g} g "
                f"x {self.pue:g} / {self.baseline_pue:g} = {self._restated_g:.4g} g."
            )
        shared = f" / {self.growth:g} (traffic growth)" if self.absolute else ""
        lines.append(
            f"Budget: {self._restated_g:.4g} g x {self.allowed:.4g}{shared} "
            f"= {self._on_path_g:.4g} g a request."
        )
        if not self.absolute:
            lines.append(
                "An intensity target limits no total, so it is applied to each request, without growth."
            )
        if self._on_path_g > self.budget_g * (1 + 1e-9):
            lines.append(
                f"A budget never rises above the baseline, so it is {self.budget_g:.4g} g a request."
            )
        return lines
