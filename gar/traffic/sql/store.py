"""A ledger's link to its database: each request is committed before it is answered, or else set aside.

Requests that arrive together share a commit. The same round brings back the totals of all replicas, from
which this one learns what the others have booked.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from secrets import token_hex
from typing import Any

from pydantic_core import to_json
from sqlalchemy import URL

from gar._utils import GarError
from gar.router.sessions import KEPT_S, Pin, digest
from gar.traffic.accounts import Entry, Totals
from gar.traffic.ledger import Ledger, totals_of
from gar.traffic.sql.connection import TIMEOUT_S, cause_of, may_pass, path_of, shown
from gar.traffic.sql.database import Database, Saved
from gar.traffic.sql.spool import Spool

POLL_S = 0.25  # how often an idle replica reads the totals
RETRY_S = 1.0
TIDY_S = 3600
MAX_UNSAVED = 100_000  # past this many in memory, only their sums are kept
CHECKPOINT_BYTES = 20_000  # a larger one, from a long window, is saved only now and then

_logger = logging.getLogger("gar.traffic")


@dataclass
class _Round:
    """What is to be looked up, and then what is being saved."""

    ids: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    entries: dict[str, Entry] = field(default_factory=dict)
    pins: dict[str, Pin] = field(default_factory=dict)
    done: Future = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.done.set_running_or_notify_cancel()  # so that one waiter cannot cancel it for all

    def finish(self) -> None:
        with suppress(InvalidStateError):  # It was given up on.
            self.done.set_result(None)


class Store:
    """Takes over what the ledger holds so far. Call `start` next, and nothing with the ledger's lock held."""

    def __init__(self, ledger: Ledger, url: URL, name: str | None = None, when: float | None = None) -> None:
        self.ledger, self.url, self.name = ledger, url, shown(url)
        self.is_local = path_of(url) is not None
        self.problem: str | None = None  # why the database is behind, while it is
        self.on_taken_over = lambda: None  # once all that the ledger held at first is saved
        self.synced_at, self.has_failed = -inf, False  # The first is by `time.monotonic`.
        self._outdone: deque[str] = deque(maxlen=1000)
        self._database, self._spool = Database(url), Spool(url)
        self._next, self._sending = _Round(), _Round()
        self._turn, self._wake = threading.Lock(), threading.Event()
        self._resumed = self._closed = False
        self._checkpoint_at = self._tidy_at = 0.0
        self._thread = threading.Thread(target=self._run, name="gar-ledger", daemon=True)
        with ledger.lock:
            rest = ledger.totals.less(totals_of(ledger.latest.values()))
            carried = ledger.carry(rest, name or token_hex(12), when or time.time())
            ledger.unsaved, ledger.pins.unsaved = {one.id: one for one in carried} | ledger.latest, {}
        self._taking_over = bool(name or ledger.unsaved)

    def start(self) -> None:
        """A failure that waiting will not mend is raised. Any other is a `problem`."""
        try:
            self._round()
        except Exception as error:
            if not may_pass(error):
                self.ledger.unsaved = self.ledger.pins.unsaved = None
                raise GarError(f"The ledger at {self.name} cannot be used: {cause_of(error)}.") from None
            self._fail(error)
        self._thread.start()

    async def synced(self, ids: Iterable[str] = (), names: Iterable[str] = (), age_s: float = inf) -> None:
        """Wait until all that is booked is safe, and these calls and pinned names are at hand.

        The totals are then at most `age_s` old. It takes `TIMEOUT_S` at most.
        """
        if self.problem:
            return self._set_aside()
        with self.ledger.lock:
            turn = self._next
            turn.ids.update(ids)
            turn.keys.update(map(digest, names))
            fresh = time.monotonic() - self.synced_at > age_s
            if not (fresh or turn.ids or turn.keys or self.ledger.unsaved or self.ledger.pins.unsaved):
                if not (self._sending.entries or self._sending.pins):
                    return
                turn = self._sending
        if self.is_local:  # A commit to SQLite takes less time than a hop to a thread and back.
            await asyncio.sleep(0)  # for the other requests of this turn of the loop
            return None if turn.done.done() else self.sync()
        self._wake.set()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await asyncio.wrap_future(turn.done)
        except TimeoutError:
            self._fail(TimeoutError(f"no answer in {TIMEOUT_S:g} s"))

    def sync(self) -> None:
        """One round, in this thread."""
        with self._turn:
            try:
                self._round()
            except Exception as error:  # Whatever it is, routing goes on.
                self._fail(error)

    def was_outdone(self, call_id: str) -> bool:
        """Whether another replica had taken this call's feedback first."""
        with self.ledger.lock:
            return call_id in self._outdone

    def close(self) -> None:
        if self._closed:
            return
        self._closed, self._checkpoint_at = True, 0.0
        self._wake.set()
        self._thread.join(2 * TIMEOUT_S)
        self._spool.retry_at = 0.0
        self._set_aside()
        if self.ledger.unsaved:
            _logger.error("The last %s calls could be saved nowhere.", f"{len(self.ledger.unsaved):,}")
        self._spool.close()

    def _run(self) -> None:
        closing, took = False, 0.0
        while not closing:
            woken = self._wake.wait(max(RETRY_S, 4 * took) if self.problem else POLL_S)
            self._wake.clear()
            closing, began = self._closed, time.thread_time()
            if woken or closing or time.monotonic() > self.synced_at + POLL_S / 2:
                self.sync()
            took = time.thread_time() - began  # Trying a long backlog must leave the processor to routing.
        with self._turn:
            self._database.close()

    def _round(self) -> None:
        ledger, database, began = self.ledger, self._database, time.monotonic()
        if not self._resumed:
            self._resume()
        if self.problem:  # A small write first, since what is waiting may be large.
            database.save((), {"probe": Pin("", time.time())})
        if began >= self._tidy_at:
            database.forget_pins(time.time() - KEPT_S)
            self._tidy_at = began + TIDY_S
        added = self._spool.forward(database)
        with ledger.lock:
            turn, self._next = self._next, _Round()
            turn.entries, turn.pins = self._take()
            self._sending, ours = turn, ledger.totals.copy()
            wanted = (turn.entries or self._closed or self._taking_over) and began >= self._checkpoint_at
            controllers = ledger.steering.checkpoint() if wanted and added == self._spool.added else None
        try:
            checkpoint = None if controllers is None else self._checkpoint(controllers, ours)
            if turn.entries or turn.pins or checkpoint:
                saved = database.save(turn.entries.values(), turn.pins, checkpoint)
            else:
                saved = Saved(database.totals(), [])
            found, pinned = database.find(turn.ids, turn.keys) if turn.ids or turn.keys else ([], {})
        except BaseException:
            with ledger.lock:
                self._put_back(turn.entries, turn.pins)
                turn.entries, turn.pins = {}, {}
            raise
        with ledger.lock:
            self._sending = _Round()
            self._outdone.extend(entry.id for entry in saved.outdone)
            for entry in (*found, *saved.outdone):
                if entry.id not in (ledger.unsaved or ()):
                    ledger.hold(entry)
            for key in pinned.keys() - (ledger.pins.unsaved or ()):
                ledger.pins.hold(key, pinned[key])
            if added == self._spool.added:  # Else the database has a part of ours that is not known.
                ledger.learn(saved.totals.less(ours))
            first, self.synced_at = self.synced_at < 0, began
            if first:
                ledger.steering.recall(ledger.totals, ledger.share)
        if self.problem:
            self.problem, self._spool.failing_since = None, inf
            _logger.warning("The ledger at %s is being written again, and has caught up.", self.name)
        turn.finish()
        if checkpoint and self._taking_over:
            self._taking_over = False
            self.on_taken_over()

    def _checkpoint(self, controllers: dict[str, Any], ours: Totals) -> str:
        """With the totals that they have been charged for, so that any later calls can be made up for."""
        as_of = Totals(ours.accounts).to_json() if controllers else None
        text = to_json({"controllers": controllers, "as_of": as_of}).decode()
        if len(text) > CHECKPOINT_BYTES and not self._closed:
            self._checkpoint_at = time.monotonic() + len(text) / (100 * CHECKPOINT_BYTES)
        return text

    def _resume(self) -> None:
        """Take up the stored controllers, and charge them for what was booked here before they were read."""
        ledger, stored = self.ledger, self._database.checkpoint() or {"controllers": {}, "as_of": None}
        totals = self._database.totals()
        with ledger.lock:
            fresh = ledger.steering.checkpoint()
            taken = ledger.steering.inherit(stored["controllers"])
            ledger.steering.follow(ledger.totals)
            for controller in ledger.steering.controllers:
                if controller.name not in taken:  # It has had those calls already.
                    controller.restore(fresh[controller.name]["state"])
            ledger.totals.add(Totals.from_json(stored["as_of"]) if taken else totals)
        self._resumed = True

    def _fail(self, error: Exception) -> None:
        first, self.has_failed = self.problem is None, True
        self.problem = text = f"The ledger at {self.name} cannot be written: {cause_of(error)}."
        self._set_aside(self._sending)
        text += f" Routing goes on, and requests wait in {self._spool.place} until it can be."
        self.problem = text
        if first:
            _logger.error("%s", text)
        for turn in (self._sending, self._next):
            turn.finish()
        self._next = _Round()

    def _set_aside(self, sending: _Round | None = None) -> None:
        """Keep what is unsaved on this machine's disk, where it outlives the process."""
        with self._spool.lock:
            if time.monotonic() >= self._spool.retry_at:
                with self.ledger.lock:
                    if sending is not None:
                        self._put_back(sending.entries, sending.pins)
                    entries, pins = self._take()
                    self._spool.added += bool(entries or pins)
                if not self._spool.add(entries.values(), pins):
                    self._put_back(entries, pins)
            self._fold()

    def _fold(self) -> None:
        """With no disk either, memory must not run out: the oldest calls keep only their sums."""
        with (ledger := self.ledger).lock:
            if ledger.unsaved is None or len(ledger.unsaved) <= MAX_UNSAVED:
                return
            unseen = [one for one in ledger.unsaved.values() if one.time > self._spool.failing_since]
            oldest = [one for one in unseen if not one.carried][: MAX_UNSAVED // 2]
            for entry in oldest:
                del ledger.unsaved[entry.id]
                ledger.latest.pop(entry.id, None)
            carried = ledger.carry(totals_of(oldest), token_hex(12), time.time())
            ledger.unsaved |= {one.id: one for one in carried}
            ledger.pins.unsaved = {}

    def _take(self) -> tuple[dict[str, Entry], dict[str, Pin]]:
        ledger = self.ledger
        entries, pins, ledger.unsaved, ledger.pins.unsaved = ledger.unsaved, ledger.pins.unsaved, {}, {}
        return entries or {}, pins or {}

    def _put_back(self, entries: dict[str, Entry], pins: dict[str, Pin]) -> None:
        with (ledger := self.ledger).lock:
            newer = self._take()
            ledger.unsaved, ledger.pins.unsaved = entries | newer[0], pins | newer[1]
