"""Damped Newton's method on the exact Hessian (Boyd and Vandenberghe 2004, algorithm 9.5).

It stops on the Newton decrement gᵀH⁻¹g/2, the decrease that the next step promises, and takes that step.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from logitkit.objective.hessian import Hessian, evaluate_with_hessian
from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.solution import VANISHED, Solution, Stopping


def newton(objective: Objective, start: np.ndarray | Point, stopping: Stopping) -> Solution:
    evaluate = partial(evaluate_with_hessian, objective)
    if isinstance(start, Point):
        point = start if start.extra is not None else evaluate(start.theta)
    else:
        point = require_finite(evaluate(start))
    first_value, previous = point.value, np.inf
    for iteration in range(stopping.max_iter + 1):
        step = -Hessian(objective, point.extra).solve(point.gradient)
        decrement = -np.vdot(point.gradient, step) / 2 / point.value
        # Near a finite optimum the decrement squares at each step. If it only creeps, and below what the
        # value can show, the rest is rounding or a coefficient on its way to infinity.
        creeping = previous / 10 < decrement < ROUNDING
        if decrement <= stopping.tol**2 or creeping or point.value <= VANISHED * first_value:
            return Solution(point.theta + step, True, iteration + 1, point)
        lower = search(evaluate, point, step) if iteration < stopping.max_iter else None
        if lower is None:
            break
        point, previous = lower, decrement
    return Solution(point.theta, decrement < ROUNDING, iteration, point)
