"""From a path, a glob, a folder or standard input to the source that reads it."""

from __future__ import annotations

import glob
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from logitkit.errors import InputError, suggestion
from logitkit.runtime.files import protect
from logitkit.tables.delimited import DelimitedFile
from logitkit.tables.options import ReadOptions
from logitkit.tables.sheets import Sheet, SheetSource
from logitkit.tables.source import TableSource

_SIGNATURES = {
    "Parquet": rb"PAR1",
    "Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",  # Before Stata 13: the version, the byte order, and a 1.
    "SPSS": rb"\$FL[23]",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_SIGNATURE_BYTES = 32


def open_path(text: str, options: ReadOptions) -> TableSource:
    try:
        if text == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError('"-" reads standard input, but nothing is piped into it.')
            return _open_stream(sys.stdin.buffer, "standard input", options)
        path = Path(text).expanduser()
        if path.is_fifo():
            with path.open("rb") as pipe:
                return _open_stream(pipe, f'"{path}"', options)
        paths = _matching(path)
        protect(paths)
        return _open_files(paths, [f'"{path}"' for path in paths], options, paths, _root(path))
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
    if matches := sorted(filter(Path.is_file, map(Path, glob.glob(str(path), recursive=True)))):
        return tuple(matches)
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


def _open_stream(stream: BinaryIO, label: str, options: ReadOptions) -> TableSource:
    """A pipe can be read only once, so it goes to a file that lasts as long as the source."""
    folder = tempfile.mkdtemp(prefix="logitkit-")
    try:
        path = Path(folder, "input")
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        source = _open_files([path], [label], options, (), path.parent)
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
    return source


def _open_files(
    paths: Sequence[Path], labels: Sequence[str], options: ReadOptions, files: tuple[Path, ...], root: Path
) -> TableSource:
    formats = [_format(path) for path in paths]
    for label, found in zip(labels, formats, strict=True):
        if found != formats[0]:
            raise InputError(f"The files are not of one kind: {labels[0]} is {formats[0]}, {label} is {found}.")
    opener: Callable[[Path, str, ReadOptions], Sheet] = DelimitedFile
    if formats[0] == "Parquet":
        from logitkit.tables.parquet import ParquetSource

        return ParquetSource(paths, root, options, files)
    if formats[0] not in ("Excel", "text"):
        from logitkit.tables.statistical import StatisticalSource

        if len(paths) > 1:
            raise InputError(f"{formats[0]} files are read one at a time, and {len(paths):,} match. Join them first.")
        return StatisticalSource(paths[0], labels[0], formats[0], options)
    if formats[0] == "Excel":
        from logitkit.tables.workbook import Worksheet

        opener = Worksheet
    return SheetSource([opener(*named, options) for named in zip(paths, labels, strict=True)], options, files)


def _format(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), "text")
