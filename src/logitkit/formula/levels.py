"""Reading a column as categories, and finding a label among known levels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from logitkit.errors import suggestion
from logitkit.tables.table import Categories, Column, Label, level_key

SMALL_RANGE = 1024  # Whole numbers that span fewer values are coded by subtraction, with no sort.
LEVELS_SHOWN = 8


def plain(label: Label) -> Label:
    """A whole number as an int, so that it prints as 2 and not 2.0."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def as_categories(column: Column) -> Categories:
    """The column itself, or its distinct numbers as levels."""
    if isinstance(column, Categories):
        return column
    values = column.values
    if len(values):
        low, high = float(values.min()), float(values.max())  # NaN if any is missing, which fails the test.
        if high - low < SMALL_RANGE and low.is_integer():
            shifted = values - low
            codes = shifted.astype(np.int16)
            if np.array_equal(codes, shifted):
                return Categories(codes, tuple(range(int(low), int(high) + 1)))
    missing = column.missing()
    distinct = np.unique(values[~missing])
    found = np.where(missing, -1, np.searchsorted(distinct, values))
    return Categories(found, tuple(map(plain, distinct.tolist())))


class LevelFinder:
    """Finds a label among levels: by its printed form, or else by what it means, so "2.0" finds 2."""

    def __init__(self, levels: Sequence[Label]) -> None:
        self._levels = levels
        self._by_print = {str(level): position for position, level in enumerate(levels)}
        self._by_key: dict[object, int | None] | None = None

    def find(self, label: Label) -> int | None:
        position = self._by_print.get(str(plain(label)))
        if position is not None:
            return position
        if self._by_key is None:
            by_key: dict[object, int | None] = {}
            for index, level in enumerate(self._levels):
                key = level_key(level)
                by_key[key] = None if key in by_key else index  # "7" cannot choose between "07" and "007".
            self._by_key = by_key
        return self._by_key.get(level_key(label))


def offer(label: Label, levels: Iterable[Label]) -> str:
    """A sentence that offers the nearest level or lists the first few, with a space before it."""
    printed = [str(level) for level in levels]
    listed = ", ".join(f'"{level}"' for level in printed[:LEVELS_SHOWN])
    rest = f" and {len(printed) - LEVELS_SHOWN:,} more" if len(printed) > LEVELS_SHOWN else ""
    return suggestion(str(label), printed) or f" The levels are {listed}{rest}."
