"""The books of live traffic: what was sent where, what it emitted, and which requests may still report."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter, with_config

from gar.dispatch import MOVING
from gar.errors import GarError
from gar.files import StrPath
from gar.journal import Journal
from gar.router import GARRouter, Receipt

FORMAT_VERSION = 1
REMEMBERED = 100_000  # feedback may come for any of this many latest requests

_Figures = dict[str, int | float | list[int | float]]


class UnknownRequest(GarError):
    """Feedback for a request that was never routed here, or too long ago."""


class AlreadyReported(GarError):
    """A second feedback for one request."""


# These three are the lines of a state file: a field may be added only at the end, with a default.
class Sent(NamedTuple):
    kind: Literal["sent"]
    id: str
    ticket: int
    choice: int
    carbon_g: float
    grams_per_wh: float
    input_tokens: float
    baseline_g: float
    violated: bool


class Reported(NamedTuple):
    kind: Literal["reported"]
    id: str
    choice: int  # where it really ran
    grams_per_wh: float
    output_tokens: float
    input_tokens: float | None
    latency_ms: float | None


class Tolls(NamedTuple):
    """The region caps' state. It is small, and moves by more than the picks, so it is written whole."""

    kind: Literal["tolls"]
    state: _Figures


@dataclass
class Totals:
    by_choice: list[int]
    violations: int = 0
    reported: int = 0
    expired: int = 0
    estimated_g: float = 0.0  # of every request, as it was routed
    baseline_g: float = 0.0
    reported_g: float = 0.0
    correction_g: float = 0.0
    timed: int = 0
    latency_ms: float = 0.0
    late: int = 0


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass
class _Snapshot:
    format: Literal["gar-state"]
    version: int
    router: dict[str, Any]
    dispatcher: dict[str, _Figures]
    totals: Totals
    requests: list[Sent | str]  # oldest first; just the id, once it has reported


class Accounts:
    """Counts each request and each feedback once, in memory and, with `state`, in that file.

    It holds numbers and ids only. It is not thread-safe: `Traffic` locks around it.
    """

    def __init__(self, router: GARRouter, state: StrPath | None = None) -> None:
        self.router = router
        self.totals = Totals([0] * len(router.choices))
        self._requests: OrderedDict[str, Sent | None] = OrderedDict()
        self.journal = None if state is None else Journal(state, self._snapshot)
        if self.journal is not None:
            try:
                if lines := self.journal.read():
                    self._resume(lines, str(state))
                self.journal.compact()
            except BaseException:
                self.journal.close(save=False)
                raise

    def add(self, requests: Sequence[Sent], charged: bool) -> None:
        """Count requests. `charged` says that the router made the picks, and so has charged its budget."""
        for sent in requests:
            self._add(sent, charged)
        if self.journal is not None and (caps := self.router.dispatcher.caps) is not None:
            state = {name: value for name, value in vars(caps).items() if name in MOVING}
            self.journal.append([*requests, Tolls("tolls", state)])
        elif self.journal is not None:
            self.journal.append(requests)

    def settle(self, report: Reported) -> float:
        """Put a request's real carbon, which this gives, in the place of its estimate."""
        carbon_g = self._settle(report)
        if self.journal is not None:
            self.journal.append([report])
        return carbon_g

    def pending(self, request_id: str) -> Sent:
        if request_id not in self._requests:
            raise UnknownRequest(
                f"That id is not among the last {REMEMBERED:,} requests. Nothing was counted."
            )
        if (sent := self._requests[request_id]) is None:
            raise AlreadyReported("That request already has its feedback, which stands. Nothing was counted.")
        return sent

    def _add(self, sent: Sent, charged: bool) -> None:
        dispatcher, totals = self.router.dispatcher, self.totals
        if not charged and dispatcher.pacer is not None:
            dispatcher.pacer.charge(sent.carbon_g)
        if not charged and dispatcher.caps is not None:
            dispatcher.caps.charge(self.router.choices.region.item(sent.choice), 0.0)
        totals.by_choice[sent.choice] += 1
        totals.violations += sent.violated
        totals.estimated_g += sent.carbon_g
        totals.baseline_g += sent.baseline_g
        self._requests[sent.id] = sent
        if len(self._requests) > REMEMBERED:
            totals.expired += self._requests.popitem(last=False)[1] is not None

    def _settle(self, report: Reported) -> float:
        sent, totals, limit = self.pending(report.id), self.totals, self.router.policy.latency_ms
        model = self.router.choices.items[report.choice].name
        receipt = Receipt(sent.ticket, model, sent.carbon_g, report.grams_per_wh, sent.input_tokens)
        carbon_g = self.router.feedback(receipt, report.output_tokens, report.input_tokens)
        self._requests[sent.id] = None
        totals.reported += 1
        totals.reported_g += carbon_g
        totals.correction_g += carbon_g - sent.carbon_g
        if report.latency_ms is not None:
            totals.timed += 1
            totals.latency_ms += report.latency_ms
            totals.late += limit is not None and report.latency_ms > limit
        return carbon_g

    def _identity(self) -> dict[str, Any]:
        """All that gives the accounts their meaning, as JSON gives it back."""
        router, choices = self.router, self.router.choices
        return {
            "policy": router.policy.label,
            **asdict(router.policy),
            "models and regions": [[item.name, item.region] for item in choices.items],
            "energy": [
                [m.joules_per_request, m.joules_per_token, m.joules_per_input_token] for m in router.pool
            ],
            "pue": choices.pue,
            "region_caps": choices.caps,
        }

    def _snapshot(self) -> dict[str, Any]:
        requests = [sent or request_id for request_id, sent in self._requests.items()]
        state = self.router.dispatcher.state()
        return vars(_Snapshot("gar-state", FORMAT_VERSION, self._identity(), state, self.totals, requests))

    def _resume(self, lines: list[bytes], name: str) -> None:
        afresh = "To start new accounts, move it away or name another state file."
        try:
            head, now = TypeAdapter(dict[str, Any]).validate_json(lines[0]), self._identity()
            if head["format"] == "gar-state" and head["version"] > FORMAT_VERSION:
                problem = f"has format version {head['version']}, from a newer GAR. Upgrade GAR."
            elif changed := [key for key, value in head["router"].items() if now.get(key) != value]:
                problem = f"holds the accounts of another router: {changed[0]} differs. {afresh}"
            else:
                return self._replay(TypeAdapter(_Snapshot).validate_python(head), lines[1:])
        except (ValueError, LookupError, TypeError, AttributeError):
            problem = f"is damaged, or is not a GAR state file. {afresh}"
        raise GarError(f"{name} {problem}")

    def _replay(self, snapshot: _Snapshot, events: list[bytes]) -> None:
        if len(snapshot.totals.by_choice) != len(self.totals.by_choice):
            raise ValueError("not a count for each choice")
        dispatcher, tolls = self.router.dispatcher, {}
        dispatcher.restore(snapshot.dispatcher)
        self.totals = snapshot.totals
        self._requests.update((r, None) if isinstance(r, str) else (r.id, r) for r in snapshot.requests)
        for event in map(TypeAdapter(Sent | Reported | Tolls).validate_json, events):
            if isinstance(event, Sent):
                self._add(event, charged=False)
            elif isinstance(event, Reported):
                self._settle(event)
            else:
                tolls = {"caps": event.state}
        dispatcher.restore(dispatcher.state() | tolls)
