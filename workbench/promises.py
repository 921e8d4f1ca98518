"""The two promises of a certified router, on accuracy and on latency, laid open."""

import numpy as np
import pandas as pd

from gar.metrics import Bootstrap, interval
from gar.policies import Backtest, Price
from gar.policies.search import TESTED, paired_test


def walk(backtest: Backtest, certified: Price) -> pd.DataFrame:
    """The accuracy and its lower bound at each carbon price of the search's fine grid."""
    test, prices = paired_test(certified, backtest), TESTED[2:]
    scores = [
        backtest.replay(Price(price=price, safeguards=certified.safeguards)).correct for price in prices
    ]
    bounds = [test.target + test.margin(correct) for correct in scores]
    return pd.DataFrame({"price": prices, "accuracy": np.mean(scores, axis=1), "bound": bounds})


def covered(backtest: Backtest) -> pd.DataFrame:
    """For each model, the share of answers that came within their p95 estimate."""
    draws = Bootstrap(len(backtest)).means(backtest.log.latency_ms <= backtest.prediction.latency_ms)
    return pd.DataFrame([interval("covered", one) for one in draws.T], backtest.pool.names).rename_axis(
        "model"
    )
