"""A router at work on live requests. The service and the LiteLLM plugin both route through this."""

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from copy import deepcopy
from secrets import token_hex
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from gar.accounts import Accounts, Reported, Sent, Totals
from gar.carbon import input_tokens
from gar.choices import Estimates
from gar.explanation import Explanation
from gar.files import StrPath
from gar.grid import BIDDING_ZONES, LiveGrid
from gar.log import CHARACTERS_PER_TOKEN
from gar.queries import Queries, Query, user_text
from gar.router import GARRouter

REVIEW_S = 1.0  # how often the certificate is held against the grid and the mix of tags
RECENT_TAGS = 1000

_logger = logging.getLogger("gar.traffic")


class Routed(NamedTuple):
    sent: Sent
    price: float  # lambda, as the request met it
    estimates: Estimates


class Standing(NamedTuple):
    """The certificate just now. `status` is holds, drifting, void, not certified, or none."""

    status: str
    text: str


def query_of(messages: Sequence[Mapping[str, Any]], **known: Any) -> Query:
    """A chat as a query. The prompt is what the user wrote, as in a log; every message counts as input.

    >>> query = query_of([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why"}])
    >>> query.prompt, query.input_tokens
    ('Why', 3.0)
    """
    texts = [str(user_text(message.get("content") or "")) for message in messages]
    if known.get("input_tokens") is None:
        known["input_tokens"] = sum(map(len, texts)) / CHARACTERS_PER_TOKEN
    return Query(prompt=user_text(list(messages)) or "\n".join(texts), **known)


class Traffic:
    """Routes requests and takes their feedback by id, from any thread.

    `state` is a file that carries the accounts across restarts. With `live_grid`, routing follows the present
    intensity, which is refreshed in the background until `close`.
    """

    def __init__(self, router: GARRouter, state: StrPath | None = None, live_grid: bool = False) -> None:
        self.live = LiveGrid((*router.choices.regions, *BIDDING_ZONES), fallback=router.grid)
        self.router = router.replace(grid=self.live if live_grid else router.grid)
        self.router.dispatcher.restore(router.dispatcher.state())
        self.accounts = Accounts(self.router, state)
        self._lock = Lock()
        self._tags: deque[str] = deque(maxlen=RECENT_TAGS)
        self._standing, self._review_at = Standing("none", "This router has no certificate."), 0.0
        self.standing()
        if live_grid:
            self.live.start()

    @classmethod
    def of_file(cls, router: GARRouter, path: StrPath, state: StrPath | None, live_grid: bool) -> Self:
        """For a router that was loaded from `path`. If it has a budget or caps, its state lies beside it."""
        return cls(router, state or (f"{path}.state" if router.dispatcher.state() else None), live_grid)

    def route(self, query: Query) -> Routed:
        """Pick, and count the request at its estimate."""
        return self.route_many([query])[0]

    def route_many(self, requests: Sequence[Query]) -> list[Routed]:
        """The same picks as one by one, in far less time. If one request is refused, none is counted."""
        router, queries = self.router, Queries.of(requests)
        e, dispatcher = router.estimate(queries), router.dispatcher
        grams_per_wh = np.broadcast_to(router.choices.grams_per_wh(queries.timestamp), e.p.shape)
        sizes = (
            router.choices.params_b if e.allowed is None else np.where(e.allowed, router.choices.params_b, -1)
        )
        baseline_g = e.carbon_g[np.arange(len(e)), sizes.argmax(axis=-1)].tolist()
        tokens, sent = input_tokens(queries).tolist(), []
        with self._lock:  # The file must list the requests in the order that the budget met them.
            first, picks = dispatcher.ticket, dispatcher.decide(e)
            for i, choice in enumerate(picks.choice.tolist()):
                figures = e.carbon_g.item(i, choice), grams_per_wh.item(i, choice), tokens[i], baseline_g[i]
                sent.append(Sent("sent", token_hex(12), first + i, choice, *figures, picks.violated.item(i)))
            self.accounts.add(sent, charged=True)
            self._tags.extend(request.dataset[:200] for request in requests if request.dataset)
        prices = picks.price.tolist() if isinstance(picks.price, np.ndarray) else [picks.price] * len(e)
        return [Routed(one, prices[i], _row(e, i, requests[i])) for i, one in enumerate(sent)]

    def explain(self, routed: Routed) -> Explanation:
        sent, price, estimates = routed
        return Explanation.of(self.router.policy, estimates, sent.choice, sent.violated, price)

    def assign(self, choice: int) -> str:
        """Count a request that goes to `choice` with no estimate, as a violation. Its feedback is charged."""
        request_id, grams_per_wh = token_hex(12), self.router.choices.grams_per_wh(None).item(choice)
        with self._lock:
            ticket = self.router.dispatcher.ticket
            sent = Sent("sent", request_id, ticket, choice, 0.0, grams_per_wh, 0.0, 0.0, True)
            self.accounts.add([sent], charged=False)
        return request_id

    def feedback(
        self,
        request_id: str,
        output_tokens: float,
        input_tokens: float | None = None,
        latency_ms: float | None = None,
        served_by: int | None = None,
    ) -> float:
        """Report a request's real size, and get its carbon in grams. `served_by` is a choice not picked."""
        with self._lock:
            sent = self.accounts.pending(request_id)
            choice, grams_per_wh = sent.choice, sent.grams_per_wh
            if served_by is not None and served_by != choice:
                choice, grams_per_wh = served_by, self.router.choices.grams_per_wh(None).item(served_by)
            real = output_tokens, input_tokens, latency_ms
            return self.accounts.settle(Reported("reported", request_id, choice, grams_per_wh, *real))

    def totals(self) -> Totals:
        """A copy, from one moment."""
        with self._lock:
            return deepcopy(self.accounts.totals)

    def standing(self) -> Standing:
        """Whether the accuracy promise applies to this grid and these requests. Each change is logged."""
        if time.monotonic() >= self._review_at and (certificate := self.router.certificate):
            with self._lock:
                self._review_at, tags = time.monotonic() + REVIEW_S, list(self._tags)
            if not certificate.holds:
                now = Standing("not certified" if certificate.price is None else "void", str(certificate))
            elif drift := certificate.drift(tags):
                now = Standing("drifting", drift)
            else:
                now = Standing("holds", str(certificate))
            if now.status != self._standing.status:
                _logger.log(logging.INFO if now.status == "holds" else logging.WARNING, "%s", now.text)
            self._standing = now
        return self._standing

    def health(self) -> dict[str, Any]:
        """The router's condition, for JSON. `status` is "degraded" while there are `problems`."""
        standing, journal = self.standing(), self.accounts.journal
        problems = [] if standing.status in ("holds", "none") else [standing.text]
        if journal is not None and journal.problem:
            problems.append(journal.problem)
        return {
            "status": "degraded" if problems else "ok",
            "problems": problems,
            "router": {
                "policy": self.router.policy.label,
                "models": self.router.pool.names,
                "regions": self.router.choices.regions,
                "grid": "live" if self.router.grid is self.live else "saved",
                "state_saved": journal is not None and not journal.problem,
                "certificate": standing._asdict(),
            },
        }

    def close(self) -> None:
        self.live.stop()
        with self._lock:
            if self.accounts.journal is not None:
                self.accounts.journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _row(e: Estimates, row: int, request: Query) -> Estimates:
    """One request's estimates, as they would be had it come alone."""
    one = e[row : row + 1]
    if request.allowed_regions is None:
        one.allowed = None
    return one
