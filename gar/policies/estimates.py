"""What a policy sees: estimates for each request and choice."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from operator import attrgetter
from typing import Any

import numpy as np

from gar.data import Queries
from gar.data.abilities import Obstacle


class Kept(IntEnum):
    """Whether a request was kept where its conversation is, and whether a free pick was more accurate."""

    NO = 0
    FREELY = 1
    AT_A_LOSS = 2


@dataclass(slots=True)
class Estimates:
    """All that a policy sees. Arrays have shape (queries, choices)."""

    choices: Any  # the `Choices` that made them
    p: np.ndarray
    latency_ms: np.ndarray
    carbon_g: np.ndarray
    unit_g: np.ndarray | float = 1.0  # the carbon that a price is relative to: one figure, or (queries, 1)
    allowed: np.ndarray | None = None  # the choices that each request may use; None if all may use any
    dataset: np.ndarray | None = None  # (queries,)
    barred: str = "region not allowed"  # what to say of a choice that is not `allowed`
    # These are for the safeguards of a certificate. The first three are from the `Prediction`.
    own_energy_wh: Any = None
    own_latency_ms: np.ndarray | None = None
    novelty: np.ndarray | None = None
    doubt: np.ndarray | None = None  # (queries,): each one's `Doubt`; None if there is none
    max_price: np.ndarray | None = None  # (queries, 1): the highest price that each one's task may meet
    traded: np.ndarray | None = None  # (queries,): the choice that a trade gave each, or else -1
    # These three are what dollars are worked out from. The last two have a column for each model.
    input_tokens: Any = None
    tokens: Any = None
    own_tokens: Any = None
    max_tokens: np.ndarray | None = None  # (queries,): the caller's own limit on the answer, or NaN
    held_back: np.ndarray | None = None  # (queries,): whether the limit on the bill cost it accuracy
    kept: np.ndarray | None = None  # (queries,): each one's `Kept`; None if no request has a conversation
    obstacle: np.ndarray | None = None  # each choice's `Obstacle`, if it would be allowed otherwise
    unserved: np.ndarray | None = None  # (queries,): whether no allowed choice can take it
    # These are None unless some query has a deadline. Then `carbon_g` is the forecast for the `start`.
    start: np.ndarray | None = None  # when each choice would be called, in seconds since 1970
    now: Any = None  # (queries,): when each was asked
    grams_per_wh: Any = None  # at the start
    at_once_g: Any = None  # the carbon with no waiting
    # These are for a cascade.
    fold: np.ndarray | None = None  # (queries,): in a backtest, the fold that each was held out in
    chain_p: np.ndarray | None = None  # the accuracy of a chain that starts with each choice
    chain_gain: np.ndarray | None = None  # the same, with what a cap saves and what later calls cost
    caps: np.ndarray | None = None  # the token cap that each choice would get; infinite for none
    spent: np.ndarray | None = None  # (queries, models): the share of its tokens that it would then use
    follows: bool = False  # whether these are further calls, for requests that have been counted
    # These two are for a ceiling, and have an entry for each query.
    time: np.ndarray | None = None  # its own timestamp, or NaN
    pressed: Any = None  # whether the ceiling moved it to another model, or stopped a further call

    @property
    def final_p(self) -> np.ndarray:
        """The predicted accuracy of the answer that will stand, if the request starts with each choice."""
        return self.p if self.chain_p is None else self.chain_p

    def cap_on(self, choice: np.ndarray) -> np.ndarray:
        """The token cap on each request's pick. A request in doubt has none."""
        caps = np.full(len(self), np.inf) if self.caps is None else self.caps[np.arange(len(self)), choice]
        return caps if self.doubt is None else np.where(self.doubt > 0, np.inf, caps)

    @property
    def cost_usd(self) -> np.ndarray:
        """What each choice is expected to be billed. It is NaN for a model with no price."""
        return self.choices.spread(self.choices.pool.cost_usd(self.input_tokens, self.tokens))

    @property
    def capped_tokens(self) -> np.ndarray:
        """`tokens` under any token caps. A request in doubt has none."""
        if self.spent is None:
            return self.tokens
        return self.tokens * (
            self.spent if self.doubt is None else np.where(self.doubt[:, None] > 0, 1, self.spent)
        )

    @property
    def billed_usd(self) -> np.ndarray:
        """`cost_usd` under any token caps."""
        return self.choices.spread(self.choices.pool.cost_usd(self.input_tokens, self.capped_tokens))

    @property
    def emitted_g(self) -> np.ndarray:
        """`carbon_g` under any token caps."""
        if self.spent is None:
            return self.carbon_g
        pool, queries = self.choices.pool, Queries(len(self), input_tokens=self.input_tokens)
        capped, whole = (
            pool.energy_wh(queries, tokens) + 1e-30 for tokens in (self.capped_tokens, self.tokens)
        )
        return self.carbon_g * self.choices.spread(capped / whole)

    @property
    def today_usd(self) -> np.ndarray:
        """The same for today, with an entry for each query."""
        usd = self.choices.today_usd(self.choices.pool.cost_usd(self.input_tokens, self.tokens))
        return usd * 0 if self.follows else usd

    def to_send(self, row: int, cap: float) -> int | None:
        """A token cap as a parameter. None where there is none, or the caller's own limit is no higher."""
        needless = cap == np.inf or (self.max_tokens is not None and self.max_tokens[row] <= cap)
        return None if needless else int(cap)

    def after(self, first: np.ndarray) -> "Estimates":
        """For the calls that follow these. They start when the first did, in whichever region."""
        if self.start is None:
            return self.replace(spent=None)
        start = np.broadcast_to(self.start[np.arange(len(self)), first, None], self.start.shape)
        carbon_g = np.where(start == self.start, self.carbon_g, self.at_once_g)  # no forecast for that hour
        return self.replace(start=start, carbon_g=carbon_g, spent=None)

    def as_covered(self, best: int) -> np.ndarray | None:
        """`allowed`, as a certificate sees it: a prompt may be too long for any model but its `best`."""
        if self.obstacle is None:
            return self.allowed
        too_long = np.isin(self.obstacle, (Obstacle.MAYBE_WINDOW, Obstacle.WINDOW))
        return self.allowed | (too_long & (self.choices.model != best))

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: slice | np.ndarray) -> "Estimates":
        sliced: list[Any] = [c[rows] if isinstance(c, np.ndarray) else c for c in _every_field(self)]
        return Estimates(*sliced)

    def sample(self, most: int = 4000) -> "Estimates":
        """At most that many requests, evenly spread, for a search that goes over them many times."""
        return self[:: -(-len(self) // most)]

    def replace(self, **changes: Any) -> "Estimates":
        return replace(self, **changes)


_every_field = attrgetter(*(field.name for field in fields(Estimates)))
