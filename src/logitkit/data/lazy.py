"""polars LazyFrames, and so Parquet files: typed columns that need not fit in memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from logitkit.data.cells.cells import Raw, raw_column
from logitkit.data.options import Conventions, ReadOptions
from logitkit.data.polars_unstable import collect_in_batches
from logitkit.data.source import BYTES_PER_CELL, Kinds, Partition, TableSource
from logitkit.data.table import Kind, Table, distinct_names, positions
from logitkit.runtime.errors import InputError
from logitkit.runtime.files import protect

SMALLEST_SHARE = 0.25  # Of the rows asked for in a batch. Smaller pieces are worth the copy that joins them.
_SCANNED = re.compile(r"SCAN \[(.+?)(?:, \.\.\. \d+ other sources)?\]")


class LazySource(TableSource):
    def __init__(self, frame: pl.LazyFrame, options: ReadOptions, files: tuple[Path, ...] = ()) -> None:
        self.files, self._frame, self.conventions = files, frame, Conventions(options)
        with explained(self.files):
            self._schema = frame.collect_schema()
            if not files:  # Only its plan names the files that a query reads, and only the first of each scan.
                protect(map(Path, filter(os.path.isfile, _SCANNED.findall(frame.explain(optimized=False)))))
        # pandas stores a frame's unnamed index as a column.
        self.names = distinct_names([name for name in self._schema if not name.startswith("__index_level_")])

    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        return self.part(names, kinds, 0, None)

    def part(self, names: Sequence[str], kinds: Kinds, start: int, n_rows: int | None) -> Partition:
        with explained(self.files):
            frame = self._select(names).slice(start, n_rows).collect()
        return self._partition(frame, names, kinds, start)

    def partitions(self, names: Sequence[str], kinds: Kinds, rows: int) -> Iterator[Partition]:
        start = 0
        for frame in self._frames(self._select(names), rows):
            yield self._partition(frame, names, kinds, start)
            start += frame.height
        if start == 0:
            yield self.whole(names, kinds)

    def size_hint(self, names: Sequence[str]) -> int:
        with explained(self.files):
            return self._frame.select(pl.len()).collect().item() * len(names) * BYTES_PER_CELL

    def needs_glossary(self, name: str) -> bool:
        """Numbers and booleans mean the same whatever the other rows hold."""
        return not (self._schema[name].is_numeric() or self._schema[name] == pl.Boolean)

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        # By position, since polars takes a name such as "*" or "^a$" for a pattern.
        positions(names, self.names)
        return self._frame.select(pl.nth(list(positions(names, self._schema.names()).values()) or [0]))

    def _frames(self, selected: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
        """Batches that follow polars' own chunks, since one that spans two chunks has to be copied."""
        waiting: list[pl.DataFrame] = []
        held = 0
        with explained(self.files):
            for piece in collect_in_batches(selected):
                waiting.append(piece)
                if (held := held + piece.height) >= rows * SMALLEST_SHARE:
                    yield from _even_slices(waiting, rows)
                    waiting, held = [], 0
        if held:
            yield from _even_slices(waiting, rows)

    def _partition(self, frame: pl.DataFrame, names: Sequence[str], kinds: Kinds, start: int) -> Partition:
        raw = {name: self._raw(frame.get_column(name), kinds.get(name)) for name in names}
        return Partition(raw, Table({}, range(start, start + frame.height)))

    def _raw(self, series: pl.Series, kind: Kind | None) -> Raw:
        return raw_column(series.name, series, kind)


def _even_slices(pieces: list[pl.DataFrame], most_rows: int) -> Iterator[pl.DataFrame]:
    frame = pl.concat(pieces)
    count = -(-frame.height // most_rows)
    return frame.iter_slices(-(-frame.height // count))


@contextmanager
def explained(files: Sequence[Path], also: type[Exception] = OSError) -> Iterator[None]:
    """Turn polars' errors into ones that name what was being read."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, also) as error:
        what = "the LazyFrame"
        if files:
            what = f'"{files[0]}"' + (" and the files with it" if files[1:] else "")
        raise InputError(f"Could not read {what}: {str(error).strip().splitlines()[0]}") from error
