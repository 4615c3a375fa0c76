"""Every solver on every storage, held to the optimality conditions as NumPy computes them."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.datasets import load_wine

import logitkit as lk
from logitkit.fitting.softmax.maximum import is_separated
from logitkit.matrices.building import from_array, from_parts, from_scipy
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.parts import Codes, to_array
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.multinomial import Multinomial
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.hessian import evaluate_with_hessian
from logitkit.solvers.curvature.preconditioner import CurvatureModel, Structure
from logitkit.solvers.iteration import Turn, in_turn, until_certified
from logitkit.solvers.lasso.choice import largest_alpha, losses, minimise_penalised, solve_path
from logitkit.solvers.lasso.proximal_newton import LassoModel, proximal_newton
from logitkit.solvers.lasso.without_hessian import orthant_wise, without_hessian
from logitkit.solvers.objective import NotFiniteError, Objective
from logitkit.solvers.smooth.choice import _hessian_products
from logitkit.solvers.smooth.lbfgs import quasi_newton
from logitkit.solvers.smooth.newton import newton, newton_cg
from logitkit.solvers.smooth.starts import RowSpace
from logitkit.solvers.solution import Stopping

TIGHT = Stopping(tol=1e-9)


def objective_for(X, array, classes=2, l1=0.0, l2=0.0, weighted=False, intercept=True, signal=1.5, shift=0.0):
    n, p = array.shape
    rng = np.random.default_rng(1)
    z = (array @ rng.standard_normal((p, classes))).T
    z = signal * (z - z.mean(axis=1, keepdims=True)) / z.std() + shift * (np.arange(classes) > 0)[:, None]
    y = np.argmax(z + rng.gumbel(size=z.shape), axis=0).astype(float)
    weight = rng.integers(0, 4, n).astype(float) if weighted else ABSENT
    offset = rng.standard_normal(n) if weighted and classes == 2 else ABSENT
    centre = X.typical_values() * intercept  # Not `MemorySource.of`, which would copy a small matrix.
    source = MemorySource(Block(X.centred(centre), Outcome(y, weight, offset)), centre)
    factor = np.append(0.0, np.resize([1, 0, 2, 0.5] if weighted else [1], p))
    likelihood = Binary() if classes == 2 else Multinomial(classes)
    return Objective(source, Penalty(l1 * factor, l2 * factor), np.append(intercept, np.ones(p, bool)), likelihood)


def violation(objective, array, theta):
    """The steepest slope left, in standard errors of each coefficient."""
    outcome, (l1, l2) = objective.source.whole.outcome, objective.penalty.strengths
    theta = objective.to_original(theta)
    z = (array @ theta[:, 1:].T).T + theta[:, :1] + (outcome.offset if outcome.offset.size else 0)
    residual = expit(z) - outcome.y if len(z) == 1 else softmax(z, axis=0) - np.eye(len(z))[outcome.y.astype(int)].T
    residual = residual * outcome.weights()
    gradient = np.column_stack([residual.sum(axis=1), residual @ array]) + l2 * theta
    slope = np.where(theta == 0, np.maximum(np.abs(gradient) - l1, 0), gradient + l1 * np.sign(theta))
    assert not theta[:, ~objective.free].any()
    lengths = np.sqrt(np.append(array.shape[0], (array**2).sum(axis=0)) + 1)
    return np.abs(slope / lengths)[:, objective.free].max()


def from_model(form):
    return lambda objective, theta: quasi_newton(CurvatureModel(objective, form, 1), objective, theta)


def by_products(which, objective, theta):
    if not (products := _hessian_products(objective)):
        pytest.skip("no Hessian products for this storage")
    return newton_cg(products[which], lambda total: 1e-17 * total, objective, theta)


def run(solver, objective, stopping=TIGHT, then=()):
    """From the null model."""
    iterates = in_turn([Turn(solver), *then], objective, objective.null_theta())
    certificate = Certificate(objective.source, stopping, has_minimum=objective.penalty.is_active)
    return until_certified(iterates, objective, certificate, stopping.max_iter)


SMOOTH = {"newton": newton, "newton-cg": partial(by_products, 0), "precise-newton-cg": partial(by_products, -1)}
SMOOTH |= {f"quasi-newton-{form.name.lower()}": from_model(form) for form in Structure}
LASSO = {
    "proximal-newton": lambda objective, theta: proximal_newton(LassoModel(), objective, theta),
    "column-newton": lambda objective, theta: without_hessian(objective).solver(objective, theta),
    "orthant-wise": orthant_wise,
}


@pytest.mark.parametrize("solver", SMOOTH | LASSO)
@pytest.mark.parametrize("classes", [2, 4])
def test_every_solver_reaches_the_optimum(stored, solver, classes):
    X, array = stored(600)
    penalties = [(0, 0), (0, 3)] if solver in SMOOTH else [(4, 0), (2, 2)]
    for (l1, l2), weighted, intercept in zip(2 * penalties, [0, 1, 1, 0], [1, 1, 0, 0], strict=True):
        objective = objective_for(X, array, classes, l1, l2, weighted, bool(intercept))
        # Products in float32 cannot follow a separating direction to the last digit, so there Newton takes over.
        helped = solver == "newton-cg" and not l2 and is_separated(objective)
        solution = run((SMOOTH | LASSO)[solver], objective, then=[Turn(newton)] * helped)
        assert solution.converged
        assert violation(objective, array, solution.theta) < 2e-7


@pytest.mark.parametrize("solver", SMOOTH | LASSO)
def test_running_out_of_iterations_is_reported(solver):
    array = np.random.default_rng(0).standard_normal((300, 8))
    objective = objective_for(from_array(array), array, classes=3, l1=float(solver in LASSO))
    assert not run((SMOOTH | LASSO)[solver], objective, Stopping(1e-9, 1)).converged


def tall(rng):
    array = rng.standard_normal((40_000, 30)).cumsum(axis=1) * np.geomspace(1e-3, 1e3, 30) + 50
    return from_array(array), array


def flags_and_outliers(rng):
    array = np.column_stack([rng.standard_t(2, (40_000, 25)), rng.random((40_000, 5)) < 5e-4])
    return from_array(np.asfortranarray(array)), array


def dummy_trap(rng):
    array = np.column_stack([np.eye(20)[rng.zipf(1.5, 40_000) % 20], rng.standard_normal((40_000, 10))])
    return from_array(array), array


def one_hot(rng):
    codes = rng.integers(0, 900, 4_000)
    rows = sparse.hstack([sparse.eye_array(k, format="csr")[codes % k] for k in (900, 30, 7)], format="csr")
    return from_scipy(rows), rows


def wide_category(rng):
    codes = rng.integers(0, 900, 6_000)
    parts = [rng.standard_normal(6_000), Codes(codes, 900), Codes(codes % 5, 5)]
    return from_parts(parts, 6_000), sparse.csr_array(to_array(parts, 6_000))


def wide(rng):
    array = np.asfortranarray(rng.standard_normal((120, 3_000)))
    return from_array(array), array


def words(rng):
    rows = sparse.random_array((4_000, 6_000), density=0.004, format="csr", random_state=rng)
    return from_scipy(rows), rows


@pytest.mark.parametrize("shape", [tall, flags_and_outliers, dummy_trap, one_hot, wide_category, wide, words])
@pytest.mark.parametrize(("classes", "l1", "l2"), [(2, 0, 1), (3, 0, 1), (2, 1, 0), (3, 0.5, 0.5)])
def test_the_chosen_solver_reaches_the_optimum_by_default(shape, classes, l1, l2):
    X, array = shape(np.random.default_rng(0))
    objective = objective_for(X, array, classes, l1, l2)
    solution = minimise_penalised(objective, Stopping())
    assert solution.converged
    assert violation(objective, array, solution.theta) < 1e-5


@pytest.mark.parametrize(("signal", "shift"), [(1.5, -7), (40, 0)], ids=["rare events", "nearly separated"])
def test_a_sample_that_misleads_costs_time_alone(signal, shift):
    X, array = tall(np.random.default_rng(0))
    objective = objective_for(X, array, signal=signal, shift=shift)
    exact = run(newton, objective).theta
    np.testing.assert_allclose(minimise_penalised(objective, Stopping()).theta, exact, rtol=1e-6)


def test_newton_stops_where_the_rounding_of_huge_coefficients_hides_the_rest():
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((2, 300))
    y = 1.0 * (first + second + rng.logistic(size=300) > 0)

    def solve(*columns):
        source = MemorySource.of(Block(from_array(np.column_stack(columns)), Outcome(y)), centred=True)
        return run(newton, Objective(source, Penalty.none(2), np.ones(3, bool), Binary()))

    strained = solve(first, first + 1e-6 * second)
    assert strained.converged
    assert strained.iterations < 30
    assert strained.point.value == pytest.approx(solve(first, second).point.value, rel=1e-9)


@pytest.mark.parametrize("offset", [30, 300, 3000])
def test_offsets_that_saturate_every_row_are_undone(offset):
    rng = np.random.default_rng(0)
    group, y = np.arange(400) % 2 * 1.0, rng.integers(0, 2, 400) * 1.0
    source = MemorySource.of(Block(from_array(group[:, None]), Outcome(y, ABSENT, offset * group)), True)
    objective = Objective(source, Penalty.none(1), np.ones(2, bool), Binary())
    odds = [np.log(y[group == g].mean() / (1 - y[group == g].mean())) for g in (0, 1)]
    theta = objective.to_original(minimise_penalised(objective, Stopping()).theta)
    np.testing.assert_allclose(theta, [[odds[0], odds[1] - odds[0] - offset]], atol=1e-9)


@pytest.mark.parametrize("shape", [tall, wide, words])
@pytest.mark.parametrize(("classes", "l1", "l2"), [(2, 1, 0), (3, 0.5, 0.5), (2, 0, 1)])
def test_every_point_of_a_path_is_an_optimum(shape, classes, l1, l2):
    X, array = shape(np.random.default_rng(0))
    unit = objective_for(X, array, classes, l1, l2)
    alphas = largest_alpha(unit) * np.geomspace(1, 0.2 if l1 else 1e-4, 20)
    thetas = [solution.theta for solution in solve_path(unit, alphas, Stopping())]
    for alpha, theta in zip(alphas, thetas, strict=True):
        assert violation(unit.scaled(alpha), array, theta) < 1e-5
    if l1:
        assert not thetas[0][:, 1:].any()
        assert minimise_penalised(unit.scaled(alphas[0] * 0.999), Stopping()).theta[:, 1:].any()
    np.testing.assert_allclose(losses(unit, thetas), [unit.evaluate(theta).loss for theta in thetas], rtol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("l1", [0, 1])
def test_one_bad_value_among_many_rows_is_found(bad, l1):
    X, array = tall(np.random.default_rng(0))
    objective = objective_for(X, array, l1=l1, l2=1)
    array[31_337, 7] = bad
    with pytest.raises(NotFiniteError):
        minimise_penalised(objective, Stopping())


@pytest.mark.parametrize(("classes", "intercept"), [(2, True), (2, False), (3, True)])
def test_the_optimum_in_the_span_of_the_rows_is_the_optimum(classes, intercept):
    array = np.random.default_rng(0).standard_normal((40, 4_000)) * np.geomspace(0.1, 10, 4_000)
    objective = objective_for(from_array(array), array, classes, l2=3, intercept=intercept)
    space = RowSpace.of(objective)
    inner = run(newton, space.objective)
    assert violation(objective, array, space.lifted(inner.theta)) < 1e-9


@pytest.mark.parametrize("classes", [2, 4])
def test_the_hessian_is_the_slope_of_the_gradient(stored, classes):
    objective = objective_for(*stored(300), classes, weighted=True)
    theta, direction = np.random.default_rng(0).standard_normal((2, *objective.shape)) / 5
    ahead, behind = (objective.evaluate(theta + side * 1e-5 * direction).gradient for side in (1, -1))
    product = evaluate_with_hessian(objective, theta).extra @ direction.ravel()
    np.testing.assert_allclose(product, (ahead - behind).ravel() / 2e-5, atol=1e-6)


@pytest.mark.parametrize("l2", [0, 0.5])
def test_a_weak_lasso_on_many_classes_and_close_columns_takes_few_steps(l2):
    rng = np.random.default_rng(0)
    array = (rng.standard_normal((400, 1)) + rng.standard_normal((400, 30)) / 30) * np.geomspace(1e-2, 1e5, 30)
    objective = objective_for(from_array(array), array, classes=4, l1=0.5, l2=l2)
    solution = minimise_penalised(objective, Stopping(max_iter=30))
    assert solution.converged
    assert violation(objective, array, solution.theta) < 1e-7


def test_columns_that_matter_only_beside_others_are_found():
    rng = np.random.default_rng(0)
    array = rng.standard_normal((400, 900))
    objective = objective_for(from_array(array[:, :4].copy()), array[:, :4], signal=4)
    array[:, :4] += 2 * array[:, 4:8]  # The next four now say nothing alone, but take the noise out of these.
    y = objective.source.whole.outcome.y - objective.source.whole.outcome.y.mean()
    array[:, 4:8] = 5 * (array[:, 4:8] - np.outer(y, y @ array[:, 4:8]) / (y @ y))
    source = MemorySource.of(Block(from_array(array), objective.source.whole.outcome), centred=True)
    unit = Objective(source, Penalty(np.append(0, np.ones(900)), np.zeros(901)), np.ones(901, bool), Binary())
    alphas = largest_alpha(unit) * np.geomspace(1, 0.1, 40)
    for alpha, on_path in zip(alphas, solve_path(unit, alphas, Stopping()), strict=True):
        assert violation(unit.scaled(alpha), array, on_path.theta) < 1e-7
        assert violation(unit.scaled(alpha), array, minimise_penalised(unit.scaled(alpha), Stopping()).theta) < 1e-7


@pytest.mark.parametrize("intercept", [True, False])
def test_a_few_rows_of_many_classes_are_solved_to_the_last_digit(intercept):
    X, y = load_wine(return_X_y=True)
    weight = np.arange(len(y)) % 3
    fit = lk.LogisticRegression(fit_intercept=intercept).fit(X, y, weight)
    residual = (fit.predict_proba(X) - np.eye(3)[y]) * weight[:, None]
    np.testing.assert_allclose(residual.T @ X + fit.coef_, 0, atol=1e-8)
