"""Progress bars, on a terminal only."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

QUIET_SECONDS = 1.0  # Work that ends sooner shows no bar.


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a bar on standard error that disappears when they end."""
    from tqdm import tqdm

    return tqdm(items, desc=what, total=total, disable=None, leave=False, delay=QUIET_SECONDS)
