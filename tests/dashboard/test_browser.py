"""The dashboard in Chromium, under Voilà and JupyterLab. GAR_SCREENSHOTS names a folder for pictures."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import nbformat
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
        page = browser.new_page(viewport={"width": 1366, "height": 900})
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
            page.close()
            server.terminate()
            server.wait(60)


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    with opened(browser, tmp_path_factory.mktemp("voila"), "/", "voila", "notebooks/dashboard.ipynb") as page:
        page.get_by_alt_text("Accuracy against carbon").wait_for()
        yield page


@pytest.fixture
def page(served):
    served.set_viewport_size({"width": 1366, "height": 900})
    served.get_by_role("button", name="Reset").click()
    served.get_by_label("Study").select_option("demo")
    served.get_by_role("tab", name="Results").click()
    served.locator("header").click()
    expect(served.locator("header")).to_contain_text("demo")
    expect(served.get_by_text("Certified: accuracy")).to_be_visible()
    return served


def picture(page, name):
    if folder := os.getenv("GAR_SCREENSHOTS"):
        page.wait_for_timeout(1500)
        page.screenshot(path=Path(folder, f"{name}.png"))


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
    saved, drawn = saving.inner_text(), chart.get_attribute("src")
    control = page.locator(".gar-set-keep")
    control.get_by_role("slider").drag_to(control.locator(".noUi-base"), target_position={"x": 130, "y": 1})
    expect(saving).not_to_have_text(saved)
    expect(chart).not_to_have_attribute("src", drawn)
    assert float(saving.inner_text()[:-1]) > float(saved[:-1])
    return float(control.locator(".widget-readout").inner_text()) / 100


def exported(page, folder):
    page.get_by_role("button", name="Export the router").click()
    return gar.load(download(page, "Download router.gar", folder))


def test_the_page_fits_a_laptop_and_a_phone_and_shows_no_code(page):
    for name, width, height in [("dashboard", 1366, 1345), ("tablet", 820, 1900), ("phone", 390, 3300)]:
        page.set_viewport_size({"width": width, "height": height})
        picture(page, name)
        for tab in page.get_by_role("tab").all():
            tab.click()
            page.wait_for_function("w => document.querySelector('.gar-app').scrollWidth == w", arg=width)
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


def test_loaded_settings_are_not_rounded_to_a_sliders_steps(page, tmp_path):
    settings = gar.GarSettings(policy="budget", budget_g=0.000777, tau=0.123, latency_ms=1777, window=77)
    settings.save(tmp_path / "mine.json")
    upload(page, "Load", tmp_path / "mine.json")
    expect(page.locator(".gar-set-latency_ms .widget-readout")).to_have_text("1,777")
    expect(page.locator(".gar-set-tau .widget-readout")).to_have_text("12.3")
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


def test_a_report_sets_the_budget(page, tmp_path):
    page.get_by_role("tab", name="ESG import").click()
    upload(page, "Upload a PDF", DATA / "example-report.pdf")
    pledge = page.locator(".gar-find-budget_g")
    for words in ("high risk", "by 50% by 2030", "page 2"):
        expect(pledge).to_contain_text(words)
    for label, value in [("Year to plan for", "2030"), ("Baseline (g a request)", "0.001")]:
        page.get_by_label(label).fill(value)
        page.get_by_label(label).press("Enter")
    pledge.get_by_role("checkbox").check()
    expect(page.locator(".gar-effect")).to_contain_text("0.000575")
    page.get_by_role("button", name="Apply to the settings").click()
    expect(page.get_by_label("Policy", exact=True)).to_have_value("GAR-Price")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    picture(page, "report")
    router = exported(page, tmp_path)
    assert (router.settings.ceiling_g, router.settings.pue) == pytest.approx((0.001 * 1.15 / 2, 1.15))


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
        per_second = float(control.locator(".widget-readout").inner_text())
        page.set_viewport_size({"width": 1366, "height": 1345})
        picture(page, "brisk")
        saved = json.loads(download(page, "Save", tmp_path).read_text())["settings"]
        assert saved["policy"] == "brisk" and saved["per_second"] == per_second < 0.1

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


def test_a_cascade_can_be_chosen_and_has_its_own_limit_on_cuts(page):
    page.get_by_label("Policy", exact=True).select_option("GAR-Cascade")
    expect(page.get_by_text("Final answers that may be cut")).to_be_visible()
    expect(page.get_by_text("Certified: accuracy")).to_be_visible()
    expect(page.get_by_text("The line is GAR-Cascade")).to_be_visible()
    picture(page, "cascade")
