import csv
import io
import math
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitkit.report import formats
from logitkit.report.formats import Figure, Indented, TextTable, latex_text, visible


def test_wide_characters_and_accents_line_up():
    table = TextTable(["Term", "z"], [["年龄", "1"], ["heading"], [Indented("e\u0301"), "22"]])
    assert table.to_text().splitlines() == ["Term   z", "────────", "年龄   1", "heading", "  e\u0301   22"]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text("<>&\"'|\\=+-@,$1a 年\n\r\t\x1b", min_size=1))
def test_any_text_stays_one_cell_of_text(text):
    table = TextTable(["a", "b"], [[text, "x"]])
    assert "".join(ElementTree.fromstring(table.to_html()).find(".//td").itertext()) == visible(text)
    cell, _ = list(csv.reader(io.StringIO(table.to_csv(), newline="")))[1]
    assert cell in (text, "'" + text)
    assert cell[0] not in "=+-@\t\r" or math.isfinite(float(cell.replace(",", ".")))
    row = table.to_markdown().splitlines()[2]
    assert row.replace("\\\\", "").replace("\\|", "").count("|") == 3
    assert "<" not in row
    assert len(table.to_text().splitlines()) == 3
    assert "\x1b" not in table.to_text()


def test_latex_commands_stay_text():
    assert latex_text(r"\input{a_b} 5% & $") == r"\textbackslash{}input\{a\_b\} 5\% \& \$"


def test_csv_keeps_every_digit_and_the_sign():
    table = TextTable(["a", "b", "c"], [["-2", formats.number(-1 / 3), Figure("", math.nan)]])
    assert table.to_csv() == "a,b,c\n-2,-0.3333333333333333,\n"


@pytest.mark.parametrize(
    ("figure", "text"),
    [
        (formats.number(0.99996), "1.000"),
        (formats.number(-12345.6), "-12,346"),
        (formats.number(1.5e-9), "1.500e-09"),
        (formats.fixed(-0.001), "0.00"),
        (formats.p_value(0.0009), "<0.001"),
    ],
)
def test_numbers_are_rounded_for_reading(figure, text):
    assert figure.text == text
