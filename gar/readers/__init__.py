"""Evaluation logs and files of queries, in the forms that users have them."""

from gar.readers.queries import read_queries
from gar.readers.sources import read_log

__all__ = ["read_log", "read_queries"]
