"""A company's pledge: its evidence as tables, and a study's traffic under its ceilings."""

from dataclasses import replace

import pandas as pd

from gar import GARRouter, GarSettings, esg
from gar.esg.findings import show
from gar.policies import Result
from gar.router import coverage
from gar.router.fitting import Trial


def evidence(findings: esg.Findings) -> pd.DataFrame:
    values = [show(finding.value, name) for name, finding in findings.items()]
    return findings.to_frame().assign(value=values)[["value", "unit", "verified", "page", "quote"]]


def changes(proposal: esg.Proposal) -> pd.DataFrame:
    """The proposed changes that bear on routing."""
    risky = (change for change in proposal.changes if change.risk != "low")
    rows = [(c.name, show(c.old, c.name), show(c.new, c.name), c.risk, c.applied) for c in risky]
    return pd.DataFrame(rows, columns=["setting", "before", "proposed", "risk", "applied"])


def budgets_kg(budget: esg.Budget) -> dict[int, float]:
    """A month's budget in about six years, from the base year to the target. One of nothing is left out."""
    years = range(budget.base_year, budget.target_year + 1)
    shown = sorted({*years[:: max(len(years) // 5, 1)], years[-1]})
    return {year: kg for year in shown if (kg := replace(budget, year=year).budget_kg)}


def under_ceiling(trial: Trial, router: GARRouter, settings: GarSettings) -> Result:
    """The held-out queries, at the least carbon price that holds this ceiling on the training queries."""
    train, test = trial.train.workload(settings), trial.test.workload(settings)
    return coverage.under_ceiling(train, test, router.policy, settings)
