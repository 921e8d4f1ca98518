import numpy as np
import pytest
from builders import make_backtest, noisy_backtest, tuned

from gar.policies import Budget, PrimalDual


@pytest.mark.parametrize("budget", [0.23, 0.5])
def test_a_tuned_budget_holds_on_new_traffic_and_matches_primal_dual(budget):
    policy = tuned(noisy_backtest(2000)[0], policy="budget", B=budget)
    future, chance = noisy_backtest(5000, 1)
    run, rival = future.replay(policy), future.replay(PrimalDual(budget_g=budget))
    assert run.carbon_g.mean() <= budget and run.windows_over(budget, 100) <= 0.05
    assert chance[range(5000), run.choice].mean() >= chance[range(5000), rival.choice].mean() - 0.01


def test_a_yearly_budget_is_within_half_a_point_of_hindsight():
    policy = tuned(noisy_backtest(1000)[0], policy="budget", B=0.4, W=None)
    backtest = noisy_backtest(10_000, 1)[0]
    run, hindsight = backtest.replay(policy), Budget(budget_g=0.4).at_fixed_price(backtest)[1]
    assert run.carbon_g.mean() == pytest.approx(0.4, rel=0.01)
    assert run.correct.mean() >= hindsight.correct.mean() - 0.005


def test_an_impossible_budget_is_said_to_be_and_gets_the_least_carbon():
    backtest = noisy_backtest(200)[0]
    policy = tuned(backtest, policy="budget", B=0.01)
    assert "cannot be met" in policy.notes[0]
    assert set(backtest.replay(policy).model) == {"small"}


def test_a_budget_can_be_met_where_the_models_cost_nearly_the_same():
    p = [[0.1, 0.1, 0.9]] * 2000
    backtest = make_backtest(p, [1, 1.02, 1.06], p)
    policy = Budget(budget_g=1.02, window=None).fit(backtest)
    assert not policy.notes and backtest.replay(policy).carbon_g.mean() <= 1.02 * 1.01


@pytest.mark.parametrize("kind", [Budget, PrimalDual])
def test_a_budget_below_the_least_carbon_is_said_to_be_out_of_reach(kind):
    backtest = make_backtest(np.ones((50, 3)), np.tile([1.0, 2.0, 4.0], (50, 1)))
    assert "allow is 1.00 g a request" in backtest.tune(kind(budget_g=0.9)).notes[0]
    assert "cannot be met" not in " ".join(backtest.tune(kind(budget_g=1.5)).notes)
