import csv
import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import logitkit as lk
from logitkit.data.files import delimited

HEADER = "id,species,bill_length_mm,body_mass_g\n"
PREDICT = "predict", "model.json"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_every_row_is_scored_in_order_to_the_same_bits(run, model, name, monkeypatch):
    expected = model.predict_proba("penguins.csv").to_numpy()
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    result = run(*PREDICT, "penguins.csv", "--keep", "island", "-o", name)
    scores = pl.read_parquet(name) if "parquet" in name else pl.read_csv(name, separator=",\t"["tsv" in name])
    assert scores.columns == ["island", "prediction", "p_female", "p_male"]
    np.testing.assert_array_equal(scores["p_female", "p_male"].to_numpy(), expected)
    assert scores["island"].equals(pl.read_csv("penguins.csv")["island"])
    assert result.stderr.count("No prediction for 2 of 344 rows") == 1


def test_the_threshold_decides_the_label(run):
    for row in rows_of(run(*PREDICT, "penguins.csv", "--threshold", "0.9").stdout):
        assert row["prediction"] == (row["p_male"] and ["female", "male"][float(row["p_male"]) >= 0.9])


def test_kept_cells_are_spelled_as_given_and_never_become_formulas(run):
    ids = ["007", "12345678901234567890", "-5", "NA", "名", "=1+1", "+a", "-a", "@a"]
    text = "=" + HEADER + "".join(f"{id},adelie,40.10,3700\n" for id in ids)
    rows = rows_of(run(*PREDICT, "-", "--keep-all", stdin=text).stdout)
    assert [row["'=id"] for row in rows] == [*ids[:5], *(f"'{id}" for id in ids[5:])]
    assert (rows[0]["species"], rows[0]["bill_length_mm"]) == ("adelie", "40.10")


def test_far_out_values_of_all_batches_are_counted_in_one_warning(run, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    warned = run(*PREDICT, "-", stdin=HEADER + "1,Adelie,400,3700\n" * 900).stderr
    assert warned.count("Warning") == 1
    assert "900" in warned


def test_a_late_unseen_level_leaves_the_old_output_whole(run, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1000)
    text = HEADER + "1,Adelie,40,3700\n" * 900 + "2,Emperor,40,3700\n"
    Path("out.csv").write_text("old")
    assert '"Emperor" at line 902' in run(*PREDICT, "-", "-o", "out.csv", stdin=text, status=2).stderr
    assert Path("out.csv").read_text() == "old"
    first, *_, last = rows_of(run(*PREDICT, "-", "--unseen", "reference", stdin=text).stdout)
    assert last == first
    assert rows_of(run(*PREDICT, "-", "--unseen", "nan", stdin=text).stdout)[-1]["p_male"] == ""


def test_no_rows_give_the_header_alone(run):
    assert run(*PREDICT, "-", "--keep", "id", stdin=HEADER).stdout == "id,prediction,p_female,p_male\n"


def test_the_events_probability_comes_last(run):
    lk.fit("sex ~ body_mass_g", "penguins.csv", event="female").save("model.json")
    assert run(*PREDICT, "penguins.csv").stdout.startswith("prediction,p_male,p_female\n")


def test_a_model_without_inputs_still_scores_each_row(run):
    lk.fit("species ~ 1", "penguins.csv").save("model.json")
    rows = rows_of(run(*PREDICT, "penguins.csv").stdout)
    assert [row["prediction"] for row in rows] == ["Adelie"] * 344
    assert float(rows[0]["p_Gentoo"]) == pytest.approx(124 / 344)


def test_evaluate_gives_the_same_figures_in_each_format(run, model):
    expected = model.evaluate("penguins.csv", threshold=0.3, costs=(1, 5))
    command = "evaluate", "model.json", "penguins.csv", "--threshold", "0.3", "--costs", "1,5", "--format"
    assert json.loads(run(*command, "json").stdout) == expected.to_dict()
    assert {"figure": "auc", "value": repr(expected.auc)} in rows_of(run(*command, "csv").stdout)
    for style in "text", "markdown", "latex":
        assert f"{expected.auc:.3f}"[:-1] in run(*command, style).stdout


def test_export_writes_what_the_library_gives(run, model):
    printed = run("export", "model.json", "--to", "sql", "--dialect", "duckdb", "--table", "birds").stdout
    assert printed.strip() == model.to_sql("duckdb", "birds").strip()
    run("export", "model.json", "--to", "onnx", "-o", "model.onnx")
    assert Path("model.onnx").read_bytes() == model.to_onnx().SerializeToString()


@pytest.mark.parametrize("judging", [(), ("--cv", "2")])
def test_scoring_keeps_the_fits_spellings_of_missing(run, judging):
    run("fit", "penguins.csv", "sex ~ body_mass_g", "--na-values", "-999", "--save", "model.json", *judging)
    rows = rows_of(run(*PREDICT, "-", stdin="body_mass_g\n-999\n4000\n").stdout)
    assert [bool(row["p_male"]) for row in rows] == [False, True]


def test_a_file_saved_another_way_scores_the_same_and_says_what_was_done(run, model):
    header, rows = Path("penguins.csv").read_text().replace(",", ";").replace(".", ",").split("\n", 1)
    Path("other.csv").write_text(f"Export\n\n{header.upper()}\n;;mm;mm;mm;g;;\n{rows}")
    scored, judged = run(*PREDICT, "other.csv"), run("evaluate", "model.json", "other.csv")
    assert scored.stdout == run(*PREDICT, "penguins.csv").stdout
    assert f"{model.evaluate('penguins.csv').auc:.4f}" in judged.stdout
    for said in scored.stderr, judged.stdout:
        assert "looks like units" in said
        assert "Took the column" in said
