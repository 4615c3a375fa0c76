"""A two-class lasso on many dense columns, whose Hessians are in float32 or from a sample."""

import numpy as np
import pytest

from logitkit.solvers.lasso import proximal_newton
from tests.solvers.judge import Case, assert_promises_kept


def table(n=3000, p=300):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 10)).repeat(p // 10, axis=1)
    return X, 1 * (X @ rng.standard_normal(p) / 10 + rng.logistic(size=n) > 0), rng


@pytest.mark.parametrize("stored", [np.ascontiguousarray, np.asfortranarray])
def test_no_exact_hessian_of_many_columns_is_needed(stored, monkeypatch):
    widths, exact = [0], proximal_newton.evaluate_with_hessian

    def counted(objective, theta):
        widths.append(theta.size)
        return exact(objective, theta)

    monkeypatch.setattr(proximal_newton, "evaluate_with_hessian", counted)
    X, y, rng = table()
    X[:, -5:] = rng.random((len(y), 5)) < 2 / len(y)  # A sample misses these.
    case = Case(X, y, 0.3, 1, weight=1.0 * (np.arange(len(y)) > 1600))  # Some blocks have no weight at all.
    assert_promises_kept(case, case.fit(stored(X)))
    assert max(widths) < X.shape[1] / 2


def test_a_difference_that_float32_rounds_away_is_found():
    X, y, rng = table()
    X[:, 0] *= 1e4
    X[:, 1] = X[:, 0] + y + rng.standard_normal(len(y))
    case = Case(X, y, 0.3, 1)
    assert_promises_kept(case, case.fit())


def test_values_whose_squares_overflow_float32():
    X, y, _ = table()
    case = Case(X * 1e20, y, 1e20, 1)
    assert_promises_kept(case, case.fit())
