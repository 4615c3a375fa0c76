"""Parquet files. polars reads their rows; PyArrow knows their folders' keys, category orders and stored index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from logitkit.data.cells.cells import Cells, Raw, covering_order, raw_cells
from logitkit.data.frames import index_columns, stored_categoricals
from logitkit.data.lazy import LazySource, explained
from logitkit.data.options import ReadOptions
from logitkit.data.rereading import PipedFile
from logitkit.data.source import Kinds, Partition
from logitkit.data.table import Kind, Ranking
from logitkit.runtime.errors import Caution, InputError

_LABELS = (pl.String, pl.Categorical)


class ParquetSource(LazySource):
    def __init__(
        self, stored: Sequence[Path | PipedFile], root: Path | None, options: ReadOptions, files: tuple[Path, ...]
    ) -> None:
        """Below `root`, a folder named like site=a gives its files a column."""
        self._stored = stored  # A pipe's copy lasts as long as it is held.
        paths: list[Any] = [path if isinstance(path, Path) else path.rewound() for path in stored]
        self._paths, self._orders = paths, dict[str, list[Any]]()
        with explained(files, pa.ArrowException):
            super().__init__(_stacked(paths, _folder_keys(paths, root) if root else pl.DataFrame()), options, files)
            self._arrow = parquet.read_schema(paths[0])
        self.index_names = index_columns(self._arrow)
        written = stored_categoricals(self._arrow).items()  # polars knows the order of its own.
        self._categoricals = {name: ordered for name, ordered in written if self._schema.get(name) != pl.Enum}

    def needs_glossary(self, name: str) -> bool:
        return name in self._categoricals or super().needs_glossary(name)

    def _partition(self, frame: pl.DataFrame, names: Sequence[str], kinds: Kinds, start: int) -> Partition:
        partition = super()._partition(frame, names, kinds, start)
        lost = [name for name in names if self._orders.get(name) == [] and self._had_order(name)]
        if not lost or not frame.height or self.conventions.fitted:
            return partition
        notes = tuple(
            Caution(f'The files keep no order for the categories of "{name}", so they were sorted.') for name in lost
        )
        return replace(partition, rows=replace(partition.rows, notes=notes))

    def _raw(self, series: pl.Series, kind: Kind | None) -> Raw:
        name = series.name
        if name not in self._categoricals or kind in ("numbers", "dates", "text"):
            return super()._raw(series, kind)
        if name not in self._orders:
            with explained(self.files, pa.ArrowException):
                self._orders[name] = self._order(name)
        cells, order = raw_cells(name, series), self._orders[name]
        if not order:
            return replace(cells, categorical=True, ranking=Ranking.LOST if self._had_order(name) else Ranking.NONE)
        ranking = Ranking.of(self._categoricals[name])
        return replace(Cells.joined([cells], order), categorical=True, declared_order=True, ranking=ranking)

    def _had_order(self, name: str) -> bool:
        """Categories that are numbers are in the order of their values, unless their type says that they have one."""
        return self._schema[name] in _LABELS or self._categoricals[name]

    def _order(self, name: str) -> list[Any]:
        """A row group of text lists its categories, if it was written with a dictionary."""
        lists: list[list[Any]] = []
        for path in self._paths if name in self._arrow.names else ():
            with parquet.ParquetFile(path) as file:
                for group in range(file.num_row_groups):
                    if _is_plain(file.metadata.row_group(group), name):
                        return []
                    for batch in file.iter_batches(1, [group], [name], use_threads=False):
                        if hasattr(batch.column(0), "dictionary"):
                            lists.append(batch.column(0).dictionary.to_pylist())
                        break
        return covering_order(lists)


def _is_plain(group: Any, name: str) -> bool:
    """PyArrow would make a dictionary for such a column, in the order of its rows."""
    chunks = (chunk for chunk in map(group.column, range(group.num_columns)) if chunk.path_in_schema == name)
    return group.num_rows > 0 and not any("DICTIONARY" in encoding for chunk in chunks for encoding in chunk.encodings)


def _folder_keys(paths: Sequence[Path], root: Path) -> pl.DataFrame:
    """A row for each file. Its keys are typed together, since site=01 by itself would be the number 1."""
    inside = [path.relative_to(root) for path in paths]
    names = dict.fromkeys(
        unquote(part.partition("=")[0]) for path in inside for part in path.parent.parts if "=" in part
    )
    if not names:
        return pl.DataFrame()
    from pyarrow import dataset

    hive = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    keys = [dataset.get_partition_keys(hive.parse(f"/{path.as_posix()}")) for path in inside]
    return pl.DataFrame([_typed(pl.Series(name, [key.get(name) for key in keys], pl.String)) for name in names])


def _typed(texts: pl.Series) -> pl.Series:
    truths = texts.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    readings = texts.cast(pl.Int64, strict=False), texts.cast(pl.Float64, strict=False), truths
    whole = (reading for reading in readings if reading.null_count() == texts.null_count())
    return next((reading for reading in whole if reading.n_unique() == texts.n_unique()), texts)  # 1.1 is not 1.10.


def _stacked(paths: Sequence[Path], keys: pl.DataFrame) -> pl.LazyFrame:
    """Neighbours that are alike are scanned together, which is quicker."""
    schemas = [pl.scan_parquet(path, glob=False, hive_partitioning=False).collect_schema() for path in paths]
    _check_stackable(paths, schemas)
    keys = keys.drop(schemas[0].names(), strict=False)  # Some writers keep a key in the files too.
    rows = keys.rows() if keys.width else [()] * len(paths)
    scans = []
    for (_, row), alike in groupby(zip(paths, schemas, rows, strict=True), key=lambda part: part[1:]):
        scan = pl.scan_parquet([path for path, *_ in alike], glob=False, hive_partitioning=False)
        values = (pl.lit(value, key.dtype).alias(key.name) for key, value in zip(keys, row, strict=True))
        scans.append(scan.with_columns(values))
    return pl.concat(scans, how="diagonal_relaxed")


def _check_stackable(paths: Sequence[Path], schemas: Sequence[pl.Schema]) -> None:
    """pandas types each file by its own rows: a gap makes whole numbers floats, and an empty column has no type."""
    first: dict[str, tuple[Path, pl.DataType]] = {}
    for path, schema in zip(paths, schemas, strict=True):
        if odd := schema.keys() ^ schemas[0].keys():
            raise InputError(f'The column "{min(odd)}" is in only one of "{paths[0]}" and "{path}".')
        for name, dtype in schema.items():
            if dtype != pl.Null:
                earlier, seen = first.setdefault(name, (path, dtype))
                alike = (dtype.is_numeric() and seen.is_numeric()) or (dtype in _LABELS and seen in _LABELS)
                if dtype != seen and not alike:
                    raise InputError(
                        f'The column "{name}" is {seen} in "{earlier}" and {dtype} in "{path}". Give it one type.'
                    )
