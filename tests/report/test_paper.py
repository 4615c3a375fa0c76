import docx
import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from tests.deploy.models import HOSTILE, rows


@pytest.fixture(scope="module")
def model():
    return lk.fit("y ~ g + flag + x + ns(z, df=2)", rows())


def lines(table):
    return [" ".join(line.split()) for line in str(table).splitlines()]


def test_labels_and_digits(model):
    labels = {"g": "Group", ("g", "p"): "Placebo", "flag": {True: "On"}, "g[T.q]": "Quinine", "z": "Dose", "y": "Cure"}
    shown = lines(model.odds_ratios(labels=labels, digits=1))
    assert [line.split()[0] for line in shown[3:12]] == [
        "Group",
        "Placebo",
        "Quinine",
        "r",
        "flag",
        "False",
        "On",
        "x",
        "Dose",
    ]
    assert shown[0] == "Odds of Cure = yes"
    assert shown[10].startswith(f"x {np.exp(model.coef['x']):.1f} ")


@pytest.mark.parametrize(
    "select",
    [
        lambda table: table.loc[["flag[False]", "flag[T.True]", "x"]],
        lambda table: table.iloc[3:6],
        lambda table: table.drop(["g[p]", "g[T.q]", "g[T.r]"]).head(3),
        lambda table: table[table.index.str.match("flag|x")],
    ],
)
def test_selected_rows_keep_their_formatting(model, select):
    whole = lines(model.odds_ratios())
    assert lines(select(model.odds_ratios()))[3:] == whole[7:11] + whole[12:]


def test_renamed_rows_keep_their_formatting_even_where_references_are_equal():
    table = lk.fit("k ~ g + flag + x", rows(), family="ordinal").odds_ratios()
    renamed = table.rename(index={"flag[False]": "Off", "x": "Dose"}).iloc[3:]
    assert lines(renamed)[3:7] == ["flag", "Off reference", lines(table)[9], "Dose" + lines(table)[10][1:]]


def test_a_word_document_has_real_cells_and_its_notes(model, tmp_path):
    table = model.odds_ratios(crude=True, labels={"x": f"={HOSTILE}\x02"})
    table.to_docx(tmp_path / "table.docx")
    document = docx.Document(tmp_path / "table.docx")
    cells = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert cells[0][:3] == ["", "Events/total", "Crude odds ratio"]
    assert cells[8][0] == f"={HOSTILE}\\x02"
    assert cells[8][5] == f"{np.exp(model.coef['x']):.2f}"
    assert document.paragraphs[1].text.startswith("Rows: 240 used")
    assert "'=" in table.to_csv()


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_first_table_has_each_columns_figures_by_outcome(weights):
    table = lk.fit("y ~ g + x", rows(), weights=weights).describe()
    repeated = rows().loc[rows().index.repeat(rows().w if weights else 1)]
    for label, own in [("all", repeated), *repeated.groupby("y")]:
        wanted = own.x.describe()[["count", "mean", "std", "50%", "25%", "75%"]]
        np.testing.assert_allclose(table[label].loc["x"].dropna(), wanted)
        np.testing.assert_allclose(table[label].loc["g[q]"].dropna(), [sum(own.g == "q"), 100 * np.mean(own.g == "q")])
    assert f"{repeated.x.mean():.2f} ({repeated.x.std():.2f})" in str(table)
    assert type(table["all"]) is pd.DataFrame


def test_with_sampling_weights_its_counts_are_of_rows():
    table = lk.fit("y ~ g", rows(), weights="w", weight_kind="sampling").describe()["all"]
    share = np.average(rows().g == "q", weights=rows().w)
    assert tuple(table.loc["g[q]"].dropna()) == pytest.approx((sum(rows().g == "q"), 100 * share))
