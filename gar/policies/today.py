"""Today: the models that serve the traffic with no router. One model is a mix with a single share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gar._utils import in_any_case
from gar.data import Log, ModelPool


@dataclass(frozen=True)
class Mix:
    """Each model's share of today's requests, from the largest share down.

    A mix that comes from a log's `served_by` also knows which requests each model gets. A model that has the
    long ones then counts for more than its share: `energy` is the part that it uses today of what it would
    use for all requests, and `usd` is the same for its bill.
    """

    shares: dict[str, float]
    energy: dict[str, float] | None = None
    usd: dict[str, float] | None = None

    @classmethod
    def of(cls, baseline: str | Mapping[str, float], pool: ModelPool) -> Self:
        """From a model's name, or from counts, percentages or shares."""
        spelling, counts = in_any_case({name: name for name in pool.names}), dict.fromkeys(pool.names, 0.0)
        for name, count in ({baseline: 1.0} if isinstance(baseline, str) else baseline).items():
            counts[pool[spelling(name, name)].name] += count
        names = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
        return cls({name: counts[name] / sum(counts.values()) for name in names})

    @classmethod
    def served(cls, log: Log, pool: ModelPool) -> Self | None:
        """That of a prepared log's `served_by`; or None if that names no model of the pool."""
        if log.served_by is None or not (served := _served(log := log[log.complete])).any():
            return None
        shares = cls.of(dict(zip(log.models, served.sum(axis=0).tolist(), strict=True)), pool).shares
        weights = cls(shares, shares, shares).weights(log)

        def part(amounts: np.ndarray) -> dict[str, float]:
            own, whole = (weights * amounts).sum(axis=0), amounts.sum(axis=0)
            parts = {name: float(own[m] / whole[m]) for m, name in enumerate(log.models) if whole[m] > 0}
            return {name: parts.get(name, share) for name, share in shares.items()}

        usd = pool.cost_usd(log.queries.prompt_tokens(), log.output_tokens)
        return cls(shares, part(log.energy_wh), part(usd))

    @property
    def paired(self) -> bool:
        """Whether today is known for each query of a log."""
        return self.energy is not None

    def weights(self, log: Log) -> np.ndarray:
        """For each query and model, the chance that this model serves it today."""
        shares = np.array([self.shares.get(name, 0.0) for name in log.models])
        if not self.paired or log.served_by is None:
            return np.broadcast_to(shares, log.correct.shape)
        served = _served(log) & (shares > 0)
        return np.where(served.any(axis=1, keepdims=True), served, shares)

    @property
    def identity(self) -> Any:
        """What tells it from another today, ready for JSON."""
        return next(iter(self.shares)) if len(self.shares) == 1 else [self.shares, self.paired]

    def in_words(self, labels: Mapping[str, str] | None = None) -> str:
        """
        >>> Mix({"a": 0.7, "b": 0.3}).in_words(), Mix({"a": 1.0}).in_words({"a": "a in DE"})
        ('70% a, 30% b', 'a in DE')
        """
        percent = {
            name: f"{100 * share:.3g}% " * (len(self.shares) > 1) for name, share in self.shares.items()
        }
        return ", ".join(text + (labels[name] if labels else name) for name, text in percent.items())


def _served(log: Log) -> np.ndarray:
    return np.column_stack([log.served_by == name for name in log.models])
