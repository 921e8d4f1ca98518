"""The paper's claims, and the rules that turn what we measure into a verdict on each.

Notebook 14 applies the rules to one study, and reports/README.md sets the real studies side by side.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

from gar._utils import GarError
from gar.policies.choices import Estimates
from gar.policies.result import OVERRUN

VERDICTS = HOLDS, IN_PART, FAILS, UNTESTABLE = "holds", "holds in part", "does not hold", "not testable"

KEPT = 0.995  # the share of the largest model's accuracy at which the paper states its saving
FAR_LESS, LESS = 0.5, 0.25  # about two thirds and one third of the paper's saving
WINDOWS_OVER = 0.05  # the aim that we hold our own GAR-Budget to
ROOT, SUBLINEAR = 0.6, 0.9  # powers of T: the square root and a straight line, with 0.1 of leeway
IN_TIME = 0.95
QUICK_MS = 1


class Claim(NamedTuple):
    """What the paper says, the evidence that it gives, what we measure, and the rule for our verdict."""

    about: str  # in two or three words
    claim: str
    paper: str
    measure: str
    rule: str


class Finding(NamedTuple):
    """What one study shows about one claim."""

    measured: str
    verdict: str


SAVING = Claim(
    "the saving",
    "Far less carbon at nearly the largest model's accuracy",
    "74% less carbon, at 99.5% of the accuracy",
    f"The most carbon that any of its policies saves, at {KEPT:.1%} of the largest model's accuracy",
    f"It holds if the saving is at least {FAR_LESS:.0%}, and in part if it is at least {LESS:.0%}.",
)
BUDGET = Claim(
    "the rolling budget",
    "GAR-PD holds a rolling budget",
    "No figure that we know of",
    f"The share of windows that run more than {OVERRUN:.0%} over a budget that can be met",
    f"It holds if at most {WINDOWS_OVER:.0%} of windows are over. It holds in part if more are, but the "
    f"whole run stays within {OVERRUN:.0%} of its budget.",
)
REGRET = Claim(
    "regret",
    "GAR-PD's regret grows as the square root of T",
    "No proof or figure that we know of",
    "The power of T, the number of requests, that regret grows with in a long run. The square root is 0.5",
    f"It holds if the power is at most {ROOT}, and in part if it is at most {SUBLINEAR}. We try the paper's "
    "fixed step size, and the step of 1/√T that such proofs assume. The better of the two counts.",
)
LATENCY = Claim(
    "the latency limit",
    "The p95 latency limit holds",
    "703 ms, against 426 ms for the largest model. It does not say whether these are means or p95s",
    "The share of requests that are answered in time, for its worst policy under a tight limit",
    f"It holds if the interval of that share reaches {IN_TIME:.0%}. It holds in part if {IN_TIME:.0%} is "
    "reached only among the requests that the router did not flag.",
)
PREDICTION = Claim(
    "predicting carbon",
    "Predicting carbon is what matters",
    "An ablation, whose figures we do not know",
    "How many times as much GAR-PD's rule emits at equal accuracy, if it goes by size or latency instead",
    "It holds if the intervals of both stand-ins lie above 1, and in part if one does. GAR-PD's carbon price "
    "is held steady for this, since its swings would hide what the estimate is worth.",
)
SPEED = Claim(
    "speed",
    "Routing is cheap",
    f"Under {QUICK_MS} ms",
    "The CPU time to route one prompt, from its text",
    f"It holds if that is under {QUICK_MS} ms.",
)
CLAIMS = (SAVING, BUDGET, REGRET, LATENCY, PREDICTION, SPEED)


def regret_g(e: Estimates, choice: np.ndarray) -> float:
    """The estimated carbon of these picks, less that of the best plan with the same predicted accuracy.

    That plan is `hindsight.least_carbon`. With no region caps its dual has one variable, the worth of a right
    answer, so this takes milliseconds where the linear programme takes seconds.
    """
    rows, unit_g = np.arange(len(e)), e.carbon_g.mean()
    extra_g = (e.carbon_g[rows, choice] - e.carbon_g.T).copy()  # a row for each choice is quicker to reduce
    extra_p = (e.p[rows, choice] - e.p.T).copy()
    if e.allowed is not None:
        extra_g[~e.allowed.T] = -np.inf

    def gap_g(log_worth: float) -> float:
        return (extra_g - np.exp(log_worth) * unit_g * extra_p).max(axis=0).sum()

    return float(minimize_scalar(gap_g, bounds=(-15, 15), method="bounded").fun)


def judge_saving(savings: pd.DataFrame, unrouted: float) -> Finding:
    """`savings` has each policy's `saving` and its interval. `unrouted` is the saving with no router."""
    best = savings.iloc[savings["saving"].argmax()]
    measured = f"{_with_interval(best, 'saving', '.0%')}, by {best.name}; {unrouted:.0%} with no router"
    return Finding(measured, _verdict(best["saving"] >= FAR_LESS, best["saving"] >= LESS))


def judge_budget(windows_over: float, spent: float) -> Finding:
    """`spent` is the whole run's carbon, as a share of its budget."""
    measured = f"{windows_over:.0%}, with {spent:.0%} of the whole budget spent"
    return Finding(measured, _verdict(windows_over <= WINDOWS_OVER, spent <= 1 + OVERRUN))


def judge_regret(powers: pd.Series) -> Finding:
    """`powers` has the power of T for each way to set the step size."""
    measured = "; ".join(f"{power:.2f} with {step}" for step, power in powers.items())
    return Finding(measured, _verdict(powers.min() <= ROOT, powers.min() <= SUBLINEAR))


def judge_latency(runs: pd.DataFrame) -> Finding:
    """`runs` has `in_time` and its interval, and `unflagged`: the same share among unflagged requests."""
    worst = runs.iloc[runs["in_time"].argmin()]
    verdict = _verdict(runs["in_time_high"].min() >= IN_TIME, runs["unflagged"].min() >= IN_TIME)
    return Finding(_with_interval(worst, "in_time", ".1%"), verdict)


def judge_prediction(stand_ins: pd.DataFrame) -> Finding:
    """`stand_ins` has `ratio` and its interval: the carbon with each, over that with predicted carbon."""
    measured = (f"{_with_interval(row, 'ratio', '.2f')} by {name}" for name, row in stand_ins.iterrows())
    worse = stand_ins["ratio_low"] > 1
    return Finding("; ".join(measured), _verdict(worse.all(), worse.any()))


def judge_speed(performance: Path) -> Finding:
    """From the longest time that this page gives for `route(text)`.

    A report cannot time anything itself, since it must be the same from run to run.
    """
    row = re.search(r"^\| `route\(text\)`.*", performance.read_text(encoding="utf-8"), re.MULTILINE)
    times = [float(time.replace(",", "")) for time in re.findall(r"([\d,.]+) µs", row[0] if row else "")]
    if not times:
        raise GarError(f"{performance} has no table row for `route(text)` with a time in µs. Add one.")
    return Finding(f"{max(times):,.0f} µs", _verdict(max(times) < 1000 * QUICK_MS, False))


def overall(verdicts: Iterable[str]) -> str:
    """The verdict that all the studies that can test a claim share, or IN_PART if they differ.

    >>> overall([HOLDS, UNTESTABLE]), overall([HOLDS, FAILS])
    ('holds', 'holds in part')
    """
    tested = set(verdicts) - {UNTESTABLE}
    return IN_PART if len(tested) > 1 else next(iter(tested), UNTESTABLE)


def to_frame(findings: dict[Claim, Finding]) -> pd.DataFrame:
    """A row for each claim, with what was measured and the verdict."""
    return pd.DataFrame(findings.values(), pd.Index([one.claim for one in findings], name="claim"))


def _verdict(holds: bool, in_part: bool) -> str:
    return HOLDS if holds else IN_PART if in_part else FAILS


def _with_interval(row: pd.Series, name: str, form: str) -> str:
    return f"{row[name]:z{form}} [{row[f'{name}_low']:z{form}}, {row[f'{name}_high']:z{form}}]"
