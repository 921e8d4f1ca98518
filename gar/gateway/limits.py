"""What a caller's metadata says of where a request may go, and of what it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, Self

from gar._utils import GarError, split_list
from gar.data import lies_in
from gar.data.efforts import is_among
from gar.data.queries import needs_in

Deployment = Mapping[str, Any]

# Where an API has a metadata field of its own, LiteLLM keeps its notes under the second name.
METADATA = "metadata", "litellm_metadata"
MAX_NAMES, MAX_LENGTH = 100, 200
_EXAMPLES = {"allowed_regions": ("DE", "FR"), "allowed_models": ("a", "b"), "needs": ("images", "tools")}


@dataclass(frozen=True)
class Limits:
    """The lists of regions and of models that a request has. A deployment must be in every one."""

    regions: list[list[str]]
    models: list[list[str]]

    @classmethod
    def of(cls, *metadata: Mapping[str, Any]) -> Self:
        return cls(_lists(metadata, "allowed_regions"), _lists(metadata, "allowed_models"))

    def allow_region(self, region: str) -> bool:
        return all(region and lies_in(region, names) for names in self.regions)

    def allow_model(self, model: str) -> bool:
        return all(is_among(model, names) for names in self.models)

    def objection(self, deployment: Deployment) -> str | None:
        """Why a request may not go there. With no gar_model, a deployment goes by LiteLLM's name for it."""
        model, region = labels_of(deployment)
        if not self.allow_region(region):
            where = f"is in {region}" if region else "has no gar_region in its model_info"
            return f"The deployment {where}, so the request's allowed_regions rule it out."
        model = model or model_of(deployment)
        if not self.allow_model(model):
            return f"The deployment runs {model}, so the request's allowed_models rule it out."
        return None

    def within(self, deployments: list[Deployment]) -> list[Deployment]:
        return [deployment for deployment in deployments if not self.objection(deployment)]


def labels_of(deployment: Deployment) -> tuple[str, str]:
    """Its gar_model and gar_region. One that it lacks is empty."""
    info = deployment.get("model_info") or {}
    return str(info.get("gar_model") or ""), str(info.get("gar_region") or "").strip()


def model_of(deployment: Deployment) -> str:
    """LiteLLM's name for its model."""
    return str(deployment.get("litellm_params", deployment).get("model"))


def id_of(deployment: Deployment) -> str:
    return str((deployment.get("model_info") or {}).get("id"))


def order_of(deployment: Deployment) -> Any:
    order = deployment["litellm_params"].get("order")
    return (deployment.get("model_info") or {}).get("order") if order is None else order


def is_routed_only(deployment: Deployment) -> bool:
    """Whether it was added for the router, so that no other request may go there."""
    stated = (deployment.get("model_info") or {}).get("gar_routed_only")
    return str(stated).strip().lower() not in ("none", "false", "no", "off", "0", "")


def metadata_of(request: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [part for name in METADATA if isinstance(part := request.get(name), Mapping)]


def stated_in(*metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `Query` that the caller has filled in, beside the limits."""
    tags = [tag for part in metadata if isinstance(tag := part.get("dataset"), str)]
    rooms = [_count(room) for part in metadata if (room := part.get("max_tokens")) is not None]
    needs = needs_in(need for names in _lists(metadata, "needs") for need in names)
    return {
        "dataset": tags[-1] if tags else None,
        "needs": needs or None,
        "max_tokens": max(rooms, default=None),
    }


def _lists(metadata: tuple[Mapping[str, Any], ...], key: str) -> list[list[str]]:
    """Each from a list, or from text with commas, since OpenAI's metadata holds only text."""
    lists = []
    for names in (part[key] for part in metadata if part.get(key) is not None):
        names = split_list(names) if isinstance(names, str) else names
        if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
            raise GarError(
                '{0} cannot be read. Write it as ["{1}", "{2}"] or "{1},{2}".'.format(key, *_EXAMPLES[key])
            )
        if len(names) > MAX_NAMES or any(len(name) > MAX_LENGTH for name in names):
            raise GarError(f"{key} is too long. Give at most {MAX_NAMES} names, of {MAX_LENGTH} characters.")
        lists.append([name.strip() for name in names if name.strip()])
    return lists


def _count(value: Any) -> float:
    try:
        if 0 <= float(value) < inf:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise GarError('max_tokens in the metadata cannot be read. Write it as 4096 or "4096".')
