"""Every row of data is read once, in its own columns, and no other row is."""

import csv
import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.data.files import delimited
from logitkit.data.reading import open_table
from logitkit.runtime.errors import InputError
from tests.data.test_files import cells, contents

HEADER = "name,x,y,note"
N_ROWS = 300
X = np.random.default_rng(0).integers(1, 400, N_ROWS) / 4
Y = np.random.default_rng(1).integers(0, 2, N_ROWS)
ROWS = [f"P{at},{x},{y},ok" for at, (x, y) in enumerate(zip(X, Y, strict=True))]


def text(rows=ROWS, header=HEADER):
    return "\n".join([header, *rows, ""])


def changed(changes):
    return [changes.get(at, "{}").format(row, *row.split(",")) for at, row in enumerate(ROWS)]


def total(label, rows=slice(None)):
    return f"{label},{X[rows].sum()},{Y[rows].sum()},"


def with_subtotals(label, size=60):
    starts = range(0, N_ROWS, size)
    return [row for at in starts for row in (*ROWS[at : at + size], total(label.format(at), slice(at, at + size)))]


def xs(source):
    return cells(source.read(["x"]).columns["x"])


@pytest.fixture(params=["whole", "in blocks"])
def any_blocks(request):
    if request.param == "in blocks":
        request.getfixturevalue("small_blocks")


NOT_DATA = {
    "total": [*ROWS, total("Total")],
    "total without a label": [*ROWS, total("")],
    "total under any name": [*ROWS, total("Combined")],
    "total in any language": [*ROWS, total("Итого"), "Source: the clinic"],
    "mean of all": [*ROWS, f"Overall,{X.mean():.1f},{Y.mean():.2f},"],
    "rule under the header": ["----,-,-,----", *ROWS],
    "address of the source": [*ROWS, "https://example.org/data"],
    "margin": [*ROWS, total("All")],
    "total above": [total("Total"), *ROWS],
    "total of one column": [*ROWS, f"TOTAL:,,{Y.sum()},"],
    "total and a source": [*ROWS, total("Total (all sites)"), "", "Source: the clinic"],
    "total set apart": [*ROWS, ",,,", "Total,1,2,"],
    "total and mean": [*ROWS, total("Sum"), f"Mean,{X.mean():.2f},{Y.mean():.2f},", "SD,28.1,0.5,"],
    "mean": [*ROWS, f"Average,{X.mean():.1f},{Y.mean():.2f},"],
    "subtotals": with_subtotals("Total"),
    "subtotals and their total": [*with_subtotals("Subtotal"), total("Total")],
    "Excel's subtotals": [*with_subtotals("Site {} Total"), total("Grand Total")],
    "totals by group": [*ROWS, total("Total", Y == 0), total("Total", Y == 1)],
    "remark": [*ROWS, "Jane Roe withdrew after her diagnosis,,,"],
    "remark with commas": [*ROWS, "Source: the clinic, its registry, and the census, 2024"],
    "label and value": [*ROWS, "Exported:,2024-03-01,,"],
    "rule": [*ROWS, "-----"],
    "count": [*ROWS, "(300 rows)"],
    "comments": [*ROWS[:250], "# checked, by hand", "#checked", "# checked,,,", *ROWS[250:]],
}


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("way", NOT_DATA)
def test_totals_and_remarks_are_left_out(saved, way):
    source = saved(text(NOT_DATA[way]))
    assert xs(source) == X.tolist()
    assert [x for batch in source.batches(["x"], rows=70) for x in cells(batch.columns["x"])] == X.tolist()
    assert len(source.read(["name"]).columns["name"].levels) == N_ROWS
    assert xs(pickle.loads(pickle.dumps(source.by_file()[0]))) == X.tolist()  # As a worker of Dask gets it.


DATA = {
    "a firm": changed({299: "Total Energies,{2},{3},ok"}),
    "a firm in the middle": changed({150: "Total,{2},{3},ok"}),
    "a kind of operation": changed(dict.fromkeys(range(2, N_ROWS, 3), "Total,{2},{3},ok")),
    "a last row without a name": changed({299: ",{2},{3},ok"}),
    "a name that is a statistic": [*ROWS[:-1], "", changed({299: "Max,{2},{3},ok"})[-1]],
    "a title with a colon, padded": [row.replace(",", ", ") for row in changed({299: "Alien: Covenant,{2},{3},ok"})],
    "heights": changed(dict.fromkeys(range(N_ROWS), "{1},{2},{3},5'11\"")),
    "stray quotes around a note left off": changed({9: '{1},{2},{3},"see', 10: "{1},{2},{3}", 11: '{1},{2},{3},11"'}),
    "a rating": changed({299: "Average,{2},{3},ok"}),
    "a title with a colon": changed({299: "Alien: Covenant,{2},{3},ok"}),
    "a last row typed with spaces": changed({299: "{1}, {2}, {3}, ok"}),
    "orders": [f"#{1000 + at},{X[at]},{Y[at]}" + ",gift" * (at % 3 == 1) for at in range(N_ROWS)],
    "orders with a space": [f"# {1000 + at},{X[at]},{Y[at]}" + ",gift" * (at % 3 > 0) for at in range(N_ROWS)],
    "a note left off": changed({250: "{1},{2},{3}"}),
    "a separator added": changed({250: "{0},"}),
    "two stray quotes": changed({10: '{1},{2},{3},"see chart', 260: '{1},{2},{3},5 ft 11"'}),
    "stray quotes side by side": changed({10: '{1},{2},{3},"', 11: '{1},{2},{3},"'}),
    "stray quotes in front": changed({0: '"{0}', 40: '{1}",{2},{3},ok'}),
    "a stray quote before a proper one": changed({10: '{1},{2},{3},"see', 20: '{1},{2},{3},"a, b"'}),
    "stray quotes among notes left off": changed(
        dict.fromkeys(range(2, 299), "{1},{2},{3}") | {10: '{1},{2},{3},"see', 260: '{1},{2},{3},11"'}
    ),
    "one stray quote": changed({220: '{1},{2},{3},"see chart'}),
    "an address": changed({10: '{1},{2},{3},"Flat 2\n12, High Street, Leeds, UK"'}),
}


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("way", DATA)
def test_rows_that_only_resemble_something_else_are_data(saved, way):
    assert xs(saved(text(DATA[way]))) == X.tolist()


@pytest.mark.parametrize("way", ["total and a source", "Excel's subtotals", "remark", "a firm", "a kind of operation"])
def test_a_workbook_has_the_same_rows(tmp_path, way):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([HEADER, *(NOT_DATA | DATA)[way]]):
            sheet.write_row(at, 0, row.split(","))
    assert xs(open_table(tmp_path / "book.xlsx")) == X.tolist()


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("rows", "message", "option", "n_rows"),
    [
        (changed({250: "{1},{3},ok"}), "Line 252 .* 3 cells.*--fill", {"fill": True}, 300),
        (changed({250: "{1},{3},"}), "Line 252 .* 3 cells", {"fill": True}, 300),
        (changed({299: "{1},4"}), "Line 301 .*cut short.*--footer-rows 1", {"footer_rows": 1}, 299),
        (changed({299: "{1},{2},{3}"}), "Line 301 .*cut short", {"fill": True}, 300),
        ([*ROWS, "Total,0.5,0.5,"], 'Line 302 .*"Total".*--footer-rows 1', {"footer_rows": 1}, 300),
        ([*ROWS, total("Total", slice(9, None))], "Line 302 .*--footer-rows 0", {"footer_rows": 0}, 301),
        ([*ROWS, total("Total north", slice(9, None))], "Line 302", {"footer_rows": 1}, 300),
        ([*ROWS, "Median,50,1,"], 'Line 302 .*"Median"', {"footer_rows": 1}, 300),
        (with_subtotals("Total")[:-1], 'Line 62 .*"Total"', {"footer_rows": 0}, 304),
    ],
)
def test_a_doubtful_row_is_refused_until_an_option_settles_it(saved, rows, message, option, n_rows):
    with pytest.raises(InputError, match=message):
        xs(saved(text(rows)))
    assert len(xs(saved(text(rows), **option))) == n_rows


@pytest.mark.parametrize(
    "content",
    [
        "a,b,c,\n1,2,3,\n4,6,\n7,8,9,\n",
        "a,b,c\n1,2,3,\n4,6,\n7,8,9,\n",
        "a,b,c\nx,2,\nRoe,Jane,5,\ny,8,9\n",
        "a,b\n7,5,1\n2,5,0\n4,0,1\n",
    ],
    ids=["lost before a last separator", "lost before an extra separator", "pushed right", "decimal commas"],
)
def test_a_row_whose_cells_may_have_moved_is_refused(saved, content):
    with pytest.raises(InputError, match=r"Line [23] .* cells"):
        contents(saved(content))


@pytest.mark.parametrize("labels", [["1", "2", "3", "4"], ["ham", "spam", "ham", "ham"]])
def test_quotes_that_could_be_stray_or_not_are_refused(saved, labels):
    content = 'a,b\n{3},w\n{0},"x\n{1},y\n{2},z"\n{1},v\n'.format(*labels)
    with pytest.raises(InputError, match=r"opens in line 3 .* closes in line 5.*--no-multiline"):
        contents(saved(content))
    assert contents(saved(content, multiline=False))["b"] == ["w", '"x', "y", 'z"', "v"]
    assert len(contents(saved(content, multiline=True))["b"]) == 3


def test_prose_of_several_lines_is_one_cell(saved):
    reviews = ["Good.\nCheap, too", "Top 3:\n1, price\n2, size", "It cost\n2,000 dollars", "Fine\n\nReally"]
    content = io.StringIO()
    csv.writer(content).writerows([("x", "review"), *enumerate(reviews)])
    assert xs(saved(content.getvalue())) == [0, 1, 2, 3]


@pytest.mark.usefixtures("small_blocks")
def test_late_subtotals_are_found_or_else_refused(saved, monkeypatch):
    monkeypatch.setattr(delimited, "_SEARCHED_BYTES", 500)
    content = text(with_subtotals("Total", 150))
    assert xs(saved(content)) == xs(saved(gzip.compress(content.encode()))) == X.tolist()
    with pytest.raises(InputError, match=r"subtotals .* from line 152"):
        xs(saved(gzip.compress(content.replace("Total", "Summe").encode())))


@pytest.mark.parametrize("ids", [[*range(N_ROWS), ""], [*range(N_ROWS), sum(range(N_ROWS))]], ids=["none", "summed"])
def test_a_total_is_found_in_a_table_of_numbers(saved, ids):
    rows = [f"{id_},{x},{y}" for id_, x, y in zip(ids, [*X, X.sum()], [*Y, Y.sum()], strict=True)]
    assert xs(saved(text(rows, "id,x,y"))) == X.tolist()


def test_a_last_row_that_is_only_the_largest_is_data(saved):
    assert xs(saved("site,x,n\na,10,2\nb,10,3\nc,20,5\n")) == [10, 10, 20]
    assert xs(saved(text([*ROWS, f"China,{X.sum() + 1},{Y.sum()},"]))) == [*X, X.sum() + 1]


def test_a_proper_cell_of_several_lines_does_not_excuse_stray_quotes(saved):
    notes = {1: '"a\nb"', 3: '"see', 20: '11"'}
    with pytest.raises(InputError, match=r"opens in line 6 .* closes in line 23"):
        xs(saved(text([f"{x},{notes.get(at, 'ok')}" for at, x in enumerate(X)], "x,note")))


def test_a_last_name_with_a_colon_is_data_where_spaces_separate_the_cells(saved):
    assert xs(saved('film x y\nUp 1 0\nCars 2 1\nCoco 3 1\n"Alien: Covenant" 4 0\n')) == [1, 2, 3, 4]


@pytest.mark.parametrize("above", ["", "Trial results\n", "The trial results\n\n", "Results of the new trial\n"])
@pytest.mark.parametrize("below", ["", "\nSource: the clinic\n"])
def test_a_table_of_words_separated_by_spaces_may_have_a_title(saved, above, below):
    found = contents(saved(above + "ill sex site\n" + "yes m north\nno f south\n" * 10 + below))
    assert found == {"ill": ["yes", "no"] * 10, "sex": ["m", "f"] * 10, "site": ["north", "south"] * 10}


@pytest.mark.parametrize(
    "content",
    [
        "| x | y |\n|---|---|\n| 1 | 0 |\n| 2 | 1 |\n",
        " x | y\n---+---\n 1 | 0\n 2 | 1\n(2 rows)\n",
        "Table 3: doses, as sent\nx,y\n1,0\n2,1\n",
        "Doses\n\nx\n1\n2\n",
    ],
    ids=["Markdown", "psql", "title as wide as the table", "one column"],
)
def test_a_printed_table_is_read(saved, content):
    assert xs(saved(content)) == [1, 2]


@pytest.mark.parametrize("first", ["P0,pending,pending,ok2", "P0,refused,unknown,", ",low,,"])
def test_a_first_row_with_words_for_its_numbers_is_not_taken_for_units(saved, first):
    source = saved(text([first, *ROWS[1:]]), na_values=["low", "refused"] * ("pending" not in first))
    assert source.read(["name"]).n_rows == N_ROWS


@pytest.mark.parametrize(
    "above",
    [
        "free throws at the spring camp\nfar (0 or 1), throws, hits\n",
        "Free throw data\n",
        "Spring camp data\nTrial 7 results\n\n",
        "# from the coach\n",
    ],
)
@pytest.mark.parametrize("below", ["", "\nSource: the coach\n", "Counted by the coach himself\n"])
def test_a_table_separated_by_spaces_may_have_titles_and_remarks(saved, above, below):
    rows = "".join(f"{at % 2}  20 {at}\n" for at in range(8))
    assert contents(saved(f"{above}far n hits\n{rows}{below}")) == {
        "far": [0, 1] * 4,
        "n": [20] * 8,
        "hits": [*range(8)],
    }


@pytest.mark.parametrize("title", ["Trial 7,draft", "Doses, ages, outcomes, and notes, by patient"])
def test_a_title_with_separators_is_no_header(saved, title):
    assert contents(saved(f"{title}\nid,a,b\nP1,1,2\nP2,3,4\nP3,5,6\n")) == {
        "id": ["P1", "P2", "P3"],
        "a": [1, 3, 5],
        "b": [2, 4, 6],
    }


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("names", [["3", "8", "9"], ["Fiat", "Audi", "Seat"]])
def test_row_names_are_found_under_a_title_and_over_a_remark(saved, separator, names):
    rows = [["x", "y"], *([name, str(at), "1"] for at, name in enumerate(names))]
    content = "Cars\n" + "".join(separator.join(row) + "\n" for row in rows) + "\nSource: a magazine\n"
    assert contents(saved(content)) == {"x": [0, 1, 2], "y": [1, 1, 1]}


@pytest.fixture(scope="module")
def model():
    return lk.fit("y ~ x", {"x": X, "y": Y})


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(("columns", "suffix"), [(["x", "y"], "csv"), (["x"], "csv"), (["x", "y"], "xlsx")])
def test_predictions_line_up_with_rows_that_miss_every_value(model, tmp_path, columns, suffix):
    frame = pd.DataFrame({"x": X, "y": Y})[columns].astype(float)
    frame.iloc[[0, 7, 8, *range(100, 290), *[299] * (len(columns) == 1)]] = np.nan
    path = tmp_path / f"new.{suffix}"
    frame.to_csv(path, index=False) if suffix == "csv" else frame.to_excel(path, index=False)
    model.save(tmp_path / "model.json")
    printed = CliRunner().invoke(commands, ["predict", str(tmp_path / "model.json"), str(path), "--keep-all"]).stdout
    np.testing.assert_allclose(model.predict_proba(path)[1], model.predict_proba(frame)[1])
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed)).p_1, model.predict_proba(frame)[1])


@pytest.mark.usefixtures("small_blocks")
def test_empty_rows_below_the_data_get_no_prediction(model, tmp_path):
    (tmp_path / "new.csv").write_text(text([*ROWS, *[",,,"] * 1000, "Source: the clinic,,,"]))
    with pytest.warns(UserWarning, match="footer, from line 1302"):
        assert len(model.predict_proba(tmp_path / "new.csv")) == N_ROWS


@pytest.mark.parametrize("memory_limit", [None, 1000])
def test_what_is_left_out_changes_no_fit_and_is_not_saved(model, tmp_path, memory_limit):
    rows = [
        "Roe,(mg),(0/1),",
        *with_subtotals("Roe {} Total"),
        ",,,",
        "# Roe",
        "Jane Roe withdrew after her diagnosis,,,",
    ]
    (path := tmp_path / "data.csv").write_text("Roe's trial\n" + text(rows))
    fitted = lk.fit("y ~ x", path, memory_limit=memory_limit)
    np.testing.assert_allclose(fitted.coef, model.coef, rtol=1e-6)
    fitted.save(tmp_path / "model.json")
    assert "Skipped the footer, from line 310." in str(fitted)
    assert b"Roe" not in (tmp_path / "model.json").read_bytes() + pickle.dumps(fitted)
