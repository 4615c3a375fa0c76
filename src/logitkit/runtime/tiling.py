"""Cutting rows into runs that are cheap to write out."""

from __future__ import annotations

CACHED_VALUES = 2**15  # They stay in the second-level cache.
FEWEST_ROWS = 256  # With fewer, what a run is multiplied with costs more to read than the run does.


def tiles(n_rows: int, width: int, values: int = CACHED_VALUES, fewest_rows: int = FEWEST_ROWS) -> list[slice]:
    """Runs of about this many values, at `width` to a row. There is always one."""
    step = max(values // max(width, 1), fewest_rows, 1)
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]
