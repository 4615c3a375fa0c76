"""A start for small two-class problems, where the interpreter would cost ten times the arithmetic.

Plain Newton steps run in one compiled call and give up at the first sign of trouble. The certificate
then checks the result, so only speed depends on this.
"""

from __future__ import annotations

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource
from logitkit.responses.binary import Binary, binary_residuals, variance_at
from logitkit.runtime.compiling import helper, kernel
from logitkit.solvers.objective import Objective

MOST_WORK = 4e6  # Rows times squared columns. Above it BLAS makes a Hessian faster.
MOST_STEPS = 12
DONE = 1e-12  # After a step whose relative Newton decrement is this small, only rounding error is left.
SMALLEST_PIVOT = 1e-10  # As a share of its diagonal entry.


def small_start(objective: Objective, start: np.ndarray | None) -> tuple[np.ndarray, bool] | None:
    """If the problem is small enough: a better start, and whether it seems to be the optimum."""
    source, (_, width) = objective.source, objective.shape
    n = source.shape[0]
    if n * width**2 > MOST_WORK or not isinstance(objective.likelihood, Binary):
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


@helper
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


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
    for _ in range(MOST_STEPS):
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
            diagonal = _dot(weighted, columns[j]) + l2[j]
            pivot = diagonal - _dot(factor[j][:j], factor[j][:j])
            if not pivot > SMALLEST_PIVOT * diagonal:
                return False
            factor[j, j] = np.sqrt(pivot)
            for k in range(j + 1, width + 1):
                entry = _dot(weighted, columns[k]) if k < width else _dot(residual, columns[j]) + l2[j] * theta[j]
                factor[k, j] = (entry - _dot(factor[k][:j], factor[j][:j])) / factor[j, j]
        decrement, before = _dot(step, step) / 2, value
        for j in range(width - 1, -1, -1):
            step[j] /= factor[j, j]
            theta[j] -= step[j]
            for k in range(j):
                step[k] -= factor[j, k] * step[j]
        if decrement < DONE * value:
            return True
    return False
