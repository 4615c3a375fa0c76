"""Pick the solvers for a smooth objective, and their start, from the shape of the problem."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.matrices.matrix import Matrix, is_filled
from logitkit.matrices.memory import MemorySource, shared_out
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.partitioned import PartitionedSource
from logitkit.matrices.sparse import Sparse
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.certificate import PATH_HESSIAN_PASSES, Certificate
from logitkit.solvers.curvature.dense_products import DenseProducts
from logitkit.solvers.curvature.preconditioner import CurvatureModel, Structure
from logitkit.solvers.curvature.sparse_products import MOST_TURNED, SparseProducts, TurnedProducts
from logitkit.solvers.iteration import Aim, Solver, Turn, in_turn, until_certified, until_near
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.sampling import if_better_than_null, importance_sample, on_sample
from logitkit.solvers.smooth.lbfgs import quasi_newton
from logitkit.solvers.smooth.newton import newton
from logitkit.solvers.smooth.newton_cg import HessianProducts, OffersProducts, newton_cg
from logitkit.solvers.smooth.row_space import RowSpace
from logitkit.solvers.smooth.small import small_start
from logitkit.solvers.smooth.small_softmax import small_softmax_start
from logitkit.solvers.solution import (
    CALL,
    FLOP,
    KEPT_HESSIAN,
    MODEL_STEP,
    MOST_UNKNOWNS,
    Approximation,
    Iterate,
    Solution,
    Stopping,
    correction_cost,
    hessian_cost,
    is_wide,
    pass_cost,
    sample_rows,
)

NEWTON_PASSES = 1  # Newton is chosen at once if its Hessian costs no more passes than this,
MODEL_PASSES = 12  # and otherwise the best model of it that costs no more than this.
CORRECTION_STEPS = 6  # About what each measure of the exact Hessian along the logits saves.
PATIENCE = 2  # A solver gives way to a stronger one after spending the price of this many of its steps.
CG_STEP_PASSES = 6  # About the price of a step of Newton-CG,
CG_PASSES = 80  # and of its whole run on a hard problem.
MANY_COLUMNS = 150  # From here on, one Gram matrix for all classes is too dear for what it misses.
ROUGH_ROWS_PER_COLUMN = 25
LARGER_SAMPLE = 4  # A Hessian from this many times the rows saves at least a pass.
GRAM_PASSES = 4  # Passes over a sample for each Gram matrix of it.
PILOT = Stopping(tol=0.03, max_iter=20)  # Going further would fit the sample's noise.


class _Option(NamedTuple):
    solver: Solver
    step_price: float  # In passes.
    needs: float = 0.0  # The passes that it is allowed, however cheap the next solver is.


def minimise(
    objective: Objective, stopping: Stopping, start: np.ndarray | None = None, has_minimum: bool = True
) -> Solution:
    """The minimum of an objective without an L1 penalty. With `has_minimum` false it may be only a limit."""
    with thread_pool():
        objective = objective.compressed()
        certificate = Certificate(objective.source, stopping, has_minimum=has_minimum)
        iterates = _iterates(objective, start, stopping, partial(certificate.aim, objective))
        return until_certified(iterates, objective, certificate, stopping.max_iter)


def approximate(
    objective: Objective, stopping: Stopping, start: np.ndarray | None = None, floor: float = 0.0
) -> Approximation:
    """The same without the certificate: for a start, or where an exact Hessian will follow."""
    with thread_pool():
        objective = objective.compressed()
        iterates = _iterates(objective, start, stopping, lambda total: stopping.tol**2 * total)
        return until_near(iterates, objective, stopping, floor)


def ridge_path(
    unit: Objective, alphas: Iterable[float], stopping: Stopping, start: np.ndarray | None
) -> Iterator[Solution]:
    """Each alpha starts from the last one's point, and with the curvature that its solver measured."""
    with thread_pool():  # Not across a yield: the caller's own work must have its threads.
        unit = unit.compressed()
    certificate, turns, point = Certificate(unit.source, stopping, PATH_HESSIAN_PASSES), list[Turn](), None
    for objective in map(unit.scaled, alphas):
        with thread_pool():
            if point is None:
                begin, sample = _pilot(objective, start)
                turns = _turns(objective, sample, partial(certificate.aim, unit))
            else:
                begin = objective.revisit(point)
            solution = until_certified(in_turn(turns, objective, begin), objective, certificate, stopping.max_iter)
        point = solution.point
        yield solution


def _iterates(objective: Objective, start: np.ndarray | None, stopping: Stopping, aim: Aim) -> Iterator[Iterate]:
    if stopping.max_iter <= PILOT.max_iter:  # So few iterations are asked for that a pilot's would be most of them.
        yield from in_turn(_turns(objective, None, aim), objective, objective.null_theta() if start is None else start)
        return
    if (quick := small_start(objective, start) or small_softmax_start(objective, start)) is not None:
        start, arrived = quick
        if arrived:
            yield Iterate(objective.at(start), 0.0)
    begin, sample = _pilot(objective, start)
    yield from in_turn(_turns(objective, sample, aim), objective, begin)


def _pilot(objective: Objective, start: np.ndarray | None) -> tuple[np.ndarray | Point, Objective | None]:
    """A start from a smaller problem, which saves passes, and the sample if that was one."""
    if start is None and is_wide(objective) and (space := RowSpace.of(objective)):
        return space.lifted(approximate(space.objective, Stopping(tol=1e-8)).theta), None
    if not (rows := sample_rows(objective)):
        return objective.null_theta() if start is None else start, None

    def fit(sample: Objective, theta: np.ndarray, guide: Objective | None) -> np.ndarray:
        turns = _turns(sample, guide, lambda total: PILOT.tol**2 * total)
        return until_near(in_turn(turns, sample, theta), sample, PILOT).theta

    rough_rows = min(rows, ROUGH_ROWS_PER_COLUMN * max(objective.shape[1], 40))
    rough = _shared_out(on_sample(objective, objective.source.sample(rough_rows)))
    null = rough.null_theta()
    theta = fit(rough, null, None) if start is None else start
    important = importance_sample(objective, rough, theta, rows)
    sample = _shared_out(on_sample(objective, important or objective.source.sample(rows)))
    if start is not None:
        return start, sample
    theta = fit(sample, theta, rough if important is None and 4 * rough_rows < rows else sample)
    if hessian_cost(objective) <= _newton_price(objective):  # Newton's own first pass makes the same check.
        return theta, sample
    point = if_better_than_null(objective, rough, theta)
    return (null, None) if point is None else (point, _for_curvature(objective, sample))


def _for_curvature(objective: Objective, sample: Objective) -> Objective:
    """The more rows a Hessian is from, the fewer passes follow. A cluster's workers have many more at hand."""
    if not (isinstance(source := objective.source, PartitionedSource) and (rows := source.thinned())):
        return sample
    thinned = replace(objective, source=rows)
    larger = rows.shape[0] >= LARGER_SAMPLE * sample.source.shape[0]
    return thinned if larger and pass_cost(thinned) + rows.cost.gram < pass_cost(objective) else sample


def _shared_out(sample: Objective) -> Objective:
    """A sample has few rows, but many logits and frequent Gram matrices make it worth more threads."""
    return replace(sample, source=shared_out(sample.source, pass_cost(sample) + sample.source.cost.gram / GRAM_PASSES))


def _newton_price(objective: Objective) -> float:
    return NEWTON_PASSES * pass_cost(objective) + objective.shape[0] * MODEL_STEP


def _turns(objective: Objective, sample: Objective | None, aim: Aim) -> list[Turn]:
    """The solvers that fit in memory, from the first worth trying to the strongest."""
    (k, width), source = objective.shape, objective.source
    if objective.basis is not None or hessian_cost(objective) <= _newton_price(objective):
        return [Turn(newton)]
    exact_price, model = hessian_cost(objective) / pass_cost(objective), _curvature_model(objective, sample)
    cheap_model = model is not None and model.cost <= MODEL_PASSES
    exact = [_Option(newton, exact_price)] if k * width <= MOST_UNKNOWNS else []
    modelled = [_Option(partial(quasi_newton, model), model.cost)] if model else []
    diagonal = [_Option(partial(quasi_newton, CurvatureModel(objective, Structure.DIAGONAL, 1.5)), 1.5)]
    if isinstance(source, MemorySource):
        products = hessian_products(objective, source.whole.X)
    else:
        products = source.hessian_products(objective) if isinstance(source, OffersProducts) else []

    if exact_price <= MODEL_PASSES:
        options = modelled * cheap_model + exact
    elif not products or (model and model.structure is Structure.ARROW and cheap_model):
        options = diagonal * (not cheap_model) + modelled + exact
    else:
        fast, *precise = (partial(newton_cg, make, aim) for make in products)
        first = modelled if cheap_model and (sample or width < MANY_COLUMNS) else []
        last = exact or modelled or [_Option(solver, CG_STEP_PASSES) for solver in precise] or diagonal
        options = [*first, _Option(fast, CG_STEP_PASSES, CG_PASSES * (1 if exact else 5 if precise else 10)), *last]
    prices = [option.step_price for option in options[1:]] + [np.inf]
    return [Turn(own.solver, own.needs + PATIENCE * (2 + price)) for own, price in zip(options, prices, strict=True)]


def _curvature_model(objective: Objective, sample: Objective | None) -> CurvatureModel | None:
    """The best for quasi-Newton that fits in memory and is worth more than a diagonal."""
    (k, width), source, one_pass = objective.shape, objective.source, pass_cost(objective)
    head = width - len(source.exclusive)
    if width > 2 * head and k * head * width <= MOST_UNKNOWNS**2:
        return CurvatureModel(
            objective, Structure.ARROW, 1 + (CALL + source.cost.gram + FLOP * k * head**2 * width) / one_pass
        )
    if k * width**2 > MOST_UNKNOWNS**2 or not (sample or hessian_cost(objective) > KEPT_HESSIAN * one_pass):
        return None
    measured = replace(objective, source=sample.source) if sample else objective
    cost = pass_cost(measured) + CALL + measured.source.cost.gram + FLOP * k * width**3 / 3
    corrected = correction_cost(measured) <= CORRECTION_STEPS * (one_pass + MODEL_STEP)
    return CurvatureModel(measured, Structure.WHOLE, cost / one_pass, corrected)


def hessian_products(objective: Objective, X: Matrix) -> list[Callable[[], HessianProducts]]:
    """What makes them for the objective's rows X, fastest first. Dummies under a weak ridge need float64."""
    k = objective.shape[0]
    fits = k * X.shape[1] ** 2 <= 4 * MOST_UNKNOWNS**2  # Triangles of float32 take a quarter of the room.
    if is_filled(X) and objective.likelihood.symmetric and fits:
        return [partial(DenseProducts, X, k)]
    if isinstance(X, Mixed) and X.dense.shape[1] <= MOST_TURNED:
        return [partial(TurnedProducts, objective, X, dtype) for dtype in (np.float32, np.float64)]
    return [partial(SparseProducts, X, k, dtype) for dtype in (np.float32, np.float64)] if isinstance(X, Sparse) else []
