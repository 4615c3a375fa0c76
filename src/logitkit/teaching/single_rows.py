"""Any matrix that is not centred, read one row at a time and in any order.

A row is a dense part followed by a sparse part. The one that a matrix lacks is None and compiles to nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.matrix import Matrix
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.row_major import RowMajor, row
from logitkit.matrices.sparse import Sparse, add_row, row_dot
from logitkit.runtime.compiling import helper
from logitkit.runtime.prefetching import prefetch, prefetch_entries
from logitkit.runtime.tiling import tiles

Rows = tuple[Any, int, Any, Any]  # The dense storage and its width, the sparse storage and its values.


class SingleRows(NamedTuple):
    dense: RowMajor | None
    sparse: Sparse | None
    columns: np.ndarray | None = None  # Where each entry of a row stands in the matrix, if not in order.

    @classmethod
    def of(cls, X: Matrix) -> SingleRows:
        """Values stored by column are copied once: read in place, each would be a cache miss."""
        if isinstance(X, Mixed):
            return cls(_by_row(X.dense), X.sparse, np.argsort(~X.is_dense, kind="stable"))
        return cls(None, X) if isinstance(X, Sparse) else cls(_by_row(X), None)

    @property
    def storage(self) -> Rows:
        dense = (None, 0) if self.dense is None else (self.dense.storage, self.dense.shape[1])
        sparse = (None, None) if self.sparse is None else (self.sparse.storage, self.sparse.values)
        return (*dense, *sparse)


def _by_row(X: Matrix | Dense) -> RowMajor:
    if isinstance(X, RowMajor):
        return X
    values = np.empty(X.shape)
    for tile in tiles(*X.shape, fewest_rows=1):
        values[tile] = X.rows(tile).to_array()
    return RowMajor(values)


@helper
def dot(dense: Any, width: int, sparse: Any, values: Any, i: int, coef: np.ndarray) -> float:
    """Row i · coef (p,). The first four arguments, here and below, are `SingleRows.storage`."""
    total = 0.0
    if dense is not None:
        x = row(dense, i)
        for j in range(width):
            total += x[j] * coef[j]
    if sparse is not None:
        total += row_dot(sparse, values, i, False, coef[width:])
    return total


@helper
def add(dense: Any, width: int, sparse: Any, values: Any, i: int, factor: float, out: np.ndarray) -> None:
    """out (p,) += factor · row i."""
    if dense is not None:
        x = row(dense, i)
        for j in range(width):
            out[j] += factor * x[j]
    if sparse is not None:
        add_row(sparse, values, i, False, factor, out[width:])


@helper
def fetch(dense: Any, width: int, sparse: Any, values: Any, i: int) -> None:
    """Start loading row i."""
    if dense is not None:
        address, stride, _ = dense
        prefetch(address + i * stride, min(abs(stride), 8 * width))
    if sparse is not None:
        starts, indices = sparse
        start, stop = np.intp(starts[i]), np.intp(starts[i + 1])
        prefetch_entries(indices, start, stop)
        if values is not None:
            prefetch_entries(values, start, stop)
