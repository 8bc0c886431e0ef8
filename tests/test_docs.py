"""The README and the docs stay true: their Python runs and their links lead somewhere."""

import re
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"```.*?```|`[^`]*`", re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_python_blocks_run(page, monkeypatch):
    text = page.read_text()
    blocks = list(PYTHON_BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "an indented block would never be run"
    # A real module, so that a page can pickle the classes that it defines.
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks:
        lines_before = "\n" * text.count("\n", 0, block.start(1))  # For true line numbers.
        exec(compile(lines_before + block[1], str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_to_files(page):
    links = LOCAL_LINK.findall(CODE.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []
