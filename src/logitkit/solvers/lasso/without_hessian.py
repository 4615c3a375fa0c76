"""Solvers for an L1 penalty or bounds that form no Hessian: one for columns in memory, and one for any rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.solvers.curvature.preconditioner import CurvatureModel, Structure
from logitkit.solvers.curvature.products import damped_masses
from logitkit.solvers.iteration import Turn
from logitkit.solvers.lasso.column_copy import ColumnCopy
from logitkit.solvers.lasso.column_model import ColumnModel
from logitkit.solvers.line_search import MOST_TRIALS, ROUNDING, SUFFICIENT_DECREASE, search
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.smooth.lbfgs import SLOW_FALL, STALE_DRIFT, Lbfgs, remainder
from logitkit.solvers.solution import Iterate, hessian_cost, pass_cost

HESSIANS_WORTH = 4  # A solver hands over to proximal Newton after the cost of this many Hessians,
FEWEST_PASSES, MOST_PASSES = 100, 4000  # within these limits.
FADING = 0.1  # No probability in the model falls below this share of its last value, or a rare column would overshoot.
STALE_GAIN = 1e-6  # After a step that gains less than this share of the objective, the model's curvature is kept.
ROUGH_ABOVE = 1e-3  # A step that gains more than this share is solved roughly:
ROUGH_SWEEP, FINE_SWEEP = 0.3, 0.01  # a solve ends with a sweep that adds less than this share to its gain.
MOST_SWEEPS = 100
SWEEP_PASSES = 2  # About what one costs.
DIAGONAL_CAUTION = 30  # A diagonal model understates the distance left.


def without_hessian(objective: Objective) -> Turn:
    """For this objective at any strength of its penalty, with the passes after which Hessians would be cheaper."""
    source, price = objective.source, hessian_cost(objective) / pass_cost(objective)
    patience = min(max(HESSIANS_WORTH * price, FEWEST_PASSES), MOST_PASSES)
    if objective.penalty.bounds or not isinstance(source, MemorySource):
        return Turn(orthant_wise, patience)
    return Turn(partial(_column_newton, ColumnCopy.of(source.whole.X, objective.free[1:])), patience)


def _column_newton(columns: ColumnCopy, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    """Proximal Newton, each step by coordinate descent on the columns of X (Yuan, Ho and Lin 2012).

    Two things make that fast on real columns. Those that still gain most per entry are swept again, since the slow
    directions are mostly among a few rare columns that are nearly collinear. And between sweeps the model is
    minimised over the last moves, much as by Anderson's extrapolation (Bertrand and Massias 2021).
    """
    drift = 1.0  # The last step's gain, as a share of the objective.

    def measure(theta: np.ndarray) -> Point:
        return objective.evaluate(
            theta, lambda block, z: [damped_masses(objective.likelihood, z, block.outcome, drift)]
        )

    point, model = require_finite(measure(theta_of(start))), None
    masses, gains, passes = np.zeros(1), list[float](), 1.0
    while True:
        yield Iterate(point._replace(extra=None), remainder(gains[-3:]) if gains else np.inf, passes)

        if point.extra is not None:
            masses = np.maximum(np.concatenate(point.extra, axis=1), FADING * masses)
        if model is None or point.extra is not None or not model.covers(point):
            model = None  # Its memory is freed before the next one is made.
            model = ColumnModel(columns, objective, point, masses)
        model.start_at(point)
        total = objective.total(point)
        sweeps, target = _minimise(model, ROUGH_ABOVE * total), model.theta()
        step = target - point.theta
        gains.append(model.decrement())
        drift = gains[-1] / total
        stale = drift > STALE_GAIN or (len(gains) > 1 and gains[-1] > SLOW_FALL * gains[-2])
        if not (found := search(objective, point, step, measure if stale else None)):
            return
        point, passes = found.point_by(measure), found.passes + sweeps * SWEEP_PASSES


def _minimise(model: ColumnModel, far: float) -> int:
    """Minimise the model by sweeps and extrapolation, and return the number of sweeps."""
    gained = 0.0
    for sweeps in range(1, MOST_SWEEPS + 1):
        gain = model.sweep()
        gained += gain
        if not gain > (ROUGH_SWEEP if gained > far else FINE_SWEEP) * gained:
            break
        if sweeps > 1:
            gained += model.extrapolate()
    return sweeps


def orthant_wise(objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    """L-BFGS within an orthant (after Andrew and Gao 2007).

    With the signs fixed the penalty is linear, so the smooth method applies. A coefficient that would change sign
    stops at exactly zero, and one that would pass a bound stops there.
    """
    l1, point = objective.penalty.l1, objective.at(start)
    model, lbfgs, decrements = CurvatureModel(objective, Structure.DIAGONAL, 0), Lbfgs(point.theta.size), []
    while True:
        if model.drift > STALE_DRIFT:
            model.measure(point.theta)
            solve = model.solver(objective)
        slope, total = objective.penalty.steepest_slope(point.theta, point.gradient), objective.total(point)
        signs = np.sign(np.where(point.theta == 0, -slope, point.theta)) * (l1 > 0)
        moving = ((signs != 0) | (l1 == 0) & objective.free) & ~objective.penalty.pinned(point.theta, slope)
        step = lbfgs.step(slope, solve) * moving
        step[(point.theta == 0) & (step * signs < 0)] = 0
        if objective.penalty.bounds:
            step[objective.penalty.bounds.blocking(point.theta, -step)] = 0
        decrements.append(-float(np.vdot(slope, step)) / 2)
        if decrements[-1] > 0 or not lbfgs.pairs:
            yield Iterate(point, DIAGONAL_CAUTION * remainder(decrements))
        if lower := decrements[-1] > 0 and _projected_search(objective, point, step, signs):
            lbfgs.add(point, lower, moving)
            model.drift += 1 - objective.total(lower) / total
            point = objective.least_penalised(lower)
        elif lbfgs.pairs:  # What they remember of other orthants has spoilt the step.
            lbfgs.pairs.clear()
            decrements.clear()
        else:
            return


def _projected_search(objective: Objective, start: Point, step: np.ndarray, signs: np.ndarray) -> Point | None:
    slope, total = objective.penalty.steepest_slope(start.theta, start.gradient), objective.total(start)
    length = min(1.0, 10 * total / -np.vdot(slope, step))
    for _ in range(MOST_TRIALS):
        moved = objective.penalty.moved(start.theta, length * step)
        trial = objective.evaluate(np.where(moved * signs < 0, 0.0, moved))
        promise = min(np.vdot(slope, trial.theta - start.theta), 0)
        if objective.total(trial) - total <= SUFFICIENT_DECREASE * promise + ROUNDING * total / 100:
            return trial
        length /= 2
    return None
