"""A proven bound on how far the objective is above its minimum: a duality gap.

Any probabilities p′ for the rows give a lower bound on the minimum (Fenchel's inequality). Where u is the loss's
gradient with p′ in place of the fitted p, the objective exceeds that bound by

    Σ w·KL(p′ ‖ p) + Σ (penalty(θ) + penalty*(−u) + θ·u).

The second sum is infinite unless u is 0 for every coefficient without a penalty, and within ±l1 for every one
without a ridge; at a bound, u may also press outward. So p′ is p after a Newton step in those coefficients, to
first order. The step may use any subset of the rows, with the others left at p: it can be poor, which loosens the
bound, but it cannot make it false.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.matrices.matrix import bordered_sums, logits
from logitkit.matrices.memory import shared_out
from logitkit.matrices.source import Block, Source
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.hessian import Hessian, loss_hessian
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import pass_cost

SHORT_MOVE = 0.5  # The most that a step may change a probability, relative. At 1 it could reach 0.
SHORT_BEND = 1e-5  # Beside the objective.
SUM_ROUNDING = 1e-14  # Of a sum over the rows, beside the sizes of its terms. The residuals' are about the loss.
SOLVED = 1e-11  # A slope this small beside its curvature's root, and the objective's, is the rounding of a zero.


def divergence_bound(bend: float) -> float:
    """On Σ w·KL(p′ ‖ p), for a step d that makes only short moves and has dᵀHd = `bend`."""
    return (1 + SHORT_MOVE) * bend / 2


def gap_without_step(objective: Objective, point: Point) -> float:
    """With p′ = p. It needs no rows, and shows something only if the intercepts' slopes are no more than rounding."""
    total, (l1, l2) = objective.total(point), objective.penalty.strengths
    if np.abs(point.gradient[:, 0]).max() > SUM_ROUNDING * point.loss or not (l1 + l2)[1:].all():
        return total
    return _gap(objective, point, point.gradient, 0.0)


def screened_gap(objective: Objective, point: Point, rows: Source, moving: np.ndarray, squares: np.ndarray) -> float:
    """`duality_gap` without the zero columns that a short step cannot bring to their L1 penalty (Ndiaye et al. 2017).

    `squares` holds each column's Σ w·x². No curvature exceeds w/4, so a slope changes by at most √(squares·bend)/2.
    """
    total, penalty = objective.total(point), objective.penalty
    room = penalty.l1 - penalty.pull_from_zero(point.gradient)
    kept = moving.any(axis=0) | point.theta.any(axis=0) | ~(room > np.sqrt(squares * SHORT_BEND * total) / 2)
    kept[0] = True
    short = replace(objective, penalty=penalty.restricted(kept), free=objective.free[kept])
    gap = duality_gap(short, point.restricted(kept), rows.columns(np.flatnonzero(kept[1:])), moving[:, kept])
    return gap if gap <= divergence_bound(SHORT_BEND * total) else duality_gap(objective, point, rows, moving)


def duality_gap(objective: Objective, point: Point, rows: Source, moving: np.ndarray) -> float:
    """From a Newton step on these rows, in the entries of theta that `moving` marks: all without a penalty, or more."""
    total, (l1, l2) = objective.total(point), objective.penalty.strengths
    bare = objective.free & (l1 + l2 == 0)
    with np.errstate(all="ignore"):
        if not moving.any():
            return _gap(objective, point, point.gradient, 0.0)
        step, curvatures = _newton_step(objective, point, rows, moving)
        change, bend, largest_move = _response(objective, point.theta, rows, step)
        gradient = point.gradient + change * objective.free
        sizes = np.sqrt(curvatures * total)  # About those of the terms that each slope adds up.
        slope = objective.penalty.steepest_slope(point.theta, gradient)
        unsolved = bare & ~(np.abs(slope) <= SOLVED * sizes)
        if objective.penalty.bounds and (released := unsolved & ~moving).any():  # Its bound only just held it.
            return duality_gap(objective, point, rows, moving | released)
        # In a column of huge values, a slope's rounding can exceed its penalty.
        rounding = np.where(sizes < np.inf, SUM_ROUNDING * sizes, 0)
        gradient -= np.clip(slope, -rounding, rounding)
    # No loss is negative, so the objective itself is always a bound.
    return _gap(objective, point, gradient, bend) if not unsolved.any() and largest_move <= SHORT_MOVE else total


def _gap(objective: Objective, point: Point, gradient: np.ndarray, bend: float) -> float:
    """`gradient` is the objective's with p′ in place of p."""
    total = objective.total(point)
    with np.errstate(all="ignore"):
        excess, feasible = _penalty_gap(objective.penalty, point.theta, gradient)
    # The dual is concave and not negative at 0, so shrinking its point to be feasible costs at most that share.
    gap = feasible * (divergence_bound(bend) + excess) + (1 - feasible) * total
    return max(gap, 0.0) if gap < total else total


def _newton_step(objective: Objective, point: Point, rows: Source, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the diagonal of the Hessian behind it. Both are shaped as theta, and 0 in columns that do not move."""
    likelihood, basis, theta, used = objective.likelihood, objective.basis, point.theta, moving.any(axis=0)
    used[0] = True
    if basis is not None:
        used[:] = True

    def on_block(block: Block) -> np.ndarray:
        z = logits(block.X, theta, block.outcome)
        if not used[1:].any():
            return likelihood.curvature(z, block.outcome).total()
        own = block if used.all() else block._replace(X=block.X.columns(np.flatnonzero(used[1:])))
        return loss_hessian(own, z, likelihood, basis)

    penalty = objective.penalty.restricted(used)
    of_loss, (step, curvatures) = rows.sum(on_block), np.zeros((2, *objective.shape))
    hessian = Hessian(replace(objective, penalty=penalty, free=objective.free[used]), of_loss, moving[:, used])
    step[:, used] = -hessian.solve(penalty.steepest_slope(point.theta[:, used], point.gradient[:, used]))
    curvatures[:, used] = of_loss.diagonal().reshape(len(step), -1) if basis is None else np.inf
    return step, curvatures


def _response(
    objective: Objective, theta: np.ndarray, rows: Source, step: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """H·step and stepᵀ·H·step for the loss of these rows, and the largest relative change of a probability."""
    likelihood = objective.likelihood

    def on_block(block: Block) -> tuple[np.ndarray, float, list[float]]:
        X, moves = block.X, step[:, :1] + block.X.times(step[:, 1:])
        change, largest = likelihood.curvature(logits(X, theta, block.outcome), block.outcome).times(moves)
        return bordered_sums(X, change), float((change * moves).sum()), [largest]

    change, bend, largest = shared_out(rows, 2 * pass_cost(replace(objective, source=rows))).sum(on_block)
    return change, bend, float(np.max(largest))


def _penalty_gap(penalty: Penalty, theta: np.ndarray, gradient: np.ndarray) -> tuple[float, float]:
    """The second sum, without the limits ±l1; and the largest multiple of u, up to 1, that keeps within them."""
    (l1, l2), slope = penalty.strengths, penalty.steepest_slope(theta, gradient)
    excess = np.einsum("kj,kj->j", slope, slope) @ np.divide(0.5, l2, out=np.zeros(len(l2)), where=l2 > 0)
    if not (lasso := (l2 == 0) & (l1 > 0)).any():
        return float(excess), 1.0
    pressure = np.abs(gradient * ~penalty.pinned(theta, slope)).max(axis=0)[lasso] / l1[lasso]
    return float(excess + np.einsum("kj,kj->j", theta, slope) @ lasso), float(1 / pressure.max(initial=1))
