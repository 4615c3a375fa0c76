"""The search for other local minima of Firth's penalised loss.

By the Cauchy–Binet formula the determinant of the information is a sum over sets of rows, and with any one set's
term for its penalty the loss is convex. So local minima differ in which rows carry the determinant. A row far
from the others is either kept, with small slopes and a logit near 0, or given up, with large slopes. Each start
is therefore a rough fit in which some rows are left out and others are pinned near 0.

With q the variance of a row's logit and v·x·xᵀ its term in the information, the penalised loss's Hessian is at
least Σ (1 − q/2)·v·x·xᵀ. Where every q is well below 2, as with many rows and no outlier, nothing is searched.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.fitting.firth.surrogate import Surrogate, variances
from logitkit.matrices.forms import Form
from logitkit.matrices.matrix import logits
from logitkit.matrices.source import Block
from logitkit.solvers.smooth.flat import LocalModel, Surface, descend

LOOSE = 1.0  # Half the variance of a logit up to which the loss is surely convex.
REACH = 8.0  # A row is out of reach if keeping it would raise the loss by more.
ALONE = 1 - 1e-13  # A row with more leverage has a direction to itself, and cannot be given up.
EXACT_ROWS = 128  # Of the surrogate.
MOST_STARTS = 64  # For a restricted fit. The unrestricted fit is searched only once, and has more.
FEWEST_STARTS = 6
SMALL_WORK = 3e5  # Multiplications for one step from all starts that take no longer than the interpreter does.
PERTURBED_STEPS, PLAIN_STEPS = 6, 20
RIVAL = 6.0  # A minimum this far above the lowest lies outside even its 99.9% region.
TIE = 0.05  # How far above its minimum a descent of the surrogate may stop.
MOST_CANDIDATES = 10
MOST_ROUNDS = 20


class _Standing(NamedTuple):
    """How each row stands at a minimum."""

    variance: np.ndarray  # Of its logit.
    leverage: np.ndarray
    cost: np.ndarray  # Of bringing its logit to 0: the loss's rise by a quadratic model, less the penalty's fall.

    @classmethod
    def at(cls, point: LocalModel, block: Block, z: np.ndarray, damping: float) -> _Standing:
        weight = block.outcome.weights()
        variance = np.maximum(Form(point.inverse).by_row(block.X) / damping, np.finfo(float).eps)
        leverage = weight * variances(z) * variance
        cost = (z**2 / variance - np.log1p(np.maximum(weight * variance / 4 - leverage, 0))) / 2
        return cls(variance, leverage, np.where(weight > 0, cost, np.inf))

    def to_give_up(self) -> np.ndarray:
        """Positions, the most promising first: by leverage times the logit's variance without the row."""
        share = np.where(self.leverage < ALONE, self.leverage, 0)
        return np.argsort(-self.variance * share / (1 - share), kind="stable")

    def to_keep(self) -> np.ndarray:
        """Positions, the most promising first."""
        return np.argsort(np.where(self.variance > LOOSE, self.cost, np.inf), kind="stable")


@dataclass(frozen=True, eq=False)
class Multistart:
    surface: Surface
    block: Block  # All the rows.
    free: np.ndarray
    damping: float  # The ratio of a point's inverse to that of the information.
    has_rivals: bool = False  # The unrestricted loss is known to have several minima.

    def __call__(self, point: LocalModel, held: np.ndarray) -> list[LocalModel]:
        """The local minima that are found with theta·held as at this one, which is among them. Lowest first."""
        minima = [point]
        if point.logit_variance < LOOSE or not (count := self._count_starts(held)):
            return minima
        for _ in range(MOST_ROUNDS):
            lowest = minima[0]
            for theta in self._candidates(lowest, held, count):
                start = self.surface(theta)
                if np.isfinite(start.value):
                    found, converged, _ = descend(self.surface, start, held)
                    if converged and not any(_is_same(found, known) for known in minima):
                        minima.append(found)
            minima.sort(key=lambda minimum: minimum.value)
            if minima[0] is lowest:
                break
        return minima

    def _count_starts(self, held: np.ndarray) -> int:
        """As many as cost about what a refit does, or what is too little to notice."""
        size = int(np.count_nonzero(self.free))
        affordable = (SMALL_WORK + self.block.X.cost.gram) / (size**2 * (min(self.block.X.shape[0], EXACT_ROWS) + size))
        if not held.size:
            return int(np.clip(3 * size * affordable, 4 * FEWEST_STARTS, 4 * MOST_STARTS))
        if held.shape[1] == size or (affordable < FEWEST_STARTS and not self.has_rivals):
            return 0
        return int(np.clip(affordable, FEWEST_STARTS, MOST_STARTS))

    def _candidates(self, point: LocalModel, held: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """Thetas near other minima of the surrogate, the lowest first."""
        z = logits(self.block.X, point.theta[None], self.block.outcome)[0]
        rows = _Standing.at(point, self.block, z, self.damping)
        if not np.any((rows.variance > LOOSE) & (rows.cost < REACH)):
            return
        exact = _influential(rows)
        model = Surrogate.around(point, held, self.block, z, exact, self.free)
        kept, pinned = _perturbations(_Standing(*(values[exact] for values in rows)), count)
        starts = model.descend(np.zeros((count, len(model.gradient))), model.weight * kept, pinned, PERTURBED_STEPS)
        ends = model.descend(starts.position, np.broadcast_to(model.weight, kept.shape), 0 * pinned, PLAIN_STEPS)
        # The first start is the point itself. What the surrogate only approximates is given the benefit of the doubt.
        rise = ends.value - ends.value[0] - model.approximated(ends.position) / 2
        order = np.argsort(rise, kind="stable")
        left, last = ends.position[order[rise[order] < (TIE if held.size else RIVAL)]], ends.position[0]
        for _ in range(MOST_CANDIDATES):
            # Descents that end within a tenth of their distance from the point, or 0.3 errors, share a minimum.
            left = left[model.squared_lengths(left - last) > 0.1 + model.squared_lengths(last[None]) / 100]
            if not len(left):
                return
            last = left[0]
            yield point.theta + model.axes @ last


def _influential(rows: _Standing) -> np.ndarray:
    """The rows for the surrogate to treat exactly."""
    chosen = np.flatnonzero(np.isfinite(rows.cost))
    if len(chosen) <= EXACT_ROWS:
        return chosen
    rankings = rows.to_give_up(), rows.to_keep(), np.argsort(-rows.leverage, kind="stable")
    return np.unique([ranking[: EXACT_ROWS // len(rankings)] for ranking in rankings])


def _perturbations(rows: _Standing, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each start, the rows that it keeps and those that it pins.

    The first changes nothing. Then single rows are switched. The rest switch several at random, as outliers that
    lie together hide each other's leverage.
    """
    size, rng = len(rows.variance), np.random.default_rng(0)
    # The farther out a row lies, the more often it is left out.
    chance = np.maximum(rows.leverage, np.argsort(np.argsort(rows.variance, kind="stable")) / size)
    kept = rng.random((count, size)) > chance * rng.random((count, 1))
    pinned = (rng.random((count, size)) < 2 / size * rng.random((count, 1))).astype(float)
    singles = np.arange(min(-(-count // 6), size))
    kept[: 1 + 2 * len(singles)], pinned[: 1 + 2 * len(singles)] = True, 0
    kept[1 + 2 * singles, rows.to_give_up()[singles]] = False
    pinned[2 + 2 * singles, rows.to_keep()[singles]] = 1
    return kept, pinned


def _is_same(a: LocalModel, b: LocalModel) -> bool:
    """To within a hundredth of a standard error."""
    return bool((100 * np.abs(a.theta - b.theta) <= np.sqrt(a.inverse.diagonal())).all())
