import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import softmax
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from logitkit import GaussianClassifier, InputError

KINDS = ["shared", "separate", "diagonal"]
X, y = (array[10:] for array in load_iris(return_X_y=True))  # Classes of unequal size.


def wide(n=12, p=30):
    labels = np.arange(n) % 2
    return np.random.default_rng(0).normal(size=(n, p)) + labels[:, None], labels


def by_bayes_rule(X, y, kind, shrinkage, at):
    groups = [X[y == label] for label in np.unique(y)]
    own = [np.cov(group.T, bias=True) for group in groups]
    pooled = np.average(own, axis=0, weights=[len(group) for group in groups])
    chosen = {"shared": [pooled] * len(own), "separate": own, "diagonal": [np.diag(np.diag(c)) for c in own]}[kind]
    shrunk = [(1 - shrinkage) * c + shrinkage * np.diag(np.diag(pooled)) for c in chosen]
    joint = [
        stats.multivariate_normal(g.mean(0), c).logpdf(at) + np.log(len(g)) for g, c in zip(groups, shrunk, strict=True)
    ]
    return softmax(np.transpose(joint), axis=1), shrunk[0] if kind == "shared" else shrunk


@parametrize_with_checks([GaussianClassifier(kind) for kind in KINDS])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("data", "shrinkage"), [((X, y), None), ((X, y), 0.3), (wide(), 0.3)])
def test_it_is_bayes_rule_on_gaussian_densities(kind, data, shrinkage):
    model, at = GaussianClassifier(kind, shrinkage=shrinkage).fit(*data), (data[0] + data[0][::-1]) / 2
    probabilities, covariance = by_bayes_rule(*data, kind, shrinkage or 0, at)
    np.testing.assert_allclose(model.predict_proba(at), probabilities, rtol=1e-9)
    np.testing.assert_allclose(model.covariance_, covariance, atol=1e-12)


@pytest.mark.parametrize("priors", [None, [0.2, 0.5, 0.3]])
def test_it_agrees_with_scikit_learn(priors):
    peers = {
        "separate": QuadraticDiscriminantAnalysis(priors=priors),
        "diagonal": GaussianNB(priors=priors, var_smoothing=0),
    }
    if priors is None:  # Given priors, scikit-learn pools the covariances by those and not by the rows.
        peers["shared"] = LinearDiscriminantAnalysis(solver="lsqr")
    for kind, peer in peers.items():
        ours = GaussianClassifier(kind, priors=priors).fit(X, y)
        peer.fit(X, y)
        if kind == "separate":  # Older releases divide each covariance by n − 1, and later ones by n, as we do.
            peer.scalings_ = [each * X[y == k].var(axis=0).sum() / each.sum() for k, each in enumerate(peer.scalings_)]
        np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-10)


def test_a_shared_covariance_implies_linear_log_odds():
    rows, labels = X[y < 2], y[y < 2]
    model, peer = (GaussianClassifier().fit(rows, labels), LinearDiscriminantAnalysis(solver="lsqr").fit(rows, labels))
    np.testing.assert_allclose(model.coef_, peer.coef_, rtol=1e-10)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, rtol=1e-10)


def test_many_classes_have_symmetric_coefficients():
    model = GaussianClassifier().fit(X, y)
    np.testing.assert_allclose(softmax(X @ model.coef_.T + model.intercept_, axis=1), model.predict_proba(X), rtol=1e-9)
    np.testing.assert_allclose([*model.coef_.sum(axis=0), model.intercept_.sum()], 0, atol=1e-10)


def test_quadratic_log_odds_have_no_coefficients():
    with pytest.raises(AttributeError, match="shared"):
        _ = GaussianClassifier("separate").fit(X, y).coef_


@pytest.mark.parametrize(("data", "shrinkage"), [((X, y), "auto"), (wide(), None)])
def test_automatic_shrinkage_is_ledoit_and_wolfs(data, shrinkage):
    model = GaussianClassifier(shrinkage=shrinkage).fit(*data)
    residuals = data[0] - model.means_[data[1]]
    expected = ledoit_wolf_shrinkage(residuals / residuals.std(axis=0), assume_centered=True)
    assert model.shrinkage_ == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_far_more_columns_than_rows_need_no_square_matrix(kind):
    rows, labels = wide(12, 100_000)
    assert GaussianClassifier(kind).fit(rows[:8], labels[:8]).predict_proba(rows).shape == (12, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_units_and_constant_columns_do_not_matter(kind):
    odd = np.column_stack([X * [1e-200, 1e200, 1, 1] + [0, 0, 1e4, 0], np.full(len(X), 7.0)])
    plain, moved = (GaussianClassifier(kind, shrinkage="auto").fit(rows, y).predict_proba(rows) for rows in (X, odd))
    np.testing.assert_allclose(moved, plain, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_one_row_for_each_class_is_enough(kind):
    assert GaussianClassifier(kind).fit([[0, 1], [2, 3]], [0, 1]).predict([[0.5, 1], [2, 4]]).tolist() == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_without_weight_is_never_predicted(kind):
    weighted = GaussianClassifier(kind).fit(X, y, sample_weight=y > 0).predict_proba(X)
    without = GaussianClassifier(kind).fit(X[y > 0], y[y > 0]).predict_proba(X)
    np.testing.assert_allclose(weighted, np.column_stack([np.zeros(len(X)), without]), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"shrinkage": 0}, wide(), "singular"),
        ({"shrinkage": 2}, (X, y), "from 0 to 1"),
        ({"covariance": "full"}, (X, y), '"separate"'),
        ({"priors": [0.5, 0.5]}, (X, y), "3 numbers"),
        ({}, (sparse.csr_array(X), y), "toarray"),
        ({}, (pd.DataFrame({"a": [1.0, 2], "b": ["u", "v"]}), [0, 1]), 'Column "b" holds categories'),
        ({}, ([[1, 2], [3, np.nan]], [0, 1]), "NaN in row 1, column 1"),
        ({}, ([[1.7e308], [-1.7e308]], [0, 1]), "overflow"),
    ],
)
def test_bad_input_is_named(options, data, message):
    with pytest.raises(InputError, match=message):
        GaussianClassifier(**options).fit(*data)
