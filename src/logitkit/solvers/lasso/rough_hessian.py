"""A cheaper Hessian for a two-class lasso on many dense columns. Only speed depends on it: the gradient is exact."""

from __future__ import annotations

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.row_major import by_rows
from logitkit.matrices.source import Block, bordered_sums
from logitkit.solvers.curvature.dense_products import drawn_gram
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import hessian_cost, pass_cost

FEWEST_PASSES = 7  # An exact Hessian that costs less is not worth replacing.
DAMPING = 1e-6  # Added to the diagonal, relative, so that float32's rounding leaves the matrix definite.
ROWS_PER_COLUMN = 6  # In a sample, unless more cost only a pass.


def evaluate_with_rough_hessian(objective: Objective, theta: np.ndarray, sampled: bool) -> Point | None:
    """As `evaluate_with_hessian`, in float32, and if `sampled` from rows drawn by their curvature.

    It is None where that does not suit the problem, or overflows.
    """
    source, price = objective.source, hessian_cost(objective) / pass_cost(objective)
    is_dense = isinstance(source, MemorySource) and isinstance(source.whole.X, Dense)
    if not is_dense or objective.shape[0] > 1 or not objective.penalty.l1.any() or price < FEWEST_PASSES:
        return None
    share = max(ROWS_PER_COLUMN * objective.shape[1] / source.shape[0], 1 / price) if sampled else 1

    def on_block(block: Block, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, variance = block.X, objective.likelihood.curvature(z, block.outcome).entry(0, 0)
        chance = np.minimum(share * variance / max(variance.mean(), 1e-300), 1) if share < 1 else np.ones(len(variance))
        gram = drawn_gram(by_rows(X, np.float32), np.arange(len(variance)), variance, chance)
        return gram.astype(float), bordered_sums(X, variance[None], squared=True)[0]

    point = objective.evaluate(theta, on_block)
    hessian, diagonal = point.extra
    # A sample can miss a rare column, which would then seem flat.
    np.fill_diagonal(hessian, (1 + DAMPING) * np.maximum(hessian.diagonal(), diagonal))
    return point._replace(extra=hessian) if np.isfinite(hessian).all() else None
