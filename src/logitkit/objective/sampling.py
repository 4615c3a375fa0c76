"""Small objectives that stand in for a large one. Only speed depends on them: the answer never does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.sources.memory import MemorySource
from logitkit.sources.source import Block

CACHED_BLOCK = 3e5  # The cost of a block that is still in cache when it is read a second time.
PRIOR_ROWS = 0.3  # The pilot's ridge, in sampled rows that sit at a column's extreme.


def pilot(objective: Objective, size: int) -> Objective:
    """The objective on a sample, with a slight ridge: rare columns often separate a sample's classes."""
    sample = objective.source.sample(size)

    def on_block(block: Block) -> tuple[float, np.ndarray, np.ndarray]:
        ones = np.ones((1, block.X.shape[0]))
        with np.errstate(over="ignore", invalid="ignore"):
            sums = block.X.transposed_times(ones), block.X.transposed_times(ones, squared=True)
        return block.outcome.weight.sum(), *sums

    weight, sums, squares = sample.sum(on_block)
    rows = sample.shape[0]
    # Σx²/|Σx| is a rare flag's height, however rare. For a column without skew, the spread bounds it.
    with np.errstate(over="ignore", invalid="ignore"):
        height = squares / np.maximum(np.abs(sums), np.sqrt(squares) * np.sqrt(rows) / 30 + 1e-300)
        ridge = (
            PRIOR_ROWS * weight / rows * np.where(np.abs(sums) < 30 * height, height**2, squares / rows)[0]
        )
    l2 = objective.penalty.l2 + np.append(0, np.minimum(ridge, weight / rows * squares[0]))
    return replace(objective, source=sample, penalty=objective.penalty._replace(l2=l2))


def evaluate_and_sketch(objective: Objective, theta: np.ndarray, size: int) -> tuple[Point, Objective]:
    """One pass, which also picks about `size` rows whose Hessian is close to that of all.

    A row's chance is its share of the Hessian's trace, with columns scaled to unit variance. That keeps
    the few rows which set a rare flag or hold an outlier, where a plain sample would miss them.
    """
    source, likelihood = objective.source, objective.likelihood
    assert isinstance(source, MemorySource)
    glance = source.whole.X.rows(np.linspace(0, source.shape[0] - 1, 1000).astype(np.intp))
    with np.errstate(over="ignore", invalid="ignore"):
        variance = glance.transposed_times(np.full((1, 1000), 1e-3), squared=True)
    # A column that never left its centre in the glance is rare: any row that sets it is worth keeping.
    precision = 1 / np.where(variance > 0, variance, 1e-30) / source.shape[1]

    def importance(block: Block, logits: np.ndarray) -> list[np.ndarray]:
        length = np.minimum(block.X.times(precision, squared=True)[0], 100)
        return [likelihood.curvature(logits, block.outcome).trace() * (0.1 + length)]

    in_cache = replace(objective, source=source.in_blocks_costing(CACHED_BLOCK))
    point = require_finite(in_cache.evaluate(theta, importance))
    shares = np.concatenate(point.extra)
    shares *= size / shares.sum()
    return point._replace(extra=None), replace(objective, source=source.draw(shares))
