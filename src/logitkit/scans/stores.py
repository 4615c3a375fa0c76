"""Where a scan's columns are kept, and reading them a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from logitkit.data.cells.cells import library_of
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.options import ReadOptions
from logitkit.data.source import TableSource
from logitkit.data.table import Numbers, positions
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError, InputTypeError, import_extra
from logitkit.runtime.files import protect

TABLE_VALUES = 2**23  # Read from a table at a time. Each read goes through a whole file of text, or a Parquet footer.
# The fields of PLINK's files, with None for those that a scan has no use for.
_BIM = ("chromosome", "name", None, "position", "allele", "other_allele")
_FAM = ("family", "id", None, None, None, None)

Reader = Callable[[], np.ndarray]  # It gives a block, as columns by rows, and can be sent to a worker.


class Store(Protocol):
    @property
    def about(self) -> pd.DataFrame:
        """A row for each column, under its name, with whatever else is known of it."""

    def readers(self, rows: np.ndarray, width: int, remote: bool) -> Iterator[Reader]:
        """For these rows of all the columns, in order and `width` at a time."""


@dataclass(frozen=True, eq=False)
class MatrixStore:
    """An array, in memory or mapped, or a sparse matrix."""

    matrix: Any
    missing: MissingCodes | None = None  # Those of `na_values`.

    @classmethod
    def of(cls, given: Any, options: ReadOptions) -> MatrixStore:
        matrix = given if hasattr(given, "tocsc") else np.asanyarray(given)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputTypeError(
                "columns must be a pattern or a list of names, a matrix of numbers with two dimensions, a frame or a "
                f"file, not a {type(given).__name__} of shape {matrix.shape} and type {matrix.dtype}."
            )
        missing = MissingCodes(options, "") if options.missing_codes("") else None
        return cls(matrix.tocsc() if hasattr(matrix, "tocsc") else matrix, missing)

    @property
    def about(self) -> pd.DataFrame:
        return pd.DataFrame(index=pd.RangeIndex(self.matrix.shape[1]))

    def readers(self, rows: np.ndarray, width: int, remote: bool) -> Iterator[Reader]:
        taken = None if np.array_equal(rows, np.arange(self.matrix.shape[0])) else rows
        for block in _blocks(self.matrix.shape[1], width):
            yield partial(_from_matrix, self.matrix[:, block], taken, self.missing)


def _from_matrix(block: Any, rows: np.ndarray | None, missing: MissingCodes | None) -> np.ndarray:
    if hasattr(block, "toarray"):
        block = block.toarray(order="F")
    elif isinstance(block, np.ma.MaskedArray):
        block = np.ma.filled(block.astype(float), np.nan)
    columns = np.asarray(block).T
    if missing is not None:
        columns = missing.removed_from(Numbers(columns.astype(float).ravel())).values.reshape(columns.shape)
    return columns if rows is None else columns.take(rows, axis=1)


@dataclass(frozen=True, eq=False)
class TableStore:
    """Some columns of a frame, or of any file that `logitkit.fit` reads."""

    data: Any  # As it was given.
    source: TableSource
    names: Sequence[str]

    @property
    def about(self) -> pd.DataFrame:
        if library_of(self.data) != "pandas":
            return pd.DataFrame(index=self.names)
        return pd.DataFrame(index=self.data.columns[self._positions()])

    def readers(self, rows: np.ndarray, width: int, remote: bool) -> Iterator[Reader]:
        if remote and self._is_parquet():
            yield from (
                partial(_from_table, self.source, self.names[at], rows) for at in _blocks(len(self.names), width)
            )
            return
        plain = self._plain_frame()
        for part in _blocks(len(self.names), width * max(TABLE_VALUES // (width * len(rows)), 1)):
            if plain is None:
                matrix, taken = _from_table(self.source, self.names[part], rows).T, np.arange(len(rows))
            else:
                matrix, taken = self.data.iloc[:, plain[part]].to_numpy(), rows
            yield from MatrixStore(matrix).readers(taken, width, remote)

    def _is_parquet(self) -> bool:
        from logitkit.data.files.parquet import ParquetSource

        return isinstance(self.source, ParquetSource) and bool(self.source.files)

    def _positions(self) -> list[int]:
        return list(positions(self.names, list(map(str, self.data.columns.tolist()))).values())

    def _plain_frame(self) -> list[int] | None:
        """The columns' positions, in a pandas frame that holds them as plain numbers. It can give many at once."""
        if library_of(self.data) != "pandas" or self.source.conventions.options.na_values:
            return None
        types = set(self.data.dtypes.iloc[at := self._positions()])
        return at if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in types) else None


def _from_table(source: TableSource, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
    try:
        columns = source.read(names, dict.fromkeys(names, "numbers")).columns
    except InputError as error:
        raise InputError(f"{error} A scan takes only columns of numbers, so leave out any others.") from error
    values = np.empty((len(names), len(rows)))
    for name, line in zip(names, values, strict=True):
        column = columns[name]
        assert isinstance(column, Numbers)
        line[:] = column.values[rows]
    return values


@dataclass(frozen=True, eq=False)
class BedStore:
    """PLINK 1's genotypes, as counts of each variant's first allele."""

    path: Path
    file: Any  # bed-reader's.
    about: pd.DataFrame
    samples: pd.DataFrame  # Each row's `family` and `id`.

    @classmethod
    def open(cls, path: Path) -> BedStore:
        bed_reader = import_extra("bed_reader", "plink")
        files = [path, path.with_suffix(".bim"), path.with_suffix(".fam")]
        for file in files:
            if not file.is_file():
                raise InputError(f'There is no file "{file}". PLINK\'s .bed, .bim and .fam files must lie together.')
        protect(files)
        try:
            variants, samples = _fields(files[1], _BIM), _fields(files[2], _FAM)
            opened = bed_reader.open_bed(path.absolute(), len(samples), len(variants), num_threads=1)
            opened.read(np.s_[:1, :1], dtype="int8")  # It checks the file's size against the other two.
        except ValueError as error:
            raise InputError(f'Could not read "{path}" with its .bim and .fam files: {error}') from error
        return cls(path.absolute(), opened, variants.set_index("name"), samples)

    def readers(self, rows: np.ndarray, width: int, remote: bool) -> Iterator[Reader]:
        file = self.file
        if remote:  # Once it has read, it holds an index of all the variants, which would go with every block.
            file = type(file)(self.path, *file.shape, num_threads=1)
        return (partial(_from_bed, file, rows, block) for block in _blocks(len(self.about), width))


def _fields(path: Path, fields: Sequence[str | None]) -> pd.DataFrame:
    """Of a .bim or .fam file, which any run of blanks may separate. bed-reader takes five times as long."""
    import pyarrow as pa
    from pyarrow import csv

    text = b"\n" + path.read_bytes().translate(bytes.maketrans(b" \r", b"\t\n")) + b"\n"
    while b"\t\t" in text:
        text = text.replace(b"\t\t", b"\t")
    types = {name: "int64" if name == "position" else "string" for name in fields if name}
    return csv.read_csv(
        pa.BufferReader(text.replace(b"\n\t", b"\n").replace(b"\t\n", b"\n")),
        csv.ReadOptions(column_names=[name or str(at) for at, name in enumerate(fields)]),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ).to_pandas()


def _from_bed(file: Any, rows: np.ndarray, block: slice) -> np.ndarray:
    return file.read((rows, block), dtype="int8").T


def _blocks(count: int, width: int) -> list[slice]:
    return tiles(count, 1, width, 1)
