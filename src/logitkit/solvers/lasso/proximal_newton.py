"""Proximal Newton (Lee, Sun and Saunders 2014), for an L1 penalty on columns few enough for a whole Hessian.

Each step minimises the quadratic model plus the penalty. The Hessian is kept for as long as it makes the
decrement fall fast.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.solvers.columns import Bounds
from logitkit.solvers.curvature.hessian import evaluate_with_hessian, hessian_rows, penalised_hessian
from logitkit.solvers.lasso.coordinate_descent import LassoQuadratic
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.smooth.lbfgs import remainder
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


# The quadratic model behind proximal Newton, kept while the working set grows and the penalty changes.


class LassoModel:
    """The Hessian at one theta, times a scale that tracks the curvature along later steps."""

    measured = False

    def measure(self, objective: Objective, point: Point) -> None:
        """From a point that holds the loss's Hessian."""
        self._quadratic = LassoQuadratic(penalised_hessian(objective, point.extra))
        self._theta, self._scale, self.measured = point.theta, 1.0, True
        self._order = np.arange(point.theta.size)  # The quadratic's unknowns, as places in theta.

    def target(self, objective: Objective, point: Point) -> np.ndarray:
        """The theta that minimises the model around this point, plus the L1 penalty, within any bounds."""
        order, scale, target = self._order, self._scale, np.empty(point.theta.shape)
        l1 = np.tile(np.where(objective.free, objective.penalty.l1, np.inf), len(target))
        gradient, start = point.gradient.take(order), point.theta.take(order)
        bounds = objective.penalty.bounds or Bounds(*np.multiply.outer([-1, 1], np.full(target.shape[1], np.inf)))
        limits = Bounds(*(side.take(order, mode="wrap") for side in bounds))
        target.put(order, self._quadratic.minimise(gradient / scale, start, l1[order] / scale, limits))
        return target

    def learn(self, before: Point, after: Point) -> None:
        """Match the curvature along the last step (Barzilai and Borwein 1988)."""
        move = after.theta - before.theta
        met, modelled = (np.vdot(move, after.gradient - before.gradient), self._quadratic.bend(move.take(self._order)))
        if met > 0 and modelled > 0:
            self._scale = met / modelled

    def widen(self, objective: Objective, is_new: np.ndarray) -> None:
        """Add the marked columns, which must be penalised. The objective's other columns are the model's."""
        places, theta = (np.arange(len(self._theta) * len(is_new)).reshape(objective.shape), np.zeros(objective.shape))
        theta[:, ~is_new], joining = self._theta, places[:, is_new].ravel()
        self._theta, self._order = theta, np.append(places[:, ~is_new].take(self._order), joining)
        if len(joining):
            self._quadratic.border(hessian_rows(objective, theta, np.flatnonzero(is_new))[:, self._order])
