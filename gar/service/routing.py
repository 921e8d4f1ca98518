"""From /route's bodies to its replies, for requests that are routed and for those that are not."""

import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from gar._utils import GarError
from gar.data import Query, gateways, lies_in, place_of
from gar.data.efforts import is_among
from gar.grid.times import iso
from gar.router import Decision, GARRouter
from gar.service.bodies import RouteBody
from gar.service.cascades import OpenCascades, params_of
from gar.traffic import Traffic
from gar.traffic.accounts import ROUTED, Entry
from gar.traffic.live import OTHER_MODELS

Answer = dict[str, Any]
Place = tuple[str, str | None]

NO_SUCH_RESPONSE = (
    "previous_response_id is not one that this service was told of. Send each response's id to /feedback as "
    "response_id, or else give the model and the region that answered, as model and region."
)
NOT_JUST_NOW = (
    "The ledger cannot be read just now, so it is not known where previous_response_id was given. "
    "Try again later, or give the model and the region that answered, as model and region."
)
_OF_A_PICK = "model", "region", "params", "why", "certified", "carbon_g", "cost_usd"


class Request(NamedTuple):
    body: RouteBody
    query: Query

    @property
    def names(self) -> list[str]:
        """Those that it may have been pinned by."""
        previous = self.body.previous_response_id
        return list(filter(None, (self.query.session_id, previous and _of_response(previous))))


class Way(NamedTuple):
    """Requests that go the same way are decided together."""

    routed: bool
    cascade: bool


class Placed(NamedTuple):
    request: Request
    way: Way
    place: Place | None  # where it must go, if the router has no say


def placed(traffic: Traffic, request: Request) -> Placed:
    body, query = request
    router, place, routed = traffic.router, None, traffic.routes(query.session_id)
    if body.previous_response_id:
        if (pinned := traffic.ledger.pins.get(_of_response(body.previous_response_id))) is not None:
            arm, model, region = json.loads(pinned)
            place, routed = (model, region), arm == ROUTED if 0 < traffic.share < 1 else routed
        elif body.model and (body.region or len(_regions(router, body.model)) == 1):
            place = _own_place(router, body)
        elif traffic.store is not None and traffic.store.problem:
            raise HTTPException(503, NOT_JUST_NOW, {"Retry-After": "10"})
        else:
            raise GarError(NO_SUCH_RESPONSE)
    if not routed or (place and place not in traffic.ledger.steering.index):
        if place and not _allows(body, *place):
            raise GarError(f"The earlier response is from {_in(*place)}, which this request may not use.")
        return Placed(request, Way(False, False), place or _own_place(router, body))
    # Among replicas, a cascade needs a client that knows how to carry it from one to another.
    alone = traffic.store is None or traffic.store.is_local
    cascade = router.policy.judges and body.cascades and (alone or body.cascade is True) and not place
    return Placed(request, Way(True, cascade and not router.in_conversation([query.session_id])), place)


def answers(traffic: Traffic, cascades: OpenCascades, alike: list[Placed]) -> list[Answer]:
    """If one is refused, none is counted."""
    picks: Sequence[Decision | None]
    queries, way = [one.request.query for one in alike], alike[0].way
    if way.routed:
        teams = [one.request.body.team for one in alike]
        bound = [one.place and traffic.ledger.steering.index[one.place] for one in alike]
        picks = traffic.route_many(queries, None, way.cascade, teams, bound)
    else:
        picks = _would(traffic, queries)
    found, status = [], traffic.release.review.standing().status
    for ((body, query), _, place), pick in zip(alike, picks, strict=True):
        answer = {} if pick is None else {"id": pick.id, **traffic.router.explain(pick).to_dict()}
        if pick and traffic.router.policy.judges:
            answer |= {"params": params_of(pick, body.cap_name), "may_follow": pick.may_follow}
        if pick and pick.may_follow:
            cascades.open(traffic, pick, query, body.cap_name)
        if not way.routed and place:
            entry = traffic.pass_by(place, pick, query, body.team)
            answer |= _unrouted(traffic.router, place, entry, body, answer)
        found.append(answer | {"routed": way.routed, "certificate": status})
    return found


def _would(traffic: Traffic, queries: list[Query]) -> Sequence[Decision | None]:
    """An unrouted request goes on, even if the router would have refused it."""
    try:
        return traffic.would(queries)
    except GarError:
        if len(queries) > 1:
            raise
        return [None]


def pin_response(traffic: Traffic, response_id: str, call: Entry) -> None:
    if call.model != OTHER_MODELS:
        with traffic.lock:
            traffic.ledger.pins.put(
                _of_response(response_id), json.dumps([call.arm, call.model, call.region])
            )


def _unrouted(router: GARRouter, place: Place, entry: Entry, body: RouteBody, pick: Answer) -> Answer:
    """The same keys as for a routed request, so that a client needs only one path."""
    model, region = place
    own = body.model and _name_in(router, body.model) == model  # In the caller's own words, then.
    same: Answer = next((c for c in pick.get("candidates", ()) if (c["model"], c["region"]) == place), {})
    params = {} if own or model not in router.pool.names else router.pool[model].params
    at_once = {"start": iso(time.time()), "waiting_saves_g": 0.0, "waiting": "It does not wait."}
    return (at_once if "start" in pick else {}) | {
        "id": entry.id,
        "model": body.model if own else model,
        "region": region,
        "params": params,
        "why": f"This request is not routed, so it goes to {_in(*place)} as it would without GAR.",
        **dict.fromkeys(("violated", "certified", "unserved"), False),
        **{key: same.get(key) for key in ("p_correct", "latency_p95_ms")},
        "carbon_g": entry.carbon_g,
        "cost_usd": entry.cost_usd,
        "saving_g": 0.0,
        "saving_usd": entry.bill.saving_usd,
        "shadow": {key: pick[key] for key in _OF_A_PICK} if pick else None,
    }


def _own_place(router: GARRouter, body: RouteBody) -> Place:
    """Where a request goes without GAR: the model that it names, or else today's, if that is allowed."""
    if body.model is not None:
        name, regions = (
            _name_in(router, body.model),
            [body.region] if body.region else _regions(router, body.model),
        )
        places: list[Place] = [(name, _spelt(router, region)) for region in regions]
    else:
        others = sorted(
            router.pool.choices, key=lambda one: (one.name != router.choices.today.name, -one.params_b)
        )
        places = [(one.name, one.region) for one in (router.choices.today, *others)]
        places = [place for place in places if not body.region or lies_in(place[1] or "", [body.region])]
    if found := next((place for place in places if _allows(body, *place)), None):
        return found
    raise GarError("The request's model and region are not within its allowed_models and allowed_regions.")


def _allows(body: RouteBody, model: str, region: str | None) -> bool:
    regions, models = body.allowed_regions, body.allowed_models
    return (regions is None or lies_in(region or "", regions)) and (models is None or is_among(model, models))


def _regions(router: GARRouter, spelt: str) -> tuple[str | None, ...]:
    return router.pool[name].regions if (name := _name_in(router, spelt)) in router.pool.names else (None,)


def _name_in(router: GARRouter, spelt: str) -> str:
    return gateways.name_in(router.pool, spelt) or spelt


def _spelt(router: GARRouter, region: str | None) -> str | None:
    """As the pool has it."""
    return region and next(
        (one for one in router.pool.region_names if place_of(one) == place_of(region)), region
    )


def _in(model: str | None, region: str | None) -> str:
    return f"{model} in {region}" if region else str(model)


def _of_response(response_id: str) -> str:
    return f"response\n{response_id}"
