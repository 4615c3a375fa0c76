"""Find the table in a sheet of text: its header under any titles, and its rows above any footers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from logitkit.errors import InputError
from logitkit.tables import spellings
from logitkit.tables.options import setting

SAMPLE_ROWS = 200  # Enough to see past any title, and to see how the numbers are written.
FOOTER_ROWS = 20
_FEWEST_UNDER_UNITS = 3  # Fewer rows cannot show what is usual in a column.
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|sum|summe|gesamt|totaal|totale|合计|总计|合計", re.IGNORECASE)
_AVERAGE = re.compile("mean|average", re.IGNORECASE)  # These are also ordinary labels.


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def filled(self) -> list[str]:
        return [cell for cell in map(spellings.tidy, self.cells) if cell]

    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()

    def is_comment(self) -> bool:
        return bool(self.cells) and self.cells[0].startswith("#")

    def excerpt(self) -> str:
        return " ".join(self.filled())[:60]


@dataclass(frozen=True)
class SheetLayout:
    label: str  # The file, for messages.
    row_word: str
    header_row: Row
    header: tuple[str | None, ...]  # None for a column without a name.
    units: Row | None  # A second row of the header, which is skipped.
    sample: Sequence[Row]  # The first rows under the header.
    notes: tuple[str, ...]

    @property
    def last_heading(self) -> Row:
        return self.units or self.header_row

    def body(self, rows: Sequence[Row], last: bool, notes: list[str]) -> list[Row]:
        """The rows that hold data, each as wide as the header. `last` says that they end the file."""
        width, heading = len(self.header), list(self.header_row.cells)
        if last:
            rows = self._without_footer(rows, notes)
        body, short, skipped, blank = [], [], [], []
        for row in rows:
            if row.is_empty() and width > 1:  # In a single column, an empty line is a missing value.
                blank += [row] if len(row.cells) == width else []
                continue
            if width > 1 and (row.cells == heading or (row.is_comment() and len(row.cells) < width)):
                skipped.append(row)
                continue
            if len(row.cells) < width:
                short += [row] if width > 1 else []
                row = Row(row.line, [*row.cells, *[""] * (width - len(row.cells))])
            elif len(row.cells) > width and "".join(row.cells[width:]).strip():
                raise InputError(
                    f"{self.place(row).capitalize()} of {self.label} has {len(row.cells)} cells, but the "
                    f"header in {self.place(self.header_row)} has {width}. Put quotes around a cell that "
                    "holds the separator, or give header_row (--header-row) or separator (--separator)."
                )
            body.append(row)
        if blank:  # They may stand for rows that miss every value, which a reader of scores would count.
            notes.append(f"Skipped empty rows, first in {self.place(blank[0])}.")
        if skipped:
            notes.append(f"Skipped comments or repeats of the header, first in {self.place(skipped[0])}.")
        if short:
            notes.append(
                f"Some rows have fewer cells than the header, first in {self.place(short[0])}. "
                "Their last columns were read as missing."
            )
        return body

    def place(self, row: Row) -> str:
        return f"{self.row_word} {row.line}"

    def is_footer(self, row: Row, set_apart: bool) -> bool:
        """A total or a remark. A row that merely lacks all but its first value is data."""
        filled = row.filled()
        if not filled:
            return True
        if len(self.header) == 1:
            return False
        at = next(at for at, cell in enumerate(row.cells) if spellings.tidy(cell))
        above = [other.cells[at] for other in self.sample if other.line < row.line and at < len(other.cells)]
        word = filled[0].rstrip(":")
        if _AVERAGE.fullmatch(word):
            return set_apart or any(map(_is_value, above[:1]))
        if _TOTAL.fullmatch(word) and all(map(_is_value, filled[1:])):
            return row.cells[at] not in above
        if _is_value(filled[0]) or filled[0].casefold() in spellings.MISSING:
            return False
        if len(row.cells) < len(self.header) and (set_apart or len(filled) == 1):
            return True
        prose = " " in filled[0] and 2 * sum(" " in cell.strip() for cell in above) < len(above)
        return len(filled) == 1 and (prose or (set_apart and len(self.header) > 2))

    def _without_footer(self, rows: Sequence[Row], notes: list[str]) -> Sequence[Row]:
        tail = range(max(len(rows) - FOOTER_ROWS, 0), len(rows))
        filled = [at for at in tail if not rows[at].is_empty()]
        # One empty row sets a footer apart. Many are only how the file is spaced.
        gaps = [at for at in filled if at > 0 and rows[at - 1].is_empty()]
        gap = gaps[0] if 0 < len(gaps) <= 3 else len(rows)
        end = len(rows)
        while end and self.is_footer(rows[end - 1], set_apart=end > gap):
            end -= 1
        if footer := [row for row in rows[end:] if not row.is_empty()]:
            notes.append(f'Skipped the footer from {self.place(footer[0])}: "{footer[0].excerpt()}".')
        return rows[:end]


def find_layout(rows: Sequence[Row], header_row: int | None, label: str, row_word: str) -> SheetLayout:
    """The layout of a file, from its first rows."""
    rows = [row for row in rows if not row.is_empty()]
    if not rows:
        raise InputError(f"There is no table in {label}: it is empty.")
    if header_row is None:
        at = _header_position(rows)
    elif (at := next((at for at, row in enumerate(rows) if row.line == header_row), -1)) < 0:
        raise InputError(f"header_row is {header_row}, but {row_word} {header_row} of {label} is empty.")
    heading, sample = rows[at], rows[at + 1 :]
    if header_row is None and _is_data(heading):
        raise InputError(
            f'{row_word.capitalize()} {heading.line} of {label} looks like data: "{heading.excerpt()}". '
            f"Add a row of names, or use {setting('header_row', heading.line)} if these are the names."
        )
    header = tuple(spellings.tidy(cell) or None for cell in heading.cells)
    notes = []
    if at and header_row is None:
        notes.append(f"Took the column names from {row_word} {heading.line}, and skipped the text above it.")
    units = sample[0] if header_row is None and _starts_with_units(sample) else None
    if units:
        sample = sample[1:]
        notes.append(
            f'Skipped {row_word} {units.line}, which looks like units: "{units.excerpt()}". '
            f"If it is data, use {setting('header_row', heading.line)}."
        )
    for position in (position for position, name in enumerate(header) if name is None):
        if any("".join(row.cells[position : position + 1]).strip() for row in sample):
            notes.append(f"Column {position + 1} has no name, so it was left out.")
    return SheetLayout(label, row_word, heading, header, units, sample, tuple(notes))


def _header_position(rows: Sequence[Row]) -> int:
    """The first row that names most of the columns in use. A title fills only a cell or two."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    uses = Counter(at for row in rows for at, cell in enumerate(row.cells) if cell.strip())
    in_use = {at for at, count in uses.items() if 2 * count > len(rows)}
    named = [{at for at, cell in enumerate(row.cells) if cell.strip()} for row in rows]
    candidates = [
        at
        for at, row in enumerate(rows)
        if 2 * len(named[at] & in_use) > len(in_use) or (len(in_use) == 2 and named[at] == {max(in_use)})
        if not (row.is_comment() and len(row.cells) != width)
    ]
    if not candidates:
        return 0
    # Text under a narrower or broken row of text is the header under a title or a row of groups.
    best = candidates[0]
    for at in candidates[1:FOOTER_ROWS]:
        if any(map(_is_value, rows[at].filled())):
            if len(rows[at].cells) < width:
                continue
            return best
        complete = named[best] >= in_use - {0} and len(rows[best].cells) >= width - 1
        outranked = rows[best].is_comment() or _is_data(rows[best])
        if complete and not outranked:
            break
        if len(named[at]) > len(named[best]) or outranked:
            best = at
    has_values = any(_is_value(cell) for row in rows for cell in row.filled())
    return best if has_values or len(rows[candidates[0]].cells) < width else candidates[0]


def _starts_with_units(rows: Sequence[Row]) -> bool:
    """The first row has words or dashes over columns of numbers, and nothing that the rows below have."""
    if len(rows) < _FEWEST_UNDER_UNITS + 1 or any(map(_is_value, rows[0].filled())):
        return False
    over_numbers = over_others = 0
    for at, cell in enumerate(map(spellings.tidy, rows[0].cells)):
        if not cell or (cell != "-" and cell.casefold() in spellings.MISSING):
            continue
        below = {spellings.tidy(row.cells[at]) for row in rows[1:] if at < len(row.cells)}
        if cell in below:
            return False
        present = [text for text in below if text.casefold() not in spellings.MISSING]
        if present and all(map(_is_value, present)):
            over_numbers += 1
        else:
            over_others += 1
    # One word beside an id is more likely a slip in a row of data.
    return len(rows[0].cells) > 1 and over_numbers > min(over_others, 1)


def _is_value(text: str) -> bool:
    return any(spellings.number(text, mark) is not None for mark in ".,") or spellings.is_date(text)


def _is_data(row: Row) -> bool:
    """Names can be years or 0, 1, 2, but those are whole, distinct and rising."""
    filled = row.filled()
    values = [cell for cell in filled if _is_value(cell)]
    if 2 * len(values) < len(filled):
        return False
    whole = [int(cell) for cell in values if cell.isdecimal() and len(cell) <= 4]
    return len(whole) < max(len(values), 2) or whole != sorted(set(whole))
