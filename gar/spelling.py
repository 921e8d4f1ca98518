"""The one rule for matching the name of a dataset or a model."""

from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")


def in_any_case(known: Mapping[str, T]) -> Callable[[str, T], T]:
    """Like `known.get`, but a name that is not there as spelt is tried in any letter case.

    >>> find = in_any_case({"MMLU": 1, "Code": 2, "code": 3})
    >>> find("mmlu", 0), find("Code", 0), find("code", 0), find("chat", 0)
    (1, 2, 3, 0)
    """
    values = {name.casefold(): value for name, value in known.items()} | dict(known)
    return lambda name, default: values.get(name, values.get(name.casefold(), default))
