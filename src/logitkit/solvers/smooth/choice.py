"""Pick the solvers for a smooth objective, and their start, from the shape of the problem.

`_ladder` maps shapes to solvers, in the order of the table in docs/methods.md. Only speed depends on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from logitkit.matrices.memory import MemorySource, shared_out
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.partitioned import PartitionedSource
from logitkit.matrices.source import is_filled
from logitkit.matrices.sparse import Sparse
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.curvature.dense_products import DenseProducts
from logitkit.solvers.curvature.hessian import evaluate_with_hessian
from logitkit.solvers.curvature.preconditioner import CurvatureModel, Structure
from logitkit.solvers.curvature.products import HessianProducts, OffersProducts
from logitkit.solvers.curvature.sparse_products import MOST_TURNED, SparseProducts, TurnedProducts
from logitkit.solvers.duality import PATH_HESSIAN_PASSES
from logitkit.solvers.iteration import Aim, Solver, Turn, in_turn, until_certified, until_near
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.sampling import first_pass, importance_sample, is_better_than_null, on_sample
from logitkit.solvers.smooth.dual import dual_ascent, suits_dual_ascent
from logitkit.solvers.smooth.lbfgs import quasi_newton
from logitkit.solvers.smooth.newton import newton, newton_cg
from logitkit.solvers.smooth.starts import RowSpace, small_start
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
DIAGONAL_PASSES = 1.5  # The price of measuring a diagonal,
CG_STEP_PASSES = 6  # of a step of Newton-CG,
CG_PASSES = 80  # and of its whole run on a hard problem.
CG_PASSES_BEFORE_FLOAT64, CG_PASSES_ALONE = 400, 800  # It runs longer where exact Newton cannot take over.
MANY_COLUMNS = 150  # From here on, one Gram matrix for all classes is too dear for what it misses.
ROUGH_ROWS_PER_COLUMN = 25
LARGER_SAMPLE = 4  # A Hessian from this many times the rows saves at least a pass.
GRAM_PASSES = 4  # Passes over a sample for each Gram matrix of it.
PILOT = Stopping(tol=0.03, max_iter=20)  # Going further would fit the sample's noise.


class _Rung(NamedTuple):
    solver: Solver
    price: float  # Of a step, in passes.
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
    if quick := small_start(objective, start):
        start, arrived = quick
        if arrived:
            yield Iterate(objective.at(start), 0.0)
    begin, sample = _pilot(objective, start)
    yield from in_turn(_turns(objective, sample, aim), objective, begin)


def _pilot(objective: Objective, start: np.ndarray | None) -> tuple[np.ndarray | Point, Objective | None]:
    """A start from a smaller problem, which saves passes, and the sample if that was one."""
    if start is None and is_wide(objective) and (space := RowSpace.of(objective)):
        return space.lifted(approximate(space.objective, Stopping(tol=1e-8)).theta), None
    if (rows := sample_rows(objective)) < prod(objective.shape):  # Fewer rows than unknowns would fit only noise.
        return objective.null_theta() if start is None else start, None

    def fit(sample: Objective, theta: np.ndarray, guide: Objective | None) -> np.ndarray:
        turns = _turns(sample, guide, lambda total: PILOT.tol**2 * total)
        return until_near(in_turn(turns, sample, theta), sample, PILOT).theta

    rough_rows = min(rows, ROUGH_ROWS_PER_COLUMN * max(objective.shape[1], 40))
    sample = rough = _shared_out(on_sample(objective, objective.source.sample(rough_rows)))
    null = rough.null_theta()
    theta = fit(rough, null, None) if start is None else start
    important = importance_sample(objective, rough, theta, rows)
    if important or rough.source.shape[0] < rows:  # A device gives more rows than were asked for, if they are free.
        sample = _shared_out(on_sample(objective, important or objective.source.sample(rows)))
    if start is not None:
        return start, sample
    if sample is not rough:
        theta = fit(sample, theta, rough if important is None and 4 * rough_rows < rows else sample)
    by_newton = _hessian_costs_a_pass(objective)
    point = (evaluate_with_hessian if by_newton else first_pass)(objective, theta)
    if not is_better_than_null(point, rough):
        return null, None
    return point, sample if by_newton else _for_curvature(objective, sample)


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


def _turns(objective: Objective, sample: Objective | None, aim: Aim) -> list[Turn]:
    """Each solver gives way once it has spent the price of a few steps of the next."""
    rungs = [rung for rung in _ladder(objective, sample, aim) if rung]
    next_prices = [rung.price for rung in rungs[1:]] + [np.inf]
    return [Turn(own.solver, own.needs + PATIENCE * (2 + price)) for own, price in zip(rungs, next_prices, strict=True)]


def _ladder(objective: Objective, sample: Objective | None, aim: Aim) -> list[_Rung | None]:
    """The solvers from the first worth trying to the strongest. None stands for one that does not fit in memory."""
    if objective.basis is not None or _hessian_costs_a_pass(objective):
        return [_Rung(newton, NEWTON_PASSES)]

    (k, width), model = objective.shape, _curvature_model(objective, sample)
    exact = _Rung(newton, hessian_cost(objective) / pass_cost(objective)) if k * width <= MOST_UNKNOWNS else None
    modelled, diagonal = _lbfgs(model), _lbfgs(CurvatureModel(objective, Structure.DIAGONAL, DIAGONAL_PASSES))
    cheap_model = modelled if modelled and modelled.price <= MODEL_PASSES else None
    products = [_Rung(partial(newton_cg, make, aim), CG_STEP_PASSES) for make in _hessian_products(objective)]

    # Without a ridge, slow progress suggests separation, which Newton's own steps get through sooner than Newton-CG's.
    may_separate = not objective.penalty.l2.any()
    if exact and exact.price <= (CG_PASSES if may_separate and cheap_model else MODEL_PASSES):  # Few columns.
        return [cheap_model, exact]
    if cheap_model and model and model.structure is Structure.ARROW:  # A category of many levels.
        return [cheap_model, exact]
    if not products:  # Many columns, and rows that cannot be visited at will.
        return [cheap_model, exact] if cheap_model else [diagonal, modelled, exact]

    fast, precise = products[0], products[1] if products[1:] else None
    if not (may_separate and exact):
        fast = fast._replace(needs=CG_PASSES if exact else CG_PASSES_BEFORE_FLOAT64 if precise else CG_PASSES_ALONE)
    strongest = exact or modelled or precise or diagonal
    if cheap_model and (sample or width < MANY_COLUMNS):  # Many classes, and a Gram matrix that is cheap.
        return [cheap_model, fast, strongest]
    if width > objective.source.shape[0] and _suits_dense_products(objective):  # Many classes on few, wide rows.
        factors = k * FLOP * width**3 / 3 / pass_cost(objective)  # Its preconditioner has one for each class.
        return [diagonal, fast._replace(price=fast.price + factors), strongest]
    if suits_dual_ascent(objective):  # Two classes on long sparse rows, with more columns than rows.
        return [_Rung(partial(dual_ascent, aim), 0), fast, strongest]
    return [fast, strongest]  # Sparse rows, or many classes on many dense columns.


def _hessian_costs_a_pass(objective: Objective) -> bool:
    return hessian_cost(objective) <= NEWTON_PASSES * pass_cost(objective) + objective.shape[0] * MODEL_STEP


def _lbfgs(model: CurvatureModel | None) -> _Rung | None:
    return _Rung(partial(quasi_newton, model), model.cost) if model else None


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


def _hessian_products(objective: Objective) -> list[Callable[[], HessianProducts]]:
    """What makes them, fastest first. Dummies under a weak ridge need float64."""
    source, k = objective.source, objective.shape[0]
    if not isinstance(source, MemorySource):
        return source.hessian_products(objective) if isinstance(source, OffersProducts) else []
    X = source.whole.X
    if _suits_dense_products(objective):
        return [partial(DenseProducts, X, k)]
    if isinstance(X, Mixed) and X.dense.shape[1] <= MOST_TURNED:
        return [partial(TurnedProducts, objective, X, dtype) for dtype in (np.float32, np.float64)]
    return [partial(SparseProducts, X, k, dtype) for dtype in (np.float32, np.float64)] if isinstance(X, Sparse) else []


def _suits_dense_products(objective: Objective) -> bool:
    source, k = objective.source, objective.shape[0]
    fits = k * source.shape[1] ** 2 <= 4 * MOST_UNKNOWNS**2  # Triangles of float32 take a quarter of the room.
    return objective.likelihood.symmetric and fits and isinstance(source, MemorySource) and is_filled(source.whole.X)
