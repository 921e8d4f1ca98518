import json
import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gar import GarError, GarSettings
from gar.esg import Budget, Finding, Findings, propose

TARGET = {"reduction_target_pct": 50, "reduction_target_year": 2030, "reduction_base_year": 2020}
INTENSITY = {"intensity_target_pct": 50, "intensity_target_year": 2030, "intensity_base_year": 2020}


def report(unverified=(), **values):
    return Findings(
        Finding(k, v, 1, "<b>quote</b>", "doubtful" * (k in unverified)) for k, v in values.items()
    )


@pytest.mark.parametrize(
    ("values", "inputs", "budget_g"),
    [
        (TARGET, {"year": 2026}, 1.4),
        (TARGET, {"year": 2026, "growth": 2}, 0.7),
        (TARGET, {"year": 2026, "growth": 0.1}, 2),
        (TARGET, {"year": 2015}, 2),
        (TARGET, {"year": 2040}, 1),
        (TARGET | {"renewable_electricity_pct": 100}, {"year": 2026}, 1.4),
        (INTENSITY, {"year": 2026, "growth": 2}, 1.4),
        (TARGET | {"pue": 1.25}, {"year": 2026}, 1.75),
        (TARGET | {"pue": 1.25}, {"year": 2026, "baseline_pue": 1.25}, 1.4),
        (TARGET | {"pue": 1.25}, {"year": 2021}, 2),
        (TARGET | {"pue": 1.2}, {"year": 2026, "base": GarSettings(pue=1.5)}, 1.12),
    ],
)
def test_budgets_solved_by_hand(values, inputs, budget_g):
    proposal = propose(report(**values), baseline_g=2, **inputs)
    assert proposal.confirm("budget").settings.ceiling_g == pytest.approx(budget_g)
    assert f" {budget_g:g} g a request" in " ".join(proposal.notes)


@pytest.mark.parametrize(
    ("values", "inputs", "budget_kg"),
    [
        (TARGET, {}, 70),
        (TARGET, {"growth": 2}, 70),
        (TARGET | {"pue": 1.25}, {}, 87.5),
        (INTENSITY, {"growth": 1.2}, 84),
        (INTENSITY, {"growth": 2}, 100),
    ],
)
def test_kilograms_give_a_ceiling_beside_the_target(values, inputs, budget_kg):
    base = GarSettings(keep=0.9, ceiling_g=3)
    proposal = propose(report(**values), base, year=2026, baseline_kg=100, **inputs)
    settings = proposal.select(change.name for change in proposal.changes).settings
    assert (settings.policy, settings.keep, settings.period, settings.ceiling_g) == (
        "price",
        0.9,
        "month",
        None,
    )
    assert settings.budget_kg == pytest.approx(budget_kg)
    assert f" {budget_kg:g} kg a month" in " ".join(proposal.notes)


def test_an_earlier_pledges_budget_is_pointed_out():
    base = GarSettings(policy="budget", budget_g=1.4)
    assert "spends up to" in " ".join(propose(report(**TARGET), base, year=2026, baseline_kg=9).notes)


@given(
    st.floats(0, 99),
    st.integers(2000, 2060),
    st.floats(0.01, 100),
    st.booleans(),
    st.floats(1, 3),
    st.floats(1, 3),
)
def test_a_budget_is_within_the_baseline_and_never_rises_with_time(cut, year, growth, absolute, old_pue, pue):
    now, later = (
        Budget(cut, 2020, 2030, y, 2.0, growth, absolute, old_pue, pue).budget_g for y in (year, year + 1)
    )
    assert 0 < later <= now <= min(2.0, 2.0 * pue / old_pue)


def test_risk_classes_decide_what_is_applied():
    findings = report(["scope3_tco2e"], company="Acme", scope3_tco2e=9, pue=1.25, **TARGET)
    proposal = propose(findings, year=2026, baseline_g=2)
    assert proposal.settings == GarSettings(pue=1.25, disclosures={"company": "Acme"})
    confirmed = proposal.confirm("budget", "scope3_tco2e").settings
    assert (confirmed.policy, confirmed.budget_g, confirmed.ceiling_g) == ("price", None, 1.75)
    assert confirmed.disclosures == {"company": "Acme", "scope3_tco2e": 9, **TARGET}
    assert proposal.settings.ceiling_g is None


def test_the_budget_follows_the_tick_on_pue():
    proposal = propose(report(["pue"], pue=1.25, **TARGET), year=2026, baseline_g=2)
    assert proposal.select(["budget_g"]).settings.ceiling_g == 1.4
    assert proposal.select(["reduction_target_pct", "pue"]).settings.ceiling_g == 1.75
    assert proposal.select([]).settings == GarSettings()


def test_the_rest_of_the_users_settings_are_kept():
    base = GarSettings(latency_ms=900, regions=("FR",), pue=1.5, disclosures={"team": "a", "scope1_tco2e": 5})
    proposal = propose(report(company="Acme", pue=1.2), base)
    assert proposal.settings == base.replace(pue=1.2, disclosures={"team": "a", "company": "Acme"})
    assert (proposal.changes[-1].old, proposal.changes[-1].new) == (1.5, 1.2)


@pytest.mark.parametrize(
    ("values", "year", "reason"),
    [
        ({}, 2026, "no reduction target"),
        (TARGET, None, "needs the year"),
        (
            {"reduction_target_pct": 50, "reduction_target_year": 2030},
            2026,
            "reduction_base_year was not found",
        ),
        (TARGET | {"reduction_base_year": 2030}, 2026, "not after its base year"),
        (TARGET | {"reduction_target_pct": 100}, 2030, "leaves no carbon"),
    ],
)
def test_no_budget_says_why(values, year, reason):
    proposal = propose(report(**values), year=year, baseline_g=2)
    assert reason in proposal.notes[0]
    with pytest.raises(GarError, match=reason):
        proposal.confirm("budget")


@pytest.mark.parametrize(
    "bad",
    [
        {"year": 27},
        {"year": 2026.5},
        {"baseline_g": 0},
        {"growth": -1},
        {"growth": "2"},
        {"baseline_kg": -1},
        {"period": "moon"},
    ],
)
def test_bad_inputs_are_named(bad):
    with pytest.raises(GarError, match=f"^{next(iter(bad))} is"):
        propose(report(), **bad)


def test_a_proposal_crosses_processes_and_shows_as_text():
    proposal = propose(report(company="<script>", pue=1.2, **TARGET), year=2026, baseline_g=2).confirm(
        "budget"
    )
    assert pickle.loads(pickle.dumps(proposal)).to_dict() == json.loads(json.dumps(proposal.to_dict()))
    for shown in (proposal._repr_html_(), proposal.findings._repr_html_()):
        assert "&lt;script&gt;" in shown
        assert "<b>" not in shown
    assert proposal.findings.to_frame().loc["pue", "risk"] == "medium"
    assert propose(report()).to_frame().empty


def test_importing_loads_no_router_and_no_pdf_library():
    heavy = "{'gar.router.router', 'sklearn', 'pandas', 'anthropic', 'pypdf', 'pypdfium2'}"
    subprocess.run(
        [sys.executable, "-c", f"import gar.esg, sys; assert not {heavy} & set(sys.modules)"], check=True
    )
