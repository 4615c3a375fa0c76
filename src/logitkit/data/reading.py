"""Opening data: a frame, a path, a pattern, a folder or standard input becomes a `TableSource`.

Each reader is imported when it is needed, so that a user of pandas does not wait for polars.
"""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from logitkit.data.cells.cells import is_dask, library_of
from logitkit.data.cells.vocabulary import Vocabulary
from logitkit.data.frames import DaskFrameSource, open_frame
from logitkit.data.options import ReadOptions
from logitkit.data.rereading import PipedFile
from logitkit.data.source import TableSource
from logitkit.runtime.errors import InputError, suggestion
from logitkit.runtime.files import protect

__all__ = ["ReadOptions", "TableSource", "open_table"]

_DEFAULTS = ReadOptions()
_SIGNATURES = {
    "Parquet": rb"PAR1",
    "Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",  # Before Stata 13: the version, the byte order, and a 1.
    "SPSS": rb"\$FL[23]",
    # Five titles of 40 bytes, a table of 256 characters, and this word, in lines of up to 80.
    "SPSS portable": rb"(?s).{200,500}SPSSPORT",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_SIGNATURE_BYTES = 512
# A label, or several, and then index:value pairs up to the end of the line. Comments and rows of zeros may come first.
_LIBSVM = rb"(#.*\n|[-+\d.,]+[ \t\r]*\n)*[-+\d.,eE]*([ \t]+(qid|\d+):[-+\d.eE]+)+([ \t\r]*(#|\n)|[ \t\w:]*$)"
_RECORD_FOLDERS = {"_delta_log", "_spark_metadata", "_temporary"}


def open_table(
    data: Any, options: ReadOptions = _DEFAULTS, fitted: Mapping[str, Vocabulary] | None = None
) -> TableSource:
    """Open a pandas, polars or Arrow table, a dict of columns, a LazyFrame, a path or glob, or "-".

    For rows that a model is to score, `fitted` has the columns that it knows.
    """
    source = _opened(data, options, scored=fitted is not None)
    if fitted:
        source.conventions = replace(source.conventions, fitted=fitted)
    return source


def _opened(data: Any, options: ReadOptions, scored: bool) -> TableSource:
    if isinstance(data, str | os.PathLike):
        return _open_path(os.fsdecode(data), options, scored)
    if library_of(data) == "polars" and hasattr(data, "collect"):
        from logitkit.data.lazy import LazySource

        return LazySource(data, options)
    if is_dask(data) and hasattr(data, "columns"):
        return DaskFrameSource(data, options)
    return open_frame(data, options)


def _open_path(text: str, options: ReadOptions, scored: bool) -> TableSource:
    try:
        if text == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError('"-" reads standard input, but nothing is piped into it.')
            return _open_files([PipedFile(sys.stdin.buffer)], ["standard input"], options, None, scored)
        path = Path(text).expanduser()
        if path.is_fifo():
            with path.open("rb") as pipe:
                return _open_files([PipedFile(pipe)], [f'"{path}"'], options, None, scored)
        paths = _matching(path)
        protect(paths)
        return _open_files(paths, [f'"{path}"' for path in paths], options, _root(path), scored)
    except OSError as error:
        raise InputError(f'Could not read "{text[:200]}": {error.strerror or error}.') from error


def _matching(path: Path) -> tuple[Path, ...]:
    if path.is_dir():
        found = [file for file in path.rglob("*") if _is_part(file.relative_to(path)) and file.is_file()]
        parquet = sorted(
            file for file in found if file.suffix.lower() in (".parquet", ".pq") or _format(file) == "Parquet"
        )
        if not parquet:
            raise InputError(
                f'"{path}" is a folder with no Parquet files. Name a file, or a pattern such as "{path / "*.csv"}".'
            )
        return tuple(parquet)
    if path.exists():
        return (path,)
    matches = filter(Path.is_file, map(Path, glob.glob(str(path), recursive=True)))
    if data := sorted(file for file in matches if not _is_bookkeeping(file, path)):
        return tuple(data)
    neighbours: list[str] = []
    with suppress(OSError, ValueError):
        neighbours = [file.name for file in path.parent.iterdir()]
    raise InputError(f'No file matches "{path}".{suggestion(path.name, neighbours)}')


def _root(path: Path) -> Path:
    """The data set's own folder: the one given, or the last before a pattern's first wildcard."""
    return path if path.is_dir() else next(parent for parent in path.parents if parent.is_dir())


def _is_part(relative: Path) -> bool:
    """Spark and Delta keep their own records beside the data, under names that start with _ or a dot."""
    return not any(name.startswith(("_", ".")) for name in relative.parts)


def _is_bookkeeping(file: Path, pattern: Path) -> bool:
    """A marker such as _SUCCESS, a checksum, a log's folder or Excel's lock. But _2024.csv is data."""
    if _RECORD_FOLDERS.intersection(file.parts).difference(pattern.parts):
        return True
    is_marker = file.name.startswith("_") and not file.suffix and not pattern.name.startswith("_")
    return is_marker or file.suffix == ".crc" or file.name.startswith("~$")


def _open_files(
    paths: Sequence[Path | PipedFile], labels: Sequence[str], options: ReadOptions, root: Path | None, scored: bool
) -> TableSource:
    files = tuple(path for path in paths if isinstance(path, Path))
    formats = [_format(path) for path in paths]
    for label, found in zip(labels, formats, strict=True):
        if found != formats[0]:
            raise InputError(f"The files are not of one kind: {labels[0]} is {formats[0]}, {label} is {found}.")
    if formats[0] == "Parquet":
        from logitkit.data.files.parquet import ParquetSource

        return ParquetSource(paths, root, options, files)
    if formats[0] not in ("Excel", "text"):
        from logitkit.data.files.statistical import StatisticalSource

        if len(paths) > 1:
            raise InputError(f"{formats[0]} files are read one at a time, and {len(paths):,} match. Join them first.")
        file = paths[0] if isinstance(paths[0], Path) else paths[0].open("rb")
        return StatisticalSource(file, labels[0], formats[0], options)
    from logitkit.data.files.delimited import DelimitedFile
    from logitkit.data.files.sheets import SheetSource
    from logitkit.data.files.workbook import Worksheet

    if formats[0] == "text" and _is_libsvm(paths[0]):
        raise InputError(
            f"{labels[0]} is in LIBSVM's format, whose columns have no names. Read it with X, y = "
            "sklearn.datasets.load_svmlight_file(path), and fit with logitkit.LogisticRegression().fit(X, y)."
        )
    opener = Worksheet if formats[0] == "Excel" else DelimitedFile
    return SheetSource([opener(*named, options) for named in zip(paths, labels, strict=True)], options, files, scored)


def _is_libsvm(path: Path | PipedFile) -> bool:
    with path.open("rb") as file:
        return bool(re.match(_LIBSVM, file.read(_SIGNATURE_BYTES)))


def _format(path: Path | PipedFile) -> str:
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), "text")
