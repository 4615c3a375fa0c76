"""L-BFGS (Nocedal and Wright 2006, algorithm 7.5) that starts from a model of the Hessian.

Each iteration is one pass. The decrement gᵀBg/2, B the approximate inverse Hessian, says what the next step
will gain; the rate at which decrements have been falling says what will be left after it. The solver takes
that step and stops when the remainder is within the tolerance.
"""

from __future__ import annotations

import numpy as np

from logitkit.objective.objective import Objective, Point
from logitkit.objective.preconditioner import CurvatureModel, Form
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.secants import Secants, remainder
from logitkit.solvers.solution import VANISHED, Solution, Stopping

STALE = 1e-2  # After this relative decrease, the curvature has changed enough to be measured again.
DIAGONAL_WAIT = 20  # Iterations. A fresh diagonal saves fewer passes than it costs in a shorter run.
SLOW = 0.1  # A step that leaves more than this share of the decrement.
UNSEEN = 100  # How far above the tolerance the ridge's bound may stay.
EXHAUSTED = 1e-17  # A decrement this small ends the search whatever else is known.


def quasi_newton(objective: Objective, point: Point, model: CurvatureModel, stopping: Stopping) -> Solution:
    secants, decrements = Secants(point.theta.size), list[float]()
    first_value, measured_at, correlated = point.value, 0, model.form is not Form.DIAGONAL
    wait = int(model.cost) if correlated else DIAGONAL_WAIT
    exact_form = correlated and len(point.theta) == 1
    for iteration in range(stopping.max_iter + 1):
        # Measuring again waits until the last time has been paid for, and twice as long each time.
        paid_for = iteration - measured_at >= max(wait, measured_at)
        # An exact form that converges slowly has been left behind by a few coefficients, such as a rare flag's.
        lagging = exact_form and len(decrements) > 1 and decrements[-1] > SLOW * decrements[-2]
        if stale := (model.drift > STALE or lagging) and (paid_for or not iteration):
            model.measure(point.theta)
            measured_at = iteration
            if exact_form:
                secants.pairs.clear()  # They describe curvature left behind, and this model needs little help.
        if stale or not iteration:
            solve = model.solver(objective)
        step = secants.step(point.gradient, solve)
        decrements.append(-np.vdot(point.gradient, step) / 2 / point.value)
        arrived = remainder(decrements) <= stopping.tol**2 and (
            correlated or _ridge_bound(objective, point) <= UNSEEN * stopping.tol**2
        )
        if arrived or decrements[-1] <= EXHAUSTED or point.value <= VANISHED * first_value:
            return Solution(point.theta + step, True, iteration + 1, point, model)
        lower = search(objective.evaluate, point, step) if iteration < stopping.max_iter else None
        if lower is None:
            break
        secants.add(point, lower)
        model.drift += 1 - lower.value / point.value
        point = lower
    rounded_off = iteration < stopping.max_iter and decrements[-1] < ROUNDING
    return Solution(point.theta, rounded_off, iteration, point, model)


def _ridge_bound(objective: Objective, point: Point) -> float:
    """A proof, where a diagonal could hide a flat direction: f − f* ≤ Σ g²/(2·l2), relative."""
    l2, squares = objective.penalty.l2[1:], (point.gradient[:, 1:] ** 2).sum(axis=0)
    if not l2.any():
        return np.inf
    return (squares[l2 > 0] / l2[l2 > 0]).sum() / 2 / point.value
