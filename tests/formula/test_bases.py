import json
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import BSpline
from sklearn.preprocessing import Normalizer, PolynomialFeatures

from logitkit.runtime.errors import InputError
from tests.formula.designs import design_of, learnt_matrix, matrix_of, table_of

R_CASES = json.loads(Path(__file__).with_name("r_bases.json").read_text())["cases"]


@pytest.mark.parametrize("case", R_CASES, ids=[case["term"] for case in R_CASES])
def test_columns_are_those_of_r(case):
    design = design_of(case["term"], table_of(x=case["x"]))
    got = matrix_of(design, table_of(x=case["at"]))
    np.testing.assert_allclose(got.T, case["columns"], rtol=1e-11, atol=1e-12)


def test_b_splines_go_on_along_their_tangents():
    design = design_of("bs(x, knots=[2, 5])", table_of(x=np.arange(11)))
    splines = BSpline([0] * 4 + [2, 5] + [10] * 4, np.eye(6)[:, 1:], 3)
    expected = [splines(0) - 30 * splines(0, nu=1), splines(10) + 90 * splines(10, nu=1)]
    np.testing.assert_allclose(matrix_of(design, table_of(x=[-30, 100])), expected, atol=1e-12)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e9, 1), (0, 1e-12), (0, 1e100)])
def test_high_degree_stays_orthonormal_on_skewed_data_in_any_units(shift, unit):
    x = shift + unit * np.random.default_rng(1).exponential(size=2000)
    basis = np.column_stack([np.full(2000, 2000**-0.5), learnt_matrix("poly(x, 10)", table_of(x=x))])
    np.testing.assert_allclose(basis.T @ basis, np.eye(11), atol=1e-8)


def test_poly_of_several_columns_gives_all_products():
    x = np.random.default_rng(2).normal(size=(9, 3))
    table = table_of(a=x[:, 0], b=x[:, 1], c=x[:, 2])
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(x)
    np.testing.assert_allclose(learnt_matrix("poly(a, b, c, degree=3)", table), expected, rtol=1e-14)
    labels = ["a", "b", "a^2", "a*b", "b^2"]
    assert list(design_of("poly(a, b, 2)", table).names) == [f"poly(a, b, 2)[{label}]" for label in labels]


def test_unit_scales_rows_and_leaves_a_zero_row():
    x = np.array([[3.0, -4.0], [0.0, 0.0], [0.0, 2.0]])
    got = learnt_matrix("unit(a, b)", table_of(a=x[:, 0], b=x[:, 1]))
    np.testing.assert_allclose(got, Normalizer().fit_transform(x), rtol=1e-15)


@pytest.mark.parametrize(
    ("term", "x", "message"),
    [
        ("poly(x, 3)", [0.1, 0.2, 0.7] * 5, "more distinct values than its degree, and the data has 3"),
        ("poly(x, 1)", [0.1] * 7, "the data has 1"),
        ("ns(x, 3)", [0] * 20 + [1], "too few distinct values"),
        ("bs(x)", [2, 2], "too few distinct values"),
        ("ns(x, knots=[9])", [1, 2, 3], "strictly between 1 and 3"),
        ("ns(x, 2, lower_bound=5)", [1, 2, 3], "no values between its bounds"),
        ("bs(x, 4)", [1e-200, 2e-200, 3e-200], "too large or too small"),
        ("bs(x, 4)", [1e200, 2e200, 3e200], "too large or too small"),
        ("poly(x, 2)", [-1.7e308, 1.6e308, 1.7e308], "too large or too small"),
        ("scale(x)", [0.1] * 7, "is constant"),
    ],
)
def test_data_that_cannot_carry_the_basis_is_refused(term, x, message):
    with pytest.raises(InputError, match=message):
        design_of(term, table_of(x=x))
