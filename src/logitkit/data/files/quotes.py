"""Cut lines into rows with Python's `csv`, and tell a cell of several lines from the rows after a stray quote."""

from __future__ import annotations

import csv
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import Any, NamedTuple

from logitkit.data.files.rows import Row, is_value
from logitkit.data.options import setting
from logitkit.runtime.errors import InputError

LONGEST_CELL = 2**26  # Characters. Past this, a quote has been left open.
END = "\0"  # A last line that shows whether the rows before it closed their quotes.
_LINES_JUDGED = 20  # Of those that a quote encloses.
_FEWEST_FULL_LINES = 3  # An address can fill two lines with as many commas as a row has.
_CELL_LIMIT = threading.Lock()  # `csv` has one limit for the whole process.


class _Quote(Enum):
    """What the quote is that opens a cell of several lines."""

    PROPER = auto()
    DOUBTFUL = auto()
    STRAY = auto()


class Cut(NamedTuple):
    rows: list[Row]
    n_unclosed: int  # The lines at the end that are inside a quote that is still open.
    stray: int | None = None  # The first line with a quote that was read as text.
    doubtful: range | None = None  # The first lines that could be one row or many.


@dataclass(frozen=True)
class RowCutter:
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
        has_proper, stray, doubtful = False, None, None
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
                        cells, end, stray = self._alone(lines[start], padded), start + 1, stray or first + start
                        reader, skipped = self._reader(lines, end, padded), end
                    elif quote is _Quote.DOUBTFUL and end <= len(lines):
                        doubtful = doubtful or range(first + start, first + end)
                    elif end <= len(lines):
                        has_proper = True
                if end > len(lines):  # It has taken in `END`.
                    break
                rows.append(Row(first + start, cells))
                start = end
        # A file that has proper cells of several lines was quoted by a program.
        return Cut(rows, len(lines) - start, stray, None if has_proper else doubtful)

    def unclosed(self, line: int) -> InputError:
        return InputError(
            f"A quote opens in line {line} of {self.label} and does not close, or a cell there is over "
            f"{LONGEST_CELL:,} characters long. Close the quote. If it is part of the text, use multiline=False "
            "(--no-multiline)."
        )

    def ambiguous(self, lines: range) -> InputError:
        return InputError(
            f"A quote opens in line {lines[0]} of {self.label} and closes in line {lines[-1]}, but the lines between "
            "look like rows. If they are rows, use multiline=False (--no-multiline). If they are one cell, use "
            f"{setting('multiline', True)}."
        )

    def _has_padded_quote(self, text: str) -> bool:
        """Two searches that each start with a known character are far quicker than one with a choice."""
        return any(re.search(f'{re.escape(edge)} +"', "\n" + text) for edge in (self.separator, "\n"))

    def _reader(self, lines: Sequence[str], start: int, padded: bool) -> Any:
        rest = chain(map(lines.__getitem__, range(start, len(lines))), [END])  # Unlike a slice, it copies nothing.
        return csv.reader(rest, delimiter=self.separator, skipinitialspace=padded)

    def _alone(self, line: str, padded: bool) -> list[str]:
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
        others, fewest, n_wide = [], min(widths, default=LONGEST_CELL) - 1, 0
        for line in lines[1:]:
            if line.strip():
                others.append(line)
                n_wide += line.count(self.separator) >= fewest
        if 2 * n_wide <= len(others):
            return _Quote.PROPER
        opening = self._alone(lines[0], padded)
        if not widths & {len(opening), len(opening) - 1}:  # R's header is one cell short.
            return _Quote.PROPER
        rows = (self._alone(line, padded) for line in others)
        full = [
            [*cells, *[""] * (len(opening) - len(cells))] for cells in rows if len(cells) in {len(opening), *widths}
        ]
        values = [at for at, cell in enumerate(opening) if is_value(cell.strip())]
        n_values = [sum(is_value(cells[at].strip()) for at in values) for cells in full]
        n_before = next((at for at, cell in enumerate(opening) if cell.lstrip().startswith('"')), 0)
        # Prose does not have numbers in the same two columns, line after line.
        all_rows = len(full) == len(others) and min(n_values) > 0 and 2 * sum(n > 1 for n in n_values) > len(full)
        if all_rows and (len(full) > 1 or values[0] < n_before):
            return _Quote.STRAY
        labels = _labels(opening, n_before, usual) if 2 * len(full) > len(others) else []
        repeats = (any(cells[at] in known for at, known in labels) for cells in full)
        n_like = sum(n > 0 or repeat for n, repeat in zip(n_values, repeats, strict=True))
        all_filled = len(opening) > 2 and sum(all(map(str.strip, cells)) for cells in full) == len(others)
        if 2 * n_like > len(others) or (all_filled and len(others) >= _FEWEST_FULL_LINES):
            return _Quote.DOUBTFUL
        return _Quote.PROPER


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
