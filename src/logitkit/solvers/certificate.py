"""The one test of convergence. It reads a point and the rows, and knows nothing of any solver.

With f* the minimum, f − f* ≥ Σ w·KL(p* ‖ p) ≥ 2·w·(p − p*)² for each row (Pinsker's inequality), and near the
minimum no coefficient is more than √(2·(f − f*)) standard errors away. So a small enough duality gap proves all
three promises: of the objective, the coefficients and the probabilities.

A gap that small may need a Hessian that costs more than the fit. Then the optimality conditions judge instead:
no coefficient could gain that much by moving alone, and the gap without a Hessian is as small as it can show.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.matrices.matrix import bordered_sums, logits
from logitkit.matrices.source import Block, Source, for_host
from logitkit.solvers.curvature.principal_axes import DISTINCT
from logitkit.solvers.duality import divergence_bound, duality_gap, gap_without_step, screened_gap
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import MOST_UNKNOWNS, Stopping, hessian_cost, pass_cost

STANDARD_ERRORS = 0.01  # How far a coefficient may be from the optimum,
PROBABILITY = 1e-4  # and a fitted probability.
LIGHTEST_ROW = 1e-8  # Beside the mean weight. Rounding would hide a lighter row's probability.
FEW_VALUES = 2**21  # Up to this many entries of [1, X], times the logits, a solver is asked for the last digit:
LAST_DIGIT = 1e-17  # a distance this small, relative.
FEW_FOR_A_SCORE = 2**17  # The same for a fit that only gives a score, as dozens of folds' do.
VALUE_ROUNDING = 1e-15  # Of the objective, relative. No smaller gap is claimed.
FINEST_TOL = 1e-6  # A solver aims for a smaller `tol` too, but rounding often leaves no proof of it.
MARGIN = 0.2  # A bound is never tight, so a solver aims for this share of the gap allowed.
WITHOUT_GAP = 1e-6  # Where a ridge is too weak for its gap to show anything, the conditions must be this much finer,
AT_A_LIMIT = 1e-3  # and where there may be no minimum, this much.

HESSIAN_PASSES = 5.0  # A Hessian that costs no more is cheap beside a fit,
PATH_HESSIAN_PASSES = 1.0  # or beside one of a path's fits, which take few steps each,
HESSIAN_TIME = 5e5  # and so is one that takes under this many nanoseconds.
STEP_GAIN = 10  # About what a pass divides the gap by, where a Hessian is cheap.
SUBSET_PASSES = 0.1  # What a subset's Hessian should cost. A tenth of the rows gives a bound ten times too large.
SUBSET_ROWS_PER_COLUMN = 20
MOSTLY_IDLE = 0.1  # A lasso that uses a smaller share of the columns has the rest screened out.
FEWEST_SUBSET_ROWS, MOST_INTERCEPT_ROWS = 64, 2000
TOGETHER = 32  # The columns of most curvature that move together.


class Effort(IntEnum):
    USUAL = auto()
    THOROUGH = auto()  # Where a subset of the rows proves too little, all are tried.
    UTMOST = auto()  # The solvers can go no further, so any Hessian that fits in memory is worth its cost.


class Verdict(NamedTuple):
    gap: float
    shortfall: float  # How many times too large the measure is that decides.

    @property
    def holds(self) -> bool:
        return self.shortfall <= 1


@dataclass
class _Subset:
    rows: Source

    @cached_property
    def squares(self) -> np.ndarray:
        """Σ w·x² for each column of theta."""
        return self.rows.sum(lambda block: bordered_sums(block.X, block.outcome.weights()[None], squared=True))[0]


class Certificate:
    """For objectives on one source's rows, under any penalty."""

    def __init__(
        self, source: Source, stopping: Stopping, hessian_passes: float = HESSIAN_PASSES, has_minimum: bool = True
    ) -> None:
        """If the classes may be separated there may be no minimum, and the conditions alone may judge."""
        self._source, self._stopping, self._tol = source, stopping, max(stopping.tol, FINEST_TOL)
        self._hessian_passes, self._has_minimum = hessian_passes, has_minimum
        self._subsets: dict[int, _Subset] = {}

    def allowed_gap(self, total: float) -> float:
        """For an objective of this value. It follows from the problem alone, and not from where its rows are."""
        if self._stopping.objective_only:
            return self._objective_gap(total)
        return min(self._objective_gap(total), 2 * self._lightest_weight * PROBABILITY**2)

    def aim(self, objective: Objective, total: float) -> float:
        """The distance at which a solver's point is worth examining."""
        n, (k, width), margin = self._source.shape[0], objective.shape, MARGIN
        if k * (n + self._source.cost.values) <= (FEW_FOR_A_SCORE if self._stopping.objective_only else FEW_VALUES):
            return min(margin * self.allowed_gap(total), LAST_DIGIT * total)
        if not objective.penalty.l1.any() and self._is_cheap(objective, width):
            margin = min(margin, self._subset_rows(objective, width) / n)
        return min(margin * self.allowed_gap(total), max(self._stopping.tol**2, LAST_DIGIT) * total)

    def examine(self, objective: Objective, point: Point, effort: Effort = Effort.USUAL) -> Verdict:
        total, gap = objective.total(point), gap_without_step(objective, point)
        if gap <= self.allowed_gap(total):
            return self._verdict(total, gap)
        (l1, l2), slope = objective.penalty.strengths, objective.penalty.steepest_slope(point.theta, point.gradient)
        free = objective.free & ~objective.penalty.pinned(point.theta, slope)
        bare, active = free & (l1 + l2 == 0), free & ((l1 == 0) | (point.theta != 0) | (slope != 0))
        fits, cheap = _fits(active), self._is_cheap(objective, _width(active))

        if _fits(bare) and not (cheap and l1.any() and (active != bare).any()):  # A lasso's gap needs the larger step.
            gap = min(gap, self._gap(objective, point, bare, effort))
        shortfall = self._verdict(total, gap).shortfall
        # A small shortfall is made good by another step or two, for less than a Hessian costs.
        far = effort > Effort.USUAL or l1.any() or shortfall > STEP_GAIN ** self._passes(objective, _width(active))
        if shortfall > 1 and (active != bare).any() and ((cheap and far) or (fits and effort is Effort.UTMOST)):
            gap = min(gap, self._gap(objective, point, active, effort))
        if (verdict := self._verdict(total, gap)).holds:
            return verdict

        has_minimum = self._has_minimum and self._has_every_class(objective)
        if has_minimum and cheap and effort is not Effort.UTMOST:
            return verdict
        # With a lasso the gap without a Hessian falls only as the square root of the true one.
        unproved = _ratio(gap, self._tol * total if l1.any() else self._objective_gap(total))
        if unproved > 1 and has_minimum and fits:
            return verdict._replace(shortfall=unproved)
        conditions, finer = Conditions(objective, point), WITHOUT_GAP if has_minimum else AT_A_LIMIT
        alone = _ratio(conditions.best_single_gain(), self.allowed_gap(total))
        if unproved <= 1 or alone > finer:
            return verdict._replace(shortfall=max(alone, min(unproved, alone / finer)))
        return verdict._replace(shortfall=_ratio(conditions.joint_gain(), self.allowed_gap(total)))

    def after_newton_step(self, total: float, bend: float, move: float) -> Verdict:
        """On the end of an exact Newton step d over all rows, with dᵀHd = `bend`, that moves no logit by over `move`.

        The move must be short. The Hessian then changes by about that share, and so little of the step is left.
        """
        return self._verdict(total, divergence_bound(bend) * min(2 * move, 1))

    def _verdict(self, total: float, gap: float) -> Verdict:
        """On a point with this proven gap."""
        return Verdict(float(max(gap, VALUE_ROUNDING * total)), _ratio(gap, self.allowed_gap(total)))

    def _has_every_class(self, objective: Objective) -> bool:
        """The intercept of a class without weight falls for ever."""
        likelihood = objective.likelihood
        return not objective.free[0] or any(
            rows.sum(lambda block: likelihood.class_totals(block.outcome)).all()
            for rows in (self._subset(self._subset_rows(objective, 1)).rows, self._source)
        )

    def _objective_gap(self, total: float) -> float:
        relative = self._tol**2 * total
        return relative if self._stopping.objective_only else min(relative, STANDARD_ERRORS**2 / 2)

    def _gap(self, objective: Objective, point: Point, moving: np.ndarray, effort: Effort) -> float:
        subset = self._subset(self._subset_rows(objective, _width(moving)))
        if objective.penalty.l1.any() and point.theta.any(axis=0).mean() < MOSTLY_IDLE:
            gap = screened_gap(objective, point, subset.rows, moving, subset.squares)
        else:
            gap = duality_gap(objective, point, subset.rows, moving)
        if (
            effort > Effort.USUAL
            and subset.rows.shape != self._source.shape
            and gap > self.allowed_gap(objective.total(point))
        ):
            gap = min(gap, duality_gap(objective, point, self._source, moving))
        return gap

    def _is_cheap(self, objective: Objective, width: int) -> bool:
        """Whether the Hessian of this many columns, on a subset, costs little beside the fit."""
        most = self._hessian_passes + HESSIAN_TIME / pass_cost(objective)
        return objective.shape[0] * width <= MOST_UNKNOWNS and self._passes(objective, width) <= most

    def _passes(self, objective: Objective, width: int) -> float:
        share = self._subset_rows(objective, width) / self._source.shape[0] * (width / objective.shape[1]) ** 2
        return min(hessian_cost(objective, share, width) / pass_cost(objective), 100)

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

    @cached_property
    def _lightest_weight(self) -> float:
        return lightest_weight(self._source)


def lightest_weight(source: Source) -> float:
    """Of the rows that have any, and no less than `LIGHTEST_ROW` of the mean."""
    if not source.weighted:
        return 1.0

    def on_block(block: Block) -> tuple[list[float], float]:
        weight = block.outcome.weights()
        return [weight.min(where=weight > 0, initial=np.inf)], weight.sum()

    lightest, total = source.sum(on_block)
    return float(max(min(lightest), LIGHTEST_ROW * total / source.shape[0]))


def _width(moving: np.ndarray) -> int:
    return int(np.count_nonzero(moving.any(axis=0)))


def _fits(moving: np.ndarray) -> bool:
    """Whether the Hessian of these entries' columns fits in memory."""
    return len(moving) * _width(moving) <= MOST_UNKNOWNS


def _ratio(measure: float, limit: float) -> float:
    return float(measure / limit) if limit > 0 else np.inf if measure else 0.0


# The optimality conditions over all rows and columns, as what a Newton step in a few coefficients would gain.


class Conditions:
    def __init__(self, objective: Objective, point: Point) -> None:
        slope = objective.penalty.steepest_slope(point.theta, point.gradient)
        used = (point.theta != 0).any(axis=0) | (slope != 0).any(axis=0)
        used[0] = True
        self._objective, self._slope = objective.restricted(used), slope[:, used]
        likelihood, theta = objective.likelihood, point.theta[:, used]

        def variances(block: Block) -> np.ndarray:
            return likelihood.curvature(logits(block.X, theta, block.outcome), block.outcome).diagonal

        with np.errstate(all="ignore"):
            of_loss = self._objective.source.sum(lambda block: bordered_sums(block.X, variances(block), squared=True))
        self._theta, self._variances, self._curvature = theta, variances, of_loss + self._objective.penalty.l2

    def best_single_gain(self) -> float:
        with np.errstate(all="ignore"):
            return float(np.max(self._slope**2 / self._curvature, where=self._slope != 0, initial=0)) / 2

    def joint_gain(self) -> float:
        """Of the intercept and the columns of most curvature together, in the logit where it is largest.

        Two timestamps a second apart gain nothing alone. A Gram matrix would round their difference away, so this
        takes the triangles of QR factorisations.
        """
        penalty, variances = self._objective.penalty, self._variances
        (l1, l2), free = penalty.strengths, self._objective.free
        columns = np.sort(np.argsort(-self._curvature[:, 1:].sum(axis=0))[:TOGETHER])
        places = np.append(0, 1 + columns)

        def on_block(block: Block) -> list[np.ndarray]:
            values = np.column_stack([np.ones(block.X.shape[0]), block.X.columns(columns).to_array()])
            roots = np.sqrt(variances(block))
            return [np.array([np.linalg.qr(values * root[:, None], "r") for root in roots])]

        gains, triangles = [0.0], np.concatenate(for_host(self._objective.source).sum(on_block), axis=1)
        for rows, theta, slope, curvature in zip(triangles, self._theta, self._slope, self._curvature, strict=True):
            moving = (
                free & ~penalty.pinned(theta, slope) & (curvature > 0) & ((l1 == 0) | (theta != 0) | (slope != 0))
            )[places]
            own = places[moving]
            floor = np.diag(np.sqrt(l2[own] + DISTINCT**2 * curvature[own]))
            triangle = np.linalg.qr(np.vstack([rows[:, moving], floor]), "r")
            gains.append(np.sum(solve_triangular(triangle, slope[own], trans="T", check_finite=False) ** 2) / 2)
        return float(np.max(gains))
