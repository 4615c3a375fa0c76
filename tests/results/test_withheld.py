"""What the data cannot determine is withheld from every result, and no row or count changes in silence."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands

rng = np.random.default_rng(0)
N = 400
ROWS = pd.DataFrame({"x": rng.normal(size=N), "g": rng.choice(list("abc"), N), "w": rng.integers(1, 5, N)})
ROWS["s"] = np.arange(N) // 20
ROWS["age"], ROWS["sex"] = 40.0 + ROWS.s * 7 % 30, np.where(ROWS.s % 2, "m", "f")  # Constant within s.
ROWS["y"] = (rng.logistic(size=N) < ROWS.x + 0.5 * (ROWS.w - 2.5)).astype(int)


def aliased_fit(formula, rows=ROWS, **options):
    with pytest.warns(UserWarning, match="age|sex|g"):
        return lk.fit(formula, rows, **options)


def test_a_matching_variable_has_no_curve():
    curve = aliased_fit("y ~ x + age", family="conditional", group="s").odds_ratio_curve("age", 40, [40, 60])
    np.testing.assert_array_equal(curve["odds_ratio"], [1, np.nan])


def test_no_risk_is_given_at_a_value_that_the_effects_absorb():
    model = aliased_fit("y ~ x + g + age + sex", absorb=["s"])
    assert model.margins("g", at={"age": [40, 60]}).isna().all(axis=None)
    assert model.margins("sex").isna().all(axis=None)
    assert model.margins("g").notna().all(axis=None)


def test_an_empty_cell_spoils_only_the_risks_that_need_it():
    rows = ROWS[(ROWS.g != "c") | (ROWS.sex == "f")]
    risks = aliased_fit("y ~ g * sex", rows).margins("g", at={"sex": ["f", "m"]})["estimate"]
    shares = rows.groupby(["sex", "g"]).y.mean().reindex(risks.index)
    np.testing.assert_allclose(risks, shares, rtol=1e-9)


def test_a_ratio_that_rests_on_a_bound_has_no_interval_within_a_level():
    ratios = lk.fit("y ~ x * sex", ROWS, bounds={"x": (None, 0)}).odds_ratios(by="sex")
    assert ratios["lower"].isna().tolist() == [True, False]


def test_risks_treat_a_coefficient_at_its_bound_as_known():
    held, without = lk.fit("y ~ x + g", ROWS, bounds={"x": (None, 0)}), lk.fit("y ~ g", ROWS)
    share, error = ROWS.y.mean(), np.sqrt(ROWS.groupby("g").y.var(ddof=0) @ ROWS.groupby("g").size()) / N
    assert held.log_likelihood == pytest.approx(without.log_likelihood)
    np.testing.assert_allclose(held.margins("x", at={"x": [0, 1]}).iloc[:, :2], [[share, error]] * 2, rtol=1e-8)


def test_a_set_of_one_row_is_certain_and_says_so():
    model = lk.fit("y ~ x", ROWS.assign(y=ROWS.index % 20 == 0), family="conditional", group="s")
    with pytest.warns(UserWarning, match="In 1 row the probability is 1"):
        model.predict_proba({"x": -2.0, "s": 1})


def test_the_weights_may_also_be_a_predictor(tmp_path):
    rows = ROWS.assign(v=ROWS.w)
    own, copy = (lk.fit(f"y ~ x + {name}", rows, weights="w").validate(10) for name in "wv")
    pd.testing.assert_frame_equal(own, copy)
    own, copy = (command(tmp_path, rows, f"y ~ x + {name}", "--weights", "w", "--cv", "3") for name in "wv")
    assert own.partition("cross-validation")[2] == copy.partition("cross-validation")[2] != ""


def command(tmp_path, rows, *arguments):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(commands, ["fit", str(tmp_path / "rows.csv"), *arguments], catch_exceptions=False)
    return " ".join(result.output.split())


def test_rows_that_a_refit_cannot_score_are_counted(tmp_path):
    rows = ROWS.assign(g=ROWS.g.mask(ROWS.index == 0))
    with pytest.warns(UserWarning, match="some rows were left out of the figures"):
        assert lk.fit("y ~ x + g", rows, missing="level", alpha=1).validate(10)["resamples"].tolist() == [10] * 3
    said = command(tmp_path, rows, "y ~ x + g", "--missing", "level", "--alpha", "1", "--cv", "3")
    assert "399 rows" in said
    assert "In 1 of the held-out rows a value was missing" in said
    assert "reference level" not in said


def test_a_label_that_is_named_as_the_gaps_are_gets_a_caution():
    with pytest.warns(lk.DataWarning, match="fitted as one level"):
        lk.fit("y ~ g", ROWS.assign(g=ROWS.g.map({"a": "a", "b": "(missing)"})), missing="level")


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-6}])
def test_absorbed_effects_cost_degrees_of_freedom(options):
    model = lk.fit("k ~ x", ROWS.assign(k=ROWS.w, t=5), trials="t", absorb=["s"], **options)
    assert model.goodness_of_fit()["dispersion_df"] == N - 1 - 20


def test_pooling_counts_absorbed_effects_as_it_would_dummies(tmp_path):
    tables = [ROWS.assign(x=ROWS.x + np.roll(ROWS.x, shift) / 9, s=ROWS.s // 2) for shift in (1, 2, 3)]
    for at, table in enumerate(tables):
        lk.fit("y ~ x", table, absorb=["s"], bias_correction=False).save(tmp_path / f"{at}.json")
    absorbed = lk.pool(lk.load(tmp_path / f"{at}.json") for at in range(3))
    dummies = lk.pool(lk.fit("y ~ x + C(s)", table) for table in tables)
    np.testing.assert_allclose(absorbed.conf_int().loc["x"], dummies.conf_int().loc["x"], rtol=1e-8)


def test_pooling_cautions_where_the_rows_differ():
    with pytest.warns(lk.DataWarning, match="from 60 to 400 rows"):
        pooled = lk.pool([lk.fit("y ~ x", ROWS), lk.fit("y ~ x", ROWS.head(60))])
    assert "from 60 to 400 rows" in pooled.diagnosis.cautions[0]


def test_pooling_refuses_random_slopes_on_different_scales():
    with pytest.raises(lk.InputError, match="mean different things"):
        lk.pool(lk.fit("y ~ x + (0 + scale(w) | s)", ROWS.assign(w=ROWS.w * factor)) for factor in (1, 2))


def test_labels_stay_text_under_pandas_own_options():
    model = lk.fit("y ~ g", ROWS.assign(y=ROWS.y.map({0: "no", 1: "=1+1"}), g=ROWS.g.replace("b", r"\b|%")), event="no")
    assert ";'=1+1" in model.describe().to_csv(sep=";")
    assert r"\textbackslash b|\%" in model.odds_ratios().to_latex(caption="Ratios")
    model.describe().to_excel(book := io.BytesIO(), engine="xlsxwriter")
    assert b"<f>" not in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("spelling", ["%d %b %Y", "%Y%m%d", "%Y/%m/%d", "%d/%m/%Y"])
def test_sql_warns_of_dates_that_it_could_not_read(spelling, tmp_path):
    end = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS.index, "D")
    lk.fit("y ~ days(b, a)", ROWS.assign(a="2023-01-01", b=end.strftime(spelling))).save(tmp_path / "model.json")
    with pytest.warns(UserWarning, match='"b" as a date'):
        lk.load(tmp_path / "model.json").to_sql("sqlite")


def test_two_pairs_of_bounds_are_ambiguous_with_two_columns():
    with pytest.raises(lk.InputError, match="could be a pair for each column"):
        lk.LogisticRegression(bounds=[(0, 1), (0, 1)]).fit(ROWS[["x", "w"]], ROWS.y)


def test_a_step_of_a_column_that_enters_twice_is_refused():
    with pytest.raises(lk.InputError, match=r"enters as x and I\(x.*no single ratio"):
        lk.fit("y ~ x + I(x^2)", ROWS).odds_ratios(per={"x": 10})
    with pytest.raises(lk.InputError, match=r'Name its term, "center\(x\)"'):
        lk.fit("y ~ center(x)", ROWS).odds_ratios(per={"x": 10})


def test_an_evaluation_says_that_it_goes_beyond_the_subset():
    assert "subset x > 0, but all the rows" in lk.fit("y ~ x", ROWS, subset="x > 0").evaluate(ROWS).notes[-1]
