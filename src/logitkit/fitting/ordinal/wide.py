"""The ordinal loss under a ridge, for more columns than a Hessian is worth. Conjugate gradients find each step."""

from __future__ import annotations

from functools import partial

import numpy as np

from logitkit.fitting.ordinal.hessian import Curvatures, OrdinalHessian
from logitkit.fitting.ordinal.loss import OrdinalLoss, by_threshold, row_terms, row_variances
from logitkit.matrices.source import Block
from logitkit.solvers.curvature.products import HostVectors, conjugate_gradients
from logitkit.solvers.objective import NotFiniteError, Point

# The share of the gradient that a step leaves: on the way, and for a last step, which must stand for Newton's own.
LEFT_ON_THE_WAY, LEFT_AT_THE_END = 1e-2, 1e-6
MOST_ORDINAL_PRODUCTS = 5000


class WideLoss(OrdinalLoss):
    def with_hessian(self, theta: np.ndarray) -> Point:
        return self.evaluate(theta)

    def curvature(self, point: Point) -> _Products:  # type: ignore[override]
        return _Products(self, point.theta, LEFT_AT_THE_END)

    def inverse(self, point: Point) -> _Products:  # type: ignore[override]
        return _Products(self, point.theta, LEFT_ON_THE_WAY)


class _Products(HostVectors):
    """The Hessian, known by its products. The preconditioner is the columns' diagonal and the intercepts' block."""

    ill_conditioned = False  # A ridge vouches for it.
    solved = False  # Whether the last solve left no more than its `share`.

    def __init__(self, loss: OrdinalLoss, theta: np.ndarray, share: float) -> None:
        self._loss, self._theta, self._share, self._width = loss, theta, share, loss.source.shape[1]
        self._ridge, self._gap_curvatures = loss.columns.penalty.l2[1:], loss.gaps.curvatures(theta)
        of_columns, of_intercepts = loss.source.sum(partial(_diagonal, theta))
        self._diagonal = of_columns + self._ridge
        if np.isinf(self._diagonal).any():
            raise NotFiniteError
        alone = Curvatures(np.empty((0, 0)), np.empty((len(of_intercepts), 0)), of_intercepts)
        self._chain = OrdinalHessian(alone, self._gap_curvatures, np.empty(0), np.ones(len(of_intercepts), bool))

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        """For one right-hand side, as a vector or a column."""
        residual = right.flatten()
        solution, _, self.solved = conjugate_gradients(
            self, residual, self.precondition(residual), self._share**2, MOST_ORDINAL_PRODUCTS
        )
        return solution.reshape(right.shape)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -(self @ gradient)

    def times(self, vector: np.ndarray) -> np.ndarray:
        product, width = self._loss.source.sum(partial(_product, self._theta, vector)), self._width
        product[:width] += self._ridge * vector[:width]
        product[width:] -= np.diff(self._gap_curvatures * np.diff(vector[width:]), prepend=0, append=0)
        return product

    def precondition(self, vector: np.ndarray) -> np.ndarray:
        return np.append(vector[: self._width] / self._diagonal, self._chain @ vector[self._width :])


def _diagonal(theta: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    terms = row_terms(block, theta)
    variances, count = row_variances(block, terms), len(theta) - block.X.shape[1]
    of_columns = block.X.transposed_times(variances[:1] + variances[1:], squared=True)[0]
    return of_columns, by_threshold(terms.classes, variances, count)


def _product(theta: np.ndarray, move: np.ndarray, block: Block) -> np.ndarray:
    terms, width = row_terms(block, theta), block.X.shape[1]
    of_intercepts = np.pad(move[width:], 1)[terms.classes + np.array([[0], [1]])]
    pulls = row_variances(block, terms) * (block.X.times(move[None, :width]) + of_intercepts)
    return np.append(
        block.X.transposed_times(pulls[:1] + pulls[1:]), by_threshold(terms.classes, pulls, len(theta) - width)
    )
