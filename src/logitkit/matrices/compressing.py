"""Dense columns that mostly equal their centre, such as dummies or standardised rare counts, as sparse rows."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from logitkit.matrices.dense import Dense
from logitkit.matrices.sparse import Sparse
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.threads import in_order

DENSEST = 0.1  # A sparse entry costs three times a dense value, and making the copy takes time too.
FEWEST_VALUES = 2**18
FEWEST_COLUMNS = 50
PROBE_ROWS = 64
TILE = 2**17  # Values written out at a time.


def is_mostly_centre(X: Dense) -> bool:
    n, p = X.shape
    if n * p < FEWEST_VALUES or p < FEWEST_COLUMNS:
        return False
    if np.count_nonzero(X.rows(slice(n // 2, n // 2 + 1)).to_array()) > 5 * DENSEST * p:  # One row usually tells.
        return False
    probe = X.rows(slice(0, n, max(n // PROBE_ROWS, 1))).to_array()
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

    rows = sparse.vstack(list(in_order(on_tile, tiles(*X.shape, TILE))), format="csr")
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
