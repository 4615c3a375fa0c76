"""The one test of convergence. It reads a point and the rows, and knows nothing of any solver.

With f* the minimum, f − f* ≥ Σ w·KL(p* ‖ p) ≥ 2·w·(p − p*)² for each row (Pinsker's inequality), and near the
minimum no coefficient is more than √(2·(f − f*)) standard errors away. So a small enough duality gap proves all
three promises: of the objective, the coefficients and the probabilities.

A gap that small may need a Hessian that costs more than the fit. Then the optimality conditions judge instead:
no coefficient could gain that much by moving alone. Each case of the table in docs/methods.md is one method here.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.matrices.source import Block, Source, bordered_sums, for_host, logits
from logitkit.solvers.curvature.preconditioner import DISTINCT
from logitkit.solvers.duality import HESSIAN_PASSES, DualityGaps, Effort, active_entries, divergence_bound, hessian_fits
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import Stopping

STANDARD_ERRORS = 0.01  # How far a coefficient may be from the optimum,
PROBABILITY = 1e-4  # and a fitted probability.
LIGHTEST_ROW = 1e-8  # Beside the mean weight. Rounding would hide a lighter row's probability.
FEW_VALUES = 2**21  # Up to this many entries of [1, X], times the logits, a solver is asked for the last digit:
LAST_DIGIT = 1e-17  # a distance this small, relative.
FEW_FOR_A_SCORE = 2**17  # The same for a fit that only gives a score, as dozens of folds' do.
VALUE_ROUNDING = 1e-15  # Of the objective, relative. No smaller gap is claimed.
FINEST_TOL = 1e-6  # A solver aims for a smaller `tol` too, but rounding often leaves no proof of it.
AIMED_SHARE = 0.2  # A bound is never tight, so a solver aims for this share of the gap allowed.
WITHOUT_GAP = 1e-6  # Where no gap shows anything, the conditions must hold to this share of the usual tolerance,
AT_A_LIMIT = 1e-3  # or to this share if there may be no minimum.
TOGETHER = 32  # The columns of most curvature that move together.


class Verdict(NamedTuple):
    gap: float
    shortfall: float  # How many times too large the measure is that decides.

    @property
    def holds(self) -> bool:
        return self.shortfall <= 1


class Certificate:
    """For objectives on one source's rows, under any penalty."""

    def __init__(
        self, source: Source, stopping: Stopping, hessian_passes: float = HESSIAN_PASSES, has_minimum: bool = True
    ) -> None:
        """If the classes may be separated there may be no minimum, and the conditions alone may judge."""
        self._source, self._stopping, self._tol = source, stopping, max(stopping.tol, FINEST_TOL)
        self._gaps, self._has_minimum = DualityGaps(source, hessian_passes), has_minimum

    def allowed_gap(self, total: float) -> float:
        """For an objective of this value. It follows from the problem alone, and not from where its rows are."""
        if self._stopping.objective_only:
            return self._objective_gap(total)
        return min(self._objective_gap(total), 2 * self._lightest_weight * PROBABILITY**2)

    def aim(self, objective: Objective, total: float) -> float:
        """The distance at which a solver's point is worth examining. Only speed and spare digits depend on it."""
        n_logits = objective.shape[0]
        share = AIMED_SHARE if self._is_small(n_logits) else min(AIMED_SHARE, self._gaps.tightness(objective))
        return min(share * self.allowed_gap(total), self.wanted_gap(total, n_logits))

    def wanted_gap(self, total: float, n_logits: int) -> float:
        """The gap allowed, or less where a small problem or a small `tol` asks for spare digits."""
        relative = LAST_DIGIT if self._is_small(n_logits) else max(self._stopping.tol**2, LAST_DIGIT)
        return min(self.allowed_gap(total), relative * total)

    def examine(self, objective: Objective, point: Point, effort: Effort = Effort.USUAL) -> Verdict:
        """A gap that is small enough always passes. Where it is not, the problem decides what else may."""
        total = objective.total(point)
        verdict = self.by_gap(total, self._gaps.find(objective, point, self.allowed_gap(total), effort))
        if verdict.holds:
            return verdict

        active = active_entries(objective, point)
        has_minimum = self._has_minimum and self._has_every_class(objective)
        if has_minimum and self._gaps.is_cheap(objective, active) and effort is not Effort.UTMOST:
            return verdict

        conditions = Conditions(objective, point)
        shortfall = self._by_conditions_and_gap(objective, total, verdict.gap, conditions)
        if shortfall > 1 and not (has_minimum and hessian_fits(active)):
            shortfall = min(self._by_conditions_alone(total, conditions, has_minimum), shortfall)
        return verdict._replace(shortfall=shortfall)

    def by_newton_step(self, total: float, bend: float, move: float) -> Verdict:
        """On the end of an exact Newton step d over all rows, with dᵀHd = `bend`, that moves no logit by over `move`.

        The move must be short. The Hessian then changes by about that share, and so little of the step is left.
        """
        return self.by_gap(total, divergence_bound(bend) * min(2 * move, 1))

    def by_gap(self, total: float, gap: float) -> Verdict:
        """A proof: the duality gap is within the distance allowed."""
        return Verdict(float(max(gap, VALUE_ROUNDING * total)), _ratio(gap, self.allowed_gap(total)))

    def _by_conditions_and_gap(self, objective: Objective, total: float, gap: float, conditions: Conditions) -> float:
        """The shortfall where the gap need only keep the promise on the objective, and the conditions keep the rest.

        With an L1 penalty, a gap without a Hessian falls only as the square root of the true one.
        """
        of_gap = _ratio(gap, self._tol * total if objective.penalty.l1.any() else self._objective_gap(total))
        return of_gap if of_gap > 1 else _ratio(conditions.best_single_gain, self.allowed_gap(total))

    def _by_conditions_alone(self, total: float, conditions: Conditions, has_minimum: bool) -> float:
        """The shortfall where no gap can be had. Single coefficients are held to far less, and a few move together."""
        allowed, finer = self.allowed_gap(total), WITHOUT_GAP if has_minimum else AT_A_LIMIT
        of_singles = _ratio(conditions.best_single_gain, finer * allowed)
        return _ratio(conditions.joint_gain(), allowed) if of_singles <= 1 else of_singles

    def _is_small(self, n_logits: int) -> bool:
        values = n_logits * (self._source.shape[0] + self._source.cost.values)
        return values <= (FEW_FOR_A_SCORE if self._stopping.objective_only else FEW_VALUES)

    def _has_every_class(self, objective: Objective) -> bool:
        """The intercept of a class without weight falls for ever."""
        likelihood = objective.likelihood
        return not objective.free[0] or any(
            rows.sum(lambda block: likelihood.class_totals(block.outcome)).all()
            for rows in (self._gaps.rows_for_intercepts(objective), self._source)
        )

    def _objective_gap(self, total: float) -> float:
        relative = self._tol**2 * total
        return relative if self._stopping.objective_only else min(relative, STANDARD_ERRORS**2 / 2)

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


def _ratio(measure: float, limit: float) -> float:
    return float(measure / limit) if limit > 0 else np.inf if measure else 0.0


class Conditions:
    """The optimality conditions over all rows and columns, as what a Newton step in a few coefficients would gain."""

    def __init__(self, objective: Objective, point: Point) -> None:
        slope = objective.penalty.steepest_slope(point.theta, point.gradient)
        self._objective, self._theta, self._slope = objective, point.theta, slope
        self._active = active_entries(objective, point)

    @cached_property
    def best_single_gain(self) -> float:
        with np.errstate(all="ignore"):
            return float(np.max(self._slope**2 / self._curvature, where=self._slope != 0, initial=0)) / 2

    def joint_gain(self) -> float:
        """Of the intercept and the columns of most curvature together, in the logit where it is largest.

        Two timestamps a second apart gain nothing alone. A Gram matrix would round their difference away, so this
        takes the triangles of QR factorisations.
        """
        l2, variances = self._objective.penalty.l2, self._variances
        used = np.flatnonzero((self._theta.any(axis=0) | self._slope.any(axis=0))[1:])
        columns = np.sort(used[np.argsort(-self._curvature[:, 1 + used].sum(axis=0))[:TOGETHER]])
        places = np.append(0, 1 + columns)

        def on_block(block: Block) -> list[np.ndarray]:
            values = np.column_stack([np.ones(block.X.shape[0]), block.X.columns(columns).to_array()])
            roots = np.sqrt(variances(block))
            return [np.array([np.linalg.qr(values * root[:, None], "r") for root in roots])]

        gains, triangles = [0.0], np.concatenate(for_host(self._objective.source).sum(on_block), axis=1)
        for rows, active, slope, curvature in zip(triangles, self._active, self._slope, self._curvature, strict=True):
            moving = (active & (curvature > 0))[places]
            own = places[moving]
            floor = np.diag(np.sqrt(l2[own] + DISTINCT**2 * curvature[own]))
            triangle = np.linalg.qr(np.vstack([rows[:, moving], floor]), "r")
            gains.append(np.sum(solve_triangular(triangle, slope[own], trans="T", check_finite=False) ** 2) / 2)
        return float(np.max(gains))

    @cached_property
    def _variances(self) -> Callable[[Block], np.ndarray]:
        """It may be sent to a cluster's workers, so it holds no source."""
        likelihood, theta = self._objective.likelihood, self._theta
        return lambda block: likelihood.curvature(logits(block.X, theta, block.outcome), block.outcome).diagonal

    @cached_property
    def _curvature(self) -> np.ndarray:
        """The Hessian's diagonal, shaped as theta."""
        objective, variances = self._objective, self._variances
        with np.errstate(all="ignore"):
            of_loss = objective.source.sum(lambda block: bordered_sums(block.X, variances(block), squared=True))
        return of_loss + objective.penalty.l2
