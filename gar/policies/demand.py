"""Calendar periods, and a forecast of the requests that the rest of one will bring."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import median_low
from typing import Any

import numpy as np

from gar.grid.times import DAY_S, HOUR_S

PERIOD_DAYS = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "quarter": 365.25 / 4, "year": 365.25}
SLOTS = 16  # the days, or the periods, that a book holds
FADE = 0.7  # what a day's weight in the recent past keeps, from one day to the next
BURST_HOURS = 3  # a rush that is no longer than this is not expected again, until it has come again
GOES_ON = (0.5, 1.0)  # what today has brought unexpectedly brings this much more: at least, and likely
DOUBT = 0.3  # the low forecast is less by this, over the root of the days seen
MOST_GROWTH = 1.25  # in a week

Book = dict[int, list[float]]  # requests and grams, by the first day that they are for


@lru_cache(maxsize=64)
def period_of(day: int, period: str) -> tuple[int, int]:
    """Its first day and the next one's, in UTC days since 1970. A week starts on Monday.

    >>> period_of(40, "month"), period_of(40, "quarter"), period_of(0, "week")
    ((31, 59), (0, 90), (-3, 4))
    """
    if period in ("day", "week"):
        first = day - _weekday(day) * (period == "week")
        return first, first + int(PERIOD_DAYS[period])
    months = round(PERIOD_DAYS[period] / PERIOD_DAYS["month"])
    month = int(np.datetime64(day, "D").astype("M8[M]").astype(int)) // months * months
    first, end = np.array([month, month + months], "M8[M]").astype("M8[D]").astype(int).tolist()
    return first, end


def page(book: Book, day: int, spare: int) -> list[float]:
    """A book's entry, which is added if need be. No stray timestamp can push out the one to `spare`."""
    if day not in book and len(book) >= SLOTS:
        del book[max(book.keys() - {spare}, key=lambda other: (abs(other - day), other))]
    return book.setdefault(day, [0.0, 0.0])


def flat(book: Book) -> list[float]:
    """A book as a list of fixed length."""
    rows = [number for day in sorted(book) for number in (day, *book[day])]
    return [len(book), *rows] + [0] * (3 * SLOTS - len(rows))


def unflat(numbers: Sequence[Any]) -> Book:
    return {int(numbers[i]): list(numbers[i + 1 : i + 3]) for i in range(1, 3 * int(numbers[0]), 3)}


def to_come(
    now: float, end: int, days: Book, hours: list[float], profile: list[float]
) -> tuple[float, float]:
    """The requests from now until the day `end`: a low forecast, and a likely one.

    `hours` are today's requests in each hour, and `profile` is how earlier days' were spread over theirs.
    """
    today, hour = int(now // DAY_S), int(now % DAY_S // HOUR_S)
    first = min((day for day in days if today - 14 <= day < today and days[day][0] > 0), default=today)
    seen = {day: days[day][0] if day in days else 0.0 for day in range(first, today)}
    shape = [part / sum(profile) for part in profile] if any(profile) else [1 / 24] * 24
    if len(seen) < 2:  # too few for a median to pass over a burst
        last = seen.get(today - 1, 0) * _steady(shape) * any(profile)
        low, likely = _weeks({first: max(_steady(hours), last)}, today)
        low[0] = likely[0] = last
    else:
        low, likely = _weeks(seen, today)
    growth = _growth(seen)

    expected = [likely[0] * part for part in shape]
    prior = likely[0] / 4 + 1e-9
    pace = (_steady(hours[:hour]) + prior) / (_steady(expected[:hour]) + prior)
    rest = pace * sum(expected[hour + 1 :]) + max(pace * expected[hour] - hours[hour], 0)
    surprise = max(sum(hours) - pace * sum(expected[: hour + 1]), 0)
    rush = surprise * np.minimum(GOES_ON, (end * DAY_S - now) / (now % DAY_S + 1))

    ahead = np.arange(1, end - today)
    weeks = np.minimum(ahead + 4, 28) / 7  # the last week's median is four days old
    least = rest * (low[0] > 0) + np.take(low, ahead % 7) @ min(growth, 1) ** weeks
    most = rest + np.take(likely, ahead % 7) @ growth**weeks
    return float(rush[0] + least * (1 - DOUBT / max(len(seen), 1) ** 0.5)), float(rush[1] + most)


def _weeks(seen: dict[int, float], today: int) -> tuple[list[float], list[float]]:
    """The low and the likely requests of the seven days from today, by the last week's days of their kind."""
    week = [day for day in seen if day >= today - 7]
    work, rest = ([seen[day] for day in week if (_weekday(day) > 4) == off] for off in (False, True))
    low, likely = [], []
    for day in range(today, today + 7):
        unseen = (off := _weekday(day) > 4) and not rest  # a weekend may be empty, or like any day
        alike = rest if off else work
        usual = median_low(alike) if len(alike) > 1 else min([median_low(work + rest), *alike])
        weekly = min(seen.get(day - 7, 0), seen.get(day - 14, 0))  # a job that runs once a week
        usual = weekly if weekly > 1.5 * usual else usual
        low.append(0.0 if unseen else usual)
        likely.append(usual / 2 if unseen else usual)
    return low, likely


def _growth(seen: dict[int, float]) -> float:
    """Over a week, by the days that can be set beside the same day of the week before."""
    ratios = [seen[day] / seen[day - 7] for day in seen if seen.get(day - 7)]
    return min(max(median_low(ratios), 1 / MOST_GROWTH), MOST_GROWTH) if len(ratios) >= 3 else 1.0


def _steady(hours: list[float]) -> float:
    """Their sum, with the busiest cut down to the next."""
    most = sorted(hours)[-BURST_HOURS - 1] if len(hours) > BURST_HOURS else 0.0
    return sum(min(count, most) for count in hours)


def _weekday(day: int) -> int:
    return (day + 3) % 7
