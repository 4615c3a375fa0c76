"""Proximal Newton (Lee, Sun and Saunders 2014), for an L1 penalty on columns few enough for a whole Hessian.

Each step minimises the quadratic model plus the penalty. The Hessian is kept for as long as it makes the
decrement fall fast. The solver takes the last step and stops when what would remain is within the tolerance.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from logitkit.objective.hessian import evaluate_with_hessian
from logitkit.objective.objective import Objective, require_finite
from logitkit.solvers.lasso_model import LassoModel
from logitkit.solvers.line_search import MOST_TRIALS, ROUNDING, SUFFICIENT_DECREASE
from logitkit.solvers.secants import remainder
from logitkit.solvers.solution import Solution, Stopping

STALE = 3e-3  # A step with this decrement leaves the Hessian behind,
SLOW = 0.1  # and so has one that left this share of the decrement before it.


def proximal_newton(
    objective: Objective, theta: np.ndarray, stopping: Stopping, model: LassoModel | None = None
) -> Solution:
    penalty, measure = objective.penalty, partial(evaluate_with_hessian, objective)
    point, decrements = require_finite(objective.evaluate(theta) if model else measure(theta)), []
    for iteration in range(stopping.max_iter + 1):
        if model is None or point.extra is not None:
            model = LassoModel(objective, point)
        target = model.target(objective, point)
        if objective.likelihood.symmetric:  # The loss is flat this way, too flat for the model to resolve.
            target -= penalty.best_shift(target)
        step, value = target - point.theta, point.value + penalty.lasso(point.theta)
        # Differences first: near the optimum the two terms cancel.
        slope = np.sum(point.gradient * step + penalty.l1 * (np.abs(target) - np.abs(point.theta)))
        decrements.append(-slope / 2 / value)
        slow = len(decrements) > 1 and decrements[-1] > SLOW * decrements[-2]
        if remainder(decrements[-2:]) <= stopping.tol**2 or (slow and decrements[-1] < ROUNDING / 100):
            return Solution(target, True, iteration + 1, point, model)
        if iteration == stopping.max_iter:
            break
        evaluate = measure if slow or decrements[-1] > STALE else objective.evaluate
        length, trial = min(1.0, 10 * value / -slope), point
        for _ in range(MOST_TRIALS):
            trial = evaluate(target if length == 1 else point.theta + length * step)
            rise = trial.value + penalty.lasso(trial.theta) - value
            if rise <= SUFFICIENT_DECREASE * length * slope + ROUNDING * value:
                break
            length /= 3
        else:
            break
        model.learn(point, trial)
        point = trial
    return Solution(point.theta, decrements[-1] < ROUNDING, iteration, point)
