import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md"))], ids=lambda page: page.name
)
def test_code_runs_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {})
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w./]+)\)", text))


def test_the_quick_start_finds_the_species(capsys):
    runpy.run_path(ROOT / "doc/gallery/quick_start.py")
    assert "log-likelihood: -180.2\nagreement with the species: 0.90" in capsys.readouterr().out
