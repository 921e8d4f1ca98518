"""One connection to a ledger's tables. Any entry may be saved any number of times, and counts once."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, Table, bindparam, delete, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError

from gar._utils import GarError
from gar.router.sessions import Pin
from gar.traffic.accounts import ESTIMATED, Entry, Totals
from gar.traffic.sql.connection import TIMEOUT_S, engine_for, path_of
from gar.traffic.sql.tables import VERSION, books, calls, metadata, pins

CHUNK = 900  # parameters in one statement, which any SQLite takes

_ANY_TEXT = "UTF8", "SQL_ASCII"

_READ = select(books.c.value).where(books.c.key == bindparam("name"))
_LOCK = _READ.with_for_update()
_WRITE = update(books).where(books.c.key == bindparam("name")).values(value=bindparam("json"))
_CALLS = select(calls).where(calls.c.id.in_(bindparam("keys"))).order_by(calls.c.id)
_LOCK_CALLS = _CALLS.with_for_update()
_DELETE = delete(calls).where(calls.c.id.in_(bindparam("keys")))
_PINS = select(pins).where(pins.c.key.in_(bindparam("keys")))


class Saved(NamedTuple):
    totals: Totals  # of all replicas
    outdone: list[Entry]  # the stored entries that stand in the place of some that were given


class Database:
    """For one thread at a time. It connects when it is used, and again after a failure."""

    def __init__(self, url: URL) -> None:
        self.url, self.path, self._engine = url, path_of(url), engine_for(url)
        self._connection: Connection | None = None
        self._parsed = "", Totals()  # the totals as they were last seen
        self._insert = str(insert(calls).compile(dialect=sqlite.dialect()))
        pin = (sqlite if self.path else postgresql).insert(pins)
        self._pin = pin.on_conflict_do_update(
            index_elements=["key"], set_=pin.excluded, where=pins.c.time < pin.excluded.time
        )

    def save(
        self, entries: Collection[Entry], pinned: Mapping[str, Pin], checkpoint: str | None = None
    ) -> Saved:
        """In one transaction. An entry of revision 0 is taken to be new, until the database objects."""
        with suppress(IntegrityError):
            return self._save(entries, [one.id for one in entries if one.revision], pinned, checkpoint)
        return self._save(entries, [one.id for one in entries], pinned, checkpoint)

    def totals(self) -> Totals:
        with self._transaction() as sql:
            return self._totals(sql.scalar(_READ, {"name": "totals"}))

    def checkpoint(self) -> Any:
        with self._transaction() as sql:
            return from_json(sql.scalar(_READ, {"name": "controllers"}))

    def find(self, ids: Collection[str], keys: Collection[str]) -> tuple[list[Entry], dict[str, Pin]]:
        with self._transaction() as sql:
            return list(map(Entry._make, _rows(sql, _CALLS, ids))), _pinned(_rows(sql, _PINS, keys))

    def some(self, most: int, after: tuple[str, str] = ("", "")) -> tuple[list[Entry], dict[str, Pin]]:
        """In the order of their keys, from the first that comes `after` these."""
        with self._transaction() as sql:
            entries, pinned = (
                sql.execute(select(table).where(table.c[0] > key).order_by(table.c[0]).limit(most)).all()
                for table, key in zip((calls, pins), after, strict=True)
            )
            return list(map(Entry._make, entries)), _pinned(pinned)

    def remove(self, entries: Collection[Entry], pinned: Mapping[str, Pin]) -> None:
        """Those that have not changed since `some` gave them."""
        with self._transaction(write=True) as sql:
            _remove(sql, calls, "revision", {one.id: one.revision for one in entries})
            _remove(sql, pins, "time", {key: pin.time for key, pin in pinned.items()})

    def forget_pins(self, before: float) -> None:
        with self._transaction(write=True) as sql:
            sql.execute(delete(pins).where(pins.c.time < before))

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):  # It may be broken.
                connection.close()

    def _save(
        self, entries: Collection[Entry], known: list[str], pinned: Mapping[str, Pin], checkpoint: str | None
    ) -> Saved:
        with self._transaction(write=True) as sql:
            stored = {row.id: Entry._make(row) for row in _rows(sql, _LOCK_CALLS, known)}
            new = [one for one in entries if one.id not in stored or one.supersedes(stored[one.id])]
            replaced, change = {one.id for one in new} & stored.keys(), Totals()
            for entry in new:
                change.count(entry, stored.get(entry.id))
            for some in _chunks(replaced):
                sql.execute(_DELETE, some)
            self._add(sql, new)
            if pinned:
                sql.execute(self._pin, [{"key": key, **pin._asdict()} for key, pin in sorted(pinned.items())])
            # Every replica waits for this one row, so it comes last.
            totals = self._totals(sql.scalar(_LOCK, {"name": "totals"})).copy()
            totals.add(change)
            values = {"totals": (text := to_json(totals.to_json()).decode()), "controllers": checkpoint}
            sql.execute(_WRITE, [{"name": name, "json": json} for name, json in values.items() if json])
        self._parsed = text, totals
        outdone = (stored[one.id] for one in entries if one.id in stored and one.id not in replaced)
        return Saved(totals, [one for one in outdone if one.status != ESTIMATED])

    def _add(self, sql: Connection, entries: list[Entry]) -> None:
        """Each the quickest way that its driver has. SQLAlchemy's own would take longer than the routing."""
        if entries and self.path:
            sql.exec_driver_sql(self._insert, entries)
        elif entries:
            rows = to_json([entry._asdict() for entry in entries], inf_nan_mode="null").decode()
            sql.exec_driver_sql(
                "INSERT INTO gar_calls SELECT * FROM json_populate_recordset(NULL::gar_calls, %s::json)",
                (rows,),
            )

    def _totals(self, text: str) -> Totals:
        if text != self._parsed[0]:
            self._parsed = text, Totals.from_json(from_json(text))
        return self._parsed[1]

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[Connection]:
        try:
            if (sql := self._connection) is None:
                sql = self._connection = self._engine.connect()
                self._prepare(sql)
            if write and self.path:  # SQLite has no lock on a row.
                sql.exec_driver_sql("BEGIN IMMEDIATE")
            yield sql
            sql.commit()
        except BaseException:
            self.close()
            raise

    def _prepare(self, sql: Connection) -> None:
        """Replicas may start at the same moment, so the tables are made under a lock."""
        if self.path:
            for statement in ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL", "BEGIN IMMEDIATE"):
                sql.exec_driver_sql(statement)
        else:  # A replica that hangs must not keep its lock on the totals.
            for name in ("lock_timeout", "idle_in_transaction_session_timeout"):
                sql.execute(select(func.set_config(name, f"{2 * TIMEOUT_S}s", False)))
            sql.execute(select(func.pg_advisory_xact_lock(int.from_bytes(b"gar"))))
            if (encoding := sql.scalar(select(func.current_setting("server_encoding")))) not in _ANY_TEXT:
                raise GarError(f"it is in {encoding}. Create it with ENCODING 'UTF8'.")
        metadata.create_all(sql)
        if (version := sql.scalar(_READ, {"name": "version"})) is None:
            first = {"version": VERSION, "totals": Totals().to_json(), "controllers": None}
            sql.execute(insert(books), [{"key": k, "value": to_json(v).decode()} for k, v in first.items()])
        elif int(version) > VERSION:
            raise GarError(f"it has format version {version}, from a newer GAR. Upgrade GAR.")
        sql.commit()


def _chunks(keys: Collection[str]) -> Iterator[dict[str, list[str]]]:
    ordered = sorted(keys)
    return ({"keys": ordered[start : start + CHUNK]} for start in range(0, len(ordered), CHUNK))


def _rows(sql: Connection, statement: Any, keys: Collection[str]) -> list[Any]:
    return [row for some in _chunks(keys) for row in sql.execute(statement, some)]


def _pinned(rows: Collection[Any]) -> dict[str, Pin]:
    return {key: Pin(*pin) for key, *pin in rows}


def _remove(sql: Connection, table: Table, stamp: str, stamps: Mapping[str, float]) -> None:
    if stamps:
        statement = delete(table).where(table.c[0] == bindparam("k"), table.c[stamp] == bindparam("s"))
        sql.execute(statement, [{"k": key, "s": value} for key, value in stamps.items()])
