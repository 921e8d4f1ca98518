"""The deployments that one attempt may use, and how the router is told of them."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from gar.data import Query
from gar.data.abilities import FATAL
from gar.gateway.abilities import Demand, Fit
from gar.gateway.limits import Deployment, Limits
from gar.gateway.view import Place, View


class Candidates:
    """Those of the `deployments` that are within the request's limits, and are among the router's choices."""

    def __init__(
        self,
        view: View,
        deployments: list[Deployment],
        query: Query,
        limits: Limits,
        request: Mapping[str, Any],
    ) -> None:
        self.view, self.query, self.limits, self.demand = view, query, limits, Demand.of(query, request)
        known = [d for d in deployments if view.router is None or view.place(d) in view.models]
        self.fits = [(self.fit(d), d) for d in limits.within(known)]

    def fit(self, deployment: Deployment) -> Fit:
        return self.demand.fit(self.view.models.get(self.view.place(deployment)), deployment)

    def ablest(self, tried: Collection[Place] = ()) -> list[Deployment]:
        """Those that suit the request best. A retry prefers one not yet tried, unless that is set to fail."""
        ranked = [
            ((fit.obstacle >= FATAL, self.view.place(d) in tried, fit), d)
            for fit, d in self.fits
            if not fit.hopeless
        ]
        least = min((rank for rank, _ in ranked), default=None)
        return [d for rank, d in ranked if rank == least]

    def at(self, place: Place) -> list[Deployment]:
        """The ablest of a choice's replicas."""
        there = [(fit, d) for fit, d in self.fits if self.view.place(d) == place]
        least = min((fit for fit, _ in there), default=None)
        return [d for fit, d in there if fit == least]

    def offer(self, best: list[Deployment], bound: Place | None = None) -> tuple[Query, np.ndarray | None]:
        """The query and the mask of choices with which the router picks among the `best`."""
        view, query, limits = self.view, self.query, self.limits
        places = set(map(view.place, best))
        stated = [(view.place(d), fit.obstacle) for fit, d in self.fits]
        by_pool = {place: self.demand.fit(view.models[place], {}).obstacle for place, _ in stated}
        least = self.fit(best[0]).obstacle
        if any(by_pool[place] > least for place in places):  # They can do more than the pool knows.
            query = _without_needs(query)
        else:  # The router rules these out itself, and its certificate must know why they are out.
            places |= {place for place, obstacle in stated if least < obstacle == by_pool[place]}
        places |= {bound} if bound else set()
        if limits.regions:
            regions = {
                m.region for p, m in view.models.items() if p in places or limits.allow_region(m.region)
            }
            query = replace(query, allowed_regions=sorted(regions))
        return query, None if len(places) == len(view.models) else np.array(
            [p in places for p in view.models]
        )


def _without_needs(query: Query) -> Query:
    text: Any = copy(query.prompt)
    text.needs = ()
    return replace(query, prompt=text, needs=None)
