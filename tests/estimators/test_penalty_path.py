import numpy as np
import pytest
from scipy import sparse

import logitkit as lk
from tests.estimators.problems import assert_optimal, mixed, numbers, reference

X, y = numbers(p=8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("ratio", [1, 0.5])
def test_the_path_starts_where_the_first_coefficient_enters_and_is_optimal_throughout(form, ratio):
    fits = lk.path(form(X), y, l1_ratio=ratio)
    assert (fits.coefs.shape, fits.intercepts.shape) == ((100, 8), (100,))
    assert fits.alphas[0] == pytest.approx(np.abs(X.T @ (y - y.mean())).max() / ratio)
    assert np.count_nonzero(fits.coefs, axis=1)[[0, 1, -1]].tolist() == [0, 1, 8]
    for alpha, coef, intercept in zip(fits.alphas, fits.coefs, fits.intercepts, strict=True):
        assert_optimal(X, y, coef, intercept, alpha * ratio, alpha * (1 - ratio))


def test_given_alphas_keep_their_order_with_many_classes():
    X, y = numbers(classes=3)
    fits = lk.path(X, y, alphas=[1, 100, 0.01], l1_ratio=0)
    expected = [reference(alpha).fit(X, y) for alpha in (1, 100, 0.01)]
    np.testing.assert_allclose(fits.coefs, [fit.coef_ for fit in expected], atol=1e-6)
    np.testing.assert_allclose(fits.intercepts, [fit.intercept_ for fit in expected], atol=1e-6)


def test_many_classes_intercepts_sum_to_zero_under_a_lasso_whose_coefficients_do_not():
    X, y = numbers(classes=3)
    fits = lk.path(X + 5, y, alphas=[3, 1])
    assert np.abs(fits.coefs.sum(axis=1)).max() > 0.1
    np.testing.assert_allclose(fits.intercepts.sum(axis=1), 0, atol=1e-12)


def test_an_unpenalised_column_is_in_from_the_start():
    weight, offset, factors = np.arange(120) % 3, np.linspace(0, 1, 120), np.arange(8)
    fits = lk.path(X, y, alphas=20, sample_weight=weight, offset=offset, penalty_factor=factors)
    assert np.flatnonzero(fits.coefs[0]).tolist() == [0]
    assert np.count_nonzero(fits.coefs[1]) > 1
    assert_optimal(X, y, fits.coefs[5], fits.intercepts[5], fits.alphas[5] * factors, 0, weight, offset)


def test_terms_are_named_from_the_frame():
    assert lk.path(*mixed(), alphas=2).terms == ("age", "town[Bath]", "town[Ely]", "town[York]", "smokes", "visits")


def test_columns_that_say_nothing_still_give_a_path():
    fits = lk.path([[0], [0], [1], [1]], [0, 1, 0, 1], alphas=3)
    assert np.all(np.diff(fits.alphas) < 0)
    assert not fits.coefs.any()


def test_stopping_short_warns_and_is_recorded():
    with pytest.warns(lk.ConvergenceWarning, match="alpha=0.1"):
        assert not lk.path(X, y, alphas=[0.1], max_iter=1).converged.any()
