"""`gar collect`."""

import shlex
import signal
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from gar._utils import GarError
from gar.cli import options
from gar.cli.console import progress, say
from gar.cli.inputs import check_output


def collect(
    traffic: Annotated[str, typer.Argument(metavar="TRAFFIC", help="A gateway's log, with the prompts.")],
    pool: options.Pool,
    base_url: Annotated[
        str, typer.Option(metavar="URL", help="An OpenAI-compatible endpoint, as http://localhost:4000/v1.")
    ],
    sample: Annotated[int, typer.Option(metavar="N", help="How many requests to replay on each model.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="LOG", help="As .csv, .jsonl or .parquet.")],
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="It grades the answers that have no reference.")
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="POOL=SENT", help="The endpoint's name for a model. Repeat for each."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Spend without asking.")] = False,
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most calls in flight.")] = 4,
    rpm: Annotated[float | None, typer.Option(metavar="N", help="The most requests a minute.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for an answer.")] = 600,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Repeat the failed calls.")] = False,
    retry_lost: Annotated[
        bool, typer.Option("--retry-lost", help="Ask again for missing scores. It may pay twice.")
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed draws another sample.")] = 0,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of the traffic's times that have no offset. Else UTC.")
    ] = None,
) -> None:
    """Replay real requests on every model, to get a log to fit on.

    It states the likely cost, and asks before it spends. After a stop, the same command goes on, and pays for
    no call twice. The key is read from GAR_API_KEY, or else OPENAI_API_KEY.

    \b
    gar collect spend.csv --pool pool.toml --base-url http://localhost:4000/v1 \\
        --sample 500 --judge gpt-4o -o runs.jsonl
    """
    from gar.data import ModelPool
    from gar.data.gateways import read_traffic
    from gar.traffic.collect import collecting

    check_output(out, traffic, pool)
    models, sent_as = (
        ModelPool.from_file(pool),
        dict(map(_pair, options.split(names, "names") if names else ())),
    )
    # The bar would draw over the question, so it starts with the first call and ends with the next message.
    drawn = ExitStack()
    bar = cache(lambda: drawn.enter_context(progress("Collecting")))

    def tell(message: str) -> None:
        drawn.close()
        say(message)

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        log = collecting.collect(
            read_traffic(traffic, timezone),
            models,
            base_url=base_url,
            sample=sample,
            out=out,
            judge=judge,
            names=sent_as,
            yes=yes,
            concurrency=concurrency,
            rpm=rpm,
            timeout_s=timeout,
            retry_failed=retry_failed,
            retry_lost=retry_lost,
            seed=seed,
            say=tell,
            progress=lambda done, total: bar()(done, total),
        )
    except KeyboardInterrupt:
        tell(f"Stopped. {collecting.RESUME}")
        raise typer.Exit(130) from None
    finally:
        drawn.close()
        signal.signal(signal.SIGTERM, before)
    following = shlex.join(["gar", "compare", str(out), "--pool", pool])
    say(f"Saved {len(log):,} queries on {len(log.models)} models in {out}. Try: {following}")


def _pair(item: str) -> tuple[str, str]:
    ours, _, theirs = map(str.strip, item.partition("="))
    if not theirs:
        raise GarError(f"--name has {item!r}. Write the pool's name, =, and the endpoint's name for it.")
    return ours, theirs
