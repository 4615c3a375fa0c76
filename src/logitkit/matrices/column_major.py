"""Dense values stored column by column: a Fortran-ordered array, or a frame's separate columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from logitkit.matrices.dense import Dense, Kernels
from logitkit.matrices.dense_loops import (
    Lines,
    LineSpan,
    Storage,
    add_dots,
    add_dots_by_logit,
    add_gram_of_tile,
    add_multiples,
    add_multiples_by_logit,
    copy_scaled,
    four_places,
)
from logitkit.responses.binary import binary_residuals
from logitkit.runtime.compiling import helper, kernel, pointer
from logitkit.runtime.simd import SIDE, across

TILE_ROWS = 1024  # Long enough for the processor to see each column as a stream.


class ColumnMajor(Dense):
    def __init__(self, owner: Any, storage: Storage, n_rows: int, centre: np.ndarray | None = None) -> None:
        self._owner = owner  # Keeps the memory behind the addresses alive.
        self._addresses, self._like = self.storage = storage
        self.shape = (n_rows, len(self._addresses))
        self.centre = np.zeros(self.shape[1]) if centre is None else centre

    @classmethod
    def of_array(cls, values: np.ndarray, centre: np.ndarray | None = None) -> ColumnMajor:
        """From a two-dimensional array whose columns are contiguous."""
        addresses = values.ctypes.data + values.strides[1] * np.arange(values.shape[1], dtype=np.intp)
        return cls(values, (addresses, values.dtype.type()), len(values), centre)

    @classmethod
    def of_columns(cls, columns: Sequence[np.ndarray], n_rows: int) -> ColumnMajor:
        """From separate columns. Only those that are not contiguous floats of the common type are copied."""
        dtype = np.float32 if columns and all(c.dtype == np.float32 for c in columns) else np.float64
        kept = [np.require(column, dtype, ["C", "A"]) for column in columns]
        return cls(kept, (np.array([column.ctypes.data for column in kept], np.intp), dtype()), n_rows)

    def centred(self, centre: np.ndarray) -> ColumnMajor:
        return ColumnMajor(self._owner, self.storage, self.shape[0], centre)

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_transposed, (self._gather(np.arange(self.shape[0])), self.centre)

    def rows(self, index: slice | np.ndarray) -> ColumnMajor:
        if isinstance(index, slice):
            span = range(self.shape[0])[index]
            if span.step == 1:
                addresses = self._addresses + span.start * self._like.itemsize
                return ColumnMajor(self._owner, (addresses, self._like), len(span), self.centre)
            index = np.array(span)
        return ColumnMajor.of_array(self._gather(index).T, self.centre)

    def columns(self, index: np.ndarray) -> ColumnMajor:
        return ColumnMajor(self._owner, (self._addresses[index], self._like), self.shape[0], self.centre[index])

    def _gather(self, rows: np.ndarray) -> np.ndarray:
        out, (addresses, like) = np.empty((self.shape[1], len(rows)), self._like.dtype), self.storage
        self._in_pieces(rows, lambda rows, piece: _copy_rows((addresses[piece], like), rows, out[piece]), len(out))
        return out

    def _scaled_rows(self, start: int, scale: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        out = np.ndarray((self.shape[1], len(scale)), buffer=buffer)
        _copy_scaled(self.storage, self.centre, start, scale, out)
        return out.T


def _of_transposed(values: np.ndarray, centre: np.ndarray) -> ColumnMajor:
    return ColumnMajor.of_array(values.T, centre)


@helper
def column(storage: Storage, j: int) -> Any:
    """A pointer to column j."""
    addresses, like = storage
    return pointer(addresses[j], like)


@helper
def _four_columns(storage: Storage, centre: np.ndarray, j: int) -> Lines:
    places = four_places(j, 1, centre.size)
    j0, j1, j2, j3 = places[0]
    lines = column(storage, j0), column(storage, j1), column(storage, j2), column(storage, j3)
    return lines, across(centre[j0], centre[j1], centre[j2], centre[j3]), places


@helper
def _any(coef: np.ndarray, j: int) -> bool:
    """Whether any of coef[j : j + 4] is nonzero. Under a lasso most are zero, and their columns need not be read."""
    found = False
    for value in coef[j : j + SIDE]:
        found |= value != 0
    return found


@helper
def _tile(start: int, n: int) -> LineSpan:
    return start, min(start + TILE_ROWS, n)


@kernel
def _times(storage: Storage, centre: np.ndarray, coef: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """out (k, n) += coef (k, p)·Xᵀ, where X (n, p) is the stored values minus centre (p,)."""
    n = out.shape[-1]
    for start in range(0, n, TILE_ROWS):
        for j in range(0, centre.size, SIDE):
            if coef.ndim == 1:
                if _any(coef, j):
                    add_multiples(_four_columns(storage, centre, j), squared, coef, _tile(start, n), out)
                continue
            for k in range(len(coef)):
                if _any(coef[k], j):
                    add_multiples_by_logit(_four_columns(storage, centre, j), squared, coef, _tile(start, n), out)
                    break


@kernel
def _transposed_times(storage: Storage, centre: np.ndarray, values: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """out (k, p) += values (k, n)·X, where X (n, p) is the stored values minus centre (p,)."""
    n = values.shape[-1]
    for start in range(0, n, TILE_ROWS):
        for j in range(0, centre.size, SIDE):
            if values.ndim == 1:
                add_dots(_four_columns(storage, centre, j), squared, values, _tile(start, n), out)
            else:
                add_dots_by_logit(_four_columns(storage, centre, j), squared, values, _tile(start, n), out)


@kernel
def _binary_sweep(
    storage: Storage,
    centre: np.ndarray,
    coef: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    z: np.ndarray,
    residual: np.ndarray,
    gradient: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> float:
    """centre, coef, gradient (p,); y, z, residual (n,); weight (n,) or empty. z starts as intercept plus offset.

    Unless they are empty, sums (p,) += counts (n,)·X.
    Both products are done on a tile while it is in cache.
    """
    loss = 0.0
    for start in range(0, y.size, TILE_ROWS):
        span, tile = _tile(start, y.size), slice(start, start + TILE_ROWS)
        for j in range(0, centre.size, SIDE):
            if _any(coef, j):
                add_multiples(_four_columns(storage, centre, j), False, coef, span, z)
        loss += binary_residuals(z[tile], y[tile], weight[tile], residual[tile])
        for j in range(0, centre.size, SIDE):
            add_dots(_four_columns(storage, centre, j), False, residual, span, gradient)
            if sums.size:
                add_dots(_four_columns(storage, centre, j), False, counts, span, sums)
    return loss


@kernel
def _add_gram(storage: Storage, centre: np.ndarray, root: np.ndarray, tile: np.ndarray, upper: np.ndarray) -> None:
    """For `narrow_gram`. centre (p,); root (n,), of the weights."""
    for start in range(0, root.size, tile.shape[1]):
        own = root[start : start + tile.shape[1]]
        copy_scaled(storage, centre, start, own, tile[1:])
        add_gram_of_tile(own, tile, upper)


@kernel
def _copy_scaled(storage: Storage, centre: np.ndarray, start: int, scale: np.ndarray, out: np.ndarray) -> None:
    """out (p, m) = the m rows from `start` on, minus centre (p,), each times its entry of scale (m,)."""
    copy_scaled(storage, centre, start, scale, out)


@kernel
def _copy_rows(storage: Storage, rows: np.ndarray, out: np.ndarray) -> None:
    """out (p, m) = the stored rows at the positions rows (m,), transposed."""
    for j in range(len(out)):
        x = column(storage, j)
        for i in range(rows.size):
            out[j, i] = x[rows[i]]


ColumnMajor.kernels = Kernels(_times, _transposed_times, _binary_sweep, _add_gram)
