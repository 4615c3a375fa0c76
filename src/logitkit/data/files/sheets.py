"""Files in which every cell is text until the whole column has been seen: CSV, TSV and workbooks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import Cells, Raw
from logitkit.data.cells.columns import ColumnReader, are_dotted_codes
from logitkit.data.cells.numerals import mark_of_file
from logitkit.data.files.blocks import Parsed, Plain, Plans
from logitkit.data.files.layout import SheetLayout
from logitkit.data.files.totals import COLUMNS_SUMMED, find_totals
from logitkit.data.options import Conventions, ReadOptions, setting
from logitkit.data.source import BYTES_PER_CELL, Kinds, Partition, TableSource
from logitkit.data.table import Numbers, Table, distinct_names, in_other_case, positions
from logitkit.runtime.errors import InputError

_CELLS_SAMPLED = 5_000
_MOST_ROWS_EXPECTED = 2**23  # Room set aside for a column at first, whatever the first lines suggest.


class Sheet(Protocol):
    layout: SheetLayout

    def estimated_rows(self) -> int: ...

    def quotes(self, text: str, /) -> bool: ...

    def parsed(self, plans: Plans, keep_empty: bool, notes: list[str]) -> Iterator[Parsed]:
        """At least one block, which may have no rows."""


class _Origin(NamedTuple):
    lines: range | np.ndarray
    row_word: str
    label: str


@dataclass(frozen=True)
class _Places:
    """From a row's position to its line and file."""

    origins: Sequence[_Origin]

    def __call__(self, row: int) -> str:
        starts = list(accumulate((len(origin.lines) for origin in self.origins), initial=0))
        at = bisect_right(starts, row) - 1
        lines, row_word, label = self.origins[at]
        return f"{row_word} {lines[row - starts[at]]} of {label}"


class _ColumnBuffer:
    """A column's pieces. Numbers go into one buffer, so they are never held twice."""

    def __init__(self, expected: int) -> None:
        self.n_numbers = 0
        self.cells: list[Cells] = []
        self._numbers = np.empty(expected)  # Pages that are never written take no memory.

    def add(self, piece: Raw) -> None:
        if isinstance(piece, Cells):
            self.cells.append(piece)
            return
        start, self.n_numbers = self.n_numbers, self.n_numbers + len(piece.values)
        if self.n_numbers > len(self._numbers):
            self._numbers, filled = np.empty(2 * self.n_numbers), self._numbers[:start]
            self._numbers[:start] = filled
        self._numbers[start : self.n_numbers] = piece.values

    def joined(self) -> Raw:
        return Cells.joined(self.cells) if self.cells else Numbers(self._numbers[: self.n_numbers])


class SheetSource(TableSource):
    """One or more sheets, stacked by column name. The first says how numbers are written in all."""

    def __init__(self, sheets: Sequence[Sheet], options: ReadOptions, files: tuple[Path, ...], scored: bool) -> None:
        """Rows that are to be `scored` include those with only empty cells, so that the scores line up with them."""
        self._scored = scored
        self.files, self._sheets, self._several = files, sheets, len(sheets) > 1
        self._first = sheets[0].layout
        self.names = distinct_names(self._first.header)
        sample = [cell for row in self._first.sample for cell in row.cells][:_CELLS_SAMPLED]
        self.conventions = Conventions(
            options,
            untyped=True,
            file_mark=mark_of_file(sample, self._first.separator),
            doubt_points=self._first.separator == ";",
            quotes=lambda text: any(sheet.quotes(text) for sheet in sheets),
        )

    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        plans = self._plans(names, kinds)
        notes: list[str] = []
        origins, buffers = self._collect(plans, notes)
        # Numbers have lost their spelling, so a column that was not plain to the end is read again.
        if mixed := [name for name, buffer in buffers.items() if buffer.n_numbers and buffer.cells]:
            buffers |= self._collect(dict.fromkeys(mixed), [])[1]
        return self._partition({name: buffers.pop(name).joined() for name in plans}, origins, 0, notes)

    def partitions(self, names: Sequence[str], kinds: Kinds, rows: int) -> Iterator[Partition]:
        notes: list[str] = []
        start = n_reported = 0
        for origin, raw in self._blocks(self._plans(names, kinds), notes):
            for first in range(0, len(origin.lines), rows):
                some = slice(first, first + rows)
                part = origin._replace(lines=origin.lines[some])
                columns = raw if len(origin.lines) <= rows else {name: cells.take(some) for name, cells in raw.items()}
                yield self._partition(columns, [part], start, notes[n_reported:])
                start, n_reported = start + len(part.lines), len(notes)
        if start == 0:
            yield self.whole(names, kinds)
        elif notes[n_reported:]:  # The last block held only a footer.
            nothing = {name: cells.take(slice(0)) for name, cells in raw.items()}
            yield self._partition(nothing, [origin], start, notes[n_reported:])

    def readers(self, names: Sequence[str], kinds: Kinds) -> dict[str, ColumnReader]:
        readers = super().readers(names, kinds)
        for name, mark in self._proven_marks(names).items():  # The evidence may be in a block read as numbers.
            readers[name].mark = readers[name].mark or mark
        return readers

    def row_names(self) -> Cells | None:
        if any(sheet.layout.header[0] is not None for sheet in self._sheets):
            return None
        blocks = (block for sheet in self._sheets for block in self._data(sheet, {0: None}, []))
        return Cells.joined([cast(Cells, block.columns[0]) for block in blocks])

    def size_hint(self, names: Sequence[str]) -> int:
        return self._estimated_rows() * len(names) * BYTES_PER_CELL

    def by_file(self) -> list[SheetSource]:
        """For workers to read, each as it would be read among the others."""
        parts = [copy(self) for _ in self._sheets]
        for part, sheet in zip(parts, self._sheets, strict=True):
            part._sheets, part.files = [sheet], ()
        return parts

    def _estimated_rows(self) -> int:
        return sum(sheet.estimated_rows() for sheet in self._sheets)

    def _samples(self, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Each column's first cells, without those that are missing."""
        for name, at in _located(names, self._first, []).items():
            cells = {row.cells[at].strip() for row in self._first.sample if at < len(row.cells)}
            cells -= set(self.conventions.options.missing_codes(name))
            yield name, sorted(text for text in cells if not spellings.is_missing_number(text))

    def _proven_marks(self, names: Sequence[str]) -> dict[str, str]:
        marks = {name: set(map(spellings.proven_mark, texts)) - {None} for name, texts in self._samples(names)}
        return {name: str(found.pop()) for name, found in marks.items() if len(found) == 1}

    def _plans(self, names: Sequence[str], kinds: Kinds) -> dict[str, Plain | None]:
        return {
            name: self._plan(name, texts) if kinds.get(name, "numbers") == "numbers" else None
            for name, texts in self._samples(names)
        }

    def _plan(self, name: str, texts: list[str]) -> Plain | None:
        """How to parse a column directly as numbers. Where that succeeds, reading its cells would give the same."""
        conventions = self.conventions
        if not all(spellings.is_plain(text.replace(",", ".")) for text in texts) or are_dotted_codes(texts):
            return None
        marks = {mark for mark in ".," if any(mark in text for text in texts)}
        proven = next(filter(None, map(spellings.proven_mark, texts)), None)
        mark = conventions.options.decimal or proven or conventions.file_mark
        mark = mark or (None if conventions.doubt_points else ".")
        return Plain(mark, not marks, tuple(conventions.options.missing_codes(name))) if marks <= {mark} else None

    def _blocks(self, plans: dict[str, Plain | None], notes: list[str]) -> Iterator[tuple[_Origin, dict[str, Raw]]]:
        for sheet in self._sheets:
            layout = sheet.layout
            try:
                at = _located(list(plans), layout, notes)
            except InputError as error:
                raise InputError(f"In {layout.label}: {error}") from None
            notes += [note for note in layout.notes if note not in notes]
            for lines, columns, _ in self._data(sheet, {at[name]: plan for name, plan in plans.items()}, notes):
                yield _Origin(lines, layout.row_word, layout.label), {name: columns[at[name]] for name in plans}

    def _data(self, sheet: Sheet, plans: Plans, notes: list[str]) -> Iterator[Parsed]:
        """The sheet's blocks without its totals. Finding those takes a pass of its own, if a block has such a word."""
        layout, totals = sheet.layout, None
        for n_before, block in enumerate(sheet.parsed(plans, self._scored, notes)):
            if totals is None and block.may_have_totals and layout.options.footer_rows != 0:
                totals = self._totals(sheet)
                if len(totals) and n_before and totals[0] not in block.lines:
                    raise InputError(
                        f"There are subtotals in {layout.label}, from {layout.place(totals[0])}, which is too far "
                        "from its start to leave them out as it is read. Delete those rows, or save it as plain UTF-8."
                    )
                if len(totals):
                    notes.append(f"Skipped rows that sum up the others, first in {layout.place(totals[0])}.")
            yield block if totals is None else block.without(totals)

    def _totals(self, sheet: Sheet) -> np.ndarray:
        """Their lines. They are found from the same columns whichever are wanted, so that all passes agree."""
        layout, conventions = sheet.layout, self.conventions
        mark = conventions.options.decimal or conventions.file_mark or "."
        used = [at for at in range(len(layout.header)) if layout.column(at).present][:COLUMNS_SUMMED] or [0]
        numeric = [at for at in used if layout.column(at).holds_values]
        plans = {at: Plain(mark, whole=False) if at in numeric else None for at in used}
        lines, doubt = find_totals(sheet.parsed(plans, False, []), numeric, mark)
        if doubt:
            line, label = doubt[0], f'"{doubt[1]}"' if doubt[1] else "no label"
            raise InputError(
                f"{layout.place(line).capitalize()} of {layout.label} has {label} and may be a total, but its "
                "numbers do not prove it. Delete the totals, or leave out a last row with "
                f"{setting('footer_rows', 1)}. If it is data, use {setting('footer_rows', 0)}."
            )
        return lines

    def _collect(
        self, plans: dict[str, Plain | None], notes: list[str]
    ) -> tuple[list[_Origin], dict[str, _ColumnBuffer]]:
        expected = min(self._estimated_rows() * 9 // 8, _MOST_ROWS_EXPECTED)
        origins, buffers = [], {name: _ColumnBuffer(expected if plan else 0) for name, plan in plans.items()}
        for origin, raw in self._blocks(plans, notes):
            origins.append(origin)
            for name, piece in raw.items():
                buffers[name].add(piece)
        return origins, buffers

    def _partition(self, raw: dict[str, Raw], origins: list[_Origin], start: int, notes: list[str]) -> Partition:
        if not self._several:
            lines = _joined_lines([origin.lines for origin in origins])
            return Partition(raw, Table({}, lines, origins[0].row_word, tuple(notes)))
        n_rows = sum(len(origin.lines) for origin in origins)
        return Partition(raw, Table({}, range(start, start + n_rows), notes=tuple(notes)), _Places(origins))


def _located(names: Sequence[str], layout: SheetLayout, notes: list[str]) -> dict[str, int]:
    """Each column's position. Exports differ in the case of their headers, so that is forgiven."""
    spelt = in_other_case(names, layout.header)
    at = positions([spelt.get(name, name) for name in names], layout.header)
    if spelt:
        name = min(spelt)
        more = f", and {len(spelt) - 1} more in the same way" if len(spelt) > 1 else ""
        notes.append(f'Took the column "{spelt[name]}" of {layout.label} for "{name}"{more}.')
    return {name: at[spelt.get(name, name)] for name in names}


def _joined_lines(pieces: list[range | np.ndarray]) -> range | np.ndarray:
    if all(isinstance(piece, range) for piece in pieces):
        return range(pieces[0][0], pieces[-1][-1] + 1)
    return np.concatenate([np.asarray(piece, dtype=np.int64) for piece in pieces])
