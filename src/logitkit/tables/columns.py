"""From a column's cells to numbers or levels. Formulas and estimators both use it, for every kind of input."""

from __future__ import annotations

import datetime
from dataclasses import replace
from itertools import chain

import numpy as np

from logitkit.tables import spellings
from logitkit.tables.cells import Cells, Place, Raw, as_label, is_absent
from logitkit.tables.conventions import Conventions
from logitkit.tables.dates import all_iso, read_dates
from logitkit.tables.kinds import decide_kind, refuse_dates
from logitkit.tables.labels import Labelling, find_levels, match_levels
from logitkit.tables.missing import MissingCodes
from logitkit.tables.numerals import REALS, depends_on_mark, find_mark, read_numbers
from logitkit.tables.table import Categories, Column, Kind, Numbers, Spellings, sorted_levels
from logitkit.tables.texts import TextColumn

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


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
        levels, positions = np.unique(values, return_inverse=True)
        self.spellings = Spellings()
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
