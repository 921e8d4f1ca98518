"""Conversations, each of which keeps the model that it began on."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b
from math import inf
from typing import NamedTuple

import numpy as np

from gar._utils import GarError
from gar.grid.times import DAY_S
from gar.policies import Controller, Estimates
from gar.policies.dispatch import NOISE, Dispatcher, Picks
from gar.policies.estimates import Kept

REMEMBERED = 100_000  # in memory; a ledger's database holds the rest
KEPT_S = 30 * DAY_S  # since its last request


class Pin(NamedTuple):
    value: str
    time: float


def digest(name: str) -> str:
    """What is kept in the place of a caller's id, which may be a person's name or address."""
    return blake2b(name.encode(errors="replace"), digest_size=16).hexdigest()


class Pins:
    """Where each of the latest conversations is. Hold the router's lock around every call."""

    def __init__(self) -> None:
        self._held: OrderedDict[str, Pin] = OrderedDict()
        self.unsaved: dict[str, Pin] | None = None  # what has changed, if a database is to be told

    def get(self, name: str) -> str | None:
        pin = self._held.get(digest(name))
        return pin.value if pin and time.time() < pin.time + KEPT_S else None

    def put(self, name: str, value: str) -> None:
        self.hold(key := digest(name), pin := Pin(value, time.time()))
        if self.unsaved is not None:
            self.unsaved[key] = pin

    def hold(self, key: str, pin: Pin) -> None:
        self._held[key] = pin
        self._held.move_to_end(key)
        if len(self._held) > REMEMBERED:
            self._held.popitem(last=False)


class Conversations(Controller):
    """Steers one batch. A session leaves its model only if that cannot take a request, or is barred or slow.

    A request that is `bound` to a choice goes there, even if that breaks a limit. With `charge`, each pick
    becomes its session's model.
    """

    name = "sessions"

    def __init__(
        self, pins: Pins, sessions: np.ndarray | None, bound: Sequence[int | None] | None, charge: bool
    ) -> None:
        self._pins, self._sessions, self._bound, self._charge = pins, sessions, bound, charge
        self._row, self._wanted = 0, -1

    def decide(self, dispatcher: Dispatcher, e: Estimates) -> Picks:
        policy, self._e = dispatcher.policy, e
        self._able = np.ones(e.p.shape, dtype=bool) if e.allowed is None else e.allowed
        for row, choice in enumerate(self._bound or ()):
            if not (
                choice is None
                or self._able[row, choice]
                or (e.obstacle is not None and e.obstacle[row, choice])
            ):
                item = e.choices.items[choice]
                raise GarError(
                    f"The earlier response is from {item.name} in {item.region}, which is not allowed now."
                )
        if policy.latency_ms is not None:
            in_time = self._able & policy.in_time(e)
            self._able = np.where(in_time.any(axis=1, keepdims=True), in_time, self._able)
        e.kept = self._kept = np.zeros(len(e), dtype=int)
        return dispatcher.led_by(self).decide(e)

    def steer(self, values: list[float], costs: list[float], price: float) -> list[float]:
        if self._wanted >= 0 and self._choice is None:  # Other controllers have barred its model.
            return values
        if not (own := self._own()):
            return values
        if self._wanted < 0:
            self._wanted = values.index(max(values))
        if max(values[choice] for choice in own) == -inf:  # The policy passes over it.
            values = [-price * cost for cost in costs]
        return [value if choice in own else -inf for choice, value in enumerate(values)]

    def charge(self, carbon_g: float, choice: int = 0, cost: float = 0.0) -> None:
        e, row, wanted = self._e, self._row, self._wanted
        if wanted >= 0 and choice in self._own():
            worse = e.p.item(row, choice) < e.p.item(row, wanted) - NOISE
            self._kept[row] = Kept.AT_A_LOSS if worse else Kept.FREELY
        if self._charge and self._session:
            self._pins.put(self._session, e.choices.items[choice].name)
        self._row, self._wanted = row + 1, -1

    @property
    def _session(self) -> str | None:
        return None if self._sessions is None else self._sessions[self._row]

    @property
    def _choice(self) -> int | None:
        return self._bound[self._row] if self._bound else None

    def _own(self) -> list[int]:
        """The choices that keep the request in hand where its conversation is."""
        if self._choice is not None:
            return [self._choice]
        model, able = self._session and self._pins.get(self._session), self._able[self._row]
        return [i for i, item in enumerate(self._e.choices.items) if item.name == model and able[i]]
