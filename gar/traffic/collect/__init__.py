"""A log to learn from: a sample of real requests, replayed on every model of a pool and scored."""

from gar.traffic.collect.collecting import collect

__all__ = ["collect"]
