"""scikit-learn estimators that stand in for ours, stored with skops."""

from typing import Any

from gar.errors import GarError


class Unusable(GarError):
    """A drop-in that cannot be stored or loaded here, although nothing is damaged."""


def to_bytes(template: Any, fitted: dict[int, Any]) -> bytes:
    raise Unusable(f"A router with a {type(template).__name__} cannot be saved.")


def from_bytes(content: bytes) -> tuple[Any, dict[int, Any]]:
    raise Unusable("It holds a scikit-learn estimator, which cannot be loaded.")
