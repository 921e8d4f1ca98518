"""The state files of format versions 1 and 2: a snapshot on the first line, then a line for each event."""

from dataclasses import dataclass
from math import inf
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, with_config

from gar._utils import GarError
from gar.data import place_of
from gar.policies.caps import upgraded_state
from gar.traffic.accounts import CARRIED, ESTIMATED, REPORTED, ROUTED, Account, Entry, Sums, Totals
from gar.traffic.entries import Meter
from gar.traffic.ledger import Ledger, totals_of

_Usd = float | None
_Figures = dict[str, int | float | list[int | float]]
# The id, ticket, choice, carbon, grams for a Wh, input tokens, baseline, and whether it was a violation.
# Version 2 adds whether it was certified; then the two sides of its bill and its length ratio; then extras.
_Head = Literal["sent", "moved"]
_Call = (
    tuple[_Head, str, int, int, float, float, float, float, bool, bool, _Usd, _Usd, float]
    | tuple[_Head, str, int, int, float, float, float, float, bool, bool, _Usd, _Usd, float, dict[str, Any]]
    | tuple[_Head, str, int, int, float, float, float, float, bool, bool]
    | tuple[_Head, str, int, int, float, float, float, float, bool]
)
_Reported = (  # the id, where it ran, grams for a Wh there, output and input tokens, latency, and its bill
    tuple[Literal["reported"], str, int, float, float, float | None, float | None, _Usd, _Usd]
    | tuple[Literal["reported"], str, int, float, float, float | None, float | None]
)
_Tallied = tuple[Literal["tallied"], dict[str, int | float]]  # to be added to the totals
_State = tuple[Literal["state"], dict[str, _Figures]]  # of the controllers that calls do not rebuild
_CapsState = tuple[Literal["tolls"], _Figures]  # the same, in version 1
_NO_FIGURES: Any = dict.fromkeys(("input_tokens", "output_tokens", "energy_wh", "carbon_g", "cost_usd"), 0.0)
_ELSE = Account(ROUTED, None, None)  # These files did not split their sums by model.


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass
class _Snapshot:
    format: Literal["gar-state"]
    version: Literal[1, 2]
    router: dict[str, Any]
    dispatcher: dict[str, _Figures]
    totals: dict[str, int | float | list[int]]
    requests: list[_Call | str]  # oldest first; just the id, once it has reported


def replay(content: bytes, name: str, when: float, ledger: Ledger, meter: Meter) -> None:
    """Book a whole file in a new ledger. Its calls have no times, so each is dated `when`."""
    head, *events = content.split(b"\n")  # A last event that a crash cut short is left out.
    try:
        state = _Replay(TypeAdapter(_Snapshot).validate_json(head), when, ledger, meter)
        state.play(
            map(TypeAdapter(_Call | _Reported | _Tallied | _State | _CapsState).validate_json, events[:-1])
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise GarError(
            f"{name} is damaged, or is not a GAR ledger. To start new accounts, move it away or name another."
        ) from None


class _Replay:
    """The file may be of an earlier fit, so its choices and their energy are taken from the file itself."""

    def __init__(self, snapshot: _Snapshot, when: float, ledger: Ledger, meter: Meter) -> None:
        self.when, self.ledger, self.meter, self.router = when, ledger, meter, snapshot.router
        self.choices = self.router["models and regions"]
        self.pues = self.router.get("region_pue") or [self.router["pue"]] * len(self.choices)
        names = list(dict.fromkeys(model for model, _ in self.choices))
        if len(names) != len(self.router["energy"]):  # Some models of its pool had no region in use.
            names = list(meter.router.pool.names)
        self.joules = dict(zip(names, self.router["energy"], strict=False))
        self.taken = self._inherit(snapshot.dispatcher)
        totals: Any = dict(snapshot.totals)
        first, further = totals.pop("by_choice"), totals.pop("further", None) or [0] * len(self.choices)
        for choice, requests, more in zip(self.choices, first, further, strict=True):
            ledger.totals.add(Totals({Account(ROUTED, *choice): Sums(requests, requests + more)}))
        ledger.totals.add(Totals({_ELSE: Sums(**totals)}))
        for call in snapshot.requests:
            if isinstance(call, str):  # It is in the sums. Its id is kept, to refuse a second feedback.
                ledger.hold(Entry(call, when, CARRIED, 0, **_NO_FIGURES))
            else:  # Its figures move to its own choice, where its feedback will find them.
                ledger.hold(entry := self._entry(call))
                own = Sums(*entry.sums())._replace(requests=0, calls=0)
                ledger.totals.add(Totals({entry.account: own, _ELSE: tuple(-one for one in own)}))
                ledger.totals.add(Totals(days=totals_of([entry]).days))

    def play(self, events: Any) -> None:
        ledger = self.ledger
        states: dict[str, Any] = {}
        for event in events:
            match event:
                case ("sent", *_):
                    ledger.add(self._entry(event))
                case ("moved", call_id, *_):
                    ledger.amend(self._entry(event)._replace(ticket=ledger.pending(call_id).ticket))
                case ("reported", call_id, *usage):
                    ledger.amend(self._reported(ledger.pending(call_id), *usage))
                case ("tallied", counts):
                    ledger.totals.add(Totals({_ELSE: Sums(**counts)}))
                case (kind, state):
                    states = state if kind == "state" else {"caps": state}
        self._inherit({name: state for name, state in states.items() if name in self.taken})

    def _inherit(self, states: dict[str, Any]) -> list[str]:
        places = list(dict.fromkeys(place_of(region) for _, region in self.choices))
        terms = {
            "pacer": [self.router.get("budget_g"), self.router.get("window")],
            "caps": [places, self.router.get("region_caps")],
        }
        stored = {
            name: {"terms": terms.get(name), "state": one} for name, one in upgraded_state(states).items()
        }
        return self.ledger.steering.inherit(stored)

    def _entry(self, line: Any) -> Entry:
        padded: Any = [*line, *(True, None, None, 1.0, {})[len(line) - 9 :]]  # with what an older line lacks
        _, call_id, ticket, choice, carbon_g, grams_per_wh, read, baseline_g, violated, *rest = padded
        certified, cost_usd, baseline_usd, ratio, extras = rest
        earlier, pue, (model, region) = extras.get("earlier"), self.pues[choice], self.choices[choice]
        energy_wh = carbon_g / grams_per_wh if grams_per_wh else None
        per_request, per_token, per_input = self.joules[model]
        answer_j = energy_wh and 3600 * energy_wh - per_request - per_input * read
        return Entry(
            *(call_id, self.when, ESTIMATED, int(earlier is None), ROUTED, None, model, region),
            input_tokens=read,
            output_tokens=max(answer_j, 0.0) / per_token if answer_j and per_token else None,
            energy_wh=energy_wh and energy_wh * pue,
            carbon_g=carbon_g,
            cost_usd=cost_usd,
            estimated_g=carbon_g,
            baseline_g=baseline_g,
            baseline_usd=baseline_usd,
            waiting_saves_g=float(extras.get("waiting_saves_g", 0)),
            violated=violated and earlier is None,
            certified=certified if earlier is None else None,
            pue=pue,
            grams_per_wh=grams_per_wh,
            ticket=ticket,
            max_tokens=extras.get("max_tokens") and int(extras["max_tokens"]),
            may_follow=bool(extras.get("may_follow")),
            length_ratio=ratio,
            earlier_usd=earlier and earlier[0],
            earlier_baseline_usd=earlier and earlier[1],
        )

    def _reported(self, sent: Entry, choice: int, grams_per_wh: float, *usage: Any) -> Entry:
        padded: Any = (*usage, None, None)
        tokens, read, latency_ms, cost_usd, baseline_usd = padded[:5]
        read, model = sent.input_tokens or 0.0 if read is None else read, self.choices[choice][0]
        pool, joules = self.meter.router.pool, self.joules[model]
        now = {m.name: [m.joules_per_request, m.joules_per_token, m.joules_per_input_token] for m in pool}
        if now.get(model) == joules:
            energy_wh = self.meter.router.energy_wh(model, tokens, read)
        else:
            energy_wh = (joules[0] + joules[1] * tokens + joules[2] * read) / 3600
        return sent._replace(
            status=REPORTED,
            input_tokens=read,
            output_tokens=tokens,
            energy_wh=energy_wh * sent.pue,
            carbon_g=energy_wh * grams_per_wh,
            cost_usd=cost_usd,
            baseline_usd=baseline_usd,
            latency_ms=latency_ms,
            late=(latency_ms or 0) > (self.router.get("latency_ms") or inf),
        )
