"""What a ledger holds: an entry for each call, and their totals."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import add, sub
from typing import Any, NamedTuple, Self

from gar.grid.times import DAY_S
from gar.router.decision import Bill, is_cut

ROUTED, UNROUTED = "routed", "unrouted"
ESTIMATED, REPORTED, CACHED, FAILED, CARRIED = "estimated", "reported", "cached", "failed", "carried"
DAYS_KEPT = 400
ROUNDING = 1e-11  # sums that differ by this share are the same sum, added in another order


class Sums(NamedTuple):
    """Counts are of requests, unless they say. Carbon and dollars are of every call.

    Ledgers store these in this order, so a new one goes last.
    """

    requests: int = 0
    calls: int = 0
    violations: int = 0
    uncertified: int = 0
    cut: int = 0  # final answers that the router's cap cut short
    reported: int = 0  # calls
    unmetered: int = 0  # calls whose carbon is not known
    estimated_g: float = 0.0  # as each call was routed
    baseline_g: float = 0.0
    reported_g: float = 0.0
    correction_g: float = 0.0
    waiting_saves_g: float = 0.0  # as forecast
    would_save_g: float = 0.0  # had unrouted requests been routed
    timed: int = 0
    latency_ms: float = 0.0
    late: int = 0
    # Dollars are as reported where there is feedback, and else as estimated.
    priced: int = 0  # the requests whose cost is known
    cost_usd: float = 0.0
    compared: int = 0  # those of them whose cost on today's model is known too
    baseline_usd: float = 0.0
    saving_usd: float = 0.0
    expired: int = 0  # calls that were forgotten before their feedback

    @classmethod
    def of(cls, parts: Iterable[tuple]) -> Self:
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def carbon_g(self) -> float:
        return self.estimated_g + self.correction_g

    def summary(self) -> dict[str, Any]:
        """For JSON. A sum of dollars is None if there are requests and it holds none of them."""
        return {
            "requests": self.requests,
            "calls": self.calls,
            "cut": self.cut,
            "carbon_g": self.carbon_g,
            "saving_g": self.baseline_g - self.estimated_g,
            "waiting_saves_g": self.waiting_saves_g,
            "cost_usd": self.cost_usd if self.priced or not self.requests else None,
            "saving_usd": self.saving_usd if self.compared or not self.requests else None,
            "unpriced": self.requests - self.priced,
            "uncompared": self.requests - self.compared,
            "unmetered": self.unmetered,
        }


NOTHING = Sums()


class Account(NamedTuple):
    """What calls are summed by. It has names, since a refitted router may have other choices."""

    arm: str
    model: str | None
    region: str | None
    carried: bool = False  # whether it is of an opening balance, which no controller is charged for


class Entry(NamedTuple):
    """One call: a row of `sql.tables.calls`, which says what each field means. It holds no prompt."""

    id: str
    time: float
    status: str = ESTIMATED
    requests: int = 1
    arm: str = ROUTED
    router: str | None = None
    model: str | None = None
    region: str | None = None
    dataset: str | None = None
    team: str | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    energy_wh: float | None = None
    carbon_g: float | None = None
    cost_usd: float | None = None
    estimated_g: float | None = None
    baseline_g: float | None = None
    baseline_usd: float | None = None
    waiting_saves_g: float = 0.0
    pick_model: str | None = None
    pick_g: float | None = None
    violated: bool = False
    certified: bool | None = None  # False on just one call of a request that is not
    cut: bool = False
    latency_ms: float | None = None
    late: bool = False
    pue: float = 1.0
    grams_per_wh: float | None = None
    ticket: int = 0
    start: float | None = None
    max_tokens: int | None = None
    may_follow: bool = False
    length_ratio: float = 1.0  # the expected length of today's answer, over that of its own
    earlier_usd: float | None = None  # these two are the bill of its request's earlier calls
    earlier_baseline_usd: float | None = None
    carried: str | None = None
    revision: int = 0

    @property
    def bill(self) -> Bill:
        return Bill(self.cost_usd, self.baseline_usd)

    @property
    def earlier(self) -> Bill | None:
        """None for a request's first call."""
        return None if self.requests else Bill(self.earlier_usd, self.earlier_baseline_usd)

    @property
    def whole(self) -> Bill:
        """The bill of its request so far. A sum is not known if any part is not."""
        pairs = zip(self.earlier or (0.0, 0.0), self.bill, strict=True)
        return Bill(*(None if one is None or other is None else one + other for one, other in pairs))

    @property
    def account(self) -> Account:
        return Account(self.arm, self.model, self.region)

    def is_cut(self, output_tokens: float, stated: bool | None = None) -> bool:
        return is_cut(self.max_tokens, output_tokens, stated)

    def supersedes(self, stored: "Entry") -> bool:
        """The first feedback to reach the database stands."""
        return stored.status == ESTIMATED and (self.status != ESTIMATED or self.revision > stored.revision)

    def sums(self) -> tuple:
        """What it adds to the totals, in the order of `Sums`."""
        if self.requests:
            dollars = _dollars(self.cost_usd, self.baseline_usd)
        else:
            dollars = tuple(map(sub, _dollars(*self.whole), _dollars(*self.earlier or ())))
        reported, carbon_g, estimated_g = self.status != ESTIMATED, self.carbon_g or 0.0, self.estimated_g
        return (
            *(self.requests, 1, self.violated, self.certified is False, self.cut, reported),
            self.carbon_g is None,
            *(
                estimated_g or 0.0,
                self.baseline_g or 0.0,
                carbon_g * reported,
                carbon_g - (estimated_g or 0.0),
            ),
            self.waiting_saves_g,
            0.0 if self.pick_g is None or estimated_g is None else estimated_g - self.pick_g,
            *(self.latency_ms is not None, self.latency_ms or 0.0, self.late, *dollars, 0),
        )


def _dollars(cost: float | None = None, baseline: float | None = None) -> tuple:
    if cost is None:
        return 0, 0.0, 0, 0.0, 0.0
    return (1, cost, 0, 0.0, 0.0) if baseline is None else (1, cost, 1, baseline, baseline - cost)


@dataclass
class Totals:
    """`Sums` for each account, and the requests, grams and unmetered calls of each UTC day since 1970."""

    accounts: dict[Account, tuple] = field(default_factory=dict)
    days: dict[int, tuple] = field(default_factory=dict)

    def count(self, new: Entry, old: Entry | None = None) -> None:
        """Put an entry in the place of another. A figure that stays the same adds exactly nothing."""
        if new.status == CARRIED:  # On which days those calls were made is not known.
            for account, sums in json.loads(new.carried or "[]"):
                _add(self.accounts, Account(*account)._replace(carried=True), Sums(*sums))
        elif old is None or new.account != old.account:
            self._count(new, new.sums())
            if old is not None:
                self._count(old, tuple(map(sub, NOTHING, old.sums())))
        else:
            self._count(new, tuple(map(sub, new.sums(), old.sums())))

    def _count(self, entry: Entry, change: tuple) -> None:
        _add(self.accounts, entry.account, change)
        grams = change[_ESTIMATE] + change[_CORRECTION]
        _add(self.days, int(entry.time // DAY_S), (change[0], grams, change[_UNMETERED]))

    def add(self, other: "Totals") -> None:
        for account, sums in other.accounts.items():
            _add(self.accounts, account, sums)
        for day, sums in other.days.items():
            _add(self.days, day, sums)

    def less(self, other: "Totals") -> "Totals":
        """What differs by more than rounding, which must not seem to turn a counter back."""
        return Totals(_less(self.accounts, other.accounts), _less(self.days, other.days))

    def copy(self) -> "Totals":
        return Totals(self.accounts.copy(), self.days.copy())

    def of(self, arm: str | None = None) -> Sums:
        return Sums.of(sums for account, sums in self.accounts.items() if arm in (None, account.arm))

    def by_choice(self) -> dict[tuple[str, str], Sums]:
        """By model and region."""
        found: dict[Any, tuple] = {}
        for account, sums in self.accounts.items():
            _add(found, (account.model or "", account.region or ""), sums)
        return {choice: Sums(*sums) for choice, sums in found.items() if Sums(*sums).calls}

    def to_json(self) -> dict[str, Any]:
        days = sorted(self.days.items())[-DAYS_KEPT:]
        return {"accounts": list(self.accounts.items()), "days": days}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        accounts = {Account(*account): Sums(*sums) for account, sums in stored["accounts"]}
        return cls(dict(accounts), {day: tuple(sums) for day, sums in stored["days"]})


_ESTIMATE, _CORRECTION, _UNMETERED = map(Sums._fields.index, ("estimated_g", "correction_g", "unmetered"))


def _add(sums: dict[Any, tuple], key: Any, change: tuple) -> None:
    sums[key] = tuple(map(add, sums.get(key, NOTHING), change))


def _less(ours: dict[Any, tuple], theirs: dict[Any, tuple]) -> dict[Any, tuple]:
    changes = {}
    for key in ours.keys() | theirs.keys():
        if (one := ours.get(key, NOTHING)) != (other := theirs.get(key, NOTHING)):
            pairs = zip(one, other, strict=False)
            if any(change := tuple(a - b if abs(a - b) > ROUNDING * abs(a) else 0 for a, b in pairs)):
                changes[key] = change
    return changes
