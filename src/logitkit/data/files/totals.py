"""Find the rows that total or average the others. A word such as "Total" names a suspect, and its numbers decide."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import Raw
from logitkit.data.files.blocks import Parsed
from logitkit.data.table import Numbers

_STEMS = re.compile(r"tota|sum|gesamt|all\b|合计|总计|合計|小计|小計")
_TOTAL = r"(?:grand |overall |sub-? ?)?tota(?:ls?|al|le|ux)|sum|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|[合总小][计計]"
_BARE = re.compile(rf"(?:{_TOTAL})(?: ?\(.*\)| all\b.*)?[:.]?", re.IGNORECASE)
_QUALIFIED = re.compile(r"(?:sub-?)?totals?\b.{1,40}|.{1,40} (?:sub-?)?totals?:?|(?:over)?all", re.IGNORECASE)
_MEAN = re.compile(r"(?:mean|average|avg)[:.]?", re.IGNORECASE)
_STATISTIC = re.compile(r"(?:median|sd|std\.?(?: dev)?|min(?:imum)?|max(?:imum)?|count)[:.]?", re.IGNORECASE)

_LAST_LINES = 10  # Room for several statistics and a source.
_MOST_LEVELS = 3  # Subtotals, their totals and a grand total count every row three times.
_FEWEST_PARTS = 1.5  # Rows in a total, on average. With fewer, two ordinary labels could balance by design.
_EXACT = 1e-9
_ROUNDED = 0.01  # How far a total or a mean of rounded numbers can be from the exact one.
_STALE = 0.2  # How far one total can be from the sum, after rows were added or taken away, and still be suspect.
_FEWEST_AVERAGED = 5  # Among fewer rows, one called "average" may equal their mean by chance.


class Word(IntEnum):
    NONE = 0
    STATISTIC = 1  # "Median"
    MEAN = 2
    BLANK = 3  # No label at all, in the column that names the rows.
    QUALIFIED = 4  # "All" and "North Total", but also "Total Energies".
    BARE = 5  # "Total"


def word_of(cell: str) -> Word:
    text = spellings.tidy(cell)
    patterns = (_BARE, Word.BARE), (_QUALIFIED, Word.QUALIFIED), (_MEAN, Word.MEAN), (_STATISTIC, Word.STATISTIC)
    return next((word for pattern, word in patterns if pattern.fullmatch(text)), Word.NONE)


def mentions_total(text: str, separator: str) -> bool:
    """Whether some cell in these lines could name a total. It is far quicker than `find_totals`."""
    text = text.lower()
    for found in _STEMS.finditer(text):
        start = max(text.rfind(edge, 0, found.start()) for edge in (separator, "\n")) + 1
        cell = text[start : start + 100].partition("\n")[0].partition(separator)[0]
        if word_of(cell.strip(' \r"')):
            return True
    return False


def mentions_summary(text: str, separator: str, named_rows: bool) -> bool:
    """Whether one of the last lines starts with a word for the mean or, where rows have names, with none."""
    start = rf"\W*{_MEAN.pattern}\W" + (rf"|{re.escape(separator)}.*\d" if named_rows else "")
    return any(re.match(start, line, re.IGNORECASE) for line in text.split("\n")[-_LAST_LINES:])


class Verdict(NamedTuple):
    lines: np.ndarray  # Of the totals.
    doubt: tuple[int, str] | None = None  # The line and label of a row that may be a total, or data.


@dataclass(frozen=True)
class _Sums:
    """Of some rows, by column."""

    n_rows: int
    count: np.ndarray
    total: np.ndarray
    largest: np.ndarray  # In size.

    @classmethod
    def of(cls, values: np.ndarray) -> _Sums:
        present = np.isfinite(values)
        numbers = np.where(present, values, 0)
        return cls(len(values), present.sum(axis=0), numbers.sum(axis=0), np.abs(numbers).max(axis=0, initial=0))

    def __add__(self, other: _Sums) -> _Sums:
        largest = np.maximum(self.largest, other.largest)
        return _Sums(self.n_rows + other.n_rows, self.count + other.count, self.total + other.total, largest)

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    def add_up(self, rest: _Sums, tolerance: float) -> np.ndarray:
        """The columns in which these rows count the others a whole number of times, in whatever order they stand."""
        found = np.zeros(len(self.total), bool)
        for times in range(1, _MOST_LEVELS + 1):
            if _FEWEST_PARTS * self.n_rows <= times * rest.n_rows and times <= self.n_rows:
                found |= np.abs(self.total - times * rest.total) <= tolerance * np.abs(rest.total)
        return found & (rest.total != 0) & (self.count > 0)


@dataclass(frozen=True)
class _Suspects:
    """The rows that have one of the words, and the sums of all others."""

    lines: np.ndarray
    words: np.ndarray
    labels: np.ndarray
    leads: np.ndarray  # No number stands before the word.
    values: np.ndarray
    others: _Sums
    last_other: int  # Its line.

    def split(self, chosen: np.ndarray, ignored: np.ndarray) -> tuple[_Sums, _Sums]:
        return _Sums.of(self.values[chosen]), self.others + _Sums.of(self.values[~chosen & ~ignored])


def find_totals(blocks: Iterable[Parsed], numeric: Sequence[int], mark: str) -> Verdict:
    """`numeric` has the positions of the blocks' columns that hold numbers."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _verdict(_gathered(blocks, numeric, mark))


def _verdict(suspects: _Suspects) -> Verdict:
    lines, words, labels = suspects.lines, suspects.words, suspects.labels
    below = (lines > suspects.last_other) & suspects.leads
    statistics = below & (words <= Word.MEAN) & ~np.isin(labels, labels[~below])
    named, bare = words >= Word.QUALIFIED, words == Word.BARE
    last = named & below & (lines == lines[named].max(initial=0))
    # Some of the named rows may be data: a firm, or a kind of operation.
    groups = [group for group in (named, bare, last, words == Word.BLANK) if group.any()]
    # A group is plain if its word is a bare "Total" that no other row has.
    plainly = [bare[group].all() and not np.isin(labels[~group], labels[group]).any() for group in groups]
    for group, is_plain in zip(groups, plainly, strict=True):
        if _are_totals(*suspects.split(group, statistics), is_plain):
            return Verdict(lines[group | statistics])
    for group, is_plain in zip(groups, plainly, strict=True):
        if _may_be_totals(*suspects.split(group, statistics), is_plain) or (is_plain and group is last):
            return Verdict(lines[:0], (int(lines[group][0]), labels[group][0]))
    means = statistics & (words == Word.MEAN)
    return Verdict(lines[statistics] if means.any() and _is_mean(*suspects.split(means, statistics)) else lines[:0])


def _are_totals(totals: _Sums, rest: _Sums, is_plain: bool) -> bool:
    """Small counts can agree by chance, so a column is evidence only if it has fractions or a total tops every part."""
    evidence = totals.add_up(rest, _EXACT) & ((totals.largest > rest.largest) | (rest.total != np.round(rest.total)))
    needed = 1 if is_plain and totals.n_rows == 1 else min(int(np.count_nonzero(totals.count)), 2)
    return int(np.count_nonzero(evidence)) >= max(needed, 1)


def _may_be_totals(totals: _Sums, rest: _Sums, is_plain: bool) -> bool:
    near = totals.add_up(rest, _STALE if totals.n_rows == 1 else _ROUNDED) & (totals.largest > rest.largest)
    towering = (np.abs(totals.mean) > rest.largest) & (rest.count > 1) & (totals.n_rows < rest.n_rows)
    return bool(near.any() or (is_plain and towering.any()))


def _is_mean(row: _Sums, rest: _Sums) -> bool:
    close = np.abs(row.mean - rest.mean) <= _ROUNDED * rest.largest
    return rest.n_rows >= _FEWEST_AVERAGED and bool(row.count.any() and close[row.count > 0].all())


def _gathered(blocks: Iterable[Parsed], numeric: Sequence[int], mark: str) -> _Suspects:
    others, last_other, pieces = _Sums.of(np.empty((0, len(numeric)))), 0, []
    for block_lines, columns, _ in blocks:
        lines = np.asarray(block_lines, np.int64)
        values = np.empty((len(lines), len(numeric)), order="F")
        words, labels = np.zeros(len(lines), np.int8), np.full(len(lines), "", object)
        leads, has_number = np.zeros(len(lines), bool), np.zeros(len(lines), bool)
        for at, column in sorted(columns.items()):
            if not isinstance(column, Numbers):
                blank = Word.BLANK if at == 0 and at not in numeric else Word.NONE
                found = column.spread(list(map(word_of, column.values)), blank, np.int8)
                rows = np.flatnonzero(found > words)
                words[rows], leads[rows] = found[rows], ~has_number[rows]
                labels[rows] = [column.values[code].strip() if code >= 0 else "" for code in column.codes[rows]]
            if at in numeric:
                values[:, numeric.index(at)] = numbers = _numbers(column, mark)
                has_number |= ~np.isnan(numbers)
        suspect = words > Word.NONE
        pieces.append([each[suspect] for each in (lines, words, labels, leads, values)])
        others += _Sums.of(values[~suspect])
        last_other = int(lines[~suspect & has_number].max(initial=last_other))
    lines, words, labels, leads, values = map(np.concatenate, zip(*pieces, strict=True))
    return _Suspects(lines, words, labels.astype(str), leads, values, others, last_other)


def _numbers(column: Raw, mark: str) -> np.ndarray:
    if isinstance(column, Numbers):
        return column.values
    numbers = (spellings.number(spellings.tidy(cell), mark) for cell in column.values)
    return column.spread([np.nan if number is None else number for number in numbers], np.nan, float)
