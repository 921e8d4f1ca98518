"""What can be read off an answer without knowing the truth: its final answer, its words and its shape."""

import re
from array import array
from collections.abc import Iterable
from itertools import islice, repeat
from math import isnan, log, log1p, nan
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import scipy

from gar.data import Log

# Saved routers depend on how an answer becomes numbers: a change here needs a new format version.
BUCKETS = 2**14
HEAD, TAIL = 300, 600  # the characters that are read, from each end of a long answer
SHORT = 40  # an answer of no more characters is its own final answer
NAMES = 6  # how many names and numbers stand for an answer that states no final one
SIGNALS = ("stated", "whole", "decimal", "one of few", "size", "variety", "confidence", "log-odds", "unsure")
TEXT, ONE_OF_FEW, CONFIDENCE = map(SIGNALS.index, ("stated", "one of few", "confidence"))

_STATED = re.compile(r"""(?:\\boxed\s*|####|answer["'*]*\s*(?:is\b\s*:?|:|=))[\s*]*(?=\S)""")
_ENDS = re.compile(r"""\n|["'],\s*["']\w+["']\s*:|(?<=[\w)*$}])\.\s""")
_DRESSING = re.compile(r"""\\(?:boxed|text|left|right)|[\s"'`*$\\{}()]|(?<=\d),(?=\d{3}\b)""")
_OPTION = re.compile(r"""["'*\s]*\(?([a-j])[).:](?:\s|$)""")
_NAME = re.compile(r"\d+|(?!(?:The|It|In|On|As|He|She|They|This|That|An|Sorry)\b)\b[^\W\da-z_]\w+")
_BOLD = re.compile(r"\*\*([^*\n]+)(?<!:)\*\*")
_SPACED = bytes(b if b > 127 or chr(b).isalnum() else 32 for b in range(256))
_FEW = {"yes", "no", "true", "false", *"abcdefghij"}


class Reading(NamedTuple):
    """One answer. What it lacks is NaN among the `signals`, and else 0 or empty."""

    signals: list[float]  # as `SIGNALS` names them
    final: int  # a hash of its final answer
    names: int  # a bit for each of the first names and numbers that it adds to the prompt
    words: "array[int]"  # the buckets of its words


class Answers(NamedTuple):
    """Many answers as arrays: a log's (queries, models), or one for each of some queries."""

    signals: np.ndarray  # (..., signals): those of a `Reading`, then the judge's score of its words
    final: np.ndarray
    names: np.ndarray
    tokens: np.ndarray

    def at(self, index: Any) -> "Answers":
        return Answers._make(column[index] for column in self)

    def under(self, cap: np.ndarray) -> "tuple[Answers, np.ndarray]":
        """These answers had they been capped so, and which of them are cut."""
        return self._replace(tokens=np.minimum(self.tokens, cap)), self.tokens > cap


def final_answer(text: str) -> str:
    r"""What the text gives as its answer, in a form to compare, or "" if it states none.

    >>> final_answer("So the answer is (B)."), final_answer('{"answer": "$1,200.00"}')
    ('b', '1200')
    >>> final_answer(r"We get $\boxed{\frac{1}{2}}$."), final_answer("Paris.")
    ('frac12', 'paris')
    """
    ending = text[-TAIL:].lower()
    start = max(ending.rfind("answer"), ending.rfind("\\boxed"), 0)
    if last := _STATED.match(ending, start) or next(reversed(list(_STATED.finditer(ending))), None):
        ending = _ENDS.split(ending[last.end() :], maxsplit=1)[0]
    elif len(text) > SHORT:
        return ""
    if option := _OPTION.match(ending):
        return option[1]
    final = _DRESSING.sub("", ending).rstrip(".,!")
    return final.rstrip("0").rstrip(".") if "." in final and final[-1] == "0" else final


def read(text: str | None, confidence: float, prompt: str | None) -> Reading:
    sure = min(max(confidence, 1e-6), 1 - 1e-6)
    stated = [nan, nan, 1.0] if isnan(confidence) else [confidence, log(sure / (1 - sure)), 0.0]
    if text is None:
        return Reading([nan] * CONFIDENCE + stated, 0, 0, array("h"))
    ends = text if len(text) <= HEAD + TAIL else f"{text[:HEAD]} {text[-TAIL:]}"
    words = ends.lower().encode(errors="replace").translate(_SPACED).split()
    distinct, final = set(words), final_answer(text)
    shape = [bool(final), final.isdigit(), "." in final, final in _FEW, log1p(len(final))]
    if not final:  # in prose, the answer is in bold if anything is, or else near the start
        names = _names([*_BOLD.findall(text[: 2 * HEAD]), text[:HEAD]], prompt)
    elif len(text) <= SHORT or len(final) > 12 or (final.isalpha() and final not in _FEW):
        names = _names([text[-2 * len(final) - 10 :]], prompt)
    else:
        names = _bits([final])
    return Reading(
        [*shape, len(distinct) / (len(words) + 5), *stated],
        crc32(final.encode(errors="replace")),
        names,
        array("h", [bucket % BUCKETS for bucket in map(crc32, distinct)]),
    )


def parsed(log: Log) -> Log:
    """The log with its answers read now, for work that judges them often."""
    return log.replace(parsed=np.fromiter(_readings(log), object).reshape(log.correct.shape))


def _readings(log: Log) -> Iterable[Reading]:
    if log.parsed is not None:
        return log.parsed.flat
    texts = repeat(None) if log.response is None else log.response.flat
    confidence = np.full(log.correct.shape, nan) if log.confidence is None else log.confidence
    prompts = repeat(None) if log.queries.prompt is None else log.queries.prompt.repeat(len(log.models))
    return map(read, texts, confidence.ravel().tolist(), prompts)


def read_log(log: Log) -> tuple[Answers, "scipy.sparse.csr_array"]:
    """Every answer of a log, with a words' score of 0, or NaN if it has no text; and a row of its words."""
    shape = log.correct.shape
    if log.response is None and log.confidence is None and len(log) > 1:  # then every query's read alike
        answers, words = read_log(log[:1])
        alike = answers.at(np.zeros(len(log), int))._replace(tokens=log.output_tokens)
        return alike, scipy.sparse.csr_array((log.correct.size, BUCKETS), dtype=words.dtype)
    signals, hashes, parts = np.empty((*shape, len(SIGNALS) + 1)), np.empty((2, *shape), np.int64), []
    for start in range(0, max(len(log), 1), 1024):  # lists of words take far more memory than arrays
        rows = slice(start, start + 1024)
        readings = list(_readings(log[rows]))
        signals[rows].flat[:] = [[*one.signals, one.signals[TEXT] * 0] for one in readings]
        hashes[0, rows].flat[:] = [one.final for one in readings]
        hashes[1, rows].flat[:] = [one.names for one in readings]
        sizes = np.array([len(one.words) for one in readings], dtype=np.int32)
        words = np.frombuffer(b"".join([one.words for one in readings]), np.int16).astype(np.int32)
        weights = (sizes.clip(1) ** -0.5).astype(np.float32).repeat(sizes)
        starts = np.r_[0, sizes.cumsum()].astype(np.int32)
        parts.append(scipy.sparse.csr_array((weights, words, starts), shape=(len(sizes), BUCKETS)))
    return Answers(signals, hashes[0], hashes[1], log.output_tokens), scipy.sparse.vstack(parts, format="csr")


def overlap(names: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of the names of the answer that has fewer, the share that the other has too."""
    fewer = np.minimum(np.bitwise_count(names), np.bitwise_count(others))
    return np.bitwise_count(names & others) / np.maximum(fewer, 1)


def _names(passages: list[str], prompt: str | None) -> int:
    """From the first of the passages that has a name or a number that the prompt has not."""
    found = (_bits(name for name in _NAME.findall(one) if name not in (prompt or "")) for one in passages)
    return next(filter(None, found), 0)


def _bits(names: Iterable[str]) -> int:
    return sum({1 << crc32(name.lower().encode(errors="replace")) % 63 for name in islice(names, NAMES)})
