"""One router's choices, as a gateway's deployments stand for them."""

from collections.abc import Iterable
from typing import Any

from gar._utils import GarError
from gar.data import ModelMetadata, covers, gateways, place_of
from gar.data.regions import nearest
from gar.gateway.entries import Entries
from gar.gateway.limits import Deployment, Limits, labels_of, model_of
from gar.router import GARRouter

Place = tuple[str, str]  # a model, and the key of the region that it runs in


class View:
    """Each new router gets a new one. With no router, there is only the `fallback`."""

    def __init__(self, router: GARRouter | None, fallback: str | None) -> None:
        self.router, self.fallback = router, fallback
        self.cascades = router is not None and router.cascade is not router.dispatcher
        self.entries = Entries(list(router.pool) if router else ())
        self.models: dict[Place, ModelMetadata] = {}  # in the order of the router's choices
        self._places: dict[tuple[str, str], Place] = {}  # by a deployment's labels
        self._names: dict[str, str] = {}  # by LiteLLM's name for a model
        self._merits: dict[Place, tuple[float, float]] = {}
        if router is not None:
            self.fallback = (router.pool.largest if fallback is None else router.pool[fallback]).name
            self.models = {place_for(item): item for item in router.choices.items}
            # Worked out now, so that falling back needs nothing of a router or grid that has just failed.
            merits = zip(router.choices.params_b, -router.choices.grams_per_wh(None)[0], strict=True)
            self._merits = dict(zip(self.models, merits, strict=True))

    def place(self, deployment: Deployment) -> Place:
        """The choice that a deployment stands for: its model in its own region, or else in its zone."""
        return self._place(*labels_of(deployment))

    def booked_as(self, deployment: Deployment) -> tuple[Place, str | None]:
        """The place of any deployment, in the pool or not, and its region as the ledger is to spell it."""
        model, region = labels_of(deployment)
        if not model and self.router is not None:
            if (spelt := model_of(deployment)) not in self._names:
                self._names[spelt] = gateways.name_in(self.router.pool, spelt) or spelt
            model = self._names[spelt]
        place = self._place(model, region)
        return place, self.models[place].region if place in self.models else region or None

    def index(self, place: Place) -> int:
        """It holds for this router alone, so it must not be kept."""
        return list(self.models).index(place)

    def params(self, place: Place) -> dict[str, Any]:
        """What the pool says to send with each call to this place."""
        return self.models[place].params if place in self.models else {}

    def last_resort(self, places: Iterable[Place], kept: str | None) -> Place:
        """The model that a conversation is `kept` on, the fallback, or the largest: where it is cleanest."""
        return max(places, key=lambda p: (p[0] == kept, p[0] == self.fallback, *self._merits.get(p, ())))

    def check(self, limits: Limits) -> None:
        """Refuse limits that none of the router's choices could meet, were they all healthy."""
        models = self.models.values()
        if not (there := [model for model in models if limits.allow_region(model.region)]):
            known = ", ".join(dict.fromkeys(model.region for model in models))
            raise GarError(f"No model runs in the request's allowed_regions. This router has: {known}.")
        if not any(limits.allow_model(model.name) for model in there):
            known = ", ".join(dict.fromkeys(model.name for model in there))
            where = " in its allowed_regions" * bool(limits.regions)
            raise GarError(
                f"None of the request's allowed_models runs{where or ' here'}. This router has: {known}."
            )

    def _place(self, model: str, region: str) -> Place:
        if (model, region) not in self._places:
            around = [p[1] for p, one in self.models.items() if p[0] == model and covers(one.region, region)]
            self._places[model, region] = model, nearest(region, around, countries=True) or place_of(region)
        return self._places[model, region]


def place_for(choice: ModelMetadata) -> Place:
    return choice.name, place_of(choice.region)
