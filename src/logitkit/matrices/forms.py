"""A quadratic form in each row, at a cost that follows the row's entries and not the design's width."""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from logitkit.matrices.column_major import ColumnMajor
from logitkit.matrices.dense_loops import MOST_FOR_FORMS, quadratic_form
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Matrix
from logitkit.matrices.sparse import Sparse, Storage, row_dot, value_at
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel


class QuadraticForm(NamedTuple):
    """u·matrix·uᵀ, where u is [1, row] or, if there is a basis, [1, row]·basis. The matrix is symmetric."""

    matrix: np.ndarray
    basis: np.ndarray | None = None

    def by_row(self, X: Matrix) -> np.ndarray:
        if self.basis is None and isinstance(X, Sparse):
            return self.matrix[0, 0] + 2 * X.times(self.matrix[:1, 1:])[0] + _pairs(X, self.matrix[1:, 1:])
        if self.basis is None and isinstance(X, Mixed):
            return self._of_mixed(X)
        if self.basis is None and isinstance(X, ColumnMajor) and X.shape[1] <= MOST_FOR_FORMS:
            return quadratic_form(X.storage, X.centre, X.shape[0], self.matrix)
        return np.concatenate([self._of_array(X.rows(tile).to_array()) for tile in tiles(*X.shape)])

    def _of_array(self, rows: np.ndarray) -> np.ndarray:
        if self.basis is not None:
            rows = self.basis[0] + rows @ self.basis[1:]
            return np.einsum("ij,ij->i", rows @ self.matrix, rows)
        inner = np.einsum("ij,ij->i", rows @ self.matrix[1:, 1:], rows)
        return self.matrix[0, 0] + 2 * (rows @ self.matrix[0, 1:]) + inner

    def _of_mixed(self, X: Mixed) -> np.ndarray:
        head, tail = np.flatnonzero(np.append(True, X.is_dense)), 1 + np.flatnonzero(~X.is_dense)
        within, across = QuadraticForm(self.matrix[np.ix_(head, head)]), self.matrix[np.ix_(tail, head)].T
        total = _pairs(X.sparse, self.matrix[np.ix_(tail, tail)])
        for tile in tiles(*X.dense.shape):
            rows, crossed = X.dense.rows(tile).to_array(), X.sparse.rows(tile).times(across)
            total[tile] += within._of_array(rows) + 2 * (crossed[0] + np.einsum("ij,ji->i", rows, crossed[1:]))
        return total


def row_covariances(X: Matrix, blocks: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
    """Rows by logits by logits, from theta's covariance laid out as (logit, column, logit, column)."""
    k = len(blocks)
    found = np.empty((X.shape[0], k, k))
    for a, b in combinations_with_replacement(range(k), 2):
        block = blocks[a, :, b]
        found[:, a, b] = found[:, b, a] = QuadraticForm(block if a == b else (block + block.T) / 2, basis).by_row(X)
    return found


def _pairs(X: Sparse, matrix: np.ndarray) -> np.ndarray:
    out = np.zeros(X.shape[0])
    _add_pairs(X.storage, X.values, np.ascontiguousarray(matrix), out)
    return out


@kernel
def _add_pairs(storage: Storage, values: np.ndarray | None, matrix: np.ndarray, out: np.ndarray) -> None:
    """out (n,) += x·matrix (p, p)·xᵀ for each sparse row x."""
    starts, indices = storage
    for i in range(out.size):
        for entry in range(starts[i], starts[i + 1]):
            out[i] += value_at(values, entry, False) * row_dot(storage, values, i, False, matrix[indices[entry]])
