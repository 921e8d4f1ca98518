"""A router at work on live requests. The service and the LiteLLM plugin both route through this."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from gar._utils import GarError, StrPath
from gar.data import Query
from gar.router import Decision, GARRouter
from gar.router.decision import Bill
from gar.traffic.accounts import CACHED, FAILED, REPORTED, UNROUTED, Account, Entry, Sums
from gar.traffic.entries import label
from gar.traffic.ledger import Ledger
from gar.traffic.release import Release, RouterFile
from gar.traffic.rollout import is_routed, share_of

if TYPE_CHECKING:
    from gar.traffic.sql.store import Store

MAX_ACCOUNTS = 500  # Callers name the models of unrouted requests, and each name is in every commit.
OTHER_MODELS = "other models"


class Usage(NamedTuple):
    """What a call came to, by its feedback. None is not known."""

    carbon_g: float | None
    bill: Bill


class Traffic:
    """Routes requests and takes their feedback by id, from any thread.

    `state` is the ledger's path or URL. A `RouterFile` that needs one has it beside the file by default, and
    is loaded again when it changes. With `live_grid`, routing follows the present intensity, which is
    refreshed in the background until `close`. `shadow` and `share` are for a trial.
    """

    def __init__(
        self,
        router: GARRouter | RouterFile,
        state: StrPath | None = None,
        live_grid: bool = False,
        shadow: bool = False,
        share: float | None = None,
    ) -> None:
        self.share, self._state, self._trial = share_of(shadow, share), state, shadow or share is not None
        self.file = router if isinstance(router, RouterFile) else None
        loaded, name = (router.router, router.name) if isinstance(router, RouterFile) else (router, None)
        self.release = Release(loaded, name, live_grid)
        self.ledger, self.lock = Ledger(self.router, self.share), self.router.lock
        self.store: Store | None = None
        self.releases = deque([self.release], maxlen=3)  # A cascade may outlast the router that began it.
        self._open()
        self.release.start(self.ledger)
        if self.file is not None:
            self.file.watch(lambda router, name: Release(router, name, live_grid))

    @property
    def router(self) -> GARRouter:
        return self.release.router

    @property
    def judges(self) -> bool:
        """Whether feedback may be a cascade's, of this router or of one just before it."""
        return any(release.router.policy.judges for release in self.releases)

    def refresh(self) -> bool:
        """Take up the new router, if one has been loaded. Call this between requests: choices may change."""
        if self.file is None or (release := self.file.take()) is None:
            return False
        with self.lock:
            self.release.stop()
            self.ledger.hand_to(release.router)
            self.release = release
            self.releases.append(release)
            release.start(self.ledger)
        try:
            self._open()
        except GarError as error:  # This router needs a ledger, and the last did not.
            self.file.refuse(f"{error} The accounts are in memory only.")
        return True

    async def synced(self, ids: Iterable[str] = (), names: Iterable[str] = (), age_s: float = np.inf) -> None:
        """Wait until all that is booked is safe, and these calls and pinned names are at hand."""
        if self.store is not None:
            await self.store.synced(ids, names, age_s)

    def routes(self, session_id: str | None) -> bool:
        """Whether a request is in the share that is routed."""
        return is_routed(session_id, self.share)

    def route(
        self,
        query: Query,
        available: np.ndarray | None = None,
        cascade: bool = False,
        team: str | None = None,
        bound: int | None = None,
    ) -> Decision:
        """Pick, among the choices that are `available`, and count the request at its estimate.

        With `cascade`, a decision that `may_follow` is the first call of a `Chain`. A request that is `bound`
        to a choice goes there, whatever the router would pick.
        """
        return self.route_many([query], available, cascade, [team], [bound])[0]

    def route_many(
        self,
        queries: Sequence[Query],
        available: np.ndarray | None = None,
        cascade: bool = False,
        teams: Iterable[str | None] = (),
        bound: Sequence[int | None] | None = None,
    ) -> list[Decision]:
        """The same picks as one by one, in far less time. If one request is refused, none is counted."""
        release = self.release

        def record(decisions: list[Decision]) -> None:
            for decision, query, team in zip(decisions, queries, teams or repeat(None), strict=False):
                entry = release.meter.routed(decision, query.dataset, team)
                self.ledger.add(entry, charged=release is self.release)
            release.review.count((query.dataset for query in queries), decisions)

        return release.router.decide_many(queries, True, available, record, cascade, bound)

    def reroute(
        self,
        request_id: str,
        query: Query,
        available: np.ndarray | None,
        cascade: bool = False,
        bound: int | None = None,
    ) -> Decision:
        """Pick again for a request whose call failed, and book it there."""
        with self.lock:
            with self.ledger.unbilled(sent := self.ledger.pending(request_id)):
                [decision] = self.router.decide_many([query], False, available, None, cascade, [bound])
            decision = decision._replace(id=request_id, ticket=sent.ticket)
            self._move(sent, self.release.meter.routed(decision))
            self.keep(query.session_id, decision.model.name)
            return decision

    def assign(self, choice: int, request_id: str | None = None, team: str | None = None) -> str:
        """Book a new or pending request to a choice that was not picked: a violation, with no estimate."""
        with self.lock:
            item = self.router.choices.items[choice]
            entry = self.release.meter.new(item.name, item.region, None, team)._replace(
                violated=True,
                certified=False,
                carbon_g=0.0,
                estimated_g=0.0,
                ticket=self.router.dispatcher.ticket,
            )
            return self._book(entry, request_id).id

    def would(self, queries: Sequence[Query], available: np.ndarray | None = None) -> list[Decision]:
        """The picks for requests that are not routed. They spend from budgets and caps of their own."""
        release = self.release
        decisions = release.shadow.decide_many(queries, available=available)
        with self.lock:
            release.review.count((query.dataset for query in queries), decisions)
        return decisions

    def pass_by(
        self,
        place: tuple[str, str | None],
        pick: Decision | None,
        query: Query,
        team: str | None = None,
        request_id: str | None = None,
    ) -> Entry:
        """Book a request that goes to the model and region that it would without GAR, beside the `pick`."""
        with self.lock:
            meter = self.release.meter
            self.keep(query.session_id, place[0])
            accounts = self.ledger.totals.accounts
            if len(accounts) >= MAX_ACCOUNTS and Account(UNROUTED, *place) not in accounts:
                place = place if place in self.ledger.steering.index else (OTHER_MODELS, None)
            return self._book(meter.unrouted(meter.new(*place, query.dataset, team), pick), request_id)

    def keep(self, session_id: str | None, model: str) -> None:
        if session_id:
            self.ledger.pins.put(session_id, label(model) or "")

    def settle(
        self,
        request_id: str,
        output_tokens: float,
        input_tokens: float | None = None,
        latency_ms: float | None = None,
        served_by: tuple[str, str | None] | None = None,
        cost_usd: float | None = None,
        cut: bool | None = None,
        cached: bool = False,
    ) -> Usage:
        """Report a call's real size. `served_by` is where it really ran, and `cost_usd` its real bill.

        `cut` is as in `gar.Reply`. A `cached` answer took no energy and no dollars. A call that another
        replica routed must have been looked up, by `synced`.
        """
        with self.lock:
            sent, meter = self.ledger.pending(request_id), self.release.meter
            if served_by not in (None, (sent.model, sent.region)):
                sent = meter.diverted(sent, *served_by or ())
            capped = sent.max_tokens is not None and sent.is_cut(output_tokens, cut)
            if cached:
                output_tokens, input_tokens, cost_usd = 0, 0, None
            entry = meter.used(sent, output_tokens, input_tokens, cost_usd, capped)
            final, planner = capped and not sent.may_follow, self.router.dispatcher.planner
            if final and planner:
                planner.cuts += 1
            self.ledger.amend(
                entry._replace(status=CACHED if cached else REPORTED, cut=final, **self.timing(latency_ms))
            )
            return Usage(entry.carbon_g, entry.bill)

    def cancel(self, request_id: str, for_good: bool = True) -> Usage:
        """Report a call that gave no answer. Its estimates are taken back, and it saves nothing.

        Unless that is `for_good`, a retry may still book the request anew.
        """
        with self.lock:
            entry = self.release.meter.used(self.ledger.pending(request_id), 0, 0)
            nothing: Any = dict.fromkeys(("estimated_g", "baseline_g", "waiting_saves_g"), 0.0)
            status = FAILED if for_good else entry.status
            self.ledger.amend(entry._replace(status=status, pick_g=entry.pick_g and 0.0, **nothing))
            return Usage(0.0, entry.bill)

    def timing(self, latency_ms: float | None) -> dict[str, Any]:
        """What the ledger keeps of a request that took so long."""
        limit = self.router.policy.latency_ms
        return (
            {}
            if latency_ms is None
            else {"latency_ms": float(latency_ms), "late": latency_ms > (limit or np.inf)}
        )

    def uncertify(self, call_id: str, why: str) -> None:
        """Count a request that was certified when it was routed, and is so no longer."""
        with self.lock:
            self.ledger.note(call_id, certified=False)
            self.release.review.uncertify(why)

    def totals(self, arm: str | None = None) -> Sums:
        """Of every replica, as far as this one has read."""
        with self.lock:
            return self.ledger.totals.of(arm)

    def close(self) -> None:
        self.release.stop()
        if self.file is not None:
            self.file.stop()
        if self.store is not None:
            self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _book(self, entry: Entry, request_id: str | None) -> Entry:
        if request_id is not None:
            return self._move(self.ledger.pending(request_id), entry)
        self.ledger.add(entry)
        return entry

    def _move(self, sent: Entry, to: Entry) -> Entry:
        kept = {name: getattr(sent, name) for name in ("id", "time", "ticket", "dataset", "team")}
        return self.ledger.amend(to._replace(**kept))

    def _open(self) -> None:
        """A router with nothing to carry over a restart has no database, unless one is named or is there."""
        beside = None if self.file is None else Path(f"{self.file.path}.state")
        found = beside and (beside.exists() or Path(f"{beside}.migrating").exists())
        needed = self.router.dispatcher.controllers or self._trial or found
        state = beside if self._state is None and needed else self._state
        if self.store is None and state is not None:
            from gar.traffic.sql.opening import open_store

            self.store = open_store(self.ledger, self.release.meter, state, beside)
