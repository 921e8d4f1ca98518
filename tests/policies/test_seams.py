"""The mask of choices, the parameters on a choice, and the list of controllers."""

from dataclasses import dataclass

import numpy as np
import pytest
from builders import POLICY_OPTIONS, make_log, make_pool, make_router, query, random_queries, router_for
from serving_support import crash

import gar
from gar import GarError
from gar.policies import Budget
from gar.policies.controllers import GuardedPacer
from gar.traffic import Traffic

EVERYWHERE = make_pool().placed("DE", "FR")


@pytest.mark.parametrize("name", POLICY_OPTIONS)
@pytest.mark.parametrize("caps", [{}, {"FR": 0.1}], ids=["free", "capped"])
def test_a_request_gets_only_a_choice_of_its_mask(name, caps):
    rng, router = np.random.default_rng(0), router_for(name, EVERYWHERE, L=300, region_caps=caps)
    masks = rng.random((200, 6)) < 0.3
    masks[np.arange(200), rng.integers(6, size=200)] = True
    decisions = router.decide_many(random_queries(200), available=masks)
    assert all(mask[decision.choice] for mask, decision in zip(masks, decisions, strict=True))


def test_a_mask_and_allowed_regions_both_hold_and_an_empty_one_counts_nothing():
    router, only = router_for("budget", EVERYWHERE), np.array([0, 1, 1, 0, 0, 1], dtype=bool)
    for mask in (np.arange(6) == 1, [True]):
        with pytest.raises(GarError, match="available"):
            router.decide(query(allowed_regions=["DE"]), available=mask)
    assert router.dispatcher.ticket == 0
    decision = router.decide(query(allowed_regions=["DE"]), available=only)
    assert (decision.model.name, decision.model.region) == ("medium", "DE")
    assert "available" in router.explain(decision).candidates[5].reason


def test_losing_a_clean_region_costs_carbon_and_not_accuracy():
    router = make_router(EVERYWHERE, policy="price", price=0.1)
    assert router.decide(query()).model.name == "large"
    decision = router.decide(query(), available=np.arange(6) != 5)
    assert (decision.model.name, decision.model.region) == ("large", "DE")


def test_one_model_is_two_choices_by_its_params(tmp_path):
    entries = {
        "small": 'params = { reasoning_effort = "low" }',
        "medium": "",
        "large": "params = { seed = 1 }",
    }
    (tmp_path / "pool.toml").write_text(
        "".join(
            f'[[model]]\nname = "{n}"\nlike = "llama-3.1-8b"\nregions = "DE"\n{p}\n'
            for n, p in entries.items()
        )
    )
    gar.fit(make_log(40), gar.ModelPool.from_file(tmp_path / "pool.toml")).save(tmp_path / "r.gar")
    router = gar.load(tmp_path / "r.gar")
    decisions = router.decide_many(["a cat"] * 3, available=np.eye(3, dtype=bool))
    assert [one.params for one in decisions] == [{"reasoning_effort": "low"}, {}, {"seed": 1}]
    assert router.explain(decisions[2]).to_dict()["params"] == {"seed": 1}


def test_two_budgets_and_a_cap_each_keep_their_own_state(tmp_path):
    class Burst(GuardedPacer):
        name = "burst"

    @dataclass(frozen=True, kw_only=True)
    class Both(Budget):
        def controllers(self, choices):
            return [*super().controllers(choices), Burst(self.budget_g, 5, self.price, 0.0)]

    def started():
        router = make_router(EVERYWHERE, policy=Both(budget_g=0.3, window=None), region_caps={"FR": 0.2})
        return Traffic(router, tmp_path / "state")

    first = started()
    decisions = first.route_many([query()] * 200)
    assert np.convolve([one.carbon_g for one in decisions], np.ones(5), "valid").max() <= 5 * 0.3 + 0.1
    first.settle(decisions[-1].id, 500)
    state = first.router.dispatcher.state()
    assert list(state) == ["caps", "pacer", "burst"] and state["burst"]["spent"] == state["pacer"]["spent"]
    crash(first)
    with started() as second:
        assert second.router.dispatcher.state() == state
