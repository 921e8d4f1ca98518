"""From what a user types for `--state` to a connection."""

import os
import re
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, OperationalError

from gar._utils import GarError, StrPath, require

TIMEOUT_S = 2  # for PostgreSQL to answer, or to grant a lock
_POSTGRES = {  # Without these, a database that vanishes would hold its caller for minutes.
    "connect_timeout": TIMEOUT_S,
    "tcp_user_timeout": 5000 * TIMEOUT_S,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "application_name": "gar",
    "client_encoding": "utf8",
}
_LASTING = "password", "does not exist", "pg_hba.conf"  # PostgreSQL's refusals, which have no code
# Nothing, as from an unset variable; a URL, also a mistyped one; or libpq's settings.
_NO_PATH = re.compile(r"^\s*$|://|^\s*(postgres|sqlite)[\w+]*:|(^|\s)(host|dbname|user|password)\s*=", re.I)
_WHERE = "host", "hostaddr", "port", "dbname", "database", "service", "options"


def url_of(state: StrPath) -> URL:
    """A ledger's URL. A plain path is an SQLite file.

    >>> shown(url_of("postgres://gar:secret@db/books?password=secret"))
    'postgresql://gar@db/books'
    """
    if not _NO_PATH.search(str(state)):
        return _file(state)
    try:
        url = make_url(str(state).strip())
    except (ArgumentError, ValueError):
        url = URL.create("")
    kind = url.get_backend_name().lower()
    if kind in ("postgres", "postgresql") and "@" not in f"{url.host}{url.database}":
        return url.set(drivername="postgresql+psycopg")
    if kind == "sqlite" and url.database and not url.host and url.database != ":memory:":
        return _file(url.database)
    raise GarError(  # It may hold a password, so it is not repeated.
        "The ledger's URL cannot be used. Write it as sqlite:///ledger.db or "
        "postgresql://USER@HOST/DATABASE, with any password in PGPASSWORD."
    )


def _file(path: StrPath) -> URL:
    return URL.create("sqlite", database=str(Path(path).expanduser().resolve()))


def path_of(url: URL) -> Path | None:
    """The file of an SQLite ledger."""
    return Path(url.database or "") if url.drivername == "sqlite" else None


def shown(url: URL) -> str:
    """For messages: with no password."""
    bare = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    return str(path_of(url) or bare.render_as_string())


def address_of(url: URL) -> str:
    """All that says which database this is."""
    if path_of(url):
        return shown(url)
    named = (url.query.get(key) or os.getenv(f"PG{key.upper()}") for key in _WHERE)
    return str([shown(url), *named])


def cause_of(error: Exception) -> str:
    """In the driver's own words, with no statement."""
    cause = getattr(error, "orig", None) or getattr(error, "strerror", None) or error
    return str(cause).strip().partition("\n")[0].rstrip(".")


def may_pass(error: Exception) -> bool:
    """Whether it may be an outage or a full disk, and is no mistake in the URL or a damaged file."""
    return isinstance(error, OperationalError | OSError) and not any(w in cause_of(error) for w in _LASTING)


def engine_for(url: URL, **options: Any) -> Engine:
    """It connects when it is first used."""
    if path_of(url):
        settings: dict[str, Any] = {"check_same_thread": False, "timeout": TIMEOUT_S}
    else:
        require("psycopg", "serve")
        settings = {name: value for name, value in _POSTGRES.items() if name not in url.query}
    return create_engine(url, connect_args=settings, poolclass=NullPool, hide_parameters=True, **options)
