import pytest
from cli_support import pool, table
from grid_server import GridServer

import gar
from gar._utils import GarError
from gar.dashboard import Dashboard
from gar.dashboard.results import ResultsTab
from gar.grid import LiveGrid
from gar.studies import study_of

SCORES = {"small": (1, 0), "large": (1, 1)}
REGIONS = ("europe-west3", "germanywestcentral", "uksouth")


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(ResultsTab, "show", lambda *_: None)
    study = study_of(gar.read_log(table(SCORES, 60)), pool(SCORES, REGIONS))
    with GridServer() as server:
        page = Dashboard(study, live_grid=LiveGrid(**server.options(tmp_path)), price=0.1)
        yield page
        page.close()


def test_two_regions_of_one_zone_have_a_tick_and_a_cap_each(page):
    google, azure, _ = page.regions.rows.values()
    google.cap.view.value, azure.cap.view.value = "20", "30%"
    assert page.session.outcome.run.choices.caps == [0.2, 0.3, 1]
    google.allowed.value = False
    assert page.session.outcome.run.choices.regions == REGIONS[1:] and azure.allowed.value


def test_the_live_tab_has_the_pools_regions(page):
    page.grid.show(page.session.outcome)
    assert all(region in page.grid.table.value for region in (*REGIONS, "DK1"))


def test_an_uploaded_grid_that_no_region_uses_is_refused(page):
    page.data._read = {"log": gar.read_log(table(SCORES, 60)), "pool": pool(SCORES, REGIONS)}
    page.data._names = {"log": "log.csv"}
    with pytest.raises(GarError, match=r"No region of the pool uses french\.csv"):
        page.data._receive("grid", {"french.csv": b"region,intensity\nFR,50\n"})
