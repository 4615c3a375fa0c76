"""The benchmark's verdicts, and the way from its results to the manual. Nothing here is timed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import kinds, publish, results
from benchmarks.__main__ import run
from benchmarks.measure import Entry, Timing
from benchmarks.results import Result

PAGE = """\
| Row | Problem |
|---|---|
| tall | Generated: many rows |
| census | Incomes |
| panel | Women |
| new | Not run |
"""
README = "Before\n\n| Problem | logitkit |\n|---|---|\n| Old | 1 s |\n\nAfter\n"
SAVED = {
    name: Result(name, "1 s", "A peer", f"{speedup} s", f"{speedup}×", speedup=speedup, machine="Here")
    for name, speedup in {"tall": 1, "census": 9, "panel": 2}.items()
}


class Scripted(kinds.Options):
    """Each entry's settings say how long it takes and what it reaches."""

    def time(self, entry, data, ceiling=None, memory=False):
        return Timing(entry, entry.settings["seconds"], entry.settings["reaches"], None, False, "")


def entry(seconds, *reaches):
    return Entry(f"{seconds} seconds", "")(seconds=seconds, reaches=list(reaches))


def test_the_published_tables_are_those_of_the_saved_results():
    saved, machines = results.load()
    page, readme = (file.read_text(encoding="utf-8") for file in (publish.PAGE, publish.README))
    assert publish.new_page(page, saved, machines) == page
    assert publish.new_readme(readme, page, saved) == readme


def test_the_readme_keeps_the_worst_real_row():
    lines = publish.new_readme(README, PAGE, SAVED).splitlines()
    assert [line.split(" | ")[0] for line in lines[4:]] == [
        "| Incomes",
        "| Women (the worst real row)",
        "| Generated: many rows",
        "",
        "After",
    ]


@pytest.mark.parametrize("row", [replace(SAVED["panel"], right=False), Result("unlisted")], ids=lambda row: row.row)
def test_a_wrong_or_unlisted_result_stops_publication(row):
    with pytest.raises(ValueError, match=row.row):
        publish.new_page(PAGE, SAVED | {row.row: row}, {})


def test_saving_replaces_one_row_and_keeps_the_others_with_their_machines(tmp_path):
    file = tmp_path / "results.json"
    file.write_bytes(results.FILE.read_bytes())
    before, _ = results.load(file)
    results.save(Result("tall", "1 µs"), file)
    after, machines = results.load(file)
    assert after == before | {"tall": Result("tall", "1 µs", machine=results.this_machine()[0])}
    assert machines.keys() == {row.machine for row in after.values()}


def test_a_peer_that_stops_short_does_not_count():
    race = kinds.Race(Path, entry(1, 100), [entry(2, 100.01), entry(5, 100)])
    (result,) = race("row", Scripted())
    assert (result.speedup, result.right) == (5, True)


def test_wrong_answers_and_unfinished_rows_fail_the_run():
    rows = {
        "right": kinds.Race(Path, entry(1, 100, 50), [entry(2, 100, 50)]),
        "one-fit-short": kinds.Race(Path, entry(1, 100, 50.000001), [entry(2, 100, 50)]),
        "no-peer": kinds.Race(Path, entry(1, 100), [entry(2, 101)]),
        "agrees": kinds.Agreement(Path, entry(1, -3, 0), [entry(2, -3.001, 0.001)], peer_gap=0.01),
        "disagrees": kinds.Agreement(Path, entry(1, 3, 0), [entry(2, -3, 0)], peer_gap=0.01),
        "mostly-missing": kinds.Agreement(Path, entry(1, 3, np.nan), [entry(2, 3, 0)], peer_gap=0.01),
        "forgets": kinds.Updates(Path, entry(1, 0.205), entry(1, 0.2), {}),
    }
    assert run(rows, Scripted(check=True)) == ["one-fit-short", "no-peer", "disagrees", "mostly-missing", "forgets"]
