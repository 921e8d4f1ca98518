"""One live request's cascade: each answer is booked and judged, and each further call is counted."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from time import time
from typing import Any, NamedTuple, Self, cast

import numpy as np

from gar.data import Query
from gar.router import Decision
from gar.router.run import Reply, Run
from gar.traffic.accounts import Entry
from gar.traffic.live import Traffic, Usage
from gar.traffic.release import Release
from gar.traffic.steering import Steering

CALL_FAILED = "a call of its cascade failed"
ONLY_CUT = "its cascade ended with no whole answer"
FORGOTTEN = "its cascade was no longer held"


class Step(NamedTuple):
    """What follows a call's feedback: the `next` call, or else the one whose answer `stands`, if any does."""

    usage: Usage
    why: str
    certified: bool
    next: Decision | None = None
    stands: Entry | None = None
    cut: bool = False  # whether the answer that stands stopped at a token limit


class Chain:
    """Takes the feedback for the call that `next` names, until that is None. It keeps no answer's text.

    `first` is from `Traffic.route(query, cascade=True)`. It ends under the router that it began with.
    """

    next: Decision | None

    def __init__(
        self, traffic: Traffic, first: Decision, query: Query, release: Release | None = None
    ) -> None:
        self.traffic, self.query, self._first = traffic, query, first
        self._release = release or traffic.release
        self._run = Run(self._release.router, first, cast(str | None, query.prompt))
        self._calls: dict[str, Entry] = {}  # as they were settled
        self._latency_ms = 0.0
        self._certified, self._violated = first.certified, first.violated
        self._failed: list[int] = []
        self._expect(first)

    @classmethod
    def resumed(
        cls, traffic: Traffic, query: Query, earlier: Sequence[tuple[str, Reply | None]], call_id: str
    ) -> Self | None:
        """A cascade that another process began, from its query and the `earlier` calls' ids and replies.

        None if these are not the calls of a cascade whose router is at hand, or one of them failed.
        """
        with traffic.lock:
            entries: Any = [
                *(traffic.ledger.latest.get(one) for one, _ in earlier),
                traffic.ledger.pending(call_id),
            ]
        replies: Any = [reply for _, reply in earlier]
        if (
            None in entries
            or None in replies
            or [one.requests for one in entries] != [1] + [0] * len(earlier)
        ):
            return None
        release = next((one for one in reversed(traffic.releases) if one.name == entries[0].router), None)
        if release is None or not all(one.may_follow and one.router == release.name for one in entries):
            return None
        router, index = release.router, Steering(release.router).index
        again = router.decide(replace(query, session_id=None, deadline=None), charge=False, cascade=True)
        calls = [
            again._replace(
                id=one.id,
                choice=(choice := index[one.model, one.region]),
                model=router.choices.items[choice],
                max_tokens=one.max_tokens,
                why_uncertified=None if entries[0].certified else "its first call was not",
            )
            for one in entries
        ]
        chain = cls(traffic, calls[0], query, release)
        for entry, call, reply in zip(entries, calls, replies, strict=False):
            chain._run.take(call, reply, entry.carbon_g)
            chain._run.choose()
            chain._calls[entry.id], chain._latency_ms = entry, chain._latency_ms + (reply.latency_ms or 0.0)
        chain._certified = all(one.certified is not False for one in entries)
        chain._violated = any(one.violated for one in entries)
        chain.next = chain._run.next = calls[-1]
        chain.due = entries[-1].start or entries[-1].time
        return chain

    def answered(self, reply: Reply, cost_usd: float | None = None, cached: bool = False) -> Step:
        """Book the answer to `next`, and judge it. A `cached` one took no energy."""
        traffic, run, made = self.traffic, self._run, self.next
        assert made is not None
        if reply.latency_ms is None:
            reply = replace(reply, latency_ms=self._waited_ms())
        with traffic.lock:
            cut = made.is_cut(reply.tokens, reply.cut)
            usage = traffic.settle(
                made.id, reply.tokens, reply.input_tokens, None, None, cost_usd, cut, cached
            )
            self._close(made, reply.latency_ms or 0.0)
            if made is not run.next:  # the last resort, which is not judged
                return self._end(usage, f"The answer of {made.model.name} stands.", made, cut)
            further = run.answered(reply, usage.carbon_g or 0.0, record=self._record)
            run.calls[-1] = run.calls[-1]._replace(
                reply=replace(reply, text=None, output_tokens=reply.tokens)
            )
            self._uncertify(run.why_uncertified)
            if further is not None:
                return self._go_on(usage, run.why, further)
            if run.cut and made.max_tokens is not None and not run.router.policy.max_cut:
                return self._last_resort(usage, f"The answer of {made.model.name} was cut", ONLY_CUT)
            return self._end(usage, run.why, run.standing.decision, run.cut)

    def failed(self, latency_ms: float | None = None) -> Step:
        """The call that `next` names gave no answer. One in hand stands, unless that was cut."""
        run, made = self._run, self.next
        assert made is not None
        with self.traffic.lock:
            if not run.calls:
                self.next = None
                return unchained(self.traffic, made.id, None)
            usage = self.traffic.cancel(made.id)
            self._close(made, self._waited_ms() if latency_ms is None else latency_ms)
            self._failed.append(made.choice)
            cause = f"The call to {made.model.name} failed"
            if run.cut:
                return self._last_resort(usage, cause, CALL_FAILED)
            self._uncertify(CALL_FAILED)
            why = f"{cause}, so the answer of {run.model.name} stands."
            return self._end(usage, why, run.standing.decision, False)

    def _last_resort(self, usage: Usage, cause: str, why_uncertified: str) -> Step:
        """No whole answer is in hand: the best single call with no cap, to a new model if there is one."""
        router, run, e = self._release.router, self._run, self._first.estimates
        assert e is not None
        self._uncertify(why_uncertified)
        left = np.ones(len(router.choices), dtype=bool) if e.allowed is None else e.allowed[0].copy()
        left[self._failed] = False
        new = left & ~np.isin(e.choices.model, [e.choices.model[call.decision.choice] for call in run.calls])
        if not left.any():
            why = f"{cause} and no other can be made, so the cut answer of {run.model.name} stands."
            return self._end(usage, why, run.standing.decision, True)
        at_once = replace(self.query, deadline=None)
        pick: Any = router.decide(at_once, charge=False, available=new if new.any() else left)
        further = router.further(self._first, pick.estimates, pick.choice, inf, pick.violated)
        further = further._replace(certified=False, why_uncertified=why_uncertified, start=None)
        self._record([further], charged=False)
        why = f"{cause} and no whole answer is in hand, so {further.model.name} is called with no cap."
        return self._go_on(usage, why, further)

    def _record(self, decisions: list[Decision], charged: bool = True) -> None:
        entry = self._release.meter.further(decisions[0], self._last)
        self.traffic.ledger.add(entry, charged and self._release is self.traffic.release)

    @property
    def _last(self) -> Entry:
        return next(reversed(self._calls.values()))

    def _expect(self, call: Decision) -> None:
        self.next = call
        self.due = max(time(), call.start.timestamp() if call.start else 0)  # when it is to be made

    def _waited_ms(self) -> float:
        return 1000 * max(time() - self.due, 0)

    def _close(self, made: Decision, latency_ms: float) -> None:
        self.next, self._calls[made.id] = None, self.traffic.ledger.latest[made.id]
        self._latency_ms += latency_ms

    def _uncertify(self, why: str | None) -> None:
        if why is not None and self._certified:
            self._certified = False
            self.traffic.uncertify(self._last.id, why)

    def _go_on(self, usage: Usage, why: str, further: Decision) -> Step:
        if further.violated and not self._violated:
            self.traffic.ledger.note(further.id, violated=True)
        self._violated |= further.violated
        self._expect(further)
        return Step(usage, why, self._certified, further)

    def _end(self, usage: Usage, why: str, stands: Decision, cut: bool) -> Step:
        timing = self.traffic.timing(self._latency_ms)
        self.traffic.ledger.note(self._last.id, cut=cut and stands.max_tokens is not None, **timing)
        self.traffic.keep(self.query.session_id, stands.model.name)
        return Step(usage, why, self._certified, None, self._calls[stands.id], cut)


def unchained(traffic: Traffic, call_id: str, reply: Reply | None, cost_usd: float | None = None) -> Step:
    """Book a call that has no `Chain`: a single one, or one whose chain is gone. With no reply, it failed."""
    with traffic.lock:
        sent = traffic.ledger.pending(call_id)
        name, again = (
            sent.model,
            "Use a whole answer from an earlier call, or route" if sent.earlier else "Route",
        )
        if reply is None:
            why = f"The call to {name} failed, and counts for nothing. {again} the request again."
            return Step(traffic.cancel(call_id), why, False)
        latency_ms = None if sent.earlier else reply.latency_ms  # that of the chain is not known
        usage = traffic.settle(
            call_id, reply.tokens, reply.input_tokens, latency_ms, None, cost_usd, reply.cut
        )
        cut = sent.is_cut(reply.tokens, reply.cut)
        if not sent.may_follow:
            why = f"The answer of {name} stands: the request makes one call."
            return Step(usage, why, bool(sent.certified), None, sent, cut)
        if sent.certified:
            traffic.uncertify(call_id, FORGOTTEN)
    why = "The call is counted, but its cascade cannot go on: it expired, or is not held by this process."
    if cut:
        return Step(
            usage,
            f"{why} The answer of {name} was cut, so it is not final. {again} the request again.",
            False,
        )
    return Step(usage, f"{why} The answer of {name} stands, unjudged.", False, None, sent)
