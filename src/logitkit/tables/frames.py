"""Tables that are already in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logitkit.errors import InputError
from logitkit.tables.builder import TableBuilder
from logitkit.tables.columns import Conventions
from logitkit.tables.series import is_column, library_of, raw_column
from logitkit.tables.source import BATCH_ROWS, Kinds, ReadOptions, distinct_names, positions, slices
from logitkit.tables.table import Table


@dataclass(frozen=True, eq=False)
class FrameSource:
    header: Sequence[str]
    column_at: Callable[[int], Any]
    n_rows: int
    options: ReadOptions
    index: Any = None
    files: tuple[Path, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return distinct_names(self.header)

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        kinds = kinds or {}
        raw = {
            name: raw_column(name, self.column_at(position), kinds.get(name))
            for name, position in positions(names, self.header).items()
        }
        return TableBuilder(Conventions(self.options), kinds).build(raw, Table({}, range(self.n_rows)))

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        return slices(self.read(names, kinds), rows)

    def size_hint(self, names: Sequence[str]) -> None:
        return None


def open_frame(data: Any, options: ReadOptions) -> FrameSource:
    library = library_of(data)
    if library == "pandas" and getattr(data, "ndim", 0) == 2:
        header = [str(name) for name in data.columns]
        return FrameSource(header, lambda at: data.iloc[:, at], len(data), options, data.index)
    if library == "polars" and hasattr(data, "to_series"):
        return FrameSource(data.columns, data.to_series, data.height, options)
    if library == "pyarrow" and hasattr(data, "column_names"):
        return FrameSource(data.column_names, data.column, data.num_rows, options)
    if isinstance(data, Mapping):
        return _open_mapping(data, options)
    raise InputError(
        f"The data must be a pandas, polars or Arrow table, a dict of columns or a path, not a {type(data).__name__}."
    )


def _open_mapping(data: Mapping[Any, Any], options: ReadOptions) -> FrameSource:
    header, columns = [str(name) for name in data], list(data.values())
    for name, column in zip(header, columns, strict=True):
        if not is_column(column):
            raise InputError(f'Column "{name}" must be a list or a one-dimensional array. For one row, write [value].')
        if len(column) != len(columns[0]):
            raise InputError(f'Column "{name}" has {len(column)} rows, but "{header[0]}" has {len(columns[0])}.')
    return FrameSource(header, columns.__getitem__, len(columns[0]) if columns else 0, options)
