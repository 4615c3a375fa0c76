"""The two inner loops of every dense product, on four lines at a time. A line is a row or a column.

`centre` is a vector along the lines (for rows) or a patch across them (for columns). The lines meet the
vectors of two logits at once, which halves the loads for each multiplication.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.runtime.compiling import helper
from logitkit.runtime.patches import SIDE, across, add_by_position, along, line_sums, read, zeros

Places = tuple[tuple[int, int, int, int], int]  # Four lines' positions, and how many of them exist.


@helper
def four_places(first: int, step: int, end: int) -> Places:
    """Past the end the first line stands in and counts for nothing, so that no loop needs a remainder."""
    b, c, d = first + step, first + 2 * step, first + 3 * step
    count = 1 + (b < end) + (c < end) + (d < end)
    return (first, b if b < end else first, c if c < end else first, d if d < end else first), count


@helper
def _by_line(vector: np.ndarray, places: Places) -> Any:
    (a, b, c, d), count = places
    return across(
        vector[a],
        vector[b] if count > 1 else 0.0,
        vector[c] if count > 2 else 0.0,
        vector[d] if count > 3 else 0.0,
    )


@helper
def _add_by_line(vector: np.ndarray, places: Places, patch: Any) -> None:
    (a, b, c, d), count = places
    sums = line_sums(patch)
    vector[a] += sums[0]
    vector[b] += sums[1] if count > 1 else 0.0
    vector[c] += sums[2] if count > 2 else 0.0
    vector[d] += sums[3] if count > 3 else 0.0


@helper
def _centred(lines: Any, centre: Any, squared: bool, at: int, count: int) -> Any:
    x = read(lines, at, count) - along(centre, at, count)
    return x * x if squared else x


@helper
def add_dots(
    lines: Any,
    centre: Any,
    squared: bool,
    vectors: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    places: Places,
) -> None:
    """out[k, place of l] += line l · vectors[k], over the positions from start to stop."""
    rest = (stop - start) % SIDE
    whole = stop - rest
    paired = 0 if squared else len(vectors) // 2 * 2
    for k in range(0, paired, 2):
        u, v, a, b = vectors[k], vectors[k + 1], zeros(), zeros()
        for j in range(start, whole, SIDE):
            x = _centred(lines, centre, False, j, SIDE)
            a, b = a + x * along(u, j, SIDE), b + x * along(v, j, SIDE)
        if rest:
            x = _centred(lines, centre, False, whole, rest)
            a, b = a + x * along(u, whole, rest), b + x * along(v, whole, rest)
        _add_by_line(out[k], places, a)
        _add_by_line(out[k + 1], places, b)
    for k in range(paired, len(vectors)):
        u, a = vectors[k], zeros()
        for j in range(start, whole, SIDE):
            a = a + _centred(lines, centre, squared, j, SIDE) * along(u, j, SIDE)
        if rest:
            a = a + _centred(lines, centre, squared, whole, rest) * along(u, whole, rest)
        _add_by_line(out[k], places, a)


@helper
def add_multiples(
    lines: Any,
    centre: Any,
    squared: bool,
    factors: np.ndarray,
    places: Places,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """out[k] += Σₗ factors[k, place of l] · line l, over the positions from start to stop."""
    rest = (stop - start) % SIDE
    whole = stop - rest
    paired = 0 if squared else len(factors) // 2 * 2
    for k in range(0, paired, 2):
        u, v, a, b = out[k], out[k + 1], _by_line(factors[k], places), _by_line(factors[k + 1], places)
        for j in range(start, whole, SIDE):
            x = _centred(lines, centre, False, j, SIDE)
            add_by_position(u, j, SIDE, x, a)
            add_by_position(v, j, SIDE, x, b)
        if rest:
            x = _centred(lines, centre, False, whole, rest)
            add_by_position(u, whole, rest, x, a)
            add_by_position(v, whole, rest, x, b)
    for k in range(paired, len(factors)):
        u, a = out[k], _by_line(factors[k], places)
        for j in range(start, whole, SIDE):
            add_by_position(u, j, SIDE, _centred(lines, centre, squared, j, SIDE), a)
        if rest:
            add_by_position(u, whole, rest, _centred(lines, centre, squared, whole, rest), a)
