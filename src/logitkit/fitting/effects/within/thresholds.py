"""What thresholds add to a loss of logistic terms whose effects stand in for the intercept.

The effects can make up for any shift of all the thresholds, so the first is held at 0. Each of the others is minus the
coefficient of a column that follows the design's own. A response without thresholds has no such columns and no gaps.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from logitkit.fitting.effects.logistic_terms import TermRows
from logitkit.matrices.memory import MemorySource
from logitkit.responses.response import Gaps
from logitkit.solvers.columns import Columns, Penalty

MEAN_DENSITY = 1 / 6  # Of the logistic distribution. A class's share of the rows is about this times its gap.


def with_thresholds(columns: Columns, terms: TermRows) -> Columns:
    """The columns of the terms. No penalty holds a threshold."""
    if not (count := terms.n_thresholds):
        return columns
    source = MemorySource(terms.block, np.pad(columns.source.centre, (0, count)))
    l1, l2 = (np.pad(strengths, (0, count)) for strengths in columns.penalty.strengths)
    return Columns(source, Penalty(l1, l2), np.append(columns.free, np.arange(count) > 0))


@dataclass(frozen=True, eq=False)
class Thresholds:
    """For some of the terms, as functions of their working coefficients.

    A gap grows without limit if any term of its class is separated. It is then not `finite`, and adds no loss.
    """

    axes: np.ndarray  # Intercepts by working columns. Only their differences across finite gaps mean anything.
    of_terms: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    totals: np.ndarray = field(default_factory=lambda: np.empty(0))  # As `Gaps.totals`, and 0 unless finite.

    @classmethod
    def none(cls, width: int) -> Thresholds:
        return cls(np.zeros((1, width)))

    @classmethod
    def of(cls, terms: TermRows, order: np.ndarray, axes: np.ndarray) -> Thresholds:
        """`order` picks the terms, and `axes` are their columns by the working columns."""
        if not (count := terms.n_thresholds):
            return cls.none(axes.shape[1])
        outcome = terms.block.outcome
        classes = terms.thresholds + outcome.y.astype(np.intp)
        kept, every = (np.bincount(classes[rows], minlength=count + 1) for rows in (order, outcome.weights() > 0))
        return cls(axes[-count:], terms.thresholds[order], terms.gaps.totals * (kept == every)[1:-1])

    def widened(self, n_columns: int) -> Thresholds:
        """Beside more working columns."""
        return replace(self, axes=np.pad(self.axes, [(0, 0), (0, n_columns)]))

    @property
    def finite(self) -> np.ndarray:
        return self.totals > 0

    @property
    def runs(self) -> np.ndarray:
        """For each threshold, the number of infinite gaps below it."""
        return np.append(0, np.cumsum(~self.finite))

    def gaps(self, coef: np.ndarray) -> np.ndarray:
        """Of every class, so that the first and the last are infinite."""
        return np.pad(np.where(self.finite, -np.diff(self.axes @ coef), np.inf), 1, constant_values=np.inf)

    def start(self, weight: float) -> np.ndarray:
        """Coefficients that keep the thresholds in order, for terms of this total weight."""
        if not self.finite.any():
            return np.zeros(self.axes.shape[1])
        shares = self._loss.totals / (weight - self.totals.sum())
        return np.linalg.lstsq(-np.diff(self._closed, axis=0), shares / MEAN_DENSITY)[0]

    def at(self, coef: np.ndarray) -> tuple[float, np.ndarray | float]:
        """The gaps' loss and its gradient."""
        if not self.finite.any():
            return 0.0, 0.0
        loss, gradient = self._loss.at(self._closed @ coef)
        return loss, gradient @ self._closed

    def hessian(self, coef: np.ndarray) -> np.ndarray | float:
        return self._closed.T @ self._loss.hessian(self._closed @ coef) @ self._closed if self.finite.any() else 0.0

    def largest_move(self, coef: np.ndarray, step: np.ndarray) -> float:
        return self._loss.largest_move(self._closed @ coef, self._closed @ step) if self.finite.any() else 0.0

    def pushes(self, coef: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The slope of a row's loss for its gap, by the logit of each of its two terms, for a weight of 1."""
        with np.errstate(over="ignore"):
            return (1 - 2 * y) / np.expm1(self.gaps(coef))[self.of_terms + y.astype(np.intp)]

    @cached_property
    def _loss(self) -> Gaps:
        return Gaps(self.totals[self.finite])

    @cached_property
    def _closed(self) -> np.ndarray:
        """The axes of intercepts between which only the finite gaps are left."""
        return np.pad(np.diff(self.axes, axis=0)[self.finite], [(1, 0), (0, 0)]).cumsum(axis=0)
