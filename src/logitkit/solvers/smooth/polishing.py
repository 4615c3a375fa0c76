"""The last Newton steps to the optimum, and the proof that there is an optimum.

If a Newton step moves no row's logit by 1, then the residuals after it, taken to first order, keep their signs
and sum to zero against every column. No direction can then favour some rows and harm none (Stiemke's lemma), so
the classes overlap. With many classes the same holds of the range of a row's moves.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from logitkit.runtime.elementary import SMALLEST_EXPONENT
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.duality import SHORT_MOVE
from logitkit.solvers.line_search import ROUNDING, search_smooth
from logitkit.solvers.objective import Point, require_finite
from logitkit.solvers.smooth.flat import Smooth
from logitkit.solvers.solution import Stopping

OVERLAP = SHORT_MOVE  # Separated rows tend to a move of exactly 1, where rounding would decide.
SETTLED = 2e-7  # A step that moves no logit further changes no standard error by 1e-7.
MOST_POLISHING_STEPS = 50 - int(SMALLEST_EXPONENT)  # A row with an extreme value gains one unit of logit in each.


class Optimum(NamedTuple):
    theta: np.ndarray
    loss: float
    hessian: Any  # What `Smooth.curvature` gave, at most one short step from theta.
    reached: bool
    gap: float  # A proven bound on how far the objective is above its minimum.


def polish(objective: Smooth, theta: np.ndarray, stopping: Stopping, known_finite: bool = False) -> Optimum:
    """Newton steps until the next would change no standard error. Usually the first pass shows that.

    Unless the optimum is `known_finite` and unique, it gives up at any sign of dependent columns or separated classes.
    Only a step that moves every logit a little shows anything. One extreme value can supply nearly all of a
    column's curvature, and make the step promise nothing while the coefficient is far from its estimate.
    """
    certificate = Certificate(objective.source, stopping)
    point, expected = require_finite(objective.with_hessian(theta)), np.inf
    for _ in range(MOST_POLISHING_STEPS):
        hessian = objective.curvature(point)
        if not known_finite and hessian.ill_conditioned:
            break
        step = hessian.step(point.gradient)
        promise, move = max(-float(np.vdot(point.gradient, step)), 0.0), objective.largest_move(point, step)
        if move < OVERLAP:
            verdict = certificate.by_newton_step(point.value, promise, move if move <= SETTLED else OVERLAP)
            if (move <= SETTLED and verdict.holds) or promise > expected:
                loss = point.loss + float(np.vdot(point.loss_gradient, step)) + promise / 2
                return Optimum(point.theta + step, loss, hessian, verdict.holds, verdict.gap)
            # The curvature changes too little for so short a step to fail, whatever rounding says of the loss.
            point, expected = objective.with_hessian(point.theta + step), promise / 2
        elif known_finite and (lower := _not_higher(objective, point, step, promise)):
            point, expected = lower, np.inf
        else:
            break
    return Optimum(point.theta, point.loss, hessian, False, point.value)


def _not_higher(objective: Smooth, point: Point, step: np.ndarray, promise: float) -> Point | None:
    """The whole step unless the loss is seen to rise, since what one extreme row gains is lost in rounding."""
    noise = ROUNDING * point.value
    if promise <= noise and (trial := objective.with_hessian(point.theta + step)).value <= point.value + noise:
        return trial
    return search_smooth(objective.with_hessian, point, step, -promise, noise)
