"""`gar footprint`."""

from pathlib import Path
from typing import Annotated

import typer

import gar
from gar.cli import options
from gar.cli.console import say, show, write_csv
from gar.cli.inputs import check_output, read_grids


def footprint(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="LiteLLM's or Langfuse's log, a table of requests, a folder of these, or a ledger's URL.",
        ),
    ],
    pool: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Your models and regions, as TOML. Else they are looked up."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="team,model", help="Any columns, nested fields, month or day.  [default: model]"
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")] = False,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Write the CSV and a report's page here."),
    ] = None,
    region: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where neither the log nor the pool tells.  [default: us-east-1]"),
    ] = None,
    grids: options.Grids = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="Of months, and of a table's or grid's times with no offset. Else UTC."
        ),
    ] = None,
    own: Annotated[
        list[str] | None,
        typer.Option(metavar="MODELS", help="Those on your own hardware, as 'llama*,qwen3-8b'."),
    ] = None,
    hosted: Annotated[
        list[str] | None,
        typer.Option(metavar="MODELS", help="Those on someone else's, whatever their names say."),
    ] = None,
) -> None:
    """Add up the energy, carbon and dollars of real traffic.

    It needs no scores and no router. Energy and carbon are modelled from each request's tokens.

    \b
    gar footprint spend-logs.csv --by team --out report
    """
    from gar.traffic.footprint import display, result

    for name in (result.CSV, result.PAGE) if out else ():
        check_output(Path(out or "") / name, None if "://" in source else source, pool, *grids or ())
    grid = read_grids(grids, timezone) if grids else None
    found = gar.footprint(
        source,
        pool,
        by or "model",
        grid,
        region=region,
        timezone=timezone,
        own=own or (),
        hosted=hosted or (),
    )
    if out:
        found.save(out)
    say(*found.method, *found.notes, " ")
    if as_csv:
        write_csv(found.table)
        say(display.summary(found))
    else:
        show(display.text(found))
    say(out and f"\nThe report is in {out / result.PAGE}, and the table in {out / result.CSV}.")
