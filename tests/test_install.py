"""The package as a user gets it. These need a package index, and take a few minutes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_base_install_compares_fits_and_routes(tmp_path, source):
    def run(*words, status=0):
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        (package,) = tmp_path.glob("dist/*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    run(sys.executable, "-m", "venv", "env")
    pip, gar = tmp_path / "env/bin/pip", tmp_path / "env/bin/gar"
    run(pip, "install", "--no-compile", package)
    installed = {
        line.partition("==")[0].lower() for line in run(pip, "list", "--format=freeze").stdout.split()
    }
    assert "gar" in installed
    assert not installed & {"jupyterlab", "jupyter_core", "ipython", "fastapi", "uvicorn", "torch", "skops"}

    for file in ROOT.glob("data/example-*"):
        shutil.copy(file, tmp_path)
    inputs = "example-log.csv", "--pool", "example-pool.toml"
    assert "GAR-Price" in run(gar, "compare", *inputs, "--out", "report").stdout
    assert "Carbon saved" in (tmp_path / "report/report.html").read_text("utf-8")
    run(gar, "fit", *inputs, "-o", "router.gar")
    assert "GAR-Price picks" in run(gar, "route", "router.gar", "What is 17 * 23?").stdout
    assert "\nnew-001," in run(gar, "route", "router.gar", "--file", "example-queries.csv").stdout
    assert "[serve]" in run(gar, "serve", "--port", "0", status=1).stderr
    assert "[esg]" in run(gar, "esg", "example-report.pdf", "--extractor", "rules", status=1).stderr
    shutil.rmtree(tmp_path / "env")  # pytest keeps its folders, and this one is half a gigabyte
