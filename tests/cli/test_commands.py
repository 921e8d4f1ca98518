import csv
import io
import json
import os
import shlex
import signal
import subprocess
import sys
from typing import NamedTuple

import pandas as pd
import pytest
from cli_support import FIXTURES, table

import gar
from gar.cli import console, main
from gar.policies import built_in
from gar.report.comparing import fit_command

GAR = [sys.executable, "-m", "gar"]
ROUTER = FIXTURES / "router-v1-price.gar"
FIT = "fit log.csv --pool pool.toml -o r.gar"


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table({"small": (1, 0), "large": (1, 1)}).to_csv("log.csv", index=False)
    model = '[[model]]\nname = "{}"\nparams_b = {}\njoules_per_token = {}\nregions = ["DE", "FR"]\n'
    (tmp_path / "pool.toml").write_text(model.format("small", 1, 0.1) + model.format("large", 9, 0.4))
    (tmp_path / "saved.gar").write_bytes(ROUTER.read_bytes())

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        return Result(stopped.value.code, *capsys.readouterr())

    return run


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_compare_gives_the_command_that_fits_what_it_recommends(run):
    os.rename("log.csv", "my log's.csv")
    compared = run('compare "my log\'s.csv" --pool pool.toml --out out --csv --keep 0.9 --regions DE')
    assert compared.status == 0 and os.listdir("out") == ["report.html"]
    assert float(rows(compared.out)[1]["saving"]) == pytest.approx(0.375)

    fitted = run(compared.err.partition("To fit it: gar ")[2].splitlines()[0])
    certificate = str(gar.load("router.gar").certificate)
    assert (fitted.status, fitted.out) == (0, "")
    assert certificate in fitted.err and certificate in compared.err and "DE 334" in fitted.err
    assert "picks small in DE" in run("route router.gar 'What is 5 plus one?'").out
    assert (
        json.loads(run("route router.gar 'Prove the lemma of Gauss.' --dataset hard --json").out)["model"]
        == "large"
    )


@pytest.fixture
def parsed(run, monkeypatch):
    """The settings that a command line hands to gar.fit."""

    def fit(log, pool, settings, **_):
        raise SystemExit(settings)

    monkeypatch.setattr(gar, "fit", fit)
    return lambda line: run(line).status


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "gar", "tau": 0.7, "L": 2000.5, "gamma_c": 0.2, "gamma_l": 0},
        {"policy": "fixed", "c_cap": 1e-7, "accuracy": 0.8},
        {"policy": "epsilon", "epsilon": 0.1, "regions": ("DE", "eu-west-3")},
        {"policy": "target", "keep": 0.9, "seed": 10},
        {"policy": "primal-dual", "budget_g": 0.01, "window": 50, "eta": 0.1},
        {"policy": "price", "keep": 0.97, "confidence": 0.5, "pue": 1.2},
        {"policy": "price", "price": 0.0},
        {"policy": "budget", "window": None, "region_caps": {"FR": 0.25, "DE": 1.0}},
    ],
    ids=lambda options: options["policy"],
)
def test_every_setting_survives_the_way_through_a_command_line(parsed, options):
    settings = gar.GarSettings(**options)
    assert parsed(fit_command(["log.csv", "--pool", "pool.toml"], settings).removeprefix("gar")) == settings


def test_flags_override_a_settings_file_and_none_unsets(parsed):
    gar.GarSettings(keep=0.9, L=500, pue=1.5, regions=["DE"]).save("s.json")
    settings = parsed(f"{FIT} --settings s.json --accuracy 0.8 --latency-ms None --regions none")
    assert settings == gar.GarSettings(accuracy=0.8, pue=1.5)
    assert parsed(f"{FIT} --budget-g 0.1").policy == "budget"


@pytest.mark.full
@pytest.mark.parametrize("policy", built_in(), ids=lambda policy: policy.name)
def test_every_policy_is_fitted_saved_and_used(run, policy):
    assert f"Saved {policy.label} in" in run(f"{FIT} --policy {policy.name}").err
    assert run("route r.gar Hello").out.startswith(f"{policy.label} picks")


def test_grid_times_are_read_in_the_timezone_and_a_new_grid_is_used(run, tmp_path):
    hours = "".join(f"2024-01-01 0{h}:00,{r},{g}\n" for r in ("DE", "FR") for h, g in [(1, 100), (2, 300)])
    (tmp_path / "g.csv").write_text("time,region,intensity\n" + hours)
    line = "route saved.gar Hello --json --grid g.csv --timezone Europe/Berlin --timestamp 2024-01-01T0{}:30Z"
    first, second = (json.loads(run(line.format(h)).out)["candidates"][0]["carbon_g"] for h in (0, 1))
    assert second == pytest.approx(3 * first)


def test_ids_come_back_in_order_and_formulas_stay_text(run):
    plain = ["007", "NA", "1e3", "-5", 'a,"b"\nc', "a\rb", "日本", "007", "it's"]
    risky = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "'=x"]
    with open("q.jsonl", "w") as file:
        file.writelines(json.dumps({"query_id": name, "prompt": "Hello"}) + "\n" for name in plain + risky)
    result = run("route saved.gar --file q.jsonl")
    assert ",".join(rows(result.out)[0]) == (
        "query_id,model,region,p_correct,latency_p95_ms,carbon_g,violated,certified,why_uncertified,cost_usd"
    )
    assert [row["query_id"] for row in rows(result.out)] == plain + [f"'{name}" for name in risky]
    assert "apostrophe before 5 values" in result.err
    lines = run("route saved.gar --file q.jsonl --json").out.splitlines()
    assert [json.loads(line)["query_id"] for line in lines] == plain + risky


def test_allowed_regions_only_ever_narrow_those_of_the_file(run):
    pd.DataFrame({"prompt": ["a", "b", "c"], "allowed_regions": ["DE", "DE|FR", ""]}).to_csv(
        "q.csv", index=False
    )
    line = "route saved.gar --file q.csv --allowed-regions "
    assert [row["region"] for row in rows(run(line + "FR,DE").out)] == ["DE", "FR", "FR"]
    assert [row["region"] for row in rows(run(line + "eu-central-1").out)] == ["DE"] * 3
    assert run(line + "FR")[:2] == (1, "")


def test_drift_and_a_void_certificate_are_reported(run):
    pd.DataFrame({"prompt": ["Hello"] * 200}).to_csv("q.csv", index=False)
    assert run("route saved.gar --file q.csv").err == ""
    assert "mix of datasets differs" in run("route saved.gar --file q.csv --dataset hard").err
    gar.load(ROUTER).replace(tau=0.99).save("void.gar")
    assert "certificate is void" in run("route void.gar --file q.csv").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --keep 95", "keep is '95'"),
        (f"{FIT} --keep nan", "finite"),
        (f"{FIT} --keep 0.9 --accuracy 0.8", "Give one of them"),
        (f"{FIT} --policy cheap", "Known: gar, fixed, epsilon, target, primal-dual, price, budget"),
        (f"{FIT} --region-caps FR", "such as FR=0.4"),
        (f"{FIT} --regions ''", "list of regions is empty"),
        (f"{FIT} --timezone UTC", "Add --grid"),
        (f"{FIT} -o ./log.csv", "would destroy the input log.csv"),
        (f"{FIT} -o pool.toml", "would destroy the input pool.toml"),
        ("fit . --pool pool.toml -o log.csv", "would destroy the input ."),
        ("fit missing.csv --pool pool.toml -o .", "it is a folder"),
        ("fit missing.csv --pool pool.toml -o log.csv/r.gar", "Cannot write log.csv"),
        ("compare missing.csv --pool pool.toml --out log.csv", "Cannot write log.csv"),
        ("fit missing.csv --pool pool.toml -o r.gar", "missing.csv"),
        ("route log.csv Hello", "log.csv is damaged, or is not a GAR router"),
        ("route saved.gar", "either a prompt"),
        ("route saved.gar ' '", "prompt is empty"),
        ("route saved.gar Hello --allowed-regions PL", "No model runs in the allowed regions"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(run, tmp_path, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (1, "", 1) and message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_long_work_shows_progress_and_names_cannot_steer_the_terminal(capsys, monkeypatch):
    monkeypatch.setattr(console, "QUIET_S", -1)
    with console.progress("Fitting \x1b[2J") as tell:
        tell(1, 7)
    assert tuple(capsys.readouterr()) == ("", "Fitting  [2J: step 1 of 7.\n")


def test_help_lists_every_command_and_imports_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *GAR[1:], "--help"], capture_output=True, text=True
    )
    listed = {line.split()[0] for line in result.stdout.partition("Commands:\n")[2].splitlines()}
    assert listed == {
        "footprint",
        "collect",
        "compare",
        "fit",
        "route",
        "esg",
        "esg-score",
        "grid",
        "serve",
        "copy-ledger",
    }
    assert "typer" in result.stderr and "numpy" not in result.stderr


@pytest.mark.full
def test_a_closed_pipe_ends_quietly(run):
    pd.DataFrame({"prompt": ["Hello"] * 20_000}).to_csv("q.csv", index=False)
    words = [*GAR, "route", "saved.gar", "--file", "q.csv"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        messages = [line for line in process.stderr if not line.startswith(b"Routing: step")]
        assert (messages, process.wait()) == ([], 1)


@pytest.mark.full
def test_ctrl_c_ends_quietly_and_writes_nothing(run):
    os.mkfifo("slow.toml")
    with subprocess.Popen([*GAR, *FIT.split(), "--pool", "slow.toml"], stderr=subprocess.PIPE) as process:
        with open("slow.toml", "w"):  # this returns once the command is reading
            process.send_signal(signal.SIGINT)
            process.wait(60)
        assert (process.stderr.read().strip(), process.returncode) == (b"", 130)
    assert not os.path.exists("r.gar")


def test_fit_and_compare_show_each_task_and_per_task_certifies_each(run):
    table({"small": (1, 0.8), "large": (1, 1)}, n=600).to_csv("log.csv", index=False)
    compared = run("compare log.csv --pool pool.toml --keep 0.85 --out out")
    for text in (run(f"{FIT} --keep 0.85").err, compared.out):
        hard, easy = (line.split() for line in text.splitlines() if line.startswith(("hard ", "easy ")))
        assert (hard[:2], easy[-1]) == (["hard", "300"], "100.0%") and float(hard[2][:-1]) < 85
    with open("out/report.html", encoding="utf-8") as report:
        assert "What each task keeps" in report.read()
    assert "2 of 2 tasks" in run(f"{FIT} --keep 0.85 --per-task").err
    assert gar.load("r.gar").certificate.tasks["hard"][1] >= 0.85
    assert fit_command(["log.csv"], gar.load("r.gar").settings).endswith("--keep 0.85 --per-task")


def test_route_marks_and_counts_the_picks_that_are_not_certified(run):
    run(FIT)
    pd.DataFrame({"prompt": ["What is 77 plus one?", "Écris un poème sur la mer."]}).to_csv("q.csv")
    result = run("route r.gar --file q.csv")
    assert [(row["model"], row["certified"]) for row in rows(result.out)] == [
        ("small", "True"),
        ("large", "False"),
    ]
    assert "1 of 2 picks are not certified: the prompt is unlike" in result.err


def test_needs_and_allowed_models_of_flags_and_of_a_file_all_hold(run, tmp_path):
    pool = (tmp_path / "pool.toml").read_text().replace("params_b = 9", 'params_b = 9\naccepts = ["tools"]')
    (tmp_path / "pool.toml").write_text(pool)
    easy = "What is 5 plus one?"
    (tmp_path / "q.csv").write_text(f"prompt,needs,allowed_models\n{easy},,\n{easy},tools,\n{easy},,small\n")
    run(f"{FIT} --price 0.5")

    def models(flags):
        return [row["model"] for row in rows(run(f"route r.gar --file q.csv {flags}").out)]

    assert models("") == ["small", "large", "small"]
    assert models("--needs tools") == ["large", "large", "small"]
    assert "For 3 of them, no model can" in run("route r.gar --file q.csv --needs images").err
    assert "Query 3 allows only small" in run("route r.gar --file q.csv --allowed-models large").err
    assert "picks large" in run(f"route r.gar '{easy}' --allowed-models large").out


def test_fit_says_what_happens_to_the_bill_and_max_cost_holds_it(run):
    log = pd.read_csv("log.csv")
    log.assign(cost_usd=log["model"].map({"small": 0.003, "large": 0.001})).to_csv("log.csv", index=False)
    assert "The bill rises by 100.0%, from $1.00 to $2.00 for 1,000" in run(f"{FIT} --price 0.5").err
    assert "The bill stays at $1.00" in run(f"{FIT} --price 0.5 --max-cost 1.0").err
    assert "The bill falls by 33.3%" in run(f"{FIT} --price 0.5 --max-cost 1.0 --baseline small").err


def test_a_ceiling_is_fitted_and_reported(run):
    assert "--budget-kg" in run(f"{FIT} --period month").err
    assert "conflict" in run(f"{FIT} --budget-kg 1e-6 --period Monthly").err
    pd.DataFrame({"query_id": range(3), "prompt": "Prove the lemma of Gauss."}).to_csv("q.csv", index=False)
    routed = run("route r.gar --file q.csv")
    assert rows(routed.out)[-1]["model"] == "small" and "This month has emitted" in routed.err
