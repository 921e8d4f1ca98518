"""Where the prices on capped regions start: those that keep every cap on a log."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from gar.choices import Estimates
from gar.policies import SET_ASIDE, Offer, Policy

P = TypeVar("P", bound=Policy)
MAX_REQUESTS = 4000


def with_tolls(policy: P, e: Estimates) -> P:
    """The policy with a toll on each region, in units of its cost. Any that it has are the first guess."""
    if not e.choices.capped or policy.price == 0:
        return policy
    offer, caps = policy.offer(e[:: -(-len(e) // MAX_REQUESTS)]), e.choices.caps
    values = (offer.gain.clip(SET_ASIDE) - offer.gain.max(axis=1, keepdims=True)) / policy.price - offer.cost
    worth = np.array([values[:, e.choices.region == region].max(axis=1) for region in range(len(caps))])
    tolls = np.array(policy.tolls or np.zeros(len(caps)))
    # Where traffic has nowhere else to go, no finite toll would move it: that is left to the guard.
    most = 10 * (offer.cost.mean() + 0.1 / policy.price)
    for _ in range(100):
        before = tolls.copy()
        for region, cap in enumerate(caps):  # the toll at which just that share still prefers the region
            elsewhere = np.delete(worth - tolls[:, None], region, axis=0).max(axis=0)
            tolls[region] = np.clip(np.quantile(worth[region] - elsewhere, 1 - cap), 0, most) * (cap < 1)
        tolls -= tolls.min()
        if np.abs(tolls - before).max() <= 0.003 * tolls.max():
            break
    return replace(policy, tolls=tolls.tolist())


def tolled(offer: Offer, policy: Policy, e: Estimates) -> np.ndarray:
    """Each choice's value at the policy's starting price and tolls, were neither ever to move."""
    toll = 0.0 if policy.tolls is None else np.array(policy.tolls)[e.choices.region]
    return offer.gain - policy.price * (offer.cost + toll)
