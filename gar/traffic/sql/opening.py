"""Opening a ledger, and moving an older release's state file into it."""

import logging
import os
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from gar._utils import GarError, StrPath, read_bytes
from gar.traffic.entries import Meter
from gar.traffic.ledger import Ledger
from gar.traffic.sql.connection import path_of, url_of
from gar.traffic.sql.state_file import replay
from gar.traffic.sql.store import Store

MAX_MB = 500  # of a state file
WAIT_S = 20  # for another worker to open it
_SQLITE = b"SQLite format 3\0"

_logger = logging.getLogger("gar.traffic")


def open_store(ledger: Ledger, meter: Meter, state: StrPath, beside: Path | None = None) -> Store:
    """The store at a path or URL. With a URL, a state file that lies `beside` the router is moved into it."""
    url = url_of(state)
    if path := path_of(url):
        _check_writable(path)
    files = [path, beside if "://" in str(state) else None]
    old = next((one for one in files if one and (_is_old(one) or _named(one, "migrating").exists())), None)
    with ExitStack() as stack:
        if guarded := old or path:
            _lock(stack, guarded)
        if old and _is_old(source := old if _is_old(old) else _named(old, "migrating")):
            content, when = read_bytes(source, MAX_MB), source.stat().st_mtime
            with ledger.lock:
                replay(content, str(old), when, ledger, meter)
            moving = source.replace(_named(old, "migrating"))  # From here, a crash only means a second try.
            store = Store(ledger, url, f"carried-{sha256(content).hexdigest()[:16]}", when)
            store.on_taken_over = lambda: _retire(moving, _named(old, "old"))
        else:
            store = Store(ledger, url)
        store.start()
    return store


def _check_writable(path: Path) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    needed = [path.parent, *[path] * os.path.exists(path)]
    if os.path.isdir(path) or not (path.parent.is_dir() and all(os.access(one, os.W_OK) for one in needed)):
        raise GarError(f"Cannot write {path}. Name another place for the ledger with --state.")


def _lock(stack: ExitStack, path: Path) -> None:
    """Older releases hold this lock for as long as they run."""
    try:
        stack.enter_context(FileLock(_named(path, "lock"), timeout=WAIT_S))
    except Timeout:
        raise GarError(f"{path} is in use by an older release of GAR. Stop that one first.") from None
    except OSError:  # A full disk, which the store will report.
        pass


def _is_old(path: Path) -> bool:
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(len(_SQLITE)) not in (_SQLITE, b"")
    return False


def _named(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _retire(moving: Path, kept: Path) -> None:
    with suppress(OSError):
        moving.replace(kept)
        _logger.warning("The accounts of the state file are now in the ledger. The file is kept as %s.", kept)
