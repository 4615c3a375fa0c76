"""Choose the storage for an array, a SciPy matrix or loose columns, copying as little as possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse

from logitkit.matrices.column_major import ColumnMajor
from logitkit.matrices.dense import Dense
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.parts import Codes, Part, spans, to_array
from logitkit.matrices.row_major import RowMajor
from logitkit.matrices.source import Matrix
from logitkit.matrices.sparse import Sparse, repeats_a_column
from logitkit.matrices.splines import WithSplines
from logitkit.responses.likelihood import ABSENT
from logitkit.runtime.blocks import WRITTEN_VALUES, tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.threads import in_order

SMALL_DESIGN = 2**16  # Up to this many values, writing categories out beats keeping them as codes.
# A Gram matrix loses four digits to a column that is this many times its range from 0, or this many times larger
# than the median entry.
FAR_OFF = 100
PROBE_ROWS, FEWEST_PROBE_ROWS = 128, 8
DENSEST = 0.1  # A sparse entry costs three times a dense value, and making the copy takes time too.
FEWEST_COMPRESSED_VALUES = 2**18
FEWEST_COMPRESSED_COLUMNS = 50


def from_array(values: np.ndarray) -> Dense:
    """Floats with contiguous rows or columns are read in place."""
    values = np.require(values, _float_type(values), "A")
    n, p = values.shape
    if values.strides[0] == values.itemsize and n > 1:
        return ColumnMajor.of_array(values)
    return RowMajor(values if values.strides[1] == values.itemsize or p == 1 else np.ascontiguousarray(values))


def from_scipy(matrix: Any) -> Matrix:
    """Any SciPy sparse format. CSR without repeated entries is read in place."""
    rows = matrix.tocsr().astype(_float_type(matrix), copy=False)
    if not rows.has_canonical_format and repeats_a_column(_from_csr(rows)):
        rows = rows.copy()
        rows.sum_duplicates()
    is_dense = _dense_columns(rows)
    if not is_dense.any():
        return _from_csr(rows)
    return Mixed(from_array(rows[:, is_dense].toarray()), _from_csr(rows[:, ~is_dense]), is_dense)


def from_parts(parts: Sequence[Part], n_rows: int) -> Matrix:
    """Columns and categories side by side."""
    placed = list(spans(parts))
    width = placed[-1][1].stop if placed else 0
    if n_rows * width <= SMALL_DESIGN:
        return RowMajor(to_array(parts, n_rows))
    columns, categories, is_dense = [], [], np.ones(width, bool)
    for part, span in placed:
        if not isinstance(part, Codes):
            columns.append(part)
        elif part.n_columns == 1:
            columns.append((part.codes == 0) * (1.0 if part.values is None else part.values))
        elif part.n_columns:
            categories.append(part)
            is_dense[span] = False
    if not columns:
        return from_codes(categories, n_rows)
    dense = _row_major_base(columns) or ColumnMajor.of_columns(columns, n_rows)
    return Mixed(dense, from_codes(categories, n_rows), is_dense) if categories else dense


def with_category(X: Matrix, category: Codes) -> Matrix:
    """Its columns come last."""
    if isinstance(X, WithSplines):
        others = np.append(X.others, X.shape[1] + np.arange(category.n_columns))
        return replace(X, rest=with_category(X.rest, category), others=others)
    added = from_codes([category], X.shape[0])
    if isinstance(X, Dense):
        return Mixed(X, added, np.arange(X.shape[1] + category.n_columns) < X.shape[1])
    if isinstance(X, Mixed):
        joined = with_category(X.sparse, category)
        assert isinstance(joined, Sparse)
        return Mixed(X.dense, joined, np.pad(X.is_dense, (0, category.n_columns)))
    assert isinstance(X, Sparse)
    return _from_csr(sparse.hstack([X.to_scipy(), added.to_scipy()], format="csr"))


def occupied_columns(X: Sparse | Mixed) -> np.ndarray:
    """A mask of those with a stored entry."""
    if isinstance(X, Mixed):
        occupied = X.is_dense.copy()
        occupied[~X.is_dense] = occupied_columns(X.sparse)
        return occupied
    occupied = np.zeros(X.n_columns, bool)
    _mark(X.storage[1], occupied)
    return occupied


@kernel
def _mark(places: np.ndarray, marked: np.ndarray) -> None:
    """marked (p,) becomes true at places (nnz,). NumPy takes four times as long."""
    for entry in range(places.size):
        marked[places[entry]] = True


def renumbered(X: Sparse | Mixed, kept: np.ndarray) -> Matrix:
    """Only the columns marked, which include all the occupied ones. No value is copied."""
    if isinstance(X, Mixed):
        return replace(X, sparse=cast(Sparse, renumbered(X.sparse, kept[~X.is_dense])), is_dense=X.is_dense[kept])
    places, width = np.empty(X.n_columns, X.indices.dtype), int(np.count_nonzero(kept))
    places[kept] = np.arange(width)
    return Sparse(X.starts, places[X.indices], X.values, width, places[X.exclusive[kept[X.exclusive]]].astype(np.intp))


def _float_type(values: Any) -> type:
    return np.float32 if values.dtype == np.float32 else np.float64


def _from_csr(rows: Any) -> Sparse:
    starts, indices, values = map(np.ascontiguousarray, (rows.indptr, rows.indices, rows.data))
    return Sparse(starts, indices, values, rows.shape[1])


def _dense_columns(rows: Any) -> np.ndarray:
    """Those stored in most rows, if any of them is like a timestamp: far from 0, or huge beside the other entries.

    They need centring, and are often nearly dependent.
    """
    probe = sparse.csr_array(rows[:: -(-rows.shape[0] // PROBE_ROWS)])
    is_full = np.bincount(probe.indices, minlength=rows.shape[1]) > probe.shape[0] // 2
    if not is_full.any():
        return is_full
    sizes, usual = np.abs(probe[:, is_full].toarray()), np.median(np.abs(probe.data))
    with np.errstate(invalid="ignore", over="ignore"):  # The fit's first pass reports what is not finite.
        off_centre, huge = sizes.min(axis=0) > FAR_OFF * np.ptp(sizes, axis=0), sizes.mean(axis=0) > FAR_OFF * usual
    return is_full & (off_centre | huge).any()


def _row_major_base(columns: Sequence[np.ndarray]) -> Dense | None:
    """The row-major array of which these are adjacent columns, as in a frame wrapped around one."""
    first = columns[0]
    adjacent = all(
        column.base is not None
        and column.base is first.base
        and (column.dtype, column.strides) == (_float_type(first), first.strides)
        and column.ctypes.data == first.ctypes.data + j * first.itemsize
        for j, column in enumerate(columns)
    )
    if not adjacent:
        return None
    return from_array(as_strided(first, (len(first), len(columns)), (first.strides[0], first.itemsize)))


def from_codes(categories: Sequence[Codes], n_rows: int) -> Sparse:
    """The categories side by side, at four bytes for each code. A product is a gather, and a Gram block a table."""
    placed = [span for _, span in spans(categories)]
    index_type: Any = np.int32 if n_rows * len(categories) < 2**31 else np.int64
    starts = np.zeros(n_rows + 1, index_type)
    for category in categories:
        starts[1:] += category.codes >= 0
    np.cumsum(starts, out=starts)

    indices, filled = np.empty(starts[-1], np.int32), starts[:-1].copy()
    values = None if all(category.values is None for category in categories) else np.ones(starts[-1])
    for category, span in zip(categories, placed, strict=True):
        given = ABSENT if category.values is None else np.array(category.values, float)
        codes = category.codes.astype(np.int32)
        _append(codes, given, span.start, filled, indices, ABSENT if values is None else values)

    widest = max(placed, key=lambda span: span.stop - span.start)
    return Sparse(starts, indices, values, placed[-1].stop, np.arange(widest.start, widest.stop))


@kernel
def _append(
    codes: np.ndarray, given: np.ndarray, first: int, filled: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> None:
    """Add one category's entries to the CSR arrays indices (nnz,) and values (nnz,) or empty.

    codes (n,); given (n,) or empty, its values; filled (n,), each row's next free entry.
    """
    for i in range(codes.size):
        if codes[i] >= 0:
            indices[filled[i]] = first + codes[i]
            if given.size:
                values[filled[i]] = given[i]
            filled[i] += 1


def is_mostly_centre(X: Dense) -> bool:
    """Whether sparse rows would be quicker, as for dummies or standardised rare counts."""
    n, p = X.shape
    if n * p < FEWEST_COMPRESSED_VALUES or p < FEWEST_COMPRESSED_COLUMNS:
        return False
    if np.count_nonzero(X.rows(slice(n // 2, n // 2 + 1)).to_array()) > 5 * DENSEST * p:  # One row usually tells.
        return False
    probed = min(max(WRITTEN_VALUES // p, FEWEST_PROBE_ROWS), PROBE_ROWS)  # Of wide rows, so many could be all.
    probe = X.rows(slice(0, n, max(n // probed, 1))).to_array()
    return bool(np.count_nonzero(probe) <= DENSEST * probe.size)


def compressed(X: Dense) -> Sparse:
    """The centred values, exactly."""

    def on_tile(rows: slice) -> sparse.csr_array:
        tile = X.rows(rows).to_array()
        lines = tile if tile.flags.c_contiguous else tile.T
        starts, places = np.zeros(len(lines) + 1, np.int32), np.empty(tile.size + 1, np.int32)
        _pack(lines, lines.reshape(-1), places, starts)
        arrays = lines.reshape(-1)[: starts[-1]].copy(), places[: starts[-1]].copy(), starts
        return (sparse.csr_array if lines is tile else sparse.csc_array)(arrays, tile.shape).tocsr()

    rows = sparse.vstack(list(in_order(on_tile, tiles(*X.shape, WRITTEN_VALUES))), format="csr")
    return Sparse(rows.indptr, rows.indices, rows.data, X.shape[1])


@kernel
def _pack(lines: np.ndarray, values: np.ndarray, places: np.ndarray, starts: np.ndarray) -> None:
    """Move the nonzeros of lines (a, b) to the front of values (a·b,), which is the same memory.

    places (a·b + 1,) and starts (a + 1,) become their compressed indices and index pointers.
    """
    count = 0
    for line in range(len(lines)):
        for place in range(lines.shape[1]):
            value = lines[line, place]
            values[count], places[count] = value, place
            count += value != 0
        starts[line + 1] = count
