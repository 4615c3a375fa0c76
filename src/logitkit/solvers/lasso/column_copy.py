"""A copy of X by columns in float32, for coordinate descent. Its model needs no more digits: the gradient is exact."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.matrices.dense import Dense
from logitkit.matrices.mixed import Mixed, as_sparse
from logitkit.matrices.source import Matrix
from logitkit.matrices.sparse import Sparse, Storage
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.threads import in_order

MOST_DENSE = 64  # Columns that move together. Their factor costs the square of their number for each row.


class ColumnCopy(NamedTuple):
    """Long columns come last: their slopes change most with the others', and a sweep then leaves them at zero."""

    order: np.ndarray  # Each one's column of theta. The first is the intercept's, which has no entries.
    starts: np.ndarray
    rows: np.ndarray | None  # None where every column has every row.
    values: np.ndarray | None  # None where every value is 1.
    dense_places: np.ndarray = np.empty(0, np.intp)  # In theta, of a few dense columns among sparse ones.
    dense: np.ndarray = np.empty((0, 0))  # Rows by those columns, with all their digits.

    @classmethod
    def of(cls, X: Matrix, free: np.ndarray) -> ColumnCopy:
        """`free` marks the columns of X whose coefficients may move."""
        n, p = X.shape
        if isinstance(X, Dense):
            dense = np.empty((p, n), np.float32)
            list(in_order(lambda rows: np.copyto(dense[:, rows], X.rows(rows).to_array().T), tiles(n, p)))
            return cls(np.arange(p + 1), np.append(0, n * np.arange(p + 1)).astype(np.uint64), None, dense.ravel())

        own = X if isinstance(X, Sparse) else as_sparse(X, np.float32)
        halves, counts = [slice(0, n // 2), slice(n // 2, n)], np.zeros((2, p + 1), np.uint64)
        list(in_order(lambda at: _count(own.rows(halves[at]).storage, counts[at, 1:]), range(2)))
        lengths = counts.sum(axis=0)
        order = np.argsort(np.frexp(lengths)[1].astype(np.int8), kind="stable")
        starts, places = np.append(np.uint64(0), lengths[order].cumsum()), np.empty_like(counts)
        places[0, order] = starts[:-1]
        places[1] = places[0] + counts[0]
        rows = np.empty(starts[-1], np.uint32 if n < 2**32 else np.uint64)
        values = None if own.values is None else np.empty(starts[-1], np.float32)

        def scatter(at: int) -> None:
            _scatter(own.rows(halves[at]).storage, own.values, halves[at].start, places[at, 1:], rows, values)

        list(in_order(scatter, range(2)))
        if isinstance(X, Mixed) and X.dense.shape[1] <= MOST_DENSE:
            dense = X.dense.to_array()[:, free[X.is_dense]]
            return cls(order, starts, rows, values, 1 + np.flatnonzero(X.is_dense & free), dense)
        return cls(order, starts, rows, values)


@kernel
def _count(storage: Storage, counts: np.ndarray) -> None:
    """counts (p,) += each column's entries."""
    starts, indices = storage
    for entry in range(starts[0], starts[-1]):
        counts[indices[entry]] += np.uint64(1)


@kernel
def _scatter(
    storage: Storage,
    given: np.ndarray | None,
    first_row: int,
    places: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray | None,
) -> None:
    """Copy each entry of given (nnz,) to rows and values (nnz,), at its column's next one of places (p,)."""
    starts, indices = storage
    for i in range(starts.size - 1):
        for entry in range(starts[i], starts[i + 1]):
            at = places[indices[entry]]
            rows[at], places[indices[entry]] = first_row + i, at + np.uint64(1)
            if given is not None and values is not None:
                values[at] = given[entry]
