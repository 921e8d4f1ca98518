"""Trying a router on a share of the traffic, or on none of it."""

import random
from numbers import Real

from gar._utils import GarError
from gar.router.sessions import digest

_chance = random.SystemRandom()  # Forked workers must not all draw the same numbers.


def share_of(shadow: bool, share: float | None) -> float:
    """The share of the traffic that is routed. A shadow is a share of 0."""
    if shadow and share is not None:
        raise GarError("A shadow routes no request, and a share routes some. Give one of them.")
    if share is not None and not (isinstance(share, Real) and 0 <= share <= 1):
        raise GarError(f"The share is {share!r:.40}. Give a number from 0 to 1, such as 0.05 for 5%.")
    return 0.0 if shadow else 1.0 if share is None else float(share)


def is_routed(session_id: str | None, share: float) -> bool:
    """A session gets the same answer on every replica, and stays in as the share grows.

    Running trials depend on this hash, so it must not change. A request with no session is drawn by lot.

    >>> [sum(is_routed(f"chat-{n}", share) for n in range(1000)) for share in (0, 0.05, 1)]
    [0, 46, 1000]
    """
    if share in (0, 1):
        return bool(share)
    return (int(digest(f"share {session_id}")[:12], 16) / 16**12 if session_id else _chance.random()) < share
