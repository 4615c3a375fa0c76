"""Every `python` block of the manual runs: a page's blocks in order, in one namespace and an empty folder."""

import re
import shutil
import warnings
from pathlib import Path

import pytest

import logitkit as lk

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples/data/penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    with warnings.catch_warnings():
        for shown_on_purpose in (lk.SeparationWarning, lk.AliasWarning, lk.ConvergenceWarning):
            warnings.simplefilter("ignore", shown_on_purpose)
        warnings.filterwarnings("ignore", ".*not needed to import enable_iterative_imputer")
        for block in BLOCK.finditer(text):
            lines_before = "\n" * text.count("\n", 0, block.start(1))  # A traceback then gives the page's line.
            exec(compile(lines_before + block[1], str(page), "exec"), namespace)


def test_every_source_file_that_is_named_exists():
    """In the manual or in a comment, by any end of its path."""
    sources = [file for folder in ("src", "tests", "benchmarks", "examples") for file in (ROOT / folder).rglob("*.py")]
    texts = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *(ROOT / "src").rglob("*.py")]
    named = {name for file in texts for name in re.findall(r"`([\w/]+\.py)`", file.read_text(encoding="utf-8"))}
    assert {name for name in named if not any(file.as_posix().endswith(f"/{name}") for file in sources)} == set()
