"""Working through rows a block at a time: cutting them, adding up the results, and showing progress."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

CACHED_VALUES = 2**15  # They stay in the second-level cache.
WRITTEN_VALUES = 2**17  # Of a matrix, copied out at a time for BLAS or a kernel to read.
FEWEST_ROWS = 256  # With fewer, reading the product's other operand costs more than reading the tile.
FREED_BYTES = 2**23  # Twice this holds all the temporaries of a fit to some tens of thousands of rows.
QUIET_SECONDS = 1.0  # Work that ends sooner shows no bar.


def tiles(n_rows: int, width: int, values: int = CACHED_VALUES, fewest_rows: int = FEWEST_ROWS) -> list[slice]:
    """Slices of rows that hold about this many values, at `width` to a row. There is at least one."""
    step = max(values // max(width, 1), fewest_rows, 1)
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]


def add(left: T, right: T) -> T:
    """Add two results: tuples field by field, None as nothing, the rest with `+` (so lists join)."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        build: Any = getattr(left, "_make", tuple)
        return build(map(add, left, right))  # type: ignore[call-overload]
    return left + right  # type: ignore[operator]


@cache
def keep_freed_pages() -> None:
    """glibc hands freed memory back to the system, but for twice the largest block that it has yet seen freed.

    In a young process that is little, and a small fit spends a tenth of its time getting the same pages again.
    """
    bytes(FREED_BYTES)


@cache
def say_once(message: str) -> None:
    """On standard error, if that is a terminal."""
    with suppress(AttributeError, OSError, ValueError):  # It may be None, or closed.
        if sys.stderr.isatty():
            print(message, file=sys.stderr, flush=True)


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar on standard error, if that is a terminal, that disappears when they end."""
    from tqdm import tqdm

    return tqdm(items, desc=what, total=total, disable=None, leave=False, delay=QUIET_SECONDS)
