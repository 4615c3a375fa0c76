"""Decide whether a column holds numbers or labels, and hold later batches to that decision."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from logitkit.errors import InputError
from logitkit.tables import spellings
from logitkit.tables.cells import Cells, Place, as_label, is_absent
from logitkit.tables.labels import LabelMerger, booleans, categories
from logitkit.tables.numerals import NumberParser
from logitkit.tables.source import ReadOptions, setting
from logitkit.tables.table import Categories, Column, Kind, Numbers, level_key

FEW_NUMBERS = 10  # Up to here, numbers beside words can be a scale of labels: 0, 1, 2, "3+".
STRAY_SHARE = 0.05  # Words rarer than this among numbers are slips, not labels,
STRAY_ROWS = 2  # and so are this few, however short the table.
_REALS = (numbers.Real, Decimal, np.bool_)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)

Raw = Numbers | Cells
Texts = dict[int, str]  # The tidied text of each value of a `Cells` that is not missing, by its position.


@dataclass(frozen=True)
class Conventions:
    """What is known about the input as a whole."""

    options: ReadOptions
    untyped: bool = False  # Every cell is text, as in a CSV file. A frame's types are believed.
    file_mark: str | None = None
    doubt_points: bool = False


class ColumnReader:
    def __init__(self, name: str, kind: Kind | None, conventions: Conventions) -> None:
        options = conventions.options
        self.name, self.forced, self.kind = name, kind, kind
        self.untyped, self.exact = conventions.untyped, options.exact_labels
        self.na_keys = {level_key(text) for text in options.na_values}
        self.parser = NumberParser(name, options.decimal, conventions.file_mark, conventions.doubt_points)
        self.merger = LabelMerger(name, options.exact_labels, parse_booleans=conventions.untyped)
        self.numeric_levels: bool | None = None if kind == "categories" else False

    def read(self, raw: Raw, place: Place, notes: list[str]) -> Column:
        if isinstance(raw, Numbers):
            self.kind = "numbers"
            return self._without_sentinels(raw)
        if self.kind == "text":
            untouched = {at: as_label(cell) for at, cell in enumerate(raw.values) if not is_absent(cell)}
            return categories(raw, untouched, list(dict.fromkeys(untouched.values())))
        texts = self._texts(raw, place)
        if self.kind != "numbers":
            if raw.declared_order:
                self.kind = "categories"
                return self.merger.keep_declared(raw, texts, notes)
            if texts and all(isinstance(raw.values[at], bool | np.bool_) for at in texts):
                self.kind = "categories"
                return booleans(raw, {at: bool(raw.values[at]) for at in texts})
        self.kind = self.kind or self._decide(raw, texts, place, notes)
        if self.kind == "numbers":
            return self._without_sentinels(self._numbers(raw, texts, place, notes))
        return self._labels(raw, texts, place, notes)

    def _texts(self, cells: Cells, place: Place) -> Texts:
        texts = {}
        for at, cell in enumerate(cells.values):
            if not isinstance(cell, str):
                if is_absent(cell):
                    continue
                if self.kind != "categories" and not cells.categorical and isinstance(cell, _TIMES):
                    self._refuse_dates(cells, [at], place)
                if not cells.categorical and not isinstance(cell, (numbers.Number, np.bool_, *_TIMES)):
                    self._refuse(cells, [at], place, "which is neither a number nor a label. Convert it first.")
            text = spellings.tidy(str(cell))
            if text and not (self.na_keys and level_key(text) in self.na_keys):
                texts[at] = text
        return texts

    def _decide(self, cells: Cells, texts: Texts, place: Place, notes: list[str]) -> Kind:
        if cells.categorical or not (texts or self.untyped):
            return "categories"
        texts = _present_among_numbers(texts)
        numeric = {at: text for at, text in texts.items() if _could_be_number(text)}
        words = [at for at in texts if at not in numeric]
        if words:
            self._check_words(cells, texts, words, place, notes)
            return "categories"
        if any(map(spellings.is_code, texts.values())) and not _has_fractions(texts):
            notes.append(f'Column "{self.name}" has leading zeros, so it was read as codes, not numbers.')
            return "categories"
        if self.untyped or not texts or not all(isinstance(cells.values[at], str) for at in texts):
            return "numbers"
        if len(texts) <= FEW_NUMBERS and all(text.isdigit() for text in texts.values()):
            notes.append(f'Column "{self.name}" holds digits as text, so it was read as categories.')
            return "categories"
        notes.append(
            f'Column "{self.name}" holds numbers as text, and was read as numbers. '
            f"For categories, write C({self.name})."
        )
        return "numbers"

    def _check_words(self, cells: Cells, texts: Texts, words: list[int], place: Place, notes: list[str]) -> None:
        """Refuse what would make poor categories: dates, and numbers with a few slips among them."""
        dates = [at for at in words if spellings.is_date(texts[at])]
        n_numbers = len(texts) - len(words)
        if not dates and not n_numbers:
            return
        rows, word_rows = (sum(cells.counts[at] for at in some) for some in (texts, words))
        if 2 * sum(cells.counts[at] for at in dates) >= rows or len(dates) > FEW_NUMBERS:
            self._refuse_dates(cells, dates, place)
        if {"0", "1"} >= {level_key(text) for text in texts.values()}:
            return  # Yes and no, some of them written 1 and 0.
        mostly_numbers = 2 * word_rows <= rows
        many_numbers = n_numbers > FEW_NUMBERS and (mostly_numbers or n_numbers > len(words))
        if many_numbers or (mostly_numbers and word_rows <= max(STRAY_ROWS, STRAY_SHARE * rows)):
            self._refuse_word(cells, words, place)
        if mostly_numbers or n_numbers > len(words):
            cell, where = cells.first(words, place)
            notes.append(
                f'Column "{self.name}" was read as categories, because it has "{cell}" in {where} '
                f"among its numbers. If that means missing, use {setting('na_values', cell)}."
            )

    def _numbers(self, cells: Cells, texts: Texts, place: Place, notes: list[str]) -> Numbers:
        texts = _present_among_numbers(texts)
        written = {at: text for at, text in texts.items() if isinstance(cells.values[at], str)}
        values = self.parser.parse(cells, written, place)
        if typed := [at for at in texts if at not in written]:
            if others := [at for at in typed if not isinstance(cells.values[at], _REALS)]:
                self._refuse_word(cells, others, place)
            values |= {at: float(cells.values[at]) for at in typed}
        if words := [at for at, value in values.items() if value is None]:
            if not self.forced or not {"0", "1"} >= {level_key(text) for text in texts.values()}:
                self._refuse_word(cells, words, place)
            values |= {at: float(level_key(texts[at])) for at in words}
            notes.append(f'Column "{self.name}" has yes and no, which were read as 1 and 0.')
        codes = [at for at, text in written.items() if spellings.is_code(text)]
        if codes and not self.forced and not _has_fractions(texts):
            self._refuse(
                cells, codes, place, f"a code, after rows that read as numbers. Write C({self.name}) for codes."
            )
        self._check_units(cells, {at: text for at, text in written.items() if values[at]}, place, notes)
        by_value = [values.get(at, np.nan) for at in range(len(cells.values))]
        return Numbers(cells.spread(by_value, np.nan, np.float64))

    def _check_units(self, cells: Cells, texts: Texts, place: Place, notes: list[str]) -> None:
        """Beside "12%", 15 could be 15% or 1500%. An amount without its currency sign is in no doubt."""
        by_unit: dict[str, list[int]] = {}
        for at, text in texts.items():
            by_unit.setdefault(spellings.unit(text), []).append(at)
        if "%" not in by_unit:
            by_unit.pop("", None)
        if len(by_unit) > 1:
            rare, *_, common = sorted(by_unit.values(), key=len)
            other, where = cells.first(common, place)
            self._refuse(cells, rare, place, f'but "{other}" in {where}. Write them all in one unit.')
        if "%" in by_unit:
            notes.append(f'Column "{self.name}" holds percentages, which were read as fractions: 5% is 0.05.')

    def _without_sentinels(self, column: Numbers) -> Numbers:
        sentinels = [number for number in map(spellings.plain_number, self.na_keys) if number is not None]
        if not sentinels:
            return column
        return Numbers(np.where(np.isin(column.values, np.array(sentinels, float)), np.nan, column.values))

    def _labels(self, cells: Cells, texts: Texts, place: Place, notes: list[str]) -> Categories:
        if self.numeric_levels is not False:
            present = texts if self.exact else _present_among_numbers(texts)
            levels = {at: self._numeric_level(cells.values[at], text) for at, text in present.items()}
            words = [at for at, level in levels.items() if level is None]
            if words and self.numeric_levels:
                self._refuse(cells, words, place, "but the labels in earlier rows are all numbers.")
            if not words and (levels or self.numeric_levels):
                self.numeric_levels = True
                return categories(cells, {at: level for at, level in levels.items() if level is not None})
            self.numeric_levels = False if words else None
        if self.untyped and not self.exact:
            texts = self.merger.present(texts, notes)
        return self.merger.merge(cells, texts, notes)

    def _numeric_level(self, cell: Any, text: str) -> int | float | None:
        if isinstance(cell, float):
            return spellings.as_level(cell)
        if self.untyped and (self.parser.mark or self.parser.file_mark) == "," and "." not in text:
            text = text.replace(",", ".")
        return spellings.plain_number(text)

    def _refuse_word(self, cells: Cells, words: list[int], place: Place) -> NoReturn:
        cell, _ = cells.first(words, place)
        if mark := spellings.proven_mark(spellings.tidy(cell)):
            problem = (
                f'but its decimal mark is "{self.parser.mark}". Correct the cell, or use {setting("decimal", mark)}.'
            )
        else:
            instead = "" if self.forced else f", or write C({self.name}) for categories"
            problem = (
                "where a number should be. Correct the cell, "
                f"or use {setting('na_values', cell)} if it means missing{instead}."
            )
        self._refuse(cells, words, place, problem)

    def _refuse_dates(self, cells: Cells, dates: list[int], place: Place) -> NoReturn:
        advice = f"Turn it into a number, such as days since a start, leave it out, or write C({self.name})."
        self._refuse(cells, dates, place, f"which is a date or a time. {advice}")

    def _refuse(self, cells: Cells, among: list[int], place: Place, problem: str) -> NoReturn:
        cell, where = cells.first(among, place)
        raise InputError(f'Column "{self.name}" has "{cell}" in {where}, {problem}')


def _has_fractions(texts: Texts) -> bool:
    return any("." in text or "," in text for text in texts.values())


def _could_be_number(text: str) -> bool:
    return spellings.number(text, ".") is not None or spellings.number(text, ",") is not None


def _present_among_numbers(texts: Texts) -> Texts:
    return {
        at: text
        for at, text in texts.items()
        if text.casefold() not in spellings.MISSING and text != spellings.MISSING_AMONG_NUMBERS
    }
