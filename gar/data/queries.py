"""What is known of a request before it is sent: one at a time, or as columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from math import inf
from operator import attrgetter
from typing import Any, Self
from uuid import UUID

import numpy as np

from gar._utils import GarError, suggest
from gar._utils.rows import all_true
from gar.data.chats import ChatText, is_chat, read_chat

CHARACTERS_PER_TOKEN = 4  # assumed where tokens were not counted
BYTES_PER_TOKEN = 3  # of UTF-8: a cautious figure, for code and other scripts
MOST_OVER_ESTIMATE = CHARACTERS_PER_TOKEN * 4 / BYTES_PER_TOKEN  # of the second over the first
MAX_CALLS = 3  # the most that a cascade makes for one request
NEEDS = ("images", "tools")  # what a request may need of a model, beyond text
MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens")  # the APIs' names for it
_NUMBERS = (int, float, np.number)

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Query:
    """One request: its `features` or its `prompt`, and whatever else is known of it.

    `estimated_tokens` is the expected length of the answer; a fitted router predicts it if it is left
    out. `timestamp` is a datetime (UTC if it has no zone), ISO 8601 text, or seconds since 1970.
    A `prompt` that is a list of chat messages becomes the text of its system turns and latest user turns,
    and every turn counts towards `input_tokens`. It goes only to a model that accepts all it `needs`, and
    whose context window holds the prompt and the answer, or `max_tokens` if the caller asks for that room.
    A query with a `deadline`, spelt as `timestamp` is, may wait: its decision has a `start`.
    Queries with the same `session_id` go to the same model, for as long as that can serve them.
    """

    features: Any = None
    estimated_tokens: float | None = None
    dataset: str | None = None
    prompt: str | Messages | None = None
    input_tokens: float | None = None
    timestamp: datetime | str | float | None = None
    allowed_regions: Sequence[str] | None = None
    allowed_models: Sequence[str] | None = None
    needs: Sequence[str] | None = None
    max_tokens: float | None = None
    deadline: datetime | str | float | None = None
    session_id: str | None = None

    def __post_init__(self) -> None:
        if is_chat(self.prompt):
            object.__setattr__(self, "prompt", read_chat(self.prompt or ()))
        if isinstance(self.prompt, ChatText) and self.input_tokens is None:
            object.__setattr__(self, "input_tokens", self.prompt.characters / CHARACTERS_PER_TOKEN)
        if isinstance(self.prompt, ChatText) and self.prompt.needs:
            object.__setattr__(self, "needs", needs_in([*needs_in(self.needs or ()), *self.prompt.needs]))


@dataclass(eq=False, slots=True)
class Queries:
    """n queries as columns. A column that no query has is None.

    Text columns are object arrays, with None in a cell that is not known. Number columns are float
    arrays, with NaN there. `timestamp` and `deadline` are in seconds since 1970, UTC.
    """

    n: int
    features: np.ndarray | None = None  # (n, features)
    estimated_tokens: np.ndarray | None = None
    dataset: np.ndarray | None = None
    prompt: np.ndarray | None = None
    input_tokens: np.ndarray | None = None
    timestamp: np.ndarray | None = None
    allowed_regions: np.ndarray | None = None  # a tuple of names in each cell, as in the next two
    allowed_models: np.ndarray | None = None
    needs: np.ndarray | None = None
    max_tokens: np.ndarray | None = None
    query_id: np.ndarray | None = None
    deadline: np.ndarray | None = None
    session_id: np.ndarray | None = None
    parsed: np.ndarray | None = None  # each prompt as some features read it, so that it is read only once
    parsed_by: object = None  # what tells that reading from any other
    weighted: bool = False  # whether the features' scales say how much each matters, so must be kept
    tag_columns: int = 0  # how many of the leading features encode the dataset

    @classmethod
    def of(cls, queries: "QueriesLike") -> "Queries":
        """Columns from a prompt, a chat, a `Query`, or many of them."""
        if isinstance(queries, Queries):
            return queries
        if hasattr(queries, "keys"):  # iterating over it would give the names of its columns
            raise GarError("The queries are a table. Read it with gar.read_queries first.")
        given: Any = [queries] if isinstance(queries, str | Query) or is_chat(queries) else queries
        rows = [Query(prompt=row) if isinstance(row, str) or is_chat(row) else row for row in given]
        columns: dict[str, list[Any]] = {}
        for i, row in enumerate(rows):
            if not isinstance(row, Query):
                raise GarError(f"Query {i} is of type {type(row).__name__}. Give a prompt or a gar.Query.")
            for name, value in vars(row).items():
                if value is not None:
                    if name not in columns:
                        columns[name] = [None] * len(rows)
                    columns[name][i] = value
        converted: dict[str, Any] = {name: _CONVERT[name](name, cells) for name, cells in columns.items()}
        return cls(len(rows), **converted)

    @classmethod
    def one(cls, query: Query | str | Messages, known: Mapping[str, Any]) -> "Queries":
        """Columns for a single request. `known` has more fields of its `Query`."""
        if type(query) is str and not known:  # it has nothing to check
            return cls(1, prompt=np.array([query], dtype=object))
        if known or not isinstance(query, Query):
            query = _query(query, known)
        queries = cls(1)
        for name, value in query.__dict__.items():
            if value is not None:
                setattr(queries, name, _CONVERT[name](name, [value]))
        return queries

    def replace(self, **columns: Any) -> Self:
        twin = type(self)(*_every_field(self))  # a third of the time of dataclasses.replace
        for name, column in columns.items():
            setattr(twin, name, column)
        if "prompt" in columns and "parsed" not in columns:
            twin.parsed = twin.parsed_by = None
        return twin

    def prompt_tokens(self) -> np.ndarray:
        """Each prompt's tokens: `input_tokens`, else a quarter of its characters, else 0."""
        if self.input_tokens is None:
            if self.prompt is None:
                return np.zeros(self.n)
            return np.array([len(prompt or "") / CHARACTERS_PER_TOKEN for prompt in self.prompt.tolist()])
        tokens = self.input_tokens.copy()
        if self.prompt is not None:
            unknown = np.isnan(tokens)
            tokens[unknown] = [len(prompt or "") / CHARACTERS_PER_TOKEN for prompt in self.prompt[unknown]]
        return np.where(np.isnan(tokens), 0, tokens)

    def most_prompt_tokens(self) -> np.ndarray:
        """The same, but with a cautious figure for each prompt whose tokens were not counted."""
        tokens = self.prompt_tokens()
        for row, prompt in enumerate(() if self.prompt is None else self.prompt):
            if prompt and tokens[row] == getattr(prompt, "characters", len(prompt)) / CHARACTERS_PER_TOKEN:
                size = prompt.size if isinstance(prompt, ChatText) else len(prompt.encode(errors="replace"))
                tokens[row] = size / BYTES_PER_TOKEN
        return tokens

    def chunks(self, size: int) -> Iterator["Queries"]:
        return (self[start : start + size] for start in range(0, self.n, size))

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, rows: Any) -> Any:
        """The `Query` at an integer; the `Queries` at a slice, a mask or an array of indices."""
        columns = {n: c for n in (*_CONVERT, "query_id", "parsed") if (c := getattr(self, n)) is not None}
        if isinstance(rows, int | np.integer):
            range(self.n)[rows]  # raises IndexError, which ends iteration
            cells = {name: column[rows] for name, column in columns.items() if name in _CONVERT}
            return Query(**{n: c for n, c in cells.items() if not (isinstance(c, float) and np.isnan(c))})
        n = len(range(self.n)[rows] if isinstance(rows, slice) else np.arange(self.n)[rows])
        return self.replace(n=n, **{name: column[rows] for name, column in columns.items()})

    def __repr__(self) -> str:
        known = [name for name in _CONVERT if getattr(self, name) is not None]
        return f"Queries({self.n:,} with {', '.join(known) or 'nothing known'})"


_every_field = attrgetter(*(field.name for field in fields(Queries)))
QueriesLike = Queries | Query | str | Messages | Iterable[Query | str | Messages]


def _query(given: Any, known: Mapping[str, Any]) -> Query:
    if unknown := known.keys() - _CONVERT.keys():
        raise GarError(f"A query has no {min(unknown)!r}. {suggest(min(unknown), _CONVERT)}")
    if isinstance(given, str) or is_chat(given):
        return Query(prompt=given, **known)
    if not isinstance(given, Query):
        raise GarError(
            f"Give a prompt, a chat or gar.Query, not {type(given).__name__}. For many: route_many."
        )
    return replace(given, **known)


def _features(name: str, cells: list[Any]) -> np.ndarray:
    try:
        matrix = np.asarray(cells[0], float)[None] if len(cells) == 1 else np.array(cells, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2:
        raise GarError("features has the wrong shape. Give every query one flat array of the same length.")
    if not all_true(np.isfinite(matrix)):
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise GarError(f"Feature {column} of query {row} is NaN or infinite. Fill it in, or drop the query.")
    return matrix


def _counts(name: str, cells: list[Any]) -> np.ndarray:
    for i, cell in enumerate(cells):
        if cell is not None and not (isinstance(cell, _NUMBERS) and 0 <= cell < inf):
            raise GarError(f"{name} of query {i} is {cell!r}. Give a number, 0 or more, and not NaN.")
    return np.array(cells, float)


def _texts(name: str, cells: list[Any]) -> np.ndarray:
    for i, cell in enumerate(cells):
        if cell is not None and not isinstance(cell, str):
            raise GarError(f"{name} of query {i} is of type {type(cell).__name__}. Give text.")
    return np.array(cells, object)


def _ids(name: str, cells: list[Any]) -> np.ndarray:
    return _texts(name, [str(cell) if isinstance(cell, int | np.integer | UUID) else cell for cell in cells])


def _times(name: str, cells: list[Any]) -> np.ndarray:
    def seconds(cell: Any) -> float | None:
        time = datetime.fromisoformat(str(cell)) if isinstance(cell, str | np.datetime64) else cell
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if isinstance(time, datetime) else time

    try:
        return _counts(name, [seconds(cell) for cell in cells])
    except ValueError as error:
        raise GarError(f"A {name} cannot be read ({error}). Write it as 2024-06-01T12:00Z.") from None


def _names(name: str, cells: list[Any]) -> np.ndarray:
    names = [c if c is None else (c,) if isinstance(c, str | int) else tuple(c) for c in cells]
    if not all(isinstance(one, str) for some in names for one in some or ()):
        example = ', such as ["DE", "FR"]' * (name == "allowed_regions")
        raise GarError(f"{name} must be names of {name.removeprefix('allowed_')}{example}.")
    return np.fromiter(names, dtype=object, count=len(cells))


def needs_in(words: Iterable[str] | str) -> tuple[str, ...]:
    """The `NEEDS` that these words name, in their order there. Text is no need, since every model reads it.

    >>> needs_in(["Tools", "vision", "text"])
    ('images', 'tools')
    """
    spellings = {"image": "images", "vision": "images", "tool": "tools"}
    given = [str(word).strip().lower() for word in ([words] if isinstance(words, str) else words)]
    named = {spellings.get(word, word) for word in given} - {"text", ""}
    if unknown := named - set(NEEDS):
        raise GarError(
            f"{min(unknown)!r:.60} is not something that a model accepts. {suggest(min(unknown), NEEDS)}"
        )
    return tuple(need for need in NEEDS if need in named)


def _needs(name: str, cells: list[Any]) -> np.ndarray:
    return np.fromiter((needs_in(cell or ()) for cell in _names(name, cells)), dtype=object, count=len(cells))


_CONVERT = {
    "features": _features,
    "estimated_tokens": _counts,
    "dataset": _texts,
    "prompt": _texts,
    "input_tokens": _counts,
    "timestamp": _times,
    "allowed_regions": _names,
    "allowed_models": _names,
    "needs": _needs,
    "max_tokens": _counts,
    "deadline": _times,
    "session_id": _ids,
}
