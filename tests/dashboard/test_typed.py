import pytest

from gar._utils import GarError
from gar.dashboard.typed import Quantity

MS, SHARE = Quantity("ms", excluded=(0,), usual=(200, 9000)), Quantity("%", most=100, usual=(50, 100))
KG, REQUESTS = Quantity("kg", excluded=(0,)), Quantity("requests", least=1, whole=True)
PUE, HOURS = Quantity(least=1, most=10, usual=(1, 2.5)), Quantity("hours", most=168)


@pytest.mark.parametrize(
    ("quantity", "value", "texts"),
    [
        (
            MS,
            1500,
            ["1500", "1,500", "1.500", "1 500", "1\u202f500", "1'500", " 1500 MS ", "1.5s", "1,5 seconds"],
        ),
        (MS, 90_000, ["90000", "90,000", "9e4", "1.5 min"]),
        (SHARE, 95, ["95", "95%", "95 %", "95,0", "95,000", "９５"]),
        (SHARE, 0.9, ["0,9%", ".9%"]),
        (KG, 1500, ["1,500", "1.5 t", "1.500,0", "1,500.0 kg"]),
        (KG, 0.0005, ["0,0005", "0.5 g", "5e-4", "5.000e-04"]),
        (REQUESTS, 2_500_000, ["2.500.000", "2,500,000", "25,00,000", "2.5M", "2,5 million", "2500k"]),
        (PUE, 1.15, ["1,15", "1.150", "1,150"]),
        (HOURS, 48, ["48", "48 hours", "48h", "2 days"]),
    ],
)
def test_a_number_is_read_as_it_was_meant(quantity, value, texts):
    assert [quantity.read(text) for text in texts] == [value] * len(texts)


@pytest.mark.parametrize(
    ("quantity", "cause", "texts"),
    [
        (MS, "not a number", ["fast", "nan", "inf", "1 5", "1500-2000", "1e999", "1" * 10_000]),
        (MS, "needs a number", ["", " "]),
        (MS, "not a unit", ["95%", "5 kg", "5 m"]),
        (MS, "above 0 ms", ["0", "-5", "−5"]),
        (MS, "too small", ["1e-40"]),
        (SHARE, "with the % sign", ["0,9", "0.95", "1"]),
        (SHARE, "at most 100%", ["101"]),
        (KG, "thousands or decimals", ["1.500"]),
        (KG, "do not make a number", ["1,5,0"]),
        (REQUESTS, "whole number", ["2.5"]),
    ],
)
def test_any_other_is_refused_with_its_cause(quantity, cause, texts):
    for text in texts:
        with pytest.raises(GarError, match=cause):
            quantity.read(text)


@pytest.mark.parametrize("value", [1e-7, 0.125, 12.5, 1500, 123_456.789, 3e13])
def test_what_the_page_writes_reads_back(value):
    assert KG.read(KG.write(value)) == value
