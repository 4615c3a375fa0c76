"""Empty sparse columns are left out of a penalised fit, which must change nothing that a user sees."""

import numpy as np
import pytest
from scipy import sparse

import logitkit as lk

WIDTH, PLACES = 300, np.array([3, 4, 90, 150, 151, 299])


def problem(n_classes=2, timestamp=False):
    rng = np.random.default_rng(0)
    X = np.zeros((400, WIDTH))
    X[:, PLACES] = rng.normal(size=(400, 6)) * (rng.random((400, 6)) < 0.4)
    y = np.digitize(X.sum(axis=1) + rng.logistic(size=400), np.arange(n_classes - 1))
    if timestamp:
        X[:, 200] = 1e6 + rng.normal(size=400)
    return X, y


@pytest.mark.parametrize("timestamp", [False, True])
@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [
        (2, {}),
        (3, {"standardize": True}),
        (2, {"l1_ratio": 1, "penalty_factor": np.linspace(0.5, 2, WIDTH)}),
        (2, {"bounds": {"x7": (0.5, 1), "x8": (0, None), "x90": (None, 0.1)}}),
    ],
)
def test_a_fit_is_that_of_the_dense_array(n_classes, settings, timestamp):
    X, y = problem(n_classes, timestamp)
    dense, fit = (lk.LogisticRegression(**settings).fit(form, y) for form in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(fit.coef_, dense.coef_, atol=1e-6)
    np.testing.assert_allclose(fit.model_.contributions(X[:5]), dense.model_.contributions(X[:5]), rtol=1e-5, atol=1e-6)
    assert fit.diagnosis_.at_bound == dense.diagnosis_.at_bound
    fit.set_params(warm_start=True).fit(sparse.csr_array(X), y)
    np.testing.assert_allclose(fit.coef_, dense.coef_, atol=1e-6)


def test_an_empty_column_without_a_penalty_is_reported_by_its_own_name():
    X, y = problem()
    with pytest.warns(lk.AliasWarning, match="x120 is 0 in every row"):
        lk.LogisticRegression(penalty_factor=np.arange(WIDTH) != 120).fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", lambda fit, X, y: fit.score(X, y)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cross_validation_is_that_of_the_dense_array(l1_ratio, scoring):
    X, y = problem()
    search = lk.LogisticRegressionCV(alphas=4, l1_ratios=[l1_ratio], scoring=scoring, cv=3)
    dense, fit = (vars(search.fit(form, y)).copy() for form in (X, sparse.csr_array(X)))
    for name in ("alphas_", "scores_", "coefs_paths_", "coef_"):
        np.testing.assert_allclose(fit[name], dense[name], atol=1e-4)


def test_a_path_is_that_of_the_dense_array():
    X, y = problem(3)
    np.testing.assert_allclose(
        lk.path(sparse.csr_array(X), y, alphas=5).coefs, lk.path(X, y, alphas=5).coefs, atol=1e-6
    )
