"""Ridges side by side, against plain NumPy's optimum and the duality gap of a single fit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.multiclass import OneVsRestClassifier

import logitkit as lk
from logitkit.estimators import cross_validated, labels
from logitkit.fitting import lanes, tuning
from logitkit.matrices.building import from_array, from_scipy
from logitkit.responses.likelihood import Outcome
from logitkit.solvers.lanes import newton
from logitkit.solvers.lanes.losses import Losses
from logitkit.solvers.lanes.products import Products
from logitkit.solvers.lanes.registers import LANES
from logitkit.solvers.lanes.rows import lane_rows
from logitkit.solvers.lanes.workspace import Workspace
from tests.estimators.problems import reference
from tests.solvers.judge import Case, assert_promises_kept


def problem(kind, n=3001, p=60, count=5):
    random = np.random.default_rng(1)
    X = random.normal(size=(n, p))
    if kind == "sparse":
        X = np.abs(X) * (random.random((n, p)) < 0.8 * np.arange(1, p + 1) ** -0.1)
    else:
        X = X + 3 * X[:, :1]
    logits = (X - X.mean(axis=0)) @ random.normal(size=(p, count)) / 3 - np.linspace(0, 7, count)
    Y = (random.random((n, count)) < expit(logits)).astype(int)
    if kind == "unscaled":
        X = np.asfortranarray(X * np.geomspace(1e-2, 1e2, p) + 1e3)
    return sparse.csr_array(X) if kind == "sparse" else X, Y


def alone(fit, at):
    own = lk.LogisticRegression()
    own.coef_, own.intercept_, own.diagnosis_ = fit.coef_[[at]], fit.intercept_[[at]], fit.model_[at].diagnosis
    return own


@pytest.fixture
def only_lanes(monkeypatch):
    monkeypatch.setattr(labels, "solve", lambda _: pytest.fail("The lanes left a label to a fit of its own."))


@pytest.mark.parametrize("kind", ["sparse", "correlated", "unscaled"])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_lane_keeps_the_promises(kind, weighted, only_lanes):
    X, Y = problem(kind)
    weight = np.random.default_rng(2).integers(0, 4, len(Y)) / 2 if weighted else None
    fit = lk.LogisticRegression(alpha=0.3).fit(X, Y, weight)
    if kind == "unscaled":  # So far from 0, the judge's own rounding would exceed the gap.
        X, fit.intercept_ = X - 1e3, fit.intercept_ + 1e3 * fit.coef_.sum(axis=1)
    for at in range(Y.shape[1]):
        assert_promises_kept(Case(X, Y[:, at], 0.3, weight=weight), alone(fit, at))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 70), st.integers(1, 9), st.booleans(), st.booleans(), st.integers(0, 99))
def test_losses_gradients_and_products_are_numpys(n, p, is_sparse, has_intercept, seed):
    random = np.random.default_rng(seed)
    X, ridge = random.normal(size=(n, p)) * (random.random((n, p)) < 0.6), random.uniform(0.5, 2, p)
    Y, W, offset = (random.random((LANES, n)) < 0.4) * 1.0, random.uniform(0.1, 2, (LANES, n)), random.normal(size=n)
    rows = lane_rows(from_scipy(sparse.csr_array(X)) if is_sparse else from_array(X), ridge, has_intercept)
    A = (X - rows.axes.mean) @ rows.axes.to_columns(np.eye(p)).T
    space = Workspace(rows)
    losses = Losses(rows, space, [Outcome(y, w, offset) for y, w in zip(Y, W, strict=True)])
    coef, intercept = random.normal(size=(p, LANES)), random.normal(size=LANES)

    z = A @ coef + intercept + offset[:, None]
    residual, curvature = W.T * (expit(z) - Y.T), W.T * expit(z) * expit(-z)

    def after_intercept(values):
        return A.T @ (values - has_intercept * curvature * values.sum(axis=0) / curvature.sum(axis=0))

    for dtype, error in (np.float32, 1e-5), (np.float64, 1e-13):
        loss = losses.evaluate(intercept, coef.astype(dtype)).loss
        np.testing.assert_allclose(loss, (W.T * np.logaddexp(0, (1 - 2 * Y.T) * z)).sum(axis=0), rtol=error)
        np.testing.assert_allclose(losses.gradient(), after_intercept(residual), atol=1e-4)
    product = Products(rows, space, np.full(LANES, 1e-30)).times(coef.astype(np.float32))[0]
    np.testing.assert_allclose(product, after_intercept(curvature * (A @ coef)), atol=1e-4)


def test_rare_levels_beside_raw_numbers_stay_in_the_lanes(only_lanes):
    random, n = np.random.default_rng(4), 4000
    numbers = random.normal(size=(n, 30)).cumsum(axis=1).cumsum(axis=1)  # Neighbours nearly repeat each other.
    levels = {name: pd.Categorical(random.geometric(0.2, n)) for name in "abc"}
    Y = random.random((n, 3)) < expit(numbers[:, :1] - [0, 2, 4])
    frame = pd.DataFrame(numbers).add_prefix("x").assign(**levels)
    fit = lk.LogisticRegression(alpha=0.01).fit(frame, Y)
    X = pd.get_dummies(frame).to_numpy(float)
    wanted = OneVsRestClassifier(reference(0.01)).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(fit.predict_proba(frame), wanted, atol=1e-6)


def test_a_sample_of_rare_labels_rows_leads_to_the_optimum_of_all(only_lanes):
    X = sparse.random_array((8000, 80), density=0.1, format="csr", random_state=0)
    Y = np.random.default_rng(3).random((8000, 4)) < expit(5 * X[:, :4].toarray() - 7)
    fit = lk.LogisticRegression().fit(X, Y)
    for at, y in enumerate(Y.T):
        assert_promises_kept(Case(X, y * 1), alone(fit, at))


@pytest.mark.parametrize("kind", ["sparse", "correlated"])
def test_a_lane_that_stops_short_is_not_proved_and_goes_on_alone(kind, monkeypatch):
    X, Y = problem(kind)
    monkeypatch.setattr(newton, "MOST_STEPS", 4)
    monkeypatch.setattr(newton, "MOST_ROUGH_STEPS", 0)
    seen, real = [], labels.in_lanes
    monkeypatch.setattr(
        labels, "in_lanes", lambda rows, own: seen.extend(zip(own, real(rows, own), strict=True)) or real(rows, own)
    )
    fit = lk.LogisticRegression().fit(X, Y)
    assert fit.diagnosis_.converged
    assert not all(reached.converged for _, reached in seen)
    for own, reached in seen:
        case, stopped = Case(X, own.source.whole.outcome.y), lk.LogisticRegression()
        stopped.coef_, stopped.intercept_ = reached.theta[:, 1:], reached.theta[:, 0]
        assert case.judge(stopped).value - case.judge(case.fit()).value <= reached.gap
    np.testing.assert_allclose(fit.coef_, [Case(X, y).fit().coef_[0] for y in Y.T], atol=1e-5)


def test_a_loss_that_overflows_float32_proves_nothing():
    X, Y = problem("correlated")
    usual = lk.LogisticRegressionCV(alphas=[1, 100], cv=3, refit=False).fit(X, Y[:, 0])
    heavy = lk.LogisticRegressionCV(alphas=[1e39, 1e41], cv=3, refit=False).fit(X, Y[:, 0], np.full(len(Y), 1e39))
    np.testing.assert_allclose(heavy.scores_, usual.scores_, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_copy_of_sparse_rows_is_no_larger_than_they_are(dtype):
    X = sparse.random_array((2000, 500), density=0.3, format="csr", dtype=dtype, random_state=0)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # An old SciPy draws them as int64.
    lane_rows(from_scipy(X), np.ones(500), True)
    tracemalloc.start()
    lane_rows(from_scipy(X), np.ones(500), True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * X.nnz * (4 + 4)


@pytest.mark.parametrize("cv", [3, 17])
def test_folds_in_lanes_score_as_they_do_one_by_one(cv, monkeypatch):
    X, Y = problem("sparse")
    search = lk.LogisticRegressionCV(alphas=[0.1, 300, 3, 1, 30, 10, 100], l1_ratios=[0], cv=cv)
    with monkeypatch.context() as patch:
        for module in lanes, tuning:
            patch.setattr(module, "fit_path", lambda *_: pytest.fail("A fold was fitted alone."))
        together = search.fit(X, Y[:, 1]).scores_
    monkeypatch.setattr(cross_validated, "rows_for_folds", lambda *_: None)
    np.testing.assert_allclose(together, search.fit(X, Y[:, 1]).scores_, rtol=1e-5)
