"""The Gram matrix and the quadratic form of each row, for a column-major matrix with few columns.

BLAS is far from its full speed on so few. Here a tile of rows is centred into the cache, and both
products use only one triangle.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.matrices.lines import Lines, add_dots_by_logit, add_multiples_by_logit, four_places
from logitkit.runtime.compiling import helper, kernel, pointer
from logitkit.runtime.simd import SIDE, zeros

MOST_COLUMNS = 120  # With more, BLAS makes a Gram matrix as quickly.
TILE_ROWS = 248  # Not a power of two, whose columns would compete for the same cache sets.

Storage = tuple[np.ndarray, Any]  # Each column's address, and a scalar of their type.


def gram(storage: Storage, centre: np.ndarray, weight: np.ndarray) -> np.ndarray:
    lower = np.zeros(2 * centre.shape)
    _add_gram(storage, centre, np.sqrt(weight), np.empty((centre.size, TILE_ROWS)), lower)
    return np.where(np.tri(centre.size, dtype=bool), lower, lower.T)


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
def _add_gram(storage: Storage, centre: np.ndarray, root: np.ndarray, tile: np.ndarray, lower: np.ndarray) -> None:
    """lower (p, p) += the lower triangle of Xᵀ·diag(root²)·X. centre (p,), root (n,); scratch tile (p, TILE_ROWS)."""
    for start in range(0, root.size, TILE_ROWS):
        scale = root[start : start + TILE_ROWS]
        copy_scaled(storage, centre, start, scale, tile)
        for j in range(0, centre.size, SIDE):
            add_dots_by_logit(_four_lines(tile, j), False, tile[j:], (0, scale.size), lower[j:])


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
