"""The default features, from a prompt's words and shape, with nothing to download."""

import re
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import normalize
from zlib import crc32

import numpy as np
import scipy

from gar.data import CHARACTERS_PER_TOKEN, Queries
from gar.data.duplicates import EDGE, first_alike
from gar.estimators.features import CHUNK, MAX_ROWS, Features

# Saved routers depend on how text becomes numbers: a change to `_read` needs a new format version.
BUCKETS = 2**14  # so few that each stands for many words
BUCKETS_WITH_PAIRS = 2**18
# In UTF-8: a word, a number, one character of a script without spaces, or a sign. To take the space before it
# too saves a failed search.
_TOKEN = re.compile(rb" ?([a-z\x80-\xdf]+|\d+|[\xe0-\xf4][\x80-\xbf]{2,3}|\S)")
_KINDS = (b"0123456789", bytes(range(65, 91)), b"\n", b" ", b".", b",", b"?", b"([{", b"+-*/=^", b"\\$",
          bytes(range(128, 256)), b"\"'")  # fmt: skip
_KIND_OF = bytes(next((i for i, kind in enumerate(_KINDS) if b in kind), len(_KINDS)) for b in range(256))
_FIRST = np.array([True])

TOGETHER = 0.9  # the cosine from which words are taken to come from one shared passage
SHARED_LINE, LINE_SHARE = 30, 0.05  # a line this long, in this share of the prompts, is read as one word
MAX_LINES = 500
OUTLINE = 28  # the features that describe a prompt's shape, with its share of unknown words last
SHAPE_WEIGHT = 0.15  # puts the standardised counts on the scale of the topics
_LEAST, _MOST = np.array(-6 * SHAPE_WEIGHT), np.array(6 * SHAPE_WEIGHT)


class _Text(NamedTuple):
    """Prompts as hashed words (row i has `terms[starts[i]:starts[i + 1]]`), and counts."""

    terms: np.ndarray
    starts: np.ndarray
    shape: np.ndarray


class TextFeatures(Features):
    """The dataset tag, the prompt's shape (length, digits, signs) and its topics (TF-IDF, then SVD).

    It sees no outcome, and no order of words. It keeps hashes of the words that two or more prompts share,
    but just one for a passage that they share, such as a system prompt. docs/cli.md says what that reveals.

    >>> features = TextFeatures().fit([f"What is {n} + {n + 1}?" for n in range(40)])
    >>> features.transform("What is 2 + 3?").features.shape
    (1, 32)
    """

    pairs_ = False  # routers of format version 1 also read word pairs, and all the user's turns of a chat

    def __init__(self, topics: int = 128) -> None:
        self.topics = topics

    def parse(self, queries: Queries) -> Queries:
        """A fit on a part of these queries reads them again only if it finds other shared lines."""
        if queries.prompt is None or (isinstance(queries.parsed_by, tuple) and queries.parsed is not None):
            return queries
        reader = TextFeatures()
        reader.lines_ = _shared_lines(queries[:: -(-len(queries) // MAX_ROWS)])
        texts = map(reader._text, queries.chunks(CHUNK))
        rows = (row for t in texts for row in zip(np.split(t.terms, t.starts[1:-1]), t.shape, strict=True))
        parsed = np.fromiter(rows, dtype=object, count=len(queries))
        return queries.replace(parsed=parsed, parsed_by=tuple(reader.lines_))

    def _learn(self, sample: Queries) -> np.ndarray:
        self.pairs_, self.lines_ = False, _shared_lines(sample)
        vars(self).pop("_word_for", None)
        text = self._text(sample)
        self.centre_, spread = text.shape.mean(axis=0), text.shape.std(axis=0)
        # What never varies in the log teaches nothing, but shows a prompt that is unlike it.
        self.scale_ = SHAPE_WEIGHT / np.where(spread > 1e-9, spread, 0.1)

        prompts_with = np.bincount(text.terms, minlength=BUCKETS)
        self.terms_ = _vocabulary(text, prompts_with)
        self.idf_ = (1 + np.log(len(sample) / prompts_with[self.terms_])).astype(np.float32)
        vars(self).pop("_lookup", None)
        # Few prompts support few topics: with more, a topic would be one prompt.
        topics = min(self.topics, len(sample) // 10, len(self.terms_))
        self.basis_ = np.zeros((len(self.terms_) + 1, topics), dtype=np.float32)
        if topics:
            self.basis_[:] = _main_directions(self._tfidf(text, *self._weighed(text)), topics)
        return self._numbers(text)

    def _describe(self, queries: Queries) -> np.ndarray:
        return self._numbers(self._text(queries))

    def _text(self, queries: Queries) -> _Text:
        if queries.parsed is None or self.pairs_ or queries.parsed_by != tuple(self.lines_):
            return _read(self._abridged(queries), self.pairs_)
        terms, shapes = zip(*queries.parsed, strict=True)
        starts = np.cumsum([0, *map(len, terms)], dtype=np.int32)
        return _Text(np.concatenate(terms), starts, np.array(shapes))

    def _abridged(self, queries: Queries) -> Queries:
        """With one word for each line that the log shares, lest a system prompt drown the question."""
        if not self.lines_ or queries.prompt is None:
            return queries
        prompts = [
            "\n".join(self._word_for.get(_digest(line), line) for line in (prompt or "").split("\n"))
            for prompt in queries.prompt
        ]
        return queries.replace(prompt=np.array(prompts, dtype=object))

    @cached_property
    def _word_for(self) -> dict[int, str]:
        """For each shared line's digest. Its number is spelt in letters, so that it stays one word."""
        return {d: "line" + "".join(chr(97 + int(n)) for n in str(i)) for i, d in enumerate(self.lines_)}

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bucket's column and weight. Unknown terms share a last column of weight 0."""
        columns = np.full(BUCKETS_WITH_PAIRS if self.pairs_ else BUCKETS, len(self.terms_), dtype=np.int32)
        columns[self.terms_] = np.arange(len(self.terms_))
        return columns, np.append(self.idf_, np.float32(0))

    def _weighed(self, text: _Text) -> tuple[np.ndarray, np.ndarray]:
        """Each term's TF-IDF weight and column."""
        column_of, idf = self._lookup
        columns = column_of.take(text.terms)
        weights = idf.take(columns)
        norms = np.sqrt(np.add.reduceat(weights * weights, text.starts[:-1]))
        weights /= (
            max(norms.item(), 1) if len(norms) == 1 else np.maximum(norms, 1).repeat(np.diff(text.starts))
        )
        return weights, columns

    def _tfidf(self, text: _Text, weights: np.ndarray, columns: np.ndarray) -> "scipy.sparse.csr_array":
        return scipy.sparse.csr_array(
            (weights, columns, text.starts), shape=(len(text.shape), len(self.basis_))
        )

    def _numbers(self, text: _Text) -> np.ndarray:
        shape = (text.shape - self.centre_) * self.scale_
        shape = np.minimum(np.maximum(shape, _LEAST), _MOST)
        weights, columns = self._weighed(text)
        sizes: Any
        known: Any
        if len(shape) > 1:
            topics = self._tfidf(text, weights, columns) @ self.basis_
            sizes, known = np.diff(text.starts), np.add.reduceat(weights > 0, text.starts[:-1], dtype=int)
        else:  # building a sparse matrix would take longer than the product
            topics = weights.dot(self.basis_.take(columns, axis=0))[None]
            sizes, known = len(weights), np.count_nonzero(weights)
        # The mark of a row's start is no word, and a very short prompt says little.
        unknown = np.array((sizes - 1 - known) / (sizes + 3), ndmin=2).T
        return np.concatenate([shape, topics] if self.pairs_ else [shape, unknown, topics], axis=1)


def _main_directions(X: "scipy.sparse.csr_array", count: int) -> np.ndarray:
    """About the first right singular vectors, by a randomised SVD (Halko, Martinsson and Tropp, 2011)."""
    V = X.T @ np.random.default_rng(0).standard_normal((X.shape[0], count + 10), np.float32)
    for _ in range(2):
        V = X.T @ _left_singular_vectors(X @ V).astype(np.float32)
    return _left_singular_vectors(V)[:, :count]


def _left_singular_vectors(tall: np.ndarray) -> np.ndarray:
    """The greatest first, and zeros past the matrix's rank."""
    tall = tall.astype(float)  # in float32, they would depend on the BLAS
    squares, axes = np.linalg.eigh(tall.T @ tall)
    return tall @ (axes * np.where(squares > 1e-10 * squares[-1], squares, np.inf) ** -0.5)[:, ::-1].copy()


def _shared_lines(queries: Queries) -> list[int]:
    prompts = () if queries.prompt is None else queries.prompt
    lines = Counter(line for prompt in prompts for line in set(map(str.strip, (prompt or "").split("\n"))))
    least = max(LINE_SHARE * len(queries), 3)
    shared = [
        (-n * len(line), _digest(line))
        for line, n in lines.items()
        if n >= least and len(line) >= SHARED_LINE
    ]
    return sorted({digest for _, digest in sorted(shared)[:MAX_LINES]})


def _digest(line: str) -> int:
    """A line's length and the sum of its bytes. That tells lines apart, and says nothing of their words."""
    raw = line.strip().encode(errors="replace")
    return len(raw) << 32 | int(np.frombuffer(raw, np.uint8).sum()) if len(raw) >= SHARED_LINE else 0


def _vocabulary(text: _Text, prompts_with: np.ndarray) -> np.ndarray:
    """The buckets that tell prompts apart. Of those that nearly always come together, the most common."""
    n = len(text.shape)
    shared = np.flatnonzero(prompts_with >= 2)
    shared = shared[np.argsort(-prompts_with[shared], kind="stable")]
    prompts = scipy.sparse.csr_array(
        (np.ones(len(text.terms), np.float32), text.terms, text.starts), (n, BUCKETS)
    )
    first = first_alike(prompts.T.tocsr()[shared], np.ones(n), TOGETHER)
    return np.sort(shared[(first == np.arange(len(shared))) & (prompts_with[shared] < n)])


def _read(queries: Queries, pairs: bool = False) -> _Text:
    hashes: list[int] = []
    sizes, counts = [], []
    for prompt in [""] * len(queries) if queries.prompt is None else queries.prompt:
        prompt = getattr(prompt, "user_turns", prompt) if pairs else prompt
        prompt = normalize("NFKC", prompt or "").replace("\r\n", "\n").strip()
        raw = (prompt if len(prompt) <= 2 * EDGE else prompt[:EDGE] + prompt[-EDGE:]).encode(errors="replace")
        tokens = _TOKEN.findall(raw.lower())
        hashes.append(0)  # marks the start, so that no row is empty
        hashes.extend(map(crc32, tokens))
        sizes.append(len(tokens) + 1)
        first_line = len(prompt.partition("\n")[0])
        kinds = np.bincount(np.frombuffer(raw.translate(_KIND_OF), np.uint8), minlength=len(_KINDS) + 1)
        counts.append((len(prompt), first_line, len(prompt) - first_line, *kinds.tolist()[:-1], len(raw) + 1))

    words, buckets = np.array(hashes, dtype=np.int64), BUCKETS_WITH_PAIRS if pairs else BUCKETS
    edges = np.arange(0, (len(sizes) + 1) * buckets, buckets)
    rows = edges[:-1].repeat(sizes)
    keys = rows + (words & buckets - 1)
    if pairs:
        both = np.where(words[1:], (words[1:] * 31 + words[:-1] * 1_000_003) >> 3, 0)
        keys = np.concatenate([keys, rows[1:] + (both & buckets - 1)])
    keys.sort()
    keys = keys[np.concatenate([_FIRST, keys[1:] != keys[:-1]])]
    starts = keys.searchsorted(edges).astype(np.int32)

    count = np.array(counts, dtype=float)  # three lengths, the bytes of each kind, and one more than all
    if queries.prompt is None and queries.input_tokens is not None:
        count[:, 0] = np.nan_to_num(queries.input_tokens) * CHARACTERS_PER_TOKEN
    shape = np.concatenate([np.log1p(count[:, :-1]), np.sqrt(count[:, 3:-1] / count[:, -1:])], 1)
    return _Text((keys & buckets - 1).astype(np.int32), starts, shape)
