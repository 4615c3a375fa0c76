"""The ordinal loss, over theta = [coefficients, intercepts]. Intercept j is minus threshold j, for centred columns.

By the product in `responses/cumulative.py`, a row's loss is that of two binary rows, "above the threshold below" and
"not above the threshold above", plus its part in `Gaps`. That last term needs only each class's weight.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from logitkit.fitting.ordinal.hessian import Curvatures, OrdinalHessian
from logitkit.matrices.source import Block, Matrix, Source
from logitkit.responses.binary import loss_and_residual, variance_at
from logitkit.responses.cumulative import BEYOND
from logitkit.responses.response import Gaps
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.elementary import SMALLEST_EXPONENT
from logitkit.solvers.columns import Columns, widened
from logitkit.solvers.objective import Point
from logitkit.solvers.smooth.flat import NEGLIGIBLE_MOVE

SLOTS, SIGNS = np.array([[0], [1]]), np.array([[1.0], [-1.0]])  # Of the threshold below a class, and the one above.
MEAN_ROWS = 2000  # Enough for a start's mean offset.
FEW_THRESHOLDS = 12  # Up to here, a product with X for each beats writing X out.


class RowTerms(NamedTuple):
    """Some rows at one theta. The arrays have a row for the threshold below each row's class, and one for above."""

    loss: float
    classes: np.ndarray
    margins: np.ndarray
    slopes: np.ndarray  # Of the weighted loss, by that threshold's intercept.


@dataclass(frozen=True, eq=False)
class OrdinalLoss:
    """A `Smooth` objective, on the columns as they stand: it ignores any basis."""

    columns: Columns
    totals: np.ndarray  # Each class's weight, none of them 0.
    moving: np.ndarray  # Which entries of theta may.

    @classmethod
    def of(cls, columns: Columns, totals: np.ndarray) -> OrdinalLoss:
        return cls(columns, totals, np.append(columns.free[1:], np.ones(len(totals) - 1, bool)))

    @property
    def source(self) -> Source:
        return self.columns.source

    @property
    def gaps(self) -> Gaps:
        return Gaps(self.totals[1:-1])

    def on(self, columns: Columns) -> OrdinalLoss | None:
        """The same loss on other rows, unless they lack a class."""
        count = len(self.totals)
        totals = columns.source.sum(lambda block: np.bincount(classes_of(block), block.outcome.weights(), count))
        return replace(self, columns=columns, totals=totals) if totals.all() else None

    def null_theta(self) -> np.ndarray:
        """Zero coefficients, and intercepts that know the weights and the mean offset."""

        def on_block(block: Block) -> tuple[float, float]:
            weight, offset = block.outcome.weights(), block.outcome.offset
            return weight @ offset if offset.size else 0.0, weight.sum()

        below, above = self.totals.cumsum()[:-1], self.totals[::-1].cumsum()[-2::-1]
        offset, weight = self.source.subset(MEAN_ROWS).sum(on_block)
        return np.append(np.zeros(self.source.shape[1]), np.log(above / below) - offset / (weight or 1))

    def evaluate(self, theta: np.ndarray) -> Point:
        return self._pass(theta, with_hessian=False)

    def with_hessian(self, theta: np.ndarray) -> Point:
        return self._pass(theta, with_hessian=True)

    def curvature(self, point: Point) -> OrdinalHessian:
        return OrdinalHessian(point.extra, self.gaps.curvatures(point.theta), self.columns.penalty.l2[1:], self.moving)

    def inverse(self, point: Point) -> OrdinalHessian:
        return self.curvature(point)

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        of_gaps = self.gaps.largest_move(point.theta, step)
        return float(np.max([of_gaps, *self.source.sum(partial(_largest_move, point.theta, step))]))

    def _pass(self, theta: np.ndarray, with_hessian: bool) -> Point:
        width, (of_gaps, by_gaps) = self.source.shape[1], self.gaps.at(theta)
        if of_gaps == np.inf:
            return Point(theta, np.inf, np.zeros(len(theta)), np.inf, np.zeros(len(theta)))
        with np.errstate(over="ignore", invalid="ignore"):  # The caller tests the result.
            loss, gradient, curvatures = self.source.sum(partial(_on_block, theta, with_hessian))
            loss, gradient = loss + of_gaps, gradient + by_gaps
            pull = np.pad(self.columns.penalty.l2[1:] * theta[:width], (0, len(theta) - width))
            return Point(theta, loss + pull @ theta / 2, (gradient + pull) * self.moving, loss, gradient, curvatures)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The `Comparisons` of each row with the threshold below its class, and with the one above.

    A direction holds the entries of theta that move, which include all the intercepts.
    """

    moving: np.ndarray
    n_thresholds: int

    n_slots = 2

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        column = np.pad(1 + self._free, (0, self.n_thresholds))
        return np.zeros(len(column), np.intp), column

    def present(self, block: Block) -> np.ndarray:
        return np.array([block.outcome.y > 0, block.outcome.y < self.n_thresholds]) & (block.outcome.weights() != 0)

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return SIGNS * self._at_neighbours(block, directions, squared=False)

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        return self.margins(block, parameters[None])[0] + SIGNS * block.outcome.shift

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return np.sqrt(self._at_neighbours(block, directions**2, squared=True))

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        signed, classes = SIGNS * values, classes_of(block)
        of_intercepts = [by_threshold(classes, each, self.n_thresholds) for each in signed]
        return np.hstack([block.X.transposed_times(signed.sum(axis=1))[:, self._free], of_intercepts])

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        curvatures = curvatures_of(block.X, classes_of(block), weight, self.n_thresholds)
        return curvatures.to_array()[np.ix_(self.moving, self.moving)]

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        return expit(-margins)

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        return widened(directions, self.moving)

    @cached_property
    def _free(self) -> np.ndarray:
        return np.flatnonzero(self.moving[: -self.n_thresholds])

    def _at_neighbours(self, block: Block, directions: np.ndarray, squared: bool) -> np.ndarray:
        """Directions by slots by rows: the logit, with the intercept of the slot's threshold."""
        coef, intercepts = np.split(self.to_theta(directions), [-self.n_thresholds], axis=1)
        own = np.pad(intercepts, [(0, 0), (1, 1)])[:, classes_of(block) + SLOTS]
        return block.X.times(np.ascontiguousarray(coef), squared)[:, None] + own


def classes_of(block: Block) -> np.ndarray:
    return block.outcome.y.astype(np.intp)


def row_terms(block: Block, theta: np.ndarray) -> RowTerms:
    (n, width), classes = block.X.shape, classes_of(block)
    z = block.X.times(theta[None, :width])[0]
    if block.outcome.offset.size:
        z += block.outcome.offset
    margins, slopes = np.empty((2, 2, n))
    intercepts = np.concatenate([[BEYOND], theta[width:], [-BEYOND]])
    return RowTerms(_two_sides(z, classes, intercepts, block.outcome.weight, margins, slopes), classes, margins, slopes)


def row_variances(block: Block, terms: RowTerms) -> np.ndarray:
    """w·p·(1 − p) on each side of each row."""
    variances = np.empty(terms.margins.shape)
    _variances(terms.margins, block.outcome.weight, variances)
    return variances


def by_threshold(classes: np.ndarray, values: np.ndarray, n_thresholds: int) -> np.ndarray:
    """The sums of values that are laid out as `RowTerms.margins`."""
    sums = np.zeros((2, n_thresholds + 1))
    _add_by_class(classes, values, sums)
    return sums[0, 1:] + sums[1, :-1]


def curvatures_of(X: Matrix, classes: np.ndarray, weights: np.ndarray, n_thresholds: int) -> Curvatures:
    """Σ weight·a·aᵀ, where a is a row of X beside the indicator of the threshold below or above its class."""
    if n_thresholds <= FEW_THRESHOLDS:
        spread = np.zeros((n_thresholds + 2, len(classes)))
        _spread_by_class(classes, weights, spread)
        across = X.transposed_times(spread[1:-1])
    else:
        across = np.zeros((n_thresholds + 2, X.shape[1]))
        for rows in tiles(*X.shape):
            own, starts = classes[rows], np.arange(0, 2 * len(classes[rows]) + 1, 2)
            places = np.column_stack([own, own + 1]).ravel()
            across += (
                sparse.csc_array((weights[:, rows].T.ravel(), places, starts), (len(across), len(own)))
                @ X.rows(rows).to_array()
            )
        across = across[1:-1]
    return Curvatures(X.gram(weights[0] + weights[1]), across, by_threshold(classes, weights, n_thresholds))


@np.errstate(over="ignore", invalid="ignore")
def _on_block(theta: np.ndarray, with_hessian: bool, block: Block) -> tuple[float, np.ndarray, Curvatures | None]:
    loss, classes, _, slopes = terms = row_terms(block, theta)
    count = len(theta) - block.X.shape[1]
    gradient = np.append(block.X.transposed_times(slopes[:1] + slopes[1:]), by_threshold(classes, slopes, count))
    return loss, gradient, curvatures_of(block.X, classes, row_variances(block, terms), count) if with_hessian else None


def _largest_move(theta: np.ndarray, step: np.ndarray, block: Block) -> list[float]:
    """A side that stays ruled out does not count: an extreme value can move it far, to no effect."""
    width = block.X.shape[1]
    shifts, of_intercepts = block.X.times(step[None, :width])[0], np.pad(step[width:], 1)
    if (bound := np.abs(shifts).max() + np.abs(of_intercepts).max()) <= NEGLIGIBLE_MOVE:
        return [bound]
    _, classes, margins, _ = row_terms(block, theta)
    moves = np.array([shifts + of_intercepts[classes], -shifts - of_intercepts[classes + 1]])
    counted = (np.minimum(margins, margins + moves) <= -SMALLEST_EXPONENT) & (block.outcome.weights() > 0)
    return [np.abs(moves).max(where=counted, initial=0)]


@kernel
def _two_sides(
    z: np.ndarray,
    classes: np.ndarray,
    intercepts: np.ndarray,
    weight: np.ndarray,
    margins: np.ndarray,
    slopes: np.ndarray,
) -> float:
    """Fill `margins` and `slopes` (2, rows) and return the loss. `intercepts` is (classes + 1), the rest (rows)."""
    for i in range(z.size):  # Apart from the arithmetic, so that that vectorises.
        margins[0, i], margins[1, i] = z[i] + intercepts[classes[i]], -z[i] - intercepts[classes[i] + 1]
    total = 0.0
    for side in range(2):
        own, slope, sign = margins[side], slopes[side], 1.0 - 2 * side
        for i in range(z.size):
            loss, residual = loss_and_residual(own[i], 1.0)
            w = weight[i] if weight.size else 1.0
            total += w * loss
            slope[i] = sign * w * residual
    return total


@kernel
def _variances(margins: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with w·p·(1 − p). It and `margins` are (2, rows)."""
    for side in range(2):
        own, variance = margins[side], out[side]
        for i in range(own.size):
            variance[i] = variance_at(own[i]) * (weight[i] if weight.size else 1.0)


@kernel
def _add_by_class(classes: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """From `values` (2, rows) to `sums` (2, classes)."""
    for i in range(classes.size):
        sums[0, classes[i]] += values[0, i]
        sums[1, classes[i]] += values[1, i]


@kernel
def _spread_by_class(classes: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """From `values` (2, rows) to `out` (classes + 1, rows), each under its own threshold."""
    for i in range(classes.size):
        out[classes[i], i], out[classes[i] + 1, i] = values[0, i], values[1, i]
