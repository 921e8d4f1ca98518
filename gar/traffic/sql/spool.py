"""Where entries wait while their ledger cannot be written: an SQLite file of the same tables."""

import os
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from gar.router.sessions import Pin, digest
from gar.traffic.accounts import Entry
from gar.traffic.sql.connection import address_of, cause_of, url_of
from gar.traffic.sql.database import Database

PORTION = 2000  # entries in one transaction
RETRY_S = 5.0
LOOK_S = 1.0  # how often to look for what another process has left


class Spool:
    """All of a user's processes on one ledger share it, so any of them forwards what a killed one left."""

    def __init__(self, ledger: URL, kind: str = "calls") -> None:
        folder = Path(os.getenv("GAR_SPOOL_DIR") or user_state_path("gar")).expanduser()
        self.path = folder / f"spool-{kind}-{digest(address_of(ledger))[:16]}.db"
        self.lock = threading.RLock()
        self.added = 0  # how many times this process has set entries aside
        self.place, self.failing_since, self.retry_at = str(self.path), float("inf"), 0.0
        self._database = Database(url_of(self.path))
        self._forwarded, self._look_at = 0, 0.0

    def add(self, entries: Collection[Entry], pins: Mapping[str, Pin]) -> bool:
        """False if this disk cannot take them either."""
        try:
            if entries or pins:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self.lock:
                    self._database.save(entries, pins)
        except (SQLAlchemyError, OSError) as error:
            self.place = f"memory ({self.path} cannot be written either: {cause_of(error)})"
            self.failing_since = min(self.failing_since, time.time())
            self.retry_at = time.monotonic() + RETRY_S
            return False
        self.place, self.failing_since = str(self.path), float("inf")
        return True

    def forward(self, ledger: Database) -> int:
        """Move what is waiting to the ledger. Gives what `added` was when it began."""
        added, now = self.added, time.monotonic()
        more = added != self._forwarded or now >= self._look_at
        while more:
            entries, pins = self.some(PORTION)
            if more := bool(entries or pins):
                ledger.save(entries, pins)
                more = self.remove(entries, pins) and PORTION in (len(entries), len(pins))
        if now >= self._look_at:
            self._look_at = now + LOOK_S
        self._forwarded = added
        return added

    def some(self, most: int) -> tuple[list[Entry], dict[str, Pin]]:
        with self.lock, suppress(SQLAlchemyError):  # A broken spool must not hold up the ledger.
            if os.path.exists(self.path):
                return self._database.some(most)
        return [], {}

    def remove(self, entries: Collection[Entry], pins: Mapping[str, Pin]) -> bool:
        with self.lock, suppress(SQLAlchemyError):
            if (entries or pins) and os.path.exists(self.path):
                self._database.remove(entries, pins)
            return True
        return False

    def close(self) -> None:
        with self.lock:
            self._database.close()
