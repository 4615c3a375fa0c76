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

from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cached_property

import numpy as np

from logitkit.matrices.memory import shared_out
from logitkit.matrices.source import Block, Source, bordered_sums, logits
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.hessian import Hessian, loss_hessian
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import MOST_UNKNOWNS, factor_cost, hessian_cost, pass_cost

SHORT_MOVE = 0.5  # The most that a step may change a probability, relative. At 1 it could reach 0.
SHORT_BEND = 1e-5  # Beside the objective.
SUM_ROUNDING = 1e-14  # Of a sum over the rows, beside the sizes of its terms. The residuals' are about the loss.
SOLVED = 1e-11  # A slope this small beside its curvature's root, and the objective's, is the rounding of a zero.

HESSIAN_PASSES = 5.0  # A Hessian that costs no more is cheap beside a fit,
PATH_HESSIAN_PASSES = 1.0  # or beside one of a path's fits, which take few steps each,
HESSIAN_TIME = 5e5  # and so is one that takes under this many nanoseconds.
STEP_GAIN = 10  # About what a pass divides the gap by, where a Hessian is cheap.
MOST_PASSES = 100  # A price is cut off here, so that this power of the gain is finite.
SUBSET_PASSES = 0.1  # What a subset's Hessian should cost. A tenth of the rows gives a bound ten times too large.
SUBSET_ROWS_PER_COLUMN = 20
FEWEST_SUBSET_ROWS, MOST_INTERCEPT_ROWS = 64, 2000
MOSTLY_IDLE = 0.1  # A lasso that uses a smaller share of the columns has the rest screened out.


class Effort(IntEnum):
    USUAL = auto()
    THOROUGH = auto()  # Where a subset of the rows proves too little, all are tried.
    UTMOST = auto()  # The solvers can go no further, so any Hessian that fits in memory is worth its cost.


@dataclass
class _Subset:
    rows: Source

    @cached_property
    def squares(self) -> np.ndarray:
        """Σ w·x² for each column of theta."""
        return self.rows.sum(lambda block: bordered_sums(block.X, block.outcome.weights()[None], squared=True))[0]


class DualityGaps:
    """Chooses the coefficients and the rows of each step by what they cost. Every choice gives a true bound."""

    def __init__(self, source: Source, hessian_passes: float) -> None:
        self._source, self._hessian_passes = source, hessian_passes
        self._subsets: dict[int, _Subset] = {}

    def find(self, objective: Objective, point: Point, enough: float, effort: Effort) -> float:
        """From no step, a step in the unpenalised entries, and one in all active entries, until it is small enough."""
        gap = float(
            gap_without_step(objective.penalty, point.theta, point.gradient, point.loss, objective.total(point))
        )
        if gap <= enough:
            return gap
        (l1, l2), active = objective.penalty.strengths, active_entries(objective, point)
        bare = active & (l1 + l2 == 0)
        has_more, cheap, lasso = (active != bare).any(), self.is_cheap(objective, active), l1.any()
        # A lasso's gap needs the larger step, so it skips the smaller if it can afford to.
        if hessian_fits(bare) and not (lasso and cheap and has_more):
            gap = min(gap, self._from_step(objective, point, bare, enough, effort))
        if gap <= enough or not has_more:
            return gap
        # A ridge that is a little short gets there in another step or two, for less than a Hessian costs.
        # The Hessian is factored on the host, which costs many passes of a device.
        factoring = factor_cost(len(active) * _width(active)) * self._source.cost.haste / pass_cost(objective)
        price = max(self._passes(objective, _width(active)), min(factoring, MOST_PASSES))
        is_close = gap <= enough * STEP_GAIN**price
        can_wait = is_close and not lasso and effort is Effort.USUAL
        if (cheap and not can_wait) or (effort is Effort.UTMOST and hessian_fits(active)):
            gap = min(gap, self._from_step(objective, point, active, enough, effort))
        return gap

    def is_cheap(self, objective: Objective, moving: np.ndarray) -> bool:
        """Whether the Hessian of these entries' columns, on a subset, costs little beside the fit."""
        return self._is_cheap(objective, _width(moving))

    def tightness(self, objective: Objective) -> float:
        """About the true distance over the gap, where a step on a subset of the rows will be what bounds it."""
        if objective.penalty.l1.any() or not self._is_cheap(objective, objective.shape[1]):
            return 1.0
        return self._subset_rows(objective, objective.shape[1]) / self._source.shape[0]

    def rows_for_intercepts(self, objective: Objective) -> Source:
        return self._subset(self._subset_rows(objective, 1)).rows

    def _from_step(
        self, objective: Objective, point: Point, moving: np.ndarray, enough: float, effort: Effort
    ) -> float:
        subset = self._subset(self._subset_rows(objective, _width(moving)))
        if objective.penalty.l1.any() and point.theta.any(axis=0).mean() < MOSTLY_IDLE:
            gap = screened_gap(objective, point, subset.rows, moving, subset.squares)
        else:
            gap = duality_gap(objective, point, subset.rows, moving)
        if gap > enough and effort > Effort.USUAL and subset.rows.shape != self._source.shape:
            gap = min(gap, duality_gap(objective, point, self._source, moving))
        return gap

    def _is_cheap(self, objective: Objective, width: int) -> bool:
        most = self._hessian_passes + HESSIAN_TIME / pass_cost(objective)
        return objective.shape[0] * width <= MOST_UNKNOWNS and self._passes(objective, width) <= most

    def _passes(self, objective: Objective, width: int) -> float:
        share = self._subset_rows(objective, width) / self._source.shape[0] * (width / objective.shape[1]) ** 2
        return min(hessian_cost(objective, share, width) / pass_cost(objective), MOST_PASSES)

    def _subset_rows(self, objective: Objective, width: int) -> int:
        """For a step in this many columns."""
        n = self._source.shape[0]
        if width <= 1:  # Intercepts need few rows, and what they add to the gap is small.
            return min(max(n // 16, FEWEST_SUBSET_ROWS), MOST_INTERCEPT_ROWS, n)
        affordable = int(SUBSET_PASSES * n * pass_cost(objective) / hessian_cost(objective))
        rows = max(SUBSET_ROWS_PER_COLUMN * width, MOST_INTERCEPT_ROWS, min(affordable, n // 20))
        return rows if 3 * rows < n else n

    def _subset(self, size: int) -> _Subset:
        if size not in self._subsets:  # A lasso's sizes keep changing, so only the two last are kept.
            self._subsets = dict(list(self._subsets.items())[-1:]) | {size: _Subset(self._source.subset(size))}
        return self._subsets[size]


def active_entries(objective: Objective, point: Point) -> np.ndarray:
    """Those of theta that are free, and that neither a bound nor an L1 penalty holds where they are."""
    penalty, theta = objective.penalty, point.theta
    slope = penalty.steepest_slope(theta, point.gradient)
    return objective.free & ~penalty.pinned(theta, slope) & ((penalty.l1 == 0) | (theta != 0) | (slope != 0))


def hessian_fits(moving: np.ndarray) -> bool:
    """Whether the Hessian of these entries' columns fits in memory."""
    return len(moving) * _width(moving) <= MOST_UNKNOWNS


def _width(moving: np.ndarray) -> int:
    return int(np.count_nonzero(moving.any(axis=0)))


def divergence_bound(bend: float) -> float:
    """On Σ w·KL(p′ ‖ p), for a step d that makes only short moves and has dᵀHd = `bend`."""
    return (1 + SHORT_MOVE) * bend / 2


def gap_without_step(
    penalty: Penalty, theta: np.ndarray, gradient: np.ndarray, loss: float | np.ndarray, total: float | np.ndarray
) -> np.ndarray:
    """With p′ = p. It needs no rows, and shows something only if the intercepts' slopes are no more than rounding.

    A first axis may run over the points of a path, in the penalty's strengths too.
    """
    slopes = np.abs(gradient[..., 0])
    shown = (slopes.max(axis=-1) <= SUM_ROUNDING * loss) & (penalty.l1 + penalty.l2)[..., 1:].all()
    if not shown.any():
        return np.asarray(total)
    # A vast intercept makes a vast loss, beside which any slope looks like rounding. So its term θ·u still counts.
    of_intercepts = (np.abs(theta[..., 0]) * slopes).sum(axis=-1)
    return np.where(shown, np.fmin(_gap(penalty, theta, gradient, total) + of_intercepts, total), total)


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
            return float(_gap(objective.penalty, point.theta, point.gradient, total))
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
    if unsolved.any() or not largest_move <= SHORT_MOVE:
        return total  # No loss is negative, so the objective itself is always a bound.
    return float(_gap(objective.penalty, point.theta, gradient, total, bend))


@np.errstate(all="ignore")
def _gap(
    penalty: Penalty, theta: np.ndarray, gradient: np.ndarray, total: float | np.ndarray, bend: float = 0.0
) -> np.ndarray:
    """`gradient` is the objective's with p′ in place of p. The last two axes are theta's."""
    (l1, l2), slope, both = penalty.strengths, penalty.steepest_slope(theta, gradient), (-2, -1)
    # The second sum, without the limits ±l1; and the largest multiple of u, up to 1, that keeps within them.
    excess, feasible = (slope**2 * np.divide(0.5, l2, out=np.zeros(l2.shape), where=l2 > 0)).sum(both), 1.0
    if (lasso := (l2 == 0) & (l1 > 0)).any():
        excess += (theta * slope * lasso).sum(both)
        feasible /= np.where(lasso & ~penalty.pinned(theta, slope), np.abs(gradient) / l1, 0).max(both, initial=1)
    # The dual is concave and not negative at 0, so shrinking its point to be feasible costs at most that share.
    gap = feasible * (divergence_bound(bend) + excess) + (1 - feasible) * total
    return np.where(gap < total, np.maximum(gap, 0), total)


def _newton_step(objective: Objective, point: Point, rows: Source, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the diagonal of the Hessian behind it. Both are shaped as theta, and 0 in columns that do not move."""
    likelihood, basis, theta = objective.likelihood, objective.basis, point.theta
    used = np.array(moving.any(axis=0))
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
