"""Proximal Newton (Lee, Sun and Saunders 2014), for an L1 penalty on columns few enough for a whole Hessian.

Each step minimises the quadratic model plus the penalty. The Hessian is kept for as long as it makes the
decrement fall fast.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.objective.hessian import evaluate_with_hessian
from logitkit.objective.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.lasso_model import LassoModel
from logitkit.solvers.lbfgs import remainder
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.solution import Iterate

STALE = 3e-3  # The Hessian is recomputed if the decrement exceeds this share of the objective,
SLOW = 0.1  # or this share of the previous decrement.


def proximal_newton(model: LassoModel, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    penalty, measure, decrements = objective.penalty, partial(evaluate_with_hessian, objective), list[float]()
    theta = theta_of(start)
    point = require_finite(objective.evaluate(theta) if model.measured else measure(theta))
    while True:
        if point.extra is not None:
            model.measure(objective, point)
        target = model.target(objective, point)
        if objective.likelihood.symmetric:  # A shift of all logits changes only the penalty, so is found apart.
            target -= penalty.best_shift(target)
        step, total = target - point.theta, objective.total(point)
        decrements.append(-objective.first_order_change(point, step) / 2)
        left = remainder(decrements[-2:])
        yield Iterate(point._replace(extra=None), decrements[-1] + left, 1, step, left)

        slow = len(decrements) > 1 and decrements[-1] > SLOW * decrements[-2]
        if slow and point.extra is not None and decrements[-1] < ROUNDING * total / 1e3:
            return
        stale = slow or decrements[-1] > STALE * total
        if not (found := search(objective, point, step, measure if stale else None)):
            return
        model.learn(point, found.point)
        point = found.point_by(measure)
