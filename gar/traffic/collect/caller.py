"""Making each call at most once: when to wait, when to try again, and when to stop the run."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from threading import Event, Lock

from gar._utils import GarError
from gar.traffic.collect.calls import IN_FLIGHT, UNSENT, Call, Outcome
from gar.traffic.collect.costs import Spending
from gar.traffic.collect.endpoint import Endpoint, Refused
from gar.traffic.collect.store import Store

BACKOFF_S, LONGEST_WAIT_S = 0.5, 300
TRIES, TRIES_WHEN_LIMITED = 3, 8
IN_A_ROW, IN_A_ROW_AT_FIRST = 20, 5  # the failures that show a fault of the set-up, and not of the requests

_NO_CREDIT = re.compile(
    r"insufficient.quota|your current quota, please|budget.{0,20}exceeded|credit bal", re.I
)
_NO_KEY = re.compile(
    r"api.?key|authenticat|no connected db", re.I
)  # LiteLLM looks for a strange key in its db
_NO_MODEL = re.compile(r"(invalid|unknown|valid|no such) model|model.{0,99}(not.found|not exist)", re.I)
_OF_THE_REQUEST = re.compile(r"context.?(length|window)|too (long|large)|content.?(filter|policy)", re.I)


class Stopped(Exception):
    """The run is ending, so the call was not sent."""


class Caller:
    """`proven` names the models that answered in an earlier run."""

    def __init__(
        self, endpoint: Endpoint, store: Store, spending: Spending, rpm: float | None, proven: set[str]
    ) -> None:
        self._proven = proven
        self.endpoint, self.store, self.spending, self.stop = endpoint, store, spending, Event()
        self._gap_s, self._next_at, self._lock = 60 / rpm if rpm else 0.0, 0.0, Lock()
        self._making: dict[str, Lock] = {}
        self._takes_optional: dict[tuple[str, ...], bool] = {}
        self._answered = Counter[str]()  # by name, in this run
        self._failing: dict[str, dict[str, Outcome]] = defaultdict(dict)  # since each one's last answer

    def outcome(self, call: Call, fault: Callable[[Outcome], str | None] = lambda _: None) -> Outcome:
        """The stored one, or else a new one. `fault` says what makes an answer useless."""
        with self._making.setdefault(call.key, Lock()):
            before = self.store.outcomes.get(call.key, UNSENT)
            if before.status != "open":
                return before
            # What fails a second time, on a model that works, is the fault of that request.
            again = bool(before.error and (call.name in self._proven or self._answered[call.name]))
            outcome = self._tried(call, again)
            if outcome.status == "ok" and (error := fault(outcome)):
                outcome = outcome._replace(error=error)
            self.store.save(call.key, outcome)
        with self._lock:
            self.spending.add(call, outcome)
            self._watch(call, outcome, again)
        self.spending.check()
        return outcome

    def _tried(self, call: Call, again: bool) -> Outcome:
        kind = call.name, *call.optional
        plain, tries, answered = not call.optional, 0, self._answered[call.name]
        while True:
            self._wait_turn()
            plain = plain or self._takes_optional.get(kind) is False
            self.store.save(call.key, IN_FLIGHT)
            try:
                outcome = self.endpoint.ask(call.body if plain else call.optional | call.body)
            except Refused as error:
                status, cause, wait_s = error.status, str(error), error.wait_s
                self.store.save(call.key, UNSENT._replace(error=cause if status in (403, 404) else None))
            else:
                if outcome.status == "ok":
                    self._takes_optional.setdefault(kind, not plain)
                return outcome
            named = any(name in cause.lower() for name in call.optional)
            if not plain and (named or (status in (400, 403, 422) and kind not in self._takes_optional)):
                plain = True
                continue
            self._refuse_set_up(call, status, cause, wait_s, again)
            # A rate limit is waited out for as long as other calls get through.
            tries = 1 if status == 429 and answered < self._answered[call.name] else tries + 1
            answered, wait_s = self._answered[call.name], wait_s or BACKOFF_S * 2 ** (tries - 1)
            if _OF_THE_REQUEST.search(cause) or (0 < status < 500 and status != 429):
                break
            if tries >= (TRIES_WHEN_LIMITED if status == 429 else TRIES):
                break
            if status == 429:
                with self._lock:
                    self._next_at = max(self._next_at, time.monotonic() + wait_s)
            else:
                self.stop.wait(wait_s)
        if not status:
            raise GarError(f"Cannot reach {self.endpoint}. {cause}. Check the base URL and the server.")
        limited = status == 429 and not _OF_THE_REQUEST.search(cause)
        return Outcome("lost" if limited else "failed", cause, billed=False)

    def _wait_turn(self) -> None:
        while not self.stop.is_set():
            with self._lock:
                if (wait_s := self._next_at - time.monotonic()) <= 0:
                    self._next_at = time.monotonic() + self._gap_s
                    return
            self.stop.wait(wait_s)
        raise Stopped

    def _refuse_set_up(self, call: Call, status: int, cause: str, wait_s: float, again: bool) -> None:
        """Stop at a refusal that every other call would meet too."""
        new = not (again or self._answered[call.name] or _OF_THE_REQUEST.search(cause))
        if 300 <= status < 400:
            fix = "Redirects are not followed, so give the final address as the base URL."
        elif status == 402 or _NO_CREDIT.search(cause):
            fix = "Raise the key's budget."
        elif status == 401 or (new and (status == 403 or _NO_KEY.search(cause))):
            fix = "Check the key, and that it may use this model."
        elif new and (status in (200, 404, 405) or _NO_MODEL.search(cause)):
            flag = "--judge NAME" if call.judges else f"--name {call.name}=NAME"
            fix = f"Check the base URL, or give the endpoint's own name for the model with {flag}."
        elif wait_s > LONGEST_WAIT_S:
            fix = f"It asks for a wait of {wait_s / 60:,.0f} minutes."
        else:
            return
        raise GarError(f"The call to {call.body['model']} at {self.endpoint}, was refused ({cause}). {fix}")

    def _watch(self, call: Call, outcome: Outcome, again: bool) -> None:
        """Stop when a model fails time after time. An outage must not go into the log as wrong answers."""
        failing, answered = self._failing[call.name], self._answered[call.name]
        if outcome.error is None:
            self._answered[call.name] += 1
            failing.clear()
        elif not (_OF_THE_REQUEST.search(outcome.error) or again):
            failing[call.key] = outcome
            if len(failing) >= (IN_A_ROW if answered else IN_A_ROW_AT_FIRST):
                self._give_up(call.name)

    def finish(self) -> None:
        """The same for a model that has only failed, in a run too short to show it sooner."""
        for name, failing in self._failing.items():
            if failing and not self._answered[name]:
                self._give_up(name)

    def forgive(self) -> None:
        """When the run stops for a fault, the failures that led up to it are not held against the models."""
        for key, outcome in (pair for failing in self._failing.values() for pair in failing.items()):
            if outcome.status != "ok":
                self.store.save(key, outcome._replace(status="lost" if outcome.billed else "open"))

    def _give_up(self, name: str) -> None:
        *_, last = failing = self._failing[name].values()
        raise GarError(
            f"{len(failing):,} calls in a row to {name} failed, at {self.endpoint} ({last.error}). "
            "Check the model, its name and its params, or do without it."
        )
