"""Small objectives that stand in for a large one. Only speed depends on them: the answer never does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.matrices.matrix import logits
from logitkit.objective.objective import NotFiniteError, Objective
from logitkit.sources.memory import MemorySource
from logitkit.sources.source import Block, Source

CACHED_BLOCK = 3e5  # The cost of a block that is still in cache when it is read a second time.
PRIOR_ROWS = 0.5  # A sample's ridge is worth this many of its rows.
LONGEST_ROW = 100  # No row counts as more than this many typical ones.
EVEN = 0.4  # A plain sample serves if it is worth at least this share of one drawn by importance.


def on_sample(objective: Objective, sample: Source) -> Objective:
    """With a slight ridge, which keeps the optimum finite when a sample's classes are separated."""

    def on_block(block: Block) -> np.ndarray:
        return block.X.transposed_times(block.outcome.weights()[None], squared=True)[0]

    ridge = np.append(0, sample.sum(on_block)) * (PRIOR_ROWS / max(sample.shape[0], 1))
    if not np.isfinite(ridge).all():
        raise NotFiniteError
    return replace(
        objective, source=sample, penalty=objective.penalty._replace(l2=objective.penalty.l2 + ridge)
    )


def telling_sample(objective: Objective, rough: Objective, theta: np.ndarray, size: int) -> Source:
    """About `size` rows that carry the most of the gradient's variance and the Hessian's trace near theta.

    A row's chance is its residual times its squared length, with columns scaled to unit variance (after
    Wang, Zhu and Ma 2018). That keeps rare events, rows near the boundary and the few that set a rare flag.
    It takes a pass, so it is skipped where the small sample `rough` shows that rows are much alike.
    """
    source, likelihood = objective.source, objective.likelihood
    if not isinstance(source, MemorySource):
        return source.sample(size)
    rows, width = rough.source.shape
    squares = rough.source.sum(lambda block: block.X.transposed_times(np.ones((1, block.X.shape[0])), True))
    # A column that never left its centre in the small sample is rare: any row that sets it is worth keeping.
    precision = rows / width / np.where(squares > 0, squares, 1e-30)

    def importance(block: Block) -> list[np.ndarray]:
        length = np.minimum(block.X.times(precision, squared=True)[0], LONGEST_ROW)
        z = logits(block.X, theta, block.outcome)
        surprise = np.abs(likelihood.residuals(z, block.outcome)[1]).sum(axis=0)
        return [(surprise + likelihood.curvature(z, block.outcome).trace()) * (0.1 + length)]

    seen = np.concatenate(rough.source.sum(importance))
    if squares.all() and seen.sum() ** 2 >= EVEN * rows * (seen @ seen):
        return source.sample(size)
    shares = np.concatenate(source.in_blocks_costing(CACHED_BLOCK).sum(importance))
    if not np.isfinite(total := shares.sum()):
        raise NotFiniteError
    return source.draw(lambda block: shares[block.start :][: block.X.shape[0]] * (size / total))
