"""However a label is spelled, an export gives it Python's score or none, and never another level's."""

import pickle
import sqlite3
import unicodedata
from contextlib import closing

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pyreadstat
import pytest
import sqlglot

import logitkit as lk
from logitkit.data.cells.spellings import tidy
from logitkit.deploy.spellings import UNTIDY
from tests.deploy.models import quiet

LEVELS = {
    "words": ["placebo", "Low dose", "École", "Acme Inc."],
    "codes": ["mW", "kW", "aB3x", "(a|b)*"],
    "answers": ["yes", "no"],
    "numerals": ["7", "2.5", "none"],
    "days": ["2024-01-01", "2024-02-01 09:30:00", "never"],
}
USES = {
    "test": ('y ~ I(v == "{}")', "nan"),
    "reference": ("y ~ C(v)", "reference"),
    "unscored": ("y ~ C(v)", "nan"),
    "group": ("y ~ (1 | v)", "nan"),
}
NEW = ["other", "McDonald", "Other Ltd.", "北京", "8", "2025-01-01"]


def variants(text):
    cased = [text.lower(), text.upper(), text.title(), text.swapcase(), text[:-1] + text[-1].upper()]
    padded = [f"{own}{pad}" for own in (text, text.upper()) for pad in (" ", "\t", "\n", "\xa0", "\u200b", ".")]
    wide = "".join(chr(ord(c) + 0xFEE0) if c.isascii() and c.isalnum() else c for c in text)
    inside = [text.replace(" ", "  "), text.replace(" ", "\xa0"), unicodedata.normalize("NFD", text), text.rstrip(".")]
    as_value = [f"+{text}", f"{text}.0", f"{text}0", f"{text}e0", f"{text} 00:00", text.removesuffix(":00")]
    return [*cased, *padded, f" {text}", f'="{text}"', wide, *inside, *as_value]


def in_onnx(model, cells, unseen):
    session = onnxruntime.InferenceSession(model.to_onnx(unseen=unseen).SerializeToString())
    return session.run(None, {"v": np.array(cells, object)})[0][:, 1]


FITS = [
    *((kind, use, {}) for kind in LEVELS for use in USES if (kind, use) != ("days", "test")),
    *((kind, "reference", {"exact_labels": exact}) for kind in ("words", "codes") for exact in (True, False)),
    *((kind, use, {"missing": "level"}) for kind in ("words", "codes") for use in ("reference", "unscored")),
]


@pytest.mark.parametrize(("kind", "use", "options"), FITS, ids=str)
def test_a_spelling_has_pythons_score_or_none(kind, options, use, engines):
    levels, (formula, unseen) = LEVELS[kind], USES[use]
    y = np.concatenate([np.arange(20) < events for events in (17, 3, 12, 7)[: len(levels)]])
    table = {"y": y.astype(int), "v": np.repeat(levels, 20)}
    if "missing" in options:
        table["v"] = np.where(np.arange(len(y)) % 5, table["v"], "refused")
    model = quiet(lk.fit, formula.format(levels[0]), table, na_values=["refused", "XZ"], **options)
    cells = [
        *levels,
        *NEW,
        "",
        " ",
        "Y",
        "N",
        "true",
        "0",
        *(own for text in (*levels, "refused", "XZ") for own in variants(text)),
    ]
    frame = pd.DataFrame({"v": cells})
    wanted = quiet(model.predict_proba, frame, unseen=unseen)[1].to_numpy()
    found = {name: query(frame, model.to_sql(name, unseen=unseen))[1] for name, query in engines.items()}
    for name in ("spark", "bigquery", "snowflake") if (kind, use, options) == ("words", "reference", {}) else ():
        found[name] = engines["duckdb"](frame, sqlglot.transpile(model.to_sql(name, unseen=unseen), name, "duckdb")[0])[
            1
        ]
    scores = {name: np.array([row[-1] for row in rows], float) for name, rows in found.items()}
    for name, own in (scores | {"onnx": in_onnx(model, cells, unseen)}).items():
        right = np.isclose(own, wanted, rtol=0, atol=1e-12, equal_nan=True)
        assert list(frame.v[~right & ~np.isnan(own)]) == [], name
        assert right[: len(levels) + len(NEW)].all(), name


def test_the_usual_spellings_have_their_levels_score(engines):
    table = {"y": [1, 0, 0, 0, 1, 1, 1, 0] * 5, "v": (["male"] * 4 + ["female"] * 4) * 5}
    model, cells = lk.fit("y ~ v", table), ["MALE", "Female"]
    assert in_onnx(model, cells, "nan") == pytest.approx([0.25, 0.75])
    for name, query in engines.items():
        rows = query(pd.DataFrame({"v": [*cells, " Male  "]}), model.to_sql(name))[1]
        assert [row[-1] for row in rows] == pytest.approx([0.25, 0.75, 0.25])


def test_a_factor_of_many_levels_keeps_its_spellings_from_counting_as_new(engines):
    names = [f"shop number {at}" for at in range(1200)]
    model = quiet(
        lk.fit, "y ~ (1 | v)", {"v": names * 2, "y": np.arange(2400) % 2 ^ (np.arange(2400) > 2000)}, exact_labels=False
    )
    cells = ["shop number 1199", "shop number 1200", "SHOP NUMBER 1199"]
    wanted = [*quiet(model.predict_proba, {"v": cells[:2]})[1], np.nan]
    np.testing.assert_allclose(in_onnx(model, cells, "nan"), wanted)
    rows = engines["sqlite"](pd.DataFrame({"v": cells}), model.to_sql("sqlite"))[1]
    np.testing.assert_allclose(np.array([row[-1] for row in rows], float), wanted)


def test_every_character_that_the_reader_drops_is_untidy():
    candidates = (c for c in map(chr, range(2**16)) if not c.isprintable())
    dropped = {ord(c) for c in candidates if tidy(f"a{c}") == "a"}
    assert dropped
    assert dropped <= {point for low, high in UNTIDY for point in range(low, high + 1)}


@pytest.mark.parametrize("unseen", ["nan", "reference"])
def test_text_is_not_matched_by_value_where_the_levels_may_be_codes(unseen, dialect, query):
    model = quiet(lk.fit, "y ~ C(v)", {"y": [1, 0, 0, 0, 1, 1, 1, 0] * 5, "v": (["100.5"] * 4 + ["250.1"] * 4) * 5})
    sql = model.to_sql(dialect, unseen=unseen)
    assert [row[-1] for row in query(pd.DataFrame({"v": ["250.1", "250.10"]}), sql)[1]] == [pytest.approx(0.75), None]
    assert query(pd.DataFrame({"v": [250.1]}), sql)[1][0][-1] == pytest.approx(0.75)


def by_level(levels):
    y = np.concatenate([np.arange(20) < events for events in (17, 3, 12)[: len(levels)]])
    return pd.DataFrame({"y": y.astype(int), "v": np.repeat(levels, 20)})


def in_sql(query, model, dialect, cells, unseen):
    return np.array(
        [row[-1] for row in query(pd.DataFrame({"v": cells}), model.to_sql(dialect, unseen=unseen))[1]], float
    )


def test_a_new_id_is_not_taken_for_one_with_the_same_double(dialect, query):
    model, cells = lk.fit("y ~ C(v)", by_level([7, 2**60])), [str(2**60), str(2**60 + 1)]
    for found in in_sql(query, model, dialect, cells, "nan"), in_onnx(model, cells, "nan"):
        np.testing.assert_allclose(found, [0.15, np.nan])


def test_a_code_is_not_taken_for_the_number_that_it_looks_like(dialect, query):
    model, cells = lk.fit("y ~ C(v)", by_level([0, 1234])), ["01234", "1_234", "00", "01234.0", "1234"]
    wanted = model.predict_proba({"v": cells}, unseen="nan")[1]
    np.testing.assert_allclose(wanted, [np.nan, np.nan, np.nan, 0.15, 0.15])
    np.testing.assert_allclose(in_sql(query, model, dialect, cells, "nan"), wanted)


@pytest.mark.parametrize("engine", [sqlite3, duckdb])
def test_a_column_that_ignores_case_keeps_codes_apart(engine):
    model = quiet(lk.fit, "y ~ v", by_level(["MW", "mW", " kW"]), exact_labels=True)
    with closing(engine.connect(":memory:")) as database:
        database.execute("CREATE TABLE data (v TEXT COLLATE NOCASE)")
        database.execute("INSERT INTO data VALUES ('MW'), ('mW'), ('mw'), (' KW')")
        rows = database.execute(model.to_sql(engine.__name__.removesuffix("3"))).fetchall()
    np.testing.assert_allclose(np.array([row[-1] for row in rows], float), [0.85, 0.15, np.nan, np.nan])


@pytest.mark.parametrize(
    ("levels", "cells"), [(["no", "yes"], [True, False]), (["no", "yes"], [1, 0]), (["", "a"], [" ", ""])]
)
def test_an_estimators_export_ignores_only_what_its_model_does(levels, cells, dialect, query):
    table = by_level(levels)
    model = lk.LogisticRegression(handle_unknown="ignore").fit(table[["v"]], table.y).model_
    found, wanted = in_sql(query, model, dialect, cells, None), quiet(model.predict_proba, {"v": cells})[1]
    assert (np.isnan(found) | np.isclose(found, wanted, rtol=1e-12)).all()


def test_a_code_in_a_missing_range_is_no_new_level(tmp_path):
    labels, ranges = {"v": {1: "low", 2: "high"}}, {"v": [{"lo": 90, "hi": 99}]}
    pyreadstat.write_sav(by_level([1, 2]), tmp_path / "a.sav", variable_value_labels=labels, missing_ranges=ranges)
    model = lk.fit("y ~ v", tmp_path / "a.sav")
    np.testing.assert_allclose(in_onnx(model, ["high", "95", "other"], "reference"), [0.15, np.nan, 0.85])


@pytest.mark.parametrize("formula", ['y ~ I(v == "Lee")', 'y ~ (0 + I(v != "Lee") | k)'])
def test_labels_that_are_only_compared_with_another_do_not_leave(formula, tmp_path, engines):
    people = [f"person{at}@example.org" for at in range(30)]
    table = pd.DataFrame(
        {"v": [*people, "NA", *["Lee"] * 29] * 4, "y": np.arange(240) % 7 // 4, "k": np.arange(240) % 5}
    )
    model = quiet(lk.fit, formula, table)
    model.save(tmp_path / "model.json")
    kept = [model.to_sql("duckdb").encode(), model.to_onnx().SerializeToString(), pickle.dumps(model)]
    assert not any(b"example.org" in data for data in [*kept, (tmp_path / "model.json").read_bytes()])
    new = pd.DataFrame({"v": [people[0], people[9], "NA", "Lee", "LEE", "someone"], "k": 1})
    new.to_csv(tmp_path / "new.csv", index=False)
    wanted = quiet(model.predict_proba, new)[1]
    for rows in new, tmp_path / "new.csv":
        np.testing.assert_array_equal(quiet(lk.load(tmp_path / "model.json").predict_proba, rows)[1], wanted)
    np.testing.assert_allclose([row[-1] for row in engines["duckdb"](new, model.to_sql("duckdb"))[1]], wanted, 1e-12)
