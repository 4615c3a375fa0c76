"""X, with products that serve all lanes at once.

Its columns are rescaled, and dense ones also turned, so that a ridge with a strength for each column of X is the same
on all of them. With operands in float32 a product is rough, and reads a copy in float32. With operands in float64 it
is exact, and reads X itself.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from logitkit.matrices.building import compressed, is_mostly_centre
from logitkit.matrices.dense import Dense
from logitkit.matrices.mixed import as_sparse
from logitkit.matrices.source import Matrix
from logitkit.matrices.sparse import Sparse
from logitkit.runtime.blocks import WRITTEN_VALUES, tiles
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.prefetching import prefetch_entry
from logitkit.runtime.threads import in_order
from logitkit.solvers.lanes.registers import get, largest, like, put

# Sparse rows are sorted by length within runs of this many. The processor then foresees where each row ends, and
# neighbours, which often share their rare columns, stay close.
SORTED_RUN = 2048
MOST_TURNED = 2000  # With more columns, finding the principal axes takes seconds.
AXES_ROWS_PER_COLUMN = 10  # The axes only steer the solver, so a sample gives them.
BLOCK_COST, MOST_BLOCKS = 4e5, 16  # As `Cost.product`. A cheaper block is not worth handing to a thread.
BLOCK_VALUES_PER_COLUMN = 20  # Each block has sums for every column, which must be cheap beside its own entries.
SPARSE_DIAGONAL = 0.2  # The share of the Hessian's diagonal that preconditions best (after Hsia, Chiang and Lin 2018).
DENSE_VALUES_PER_COST = 2  # So many take as long as one unit of sparse rows' `Cost.product`.
LEAST_CHANCE = 0.02  # Of a row's being drawn.


class Entries(NamedTuple):
    """Sparse rows, which may lie in any order and leave some entries out. Positions are unsigned."""

    starts: np.ndarray
    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def rows(self, index: np.ndarray) -> Entries:
        return self._replace(starts=self.starts[index], ends=self.ends[index])


class Shifted(NamedTuple):
    """Rows by lanes: values − curvature·shift. They are worked out as they are read."""

    values: np.ndarray
    curvature: np.ndarray
    shift: np.ndarray  # One row.

    def take(self, rows: slice) -> Shifted:
        return Shifted(self.values[rows], self.curvature[rows], self.shift)


@dataclass(frozen=True, eq=False)
class Axes:
    """The copy's row for a row x of X is (x − mean)·diag(scale)·turn."""

    mean: np.ndarray
    scale: np.ndarray
    turn: np.ndarray | None = None  # Orthogonal.

    def to_columns(self, coef: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """From axes by lanes to lanes by X's columns."""
        return np.multiply((coef if self.turn is None else self.turn @ coef).T, self.scale, out, order="C")

    def from_columns(self, coef: np.ndarray) -> np.ndarray:
        return self._turned(coef / self.scale).T

    def of_sums(self, sums: np.ndarray) -> np.ndarray:
        """From sums over X's columns, lanes by columns, to those over the axes."""
        return self._turned(sums * self.scale).T

    def _turned(self, values: np.ndarray) -> np.ndarray:
        return values if self.turn is None else values @ self.turn


@dataclass(frozen=True, eq=False)
class _SparseBlock:
    rows: slice
    rough: Entries
    exact: Entries  # X's own,
    scale: np.ndarray | None  # so these must still be rescaled, unless the scale is 1.
    squared_lengths: np.ndarray

    def thinned(self, curvature: np.ndarray, per_curvature: np.ndarray, out: np.ndarray) -> tuple[RowBlock, np.ndarray]:
        """A sample of the rows, and their curvature when they stand for all, which is written into `out`."""
        drawn = np.empty(len(curvature), np.intp)
        drawn = drawn[: _draw(curvature, self.squared_lengths, per_curvature, drawn, out)]
        return replace(self, rough=self.rough.rows(drawn)), out[: len(drawn)]

    def times(self, coef: np.ndarray, out: np.ndarray) -> None:
        if out.dtype == np.float32:
            _sparse_times(self.rough, coef, out)
        else:
            _sparse_times(self.exact, coef if self.scale is None else coef * self.scale, out)

    def transposed_times(self, factors: Shifted, out: np.ndarray) -> None:
        _sparse_transposed_times(self.rough if out.dtype == np.float32 else self.exact, factors, out)
        if out.dtype == np.float64 and self.scale is not None:
            out *= self.scale

    def squares_times(self, factors: Shifted, out: np.ndarray) -> None:
        _sparse_transposed_times(self.rough._replace(values=np.square(self.rough.values)), factors, out)

    def write_rows(self, index: np.ndarray, out: np.ndarray) -> None:
        """Rough ones, into an array of zeros."""
        _write_dense(self.rough.rows(index), out)


@dataclass(frozen=True, eq=False)
class _DenseBlock:
    rows: slice
    X: Matrix
    axes: Axes
    rough: np.ndarray

    def thinned(self, curvature: np.ndarray, per_curvature: np.ndarray, out: np.ndarray) -> tuple[RowBlock, np.ndarray]:
        """Dense rows are so long beside the ridge that all would be drawn."""
        return self, curvature

    def times(self, coef: np.ndarray, out: np.ndarray) -> None:
        if out.dtype == np.float32:
            _dense_times(self.rough, coef, out)
        else:
            by_column = self.axes.to_columns(coef)
            np.subtract(self.X.times(by_column).T, by_column @ self.axes.mean, out=out)

    def transposed_times(self, factors: Shifted, out: np.ndarray) -> None:
        if out.dtype == np.float32:
            _dense_transposed_times(self.rough, factors, out)
        else:
            values = (factors.values - factors.curvature * factors.shift).T
            out[:] = self.axes.of_sums(self.X.transposed_times(values) - np.outer(values.sum(axis=1), self.axes.mean))

    def squares_times(self, factors: Shifted, out: np.ndarray) -> None:
        _dense_transposed_times(np.square(self.rough), factors, out)

    def write_rows(self, index: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.rough[index]


RowBlock = _SparseBlock | _DenseBlock


@dataclass(frozen=True, eq=False)
class LaneRows:
    blocks: list[RowBlock]  # They follow from X's shape alone.
    order: np.ndarray  # The row of X that each row is.
    axes: Axes
    has_intercept: bool
    diagonal_share: float  # Of the Hessian's, in the preconditioner.
    dense_values: float  # A product takes as long as with so many.
    spare: list[Any] = field(default_factory=list)  # Workspaces that no batch is using.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.order), len(self.axes.scale)

    def to_array(self, index: np.ndarray) -> np.ndarray:
        """The rough rows at these positions, which rise."""
        found = np.zeros((len(index), self.shape[1]), np.float32)
        for block in self.blocks:
            own = slice(*index.searchsorted([block.rows.start, block.rows.stop]))
            block.write_rows(index[own] - block.rows.start, found[own])
        return found


def lane_rows(X: Matrix, ridge: np.ndarray, has_intercept: bool) -> LaneRows:
    """`ridge` has a strength above 0 for each column. A lane's own is a multiple of it."""
    scale = 1 / np.sqrt(ridge)
    with np.errstate(over="ignore", invalid="ignore"):  # What float32 cannot hold only leaves the lanes unproved.
        if not isinstance(X, Dense):
            return _sparse_rows(X if isinstance(X, Sparse) else as_sparse(X, np.float64), scale, has_intercept)
        if is_mostly_centre(X):
            return _sparse_rows(compressed(X), scale, has_intercept)
        return _dense_rows(X, scale, has_intercept)


def _sparse_rows(X: Sparse, scale: np.ndarray, has_intercept: bool) -> LaneRows:
    order = np.lexsort((np.diff(X.starts), np.arange(X.shape[0]) // SORTED_RUN))
    starts, columns = X.storage
    values = np.ones(len(columns), np.float32) if X.values is None else X.values
    whole = Entries(starts[:-1], starts[1:], columns, values)
    mean = scale * X.transposed_times(np.full((1, X.shape[0]), 1 / X.shape[0]))[0]
    lengths = X.times(scale[None] ** 2, squared=True)[0] + mean @ mean  # Centred, even an empty row has some length.

    def copied(run: slice) -> RowBlock:
        exact = whole.rows(order[run])
        sizes = exact.ends - exact.starts
        ends, count = sizes.cumsum(dtype=sizes.dtype), int(sizes.sum())
        rough = Entries(ends - sizes, ends, np.empty(count, columns.dtype), np.empty(count, np.float32))
        _copy_rescaled(exact, scale, rough)
        return _SparseBlock(run, rough, exact, None if (scale == 1).all() else scale[:, None], lengths[order[run]])

    blocks, axes = list(in_order(copied, _runs(X))), Axes(np.zeros(len(scale)), scale)
    return LaneRows(blocks, order, axes, has_intercept, SPARSE_DIAGONAL, DENSE_VALUES_PER_COST * X.cost.product)


def _dense_rows(X: Dense, scale: np.ndarray, has_intercept: bool) -> LaneRows:
    axes = _principal_axes(X, scale, has_intercept)
    turn = None if axes.turn is None else axes.turn.astype(np.float32)

    def copied(run: slice) -> RowBlock:
        own = X.rows(run)
        rough = np.empty(own.shape, np.float32)
        for tile in tiles(*own.shape, WRITTEN_VALUES):
            scaled = ((own.rows(tile).to_array() - axes.mean) * scale).astype(np.float32)
            rough[tile] = scaled if turn is None else scaled @ turn
        return _DenseBlock(run, own, axes, rough)

    return LaneRows(list(in_order(copied, _runs(X))), np.arange(X.shape[0]), axes, has_intercept, 1.0, X.cost.values)


def _principal_axes(X: Dense, scale: np.ndarray, centred: bool) -> Axes:
    """On these every lane's Hessian is nearly diagonal, however the columns go together."""
    n, p = X.shape
    sample = X.rows(slice(0, n, max(n // (AXES_ROWS_PER_COLUMN * max(p, 100)), 1)))
    weight = np.full(sample.shape[0], 1 / sample.shape[0])
    mean = sample.transposed_times(weight[None])[0] * centred
    if p > min(n, MOST_TURNED):
        return Axes(mean, scale)
    covariance = (sample.gram(weight) - np.outer(mean, mean)) * np.outer(scale, scale)
    return Axes(mean, scale, np.linalg.eigh(covariance)[1] if np.isfinite(covariance).all() else None)


def _runs(X: Matrix) -> list[slice]:
    """Their number is a power of two, so that threads finish together."""
    (n, p), cost = X.shape, X.cost
    most = min(cost.product / BLOCK_COST, cost.values / (BLOCK_VALUES_PER_COLUMN * p), MOST_BLOCKS)
    count = 2 ** int(np.log2(max(most, 1)))
    return [slice(*ends) for ends in pairwise(n * k // count for k in range(count + 1))]


@helper
def _factor(factors: Shifted, i: int) -> np.ndarray:
    return get(factors.values, i) - get(factors.shift, 0) * get(factors.curvature, i)


@helper
def _fetch_next_rows(X: np.ndarray, first: int, j: int) -> None:
    """Four short rows side by side look like no stream to the processor, so the next four are fetched by hand."""
    prefetch_entry(X, (first + 4) * X.shape[1] + 4 * j)


@kernel
def _draw(
    curvature: np.ndarray, squared_lengths: np.ndarray, per_curvature: np.ndarray, drawn: np.ndarray, out: np.ndarray
) -> int:
    """A systematic sample. Its rows go to the front of drawn (n,), and their curvature over their chance to out.

    curvature, out (n, lanes); squared_lengths (n,); per_curvature (1, lanes). It returns the sample's size.
    """
    count, credit, factor = 0, 0.5, get(per_curvature, 0)
    for i in range(len(curvature)):
        chance = largest(factor * get(curvature, i)) * squared_lengths[i]
        chance = max(chance, LEAST_CHANCE) if chance < 1 else 1.0  # NaN becomes 1, so that the count stays in range.
        drawn[count] = i
        put(out, count, get(curvature, i) * (1 / chance))
        credit += chance
        count = min(int(credit), i + 1)
    return count


@kernel
def _copy_rescaled(X: Entries, scale: np.ndarray, out: Entries) -> None:
    """Fill the columns and values of out, whose rows follow each other, with X·diag(scale (p,))."""
    filled = 0
    for i in range(len(X.starts)):
        for entry in range(X.starts[i], X.ends[i]):
            out.columns[filled], out.values[filled] = X.columns[entry], X.values[entry] * scale[X.columns[entry]]
            filled += 1


@kernel
def _write_dense(X: Entries, out: np.ndarray) -> None:
    """out (n, p), which holds zeros, becomes X."""
    for i in range(len(out)):
        for entry in range(X.starts[i], X.ends[i]):
            out[i, X.columns[entry]] = X.values[entry]


@kernel
def _sparse_times(X: Entries, coef: np.ndarray, out: np.ndarray) -> None:
    """out (n, lanes) = X·coef (p, lanes)."""
    starts, ends, columns, values = X
    for i in range(len(out)):
        total = like(out, 0)
        for entry in range(starts[i], ends[i]):
            total += get(coef, columns[entry]) * values[entry]
        put(out, i, total)


@kernel
def _sparse_transposed_times(X: Entries, factors: Shifted, out: np.ndarray) -> None:
    """out (p, lanes) = Xᵀ·factors (n, lanes)."""
    starts, ends, columns, values = X
    for j in range(len(out)):
        put(out, j, 0)
    for i in range(len(factors.values)):
        factor = _factor(factors, i)
        for entry in range(starts[i], ends[i]):
            put(out, columns[entry], get(out, columns[entry]) + factor * values[entry])


@kernel
def _dense_times(X: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
    """out (n, lanes) = X (n, p)·coef (p, lanes). Four rows share each load. Past the end, the last row repeats."""
    last = len(X) - 1
    for a in range(0, len(X), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        of_a = of_b = of_c = of_d = like(out, 0)
        for j in range(X.shape[1]):
            _fetch_next_rows(X, a, j)
            own = get(coef, j)
            of_a += own * X[a, j]
            of_b += own * X[b, j]
            of_c += own * X[c, j]
            of_d += own * X[d, j]
        put(out, a, of_a)
        put(out, b, of_b)
        put(out, c, of_c)
        put(out, d, of_d)


@kernel
def _dense_transposed_times(X: np.ndarray, factors: Shifted, out: np.ndarray) -> None:
    """out (p, lanes) = Xᵀ·factors (n, lanes), four rows at a time. Those past the end have a factor of 0."""
    last = len(X) - 1
    for j in range(len(out)):
        put(out, j, 0)
    for a in range(0, len(X), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        of_a, of_b = _factor(factors, a), _factor(factors, b) * (b - a)
        of_c, of_d = _factor(factors, c) * (c - b), _factor(factors, d) * (d - c)
        for j in range(X.shape[1]):
            _fetch_next_rows(X, a, j)
            put(out, j, get(out, j) + of_a * X[a, j] + of_b * X[b, j] + of_c * X[c, j] + of_d * X[d, j])
