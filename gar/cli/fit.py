"""`gar fit`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import gar
from gar.cli import options
from gar.cli.console import progress, say, say_in_prose
from gar.cli.inputs import check_output, read_grids
from gar.report.tasks import task_table

CASCADES = (
    "It cascades through router.run, gar serve and LiteLLM, which see the answers. "
    "gar route gives the best single call, which is certified too."
)


def fit(
    log: options.Log,
    pool: options.Pool,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="ROUTER", help="The file to save it in.")],
    settings: options.Settings = None,
    grids: options.Grids = None,
    timezone: options.Timezone = None,
    **flags: Any,
) -> None:
    """Fit a router on a log, and save it.

    By default, it emits the least carbon that keeps 95% of the best model's accuracy, with 95% confidence.
    With --keep-of today, the promise is against what you run today. --budget-kg adds a ceiling on a month's
    carbon. With --budget-g, it is as accurate as that budget for each request allows. With --policy cascade,
    it may also cap an answer and call a second model.
    The word none unsets a setting.

    \b
    gar fit runs.csv --pool pool.toml -o router.gar --keep 0.97 --latency-ms 4000
    """
    check_output(out, log, pool, settings, flags.get("baseline"), *grids or ())
    chosen = gar.GarSettings.of(settings, **options.given(flags))
    with progress("Fitting") as tell:
        models, grid = gar.ModelPool.from_file(pool), read_grids(grids, timezone)
        router = gar.fit(gar.read_log(log), models, chosen, grid=grid, progress=tell)
        router.save(out)
    certificate = router.certificate
    say_in_prose(*router.notes, *router.pool.sources(), router.grid.describe(router.choices.regions))
    say(certificate and task_table(certificate.tasks, certificate.certified_tasks, certificate.kept_of))
    say_in_prose(certificate, router.policy.alone is not router.policy and CASCADES)
    say(f"Saved {router.policy.label} in {out}. Try: {shlex.join(['gar', 'route', str(out), 'a prompt'])}")
