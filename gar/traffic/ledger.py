"""The books of live traffic: what went where, its carbon and cost, and which calls may still report."""

import json
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gar._utils import GarError
from gar.grid.times import DAY_S
from gar.router import GARRouter
from gar.router.sessions import Pins
from gar.traffic.accounts import CARRIED, ESTIMATED, Entry, Sums, Totals
from gar.traffic.steering import Steering

REMEMBERED = 100_000  # the latest calls are at hand in memory; a database holds the rest


class UnknownRequest(GarError):
    """Feedback for a request that was never routed here, or too long ago."""


class AlreadyReported(GarError):
    """A second feedback for one request."""

    def __init__(self) -> None:
        super().__init__("That request already has its feedback, which stands. Nothing was counted.")


class Ledger:
    """Counts each call and each feedback once, and keeps the router's controllers in step.

    This is one process's view, in memory. A `sql.Store` saves it, and adds what other replicas have booked.
    Hold the `lock` around every call.
    """

    def __init__(self, router: GARRouter, share: float = 1.0) -> None:
        self.share = share  # of the traffic, that is routed
        self.lock, self.steering = router.lock, Steering(router)
        self.totals, self.pins = Totals(), Pins()
        self.unsaved: dict[str, Entry] | None = None  # what has changed, if a database is to be told
        self.latest: OrderedDict[str, Entry] = OrderedDict()

    def hand_to(self, router: GARRouter) -> None:
        """Go on with another router. Each of its controllers goes on from ours that held the same limit."""
        earlier, self.steering = self.steering.checkpoint(), Steering(router)
        self.steering.inherit(earlier)
        self.steering.recall(self.totals, self.share)

    def add(self, entry: Entry, charged: bool = False) -> None:
        """Count a new call. The controllers have been `charged` for one that their router just picked."""
        if not charged:
            self.steering.charge(entry)
        self._put(entry)

    def amend(self, entry: Entry) -> Entry:
        """Put this in the place of the entry with its id, in the totals and in every controller."""
        old = self.latest[entry.id]
        entry = entry._replace(revision=old.revision + 1)
        self.steering.amend(entry, old)
        self._put(entry, old)
        if entry.time // DAY_S != time.time() // DAY_S:
            self.steering.recall(self.totals)
        return entry

    def note(self, call_id: str, **facts: Any) -> None:
        """What a request turned out to be, such as `cut=True`. The controllers have no use for it."""
        old = self.latest[call_id]
        self._put(old._replace(revision=old.revision + 1, **facts), old)

    def pending(self, call_id: str) -> Entry:
        if (entry := self.latest.get(call_id)) is None:
            among = f"among the last {REMEMBERED:,} calls" if self.unsaved is None else "in the ledger"
            raise UnknownRequest(f"That id is not {among}. Nothing was counted.")
        if entry.status != ESTIMATED:
            raise AlreadyReported
        return entry

    @contextmanager
    def unbilled(self, sent: Entry) -> Iterator[None]:
        """Leave a request out of the limit on the bill, so that its retry cannot spend what it had saved."""
        self.steering.guard(sent.model, sent.bill, -1)
        try:
            yield
        finally:
            self.steering.guard(sent.model, sent.bill, +1)

    def hold(self, entry: Entry) -> None:
        """Have an entry at hand that has been counted."""
        self.latest[entry.id] = entry
        if len(self.latest) > REMEMBERED:
            oldest = self.latest.popitem(last=False)[1]
            if self.unsaved is None and oldest.status == ESTIMATED:
                self.totals.add(Totals({oldest.account: Sums(expired=1)}))

    def learn(self, news: Totals) -> None:
        """Count what other replicas have booked."""
        self.totals.add(news)
        self.steering.follow(news)
        if news.days:
            self.steering.recall(self.totals)

    def carry(self, part: Totals, name: str, when: float) -> list[Entry]:
        """Turn a part of the totals into opening balances, for calls that will have no rows of their own.

        There is one for each account, unless some figures are not split by model: then one has them all.
        """
        accounts = sorted(part.accounts.items(), key=str)
        split = all(account.model for account, _ in accounts)
        entries = []
        for i, some in enumerate([[one] for one in accounts] if split else [accounts]):
            sums, (arm, model, region, _) = Sums.of(sums for _, sums in some), some[0][0]
            model, region = (model, region) if split else (None, None)
            entry = Entry(f"{name}-{i}", when, CARRIED, sums.requests, arm, None, model, region)
            cost_usd = sums.cost_usd if sums.priced or sums.cost_usd else None
            entries.append(
                entry._replace(carbon_g=sums.carbon_g, cost_usd=cost_usd, carried=json.dumps(some))
            )
        self.totals = self.totals.less(part)
        for entry in entries:
            self.totals.count(entry)
        return entries

    def _put(self, entry: Entry, old: Entry | None = None) -> None:
        self.totals.count(entry, old)
        self.hold(entry)
        if self.unsaved is not None:
            self.unsaved[entry.id] = entry


def totals_of(entries: Iterable[Entry]) -> Totals:
    totals = Totals()
    for entry in entries:
        totals.count(entry)
    return totals
