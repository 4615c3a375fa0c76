"""The table in a sheet of text: its header, and which of the rows below it hold data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from logitkit.data.cells.spellings import is_missing_number, tidy
from logitkit.data.files import headings
from logitkit.data.files.rows import Row, SampleColumn, is_value, usual_width
from logitkit.data.files.totals import Word, word_of
from logitkit.data.options import ReadOptions, setting
from logitkit.runtime.errors import InputError, counted

SAMPLE_ROWS = 200  # Enough to see past any title, and to see how the numbers are written.
_LONGEST_EXCERPT = 60
_MOST_REMARKS = 20
_MOST_GAPS = 3  # One empty row sets a footer apart. Many are only how the file is spaced.
_OPENS_REMARK = re.compile(r"#+\s|[*†©(]|[^:]{1,30}:(\s|//|$)")  # As "Source: the clinic" and "* Provisional" do.


@dataclass(frozen=True)
class SheetLayout:
    """Its notes are saved with a model, so they give places and never a cell's text."""

    label: str  # The file, for messages.
    row_word: str
    separator: str
    options: ReadOptions
    header_row: Row
    last_heading: Row  # The header, or the units or the rule under it.
    header: tuple[str | None, ...]  # None for a column without a name.
    sample: Sequence[Row]  # The first rows under the header.
    notes: tuple[str, ...]
    _columns: dict[int, SampleColumn] = field(default_factory=dict, compare=False)

    def column(self, at: int) -> SampleColumn:
        if at not in self._columns:
            self._columns[at] = SampleColumn(self.sample, at)
        return self._columns[at]

    def place(self, line: int) -> str:
        return f"{self.row_word} {line}"

    def body(self, rows: Sequence[Row], last: bool, keep_empty: bool, notes: list[str]) -> list[Row]:
        """The rows that hold data, each at least as wide as the header. `last` says that they end the file.

        A row of empty cells is a spacer or a row that misses every value. With `keep_empty` it is the latter.
        """
        width, heading = len(self.header), list(self.header_row.cells)
        if last:
            rows = self._without_footer(rows, notes)
        body, short, skipped, empty = [], [], [], []
        for row in rows:
            cells = row.cells
            if width == 1:  # An empty line is a missing value.
                row = row if cells else Row(row.line, [""])
            elif row.is_empty():
                if len(cells) >= width and keep_empty:
                    body.append(row)
                elif len(cells) >= width:
                    empty.append(row)
                continue
            elif cells == heading or (cells[0].startswith("#") and self._is_comment(row)):
                skipped.append(row)
                continue
            elif len(cells) < self._full_width:
                self._check_short(row, ends_file=last and row is rows[-1])
                if any(self.header[len(cells) :]):
                    short.append(row)
                row = Row(row.line, [*cells, *[""] * (width - len(cells))])
            if len(cells) > width:
                self._check_long(row)
            body.append(row)
        if empty:
            notes.append(f"Skipped empty rows, first in {self.place(empty[0].line)}.")
        if skipped:
            notes.append(f"Skipped comments or repeats of the header, first in {self.place(skipped[0].line)}.")
        if short:
            notes.append(f"Some rows leave off their last cells, first in {self.place(short[0].line)}.")
        return body

    def may_be_footer(self, row: Row) -> bool:
        """For a file's last row, without the rows above it. It errs towards yes."""
        if self.options.footer_rows is not None or row.is_empty():
            return bool(self.options.footer_rows) or row.is_empty()
        return self._is_remark(row, [other for other in self.sample if other.cells != row.cells], set_apart=True)

    @cached_property
    def _full_width(self) -> int:
        """More than the header's if the rows end in a separator."""
        return max(len(self.header), usual_width(self.sample))

    def _is_comment(self, row: Row) -> bool:
        """Not an order such as #1001, nor any row of a table whose rows start with #."""
        text, alone = row.cells[0], len(row.filled()) == 1
        if re.match(r"#+(\s|$)", text):
            looks_like_one = alone or len(row.cells) != self._full_width
        else:
            looks_like_one = len(row.cells) == 1 and not re.match(r"#\d", text)
        ids = [other.cells[0].startswith("#") for other in self.sample if len(other.cells) >= len(self.header)]
        return looks_like_one and 2 * sum(ids) <= len(ids)

    def _check_short(self, row: Row, ends_file: bool) -> None:
        """A row that lost a cell further left would end in a cell of a later column, so its last cell can clear it."""
        if self.options.fill:
            return
        width, last = len(row.cells), tidy(row.cells[-1])
        named = [self.column(at) for at in range(width, len(self.header)) if self.header[at]]
        later = [self.column(at) for at in range(width, self._full_width)]
        if named:
            is_clear = not is_missing_number(last) and all(column.cells for column in named)
            # A file that was cut short ends in a short row too, and its last number may have lost digits.
            is_clear &= not ends_file or any(len(other.cells) == width and other != row for other in self.sample)
        else:
            is_clear = bool(last) or not any(column.cells for column in later)
        if not is_clear or any(column.has_any_like(last) for column in later):
            footer = f" To leave it out, use {setting('footer_rows', (self.options.footer_rows or 0) + 1)}."
            raise InputError(
                f"{self._ragged(row)}, so its values may be cut short or in the wrong columns. Complete the row or, if "
                f"it only leaves off its last cells, use {setting('fill', True)}.{footer if ends_file else ''}"
            )

    def _check_long(self, row: Row) -> None:
        """Empty cells at the end are harmless, unless a separator inside a cell may have pushed one there."""
        width = len(self.header)
        may_be_pushed = len(row.cells) > self._full_width and "" in self.column(width - 1).cells
        if "".join(row.cells[width:]).strip() or (may_be_pushed and row.cells[width - 1].strip()):
            raise InputError(
                f"{self._ragged(row)}. Put quotes around a cell that holds the separator, or give header_row "
                "(--header-row), footer_rows (--footer-rows) or separator (--separator)."
            )

    def _ragged(self, row: Row) -> str:
        width, where = len(self.header), self.place(self.header_row.line)
        expected = f"the header in {where} has {width}"
        if len(row.cells) == width:
            expected = f"the others have {self._full_width}"
        cells = counted(len(row.cells), "cell")
        return f"{self.place(row.line).capitalize()} of {self.label} has {cells}, but {expected}"

    def _without_footer(self, rows: Sequence[Row], notes: list[str]) -> Sequence[Row]:
        count, width = self.options.footer_rows, len(self.header)
        if count is None and width > 1:
            end = self._table_end(rows)
        else:
            # In one column, programs write a missing value as "" so that it is not an empty line.
            held = [at for at, row in enumerate(rows) if not row.is_empty() or (width == 1 and row.cells == [""])]
            if (count or 0) > len(held):
                raise InputError(f"footer_rows is {count}, but {self.label} has no footer that long.")
            kept = held[: len(held) - (count or 0)]
            end = kept[-1] + 1 if kept else 0
        if footer := [row for row in rows[end:] if not row.is_empty()]:
            notes.append(f"Skipped the footer, from {self.place(footer[0].line)}.")
        return rows[:end]

    def _table_end(self, rows: Sequence[Row]) -> int:
        """How many of a file's last rows are left without the remarks and empty rows below them."""
        end = len(rows)
        while end and rows[end - 1].is_empty():
            end -= 1
        tail = range(max(end - _MOST_REMARKS, 1), end)
        gaps = [at for at in tail if rows[at - 1].is_empty() and not rows[at].is_empty()]
        gap = gaps[0] if 0 < len(gaps) <= _MOST_GAPS else end
        while end and self._is_remark(rows[end - 1], self.sample, set_apart=end > gap):
            end -= 1
        return end

    def _is_remark(self, row: Row, sample: Sequence[Row], set_apart: bool) -> bool:
        """Text that no row of this table could be. A row that merely lacks all but its first value is data."""
        filled = {at: text for at, text in enumerate(map(tidy, row.cells)) if text}
        if not filled or (len(row.cells) == 1 and not any(map(str.isalnum, row.cells[0]))):
            return True
        (at, first), *rest = filled.items()
        if is_value(first) or is_missing_number(first):
            return False
        above = [other for other in sample if other.line < row.line]
        column = SampleColumn(above, at)
        if first in column.cells:
            return False
        ragged = len(row.cells) not in (len(self.header), usual_width(above))
        out_of_place = set_apart or column.holds_values
        announced = bool(_OPENS_REMARK.match(first)) and not any(map(_OPENS_REMARK.match, column.cells[:1]))

        if (word := word_of(first)) in (Word.TOTAL, Word.STATISTIC):  # In their place, their numbers decide.
            return out_of_place or ragged or (word is Word.TOTAL and not rest)
        if word in (Word.AVERAGE, Word.NAME) and all(is_value(text) for _, text in rest):
            return out_of_place
        if announced and (first.endswith(":") or ragged):
            return True
        if rest:
            # A sentence that the separator has cut has a space after each cut, and words where numbers belong.
            is_cut = self.separator == " " or all(row.cells[other].startswith(" ") for other, _ in rest)
            words = (other for other, text in filled.items() if not (is_value(text) or is_missing_number(text)))
            misplaced = any(SampleColumn(above, other).holds_values for other in words)
            if row.has_values():
                padded = self.separator == " " or any(other.cells[-1].startswith(" ") for other in above[:1])
                return announced and is_cut and (misplaced or not padded)
            if not (is_cut and (ragged or misplaced)):
                return announced or (set_apart and ragged)
        elif not set_apart and any(SampleColumn(above, earlier).present for earlier in range(at)):
            return False

        # The more that its place speaks against a row, the less wordy it has to be.
        n_words = len(" ".join(filled.values()).split())
        most = max((len(cell.split()) for cell in column.present), default=n_words)
        return announced or (out_of_place and (ragged or n_words > 1)) or n_words > most + (not ragged)


def find_layout(
    rows: Sequence[Row], options: ReadOptions, label: str, row_word: str, separator: str, quoted: bool = False
) -> SheetLayout:
    """The layout of a file, from its first rows. `quoted` says that its text stands in quotes, as R writes it."""
    rows, header_row = [row for row in rows if not row.is_empty()], options.header_row
    if not rows:
        raise InputError(f"There is no table in {label}: it is empty.")
    if header_row is None:
        at = headings.header_position(rows, spaced=separator == " ")
        if not any(row.has_values() for row in rows) and headings.has_row_names(rows[0], rows[1:], separator, quoted):
            at = 0
    elif (at := next((at for at, row in enumerate(rows) if row.line == header_row), -1)) < 0:
        raise InputError(f"header_row is {header_row}, but {row_word} {header_row} of {label} is empty.")
    heading, sample = rows[at], rows[at + 1 :]
    if header_row is None and headings.is_data(heading):
        excerpt = " ".join(heading.filled())[:_LONGEST_EXCERPT]
        raise InputError(
            f'{row_word.capitalize()} {heading.line} of {label} looks like data: "{excerpt}". '
            f"Add a row of names, or use {setting('header_row', heading.line)} if these are the names."
        )
    if headings.has_row_names(heading, sample, separator, quoted):
        heading = Row(heading.line, ["", *heading.cells])
    header = tuple(tidy(cell) or None for cell in heading.cells)
    notes = []
    if at and header_row is None:
        notes.append(f"Took the column names from {row_word} {heading.line}, and skipped the text above it.")
    missing = {code.casefold() for name in filter(None, header) for code in options.missing_codes(name)}
    last_heading = heading
    if sample and sample[0].is_rule():  # As databases and Markdown print tables.
        last_heading, *sample = sample
        notes.append(f"Skipped {row_word} {last_heading.line}, which is a rule under the header.")
    elif header_row is None and headings.starts_with_units(sample, missing):
        last_heading, *sample = sample
        notes.append(
            f"Skipped {row_word} {last_heading.line}, which looks like units. "
            f"If it is data, use {setting('header_row', heading.line)}."
        )
    for position in (position for position, name in enumerate(header) if name is None):
        if any("".join(row.cells[position : position + 1]).strip() for row in sample):
            notes.append(f"Column {position + 1} has no name, so it was left out.")
    return SheetLayout(label, row_word, separator, options, heading, last_heading, header, sample, tuple(notes))
