"""Cutting rows into tiles that are small enough to copy into the cache."""

from __future__ import annotations

CACHED_VALUES = 2**15  # They stay in the second-level cache.
FEWEST_ROWS = 256  # With fewer, reading the product's other operand costs more than reading the tile.


def tiles(n_rows: int, width: int, values: int = CACHED_VALUES, fewest_rows: int = FEWEST_ROWS) -> list[slice]:
    """Slices of rows that hold about this many values, at `width` to a row. There is at least one."""
    step = max(values // max(width, 1), fewest_rows, 1)
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]
