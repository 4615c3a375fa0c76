"""An L1 penalty by working sets (Massias, Gramfort and Salmon 2018).

Most coefficients end at zero, so it solves for a few columns at a time, adding those whose slope is furthest
beyond their penalty. It stops when a pass over every column finds none: the Karush–Kuhn–Tucker conditions.
"""

from __future__ import annotations

import numpy as np

from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.solvers.coordinate_descent import TIE
from logitkit.solvers.costs import hessian_cost, pass_cost
from logitkit.solvers.orthant_wise import orthant_wise
from logitkit.solvers.proximal_newton import proximal_newton
from logitkit.solvers.solution import Solution, Stopping

FEW_UNKNOWNS = 128  # So few are all taken at once.
MOST_UNKNOWNS = 2500  # For proximal Newton, which factors its Hessian several times a step.
NEWTON_PASSES = 400  # About what the orthant-wise solver needs for each of Newton's steps on a hard problem.
NEARLY = 0.98  # Columns this close to entering come along, which often saves a round.
MANY_COLUMNS = 4000
SHORTLIST = 0.12  # As a share of them.
SLOW_PASS = 2e6  # In the units of `Cost`.
ROUGH = 1e-2  # The tolerance while many columns are still entering.
SHRINKING_ROUNDS = 10  # After these no column leaves, so that the search must end.


def pressure(objective: Objective, gradient: np.ndarray) -> np.ndarray:
    """Each column's slope as a share of its L1 penalty. A zero coefficient is right where it is at most 1."""
    l1, unpenalised = objective.penalty.l1, np.full(objective.shape[1], np.inf)
    shares = np.divide(np.abs(gradient).max(axis=0), l1, out=unpenalised, where=l1 > 0)
    return np.where(objective.free, shares, 0)


def working_set(objective: Objective, start: np.ndarray | Point, stopping: Stopping) -> Solution:
    """The gradient of a `Point` to start from need only be roughly right: it chooses the first columns."""
    theta = start.theta if isinstance(start, Point) else start
    if theta.size <= FEW_UNKNOWNS:
        return _solve(objective, theta, stopping)
    point = start if isinstance(start, Point) else require_finite(objective.evaluate(theta))
    kept, spent, settled = np.zeros(objective.shape[1], bool), 0, False
    for attempt in range(stopping.max_iter + 1):
        shares = pressure(objective, point.gradient)
        wanting = (shares[~kept] > 1 + TIE).any()
        if (settled and not wanting) or spent >= stopping.max_iter:
            break
        needed = point.theta.any(axis=0) | np.isinf(shares) | (kept & (attempt > SHRINKING_ROUNDS))
        needed[0], shares[needed] = True, 0
        held, entering = np.count_nonzero(needed), np.count_nonzero(shares > 1)
        settled = entering <= held / 4
        limit = Stopping(stopping.tol if settled else max(stopping.tol, ROUGH), stopping.max_iter - spent)
        # Among very many columns, a shortlist first: its own working sets then need no pass over them all.
        shortlisted = (
            len(kept) >= max(MANY_COLUMNS, 3 * held / SHORTLIST) and objective.source.cost.product > SLOW_PASS
        )
        if shortlisted:
            kept = needed | _strongest(shares, int(SHORTLIST * len(kept)))
        else:
            kept = needed | _strongest(
                shares * (shares > NEARLY), max(FEW_UNKNOWNS // 2 // len(theta), held // 2, 1)
            )
        short, within = objective.restricted(kept), restrict(point, kept)
        solution = working_set(short, within, limit) if shortlisted else _solve(short, within.theta, limit)
        theta, spent = np.zeros(objective.shape), spent + solution.iterations
        theta[:, kept] = solution.theta
        point = objective.evaluate(theta)
    converged = settled and not wanting and solution.converged
    return Solution(point.theta, converged, min(spent, stopping.max_iter), point)


def restrict(point: Point, kept: np.ndarray) -> Point:
    """For `Objective.restricted`, if theta is zero in the other columns."""
    theta, gradient, of_loss = (
        a.compress(kept, axis=1) for a in (point.theta, point.gradient, point.loss_gradient)
    )
    return Point(theta, point.value, gradient, point.loss, of_loss)


def _strongest(shares: np.ndarray, count: int) -> np.ndarray:
    chosen = shares > 0
    if np.count_nonzero(chosen) > count:
        chosen[np.argpartition(shares, -count)[:-count]] = False
    return chosen


def _solve(objective: Objective, theta: np.ndarray, stopping: Stopping) -> Solution:
    affordable = theta.size <= MOST_UNKNOWNS and hessian_cost(objective) <= NEWTON_PASSES * pass_cost(
        objective
    )
    return (proximal_newton if affordable else orthant_wise)(objective, theta, stopping)
