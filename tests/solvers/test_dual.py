"""Coordinate ascent on the dual reaches the optimum by itself on raw counts, and gives way where it cannot."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import logitkit as lk
from logitkit.solvers.smooth import choice
from tests.solvers.judge import Case


@pytest.fixture(scope="module")
def counts():
    rng, n, p = np.random.default_rng(0), 1500, 8000
    rates = 1 / np.arange(3, p + 3)
    X = sparse.csr_array(rng.poisson(rates * rng.uniform(10, 40, (n, 1))).astype(float))
    return Case(X, (X @ rng.normal(size=p) / 5 + rng.logistic(size=n) > 0).astype(int))


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setattr(choice, "newton_cg", lambda *_: pytest.fail("Dual ascent gave way."))


def assert_optimal(case, fit):
    assert fit.diagnosis_.converged
    assert case.judge(fit).steepest() < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_raw_counts(counts, alone, weighted, dtype):
    case = replace(counts, weight=np.arange(len(counts.y)) % 3.0 if weighted else None)
    assert_optimal(case, case.fit(case.X.astype(dtype)))


@pytest.mark.parametrize("intercept", [False, True])
def test_offsets_soft_labels_and_penalty_factors(counts, alone, intercept):
    rng, (n, p) = np.random.default_rng(1), counts.X.shape
    y, offset, factors = np.abs(counts.y - rng.random(n) ** 4 / 2), rng.normal(size=n), rng.uniform(0.5, 5, p)
    fit = lk.LogisticRegression(soft_labels=True, penalty_factor=factors, fit_intercept=intercept)
    residual = fit.fit(counts.X, y, offset=offset).predict_proba(counts.X, offset)[:, 1] - y
    np.testing.assert_allclose(counts.X.T @ residual, -factors * fit.coef_[0], atol=1e-5)
    assert abs(residual.sum() if intercept else fit.intercept_[0]) < 1e-5


def test_a_path_passes_from_strong_ridges_to_weak_ones(counts):
    fits = lk.path(counts.X, counts.y, alphas=[3000, 30, 2, 1], l1_ratio=0)
    assert fits.converged.all()
    np.testing.assert_allclose(fits.coefs[-1], counts.fit().coef_[0], atol=1e-5)


def test_repeated_rows_with_both_labels(counts):
    rows = np.tile(np.arange(500), 3)
    case = Case(counts.X[rows], counts.y[rows] ^ (np.arange(1500) % 7 == 0), alpha=0.01)
    assert_optimal(case, case.fit())
