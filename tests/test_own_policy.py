"""A policy is one class, and works wherever ours do."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from builders import make_backtest, make_log, make_pool, make_router, noisy_backtest, pick, query
from pydantic import Field

import gar
from gar import GarError, GARRouter, GarSettings
from gar.cli import main
from gar.policies import LEARNT, POLICIES, Budget, Option, Policy, Price, built_in
from gar.policies.search import TESTED
from gar.report.style import look
from gar.traffic import Traffic

LOG, POOL = make_log(400), make_pool()


@pytest.fixture
def Brisk():
    @dataclass(frozen=True, kw_only=True)
    class Brisk(Price):
        label = "Brisk"
        per_second: float = 0.1

        def gain(self, e):
            return e.p - self.per_second * e.latency_ms / 1000

    return Brisk


def test_ours_are_registered_as_anyones_are():
    names = ["gar", "fixed", "epsilon", "target", "primal-dual", "price", "budget", "cascade"]
    assert [kind.name for kind in built_in()] == names


def test_its_unset_price_is_certified_for_its_own_rule(Brisk):
    backtest = noisy_backtest(2000)[0]
    brisk, plain = backtest.tune(Brisk(keep=0.9, per_second=0.03)), backtest.tune(Price(keep=0.9))
    assert type(brisk) is Brisk and brisk.price == brisk.certificate.price in TESTED
    assert brisk.price < plain.price  # waiting already takes some of the accuracy that there is to spend
    assert brisk.certificate.accuracy == backtest.replay(brisk).correct.mean() >= brisk.certificate.target


def test_what_is_set_is_kept(Brisk):
    router = gar.fit(LOG, POOL, policy=Brisk(price=0.2, per_second=0.3), latency_ms=9000)
    assert router.policy == Brisk(price=0.2, per_second=0.3, latency_ms=9000) and router.certificate is None
    assert noisy_backtest(500)[0].tune(Budget(budget_g=0.4, headroom=0.33)).headroom == 0.33


def test_a_rule_that_cannot_be_certified_gives_way_to_the_most_accurate_model(Brisk):
    router = gar.fit(LOG, POOL, policy=Brisk(per_second=100))
    assert not router.certificate.holds and set(router.route_many(LOG.queries)["model"]) == {"large"}
    assert router.explain("a cat").summary.startswith("Brisk picks large")
    assert router.replace(price=0.1).route("a cat")[0].name == "small"


def test_a_changed_option_of_its_own_voids_the_certificate(Brisk):
    router = gar.fit(LOG, POOL, policy=Brisk(per_second=0.01), keep=0.8)
    assert router.certificate.holds
    assert router.replace(per_second=0.5).certificate.void == "per_second changed"
    assert gar.fit(LOG, POOL, policy=router.policy).certificate is None  # its price is now given


def test_it_has_a_row_and_a_frontier_in_a_comparison(Brisk):
    comparison = gar.compare(LOG, POOL, policy=Brisk(per_second=0.01), keep=0.8)
    assert {"Brisk", *(kind.label for kind in built_in())} <= set(comparison.table.index)
    assert comparison.table.loc["Brisk", "setting"].endswith("per_second 0.0100")
    assert set(comparison.frontier["policy"]) == {"GAR-Price", "Brisk"} and "Brisk" in comparison.to_html()
    assert gar.fit(LOG, POOL, comparison.settings).certificate == comparison.certificate
    assert "Brisk" not in gar.compare(make_log(40), POOL).table.index


def test_its_frontier_is_its_own(Brisk):
    backtest = make_backtest([[0, 1, 1]] * 4, [0.1, 0.2, 0.8], p=[0.5, 0.7, 0.75])
    brisk, plain = (gar.frontier.policy_curve(backtest, policy) for policy in (Brisk(per_second=1), Price()))
    assert (brisk.carbon_g[0].max(), plain.carbon_g[0].max()) == pytest.approx((0.2, 0.8))
    assert look("Brisk").color not in {kind.colour for kind in built_in()}


def test_a_fit_of_its_own_never_sees_the_queries_that_a_frontier_scores():
    sizes = []

    @dataclass(frozen=True, kw_only=True)
    class Learner(Policy):
        best: Annotated[int | None, LEARNT] = None

        def fit(self, backtest):
            sizes.append(len(backtest))
            return self.replace(best=int(backtest.correct.mean(axis=0).argmax())).noting("Learnt.")

        def gain(self, e):
            return np.broadcast_to(100.0 * (e.choices.model == self.best), e.p.shape)

    gar.frontier.policy_curve(noisy_backtest(100)[0], Learner(), points=2)
    assert set(sizes) == {80}
    router = GARRouter.from_bytes(gar.fit(LOG, POOL, policy=Learner()).to_bytes())
    assert (router.policy.best, router.notes[-1], router.route("a cat")[0].name) == (2, "Learnt.", "large")


def test_it_is_saved_and_loaded_with_its_settings_and_accounts(Brisk, tmp_path):
    router = gar.fit(LOG, POOL, policy=Brisk(per_second=0.01), keep=0.8)
    router.save(tmp_path / "r.gar")
    router.settings.save(tmp_path / "s.json")
    loaded = gar.load(tmp_path / "r.gar")
    assert (loaded.policy, loaded.certificate) == (router.policy, router.certificate)
    assert loaded.route_many(LOG.queries).equals(router.route_many(LOG.queries))
    assert GarSettings.load(tmp_path / "s.json").build() == Brisk(per_second=0.01, keep=0.8)
    with Traffic(loaded, tmp_path / "state") as traffic:
        traffic.route(LOG.queries[0])
    with Traffic(loaded.replace(per_second=0.2), tmp_path / "state") as traffic:
        assert traffic.totals().requests == 1

    elsewhere = subprocess.run(
        [sys.executable, "-m", "gar", "route", tmp_path / "r.gar", "Hi"], capture_output=True
    )
    assert b"'brisk' is not defined" in elsewhere.stderr and b"Traceback" not in elsewhere.stderr


def test_its_option_stays_out_of_other_policies_settings(Brisk):
    assert "per_second" not in GarSettings(policy=Brisk()).replace(policy="gar").to_json()
    with pytest.raises(GarError, match="not a known key"):
        GarSettings(per_second=0.1)


def test_flags_help_and_validation_follow_from_the_class(tmp_path, capsys):
    @dataclass(frozen=True, kw_only=True)
    class TopFew(Policy, label="Top few"):
        """The least carbon of the few most accurate."""

        few: Annotated[int, Field(ge=1), Option("How many", "How many stay in the running.")] = 2

        def shortlist(self, e, feasible):
            return (-e.p).argsort(axis=1).argsort(axis=1) < self.few

    assert TopFew.summary == "The least carbon of the few most accurate."
    assert [pick(make_router(policy="top-few", few=few))[0] for few in (1, 2)] == ["large", "medium"]
    with pytest.raises(GarError, match="few is 0"):
        make_router(policy=TopFew(few=0))
    data = gar.__path__[0] + "/../data/example-"
    for words in (
        ["--help"],
        [data + "log.csv", "--pool", data + "pool.toml", "-o", str(tmp_path / "r.gar")],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(["fit", *words, "--policy", "Top few", "--few", "1"])
    assert "How many stay in the running. For: top-few." in " ".join(capsys.readouterr().out.split())
    assert gar.load(tmp_path / "r.gar").policy.few == 1
    assert json.loads(GarSettings(policy=TopFew).to_json())["settings"]["few"] == 2


def test_a_class_cannot_take_the_place_of_one_of_ours():
    with pytest.raises(GarError, match="built-in"):

        class Fixed(Policy): ...

    class Unnamed(Price): ...

    assert (Unnamed.label, POLICIES["price"], POLICIES["fixed"].label) == ("Unnamed", Price, "GAR-Fixed")


def test_a_gain_of_nan_is_refused_and_not_routed_on(Brisk):
    untimed = LOG.replace(latency_ms=np.full(LOG.correct.shape, np.nan))
    for policy in (Brisk(), Brisk(price=0.1)):
        with pytest.raises(GarError, match="NaN.*latency"):
            gar.fit(untimed, POOL, policy=policy)


def test_no_step_can_leave_the_allowed_regions():
    class Wilful(Policy):
        def limits(self, e):
            yield "never", e.p > 2

        def shortlist(self, e, feasible):
            return np.ones(e.p.shape, dtype=bool)

        def fallback(self, e):
            return np.broadcast_to(e.choices.region == 1, e.p.shape)

    router = make_router(POOL.placed("DE", "FR"), policy=Wilful())
    assert router.route(query(allowed_regions=["DE"]))[0].region == "DE"


@pytest.mark.parametrize(
    ("policy", "options"),
    [(Price(price=0.1), {"latency_ms": 250}), (Price(price=0.1, latency_ms=900), {"L": 250})],
)
def test_a_limit_beside_a_policy_object_holds(policy, options):
    assert pick(make_router(policy=policy)) == ("large", False)
    assert pick(make_router(policy=policy, **options)) == ("medium", False)
    assert pick(make_router(policy=Price(price=0.1), settings=GarSettings(**options))) == ("medium", False)
