"""Models inside models: the restrictions that make one model of another."""

from __future__ import annotations

import numpy as np

from logitkit.matrices.matrix import bordered_gram
from logitkit.matrices.source import Block
from logitkit.responses.binary import Binary
from logitkit.solvers.columns import Columns
from logitkit.solvers.curvature.hessian import Hessian, gram_in_basis
from logitkit.solvers.objective import Objective

IN_SPAN = 1e-7  # The most of a column's length that may lie outside a span that holds it.


class Span:
    """Weighted least squares on the free columns."""

    def __init__(self, columns: Columns) -> None:
        source, basis = columns.source, columns.basis
        self.source = source
        self.gram = source.sum(lambda block: bordered_gram(block.X, block.outcome.weights()))
        in_basis = self.gram
        if basis is not None:
            in_basis = source.sum(lambda block: gram_in_basis(block.X, block.outcome.weights(), basis))
        self.solver = Hessian(Objective(source, columns.penalty, columns.free, Binary(), basis=basis), in_basis)

    def of_own(self, columns: np.ndarray) -> np.ndarray:
        """A theta, in each row, for each of the source's columns at these positions in theta."""
        return np.reshape([self.solver.solve(self.gram[j, None]) for j in columns], (-1, len(self.gram)))

    def fit(self, values: np.ndarray) -> np.ndarray | None:
        """The theta, of one row, that gives each of the source's rows its value; None if there is none."""
        theta = np.zeros((1, len(self.gram)))

        def on_block(block: Block) -> tuple[float, np.ndarray]:
            rest = values[block.start : block.start + block.X.shape[0]] - theta[0, 0] - block.X.times(theta[:, 1:])
            weighted = rest * block.outcome.weights()
            return np.vdot(weighted, rest), np.append(weighted.sum(), block.X.transposed_times(weighted))

        squares = []
        for _ in range(3):  # Solve, correct for rounding, and measure what is left.
            left, products = self.source.sum(on_block)
            theta = theta + self.solver.solve(products[None])
            squares.append(left)
        return theta if squares[-1] <= IN_SPAN**2 * squares[0] else None

    def restrictions(self, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Columns that span the combinations of theta[own] that are 0 for every theta among the rows of `others`."""
        held = np.zeros((len(self.gram), len(own) - len(others)))
        scale = np.sqrt(self.gram.diagonal()[own, None])
        held[own] = scale * np.linalg.qr(scale * others[:, own].T, mode="complete").Q[:, len(others) :]
        return held
