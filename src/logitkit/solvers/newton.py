"""Damped Newton's method on the exact Hessian (Boyd and Vandenberghe 2004, algorithm 9.5).

It stops on the Newton decrement gᵀH⁻¹g/2, the decrease that the next step promises, and takes that step.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from logitkit.objective.hessian import Hessian, evaluate_with_hessian
from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.solvers.costs import KEPT_HESSIAN, hessian_cost, pass_cost
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.solution import VANISHED, Solution, Stopping

# Columns that nearly repeat have huge coefficients, whose rounding makes the value noisy up to about this share.
NOISE = 1e-8
MOST_LETDOWNS = 3  # Steps that promise less than that and then do not keep their promise.
SETTLED = 1e-2  # A step with a smaller decrement hardly changes the Hessian,
FAST = 0.05  # if it also left at most this share of the decrement before it.


def newton(objective: Objective, start: np.ndarray | Point, stopping: Stopping) -> Solution:
    evaluate = partial(evaluate_with_hessian, objective)
    if isinstance(start, Point):
        point = start if start.extra is not None else evaluate(start.theta)
    else:
        point = require_finite(evaluate(start))
    first_value, previous, letdowns = point.value, np.inf, 0
    # Without a penalty, inference wants the Hessian at the last point anyway.
    thrifty = objective.penalty.l2.any() and hessian_cost(objective) > KEPT_HESSIAN * pass_cost(objective)
    for iteration in range(stopping.max_iter + 1):
        if fresh := point.extra is not None:
            hessian = Hessian(objective, point.extra)
        step = -hessian.solve(point.gradient)
        decrement = -np.vdot(point.gradient, step) / 2 / point.value
        # Near a finite optimum the decrement squares at each step. If it only creeps, and below what the
        # value can show, the rest is rounding or a coefficient on its way to infinity.
        creeping = fresh and previous / 10 < decrement < ROUNDING
        if decrement <= stopping.tol**2 or creeping or point.value <= VANISHED * first_value:
            return Solution(point.theta + step, True, iteration + 1, point)
        if iteration == stopping.max_iter:
            return Solution(point.theta, decrement < ROUNDING, iteration, point)
        kept = thrifty and decrement < min(SETTLED, FAST * previous)
        lower = search(objective.evaluate if kept else evaluate, point, step) if letdowns < MOST_LETDOWNS else None
        if lower is None:
            break
        letdowns += decrement < NOISE and 1 - lower.value / point.value < decrement / 10
        point, previous = lower, decrement
    return Solution(point.theta, decrement < NOISE / 10, iteration, point)
