"""The part of the safeguards that follows the stream of requests."""

from typing import Any

import numpy as np

from gar.policies.dispatch import Offer, at_rest
from gar.policies.estimates import Estimates
from gar.policies.safeguards import FLAGGED, UNUSUAL, Doubt, Safeguards

MEMORY = 20  # about how many requests the watch for drift looks back on
DRIFT_FLAGGED, DRIFT_UNUSUAL = 0.25, 0.5  # the recent shares of those two from which traffic has drifted
FIRST_CREDIT, MOST_CREDIT = 1.5, 20.0  # in right answers: what a router starts with, and can save up
MOST_SAVED = 5.0  # in right answers: what clean hours can save up for dirty ones


class Screen:
    """Marks requests in their `Estimates`, for `Safeguards.offer` to act on.

    It remembers four numbers. They settle within dozens of requests, so they are not saved.
    """

    def __init__(self, safeguards: Safeguards) -> None:
        self.safeguards = safeguards
        self.tags = None if safeguards.tags is None else set(safeguards.tags)
        self.flagged, self.unusual = FLAGGED, UNUSUAL  # moving shares: of all requests, and of the rest
        self.saved, self.credit = 0.0, FIRST_CREDIT
        self._today: np.ndarray | None = None

    def mark(self, e: Estimates) -> None:
        """Set `doubt` and `max_price` on these requests, in their order."""
        doubts = [0] * len(e) if e.novelty is None else self._by_prompt(e.novelty.tolist())
        prices = self.safeguards.task_prices
        if e.dataset is not None or prices:
            tags = [None] * len(e) if e.dataset is None else [tag and tag.casefold() for tag in e.dataset]
            if (known := self.tags) is not None:
                doubts = [Doubt.TAG if t and t not in known else d for t, d in zip(tags, doubts, strict=True)]
        if prices:  # a request with no tag may be of any task
            lowest = min(filter(None, prices.values()), default=0.0)
            most = [prices.get(tag, np.inf) if tag else lowest for tag in tags]
            doubts = [doubt or Doubt.TASK * (price == 0) for price, doubt in zip(most, doubts, strict=True)]
            e.max_price = np.array(most)[:, None]
        e.doubt = np.array(doubts) if any(doubts) else None

    def revise(self, e: Estimates, offer: Offer, policy: Any, choice: np.ndarray) -> bool:
        """Book these picks. True if some requests have been marked, and must be picked for again."""
        traded = False
        if offer.unguarded is not None and not self.safeguards.task_prices:  # tasks do not pay for each other
            wanted = at_rest(Offer(offer.unguarded, *offer[1:]), policy, e)
            if traded := self._trade(e, choice, wanted):
                choice = np.where(e.traded < 0, choice, wanted)  # type: ignore[operator]
        return self._overdrawn(e, choice) or traded

    def _trade(self, e: Estimates, choice: np.ndarray, wanted: np.ndarray) -> bool:
        """Accuracy is cheaper in a clean hour. What picks gain there, and no more, later ones may give up."""
        taken, p = [], e.final_p
        for row in (wanted != choice).nonzero()[0].tolist():
            change = p.item(row, wanted.item(row)) - p.item(row, choice.item(row))
            if (
                change
                and 0 <= self.saved + change <= MOST_SAVED
                and not (e.doubt is not None and e.doubt[row])
            ):
                self.saved += change
                taken.append(row)
        if taken:
            e.traded = np.full(len(e), -1) if e.traded is None else e.traded
            e.traded[taken] = wanted[taken]
        return bool(taken)

    def _overdrawn(self, e: Estimates, choice: np.ndarray) -> bool:
        """Traffic may lean to the tasks that give up most. So no pick may overdraw the promised accuracy."""
        if self.safeguards.owed is None or (best := e.choices.first_of.get(self.safeguards.best)) is None:
            return False
        (share, offset), credit, late, p = self.safeguards.owed, self.credit, [], e.final_p
        if len(p) == 1:
            rows: Any = [(p.item(choice.item()), e.p.item(best))]
        else:
            rows = zip(p[np.arange(len(e)), choice].tolist(), e.p[:, best].tolist(), strict=True)
        today = self.safeguards.today and e.p.dot(self._today_by_choice(e)).tolist()
        allowed = e.as_covered(self.safeguards.best)
        covered = None if allowed is None else e.choices.has_every_model(allowed).tolist()
        for row, (picked, most) in enumerate(rows):
            if covered is not None and not covered[row]:
                continue
            owed = share * (today[row] if today else most) + offset
            if credit + picked < owed and picked < most:
                late.append(row)
                picked = most
            credit += picked - owed
            credit = 0.0 if credit < 0 else credit if credit < MOST_CREDIT else MOST_CREDIT
        self.credit = credit
        if late:
            e.doubt = np.zeros(len(e), dtype=int) if e.doubt is None else e.doubt
            e.doubt[late] = np.where(e.doubt[late], e.doubt[late], Doubt.OWED)
        return bool(late)

    def _today_by_choice(self, e: Estimates) -> np.ndarray:
        """`Safeguards.today`, with each model's weight on the first of its choices."""
        if self._today is None:
            self._today, first_of = np.zeros(len(e.choices)), e.choices.first_of
            self._today[list(first_of.values())] = np.take(self.safeguards.today or [], list(first_of))
        return self._today

    def _by_prompt(self, novelty: list[float]) -> list[int]:
        """Some prompts of a new task pass for known ones. So once traffic has drifted, none is trusted."""
        unusual_from, unlike_from = self.safeguards.unusual, self.safeguards.unlike
        if unusual_from is None or unlike_from is None:
            return [0] * len(novelty)
        flagged, unusual, doubts = self.flagged, self.unusual, []
        for score in novelty:
            if score > unlike_from:
                flagged += (1 - flagged) / MEMORY
                doubts.append(_PROMPT)
            else:
                flagged -= flagged / MEMORY
                unusual += ((score > unusual_from) - unusual) / MEMORY
                doubts.append(_DRIFT if flagged > DRIFT_FLAGGED and unusual > DRIFT_UNUSUAL else 0)
        self.flagged, self.unusual = flagged, unusual
        return doubts


_PROMPT, _DRIFT = int(Doubt.PROMPT), int(Doubt.DRIFT)
