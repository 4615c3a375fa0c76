"""Dense values stored row by row."""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.matrices.dense import Dense, Kernels
from logitkit.matrices.dense_loops import (
    Lines,
    add_dots,
    add_dots_by_logit,
    add_gram_of_tile,
    add_multiples,
    add_multiples_by_logit,
    four_places,
)
from logitkit.matrices.source import Matrix
from logitkit.responses.binary import binary_residuals
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import helper, kernel, pointer
from logitkit.runtime.prefetching import prefetch
from logitkit.runtime.simd import SIDE
from logitkit.runtime.threads import in_order

COLUMNS_PIECE = 2**19  # Values from which one thread picks columns at a time.
QUARTER_ROWS = 32  # From each quarter: enough for the likelihood to vectorise, few enough to stay in cache.

Storage = tuple[int, int, Any]  # The first row's address, the bytes from row to row, a scalar of their type.


class RowMajor(Dense):
    def __init__(self, values: np.ndarray, centre: np.ndarray | None = None) -> None:
        """Each row of `values` is contiguous. Rows may lie apart, as in `data[:, :-1]`."""
        self.values = values
        self.shape = values.shape
        self.storage: Storage = values.ctypes.data, values.strides[0], values.dtype.type()
        self.centre = np.zeros(values.shape[1]) if centre is None else centre

    def centred(self, centre: np.ndarray) -> RowMajor:
        return RowMajor(self.values, centre)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowMajor, (np.ascontiguousarray(self.values), self.centre)

    def rows(self, index: slice | np.ndarray) -> RowMajor:
        if isinstance(index, slice):
            return RowMajor(self.values[index], self.centre)
        out = np.empty((len(index), self.shape[1]), self.values.dtype)
        self._in_pieces(index, lambda rows, piece: _copy_rows(self.storage, rows[piece], out[piece]), len(index))
        return RowMajor(out, self.centre)

    def columns(self, index: np.ndarray) -> RowMajor:
        out, centre = np.empty((self.shape[0], len(index)), self.values.dtype), self.centre[index]
        pieces, places = tiles(*self.shape, COLUMNS_PIECE), np.arange(self.shape[1], dtype=np.uintp)[index]
        list(in_order(lambda rows: _copy_columns(self.storage, rows.start, places, out[rows]), pieces))
        return RowMajor(out, centre)

    def _scaled_rows(self, start: int, scale: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        out = np.ndarray((len(scale), self.shape[1]), buffer=buffer)
        _copy_scaled(self.storage, self.centre, start, scale, out)
        return out


def by_rows(X: Matrix, dtype: type) -> RowMajor:
    """X itself if it is stored by rows, and otherwise a copy of this type."""
    if isinstance(X, RowMajor):
        return X
    values: np.ndarray = np.empty(X.shape, dtype)
    list(in_order(lambda rows: np.copyto(values[rows], X.rows(rows).to_array()), tiles(*X.shape)))
    return RowMajor(values)


@helper
def row(storage: Storage, i: int) -> Any:
    """A pointer to row i."""
    address, stride, like = storage
    return pointer(address + i * stride, like)


@helper
def _four_rows(storage: Storage, centre: np.ndarray, i: int, n: int) -> Lines:
    """Row i of each quarter of the n rows. Memory serves four distant streams twice as fast as four adjacent rows."""
    places = four_places(i, _quarter(n), n)
    i0, i1, i2, i3 = places[0]
    return (row(storage, i0), row(storage, i1), row(storage, i2), row(storage, i3)), centre, places


@helper
def _quarter(n: int) -> int:
    return (n + SIDE - 1) // SIDE


@helper
def _fetch_ahead(storage: Storage, lines: Lines, k: int, n_logits: int) -> None:
    """Memory would idle while many logits reuse the same rows, so each pair of logits prefetches a later row."""
    if n_logits > 2 and k < 2 * SIDE:
        (address, stride, _), (_, centre, places) = storage, lines
        prefetch(address + (places[0][k // 2] + 2) * stride, min(stride, 8 * centre.size))


@kernel
def _times(storage: Storage, centre: np.ndarray, coef: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """out (k, n) += coef (k, p)·Xᵀ, where X (n, p) is the stored values minus centre (p,)."""
    n = out.shape[-1]
    for i in range(_quarter(n)):
        lines = _four_rows(storage, centre, i, n)
        if coef.ndim == 1:
            add_dots(lines, squared, coef, (0, centre.size), out)
            continue
        for k in range(0, len(coef), 2):
            _fetch_ahead(storage, lines, k, len(coef))
            add_dots_by_logit(lines, squared, coef[k : k + 2], (0, centre.size), out[k : k + 2])


@kernel
def _transposed_times(storage: Storage, centre: np.ndarray, values: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """out (k, p) += values (k, n)·X, where X (n, p) is the stored values minus centre (p,)."""
    n = values.shape[-1]
    for i in range(_quarter(n)):
        lines = _four_rows(storage, centre, i, n)
        if values.ndim == 1:
            add_multiples(lines, squared, values, (0, centre.size), out)
            continue
        for k in range(0, len(values), 2):
            _fetch_ahead(storage, lines, k, len(values))
            add_multiples_by_logit(lines, squared, values[k : k + 2], (0, centre.size), out[k : k + 2])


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
    The gradient runs one tile behind the logits: its rows are still in cache, and memory never idles.
    """
    loss, n, p, quarter = 0.0, y.size, centre.size, _quarter(y.size)
    for start in range(0, quarter + QUARTER_ROWS, QUARTER_ROWS):
        for i in range(start, start + QUARTER_ROWS):
            if i < quarter:
                add_dots(_four_rows(storage, centre, i, n), False, coef, (0, p), z)
            if 0 <= i - QUARTER_ROWS < quarter:
                behind = _four_rows(storage, centre, i - QUARTER_ROWS, n)
                add_multiples(behind, False, residual, (0, p), gradient)
                if sums.size:
                    add_multiples(behind, False, counts, (0, p), sums)
        for first in range(0, n, max(quarter, 1)):
            tile = slice(first + start, first + min(start + QUARTER_ROWS, quarter))
            loss += binary_residuals(z[tile], y[tile], weight[tile], residual[tile])
    return loss


@kernel
def _add_gram(storage: Storage, centre: np.ndarray, root: np.ndarray, tile: np.ndarray, upper: np.ndarray) -> None:
    """For `narrow_gram`. centre (p,); root (n,), of the weights."""
    for start in range(0, root.size, tile.shape[1]):
        own = root[start : start + tile.shape[1]]
        for i in range(own.size):
            x = row(storage, start + i)
            for j in range(centre.size):
                tile[j + 1, i] = (x[j] - centre[j]) * own[i]
        add_gram_of_tile(own, tile, upper)


@kernel
def _copy_scaled(storage: Storage, centre: np.ndarray, start: int, scale: np.ndarray, out: np.ndarray) -> None:
    """out (m, p) = the m rows from `start` on, minus centre (p,), each times its entry of scale (m,)."""
    for i in range(scale.size):
        x, factor = row(storage, start + i), scale[i]
        for j in range(centre.size):
            out[i, j] = (x[j] - centre[j]) * factor


@kernel
def _copy_rows(storage: Storage, rows: np.ndarray, out: np.ndarray) -> None:
    """out (m, p) = the stored rows at the positions rows (m,)."""
    for i in range(rows.size):
        x = row(storage, rows[i])
        for j in range(out.shape[1]):
            out[i, j] = x[j]


@kernel
def _copy_columns(storage: Storage, start: int, columns: np.ndarray, out: np.ndarray) -> None:
    """out (m, c) = the m stored rows from `start` on, at the positions columns (c,). NumPy takes twice as long."""
    for i in range(len(out)):
        x = row(storage, start + i)
        for j in range(columns.size):
            out[i, j] = x[columns[j]]


RowMajor.kernels = Kernels(_times, _transposed_times, _binary_sweep, _add_gram)
