"""Picks as `Decision`s, each with what it is expected to emit and cost, and what today would."""

from datetime import UTC, datetime
from math import isnan

import numpy as np

from gar.data import Queries
from gar.estimators.predictor import Prediction
from gar.policies import Estimates
from gar.policies.dispatch import Picks
from gar.router.decision import Decision, if_known, new_id


class Receipts:
    """For one batch. What no pick changes is worked out at once, before the router is locked."""

    def __init__(self, queries: Queries, prediction: Prediction, e: Estimates) -> None:
        choices, self._e, self._deadline = e.choices, e, queries.deadline
        # A row for each query, or one for all.
        self._grams_per_wh = choices.grams_per_wh(queries.timestamp) if e.start is None else e.grams_per_wh
        self._usd = choices.pool.cost_usd(e.input_tokens, e.tokens)
        self._today_g, self._today_usd = choices.today_g(prediction, queries), choices.today_usd(self._usd)

    def of(
        self, picks: Picks, uncovered: list[str | None], first: int | None, may_follow: bool
    ) -> list[Decision]:
        """`first` is the first request's ticket, or None if these were not counted."""
        e, grams_per_wh, (choices, violated, price) = self._e, self._grams_per_wh, picks
        carbon_g, billed = e.emitted_g, e.choices.spread(self._usd) if e.spent is None else e.billed_usd
        caps = None if e.caps is None else e.cap_on(choices).tolist()
        prices = price.tolist() if isinstance(price, np.ndarray) else [price] * len(choices)
        return [
            Decision(
                new_id(),
                -1 if first is None else first + i,
                choice,
                carbon_g.item(i, choice),
                grams_per_wh.item(i % len(grams_per_wh), choice),
                e.input_tokens.item(i),
                self._today_g.item(i),
                violated.item(i),
                uncovered[i] is None,
                e.choices.items[choice],
                prices[i],
                uncovered[i],
                if_known(billed.item(i, choice)),
                if_known(self._today_usd.item(i)),
                self._start(i, choice),
                caps and e.to_send(i, caps[i]),
                may_follow,
                e if len(choices) == 1 else e[i : i + 1],
            )
            for i, choice in enumerate(choices.tolist())
        ]

    def _start(self, row: int, choice: int) -> datetime | None:
        if self._e.start is None or self._deadline is None or isnan(self._deadline[row]):
            return None
        return datetime.fromtimestamp(self._e.start.item(row, choice), UTC)


def further_call(first: Decision, e: Estimates, choice: int, tokens: float, energy_wh: float) -> Decision:
    """A later call for the same request, whose baseline was counted with the first."""
    item, carbon_g = e.choices.items[choice], e.carbon_g.item(0, choice)
    return first._replace(
        id=new_id(),
        choice=choice,
        model=item,
        carbon_g=carbon_g,
        grams_per_wh=carbon_g / energy_wh if energy_wh else 0.0,
        baseline_g=0.0,
        cost_usd=item.cost_usd(first.input_tokens, tokens),
        baseline_usd=first.baseline_usd and 0.0,
        estimates=None,
    )
