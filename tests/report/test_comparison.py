import re
from functools import cache

import numpy as np
import pytest
from cli_support import pool, table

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
    assert result.recommendation.headline.startswith("The target cannot be promised")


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
