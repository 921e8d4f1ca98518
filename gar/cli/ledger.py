"""`gar copy-ledger`."""

from typing import Annotated

import typer

from gar.cli.console import say


def copy_ledger(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A ledger's file or URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="Another, which is made if it is new.")],
) -> None:
    """Add one ledger to another, as when you move from SQLite to PostgreSQL.

    No call counts twice, so run it again for what the old ledger has had since.

    \b
    gar copy-ledger ledger.db postgresql://gar@localhost/gar
    """
    from gar.traffic.sql import copying

    say(f"Copied. That ledger now has {copying.copy_ledger(source, target):,} requests.")
