"""A Gram matrix for each pair of classes, from one read of the rows.

Each product of two of a row's entries is added to all the pairs at once, and zeros are skipped. With categories among
the columns, that takes about a tenth of the time of the Gram matrices one by one.
"""

from __future__ import annotations

import numpy as np

from logitkit.matrices.dense import Dense, SmallDense
from logitkit.matrices.source import Matrix
from logitkit.runtime.blocks import tiles
from logitkit.runtime.compiling import kernel
from logitkit.runtime.simd import add_multiple, aligned_zeros, padded
from logitkit.runtime.threads import shared_sum

PROBE_ROWS = 32
MOST_PARTS, ROWS_PER_COLUMN = 4, 100  # Of the rows, for threads. Each part has sums of its own to add up.


def cost_together(shape: tuple[int, int], values: float, n_pairs: float) -> float:
    """In the nanoseconds of `Cost`, for a matrix with so many values that are not 0."""
    (n, p), entries = shape, 1 + values / max(shape[0], 1)
    return n * (3 * p + n_pairs + entries * (entries + 1) / 2 * (3 + n_pairs / 8)) + 5 * n_pairs * p**2


def count_values(X: Matrix) -> float:
    """About how many are not 0, as most of a dense matrix's dummies are."""
    if not isinstance(X, Dense) or isinstance(X, SmallDense) or not X.cost.values:
        return X.cost.values
    probe = X.rows(slice(0, None, -(-X.shape[0] // PROBE_ROWS))).to_array()
    return X.cost.values * np.count_nonzero(probe) / probe.size


def pair_grams(X: Matrix, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of [1, X], for each pair of classes a < b in order, with the weights left[a]·right[b] + left[b]·right[a]."""
    n, width, n_pairs = X.shape[0], 1 + X.shape[1], len(left) * (len(left) - 1) // 2
    below = np.tril_indices(width)

    def of_part(part: slice) -> np.ndarray:
        sums, weights = aligned_zeros(len(below[0]), padded(n_pairs), dtype=float), np.zeros(padded(n_pairs))
        own, sides, scratch = X.rows(part), (left.T[part], right.T[part]), (np.empty(width, np.intp), np.ones(width))
        for rows in tiles(*own.shape):
            given = own.rows(rows).to_array(), *(side[rows] for side in sides)
            _add_rows(*map(np.ascontiguousarray, given), *scratch, weights, sums)
        return sums

    sums = shared_sum(of_part, tiles(n, MOST_PARTS, n + MOST_PARTS, ROWS_PER_COLUMN * width))
    places = np.empty((width, width), np.intp)
    places[below] = places.T[below] = np.arange(len(sums))
    return sums.T[:n_pairs].take(places, axis=1)


@kernel
def _add_rows(
    X: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add X (n, p) to sums (entries of a lower triangle, padded pairs). left and right are (n, classes).

    columns and entries (1 + p,) are scratch for a row's values that are not 0, and weights for its pairs'.
    """
    for i in range(len(X)):
        columns[0], count, pair = 0, 1, np.uint64(0)
        for j in range(X.shape[1]):
            columns[np.uint64(count)], entries[np.uint64(count)] = j + 1, X[i, j]
            count += X[i, j] != 0
        for a in range(left.shape[1]):
            for b in range(np.uint64(a + 1), np.uint64(left.shape[1])):
                weights[pair] = left[i, a] * right[i, b] + left[i, b] * right[i, a]
                pair += np.uint64(1)
        for a in range(count):
            line = columns[a] * (columns[a] + 1) // 2
            for b in range(a + 1):
                add_multiple(sums[np.uint64(line + columns[b])], entries[a] * entries[b], weights)
