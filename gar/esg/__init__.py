"""A company's sustainability report as router settings, with evidence.

findings = extract("report.pdf")
proposal = propose(findings, year=2027, baseline_kg=80)
proposal.confirm("budget").settings.save("settings.json")
"""

from gar.esg.budget import Budget
from gar.esg.extraction import EXTRACTORS, SENDING_NOTICE, default_extractor, extract
from gar.esg.findings import FIELDS, Finding, Findings
from gar.esg.pdf import MAX_MB, MAX_PAGES
from gar.esg.proposal import Change, Proposal, propose
from gar.esg.scoring import Score, score

__all__ = [
    "EXTRACTORS",
    "FIELDS",
    "MAX_MB",
    "MAX_PAGES",
    "SENDING_NOTICE",
    "Budget",
    "Change",
    "Finding",
    "Findings",
    "Proposal",
    "Score",
    "default_extractor",
    "extract",
    "propose",
    "score",
]
