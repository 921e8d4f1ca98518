"""`gar route`."""

import json
import sys
from operator import add
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gar
from gar._utils import GarError, carbon
from gar.cli import options
from gar.cli.console import progress, say, show, write, write_csv
from gar.cli.inputs import read_grids

if TYPE_CHECKING:
    from gar.data import Queries
    from gar.router import GARRouter

CHUNK = 20_000  # queries between two reports of progress


def route(
    router: Annotated[str, typer.Argument(metavar="ROUTER", help="A file that gar fit saved.")],
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="One prompt, or - to read it from a pipe.")
    ] = None,
    file: Annotated[
        str | None, typer.Option(metavar="QUERIES", help="A table with query_id and prompt. Prints CSV.")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="TAG", help="The dataset tag of queries that have none.")
    ] = None,
    allowed_regions: Annotated[
        list[str] | None, typer.Option(metavar="DE,FR", help="No query may go to any other region.")
    ] = None,
    allowed_models: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="No query may go to any other model.")
    ] = None,
    needs: Annotated[
        list[str] | None, typer.Option(metavar="images,tools", help="What the model must accept.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Room for the answer, in the context window.")
    ] = None,
    timestamp: Annotated[
        str | None, typer.Option(metavar="TIME", help="Of queries that have none, as 2024-06-01T12:00Z.")
    ] = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Of queries that have none. They may wait for a cleaner hour."),
    ] = None,
    grids: options.Grids = None,
    timezone: options.Timezone = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with --file, JSON Lines.")] = False,
) -> None:
    """Pick a model for a prompt, or for a file of them.

    For one prompt, it also says why. It calls no model, and does not change the router's file.
    With a deadline, or a column of them, it also says when to start.

    \b
    gar route router.gar "What is 48 plus 15?"
    gar route router.gar --file queries.csv > picks.csv
    gar route router.gar --file queries.csv --deadline 2030-06-02T08:00Z
    """
    if (prompt is None) == (file is None):
        raise GarError("Give either a prompt, in quotes, or --file QUERIES.")
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode(errors="replace")
    if prompt is not None and not prompt.strip():
        raise GarError("The prompt is empty. Give its text.")
    query = gar.Query(
        prompt=prompt,
        dataset=dataset,
        timestamp=timestamp,
        allowed_regions=allowed_regions and options.split(allowed_regions),
        allowed_models=allowed_models and options.split(allowed_models, "models"),
        needs=needs and options.split(needs, "needs"),
        max_tokens=max_tokens,
        deadline=deadline,
    )
    loaded = gar.load(router)
    if grid := read_grids(grids, timezone):
        loaded = loaded.replace(grid=grid)
        say(loaded.grid.describe(loaded.choices.regions))
    if file is None and as_json:
        why = loaded.explain(query)
        write(json.dumps(why.to_dict() | {"reason": why.summary}, indent=2) + "\n")
    elif file is None:
        show(loaded.explain(query))
    else:
        _route_file(loaded, _filled_in(gar.read_queries(file), gar.Queries.of(query), loaded), as_json)
    features = loaded.predictor.features
    unmet = dataset and features and dataset.casefold() not in map(str.casefold, features.tags_)
    if unmet and not getattr(loaded.dispatcher.screen, "tags", None):
        say(f"The router has not met the dataset {dataset!r}, or too seldom, and so goes by the text alone.")
    if loaded.certificate and not loaded.certificate.holds:
        say(loaded.certificate)


def _route_file(router: "GARRouter", queries: "Queries", as_json: bool) -> None:
    import numpy as np
    import pandas as pd

    from gar.policies.base import UNSERVED

    # Nothing is printed until all is routed, so that an error leaves no half of a table.
    parts, order = [], router.in_turn(queries)
    queries = queries if order is None else queries[order]
    with progress("Routing") as tell:
        for start in range(0, len(queries) or 1, CHUNK):
            parts.append(router.route_many(queries[start : start + CHUNK]))
            tell(len(parts), (len(queries) - 1) // CHUNK + 1)
    picks = pd.concat(parts) if order is None else pd.concat(parts).iloc[order.argsort()]
    if "start" in picks:
        picks["start"] = np.char.add(picks["start"].to_numpy("datetime64[s]").astype(str), "Z")
    if as_json:
        picks = picks.assign(params=picks["params"].map(json.loads)) if "params" in picks else picks
        write(picks.to_json(orient="records", lines=True, double_precision=15))
    else:
        write_csv(picks)
    if (saved_g := sum(part.attrs.get("waiting_saves_g", 0) for part in parts)) > 0:
        share = saved_g / (saved_g + picks["carbon_g"].sum())
        say(f"Waiting is forecast to save {carbon(saved_g)} CO2e, or {share:.0%}, against no waiting.")
    if violated := int(picks["violated"].sum()):
        say(f"{violated:,} of {len(picks):,} picks break a limit: see the column violated.")
    if unserved := int((picks["why_uncertified"] == UNSERVED).sum()):
        say(f"For {unserved:,} of them, no model can take the request: its length, images or tools bar all.")
    say(router.outlook)
    if router.certificate and router.certificate.holds:
        reasons = picks.loc[~picks["certified"], "why_uncertified"]
        for reason, count in reasons[reasons != UNSERVED].value_counts().items():
            say(f"{count:,} of {len(picks):,} picks are not certified: {reason}.")
        if queries.dataset is not None:
            say(router.certificate.drift(queries.dataset))


def _filled_in(queries: "Queries", flags: "Queries", router: "GARRouter") -> "Queries":
    """Flags fill the cells that the file leaves empty. A limit that both of them state must satisfy both."""
    import numpy as np
    import pandas as pd

    from gar.data import lies_in
    from gar.data.efforts import is_among

    def regions(*lists: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(r for r in router.choices.regions if all(lies_in(r, names) for names in lists))

    def models(*lists: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(model for model in router.pool.names if all(is_among(model, names) for names in lists))

    merged: dict[str, Any] = {"allowed_regions": regions, "allowed_models": models, "needs": add}
    for name in ("dataset", "timestamp", "deadline", "max_tokens", *merged):
        own, flag = getattr(queries, name), getattr(flags, name)
        if flag is None:
            continue
        filler = flag.repeat(len(queries))
        column = filler if own is None else np.where(pd.isna(own), filler, own)
        if own is not None and name in merged:
            both = {names: merged[name](names, flag[0]) for names in set(column)}
            for row, names in enumerate(column):
                if not both[names] and name != "needs":
                    raise GarError(
                        f"Query {row + 1} allows only {', '.join(names)}, and --{name.replace('_', '-')} has "
                        "none of them that this router uses. Widen one of the two."
                    )
                column[row] = both[names]
        setattr(queries, name, column)
    return queries
