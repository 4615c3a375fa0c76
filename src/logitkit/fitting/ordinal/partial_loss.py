"""The loss of partial proportional odds, and its test of separation.

Each threshold has a logit, with an intercept that is minus the threshold. The loss is `loss.py`'s, but each row has a
gap of its own, and only the gap around its class is kept open.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from logitkit.fitting.ordinal.loss import SIGNS, SLOTS, Neighbours, classes_of
from logitkit.inference.rank import inverse_of, is_ill_conditioned
from logitkit.matrices.source import Block, Matrix, Source, bordered_gram, bordered_sums
from logitkit.responses.cumulative import BEYOND
from logitkit.responses.response import gap_curvatures
from logitkit.runtime.elementary import SMALLEST_EXPONENT
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Point


@dataclass(frozen=True, eq=False)
class Sides(Neighbours):
    """Where the thresholds also differ in some coefficients."""

    places: np.ndarray  # Thresholds by columns, with the intercept's in front: the entry of theta for each.

    @classmethod
    def of(cls, places: np.ndarray, moving: np.ndarray) -> Sides:
        return cls(moving, len(places), places)

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        column = np.empty(len(self.moving), np.intp)
        column[self.places] = np.arange(self.places.shape[1])
        return np.zeros(self.moving.sum(), np.intp), column[self.moving]

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        sums = (bordered_sums(block.X, self.by_threshold(block, SIGNS * each)) for each in values)
        return np.array([np.bincount(self.places.ravel(), each.ravel())[self.moving] for each in sums])

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        return self.assembled(_grams(block.X, self.by_threshold(block, weight)))[np.ix_(self.moving, self.moving)]

    def logits(self, X: Matrix, theta: np.ndarray, squared: bool = False) -> np.ndarray:
        """Thresholds by rows, without any offset."""
        return X.times(theta[self.places[:, 1:]], squared) + theta[self.places[:, :1]]

    def by_threshold(self, block: Block, values: np.ndarray) -> np.ndarray:
        """From slots by rows to thresholds by rows."""
        spread = np.zeros((len(self.places) + 2, values.shape[1]))
        np.put_along_axis(spread, classes_of(block) + SLOTS, values, axis=0)
        return spread[1:-1]

    def assembled(self, of_thresholds: np.ndarray, of_gaps: np.ndarray | None = None) -> np.ndarray:
        """A matrix over theta from Gram matrices of the columns, for each threshold and each gap between two.

        Any axes in front of those, such as for clusters, are kept.
        """
        whole = np.zeros((*of_thresholds.shape[:-3], len(self.moving), len(self.moving)))
        for j, own in enumerate(self.places):
            whole[..., own[:, None], own] += of_thresholds[..., j, :, :]
        nominal = np.flatnonzero(self.places[0] != self.places[-1])  # No other column moves a gap.
        for j, pair in enumerate(np.hstack([self.places[:-1, nominal], self.places[1:, nominal]])):
            if of_gaps is not None:
                gram = of_gaps[..., j, nominal[:, None], nominal]
                whole[..., pair[:, None], pair] += np.block([[gram, -gram], [-gram, gram]])
        return whole

    def _at_neighbours(self, block: Block, directions: np.ndarray, squared: bool) -> np.ndarray:
        each = (np.pad(self.logits(block.X, theta, squared), [(1, 1), (0, 0)]) for theta in self.to_theta(directions))
        return np.array([np.take_along_axis(padded, classes_of(block) + SLOTS, axis=0) for padded in each])


class PartialRows(NamedTuple):
    """Some rows at one theta. A side that a row lacks has a vast margin."""

    margins: np.ndarray  # Slots by rows.
    weights: np.ndarray

    @classmethod
    def at(cls, sides: Sides, theta: np.ndarray, block: Block) -> PartialRows:
        margins = Sides.of(sides.places, np.ones(len(theta), bool)).fitted(block, theta)
        return cls(np.where(sides.present(block), margins, BEYOND), block.outcome.weights())

    @property
    def gaps(self) -> np.ndarray:
        return self.margins.sum(axis=0)

    @property
    def loss(self) -> float:
        """Infinite if the thresholds around some row's class have crossed."""
        widths = -np.expm1(-np.maximum(self.gaps, 0))
        return float(self.weights @ (np.logaddexp(0, -self.margins).sum(axis=0) - np.log(widths)))

    @property
    def slopes(self) -> np.ndarray:
        """Of the weighted loss, by each margin."""
        return -self.weights * (expit(-self.margins) + 1 / np.expm1(self.gaps))


class PartialHessian:
    def __init__(self, whole: np.ndarray, moving: np.ndarray) -> None:
        factor, self.inverse = Cholesky(whole[np.ix_(moving, moving)]), np.zeros(whole.shape)
        self.ill_conditioned, self.inverse[np.ix_(moving, moving)] = is_ill_conditioned(factor), inverse_of(factor)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -self.inverse @ gradient


@dataclass(frozen=True, eq=False)
class PartialLoss:
    """A `Smooth` objective."""

    source: Source
    sides: Sides
    ridge: np.ndarray  # For each entry of theta.

    def evaluate(self, theta: np.ndarray) -> Point:
        return self._pass(theta, with_hessian=False)

    def with_hessian(self, theta: np.ndarray) -> Point:
        return self._pass(theta, with_hessian=True)

    def curvature(self, point: Point) -> PartialHessian:
        return PartialHessian(point.extra + np.diag(self.ridge), self.sides.moving)

    def inverse(self, point: Point) -> np.ndarray:
        return self.curvature(point).inverse

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        return float(np.max(self.source.sum(partial(_largest_move, self.sides, point.theta, step))))

    def _pass(self, theta: np.ndarray, with_hessian: bool) -> Point:
        loss, gradient, hessian = self.source.sum(partial(_on_block, self.sides, theta, with_hessian))
        pull, gradient = self.ridge * theta, self.sides.to_theta(gradient)
        return Point(theta, loss + pull @ theta / 2, gradient + pull * self.sides.moving, loss, gradient, hessian)


@np.errstate(all="ignore")  # The caller tests the result.
def _on_block(
    sides: Sides, theta: np.ndarray, with_hessian: bool, block: Block
) -> tuple[float, np.ndarray, np.ndarray | None]:
    rows, hessian = PartialRows.at(sides, theta, block), None
    if not np.isfinite(loss := rows.loss):
        return np.inf, np.zeros(sides.moving.sum()), np.zeros((len(theta), len(theta))) if with_hessian else None
    if with_hessian:
        of_sides = sides.by_threshold(block, rows.weights * expit(rows.margins) * expit(-rows.margins))
        of_gaps = gap_curvatures(rows.weights, rows.gaps) * (classes_of(block) == np.arange(1, len(of_sides))[:, None])
        hessian = sides.assembled(_grams(block.X, of_sides), _grams(block.X, of_gaps))
    return loss, sides.transposed(block, rows.slopes[None])[0], hessian


def gradient_on(sides: Sides, theta: np.ndarray, block: Block) -> np.ndarray:
    """Over the entries that move. NaN where there is no likelihood."""
    loss, gradient, _ = _on_block(sides, theta, False, block)
    return gradient if np.isfinite(loss) else np.full(len(gradient), np.nan)


def _largest_move(sides: Sides, theta: np.ndarray, step: np.ndarray, block: Block) -> list[float]:
    """A side that stays ruled out does not count, nor does its gap. For the gaps, see `Gaps.largest_move`."""
    rows = PartialRows.at(sides, theta, block)
    moves = sides.margins(block, step[None, sides.moving])[0] * sides.present(block)
    margins, moves = np.vstack([rows.margins, rows.gaps]), np.vstack([moves, moves.sum(axis=0)])
    counted = np.minimum(margins, margins + moves) <= -SMALLEST_EXPONENT
    moves[-1] /= np.tanh(rows.gaps / 2)
    return [np.abs(moves).max(where=counted, initial=0)]


def _grams(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """For each set of weights, most of which are 0."""
    grams = np.zeros((len(weights), 1 + X.shape[1], 1 + X.shape[1]))
    for gram, weight in zip(grams, weights, strict=True):
        if (rows := np.flatnonzero(weight)).size:
            gram[:] = bordered_gram(X.rows(rows), weight[rows])
    return grams
