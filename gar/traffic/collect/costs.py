"""What a run is likely to cost, and what it has."""

from contextlib import suppress
from dataclasses import dataclass
from math import isnan, nan

import numpy as np

from gar._utils import GarError, columns, figures
from gar.data import CHARACTERS_PER_TOKEN, ModelMetadata, ModelPool, Queries
from gar.grid import FixedGrid
from gar.policies.choices import Choices
from gar.traffic.collect.calls import Call, Outcome
from gar.traffic.requests import query_of

# A run stops once it has spent MARGIN times the stated figure, and this much more.
MARGIN, SPARE_USD, SPARE_TOKENS = 2, 0.5, 1_000_000


@dataclass
class _Sum:
    """Of one model's calls. NaN is not known."""

    model: ModelMetadata | None
    pool: ModelPool
    calls: int = 0
    input_tokens: float = 0.0
    output_tokens: float = 0.0
    usd: float = 0.0

    @property
    def carbon_g(self) -> float:
        if self.model:
            with suppress(GarError):  # a region with no known intensity
                place = Choices(self.pool.uncapped().placed(self.model.region), FixedGrid(), 1.0)
                read, written = np.array([[self.input_tokens], [self.output_tokens]]) / self.calls
                wh = ModelPool([self.model]).energy_wh(Queries(1, input_tokens=read), written[:, None])
                return self.calls * wh.item() * place.grams_per_wh(None)[0, 0]
        return nan


class Bill:
    def __init__(self, pool: ModelPool) -> None:
        self._pool, self.sums = pool, dict[str, _Sum]()

    def count(self, call: Call, read: float, written: float, billed_usd: float | None = None) -> None:
        total = self.sums.setdefault(call.name, _Sum(call.model, self._pool))
        usd = billed_usd or (call.model.cost_usd(read, written) if call.model else None)
        total.calls += 1
        total.input_tokens += read
        total.output_tokens += written
        total.usd += nan if usd is None else usd

    def total(self, field: str, names: list[str] | None = None) -> float:
        """Of the models for which it is known."""
        values = (getattr(self.sums[name], field) for name in (self.sums if names is None else names))
        return sum(value for value in values if not isnan(value))

    def lacking(self, field: str) -> list[str]:
        return [name for name, one in self.sums.items() if isnan(getattr(one, field))]

    def __str__(self) -> str:
        rows = [["model", "calls", "input tokens", "output tokens", "dollars", "g CO2e"]]
        for name, one in self.sums.items():
            counts = [f"{n:,.0f}" for n in (one.calls, one.input_tokens, one.output_tokens)]
            rows.append(
                [name, *counts, *("unknown" if isnan(x) else figures(x) for x in (one.usd, one.carbon_g))]
            )
        tokens = self.total("input_tokens") + self.total("output_tokens")
        usd, carbon = self._stated("usd", "${}", "price"), self._stated("carbon_g", "{} g CO2e", "carbon")
        total = f"In all: {self.total('calls'):,} calls; {tokens:,.0f} tokens; {usd}; {carbon}."
        return f"{columns(rows, '<>>>>>')}\n{total}"

    def _stated(self, field: str, form: str, what: str) -> str:
        lacking = self.lacking(field)
        known = [form.format(figures(self.total(field)))] * (len(lacking) < len(self.sums))
        return " plus ".join(known + [f"the unknown {what} of {', '.join(lacking)}"] * bool(lacking))


class Spending(Bill):
    """The calls of this run, held to the bill that was `stated`. Tokens stand in for unknown prices."""

    def __init__(self, pool: ModelPool, stated: Bill) -> None:
        super().__init__(pool)
        self._unpriced, self._usd, self._tokens = stated.lacking("usd"), 0.0, 0.0
        tokens = stated.total("input_tokens", self._unpriced) + stated.total("output_tokens", self._unpriced)
        self._most_usd = MARGIN * stated.total("usd") + SPARE_USD
        self._most_tokens = MARGIN * tokens + SPARE_TOKENS

    def add(self, call: Call, outcome: Outcome) -> None:
        if outcome.billed:
            read = outcome.input_tokens or query_of(call.body["messages"], call.body).input_tokens or 0
            written = outcome.output_tokens or len(outcome.response) / CHARACTERS_PER_TOKEN
            self.count(call, read, written, outcome.cost_usd)
            self._usd = self.total("usd", [name for name in self.sums if name not in self._unpriced])
            self._tokens += (read + written) * (call.name in self._unpriced)

    def check(self) -> None:
        if self._usd > self._most_usd or self._tokens > self._most_tokens:
            raise GarError(
                "Spending is far past the stated figure, so the run has stopped. "
                "The next estimate will go by the answers so far."
            )
