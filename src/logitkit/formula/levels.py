"""Reading a column as categories, and offering its levels in a message."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from logitkit.errors import suggestion
from logitkit.tables.options import setting
from logitkit.tables.spellings import as_level
from logitkit.tables.table import Categories, Column, Label
from logitkit.tables.vocabulary import LevelFinder

__all__ = [
    "LevelFinder",
    "as_categories",
    "offer",
    "offer_to_merge",
    "plain",
]  # Older pickles look for `LevelFinder` here.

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
    levels, merged = np.unique(np.array(list(map(as_level, distinct.tolist())), float), return_inverse=True)
    found = np.append(merged, -1)[np.searchsorted(distinct, values)]  # NaN sorts last.
    return Categories(found, tuple(map(plain, levels.tolist())))


def offer(label: Label, levels: Iterable[Label]) -> str:
    """A sentence that offers the nearest level or lists the first few, with a space before it."""
    printed = [str(level) for level in levels]
    listed = ", ".join(f'"{level}"' for level in printed[:LEVELS_SHOWN])
    rest = f" and {len(printed) - LEVELS_SHOWN:,} more" if len(printed) > LEVELS_SHOWN else ""
    return suggestion(str(label), printed) or f" The levels are {listed}{rest}."


def offer_to_merge(label: Label, levels: Sequence[Label]) -> str:
    """As `offer`, for a label of new rows. One that may be a level's other spelling gets the option that says so."""
    if (position := LevelFinder(levels, exact=False).find(label)) is None:
        return offer(label, levels)
    return f' If it is the level "{levels[position]}", use {setting("exact_labels", False)}.'
