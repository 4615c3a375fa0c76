"""The largest entry in each row of a matrix that is too large to write out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def monotone_argmax(entries: Callable[[np.ndarray, np.ndarray], np.ndarray], n_rows: int, width: int) -> np.ndarray:
    """Each row's first largest entry, where its column never moves left from one row to the next.

    `entries(rows, columns)` gives those at pairs of positions. The answers for two rows bound those between them, so
    each round settles the rows halfway between the settled ones, and reads at most `n_rows + width` entries.
    """
    best = np.zeros(n_rows + 2, np.intp)  # With a row before the first and one after the last, as bounds.
    best[-1] = width - 1
    for power in reversed(range(n_rows.bit_length())):
        gap = 2**power
        rows = np.arange(gap, n_rows + 1, 2 * gap)
        low, high = best[rows - gap], best[np.minimum(rows + gap, n_rows + 1)]
        counts = high - low + 1
        starts, owner = counts.cumsum() - counts, np.repeat(np.arange(len(rows)), counts)
        columns = low[owner] + np.arange(len(owner)) - starts[owner]
        values = entries(rows[owner] - 1, columns)
        is_largest = values == np.maximum.reduceat(values, starts)[owner]
        best[rows] = np.minimum.reduceat(np.where(is_largest, columns, width), starts)
    return best[1:-1]
