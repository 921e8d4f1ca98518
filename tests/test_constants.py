"""The table of constants states the code's values, and its benchmark really changes them."""

from functools import reduce
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from benchmarks.constants import Constant, change, effects, in_words, rows

FORECAST = "gar/grid/forecast.py"


def test_the_table_states_the_values_of_the_code():
    table = list(rows())
    assert len(table) > 50
    for _, _, constant, stated, _ in table:
        assert stated == constant.shown(), f"Run: python -m benchmarks.constants {constant.name}"
        if constant.name[-1].isupper():  # and nothing sets it again
            module = import_module(constant.file.removesuffix(".py").replace("/", "."))
            assert np.array_equal(reduce(getattr, constant.name.split("."), module), constant.value())


def test_a_share_near_one_moves_by_its_distance_from_one():
    kept = Constant("GAP_KEPT", FORECAST, near_one=True)
    assert 1 - float(kept.scaled(2)) == pytest.approx(2 * (1 - kept.value()))


def test_an_edit_reaches_imported_and_derived_values_and_is_undone():
    def measure():
        forecast = import_module("gar.grid.forecast")
        return pd.DataFrame([forecast.DAY_S])

    usual = measure()
    halved, doubled = effects(Constant("HOUR_S", "gar/grid/times.py"), measure, usual)
    assert (2 * halved).equals(usual) and doubled.equals(2 * usual) and measure().equals(usual)


def test_a_constant_that_is_gone_or_never_read_is_an_error():
    def measure():
        return pd.DataFrame([import_module("gar.grid.forecast").TREND])

    for name, words in {"GONE": "does not define", "FLOOR": "never reads"}.items():
        with pytest.raises(LookupError, match=words):
            effects(Constant(name, FORECAST), measure, measure())


def test_a_cell_has_the_greater_change_and_is_bold_past_the_noise():
    usual = pd.DataFrame({"a": [0.5, 0.8], "b": [0.2, 0.6]}, index=["carbon", "accuracy"])
    changes = change(usual + np.array([[0.02, -0.01], [0.003, 0.001]]), usual)
    noise = pd.Series({"carbon": 4.0, "accuracy": 0.5})
    assert in_words(changes, noise) == "**carbon -5.0%**<br>accuracy +0.3"
