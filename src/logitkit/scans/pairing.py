"""Opening a scan's `columns`, and pairing their rows with the data's."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from fnmatch import translate
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from logitkit.data.cells.cells import is_dask, library_of
from logitkit.data.frames import DaskFrameSource
from logitkit.data.options import ReadOptions, setting
from logitkit.data.reading import open_table
from logitkit.data.source import TableSource
from logitkit.runtime.errors import InputError, InputTypeError, counted, suggestion
from logitkit.runtime.files import protect
from logitkit.scans.ids import FAMILY_NAMES, Ids, Match, match_samples, match_table, overlap
from logitkit.scans.stores import BedStore, MatrixStore, Store, TableStore

Id = str | Literal[False] | None  # A column's name, False to pair by position, or None to look for ids.

PEDIGREE = ("FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE")  # PLINK's .raw files have these before the variants.
OTHER_GENOTYPES = re.compile(r"\.(pgen|bgen|vcf|bcf|ped)(\.b?gz)?$", re.IGNORECASE)
_TRANSPOSE = "It seems to have a column for each row of the data, so transpose it."


class Paired(NamedTuple):
    store: Store
    rows: np.ndarray | None = None  # The store's row for each of the data's, or −1. None if they pair by position.
    n_rows: int | None = None  # The store's, if that has yet to be held against the data's.
    reserved: Sequence[str | None] = ()  # The data's columns that a formula's dot must leave out.

    def rows_for(self, n_rows: int) -> np.ndarray:
        if self.rows is not None:
            return self.rows
        if self.n_rows is not None and self.n_rows != n_rows:
            advice = "Without ids, it needs a row for each of the data's, in the same order."
            raise InputError(
                f"columns has {counted(self.n_rows, 'row')}, and the data has {n_rows:,}. "
                f"{_TRANSPOSE if len(self.store.about) == n_rows else advice}"
            )
        return np.arange(n_rows)


def pair(columns: Any, data: Any, source: TableSource, id: Id, used: Collection[str]) -> Paired:
    """`source` is the opened `data`, of whose columns the model has those in `used`."""
    if not (id is None or id is False or isinstance(id, str)):
        raise InputTypeError(f"id must be the name of a column, or False, not a {type(id).__name__}.")
    if isinstance(columns, os.PathLike) or (isinstance(columns, str) and _is_file(columns, source)):
        return _pair_file(Path(os.fsdecode(columns)).expanduser(), source, id)
    if (names := _as_names(columns)) is not None:
        ids = {id or Ids(source).named(), Ids(source).named(FAMILY_NAMES)}.difference(used)
        chosen = _chosen(names, source, {*used, *source.index_names, *ids, *_pedigree(source)})
        return Paired(TableStore(data, source, chosen), reserved=[*chosen, *ids])
    if library_of(columns) and hasattr(columns, "to_frame"):
        columns = columns.to_frame()
    if library_of(columns) or isinstance(columns, dict) or (is_dask(columns) and hasattr(columns, "columns")):
        return _pair_table(columns, source, id)
    return _pair_matrix(columns, source, id)


def _is_file(text: str, source: TableSource) -> bool:
    """A name or a pattern of the data's own columns comes first."""
    looks_like_one = "/" in text or os.sep in text or re.search(r"\.[a-z]{2,8}$", text, re.IGNORECASE)
    exists = os.path.exists(text) or os.path.exists(f"{text}.bed")
    return bool(looks_like_one or exists) and text not in source.names and not _matches(text, source)


def _matches(pattern: str, source: TableSource) -> list[str]:
    return list(filter(re.compile(translate(pattern)).match, source.names))


def _as_names(columns: Any) -> list[str] | None:
    if isinstance(columns, str):
        return [columns]
    is_list = isinstance(columns, list | tuple | range | pd.Index)
    if is_list and not any(isinstance(each, list | tuple | np.ndarray) for each in columns[:1]):
        return list(map(str, columns))
    is_text = isinstance(columns, np.ndarray | pd.Series) and columns.ndim == 1 and columns.dtype.kind in "OUT"
    return list(map(str, columns)) if is_text else None


def _chosen(wanted: Sequence[str], source: TableSource, taken: Collection[str | None]) -> list[str]:
    """A pattern stands for the columns that match it, but for those that have another use."""
    known, chosen = set(source.names), list[str]()
    for text in wanted:
        found = [text] if text in known else [name for name in _matches(text, source) if name not in taken]
        if not found and os.path.isfile(text):
            raise InputError(f'columns lists the file "{text}". A scan reads one file, so give its path alone.')
        if not found:
            raise InputError(f'columns names "{text}", but no column matches that.{suggestion(text, source.names)}')
        chosen += found
    return list(dict.fromkeys(chosen))


def _pedigree(source: TableSource) -> Sequence[str]:
    return PEDIGREE if source.names[: len(PEDIGREE)] == PEDIGREE else ()


def _pair_file(path: Path, source: TableSource, id: Id) -> Paired:
    if not path.exists() and os.path.exists(f"{path}.bed"):  # PLINK names its three files by their stem.
        path = Path(f"{path}.bed")
    if OTHER_GENOTYPES.search(path.name):
        raise InputError(f'Genotypes are read from a .bed file. Convert "{path}" with plink2 --make-bed.')
    match path.suffix.lower():
        case ".bed":
            return _pair_bed(path, source, id)
        case ".bim" | ".fam":
            return _pair_bed(path.with_suffix(".bed"), source, id)
        case ".npy" | ".npz":
            return _pair_matrix(_saved_matrix(path), source, id)
    return _pair_table(path.absolute(), source, id)


def _saved_matrix(path: Path) -> Any:
    """NumPy's, which is mapped, or SciPy's sparse one."""
    try:
        protect([path])
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r")
        from scipy import sparse

        return sparse.load_npz(path)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f'Could not read "{path}" as a matrix: {error}') from error


def _pair_matrix(matrix: Any, source: TableSource, id: Id) -> Paired:
    if id:
        raise InputError("A matrix has no ids, so id cannot apply. Leave it out, or give a frame with that column.")
    store = MatrixStore.of(matrix, source.conventions.options)
    _refuse_dask(source)
    return Paired(store, n_rows=store.matrix.shape[0])


def _pair_bed(path: Path, source: TableSource, id: Id) -> Paired:
    if id is False:
        raise InputError(f"The rows of a .bed file are always matched by id. Leave out {setting('id', False)}.")
    store = BedStore.open(path)
    match = match_samples(Ids(source), store.samples, id)
    return Paired(store, match.rows, reserved=match.ours)


def _pair_table(table: Any, source: TableSource, id: Id) -> Paired:
    other = _opened(table, source.conventions.options)
    if not other.names:
        raise InputError("columns has no column to scan.")
    ours, theirs = Ids(source), Ids(other)
    try:
        match = Match(None, [ours.named()], theirs.named()) if id is False else match_table(ours, theirs, id)
    except InputError as error:
        if overlap(ours.of(id or ours.named()), pd.Index(other.names)):
            raise InputError(f"The rows of columns cannot be matched with the data's. {_TRANSPOSE}") from error
        raise
    left_out = {match.theirs, theirs.named(FAMILY_NAMES), *other.index_names, *_pedigree(other)}
    store = TableStore(table, other, [name for name in other.names if name not in left_out])
    if match.rows is not None:
        return Paired(store, match.rows, reserved=match.ours)
    _refuse_dask(source, other)
    return Paired(store, None, other.whole(other.names[:1], {}).rows.n_rows, match.ours)


def _opened(table: Any, given: ReadOptions) -> TableSource:
    """The options that place the data in its own file would misplace this table."""
    try:
        return open_table(table, ReadOptions(encoding=given.encoding, decimal=given.decimal, na_values=given.na_values))
    except InputError as error:
        if not (isinstance(table, Path) and table.exists()):
            raise
        limit = "Of the options for reading, only encoding, decimal and na_values apply to the file of columns."
        raise InputError(f"{error} {limit}") from error


def _refuse_dask(*sources: TableSource) -> None:
    if any(isinstance(source, DaskFrameSource) for source in sources):
        raise InputError(
            "Dask may have sorted a frame's rows, so they cannot be paired by position. Give the data and columns as "
            "frames that each have a column of ids."
        )
