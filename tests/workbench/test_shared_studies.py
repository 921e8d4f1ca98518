from dataclasses import replace

from builders import make_log, make_pool

from gar.studies import study_of
from workbench import memo, studies

CALLS = []


def read(*names):
    CALLS.append("read")
    return study_of(make_log(30, prompts=False), make_pool())


def fit(study):
    CALLS.append("fit")
    return len(study.log)


def test_a_run_reads_and_fits_a_study_once_but_never_takes_a_changed_one_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv(memo.FOLDER, str(tmp_path))
    monkeypatch.setattr("gar.load_study", read)
    first, second = studies.load_study("toy"), studies.load_study("toy")
    second.grid.mean(("DE",))
    assert (first.cache(fit, first), second.cache(fit, second), CALLS) == (30, 30, ["read", "fit"])
    assert first.cache(fit, replace(first, log=first.log[:10])) == 10
