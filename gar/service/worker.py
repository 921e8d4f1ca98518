"""Reading one report. This runs in a process of its own, and loads nothing of the web stack."""

from typing import Any

from gar.esg import SENDING_NOTICE, Findings, Proposal, extract, propose


def proposal_for(findings: Findings, options: dict[str, Any]) -> Proposal:
    names = "year", "baseline_kg", "period", "baseline_g", "growth", "baseline_pue"
    return propose(findings, **{name: options[name] for name in names})


def read_report(pdf: bytes, extractor: str, options: dict[str, Any]) -> dict[str, Any]:
    """The document that `gar esg --json` prints."""
    proposal = proposal_for(extract(pdf, extractor, name="The upload"), options)
    document = proposal.confirm(*options["confirm"]).reject(*options["reject"]).to_dict()
    return document | {"notice": SENDING_NOTICE if extractor == "claude" else None}
