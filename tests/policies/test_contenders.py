import numpy as np
import pytest
from builders import NAMES, make_pool, make_router, random_queries, router_for

from gar.policies import Budget, Controller, Price
from gar.policies.caps import RegionCaps
from gar.policies.contenders import contenders
from gar.policies.controllers import GuardedPacer
from gar.policies.dispatch import FEW

GROUPS = np.array([0, 1, 0, 0, 1, 2])


def test_contenders_win_their_groups_between_their_prices_and_no_further():
    gain, cost = np.random.default_rng(0).random((2, 200, len(GROUPS)))

    def winners(row, price):
        values = gain[row] - price * cost[row]
        return [np.where(group == GROUPS, values, -np.inf).argmax() for group in range(3)]

    for row, (choices, gains, costs, low, high) in enumerate(contenders(gain, cost, GROUPS, 1.0, 0.0, True)):
        assert (gains, costs) == (gain[row, choices].tolist(), cost[row, choices].tolist())
        assert low < 1 < high
        for edge, inward in ((low, 1e-6), (high, -1e-6)):
            assert np.isinf(edge) or winners(row, edge + inward) == choices != winners(row, edge - inward)


@pytest.mark.parametrize("gains", [[1, 1, 0], [1, np.nan, 0], [-np.inf] * 3], ids=["tied", "NaN", "none"])
def test_no_contender_stands_for_a_group_with_no_clear_winner(gains):
    ((*_, low, high),) = contenders(np.array([gains], float), np.ones((1, 3)), "aab", 1.0, 1e-12, False)
    assert not low < 1 < high


@pytest.mark.parametrize(
    ("kind", "terms"), [(GuardedPacer, (9.0, 5, 0.05, 0.0)), (RegionCaps, ([1.0, 1.0], [0, 1] * 3))]
)
def test_a_subclass_that_steers_in_its_own_way_is_asked_about_every_request(kind, terms):
    class First(kind):
        def steer(self, values, costs, price):
            return [super().steer(values, costs, price)[0], *[-np.inf] * (len(values) - 1)]

    class Own(Budget, listed=False):
        def controllers(self, choices):
            return [First(*terms)]

    router = make_router(make_pool().placed("DE", "FR"))
    dispatcher = type(router.dispatcher)(Own(budget_g=9.0), router.choices)
    assert not dispatcher.decide(router.estimate(random_queries(2 * FEW))).choice.any()


@pytest.mark.parametrize("name", ["price", "primal-dual", "budget"])
@pytest.mark.parametrize("caps", [{}, {"FR": 0.3}], ids=["free", "capped"])
def test_a_batch_leaves_the_accounts_that_single_requests_do(name, caps):
    prices = {
        model: {"usd_per_m_input": usd, "usd_per_m_output": usd}
        for model, usd in zip(NAMES, (1, 9, 4), strict=True)
    }
    pool, queries = make_pool().placed("DE", "FR", "PL").with_models(prices), random_queries(150)
    one, many = (router_for(name, pool, max_cost=0.7, region_caps=caps) for _ in range(2))
    assert [one.decide(query).choice for query in queries] == [d.choice for d in many.decide_many(queries)]
    assert one.dispatcher.state() == many.dispatcher.state()


def test_a_controller_that_bars_in_place_is_obeyed_among_tied_choices():
    class NotFirstRegion(Controller):
        name = "not-first"

        def steer(self, values, costs, price):
            values[::3] = [-np.inf] * 3
            return values

    class Own(Price, listed=False):
        def controllers(self, choices):
            return [NotFirstRegion()]

    router = make_router(make_pool().placed("FR", "DE", "PL"))  # at a price of 0, regions tie
    picks = type(router.dispatcher)(Own(price=0.0), router.choices).decide(router.estimate(random_queries(9)))
    assert (picks.choice % 3 == 1).all()
