"""`gar compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gar
from gar.cli import options
from gar.cli.console import progress, say, say_in_prose, show, width, write_csv
from gar.cli.inputs import check_output, read_grids
from gar.report.tasks import task_table

REPORT = "report.html"


def compare(
    log: options.Log,
    pool: options.Pool,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help=f"Write {REPORT} into this folder.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every figure and interval, as CSV.")] = False,
    settings: options.Settings = None,
    grids: options.Grids = None,
    timezone: options.Timezone = None,
    **flags: Any,
) -> None:
    """Compare every policy and baseline on a log.

    It recommends a router, or a single model where that is as good. Then it gives the saving, the risk,
    the command that fits it, and the full table. --policy names the router to recommend.
    No query is scored by a router that was fitted or tuned on it.

    \b
    gar compare runs.csv --pool pool.toml --out report
    """
    if out:
        check_output(out / REPORT, log, pool, settings, flags.get("baseline"), *grids or ())
    chosen = gar.GarSettings.of(settings, **options.given(flags))
    inputs = [log, "--pool", pool, *(word for file in grids or () for word in ("--grid", file))]
    inputs += ["--timezone", timezone] if timezone else []
    with progress("Comparing") as tell:
        models, grid = gar.ModelPool.from_file(pool), read_grids(grids, timezone)
        result = gar.compare(gar.read_log(log), models, chosen, grid=grid, progress=tell, inputs=inputs)
        if out:
            result.save(out / REPORT)
    if as_csv:
        write_csv(result.table.reset_index())
        say(result.summary(width()), "\n" + task_table(*result.by_task()))
    else:
        show(result.text(width()))
    say("\nWhat these figures rest on:")
    say_in_prose(*result.assumptions, result.certificate, lead="- ")
    say(out and f"\nThe report is in {out / REPORT}.")
