"""Writing scored rows as they come, in the format that the file's name asks for."""

from __future__ import annotations

import gzip
import io
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import polars as pl

from logitkit.cli.outputs import opened
from logitkit.errors import InputError
from logitkit.report.formats import FORMULA_START, PLAIN_NUMBER, csv_text

Frames = Iterable[pl.DataFrame]

# CSV under one of these names would fail in whatever opened it.
_NOT_WRITTEN = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".zip", ".zst", ".bz2", ".xz"}
_GZIP_LEVEL = 3  # Digits hardly compress, so more effort buys little.


def writer_for(path: str | None) -> Callable[[Frames], None]:
    name = Path((path or "").lower())
    zipped = name.suffix == ".gz"
    suffix = Path(name.stem).suffix if zipped else name.suffix
    parquet = suffix in (".parquet", ".pq")
    if suffix in _NOT_WRITTEN or (parquet and zipped):
        raise InputError(f'--output cannot write "{path}". Name a .csv, .tsv, .csv.gz or .parquet file.')
    if parquet:
        return partial(_write_parquet, path)
    return partial(_write_text, path, "\t" if suffix == ".tsv" else ",", zipped)


def _write_text(path: str | None, separator: str, zipped: bool, frames: Frames) -> None:
    with ExitStack() as stack:
        file: io.BufferedIOBase = stack.enter_context(opened(path))  # type: ignore[assignment]
        if zipped:
            file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file))
        for position, frame in enumerate(frames):
            text = io.BytesIO()  # polars would hide a closed pipe inside an error of its own.
            _without_formulas(frame).write_csv(text, include_header=position == 0, separator=separator)
            file.write(text.getbuffer())


def _write_parquet(path: str | None, frames: Frames) -> None:
    from pyarrow import parquet

    with opened(path) as file, ExitStack() as stack:
        writer = None
        for frame in frames:
            table = frame.to_arrow()
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema, compression="zstd"))
            writer.write_table(table.cast(writer.schema))


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """What `csv_text` does to a cell, for whole columns."""

    def guarded(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String or not (risky := column.str.contains(FORMULA_START)).any():
            return column
        return ("'" + column).zip_with(risky & ~column.str.contains(PLAIN_NUMBER), column)

    return pl.DataFrame({csv_text(column.name): guarded(column) for column in frame})
