"""Tables that are already in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from logitkit.errors import InputError
from logitkit.tables.arrow_schemas import index_columns, is_unordered_in_polars
from logitkit.tables.conventions import Conventions
from logitkit.tables.headers import distinct_names, positions
from logitkit.tables.options import ReadOptions
from logitkit.tables.series import is_column, library_of, raw_column
from logitkit.tables.source import Kinds, Partition, TableSource
from logitkit.tables.table import Table


class FrameSource(TableSource):
    def __init__(
        self, header: Sequence[str], column_at: Callable[[int], Any], n_rows: int, options: ReadOptions
    ) -> None:
        self._header, self._column_at, self._n_rows = header, column_at, n_rows
        self.names, self.conventions = distinct_names(header), Conventions(options)

    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        at = positions(names, self._header)
        raw = {name: raw_column(name, self._column_at(position), kinds.get(name)) for name, position in at.items()}
        return Partition(raw, Table({}, range(self._n_rows)))


def open_frame(data: Any, options: ReadOptions) -> FrameSource:
    library = library_of(data)
    if library == "pandas" and getattr(data, "ndim", 0) == 2:
        source = FrameSource([str(name) for name in data.columns], lambda at: data.iloc[:, at], len(data), options)
        source.index = data.index
    elif library == "polars" and hasattr(data, "to_series"):
        source = FrameSource(data.columns, data.to_series, data.height, options)
    elif library == "pyarrow" and hasattr(data, "column_names"):
        source = FrameSource(data.column_names, lambda at: _arrow_column(data, at), data.num_rows, options)
        source.index_names = index_columns(data.schema)
    elif isinstance(data, Mapping):
        source = _open_mapping(data, options)
    else:
        raise InputError(
            "The data must be a pandas, polars or Arrow table, a dict of columns or a path, "
            f"not a {type(data).__name__}."
        )
    return source


def partition_of(frame: Any, names: Sequence[str], kinds: Kinds, start: int = 0) -> Partition:
    """A frame that is one part of the data, from the row `start` on."""
    partition = open_frame(frame, ReadOptions()).whole(names, kinds)
    return replace(partition, rows=Table({}, range(start, start + partition.rows.n_rows)))


def _arrow_column(table: Any, at: int) -> Any:
    if not is_unordered_in_polars(table.schema.field(at)):
        return table.column(at)
    import polars as pl

    return pl.Series(table.column(at))


def _open_mapping(data: Mapping[Any, Any], options: ReadOptions) -> FrameSource:
    header, columns = [str(name) for name in data], list(data.values())
    for name, column in zip(header, columns, strict=True):
        if not is_column(column):
            raise InputError(f'Column "{name}" must be a list or a one-dimensional array. For one row, write [value].')
        if len(column) != len(columns[0]):
            raise InputError(f'Column "{name}" has {len(column)} rows, but "{header[0]}" has {len(columns[0])}.')
    index = _common_index(dict(zip(header, columns, strict=True)))
    if index is not None:
        columns = [column.reindex(index) for column in columns]
    source = FrameSource(header, columns.__getitem__, len(columns[0]) if columns else 0, options)
    source.index = index
    return source


def _common_index(columns: Mapping[str, Any]) -> Any:
    """The first Series' index, if others have its labels in another order. None if rows pair by position."""
    indexes = {name: c.index for name, c in columns.items() if library_of(c) == "pandas" and hasattr(c, "iloc")}
    first = next(iter(indexes), "")
    differing = [name for name, index in indexes.items() if not index.equals(indexes[first])]
    for name in differing:
        index = indexes[name]
        if len(indexes) < len(columns) or not index.is_unique or not index.isin(indexes[first]).all():
            raise InputError(
                f'The Series "{first}" and "{name}" have different indexes, so their rows cannot be paired. '
                "Join them in a DataFrame or, to pair them by position, give each one's .to_numpy()."
            )
    return indexes[first] if differing else None
