"""The rules for the paper's claims, and the page that sets the studies side by side."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gar._utils import GarError
from gar.policies.choices import Estimates
from workbench import claims, headline, tables
from workbench.claims import FAILS, HOLDS, IN_PART, UNTESTABLE, Finding
from workbench.hindsight import least_carbon

ROOT = Path(__file__).parents[2]


class OneRegion:
    region, caps = np.zeros(3, dtype=int), [1.0]


def estimates(p, carbon_g, **more):
    return Estimates(OneRegion(), np.array(p), np.zeros(np.shape(p)), np.array(carbon_g, dtype=float), **more)


def test_regret_is_the_carbon_that_hindsight_would_spare():
    # The dear model adds 0.4 on the first query and 0.1 on the second, for 8 g more on either.
    e = estimates([[0.5, 0.9], [0.5, 0.6]], [[2, 10], [2, 10]])
    assert claims.regret_g(e, np.array([0, 1])) == pytest.approx(8 - 8 / 4, abs=1e-3)
    for best in ([0, 0], [1, 0], [1, 1]):
        assert claims.regret_g(e, np.array(best)) == pytest.approx(0, abs=1e-3)
    barred = e.replace(allowed=np.array([[True, False], [True, True]]))
    assert claims.regret_g(barred, np.array([0, 1])) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("unit_g", [1e-4, 1, 100])
def test_regret_agrees_with_the_linear_programme(unit_g):
    rng = np.random.default_rng(0)
    e, picks = estimates(rng.random((50, 3)), unit_g * rng.random((50, 3))), rng.integers(3, size=50)
    p, carbon_g = (values[np.arange(50), picks] for values in (e.p, e.carbon_g))
    best_g = (least_carbon(e, p.mean()) * e.carbon_g).sum()
    assert claims.regret_g(e, picks) == pytest.approx(carbon_g.sum() - best_g, rel=1e-4)


def around(name, values, reach):
    values = pd.Series(values)
    return pd.DataFrame({name: values, f"{name}_low": values - reach, f"{name}_high": values + reach})


@pytest.mark.parametrize(("best", "verdict"), [(0.74, HOLDS), (0.5, HOLDS), (0.3, IN_PART), (0.24, FAILS)])
def test_the_saving_is_that_of_the_best_policy(best, verdict):
    finding = claims.judge_saving(around("saving", {"A": 0.01, "B": best}, 0.02), unrouted=0.9)
    assert finding.verdict == verdict and "by B; 90% with no router" in finding.measured


def test_a_budget_holds_in_part_if_only_the_whole_run_keeps_it():
    runs = [(0.05, 0.9), (0.4, 1.04), (0.4, 1.06)]
    assert [claims.judge_budget(*run).verdict for run in runs] == [HOLDS, IN_PART, FAILS]


def test_the_better_step_size_decides_on_regret():
    found = [claims.judge_regret(pd.Series({"a": 1.0, "b": power})) for power in (0.5, 0.8, 0.95)]
    assert [one.verdict for one in found] == [HOLDS, IN_PART, FAILS]
    assert found[0].measured == "1.00 with a; 0.50 with b"


def test_the_worst_run_decides_on_latency():
    def verdict(in_time, unflagged):
        return claims.judge_latency(around("in_time", [1, in_time], 0.01).assign(unflagged=unflagged)).verdict

    assert [verdict(0.945, 0.945), verdict(0.9, 0.96), verdict(0.9, 0.9)] == [HOLDS, IN_PART, FAILS]


def test_a_stand_in_must_be_worse_by_more_than_the_noise():
    pairs = [(1.2, 1.3), (1.2, 1.05), (0.8, 1.05)]
    found = [claims.judge_prediction(around("ratio", pair, 0.1)).verdict for pair in pairs]
    assert found == [HOLDS, IN_PART, FAILS]


def test_the_time_is_read_from_the_benchmark_s_page(tmp_path):
    page = tmp_path / "performance.md"
    for cells, finding in {
        "20 (215 µs) | 22": Finding("215 µs", HOLDS),
        "90 µs | 3 (1,400 µs)": Finding("1,400 µs", FAILS),
    }.items():
        page.write_text(f"| `route(query)` | 5,000 µs |\n| `route(text)`, all in | {cells} |\n", "utf-8")
        assert claims.judge_speed(page) == finding
    page.write_text("| `route(text)` | quick |\n")
    with pytest.raises(GarError, match="performance.md has no table row"):
        claims.judge_speed(page)


def test_the_front_page_joins_the_real_studies_verdicts(tmp_path):
    for study, saving in {"demo": HOLDS, "zeroeval": FAILS, "confidence": FAILS}.items():
        findings = dict.fromkeys(claims.CLAIMS[:-1], Finding("-3%", HOLDS))
        findings[claims.SAVING] = Finding("1%", saving)
        findings[claims.LATENCY] = Finding("No latencies", UNTESTABLE)
        findings[claims.REGRET] = Finding("1", HOLDS if study == "zeroeval" else FAILS)
        (tmp_path / study / "tables").mkdir(parents=True)
        saved = tables.to_csv(claims.to_frame(findings).reset_index())
        (tmp_path / study / headline.VERDICTS).write_text(saved, "utf-8")
    head, _, *rows = (
        line[2:-2].split(" | ") for line in headline.page(tmp_path).splitlines() if "| " in line
    )
    assert head[-2:] == ["zeroeval", "confidence"] and len(rows) == len(claims.CLAIMS)
    assert [row[1].lower() for row in rows[:-1]] == [FAILS, HOLDS, IN_PART, UNTESTABLE, HOLDS]
    assert rows[1][-1] == "Holds: -3%"


def test_leads_are_pooled_by_their_geometric_mean():
    leads = pd.DataFrame({"mean": [1.0, 4.0]}, pd.Index(["a", "a"], name="against"))
    pooled = headline.pooled(leads.assign(mean_low=leads["mean"] / 2, mean_high=leads["mean"] * 2)).loc["a"]
    assert pooled.tolist() == pytest.approx([2, 2 / 2**0.5**0.5, 2 * 2**0.5**0.5])


def test_the_saved_front_page_is_what_the_saved_reports_give():
    saved = (ROOT / "reports/README.md").read_text(encoding="utf-8")
    assert saved == headline.page(ROOT / "reports"), "Write it again with: python -m workbench.headline"
