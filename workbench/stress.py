"""Ways for the world to differ from what a router believes."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from gar.estimators.predictor import Prediction
from gar.metrics import Bootstrap, interval
from gar.policies import Backtest, Price
from gar.router.fitting import Trial


def judged(backtest: Backtest, policy: Price) -> dict[str, float]:
    """The accuracy `kept` and the `carbon`, as shares of those of the certificate's best model."""
    assert policy.certificate is not None
    best = backtest.pool.names.index(policy.certificate.best_model)
    run = backtest.replay(policy)
    alone = backtest.score(np.full(len(backtest), np.argmax(backtest.choices.model == best)))
    columns = np.column_stack([run.correct, alone.correct, run.carbon_g, alone.carbon_g])
    sums = Bootstrap(len(run)).sums(columns).clip(1e-12)
    return interval("kept", sums[:, 0] / sums[:, 1]) | interval("carbon", sums[:, 2] / sums[:, 3])


def stale(backtest: Backtest, hours: float) -> Backtest:
    """The router sees the grid as it was that many hours ago. With infinity, it sees only the mean."""
    queries = backtest.log.queries
    if (times := queries.timestamp) is None:
        return backtest
    seen = None if hours == np.inf else np.maximum(times - 3600 * hours, times.min())
    believed = backtest.choices.estimates(backtest.prediction, queries.replace(timestamp=seen))
    return backtest.believing(carbon_g=believed.carbon_g)


def miscalibrated(backtest: Backtest, sharpen: float = 1.0, shift: np.ndarray | float = 0.0) -> Backtest:
    """Predicted log-odds times `sharpen`, plus a `shift` for each model."""
    return _predicting(backtest, lambda one: one._replace(p=expit(sharpen * logit(one.p) + shift)))


def hungrier(backtest: Backtest, factor: np.ndarray | float, known: bool = False) -> Backtest:
    """Each model really uses `factor` times the pool's energy. Unless that is `known`, estimates stay."""
    backtest = backtest.replace(log=backtest.log.replace(energy_wh=backtest.log.energy_wh * factor))
    return (
        _predicting(backtest, lambda one: one._replace(energy_wh=one.energy_wh * factor))
        if known
        else backtest
    )


def at_mean_energy(backtest: Backtest) -> Backtest:
    """The router knows only each model's mean energy, and nothing of how long an answer will be."""
    mean_wh = np.broadcast_to(backtest.prediction.energy_wh.mean(axis=0), backtest.prediction.p.shape)
    return backtest.replace(prediction=backtest.prediction._replace(energy_wh=mean_wh))


def dear_when_small(trial: Trial, most_usd: float, least_usd: float) -> Trial:
    """Made-up dollars for a million tokens, which fall from the smallest model to the largest."""
    pool = trial.train.pool
    by_size = sorted(pool, key=lambda model: model.params_b)
    rates = zip(by_size, np.linspace(most_usd, least_usd, len(pool)), strict=True)
    dear = pool.with_models({m.name: {"usd_per_m_input": usd, "usd_per_m_output": usd} for m, usd in rates})
    train, test = (part.replace(log=part.log.replace(cost_usd=None)) for part in (trial.train, trial.test))
    return Trial(trial.predictor, train, test).placed(dear)


def reordered(backtest: Backtest, seed: int) -> Backtest:
    """The same queries and the same hours, paired anew."""
    other = backtest[np.random.default_rng(seed).permutation(len(backtest))]
    queries = other.log.queries.replace(timestamp=backtest.log.queries.timestamp)
    return other.replace(log=other.log.replace(queries=queries))


def _predicting(backtest: Backtest, change: Callable[[Prediction], Prediction]) -> Backtest:
    prediction, bare, *own = (
        one and change(one) for one in (backtest.prediction, backtest.bare, *(backtest.in_sample or ()))
    )
    return backtest.replace(prediction=prediction, bare=bare, in_sample=tuple(own) or None)
