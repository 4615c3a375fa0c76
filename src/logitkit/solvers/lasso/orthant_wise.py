"""L-BFGS within an orthant (after Andrew and Gao 2007), for a large problem with bounds or rows not in memory.

With the signs fixed the penalty is linear, so the smooth method applies; a coefficient that would change
sign stops at exactly zero, and one that would pass a bound stops there.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from logitkit.solvers.curvature.preconditioner import CurvatureModel, Structure
from logitkit.solvers.line_search import MOST_TRIALS, ROUNDING, SUFFICIENT_DECREASE
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.smooth.lbfgs import STALE, Lbfgs, remainder
from logitkit.solvers.solution import Iterate

CAUTION = 30  # A diagonal model understates the distance left.


def orthant_wise(objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    l1, point = objective.penalty.l1, objective.at(start)
    model, lbfgs, decrements = CurvatureModel(objective, Structure.DIAGONAL, 0), Lbfgs(point.theta.size), []
    while True:
        if model.drift > STALE:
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
            yield Iterate(point, CAUTION * remainder(decrements))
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
