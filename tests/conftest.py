import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
collect_ignore_glob = ["litellm_*.py"]  # scripts for LiteLLM's own environment

# No test may reach a real service: keys are dropped, and hosts point at a closed loopback port.
for key in (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ELECTRICITYMAPS_API_KEY",
    "GAR_TOKEN",
    "GAR_API_KEY",
    "OPENAI_API_KEY",
):
    os.environ.pop(key, None)
for key in ("GAR_GRID_URL", "GAR_ELECTRICITYMAPS_URL", "ANTHROPIC_BASE_URL"):
    os.environ[key] = "http://127.0.0.1:9"
os.environ.setdefault("GAR_MIRROR", str(ROOT.parent / "shared" / "mirror"))
os.environ["MPLBACKEND"] = "Agg"

# A shell's background job ignores Ctrl-C, and so would the commands that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["GAR_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["GAR_SPOOL_DIR"] = str(tmp_path_factory.mktemp("spool"))
    os.environ.setdefault("GAR_DATA_DIR", str(ROOT / "data" / "raw"))


@pytest.fixture(autouse=True)
def _own_policies():
    """A policy that a test defines is forgotten after it."""
    from gar.policies import POLICIES

    before = dict(POLICIES)
    yield
    POLICIES.clear()
    POLICIES.update(before)


@pytest.fixture(scope="session")
def shared():
    """Third-party sample files, which are not part of the repository."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the third-party samples in ../shared")
    return folder


@pytest.fixture(scope="module")
def postgres():
    from postgres import Postgres

    with Postgres() as server:
        yield server
