"""Finding near-duplicates in linear time: prompts that ask the same thing, or words that go together."""

import re
from collections.abc import Iterator
from math import ceil, log
from typing import Any

import numpy as np
import scipy

from gar.data.log import Log

ALIKE, CLOSE, SAME = 0.5, 0.75, 0.9  # the cosines from which prompts may be, likely are and surely are copies
AGREE, IDENTICAL = 0.5, 0.9  # the correlations that copies must show, and that templates hardly reach
CROWDED = 1.5  # the mean size of a prompt's group, from which loose copies would distort the evidence
TEMPLATE = 1 / 16  # a word in a greater share of the prompts is taken for part of a template
FEW = 4  # a word in no more prompts than this is rare, however small the log
SHORT = 10  # below this many tokens, an answer's length says nothing about the question
EDGE = 2000  # of a longer prompt, this many characters are read from each end
_WORD = re.compile(r"\d+|[^\W\d\u2e80-\u9fff]+|[\u2e80-\u9fff]")
_STAMP = re.compile(
    r"""\b(?: [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}              # a UUID
      | (?=\d*[a-f])[0-9a-f]{12,}                                      # a hex id
      | \d{1,4}[-/.]\d\d?[-/.]\d{1,4}[t,\ ]+\d\d?:\d\d[\d:.]*z?        # a date with its time
      | (?:user|ticket|request|session|id)[\ _:=\#-]{1,3}\d+(?![\w-])  # a labelled number
    )""",
    re.VERBOSE,
)
# Every stamp holds this, which Arrow finds twenty times as fast.
_MAYBE_STAMP = r"[0-9a-f]{12}|\pN:\pN|(?:user|ticket|request|session|id)[ _:=#-]{1,3}\pN"


def originals(log: Log) -> np.ndarray:
    """For each query, the row of the first that it repeats or rewords; or else its own row.

    Text alone cannot tell a reworded copy from another question on the same passage or template. So in each
    dataset, the models must also answer alike on the prompts that read alike.
    """
    import pandas as pd

    assert log.queries.prompt is not None
    keys = [(prompt or "").strip() or row for row, prompt in enumerate(log.queries.prompt)]
    same = pd.factorize(np.array(keys, dtype=object))[0]
    rows = np.unique(same, return_index=True)[1]
    tags = np.zeros(len(rows)) if log.queries.dataset is None else log.queries.dataset[rows]
    tag = pd.factorize(tags, use_na_sentinel=False)[0]

    def centred(values: np.ndarray) -> np.ndarray:
        table = pd.DataFrame(values[rows])
        return (table - table.groupby(tag).transform("mean")).fillna(0).to_numpy()

    scores = centred(log.correct)
    # One answer's length is noisy, so the models' lengths are taken together.
    lengths = centred(np.log(log.output_tokens.clip(SHORT))).mean(axis=1, keepdims=True)
    own = original = np.arange(len(rows))
    for first, surely, slot in _readings(log.queries.prompt[rows]):
        by_score, by_length = _correlation(scores, first, tag), _correlation(lengths, first, tag)
        # A template's difficulty also makes scores agree, but less well, and its answers differ in length.
        slots = np.bincount(tag, (slot - 0.5) * (first != own)) > 0
        templated = slots & (by_length < AGREE) & ~(by_score >= IDENTICAL)
        agree = ~(by_score < AGREE) & ~templated  # with nothing to go by, merging is the safe mistake
        crowded = np.bincount(tag, np.bincount(first)[first]) >= CROWDED * np.bincount(tag)
        original = np.minimum(original, np.where(agree[tag] & (crowded[tag] | surely), first, own))
    return rows[_roots(original)][same]


def _correlation(centred: np.ndarray, first: np.ndarray, tag: np.ndarray) -> np.ndarray:
    """In each dataset, how well the rows agree with their `first`; NaN where they do not vary."""
    joined = first != np.arange(len(first))
    together = np.bincount(tag, (centred * centred[first]).sum(axis=1) * joined)
    spread = np.bincount(tag, (centred**2 + centred[first] ** 2).sum(axis=1) / 2 * joined)
    return together / np.where(spread > 1e-9, spread, np.nan)


def _readings(prompts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Ways to find copies: first among many questions, then among few.

    Each gives, for each prompt, the first that reads like it, whether the two are nearly the same, and
    whether they differ as two fillings of a template would.
    """
    texts = _unstamped(prompts)
    words, numbers = _words(texts, span=1)
    counts = words.sum(axis=0)
    rare = counts <= TEMPLATE * len(texts)
    idf = np.log(len(texts) / counts) * (rare | numbers)
    first, surely, slot = _read_alike(words, numbers, idf, least=2)
    # Prompts with hardly any rare words are read again, in runs of two words.
    if len(plain := np.flatnonzero(words @ (idf > 0) < 2)):
        runs, no_numbers = _words([texts[row] for row in plain], span=2)
        share = runs.sum(axis=0) / len(plain)
        weights = np.log(1 / share) * (share <= TEMPLATE)
        among, surely[plain], slot[plain] = _read_alike(runs, no_numbers, weights, least=4)
        first[plain] = plain[among]
    yield first, surely, slot

    # The words of a question that fills much of the log look like a template, but one with nothing filled in.
    filled = words @ (counts <= max(FEW, TEMPLATE / 2 * len(texts))) > 0
    if filled.all():
        return
    bare = scipy.sparse.csr_array(words * ~filled[:, None])
    # Few questions may still share an instruction. The square mutes it, and the closer reading sees past it.
    idf = np.log((len(texts) + 1) / counts) ** 2
    for cosine in (CLOSE, ALIKE):
        first, surely, slot = _read_alike(bare, numbers, idf, least=5, cosine=cosine)
        yield first, np.zeros_like(surely), slot


def _unstamped(prompts: np.ndarray) -> list[str]:
    """In lower case, and without the ids and times that make each request's text its own."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = [
        f"{p[:EDGE]} {p[EDGE:][-EDGE:]}".lower().encode(errors="replace").decode() if p else ""
        for p in prompts
    ]
    for row in np.flatnonzero(pc.match_substring_regex(pa.array(texts, pa.large_string()), _MAYBE_STAMP)):
        texts[row] = _STAMP.sub(" ", texts[row])
    return texts


def _words(texts: list[str], span: int) -> tuple["scipy.sparse.csr_array", np.ndarray]:
    """Which runs of `span` words each text holds, and which of the runs are numbers."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def holds(lists: Any) -> tuple["scipy.sparse.csr_array", list[str]]:
        items = lists.flatten().dictionary_encode()
        entries = np.ones(len(items), np.float32), items.indices.to_numpy(), lists.offsets.to_numpy()
        return scipy.sparse.csr_array(
            entries, (len(lists), len(items.dictionary))
        ), items.dictionary.to_pylist()

    def runs(text: str) -> list[str]:
        words = _WORD.findall(text)
        return words if span == 1 else [" ".join(words[i : i + span]) for i in range(len(words) - span + 1)]

    # The last words are in every text, so that the vocabulary is never empty.
    texts, pieces = [f"{text} _ _" for text in texts], None
    if span == 1:  # what lies between two spaces recurs, so each distinct piece is searched only once
        pieces, texts = holds(pc.ascii_split_whitespace(pa.array(texts, pa.large_string())))
    words, names = holds(pa.array(list(map(runs, texts)), pa.list_(pa.large_string())))
    order = sorted(range(len(names)), key=names.__getitem__)
    words = words[:, order] if pieces is None else pieces @ words[:, order]
    words.sum_duplicates()
    words.data[:] = 1
    return words, np.array([names[column].isdigit() for column in order])


def _read_alike(
    words: "scipy.sparse.csr_array", numbers: np.ndarray, idf: np.ndarray, least: int, cosine: float = ALIKE
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One reading, in which only words with an `idf` count, and copies share at `least` so many of them."""
    first = first_alike(words, np.sqrt(idf), cosine)
    common = words * words[first]

    def overlap(weights: np.ndarray) -> np.ndarray:
        sizes = words @ weights
        return common @ weights / np.sqrt(sizes * sizes[first]).clip(1e-9)

    # One rare word in common is a slot of a template, and two templates may hold the same numbers.
    shared, held = common @ (idf > 0), words @ (idf > 0)
    alike = (shared >= least) & (overlap(np.ones(len(idf))) >= ALIKE)
    # One number of its own may be a request's id. With more, and a good part of them, it asks something else.
    counts = np.minimum(words @ numbers, (words @ numbers)[first])
    alike &= counts - common @ numbers < np.maximum(2, counts / 3)
    surely, slot = (overlap(idf) >= SAME) & (shared >= 5), np.minimum(held, held[first]) > shared
    return np.where(alike, first, np.arange(len(first))), surely, slot


def _roots(first: np.ndarray) -> np.ndarray:
    while (first[first] != first).any():
        first = first[first]
    return first


def first_alike(sets: "scipy.sparse.csr_array", weights: np.ndarray, cosine: float) -> np.ndarray:
    """For each row of zeros and ones, the first row that is this close to it, with the columns so weighted.

    Only rows that share a MinHash are compared, so about one close pair in a hundred is missed.

    >>> first_alike(scipy.sparse.csr_array([[1, 1, 0], [0, 0, 1], [1, 1, 0], [0, 0, 0]]), np.ones(3), 0.9)
    array([0, 1, 0, 3])
    """
    weighted = scipy.sparse.csr_array(sets * weights.astype(np.float32))
    weighted.eliminate_zeros()
    filled, own = np.flatnonzero(np.diff(weighted.indptr)), np.arange(sets.shape[0])
    if not len(filled):
        return own
    norms, rng, first = np.sqrt((weighted * weighted).sum(axis=1)), np.random.default_rng(0), own.copy()

    def close(rows: np.ndarray, others: np.ndarray, least: float) -> np.ndarray:
        return (weighted[rows] * weighted[others]).sum(axis=1) >= least * norms[rows] * norms[others]

    def minhash() -> np.ndarray:
        draws = rng.exponential(size=len(weights)) / (weights**2).clip(1e-12)
        return np.minimum.reduceat(draws.take(weighted.indices), weighted.indptr[filled])

    jaccard = cosine / (2 - cosine)
    for _ in range(ceil(log(0.01) / log(1 - jaccard**2))):
        _, firsts, bucket = np.unique(minhash() + minhash(), return_index=True, return_inverse=True)
        earliest = filled[firsts[bucket]]
        rows, others = filled[new := earliest < first[filled]], earliest[new]
        found = close(rows, others, cosine)
        first[rows[found]] = others[found]

    first = _roots(first)
    joined = np.flatnonzero(first != own)
    strayed = joined[~close(joined, first[joined], cosine**2)]  # a long chain can end far from its start
    first[strayed] = strayed
    return first
