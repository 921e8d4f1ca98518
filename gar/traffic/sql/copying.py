"""Adding one ledger to another, as from SQLite to PostgreSQL."""

from contextlib import closing

from pydantic_core import to_json
from sqlalchemy.exc import SQLAlchemyError

from gar._utils import GarError, StrPath
from gar.traffic.sql.connection import cause_of, path_of, shown, url_of
from gar.traffic.sql.database import Database
from gar.traffic.sql.spool import PORTION


def copy_ledger(source: StrPath, target: StrPath) -> int:
    """Gives the requests that the target then has. Copying again adds only what is new."""
    urls = url_of(source), url_of(target)
    if (path := path_of(urls[0])) and not path.is_file():
        raise GarError(f"There is no ledger at {path}.")
    with closing(Database(urls[0])) as old, closing(Database(urls[1])) as new:
        try:
            checkpoint, empty = old.checkpoint(), not new.totals().accounts
            after = "", ""
            while any(found := old.some(PORTION, after)):
                new.save(*found)
                after = found[0][-1].id if found[0] else after[0], next(reversed(found[1]), after[1])
            if checkpoint and empty:  # Else the target's own controllers are charged for what has come.
                new.save((), {}, to_json(checkpoint).decode())
            return new.totals().of().requests
        except (SQLAlchemyError, GarError) as error:
            raise GarError(f"Cannot copy {shown(urls[0])} to {shown(urls[1])}: {cause_of(error)}.") from None
