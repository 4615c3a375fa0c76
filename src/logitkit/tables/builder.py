"""Assemble typed columns into tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from logitkit.tables.cells import Place
from logitkit.tables.columns import ColumnReader, Conventions, Raw
from logitkit.tables.source import Kinds
from logitkit.tables.table import Table


@dataclass
class TableBuilder:
    """Types the columns of one read, or of each batch of one pass."""

    conventions: Conventions
    kinds: Kinds
    _readers: dict[str, ColumnReader] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def column(self, name: str) -> ColumnReader:
        if name not in self._readers:
            self._readers[name] = ColumnReader(name, self.kinds.get(name), self.conventions)
        return self._readers[name]

    def build(self, raw: Mapping[str, Raw], rows: Table, place: Place | None = None) -> Table:
        """Fill `rows`, a table without columns. A column's notes come with the first batch to have any."""
        columns, notes = {}, list(rows.notes)
        for name, cells in raw.items():
            said: list[str] = []
            columns[name] = self.column(name).read(cells, place or rows.place, said)
            if said and name not in self._said:
                self._said.add(name)
                notes += said
        return Table(columns, rows.row_numbers, rows.row_word, tuple(notes))
