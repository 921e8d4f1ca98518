"""The progress file: the outcome of every call, on disk before the run goes on."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest, sha256
from pathlib import Path
from threading import Lock
from typing import Self

from gar._utils import GarError, write_atomically
from gar.traffic.collect.calls import Outcome

PRIVATE = 0o600
_TABLES = {"outcomes": "key TEXT PRIMARY KEY, outcome TEXT", "written": "sha256 TEXT PRIMARY KEY"}


class Store:
    """It lies beside the log `out`. SQLite's lock keeps a second run away, and ends with the process."""

    def __init__(self, out: Path) -> None:
        real = out.resolve()
        self.out, self.path, self._lock = out, real.with_name(f"{real.name}.progress"), Lock()

    def __enter__(self) -> Self:
        with self._failing():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(PRIVATE)
            self._db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
            try:
                self.outcomes = self._opened()
            except BaseException:
                self._db.close()
                raise
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            unused = not (self.outcomes or self._db.execute("SELECT * FROM written").fetchone())
            self._db.close()
            if unused:
                self.path.unlink(missing_ok=True)

    def save(self, key: str, outcome: Outcome) -> None:
        with self._lock, self._failing():
            self._db.execute("REPLACE INTO outcomes VALUES (?, ?)", (key, json.dumps(outcome._asdict())))
            self.outcomes[key] = outcome

    def check_log(self) -> None:
        """Refuse to replace anything but a log that was written from this file, and not changed since."""
        with self._failing():
            if not (self.out.exists() and self.out.stat().st_size):
                return
            with self.out.open("rb") as file:
                digest = file_digest(file, sha256).hexdigest()
            if not self._db.execute("SELECT * FROM written WHERE sha256 = ?", [digest]).fetchone():
                raise GarError(
                    f"{self.out} is not as gar collect wrote it. Move it away, or give another name."
                )

    def write_log(self, content: bytes) -> None:
        self.check_log()
        with self._failing():
            self._db.execute("REPLACE INTO written VALUES (?)", [sha256(content).hexdigest()])
            self.out.touch(PRIVATE)
        write_atomically(self.out, content)

    def _opened(self) -> dict[str, Outcome]:
        run = self._db.execute
        run("PRAGMA locking_mode = EXCLUSIVE")
        if {name for (name,) in run("SELECT tbl_name FROM sqlite_master")} - set(_TABLES):
            raise sqlite3.DatabaseError("it is another program's")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; END")
        for name, columns in _TABLES.items():
            run(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
        return {key: Outcome(**json.loads(text)) for key, text in run("SELECT * FROM outcomes")}

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GarError(f"Cannot write {error.filename or self.path}: {error.strerror}.") from error
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise GarError(f"Another run is collecting {self.out}. Wait for it, or stop it.") from None
            fix = "Mend that" if isinstance(error, sqlite3.OperationalError) else "Move it away"
            raise GarError(f"Cannot keep progress in {self.path}: {error}. {fix}, and run again.") from error
