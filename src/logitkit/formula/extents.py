"""The minimum, maximum and sum of many columns in one read of memory, whatever their layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitkit.runtime.threads import in_order
from logitkit.tables.table import Numbers, Table

CHUNK = 65_536  # Values reduced three times while they are in the processor's cache.
WIDTH = 1_024  # NumPy reduces down the rows quickly only when they are about this long.


@dataclass(frozen=True)
class Extents:
    """One entry for each column."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray  # Weighted.

    def __add__(self, other: Extents) -> Extents:
        return Extents(np.minimum(self.low, other.low), np.maximum(self.high, other.high), self.total + other.total)

    def put(self, position: int, own: Extents) -> None:
        self.low[position], self.high[position], self.total[position] = own.low[0], own.high[0], own.total[0]


def measured(table: Table) -> Table:
    """With each numeric column's extent, so that one read both finds its gaps and serves the design."""
    numeric = {name: column.values for name, column in table.columns.items() if isinstance(column, Numbers)}
    found = measure(list(numeric.values()), None)
    extents = zip(found.low.tolist(), found.high.tolist(), found.total.tolist(), strict=True)
    columns = {name: Numbers(values, extent) for (name, values), extent in zip(numeric.items(), extents, strict=True)}
    return replace(table, columns={**table.columns, **columns})


def extents_of(columns: Sequence[Numbers], weights: np.ndarray | None) -> Extents:
    """Without reading the columns again, if they are `measured`."""
    if weights is None and all(column.extent for column in columns):
        return Extents(*np.array([column.extent for column in columns]).reshape(-1, 3).T)
    return measure([column.values for column in columns], weights)


def measure(columns: Sequence[np.ndarray], weights: np.ndarray | None) -> Extents:
    """With no rows, they add to other extents without changing them."""
    result = np.empty((3, len(columns)))
    blocks, n_rows = list(_blocks(columns)), len(columns[0]) if columns else 0
    for positions, found in in_order(lambda block: (block[0], _reduce(block[1], weights)), blocks, n_rows):
        result[:, positions] = found
    return Extents(*result)


def _blocks(columns: Sequence[np.ndarray]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Neighbours in a row-major array as one view. One by one, each would read much of the array."""
    runs: list[list[int]] = []
    expected = None
    layouts = [(column.strides, column.dtype.str, column.ctypes.data) for column in columns]
    for position in sorted(range(len(columns)), key=layouts.__getitem__):
        strides, dtype, address = layouts[position]
        if layouts[position] != expected:
            runs.append([])
        runs[-1].append(position)
        expected = strides, dtype, address + columns[position].itemsize
    for run in runs:
        first = columns[run[0]]
        shape, steps = (len(first), len(run)), (first.strides[0], first.itemsize)
        yield run, first[:, None] if len(run) == 1 else np.lib.stride_tricks.as_strided(first, shape, steps)


@np.errstate(all="ignore")  # The caller sees an infinity in the result.
def _reduce(block: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    n_rows, n_columns = block.shape
    fold = max(1, WIDTH // n_columns) if n_columns > 1 else 1  # Rows laid end to end to make a long one.
    step = fold * max(1, CHUNK // (fold * n_columns))
    low, high, total = (np.full(fold * n_columns, start) for start in (np.inf, -np.inf, 0.0))
    for start in range(0, n_rows, step):
        chunk = np.ascontiguousarray(block[start : start + step])
        width = n_columns * (1 if len(chunk) % fold else fold)
        folded = chunk.reshape(-1, width)
        np.minimum(low[:width], folded.min(axis=0), out=low[:width])
        np.maximum(high[:width], folded.max(axis=0), out=high[:width])
        if weights is not None:
            folded = (chunk * weights[start : start + step, None]).reshape(-1, width)
        total[:width] += np.einsum("ij->j", folded, dtype=np.float64)
    shape = (fold, n_columns)
    return np.array([low.reshape(shape).min(0), high.reshape(shape).max(0), total.reshape(shape).sum(0)])
