"""What every source of rows offers: its cells as they are, and tables typed from them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from logitkit.data.cells.cells import Cells, Place, Raw
from logitkit.data.cells.columns import ColumnReader
from logitkit.data.options import Conventions, MissingCode
from logitkit.data.table import Kind, Numbers, Spellings, Table, in_other_case

Kinds = Mapping[str, Kind]

BATCH_ROWS = 2**17  # 1 MB a column: enough to hide the cost of a batch, and little to hold.
BYTES_PER_CELL = 8


@dataclass(frozen=True)
class Partition:
    """Consecutive rows whose columns are not yet typed."""

    columns: Mapping[str, Raw]
    rows: Table  # Without columns: the rows' numbers, and the source's notes.
    origin: Place | None = None  # Where there are several files, a row's line in its own.

    def place(self, row: int) -> str:
        return (self.origin or self.rows.place)(row)

    def __sizeof__(self) -> int:
        return sum((c.values if isinstance(c, Numbers) else c.codes).nbytes for c in self.columns.values())


class TableSource(ABC):
    """Named columns that are converted only when they are asked for. `kinds` forces the type of some."""

    names: tuple[str, ...]
    conventions: Conventions
    index: Any = None  # Of a pandas input.
    index_names: tuple[str, ...] = ()  # The columns that hold a stored index, and so are no predictors.
    files: tuple[Path, ...] = ()  # Where the rows come from.
    labels: Mapping[str, str] = MappingProxyType({})  # A statistical file's own, by column.
    missing_codes: tuple[MissingCode, ...] = ()  # Those that it declares, each with its column.
    value_labels: Mapping[str, Mapping[float, str]] = MappingProxyType({})  # Of its columns of numbers.

    @abstractmethod
    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        """Every row of the named columns."""

    def partitions(self, names: Sequence[str], kinds: Kinds, rows: int) -> Iterator[Partition]:
        """The same in one or more parts. A source that need not fit in memory gives at most `rows` at a time."""
        yield self.whole(names, kinds)

    def row_names(self) -> Cells | None:
        """The cells of a first column without a name, where R and pandas write a table's row names."""
        return None

    def size_hint(self, names: Sequence[str]) -> int | None:
        """About how many bytes `read` would hold, or None for data already in memory."""
        return None

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        kinds = kinds or {}
        return typed(self.whole(names, kinds), self.readers(names, kinds))

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        """Rows to be scored, in one or more tables of at most `rows`. Each has levels and notes of its own."""
        kinds = kinds or {}
        readers = self.readers(names, kinds)
        for partition in self.partitions(names, kinds, rows):
            yield from typed(partition, readers).slices(rows)

    def readers(self, names: Sequence[str], kinds: Kinds) -> dict[str, ColumnReader]:
        return {name: ColumnReader(name, kinds.get(name), self.conventions) for name in names}

    def names_as_written(self, wanted: Iterable[str]) -> list[str]:
        """In the user's letter case, for a file of text: exports differ in the case of their headers."""
        spelt = in_other_case(wanted, self.names) if self.conventions.untyped else {}
        written = {found: name for name, found in sorted(spelt.items())}
        return [written.get(name, name) for name in self.names]


def typed(partition: Partition, readers: Mapping[str, ColumnReader]) -> Table:
    notes = list(partition.rows.notes)
    columns = {name: readers[name].read(raw, partition.place, notes) for name, raw in partition.columns.items()}
    return replace(partition.rows, columns=columns, notes=tuple(notes), spellings=spellings_of(readers))


def spellings_of(readers: Mapping[str, ColumnReader]) -> dict[str, Spellings]:
    return {name: reader.spellings for name, reader in readers.items() if reader.spellings != Spellings()}
