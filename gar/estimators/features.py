"""What all features share, which is the dataset tag; and features from the user's own embeddings."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gar._utils import GarError, in_any_case
from gar._utils.rows import max_in_row, sum_in_row
from gar.data import Queries, QueriesLike

CHUNK = 1024  # rows whose arrays fit in a processor's cache
MAX_ROWS = 20_000  # prompts that features are learnt from
MAX_TAGS = 100

Embed = Callable[[list[str]], Any]  # from n prompts to an array of shape (n, dimensions)


class Features(ABC):
    """The dataset tag, then numbers that describe the prompt. It sees no outcome.

    A query with no tag, or an unseen one, gets the probabilities of the known tags, inferred from its prompt.
    """

    @abstractmethod
    def parse(self, queries: Queries) -> Queries:
        """The queries with their prompts read now, for work that fits on them often. It learns nothing."""

    @abstractmethod
    def _learn(self, sample: Queries) -> np.ndarray:
        """Fit on these prompts, and describe them."""

    @abstractmethod
    def _describe(self, queries: Queries) -> np.ndarray:
        """A row of numbers for each prompt."""

    def fit(self, queries: QueriesLike) -> Self:
        self.fit_transform(queries)
        return self

    def fit_transform(self, queries: QueriesLike) -> Queries:
        queries = Queries.of(queries)
        order = np.random.default_rng(0).permutation(len(queries))
        sample = queries if len(queries) <= MAX_ROWS else queries[order[:MAX_ROWS]]
        self.reads_text_ = queries.prompt is not None and None not in queries.prompt.tolist()
        described = self._learn(sample)
        self._fit_tags(described, sample.dataset)
        return self._tagged(queries, described) if sample is queries else self.transform(queries)

    def transform(self, queries: QueriesLike) -> Queries:
        """The same queries, with `features` filled in."""
        queries = Queries.of(queries)
        if not hasattr(self, "tags_"):
            raise GarError(f"{type(self).__name__} is not fitted. Call fit(queries) first.")
        if self.reads_text_ and (queries.prompt is None or None in queries.prompt.tolist()):
            raise GarError("This router was fitted on prompts, and the query has none. Give its prompt.")
        if len(queries) <= CHUNK:
            return self._tagged(queries, self._describe(queries))
        return self._tagged(queries, np.vstack([self._describe(chunk) for chunk in queries.chunks(CHUNK)]))

    def without_tags(self, queries: Queries) -> Queries:
        """Queries that `transform` gave, as they would be with no dataset tags."""
        assert queries.features is not None
        return self._tagged(queries.replace(dataset=None), queries.features[:, queries.tag_columns :])

    def _fit_tags(self, described: np.ndarray, dataset: np.ndarray | None) -> None:
        """Linear discriminant analysis, with a ridge so that constant columns do no harm."""
        counts = Counter(tag for tag in ([] if dataset is None else dataset) if tag is not None)
        self.tags_ = sorted(tag for tag, count in counts.most_common(MAX_TAGS) if count >= 3)
        self.tag_weights_, self.tag_bias_ = np.zeros((described.shape[1], 0)), np.zeros(0)
        if dataset is not None and self.tags_:
            groups = [described[dataset == tag] for tag in self.tags_]
            means = np.array([group.mean(axis=0) for group in groups])
            within = np.vstack([group - mean for group, mean in zip(groups, means, strict=True)])
            covariance = within.T @ within / len(within)
            covariance += np.eye(len(covariance)) * (0.1 * covariance.diagonal().mean() + 1e-6)
            self.tag_weights_ = np.linalg.solve(covariance, means.T)
            self.tag_bias_ = np.log([len(g) for g in groups]) - (means.T * self.tag_weights_).sum(axis=0) / 2

    def _tagged(self, queries: Queries, described: np.ndarray) -> Queries:
        if not self.tags_:
            return queries.replace(features=described, weighted=True, tag_columns=0)
        logits = described.dot(self.tag_weights_) + self.tag_bias_
        tags = np.exp(logits - max_in_row(logits)[:, None])
        tags /= sum_in_row(tags)[:, None]
        if queries.dataset is not None:
            column = in_any_case({tag: i for i, tag in enumerate(self.tags_)})
            given = np.array([column(tag, -1) if tag else -1 for tag in queries.dataset])
            tags = np.where(given[:, None] < 0, tags, given[:, None] == np.arange(len(self.tags_)))
        features = np.concatenate([tags, described], axis=1)
        return queries.replace(features=features, weighted=True, tag_columns=len(self.tags_))


class EmbeddingFeatures(Features):
    """The user's embeddings, centred and brought to a mean squared length of 1, as the text's topics are.

    Their dimensions keep their sizes against each other, since those say how much each one matters.
    """

    def __init__(self, embed: Embed) -> None:
        self.embed = embed

    def parse(self, queries: Queries) -> Queries:
        vectors = np.vstack([self._vectors(chunk) for chunk in queries.chunks(CHUNK)])
        return queries.replace(parsed=vectors, parsed_by=self.embed)

    def _learn(self, sample: Queries) -> np.ndarray:
        vectors = self._vectors(sample)
        self.centre_, self.scale_ = (
            vectors.mean(axis=0),
            np.array(1 / (vectors.var(axis=0).sum() or 1) ** 0.5),
        )
        return (vectors - self.centre_) * self.scale_

    def _describe(self, queries: Queries) -> np.ndarray:
        vectors = self._vectors(queries)
        if vectors.shape[1] != len(self.centre_):
            raise GarError(
                f"The features function gave {vectors.shape[1]} numbers for each prompt, and the router was "
                f"fitted on {len(self.centre_)}. Use the function that it was fitted with."
            )
        return (vectors - self.centre_) * self.scale_

    def _vectors(self, queries: Queries) -> np.ndarray:
        if queries.parsed is not None and queries.parsed_by == self.embed:
            return queries.parsed
        if queries.prompt is None or None in queries.prompt.tolist():
            raise GarError("The features function reads prompts, and some queries have none. Add them.")
        given = self.embed(queries.prompt.tolist())
        try:
            vectors = np.asarray(given.toarray() if hasattr(given, "toarray") else given, dtype=float)
        except (TypeError, ValueError):
            vectors = np.empty(0)
        if vectors.ndim != 2 or len(vectors) != len(queries) or not np.isfinite(vectors).all():
            raise GarError(
                f"The features function was given a list of {len(queries):,} prompts. It must return as many "
                "rows of finite numbers, all of one length."
            )
        return vectors
