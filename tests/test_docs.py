"""Every `python` block of the manual runs, and every link in it leads somewhere."""

import asyncio
import inspect
import re
from ast import PyCF_ALLOW_TOP_LEVEL_AWAIT
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


def prose(text):
    return re.sub(r"(?ms)^```.*?^```", "", text)


def anchors(text):
    titles = re.findall(r"(?m)^#+ (.*)", prose(text))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if "```python\n" in text])
def test_the_code_runs(name, tmp_path, monkeypatch):
    """In order, in one namespace. Code that cannot run here is fenced as `py`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTENSOR_WGPU_DEVICE", "cpu")
    namespace = {"__name__": "__main__"}
    for block in re.finditer(r"(?ms)^```python\n(.*?)^```", TEXTS[name]):
        on_its_lines = "\n" * TEXTS[name].count("\n", 0, block.start(1)) + block[1]
        result = eval(compile(on_its_lines, PAGES[name], "exec", PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(result):
            asyncio.run(result)


@pytest.mark.parametrize("name", PAGES)
def test_the_links_lead_somewhere(name):
    broken = []
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`.*?`", "", prose(TEXTS[name]))
    ):
        target = PAGES[name].parent / path if path else PAGES[name]
        if not target.exists() or (anchor and anchor not in anchors(TEXTS[target.name])):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    paths = [page.relative_to(ROOT).as_posix() for name, page in PAGES.items() if name != "README.md"]
    assert [path for path in paths if f"({path})" not in TEXTS["README.md"]] == []
