"""The Gram matrix of dense rows with few columns, and the quadratic form of each row.

BLAS is far from its full speed on so few. Here a tile of rows is centred into the cache, column by column, and both
products use only one triangle.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from logitkit.matrices.lines import Lines, add_multiples_by_logit, four_places
from logitkit.runtime.compiling import helper, kernel, pointer
from logitkit.runtime.lanes import aligned_zeros
from logitkit.runtime.simd import LEFT, MOST_LANES, RIGHT, SIDE, dot_block, zeros

MOST_COLUMNS, MOST_FOR_FORMS = 256, 120  # With more, BLAS is as quick: for a Gram matrix, and for quadratic forms.
TILE_ROWS = 31 * MOST_LANES  # Whole vectors; and not a power of two, whose columns would share cache sets.

Storage = tuple[np.ndarray, Any]  # Each column's address, and a scalar of their type.


def narrow_gram(add: Callable[..., None], storage: Any, centre: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The Gram matrix of [1, X]. `add` is the layout's kernel, which fills each tile and calls `add_gram_of_tile`."""
    width = 1 + centre.size
    upper = np.zeros((width + RIGHT, width + LEFT))  # The last blocks reach past the last column.
    add(storage, centre, np.sqrt(weight), aligned_zeros(width + LEFT, TILE_ROWS, dtype=float), upper)
    upper = upper[:width, :width]
    return np.where(np.tri(width, dtype=bool), upper.T, upper)


@helper
def add_gram_of_tile(root: np.ndarray, tile: np.ndarray, upper: np.ndarray) -> None:
    """upper += the upper triangle of tile·tileᵀ. Lines 1 to p hold root·X for m rows; root (m,) is put in line 0."""
    width, length = len(upper) - RIGHT, -(-root.size // MOST_LANES) * MOST_LANES
    for i in range(root.size):
        tile[0, i] = root[i]
    for j in range(width):
        for i in range(root.size, length):
            tile[j, i] = 0.0
    for left in range(0, width, LEFT):
        for right in range(0, min(left + LEFT, width), RIGHT):
            dots = dot_block(tile, TILE_ROWS, left, right, length)
            for b in range(RIGHT):
                for a in range(LEFT):
                    upper[right + b, left + a] += dots[b * LEFT + a]


def quadratic_form(storage: Storage, centre: np.ndarray, n_rows: int, matrix: np.ndarray) -> np.ndarray:
    """[1, row]·matrix·[1, row]ᵀ for each row and a symmetric matrix."""
    upper = np.where(np.tri(centre.size, dtype=bool), 0, 2 * matrix[1:, 1:]) + np.diag(matrix.diagonal()[1:])
    out, (tile, products) = np.full(n_rows, matrix[0, 0]), np.empty((2, centre.size, TILE_ROWS))
    _add_form(storage, centre, upper, 2 * matrix[0, 1:], np.ones(TILE_ROWS), tile, products, out)
    return out


@helper
def copy_scaled(storage: Storage, centre: np.ndarray, start: int, scale: np.ndarray, tile: np.ndarray) -> None:
    """tile[:, :m] (p, m) = the m rows from `start` on, minus centre (p,), each times its entry of scale (m,)."""
    addresses, like = storage
    for j in range(centre.size):
        x, c = pointer(addresses[j], like), centre[j]
        for i in range(scale.size):
            tile[j, i] = (x[start + i] - c) * scale[i]


@helper
def _four_lines(tile: np.ndarray, j: int) -> Lines:
    """Lines j to j + 3 of tile (p, TILE_ROWS), which is already centred."""
    places, address, stride = four_places(j, 1, len(tile)), np.intp(tile.ctypes.data), tile.strides[0]
    a, b, c, d = places[0]
    first, second = pointer(address + a * stride, 0.0), pointer(address + b * stride, 0.0)
    return (first, second, pointer(address + c * stride, 0.0), pointer(address + d * stride, 0.0)), zeros(), places


@kernel
def _add_form(
    storage: Storage,
    centre: np.ndarray,
    upper: np.ndarray,
    linear: np.ndarray,
    ones: np.ndarray,
    tile: np.ndarray,
    products: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (n,) += Σₖ xₖ·(linearₖ + Σⱼ upperₖⱼ·xⱼ) for each centred row x.

    centre, linear (p,); upper (p, p); ones (TILE_ROWS,); scratch tile, products (p, TILE_ROWS).
    """
    for start in range(0, out.size, TILE_ROWS):
        total = out[start : start + TILE_ROWS]
        copy_scaled(storage, centre, start, ones[: total.size], tile)
        for k in range(centre.size):
            for i in range(total.size):
                products[k, i] = linear[k]
        for j in range(0, centre.size, SIDE):
            add_multiples_by_logit(_four_lines(tile, j), False, upper[: j + SIDE], (0, total.size), products)
        for k in range(centre.size):
            for i in range(total.size):
                total[i] += tile[k, i] * products[k, i]
