"""An L1 penalty by working sets (Massias, Gramfort and Salmon 2018).

Most coefficients end at zero, so it solves for a few columns at a time, adding those whose gradient is furthest
beyond their penalty. It stops when a pass over every column finds none: the Karush–Kuhn–Tucker conditions.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.solvers.iteration import Turn, in_turn, until_near
from logitkit.solvers.lasso.column_loops import TIE
from logitkit.solvers.lasso.proximal_newton import LassoModel, proximal_newton
from logitkit.solvers.lasso.without_hessian import without_hessian
from logitkit.solvers.objective import Objective, Point, require_finite, theta_of
from logitkit.solvers.solution import MOST_UNKNOWNS, Approximation, Stopping, hessian_cost, pass_cost

FEW_UNKNOWNS = 128  # With no more than this, the working set is every column.
NEWTON_UNKNOWNS = 2500  # With more, proximal Newton is a last resort: it factors its Hessian several times a step.
SMALL_HESSIAN = 500
PASSES_PER_NEWTON_STEP = 400  # About what a solver without a Hessian needs for each of them, on a hard problem.
ENTERING = 0.96  # A column whose gradient is this share of its penalty also enters, which often saves a round.
SHORTLIST_COLUMNS = 4000
SHORTLIST = 0.12  # The shortlist's share of the columns, when there are that many.
SLOW_PASS = 2e6  # In the units of `Cost`.
ROUGH_TOL = 0.1  # The tolerance while many columns are still entering.
GROWTH = 1.0  # The most columns that enter at once, beside those in use.
SLACK = 0.5  # A Hessian serves a later set that lies within its columns, if it has at most this share more.
SHRINKING_ROUNDS = 10  # After these no column leaves, so that the search must end.


def pressure(objective: Objective, gradient: np.ndarray) -> np.ndarray:
    """Each column's gradient as a share of its L1 penalty. A zero coefficient is optimal where that is at most 1."""
    l1, unpenalised = objective.penalty.l1, np.full(objective.shape[1], np.inf)
    shares = np.divide(objective.penalty.pull_from_zero(gradient), l1, out=unpenalised, where=l1 > 0)
    return np.where(objective.free, shares, 0)


class WorkingSets:
    """Solves objectives that differ only in their penalty's strength, and keeps its Hessian between them."""

    def __init__(self) -> None:
        self._model: LassoModel | None = None
        self._modelled = np.zeros(0, bool)  # The model's columns.

    def solve(self, objective: Objective, start: np.ndarray | Point, stopping: Stopping) -> Approximation:
        """The gradient of a `Point` to start from need only be roughly right: it chooses the first columns.

        The answer's `last` is evaluated at its theta.
        """
        theta, kept = theta_of(start), np.zeros(objective.shape[1], bool)
        if theta.size <= FEW_UNKNOWNS:
            near = self._solve_on(objective, ~kept, theta, stopping)[0]
            return near._replace(last=objective.evaluate(near.theta))
        point = start if isinstance(start, Point) else require_finite(objective.evaluate(theta))
        spent, settled, converged = 0, False, False
        for attempt in range(stopping.max_iter + 1):
            shares = pressure(objective, point.gradient)
            wanting = (shares[~kept] > 1 + TIE).any()
            if (settled and not wanting) or spent >= stopping.max_iter:
                break
            needed = point.theta.any(axis=0) | np.isinf(shares) | (kept & (attempt > SHRINKING_ROUNDS))
            needed[0], shares[needed] = True, 0
            held, entering = int(needed.sum()), int((shares > 1).sum())
            settled = entering <= held / 4
            limit = Stopping(stopping.tol if settled else max(stopping.tol, ROUGH_TOL), stopping.max_iter - spent)
            # Among very many columns, a shortlist first: its own working sets then need no pass over them all.
            if len(kept) >= max(SHORTLIST_COLUMNS, 3 * held / SHORTLIST) and objective.source.cost.product > SLOW_PASS:
                kept = needed | strongest(shares, int(SHORTLIST * len(kept)))
                solution = WorkingSets().solve(objective.restricted(kept), point.restricted(kept), limit)
            else:
                room = max(FEW_UNKNOWNS // 2 // len(theta), int(held * GROWTH), 1)
                kept = needed | strongest(shares * (shares > ENTERING), room)
                solution, kept = self._solve_on(objective, kept, point.theta, limit)
            theta, spent, converged = np.zeros(objective.shape), spent + solution.iterations, solution.arrived
            theta[:, kept] = solution.theta
            point = objective.evaluate(theta)
        point = point if attempt else objective.evaluate(theta)
        return Approximation(point.theta, settled and converged and not wanting, min(spent, stopping.max_iter), point)

    def _solve_on(
        self, objective: Objective, kept: np.ndarray, theta: np.ndarray, stopping: Stopping
    ) -> tuple[Approximation, np.ndarray]:
        """Solve on these columns, or on a few more if that lets the Hessian be reused. It also returns the columns."""
        is_modelled = self._model and self._modelled[kept].all() and self._modelled.sum() <= (1 + SLACK) * kept.sum()
        model, kept = (self._model, self._modelled) if is_modelled else (None, kept)
        short, theta = objective.restricted(kept), theta.compress(kept, axis=1)
        if not _suits_a_hessian(short):
            turns = _turns_without_hessian(short)
            return until_near(in_turn(turns, short, theta), short, stopping), kept
        model = model or LassoModel(sampled=stopping.tol >= ROUGH_TOL)
        near = until_near(in_turn([Turn(partial(proximal_newton, model))], short, theta), short, stopping)
        # A small sample's Hessian would be too rough for a later, finer solve.
        self._model, self._modelled = None if model.is_rough and model.sampled else model, kept
        model.sampled = False
        return near, kept


def _suits_a_hessian(objective: Objective) -> bool:
    """With nearly as many unknowns as rows the Hessian is singular, and a step's signs take thousands of solves.

    A lasso on two classes does not have that problem, since it keeps fewer columns than it has rows.
    """
    unknowns, in_memory = objective.shape[0] * objective.shape[1], isinstance(objective.source, MemorySource)
    spared = objective.shape[0] == 1 and not objective.penalty.l2.any()
    if in_memory and not spared and unknowns > max(SMALL_HESSIAN, objective.source.shape[0] / 2):
        return False
    return unknowns <= NEWTON_UNKNOWNS and hessian_cost(objective) <= PASSES_PER_NEWTON_STEP * pass_cost(objective)


def _turns_without_hessian(objective: Objective) -> list[Turn]:
    """Proximal Newton is the last resort, unless its Hessian is too large to keep or, for so few rows, singular."""
    first, unknowns = without_hessian(objective), objective.shape[0] * objective.shape[1]
    if unknowns > max(NEWTON_UNKNOWNS, min(MOST_UNKNOWNS, objective.source.shape[0] / 2)):
        return [Turn(first.solver)]
    return [first, Turn(partial(proximal_newton, LassoModel()))]


def strongest(shares: np.ndarray, count: int) -> np.ndarray:
    chosen = shares > 0
    if np.count_nonzero(chosen) > count:
        chosen[np.argpartition(shares, -count)[:-count]] = False
    return chosen
