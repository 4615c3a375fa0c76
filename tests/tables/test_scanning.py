"""The compiled scan must give what the general reader gives, or decline."""

import gzip
import random

import numpy as np
import pytest

from logitkit.errors import InputError
from logitkit.tables import delimited
from logitkit.tables.plans import Plain
from logitkit.tables.reading import open_table
from logitkit.tables.scanning import scan
from tests.tables.test_files import cells

ODD_CELLS = [
    *["", "NA", "NAN", "N", "-", "-NA", "007", "-0", "1e5", "1E-3", "1e", "1e400", "5.", ".5", "+5", " 5", "5 "],
    *['"5"', '""', '"a,b"', '"a""b"', 'a"b', '"a" ', '"a\nb"', '"', "1,5", "12%", "0.12345678901234567", "é"],
    *["a\rb", "\n", "\n,,\n", "\nx,k,g,unused\n", "Total", "A", "\udcff", "9007199254740993"],
]


def outcome(path):
    try:
        table = open_table(path).read(["x", "k", "g"])
    except InputError as error:
        return str(error)
    return [cells(column) for column in table.columns.values()], list(table.row_numbers), table.notes


def both_ways(path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(delimited, "_FOOTER_CHARACTERS", 50)
    monkeypatch.setattr("logitkit.tables.delimited.SAMPLE_ROWS", 20)
    for size in 0, np.inf:
        monkeypatch.setattr(delimited, "SCAN_FROM_BYTES", size)
        yield outcome(path)


def plain_rows():
    return [[f"{row / 8 - 9}", f"{row}", "abc"[row % 3], "u"] for row in range(300)]


def text_of(rows, end="\n"):
    return end.join(["x,k,g,unused", *map(",".join, rows), ""]).encode(errors="surrogateescape")


@pytest.mark.parametrize("cell", ODD_CELLS)
def test_an_odd_cell_anywhere_is_read_as_without_the_scan(cell, tmp_path, monkeypatch):
    for row, column in (150, 0), (150, 1), (150, 2), (150, 3), (299, 0):
        rows = plain_rows()
        rows[row][column] = cell
        (tmp_path / "data.csv").write_bytes(text_of(rows))
        scanned, general = both_ways(tmp_path / "data.csv", monkeypatch)
        assert scanned == general


@pytest.mark.parametrize(
    "content",
    [
        text_of(plain_rows(), "\r\n"),
        text_of(plain_rows())[:-1],
        gzip.compress(text_of(plain_rows())),
        "\ufeffTitle\n\n".encode() + text_of(plain_rows()).replace(b",", b";").replace(b".", b","),
    ],
    ids=["windows", "no last newline", "gzip", "title and decimal commas"],
)
def test_a_plain_file_needs_no_other_reader(content, tmp_path, monkeypatch):
    (tmp_path / "data.csv").write_bytes(content)
    monkeypatch.delattr(delimited.DelimitedFile, "_blocks")
    (x, k, g), *_ = next(both_ways(tmp_path / "data.csv", monkeypatch))
    assert (x, k, g) == ([row / 8 - 9 for row in range(300)], list(range(300)), list("abc") * 100)


def test_numbers_are_rounded_as_python_rounds_them():
    draw = random.Random(0)
    texts = [f"{draw.uniform(-9, 9) * 10 ** draw.randint(-7, 20):.{draw.randint(0, 14)}e}" for _ in range(5000)]
    texts += [f"{draw.uniform(-999, 999):.{draw.randint(0, 12)}f}" for _ in range(5000)]
    _, columns = scan("".join(f"{text},\n" for text in texts).encode(), ",", 2, {0: Plain(".", whole=False)})
    assert columns[0].values.tolist() == list(map(float, texts))


@pytest.mark.parametrize(("count", "taken"), [(5000, True), (20_000, False)])
def test_many_labels_stay_apart_until_there_is_no_room(count, taken):
    labels = [f"id{number}" for number in range(count)]
    found = scan("".join(f"{label},\n" for label in labels * 2).encode(), ",", 2, {0: None})
    assert (found is not None) == taken
    assert not found or [found[1][0].values[code] for code in found[1][0].codes] == labels * 2
