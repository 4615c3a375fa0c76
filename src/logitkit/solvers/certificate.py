"""The one test of convergence. It reads a point and the rows, and knows nothing of any solver.

With f* the minimum, f − f* ≥ Σ w·KL(p* ‖ p) ≥ 2·w·(p − p*)² for each row (Pinsker's inequality), and near the
minimum no coefficient is more than √(2·(f − f*)) standard errors away. So a small enough duality gap proves all
three promises: of the objective, the coefficients and the probabilities.

A gap that small may need a Hessian that costs more than the fit. Then the optimality conditions judge instead:
no coefficient could gain that much by moving alone, and the gap without a Hessian is as small as it can show.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit.matrices.matrix import bordered_sums, logits
from logitkit.objective.objective import Objective, Point
from logitkit.solvers.costs import MOST_UNKNOWNS, hessian_cost, pass_cost
from logitkit.solvers.duality import divergence_bound, duality_gap
from logitkit.solvers.solution import Stopping
from logitkit.sources.source import Block, Source

STANDARD_ERRORS = 0.01  # How far a coefficient may be from the optimum,
PROBABILITY = 1e-4  # and a fitted probability.
LIGHTEST_ROW = 1e-8  # Beside the mean weight. Rounding would hide a lighter row's probability.
FEW_VALUES = 2**22  # Up to this many rows times coefficients, a solver is asked for the last digit:
LAST_DIGIT = 1e-17  # a distance this small, relative.
VALUE_ROUNDING = 1e-15  # Of the objective, relative. No smaller gap is claimed.
FINEST_TOL = 3e-8  # So no smaller `tol` can be proved.
WITHOUT_GAP = 1e-6  # Where no gap helps, the conditions must hold by this much more.

HESSIAN_PASSES = 5.0  # A Hessian that costs no more is cheap beside a fit,
PATH_HESSIAN_PASSES = 1.0  # or beside one of a path's fits, which take few steps each,
HESSIAN_TIME = 5e5  # and so is one that takes under this many nanoseconds.
SUBSET_SHARE = 1 / 40  # Of the rows. The bound is up to 40 times too large, which one more step makes good.
SUBSET_ROWS_PER_COLUMN = 20
FEWEST_SUBSET_ROWS = 2000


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
        self._source, self._stopping = source, stopping
        self._hessian_passes, self._has_minimum = hessian_passes, has_minimum

    def allowed_gap(self, total: float) -> float:
        """For an objective of this value. It follows from the problem alone, and not from where its rows are."""
        if self._stopping.objective_only:
            return self._objective_gap(total)
        return min(self._objective_gap(total), 2 * self._lightest_weight * PROBABILITY**2)

    def aim(self, objective: Objective, total: float) -> float:
        """The distance at which a solver's point is worth examining."""
        few = objective.source.shape[0] * objective.shape[0] * objective.shape[1] <= FEW_VALUES
        return min(self.allowed_gap(total), (min(self._stopping.tol**2, LAST_DIGIT) if few else np.inf) * total)

    def examine(self, objective: Objective, point: Point, thorough: bool = False, last: bool = False) -> Verdict:
        """`thorough` tries all rows where a subset proves too little. The `last` point may have a dear Hessian."""
        total, (l1, l2) = objective.total(point), objective.penalty
        slope, allowed = objective.penalty.steepest_slope(point.theta, point.gradient), self.allowed_gap(total)
        active = objective.free & ((l1 == 0) | (point.theta != 0) | (slope != 0))
        bare = np.broadcast_to(objective.free & (l1 + l2 == 0), active.shape)
        fits, cheap = self._hessian_is(objective, active)
        steps = [bare] if self._hessian_is(objective, bare)[0] else []
        steps += [active] if (cheap or (fits and last)) and (active != bare).any() else []
        gap = total
        for moving in steps:
            subset = self._subset(moving)
            for rows in [subset, self._source] if thorough and subset.shape != self._source.shape else [subset]:
                if (gap := min(gap, duality_gap(objective, point, rows, moving))) <= allowed:
                    return self._verdict(total, gap)
        provable = self._has_minimum and fits
        if provable and cheap and not last:
            return self._verdict(total, gap)

        # With a lasso this gap falls only as the square root of the true one.
        showable = max(self._stopping.tol, FINEST_TOL) * total if l1.any() else self._objective_gap(total)
        shortfall = _ratio(gap, showable)
        if shortfall <= 1 or not provable:
            alone = _ratio(_best_single_gain(objective, point, slope), allowed)
            shortfall = max(alone, shortfall if provable else min(shortfall, alone / WITHOUT_GAP))
        return self._verdict(total, gap)._replace(shortfall=shortfall)

    def after_newton_step(self, total: float, bend: float, move: float) -> Verdict:
        """On the end of an exact Newton step d over all rows, with dᵀHd = `bend`, that moves no logit by over `move`.

        The move must be short. The Hessian then changes by about that share, and so little of the step is left.
        """
        return self._verdict(total, divergence_bound(bend) * min(2 * move, 1))

    def _verdict(self, total: float, gap: float) -> Verdict:
        """On a point with this proven gap."""
        return Verdict(float(max(gap, VALUE_ROUNDING * total)), _ratio(gap, self.allowed_gap(total)))

    def _objective_gap(self, total: float) -> float:
        relative = max(self._stopping.tol, FINEST_TOL) ** 2 * total
        return relative if self._stopping.objective_only else min(relative, STANDARD_ERRORS**2 / 2)

    def _hessian_is(self, objective: Objective, moving: np.ndarray) -> tuple[bool, bool]:
        """Whether that of these entries fits in memory, and whether it is cheap."""
        (k, full), width = objective.shape, int(np.count_nonzero(moving.any(axis=0)))
        share = min(self._subset_rows(moving) / self._source.shape[0], 1) * (width / full) ** 2
        cheap = hessian_cost(objective, share, width) <= HESSIAN_TIME + self._hessian_passes * pass_cost(objective)
        return k * width <= MOST_UNKNOWNS, k * width <= MOST_UNKNOWNS and cheap

    def _subset_rows(self, moving: np.ndarray) -> int:
        n, width = self._source.shape[0], int(np.count_nonzero(moving.any(axis=0)))
        rows = max(SUBSET_ROWS_PER_COLUMN * width, FEWEST_SUBSET_ROWS, int(SUBSET_SHARE * n) * (width > 1))
        return rows if 3 * rows < n else n

    def _subset(self, moving: np.ndarray) -> Source:
        return self._source.subset(self._subset_rows(moving))

    @cached_property
    def _lightest_weight(self) -> float:
        if not self._source.weighted:
            return 1.0

        def on_block(block: Block) -> tuple[list[float], float]:
            weight = block.outcome.weights()
            return [weight.min(where=weight > 0, initial=np.inf)], weight.sum()

        lightest, total = self._source.sum(on_block)
        return float(max(min(lightest), LIGHTEST_ROW * total / self._source.shape[0]))


def _best_single_gain(objective: Objective, point: Point, slope: np.ndarray) -> float:
    """The most that a Newton step in one coefficient would lower the objective, over all rows."""
    used = (point.theta != 0).any(axis=0) | (slope != 0).any(axis=0)
    used[0] = True
    short, theta, slope = objective.restricted(used), point.theta[:, used], slope[:, used]

    def on_block(block: Block) -> np.ndarray:
        curvature = short.likelihood.curvature(logits(block.X, theta, block.outcome), block.outcome)
        return bordered_sums(block.X, curvature.diagonal, squared=True)

    with np.errstate(all="ignore"):
        return float(np.max(slope**2 / (short.source.sum(on_block) + short.penalty.l2), where=slope != 0, initial=0)) / 2


def _ratio(measure: float, limit: float) -> float:
    return float(measure / limit) if limit > 0 else np.inf if measure else 0.0
