"""The few choices that can win each request of a batch, so that controllers need not look at the rest."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

# A request's contenders, their gains and their costs; and the two prices between which no other can win.
Contenders = tuple[list[int], list[float], list[float], float, float]


def contenders(
    gain: np.ndarray, cost: np.ndarray, groups: Sequence[Hashable], price: float, lead: float, moves: bool
) -> Iterator[Contenders]:
    """For each request, the best choice of each group at this price. `groups` has a label for each choice.

    A contender stands for its group while it is ahead of the rest by more than `lead`. Where one is not, or
    nothing is on offer, the two prices are NaN. They are infinite unless the price `moves`.

    >>> gain, cost = np.array([[0.9, 0.7, 0.2]]), np.array([[4.0, 2.0, 1.0]])
    >>> (choices, _, _, low, high), = contenders(gain, cost, "aaa", 0.2, 0.0, moves=True)
    >>> choices, round(low, 9), round(high, 9)
    ([1], 0.1, 0.5)
    """
    gain, cost = (np.ascontiguousarray(one.T, float) for one in (gain, cost))  # short rows reduce slowly
    values, requests = gain - price * cost, np.arange(gain.shape[1])
    clear, rise, fall = values.max(axis=0) > -np.inf, np.zeros(len(requests)), np.zeros(len(requests))
    winners = []
    with np.errstate(invalid="ignore", divide="ignore"):
        for group in dict.fromkeys(groups):
            own = np.flatnonzero([label == group for label in groups])
            rest = values[own]
            place = rest.argmax(axis=0)
            top, rest[place, requests] = rest[place, requests], -np.inf
            winners.append(own[place])
            slack = top - lead - rest
            clear &= (slack.min(axis=0) > 0) | (top == -np.inf)
            if moves:  # the share of each slack that goes for each unit that the price rises
                rate = (cost[winners[-1], requests] - cost[own]) / slack
                rise, fall = np.fmax(rise, rate.max(axis=0)), np.fmax(fall, -rate.min(axis=0))
        low, high = (np.where(clear, price + step, np.nan) for step in (-1 / abs(fall), 1 / abs(rise)))
    best = np.column_stack(winners)
    columns = best, gain[best, requests[:, None]], cost[best, requests[:, None]], low, high
    return zip(*(column.tolist() for column in columns), strict=True)
