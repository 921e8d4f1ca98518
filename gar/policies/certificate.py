"""An accuracy promise: the test behind it, what was shown, and when that no longer applies."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy

from gar.policies.dispatch import RUN
from gar.policies.options import DEFAULT_KEEP

GRID_TOLERANCE = 0.25  # how far one model's grid may move against another's, in a router with no safeguards
MIX_TOLERANCE = 0.15  # the share of traffic that may move between datasets, beyond chance
UNCOVERED_TOLERANCE = 0.05  # the share of traffic that may lie outside a certificate, before that is drift


@dataclass(frozen=True)
class Certificate:
    """Whether GAR-Price reaches `target` on average traffic like the log's, with `confidence`.

    `accuracy` and `bound` are cross-fitted, for requests like the log's own. The price also had to pass
    for requests with no tag. Cross-fitting makes the bound approximate: see docs/method.md.
    """

    price: float | None  # None if no price could be certified
    target: float
    confidence: float
    queries: int
    accuracy: float
    bound: float  # the lower confidence bound on accuracy, with the target taken as it was on the log
    best_model: str
    best_accuracy: float
    keep: float | None = None  # if the target is this share of the best model's accuracy, whatever that is
    today: str | None = None  # what runs today, if `keep` is a share of that one's accuracy instead
    stays: bool = False  # whether today is one model on offer, which keeps such a promise with no proof
    more_queries: int | None = None  # where nothing was certified: about how many more would do, if any
    limited_by_bill: bool = False  # there too: whether `max_cost` keeps the best model from some requests
    emits_more: bool = False  # and whether that is only since routing would emit more than today's model
    task_mix: dict[str, float] = field(default_factory=dict)
    tasks: dict[str, list[float]] = field(default_factory=dict)  # as `Backtest.by_task` gives them
    certified_tasks: list[str] = field(default_factory=list)  # those for which the target holds one by one
    conditions: dict[str, Any] = field(default_factory=dict)
    void: str | None = None  # why it no longer applies

    @property
    def holds(self) -> bool:
        return self.price is not None and self.void is None

    @property
    def kept_of(self) -> str:
        """Whose accuracy `keep` is a share of."""
        return "the best model's" if self.today is None else "today's"

    @property
    def kept_accuracy(self) -> float:
        """That accuracy, on the log."""
        return self.best_accuracy if self.today is None else self.target / (self.keep or 1)

    def under(self, now: dict[str, Any]) -> Self:
        """The same certificate, marked void if these are not the conditions that it was shown under."""
        if self.price is None:
            return self
        changed = [name for name in now if name != "grid" and now[name] != self.conditions.get(name)]
        then = self.conditions["grid"]
        if not changed and (
            len(then) != len(now["grid"]) or not np.allclose(now["grid"], then, rtol=GRID_TOLERANCE)
        ):
            changed = ["the intensity of some models' regions against the others'"]
        return replace(self, void=f"{', '.join(changed)} changed" if changed else None)

    def drift(self, datasets: Iterable[str | None]) -> str | None:
        """A warning if these requests' tags are a clearly different mix from the log's, else None."""
        counts = Counter(tag.casefold() for tag in datasets if tag)
        mix: Counter[str] = Counter()
        for tag, share in self.task_mix.items():
            mix[tag.casefold()] += share  # type: ignore[assignment]
        if not (n := counts.total()) or not mix:
            return None
        moved = sum(abs(counts[tag] / n - mix[tag]) for tag in sorted(counts.keys() | mix.keys())) / 2
        if moved <= MIX_TOLERANCE + np.sqrt(len(mix) / n) / 2:
            return None
        return (
            f"The mix of datasets differs from the log's by {moved:.0%} of traffic. "
            "The certificate covers only a mix like the log's."
        )

    @property
    def remedy(self) -> str:
        """What to do if no price could be certified."""
        if self.limited_by_bill:
            return "The limit on the bill bars the best model too often: raise it, or lower the target."
        if self.emits_more:
            return "Routing would have to emit more than today: add queries, or lower the target."
        if self.more_queries is not None:
            return f"About {self.more_queries:,} more queries like these would do, or a lower target."
        noise = 2 * np.sqrt(self.accuracy * (1 - self.accuracy) / self.queries)
        ties = self.keep == 1 and (self.today is None or self.stays)  # no log can show that nothing is lost
        if self.target - self.accuracy < noise and not ties:
            return "The log is too short to tell whether the target can be reached: add queries, or lower it."
        return "More queries are unlikely to help: lower the target, or loosen the limits."

    def __str__(self) -> str:
        least = f"{self.target:.3f}" if self.keep is None else f"{self.keep * 100:g}% of {self.kept_of}"
        who = self.best_model if self.today is None else f"today is {self.today}, which"
        aim = f"accuracy of at least {least} ({who} scores {self.kept_accuracy:.3f} on the log)"
        if self.price is None:
            stays = self.stays and not self.limited_by_bill
            less = ", for less carbon" * self.emits_more
            where = "stay on today's model, if it" if stays else "go to the most accurate model that"
            picks = f"Requests {where} meets the limits."
            if self.limited_by_bill:
                picks = "Accurate models get the requests that gain most by them, as far as the bill allows."
            return (
                f"Not certified: {self.queries:,} queries cannot show {aim} with {self.confidence:.0%} "
                f"confidence{less}. {picks} {self.remedy}"
            )
        if self.void:
            return f"The certificate is void: {self.void}. Fit the router again to renew it."
        sure = (
            "with no safety margin"
            if self.confidence == 0.5
            else f"with {self.confidence * 100:g}% confidence"
        )
        return (
            f"{'Aimed at' if self.confidence == 0.5 else 'Certified'}: {aim}, {sure}, on traffic like these "
            f"{self.queries:,} queries. The carbon price is {self.price:.4g}, and the cross-fitted accuracy "
            f"is {self.accuracy:.3f}."
            + f" The same holds for {len(self.certified_tasks)} of {len(self.tasks)} tasks, each on its own."
            * bool(self.certified_tasks)
        )


def uncovered_share(reasons: Sequence[str | None]) -> str | None:
    """A warning if clearly more of these requests lie outside the certificate than the log's own would."""
    counts = Counter(filter(None, reasons))
    if counts.total() <= UNCOVERED_TOLERANCE * len(reasons) + 3:
        return None
    share, reason = counts.total() / len(reasons), counts.most_common(1)[0][0]
    return f"The certificate does not cover {share:.0%} of the last {len(reasons):,} requests: {reason}."


def lower_bound(mean: np.ndarray, square: np.ndarray, n: float, confidence: float) -> np.ndarray:
    """A lower confidence bound on the mean of values from 0 to 1, given their mean and mean square.

    This is Gaffke's bound, with a beta distribution matched to its two moments. It counts one unseen worst
    case, so a few lucky queries certify nothing, and for scores of 0 or 1 it is exactly Clopper-Pearson.

    >>> round(float(lower_bound(np.array(1.0), np.array(1.0), 59, 0.95)), 3)
    0.95
    """
    if confidence == 0.5:
        return mean
    centre = (mean * n / (n + 1)).clip(1e-12)
    variance = (square * n / (n + 1) - centre**2).clip(1e-18) / (n + 2)
    size = centre * (1 - centre) / variance - 1
    return scipy.special.betaincinv(centre * size, (1 - centre) * size, 1 - confidence)


class PairedTest:
    """The test of one target: paired differences, the pick's score less what is owed on that query.

    With `keep`, what is owed is that share of a column of `scores`: today's, or a model's. The log cannot say
    for sure which model is best, so the test must pass against every one. That needs no correction.
    """

    def __init__(
        self, scores: np.ndarray, keep: float | None, accuracy: float | None, confidence: float
    ) -> None:
        self.confidence = confidence
        if accuracy is None:
            self.most_owed = keep or DEFAULT_KEEP
            self.owed, self.span = self.most_owed * scores, 1 + self.most_owed
        else:
            self.most_owed = accuracy
            self.owed, self.span = np.full((len(scores), 1), accuracy), 1.0
        self._rest = self.most_owed - self.owed
        self._rest_mean, self._rest_square = self._rest.mean(axis=0), (self._rest**2).mean(axis=0)
        self.target = float(self.owed.mean(axis=0).max())

    def margin(self, correct: np.ndarray, n: float | None = None) -> float:
        """The lower bound on accuracy less the target. With `n`, as if there were that many such queries."""
        mean = correct.mean() + self._rest_mean
        square = (correct @ correct + 2 * correct @ self._rest) / len(correct) + self._rest_square
        evidence = 1 / (1 / (n or len(correct)) + 1 / RUN)  # the log's luck and the run's add up
        bound = lower_bound(mean / self.span, square / self.span**2, evidence, self.confidence)
        return float(bound.min() * self.span - self.most_owed) + 1e-12
