"""Read a column's cells as numbers, under one decimal mark."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import NoReturn

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import TextColumn
from logitkit.data.cells.vocabulary import level_key
from logitkit.data.options import setting
from logitkit.data.table import Numbers

REALS = (numbers.Real, Decimal, np.bool_)


def mark_of_file(sample: Iterable[str], separator: str) -> str | None:
    """The decimal mark for columns that prove none themselves, if the rest of the file settles it."""
    votes = Counter(spellings.proven_mark(spellings.tidy(cell)) for cell in set(sample) if "." in cell or "," in cell)
    if votes["."] and (separator == "," or not votes[","]):
        return "."
    return "," if votes[","] and not votes["."] else None


def find_mark(column: TextColumn) -> str | None:
    """From the column's own cells, else from the rest of the file, or from the fit. None if no cell has one."""
    conventions, texts = column.conventions, column.written()
    votes: Counter[str] = Counter()
    doubtful = []
    for at, text in texts.items():
        if mark := spellings.proven_mark(text):
            votes[mark] += column.cells.counts[at]
        elif ("." in text or "," in text) and spellings.number(text, ".") is not None:
            doubtful.append(at)
    if votes:
        return max(".,", key=votes.__getitem__)
    if not doubtful:
        return None
    fitted = None if conventions.untyped else conventions.fitted.get(column.name)
    if mark := conventions.file_mark or (fitted.spellings.decimal if fitted else None):
        return mark
    doubtful = [
        at
        for at in doubtful
        if (conventions.doubt_points or "," in texts[at]) and spellings.unit(texts[at]) not in ("$", "£")
    ]
    if doubtful:
        _refuse_doubt(column, doubtful)
    return "."


def _refuse_doubt(column: TextColumn, doubtful: list[int]) -> NoReturn:
    point, comma = (spellings.number(spellings.tidy(column.first(doubtful)[0]), mark) for mark in ".,")
    column.refuse(
        doubtful,
        f"which could be {point:g} or {comma:g}. "
        f"Use {setting('decimal', '.')} for the first, or {setting('decimal', ',')} for the second.",
    )


def depends_on_mark(column: TextColumn, mark: str | None) -> bool:
    """Whether some cell would be ambiguous, or be read differently, without knowing the decimal mark."""
    marked = (text for text in column.written().values() if "," in text or (mark == "," and "." in text))
    return any(spellings.proven_mark(text) is None for text in marked)


def could_be_number(column: TextColumn, at: int) -> bool:
    if column.conventions.literal:
        return _value(column, at, None) is not None
    return spellings.any_number(column.texts[at]) is not None


def has_codes(column: TextColumn) -> bool:
    """Whether the column holds whole numbers, some with leading zeros."""
    texts = column.texts.values()
    whole = column.conventions.literal or not any("." in text or "," in text for text in texts)
    return whole and any(map(spellings.is_code, texts))


def is_yes_or_no(column: TextColumn) -> bool:
    """Whether every cell means yes or no. Some may be written 1 and 0."""
    return all(level_key(text) in ("0", "1") for text in column.texts.values())


def read_numbers(column: TextColumn, mark: str | None, forced: bool) -> Numbers:
    """`forced` says that the column's use calls for numbers, whatever its cells look like."""
    values = {at: _value(column, at, mark) for at in column.texts}
    if words := [at for at, value in values.items() if value is None]:
        if not forced or column.conventions.literal or not is_yes_or_no(column):
            refuse_word(column, words, forced, mark)
        values |= {at: float(level_key(column.texts[at])) for at in words}
        column.notes.append(f'Column "{column.name}" has yes and no, which were read as 1 and 0.')
    _check_signs(column, {at: text for at, text in column.written().items() if values[at]})
    by_value = [values.get(at, np.nan) for at in range(len(column.cells.values))]
    return Numbers(column.cells.spread(by_value, np.nan, np.float64))


def refuse_word(column: TextColumn, words: list[int], forced: bool, mark: str | None = None) -> NoReturn:
    cell, _ = column.first(words)
    if column.conventions.literal:
        column.refuse(words, f"where a number should be. Correct the cell. For categories, {column.for_categories}.")
    if other := spellings.proven_mark(spellings.tidy(cell)):
        column.refuse(words, f'but its decimal mark is "{mark}". Correct the cell, or use {setting("decimal", other)}.')
    instead = "" if forced else f", or {column.for_categories} for categories"
    advice = f"Correct the cell, or use {setting('na_values', cell)} if it means missing{instead}."
    column.refuse(words, f"where a number should be. {advice}")


def _value(column: TextColumn, at: int, mark: str | None) -> float | None:
    cell = column.cells.values[at]
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, REALS) else None
    if not column.conventions.literal:
        return spellings.number(column.texts[at], mark or ".")
    try:
        return float(cell)
    except ValueError:
        return None


def _check_signs(column: TextColumn, texts: dict[int, str]) -> None:
    """Beside "12%", 15 could be 15% or 1500%. An amount without its currency sign is in no doubt."""
    by_unit: dict[str, list[int]] = {}
    for at, text in texts.items():
        by_unit.setdefault(spellings.unit(text), []).append(at)
    if "%" not in by_unit:
        by_unit.pop("", None)
    if len(by_unit) > 1:
        rare, *_, common = sorted(by_unit.values(), key=len)
        other, where = column.first(common)
        column.refuse(rare, f'but "{other}" in {where}. Write them all in one unit.')
    if "%" in by_unit:
        column.notes.append(f'Column "{column.name}" holds percentages, which were read as fractions: 5% is 0.05.')
