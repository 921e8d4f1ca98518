"""`gar esg` and `gar esg-score`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gar._utils import split_list

Extractor = Annotated[
    str | None,
    typer.Option(
        metavar="rules|claude",
        help="rules is offline. claude sends pages to Anthropic: the default if ANTHROPIC_API_KEY is set.",
    ),
]
Model = Annotated[
    str | None, typer.Option(help="The Claude model to ask; else GAR_CLAUDE_MODEL, or GAR's choice.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Names = list[str] | None


def esg(
    report: Annotated[Path, typer.Argument(help="A sustainability report, as a PDF.")],
    as_json: AsJson = False,
    extractor: Extractor = None,
    model: Model = None,
    year: Annotated[int | None, typer.Option(help="The year to set a budget for.")] = None,
    baseline_kg: Annotated[
        float | None, typer.Option(help="The kg CO2e that you emit in a period, as gar footprint gives it.")
    ] = None,
    period: Annotated[
        str | None, typer.Option(metavar="day|week|month|quarter|year", help="That period; else month.")
    ] = None,
    baseline_g: Annotated[
        float | None, typer.Option(help="In place of --baseline-kg: your mean g CO2e for each request.")
    ] = None,
    growth: Annotated[
        float, typer.Option(help="Traffic in --year as a multiple of the base year's: 1.5 is 50% more.")
    ] = 1.0,
    baseline_pue: Annotated[
        float | None,
        typer.Option(help="The PUE that the baseline was counted at; else that of --settings or --pool."),
    ] = None,
    pool: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your pool, whose PUE the baseline was counted at.")
    ] = None,
    confirm: Annotated[
        Names, typer.Option(metavar="FIELD", help="Apply 'budget', or an unverified field. Can be repeated.")
    ] = None,
    reject: Annotated[
        Names, typer.Option(metavar="FIELD", help="Leave a field out. Can be repeated.")
    ] = None,
    settings: Annotated[
        Path | None, typer.Option(help="Start from this settings file, and keep the rest of it.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the settings here, for gar fit --settings.")
    ] = None,
) -> None:
    """Turn a sustainability report into router settings, with a page and a quote for each finding."""
    from gar._utils import GarError
    from gar.data import ModelPool
    from gar.esg import Findings, Proposal, extract, propose
    from gar.router import GarSettings

    base = GarSettings.load(settings) if settings else None
    models = ModelPool.from_file(pool) if pool else None

    def proposed(findings: Findings) -> Proposal:
        return propose(
            findings,
            base,
            year=year,
            baseline_kg=baseline_kg,
            period=period,
            baseline_g=baseline_g,
            growth=growth,
            baseline_pue=baseline_pue,
            pool=models,
        )

    # A slip in the options should cost no call to Claude, and no file.
    proposed(Findings()).reject(*_split(confirm), *_split(reject))
    if out and out.exists() and out.resolve() != (settings and settings.resolve()):
        try:
            GarSettings.load(out)
        except GarError:
            raise GarError(f"{out} exists, and is not a settings file. Give -o another name.") from None
    findings = extract(report, _announced(extractor), model=model)
    proposal = proposed(findings).confirm(*_split(confirm)).reject(*_split(reject))
    if out:
        proposal.settings.save(out)
    typer.echo(json.dumps(proposal.to_dict(), indent=2) if as_json else f"{findings}\n\n{proposal}")
    if any(change.risk == "high" and not change.applied for change in proposal.changes):
        typer.echo("To apply the budget, add --confirm budget.", err=True)
    elif "reduction_target_absolute" in findings and (year is None or not (baseline_kg or baseline_g)):
        typer.echo("For a budget, add --year, --pool and --baseline-kg: what you emit in a month.", err=True)
    if out:
        typer.echo(f"Saved {out}. Use it with: gar fit --settings {out}", err=True)


def esg_score(
    labels: Annotated[Path, typer.Argument(help="A JSON file of labels, in the same folder as its reports.")],
    extractor: Extractor = None,
    model: Model = None,
    as_json: AsJson = False,
) -> None:
    """Score an extractor against labelled reports."""
    from gar.esg import score

    result = score(labels, _announced(extractor), model=model)
    if as_json:
        typer.echo(json.dumps({"summary": result.summary(), "rows": result.rows}, indent=2))
        return
    for row in result.rows:
        if row["outcome"] in ("wrong", "missed"):
            typer.echo("{outcome:6} {file} {field}: gave {value}, labelled {label}".format(**row))
    typer.echo(result)


def _split(names: Names) -> list[str]:
    return split_list(*names or (), spaces=True)


def _announced(extractor: str | None) -> str:
    from gar.esg import SENDING_NOTICE, default_extractor

    chosen = (extractor or default_extractor()).lower()
    if chosen == default_extractor() == "claude":
        typer.echo(SENDING_NOTICE, err=True)
    return chosen
