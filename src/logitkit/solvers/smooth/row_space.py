"""A ridge on more columns than rows, restated with one column for each row (Hastie and Tibshirani 2004).

The optimum is a combination of the rows, so only their inner products matter. Those lose digits, so
the result is a start for the real problem, and only speed depends on it.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.matrices.dense import Dense, SmallDense
from logitkit.matrices.memory import MemorySource
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Objective

TILE = 2**17  # Values written out at a time.
STRONG_RIDGE = 4  # Up to this Σ x²/l2, no row has more curvature than the penalty, so a fit is quick anyway.


class RowSpace:
    def __init__(self, objective: Objective, source: MemorySource) -> None:
        X, (n, p) = source.whole.X, source.shape
        self._X, self._spread = X, objective.free[1:] / objective.penalty.l2[1:]

        def products(columns: slice) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):  # The factor reports what is not finite.
                scaled = X.columns(np.arange(p)[columns]).to_array() * np.sqrt(self._spread[columns])
                return scaled @ scaled.T

        factor = Cholesky(np.asarray(sum(in_order(products, tiles(p, n, TILE)))))
        self._lower = np.tril(factor.lower) / factor.scale[:, None]
        ridge = Penalty(np.zeros(n + 1), np.append(0.0, np.ones(n)))
        rows = MemorySource(source.whole._replace(X=SmallDense(self._lower)), np.zeros(n))
        self.objective = Objective(rows, ridge, np.append(objective.free[0], np.ones(n, bool)), objective.likelihood)

    @classmethod
    def of(cls, objective: Objective) -> RowSpace | None:
        """None unless the columns are dense and in memory, and all have a ridge, which is not a strong one."""
        source, l2 = objective.source, objective.penalty.l2[1:]
        if not (isinstance(source, MemorySource) and isinstance(source.whole.X, Dense) and l2.all()):
            return None
        lengths = source.whole.X.times(1 / l2[None], squared=True)
        return cls(objective, source) if lengths.max() > STRONG_RIDGE else None

    def lifted(self, theta: np.ndarray) -> np.ndarray:
        """The theta of the real problem that has the same logits and penalty."""
        shares = solve_triangular(self._lower, theta[:, 1:].T, lower=True, trans="T").T
        return np.column_stack([theta[:, 0], self._X.transposed_times(shares) * self._spread])
