"""Which spellings are one label. In each level 20 rows have 5, 15 or 10 events, so the right answers are shares."""

import csv
import json
import pickle
import string
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands
from tests.routes.test_cells import SHARES, shares, table

MERGED = [0.5, 0.5, 0.5]


def saved(rows, tmp_path, **options):
    rows.to_csv(file := tmp_path / "rows.csv", index=False, **options)
    return file


@pytest.fixture(params=["frame", "file", "streamed", "dask"])
def fit(request, tmp_path):
    def by_route(formula, rows, **options):
        if request.param in ("frame", "dask"):
            return lk.fit(formula, rows if request.param == "frame" else dd.from_pandas(rows, 3), **options)
        limit = 1 if request.param == "streamed" else None
        return lk.fit(formula, saved(rows, tmp_path), memory_limit=limit, **options)

    return by_route


@pytest.mark.parametrize(
    "labels",
    [
        ["male", "MALE", "Female"],
        ["New York", "new york", "Ely"],
        ["Grade A", "grade a", "Grade B"],
        ["non-smoker", "Non-Smoker", "smoker"],
        ["Lack of Time", "Lack Of Time", "Cost"],
        ["No", "NO", "Maybe"],
        ["m", "M", "F"],
        ["Zürich", "ZÜRICH", "Bern"],
        ["2", "2.0", "3"],
    ],
    ids=lambda labels: labels[0],
)
def test_the_forms_of_a_word_are_one_label(labels):
    assert shares(lk.fit("y ~ C(v)", table(labels)), {"v": labels}) == pytest.approx(MERGED)
    assert shares(lk.fit("y ~ C(v)", table(labels), exact_labels=True), {"v": labels}) == pytest.approx(SHARES)
    assert shares(lk.fit("y ~ C(v)", table(labels[::2])), {"v": labels[1]}) == pytest.approx([0.25])


@pytest.mark.parametrize(
    "labels",
    [
        ["mW", "MW", "kW"],
        ["aB3x", "Ab3x", "k9Lm"],
        ["a1", "A1", "b1"],
        ["10 mPa", "10 MPa", "10 mW"],
        ["AA", "Aa", "aa"],
        ["AABB", "AaBb", "aabb"],
        ["T/T", "T/t", "t/t"],
        ["RR", "rr", "unknown"],
        ["A", "a"],
    ],
    ids=lambda labels: labels[0],
)
def test_codes_stay_apart(labels):
    assert shares(lk.fit("y ~ v", table(labels)), {"v": labels}) == pytest.approx(SHARES[: len(labels)])


@pytest.mark.filterwarnings("ignore:.*trailing zeros")
@pytest.mark.parametrize("labels", [["mW", "MW", "kW"], ["250.1", "250.10", "401.9"]])
def test_codes_stay_apart_by_every_route_unless_asked(labels, fit, tmp_path):
    fit("y ~ C(v)", table(labels)).save(file := tmp_path / "model.json")
    assert shares(lk.load(file), {"v": labels}) == pytest.approx(SHARES)
    assert shares(fit("y ~ C(v)", table(labels), exact_labels=False), {"v": labels}) == pytest.approx(MERGED)


@pytest.mark.parametrize(
    "labels",
    [
        ["Co", "CO", "Fe"],
        ["PhD", "phd", "none"],
        ["site1", "Site1", "site2"],
        ["250", "250.0", "401.9"],
        ["1000", "1e3", "7"],
    ],
    ids=lambda labels: labels[0],
)
def test_doubtful_spellings_are_refused_until_the_option_settles_them(labels):
    with pytest.raises(lk.InputError, match=f'"{labels[1]}" in row 20, and "{labels[0]}" in row 0.*--no-exact-labels'):
        lk.fit("y ~ C(v)", table(labels))
    for exact, expected in (True, SHARES), (False, MERGED):
        assert shares(lk.fit("y ~ C(v)", table(labels), exact_labels=exact), {"v": labels}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["mW", "kW"], "MW"),
        (["Co", "Fe"], "CO"),
        (["250.1", "401.9"], "250.10"),
        (["250.10", "401.9"], "250.1"),
        (["250.1", "V58"], "250.10"),
        (["N", "S"], "no"),
        (["abcd", "k9Lm", "xYz1"], "ABCD"),
    ],
)
def test_a_new_code_is_not_scored_as_a_fitted_one(fitted, new, tmp_path):
    lk.fit("y ~ C(v)", table(fitted)).save(file := tmp_path / "model.json")
    model = lk.load(file)
    with pytest.raises(lk.InputError, match=f'level "{new}".*If it is the level.*exact_labels=False'):
        model.predict_proba({"v": new})
    assert np.isnan(shares(model, {"v": [new]}, unseen="nan")).all()
    assert shares(model, {"v": [new]}, exact_labels=False) == pytest.approx([0.25])


def test_a_level_that_is_a_number_is_found_by_its_value():
    assert shares(lk.fit("y ~ C(v)", table([0.5, 2.0])), {"v": ["0.50", "2.00"]}) == pytest.approx(SHARES[:2])
    from_text = lk.fit("y ~ C(v)", table(["0.5", "2"]))
    for new in [0.5, 2.0], ["0.5", "2.0"], [Decimal("0.50"), Decimal("2.00")]:
        assert shares(from_text, {"v": new}) == pytest.approx(SHARES[:2])


def test_a_formula_does_not_take_one_code_for_another():
    with pytest.raises(lk.InputError, match='no level "MW"'):
        lk.fit('y ~ I(v == "MW")', table(["mW", "kW"]))


@pytest.mark.filterwarnings("ignore:.*trailing zeros")
@pytest.mark.parametrize("ids", ["random", "decimal"])
def test_ids_of_groups_stay_apart(ids):
    rng = np.random.default_rng(0)
    names = ["".join(rng.choice(list(string.ascii_letters + string.digits), 4)) + "q" for _ in range(20)]
    names = [*names, *map(str.swapcase, names), "abcde", "ABCDE"]
    names = names if ids == "random" else [f"{1 + at // 21}.{1 + at % 21}" for at in range(42)]
    number = np.arange(42 * 12) // 12
    x = rng.normal(size=len(number))
    rows = pd.DataFrame({"x": x, "y": x + np.sin(number) + rng.logistic(size=len(x)) > 0, "g": number})
    for formula, options in [
        ("y ~ x", {"cluster": "g"}),
        ("y ~ x", {"family": "conditional", "group": "g"}),
        ("y ~ x + (1 | g)", {"quadrature": 1}),
    ]:
        found, expected = (lk.fit(formula, rows.assign(g=g), **options) for g in (np.take(names, number), number))
        pd.testing.assert_series_equal(found.std_err, expected.std_err, rtol=1e-4)


def test_a_model_saved_before_the_default_changed_matches_in_any_case(tmp_path):
    lk.fit("y ~ v", table(["mW", "kW"])).save(file := tmp_path / "model.json")
    document = json.loads(file.read_text("utf-8"))
    assert document["reading"]["exact_labels"] is None
    document["reading"]["exact_labels"] = False
    file.write_text(json.dumps(document))
    assert shares(lk.load(file), {"v": "MW"}) == pytest.approx([0.25])


def test_the_command_has_a_flag_for_each_way(tmp_path):
    arguments = ["fit", str(saved(table(["Co", "CO", "Fe"]), tmp_path)), "y ~ v"]
    results = [
        CliRunner().invoke(commands, arguments + flag) for flag in ([], ["--exact-labels"], ["--no-exact-labels"])
    ]
    assert [result.exit_code == 0 for result in results] == [False, True, True]
    assert ["v[T.Co]" in result.stdout for result in results[1:]] == [True, False]


def test_the_names_of_folders_keep_their_trailing_zeros(tmp_path):
    table(labels := ["1.1", "1.10", "2.1"]).to_parquet(tmp_path, partition_cols=["v"])
    with pytest.warns(lk.DataWarning, match="differ only by trailing zeros"):
        assert shares(lk.fit("y ~ C(v)", tmp_path), {"v": labels}) == pytest.approx(SHARES)


@pytest.mark.parametrize("labels", [["Na", "K", "Ca"], ["Nan", "Ann", "Robert"], ["Nat", "Lab", "Con"]])
@pytest.mark.parametrize("options", [{}, {"na_values": ["NA", "NaN", "NaT"]}])
def test_a_name_that_resembles_a_gap_is_a_label(labels, options, tmp_path):
    file = saved(table([*labels, "NA"], (5, 15, 10, 8)), tmp_path)
    found = shares(lk.fit("y ~ v", file, **options), file)[::20]
    assert found == pytest.approx([*SHARES, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    "labels", [["NA", "ZA", "BW"], ["NA", "EMEA", "APAC"], ["na", "k", "ca"], ["NAN", "SYD", "AKL"]]
)
@pytest.mark.parametrize("options", [{}, {"memory_limit": 1}])
def test_a_gap_that_could_be_a_code_is_refused_until_an_option_settles_it(labels, options, tmp_path):
    file = saved(table(labels), tmp_path)
    with pytest.raises(lk.InputError, match=f'"{labels[0]}" in line 2, which could be a missing value or a code'):
        lk.fit("y ~ v", file, **options)
    assert lk.fit("y ~ v", file, exact_labels=True, **options).n_used == 60
    assert lk.fit("y ~ v", file, na_values=labels[:1], **options).n_used == 40


@pytest.mark.parametrize("labels", [["NY", "CA"], ["CC", "CG"], ["AA", "AB"], ["M", "F"], ["NO", "YES"], ["no", "yes"]])
def test_the_gaps_that_r_writes_are_missing(labels, tmp_path):
    assert lk.fit("y ~ v", saved(table([*labels, "NA"]), tmp_path)).n_used == 40


@pytest.mark.parametrize("options", [{}, {"memory_limit": 1}])
def test_quotes_tell_a_gap_from_a_country(options, tmp_path):
    file = saved(table(["ZA", "BW", "NA"]), tmp_path, quoting=csv.QUOTE_NONNUMERIC)
    with pytest.raises(lk.InputError, match="could be a missing value or a code"):
        lk.fit("y ~ v", file, **options)
    file.write_text(file.read_text("utf-8").replace('"NA"', "NA"))
    assert lk.fit("y ~ v", file, **options).n_used == 40


def test_a_missing_code_matches_a_word_in_any_case_but_no_other_code():
    rows = table(["REFUSED", "mW", "MW", "kW"], (5, 15, 10, 8))
    assert shares(lk.fit("y ~ v", rows, na_values=["refused", "MW"]), rows[::20]) == pytest.approx(
        [np.nan, 0.75, np.nan, 0.4], nan_ok=True
    )


@pytest.mark.parametrize("codes", [[str(5400 + at) for at in range(12)], ["250.1", "250.10", "401.9"]])
def test_digits_as_text_that_could_be_codes_are_refused_until_their_use_is_named(codes):
    rows = table(codes, range(3, 15))
    with pytest.raises(lk.InputError, match=r'could be codes.*amounts=\["v"\].*C\(v\)'):
        lk.fit("y ~ v", rows)
    with pytest.raises(lk.InputError, match=r"could be codes.*categorical type"):
        lk.LogisticRegression().fit(rows[["v"]], rows.y)
    pd.testing.assert_series_equal(lk.fit("y ~ v", rows, amounts="v").coef, lk.fit("y ~ v", rows.astype(float)).coef)


def test_diagnoses_in_a_file_are_not_fitted_as_amounts_but_typed_decimals_are(tmp_path):
    file = saved(table(["250.1", "250.10", "401.9"]), tmp_path)
    with pytest.raises(lk.InputError, match=r'could be codes.*amounts=\["v"\].*C\(v\)'):
        lk.fit("y ~ v", file)
    assert shares(lk.fit("y ~ v", file, amounts="v"), file)[::20] == pytest.approx(MERGED)
    file = saved(table(["2.5", "2.50", "4"]), tmp_path)
    assert shares(lk.fit("y ~ v", file), file)[::20] == pytest.approx(MERGED)


def test_digits_as_text_are_amounts_where_the_formula_computes_with_them(fit):
    rows = table([str(100 + at) for at in range(12)], range(3, 15))
    pd.testing.assert_series_equal(fit("y ~ log(v)", rows).coef, lk.fit("y ~ log(v)", rows.astype(float)).coef)


def test_a_refusal_names_the_pair_that_is_in_doubt():
    with pytest.raises(lk.InputError, match='"EAu Claire" in row 40, and "Eau Claire" in row 0'):
        lk.fit("y ~ v", table(["Eau Claire", "eau claire", "EAu Claire", "Ely"], (5, 15, 10, 8)))


@pytest.mark.parametrize("form", ["{},000", "{}%", "{}.5 mm"])
def test_an_estimator_does_not_make_levels_of_amounts(form):
    rows = table([form.format(at) for at in range(1, 13)], range(3, 15))
    with pytest.raises(lk.InputError, match='Column "v" has'):
        lk.LogisticRegression().fit(rows[["v"]], rows.y)


@pytest.mark.parametrize("dates", [["Dec 2023", "Jan 2024", "Feb 2024"], ["30/11/2023", "15/12/2023", "02/01/2024"]])
def test_levels_that_are_dates_are_in_the_order_of_time(dates, fit):
    assert list(fit("y ~ C(v)", table(dates)).coef.index[1:]) == [f"C(v)[T.{date}]" for date in dates[1:]]


@pytest.mark.filterwarnings("ignore::logitkit.DataWarning")
@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["roe@example.org", "Roe@example.org", "a", "b"], {"cluster": "who"}),
        (["7104.1", "7104.10", "1", "2"], {"cluster": "who"}),
        (pd.Categorical(["Roe", "ROE", "a", "b"]), {"cluster": "who"}),
        (["Roe", "ROE", "a", "b"], {"subset": 'who != "a"'}),
        (["1", "2", "3", "ask Roe"], {"subset": 'who == "1" or who == "2"'}),
    ],
)
def test_no_note_quotes_a_cell_that_the_model_does_not_need(cells, options, tmp_path):
    rows = table(cells, (5, 15, 10, 8)).rename(columns={"v": "who"}).assign(x=np.arange(80) % 7 / 3)
    model = lk.fit("y ~ x", rows, **options)
    model.save(file := tmp_path / "model.json")
    stored = (file.read_bytes() + pickle.dumps(model)).lower()
    assert any('"who"' in note for note in model.diagnosis.notes)
    assert not [secret for secret in (b"roe", b"7104.1") if secret in stored]


def test_a_note_quotes_the_merged_spellings_of_fitted_levels_only():
    rows = table(["Male", "MALE", "Female", "Roe", "ROE"], (5, 15, 10, 8, 8)).assign(k=lambda t: t.index // 60)
    (note,) = lk.fit("y ~ v", rows, subset="k == 0").diagnosis.notes
    assert 'spells a label in several ways: read "Male" as "MALE".' in note
