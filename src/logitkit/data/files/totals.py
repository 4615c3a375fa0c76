"""Find the rows that total or average the others. A word or a place names a suspect, and its numbers decide."""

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
from logitkit.data.files.rows import Row
from logitkit.data.table import Numbers

COLUMNS_SUMMED = 40  # A total shows in the first of them.
CLOSING_ROWS = 10  # Room for several statistics and a source.
_MOST_LEVELS = 3  # Subtotals, their totals and a grand total count every row three times.
_FEWEST_PARTS = 1.5  # Rows in a total, on average. With fewer, two ordinary labels could balance by design.
_FEWEST_ROWS = 5  # Among fewer, an ordinary row may equal the sum or the mean of the others by chance.
_EXACT = 1e-9
_ROUNDED = 0.01  # How far a total or a mean of rounded numbers can be from the exact one.
_STALE = 0.2  # How far one total can be from the sum, after rows were added or taken away, and still be suspect.


class Word(IntEnum):
    NONE = 0
    BLANK = 1  # No label at all, in the column that names the rows.
    NAME = 2  # "Max" may be a statistic, and may be somebody's name.
    AVERAGE = 3  # It may also be a rating.
    STATISTIC = 4
    QUALIFIED = 5  # "All" and "North Total", but also "Total Energies".
    TOTAL = 6


_PATTERNS = {
    Word.TOTAL: r"(?:(?:grand |overall |sub-? ?)?tota(?:ls?|al|le|ux)|sum|(?:zwischen|gesamt)?summe|(?:ins)?gesamt"
    r"|[合总小][计計])(?: ?\(.*\)| all\b.*)?",
    Word.QUALIFIED: r"(?:sub-?)?totals?\b.{1,40}|.{1,40} (?:sub-?)?totals?|(?:over)?all",
    Word.STATISTIC: r"mean|median|sd|std\.?(?: dev)?",
    Word.AVERAGE: r"average|avg",
    Word.NAME: r"min(?:imum)?|max(?:imum)?|count",
}
_WORDS = re.compile("(?:" + "|".join(f"(?P<{w.name}>{p})" for w, p in _PATTERNS.items()) + ")[:.]?", re.IGNORECASE)
_STEMS = re.compile(r"tota|sum|gesamt|all\b|合计|总计|合計|小计|小計")  # Every word for a total has one.


def word_of(cell: str) -> Word:
    found = _WORDS.fullmatch(spellings.tidy(cell))
    return Word[str(found.lastgroup)] if found else Word.NONE


def mentions_total(text: str, separator: str) -> bool:
    """Whether some cell in these lines could name a total. It is far quicker than `find_totals`."""
    text = text.lower()
    for found in _STEMS.finditer(text):
        start = max(text.rfind(edge, 0, found.start()) for edge in (separator, "\n")) + 1
        cell = text[start : start + 100].partition("\n")[0].partition(separator)[0]
        if word_of(cell.strip(' \r"')):
            return True
    return False


def ends_in_summary(closing: Sequence[Row], sample: Sequence[Row]) -> bool:
    """Whether one of a file's last rows names a statistic or, whatever it is called, has numbers as large as sums."""
    closing = [row for row in closing if row.has_values()]
    if not closing or any(word_of(row.filled()[0]) >= Word.AVERAGE for row in closing):
        return bool(closing)
    label, cells = closing[-1].cells[0], closing[-1].cells[:COLUMNS_SUMMED]
    if not (others := [row.cells for row in sample if row.cells[0] != label]):
        return False
    unlabelled = not label.strip() and len(others) >= _FEWEST_PARTS * (len(sample) - len(others))
    n_largest = 0
    for at, cell in enumerate(cells):
        if (total := spellings.any_number(cell)) is not None:
            parts = (spellings.any_number(row[at]) or 0 for row in others if at < len(row))
            # A sum is larger than each of its parts. A column with a negative part says nothing.
            exception = next((part for part in parts if not 0 <= part < total), None)
            if exception is not None and exception >= 0 and not unlabelled:
                return False
            n_largest += exception is None
    return n_largest >= (1 if unlabelled else 2)


class Finding(NamedTuple):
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
    """The rows that have one of the words or end a block, and the sums of all others."""

    lines: np.ndarray
    words: np.ndarray
    labels: np.ndarray
    leads: np.ndarray  # No number stands before the word.
    values: np.ndarray
    others: _Sums

    def split(self, chosen: np.ndarray, ignored: np.ndarray) -> tuple[_Sums, _Sums]:
        return _Sums.of(self.values[chosen]), self.others + _Sums.of(self.values[~chosen & ~ignored])


def find_totals(blocks: Iterable[Parsed], numeric: Sequence[int], mark: str) -> Finding:
    """`numeric` has the positions of the blocks' columns that hold numbers."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _verdict(_gathered(blocks, numeric, mark))


def _verdict(suspects: _Suspects) -> Finding:
    lines, words, labels = suspects.lines, suspects.words, suspects.labels
    last_ordinary = lines[words == Word.NONE].max(initial=0)
    closing = (lines > last_ordinary) & suspects.leads
    closing_only = closing & ~np.isin(labels, labels[~closing])
    statistics = closing_only & (words >= Word.NAME) & (words <= Word.STATISTIC)
    named, bare = words >= Word.QUALIFIED, words == Word.TOTAL
    last = lines == lines[~statistics].max(initial=0)

    # Some of the named rows may be data: a firm, or a kind of operation.
    groups = [group for group in (named, bare, last & closing & named, words == Word.BLANK) if group.any()]
    # A group is plain if its word is a bare "Total" that no other row has.
    plainly = [bare[group].all() and not np.isin(labels[~group], labels[group]).any() for group in groups]
    for group, is_plain in zip(groups, plainly, strict=True):
        if _are_totals(*suspects.split(group, statistics), is_plain):
            return Finding(lines[group | statistics])
    if last.any() and _is_unnamed_total(*suspects.split(last, statistics)):
        return Finding(lines[last | statistics])
    for line in lines[closing_only & (words >= Word.AVERAGE)]:
        if _is_mean(*suspects.split(lines == line, statistics)):
            return Finding(lines[(lines == line) | statistics])

    doubtful = statistics & (words == Word.STATISTIC)
    for group, is_plain in zip(groups, plainly, strict=True):
        if _may_be_totals(*suspects.split(group, statistics), is_plain) or (is_plain and (closing & last)[group].all()):
            doubtful = group
            break
    return Finding(lines[:0], (int(lines[doubtful][0]), labels[doubtful][0]) if doubtful.any() else None)


def _evidence(totals: _Sums, rest: _Sums) -> int:
    """The columns that add up. Small counts can agree by chance, so each needs fractions or a total that tops all."""
    telling = (totals.largest > rest.largest) | (rest.total != np.round(rest.total))
    return int(np.count_nonzero(totals.add_up(rest, _EXACT) & telling))


def _are_totals(totals: _Sums, rest: _Sums, is_plain: bool) -> bool:
    one_will_do = (is_plain and totals.n_rows == 1) or np.count_nonzero(totals.count) <= 1
    return _evidence(totals, rest) >= (1 if one_will_do else 2)


def _is_unnamed_total(row: _Sums, rest: _Sums) -> bool:
    """Without a word that says so, every number of the row must be a sum."""
    every = row.add_up(rest, _EXACT)[(row.count > 0) & (rest.total != 0)].all()
    return rest.n_rows >= _FEWEST_ROWS and bool(every) and _evidence(row, rest) >= 2


def _may_be_totals(totals: _Sums, rest: _Sums, is_plain: bool) -> bool:
    near = totals.add_up(rest, _STALE if totals.n_rows == 1 else _ROUNDED) & (totals.largest > rest.largest)
    towering = (np.abs(totals.mean) > rest.largest) & (rest.count > 1) & (totals.n_rows < rest.n_rows)
    return bool(near.any() or (is_plain and towering.any()))


def _is_mean(row: _Sums, rest: _Sums) -> bool:
    close = np.abs(row.mean - rest.mean) <= _ROUNDED * rest.largest
    return rest.n_rows >= _FEWEST_ROWS and bool(row.count.any() and close[row.count > 0].all())


def _gathered(blocks: Iterable[Parsed], numeric: Sequence[int], mark: str) -> _Suspects:
    others, pieces = _Sums.of(np.empty((0, len(numeric)))), []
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
        suspect[np.flatnonzero(~suspect & has_number)[-1:]] = True
        pieces.append([each[suspect] for each in (lines, words, labels, leads, values)])
        others += _Sums.of(values[~suspect])
    lines, words, labels, leads, values = map(np.concatenate, zip(*pieces, strict=True))
    return _Suspects(lines, words, labels.astype(str), leads, values, others)


def _numbers(column: Raw, mark: str) -> np.ndarray:
    if isinstance(column, Numbers):
        return column.values
    numbers = (spellings.number(spellings.tidy(cell), mark) for cell in column.values)
    return column.spread([np.nan if number is None else number for number in numbers], np.nan, float)
