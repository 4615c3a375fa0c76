import csv
import gzip
import io
import re
import sys
import tempfile
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import logitkit as lk
from logitkit.data.files import delimited
from logitkit.data.reading import ReadOptions, open_table
from logitkit.data.table import Numbers
from logitkit.runtime.errors import InputError

CLEAN = "dose,smoker,zip\n1250.5,yes,01234\n0.25,no,90210\n,yes,02139\n-3,no,90210\n"
EXPECTED = {
    "dose": [1250.5, 0.25, None, -3.0],
    "smoker": ["yes", "no", "yes", "no"],
    "zip": ["01234", "90210", "02139", "90210"],
}


def cells(column):
    if isinstance(column, Numbers):
        return [None if np.isnan(value) else value for value in column.values.tolist()]
    return [column.levels[code] if code >= 0 else None for code in column.codes]


def contents(source):
    return {name: cells(column) for name, column in source.read(source.names).columns.items()}


SAVED_AGAIN = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace("\n,", "\nNA,").replace(",", "  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": "Trial 7, second wave\nExported,2024-03-01\n\n" + CLEAN,
    "padded title": "Trial 7,,\n,,\n" + CLEAN,
    "comments": "# made by hand, twice, badly\n" + CLEAN,
    "footers": CLEAN + "Total,,\n\nSource: the clinic\n",
    "empty rows": CLEAN.replace("\n0.25", "\n\n,,\n0.25") + ",,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , "),
    "thousands": CLEAN.replace("1250.5", '"$1,250.50"').replace("-3", "(3)"),
    "missing": CLEAN.replace("\n,", "\n#N/A,"),
    "header again": CLEAN.replace("\n0.25", "\ndose,smoker,zip\n0.25"),
    "row names": "".join(f"{at or ''} {line}\n" for at, line in enumerate(CLEAN.split()))
    .replace(" ,", " NA,")
    .replace(",", " "),
    "guarded codes": CLEAN.replace("01234", '="01234"'),
}


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_file_saved_another_way_reads_the_same(saved, way):
    assert contents(saved(SAVED_AGAIN[way])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,x\n2,x\noops,y\n4,y\n", '"a" has "oops" in line 4.*--na-values oops'),
        ("a;b\n1,250;x\n2,500;y\n", "could be 1250 or 1.25.*--decimal ,"),
        ("a;b\n1.250;x\n2.500;y\n", "could be 1.25 or 1250"),
        ("a;b\n1,5;x\n2,5;y\n3.5;x\n", '"3.5" in line 4, but its decimal mark'),
        ("a,b\n5%,x\n7%,y\n9,x\n", '"9" in line 4.*one unit'),
        ("a,b\n03/01/2024,1\n04/01/2024,0\n", "line 2, which is a date"),
        ('a,b\n"Mar 1, 2024",1\n2 March 2024,0\n', "line 2, which is a date"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", 'Line 4 of .*data.csv" has 3 cells'),
        ('a,b\n1,x\n2,"y\n3,z\n', "quote opens in line 3"),
        ("1.5,0\n2.5,1\n", "looks like data"),
        ("a,a\n1,2\n", "Columns 1 and 2"),
        ("a,b\ncafé,1\n".encode("cp1252"), "--encoding cp1252"),
        (b"PK\x03\x04junk", "as a workbook"),
        (b"PAR1junk", "Could not read"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "Could not read"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_safely_is_refused_by_place(saved, content, message):
    with pytest.raises(InputError, match=message):
        contents(saved(content))


def test_options_settle_what_is_ambiguous(saved):
    assert contents(saved("a;b\n1,250;x\n", decimal=","))["a"] == [1.25]
    assert contents(saved("a;b\n1,250;x\n", decimal="."))["a"] == [1250]
    assert contents(saved("年龄,b\n3,x\n".encode("utf-16"), encoding="utf-16"))["年龄"] == [3]
    assert contents(saved("a,b\n-99,x\n2,x\nrefused,y\n", na_values=[-99, "refused"]))["a"] == [None, 2, None]
    assert contents(saved("x,y\na,b\n1,2\n", header_row=2)) == {"a": [1], "b": [2]}
    assert contents(saved("a,b\nAA,1\nAa,1\nNA,0\n", exact_labels=True))["a"] == ["AA", "Aa", "NA"]


def test_labels_are_merged_only_where_they_are_the_same(saved):
    table = saved("a,b,c,d,e\nNorth,TRUE,Yes,N,None\nnorth ,false,no,F,Some\nNorth,T,Yes,F,NA\n").read(list("abcde"))
    levels = [column.levels for column in table.columns.values()]
    assert levels == [("North",), (False, True), ("no", "Yes"), ("F", "N"), ("None", "Some")]
    assert table.spellings["a"].cells == {"north ": "North"}


def test_a_last_row_that_only_resembles_a_footer_is_data(saved):
    assert contents(saved("g,b\nlow,1\naverage,2\n"))["g"] == ["low", "average"]
    assert contents(saved("g,b\ntotal,1\npartial,0\ntotal,2\n"))["b"] == [1, 0, 2]
    assert contents(saved("id,a,b\nP1,1,2\nP2,,\n"))["id"] == ["P1", "P2"]


def test_a_title_as_wide_as_the_table_is_skipped(saved):
    assert contents(saved("Report,2024\na,b\n1,2\n")) == {"a": [1], "b": [2]}


def test_percentages_are_fractions(saved):
    assert contents(saved("a,b\n7%,x\n12.5 %,y\n"))["a"] == [0.07, 0.125]


def test_forced_kinds_type_a_short_file_as_the_training_file_was(saved):
    kinds = {"a": "categories", "b": "categories", "c": "text", "d": "numbers"}
    table = saved("a,b,c,d,e\n10,, 007,007,2024-01-01\n2.0,,NA,8,x\n").read(list(kinds), kinds)
    assert repr(table.columns["a"].levels) == "(2, 10)"
    assert [cells(table.columns[name]) for name in "bcd"] == [[None, None], [" 007", "NA"], [7, 8]]


def test_rows_know_their_lines(saved):
    table = saved('Title\n\na,b,c\n1,"two\nlines",x\n\n2,y,z\n').read(["a"])
    assert [table.place(0), table.place(1)] == ["line 4", "line 7"]


@pytest.mark.usefixtures("small_blocks")
def test_batches_add_up_to_the_whole(saved):
    labels = ['"a, b"', "c", "NA", "d"]
    lines = [f"{row / 4},{labels[row % 4]},{row if row % 7 else 'NA'}" for row in range(1000)]
    lines[500] = '125,"' + "long\n" * 400 + '",500'
    source = saved("x,g,k\n" + "\n".join(lines) + "\nSource: made up\n")
    whole, batches = source.read(source.names), list(source.batches(source.names, rows=64))
    assert cells(whole.columns["x"]) == [row / 4 for row in range(1000)]
    assert whole.place(999) == "line 1401"
    assert max(batch.n_rows for batch in batches) == 64
    assert [line for batch in batches for line in batch.row_numbers] == list(whole.row_numbers)
    for name, column in whole.columns.items():
        assert [cell for batch in batches for cell in cells(batch.columns[name])] == cells(column)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("late", "read_as"), [("007", "007"), ('"1,500.5"', 1500.5), ("2.5", 2.5)])
def test_a_late_cell_counts_toward_the_type(saved, late, read_as):
    assert contents(saved("a,b\n" + "12,x\n" * 900 + f"{late},x\n"))["a"][-1] == read_as


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("early", "late"), [("12", "oops"), ("1.5", "1,5"), ("1,5", "1.5")])
def test_a_late_contradiction_stops_the_scoring_of_batches(saved, early, late):
    with pytest.raises(InputError, match=f'"{late}" in line 902'):
        list(saved("a;b\n" + f"{early};x\n" * 900 + f"{late};x\n").batches(["a"]))


@pytest.mark.parametrize("units", ["mg,,", "(mg),,-", "-,,", "mg,y/n,code"])
def test_a_row_of_units_is_skipped_with_a_note(saved, units):
    source = saved(CLEAN.replace("\n", f"\n{units}\n", 1))
    assert contents(source) == EXPECTED
    assert "line 2, which looks like units" in source.read(["dose"]).notes[0]


@pytest.mark.parametrize("first", ["NA,NA,NA", "-,yes,", ",maybe,"])
def test_a_first_row_that_misses_its_numbers_is_still_data(saved, first):
    assert contents(saved(CLEAN.replace("\n", f"\n{first}\n", 1)))["dose"] == [None, *EXPECTED["dose"]]


def test_a_slip_in_the_first_row_is_not_taken_for_units(saved):
    with pytest.raises(InputError, match='"oops" in line 2'):
        contents(saved("id,x\na,oops\nb,1\nc,2\nd,3\n"))


def test_a_row_of_bare_separators_is_skipped_with_a_note(saved):
    table = saved("a,b\n1,2\n,\n3,4\n,\n").read(["a"])
    assert (table.n_rows, table.notes) == (2, ("Skipped empty rows, first in line 3.",))


def test_a_header_in_other_case_is_taken_with_a_note_unless_in_doubt(saved):
    table = saved("DOSE,Age,AGE,X\n1,2,3,4\n").read(["dose"])
    assert cells(table.columns["dose"]) == [1]
    assert 'Took the column "DOSE"' in table.notes[0]
    for names in ["age"], ["x", "X"]:
        with pytest.raises(InputError, match="There is no column"):
            saved("DOSE,Age,AGE,X\n1,2,3,4\n").read(names)


WRITERS = {
    "text": lambda path: path.write_text(CLEAN),
    "gzip": lambda path: path.write_bytes(gzip.compress(CLEAN.encode())),
    "parquet": lambda path: pd.DataFrame(EXPECTED).astype({"smoker": "category"}).to_parquet(path),
    "workbook": lambda path: pl.DataFrame(EXPECTED).write_excel(path),
    "stata": lambda path: pd.DataFrame(EXPECTED).to_stata(path, write_index=False),
}


@pytest.mark.parametrize("form", WRITERS)
def test_standard_input_can_be_read_twice_and_has_no_name_on_disk(monkeypatch, tmp_path, form):
    WRITERS[form](path := tmp_path / "data.xlsx")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = open_table("-")
    assert contents(source) == contents(source) == EXPECTED
    assert list(tmp_path.iterdir()) == [path] or sys.platform == "win32"


def test_a_pattern_passes_over_markers_and_checksums_but_not_over_data(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    for name in "_SUCCESS", "_committed_1", "1.csv.crc", "~$1.xlsx", "_delta_log/0.json":
        (tmp_path / name).write_text("{}")
    for number, name in enumerate(["1.csv", "_2.csv"]):
        (tmp_path / name).write_text(f"a,b\n{number},x\n")
    assert contents(open_table(tmp_path / "**" / "*"))["a"] == [0, 1]


def test_the_file_that_a_lazy_frame_scans_is_not_overwritten(tmp_path):
    (path := tmp_path / "a, b.csv").write_text("x,y\n1,0\n2,1\n3,0\n4,1\n")
    with pytest.raises(InputError, match=r"a, b\.csv"):
        lk.fit("y ~ x", pl.scan_csv(path).filter(pl.col("x") > 0)).save(path)


def test_a_pattern_stacks_files_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,x\n")
    (tmp_path / "2.csv").write_text("b,a\ny,2\n")
    assert contents(open_table(tmp_path / "*.csv")) == {"a": [1, 2], "b": ["x", "y"]}
    with pytest.raises(InputError, match="folder with no Parquet"):
        open_table(tmp_path)
    with pytest.raises(InputError, match=r'Did you mean "1\.csv"'):
        open_table(tmp_path / "1.cvs")


def test_a_parquet_folder_streams_with_its_partitions(tmp_path):
    frame = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, None], "site": list("aaabb")})
    frame.write_parquet(tmp_path, partition_by="site")
    source = open_table(tmp_path)
    assert contents(source) == frame.to_dict(as_series=False)
    assert (len(source.files), source.size_hint(["x"])) == (2, 40)
    batches = list(source.batches(["x"], rows=2))
    assert [row for batch in batches for row in batch.row_numbers] == [0, 1, 2, 3, 4]
    assert max(batch.n_rows for batch in batches) == 2


def test_parquet_files_may_differ_in_types_and_order_but_not_in_columns(tmp_path):
    parts = [{"x": [], "g": []}, {"x": [1, 2], "g": [None, None]}, {"g": ["a", "b"], "x": [0.5, None]}]
    for site, part in enumerate(parts):
        pl.DataFrame(part).write_parquet(tmp_path / f"site={site}" / "0.parquet", mkdir=True)
    assert contents(open_table(tmp_path)) == {"x": [1, 2, 0.5, None], "g": [None, None, "a", "b"], "site": [1, 1, 2, 2]}
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "site=2" / "1.parquet")
    with pytest.raises(InputError, match=r'"g" is in only one of .*1\.parquet'):
        open_table(tmp_path)


@pytest.mark.parametrize("second", [2, 2.5])
@pytest.mark.parametrize("sites", [["01", "a"], ["7", "true"]])
def test_folder_names_are_typed_together(sites, second, tmp_path):
    for site, x in zip(sites, [1, second], strict=True):
        pl.DataFrame({"x": [x]}).write_parquet(tmp_path / f"site={site}" / "0.parquet", mkdir=True)
    table = open_table(tmp_path).read(["x", "site"], {"site": "categories"})
    assert list(map(cells, table.columns.values())) == [[1, second], sites]


@pytest.mark.parametrize("other", [date(2020, 1, 1), True, "01"])
def test_parquet_files_of_clashing_types_are_refused(other, tmp_path):
    for number, x in enumerate([None, 1, other]):
        pl.DataFrame({"x": [x]}).write_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(InputError, match=r'"x" is Int64 in .*1\.parquet.*2\.parquet'):
        open_table(tmp_path)


def test_a_workbook_keeps_its_digits_codes_and_row_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Cover").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "Trial 7")
        sheet.write_row(3, 1, ["x", "zip", "ill", "when"])
        sheet.write_row(4, 1, [0.123456789012345, "007", True, date(2024, 3, 1)])
        sheet.write_row(5, 1, [1e-12, "120", False, date(2024, 3, 2)])
    source = open_table(tmp_path / "book.xlsx")
    table = source.read(["x", "zip", "ill"])
    expected = [[0.123456789012345, 1e-12], ["007", "120"], [True, False]]
    assert [cells(column) for column in table.columns.values()] == expected
    with pytest.raises(InputError, match="row 5, which is a date"):
        source.read(["when"])
    with pytest.raises(InputError, match='Did you mean "Data"'):
        open_table(tmp_path / "book.xlsx", ReadOptions(sheet="data"))


PIECES = [*',,,;\t\n\n\n\r" .-%#0127aé\0\ufeff', '""', "NA", "yes", "1e999", "sep=", "Total", "1,000", "²"]


@settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["", "a,b\n", "a;b\n1,5;2\n"]),
    st.lists(st.sampled_from(PIECES), max_size=25),
    st.sampled_from([None, "numbers", "categories", "text"]),
)
def test_any_text_gives_a_table_or_an_input_error(saved, start, pieces, kind):
    try:
        source = saved(start + "".join(pieces))
        table = source.read(source.names, dict.fromkeys(source.names if kind else [], kind))
    except InputError:
        return
    assert all(len(column.missing()) == table.n_rows for column in table.columns.values())


def test_the_commonest_spelling_of_yes_and_no_stands_for_the_others(saved):
    source = saved("a\nyes\nno\nY\nyes\nTRUE\nno\nN\n0\n")
    assert contents(source)["a"] == ["yes", "no", "yes", "yes", "yes", "no", "no", "no"]


def test_a_workbook_that_lists_no_sheet_is_refused(tmp_path):
    pl.DataFrame({"a": [1], "b": [2]}).write_excel(tmp_path / "whole.xlsx")
    with zipfile.ZipFile(tmp_path / "whole.xlsx") as whole, zipfile.ZipFile(tmp_path / "bare.xlsx", "w") as bare:
        for name in whole.namelist():
            bare.writestr(name, re.sub(rb"<sheet [^>]*>", b"", whole.read(name)))
    with pytest.raises(InputError, match="lists no sheet"):
        open_table(tmp_path / "bare.xlsx", ReadOptions())


@pytest.mark.parametrize("n_members", [1, 100])  # bgzip writes many.
def test_the_rows_of_a_gzipped_file_are_estimated(n_members, tmp_path):
    numbers = np.random.default_rng(0).integers(10**8, 10**9, (n_members, 500_000 // n_members))
    members = ["a,b\n", *("".join(f"{number},1\n" for number in part) for part in numbers)]
    (tmp_path / "data.csv.gz").write_bytes(b"".join(gzip.compress(text.encode(), 1) for text in members))
    file = delimited.DelimitedFile(tmp_path / "data.csv.gz", "data", ReadOptions())
    assert file.estimated_rows() == pytest.approx(500_000, rel=0.1)


TEXT = st.text(st.sampled_from([*'ab ,;\t|"#\n', "é"]), max_size=12)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    st.lists(TEXT, min_size=4, max_size=30),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\r\n", "\n"]),
    st.integers(0, 2),
    st.sampled_from([20, 100, 10_000]),
)
def test_any_rfc_4180_file_is_read(saved, monkeypatch, remarks, quoting, end, position, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    monkeypatch.setattr(delimited, "_FOOTER_CHARACTERS", 10)
    rows, text = [["x", "k"], *([row / 4, row] for row in range(len(remarks)))], io.StringIO()
    for row, remark in zip(rows, ["remark", *remarks], strict=True):
        row.insert(position, remark)
    csv.writer(text, quoting=quoting, lineterminator=end).writerows(rows)
    table = saved(text.getvalue()).read(["x", "k", "remark"], {"remark": "text"})
    assert cells(table.columns["x"]) == [row / 4 for row in range(len(remarks))]
    assert cells(table.columns["k"]) == list(range(len(remarks)))
    assert [(cell or "").strip() for cell in cells(table.columns["remark"])] == [cell.strip() for cell in remarks]


@pytest.mark.parametrize("row", [1, 300])
@pytest.mark.parametrize("remark", ["w" * 200_000, "a; b\n" * 50_000], ids=["long", "many lines"])
def test_a_very_long_cell_is_read(saved, remark, row):
    limit, lines = csv.field_size_limit(), [f'{at},"{remark * (at == row)}"\n' for at in range(400)]
    assert cells(saved("x,remark\n" + "".join(lines)).read(["x"]).columns["x"]) == list(range(400))
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("header", ['"x","g"', "x,g"])
def test_row_names_without_a_heading_are_left_out(saved, header):
    source = saved(f'{header}\n"1",0.5,a\n"2",1.5,\n"3",2,b\n')
    assert contents(source) == {"x": [0.5, 1.5, 2], "g": ["a", None, "b"]}


ODD_CELLS = [
    *["", "NA", "NAN", "N", "-", "-NA", "007", "-0", "1e5", "1E-3", "1e", "1e400", "5.", ".5", "+5", " 5", "5 "],
    *['"5"', '""', '"a,b"', '"a""b"', 'a"b', '"a" ', '"a\nb"', '"', "1,5", "12%", "0.12345678901234567", "é"],
    *["a\rb", "\n", "\n,,\n", "\n , , , \n", "\nx,k,g,z\n", "\n# remark\n", "Total", "A", "9007199254740993"],
]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("names", ["xkgz", "xk", "g"])
@pytest.mark.parametrize("cell", ODD_CELLS)
def test_polars_reads_an_odd_cell_as_the_csv_module_does(saved, cell, names, monkeypatch):
    def outcome(text):
        try:
            table = saved(text).read(list(names))
        except InputError as error:
            return str(error)
        return [cells(column) for column in table.columns.values()], list(table.row_numbers), table.notes

    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 20)
    for row, column in (150, 0), (150, 1), (150, 2), (150, 3), (299, 0):
        rows = [[f"{row / 8 - 9}", f"{row}", "abc"[row % 3], "0.5"] for row in range(300)]
        rows[row][column] = cell
        text = "\r\n".join(["x,k,g,z", *map(",".join, rows), ""])
        quickly = outcome(text)
        with monkeypatch.context() as without_polars:
            without_polars.setattr(delimited, "from_lines", lambda *_: None)
            assert quickly == outcome(text)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_floats_of_full_precision_are_exact_and_need_no_slow_reader(saved, end, monkeypatch):
    values = np.random.default_rng(0).standard_normal((300, 2)) * 10.0 ** np.arange(-150, 150)[:, None]
    source = saved(pd.DataFrame(values, columns=["a", "b"]).to_csv(index=False, lineterminator=end))
    monkeypatch.delattr(delimited, "from_rows")
    assert contents(source) == {"a": values[:, 0].tolist(), "b": values[:, 1].tolist()}
