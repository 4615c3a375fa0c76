"""L-BFGS within an orthant (after Andrew and Gao 2007), for an L1 penalty on too many columns for a Hessian.

With the signs fixed the penalty is linear, so the smooth method applies; a coefficient that would change
sign stops at exactly zero. It stops as `quasi_newton` does, on the steepest slope in place of the gradient.
"""

from __future__ import annotations

import numpy as np

from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.objective.preconditioner import CurvatureModel, Form
from logitkit.solvers.line_search import MOST_TRIALS, ROUNDING, SUFFICIENT_DECREASE
from logitkit.solvers.quasi_newton import EXHAUSTED, STALE
from logitkit.solvers.secants import Secants, remainder
from logitkit.solvers.solution import Solution, Stopping

CAUTION = 0.03  # A diagonal model understates the distance left, and no ridge bounds it here.


def steepest_slope(point: Point, l1: np.ndarray) -> np.ndarray:
    """The subgradient of least length, which is zero at the optimum."""
    at_zero = point.gradient - np.clip(point.gradient, -l1, l1)
    return np.where(point.theta == 0, at_zero, point.gradient + l1 * np.sign(point.theta))


def orthant_wise(objective: Objective, theta: np.ndarray, stopping: Stopping) -> Solution:
    penalty, point = objective.penalty, require_finite(objective.evaluate(theta))
    model, secants, decrements = CurvatureModel(objective, Form.DIAGONAL, 0), Secants(theta.size), []
    for iteration in range(stopping.max_iter + 1):
        if model.drift > STALE:
            model.measure(point.theta)
            solve = model.solver(objective)
        slope, value = steepest_slope(point, penalty.l1), point.value + penalty.lasso(point.theta)
        signs = np.sign(np.where(point.theta == 0, -slope, point.theta)) * (penalty.l1 > 0)
        moving = (signs != 0) | (penalty.l1 == 0) & objective.free
        step = secants.step(slope, solve) * moving
        step[(point.theta == 0) & (step * signs < 0)] = 0
        decrements.append(-np.vdot(slope, step) / 2 / value)
        if remainder(decrements) <= CAUTION * stopping.tol**2 or decrements[-1] <= EXHAUSTED:
            return Solution(point.theta, True, iteration + 1, point)
        if iteration == stopping.max_iter:
            break
        length = min(1.0, 5 / decrements[-1])
        for _ in range(MOST_TRIALS):
            moved = point.theta + length * step
            trial = objective.evaluate(np.where(moved * signs < 0, 0.0, moved))
            rise = trial.value + penalty.lasso(trial.theta) - value
            if rise <= SUFFICIENT_DECREASE * min(np.vdot(slope, trial.theta - point.theta), 0) + ROUNDING * value / 100:
                break
            length /= 2
        else:
            break
        secants.add(point, trial, moving)
        model.drift -= rise / value
        point = trial
    return Solution(point.theta, iteration < stopping.max_iter and decrements[-1] < ROUNDING, iteration, point)
