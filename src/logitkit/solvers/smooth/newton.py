"""Damped Newton's method on the exact Hessian (Boyd and Vandenberghe 2004, algorithm 9.5).

Its distance from the minimum is the Newton decrement gᵀH⁻¹g/2, the decrease that the next step promises.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.solvers.curvature.hessian import Hessian, evaluate_with_hessian
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.solution import KEPT_HESSIAN, Iterate, hessian_cost, pass_cost

# Columns that nearly repeat have huge coefficients, whose rounding makes the value noisy up to about this share.
NOISE = 1e-8
MOST_LETDOWNS = 3  # Steps that promise less than that and then do not keep their promise.
SETTLED = 1e-2  # A step with a smaller decrement, relative, hardly changes the Hessian,
FAST = 0.05  # if it also left at most this share of the decrement before it.
UNSEEN = 1e-16  # The value cannot show a smaller decrease, but the step still adds digits to theta,
EXACT = 1e-26  # down to here.


def newton(objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    measure, price = partial(evaluate_with_hessian, objective), hessian_cost(objective) / pass_cost(objective)
    point = require_finite(measure(theta_of(start)))
    # Without a penalty, inference wants the Hessian at the last point anyway.
    thrifty = objective.penalty.l2.any() and price > KEPT_HESSIAN
    previous, letdowns, passes = np.inf, 0, 1
    while letdowns <= MOST_LETDOWNS:
        if fresh := point.extra is not None:
            hessian = Hessian(objective, point.extra)
        step = -hessian.solve(point.gradient)
        gain = -float(np.vdot(point.gradient, step)) / 2
        decrement = gain / point.value
        distance = gain if decrement < EXACT else max(gain, UNSEEN * point.value)
        yield Iterate(point._replace(extra=None), distance, passes + fresh * price, step, gain)

        kept = decrement < min(SETTLED if thrifty else ROUNDING, FAST * previous)
        if not (found := search(objective, point, step, None if kept else measure)):
            return
        lower, passes = found.point_by(measure), found.passes
        # Below what the value can show, only a falling decrement tells of progress.
        idle = decrement > previous / 2 if decrement < ROUNDING else 1 - lower.value / point.value < decrement / 10
        letdowns += decrement < NOISE and idle
        point, previous = lower, decrement
