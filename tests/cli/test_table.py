import io
import json
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest

import logitkit as lk

DATA, FORMULA = "penguins.csv", "sex ~ species * bill_length_mm + body_mass_g"


@pytest.mark.parametrize(
    ("flags", "method", "options"),
    [
        ("describe --digits 1", "describe", {"digits": 1}),
        (
            "odds-ratios --by species --per bill_length_mm=5",
            "odds_ratios",
            {"by": "species", "per": {"bill_length_mm": 5}},
        ),
        (
            "curve --column body_mass_g --against 4000 --at body_mass_g=3500,4500",
            "odds_ratio_curve",
            {"column": "body_mass_g", "reference": 4000, "at": [3500, 4500]},
        ),
        ("margins --column species --level 0.9", "margins", {"column": "species", "level": 0.9}),
        ("effects --scale ratio", "marginal_effects", {"scale": "ratio"}),
        (
            "margins --column species --by island --among body_mass_g>3500",
            "margins",
            {"column": "species", "by": "island", "among": "body_mass_g > 3500"},
        ),
        ("effects --by island", "marginal_effects", {"by": "island"}),
        ("tests", "term_tests", {}),
        ("goodness", "goodness_of_fit", {}),
        ("validate --bootstrap 3 --seed 1", "validate", {"bootstrap": 3, "seed": 1}),
    ],
)
def test_each_table_is_the_librarys(run, flags, method, options):
    kind, *flags = flags.split()
    wanted = pd.DataFrame(getattr(lk.fit(FORMULA, DATA), method)(**options)).select_dtypes("number")
    printed = run("table", kind, DATA, FORMULA, *flags, "--format", "csv").stdout
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(printed)).select_dtypes("number").iloc[:, -wanted.shape[1] :], wanted
    )
    assert len(json.loads(run("table", kind, DATA, FORMULA, *flags, "--format", "json").stdout)) == len(wanted)


def test_a_saved_model_gives_a_word_table_and_a_mixed_one_its_groups(run):
    run("table", "odds-ratios", "model.json", "--label", "body_mass_g=Mass, in grams", "-o", "table.docx")
    assert docx.Document("table.docx").tables[0].rows[-1].cells[0].text == "Mass, in grams"
    assert "Gentoo" in run("table", "groups", DATA, "sex ~ body_mass_g + (1 | species)", "--column", "species").stdout


def test_an_interaction_is_written_for_word(run):
    rows = pd.read_csv(DATA).assign(heavy=lambda rows: rows.body_mass_g > 4000, far=lambda rows: rows.island == "Dream")
    rows.to_csv("flags.csv", index=False)
    run("table", "interaction", "flags.csv", "sex ~ heavy + far", "--column", "heavy", "--with", "far", "-o", "t.docx")
    name, estimate, *_ = (cell.text for cell in docx.Document("t.docx").tables[0].rows[-1].cells)
    wanted = lk.fit("sex ~ heavy + far", "flags.csv").interaction("heavy", "far").loc["reri", "estimate"]
    assert (name, float(estimate.replace("−", "-"))) == ("Relative excess risk (RERI)", pytest.approx(wanted, rel=0.01))


def test_saved_fits_are_pooled(run, model):
    printed = json.loads(run("pool", "model.json", "model.json", "--save", "pooled.json", "--format", "json").stdout)
    assert printed["fmi"] == lk.load("pooled.json").fmi.to_dict() == lk.pool([model, model]).fmi.to_dict()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("tests", DATA, FORMULA, "--by", "species"), "--by does not apply to tests"),
        (("margins", DATA, FORMULA), "margins needs --column"),
        (("interaction", DATA, FORMULA, "--column", "species"), "interaction needs --with"),
        (("tests", "model.json", "--cov", "HC1"), "--cov needs a FORMULA"),
        (("tests", DATA, FORMULA, "-o", "table.pdf"), "must end in one of"),
        (("odds-ratios", "model.json", "--per", "body_mass_g=much"), "takes a number"),
    ],
)
def test_a_mistake_is_named(run, arguments, said):
    assert said in run("table", *arguments, status=2).stderr


def test_the_commands_report_advises_flags(run):
    run("fit", DATA, "I(body_mass_g > 4000) ~ body_mass_g", "--report", "report.html")
    page = Path("report.html").read_text("utf-8")
    assert "--method firth" in page
    assert "method=" not in page


def test_imputed_tables_are_pooled_for_validate_and_compare(run):
    penguins, files = pd.read_csv(DATA).dropna(), [f"imputed-{k}.csv" for k in range(3)]
    for k, name in enumerate(files):
        penguins.assign(body_mass_g=penguins.body_mass_g.mask(penguins.index % 9 == 0, 3500 + 400 * k)).to_csv(name)
    large, small = (lk.pool(lk.fit(text, name) for name in files) for text in (FORMULA, "sex ~ species"))

    def printed(kind, *flags):
        return json.loads(run("table", kind, "imputed-*.csv", FORMULA, "--imputed", "--format", "json", *flags).stdout)

    assert [row["value"] for row in printed("compare", "--with", "sex ~ species")] == lk.compare(large, small).tolist()
    assert [row["corrected"] for row in printed("validate", "--bootstrap", "2")] == large.validate(2).corrected.tolist()
    assert "matches 1" in run("table", "tests", DATA, FORMULA, "--imputed", status=2).stderr
    assert "needs a FORMULA" in run("table", "compare", "model.json", "--with", FORMULA, status=2).stderr


def test_the_covariance_of_margins_is_a_table_too(run):
    printed = run("table", "margins", DATA, FORMULA, "--column", "species", "--covariance", "--format", "csv").stdout
    wanted = lk.fit(FORMULA, DATA).margins("species").covariance
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed), index_col=0), wanted)
