"""The examples in the docs run as written, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from gar.cli import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "data/README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", text_of(page))


def anchors(page):
    """The ids that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def follow(page):
    """Run a page's Python and its `gar` commands in order. Gives the names that the Python defined."""
    names = {"__name__": __name__}
    for language, code in FENCE.findall(text_of(page)):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        elif language == "sh":
            for line in re.findall(r"^gar (.+)$", code, re.MULTILINE):
                with pytest.raises(SystemExit) as end:
                    main(shlex.split(line, comments=True))
                assert end.value.code == 0, line
    return names


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working folder with the example files, as a clone has them."""
    (tmp_path / "data").mkdir()
    for file in ROOT.glob("data/example-*"):
        shutil.copy(file, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readme_runs(clone, capsys):
    names = follow("README.md")
    assert names["router"].certificate.holds
    assert (clone / "report" / "report.html").is_file()
    picked = [line for line in capsys.readouterr().out.splitlines() if line.endswith("picked")]
    assert [line.split()[0] for line in picked] == [names["model"].name]


def test_the_python_page_runs(clone):
    names = follow("docs/python.md")
    assert len(names["picks"]) > 0 and names["carbon_g"] > 0
    assert list(names["table"].index) == ["keep 0.95", "keep 0.9"]


def test_the_pages_on_cascades_and_waiting_run(clone):
    result = follow("docs/cascades.md")["result"]
    assert len(result.calls) > 1 and result.certified
    assert follow("docs/waiting.md")["decision"].waiting_saves_g > 0


@pytest.mark.full
def test_the_page_on_today_runs(clone):
    names = follow("docs/today.md")
    assert names["router"].certificate.holds and names["router"].certificate.today.startswith("70%")


@pytest.mark.full
def test_the_page_on_ceilings_runs_and_prints_what_it_shows(clone, capsys):
    assert follow("docs/budgets.md")["router"].outlook.status == "holds"
    [shown] = [code for language, code in FENCE.findall(text_of("docs/budgets.md")) if not language]
    assert " ".join(shown.split()) in " ".join(capsys.readouterr().err.split())


def test_the_architecture_page_runs(clone):
    router = follow("docs/architecture.md")["router"]
    assert router.policy.label == "Brisk" and router.certificate.holds


@pytest.mark.full
def test_the_page_on_extending_runs(clone):
    names = follow("docs/extending.md")
    assert names["router"].policy.bonus == 0.05 and "Wary" in names["comparison"].table.index
    last = names["restful"].route_many(names["log"].queries)["model"] == names["pool"].names[-1]
    assert last.any() and not (last & last.shift(fill_value=False)).any()
    assert names["plain"].estimate("Any").p[0] == pytest.approx(names["log"].correct.mean(axis=0))
    assert names["tiny"].correct.sum(axis=0).tolist() == [1, 2]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
