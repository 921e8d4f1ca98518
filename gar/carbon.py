"""The paper's closed form for a request's energy."""

import numpy as np

from gar.estimators import CarbonEstimator
from gar.log import CHARACTERS_PER_TOKEN, Log
from gar.pool import ModelPool
from gar.queries import Queries

JOULES_PER_WH = 3600


class LinearCarbonEstimator(CarbonEstimator):
    """Energy is alpha + beta * tokens, plus a term for the prompt where the pool has one. No training.

    >>> pool = ModelPool.default()
    >>> LinearCarbonEstimator().energy_wh(pool, Queries(1), np.full((1, 5), 3600)).round(3)
    array([[0.156, 0.171, 0.249, 0.588, 1.313]])
    """

    _cached: tuple[ModelPool, np.ndarray, np.ndarray, np.ndarray | None] | None = None

    def energy_wh(self, pool: ModelPool, queries: Queries, tokens: np.ndarray) -> np.ndarray:
        if (cached := self._cached) is None or cached[0] is not pool:
            joules = [(m.joules_per_request, m.joules_per_token, m.joules_per_input_token) for m in pool]
            wh = np.array(joules).T.copy()[:, None] / JOULES_PER_WH
            cached = self._cached = pool, wh[0], wh[1], wh[2] if wh[2].any() else None
        _, alpha, beta, per_input_token = cached
        energy = alpha + beta * tokens
        return (
            energy if per_input_token is None else energy + per_input_token * input_tokens(queries)[:, None]
        )


def with_modelled_energy(log: Log, pool: ModelPool) -> Log:
    """The log with each answer's energy modelled from its tokens, where it was not measured."""
    modelled = LinearCarbonEstimator().energy_wh(pool, log.queries, log.output_tokens)
    return log.replace(energy_wh=np.where(np.isnan(log.energy_wh), modelled, log.energy_wh))


def input_tokens(queries: Queries) -> np.ndarray:
    """Each prompt's tokens: as given, else a quarter of its characters, else 0."""
    tokens = np.full(len(queries), np.nan) if queries.input_tokens is None else queries.input_tokens.copy()
    if queries.prompt is not None:
        unknown = np.isnan(tokens)
        tokens[unknown] = [len(prompt or "") / CHARACTERS_PER_TOKEN for prompt in queries.prompt[unknown]]
    return np.nan_to_num(tokens)
