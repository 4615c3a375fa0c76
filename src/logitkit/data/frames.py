"""Tables that the caller holds: frames in memory or on Dask, and rows as dicts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from logitkit.data.cells.cells import is_column, library_of, raw_cells, raw_column
from logitkit.data.options import Conventions, ReadOptions
from logitkit.data.source import Kinds, Partition, TableSource
from logitkit.data.table import Ranking, Table, distinct_names, positions
from logitkit.runtime.errors import InputError, suggestion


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
        labels = data.columns.tolist()
        source = FrameSource(list(map(str, labels)), partial(_pandas_column, data, labels), len(data), options)
        source.index = data.index
    elif library == "polars" and hasattr(data, "to_series"):
        source = FrameSource(data.columns, data.to_series, data.height, options)
    elif library == "pyarrow" and hasattr(data, "column_names"):
        column_at = partial(_arrow_column, data, stored_categoricals(data.schema))
        source = FrameSource(data.column_names, column_at, data.num_rows, options)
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


def _pandas_column(frame: Any, labels: Sequence[Any], at: int) -> Any:
    """By name is three times as quick as by position. A name that is repeated has been refused."""
    return frame[labels[at]] if isinstance(labels[at], str) else frame.iloc[:, at]


def _arrow_column(table: Any, ordered: Mapping[str, bool], at: int) -> Any:
    field, column = table.schema.field(at), table.column(at)
    if _is_polars_categorical(field):
        import polars as pl

        return pl.Series(column)
    if ordered.get(field.name) and not hasattr(field.type, "index_type"):  # Parquet has made it plain numbers.
        return replace(raw_cells(field.name, column), categorical=True, ranking=Ranking.LOST)
    return column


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


def index_columns(schema: Any) -> tuple[str, ...]:
    """The columns in which pandas stored a frame's index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    return tuple(name for name in stored if isinstance(name, str))


def stored_categoricals(schema: Any) -> dict[str, bool]:
    """The columns that pandas or Arrow wrote as categories, and whether each was ordered."""
    in_pandas = {
        column["field_name"]: bool((column["metadata"] or {}).get("ordered"))
        for column in (schema.pandas_metadata or {}).get("columns", ())
        if column.get("pandas_type") == "categorical" and "field_name" in column
    }
    dictionaries = (field for field in schema if hasattr(field.type, "index_type"))
    return in_pandas | {field.name: field.type.ordered for field in dictionaries if not _is_polars_categorical(field)}


def _is_polars_categorical(field: Any) -> bool:
    """polars lists such a column's labels as they first appear, which is no order that anyone chose."""
    return any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())


class DaskFrameSource(TableSource):
    """A Dask frame as any other table, for scoring: its partitions come to this process one by one."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self._frame, self._header = frame, [str(name) for name in frame.columns]
        self.names, self.conventions = distinct_names(self._header), Conventions(options)

    def select(self, names: Sequence[str]) -> Any:
        at = positions(names or self.names[:1], self._header)
        return self._frame[[self._frame.columns[position] for position in at.values()]]

    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        return partition_of(self.select(names).compute(), names, kinds)

    def partitions(self, names: Sequence[str], kinds: Kinds, rows: int) -> Iterator[Partition]:
        start = 0
        for piece in self.select(names).to_delayed():
            partition = partition_of(piece.compute(), names, kinds, start)
            if partition.rows.n_rows:
                start += partition.rows.n_rows
                yield partition
        if not start:
            yield self.whole(names, kinds)


def as_table(data: Any, optional: Collection[str]) -> Any:
    """One dict of plain values, or a list of them, as a dict of columns. Anything else is left as it is.

    A key that only some have is missing in the others. If it is `optional`, a slip would get a score, so it is refused.
    """
    if isinstance(data, Mapping) and not any(map(is_column, data.values())):
        data = [data]
    if not isinstance(data, list | tuple) or not data or not all(isinstance(row, Mapping) for row in data):
        return data
    names = dict.fromkeys(name for row in data for name in row)
    for name in sorted(names.keys() & optional):
        if (at := next((at for at, row in enumerate(data) if name not in row), None)) is not None:
            hint = suggestion(name, [str(key) for key in data[at] if key not in optional])
            raise InputError(f'Row {at} has no key "{name}". If that value is missing, give it as None.{hint}')
    return {name: [row.get(name) for row in data] for name in names}
