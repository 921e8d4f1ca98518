"""Green-Aware Routing: the least carbon for each LLM request, while accuracy and latency hold."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `gar --help` does not wait for scikit-learn.
_HOMES = {
    "AccuracyEstimator": "estimators",
    "CarbonEstimator": "estimators",
    "GARRouter": "router",
    "GarError": "errors",
    "GarSettings": "settings",
    "LatencyEstimator": "estimators",
    "LinearCarbonEstimator": "carbon",
    "Log": "log",
    "LogisticAccuracyEstimator": "accuracy",
    "ModelMetadata": "pool",
    "ModelPool": "pool",
    "QuantileLatencyEstimator": "latency",
    "Queries": "queries",
    "Query": "queries",
    "SharedAccuracyEstimator": "accuracy",
    "compare": "comparison",
    "fit": "tuning",
    "load": "storage",
    "load_study": "studies",
    "read_log": "readers",
    "read_queries": "readers",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gar' has no attribute {name!r}")
    return getattr(import_module(f"gar.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
