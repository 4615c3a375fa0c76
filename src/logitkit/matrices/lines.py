"""The two inner loops of every dense product, on four lines at a time. A line is a row or a column.

The `_by_logit` versions handle two logits at once, which halves the loads for each multiplication. In the shapes
below, the matrix has `count` lines of `length` entries, and there are k logits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.runtime.compiling import helper
from logitkit.runtime.prefetching import prefetch_lines
from logitkit.runtime.simd import SIDE, across, add_by_position, along, line_sums, read, zeros

AHEAD = 384  # Entries to prefetch ahead, which keeps memory busy while the arithmetic runs.

Places = tuple[tuple[int, int, int, int], int]  # Four lines' positions, and how many of them exist.
# Four pointers; the centre, as a vector along them (for rows) or a patch across them; and their places.
Lines = tuple[Any, Any, Places]
Span = tuple[int, int]  # The start and stop of a range along the lines.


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
def _in_fours(span: Span) -> tuple[int, int, int]:
    """Where the whole patches start and end, and how many positions are left."""
    start, stop = span
    rest = (stop - start) % SIDE
    return start, stop - rest, rest


@helper
def add_dots(lines: Lines, squared: bool, u: np.ndarray, span: Span, out: np.ndarray) -> None:
    """out[l] += line l · u, for each of the four lines l. u (length,), out (count,)."""
    (start, whole, rest), a = _in_fours(span), zeros()
    for j in range(start, whole, SIDE):
        prefetch_lines(lines[0], j + AHEAD)
        a = a + _centred(lines, squared, j, SIDE) * along(u, j, SIDE)
    if rest:
        a = a + _centred(lines, squared, whole, rest) * along(u, whole, rest)
    _add_by_line(out, lines[2], a)


@helper
def add_multiples(lines: Lines, squared: bool, factors: np.ndarray, span: Span, out: np.ndarray) -> None:
    """out += Σₗ factors[l] · line l, over the four lines. factors (count,), out (length,)."""
    (start, whole, rest), a = _in_fours(span), _by_line(factors, lines[2])
    for j in range(start, whole, SIDE):
        add_by_position(out, j, SIDE, _centred(lines, squared, j, SIDE), a)
    if rest:
        add_by_position(out, whole, rest, _centred(lines, squared, whole, rest), a)


@helper
def add_dots_by_logit(lines: Lines, squared: bool, vectors: np.ndarray, span: Span, out: np.ndarray) -> None:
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
def add_multiples_by_logit(lines: Lines, squared: bool, factors: np.ndarray, span: Span, out: np.ndarray) -> None:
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
