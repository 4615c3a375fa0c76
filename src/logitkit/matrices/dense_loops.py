"""The inner loops that both dense layouts share: products, the Gram matrix of few columns, and quadratic forms.

A product takes four lines at a time, a line being a row or a column. The `_by_logit` versions handle two logits at
once, which halves the loads for each multiplication. In their shapes, the matrix has `count` lines of `length`
entries, and there are k logits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from logitkit.runtime.compiling import helper, kernel, pointer
from logitkit.runtime.prefetching import prefetch_lines
from logitkit.runtime.simd import (
    HAS_WIDE_REGISTERS,
    LEFT,
    MOST_LANES,
    RIGHT,
    SIDE,
    across,
    add_by_position,
    aligned_zeros,
    along,
    dot_block,
    line_sums,
    read,
    zeros,
)

ENTRIES_AHEAD = 384  # Entries to prefetch ahead, which keeps memory busy while the arithmetic runs.

Places = tuple[tuple[int, int, int, int], int]  # Four lines' positions, and how many of them exist.
# Four pointers; the centre, as a vector along them (for rows) or a patch across them; and their places.
Lines = tuple[Any, Any, Places]
LineSpan = tuple[int, int]  # The start and stop of a range along the lines.
# With more columns BLAS is as quick: for a Gram matrix, which gains far more from wide registers, and for a form.
MOST_COLUMNS = 256 if HAS_WIDE_REGISTERS else 12
MOST_FOR_FORMS = 120
TILE_ROWS = 31 * MOST_LANES  # Whole vectors; and not a power of two, whose columns would share cache sets.

Storage = tuple[np.ndarray, Any]  # Each column's address, and a scalar of their type.


@helper
def four_places(first: int, step: int, end: int) -> Places:
    """Four line numbers, `step` apart. Those past `end` repeat the first and count as 0, so no remainder is needed."""
    b, c, d = first + step, first + 2 * step, first + 3 * step
    count = 1 + (b < end) + (c < end) + (d < end)
    return (first, b if b < end else first, c if c < end else first, d if d < end else first), count


@helper
def _by_line(vector: np.ndarray, places: Places) -> Any:
    """A patch whose lines are filled with their entries of vector (count,)."""
    (a, b, c, d), count = places
    return across(
        vector[a], vector[b] if count > 1 else 0.0, vector[c] if count > 2 else 0.0, vector[d] if count > 3 else 0.0
    )


@helper
def _add_by_line(vector: np.ndarray, places: Places, patch: Any) -> None:
    """Add the sum of each line of the patch to that line's entry of vector (count,)."""
    (a, b, c, d), count = places
    sums = line_sums(patch)
    vector[a] += sums[0]
    vector[b] += sums[1] if count > 1 else 0.0
    vector[c] += sums[2] if count > 2 else 0.0
    vector[d] += sums[3] if count > 3 else 0.0


@helper
def _centred(lines: Lines, squared: bool, at: int, count: int) -> Any:
    x = read(lines[0], at, count) - along(lines[1], at, count)
    return x * x if squared else x


@helper
def _in_fours(span: LineSpan) -> tuple[int, int, int]:
    """Where the whole patches start and end, and how many positions are left."""
    start, stop = span
    rest = (stop - start) % SIDE
    return start, stop - rest, rest


@helper
def add_dots(lines: Lines, squared: bool, u: np.ndarray, span: LineSpan, out: np.ndarray) -> None:
    """out[l] += line l · u, for each of the four lines l. u (length,), out (count,)."""
    (start, whole, rest), a = _in_fours(span), zeros()
    for j in range(start, whole, SIDE):
        prefetch_lines(lines[0], j + ENTRIES_AHEAD)
        a = a + _centred(lines, squared, j, SIDE) * along(u, j, SIDE)
    if rest:
        a = a + _centred(lines, squared, whole, rest) * along(u, whole, rest)
    _add_by_line(out, lines[2], a)


@helper
def add_multiples(lines: Lines, squared: bool, factors: np.ndarray, span: LineSpan, out: np.ndarray) -> None:
    """out += Σₗ factors[l] · line l, over the four lines. factors (count,), out (length,)."""
    (start, whole, rest), a = _in_fours(span), _by_line(factors, lines[2])
    for j in range(start, whole, SIDE):
        add_by_position(out, j, SIDE, _centred(lines, squared, j, SIDE), a)
    if rest:
        add_by_position(out, whole, rest, _centred(lines, squared, whole, rest), a)


@helper
def add_dots_by_logit(lines: Lines, squared: bool, vectors: np.ndarray, span: LineSpan, out: np.ndarray) -> None:
    """`add_dots` for each logit: vectors (k, length), out (k, count)."""
    (start, whole, rest), paired = _in_fours(span), 0 if squared else len(vectors) // 2 * 2
    for k in range(0, paired, 2):
        u, v, a, b = vectors[k], vectors[k + 1], zeros(), zeros()
        for j in range(start, whole, SIDE):
            x = _centred(lines, False, j, SIDE)
            a, b = a + x * along(u, j, SIDE), b + x * along(v, j, SIDE)
        if rest:
            x = _centred(lines, False, whole, rest)
            a, b = a + x * along(u, whole, rest), b + x * along(v, whole, rest)
        _add_by_line(out[k], lines[2], a)
        _add_by_line(out[k + 1], lines[2], b)
    for k in range(paired, len(vectors)):
        add_dots(lines, squared, vectors[k], span, out[k])


@helper
def add_multiples_by_logit(lines: Lines, squared: bool, factors: np.ndarray, span: LineSpan, out: np.ndarray) -> None:
    """`add_multiples` for each logit: factors (k, count), out (k, length)."""
    (start, whole, rest), paired = _in_fours(span), 0 if squared else len(factors) // 2 * 2
    for k in range(0, paired, 2):
        u, v, a, b = out[k], out[k + 1], _by_line(factors[k], lines[2]), _by_line(factors[k + 1], lines[2])
        for j in range(start, whole, SIDE):
            x = _centred(lines, False, j, SIDE)
            add_by_position(u, j, SIDE, x, a)
            add_by_position(v, j, SIDE, x, b)
        if rest:
            x = _centred(lines, False, whole, rest)
            add_by_position(u, whole, rest, x, a)
            add_by_position(v, whole, rest, x, b)
    for k in range(paired, len(factors)):
        add_multiples(lines, squared, factors[k], span, out[k])


# BLAS is far from its full speed on few columns. So a tile of rows is centred into the cache, column by column, and
# the Gram matrix and the quadratic forms use only one triangle.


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
