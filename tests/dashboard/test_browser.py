"""The dashboard in Chromium, under Voilà and JupyterLab. GAR_SCREENSHOTS names a folder for pictures."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import nbformat
import psutil
import pytest
from grid_server import GridServer

import gar

pytestmark = pytest.mark.full
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

ROOT = Path(__file__).parents[2]
DATA = ROOT / "data"
PATIENCE_S = 240
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
BRISK = """
from dataclasses import dataclass

from gar.dashboard import Dashboard
from gar.policies import Price


@dataclass(frozen=True, kw_only=True)
class Brisk(Price):
    label = "Brisk"
    per_second: float = 0.1

    def gain(self, e):
        return e.p - self.per_second * e.latency_ms / 1000


Dashboard("demo", policy=Brisk())
"""


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE_S / 4)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS.split())


@contextmanager
def opened(browser, folder, path, *command):
    """A page of a server that runs as the Makefile runs it, with a stand-in for the live grid."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    own = {name: str(folder / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    with GridServer() as grid:
        env = os.environ | grid.environment(folder) | own | {"JUPYTER_PREFER_ENV_PATH": "1"}
        arguments = [sys.executable, "-m", *command, f"--port={port}", "--no-browser"]
        server = subprocess.Popen(arguments, cwd=ROOT, env=env)
        context = browser.new_context(viewport={"width": 1366, "height": 900})
        page = context.new_page()
        page.server = server
        try:
            for _ in range(PATIENCE_S * 5):
                assert server.poll() is None
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/api/kernels/none", trust_env=False)
                    break
                time.sleep(0.2)
            page.set_default_timeout(1000 * PATIENCE_S)
            page.outside = []
            page.route(
                lambda address: not address.startswith(url),
                lambda route: (page.outside.append(route.request.url), route.abort()),
            )
            page.goto(url + path)
            yield page
        finally:
            context.close()
            server.terminate()
            server.wait(60)


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    """No idle kernel is culled here, so one that goes was shut down by its page."""
    command = "voila", "notebooks/dashboard.ipynb", "--MappingKernelManager.cull_idle_timeout=0"
    with opened(browser, tmp_path_factory.mktemp("voila"), "/", *command) as page:
        yield settled(page)


@pytest.fixture
def page(served):
    served.set_viewport_size({"width": 1366, "height": 900})
    served.get_by_role("button", name="Reset").click()
    served.get_by_label("Study").select_option("demo")
    if (clear := settled(served).get_by_role("button", name="Clear the uploads")).is_visible():
        clear.click()
    served.get_by_role("tab", name="Results").click()
    served.locator("header").click()
    expect(served.locator("header")).to_contain_text("demo")
    expect(served.get_by_text("Certified: accuracy")).to_be_visible()
    return settled(served)


def settled(page):
    """Once the page no longer says that it is working."""
    page.locator(".gar-app[data-state=ready]").wait_for()
    return page


def figures(page):
    """All that the results say."""
    return settled(page).locator(".gar-headline").inner_text() + page.locator(".gar-results").inner_text()


def box(page, name):
    return page.locator(f".gar-set-{name} input[type=text]")


def enter(field, text):
    field.fill(text)
    field.press("Enter")
    settled(field.page)


def choose(page, policy):
    page.get_by_label("Policy", exact=True).select_option(policy)
    settled(page)


def load(page, path):
    upload(page, "Load", path)
    expect(page.locator(".gar-banner")).to_contain_text(path.name)
    settled(page)


def saved(page, folder):
    return gar.GarSettings.load(download(page, "Save", folder))


def kernels(page):
    """The processes of this test's own server."""
    found = []
    for child in psutil.Process(page.server.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("ipykernel_launcher" in child.cmdline())
    return found


def until(page, condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(200)


def picture(page, name):
    if folder := os.getenv("GAR_SCREENSHOTS"):
        settled(page).screenshot(path=Path(folder, f"{name}.png"), animations="disabled")


def upload(page, label, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_title(label, exact=True).click()
    chooser.value.set_files(path)


def download(page, label, folder):
    with page.expect_download() as arriving:
        page.get_by_role("link", name=label).click()
    arriving.value.save_as(path := folder / arriving.value.suggested_filename)
    return path


def drag_target_down(page):
    """Gives the target that the slider then shows."""
    saving, chart = (
        page.locator("[data-figure=saving] strong"),
        page.get_by_alt_text("Accuracy against carbon"),
    )
    before, drawn = saving.inner_text(), chart.get_attribute("src")
    control = page.locator(".gar-set-keep")
    control.get_by_role("slider").drag_to(control.locator(".noUi-base"), target_position={"x": 130, "y": 1})
    expect(saving).not_to_have_text(before)
    expect(chart).not_to_have_attribute("src", drawn)
    assert float(saving.inner_text()[:-1]) > float(before[:-1])
    return float(box(settled(page), "keep").input_value()) / 100


def exported(page, folder):
    page.get_by_role("button", name="Export the router").click()
    return gar.load(download(page, "Download router.gar", folder))


def test_the_page_fits_a_laptop_and_a_phone_and_shows_no_code(page):
    page.get_by_role("tab", name="ESG import").click()
    upload(page, "Upload a PDF", DATA / "example-report.pdf")
    page.locator(".gar-effect").wait_for()
    page.get_by_role("tab", name="Try a prompt").click()
    page.get_by_role("button", name="Take one from the log").click()
    page.get_by_role("tab", name="Results").click()
    for name, width, height in [("dashboard", 1366, 1480), ("tablet", 820, 1900), ("phone", 390, 3900)]:
        page.set_viewport_size({"width": width, "height": height})
        picture(page, name)
        for tab in page.get_by_role("tab").all():
            tab.click()
            picture(page, f"{name}-{tab.inner_text().split()[0].lower()}")
            settled(page).wait_for_function(
                "w => document.querySelector('.gar-app').scrollWidth == w", arg=width
            )
        page.get_by_role("tab", name="Results").click()
    assert "import" not in page.inner_text("body").replace("ESG import", "")
    assert not page.outside


def test_only_the_machines_own_name_is_served(served):
    for host, status in [("localhost", 404), ("example.test", 403)]:
        assert (
            httpx.get(
                f"{served.url}api/kernels/a-b-c-d-e", headers={"Host": host}, trust_env=False
            ).status_code
            == status
        )


def test_a_slider_moves_the_results_and_the_router(page, tmp_path):
    keep = drag_target_down(page)
    page.get_by_role("tab", name="Try a prompt").click()
    page.get_by_label("Prompt", exact=True).fill(prompt := "What is <b>$17 * 23$</b>?")
    router = exported(page, tmp_path)
    assert router.settings.keep == pytest.approx(keep) and router.certificate.holds
    model, _ = router.route(prompt)
    expect(page.locator(".gar-picked")).to_contain_text(model.name + model.region)
    picture(page, "prompt")


def test_a_slider_shows_where_a_drag_has_got_to(page):
    control = page.locator(".gar-set-keep")
    control.get_by_role("slider").hover()
    page.mouse.down()
    control.locator(".noUi-base").hover(position={"x": 130, "y": 1})
    expect(readout := control.locator(".widget-readout")).to_be_visible()
    reached = float(readout.inner_text())
    picture(page, "drag")
    page.mouse.up()
    assert float(box(settled(page), "keep").input_value()) == reached < 95


def test_loaded_settings_are_not_rounded_to_a_sliders_steps(page, tmp_path):
    settings = gar.GarSettings(policy="budget", budget_g=0.000777, tau=0.123, latency_ms=1777, window=77)
    settings.save(tmp_path / "mine.json")
    upload(page, "Load", tmp_path / "mine.json")
    expect(box(page, "latency_ms")).to_have_value("1,777")
    expect(box(page, "tau")).to_have_value("12.3")
    expect(box(page, "budget_g")).to_have_value("0.777")
    expect(page.get_by_alt_text("Carbon price")).to_be_visible()
    picture(page, "budget")
    assert (
        exported(page, tmp_path).settings
        == gar.GarSettings.load(download(page, "Save", tmp_path))
        == settings
    )


def test_a_bad_log_is_refused_and_a_large_one_is_read(page, tmp_path):
    keep, log = drag_target_down(page), tmp_path / "runs.csv"
    log.write_text("model,colour\nsmall,red\n")
    upload(page, "Log", log)
    expect(page.get_by_role("alert")).to_contain_text("runs.csv")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    picture(page, "refusal")

    name = "<img src=x>$a$"  # in rows that take the file past the 10 MB that a websocket allows by default
    head, *rows = (DATA / "example-log.csv").read_text().replace("gemma-2-27b", name).splitlines()
    log.write_text("\n".join([f"{head},remark", *(f"{row},{'x' * 7000}" for row in rows)]))
    figures = f"name = '{name}'\nparams_b = 27\njoules_per_token = 0.5"
    pool = (DATA / "example-pool.toml").read_text().replace('name = "gemma-2-27b"', figures)
    (tmp_path / "pool.toml").write_text(pool)
    upload(page, "Log", log)
    expect(page.get_by_text("Now upload the pool")).to_be_visible()
    upload(page, "Pool", tmp_path / "pool.toml")
    expect(page.locator("header")).to_contain_text("runs.csv · 600 queries")
    expect(page.locator(".gar-shares").first).to_contain_text(name)
    picture(page, "own-log")
    router = exported(page, tmp_path)
    assert router.settings.keep == pytest.approx(keep) and name in router.pool.names
    assert router.route("What is 17 * 23?")[0].region == "DE"


def test_a_message_is_in_view_far_down_the_page(page):
    page.set_viewport_size({"width": 390, "height": 600})
    upload(page, "Load", DATA / "example-pool.toml")
    page.get_by_text("What these figures rest on").scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    picture(page, "phone-refusal")


def test_the_grid_arrives_in_the_background(page):
    page.get_by_role("tab", name="Live grid").click()
    expect(page.locator(".gar-zones .gar-success")).to_have_count(7)
    expect(page.get_by_role("row", name="DK1")).to_contain_text("-3.50")
    picture(page, "grid")


def test_a_pledge_lowers_the_carbon_and_its_table_and_undo_follow_the_page(page, tmp_path):
    def row(name):
        return settled(page).locator(".gar-effect tr", has_text=name).locator("td").all_inner_texts()

    page.reload()  # so that no report is there yet
    settled(page).get_by_role("tab", name="ESG import").click()
    upload(page, "Upload a PDF", DATA / "example-report.pdf")
    pledge = page.locator(".gar-find-budget_g")
    for words in ("high risk", "by 50% by 2030", "page 2"):
        expect(pledge).to_contain_text(words)
    page.locator(".gar-find-pue").get_by_role("checkbox").uncheck()
    enter(page.get_by_label("Year to plan for"), "2030")
    pledge.get_by_role("checkbox").check()
    now, applied = row("Carbon a request")
    assert now == applied  # today's traffic, halved, is still more than the router emits
    enter(page.get_by_label("Base year (kg a month)"), "20")
    now, applied = row("Carbon a request")
    assert float(applied.split()[0]) < float(now.split()[0])
    page.get_by_role("button", name="Apply to the settings").click()
    assert row("Carbon a request") == [applied, now]
    picture(page, "report")
    assert exported(page, tmp_path).settings.budget_kg == 10

    enter(box(page, "keep"), "70")
    assert row("Accuracy")[0] == page.locator("[data-figure=accuracy] strong").inner_text()
    assert row("Carbon a request")[0] != applied
    page.get_by_role("button", name="Undo").click()
    assert saved(page, tmp_path) == gar.GarSettings(keep=0.7)


def test_a_real_study_in_six_regions(page, shared, tmp_path):
    page.get_by_label("Study").select_option("mmlu-pro")
    page.get_by_text("real answers and grid").wait_for()
    page.get_by_label("Run every model in six regions").check()
    expect(page.locator(".gar-shares").last).to_contain_text("CA-ON")
    page.locator("header").click()
    picture(page, "mmlu-pro")
    router = exported(page, tmp_path)
    assert router.certificate.holds and router.route("What is 17 * 23?")[0].region == "CA-ON"


def test_a_policy_of_your_own_has_its_controls_and_its_frontier(browser, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "dashboard.ipynb", 4)
    notebook.cells[0].source = BRISK
    nbformat.write(notebook, path := tmp_path / "brisk.ipynb")
    with opened(browser, tmp_path, "/", "voila", str(path)) as page:
        (chart := page.get_by_alt_text("Accuracy against carbon")).wait_for()
        expect(page.get_by_label("Policy", exact=True)).to_have_value("Brisk")
        expect(page.get_by_text("The line is Brisk")).to_be_visible()
        control, drawn = page.locator(".gar-set-per_second"), chart.get_attribute("src")
        control.get_by_role("slider").drag_to(control.locator(".noUi-base"), target_position={"x": 5, "y": 1})
        expect(chart).not_to_have_attribute("src", drawn)
        expect(page.get_by_text("Certified: accuracy")).to_be_visible()
        per_second = float(box(settled(page), "per_second").input_value())
        page.set_viewport_size({"width": 1366, "height": 1345})
        picture(page, "brisk")
        stored = json.loads(download(page, "Save", tmp_path).read_text())["settings"]
        assert stored["policy"] == "brisk" and stored["per_second"] == per_second < 0.1

        page.get_by_label("Policy", exact=True).select_option("GAR-Price")
        expect(control).to_be_hidden()
        upload(page, "Load", tmp_path / "settings.json")
        expect(control).to_be_visible()
        expect(page.get_by_label("Policy", exact=True)).to_have_value("Brisk")


def test_it_works_inside_jupyterlab(browser, tmp_path):
    shutil.copy(ROOT / "notebooks" / "dashboard.ipynb", tmp_path)
    command = [
        "jupyterlab", "--ip=127.0.0.1", "--allow-root", f"--ServerApp.root_dir={tmp_path}",
        "--IdentityProvider.token=test", "--LabApp.extension_manager=readonly",
        "--ServerApp.tornado_settings={'websocket_max_message_size': 524288000}",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    with opened(browser, tmp_path, "/lab/tree/dashboard.ipynb?token=test", *command) as page:
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-CodeCell .cm-content").click()
        page.keyboard.press("Control+Enter")
        page.get_by_alt_text("Accuracy against carbon").wait_for()
        picture(page, "lab")
        keep = drag_target_down(page)
        assert exported(page, tmp_path).settings.keep == pytest.approx(keep)
        (tmp_path / "large.json").write_text("x" * 11_000_000)
        upload(page, "Load", tmp_path / "large.json")
        expect(page.locator(".gar-banner").get_by_role("alert")).to_be_in_viewport()
        picture(page, "lab-refusal")
        for kernel in kernels(page):
            kernel.kill()
        expect(page.get_by_text("The connection to Python is lost")).to_be_visible()


def test_a_cascade_shows_its_calls_and_what_would_follow_a_prompt(page, tmp_path):
    choose(page, "GAR-Cascade")
    expect(page.get_by_text("Final answers that may be cut")).to_be_visible()
    expect(page.get_by_text("Certified: accuracy")).to_be_visible()
    expect(page.locator(".gar-calls")).to_contain_text("3 calls")
    picture(page, "cascade")
    page.get_by_role("tab", name="Try a prompt").click()
    page.get_by_role("button", name="Take one from the log").click()
    settled(page).get_by_label("Dataset tag").select_option("none")
    prompt = page.get_by_label("Prompt", exact=True).input_value()
    page.get_by_label("An answer to the first call").fill("I am not sure.")
    first = exported(page, tmp_path).decide(prompt, cascade=True)
    for words in (f"First call: {first.model.name}", "You typed its answer", "stopped there"):
        expect(page.locator(".gar-chain")).to_contain_text(words)
    picture(page, "cascade-prompt")


def test_saving_reloading_and_loading_gives_the_same_figures_and_one_kernel(page, tmp_path):
    until(page, lambda: len(kernels(page)) == 1)
    page.get_by_label("Run every model in six regions").check()
    page.get_by_label("What you run today").select_option("gemma-2-27b")
    page.get_by_label("Limit the bill").check()
    page.get_by_label("In each").select_option("week")
    typed = {
        "Requests": "2 million",
        "Work may wait": "1 day",
        "Carbon budget (kg": "60 g",
        "Your price": "0,25",
    }
    for label, text in typed.items():
        enter(settled(page).get_by_label(label).locator("visible=true").first, text)
    before, path, (old,) = figures(page), download(page, "Save", tmp_path), kernels(page)
    for words in (
        "may wait 24 hours",
        "budget of 60.0 g a week",
        "2,000,000 requests",
        "Your limit",
        "CA-ON",
    ):
        assert words in before
    page.set_viewport_size({"width": 1366, "height": 1900})
    picture(page, "everything")

    page.reload()
    assert figures(page) != before
    load(page, path)
    assert figures(page) == before
    until(page, lambda: old not in kernels(page))
    assert len(kernels(page)) == 1


def test_a_file_says_which_data_it_was_saved_on(page, tmp_path):
    def upload_own():
        upload(page, "Log", DATA / "example-log.csv")
        expect(page.get_by_text("Now upload the pool")).to_be_visible()
        upload(page, "Pool", DATA / "example-pool.toml")
        expect(page.locator("header")).to_contain_text("example-log.csv")

    upload_own()
    enter(box(page, "keep"), "85")
    before, path = figures(page), download(page, "Save", tmp_path)
    page.reload()
    load(settled(page), path)
    expect(page.locator(".gar-banner")).to_contain_text("saved on other data: example-log.csv (600 queries")
    upload_own()
    page.get_by_label("Study").select_option("demo")
    load(settled(page), path)
    assert figures(page) == before


def test_save_waits_for_a_page_that_is_still_working(page, tmp_path):
    until(page, lambda: len(kernels(page)) == 1)
    (kernel,) = kernels(page)
    kernel.suspend()  # as slow as any tuning can be
    try:
        page.get_by_label("Policy", exact=True).select_option("GAR-Cascade")
        box(page, "keep").fill("90")  # and no Enter
        with page.expect_download() as arriving:
            page.get_by_role("link", name="Save").click()
            assert page.locator(".gar-app").get_attribute("data-state") == "working"
            page.get_by_text("Working…").wait_for()
            kernel.resume()
    finally:
        kernel.resume()
    assert gar.GarSettings.load(arriving.value.path()) == gar.GarSettings(policy="cascade", keep=0.9)


def test_save_waits_for_a_value_that_its_box_held_back(page):
    until(page, lambda: len(kernels(page)) == 1)
    (kernel,) = kernels(page)
    kernel.suspend()
    try:
        page.get_by_label("Limit the bill").check()
        for text in ("80", "91"):
            page.wait_for_timeout(300)
            box(page, "keep").fill(text)
            box(page, "keep").press("Enter")
        with page.expect_download() as arriving:
            page.get_by_role("link", name="Save").click()
            page.wait_for_timeout(300)  # until the page has asked whether Python has caught up
            kernel.resume()
    finally:
        kernel.resume()
    assert gar.GarSettings.load(arriving.value.path()).keep == 0.91


def test_a_typed_number_is_applied_as_meant_or_refused(page, tmp_path):
    page.get_by_label("Limit the latency").check()
    for name, text, shown, value in [
        ("latency_ms", "1,500", "1,500", 1500),
        ("latency_ms", "1 600", "1,600", 1600),
        ("latency_ms", "1500 ms", "1,500", 1500),
        ("latency_ms", "2 min", "120,000", 120_000),  # beyond the slider
        ("keep", "90%", "90", 0.9),
        ("keep", "30", "30", 0.3),
        ("keep", "91,25", "91.25", 0.9125),
    ]:
        enter(box(settled(page), name), text)
        assert box(page, name).input_value() == shown and getattr(saved(page, tmp_path), name) == value
    for text, cause in [
        ("0,9", "0.9% or 90%"),
        ("150", "at most 100%"),
        ("a", "not a number"),
        ("a", "not a"),
    ]:
        enter(box(page, "keep"), text)
        expect(page.get_by_role("alert")).to_contain_text(cause)
        assert box(page, "keep").input_value() == "91.25" and saved(page, tmp_path).keep == 0.9125

    box(page, "keep").fill("most")
    expect(page.get_by_text("Press Enter to apply")).to_be_visible()
    page.get_by_role("tab", name="Try a prompt").click()  # which must not wipe the message
    expect(settled(page).get_by_role("alert")).to_contain_text("“most” was not applied")


def test_a_refused_upload_is_not_kept(page, tmp_path):
    upload(page, "Log", DATA / "example-log.csv")
    expect(page.get_by_text("Now upload the pool")).to_be_visible()
    (other := tmp_path / "other.toml").write_text("[[model]]\nname = 'gemma-2-27b'\nregions = ['DE']\n")
    upload(page, "Pool", other)
    expect(page.get_by_role("alert")).to_contain_text("other.toml was not kept")
    expect(settled(page).locator(".gar-files")).not_to_contain_text("other.toml")
    upload(page, "Pool", DATA / "example-pool.toml")
    expect(page.locator(".gar-files")).to_contain_text("In use")
    (grid := tmp_path / "french.csv").write_text("region,intensity\nFR,50\n")
    upload(page, "Grid", grid)
    expect(page.get_by_role("alert")).to_contain_text("french.csv was not kept")
    expect(settled(page).locator(".gar-files")).not_to_contain_text("french.csv")


def test_gar_pd_routes_a_prompt_at_the_price_reached_and_warns_of_its_budget(page, tmp_path):
    page.get_by_text("Margins and more").click()
    choose(page, "GAR")
    expect(page.locator(".gar-set-gamma_c")).to_be_hidden()
    choose(page, "GAR-PD")
    expect(page.locator(".gar-set-gamma_c")).to_be_visible()
    enter(box(page, "budget_g"), "0.01 mg")
    expect(page.locator("[data-figure=overrun]")).to_contain_text("cannot be met")
    reached = re.search(r"It ends at ([\d.]+),", figures(page))[1]
    page.get_by_role("tab", name="Try a prompt").click()
    page.get_by_label("Prompt", exact=True).fill(prompt := "What is 17 * 23?")
    expect(page.get_by_text(f"λ = {reached}, which the run reached")).to_be_visible()
    decision = exported(page, tmp_path).decide(prompt)
    assert decision.price == pytest.approx(float(reached), rel=0.01) and decision.price > 0
    expect(page.locator(".gar-picked")).to_contain_text(decision.model.name)


def test_no_kernel_outlives_its_tab_and_a_dead_one_is_shown(browser, tmp_path):
    culling = ["--MappingKernelManager.cull_idle_timeout=60", "--MappingKernelManager.cull_interval=1"]
    with opened(browser, tmp_path, "/", "voila", "notebooks/dashboard.ipynb", *culling) as page:
        (own,), tabs = kernels(settled(page)), []
        for _ in range(2):
            tabs.append(page.context.new_page())
            tabs[-1].goto(page.url, timeout=1000 * PATIENCE_S)
            tabs[-1].set_default_timeout(1000 * PATIENCE_S)
            settled(tabs[-1])
        shutdown = f"{page.url}voila/api/shutdown/a-b-c-d-e"
        assert httpx.post(shutdown, trust_env=False).status_code == 403  # with no token
        tabs[0].close(run_before_unload=True)
        tabs[1].close()  # without a word, as when a browser crashes
        until(page, lambda: kernels(page) == [own])

        enter(box(page, "keep"), "80")
        own.kill()
        expect(page.get_by_role("alert")).to_contain_text("The connection to Python is lost")
        assert page.locator(".gar-body").evaluate("body => body.inert")
        with page.expect_download() as arriving:
            page.locator(".gar-rescue a").click()
        assert gar.GarSettings.load(arriving.value.path()).keep == 0.8

        settled(page.reload() and page)
        page.server.terminate()
        expect(page.get_by_role("alert")).to_contain_text("The connection to Python is lost")
        if folder := os.getenv("GAR_SCREENSHOTS"):
            page.screenshot(path=Path(folder, "lost.png"))
