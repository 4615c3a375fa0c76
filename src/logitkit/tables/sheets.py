"""Files in which every cell is text until the whole column has been seen: CSV, TSV and workbooks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Protocol

import numpy as np

from logitkit.errors import InputError
from logitkit.tables import spellings
from logitkit.tables.builder import TableBuilder
from logitkit.tables.cells import Cells
from logitkit.tables.columns import Conventions, Raw
from logitkit.tables.layout import Layout
from logitkit.tables.numerals import mark_of_file
from logitkit.tables.plans import Parsed, Plain, Plans
from logitkit.tables.source import (
    BATCH_ROWS,
    BYTES_PER_CELL,
    Kinds,
    ReadOptions,
    distinct_names,
    in_other_case,
    positions,
    slices,
)
from logitkit.tables.table import Numbers, Table

_CELLS_SAMPLED = 5_000
_MOST_ROWS_EXPECTED = 2**23  # Room set aside for a column at first, whatever the first lines suggest.


class Sheet(Protocol):
    layout: Layout
    separator: str

    def estimated_rows(self) -> int: ...

    def parsed(self, plans: Plans, notes: list[str]) -> Iterator[Parsed]:
        """At least one block, which may have no rows."""


@dataclass(frozen=True)
class _Origin:
    layout: Layout
    lines: range | np.ndarray


class _Pile:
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


class SheetSource:
    """One or more sheets, stacked by column name."""

    index = None
    forgives_case = True

    def __init__(self, sheets: Sequence[Sheet], options: ReadOptions, files: tuple[Path, ...]) -> None:
        first = sheets[0]
        self.files, self._sheets = files, sheets
        self.names = distinct_names(first.layout.header)
        sample = [cell for row in first.layout.sample for cell in row.cells][:_CELLS_SAMPLED]
        mark = mark_of_file(sample, first.separator)
        self._conventions = Conventions(options, True, mark, doubt_points=first.separator == ";")

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        plans = self._plans(names, kinds or {})
        notes: list[str] = []
        origins, piles = self._collect(plans, notes)
        # Numbers have lost their spelling, so a column that was not plain to the end is read again.
        if spoilt := [name for name, pile in piles.items() if pile.n_numbers and pile.cells]:
            piles |= self._collect(dict.fromkeys(spoilt), [])[1]
        raw = {name: piles.pop(name).joined() for name in plans}
        return self._table(TableBuilder(self._conventions, kinds or {}), raw, origins, 0, notes)

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        plans = self._plans(names, kinds or {})
        builder = TableBuilder(self._conventions, kinds or {})
        for name, plan in plans.items():
            if plan and plan.mark:
                builder.column(name).parser.mark = plan.mark
        notes: list[str] = []
        start = n_said = 0
        for origin, raw in self._blocks(plans, notes):
            if len(origin.lines):
                yield from slices(self._table(builder, raw, [origin], start, notes[n_said:]), rows)
                start, n_said = start + len(origin.lines), len(notes)
        if start == 0:
            yield self.read(names, kinds)

    def size_hint(self, names: Sequence[str]) -> int:
        return self._estimated_rows() * len(names) * BYTES_PER_CELL

    def _estimated_rows(self) -> int:
        return sum(sheet.estimated_rows() for sheet in self._sheets)

    def _plans(self, names: Sequence[str], kinds: Kinds) -> dict[str, Plain | None]:
        layout = self._sheets[0].layout
        return {
            name: self._plan([row.cells[at] for row in layout.sample if at < len(row.cells)])
            if kinds.get(name, "numbers") == "numbers"
            else None
            for name, at in _located(names, layout, []).items()
        }

    def _plan(self, sample: list[str]) -> Plain | None:
        """How to try a column quickly. Where that succeeds, its cells would have given the same numbers."""
        conventions = self._conventions
        texts = [text for text in set(map(spellings.fold, sample)) if text not in spellings.MISSING]
        if any(spellings.plain_number(text.replace(",", ".")) is None for text in texts):
            return None
        marks = {mark for mark in ".," if any(mark in text for text in texts)}
        proven = next(filter(None, map(spellings.proven_mark, texts)), None)
        mark = conventions.options.decimal or proven or conventions.file_mark
        mark = mark or (None if conventions.doubt_points else ".")
        return Plain(mark, whole=not marks) if marks <= {mark} else None

    def _blocks(self, plans: dict[str, Plain | None], notes: list[str]) -> Iterator[tuple[_Origin, dict[str, Raw]]]:
        for sheet in self._sheets:
            try:
                at = _located(list(plans), sheet.layout, notes)
            except InputError as error:
                raise InputError(f"In {sheet.layout.label}: {error}") from None
            notes += [note for note in sheet.layout.notes if note not in notes]
            by_position = {at[name]: plan for name, plan in plans.items()}
            for lines, columns in sheet.parsed(by_position, notes):
                yield _Origin(sheet.layout, lines), {name: columns[at[name]] for name in plans}

    def _collect(self, plans: dict[str, Plain | None], notes: list[str]) -> tuple[list[_Origin], dict[str, _Pile]]:
        expected = min(self._estimated_rows() * 9 // 8, _MOST_ROWS_EXPECTED)
        origins, piles = [], {name: _Pile(expected if plan else 0) for name, plan in plans.items()}
        for origin, raw in self._blocks(plans, notes):
            origins.append(origin)
            for name, piece in raw.items():
                piles[name].add(piece)
        return origins, piles

    def _table(
        self, builder: TableBuilder, raw: dict[str, Raw], origins: list[_Origin], start: int, notes: list[str]
    ) -> Table:
        starts = list(accumulate((len(origin.lines) for origin in origins), initial=0))
        if len(self._sheets) == 1:
            lines = _joined_lines([origin.lines for origin in origins])
            return builder.build(raw, Table({}, lines, origins[0].layout.row_word, tuple(notes)))

        def place(row: int) -> str:
            at = bisect_right(starts, row) - 1
            layout = origins[at].layout
            return f"{layout.row_word} {origins[at].lines[row - starts[at]]} of {layout.label}"

        return builder.build(raw, Table({}, range(start, start + starts[-1]), notes=tuple(notes)), place)


def _located(names: Sequence[str], layout: Layout, notes: list[str]) -> dict[str, int]:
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
