import pickle

import array_api_strict
import dask.array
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


ALPHAS = [0.5, 20, 3]


def by_single_fits(X, y, new, offset=None, new_offset=None, **settings):
    fits = (lk.LogisticRegression(alpha=alpha, l1_ratio=1, **settings).fit(X, y, offset=offset) for alpha in ALPHAS)
    found = np.stack([fit.predict_proba(new, new_offset) for fit in fits], axis=-1)
    return found[:, 1] if found.shape[1] == 2 else found


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("classes", [2, 4])
def test_each_alpha_predicts_as_its_own_fit_does(form, classes):
    (X, y), (new, _) = numbers(classes=classes), numbers(n=7, seed=1)
    found = lk.path(form(X), y, alphas=ALPHAS).predict_proba(form(new))
    assert found.shape == ((7, 3) if classes == 2 else (7, 4, 3))
    np.testing.assert_allclose(found, by_single_fits(X, y, new), atol=1e-5)


def test_a_pickled_path_reads_a_frame_as_it_was_fitted():
    frame, y = mixed()
    fits = pickle.loads(pickle.dumps(lk.path(frame, y, alphas=ALPHAS)))
    new = frame[:5].assign(town=["York", "Hull", "York", "Ely", "Ely"])
    wanted = by_single_fits(frame, y, new, handle_unknown="ignore")
    np.testing.assert_allclose(fits.predict_proba(new, handle_unknown="ignore"), wanted, atol=1e-5)
    with pytest.raises(lk.InputError, match='"town" has "Hull" in row 1'):
        fits.predict_proba(new)
    with pytest.raises(lk.InputError, match="same order"):
        fits.predict_proba(frame[frame.columns[::-1]])


def test_an_offset_is_added_at_every_alpha_and_cannot_be_forgotten():
    offset = np.linspace(-1, 1, len(y))
    fits = lk.path(X, y, alphas=ALPHAS, offset=offset)
    np.testing.assert_allclose(fits.predict_proba(X, -offset), by_single_fits(X, y, X, offset, -offset), atol=1e-5)
    with pytest.raises(lk.InputError, match="offset=0"):
        fits.predict_proba(X)
    with pytest.raises(lk.InputError, match="An offset needs"):
        lk.path(*numbers(p=8, classes=3), alphas=ALPHAS).predict_proba(X, offset)


def test_bad_rows_are_named_even_in_a_column_that_no_alpha_uses():
    fits, new = lk.path(X, y, alphas=[1e6]), np.asfortranarray(X)
    new[3, 5] = np.nan
    with pytest.raises(lk.InputError, match="NaN in row 3, column 5"):
        fits.predict_proba(new)
    with pytest.raises(lk.InputError, match="X has 7 features"):
        fits.predict_proba(X[:, 1:])


@pytest.mark.parametrize("classes", [2, 3])
def test_rows_that_are_elsewhere_are_predicted_there(classes):
    X, y = numbers(classes=classes)
    fits, wanted = lk.path(X, y, alphas=ALPHAS), by_single_fits(X, y, X)
    np.testing.assert_allclose(fits.predict_proba(dask.array.from_array(X, (50, -1))).compute(), wanted, atol=1e-5)
    np.testing.assert_allclose(np.from_dlpack(fits.predict_proba(array_api_strict.asarray(X))), wanted, atol=1e-5)
