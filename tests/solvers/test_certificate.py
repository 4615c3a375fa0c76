"""The certificate on points that no solver chose, against optima that NumPy finds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import logitkit as lk
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.multinomial import Multinomial
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.columns import Penalty
from logitkit.solvers.duality import Effort
from logitkit.solvers.objective import Objective
from logitkit.solvers.solution import Stopping
from tests.solvers.judge import Case, Judged


def problem(n=400, p=6, classes=2, **penalty):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n, p)) + 3 * rng.standard_normal((n, 1))) * np.geomspace(0.1, 10, p)
    y = np.argmax(X @ rng.standard_normal((p, classes)) / 20 + rng.gumbel(size=(n, classes)), axis=1)
    return Case(X, y, **penalty)


def examine(case, theta, effort=Effort.USUAL, **options):
    at, weight = Judged(case, theta), ABSENT if case.weight is None else case.weight
    source = MemorySource.of(Block(from_array(case.X), Outcome(case.y * 1.0, weight)), centred=False)
    likelihood = Binary() if len(theta) == 1 else Multinomial(len(theta))
    objective = Objective(source, Penalty(at.l1, at.l2), np.ones(theta.shape[1], bool), likelihood)
    return Certificate(source, Stopping(), **options).examine(objective, objective.evaluate(theta), effort)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([400, 9000]),
    classes=st.sampled_from([2, 3]),
    penalty=st.sampled_from([(0.0, 0.0), (1e-4, 0.0), (3.0, 0.0), (3.0, 0.5), (3.0, 1.0)]),
    digits=st.integers(-1, 9),
    effort=st.sampled_from(Effort),
)
def test_the_gap_is_a_bound_and_a_point_passes_only_if_it_is_near(seed, n, classes, penalty, digits, effort):
    case = problem(n, classes=classes, alpha=penalty[0], l1_ratio=penalty[1])
    best, errors = case.judge(case.fit()).optimum()
    noise = np.random.default_rng(seed).standard_normal(errors.shape) * np.where(errors < np.inf, errors, seed % 2)
    moved = Judged(case, best.theta + 10.0**-digits * noise)
    verdict = examine(case, moved.theta, effort)
    assert moved.value - best.value <= verdict.gap + 1e-13 * best.value
    if verdict.holds:
        assert moved.value - best.value <= 1e-10 * best.value
        assert abs(moved.p - best.p).max() <= 1e-4
    assert examine(case, best.theta, effort).holds


@pytest.mark.parametrize("classes", [2, 3])
def test_with_the_hessian_of_all_rows_the_gap_is_within_twice_the_truth(classes):
    case = problem(classes=classes, alpha=1e-6)
    best, errors = case.judge(case.fit()).optimum()
    shift = 1e-3 * errors * np.resize([1, -1, 1], errors.shape)
    moved = Judged(case, best.theta + shift - shift.mean(axis=0) * (classes > 2))
    assert 1 <= examine(case, moved.theta).gap / (moved.value - best.value) <= 2


def test_an_error_along_two_columns_that_nearly_repeat_is_seen_without_a_hessian():
    case = problem(300, 800, alpha=0.01)
    case.X[:, -1] = case.X[:, -2] * (1 + 1e-9)
    theta = case.judge(case.fit()).theta
    assert examine(case, theta, hessian_passes=0).holds
    theta[0, -2:] += 0.01, -0.01  # No logit moves, and each slope is tiny beside its own column's curvature.
    assert not examine(case, theta, hessian_passes=0).holds


@pytest.mark.parametrize("effort", Effort)
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_a_coefficient_that_one_huge_value_holds_back_does_not_pass(effort, alpha):
    x = np.append(np.resize([-1.0, 1.0], 100), 1e30)
    y = (x > 0) ^ (np.arange(101) % 10 > 7)
    # The huge row's logit is 40: it supplies all the curvature, so Newton's step promises 1e-18.
    assert not examine(Case(x[:, None], 1 * y, alpha), np.array([[0.0, 4e-29]]), effort).holds


@pytest.mark.parametrize("effort", Effort)
@pytest.mark.parametrize("intercept", [1e12, 1e20, -1e50])
def test_a_vast_intercept_does_not_pass_though_its_slope_is_tiny_beside_the_loss(effort, intercept):
    case = problem(alpha=1.0)
    best_coef = case.X.T @ (case.y - (intercept > 0))  # Every probability is 0 or 1, so the other slopes vanish here.
    with np.errstate(all="ignore"):
        assert not examine(case, np.append(intercept, best_coef)[None], effort).holds


def test_the_gap_is_saved_and_firths_is_nan(tmp_path):
    case = problem()
    table = {"y": case.y, "x": case.X[:, 0]}
    model = lk.fit("y ~ x", table)
    model.save(tmp_path / "model.json")
    assert 0 < lk.load(tmp_path / "model.json").diagnosis.gap == model.diagnosis.gap < 1e-10
    assert np.isnan(lk.fit("y ~ x", table, method="firth").diagnosis.gap)
