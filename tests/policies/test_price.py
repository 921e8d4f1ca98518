import numpy as np
import pytest
from builders import make_pool, make_world, noisy_backtest, tuned
from scipy.stats import binom

import gar
from gar.policies import Price
from gar.policies.dispatch import at_rest
from gar.policies.path import picks_by_price
from gar.policies.safeguards import Safeguards
from gar.policies.search import TESTED, certify

WORLDS = {
    "plain": {},
    "no tags": {"tags": False},
    "fractional": {"fractional": True},
    "largest is not best": {"skill": (0.3, 1.5, 0.9)},
    "two near the top": {"skill": (0.0, 1.2, 1.25)},
}


def misses(world, n, repeats, **target):
    """How often the tuned policy's true accuracy is below the true target, and how often it was certified."""
    future, chance = noisy_backtest(20_000, 10_000, **world)
    aim, missed, certified = target.get("accuracy") or target["keep"] * chance.mean(axis=0).max(), 0, 0
    for seed in range(repeats):
        policy = tuned(noisy_backtest(n, seed, **world)[0], **target)
        missed += chance[np.arange(len(chance)), future.replay(policy).choice].mean() < aim
        certified += policy.certificate.holds
    return missed, certified


@pytest.mark.parametrize("world", ["plain", "fractional", "largest is not best", "two near the top"])
def test_the_promise_is_rarely_missed(world):
    missed, certified = misses(WORLDS[world], 200, 40, keep=0.9)
    assert missed <= binom.ppf(0.99, 40, 0.05)
    assert certified >= 20


def test_an_absolute_target_is_rarely_missed_and_no_margin_misses_often():
    assert misses({}, 200, 30, accuracy=0.65)[0] <= binom.ppf(0.99, 30, 0.05)
    assert 7 <= misses({}, 200, 30, accuracy=0.65, confidence=0.5)[0] <= 23


@pytest.mark.full
@pytest.mark.parametrize("world", [*WORLDS.values(), {"prompts": False}], ids=[*WORLDS, "no prompts"])
def test_the_final_fitted_router_rarely_misses_with_or_without_tags(world):
    future, chance = make_world(3000, 9999, **world)
    aim, missed, certified, repeats = 0.9 * chance.mean(axis=0).max(), np.zeros(2), 0, 60
    for seed in range(repeats):
        router = gar.fit(make_world(200, seed, **world)[0], make_pool(), keep=0.9, latency_estimator=None)
        certified += router.certificate.holds
        for i, queries in enumerate([future.queries, future.queries.replace(dataset=None)]):
            picked = router.route_many(queries)["model"].map(future.models.index)
            missed[i] += chance[np.arange(3000), picked].mean() < aim
    assert missed.max() <= binom.ppf(0.99, repeats, 0.05)
    assert certified >= repeats / 2


def test_a_looser_promise_gets_a_higher_price():
    backtest = noisy_backtest(2000)[0]
    options = [{"keep": 0.95}, {"keep": 0.9}, {"keep": 0.9, "confidence": 0.5}]
    first, second, third = (certify(Price(**one), backtest).certificate.price for one in options)
    assert first < second < third


def test_the_search_stops_at_the_first_failure_though_a_higher_price_would_pass():
    backtest = noisy_backtest(300)[0]
    backtest.log.correct[:], backtest.prediction.p[:] = [1, 0, 1], [0.5, 0.7, 0.9]
    assert set(backtest.replay(tuned(backtest)).model) == {"large"}


def test_the_price_has_to_hold_for_requests_with_no_tag_too():
    backtest = noisy_backtest(1000)[0]
    blind = backtest.replace(bare=backtest.prediction._replace(p=np.tile([0.6, 0.62, 0.66], (1000, 1))))
    assert certify(Price(), blind).certificate.price < certify(Price(), backtest).certificate.price


def test_too_few_queries_certify_nothing_and_the_stated_number_more_would_do():
    backtest = noisy_backtest(25, noise=0)[0]
    policy = tuned(backtest)
    certificate = policy.certificate
    assert not certificate.holds and f"{certificate.more_queries:,} more" in str(certificate)
    assert set(backtest.replay(policy).model) == {certificate.best_model}
    copies = -(-(25 + certificate.more_queries) // 25)
    assert certify(Price(), backtest[np.tile(np.arange(25), copies)]).certificate.holds


def test_an_unreachable_target_goes_to_the_most_accurate_model_not_the_largest():
    backtest = noisy_backtest(500, skill=(0, 1.5, 0.5))[0]
    policy = tuned(backtest, accuracy=0.99)
    assert (policy.certificate.price, policy.certificate.more_queries) == (None, None)
    assert set(backtest.replay(policy).model) == {"medium"}


@pytest.mark.parametrize("clean", [20, 1, 0])
def test_a_small_model_on_a_very_clean_grid_does_not_spoil_the_saving(clean):
    def saving(intensity):
        grid = {"DE": 400, "FR": intensity}
        backtest = noisy_backtest(3000, pool=make_pool(("FR", "DE", "DE")), grid=grid)[0]
        run = backtest.replay(tuned(backtest, keep=0.9))
        return 1 - run.carbon_g.mean() / backtest.carbon_g[:, 2].mean()

    assert saving(clean) >= saving(400) - 0.03


def test_a_target_within_the_noise_of_a_short_log_is_not_called_hopeless():
    backtest = noisy_backtest(30)[0]
    best = backtest.log.correct.mean(axis=0).max()
    assert "too short to tell" in tuned(backtest, accuracy=best + 0.01).certificate.remedy
    assert "unlikely to help" in tuned(noisy_backtest(3000)[0], accuracy=0.95).certificate.remedy


@pytest.mark.parametrize("guarded", [False, True])
def test_the_picks_along_the_prices_are_those_of_an_offer_at_each(guarded):
    backtest = noisy_backtest(300)[0]
    policy, e = Price(safeguards=Safeguards.of(backtest) if guarded else None), backtest.estimates
    along = [picks for (picks,) in picks_by_price(policy, e, [e], TESTED)]
    each = [at_rest((one := policy.replace(price=price)).offer(e), one, e) for price in TESTED]
    assert np.array_equal(e.choices.model[along], e.choices.model[each])
    assert len(np.unique(along, axis=0)) > 20
