"""Solvers for an L1 penalty or bounds that form no Hessian: one for columns in memory, and one for any rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.solvers.curvature.preconditioner import Axes, CurvatureModel, Structure, principal_axes
from logitkit.solvers.curvature.products import damped_masses
from logitkit.solvers.iteration import Turn
from logitkit.solvers.lasso.column_model import ColumnCopy, ColumnModel, Move
from logitkit.solvers.line_search import MOST_TRIALS, ROUNDING, SUFFICIENT_DECREASE, search
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.smooth.lbfgs import STALE_DRIFT, Lbfgs, remainder
from logitkit.solvers.solution import Iterate, hessian_cost, pass_cost

HESSIANS_WORTH = 4  # A solver hands over to proximal Newton after the cost of this many Hessians,
FEWEST_PASSES, MOST_PASSES = 100, 4000  # within these limits.
ACTIVE_PRESSURE = 0.95  # A zero coefficient is active if its gradient is at least this share of its L1 penalty.
FADING = 0.1  # No probability in the model falls below this share of its last value, or a rare column would overshoot.
ROUGH_ABOVE = 1e-3  # A step that gains more than this share of the objective is solved roughly:
ROUGH_ROUND, FINE_ROUND = 0.3, 0.01  # a solve ends with a round that adds less than this share to its gain.
MOST_SWEEPS = 100
ROUND_PASSES = 2  # About what a round costs.
REPEAT_WORK = 1.0  # For the columns that are swept again, as a share of a whole sweep.
KEPT_ROUNDS = 4  # Rounds whose moves the extrapolation combines.
MOST_AXES = 32  # Over all logits. Each holds a number for every row and logit.
DIAGONAL_CAUTION = 30  # A diagonal model understates the distance left.


def without_hessian(objective: Objective) -> Turn:
    """For this objective at any strength of its penalty, with the passes after which Hessians would be cheaper."""
    source, price = objective.source, hessian_cost(objective) / pass_cost(objective)
    patience = min(max(HESSIANS_WORTH * price, FEWEST_PASSES), MOST_PASSES)
    if objective.penalty.bounds or not isinstance(source, MemorySource):
        return Turn(orthant_wise, patience)
    X = source.whole.X
    if isinstance(X, Mixed) and objective.shape[0] * X.dense.shape[1] <= MOST_AXES:
        return Turn(partial(_column_newton, ColumnCopy.of(X), principal_axes(objective, X)), patience)
    return Turn(partial(_column_newton, ColumnCopy.of(X), None), patience)


def _column_newton(
    columns: ColumnCopy, axes: Axes | None, objective: Objective, start: np.ndarray | Point
) -> Iterator[Iterate]:
    """Proximal Newton, each step by coordinate descent on the columns of X (Yuan, Ho and Lin 2012).

    Two things make that fast on real columns. Those that still gain most per entry are swept again, since the slow
    directions are mostly among a few rare columns that are nearly collinear. And after each round the model is
    minimised over the last rounds' moves, much as by Anderson's extrapolation (Bertrand and Massias 2021), and
    along the principal axes of any dense columns.
    """
    drift = 1.0  # The last step's gain, as a share of the objective.

    def evaluate(theta: np.ndarray) -> Point:
        return objective.evaluate(
            theta, lambda block, z: [damped_masses(objective.likelihood, z, block.outcome, drift)]
        )

    l1, point = objective.penalty.l1, require_finite(evaluate(theta_of(start)))
    masses, gains, passes = np.zeros(1), list[float](), 1.0
    while True:
        yield Iterate(point._replace(extra=None), remainder(gains[-3:]) if gains else np.inf, passes)

        masses = np.maximum(np.concatenate(point.extra, axis=1), FADING * masses)
        active = (point.theta != 0) | (np.abs(point.gradient) >= ACTIVE_PRESSURE * l1)
        if axes:
            active[:, axes.places] = True
        model = ColumnModel(columns, objective, point, masses, active & objective.free)
        rounds = _minimise(model, ROUGH_ABOVE * objective.total(point), model.along(axes) if axes else [])
        target = model.theta()
        if objective.likelihood.symmetric:  # A shift of all logits changes only the penalty: slow for descent.
            target -= objective.penalty.best_shift(target)
        step = target - point.theta
        gains.append(-objective.first_order_change(point, step) / 2)
        drift = gains[-1] / objective.total(point)
        if not (found := search(objective, point, step, evaluate)):
            return
        point, passes = found.point_by(evaluate), found.passes + rounds * ROUND_PASSES


def _minimise(model: ColumnModel, far: float, along_axes: list[Move]) -> int:
    """Minimise the model by sweeps and extrapolation, and return the number of rounds."""
    moves, state, gained = deque[Move](maxlen=KEPT_ROUNDS), model.state(), 0.0
    for rounds in range(1, MOST_SWEEPS + 1):
        model.sweep(REPEAT_WORK)
        before, state = state, model.state()
        moves.append(state.since(before))
        gained, previous = -model.value(state), gained
        if gained - previous <= (ROUGH_ROUND if gained > far else FINE_ROUND) * gained:
            break
        if along_axes:
            state = model.extrapolate(state, along_axes, through_zero=True)
            moves[-1] = state.since(before)
        if rounds > 1:
            state = model.extrapolate(state, moves)
            moves[-1] = state.since(before)
    return rounds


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
