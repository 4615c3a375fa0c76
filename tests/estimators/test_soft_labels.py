"""A soft label stands for a row for each class, weighted by its share."""

import pickle
import sqlite3
import tracemalloc
from contextlib import closing

import dask.array as da
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import logitkit as lk

CLASSES = pytest.mark.parametrize("k", [2, 4])


def problem(k, n=300, p=4):
    """Some rows have a hard label, and some lack one class."""
    rng = np.random.default_rng(k)
    X = rng.normal(size=(n, p))
    shares = softmax(X @ rng.normal(size=(p, k)) / np.sqrt(p) + rng.normal(size=(n, k)), axis=1)
    shares[::7] = np.eye(k)[rng.integers(k, size=len(shares[::7]))]
    shares[1::7, 0] = 0
    return X, shares / shares.sum(axis=1, keepdims=True)


def repeated(X, shares, weight=1.0):
    rows, labels = np.nonzero(shares)
    return X[rows], labels, (shares * np.reshape(weight, (-1, 1)))[rows, labels]


def soft(**settings):
    return lk.LogisticRegression(soft_labels=True, **settings)


def assert_same(found, wanted, atol=1e-6):
    np.testing.assert_allclose(found.coef_, wanted.coef_, atol=atol)
    np.testing.assert_allclose(found.intercept_, wanted.intercept_, atol=atol)


@CLASSES
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha": 0},
        {"alpha": 8, "l1_ratio": 0.9},
        {"class_weight": "balanced", "standardize": True},
        {"class_weight": {0: 3, 1: 0.5}, "fit_intercept": False},
    ],
    ids=str,
)
def test_the_fit_is_that_of_repeated_rows(settings, form, weighted, k):
    X, shares = problem(k)
    weight = np.arange(len(X)) % 4 if weighted else None
    rows = repeated(X, shares, weight if weighted else 1.0)
    found = soft(tol=1e-8, **settings).fit(form(X), shares, weight)
    wanted = lk.LogisticRegression(tol=1e-8, **settings).fit(*rows)
    assert_same(found, wanted)
    assert found.classes_.tolist() == list(range(k))
    assert found.score(form(X), shares, weight) == pytest.approx(wanted.score(*rows))


@pytest.mark.parametrize("settings", [{}, {"alpha": 30, "l1_ratio": 1}], ids=["ridge", "lasso"])
@pytest.mark.parametrize(("n", "p", "density"), [(60_000, 12, 1), (300, 900, 1), (4000, 3000, 0.01)])
def test_solvers_for_other_shapes_reach_the_same_fit(n, p, density, settings):
    X, shares = problem(3, n, p)
    X = X if density == 1 else sparse.csr_array(10 * X * (np.random.default_rng(0).random(X.shape) < density))
    found, wanted = soft(**settings).fit(X, shares), lk.LogisticRegression(**settings).fit(*repeated(X, shares))
    assert found.diagnosis_.converged
    np.testing.assert_allclose(found.predict_proba(X), wanted.predict_proba(X), atol=2e-4)


def test_a_vector_is_the_second_class_and_takes_an_offset_and_bounds():
    X, shares = problem(2)
    settings = {"bounds": {"x1": (0.5, None)}, "tol": 1e-8}
    both, labels, weight = repeated(X, shares)
    found = soft(**settings).fit(X[:, 1:], shares[:, 1], offset=X[:, 0])
    assert_same(found, lk.LogisticRegression(**settings).fit(both[:, 1:], labels, weight, both[:, 0]))


@CLASSES
def test_hard_labels_are_the_special_case(k):
    X, shares = problem(k)
    labels = shares.argmax(axis=1)
    found, wanted = soft().fit(X, np.eye(k)[labels]), lk.LogisticRegression().fit(X, labels)
    assert_same(found, wanted, 1e-12)
    assert found.score(X, labels) == wanted.score(X, labels)


@CLASSES
def test_errors_are_the_sandwich_and_weights_count_rows(k):
    X, shares = problem(k)
    counts = 1 + np.arange(len(X)) % 3
    fit = soft(alpha=0).fit(X, shares, counts)
    X, shares = X.repeat(counts, axis=0), shares.repeat(counts, axis=0)
    fitted, columns = fit.predict_proba(X), np.insert(X, 0, 1, axis=1)
    scores = np.einsum("ia,ij->iaj", (fitted - shares)[:, 1:], columns).reshape(len(X), -1)
    bend = fitted[:, 1:, None] * (np.eye(k - 1) - fitted[:, None, 1:])
    bread = np.linalg.inv(np.einsum("iab,ij,il->ajbl", bend, columns, columns).reshape(scores.shape[1], -1))
    np.testing.assert_allclose(fit.model_.covariance, bread @ scores.T @ scores @ bread, rtol=1e-5, atol=1e-10)
    some = shares > 0
    assert fit.model_.deviance == pytest.approx(2 * np.sum(shares[some] * np.log(shares[some] / fitted[some])))
    assert np.isnan(fit.model_.aic)
    assert "HC0" in str(fit.model_.summary())


@CLASSES
def test_a_level_without_any_share_of_a_class_is_separated(k):
    X, shares = problem(k)
    frame = pd.DataFrame({"x": X[:, 0], "g": np.where(np.arange(len(X)) % 7 == 1, "b", "a")})
    with pytest.warns(
        lk.SeparationWarning, match='Level "b" of g has 43 rows and (only shares of 1|none of class "0")'
    ):
        found = soft(alpha=0).fit(frame, shares)
    rows, labels, weight = repeated(np.arange(len(X)), shares)
    with pytest.warns(lk.SeparationWarning):
        wanted = lk.LogisticRegression(alpha=0).fit(frame.iloc[rows], labels, weight)
    assert found.diagnosis_.separated == wanted.diagnosis_.separated
    np.testing.assert_allclose(found.predict_proba(frame), wanted.predict_proba(frame), atol=1e-6)


@CLASSES
def test_smoothed_labels_of_separable_rows_have_a_finite_fit(k):
    x = np.linspace(0, k, 200, endpoint=False)
    shares = np.eye(k)[x.astype(int)] * (1 - k * 1e-4) + 1e-4
    fit = soft(alpha=0).fit(x[:, None], shares)
    assert fit.diagnosis_.converged
    assert not fit.diagnosis_.separated
    assert_same(fit, lk.LogisticRegression(alpha=0).fit(*repeated(x[:, None], shares)), 1e-5)


@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning", "ignore::logitkit.AliasWarning")
@pytest.mark.parametrize("seed", range(30))
def test_small_tables_are_separated_as_their_repeated_rows_are(seed):
    rng = np.random.default_rng(seed)
    X, masses = rng.integers(3, size=(7, 2)), rng.random((7, 3)) * (rng.random((7, 3)) < 0.25)
    masses[np.arange(7), np.arange(7) % 3] += 0.3
    shares = masses / masses.sum(axis=1, keepdims=True)
    found, wanted = soft(alpha=0).fit(X, shares), lk.LogisticRegression(alpha=0).fit(*repeated(X, shares))
    assert found.diagnosis_.separated == wanted.diagnosis_.separated
    np.testing.assert_allclose(found.predict_proba(X), wanted.predict_proba(X), atol=1e-6)


@CLASSES
@pytest.mark.parametrize("alpha", [0, 1])
def test_the_fit_survives_every_way_of_keeping_it(alpha, k, tmp_path):
    X, shares = problem(k)
    frame = pd.DataFrame(X, columns=list("abcd"))
    fit = clone(soft(alpha=alpha)).fit(frame, shares)
    wanted = fit.predict_proba(frame)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict_proba(frame), wanted)
    np.testing.assert_allclose(fit.to_sklearn().predict_proba(frame), wanted)
    fit.model_.save(tmp_path / "model.json")
    model = lk.load(tmp_path / "model.json")
    np.testing.assert_allclose(model.predict_proba(frame), wanted)
    assert str(model.summary()) == str(fit.model_.summary())
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("rows", database)
        by_sql = pd.read_sql(model.to_sql("sqlite", "rows"), database)
    np.testing.assert_allclose(by_sql[f"p_{k - 1}"], wanted[:, -1])
    session = onnxruntime.InferenceSession(model.to_onnx(matrix=True).SerializeToString())
    np.testing.assert_allclose(session.run(["probabilities"], {session.get_inputs()[0].name: X})[0], wanted, rtol=1e-6)


@CLASSES
@pytest.mark.parametrize("scoring", ["auto", "neg_brier_score", "accuracy"])
def test_cross_validation_scores_as_repeated_rows_kept_together(scoring, k):
    X, shares = problem(k)
    fold_of, settings = np.arange(len(X)) % 3, {"alphas": [100, 10, 1], "scoring": scoring, "tol": 1e-8}

    def folds(numbers):
        return [(numbers != fold, numbers == fold) for fold in range(3)]

    found = lk.LogisticRegressionCV(soft_labels=True, cv=folds(fold_of), **settings).fit(X, shares)
    wanted = lk.LogisticRegressionCV(cv=folds(repeated(fold_of, shares)[0]), **settings).fit(*repeated(X, shares))
    np.testing.assert_allclose(found.scores_, wanted.scores_, rtol=1e-6)
    assert_same(found, wanted)
    assert found.score(X, shares) == pytest.approx(wanted.score(*repeated(X, shares)))


@CLASSES
def test_default_folds_a_search_and_a_path_take_soft_labels(k):
    X, shares = problem(k)
    y = shares[:, 1] if k == 2 else shares
    assert lk.LogisticRegressionCV(soft_labels=True).fit(X, y).diagnosis_.converged
    assert GridSearchCV(soft(), {"alpha": [1, 1e6]}, error_score="raise").fit(X, y).best_params_ == {"alpha": 1}
    rows, labels, weight = repeated(X, shares)
    found = lk.path(X, y, alphas=5, l1_ratio=0.9, soft_labels=True, tol=1e-8)
    wanted = lk.path(rows, labels, alphas=5, l1_ratio=0.9, sample_weight=weight, tol=1e-8)
    np.testing.assert_allclose(found.coefs, wanted.coefs, atol=1e-6)


def test_X_is_not_copied():
    X, shares = problem(3, 100_000, 50)
    soft().fit(X, shares)
    tracemalloc.start()
    soft().fit(X, shares)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.7 * X.nbytes


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.2, 0.5, 1.5], "1.5 in row 2"),
        ([0, 1, 2], "2 in row 2.*rows by classes"),
        ([0.2, np.nan, 1], "nan in row 1"),
        ([[0.5, 0.5], [1.2, -0.2], [0, 1]], "1.2 in row 1"),
        ([[0.5, 0.5, 0], [0.33, 0.33, 0.33], [0, 1, 0]], "Row 1 of y adds up to 0.99,"),
        (["a", "b", "a"], "must hold numbers.*row 0"),
        ([0.2, 0.5], "X has 3 rows and y has 2"),
    ],
)
def test_a_bad_label_is_refused_by_its_row(y, message):
    with pytest.raises(lk.InputError, match=message):
        soft().fit([[1], [2], [3]], y)


def test_float32_probabilities_are_close_enough():
    X, shares = problem(4)
    assert_same(soft().fit(X, shares.astype(np.float32)), soft().fit(X, shares))


def test_what_cannot_take_soft_labels_says_so():
    X, shares = problem(4)
    with pytest.raises(lk.InputError, match="not available on Dask or on a device"):
        soft().fit(da.from_array(X), shares)
    with pytest.raises(lk.InputError, match="offset needs"):
        soft().fit(X, shares, offset=X[:, 0])
    with pytest.raises(lk.InputError, match="make_scorer"):
        lk.LogisticRegressionCV(soft_labels=True, scoring=lambda fit, X, y: 0).fit(X, shares)
    with pytest.raises(lk.InputError, match="soft_labels=True"):
        lk.LogisticRegression().fit(X, shares[:, 0])
    with pytest.raises(lk.InputError, match="soft_labels=True"):
        lk.LogisticRegression().fit(X, shares)
