"""A pledge as a ceiling on carbon: kilograms for each period, or a mean for each request."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """The straight path from the base year to the target, applied to the user's baseline.

    The baseline is either `baseline_kg` for each `period`, or `baseline_g` for each request. It stands for
    the base year's, counted at `baseline_pue`. `growth` is the traffic in `year` as a multiple of the
    baseline's. `pue` is what the router will count carbon at.

    >>> Budget(50, base_year=2020, target_year=2030, year=2026, baseline_kg=100).budget_kg
    70.0
    >>> Budget(50, base_year=2020, target_year=2030, year=2026, baseline_g=2.0, growth=1.4).budget_g
    1.0
    """

    cut_pct: float
    base_year: int
    target_year: int
    year: int
    baseline_g: float | None = None
    growth: float = 1.0
    absolute: bool = True
    baseline_pue: float = 1.0
    pue: float = 1.0
    baseline_kg: float | None = None
    period: str = "month"

    @property
    def progress(self) -> float:
        """The share of the way to the target. The path is flat before the base year and after the target."""
        return min(1.0, max(0.0, (self.year - self.base_year) / (self.target_year - self.base_year)))

    @property
    def allowed(self) -> float:
        """The share of the base year's emissions, or of its intensity, that is left in `year`."""
        return 1 - self.cut_pct / 100 * self.progress

    @property
    def setting(self) -> str:
        """The field of `GarSettings` that takes its `value`."""
        return "budget_kg" if self.baseline_kg else "ceiling_g"

    @property
    def value(self) -> float:
        return min(float(f"{self._on_path:.12g}"), self._restated, self._baseline)

    @property
    def budget_kg(self) -> float | None:
        return self.value if self.baseline_kg else None

    @property
    def budget_g(self) -> float | None:
        return None if self.baseline_kg else self.value

    @property
    def _baseline(self) -> float:
        return self.baseline_kg or self.baseline_g or 0.0

    @property
    def _restated(self) -> float:
        return self._baseline * self.pue / self.baseline_pue

    @property
    def _by_growth(self) -> int:
        """More traffic leaves each request less of a total, and takes the total of an intensity higher."""
        return bool(self.baseline_kg) - self.absolute

    @property
    def _on_path(self) -> float:
        return self._restated * self.allowed * self.growth**self._by_growth

    @property
    def arithmetic(self) -> list[str]:
        span, kind = self.target_year - self.base_year, "total emissions" if self.absolute else "intensity"
        unit, each = ("kg", f"a {self.period}") if self.baseline_kg else ("g", "a request")
        past = " The target year is past, so the path stays at the target." * (self.year > self.target_year)

        def shown(figure: float) -> str:
            return f"{figure:,.0f} {unit}" if figure >= 1000 else f"{figure:.4g} {unit}"

        lines = [
            f"Pledge: cut {kind} by {self.cut_pct:g}% from {self.base_year} to {self.target_year}.{past}",
            f"Path in {self.year}: 1 - {self.cut_pct:g}% x {round(self.progress * span)}/{span} years "
            f"= {self.allowed:.4g} of the base year.",
        ]
        if self.pue != self.baseline_pue:
            lines.append(
                f"Baseline at the router's PUE: {shown(self._baseline)} "
                f"x {self.pue:g} / {self.baseline_pue:g} = {shown(self._restated)}."
            )
        grown = f" {'x' if self._by_growth > 0 else '/'} {self.growth:g} (traffic growth)"
        lines.append(
            f"Budget: {shown(self._restated)} x {self.allowed:.4g}{grown * bool(self._by_growth)} "
            f"= {shown(self._on_path)} {each}."
        )
        if not (self.absolute or self.baseline_kg):
            lines.append(
                "An intensity target limits no total, so it is applied to each request, without growth."
            )
        elif not self._by_growth and self.growth != 1:
            lines.append("The pledge limits the total, so growth does not change it.")
        if self._on_path > self.value * (1 + 1e-9):
            lines.append(f"A budget never rises above the baseline, so it is {shown(self.value)} {each}.")
        return lines
