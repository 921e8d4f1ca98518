"""Decisions, against calling scikit-learn for each request. All in CPU time, on generated prompts."""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, QuantileRegressor

import gar
from benchmarks._logs import wordy_log
from gar.replay import replay
from gar.studies.simulation import START, simulate_grid

MILLION = 1_000_000
CORE_WATTS = 15  # assumed: a server core at full load, with its share of memory and fans
TYPICAL_TOKENS = 100
FEW_FEATURES = 16


def each_us(call: Callable[[Any], Any], items: Sequence[Any]) -> float:
    start = time.process_time()
    for item in items:
        call(item)
    return (time.process_time() - start) / len(items) * 1e6


def scikit_learn(X: np.ndarray, log: gar.Log) -> Callable[[gar.Query], Any]:
    """Each model's calibrated classifier and quantile regressor, and nothing else: no features, no pick."""
    pairs = []
    for scores, latency in zip(log.correct.T, log.latency_ms.T, strict=True):
        classifier = FrozenEstimator(LogisticRegression(max_iter=500).fit(X[:1500], scores[:1500]))
        calibrated = CalibratedClassifierCV(classifier, method="temperature").fit(X[1500:], scores[1500:])
        regressor = QuantileRegressor(quantile=0.95, alpha=0.01, solver="highs-ipm")
        pairs.append((calibrated, regressor.fit(X[:300], latency[:300])))
    return lambda q: [(c.predict_proba(q.features[None]), r.predict(q.features[None])) for c, r in pairs]


def hand_built(pool: gar.ModelPool, n: int) -> tuple[gar.GARRouter, Callable, list[gar.Query]]:
    """The paper's router, as docs/python.md builds it; the baseline on its features; and n new queries."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000 + n, FEW_FEATURES))
    queries = [gar.Query(features=x, estimated_tokens=120, dataset="mmlu") for x in X]
    train, X = queries[:2000], X[:2000]
    labels = np.column_stack([X[:, 0] + rng.normal(size=len(X)) < np.log10(m.params_b) for m in pool])
    latencies = np.column_stack([10 * m.ms_per_token * rng.lognormal(0, 0.3, len(X)) for m in pool])
    accuracy = gar.LogisticAccuracyEstimator(pool).fit(train, labels).calibrate_temperature(train, labels)
    latency = gar.QuantileLatencyEstimator(pool).fit(train, latencies)
    options: dict[str, Any] = {"tau": 0.7, "L": 2000.0, "custom_grid": {"us-east-1": 312.0}}
    router = gar.GARRouter(pool, accuracy, latency, gar.LinearCarbonEstimator(), **options)
    outcomes: Any = SimpleNamespace(correct=labels, latency_ms=latencies)
    return router, scikit_learn(X, outcomes), queries[2000:]


def main() -> None:
    pool, grid = gar.ModelPool.default(), simulate_grid()
    train, new = wordy_log(pool, 3000, seed=0), wordy_log(pool, 6000, seed=1)
    routers = {
        "GAR-Price": gar.fit(train, pool, grid=grid),
        "GAR": gar.fit(train, pool, grid=grid, policy="gar", tau=0.7, L=2000),
        "GAR-PD": gar.fit(train, pool, grid=grid, policy="primal-dual"),
        "GAR-Budget": gar.fit(train, pool, grid=grid, policy="budget"),
    }
    features = routers["GAR-Price"].predictor.features
    X, texts = features.transform(new.queries).features, list(new.queries.prompt)
    baseline = scikit_learn(features.transform(train.queries).features, train)
    queries = [gar.Query(features=row) for row in X]
    print(
        f"{len(pool)} models, {X.shape[1]} features, prompts of {np.mean([*map(len, texts)]):.0f} characters"
    )

    # Rounds take turns, so that a slow spell of the machine falls on all alike. No query is seen twice.
    jobs = {"scikit-learn": (baseline, queries[:300])}
    for name, router in routers.items():
        jobs |= {
            f"{name}: route(query)": (router.route, queries),
            f"{name}: route(text)": (router.route, texts),
        }
    timed = [gar.Query(prompt=text, timestamp=START + 3600.0 * i) for i, text in enumerate(texts)]
    jobs["GAR-Price: route(text, time)"] = routers["GAR-Price"].route, timed
    by_hand, its_baseline, few = hand_built(pool, len(queries))
    jobs[f"scikit-learn, {FEW_FEATURES} features"] = its_baseline, few[:300]
    jobs[f"By hand: route(query), {FEW_FEATURES} features"] = by_hand.route, few
    rounds = [{name: each_us(call, items[k::5]) for name, (call, items) in jobs.items()} for k in range(5)]
    us = {name: float(np.median([one[name] for one in rounds])) for name in jobs}
    us["GAR-Price: route_many(texts)"] = each_us(routers["GAR-Price"].route_many, [texts]) / len(texts)

    rows = np.random.default_rng(0).integers(len(new), size=MILLION)
    times = np.linspace(START, START + 3e7, MILLION)
    log = new.replace(queries=gar.Queries(len(new), features=X.astype(np.float32)))[rows]
    log = log.replace(queries=log.queries.replace(timestamp=times))
    for name, router in routers.items():
        runs = [each_us(lambda r: replay(r, log), [router]) for _ in range(3)]
        us[f"{name}: replay of a million"] = float(np.median(runs)) / MILLION

    for name, value in us.items():
        slow = us[f"scikit-learn, {FEW_FEATURES} features" if name.endswith("features") else "scikit-learn"]
        print(f"{name:36}{value:10.2f} µs a request {slow / value:8,.0f} times the baseline")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory, with a million rows of features held: {peak / 1e9:.2f} GB")

    spent = us["GAR-Price: route(text)"] * 1e-6 * CORE_WATTS
    answer = pool.largest.joules_per_token * TYPICAL_TOKENS
    print(
        f"One decision takes {spent * 1000:.1f} mJ at an assumed {CORE_WATTS} W. That is "
        f"1/{answer / spent:,.0f} of a {TYPICAL_TOKENS}-token answer from {pool.largest.name}."
    )
