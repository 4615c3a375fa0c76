"""What the three families with groups must all do."""

import pickle

import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from tests.deploy.models import quiet
from tests.deploy.test_model_file import contents
from tests.fitting.effects.grouped import KINDS, fit, panel


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def assert_same(a, b, rtol=1e-6):
    np.testing.assert_allclose([a.coef, a.std_err], [b.coef, b.std_err], rtol)
    assert a.log_likelihood == pytest.approx(b.log_likelihood, rel=1e-10)


def test_the_order_of_rows_and_the_labels_of_groups_do_not_matter(kind):
    changed = panel().sort_values(["g", "y"]).assign(g=lambda rows: "site " + (7 * rows.g % 31).astype(str))
    assert_same(fit(kind, "x + k", changed), fit(kind, "x + k"))


def test_units_and_origins_do_not_matter(kind):
    raw, tame = fit(kind, "I(1e6 * x + 3e9) + I(z / 1e6)"), fit(kind, "x + z")
    np.testing.assert_allclose(raw.coef[-2:] * [1e6, 1e-6], tame.coef[-2:], 1e-6)
    np.testing.assert_allclose(raw.std_err[-2:] * [1e6, 1e-6], tame.std_err[-2:], 1e-6)


def test_raw_powers_of_a_year_keep_their_digits(kind):
    rows = panel().assign(year=lambda rows: 2000 + np.rint(4 * rows.z))
    raw, tame = (fit(kind, f"x + {terms}", rows) for terms in ("poly(year, 3, raw=True)", "poly(year, 3)"))
    assert not raw.diagnosis.aliased
    assert (raw.coef["x"], raw.std_err["x"]) == pytest.approx((tame.coef["x"], tame.std_err["x"]), rel=1e-5)


def test_a_weight_repeats_its_row_or_in_a_conditional_model_its_set(kind):
    rows = panel().assign(w=lambda rows: rows.w * (rows.g != 4))
    repeated = rows.loc[rows.index.repeat(rows.w)]
    if kind == "conditional":
        repeated = repeated.assign(g=repeated.g + 100 * repeated.groupby(level=0).cumcount())
    assert_same(fit(kind, "x + k", rows, weights="w"), fit(kind, "x + k", repeated))


def test_an_offset_at_a_terms_estimate_leaves_the_other_estimates(kind):
    whole = fit(kind, "x + z")
    held = fit(kind, "x", panel().assign(shift=lambda rows: rows.z * whole.coef["z"]), offset="shift")
    assert (held.coef["x"], held.log_likelihood) == pytest.approx((whole.coef["x"], whole.log_likelihood), rel=1e-7)


def test_a_row_without_a_group_is_dropped_and_counted(kind):
    rows = panel().assign(g=lambda rows: rows.g.where(rows.index >= 5))
    model = fit(kind, "x", rows)
    assert not model.rows_used[:5].any()
    assert model.summary().to_dict()["missing"] == {"g": 5}
    assert_same(model, fit(kind, "x", panel()[5:]))
    assert quiet(model.predict_proba, rows)[:5].isna().all(axis=None)


def test_term_tests_and_compare_are_the_rise_in_deviance(kind):
    small, large = (fit(kind, terms, bias_correction=False) for terms in ("x", "x + k"))
    wanted = pytest.approx((small.deviance - large.deviance, 2), rel=1e-7)
    assert tuple(large.term_tests().loc["k", ["statistic", "df"]]) == wanted
    assert tuple(lk.compare(large, small)[["statistic", "df"]]) == wanted


def test_the_only_term_can_be_tested(kind):
    small, large = (fit(kind, terms, bias_correction=False) for terms in ("1", "x"))
    assert large.term_tests().statistic["x"] == pytest.approx(small.deviance - large.deviance, rel=1e-7)


def test_a_crude_ratio_is_that_of_the_term_alone_with_the_groups(kind):
    found = fit(kind, "x + k").odds_ratios(crude=True).crude_odds_ratio["x"]
    assert found == pytest.approx(np.exp(fit(kind, "x").coef["x"]), rel=1e-7)


def test_an_aliased_column_changes_nothing_and_is_named(kind):
    model = fit(kind, "x + I(2 * x) + z")
    assert model.diagnosis.aliased == ["I(2 * x)"]
    np.testing.assert_allclose(model.std_err.drop("I(2 * x)"), fit(kind, "x + z").std_err, 1e-6)


def test_a_flag_with_only_events_is_separated_and_the_rest_is_fitted_without_its_rows(kind):
    rows = panel().assign(flag=lambda rows: 1.0 * ((rows.y == 1) & (rows.z > 1.2)))
    model, rest = fit(kind, "x + flag", rows), fit(kind, "x", rows[rows.flag == 0])
    assert model.diagnosis.separated == {"flag": "+"}
    assert np.isnan(model.std_err["flag"])
    assert (model.coef["x"], model.std_err["x"]) == pytest.approx((rest.coef["x"], rest.std_err["x"]), rel=1e-6)


def test_complete_separation_has_no_errors(kind):
    model = fit(kind, "x", panel().assign(y=lambda rows: 1 * (rows.x > 0)))
    assert model.diagnosis.separated["x"] == "+"
    assert model.std_err.isna().all()
    assert "Complete separation" in str(model)


@pytest.mark.parametrize("terms", ["x + k", "1"])
def test_a_saved_or_pickled_model_is_the_same(kind, terms, tmp_path):
    model = fit(kind, terms)
    model.save(tmp_path / "model.json")
    for opened in lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert contents(opened._record) == contents(model._record)
        assert str(opened) == str(model)
        pd.testing.assert_frame_equal(quiet(opened.predict_proba, panel()), quiet(model.predict_proba, panel()))


def test_the_report_names_the_groups(kind, tmp_path):
    fit(kind, "x + k").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert 'id="odds-ratios"' in page
    assert "compare rows within the same group" in page
    assert ("ROC curve" in page) == ('id="effects"' in page) == (kind != "conditional")
    assert ("Random effects of Intercept by g" in page) == (kind == "mixed")


def test_a_dot_leaves_out_the_group(kind):
    assert list(fit(kind, ".", panel()[["y", "x", "g"]]).coef.drop("Intercept", errors="ignore").index) == ["x"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"alpha": 1, "l1_ratio": 1}, "(A lasso|A penalty) is not available when the model is"),
        ({"method": "firth"}, "Firth's method is not available"),
        ({"cov": "HC3"}, 'cov="HC3" is not available'),
        ({"target": "k"}, '"k" has 3 labels, and a model with .* takes two'),
    ],
)
def test_what_it_cannot_do_is_refused(kind, options, said):
    with pytest.raises(lk.InputError, match=said):
        fit(kind, "x", **options)


def test_it_is_not_streamed(kind, tmp_path):
    panel().to_csv(tmp_path / "rows.csv", index=False)
    assert_same(fit(kind, "x", tmp_path / "rows.csv"), fit(kind, "x"))
    with pytest.raises(lk.InputError, match="A model with groups needs all rows in memory"):
        fit(kind, "x", tmp_path / "rows.csv", memory_limit="1KB")


def test_groups_of_one_row_are_named(kind):
    with pytest.raises(lk.InputError, match=r'level of "g" to itself|"g" has a single observation'):
        fit(kind, "x", panel().assign(g=range(240)))


def test_an_outcome_that_is_constant_in_every_group_is_named(kind):
    with pytest.raises(lk.InputError, match=r'outcome never varies within (a group of )?"g"'):
        fit(kind, "x", panel().assign(y=lambda rows: rows.g % 2))


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ x", {"family": "conditional"}, "needs group"),
        ("y ~ x", {"group": "g"}, 'group needs family="conditional"'),
        ("y ~ x", {"quadrature": 5}, "quadrature needs a random effect"),
        ("y ~ x", {"absorb": ["gg"]}, 'absorb names "gg", but there is no such column'),
        ("y ~ x", {"absorb": ["y"]}, "is the target"),
        ("y ~ x", {"absorb": [None]}, "must be the name of a column"),
        ("y ~ x + (1 | g)", {"absorb": ["h"]}, "A random effect cannot be used with absorb"),
        ("y ~ x + (1 | g)", {"family": "fractional"}, 'cannot be used with family="fractional"'),
        ("y ~ x + (1 | g)", {"cluster": "g"}, "Give each kind of cluster a random effect"),
        ("y ~ x + (1 | g)", {"quadrature": 2.5}, "whole number from 1 to 100"),
        ("y ~ x + (x + z | g)", {"quadrature": 40}, "Use at most quadrature=32"),
        ("y ~ x | g", {}, "misplaced"),
        ("y ~ x * (1 | g)", {}, "misplaced"),
        ("y ~ (1 | g):x", {}, "misplaced"),
        ("y ~ x + ( | g)", {}, "incomplete"),
        ("y ~ x + (1 | log(z))", {}, "A group must be a column"),
        ("y ~ x + (1 | y)", {}, "cannot also be a group"),
        ("y ~ (1 | g) + (x | g)", {}, "two random effects for Intercept"),
        ("y ~ (x + I(2 * x) | g)", {}, "repeats the terms before it"),
        ("y ~ (C(g) | h)", {}, "the limit is 24"),
        ("y ~ x + (1 | games)", {}, "only one group"),
    ],
)
def test_a_mistake_is_named(formula, options, said):
    with pytest.raises(lk.InputError, match=said):
        lk.fit(formula, panel(), **options)
