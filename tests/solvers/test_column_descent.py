"""Coordinate descent on sparse columns that are hard for it: repeated, dependent, or in raw units."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import logitkit as lk
from logitkit.solvers.lasso.column_model import ColumnModel
from logitkit.solvers.lasso.working_set import WorkingSets
from tests.solvers.judge import Case


def words(n=3000, p=4000):
    rng = np.random.default_rng(0)
    entries = rng.uniform(0.1, 0.5, 10 * n), (np.arange(n).repeat(10), (p ** rng.random(10 * n)).astype(int))
    X = sparse.csr_array(entries, shape=(n, p))
    return X, 1 * (X @ rng.normal(0, 3, p) + rng.logistic(size=n) > 0), rng


@pytest.fixture
def sweeps(monkeypatch):
    """One entry for each sweep. No other solver may take over."""
    seen, sweep = [], ColumnModel.sweep
    monkeypatch.setattr(ColumnModel, "sweep", lambda model: seen.append(None) or sweep(model))
    monkeypatch.delattr(WorkingSets, "solve")
    return seen


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("factor", [1, -1])
def test_near_copies_cost_few_sweeps(factor, fit_intercept, sweeps):
    X, y, rng = words()
    near = X * factor
    near.data *= 1 + 1e-3 * rng.standard_normal(near.nnz)
    both = sparse.hstack([X, near], format="csr")
    fit = lk.LogisticRegression(alpha=0.1, l1_ratio=1, fit_intercept=fit_intercept).fit(both, y)
    coef, gradient = fit.coef_[0], (expit(fit.decision_function(both)) - y) @ both
    assert fit.diagnosis_.converged
    assert np.abs(gradient).max() < 0.1 + 1e-6
    np.testing.assert_allclose(gradient[coef != 0], -0.1 * np.sign(coef[coef != 0]), atol=1e-6)
    assert 0 < len(sweeps) < 300


def test_of_two_equal_columns_one_stays_at_zero():
    X, y, _ = words()
    coef = lk.LogisticRegression(alpha=0.1, l1_ratio=1).fit(sparse.hstack([X, X], format="csr"), y).coef_[0]
    assert not np.prod(np.split(coef, 2), axis=0).any()


@pytest.mark.parametrize("raw_numbers", [0, 8])
def test_many_classes_on_whole_sets_of_dummies_cost_few_sweeps(raw_numbers, sweeps):
    """Each set sums to the intercept, and the classes can all shift together: only the penalty settles either."""
    rng, n = np.random.default_rng(0), 6000
    sets = [sparse.eye_array(k, format="csr")[rng.zipf(1.2, n) % k] for k in (3, 15, 60, 900)]
    numbers = 2000 + 500 * rng.standard_normal((n, 1)) + 20 * rng.standard_normal((n, raw_numbers))
    X = sparse.hstack([*sets, 100 * numbers], format="csr")
    case = Case(X, np.argmax(X[:, :978] @ rng.normal(0, 0.3, (978, 8)) + rng.gumbel(size=(n, 8)), axis=1), 1, 1)
    fit = case.fit()
    assert fit.diagnosis_.converged
    assert case.judge(fit).steepest() < 1e-6
    assert len(sweeps) < 200


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_beyond_the_range_of_float32_act_as_any_others(classes, sweeps):
    X, y, rng = words(1000, 2000)
    y = np.maximum(y, rng.integers(classes, size=len(y)) // 2 * 2)
    fit = lk.LogisticRegression(alpha=0.3, l1_ratio=0.9).fit(X, y)
    scaled = lk.LogisticRegression(alpha=0.3e-50, l1_ratio=0.9).fit(X, y, np.full(len(y), 1e-50))
    np.testing.assert_allclose(scaled.coef_, fit.coef_, atol=1e-6)


@pytest.mark.parametrize("alpha", [15, 3])  # At 3 most columns are in use.
@pytest.mark.parametrize("classes", [2, 3])
def test_the_copies_take_no_more_room_than_the_input(classes, alpha):
    rng, n, p = np.random.default_rng(0), 3000, 2000
    X = sparse.random_array((n, p), density=0.2, format="csr", random_state=rng)
    y, model = rng.integers(classes, size=n), lk.LogisticRegression(alpha=alpha, l1_ratio=1)
    model.fit(X, y)  # Compiling has its own needs.
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.data.nbytes + X.indices.nbytes + 8 * 60 * classes * (n + p)
