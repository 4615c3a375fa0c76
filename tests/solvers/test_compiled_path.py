"""Two-class paths on dense rows, held to the optimality conditions as NumPy computes them."""

import numpy as np
import pytest
from scipy.special import expit

import logitkit as lk
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.solvers.columns import Penalty
from logitkit.solvers.duality import gap_without_step
from logitkit.solvers.lasso import active_set, choice, compiled_path
from logitkit.solvers.objective import Objective


def wide(n=60, p=1500):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 10)).repeat(p // 10, axis=1)
    return X, 1.0 * (X[:, ::100].sum(axis=1) / 3 + rng.logistic(size=n) > 0), rng


def assert_optimal(X, y, l1_ratio=1.0, alphas=50, **given):
    fits = lk.path(X, y, alphas=alphas, l1_ratio=l1_ratio, **given)
    assert fits.converged.all()
    z = fits.coefs @ X.T + fits.intercepts[:, None] + given.get("offset", 0)
    residuals = (expit(z) - y) * given.get("sample_weight", 1)
    strength = fits.alphas[:, None] * given.get("penalty_factor", 1)
    l1, gradient = l1_ratio * strength, residuals @ X + (1 - l1_ratio) * strength * fits.coefs
    slope = np.where(fits.coefs == 0, np.maximum(np.abs(gradient) - l1, 0), gradient + l1 * np.sign(fits.coefs))
    assert np.abs(slope / np.linalg.norm(X, axis=0)).max() < 1e-7
    assert not given.get("fit_intercept", True) or np.abs(residuals.sum(axis=1)).max() < 1e-7
    return fits


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_needs_no_other_solver(order, l1_ratio, fit_intercept, monkeypatch):
    monkeypatch.delattr(choice._Lasso, "stretch")
    X, y, rng = wide()
    given = {"sample_weight": rng.integers(0, 3, len(y)), "offset": rng.standard_normal(len(y))}
    assert_optimal(np.array(X, order=order), y, l1_ratio, fit_intercept=fit_intercept, **given)


def test_columns_in_any_units_and_some_without_a_penalty():
    X, y, rng = wide()
    assert_optimal(X * 10 ** rng.uniform(-3, 3, X.shape[1]), y, penalty_factor=1.0 * (np.arange(X.shape[1]) > 1))


def test_a_copy_of_a_column_in_use_stays_at_zero():
    X, y, _ = wide(p=150)
    coefs = assert_optimal(np.hstack([X, X]), y).coefs
    assert not (coefs[:, :150] * coefs[:, 150:]).any()


def test_long_leaps_to_a_support_as_large_as_the_rows():
    assert_optimal(*wide(n=20)[:2], alphas=[5, 1e-2, 1e-5])


@pytest.mark.parametrize(
    ("module", "limit"), [(compiled_path, "FEWEST_LISTED"), (active_set, "LARGEST_SUPPORT"), (active_set, "MOST_STEPS")]
)
def test_the_path_goes_on_past_its_limits(module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 4)
    assert_optimal(*wide()[:2])


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_column_that_should_join_only_between_two_anchors_is_found(order, monkeypatch):
    monkeypatch.setattr(compiled_path, "PANEL", 500)
    X, y, _ = wide(p=300)
    turn, factor = np.linspace(0, 1, 30)[:, None], 1.0 * (np.arange(301) > 0)
    duals = np.cos(turn) * X[:, 0] + np.sin(turn) * X[:, 150]
    largest = np.abs(duals @ X).argmax(axis=0)
    chosen = np.flatnonzero(largest % 10 == 5)[0]  # The anchors are at 0, 10, 19 and 29.
    factor[1:] = np.abs(duals @ X).max(axis=0) * np.where(np.arange(300) == chosen, 1 - 1e-9, 1.01)
    source = MemorySource(Block(from_array(np.array(X, order=order)), Outcome(y)), np.zeros(300))
    unit = Objective(source, Penalty(factor, 0 * factor), np.ones(301, bool), Binary())
    count, shares = compiled_path._Outside(unit).check(factor == 0, duals)
    assert (count, shares.argmax()) == (largest[chosen], 1 + chosen)


def test_a_wrong_point_is_not_certified(monkeypatch):
    def spoilt(*arguments):
        thetas, steps = active_set.follow_path(*arguments)
        return thetas * 1.001, steps

    monkeypatch.setattr(compiled_path, "follow_path", spoilt)
    assert_optimal(*wide()[:2])


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_many_gaps_at_once_are_those_found_one_by_one(l1_ratio):
    X, y, _ = wide(p=30)
    source, factor = MemorySource.of(Block(from_array(X), Outcome(y)), centred=False), 1.0 * (np.arange(31) > 0)
    unit = Objective(source, Penalty(l1_ratio * factor, (1 - l1_ratio) * factor), np.ones(31, bool), Binary())
    alphas = np.array([4.0, 2.0, 1.0])
    thetas = active_set.follow_path(unit, alphas * [1.1, 0.9, 1], unit.null_theta(), 1000)[0]
    thetas[2, 0] += 1e-6  # An intercept with a slope proves nothing.
    totals, gaps, _ = compiled_path._evaluate(unit, alphas, thetas)
    wanted = []
    for objective, theta in zip(map(unit.scaled, alphas), thetas[:, None], strict=True):
        point = objective.evaluate(theta)
        wanted.append(gap_without_step(objective.penalty, theta, point.gradient, point.loss, objective.total(point)))
    np.testing.assert_allclose(gaps, wanted, rtol=1e-10)
    assert (gaps < totals).tolist() == [True, True, False]
