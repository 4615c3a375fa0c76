"""Starts for a smooth objective, each from a cheaper form of its problem. Only speed depends on them."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.matrices.dense import Dense, SmallDense
from logitkit.matrices.memory import MemorySource
from logitkit.responses.binary import Binary, binary_residuals, variance_at
from logitkit.runtime.blocks import WRITTEN_VALUES, tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.simd import dot
from logitkit.runtime.threads import in_order
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Objective

STRONG_RIDGE = 4  # Up to this Σ x²/l2, no row has more curvature than the penalty, so a fit is quick anyway.
MOST_COMPILED_WORK = 4e6  # Rows times squared columns. Above it BLAS makes a Hessian faster.
MOST_COMPILED_STEPS = 12
COMPILED_DONE = 1e-12  # After a step whose relative Newton decrement is this small, only rounding error is left.
COMPILED_PIVOT = 1e-10  # As a share of its diagonal entry.


class RowSpace:
    """A ridge on more columns than rows, restated with one column for each row (Hastie and Tibshirani 2004).

    The optimum is a combination of the rows, so only their inner products matter. Those lose digits, so the result
    is only a start.
    """

    def __init__(self, objective: Objective, source: MemorySource) -> None:
        X, (n, p) = source.whole.X, source.shape
        self._X, self._spread = X, objective.free[1:] / objective.penalty.l2[1:]

        def products(columns: slice) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):  # The factor reports what is not finite.
                scaled = X.columns(np.arange(p)[columns]).to_array() * np.sqrt(self._spread[columns])
                return scaled @ scaled.T

        self._lower = Cholesky(np.asarray(sum(in_order(products, tiles(p, n, WRITTEN_VALUES))))).root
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


def small_start(objective: Objective, start: np.ndarray | None) -> tuple[np.ndarray, bool] | None:
    """For a small problem of two classes: a better start, and whether it seems to be the optimum.

    Plain Newton steps run in one compiled call, and give up at the first sign of trouble. With the interpreter's
    loop instead, a whole fit of 1,000 rows and 10 columns takes three times as long.
    """
    source, (_, width) = objective.source, objective.shape
    n = source.shape[0]
    if n * width**2 > MOST_COMPILED_WORK or not isinstance(objective.likelihood, Binary):
        return None
    if not (isinstance(source, MemorySource) and isinstance(source.whole.X, Dense)):
        return None
    theta = objective.null_theta() if start is None else start.copy()
    columns, outcome, free = np.empty((width, n)), source.whole.outcome, objective.free
    columns[0], columns[1:] = 1, source.whole.X.to_array().T
    moved = theta[0, free]
    arrived = _newton_steps(
        columns if free.all() else columns[free],
        (outcome.y, outcome.weight, outcome.offset),
        objective.penalty.l2[free],
        moved,
        np.empty((4, n)),
        np.zeros((len(moved) + 1, len(moved))),
    )
    theta[0, free] = moved
    return theta, arrived


@kernel
def _newton_steps(
    columns: np.ndarray,
    outcome: tuple[np.ndarray, np.ndarray, np.ndarray],
    l2: np.ndarray,
    theta: np.ndarray,
    scratch: np.ndarray,
    factor: np.ndarray,
) -> bool:
    """Newton's method on theta (w,), in place. It returns whether it converged.

    columns (w, n); y, weight, offset (n,), the last two or empty; l2 (w,); scratch (4, n); factor (w + 1, w).
    The gradient is the last row of `factor`, so that the Cholesky loop also does the forward substitution.
    """
    (y, weight, offset), (width, n) = outcome, columns.shape
    z, residual, variance, weighted, step = scratch[0], scratch[1], scratch[2], scratch[3], factor[width]
    before = np.inf
    for _ in range(MOST_COMPILED_STEPS):
        value = 0.0
        for i in range(n):
            z[i] = offset[i] if offset.size else 0.0
        for j in range(width):
            value += l2[j] * theta[j] * theta[j] / 2
            for i in range(n):
                z[i] += theta[j] * columns[j, i]
        value += binary_residuals(z, y, weight, residual)
        if not value < before * (1 + 1e-14):
            for j in range(width):
                theta[j] += step[j]
            return False
        for i in range(n):
            variance[i] = variance_at(z[i]) * (weight[i] if weight.size else 1.0)

        for j in range(width):
            for i in range(n):
                weighted[i] = variance[i] * columns[j, i]
            diagonal = dot(weighted, columns[j]) + l2[j]
            pivot = diagonal - dot(factor[j][:j], factor[j][:j])
            if not pivot > COMPILED_PIVOT * diagonal:
                return False
            factor[j, j] = np.sqrt(pivot)
            for k in range(j + 1, width + 1):
                entry = dot(weighted, columns[k]) if k < width else dot(residual, columns[j]) + l2[j] * theta[j]
                factor[k, j] = (entry - dot(factor[k][:j], factor[j][:j])) / factor[j, j]
        decrement, before = dot(step, step) / 2, value
        for j in range(width - 1, -1, -1):
            step[j] /= factor[j, j]
            theta[j] -= step[j]
            for k in range(j):
                step[k] -= factor[j, k] * step[j]
        if decrement < COMPILED_DONE * value:
            return True
    return False
