"""Whether a router's certificate applies to the traffic that it is getting."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gar.policies.certificate import uncovered_share
from gar.router import Decision, GARRouter

REVIEW_S = 1.0  # how often the certificate is held against the grid and the mix of tags
RECENT = 1000  # the requests that a review looks back on

_logger = logging.getLogger("gar.traffic")


class Standing(NamedTuple):
    """The certificate just now. `status` is holds, drifting, void, not certified, or none."""

    status: str
    text: str


class Review:
    """Of one router's latest requests. Hold the router's lock around `count` and `uncertify`."""

    def __init__(self, router: GARRouter) -> None:
        self._router = router
        self._tags: deque[str] = deque(maxlen=RECENT)
        self._uncovered: deque[str | None] = deque(maxlen=RECENT)
        self._standing, self._review_at = Standing("none", "This router has no certificate."), 0.0

    def count(self, tags: Iterable[str | None], decisions: Sequence[Decision]) -> None:
        self._tags.extend(tag[:200] for tag in tags if tag)
        self._uncovered.extend(decision.why_uncertified for decision in decisions)

    def uncertify(self, why: str) -> None:
        with suppress(ValueError):
            self._uncovered.remove(None)
        self._uncovered.append(why)

    def standing(self) -> Standing:
        """Each change is logged."""
        if time.monotonic() >= self._review_at and (certificate := self._router.certificate):
            with self._router.lock:
                self._review_at, tags = time.monotonic() + REVIEW_S, list(self._tags)
                uncovered = list(self._uncovered)
            if not certificate.holds:
                now = Standing("not certified" if certificate.price is None else "void", str(certificate))
            elif drift := uncovered_share(uncovered) or certificate.drift(tags):
                now = Standing("drifting", drift)
            else:
                now = Standing("holds", str(certificate))
            if now.status != self._standing.status:
                _logger.log(logging.INFO if now.status == "holds" else logging.WARNING, "%s", now.text)
            self._standing = now
        return self._standing
