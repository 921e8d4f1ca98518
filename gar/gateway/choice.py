"""The choice among a gateway's deployments. Nothing here needs LiteLLM."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gar._utils import GarError
from gar.data import Query
from gar.gateway.abilities import Demand
from gar.gateway.books import Books, cause_of
from gar.gateway.call import Call
from gar.gateway.callers import session_of, team_of
from gar.gateway.candidates import Candidates
from gar.gateway.entries import behind
from gar.gateway.limits import Deployment, Limits, is_routed_only, labels_of, metadata_of, stated_in
from gar.gateway.responses import UNKNOWN
from gar.gateway.view import Place, View, place_for
from gar.traffic import Chain, query_of
from gar.traffic.requests import can_be_judged
from gar.traffic.rollout import is_routed

_Request = Mapping[str, Any]
_Read = Callable[[list[Deployment]], Candidates]  # It reads the request, and so may raise.

_logger = logging.getLogger("gar.gateway")


class Gateway(Books):
    """Chooses among a gateway's deployments, by the `gar_model` and `gar_region` in their `model_info`."""

    def __init__(self, *of_books: Any, **options: Any) -> None:
        super().__init__(*of_books, **options)
        self._labels: dict[Any, set[str]] = {}  # the gar_models that each group has had
        self._seen: dict[Any, dict[Place, Deployment]] = {}  # in each group, healthy or not
        self._missed: set[Place] = set()

    def meet(self, call: Call, request: _Request, *metadata: Mapping[str, Any]) -> None:
        """At its first attempt, read whose request it is, and draw its arm."""
        if call.routed is None:
            notes = [*metadata, *metadata_of(request)]
            call.session_id, call.team = session_of(request, notes), team_of(notes)
            call.routed = is_routed(call.session_id, self.share)

    def recall(self, call: Call) -> None:
        """Look up the earlier response. In a trial, a chain of them with no session stays in one arm."""
        if call.previous is None or self.traffic is None:
            return
        with self.guarded("Looking up the earlier response"), self._lock:
            call.previous = call.previous.recalled(self.traffic.ledger.pins)
        if 0 < self.share < 1 and not (call.id or call.session_id or call.previous.routed is None):
            call.routed = call.previous.routed

    def select(
        self,
        deployments: Sequence[Deployment],
        messages: Any,
        metadata: Mapping[str, Any],
        call: Call,
        request: _Request | None = None,
    ) -> list[Deployment]:
        """The deployments that may serve this attempt: within its limits, and if it is routed, able to.

        `request` is the rest of what the caller sent, such as tools. One that is refused is not charged.
        """
        request = request or {}
        self.refresh()
        self.meet(call, request, metadata)
        notes = [metadata, *metadata_of(request)]
        labels = self._labels.setdefault(deployments[0].get("model_name") if deployments else None, set())
        labels.update(labels_of(d)[0] for d in deployments)
        with self._lock:
            view = call.view = call.view if call.follows and call.view else self.view
            call.next, call.decision = None, call.decision if call.follows else None
            stand_ins = [one for d in deployments for one in view.entries.stand_ins(d, labels)]
            limits = Limits.of(*notes)
            read = partial(self._candidates, call, view, messages, notes, limits, request)
            picked = list(map(behind, self._select(call, view, stand_ins, limits, read, bool(messages))))
        if call.next is not None:  # If they fail, they fail at every effort.
            call.tried.update(view.place(one) for one in stand_ins if any(behind(one) is d for d in picked))
        return list({id(d): d for d in picked}.values())

    def may_be_ours(self, group: str, healthy: Sequence[Deployment]) -> bool:
        """Whether the router picks in a group. With no deployment healthy, that is as it was last seen."""
        return any(labels_of(d)[0] for d in healthy) if healthy else any(self._labels.get(group, ["unseen"]))

    def check(self, request: _Request, messages: Any, call: Call) -> None:
        """Refuse a request that is on its way to a deployment that was not picked, and would fail there."""
        demand = Demand.of(query_of(messages, request, **stated_in(*metadata_of(request))), request)
        model = self.view.models.get(self.view.place(request))
        if model is not None and not call.tried:  # A caller who bypasses the router keeps their own params.
            model = replace(model, params={})
        if (fit := demand.fit(model, request)).hopeless:
            name = labels_of(request)[0] or str(request.get("model"))
            raise demand.refusal("The deployment cannot take this request", {name: fit.obstacle})

    def look(self, call: Call, request: _Request, messages: Any) -> None:
        """Estimate a request that is not routed, and that names its deployment."""
        notes = metadata_of(request)
        with self._lock:
            read = partial(self._candidates, call, self.view, messages, notes, Limits.of(*notes), request)
            self._shadow(call, read, [request])

    def _candidates(
        self,
        call: Call,
        view: View,
        messages: Any,
        notes: list[Mapping[str, Any]],
        limits: Limits,
        request: _Request,
        deployments: list[Deployment],
    ) -> Candidates:
        query: Query = query_of(messages, request, **stated_in(*notes), session_id=call.session_id)
        call.dataset = query.dataset
        return Candidates(view, deployments, query, limits, request)

    def _select(
        self, call: Call, view: View, deployments: list[Deployment], limits: Limits, read: _Read, chat: bool
    ) -> list[Deployment]:
        ours = any(labels_of(d)[0] for d in deployments)  # Another group may be this one's fallback.
        call.ours |= ours
        own = self._bound(call, view, deployments, limits)
        if not ours:
            allowed = own or limits.within(deployments)
            if not (call.routed and chat):
                return allowed
            fit = read([]).fit
            return [d for d in allowed if not fit(d).hopeless] or allowed
        self._note_outages(view, deployments)
        if not call.routed:
            self._shadow(call, read, own or deployments)
            return own or _unrouted(deployments, limits)
        found = read(deployments)
        seen = self._seen.setdefault(deployments[0].get("model_name"), {})
        if view.router is not None:
            seen |= {view.place(d): d for _, d in found.fits}
            if not found.fits:
                view.check(limits)
        best = found.ablest(call.tried)
        if call.follows and call.decision:
            call.next = place_for(call.decision.model)
        elif own:
            call.next = self._route_to(call, found, best, own) or self._fall_back(call, view, own)
            return own
        elif best:
            call.cascade &= all(can_be_judged(d.get("litellm_params") or {}) for d in best)
            call.next = self._route(call, found, best) or self._fall_back(call, view, best)
        else:
            self._refuse(found, [d for place, d in seen.items() if place in view.models])
            return []
        return found.at(call.next)

    def _bound(
        self, call: Call, view: View, deployments: list[Deployment], limits: Limits
    ) -> list[Deployment] | None:
        """In either arm: the deployment that holds the earlier response, if the request has one."""
        if call.previous is None:
            return None
        if call.previous.deployment is None:  # It was not given here, so it is of the traffic as it was.
            usual = self.share < 1 or any(map(is_routed_only, deployments))
            if call.routed and (call.id or not usual):
                raise GarError(UNKNOWN)
            call.routed = False
            return None
        own = call.previous.among(deployments, limits)
        if view.router is not None and call.id is None and view.place(own[0]) not in view.models:
            call.routed = False  # It has left the pool, or was never in it.
        return own

    def _shadow(self, call: Call, read: _Read, deployments: list[Deployment]) -> None:
        """Ask, once, what the router would have picked."""
        if call.looked or self.traffic is None:
            return
        call.looked = True
        with self.guarded("The shadow pick"):
            if best := (found := read(deployments)).ablest():
                query, available = found.offer(best)
                [call.shadow] = self.traffic.would([query], available)
                self.traffic.release.review.standing()

    def _route_to(
        self, call: Call, found: Candidates, best: list[Deployment], own: list[Deployment]
    ) -> Place | None:
        """The router picks an effort that is not known. Else it is shown what it gives up."""
        call.cascade = False
        if len(own) > 1:
            return self._route(call, found, own)
        return self._route(call, found, best or own, found.view.place(own[0]))

    def _route(
        self, call: Call, found: Candidates, best: list[Deployment], bound: Place | None = None
    ) -> Place | None:
        """The router's pick among the `best`, where the request is then booked. None if routing fails."""
        if (traffic := self.traffic) is None:
            self.failed(self._unloaded)
            return None
        try:
            (query, available), choice = found.offer(best, bound), bound and found.view.index(bound)
            if call.id is None:
                decision = traffic.route(query, available, call.cascade, call.team, choice)
            else:
                decision = traffic.reroute(call.id, query, available, call.cascade, choice)
            call.id = decision.id
            # Begun now, since another router may have taken over by the time that the answer comes.
            call.chain = Chain(traffic, decision, query) if decision.may_follow else None
            call.decision = decision.receipt
            traffic.release.review.standing()
            return place_for(decision.model)
        except Exception as error:
            goes = (
                "stays on its deployment" if call.previous else f"goes to the fallback, {found.view.fallback}"
            )
            self.failed(f"Routing failed ({cause_of(error)}), so the request {goes}.")
            return None

    def _fall_back(self, call: Call, view: View, deployments: list[Deployment]) -> Place:
        kept = self.traffic.ledger.pins.get(call.session_id) if self.traffic and call.session_id else None
        self.book(call, place := view.last_resort(map(view.place, deployments), kept))
        return place

    def _refuse(self, found: Candidates, seen: list[Deployment]) -> None:
        """Say that no model can take a request, unless one that could is only down, and may come back."""
        if not found.fits:
            self.failed("No healthy deployment has a gar_model and gar_region that this request may use.")
        elif any(not found.fit(d).hopeless for d in found.limits.within(seen)):
            self.failed("No healthy deployment can take this request.")
        else:
            self.refused += 1
            obstacles = {labels_of(d)[0]: fit.obstacle for fit, d in found.fits}
            raise found.demand.refusal("No model can take this request", obstacles)

    def _note_outages(self, view: View, deployments: list[Deployment]) -> None:
        """Say so the first time that a choice is missing, since a misspelt gar_model looks just the same."""
        for place in sorted(view.models.keys() - self._missed - set(map(view.place, deployments))):
            self._missed.add(place)
            _logger.warning(
                "%s in %s has no healthy deployment, so the router picks among the others.", *place
            )


def _unrouted(deployments: list[Deployment], limits: Limits) -> list[Deployment]:
    """The group as it was before any deployments were added for the router."""
    usual = [d for d in deployments if not is_routed_only(d)]
    if usual and not limits.within(usual):
        raise GarError(f"This request is not routed, and has nowhere to go. {limits.objection(usual[0])}")
    return limits.within(usual)
