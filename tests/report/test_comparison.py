import re
import shutil
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from cli_support import DATA, pool, table

import gar
from gar.estimators import Predictor
from gar.frontier import cross_tuned
from gar.grid import FixedGrid
from gar.policies import Backtest, Price, built_in
from gar.router.fitting import cross_fit, folds, prepared

NASTY = "<script>alert(1)</script> $x^{$"
# `small` is as good as `large` on the easy half, and the model between them is worse than both.
ROUTABLE = {"small": (1, 0), NASTY: (0.3, 0), "large": (1, 1)}


def compare(scores, n=200, **options):
    return gar.compare(gar.read_log(table(scores, n)), pool(scores), **options)


@cache
def routable():
    return compare(ROUTABLE)


def test_the_saving_is_what_sending_the_easy_half_to_the_small_model_gives():
    result = routable()
    row = result.table.loc["Recommended"]
    assert (row["saving"], row["accuracy_change"]) == pytest.approx((0.5 * (1 - 1 / 4), 0))
    assert row["saving_low"] < row["saving"] < row["saving_high"]
    assert result.table.loc["Today", "carbon_g"] == pytest.approx(100 * 0.4 / 3.6e6 * 334)
    assert result.recommendation.headline == "Route with GAR-Price"
    labels = [policy.label for policy in built_in()]
    assert {*labels, "Largest", "Smallest", "Oracle-Feasible"} <= set(result.table.index)
    assert result.models["worth_using"].to_dict() == {"small": True, NASTY: False, "large": True}


def test_the_report_stands_alone_and_names_stay_text():
    page = routable().to_html()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|srcset|href)="([^"]*)', page))
    assert "37.5%" in page and "Never worth using" in page and routable().command in page


def test_a_small_model_that_beats_the_largest_is_as_good_as_routing():
    result = compare({"small": (0.9, 0.8), "large": (0.7, 0.5)})
    assert result.recommendation.headline == "Use one model: small in DE"
    assert "A single model is as good as routing" in result.summary()
    assert result.table.loc["Recommended", "saving"] == pytest.approx(0.5)
    assert not result.models.loc["large", "worth_using"]


def test_a_saving_that_only_the_folds_make_is_not_recommended():
    scores = {"small": (0.72, 0.72), "large": (0.9, 0.9)}
    log, models = gar.read_log(table(scores).drop(columns=["prompt", "dataset"])), pool(scores)
    result = gar.compare(log, models, keep=0.9)
    assert result.table.loc["GAR-Price", "saving_low"] > 0
    assert gar.fit(log, models, keep=0.9).route("any prompt")[0].name == "large"
    assert result.recommendation.headline == "Keep what you run today: large in DE"
    assert "chance differences between parts of the log" in result.summary()


def test_a_short_log_certifies_nothing_and_today_stays():
    result = compare({"small": (0.8, 0.2), "large": (0.9, 0.8)}, n=20)
    assert result.recommendation.headline == "Keep what you run today: large in DE"
    assert "Nothing can be certified" in result.summary() and "stay as they are" in result.summary()
    assert result.table.loc["GAR-Price", "setting"] == "not certified"


@pytest.mark.full
def test_a_baseline_below_the_target_gets_a_cost_and_no_saving():
    result = compare({"small": (1, 0), "large": (1, 1)}, baseline="small")
    assert "50.0% more carbon" in result.effect() and "50.0 points more accuracy" in result.effect()
    assert "today's model is below the target" in result.effect()
    page = result.to_html()
    assert "50.0% more</b>" in page and "50.0 points higher" in page and 'class="good"' not in page


@pytest.mark.full
def test_a_target_above_every_model_is_not_promised():
    result = compare({"small": (0.5, 0.2), "large": (0.7, 0.6)}, n=40, accuracy=0.99, window=None)
    assert result.recommendation.headline.startswith("The target cannot be promised: keep what you run")
    assert not result.recommendation.routed


def test_no_query_is_scored_by_a_setting_that_was_tuned_on_it(monkeypatch):
    log, choices = prepared(gar.read_log(table(ROUTABLE, 50)), pool(ROUTABLE), FixedGrid(), gar.GarSettings())
    backtest = cross_fit(log, choices, Predictor())
    fold = folds(backtest.log)

    def tune(part, policy):
        """A price that names the one fold that it did not see."""
        (unseen,) = set(fold) - set(fold[np.isin(log.queries.query_id, part.log.queries.query_id)])
        return policy.replace(price=unseen)

    monkeypatch.setattr(Backtest, "tune", tune)
    assert (cross_tuned(backtest, Price()).price == fold).all()


def test_bad_input_is_refused_before_any_fitting(monkeypatch):
    monkeypatch.setattr(Predictor, "fit", None)
    with pytest.raises(gar.GarError, match="Did you mean 'large'"):
        compare(ROUTABLE, baseline="larg")
    with pytest.raises(gar.GarError, match="No model of the pool runs in 'FR'"):
        compare(ROUTABLE, regions=["FR"])


@pytest.mark.full
def test_a_budget_that_cannot_be_met_says_so_and_needs_no_router():
    result = compare({"small": (1, 0), "large": (1, 1)}, n=40, budget_g=1e-6)
    assert result.recommendation.headline == "Use one model: small in DE"
    assert "cannot be met" in result.summary()


@pytest.mark.full
def test_a_model_that_is_too_slow_is_not_recommended_and_the_fast_one_has_a_use():
    scores = {"small": (1, 1), "large": (1, 1)}
    paced = pool(scores).with_models({"small": {"ms_per_token": 50}, "large": {"ms_per_token": 5}})
    result = gar.compare(gar.read_log(table(scores)), paced, latency_ms=1000)
    assert result.recommendation.headline == "Keep what you run today: large in DE"
    assert result.models["worth_using"].to_dict() == {"small": False, "large": True}


def test_the_decision_comes_before_any_table_and_fits_a_terminal():
    text = repr(routable())
    starts = [
        text.index(part) for part in ("\nSaving\n", "\nRisk\n", "To fit it: gar fit", "Oracle-Feasible")
    ]
    assert text.startswith("Recommendation: Route with GAR-Price.") and starts == sorted(starts)
    assert max(map(len, text.splitlines())) <= 80
    # Today, 1,000 answers of 100 tokens at 0.4 J a token and 334 g/kWh emit 3.71 g.
    assert "It falls by 37.5%, from 3.71 g to 2.32 g CO2e for 1,000 requests" in routable().summary()
    assert routable().readable().set_index("Policy").loc["Today", "mg CO2e"] == "3.71"


def test_what_is_not_known_is_said_and_never_shown_as_a_number():
    assert "the bill is not known" in routable().summary() and "Latency   Not known" in routable().summary()
    for shown in (repr(routable()), routable()._repr_html_(), routable().to_html()):
        assert not re.search(r"\b(nan|inf|None)\b|\de-\d\d\b", shown)
    assert "<script" not in routable()._repr_html_()


def changed(run=None, **fields):
    """`routable`, with other fields, or with other outcomes for its recommendation."""
    advice = replace(routable().recommendation, run=replace(routable().recommendation.run, **run or {}))
    return replace(routable(), recommendation=advice, **fields)


def test_the_risk_names_the_task_that_loses_most_and_the_answers_that_are_cut():
    hard = routable().recommendation.run.dataset == "hard"
    lost = hard & (hard.cumsum() <= 20)
    result = changed({"correct": 1.0 - lost, "cut": lost})
    assert '"hard" loses most, from 100.0% to 80.0% on its 100 queries' in result.summary()
    first_screen = result.to_html().partition("</header>")[0]
    assert "from 100.0% to 80.0%" in first_screen and "10.0% of final answers are cut" in first_screen


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "With 95% confidence, it keeps at least 95% of the best model's accuracy"),
        ({"today": "large"}, "95% of today's accuracy"),
        ({"confidence": 0.5}, "Accuracy is not promised. It aims at"),
        ({"price": None}, "Accuracy is not promised. The log cannot show"),
        (None, "Accuracy is not promised. It is only estimated"),
    ],
)
def test_only_a_certificate_that_holds_is_called_a_promise(fields, words):
    certificate = None if fields is None else replace(routable().certificate, **fields)
    assert words in changed(certificate=certificate).summary()


def test_a_known_volume_gives_a_year_s_saving():
    result = changed(settings=gar.GarSettings(budget_kg=50, volume=1e6))  # 12 x 1e6 x 37.5% x 3.71 mg
    assert "At 1,000,000 requests a month, it saves 16.7 kg CO2e" in result.summary()
    assert "Saves 16.7 kg CO₂e a year" in result.to_html()
    assert "Saves 1.39 kg CO₂e for a million requests" in routable().to_html()


def test_a_ceiling_that_conflicts_takes_the_promise_away():
    result = compare(ROUTABLE, budget_kg=2, volume=1e6)  # between the least, 0.93 kg, and the router's 2.32
    assert "The ceiling wins" in result.ceiling
    for shown in (result.summary(), result.to_html()):
        assert "Accuracy is not promised, since your carbon ceiling" in shown and "With 95%" not in shown
    assert "requests. The figures" in " ".join(result.to_html().split())


def test_no_router_is_said_to_hold_a_ceiling_that_is_out_of_reach():
    result = compare({"small": (1, 1), "large": (0.5, 0.5)}, n=60, budget_kg=0.01, volume=1e6)
    assert "No router can hold your carbon ceiling" in result.summary()
    assert "no router can hold it" in result.to_html().partition("</header>")[0]


def test_a_limit_that_is_often_broken_is_on_the_first_screen():
    first_screen = changed(table=routable().table.assign(violations=0.6)).to_html().partition("</header>")[0]
    assert "For 60.0% of requests, the pick is expected to break a limit" in first_screen


def test_a_manager_meets_no_policy_s_name():
    above = routable().to_html().partition("<details>")[0]
    assert "GAR-" not in above and "Route each request to the model that suits it" in above


@pytest.mark.full
def test_the_report_can_be_read_on_a_phone_and_asks_for_nothing(tmp_path):
    from playwright.sync_api import sync_playwright

    long = "organisation/" + "a_very_long_name" * 5
    example = gar.read_log(DATA / "example-log.csv"), gar.ModelPool.from_file(DATA / "example-pool.toml")
    results = gar.compare(*example), compare({long: (0.9, 0.8), "large": (0.7, 0.5)}, n=60), routable()
    smallest = "all => Math.min(...all.map(one => one.getBoundingClientRect().height))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for result, width in product(results, (360, 900)):
            result.save(path := tmp_path / "report.html")
            page, requests = browser.new_page(viewport={"width": width, "height": 640}), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            first = page.locator("#decision").bounding_box()
            assert first["y"] + first["height"] <= 640 and "GAR-" not in page.inner_text("body")
            assert page.locator("#chart .plot text").evaluate_all(smallest) >= 12
            page.emulate_media(media="print")
            assert "Oracle-Feasible" in page.inner_text("body")
            page.emulate_media(media="screen")
            for summary in page.locator("summary").all():
                summary.click()
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert NASTY in page.inner_text("#models")
