"""Parquet files and polars LazyFrames: typed columns that need not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from logitkit.errors import InputError
from logitkit.tables.builder import TableBuilder
from logitkit.tables.columns import Conventions
from logitkit.tables.series import raw_column
from logitkit.tables.source import BATCH_ROWS, BYTES_PER_CELL, Kinds, ReadOptions, distinct_names, positions
from logitkit.tables.table import Table

SMALLEST_SHARE = 0.25  # Of the rows asked for in a batch. Smaller pieces are worth the copy that joins them.


class LazySource:
    index = None

    def __init__(self, frame: pl.LazyFrame, options: ReadOptions, files: tuple[Path, ...] = ()) -> None:
        self.files, self._frame, self._options = files, frame, options
        with _explained(self.files):
            columns = frame.collect_schema().names()
        # pandas stores a frame's unnamed index as a column, which `y ~ .` must not take.
        self.names = distinct_names([name for name in columns if not name.startswith("__index_level_")])

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        builder = TableBuilder(Conventions(self._options), kinds or {})
        return self._table(collected(self.select(names), self.files), names, builder, 0)

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        builder = TableBuilder(Conventions(self._options), kinds or {})
        start = 0
        for frame in self._frames(self.select(names), rows):
            yield self._table(frame, names, builder, start)
            start += frame.height
        if start == 0:
            yield self.read(names, kinds)

    def size_hint(self, names: Sequence[str]) -> int:
        return collected(self._frame.select(pl.len()), self.files).item() * len(names) * BYTES_PER_CELL

    def select(self, names: Sequence[str]) -> pl.LazyFrame:
        # By position, since polars takes a name such as "*" or "^a$" for a pattern.
        positions(names, self.names)
        at = positions(names, self._frame.collect_schema().names())
        return self._frame.select(pl.nth(list(at.values()) or [0]))

    def _frames(self, selected: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
        """Cut where polars cut them, since a batch that spans two of its pieces has to be copied."""
        waiting: list[pl.DataFrame] = []
        held = 0
        with _explained(self.files):
            for piece in selected.collect_batches():
                waiting.append(piece)
                if (held := held + piece.height) >= rows * SMALLEST_SHARE:
                    yield from _even_slices(waiting, rows)
                    waiting, held = [], 0
        if held:
            yield from _even_slices(waiting, rows)

    def _table(self, frame: pl.DataFrame, names: Sequence[str], builder: TableBuilder, start: int) -> Table:
        raw = {name: raw_column(name, frame.get_column(name), builder.kinds.get(name)) for name in names}
        return builder.build(raw, Table({}, range(start, start + frame.height)))


def _even_slices(pieces: list[pl.DataFrame], most_rows: int) -> Iterator[pl.DataFrame]:
    frame = pl.concat(pieces)
    count = -(-frame.height // most_rows)
    return frame.iter_slices(-(-frame.height // count))


def open_parquet(paths: Sequence[Path], options: ReadOptions, files: tuple[Path, ...]) -> LazySource:
    partitioned = len(paths) > 1 and all("=" in path.parent.name for path in paths)
    scan = partial(pl.scan_parquet, glob=False, hive_partitioning=partitioned)
    whole = scan(list(paths))
    with _explained(files):
        schemas = [scan(path, hive_partitioning=False).collect_schema() for path in paths]
        if all(schema == schemas[0] for schema in schemas):
            return LazySource(whole, options, files)
        _check_stackable(paths, schemas)
        # Typed by all the folders, since site=01 by itself would be the number 1.
        keys = {unquote(part.partition("=")[0]) for part in paths[0].parent.parts if partitioned and "=" in part}
        folders = {name: dtype for name, dtype in whole.collect_schema().items() if name in keys}
        parts = [scan(path, hive_schema=folders or None) for path in paths]
    return LazySource(pl.concat(parts, how="diagonal_relaxed"), options, files)


def _check_stackable(paths: Sequence[Path], schemas: Sequence[pl.Schema]) -> None:
    """pandas types each file by its own rows: a gap makes whole numbers floats, and an empty column has no type."""
    first: dict[str, tuple[Path, pl.DataType]] = {}
    for path, schema in zip(paths, schemas, strict=True):
        if odd := schema.keys() ^ schemas[0].keys():
            raise InputError(f'The column "{min(odd)}" is in only one of "{paths[0]}" and "{path}".')
        for name, dtype in schema.items():
            if dtype != pl.Null:
                earlier, seen = first.setdefault(name, (path, dtype))
                if dtype != seen and not (dtype.is_numeric() and seen.is_numeric()):
                    raise InputError(
                        f'The column "{name}" is {seen} in "{earlier}" and {dtype} in "{path}". Give it one type.'
                    )


def collected(frame: pl.LazyFrame, files: Sequence[Path]) -> pl.DataFrame:
    with _explained(files):
        return frame.collect()


@contextmanager
def _explained(files: Sequence[Path]) -> Iterator[None]:
    """Turn polars' errors into ones that name what was being read."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        what = "the LazyFrame"
        if files:
            what = f'"{files[0]}"' + (" and the files with it" if files[1:] else "")
        raise InputError(f"Could not read {what}: {str(error).strip().splitlines()[0]}") from error
