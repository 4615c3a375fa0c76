"""A sparse lasso whose columns repeat each other, exactly or nearly."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import logitkit as lk
from logitkit.solvers.lasso.column_model import ColumnModel


def words(n=3000, p=4000):
    rng = np.random.default_rng(0)
    entries = rng.uniform(0.1, 0.5, 10 * n), (np.arange(n).repeat(10), (p ** rng.random(10 * n)).astype(int))
    X = sparse.csr_array(entries, shape=(n, p))
    return X, 1 * (X @ rng.normal(0, 3, p) + rng.logistic(size=n) > 0), rng


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("factor", [1, -1])
def test_near_copies_cost_few_sweeps(factor, fit_intercept, monkeypatch):
    X, y, rng = words()
    near = X * factor
    near.data *= 1 + 1e-3 * rng.standard_normal(near.nnz)
    both, sweeps, sweep = sparse.hstack([X, near], format="csr"), [], ColumnModel.sweep
    monkeypatch.setattr(ColumnModel, "sweep", lambda *arguments: sweeps.append(sweep(*arguments)))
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
