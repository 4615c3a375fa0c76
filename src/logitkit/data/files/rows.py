"""The rows of a text file: cutting lines into them, and what the first rows show to be usual in each column."""

from __future__ import annotations

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from logitkit.data.cells import spellings
from logitkit.data.options import setting
from logitkit.runtime.errors import InputError

_RULE = re.compile(r"(?=.*(?:---|===|___))[-=_+:| ]*")
LONGEST_CELL = 2**26  # Characters. Past this, a quote has been left open.
END = "\0"  # A last line that shows whether the rows before it closed their quotes.
_LINES_JUDGED = 20  # Of those that a quote encloses.
_FEWEST_FULL_LINES = 3  # An address can fill two lines with as many commas as a row has.
_CELL_LIMIT = threading.Lock()  # `csv` has one limit for the whole process.


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    @property
    def last_line(self) -> int:
        return self.line + "".join(self.cells).count("\n")

    def filled(self) -> list[str]:
        return [cell for cell in map(spellings.tidy, self.cells) if cell]

    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()

    def is_rule(self) -> bool:
        return _RULE.fullmatch(" ".join(self.cells)) is not None

    def has_values(self) -> bool:
        return any(map(is_value, map(spellings.tidy, self.cells)))


def is_value(text: str) -> bool:
    """A number or a date, as opposed to a word."""
    return spellings.any_number(text) is not None or spellings.is_date(text)


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells. Titles come first, so the later rows break a tie."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


class SampleColumn:
    """One column's cells in some rows. A row of one cell may be a remark, so it does not count."""

    def __init__(self, rows: Sequence[Row], at: int) -> None:
        reaching = (row.cells for row in rows if at < len(row.cells))
        self.cells = [spellings.tidy(cells[at]) for cells in reaching if len(cells) - cells.count("") > 1]
        self.present = [cell for cell in self.cells if not spellings.is_missing_number(cell)]

    @cached_property
    def n_values(self) -> int:
        return sum(map(is_value, self.present))

    @property
    def holds_values(self) -> bool:
        """Most of its cells, since a total or a slip may be among them."""
        return 2 * self.n_values > len(self.present)

    def has_any_like(self, text: str) -> bool:
        """Whether it has a value, if this is one, or else a word."""
        return self.n_values > 0 if is_value(text) else self.n_values < len(self.present)


class _Quote(Enum):
    """What the quote is that opens a cell of several lines."""

    PROPER = auto()
    LIKELY_PROPER = auto()  # Only if the file has other such cells, which shows that a program quoted it.
    DOUBTFUL = auto()
    STRAY = auto()


class Cut(NamedTuple):
    rows: list[Row]
    n_unclosed: int  # The lines at the end that are inside a quote that is still open.
    stray: int | None = None  # The first line with a quote that was read as text.
    doubtful: range | None = None  # The first lines that could be one row or many.


@dataclass(frozen=True)
class RowCutter:
    """Cuts lines with Python's `csv`, and tells a cell of several lines from the rows after a stray quote."""

    separator: str
    label: str
    multiline: bool | None

    def cut(self, lines: Sequence[str], first: int, usual: Sequence[Row] | None = None) -> Cut:
        """`first` is the number of the first line. `usual` has sound rows; by default, those read so far."""
        spaced = self.separator == " "
        padded = spaced or self._has_padded_quote("".join(lines))
        lines = [line.strip() for line in lines] if spaced else lines
        rows: list[Row] = []
        widths, start = _widths(usual or ()), 0
        stray, found = None, dict[_Quote, range]()  # The first lines of each kind.
        with _long_cells():
            reader, skipped = self._reader(lines, start, padded), 0
            while True:
                try:
                    cells, end = next(reader), skipped + reader.line_num
                except csv.Error:
                    raise self.unclosed(first + start) from None
                if end - start > 1:
                    enclosed = lines[start : min(end, start + _LINES_JUDGED)]
                    quote = self._judged(enclosed, padded, usual or rows, widths if usual else _widths(rows))
                    if quote is _Quote.STRAY:
                        cells, end, stray = self.alone(lines[start], padded), start + 1, stray or first + start
                        reader, skipped = self._reader(lines, end, padded), end
                    elif end <= len(lines):
                        found.setdefault(quote, range(first + start, first + end))
                if end > len(lines):  # It has taken in `END`.
                    break
                rows.append(Row(first + start, cells))
                start = end
        unproven = None if _Quote.PROPER in found else found.get(_Quote.LIKELY_PROPER)
        return Cut(rows, len(lines) - start, stray, found.get(_Quote.DOUBTFUL, unproven))

    def unclosed(self, line: int) -> InputError:
        return InputError(
            f"A quote opens in line {line} of {self.label} and does not close, or a cell there is over "
            f"{LONGEST_CELL:,} characters long. Close the quote. If it is part of the text, use "
            f"{setting('multiline', False)}."
        )

    def ambiguous(self, lines: range) -> InputError:
        return InputError(
            f"A quote opens in line {lines[0]} of {self.label} and closes in line {lines[-1]}, but the lines between "
            f"look like rows. If they are rows, use {setting('multiline', False)}. If they are one cell, use "
            f"{setting('multiline', True)}."
        )

    def _has_padded_quote(self, text: str) -> bool:
        """Two searches that each start with a known character are far quicker than one with a choice."""
        return any(re.search(f'{re.escape(edge)} +"', "\n" + text) for edge in (self.separator, "\n"))

    def _reader(self, lines: Sequence[str], start: int, padded: bool) -> Any:
        rest = chain(map(lines.__getitem__, range(start, len(lines))), [END])  # Unlike a slice, it copies nothing.
        return csv.reader(rest, delimiter=self.separator, skipinitialspace=padded)

    def alone(self, line: str, padded: bool = False) -> list[str]:
        """One line as a row. A quote that it leaves open is text."""
        reader = csv.reader([line.rstrip("\n"), END], delimiter=self.separator, skipinitialspace=padded)
        cells = next(reader)
        if reader.line_num == 1:
            return cells
        rest = ('"' + cells.pop().removesuffix(END)).split(self.separator)
        return cells + (list(filter(None, rest)) if self.separator == " " else rest)

    def _judged(self, lines: Sequence[str], padded: bool, usual: Sequence[Row], widths: set[int]) -> _Quote:
        """Two stray quotes make a valid file, so only the look of the lines can tell them from one long cell."""
        if self.multiline is not None:
            return _Quote.PROPER if self.multiline else _Quote.STRAY
        others, fewest = [line for line in lines[1:] if line.strip()], min(widths, default=LONGEST_CELL) - 1
        if not others or 2 * len([line for line in others if line.count(self.separator) >= fewest]) < len(others):
            return _Quote.PROPER
        opening = self.alone(lines[0], padded)
        if not widths & {len(opening), len(opening) - 1}:  # R's header is one cell short.
            return _Quote.PROPER
        values = [at for at, cell in enumerate(opening) if is_value(cell.strip())]
        n_before = next((at for at, cell in enumerate(opening) if cell.lstrip().startswith('"')), 0)
        labels = _labels(opening, n_before, usual)
        n_sure = n_like = n_filled = 0
        for cells in (self.alone(line, padded) for line in others):
            is_full = len(cells) in {len(opening), *widths}
            n_values = sum(is_value(cells[at].strip()) for at in values if at < len(cells))
            repeats = any(cells[at] in known for at, known in labels if at < len(cells))
            n_sure += n_values > 1  # Prose does not have numbers in the same two columns, line after line.
            n_like += n_values > 1 or (is_full and (n_values > 0 or repeats))
            n_filled += is_full and len(cells) > 2 and all(map(str.strip, cells))
        if n_like == len(others) < 2 * n_sure and (len(others) > 1 or values[0] < n_before):
            return _Quote.STRAY
        many = len(others) >= _FEWEST_FULL_LINES
        if 2 * n_like > len(others):
            return _Quote.DOUBTFUL if many and n_like == len(others) else _Quote.LIKELY_PROPER
        return _Quote.LIKELY_PROPER if many and n_filled == len(others) else _Quote.PROPER


def _widths(rows: Sequence[Row]) -> set[int]:
    """The numbers of cells that a row may have."""
    return {len(row.cells) for row in rows} - {0, 1}


def _labels(opening: Sequence[str], n_before: int, usual: Sequence[Row]) -> list[tuple[int, set[str]]]:
    """The columns in which the opening line has a word, before its quote or as other rows do, each with its words."""
    found = []
    for at, cell in enumerate(opening):
        words = {row.cells[at] for row in usual if len(row.cells) == len(opening)} - {""}
        if cell.strip() and not is_value(cell.strip()) and (at < n_before or cell in words):
            found.append((at, words | {cell}))
    return found


@contextmanager
def _long_cells() -> Iterator[None]:
    with _CELL_LIMIT:
        usual = csv.field_size_limit(LONGEST_CELL)
        try:
            yield
        finally:
            csv.field_size_limit(usual)
