"""Parquet files and polars LazyFrames: typed columns that need not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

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
        with self._explained():
            columns = frame.collect_schema().names()
        # pandas stores a frame's unnamed index as a column, which `y ~ .` must not take.
        self.names = distinct_names([name for name in columns if not name.startswith("__index_level_")])

    def read(self, names: Sequence[str], kinds: Kinds | None = None) -> Table:
        builder = TableBuilder(Conventions(self._options), kinds or {})
        with self._explained():
            frame = self.select(names).collect()
        return self._table(frame, names, builder, 0)

    def batches(self, names: Sequence[str], kinds: Kinds | None = None, rows: int = BATCH_ROWS) -> Iterator[Table]:
        builder = TableBuilder(Conventions(self._options), kinds or {})
        start = 0
        for frame in self._frames(self.select(names), rows):
            yield self._table(frame, names, builder, start)
            start += frame.height
        if start == 0:
            yield self.read(names, kinds)

    def size_hint(self, names: Sequence[str]) -> int:
        with self._explained():
            return self._frame.select(pl.len()).collect().item() * len(names) * BYTES_PER_CELL

    def select(self, names: Sequence[str]) -> pl.LazyFrame:
        # By position, since polars takes a name such as "*" or "^a$" for a pattern.
        positions(names, self.names)
        at = positions(names, self._frame.collect_schema().names())
        return self._frame.select(pl.nth(list(at.values()) or [0]))

    def _frames(self, selected: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
        """Cut where polars cut them, since a batch that spans two of its pieces has to be copied."""
        waiting: list[pl.DataFrame] = []
        held = 0
        with self._explained():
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

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            what = "the LazyFrame"
            if self.files:
                what = f'"{self.files[0]}"' + (" and the files with it" if self.files[1:] else "")
            raise InputError(f"Could not read {what}: {str(error).strip().splitlines()[0]}") from error


def _even_slices(pieces: list[pl.DataFrame], most_rows: int) -> Iterator[pl.DataFrame]:
    frame = pl.concat(pieces)
    count = -(-frame.height // most_rows)
    return frame.iter_slices(-(-frame.height // count))


def open_parquet(paths: Sequence[Path], options: ReadOptions, files: tuple[Path, ...]) -> LazySource:
    partitioned = len(paths) > 1 and all("=" in path.parent.name for path in paths)
    frame = pl.scan_parquet(list(paths), glob=False, hive_partitioning=partitioned)
    return LazySource(frame, options, files)
