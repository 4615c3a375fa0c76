"""The examples of the manual and the README run, and print what the page shows.

A page's `python` blocks run in order, in one namespace and an empty folder. A `text` block straight after a block of
code is its output. An `sh` block runs only if it has one, since the others name files that the reader supplies.
Outputs are compared as doctest does: spacing is ignored, and "..." stands for any text.
"""

import doctest
import re
import shlex
import shutil
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```)?", re.DOTALL | re.MULTILINE
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if any(each["language"] == "python" or each["output"] for each in EXAMPLE.finditer(page.read_text("utf-8")))
]
LENIENCY = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS


def run_commands(script):
    """Prints what logitkit's commands print. Other lines, such as `pip install`, are passed over."""
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("logitkit "):
            result = CliRunner().invoke(commands, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            print(result.stdout, end="")


def wrong_outputs(page, capsys):
    """Runs a page, and describes each output that differs from the one shown."""
    text, namespace, checker = page.read_text("utf-8"), {"__name__": "__main__"}, doctest.OutputChecker()
    for example in EXAMPLE.finditer(text):
        code, shown, lines_before = example["code"], example["output"], text.count("\n", 0, example.start("code"))
        if example["language"] == "python":  # With the empty lines, a traceback gives the page's line.
            exec(compile("\n" * lines_before + code, str(page), "exec"), namespace)
        elif shown:
            run_commands(code)
        printed = capsys.readouterr().out
        if shown and not checker.check_output(shown, printed, LENIENCY):
            yield f"The example at {page.name}:{lines_before} shows\n{shown}\nbut prints\n{printed}"


@pytest.fixture
def as_a_reader(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples/data/penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")  # pandas leaves out columns that the terminal has no room for.
    with warnings.catch_warnings():
        for shown_on_purpose in (lk.SeparationWarning, lk.AliasWarning, lk.ConvergenceWarning):
            warnings.simplefilter("ignore", shown_on_purpose)
        warnings.filterwarnings("ignore", ".*not needed to import enable_iterative_imputer")
        yield


@pytest.mark.usefixtures("as_a_reader", "one_blas_thread")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_on_a_page_print_what_it_shows(page, capsys):
    if wrong := list(wrong_outputs(page, capsys)):
        pytest.fail("\n".join(wrong), pytrace=False)


@pytest.mark.usefixtures("as_a_reader")
@pytest.mark.parametrize("example", ["python\nprint('333 used')", "sh\nlogitkit fit penguins.csv \\\n 'sex ~ 1'"])
@pytest.mark.parametrize(("shown", "n_wrong"), [("...333  used...", 0), ("...334 used...", 1), ("333", 1)])
def test_an_output_that_is_out_of_date_is_noticed(example, shown, n_wrong, capsys):
    page = Path("page.md")
    page.write_text(f"```{example}\n```\n\n```text\n{shown}\n```\n")
    assert len(list(wrong_outputs(page, capsys))) == n_wrong


def test_every_source_file_that_is_named_exists():
    """In the manual or in a comment, by any end of its path."""
    sources = [file for folder in ("src", "tests", "benchmarks", "examples") for file in (ROOT / folder).rglob("*.py")]
    texts = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *(ROOT / "src").rglob("*.py")]
    named = {name for file in texts for name in re.findall(r"`([\w/]+\.py)`", file.read_text(encoding="utf-8"))}
    assert {name for name in named if not any(file.as_posix().endswith(f"/{name}") for file in sources)} == set()


def test_the_demo_is_the_readmes_command():
    demo = re.search(r"^demo:.*\n\t\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)[1]
    assert f"\n{demo}\n" in (ROOT / "README.md").read_text("utf-8")
