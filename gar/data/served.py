"""Which models serve the real traffic: by a log's `served_by`, or by a gateway's log."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from gar._utils import in_any_case
from gar.data.log import Log
from gar.data.pool import ModelPool

MOST_NAMED = 8  # of the models that a note lists


def with_served_by(log: Log, pool: ModelPool) -> Log:
    """With the pool's own names in `served_by`. Any other name stays as it is spelt."""
    if log.served_by is None:
        return log
    names = {spelt: spelt and in_pool(pool, spelt) for spelt in set(log.served_by)}
    return log.replace(served_by=np.array([names[spelt] for spelt in log.served_by], dtype=object))


def outside(pool: ModelPool, requests: Mapping[str | None, float]) -> tuple[float, str]:
    """The share of these requests that no model of the pool served, and their models in words."""
    others = Counter({name: count for name, count in requests.items() if name not in pool.names})
    total = sum(requests.values())
    named = [f"{name or 'not stated':.80} ({n / total:.1%})" for name, n in others.most_common(MOST_NAMED)]
    more = f" and {len(others) - MOST_NAMED:,} more" * (len(others) > MOST_NAMED)
    return others.total() / total, ", ".join(named) + more


def in_pool(pool: ModelPool, spelt: str) -> str:
    """The pool's name for a model, or else its name as it is spelt."""
    if name := in_any_case({name: name for name in pool.names})(spelt, ""):
        return name
    from gar.data.gateways import name_in

    return name_in(pool, spelt) or spelt
