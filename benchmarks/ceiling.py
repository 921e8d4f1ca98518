"""A monthly ceiling on simulated traffic, and what it adds to the time of `route`. See docs/budgets.md."""

import logging
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

import gar
from benchmarks._logs import wordy_log
from gar.grid.times import DAY_S
from gar.policies import Backtest
from gar.policies.ceiling import TOP, Ceiling
from gar.policies.dispatch import Dispatcher
from gar.router.coverage import at_rung
from gar.studies import load_study

REQUESTS = 30_000
DEMANDS = (0.5, 0.9, 1.1, 1.3, 2.0, 3.0)  # what the month would emit with no ceiling, as a multiple of it
SEEDS = range(200, 204)  # the constants were chosen on seeds below 200, and on no real study
MONTHS = (1, 3, 5, 7, 8, 10)  # of 2025: each has 31 days, and they start on different days of the week


def _cycles(day: np.ndarray, weekday: np.ndarray) -> np.ndarray:
    return (1 - 0.9 * np.cos(2 * np.pi * day)) * np.where(weekday > 4, 0.3, 1)


SHAPES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "steady": lambda day, weekday: np.ones(len(day)),
    "cycles": _cycles,
    "growth": lambda day, weekday: _cycles(day, weekday) * 2 ** (day / 31),
    "burst": _cycles,
    "late start": lambda day, weekday: _cycles(day, weekday) * (day > 17.4),
    "nightly batch": lambda day, weekday: (np.abs(day % 1 - 0.09) < 0.004) * 1.0,
}


def arrivals(shape: str, seed: int, requests: int = REQUESTS) -> np.ndarray:
    """Times in one month. Each day's level is off by about 10%, and a burst is a tenth of all in a minute."""
    rng, start = np.random.default_rng(seed), datetime(2025, MONTHS[seed % len(MONTHS)], 1, tzinfo=UTC)
    day = np.arange(31 * 1440) / 1440
    rate = SHAPES[shape](day, (day + start.weekday()) % 7 // 1) * rng.lognormal(0, 0.1, 31).repeat(1440)
    if shape == "burst":
        rate[rng.integers(20 * 1440) * (seed % 2)] += rate.sum() / 9  # every other one opens the month
    days = rng.choice(day, requests, p=rate / rate.sum()) + rng.random(requests) / 1440
    return start.timestamp() + np.sort(days) * DAY_S


def months(test: Backtest, policy: Any, seeds: Any = SEEDS, requests: int = REQUESTS) -> pd.DataFrame:
    """A row for each month. The router starts it knowing nothing, and learns each call's real carbon."""
    rows = []
    for seed in seeds:
        drawn = test[np.random.default_rng(seed).integers(len(test), size=requests)].untimed()
        free = drawn.replay(policy)
        fixed = [free, *(at_rung(drawn, policy, rung) for rung in range(1, TOP + 1))]
        grams, accuracy = np.array([[run.carbon_g.sum(), run.correct.mean()] for run in fixed[::-1]]).T
        for shape in SHAPES:
            timed = drawn.believing(time=arrivals(shape, seed, requests))
            for demand in DEMANDS:
                budget_g = free.carbon_g.sum() / demand
                ceiling = Ceiling(policy, budget_g / 1000, "month")
                run = policy.play(timed, Dispatcher(policy, drawn.choices, drawn.judge, ceiling))
                lost = np.interp(budget_g, grams, accuracy) - run.correct.mean()
                spent, changed = run.carbon_g.sum() / budget_g, np.mean(run.choice != free.choice)
                rows.append((demand, shape, seed, spent, changed, 100 * lost, grams[0] / budget_g))
    return pd.DataFrame(rows, columns=["demand", "shape", "seed", "spent", "changed", "lost", "least"])


def route_times() -> None:
    pool = gar.ModelPool.default()
    router, prompts = (
        gar.fit(wordy_log(pool, 3000, seed=0), pool),
        wordy_log(pool, 4000, seed=1).queries.prompt,
    )
    cases = {"no ceiling": None, "a ceiling that holds": 1e6, "a ceiling that is spent": 1e-6}
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(5):
        for name, budget_kg in cases.items():
            fresh, start = router.replace(budget_kg=budget_kg), time.process_time()
            for prompt in prompts:
                fresh.route(prompt)
            seconds[name].append(time.process_time() - start)
    for name, spent in seconds.items():
        print(f"route(), {name:26}{1e6 * min(spent) / len(prompts):6.0f} µs of CPU time")


def main(study: str = "demo") -> None:
    logging.getLogger("gar.ceiling").setLevel(logging.ERROR)
    trial = load_study(study).trial()
    table = months(trial.test, trial.router().policy)
    figures = {"spent": ["min", "max"], "changed": ["mean", "max"], "lost": ["mean", "max"], "least": "max"}
    print(table.groupby(["demand", "shape"]).agg(figures).round(3).to_string())
    print(table.groupby("demand").agg(figures).round(3).to_string())
    route_times()


if __name__ == "__main__":
    main(*sys.argv[1:])
