"""A gateway's log of real traffic: LiteLLM's, Langfuse's, or any table with a row for each request."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # DuckDB loads on first use
