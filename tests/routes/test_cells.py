"""What single kinds of cell mean. In each level 20 rows have 5, 15 or 10 events, so the right answers are shares."""

import datetime
import re

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.data import glossary
from logitkit.data.files import delimited
from logitkit.fitting import partitioned_fit

SHARES = [0.25, 0.75, 0.5]


def table(values, events=(5, 15, 10)):
    values = pd.Series(values)
    y = np.concatenate([np.arange(20) < count for count in events[: len(values)]]).astype(int)
    return pd.DataFrame({"y": y, "v": values.repeat(20).reset_index(drop=True)})


def shares(model, rows, **options):
    return model.predict_proba(rows, **options)[model.event].tolist()


def in_sql(model, rows, dialect, query, **options):
    return [np.nan if row[-1] is None else row[-1] for row in query(rows, model.to_sql(dialect, **options))[1]]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(partitioned_fit, "FEWEST_ROWS", 7)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(delimited, "_FOOTER_CHARACTERS", 10)
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 5)


def test_exact_labels_hold_for_new_rows():
    model = lk.fit("y ~ v", table(["Aa", "BB"]), exact_labels=True)
    assert shares(model, {"v": ["Aa ", "aa"]}, unseen="nan") == pytest.approx([0.25, np.nan], nan_ok=True)


def test_a_fitted_label_is_never_missing_and_a_fitted_gap_never_a_label(tmp_path):
    rows = table(["NA", "US", "Peru"])
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    assert shares(lk.fit("y ~ v", rows), file)[::20] == pytest.approx(SHARES)
    assert shares(lk.fit("y ~ v", file), rows[::20]) == pytest.approx([np.nan, 0.75, 0.5], nan_ok=True)


@pytest.mark.parametrize(
    "later", [["2024-01-01", "2024-02-01T00:00:00", "2024-03-01 00:00"], [datetime.date(2024, m, 1) for m in (1, 2, 3)]]
)
def test_a_date_finds_its_level_however_it_is_printed(later, dialect, query):
    model = lk.fit("y ~ C(v)", table(pd.to_datetime(["2024-01-01", "2024-02-01", "2024-03-01"])))
    assert shares(model, {"v": later}) == pytest.approx(SHARES)
    assert in_sql(model, pd.DataFrame({"v": ["2024-02-01"]}), dialect, query) == pytest.approx([0.75])


@pytest.mark.parametrize("values", [pd.period_range("2024", periods=3, freq="Q"), pd.interval_range(0, 3)])
def test_periods_and_intervals_are_labels(values):
    assert shares(lk.fit("y ~ C(v)", table(values)), {"v": list(map(str, values))}) == pytest.approx(SHARES)


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("scored", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("C(v)", SHARES),
        ("I(v >= 5.7)", [0.25, 0.625, 0.625]),
        ("I(5.7 < v)", [0.5, 0.5, 0.5]),
        ("I(v <= 0.1) + I(v == 5.7)", SHARES),
        ("C(v in [0.1, 6.4])", [0.375, 0.75, 0.375]),
    ],
)
def test_a_float32_stands_for_the_decimal_that_was_typed(term, expected, fitted, scored, engines):
    model = lk.fit(f"y ~ {term}", table(np.array([0.1, 5.7, 6.4], fitted)))
    rows = pd.DataFrame({"v": np.array([0.1, 5.7, 6.4], scored)})
    assert shares(model, rows) == pytest.approx(expected)
    assert term != "C(v)" or list(model.coef.index[1:]) == ["C(v)[T.5.7]", "C(v)[T.6.4]"]
    for dialect, query in engines.items():
        assert in_sql(model, rows, dialect, query) == pytest.approx(expected)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert session.run(None, {"v": rows.v.to_numpy(float)})[0][:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("unit", ["{} mm", "{}kg", "{} °C", "{} kg/m2", "USD {}"])
def test_measurements_with_a_unit_are_refused_by_that_unit(unit):
    rows = pd.DataFrame({"y": [0, 1] * 30, "v": [unit.format(n % 20 + 0.5) for n in range(60)]})
    with pytest.raises(lk.InputError, match=f'Take "{re.escape(unit.format("").strip())}" out'):
        lk.fit("y ~ v", rows)


def test_a_fitted_decimal_mark_settles_a_lone_new_number(dialect, query):
    model = lk.fit("y ~ v", table(["1.250", "2.500,5"]))
    assert shares(model, {"v": ["1.250"]}) == pytest.approx([0.25])
    assert in_sql(model, pd.DataFrame({"v": [1250.0]}), dialect, query) == pytest.approx([0.25])
    assert np.isnan(in_sql(model, pd.DataFrame({"v": ["1.250"]}), dialect, query)).all()


def test_sql_gives_no_number_for_what_is_none(dialect, query):
    model = lk.fit("y ~ v", table(["10.65%", "15.27%"]))
    found = in_sql(model, pd.DataFrame({"v": ["0.1065", "", " ", "NA", "10.65%", "NaN", None]}), dialect, query)
    assert found == pytest.approx([0.25, *[np.nan] * 6], nan_ok=True)
    assert np.isnan(in_sql(model, pd.DataFrame({"v": [np.inf, -np.inf]}), dialect, query)).all()


@pytest.mark.parametrize(("term", "unseen"), [("v", "reference"), ('I(v == "male")', "nan")])
def test_sql_does_not_take_another_spelling_or_a_gap_for_an_unseen_level(term, unseen, dialect, query):
    model = lk.fit(f"y ~ {term}", table(["female", "male"]), na_values=["refused"])
    rows = pd.DataFrame({"v": ["MALE ", "", " ", "Refused", "other"]})
    expected = pytest.approx([0.75, np.nan, np.nan, np.nan, 0.25], nan_ok=True)
    assert in_sql(model, rows, dialect, query, unseen=unseen) == expected
    assert shares(model, rows, unseen=unseen) == expected


@pytest.mark.parametrize("term", ["v", "C(v)"])
def test_sql_takes_booleans_for_0_and_1(term, dialect, query):
    rows = pd.DataFrame({"v": [False, True]})
    assert in_sql(lk.fit(f"y ~ {term}", table([0, 1])), rows, dialect, query) == pytest.approx(SHARES[:2])


@pytest.mark.parametrize("term", ["exp(-v)", "exp(-v):exp(-2 * v)", "I(exp(-v) ** 2)", "I(exp(-v) / exp(v))"])
def test_sql_takes_a_value_too_small_for_a_double_as_0(term, dialect, query):
    model, rows = lk.fit(f"y ~ {term}", table([0.0, 1.0])), pd.DataFrame({"v": [0.0, 300, 400, 699]})
    with pytest.warns(UserWarning, match="Far outside"):
        assert in_sql(model, rows, dialect, query) == pytest.approx(shares(model, rows))


def test_sql_keeps_long_names_apart_or_refuses_them(dialect, query):
    long = "é" * 40
    rows = table([0, 1]).assign(y=lambda t: long + t.y.astype(str)).rename(columns={"v": long})
    names, scored = query(rows[[long]][::20], lk.fit(f"y ~ {long}", rows).to_sql(dialect))
    assert len(set(names)) == 3
    assert [row[-1] for row in scored] == pytest.approx(SHARES[:2])
    twin = long + "2" if dialect == "postgresql" else "Age"
    rows[twin], rows["age"] = np.arange(40) % 7 / 3, np.arange(40) % 3 / 7
    with pytest.raises(lk.InputError, match="name the same column"):
        lk.fit("y ~ .", rows).to_sql(dialect)


@pytest.mark.parametrize(("values", "code"), [([0, 1], "N"), (["no", "yes"], 0), ([False, True], 1)])
def test_a_missing_code_matches_no_other_kind_of_cell(values, code):
    assert lk.fit("y ~ v", table(values).replace({"y": {0: "ill", 1: "well"}}), na_values=[code]).n_used == 40


def test_missing_codes_by_column(tmp_path):
    rows = table([1.5, 99, 2.5]).assign(k=[99, 0] * 30)
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    assert lk.fit("y ~ v + k", rows, na_values={"v": 99}).n_used == 40
    with pytest.raises(lk.InputError, match=r'na_values names "V".*Did you mean "v"'):
        lk.fit("y ~ v + k", rows, na_values={"V": [99]})
    with pytest.raises(lk.InputError, match='na_values names "V"'):
        lk.fit("y ~ v", rows).predict_proba(rows, na_values={"V": [99]})
    arguments = ["fit", str(file), "y ~ v + k", "--na-values"]
    assert "40 used" in CliRunner().invoke(commands, [*arguments, "v=98,99"]).stdout
    assert 'no column "w"' in CliRunner().invoke(commands, [*arguments, "w=99"]).stderr


def test_series_in_a_dict_are_paired_by_index():
    rows = table([0, 1])
    columns = {"y": rows.y.sort_values(), "v": rows.v.sample(frac=1, random_state=0)}
    assert lk.fit("y ~ v", columns).coef["v"] == pytest.approx(np.log(9))
    for other in {"v": rows.v.set_axis(range(1, 41))}, {"w": list(range(40))}:
        with pytest.raises(lk.InputError, match='"y" and "v" have different indexes'):
            lk.fit("y ~ v", columns | other)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("values", [["1", "2", "3+"], ["12", "15", "007"], ["", "a", "b"], ["1", "2", "1,234.5"]])
def test_a_late_cell_types_a_streamed_column_as_it_does_in_memory(values, tmp_path):
    table(values).to_csv(file := tmp_path / "rows.csv", index=False)
    found, expected = lk.fit("y ~ v", file, memory_limit=1), lk.fit("y ~ v", file)
    pd.testing.assert_series_equal(found.coef, expected.coef)
    assert sorted(found.diagnosis.notes) == sorted(expected.diagnosis.notes)


@pytest.mark.usefixtures("small_batches")
def test_levels_with_a_decimal_comma_are_numbers_wherever_the_first_comes(tmp_path):
    table(["10", "20", "2,5"]).to_csv(file := tmp_path / "rows.csv", index=False, sep=";")
    assert list(lk.fit("y ~ C(v)", file).coef.index[1:]) == ["C(v)[T.10]", "C(v)[T.20]"]


@pytest.mark.usefixtures("small_batches")
def test_a_slip_among_parted_numbers_is_named_by_its_place(tmp_path):
    rows = pd.DataFrame({"y": [0, 1] * 30, "v": [*map(str, range(50)), "oops", *map(str, range(9))]})
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    with pytest.raises(lk.InputError, match='"oops" in line 52'):
        lk.fit("y ~ v", file, memory_limit=1)
    with pytest.raises(lk.InputError, match='"oops" in row 50'):
        lk.fit("y ~ v", dd.from_pandas(rows, 4))


@pytest.mark.usefixtures("small_batches")
def test_a_stream_does_not_list_every_number_that_is_written_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr(glossary, "MOST_CELLS", 40)
    monkeypatch.setattr(glossary, "CELLS_KEPT", 12)
    v, y = np.arange(1000, 1300) + 0.5 * (np.arange(300) == 290), np.arange(300) % 3 == 0
    rows = pd.DataFrame({"y": y, "v": [f"{n:,g}" for n in v], "id": [f"{n:x}z" for n in range(300)]})
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    found = lk.fit("y ~ v", file, memory_limit=1, cluster="id")
    pd.testing.assert_series_equal(found.std_err, lk.fit("y ~ v", rows.assign(v=v), cluster="id").std_err)
    with pytest.raises(lk.InputError, match='"id" has more than 40 different labels'):
        lk.fit("y ~ id", file, memory_limit=1)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("options", [{}, {"memory_limit": 1}])
@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["high", "low", "mid"], ["low", "unused", "mid", "high"]),
        pd.Categorical(["high", "low", "mid"], ["mid", "low", "high"], ordered=True),
        pd.Categorical([30, 4, 100]),
    ],
)
def test_parquet_keeps_what_pandas_knew(values, options, tmp_path):
    rows = table(values).rename_axis("id").iloc[np.random.default_rng(0).permutation(60)]
    expected = lk.fit("y ~ .", rows).coef
    rows.to_parquet(file := tmp_path / "rows.parquet", row_group_size=25)
    pd.testing.assert_series_equal(lk.fit("y ~ .", file, **options).coef, expected)
    pd.testing.assert_series_equal(lk.fit("y ~ .", pa.Table.from_pandas(rows)).coef, expected)
    assert lk.fit("y ~ v", file, cluster="id").n_used == 60


@pytest.mark.parametrize("options", [{}, {"memory_limit": 1}])
def test_a_category_whose_order_went_into_folder_names_gets_a_caution(options, tmp_path):
    table(pd.Categorical(["well", "ill"], ["well", "ill"])).to_parquet(tmp_path, partition_cols=["v"])
    with pytest.warns(lk.DataWarning, match='keep no order for the categories of "v"'):
        model = lk.fit("y ~ v", tmp_path, **options)
    assert shares(model, tmp_path)[::20] == pytest.approx([0.75, 0.25])


def test_the_labels_of_a_polars_categorical_are_sorted_wherever_it_goes(tmp_path):
    rows = pl.from_pandas(table(["c", "a", "b"])).cast({"v": pl.Categorical(pl.Categories.random())})
    rows.write_parquet(file := tmp_path / "rows.parquet")
    for data in rows, rows.to_arrow(), file:
        assert list(lk.fit("y ~ v", data).coef.index) == ["Intercept", "v[T.b]", "v[T.c]"]


@pytest.mark.parametrize("ending", ["", "*/*", "**/*"])
def test_only_the_folders_inside_a_data_set_are_columns(ending, tmp_path):
    folder = tmp_path / "y=5" / "w=1" / "data"
    table(["a b", "c/d", "e"]).to_parquet(folder, partition_cols=["v"], basename_template="part_{i}")
    (folder / "_SUCCESS").touch()
    (folder / "README").write_text("About these rows.")
    pattern = folder / ending if ending != "**/*" else folder / "**" / "part*"
    assert shares(lk.fit("y ~ .", pattern), {"v": ["a b", "c/d", "e"]}) == pytest.approx(SHARES)
