"""Small objectives that stand in for a large one. Only speed depends on them: the answer never does."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from logitkit.matrices.column_major import ColumnMajor
from logitkit.matrices.dense import Dense
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.row_major import RowMajor
from logitkit.matrices.source import Block, Source, logits
from logitkit.responses.binary import Binary
from logitkit.solvers.columns import AnyColumns
from logitkit.solvers.objective import NotFiniteError, Objective, Point, require_finite

CACHED_BLOCK = 3e5  # The cost of a block that is still in cache when it is read a second time.
PRIOR_ROWS = 0.5  # A sample's ridge is worth this many of its rows.
LONGEST_ROW = 100  # No row counts as more than this many typical ones.
NULL_MARGIN = 1.05  # The null model's loss is itself taken from the sample.
EVEN = 0.4  # A plain sample serves if it is worth at least this share of one drawn by importance.


def on_sample(columns: AnyColumns, sample: Source) -> AnyColumns:
    """With a ridge of about one row at each column's extreme, since a rare flag often separates a sample."""
    rows, squares = sample.shape[0], _column_squares(sample)
    precision = 1 / np.where(squares > 0, squares, np.inf)

    def on_block(block: Block) -> tuple[float, np.ndarray]:
        # Weighting x² by how far its row's leverage is above the mean picks out the extremes.
        above_mean = block.X.times(precision, squared=True) - np.count_nonzero(squares) / rows
        return block.outcome.weights().sum(), block.X.transposed_times(above_mean, squared=True)

    weight, extremes = sample.sum(on_block)
    ridge = PRIOR_ROWS * weight / rows * np.append(0, np.maximum(extremes, squares / rows))
    return replace(columns, source=sample, penalty=replace(columns.penalty, l2=columns.penalty.l2 + ridge))


def is_better_than_null(point: Point, sample: Objective) -> bool:
    """For a sample's fit, on all rows. One worse than no model has missed something, such as extreme values."""
    return require_finite(point).loss <= NULL_MARGIN * sample.evaluate(sample.null_theta()).loss


def first_pass(objective: Objective, theta: np.ndarray) -> Point:
    """`Objective.evaluate`. Where a kernel can, it also sums the columns, whose means a fitted model keeps."""
    source = objective.source
    if not (isinstance(source, MemorySource) and isinstance(objective.likelihood, Binary)):
        return objective.evaluate(theta)
    if not isinstance(source.whole.X, RowMajor | ColumnMajor):
        return objective.evaluate(theta)

    def on_block(block: Block) -> tuple[float, np.ndarray, np.ndarray]:
        sums = np.zeros(source.shape[1])
        loss, gradient, _ = cast(Dense, block.X).binary_sweep(theta[0], block.outcome, sums)
        return loss, gradient, sums

    with np.errstate(over="ignore", invalid="ignore"):  # The caller tests the result.
        loss, gradient, source.known_sums = source.sum(on_block)
        return objective.point(theta, loss, gradient)


def _column_squares(sample: Source) -> np.ndarray:
    squares = sample.sum(lambda block: block.X.transposed_times(np.ones((1, block.X.shape[0])), squared=True))
    if not np.isfinite(squares).all():
        raise NotFiniteError
    return squares


def importance_sample(objective: Objective, rough: Objective, theta: np.ndarray, size: int) -> Source | None:
    """About `size` rows that carry the most of the gradient's variance and the Hessian's trace near theta.

    A row's chance is its residual times its squared length, with columns scaled to unit variance (after
    Wang, Zhu and Ma 2018). That keeps rare events, rows near the boundary and the few that set a rare flag.
    It takes a pass, so the answer is None where the small sample `rough` shows that rows are much alike.
    """
    source, likelihood = objective.source, objective.likelihood
    if not isinstance(source, MemorySource):
        return None
    (rows, width), squares = rough.source.shape, _column_squares(rough.source)
    # A column that never left its centre in the small sample is rare: any row that sets it is worth keeping.
    precision = rows / width / np.where(squares > 0, squares, 1e-30)

    def importance(block: Block) -> list[np.ndarray]:
        z = logits(block.X, theta, block.outcome)
        length = np.minimum(block.X.times(precision, squared=True)[0], LONGEST_ROW)
        surprise = np.abs(likelihood.residuals(z, block.outcome)[1]).sum(axis=0)
        return [(surprise + likelihood.curvature(z, block.outcome).trace()) * (0.1 + length)]

    seen = np.concatenate(rough.source.sum(importance))
    if squares.all() and seen.sum() ** 2 >= EVEN * rows * (seen @ seen):
        return None
    shares = np.concatenate(source.in_blocks_costing(CACHED_BLOCK).sum(importance))
    if not np.isfinite(shares.sum()):
        raise NotFiniteError
    return source.draw(shares, size)
