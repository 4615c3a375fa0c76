"""Data in partitions that different processes read, typed as if it were one table.

Each partition reports its distinct cells. One reader decides on all of them together, and each partition then
looks its cells up. So a spelling, a level or a type seen in one partition alone means the same in all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logitkit.tables.builder import TableBuilder
from logitkit.tables.cells import Cells
from logitkit.tables.columns import Conventions, Raw
from logitkit.tables.frames import open_frame
from logitkit.tables.series import raw_column
from logitkit.tables.source import BATCH_ROWS, Kinds, ReadOptions, distinct_names, positions, slices
from logitkit.tables.table import Column, Numbers, Table


@dataclass(frozen=True)
class Partition:
    columns: Mapping[str, Raw]
    n_rows: int
    notes: tuple[str, ...] = ()

    @classmethod
    def of_frame(cls, frame: Any, names: Sequence[str], kinds: Kinds) -> Partition:
        source = open_frame(frame, ReadOptions())
        at = positions(names, source.header)
        columns = {name: raw_column(name, source.column_at(at[name]), kinds.get(name)) for name in names}
        return cls(columns, source.n_rows)

    @classmethod
    def of_table(cls, table: Table) -> Partition:
        """From a file that was typed by itself. Its labels have still to be merged with the others'."""
        columns = {
            name: column if isinstance(column, Numbers) else Cells(column.codes, column.levels, True)
            for name, column in table.columns.items()
        }
        return cls(columns, table.n_rows, table.notes)

    def __sizeof__(self) -> int:
        return sum((c.values if isinstance(c, Numbers) else c.codes).nbytes for c in self.columns.values())


class Distinct(NamedTuple):
    """One column's cells in one partition."""

    cells: Cells  # Without its codes.
    counts: list[int]
    first_rows: np.ndarray


class Report(NamedTuple):
    n_rows: int
    distinct: dict[str, Distinct]
    notes: tuple[str, ...]


def report(partition: Partition) -> list[Report]:
    distinct = {}
    for name, cells in partition.columns.items():
        if isinstance(cells, Cells) and partition.n_rows:
            first_rows = np.full(len(cells.values) + 1, partition.n_rows)
            np.minimum.at(first_rows, cells.codes, np.arange(partition.n_rows))
            distinct[name] = Distinct(replace(cells, codes=cells.codes[:0]), cells.counts, first_rows[:-1])
    return [Report(partition.n_rows, distinct, partition.notes)]


@dataclass(frozen=True)
class Glossary:
    """What every cell means. Called with a partition's position and the partition, it gives its table."""

    starts: list[int]
    meanings: dict[str, tuple[dict[Any, int], Column]]  # Each cell's row in a column whose last is missing.
    notes: tuple[str, ...]
    options: ReadOptions

    @classmethod
    def agreed(cls, reports: Sequence[Report], kinds: Kinds, options: ReadOptions) -> Glossary:
        starts = np.cumsum([0, *(found.n_rows for found in reports)]).tolist()
        builder, meanings = TableBuilder(Conventions(options), kinds), {}
        notes = [note for found in reports for note in found.notes]
        for name in dict.fromkeys(name for found in reports for name in found.distinct):
            pieces = [(at, r.distinct[name]) for at, r in zip(starts, reports, strict=False) if name in r.distinct]
            cells, place = _together(pieces)
            column = builder.column(name).read(cells, place, notes)
            meanings[name] = {cells.values[code]: row for row, code in enumerate(cells.codes[:-1])}, column
        return cls(starts, meanings, tuple(dict.fromkeys(notes)), options)

    def __call__(self, position: int, partition: Partition) -> Table:
        raw, columns = partition.columns, {}
        rows = Table({}, range(*self.starts[position : position + 2]), notes=() if position else self.notes)
        builder = TableBuilder(Conventions(self.options), {})
        for name, cells in raw.items():
            if isinstance(cells, Cells) and name in self.meanings:
                row_of, column = self.meanings[name]
                columns[name] = column.take(cells.spread([row_of.get(c, -1) for c in cells.values], -1, np.intp))
            else:
                columns[name] = builder.column(name).read(cells, rows.place, [])
        return replace(rows, columns=columns)


def _together(pieces: Sequence[tuple[int, Distinct]]) -> tuple[Cells, Callable[[int], str]]:
    """A row for each distinct cell, in order of first appearance, then one with no cell; and their places."""
    counts: dict[Any, int] = {}
    first_rows: dict[Any, int] = {}
    for start, (cells, piece_counts, piece_rows) in pieces:
        for cell, count, row in zip(cells.values, piece_counts, piece_rows.tolist(), strict=True):
            if count and cell not in first_rows:
                first_rows[cell] = start + row
            counts[cell] = counts.get(cell, 0) + count
    like = pieces[0][1].cells
    # Partitions that declare different categories declare no order between them.
    ordered = like.declared_order and any(len(piece.cells.values) == len(counts) for _, piece in pieces)
    values = next(p.cells.values for _, p in pieces if len(p.cells.values) == len(counts)) if ordered else [*counts]
    rows = np.array([first_rows.get(cell, np.iinfo(np.intp).max) for cell in values], np.intp)
    order = rows.argsort(kind="stable")
    cells = Cells(np.append(order, -1), values, like.categorical, ordered)
    vars(cells)["counts"] = [counts[cell] for cell in values]  # Those of the data, not of these few rows.
    return cells, lambda row: f"row {rows[order[row]]}"


class DaskFrameSource:
    """A Dask frame as any other table, for scoring: its partitions come to this process one by one."""

    index = None
    files: tuple[Path, ...] = ()

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self._frame, self._options = frame, options
        self._header = [str(name) for name in frame.columns]
        self.names = distinct_names(self._header)

    def select(self, names: Sequence[str]) -> Any:
        return self._frame[[self._frame.columns[at] for at in positions(names, self._header).values()]]

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        return open_frame(self.select(names or self.names[:1]).compute(), self._options).read(names, kinds)

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        builder, start = TableBuilder(Conventions(self._options), kinds or {}), 0
        for piece in self.select(names or self.names[:1]).to_delayed():
            partition = Partition.of_frame(piece.compute(), names, kinds or {})
            if partition.n_rows:
                numbers = range(start, start := start + partition.n_rows)
                yield from slices(builder.build(partition.columns, Table({}, numbers)), rows)
        if not start:
            yield self.read(names, kinds)

    def size_hint(self, names: Sequence[str]) -> None:
        return None
