"""Data that comes in partitions, streamed or on a cluster, typed as if it were one table.

Each partition reports its distinct cells. One reader decides on all of them together, and each partition then
looks its cells up. So a spelling, a level or a type that is seen in one partition alone means the same in all.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.cells.cells import Cells, Raw, is_absent
from logitkit.data.cells.columns import ColumnReader
from logitkit.data.source import Kinds, Partition, TableSource, spellings_of, typed
from logitkit.data.table import Categories, Column, Numbers, Ranking, Spellings, Table
from logitkit.runtime.errors import InputError

MOST_CELLS = 2**17  # Distinct values in a column. That is far past the limit on levels, so more must be numbers.
CELLS_KEPT = 1000  # Of such a column. The rest are reduced to one example for each pattern of digits.
_DIGIT = re.compile(r"(?<=\d)\d|[1-9]")  # Any digit except a leading zero.

Where = int | str  # A row's position, or its line and file in words.


@dataclass(frozen=True)
class Distinct:
    """One column's cells in some partitions."""

    seen: dict[Any, tuple[int, Where]]  # Each cell's count and first place, in order of appearance.
    like: Cells  # Without rows: what the column's type declares.
    thinned: bool = False

    @classmethod
    def of(cls, cells: Cells, partition: Partition) -> Distinct:
        n_rows = len(cells.codes)
        first_rows = np.full(len(cells.values) + 1, n_rows)
        np.minimum.at(first_rows, cells.codes, np.arange(n_rows))
        # A frame's partition does not know how many rows come before it.
        lined = (
            partition.origin or partition.rows.row_word != "row" or not isinstance(partition.rows.row_numbers, range)
        )
        seen: dict[Any, tuple[int, Where]] = {}
        for row, at in sorted(zip(first_rows.tolist(), range(len(cells.values)), strict=False)):
            if row < n_rows and not is_absent(cells.values[at]):
                seen[cells.values[at]] = cells.counts[at], partition.place(row) if lined else row
        return cls(seen, replace(cells, codes=cells.codes[:0], values=cells.values if cells.declared_order else ()))

    def followed_by(self, other: Distinct, offset: int) -> Distinct:
        seen = self.seen.copy()
        for cell, (count, where) in other.seen.items():
            before, first = seen.get(cell) or (0, where + offset if isinstance(where, int) else where)
            seen[cell] = before + count, first
        shorter, like = sorted([other.like, self.like], key=lambda cells: len(cells.values))
        later = iter(like.values)
        if like.ranking and not all(level in later for level in shorter.values):  # They state different orders.
            like = replace(like, ranking=Ranking.LOST)
        return Distinct(seen, like, self.thinned or other.thinned)

    def thin(self) -> Distinct:
        """Keep one example of each pattern of digits: how numbers are read depends on their format alone."""
        cells = iter(self.seen.items())
        seen, examples = dict(islice(cells, CELLS_KEPT)), dict[str, Any]()
        for cell, (count, where) in cells:
            example = examples.setdefault(_DIGIT.sub("9", str(cell)), cell)
            before, first = seen.get(example) or (0, where)
            seen[example] = before + count, first
        return Distinct(seen, self.like, thinned=True)

    def together(self) -> tuple[Cells, list[str]]:
        """A column with a row for each distinct cell and a last, missing row; and where each cell was first seen."""
        # Partitions that declare different categories declare no order between them.
        declared = self.like.declared_order and self.seen.keys() <= set(self.like.values)
        values = list(self.like.values if declared else self.seen)
        position = {cell: at for at, cell in enumerate(values)}
        codes = np.array([*map(position.__getitem__, self.seen), -1])
        ranking = Ranking.LOST if self.like.ranking and not declared else self.like.ranking
        cells = Cells(codes, values, self.like.categorical, declared, ranking)
        vars(cells)["counts"] = [self.seen.get(cell, (0,))[0] for cell in values]  # The counts in all the data.
        return cells, [f"row {where}" if isinstance(where, int) else where for _, where in self.seen.values()]


@dataclass(frozen=True)
class Inventory:
    """What some partitions hold. Inventories add up, in the order of the rows."""

    lengths: list[int] = field(default_factory=list)
    distinct: dict[str, Distinct] = field(default_factory=dict)
    numeric: frozenset[str] = frozenset()  # Columns that came as numbers in some partition.
    notes: tuple[str, ...] = ()
    unlimited: Collection[str] = ()  # Columns of ids, which may have any number of labels.

    @classmethod
    def of(cls, unlimited: Collection[str], partition: Partition) -> Inventory:
        n_rows = partition.rows.n_rows
        columns = partition.columns if n_rows else {}
        distinct = {name: Distinct.of(raw, partition) for name, raw in columns.items() if isinstance(raw, Cells)}
        return cls([n_rows], distinct, frozenset(columns.keys() - distinct.keys()), partition.rows.notes, unlimited)

    def __add__(self, other: Inventory) -> Inventory:
        distinct, offset = dict(self.distinct), sum(self.lengths)
        for name, later in other.distinct.items():
            found = distinct.get(name, Distinct({}, later.like)).followed_by(later, offset)
            if len(found.seen) > MOST_CELLS and name not in self.unlimited:
                found = found.thin()
                if 2 * len(found.seen) > MOST_CELLS:
                    raise _too_many_labels(name)
            distinct[name] = found
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Inventory(self.lengths + other.lengths, distinct, self.numeric | other.numeric, notes, self.unlimited)

    def to_read_as_cells(self) -> Kinds:
        """Numbers have lost their spelling, so a column that is not numbers throughout must be read again."""
        return dict.fromkeys(sorted(self.numeric & self.distinct.keys()), "categories")


class _Meanings(NamedTuple):
    row_of: dict[Any, int]
    column: Column  # Its last row is missing.

    def of(self, cells: Cells) -> Column:
        column = self.column.take(np.array([self.row_of.get(cell, -1) for cell in cells.values] + [-1]))
        if isinstance(column, Categories) and not column.declared_order:  # Drop unused levels: each costs time.
            own = Cells(column.codes, column.levels).held()
            column = Categories(own.codes, tuple(own.values), ranking=column.ranking)
        return column.take(cells.codes)


@dataclass(frozen=True)
class Glossary:
    """What every cell means. Called with a partition's position and the partition, it gives its table."""

    meanings: dict[str, _Meanings]
    readers: dict[str, ColumnReader]  # For the other columns, which each partition can read by itself.
    notes: tuple[str, ...]
    spellings: Mapping[str, Spellings]
    lengths: list[int]  # Of the partitions.
    parses: bool  # Some column holds too many numbers as text for a lookup, so making a table is slow.

    @classmethod
    def agreed(cls, inventory: Inventory, source: TableSource, names: Sequence[str], kinds: Kinds) -> Glossary:
        readers, meanings, notes = source.readers(names, kinds), {}, list(inventory.notes)
        for name in filter(inventory.distinct.__contains__, names):
            distinct = inventory.distinct[name]
            cells, places = distinct.together()
            column = readers[name].read(cells, places.__getitem__, notes)
            if not distinct.thinned:
                meanings[name] = _Meanings({cell: row for row, cell in enumerate(distinct.seen)}, column)
            elif not isinstance(column, Numbers):
                raise _too_many_labels(name)
        others = {name: reader for name, reader in readers.items() if name not in meanings}
        parses = len(meanings) < len(inventory.distinct)
        return cls(meanings, others, tuple(notes), spellings_of(readers), inventory.lengths, parses)

    def __call__(self, position: int, partition: Partition) -> Table:
        rest = {name: partition.columns[name] for name in self.readers}
        table = typed(replace(partition, columns=rest), {name: copy(reader) for name, reader in self.readers.items()})
        columns = {
            name: table.columns.get(name) or self._looked_up(name, raw) for name, raw in partition.columns.items()
        }
        return replace(table, columns=columns, notes=() if position else self.notes, spellings={})

    def _looked_up(self, name: str, raw: Raw) -> Column:
        """Only a partition without rows can have numbers here."""
        return self.meanings[name].of(raw if isinstance(raw, Cells) else Cells.of([]))


def _too_many_labels(name: str) -> InputError:
    return InputError(
        f'"{name}" has more than {MOST_CELLS:,} different labels, which is past the limit on levels. '
        "If it identifies rows, leave it out; otherwise merge its rare levels."
    )
