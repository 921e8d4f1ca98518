from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from builders import make_backtest, make_router, noisy_backtest, query, random_queries

from gar.policies import Budget, Price, PrimalDual
from gar.policies.caps import RegionCaps


def traffic(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    p = np.sort(rng.random((n, 3)), axis=1)
    return make_backtest(p, rng.lognormal(0, 0.3, (n, 1)) * [0.1, 0.2, 0.8], p)


def test_equation_9_holds_along_a_whole_replay():
    run, price = traffic(300).replay(PrimalDual(budget_g=0.3, window=20, eta=0.05)), 0.0
    for t in range(300):
        assert run.price[t] == pytest.approx(price, abs=1e-9)
        price = max(0, price + 0.05 * (run.carbon_g[max(0, t - 19) : t + 1].mean() / 0.3 - 1))


@pytest.mark.parametrize("policy", [PrimalDual, Budget])
def test_lambda_stays_bounded_under_an_impossible_budget_and_recovers(policy):
    p = [[0.1, 0.2, 0.9]] * 3000 + [[0.6, 0.7, 0.9]] * 1500
    carbon = [[0.1, 0.2, 0.8]] * 3000 + [[0.001, 0.002, 0.008]] * 1500
    run = make_backtest(p, carbon, p).replay(policy(budget_g=0.1, tau=0.5))
    assert run.price[2999] == run.price[1500] <= 100
    assert run.price[-1] < 0.01


@pytest.mark.parametrize("budget", [0.15, 0.3, 0.5])
def test_a_yearly_budget_is_spent_within_one_per_cent(budget):
    policy = Budget(budget_g=budget, window=None).fit(traffic(1000, seed=1))
    assert traffic().replay(policy).carbon_g.mean() == pytest.approx(budget, rel=0.01)


def test_a_yearly_budget_pays_back_what_a_wrong_first_price_cost():
    run = traffic(6000).replay(Budget(budget_g=0.15, window=None, price=0.05))
    assert run.carbon_g.mean() == pytest.approx(0.15, rel=0.01)


def test_with_exact_estimates_the_guard_keeps_every_window_within_the_budget():
    run = traffic().replay(Budget(budget_g=0.3, window=50))
    assert np.convolve(run.carbon_g, np.ones(50) / 50, "valid").max() <= 0.3 * 1.05
    assert 0.2 < run.carbon_g.mean() <= 0.3


def test_a_request_in_flight_counts_at_its_estimate_until_its_feedback():
    router = make_router(policy="budget", B=10.0)
    first, second = router.decide(query()), router.decide(query())
    assert router.dispatcher.pacers[0].spent * 10 == pytest.approx(1.6)
    assert router.feedback(second.receipt, 300) == pytest.approx(2.4)
    assert router.dispatcher.pacers[0].spent * 10 == pytest.approx(3.2)
    router.feedback(first.receipt, 0)
    assert router.dispatcher.pacers[0].spent * 10 == pytest.approx(2.4)


@pytest.mark.parametrize(
    ("policy", "window", "in_flight"),
    [
        ("budget", 100, 0),
        ("budget", 20, 32),
        ("budget", None, 32),
        ("primal-dual", 100, 0),
        ("primal-dual", 1, 0),
        ("primal-dual", 20, 32),
    ],
)
def test_feedback_holds_the_budget_when_answers_are_twice_as_long_as_expected(policy, window, in_flight):
    router, waiting, grams = make_router(policy=policy, B=0.35, W=window), [], []
    for q in random_queries(1500):
        waiting.append((router.decide(q).receipt, 2 * q.estimated_tokens))
        if len(waiting) > in_flight:
            grams.append(router.feedback(*waiting.pop(0)))
    assert np.mean(grams) <= 0.35 * 1.05


def test_feedback_after_a_restart_settles_a_request_from_before_it():
    old, new = (make_router(policy="budget", B=10.0) for _ in range(2))
    receipt = old.decide(query()).receipt
    new.dispatcher.restore(old.dispatcher.state())
    old.feedback(receipt, 500), new.feedback(receipt, 500)
    assert new.dispatcher.state() == old.dispatcher.state()
    assert new.dispatcher.pacers[0].spent == pytest.approx(0.4)


def test_the_accounts_are_exact_under_threads():
    router = make_router(policy="budget", B=0.3)
    with ThreadPoolExecutor(8) as threads:
        grams = list(
            threads.map(lambda q: router.feedback(router.decide(q).receipt, 70), random_queries(400))
        )
    assert router.dispatcher.pacers[0].count == 400
    assert router.dispatcher.pacers[0].spent * 0.3 == pytest.approx(sum(grams))


def test_a_steer_from_a_mixin_is_not_passed_over_in_a_batch():
    class NoFirst:
        def steer(self, values, *rest):
            return [-np.inf, *super().steer(values, *rest)[1:]]

    class Mixed(NoFirst, RegionCaps):
        pass

    class Barring(Price, listed=False):
        def controllers(self, choices):
            return [Mixed([1.0], [0] * len(choices))]

    backtest = noisy_backtest(200)[0]
    assert 0 in backtest.replay(Price(price=50.0)).choice
    assert 0 not in backtest.replay(Barring(price=50.0)).choice
