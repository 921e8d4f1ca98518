"""`gar serve`: the HTTP service."""

from pathlib import Path
from typing import Annotated

import typer


def serve(
    router: Annotated[
        Path | None,
        typer.Option(help="A router from gar fit. Without one, only the grid and ESG are served."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="The address to bind. Any but loopback needs a bearer token in GAR_TOKEN.")
    ] = "127.0.0.1",
    state: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|URL",
            help="The ledger: a file, sqlite:///FILE, or for replicas postgresql://USER@HOST/DATABASE. "
            "By default ROUTER.state, for a trial or a router with a budget, caps or a limit on the bill.",
        ),
    ] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Decide and record, and change no request.")
    ] = False,
    share: Annotated[
        float | None, typer.Option(metavar="0.05", help="Route only this share of the sessions.")
    ] = None,
    live_grid: Annotated[
        bool,
        typer.Option(
            "--live-grid/--saved-grid", help="Route on the live grid, or on the router's own figures."
        ),
    ] = True,
    extractor: Annotated[
        str | None,
        typer.Option(
            metavar="rules|claude",
            help="For uploads. The default is claude if ANTHROPIC_API_KEY is set. rules bars Claude.",
        ),
    ] = None,
) -> None:
    """Serve routing, feedback, metrics, the live grid and ESG extraction over HTTP.

    When the router's file changes, the service takes the new router and keeps its accounts.
    """
    from gar._utils import require

    require("gar.service.server", "serve").run(
        router, host, port, extractor, live_grid, state=state, shadow=shadow, share=share
    )
