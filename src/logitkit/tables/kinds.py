"""Whether a column holds numbers or labels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NoReturn

from logitkit.errors import Caution
from logitkit.tables import spellings
from logitkit.tables.numerals import could_be_number, has_codes, is_yes_or_no, refuse_word
from logitkit.tables.table import Kind
from logitkit.tables.texts import TextColumn

FEW_NUMBERS = 10  # Up to here, numbers beside words can be a scale of labels: 0, 1, 2, "3+".
STRAY_SHARE = 0.05  # Words rarer than this among numbers are typos, not labels,
STRAY_ROWS = 2  # and so are this few, however short the table.
CODE_DIGITS = 3  # Values that all have the same number of digits, and at least this many, look like codes.

_AMOUNT = r"[-+−]?\d[\d.,]*"
_WITH_UNIT = re.compile(
    rf"{_AMOUNT} ?(?P<unit>[^\d\s.,+\-–/:_][^\d]*[23]?)|(?P<sign>[A-Z]{{3}}|[$€£]) ?(?=.*\.){_AMOUNT}"
)


def decide_kind(column: TextColumn) -> Kind:
    """From every cell of the column, and how many rows hold each."""
    cells, conventions = column.cells, column.conventions
    if cells.categorical or not (column.texts or conventions.untyped or conventions.literal):
        return "categories"
    if column.all_booleans():
        return "numbers" if conventions.literal else "categories"
    column = column.among_numbers()
    if words := [at for at in column.texts if not could_be_number(column, at)]:
        _check_words(column, words)
        return "categories"
    if column.name in conventions.options.amounts:
        return "numbers"
    if has_codes(column):
        column.notes.append(f'Column "{column.name}" has leading zeros, so it was read as codes, not numbers.')
        return "categories"
    if conventions.untyped or column.name in conventions.computed:
        return "numbers"
    if not column.texts or len(column.written()) < len(column.texts):
        return "numbers"
    return _kind_of_numerals(column)


def refuse_dates(column: TextColumn, dates: Iterable[int]) -> NoReturn:
    example = "days since a start" if column.conventions.literal else f'days({column.name}, "2024-01-01")'
    advice = f"Turn it into a number, such as {example}, leave it out, or {column.for_categories}."
    column.refuse(dates, f"which is a date or a time. {advice}")


def _kind_of_numerals(column: TextColumn) -> Kind:
    """For a frame's column that is typed as text but holds only numbers."""
    texts = column.texts.values()
    digits, lengths = all(text.isdigit() for text in texts), set(map(len, texts))
    few = digits and len(texts) <= FEW_NUMBERS
    if few and not column.conventions.literal:
        column.notes.append(f'Column "{column.name}" holds digits as text, so it was read as categories.')
        return "categories"
    counts = set(texts) > {"0", "1", "2"}
    one_width = digits and len(lengths) == 1 and min(lengths) >= CODE_DIGITS
    if (len(texts) > 2 and not counts and (few or one_width)) or _differ_by_zeros(texts):
        advice = f"For amounts, {column.for_amounts}. For categories, {column.for_categories}."
        column.refuse(column.texts, f"and other numbers as text that could be codes. {advice}")
    column.notes.append(
        f'Column "{column.name}" holds numbers as text, and was read as numbers. '
        f"For categories, {column.for_categories}."
    )
    return "numbers"


def _differ_by_zeros(texts: Collection[str]) -> bool:
    """Whether some are alike but for trailing zeros, as the diagnoses 250.1 and 250.10 are."""
    padded = {text[:-1] for text in texts if text.endswith("0") and "." in text}
    return not padded.isdisjoint(texts)


def _check_words(column: TextColumn, words: list[int]) -> None:
    """Refuse what would make poor categories: dates, measurements, and numbers with a few typos among them."""
    texts, literal = column.texts, column.conventions.literal
    dates = [at for at in words if spellings.is_date(texts[at])]
    if literal:
        dated = len(dates) == len(words)
    else:
        dated = len(dates) > FEW_NUMBERS or (bool(dates) and 2 * column.n_rows(dates) >= column.n_rows(texts))
    if dated:
        refuse_dates(column, dates)
    if len(words) > FEW_NUMBERS and literal and all(_is_formatted_number(texts[at]) for at in words):
        advice = f"For amounts, {column.for_amounts}. For categories, {column.for_categories}."
        column.refuse(words, f"and other numbers written with signs or separators. {advice}")
    _check_units(column, words)
    n_numbers = len(texts) - len(words)
    if not n_numbers or (not literal and is_yes_or_no(column)):
        return
    rows, word_rows = column.n_rows(texts), column.n_rows(words)
    mostly_numbers = 2 * word_rows <= rows
    if literal:
        typos = word_rows <= STRAY_SHARE * rows or n_numbers > max(len(words), FEW_NUMBERS)
    else:
        many_numbers = n_numbers > FEW_NUMBERS and (mostly_numbers or n_numbers > len(words))
        typos = many_numbers or (mostly_numbers and word_rows <= max(STRAY_ROWS, STRAY_SHARE * rows))
    if typos:
        refuse_word(column, words, forced=False)
    if mostly_numbers or n_numbers > len(words):
        column.notes.append(
            f'Column "{column.name}" was read as categories, because it has text among its numbers, first in '
            f"{column.first(words)[1]}. If that means missing, list it in na_values (--na-values)."
        )


def _is_formatted_number(text: str) -> bool:
    """Such as "1,234" or "12%", which a formula reads as a number and an estimator does not."""
    return any(spellings.number(spellings.tidy(text), mark) is not None for mark in ".,")


def _check_units(column: TextColumn, words: list[int]) -> None:
    """A few doses such as "10 mg" are labels. Many lengths such as "10.3 mm" are meant as numbers."""
    if len(words) <= FEW_NUMBERS:
        return
    by_unit = defaultdict(list)
    for at in words:
        if column.texts[at][0] in "0123456789+-−$€£" or column.texts[at][-1].isdigit():
            found = _WITH_UNIT.fullmatch(column.texts[at])
            by_unit[found and (found["unit"] or found["sign"])].append(at)
    by_unit.pop(None, None)
    unit = max(sorted(by_unit, key=str), key=lambda unit: len(by_unit[unit]), default=None)
    measured = by_unit[unit]
    if len(measured) <= FEW_NUMBERS or 2 * len(measured) < len(column.texts):
        return
    advice = f"out of the cells to fit them as numbers. For categories, {column.for_categories}."
    fractions = any(re.search(r"\d[.,]\d", column.texts[at]) for at in measured)
    if fractions or 2 * len(measured) > column.n_rows(measured):
        column.refuse(measured, f'a number with a unit. Take "{unit}" {advice}')
    said = f'Column "{column.name}" holds whole numbers with a unit, and each became a level of its own.'
    column.notes.append(Caution(f"{said} Take the unit {advice}"))
