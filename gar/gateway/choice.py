"""The choice among a gateway's deployments, and its booking. Nothing here needs LiteLLM."""

import logging
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gar._utils import GarError, StrPath
from gar.data import ModelMetadata, Query, covers, place_of
from gar.data.abilities import FATAL
from gar.data.regions import nearest
from gar.gateway.abilities import Demand, Fit
from gar.gateway.entries import Entries, behind
from gar.gateway.limits import Deployment, Limits, labels_of, metadata_of, stated_in
from gar.router import Decision, GARRouter
from gar.traffic import AlreadyReported, RouterFile, Traffic, UnknownRequest, health, query_of
from gar.traffic.requests import can_be_judged

Place = tuple[str, str]  # a model, and the key of the region that it runs in
_Fits = list[tuple[Fit, Deployment]]

_logger = logging.getLogger("gar.gateway")


@dataclass
class Call:
    """One caller's request, over all the attempts that LiteLLM makes at it. It is charged once."""

    id: str | None = None
    tried: set[Place] = field(default_factory=set)
    next: Place | None = None  # where the attempt that is about to be made goes
    decision: Decision | None = None  # for that attempt, if the router picked for it
    cascade: bool = False  # whether further calls can be made after it
    query: Query | None = None  # as it was routed, if they may be
    follows: bool = False  # whether it is such a further call, whose `decision` has been made and booked
    added_logprobs: bool = False  # whether it asks for them though its caller did not

    def signals(self) -> dict[str, Any]:
        """The pick and its estimates, for JSON."""
        if (decision := self.decision) is None:
            return {}
        return {
            "id": decision.id,
            "model": decision.model.name,
            "region": decision.model.region,
            "violated": decision.violated,
            "certified": decision.certified,
            "carbon_g": decision.carbon_g,
            "saving_g": decision.baseline_g - decision.carbon_g,
            "cost_usd": decision.cost_usd,
            "saving_usd": decision.bill.saving_usd,
        }


class Gateway:
    """Chooses among a gateway's deployments, by the `gar_model` and `gar_region` in their `model_info`.

    `fallback` is the model for a request that the router fails on: by default the pool's largest. If it is
    named, traffic goes there even when the router's file cannot be opened.
    """

    def __init__(
        self,
        router: GARRouter | StrPath,
        fallback: str | None = None,
        state: StrPath | None = None,
        live_grid: bool = True,
    ) -> None:
        self.traffic: Traffic | None = None
        self.fallback = fallback
        self.failures = self.refused = 0
        self.cascades = False  # whether the router may make further calls
        self._entries = Entries()
        self._labels: dict[Any, set[str]] = {}  # the gar_models that each group has had
        self._choices: dict[Place, int] = {}
        self._models: dict[Place, ModelMetadata] = {}
        self._places: dict[tuple[str, str], Place] = {}  # by a deployment's labels
        self._seen: dict[Any, dict[Place, Deployment]] = {}  # in each group, healthy or not
        self._missed: set[Place] = set()
        self._merits: dict[Place, tuple[float, float]] = {}
        try:
            source = router if isinstance(router, GARRouter) else RouterFile(router)
        except GarError as error:
            if fallback is None:
                raise
            self._unloaded = f"{error} Every request goes to the fallback, {fallback}."
            _logger.error("%s", self._unloaded)
            return
        loaded = source if isinstance(source, GARRouter) else source.router
        self.fallback = (loaded.pool.largest if fallback is None else loaded.pool[fallback]).name
        self.traffic = Traffic(source, state, live_grid)
        self.cascades, self._entries = loaded.cascade is not loaded.dispatcher, Entries(list(loaded.pool))
        self._models = {(item.name, place_of(item.region)): item for item in loaded.choices.items}
        self._choices = {place: i for i, place in enumerate(self._models)}
        # Worked out now, so that falling back needs nothing of a router or grid that has just failed.
        merits = zip(loaded.choices.params_b, -loaded.choices.grams_per_wh(None)[0], strict=True)
        self._merits = dict(zip(self._choices, merits, strict=True))

    def select(
        self,
        deployments: Sequence[Deployment],
        messages: Any,
        metadata: Mapping[str, Any],
        call: Call,
        request: Mapping[str, Any] | None = None,
    ) -> list[Deployment]:
        """The deployments that may serve this attempt: within its limits, and able to take it.

        `request` is the rest of what the caller sent, such as tools. One that is refused is not charged.
        """
        labels = self._labels.setdefault(deployments[0].get("model_name") if deployments else None, set())
        labels.update(labels_of(d)[0] for d in deployments)
        stand_ins = [one for d in deployments for one in self._entries.stand_ins(d, labels)]
        picked = list(map(behind, self._select(stand_ins, messages, metadata, call, request or {})))
        if call.next is not None:  # If they fail, they fail at every effort.
            call.tried.update(self.place(one) for one in stand_ins if any(behind(one) is d for d in picked))
        return list({id(d): d for d in picked}.values())

    def _select(
        self,
        deployments: list[Deployment],
        messages: Any,
        metadata: Mapping[str, Any],
        call: Call,
        request: Mapping[str, Any],
    ) -> list[Deployment]:
        call.next, call.decision = None, call.decision if call.follows else None
        notes = [metadata, *metadata_of(request)]
        limits = Limits.of(*notes)
        allowed = limits.within(deployments)
        ours = any(labels_of(d)[0] for d in deployments)  # Another group may be this one's fallback.
        if not (ours or messages):
            return allowed
        query = query_of(messages, request, **stated_in(*notes))
        demand = Demand.of(query, request)
        if not ours:
            return [d for d in allowed if not self._fit(demand, d).hopeless] or allowed
        seen = self._seen.setdefault(deployments[0].get("model_name"), {})
        if self.traffic is not None:
            allowed = [d for d in allowed if self.place(d) in self._choices]
            seen |= {self.place(d): d for d in allowed}
            self._note_outages(deployments)
            if not allowed:
                self._check_limits(limits)
        fits = [(self._fit(demand, d), d) for d in allowed]
        if call.follows and call.decision:
            place = list(self._choices)[call.decision.choice]
        elif best := self._ablest(fits, call):
            call.cascade &= all(can_be_judged(d.get("litellm_params") or {}) for d in best)
            place = self._route(call, query, demand, limits, fits, best) or self._fall_back(call, best)
        else:
            self._refuse(demand, fits, limits.within(list(seen.values())))
            return []
        call.next = place
        there = [(fit, d) for fit, d in fits if self.place(d) == place]
        least = min((fit for fit, _ in there), default=None)
        return [d for fit, d in there if fit == least]

    def check(self, request: Mapping[str, Any], messages: Any, call: Call) -> None:
        """Refuse a request that is on its way to a deployment that was not picked, and would fail there."""
        demand = Demand.of(query_of(messages, request, **stated_in(*metadata_of(request))), request)
        model = self._models.get(self.place(request))
        if model is not None and not call.tried:  # A caller who bypasses the router keeps their own params.
            model = replace(model, params={})
        if (fit := demand.fit(model, request)).hopeless:
            name = labels_of(request)[0] or str(request.get("model"))
            raise demand.refusal("The deployment cannot take this request", {name: fit.obstacle})

    def place(self, deployment: Deployment) -> Place:
        """The choice that a deployment stands for: its model in its own region, or else in its zone."""
        if (labels := labels_of(deployment)) not in self._places:
            model, region = labels
            around = [p[1] for p, one in self._models.items() if p[0] == model and covers(one.region, region)]
            self._places[labels] = model, nearest(region, around, countries=True) or place_of(region)
        return self._places[labels]

    def book(self, call: Call, place: Place) -> None:
        """Charge a call to a place that the router did not pick. Its usage follows in `report`."""
        call.next = place
        if self.traffic is not None:
            with suppress(Exception):  # The request must go on, even if the grid or the accounts fail.
                call.id = self.traffic.assign(self._choices[place], call.id)

    def params(self, place: Place) -> dict[str, Any]:
        """What the pool says to send with each call to this place."""
        return self._models[place].params if place in self._models else {}

    def report(
        self,
        request_id: str,
        place: Place,
        output_tokens: float,
        input_tokens: int | None,
        latency_ms: float,
        cost_usd: float | None = None,
    ) -> None:
        """Feed usage back, for the place that answered. The pool's own prices win over `cost_usd`."""
        if self.traffic is None:
            return
        if (model := self._models[place]).has_own_price:
            cost_usd = None
        with suppress(AlreadyReported, UnknownRequest):
            usage = output_tokens, input_tokens, latency_ms
            self.traffic.settle(request_id, *usage, (model.name, model.region), cost_usd)

    def health(self) -> dict[str, Any]:
        """As the service's /health, with counts of the requests that routing failed on, or no model took."""
        counts = {"failures": self.failures, "refused": self.refused}
        if self.traffic is None:
            return {"status": "degraded", "problems": [self._unloaded], "router": None} | counts
        return health(self.traffic) | counts

    def close(self) -> None:
        if self.traffic is not None:
            self.traffic.close()

    def _fit(self, demand: Demand, deployment: Deployment) -> Fit:
        return demand.fit(self._models.get(self.place(deployment)), deployment)

    def _check_limits(self, limits: Limits) -> None:
        """Refuse limits that none of the router's choices could meet, were they all healthy."""
        models = self._models.values()
        if not (there := [model for model in models if limits.allow_region(model.region)]):
            known = ", ".join(dict.fromkeys(model.region for model in models))
            raise GarError(f"No model runs in the request's allowed_regions. This router has: {known}.")
        if not any(limits.allow_model(model.name) for model in there):
            known = ", ".join(dict.fromkeys(model.name for model in there))
            where = " in its allowed_regions" * bool(limits.regions)
            raise GarError(
                f"None of the request's allowed_models runs{where or ' here'}. This router has: {known}."
            )

    def _ablest(self, fits: _Fits, call: Call) -> list[Deployment]:
        """Those that suit the request best. A retry prefers one not yet tried, unless that is set to fail."""
        ranked = [
            ((fit.obstacle >= FATAL, self.place(d) in call.tried, fit), d)
            for fit, d in fits
            if not fit.hopeless
        ]
        least = min((rank for rank, _ in ranked), default=None)
        return [d for rank, d in ranked if rank == least]

    def _refuse(self, demand: Demand, fits: _Fits, seen: list[Deployment]) -> None:
        """Say that no model can take a request, unless one that could is only down, and may come back."""
        if not fits:
            self.failed("No healthy deployment has a gar_model and gar_region that this request may use.")
        elif any(not self._fit(demand, d).hopeless for d in seen):
            self.failed("No healthy deployment can take this request.")
        else:
            self.refused += 1
            obstacles = {labels_of(d)[0]: fit.obstacle for fit, d in fits}
            raise demand.refusal("No model can take this request", obstacles)

    def _route(
        self, call: Call, query: Query, demand: Demand, limits: Limits, fits: _Fits, best: list[Deployment]
    ) -> Place | None:
        """The router's pick among the `best`, where the request is then booked. None if routing fails."""
        if self.traffic is None:
            self.failed(self._unloaded)
            return None
        try:
            places = set(map(self.place, best))
            stated = [(self.place(d), fit.obstacle) for fit, d in fits]
            by_pool = {place: demand.fit(self._models[place], {}).obstacle for place, _ in stated}
            least = self._fit(demand, best[0]).obstacle
            if any(by_pool[place] > least for place in places):  # They can do more than the pool knows.
                query = _without_needs(query)
            else:  # The router rules these out itself, and its certificate must know why they are out.
                places |= {place for place, obstacle in stated if least < obstacle == by_pool[place]}
            if limits.regions:
                regions = {
                    m.region for p, m in self._models.items() if p in places or limits.allow_region(m.region)
                }
                query = replace(query, allowed_regions=sorted(regions))
            available = (
                None if len(places) == len(self._choices) else np.array([p in places for p in self._choices])
            )
            if call.id is None:
                decision = self.traffic.route(query, available, call.cascade)
            else:
                decision = self.traffic.reroute(call.id, query, available, call.cascade)
            call.id, call.decision = decision.id, decision if decision.may_follow else decision.receipt
            call.query = query if decision.may_follow else None
            self.traffic.release.review.standing()
            return list(self._choices)[decision.choice]
        except Exception as error:
            cause = cause_of(error)
            self.failed(f"Routing failed ({cause}), so the request goes to the fallback, {self.fallback}.")
            return None

    def _fall_back(self, call: Call, deployments: list[Deployment]) -> Place:
        """The fallback, or else the largest model, in its cleanest region."""
        places = map(self.place, deployments)
        place = max(places, key=lambda place: (place[0] == self.fallback, *self._merits.get(place, ())))
        self.book(call, place)
        return place

    def _note_outages(self, deployments: Sequence[Deployment]) -> None:
        """Say so the first time that a choice is missing, since a misspelt gar_model looks just the same."""
        for place in sorted(self._choices.keys() - self._missed - set(map(self.place, deployments))):
            self._missed.add(place)
            _logger.warning(
                "%s in %s has no healthy deployment, so the router picks among the others.", *place
            )

    def failed(self, message: str) -> None:
        """Count a failure of routing, and log the first few."""
        self.failures += 1
        if self.failures <= 10 or self.failures % 1000 == 0:
            _logger.error("%s (Failure %d.)", message, self.failures)


def cause_of(error: Exception) -> str:
    """For a log. Its message could quote the prompt, so that is left out."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {where.filename}:{where.lineno}"


def _without_needs(query: Query) -> Query:
    text: Any = copy(query.prompt)
    text.needs = ()
    return replace(query, prompt=text, needs=None)
