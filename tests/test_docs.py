import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

import skdsmle
import skdsmle.plot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md"))]


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in read(page)], ids=lambda page: page.name
)
def test_code_runs_from_top_to_bottom(page):
    pyplot.switch_backend("agg")
    names = {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", read(page), re.DOTALL):
        exec(code, names)
    pyplot.close("all")


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([\w./]+)(?:#[\w-]+)?\)", read(page))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(doc/(\w+\.md)\)", read("README.md"), re.MULTILINE))
    assert listed == {page.name for page in PAGES} - {"README.md", "index.md", "api.md"}


def test_the_reference_lists_every_public_name():
    public = {*skdsmle.__all__, *skdsmle.plot.__all__, *skdsmle.datasets.__all__} - {"datasets"}
    assert set(re.findall(r"^   (\w+)$", read("doc/api.md"), re.MULTILINE)) == public


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", read("README.md"), re.MULTILINE)
    assert command in read(".ci/run")


def test_the_quick_start_finds_the_species(capsys):
    runpy.run_path(ROOT / "doc/gallery/quick_start.py")
    assert "agreement with the species: 0.94" in capsys.readouterr().out
