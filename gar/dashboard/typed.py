"""Numbers as people type them. One is applied as it was meant or refused, and is never clamped."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from unicodedata import normalize

import ipywidgets as w

from gar._utils import GarError
from gar.dashboard.session import Refusal, Session
from gar.esg.quantities import SPACED_NUMBER, number

_TIME: dict[str, float] = {"ms": 1, "s": 1e3, "sec": 1e3, "second": 1e3, "min": 6e4, "minute": 6e4}
_TIME |= {"h": 3.6e6, "hr": 3.6e6, "hrs": 3.6e6, "hour": 3.6e6, "d": 8.64e7, "day": 8.64e7, "week": 6.048e8}
_MASS: dict[str, float] = {"mg": 1, "g": 1e3, "gram": 1e3, "kg": 1e6, "t": 1e9, "tonne": 1e9}
_COUNT = {"request": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "bn": 1e9, "billion": 1e9}
_SHARE: dict[str, float] = {"%": 1, "percent": 1}
_TYPED = re.compile(
    rf"(?P<sign>[-−+]?)(?P<digits>{SPACED_NUMBER})(?P<power>e[-+]?\d{{1,2}})? ?(?P<unit>[a-z%]*)"
)


@dataclass(frozen=True)
class Quantity:
    """What a field takes. Its limits are in its own `unit`, and `usual` is the range of its slider.

    >>> latency = Quantity("ms", usual=(200, 9000))
    >>> [latency.read(text) for text in ("1,500", "1 500", "1500 ms", "1,5 s")]
    [1500.0, 1500.0, 1500.0, 1500.0]
    """

    unit: str = ""
    least: float = 0.0
    most: float = 1e15
    excluded: tuple[float, ...] = ()  # a limit that is not itself allowed
    whole: bool = False
    usual: tuple[float, float] | None = None

    def write(self, value: float) -> str:
        return f"{value:g}" if self.unit == "year" else f"{value:,.12g}"

    def read(self, text: str) -> float:
        plain = re.sub(
            r"^([-−+]?)(?=[.,]\d)", r"\g<1>0", " ".join(normalize("NFKC", text[:60]).lower().split())
        )
        if len(text) > 60 or not (typed := _TYPED.fullmatch(plain)):
            raise GarError("it is not a number" if plain else "it needs a number")
        factor = self._factor(typed["unit"]) * float(f"1{typed['power'] or ''}")
        # Before an exponent, as in 1.500e3, a mark is a decimal one.
        digits = typed["digits"] + "000" * bool(
            typed["power"] and re.fullmatch(r"\d[.,]\d+", typed["digits"])
        )
        value = self._meant(digits, -factor if typed["sign"] in ("-", "−") else factor)
        low = self.usual[0] if self.usual else 0
        if self.unit == "%" and not typed["unit"] and value > 0 and (value < 1 or value <= 2 < low):
            raise GarError(f"it could mean {value:g}% or {100 * value:g}%. Type it with the % sign")
        unit = {"%": "%", "": "", "year": ""}.get(self.unit, f" {self.unit}")
        for limit, past, words in (
            (self.least, value < self.least, ("at least", "above")),
            (self.most, value > self.most, ("at most", "below")),
        ):
            if past or (value == limit and limit in self.excluded):
                raise GarError(f"it must be {words[limit in self.excluded]} {self.write(limit)}{unit}")
        if 0 < abs(value) < 1e-12:
            raise GarError("it is too small to work with")
        if self.whole and value % 1:
            raise GarError("it must be a whole number")
        return value

    def _factor(self, unit: str) -> float:
        own = self.unit.removesuffix("s") if len(self.unit) > 2 else self.unit
        family: dict[str, float] = next((one for one in (_TIME, _MASS, _COUNT, _SHARE) if own in one), {})
        if not unit:
            return 1.0
        if not (size := family.get(unit if len(unit) < 4 else unit.removesuffix("s"))):
            fix = f"in {self.unit}" if family else "with none"
            raise GarError(f"“{unit}” is not a unit that it takes. Type it {fix}")
        return size / family[own]

    def _meant(self, digits: str, factor: float) -> float:
        """1,500 and 1.500 each have two readings. If only one is in the usual range, that is the one."""
        point, comma = (number(digits, mark) for mark in ".,")
        readings = {float(f"{one * factor:.12g}") + 0.0 for one in (point, comma) if one is not None}
        low, high = self.usual or (self.least, self.most)
        likely = {one for one in readings if low <= one <= high and not (self.whole and one % 1)}
        if len(readings) == 1 or len(likely) == 1:
            return likely.pop() if likely else readings.pop()
        if not readings:
            raise GarError("its commas and points do not make a number")
        if "," in digits:  # as the page itself writes thousands
            return max(readings, key=abs)
        raise GarError(
            f"the point could mark thousands or decimals. Type {digits.replace('.', '')} or {digits}0"
        )


class Field:
    """A box for a number. `act` gets its value, or None if it is left empty and has a placeholder."""

    def __init__(
        self, session: Session, label: str, quantity: Quantity, act: Callable[..., None], empty: str = ""
    ) -> None:
        self.quantity, self._act, self._shown = quantity, act, ""
        self.view = w.Text(description=label, placeholder=empty or " ", continuous_update=False)
        session.on(self.view, self._typed)

    def show(self, value: float | None) -> None:
        self.view.value = self._shown = "" if value is None else self.quantity.write(value)

    def _typed(self, text: str) -> None:
        try:
            self._act(
                None if self.view.placeholder.strip() and not text.strip() else self.quantity.read(text)
            )
        except GarError as error:
            raise Refusal(
                f"{self.view.description}: “{text:.40}” was not applied: {str(error).rstrip('.')}. "
                f"It stays {f'at {self._shown}' if self._shown else 'empty'}."
            ) from None
