"""What is kept of earlier rows: the curvature of their loss, in whole or in brief.

Arrays are shaped as theta, so a column for the intercept comes first, even in a model without one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.fitting.problem import column_means
from logitkit.fitting.updating.precision import LowRankPrecision, MatrixPrecision
from logitkit.matrices.source import Block, bordered_sums, logits
from logitkit.runtime.pickling import stored_as
from logitkit.solvers.curvature.hessian import loss_hessian
from logitkit.solvers.objective import NotFiniteError, Objective

MOST_GROWTH = 1.0  # Of the logits in `whole_ahead`, as a share of them.


@stored_as("whole curvature")
class Whole(NamedTuple):
    """The Hessian itself."""

    blocks: np.ndarray  # Logits by columns by logits by columns.

    @classmethod
    def of(cls, rows: Objective, theta: np.ndarray) -> Whole:
        def on_block(block: Block) -> np.ndarray:
            return loss_hessian(block, logits(block.X, theta, block.outcome), rows.likelihood, None)

        return cls(_finite(rows.source.sum(on_block)).reshape(2 * theta.shape))

    def plus(self, other: Whole) -> Whole:
        return Whole(self.blocks + other.blocks)

    def scaled(self, factor: float) -> Whole:
        return Whole(factor * self.blocks)

    def shifted(self, shift: np.ndarray) -> Whole:
        """For the columns less this."""
        blocks = self.blocks - shift[:, None, None] * self.blocks[:, :1]
        return Whole(blocks - blocks[..., :1] * shift)

    def placed(self, places: np.ndarray, width: int) -> Whole:
        """Among more columns, which were 0 in these rows."""
        every = np.arange(len(self.blocks))
        blocks = np.zeros(2 * (len(every), width))
        blocks[np.ix_(every, places, every, places)] = self.blocks
        return Whole(blocks)

    def precision(self, ridge: np.ndarray, theta: np.ndarray, has_intercept: bool) -> MatrixPrecision:
        blocks = self.blocks.copy()
        if not has_intercept:
            blocks[:, 0] = blocks[..., 0] = 0
        matrix = blocks.reshape(2 * [theta.size])
        np.einsum("ii->i", matrix)[...] += np.tile(ridge, len(theta))
        return MatrixPrecision(matrix)

    def along(self, direction: np.ndarray) -> float:
        return float(direction.ravel() @ self.blocks.reshape(2 * [direction.size]) @ direction.ravel())

    def mean_move(self, step: np.ndarray) -> np.ndarray:
        """Of the rows' log odds of each class, weighted by their curvature."""
        totals = np.einsum("aa->a", self.blocks[:, 0, :, 0])
        return np.einsum("abj,bj->a", self.blocks[:, 0], step) / np.where(totals > 0, totals, np.inf)

    def in_brief(self, theta: np.ndarray) -> Brief:
        own = np.einsum("aiaj->aij", self.blocks)
        return Brief.of_sums(own[:, 0], np.einsum("aii->ai", own)).matching(theta, self.along(theta))


@stored_as("brief curvature")
class Brief(NamedTuple):
    """The Hessian as if logits and centred columns were uncorrelated, except along the coefficients themselves.

    Rows curve most where their logits are near 0, so the loss is far flatter along the coefficients than its diagonal
    says. A prior without that direction would hold on to the scale of an early fit, which has overfitted few rows.
    """

    totals: np.ndarray  # Of the rows' curvatures, by logit. Those are the weights of the next two.
    means: np.ndarray
    spreads: np.ndarray  # Sums of squares about the means.
    excess: float = 0.0  # The share of the spreads' curvature along the coefficients that is not there.

    @classmethod
    def of(cls, rows: Objective, theta: np.ndarray) -> Brief:
        def on_block(block: Block) -> tuple[np.ndarray, np.ndarray, float]:
            moves = block.X.times(theta[:, 1:]) + theta[:, :1]
            curvature = rows.likelihood.curvature(moves + block.outcome.shift, block.outcome)
            sums, squares = (bordered_sums(block.X, curvature.diagonal, squared) for squared in (False, True))
            return sums, squares, float(np.vdot(moves, curvature.times(moves)[0]))

        sums, squares, along = rows.source.sum(on_block)
        return cls.of_sums(sums, _finite(squares)).matching(theta, along)

    @classmethod
    def of_sums(cls, sums: np.ndarray, squares: np.ndarray) -> Brief:
        totals = sums[:, 0].copy()
        means = np.divide(sums, np.where(totals > 0, totals, 1)[:, None], order="C")
        return cls(totals, means, np.maximum(squares - sums * means, 0, order="C"))

    def matching(self, theta: np.ndarray, along: float) -> Brief:
        """With this curvature along theta, unless that is more than the diagonal gives."""
        of_spreads = float(np.einsum("aj,aj,aj->", self.spreads, theta, theta))
        excess = (self._of_means(theta) + of_spreads - along) / of_spreads if of_spreads > 0 else 0.0
        return self._replace(excess=min(max(excess, 0.0), 1.0))

    def along(self, direction: np.ndarray, theta: np.ndarray) -> float:
        pulled = self.spreads * direction
        of_spreads = np.vdot(pulled, direction) - self._softening(theta) * np.vdot(pulled, theta) ** 2
        return self._of_means(direction) + float(of_spreads)

    def plus(self, other: Brief) -> Brief:
        """As samples' means and variances are pooled. It keeps its own `excess`."""
        totals = self.totals + other.totals
        share, apart = (other.totals / np.where(totals > 0, totals, 1))[:, None], other.means - self.means
        spreads = self.spreads + other.spreads + (self.totals[:, None] * share) * apart**2
        return Brief(totals, self.means + share * apart, spreads, self.excess)

    def scaled(self, factor: float) -> Brief:
        return self._replace(totals=factor * self.totals, spreads=factor * self.spreads)

    def shifted(self, shift: np.ndarray) -> Brief:
        """For the columns less this."""
        return self._replace(means=self.means - shift)

    def placed(self, places: np.ndarray, width: int) -> Brief:
        """Among more columns, which were 0 in these rows."""
        return self._replace(means=placed(self.means, places, width), spreads=placed(self.spreads, places, width))

    def taken(self, places: np.ndarray) -> Brief:
        return self._replace(means=self.means.take(places, axis=1), spreads=self.spreads.take(places, axis=1))

    def precision(self, ridge: np.ndarray, theta: np.ndarray, has_intercept: bool) -> LowRankPrecision:
        means = self.means if has_intercept else np.pad(self.means[:, 1:], [(0, 0), (1, 0)])
        core = np.diag(np.append(self.totals, -self._softening(theta)))
        return LowRankPrecision(self.spreads + ridge, means, self.spreads * theta, core)

    def mean_move(self, step: np.ndarray) -> np.ndarray:
        """Of the rows' logits, weighted by their curvature."""
        return np.einsum("aj,aj->a", self.means, step)

    def in_whole(self, theta: np.ndarray) -> Whole:
        pulled = self.spreads * theta
        blocks = np.multiply.outer(-self._softening(theta) * pulled, pulled)
        np.einsum("aiaj->aij", blocks)[...] += np.einsum("a,ai,aj->aij", self.totals, self.means, self.means)
        np.einsum("aiai->ai", blocks)[...] += self.spreads
        return Whole(blocks)

    def _of_means(self, direction: np.ndarray) -> float:
        return float(self.totals @ self.mean_move(direction) ** 2)

    def _softening(self, theta: np.ndarray) -> float:
        """What multiplies the outer product of spreads·theta, which is taken from the diagonal."""
        of_spreads = float(np.einsum("aj,aj,aj->", self.spreads, theta, theta))
        return self.excess / of_spreads if of_spreads > 0 else 0.0


def whole_ahead(rows: Objective, theta: np.ndarray, ridge: np.ndarray, old: Whole | None = None) -> Whole:
    """The rows' curvature at the logits that more rows would bring, which are those of a fit that is shrunk less.

    At the shrunken logits of an early fit the rows curve too much, and would hold every later fit back. So the logits
    are spread about their mean by one Newton step of the loss without its ridge. With many rows that step is all but 0.
    """
    direction = theta * rows.free
    if rows.free[0]:
        direction[:, 0] = -theta[:, 1:] @ (column_means(rows.source) - rows.source.centre)

    def along(block: Block) -> float:
        moves = block.X.times(direction[:, 1:]) + direction[:, :1]
        z = moves + (theta - direction)[:, :1] + block.outcome.shift
        return float(np.vdot(moves, rows.likelihood.curvature(z, block.outcome).times(moves)[0]))

    slope = float(np.sum(theta**2 @ ridge))
    bend = rows.source.sum(along) + (0.0 if old is None else old.along(direction))
    growth = slope / bend if slope < MOST_GROWTH * bend else MOST_GROWTH
    return Whole.of(rows, theta + growth * direction)


def placed(values: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
    """Along the last axis, with zeros between."""
    wide = np.zeros((*values.shape[:-1], width))
    wide[..., places] = values
    return wide


def _finite(sums: np.ndarray) -> np.ndarray:
    if not np.isfinite(sums).all():
        raise NotFiniteError
    return sums
