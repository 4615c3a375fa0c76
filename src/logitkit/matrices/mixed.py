"""Dense and sparse columns side by side, in any order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from logitkit.matrices.dense import Dense
from logitkit.matrices.source import Cost, Matrix, Sweep, sweep_in_steps
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.runtime.blocks import tiles

CROSS_TILE = 2**16  # Dense values written out at a time for the Gram block between the two kinds.


@dataclass(frozen=True, eq=False)
class Mixed:
    dense: Dense
    sparse: Sparse
    is_dense: np.ndarray  # For each column.

    @property
    def shape(self) -> tuple[int, int]:
        return self.dense.shape[0], len(self.is_dense)

    @property
    def cost(self) -> Cost:
        dense, sparse = self.dense.cost, self.sparse.cost
        cross = dense.product * 3 + sparse.product * (1 + self.dense.shape[1] / 4)
        return Cost(dense.product + sparse.product, dense.gram + sparse.gram + cross, dense.values + sparse.values)

    @property
    def exclusive(self) -> np.ndarray:
        return np.flatnonzero(~self.is_dense)[self.sparse.exclusive]

    def rows(self, index: slice | np.ndarray) -> Mixed:
        return replace(self, dense=self.dense.rows(index), sparse=self.sparse.rows(index))

    def columns(self, index: np.ndarray) -> Mixed:
        of_dense, of_sparse = self._split(index)
        return Mixed(self.dense.columns(of_dense), self.sparse.columns(of_sparse), self.is_dense[index])

    def typical_values(self) -> np.ndarray:
        return self._join(self.dense.typical_values(), self.sparse.typical_values())

    def centred(self, centre: np.ndarray) -> Mixed:
        return replace(self, dense=self.dense.centred(centre[self.is_dense]))

    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        out = self.dense.times(coef[:, self.is_dense], squared)
        out += self.sparse.times(coef[:, ~self.is_dense], squared)
        return out

    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        return self._join(*(part.transposed_times(values, squared) for part in (self.dense, self.sparse)))

    def gram(self, weight: np.ndarray, head: np.ndarray | None = None) -> np.ndarray:
        n, width = self.dense.shape
        cross = np.zeros((width, self.sparse.n_columns))
        for tile in tiles(n, width, CROSS_TILE, self.sparse.n_columns):
            cross += self.sparse.rows(tile).transposed_times(self.dense.rows(tile).to_array().T * weight[tile])
        head = np.arange(self.shape[1]) if head is None else head
        of_dense, of_sparse = self._split(head)
        gram = np.empty((len(head), self.shape[1]))
        gram[self.is_dense[head]] = self._join(self.dense.gram(weight)[of_dense], cross[of_dense])
        gram[~self.is_dense[head]] = self._join(cross.T[of_sparse], self.sparse.gram(weight, of_sparse))
        return gram

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        return sweep_in_steps(self, likelihood, theta, outcome)

    def to_array(self) -> np.ndarray:
        return self._join(self.dense.to_array(), self.sparse.to_array())

    def _split(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Column positions as positions within each part."""
        chosen = np.zeros(self.shape[1], bool)
        chosen[index] = True
        return np.flatnonzero(chosen[self.is_dense]), np.flatnonzero(chosen[~self.is_dense])

    def _join(self, of_dense: np.ndarray, of_sparse: np.ndarray) -> np.ndarray:
        """Results for each part's columns, along the last axis, in the columns' own order."""
        out = np.empty((*of_dense.shape[:-1], self.shape[1]))
        out[..., self.is_dense], out[..., ~self.is_dense] = of_dense, of_sparse
        return out


def as_sparse(X: Matrix, dtype: type) -> Sparse:
    """Sparse or mixed rows, all sparse, with values of this type."""
    if isinstance(X, Sparse):
        return X if X.values is None else replace(X, values=X.values.astype(dtype, copy=False))
    assert isinstance(X, Mixed)
    parts = sparse.csr_array(X.dense.to_array(), dtype=dtype), as_sparse(X.sparse, dtype).to_scipy()
    rows = sparse.hstack(parts, format="csr", dtype=dtype)
    places = np.argsort(~X.is_dense, kind="stable").astype(rows.indices.dtype)
    return Sparse(rows.indptr, places[rows.indices], rows.data, X.shape[1])
