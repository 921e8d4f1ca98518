import numpy as np
import pandas as pd
from pytest import approx

from gar._utils import carbon
from gar.report.formatting import as_text, in_blocks


def test_zero_has_no_sign_and_a_gap_is_a_dash():
    table = pd.DataFrame(
        {"accuracy_change": [-1e-9, np.nan, -0.25], "carbon_g": [1e-20, 0.00099996, 12345.0]}
    )
    assert as_text(table, {}).to_numpy().tolist() == [["0.000", "0"], ["–", "0.00100"], ["-0.250", "12,300"]]


def test_columns_that_do_not_fit_go_on_below():
    table = pd.DataFrame({"name": ["a"], "one": ["1"], "two": ["2"], "three": ["3"]})
    assert in_blocks(table, "<>>>", 14) == "name  one  two\na       1    2\n\nname  three\na         3"


def test_an_amount_of_carbon_reads_back_as_itself():
    grams = {"mg": 1e-3, "g": 1, "kg": 1e3, "tonnes": 1e6}
    for amount in np.geomspace(1e-9, 1e9, 200):
        number, unit = carbon(amount).split()
        assert "e" not in number and float(number.replace(",", "")) * grams[unit] == approx(amount, rel=0.006)
