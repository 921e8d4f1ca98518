"""A log's `served_by` column."""

import numpy as np
import pandas as pd
import pytest
from builders import make_log, make_pool

import gar
from gar.data.imputation import prepare

LONG = "query_id,model,correct,Served By\n1,a,1,b\n1,b,1,\n2,a,0,N/A\n2,b,1,\n3,a,1, a \n3,b,0,a\n"
WIDE = "query_id;a;b;served_by\n1;1;1;b\n2;0;1;\n3;1;0;a\n"


@pytest.mark.parametrize("text", [LONG, WIDE])
def test_each_query_has_the_model_that_served_it(tmp_path, text):
    (path := tmp_path / "log.csv").write_text(text)
    log = gar.read_log(path)
    assert log.models == ("a", "b") and log.served_by.tolist() == ["b", None, "a"]
    assert log[np.array([2, 0])].served_by.tolist() == ["a", "b"]
    assert not any("served" in note.lower() for note in log.notes)


def test_an_empty_column_is_no_column():
    table = pd.DataFrame({"query_id": [1, 2], "a": [0, 1], "b": [1, 1], "served_by": None})
    assert gar.read_log(table).served_by is None


def test_a_file_sorted_by_model_keeps_its_shares_when_repeats_are_merged():
    log = make_log(300)[np.tile(np.arange(300), 2)]
    log = log.replace(served_by=np.repeat(["large", "small"], 300).astype(object))
    served_by = prepare(log, make_pool())[0].served_by
    assert len(served_by) == 300 and 0.4 < np.mean(served_by == "large") < 0.6
