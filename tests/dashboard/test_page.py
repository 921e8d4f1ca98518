"""The dashboard's widgets, driven from Python."""

import base64
import re
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from html import unescape
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated

import ipywidgets as w
import numpy as np
import pandas as pd
import pytest
from esg_support import item, make_pdf, serve_claude
from grid_server import NO_ANSWER, GridServer
from pydantic import Field

from gar import GARRouter, GarSettings, ModelMetadata, Reply, Run, read_log
from gar.dashboard import Dashboard
from gar.dashboard.results import ResultsTab
from gar.data.pool import ModelPool
from gar.grid import LiveGrid
from gar.metrics import summarise
from gar.policies import POLICIES, Budget, Epsilon, Option, Policy, Price, built_in
from gar.replay import replay
from gar.studies import TRACED_ZONES, load_study, study_of

DATA = Path(__file__).parents[2] / "data"
LOG, POOL, REPORT = (
    (DATA / f"example-{name}").read_bytes() for name in ("log.csv", "pool.toml", "report.pdf")
)
SHORT_LOG = b"".join(LOG.splitlines(keepends=True)[:91])
MARKUP = "<b>$x$</b>"
RESULTS, PROMPT, GRID, ESG = range(4)


@pytest.fixture(scope="module")
def study():
    pool = ModelPool.from_file(DATA / "example-pool.toml").placed("DE", "FR")
    made = study_of(read_log(DATA / "example-log.csv"), pool)
    made.standard_region = "DE"  # as in a built-in study
    return made


@pytest.fixture
def page(study, tmp_path, monkeypatch):
    """Open on the prompt's tab, which is quick to draw."""
    monkeypatch.setenv("GAR_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as opening:
        opening.setattr(ResultsTab, "show", lambda *_: None)
        page = Dashboard(study)
    page.tabs.selected_index = PROMPT
    yield page
    page.close()


@pytest.fixture
def claude(monkeypatch):
    yield from serve_claude(monkeypatch)


@pytest.fixture
def registry():
    """The policies that a test defines go when it ends."""
    before = dict(POLICIES)
    yield
    POLICIES.clear()
    POLICIES.update(before)


@pytest.fixture
def brisk(registry):
    @dataclass(frozen=True, kw_only=True)
    class Brisk(Price):
        """Trades accuracy against carbon and waiting."""

        label = "Brisk"
        per_second: float = 0.1  # the accuracy that a second of p95 latency is worth

        def gain(self, e):
            return e.p - self.per_second * e.latency_ms / 1000

    return Brisk


@pytest.fixture
def podium(registry):
    @dataclass(frozen=True, kw_only=True)
    class Podium(Policy):
        """The least carbon among the most accurate few."""

        ignores = ("keep", "accuracy")
        places: Annotated[int, Field(ge=1)] = 2
        fastest: bool = False
        most_g: float | None = None

        def shortlist(self, e, feasible):
            placed = (-e.p).argsort(axis=1, kind="stable").argsort(axis=1) < self.places
            return placed & (e.carbon_g <= (self.most_g or np.inf))

        def cost(self, e):
            return e.latency_ms if self.fastest else super().cost(e)

        def sweep(self, backtest, points):
            return {places: self.replace(places=places) for places in range(1, len(backtest.choices) + 1)}

    return Podium


def upload(button, name, content):
    about = {"name": name, "type": "", "size": len(content), "last_modified": datetime.now(UTC)}
    button.value = [about | {"content": memoryview(content)}]


def downloaded(link):
    return base64.b64decode(re.search(r'base64,([^"]*)', link.value)[1])


def text(widget):
    return " ".join(unescape(re.sub("<[^>]*>", " ", widget.value)).split())


def shown(widget):
    return widget.layout.display != "none"


def exported(page, **options):
    page.saving.build.click()
    return GARRouter.from_bytes(downloaded(page.saving.router_link), **options)


def on_screen(page, name):
    """The control of a setting, which must be in view."""
    control = page.panel.controls[name]
    assert shown(control.view) and control.view in everything(page.view)
    return control


def everything(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from everything(child)


def test_a_slider_tunes_on_one_part_and_scores_on_the_other(page, study):
    before = page.session.outcome.headline
    page.panel.controls["keep"].slider.value = 70
    trial, settings = study.trial(), GarSettings(keep=0.7)
    run = trial.test.workload(settings).replay(trial.train.tune(settings.build()))
    expected = summarise({"run": run}, page.session.outcome.baseline).loc["run"]
    headline = page.session.outcome.headline
    assert page.settings == settings
    assert headline["carbon_g"] < before["carbon_g"]
    for name in headline.keys() & set(expected.dropna().index):
        assert headline[name] == pytest.approx(expected[name]), name
    assert f"{expected['saving']:.1%}" in text(page.headline)


@pytest.mark.parametrize(
    ("policy", "sliders"),
    {
        "price": {"keep", "confidence"},
        "budget": {"budget_g", "window"},
        "gar": {"keep"},
        "fixed": {"keep", "c_cap"},
        "epsilon": {"epsilon"},
        "target": {"keep"},
        "primal-dual": {"budget_g", "window", "eta", "gamma_c"},
    }.items(),
)
def test_each_policy_draws_and_shows_only_what_it_uses(page, policy, sliders):
    page.panel.policy.value, page.data.baseline.value = policy, page.session.setup.pool.smallest.name
    page.tabs.selected_index = RESULTS
    visible = {name: control for name, control in page.panel.controls.items() if shown(control.view)}
    assert (visible.pop("per_task", None) is not None) == (policy == "price")
    assert (visible.pop("keep_of", None) is not None) == ("keep" in sliders)
    assert {name for name, control in visible.items() if shown(control.slider)} == sliders
    assert not shown(page.session.banner)
    assert b"Your settings" in downloaded(page.results.frontier.view)
    assert shown(page.results.cards["price"]) == ("budget_g" in sliders)


def test_every_setting_has_a_control(page):
    elsewhere = {"policy", "regions", "region_caps", "baseline", "seed", "disclosures"}
    elsewhere |= {"budget_kg", "ceiling_g", "period", "volume"}  # under "Your traffic"
    assert page.panel.controls.keys() == GarSettings.model_fields.keys() - elsewhere
    offered = {policy for _, policy in page.panel.policy.options}
    assert offered == POLICIES.keys() >= {policy.name for policy in built_in()}


def test_an_overruled_setting_is_hidden_and_comes_back(page):
    controls = page.panel.controls
    controls["keep"].slider.value = 80
    for name in ("accuracy", "price"):
        controls[name].switch.value = True
        assert (
            page.settings.keep is None and getattr(page.settings, name) and not shown(controls["keep"].view)
        )
        controls[name].switch.value = False
    page.panel.policy.value = "budget"
    assert page.settings.keep is None
    controls["window"].switch.value = False
    assert page.router.policy.window is None
    page.panel.policy.value = "primal-dual"
    assert page.settings.window == 100
    page.panel.policy.value = "price"
    assert page.settings == GarSettings(keep=0.8)


def test_the_downloaded_router_is_the_one_on_screen(page):
    page.regions.traced.value = True
    page.panel.controls["keep"].slider.value = 80
    page.panel.controls["latency_ms"].switch.value = True
    page.regions.rows["CA-ON"].allowed.value = False
    page.saving.build.click()
    router, outcome = GARRouter.from_bytes(downloaded(page.saving.router_link)), page.session.outcome
    assert router.settings == page.settings and router.certificate.holds
    assert set(router.choices.zones) == set(TRACED_ZONES) - {"CA-ON"}
    assert np.array_equal(replay(router, outcome.trial.test.log).choice, outcome.run.choice)

    page.panel.controls["keep"].slider.value = 81
    assert not page.saving.router_link.value and shown(page.saving.build)


def test_settings_survive_saving_and_loading_exactly(page):
    settings = GarSettings(
        policy="budget", budget_g=123.456789, window=7, tau=0.12345, latency_ms=9e8, pue=3.21,
        regions=("GB", "eu-central-1"), region_caps={"GB": 0.333}, disclosures={"company": "Acme"},
    )  # fmt: skip
    upload(page.saving.load, "mine.json", settings.to_json().encode())
    assert page.settings == GarSettings.from_json(downloaded(page.saving.settings_link)) == settings
    sliders = {name: page.panel.controls[name].slider.value for name in ("budget_g", "window", "pue")}
    assert sliders == pytest.approx({"budget_g": 123_456.789, "window": 7, "pue": 3.21})
    assert page.regions.traced.value and page.regions.rows["GB"].cap.view.value == "33.3"
    page.saving.reset.click()
    assert page.settings == GarSettings()


def test_regions_can_be_capped_or_barred_but_not_all(page):
    france, germany = page.regions.rows["FR"], page.regions.rows["DE"]
    assert set(page.session.outcome.run.region) == {"FR"}
    france.cap.view.value = "40"
    assert (page.session.outcome.run.region == "FR").mean() == pytest.approx(0.4, abs=0.03)
    germany.cap.view.value = "40"
    assert "add up to 80%" in text(page.session.notice) and germany.cap.view.value == ""
    france.allowed.value = False
    assert set(page.session.outcome.run.region) == {"DE"}
    germany.allowed.value = False
    assert "at least one" in text(page.session.notice) and germany.allowed.value


def test_a_bad_upload_is_named_and_loses_nothing(page):
    page.panel.controls["keep"].slider.value = 80
    outcome, uploads = page.session.outcome, page.data.uploads
    for button, name, content in [
        (uploads["log"], "runs.csv", b"model,colour\na,red\n"),
        (uploads["log"], "runs.parquet", b""),
        (uploads["pool"], "models.toml", b"[[model"),
        (uploads["grid"], "meter.csv", b"region,intensity\nDE,lots\n"),
        (page.saving.load, "mine.json", b"[]"),
        (page.report.upload, "annual.pdf", b"not a PDF"),
    ]:
        upload(button, name, content)
        message = text(page.session.notice)
        assert "gar-error" in page.session.notice.value and name in message and gettempdir() not in message
        assert page.session.outcome is outcome and page.panel.controls["keep"].slider.value == 80


def test_a_log_and_a_pool_become_a_study_and_their_names_stay_text(page):
    page.panel.controls["keep"].slider.value = 80
    page.regions.rows["DE"].allowed.value = False
    upload(page.data.uploads["pool"], "pool.toml", POOL)
    assert "upload the log" in text(page.session.notice)
    upload(page.data.uploads["log"], "<i>.csv", SHORT_LOG.replace(b"gemma-2-27b", MARKUP.encode()))
    assert text(page.session.notice).startswith("<i>.csv") and "not in the pool" in text(page.session.notice)
    assert "<i>.csv" not in text(page.data.files)

    figures = f"name = '{MARKUP}'\nparams_b = 27\njoules_per_token = 0.5".encode()
    upload(page.data.uploads["pool"], "pool.toml", POOL.replace(b'name = "gemma-2-27b"', figures))
    upload(page.data.uploads["log"], "<i>.csv", SHORT_LOG.replace(b"gemma-2-27b", MARKUP.encode()))
    assert page.data.study.label == "<i>.csv" and page.settings == GarSettings(keep=0.8)
    assert "regions were lifted" in text(page.session.notice)
    page.prompt.prompt.value = MARKUP
    page.tabs.selected_index = RESULTS
    assert MARKUP in text(page.results.traffic) and MARKUP in text(page.prompt.answer)
    for widget in everything(page.view):
        assert MARKUP not in getattr(widget, "description", "")
        assert not isinstance(widget, w.HTML) or not (MARKUP in widget.value or "<i>" in widget.value)


def test_a_log_with_no_latency_lifts_the_limit_and_says_so(page):
    page.panel.controls["latency_ms"].switch.value = True
    rows = "".join(f"{i},small,{i % 2}\n{i},large,1\n" for i in range(30))
    pool = "[[model]]\nname = '{}'\nparams_b = {}\nregions = ['DE']\njoules_per_token = 0.1\n"
    upload(page.data.uploads["log"], "runs.csv", f"query_id,model,correct\n{rows}".encode())
    upload(
        page.data.uploads["pool"], "pool.toml", (pool.format("small", 1) + pool.format("large", 9)).encode()
    )
    assert "latency limit was lifted" in text(page.session.notice)
    assert page.panel.controls["latency_ms"].switch.disabled and "unknown" in text(page.headline)
    page.prompt.prompt.value = "Hello"
    assert "does not read the text" in text(page.prompt.answer)
    page.tabs.selected_index = RESULTS
    assert not shown(page.session.banner)


def test_a_study_that_cannot_be_downloaded_says_so(page, study, tmp_path, monkeypatch):
    monkeypatch.setenv("GAR_MIRROR", str(tmp_path))
    monkeypatch.setenv("GAR_DATA_DIR", str(tmp_path))
    page.data.study.value = "mmlu-pro"
    assert "Cannot get" in text(page.session.notice)
    assert page.session.setup.study is study and page.data.study.label == study.name


def test_a_prompt_follows_the_controls(page):
    page.prompt.prompt.value = "What is 17 * 23?"
    assert page.router.explain("What is 17 * 23?").summary in text(page.prompt.answer)
    page.prompt.dataset.value = "code"
    page.regions.rows["FR"].allowed.value = False
    chance = page.router.explain("What is 17 * 23?", dataset="code").candidates[0].p_correct
    assert page.prompt.dataset.value == "code" and f"{chance:.1%}" in text(page.prompt.answer)
    assert re.search(r"picks \S+ in DE", text(page.prompt.answer))


def test_a_year_is_costed_only_at_a_known_price(page):
    page.traffic.period.value, page.traffic.volume.view.value = "day", "1,000"
    outcome = page.session.outcome
    year = outcome.year({"DE": 0.3, "FR": 0.1})
    assert year.loc["router", "carbon_kg"] == pytest.approx(365.25 * outcome.run.carbon_g.mean())
    assert year.loc["router", "carbon_kg"] == pytest.approx(0.033 * year.loc["router", "energy_kwh"])
    assert list(year["cost"] / year["energy_kwh"])[:2] == pytest.approx([0.3, 0.1])
    assert np.isnan(outcome.year({"FR": 0.1}).loc["saved", "cost"])

    page.tabs.selected_index = RESULTS
    assert "Its cost – – –" in text(page.results.year)
    page.results.tariff.view.value = "1"
    assert re.search(r"\(kWh\) (\S+ \S+ \S+) Its cost \1", text(page.results.year))
    page.results.tariff.view.value = "cheap"
    assert "not a number. It stays at 1." in text(page.session.notice) and page.session.setup.tariff == 1


def test_the_grid_is_asked_only_once_its_tab_is_open(study, tmp_path, monkeypatch):
    monkeypatch.setattr("gar.dashboard.zones.POLL_S", 0.02)
    with GridServer() as server:
        page = Dashboard(study, live_grid=LiveGrid(**server.options(tmp_path)))
        assert not server.requests
        page.tabs.selected_index = GRID
        deadline = time.monotonic() + 30
        while "waiting" in text(page.grid.table) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert re.search(r"PL 650 forecast .* 120.00 measured .* DK1 95 .* -3.50", text(page.grid.table))
        page.tabs.selected_index = RESULTS
        assert "day-ahead price" in text(page.results.year)
        assert page.grid.prices()["FR"] == pytest.approx(0.04025)
        page.close()


def test_a_silent_provider_leaves_yearly_means(study, tmp_path):
    with GridServer() as server:
        server.reply = NO_ANSWER
        page = Dashboard(study, live_grid=LiveGrid(**server.options(tmp_path)))
        page.tabs.selected_index = GRID
        assert "FR 33 yearly mean waiting" in text(page.grid.table)
        page.close()


def test_a_report_changes_only_what_is_ticked_and_applied(page):
    report, page.tabs.selected_index, before = page.report, ESG, page.session.outcome
    upload(report.upload, "report.pdf", REPORT)
    assert report.ticks["pue"].value and not report.ticks["budget_g"].value
    assert page.settings == GarSettings() and "PUE 1 1.15" in text(report.effect)
    report.apply.click()
    assert (page.settings.policy, page.settings.pue) == ("price", 1.15)

    base_year = report.fields["baseline_kg"].view
    report.fields["year"].view.value, base_year.value = "2026", "1 t"
    report.ticks["budget_g"].value, report.ticks["pue"].value = True, False
    report.apply.click()
    assert (page.settings.policy, page.settings.pue) == ("price", None)
    assert page.settings.budget_kg == pytest.approx(1000 * (1 - 0.5 * 6 / 10))
    assert np.array_equal(page.session.outcome.run.choice, before.run.choice)
    assert "Now If undone" in text(report.effect) and "Budget 700 kg a month –" in text(report.effect)
    base_year.value = f"{before.run.carbon_g.mean() * before.setup.volume:.0f} g"
    report.apply.click()
    assert page.session.outcome.run.carbon_g.mean() < 0.8 * before.run.carbon_g.mean()
    page.panel.controls["confidence"].field.view.value, page.traffic.period.value = "80", "year"
    report.undo.click()
    assert page.settings == GarSettings(confidence=0.8) and not shown(report.undo)

    page.traffic.budget.view.value, base_year.value = "600", "100"  # the pledge leaves 840 kg a year
    report.apply.click()
    assert page.settings.budget_kg == 600 and "so it stays" in text(report.budget)
    base_year.value = "10"
    assert "If applied, the budget of 84.0 kg a year" in text(report.effect)


def test_claude_reads_a_report_only_if_it_is_picked(page, claude):
    quote = f"Our PUE was 1.21 in 2024 {MARKUP}"
    claude.findings, page.tabs.selected_index = [item("pue", 1.21, quote)], ESG
    upload(page.report.upload, "report.pdf", make_pdf([quote]))
    assert page.report.findings is not None and not claude.requests
    page.report.extractor.value = "claude"
    assert "sent to Anthropic" in text(page.report.privacy) and not claude.requests
    upload(page.report.upload, "report.pdf", make_pdf([quote]))
    assert len(claude.requests) == 1
    (finding,) = (x for x in everything(page.report.view) if "gar-claim" in str(getattr(x, "value", "")))
    assert "medium risk" in text(finding) and f"“{quote}” page 1" in text(finding)


@pytest.mark.parametrize("way", ["keyword", "position", "dropdown"])
def test_a_policy_of_your_own_is_certified_tuned_drawn_and_saved(study, brisk, way):
    if way == "dropdown":
        page = Dashboard(study)
        page.panel.policy.label = "Brisk"
    else:
        page = Dashboard(study, policy=brisk()) if way == "keyword" else Dashboard(study, brisk())
    assert not shown(page.session.banner) and page.panel.policy.label == "Brisk"
    assert text(page.panel.help) == "Trades accuracy against carbon and waiting."
    slider = on_screen(page, "per_second").slider
    assert slider.value == 0.1

    page.panel.controls["keep"].slider.value = 85
    slider.value = 0
    patient, drawn = page.session.outcome.run, page.results.frontier.curve
    slider.value = 0.02
    run = page.session.outcome.run
    assert page.settings == GarSettings(policy=brisk(per_second=0.02, keep=0.85))
    assert page.router.certificate.holds and "Certified" in text(page.headline)
    tuned = study.trial().train.tune(brisk(per_second=0.02, keep=0.85))
    assert page.router.policy == tuned and not np.array_equal(run.choice, patient.choice)

    curve = page.results.frontier.curve
    assert set(curve["policy"]) == {"Brisk"} and not curve.equals(drawn)
    assert b"Brisk" in downloaded(page.results.frontier.view)
    assert "The line is Brisk" in text(page.results.captions["frontier"])
    point = page.session.outcome.backtest.replay(brisk(per_second=0.02, price=curve["knob"][5]))
    assert curve["carbon_g"][5] == pytest.approx(point.carbon_g.mean())

    router, saved = exported(page), downloaded(page.saving.settings_link)
    assert router.policy == page.router.policy and router.certificate.holds
    assert np.array_equal(replay(router, page.session.outcome.trial.test.log).choice, run.choice)
    page.saving.reset.click()
    assert page.settings == GarSettings() and not shown(page.panel.controls["per_second"].view)
    upload(page.saving.load, "mine.json", saved)
    assert page.settings == router.settings and page.panel.policy.label == "Brisk"
    assert on_screen(page, "per_second").slider.value == 0.02


def test_a_policy_that_is_defined_after_the_page_opens_can_be_loaded(page, brisk):
    upload(page.saving.load, "mine.json", GarSettings(policy=brisk(per_second=3)).to_json().encode())
    assert "Loaded" in text(page.session.notice) and page.panel.policy.label == "Brisk"
    page.panel.policy.value = "budget"
    assert page.settings == GarSettings(policy="budget")
    page.panel.policy.value = "brisk"
    assert page.router.policy.per_second == on_screen(page, "per_second").slider.value == 3


def test_whole_numbers_flags_and_unset_options_get_controls(study, podium):
    page = Dashboard(study, podium())
    places, before = on_screen(page, "places").slider, page.session.outcome.run
    assert (places.min, places.step, places.value) == (1, 1, 2)
    places.value = 6
    assert page.session.outcome.run.carbon_g.mean() < before.carbon_g.mean()
    on_screen(page, "fastest").switch.value = True
    most = on_screen(page, "most_g")
    assert shown(most.switch) and not shown(most.slider)
    most.switch.value = True
    most.slider.value = 0.5
    assert "gar-error" not in page.session.notice.value
    assert set(page.results.frontier.curve["policy"]) == {"Podium"}

    policy, saved = exported(page).policy, downloaded(page.saving.settings_link)
    assert policy == podium(places=6, fastest=True, most_g=0.5) and type(policy.places) is int
    most.switch.value = False
    on_screen(page, "fastest").switch.value = False
    assert page.router.policy == podium(places=6)
    upload(page.saving.load, "mine.json", saved)
    assert page.router.policy == policy and on_screen(page, "fastest").switch.value


def test_a_policy_brings_its_own_defaults_and_sliders(page, registry):
    @dataclass(frozen=True, kw_only=True)
    class Strict(Epsilon):
        epsilon: Annotated[float, Option("Slack", slider=(0, 0.02), step=0.001)] = 0.01
        tau: float | None = 0.3

    page.panel.controls["keep"].slider.value = 80  # the next action lists the new class
    page.panel.policy.value = "strict"
    control = on_screen(page, "epsilon")
    assert (control.label, control.slider.max) == ("Slack", 0.02) and page.router.policy == Strict()
    page.panel.policy.value = "epsilon"
    assert on_screen(page, "epsilon").slider.max == 50 and page.router.policy == Epsilon()


def test_a_policy_of_your_own_can_hold_a_budget(study, registry):
    class Thrifty(Budget):
        pass

    page = Dashboard(study, Thrifty(budget_g=0.001))
    assert not shown(page.session.banner) and shown(page.results.cards["price"])
    assert on_screen(page, "budget_g").field.view.value == "1"


def test_the_opening_settings_do_not_come_back_after_a_reset(study):
    page = Dashboard(study, GarSettings(policy="epsilon", epsilon=0.2))
    page.saving.reset.click()
    page.panel.policy.value = "epsilon"
    assert page.settings == GarSettings(policy="epsilon")


def test_the_final_estimators_can_veto_the_exported_router_s_price():
    luck = np.random.default_rng(2).random(3000)
    log = read_log(pd.DataFrame({"query_id": range(3000), "small": luck < 0.745, "large": luck < 0.8}))
    pool = ModelPool(ModelMetadata(name, b, ("DE",), b / 10) for name, b in (("small", 1), ("large", 9)))
    router = exported(Dashboard(study_of(log, pool), GarSettings(keep=0.95, confidence=0.5)))
    assert router.certificate.holds and router.route("anything")[0].name == "large"


def test_a_features_function_serves_every_policy_the_prompt_and_the_export(study):
    def features(prompts):
        seen.extend(prompts)
        return [[len(prompt), sum(map(str.isdigit, prompt)), prompt.count(" ")] for prompt in prompts]

    seen = []
    page = Dashboard(study, features=features, keep=0.8)
    assert page.settings == GarSettings(keep=0.8) and not shown(page.session.banner)
    page.saving.reset.click()
    page.tabs.selected_index = PROMPT
    for policy in ("price", "gar"):
        page.panel.policy.value = policy
        page.prompt.prompt.value = prompt = f"What is {policy}?"
        assert prompt in seen and "picks" in text(page.prompt.answer)
        router, outcome = exported(page, features=features), page.session.outcome
        assert np.array_equal(replay(router, outcome.trial.test.log).choice, outcome.run.choice)
    assert "features=" in text(page.saving.about)


def test_with_no_latency_estimator_the_limit_cannot_be_set(study):
    page = Dashboard(study, latency_estimator=None)
    assert page.panel.controls["latency_ms"].switch.disabled and not shown(page.session.banner)


@pytest.mark.full
def test_today_may_be_a_mix_and_the_promise_against_it(study):
    small, large = study.pool.smallest.name, study.pool.largest.name
    log = study.log.replace(served_by=np.resize(np.array([small, large], dtype=object), len(study.log)))
    page = Dashboard(study_of(log, study.pool), GarSettings(baseline={small: 1, large: 3}))
    page.panel.controls["keep_of"].switch.value = True
    assert page.session.outcome.router().certificate.today == f"75% {large}, 25% {small}"
    page.data.baseline.index = 0
    assert page.settings.baseline is None and page.session.outcome.run.choices.mix.paired
    assert not shown(page.session.banner)


def test_a_saved_file_brings_back_the_whole_page_and_is_still_plain_settings(page, study, tmp_path):
    page.regions.traced.value, page.data.baseline.value = True, study.pool.smallest.name
    page.traffic.period.value, page.traffic.volume.view.value = "week", "2k"
    page.traffic.budget.view.value, page.results.tariff.view.value = "5", "0,25"
    before, path = page.session.outcome, tmp_path / "settings.json"
    path.write_bytes(content := downloaded(page.saving.settings_link))
    settings = GarSettings(baseline=study.pool.smallest.name, budget_kg=5, period="week", volume=2000)
    assert GarSettings.load(path) == settings == exported(page).settings
    page.saving.reset.click()
    assert (page.session.setup.traced, page.session.setup.period, page.session.setup.tariff) == (
        False,
        "month",
        None,
    )
    upload(page.saving.load, "mine.json", content)
    for again in (page, Dashboard(study, path)):
        assert downloaded(again.saving.settings_link) == content
        assert np.array_equal(again.session.outcome.run.carbon_g, before.run.carbon_g)

    upload(page.saving.load, "mine.json", re.sub(rb'(fingerprint": ")', rb"\g<1>0", content))
    assert "saved on other data: your log (600 queries" in text(page.session.notice)
    upload(page.saving.load, "mine.json", content.replace(b'"wait_hours": 0.0', b'"wait_hours": -1'))
    assert "gar-error" in page.session.notice.value and "wait_hours" in text(page.session.notice)


def test_settings_that_the_first_release_saved_still_load(page):
    path = Path(__file__).parents[1] / "fixtures" / "settings-v1.json"
    upload(page.saving.load, path.name, path.read_bytes())
    assert "names no data" in text(page.session.notice) and page.settings == GarSettings.load(path)


def test_a_carbon_budget_is_met_at_a_cost_or_is_out_of_reach(page):
    page.panel.controls["keep"].slider.value = 90
    free = page.session.outcome.run
    page.traffic.volume.view.value = "1,000"  # so a budget in kg is as many grams for each request
    for share, words in [
        (2, "is met, and costs no accuracy"),
        (0.7, "points of accuracy"),
        (0.001, "cannot be met"),
    ]:
        page.traffic.budget.view.value = f"{share * free.carbon_g.mean():.3e}"
        assert words in text(page.headline) and ("Certified" in text(page.headline)) == (share > 1)
        assert (page.session.outcome.run.carbon_g.mean() < 0.9 * free.carbon_g.mean()) == (share < 1)
    page.traffic.period.value = "year"
    assert page.settings.volume == 12_000 and page.session.outcome.budget["status"] == "out of reach"
    page.traffic.budget.view.value = ""
    assert page.settings == GarSettings(keep=0.9)


def test_the_budget_that_is_said_to_change_no_pick_changes_none(page):
    page.traffic.volume.view.value, page.traffic.budget.view.value = "1 million", "0.2"
    grams = float(re.search(r"above ([\d.]+) g a month", text(page.headline))[1])
    page.traffic.budget.view.value = f"{grams + 1} g"
    assert "is met, and costs no accuracy" in text(page.headline)


def test_the_frontier_s_caption_follows_a_budget_that_changes_no_pick(page):
    page.tabs.selected_index = RESULTS
    for budget in ("1 t", ""):
        page.traffic.budget.view.value = budget
        assert ("without the carbon budget" in text(page.results.captions["frontier"])) == bool(budget)


def test_what_cannot_be_drawn_is_taken_back(page, monkeypatch):
    monkeypatch.setattr(page.prompt, "show", lambda outcome: 1 / (outcome.settings.keep != 0.8))
    before = text(page.headline)
    page.panel.controls["keep"].slider.value = 80
    assert "GAR failed" in text(page.session.notice)
    assert page.settings == GarSettings() and text(page.headline) == before


def test_a_change_that_moves_no_pick_says_so(page):
    page.panel.controls["latency_ms"].switch.value = True
    page.panel.controls["latency_ms"].field.view.value = "1 h"
    page.panel.controls["latency_ms"].field.view.value = "2 h"
    assert page.settings.latency_ms == 7.2e6 and "changes no pick" in text(page.session.notice)


@pytest.fixture(scope="module")
def demo():
    study = load_study("demo")
    return replace(study, log=study.log[::3])


@pytest.mark.full
@pytest.mark.parametrize("policy", [kind.name for kind in built_in()])
def test_every_control_that_is_shown_changes_a_result(demo, policy):
    page = Dashboard(demo, policy=policy, baseline="gemma-2-27b")
    page.tabs.selected_index = PROMPT
    session, opening, tried = page.session, page.session.setup, set()

    def moves(widget, values):
        before, seen = session.setup, set()
        for value in (widget.value, *values):
            widget.value = value
            run = session.outcome.run
            seen.add((run.carbon_g.sum(), run.correct.sum(), run.violated.sum()))
        with session.acting():
            session.change(before)
        return len(seen) > 1

    def try_those_shown():
        for name, control in page.panel.controls.items():
            slider = getattr(control, "slider", None)
            if name in tried or not shown(control.view) or (slider and not shown(slider)):
                continue
            ends = [not control.switch.value] if slider is None else [slider.min, slider.max]
            if isinstance(slider, w.FloatLogSlider):
                ends = [10**end for end in ends]
            if moves(slider or control.switch, ends):
                tried.add(name)
            else:
                idle.add(name)

    idle = set()
    tight = {"latency_ms": 900}, {"c_cap": 0.0005}, {"max_calls": 1}
    for options in ({}, *tight):
        with session.acting():
            session.change(opening.setting(**options))
        try_those_shown()
    for name, control in page.panel.controls.items():
        with session.acting():
            session.change(opening)
        if shown(control.view) and hasattr(control, "slider") and not shown(control.slider):
            control.switch.value = True
            assert shown(control.slider), name
            try_those_shown()
    assert idle <= tried >= {"pue", "max_cost", "latency_ms", "gamma_l"}
    assert moves(page.traffic.wait.view, ["24"]) and moves(page.traffic.budget.view, ["1"])
    assert moves(page.regions.traced, [True])


@pytest.mark.full
@pytest.mark.parametrize("policy", [kind.name for kind in built_in()])
def test_a_pledge_never_raises_the_carbon(demo, policy):
    page = Dashboard(demo, policy=policy)
    report, page.tabs.selected_index = page.report, ESG
    upload(report.upload, "report.pdf", REPORT)
    report.ticks["budget_g"].value, report.ticks["pue"].value = True, False
    for own_kg, base_year_kg in [("", ""), ("", "1000"), ("", "15"), ("8", "40")]:
        page.traffic.budget.view.value, report.fields["baseline_kg"].view.value = own_kg, base_year_kg
        before = page.session.outcome.run.carbon_g.mean()
        report.apply.click()
        assert page.settings.budget_kg and page.session.outcome.run.carbon_g.mean() <= before
        report.undo.click()


@pytest.mark.full
def test_waiting_saves_what_a_backtest_that_waits_does(demo):
    page = Dashboard(demo)
    now = page.session.outcome
    page.traffic.wait.view.value = "1 day"
    later = now.backtest.waiting(24).replay(now.policy).carbon_g.mean()
    assert (
        page.session.outcome.headline["carbon_g"] == pytest.approx(later) and later < now.run.carbon_g.mean()
    )
    assert f"Saved by waiting {1 - later / now.run.carbon_g.mean():.1%}" in text(page.results.waiting)
    page.tabs.selected_index = PROMPT
    page.prompt.example.click()
    assert "Start " in text(page.prompt.answer)
    upload(page.data.uploads["log"], "runs.csv", LOG)
    upload(page.data.uploads["pool"], "pool.toml", POOL)
    assert "nothing waits" in text(page.session.notice) and not shown(page.traffic.wait.view)


@pytest.mark.full
def test_a_cascade_s_prompt_shows_its_cap_and_what_follows_a_cut(shared):
    page = Dashboard("mmlu-pro", policy="cascade")
    page.tabs.selected_index = PROMPT
    prompts = page.session.outcome.backtest.log.queries.prompt
    capped = next(one for one in prompts if page.router.decide(one, cascade=True).max_tokens)
    page.prompt.prompt.value, first = capped, page.router.decide(capped, cascade=True)
    then = Run(page.router, first).answered(Reply(output_tokens=first.max_tokens, cut=True))
    assert f"with a cap of {first.max_tokens:,} tokens" in text(page.prompt.answer)
    assert f"was cut, so {then.model.name} is called next" in text(page.prompt.answer)
