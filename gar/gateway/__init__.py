"""Routing real traffic through LiteLLM. docs/litellm.md shows the set-up."""

from gar.gateway.call import Call
from gar.gateway.choice import Gateway
from gar.gateway.plugin import GarPlugin

__all__ = ["Call", "GarPlugin", "Gateway"]
