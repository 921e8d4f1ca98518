"""The record of an accuracy promise: what was shown, on what, and when it no longer applies."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gar.choices import Choices
from gar.settings import GarSettings

GRID_TOLERANCE = 0.25  # how far one model's grid may move against another's
MIX_TOLERANCE = 0.15  # the share of traffic that may move between datasets, beyond chance


@dataclass(frozen=True)
class Certificate:
    """Whether GAR-Price reaches `target` on average traffic like the log's, with `confidence`.

    `accuracy` and `bound` are cross-fitted, for requests like the log's own. The price also had to pass
    for requests with no tag or no time. Cross-fitting makes the bound approximate: see docs/method.md.
    """

    price: float | None  # None if no price could be certified
    target: float
    confidence: float
    queries: int
    accuracy: float
    bound: float  # the lower confidence bound on accuracy, with the target taken as it was on the log
    best_model: str
    best_accuracy: float
    keep: float | None = None  # if the target is this share of the best model's accuracy, whatever that is
    more_queries: int | None = None  # where nothing was certified: about how many more would do, if any
    task_mix: dict[str, float] = field(default_factory=dict)
    conditions: dict[str, Any] = field(default_factory=dict)
    void: str | None = None  # why it no longer applies

    @property
    def holds(self) -> bool:
        return self.price is not None and self.void is None

    def under(self, choices: Choices, settings: GarSettings) -> Self:
        """The same certificate, marked void if these are not the conditions that it was shown under."""
        now = conditions(choices, settings)
        changed = [name for name in now if name != "grid" and now[name] != self.conditions.get(name)]
        if not changed and not np.allclose(now["grid"], self.conditions["grid"], rtol=GRID_TOLERANCE):
            changed = ["the intensity of some models' regions against the others'"]
        return replace(self, void=f"{', '.join(changed)} changed" if changed else None)

    def drift(self, datasets: Iterable[str | None]) -> str | None:
        """A warning if these requests' tags are a clearly different mix from the log's, else None."""
        counts = Counter(tag.casefold() for tag in datasets if tag)
        mix: Counter[str] = Counter()
        for tag, share in self.task_mix.items():
            mix[tag.casefold()] += share  # type: ignore[assignment]
        if not (n := counts.total()) or not mix:
            return None
        moved = sum(abs(counts[tag] / n - mix[tag]) for tag in sorted(counts.keys() | mix.keys())) / 2
        if moved <= MIX_TOLERANCE + np.sqrt(len(mix) / n) / 2:
            return None
        return (
            f"The mix of datasets differs from the log's by {moved:.0%} of traffic. "
            "The certificate covers only a mix like the log's."
        )

    def __str__(self) -> str:
        least = f"{self.target:.3f}" if self.keep is None else f"{self.keep * 100:g}% of the best model's"
        aim = f"accuracy of at least {least} ({self.best_model} scores {self.best_accuracy:.3f} on the log)"
        if self.price is None:
            remedy = (
                "More queries are unlikely to help: lower the target, or loosen the limits."
                if self.more_queries is None
                else f"About {self.more_queries:,} more queries like these would do, or a lower target."
            )
            return (
                f"Not certified: {self.queries:,} queries cannot show {aim} with {self.confidence:.0%} "
                f"confidence. Requests go to the most accurate model that meets the limits. {remedy}"
            )
        if self.void:
            return f"The certificate is void: {self.void}. Fit the router again to renew it."
        sure = (
            "with no safety margin"
            if self.confidence == 0.5
            else f"with {self.confidence * 100:g}% confidence"
        )
        return (
            f"{'Aimed at' if self.confidence == 0.5 else 'Certified'}: {aim}, {sure}, on traffic like these "
            f"{self.queries:,} queries. Price {self.price:.4g}; cross-fitted accuracy {self.accuracy:.3f}."
        )


def conditions(choices: Choices, settings: GarSettings) -> dict[str, Any]:
    """Everything besides the price that decides which model a query gets, ready for JSON."""
    mean = choices.grid.mean(choices.regions)[choices.region] + 1e-9
    return {
        "pool": [
            [m.name, m.joules_per_request, m.joules_per_token, m.joules_per_input_token] for m in choices.pool
        ],
        "regions": [
            [item.name, choices.zones[r]] for item, r in zip(choices.items, choices.region, strict=True)
        ],
        "region_caps": choices.caps,
        "latency_ms": settings.latency_ms
        and [settings.latency_ms, settings.gamma_l, *choices.network_ms.tolist()],
        "tau": settings.tau,
        "price": settings.price,
        "grid": [float(mean[choices.model == m].min() / mean.min()) for m in np.unique(choices.model)],
    }
