"""From a column's cells to numbers or levels. Formulas and estimators both use it, for every kind of input."""

from __future__ import annotations

import datetime
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain
from typing import NoReturn

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import Cells, Place, Raw, TextColumn, as_label, is_absent
from logitkit.data.cells.dates import all_iso, read_dates
from logitkit.data.cells.labels import Labelling, find_levels, match_levels
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.cells.numerals import (
    REALS,
    could_be_number,
    depends_on_mark,
    find_mark,
    has_codes,
    is_yes_or_no,
    read_numbers,
    refuse_word,
)
from logitkit.data.options import Conventions
from logitkit.data.table import Categories, Column, Kind, Numbers, Spellings, sorted_levels
from logitkit.runtime.errors import Caution

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
FEW_NUMBERS = 10  # Up to here, numbers beside words can be a scale of labels: 0, 1, 2, "3+".
STRAY_SHARE = 0.05  # Words rarer than this among numbers are typos, not labels,
STRAY_ROWS = 2  # and so are this few, however short the table.
CODE_DIGITS = 3  # Values that all have the same number of digits, and at least this many, look like codes.

_DOTTED_CODE = re.compile(r"\d{3}(\.\d\d?)?")
_AMOUNT = r"[-+−]?\d[\d.,]*"
_WITH_UNIT = re.compile(
    rf"{_AMOUNT} ?(?P<unit>[^\d\s.,+\-–/:_][^\d]*[23]?)|(?P<sign>[A-Z]{{3}}|[$€£]) ?(?=.*\.){_AMOUNT}"
)


class ColumnReader:
    """Types one column. The kind and the decimal mark that it finds hold for any batches that follow.

    Levels for a fit are found from all the cells at once, so `glossary` gathers those that come in parts.
    """

    def __init__(self, name: str, kind: Kind | None, conventions: Conventions) -> None:
        self.name, self.kind, self.mark = name, kind, conventions.options.decimal
        self.spellings = Spellings()  # Of the last cells that were read.
        self._asked, self._conventions = kind, conventions
        self._missing = MissingCodes(conventions.options, name)
        self._vocabulary = conventions.fitted.get(name)
        if self._vocabulary and self._vocabulary.exact != conventions.options.exact_labels:
            self._vocabulary = replace(self._vocabulary, exact=conventions.options.exact_labels)

    def read(self, raw: Raw, place: Place, notes: list[str]) -> Column:
        if isinstance(raw, Numbers):
            self.kind = "numbers"
            return self._missing.removed_from(raw)
        if self.kind == "text":
            untouched = {at: as_label(cell) for at, cell in enumerate(raw.values) if not is_absent(cell)}
            return _categories(raw, Labelling(untouched, list(dict.fromkeys(untouched.values()))))
        if self.kind == "categories" and (ids := self._whole_numbers(raw)) is not None:
            return ids
        column = self._with_texts(TextColumn(self.name, raw, {}, self._conventions, place, notes))
        if self.kind == "dates":
            days, day_first = read_dates(dates := column.among_numbers(), self.spellings.day_first)
            self.spellings = Spellings(day_first=day_first, iso_dates=self.spellings.iso_dates and all_iso(dates))
            return days
        self.kind = self.kind or decide_kind(column)
        return self._numbers(column.among_numbers()) if self.kind == "numbers" else self._levels(column)

    def _whole_numbers(self, cells: Cells) -> Categories | None:
        """Typed ids have no spellings, so a million of them need not be read one by one."""
        vocabulary, conventions = self._vocabulary, self._conventions
        types = set(map(type, chain(cells.values, vocabulary.levels if vocabulary else ())))
        if types != {int} or cells.declared_order or conventions.literal or conventions.options.na_values:
            return None
        if (values := np.array(cells.values)).dtype.kind != "i":
            return None
        self.spellings = Spellings()
        if (values[:-1] < values[1:]).all():
            return Categories(cells.codes.astype(np.int32, copy=False), tuple(cells.values))
        levels, positions = np.unique(values, return_inverse=True)
        return Categories(np.append(positions, -1).astype(np.int32).take(cells.codes), tuple(levels.tolist()))

    def _with_texts(self, column: TextColumn) -> TextColumn:
        cells, texts = column.cells, {}
        for at, cell in enumerate(cells.values):
            if not isinstance(cell, str):
                if is_absent(cell):
                    continue
                if not cells.categorical:
                    self._check_type(column, at)
            if self._conventions.literal:
                texts[at] = str(cell)
            elif (text := spellings.tidy(str(cell))) not in self._missing and (text or self._is_fitted(cell)):
                texts[at] = text
        return replace(column, texts=texts)

    def _check_type(self, column: TextColumn, at: int) -> None:
        cell = column.cells.values[at]
        if isinstance(cell, _TIMES) or type(cell).__name__ == "Period":
            if self.kind not in ("categories", "dates"):
                refuse_dates(column, [at])
        elif not isinstance(cell, REALS) and type(cell).__name__ not in ("Interval", "UUID"):
            column.refuse([at], "which is neither a number nor a label. Convert it first.")

    def _is_fitted(self, blank: str) -> bool:
        """Whether this blank text was fitted as a level, which an estimator allows."""
        return self._vocabulary is not None and blank in self._vocabulary.levels

    def _numbers(self, column: TextColumn) -> Numbers:
        if not self._conventions.literal:
            self.mark = self.mark or find_mark(column)
            self.spellings = Spellings(decimal=self.mark if depends_on_mark(column, self.mark) else None)
        return self._missing.removed_from(read_numbers(column, self.mark, forced=self._asked is not None))

    def _levels(self, column: TextColumn) -> Categories:
        if self._vocabulary and self._vocabulary.levels:
            return _categories(column.cells, match_levels(column, self._vocabulary))
        labelling = find_levels(column, numeric=self._asked is not None)
        meanings = {c: labelling.labels.get(at) for at, c in enumerate(column.cells.values) if isinstance(c, str)}
        respelt = {cell: label for cell, label in meanings.items() if cell and (label is None or cell != str(label))}
        merged = bool(respelt) and len(set(labelling.labels.values())) < len(labelling.labels)
        self.spellings = Spellings(dict(sorted(respelt.items())), numerals=labelling.numerals, merged=merged)
        return _categories(column.cells, labelling)


def _categories(cells: Cells, labelling: Labelling) -> Categories:
    labels, order = labelling.labels, labelling.order
    levels = sorted_levels(set(labels.values())) if order is None else order
    code_of = {level: code for code, level in enumerate(levels)}
    codes = [code_of[labels[at]] if at in labels else -1 for at in range(len(cells.values))]
    return Categories(cells.spread(codes, -1, np.int32), tuple(levels), order is not None, cells.ranking)


def decide_kind(column: TextColumn) -> Kind:
    """Whether a column holds numbers or labels, from every cell and how many rows hold each."""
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
    if column.name in conventions.computed or not column.texts or len(column.written()) < len(column.texts):
        return "numbers"
    if not conventions.untyped:
        return _kind_of_numerals(column)
    if are_dotted_codes(column.texts.values()):
        _refuse_codes(column)
    return "numbers"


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
        _refuse_codes(column)
    column.notes.append(
        f'Column "{column.name}" holds numbers as text, and was read as numbers. '
        f"For categories, {column.for_categories}."
    )
    return "numbers"


def _refuse_codes(column: TextColumn) -> NoReturn:
    column.refuse(column.texts, f"and other numbers as text that could be codes. {column.for_either}")


def are_dotted_codes(texts: Collection[str]) -> bool:
    """People also type 2.5 beside 2.50, so in a file it takes the shape of a diagnosis to raise a doubt."""
    return all(map(_DOTTED_CODE.fullmatch, texts)) and _differ_by_zeros(texts)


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
    # A formula reads "1,234" and "12%" as numbers, and an estimator does not.
    formatted = (spellings.any_number(spellings.tidy(texts[at])) is not None for at in words)
    if literal and len(words) > FEW_NUMBERS and all(formatted):
        column.refuse(words, f"and other numbers written with signs or separators. {column.for_either}")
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
