"""Opening a scan's `columns`, and finding which of their rows belongs to each row of the data."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from fnmatch import translate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.data.cells.cells import Cells, as_label, is_absent, is_dask, library_of
from logitkit.data.frames import DaskFrameSource
from logitkit.data.options import ReadOptions, setting
from logitkit.data.reading import open_table
from logitkit.data.source import TableSource
from logitkit.runtime.errors import Caution, InputError, InputTypeError, counted, listed, suggestion, warn
from logitkit.runtime.files import protect
from logitkit.scans.stores import BedStore, MatrixStore, Store, TableStore

ID_NAMES = ("iid", "#iid", "id", "sample_id", "sample")  # In any letter case, and in order of preference.
FAMILY_NAMES = ("fid", "#fid")
MOST_COMPARED = 3  # Of the columns that two tables share. Ids are nearly always among the first.
_NAME_THE_ID = f"Name the column of ids with {setting('id', 'COLUMN')}"


class Paired(NamedTuple):
    store: Store
    rows: np.ndarray | None = None  # The store's row for each of the data's, or −1. None if they pair by position.
    n_rows: int | None = None  # The store's, if that has yet to be held against the data's.
    reserved: Sequence[str] = ()  # The data's columns that a formula's dot must leave out.

    def rows_for(self, n_rows: int) -> np.ndarray:
        if self.rows is not None:
            return self.rows
        if self.n_rows not in (None, n_rows):
            raise InputError(
                f"columns has {counted(self.n_rows or 0, 'row')}, and the data has {n_rows:,}. Without ids, it needs a "
                "row for each of the data's, in the same order."
            )
        return np.arange(n_rows)


def pair(columns: Any, data: Any, source: TableSource, id: str | None, used: Collection[str]) -> Paired:
    """`source` is the opened `data`, of whose columns the model has those in `used`."""
    if id is not None and not isinstance(id, str):
        raise InputTypeError(f"id must be the name of a column, not a {type(id).__name__}.")
    if isinstance(columns, os.PathLike) or (isinstance(columns, str) and _is_file(columns, source)):
        return _pair_file(Path(os.fsdecode(columns)).expanduser(), source, id)
    if (names := _as_names(columns)) is not None:
        ids = id or _named(source, ID_NAMES), _named(source, FAMILY_NAMES)
        chosen = _chosen(names, source, {*used, *source.index_names, *ids})
        return Paired(TableStore(data, source, chosen), reserved=[*chosen, *filter(None, [id])])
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
        if not found:
            raise InputError(f'columns names "{text}", but no column matches that.{suggestion(text, source.names)}')
        chosen += found
    return list(dict.fromkeys(chosen))


def _pair_file(path: Path, source: TableSource, id: str | None) -> Paired:
    if not path.exists() and os.path.exists(f"{path}.bed"):  # PLINK names its three files by their stem.
        path = Path(f"{path}.bed")
    match path.suffix.lower():
        case ".bed":
            return _pair_bed(BedStore.open(path), source, id)
        case ".npy":
            return _pair_matrix(_mapped(path), source, id)
        case ".pgen" | ".bgen" | ".vcf" | ".bcf" | ".ped":
            raise InputError(f'Genotypes are read from a .bed file. Convert "{path}" with plink2 --make-bed.')
    return _pair_table(path.absolute(), source, id)


def _mapped(path: Path) -> np.ndarray:
    try:
        protect([path])
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f'Could not read "{path}" as a matrix: {error}') from error


def _pair_matrix(matrix: Any, source: TableSource, id: str | None) -> Paired:
    if id is not None:
        raise InputError("A matrix has no ids, so id cannot apply. Leave it out, or give a frame with that column.")
    store = MatrixStore.of(matrix, source.conventions.options)
    _refuse_dask(source)
    return Paired(store, n_rows=store.matrix.shape[0])


def _pair_bed(store: BedStore, source: TableSource, id: str | None) -> Paired:
    name, family = id or _named(source, ID_NAMES), _named(source, FAMILY_NAMES)
    if (ours := _ids(source, name)) is None:
        raise InputError(
            f"The rows of a .bed file are matched by id, and the data has no column called IID. {_NAME_THE_ID}."
        )
    theirs = pd.Index(store.samples["id"].tolist(), dtype=object)
    if family and not theirs.is_unique:  # PLINK asks only that they differ within a family.
        ours, theirs = (
            _column(source, family) + " " + ours,
            pd.Index(store.samples["family"].tolist(), dtype=object) + " " + theirs,
        )
    return Paired(store, _matched(ours, theirs), reserved=list(filter(None, [name, family])))


def _pair_table(table: Any, source: TableSource, id: str | None) -> Paired:
    other = _opened(table, source.conventions.options)
    our_name, their_name = id or _named(source, ID_NAMES), id if id in other.names else _named(other, ID_NAMES)
    left_out = {their_name, _named(other, FAMILY_NAMES), *other.index_names}
    store = TableStore(table, other, [name for name in other.names if name not in left_out])
    our_index, their_index, reserved = _index(source), _index(other), list(filter(None, [our_name]))
    if id is None and not (our_name and their_name) and our_index is not None and their_index is not None:
        if our_index.equals(their_index):
            _refuse_other_order(source, other)
            return Paired(store, reserved=reserved)
        if _holds_ids(our_index) and _holds_ids(their_index):
            our_name = their_name = None
        elif not (their_name or _holds_ids(their_index) or (_counts_rows(our_index) and _counts_rows(their_index))):
            return Paired(store, _by_index(our_index, their_index), reserved=reserved)

    ours, theirs = _ids(source, our_name), _ids(other, their_name)
    if ours is not None and theirs is not None:
        return Paired(store, _matched(ours, theirs), reserved=reserved)
    if id is not None or theirs is not None or not (their_index is None or _counts_rows(their_index)):
        lacking = "the data" if ours is None else "columns"
        raise InputError(
            f"The rows of columns cannot be matched with the data's, because {lacking} has no ids. {_NAME_THE_ID} "
            "or, to pair the rows by position, give columns as an array."
        )
    _refuse_dask(source, other)
    _refuse_other_order(source, other)
    if other.files:
        warn(Caution(f'"{other.files[0].name}" has no ids, so its rows were paired with the data\'s by position.'))
    return Paired(store, None, other.whole(other.names[:1], {}).rows.n_rows, reserved)


def _opened(table: Any, given: ReadOptions) -> TableSource:
    """The options that place the data in its own file would misplace this table."""
    try:
        return open_table(table, ReadOptions(encoding=given.encoding, decimal=given.decimal, na_values=given.na_values))
    except InputError as error:
        if "(--" not in str(error):
            raise
        raise InputError(f"{error} Only encoding, decimal and na_values apply to the file of columns.") from error


def _refuse_other_order(source: TableSource, other: TableSource) -> None:
    """Before rows are paired by position: a column of both tables may hold ids under a name that we do not know."""
    for name in list(filter(set(source.names).__contains__, other.names))[:MOST_COMPARED]:
        ours, theirs = _column(source, name), _column(other, name)
        if ours.is_unique and not ours.equals(theirs) and ours.isin(theirs).all():
            raise InputError(
                f'The data and columns both have "{name}", with its values in different rows. '
                f"To match the rows by it, use {setting('id', name)}."
            )


def _refuse_dask(*sources: TableSource) -> None:
    if any(isinstance(source, DaskFrameSource) for source in sources):
        raise InputError(
            "Dask may have sorted a frame's rows, so they cannot be paired by position. Give the data and columns as "
            "frames that each have a column of ids."
        )


def _named(source: TableSource, choices: Sequence[str]) -> str | None:
    by_folded = {name.casefold(): name for name in reversed(source.names)}
    return next((by_folded[choice] for choice in choices if choice in by_folded), None)


def _index(source: TableSource) -> Any:
    """That of a pandas frame, or of one that pandas saved as Parquet. Otherwise None."""
    if source.index_names and source.files:
        return pd.read_parquet(list(source.files), columns=[]).index
    return source.index


def _counts_rows(index: pd.Index) -> bool:
    """Such an index says nothing of which row is which."""
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def _holds_ids(index: pd.Index) -> bool:
    """Whole numbers without a name are row numbers, which could match numeric ids by chance."""
    return index.name is not None or index.dtype.kind not in "iu"


def _ids(source: TableSource, name: str | None) -> pd.Index | None:
    """As text, from the column of this name or else from the index. None if neither holds any."""
    index = _index(source)
    if name is not None and (name in source.names or getattr(index, "name", None) != name):
        return _column(source, name)
    if index is None or not _holds_ids(index):
        return None
    return pd.Index(list(map(_as_text, index.tolist())), dtype=object)


def _column(source: TableSource, name: str) -> pd.Index:
    cells = source.whole([name], {name: "text"}).columns[name]
    assert isinstance(cells, Cells)
    return pd.Index(np.array([*map(_as_text, cells.values), None], object)[cells.codes], dtype=object)


def _as_text(id: Any) -> str | None:
    if isinstance(id, str):
        return id.strip() or None
    return None if is_absent(id) else str(as_label(id))


def _by_index(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    was_reset = _counts_rows(ours) and len(ours) != len(theirs)
    if was_reset or not theirs.is_unique or not ours.isin(theirs).all():
        raise InputError(
            "The data and columns have different indexes, so their rows cannot be paired. "
            f"{_NAME_THE_ID} or, to pair the rows by position, give columns.to_numpy()."
        )
    return theirs.get_indexer(ours)


def _matched(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    if ours.equals(theirs) and ours.is_unique:
        return np.arange(len(ours))
    for ids, place in (ours, "the data"), (theirs, "columns"):
        if ids.empty:
            raise InputError(f"There are no rows in {place}.")
        if not ids.is_unique and (repeated := ids.duplicated() & ids.notna()).any():
            raise InputError(f'The id "{ids[repeated][0]}" is in {place} more than once. Each row needs its own.')
    known = np.flatnonzero(theirs.notna())
    rows = np.append(known, -1)[theirs[known].get_indexer(ours)]
    if not (lacking := rows < 0).any():
        return rows
    examples = listed([f'"{each}"' for each in ours[lacking][:3]])
    if lacking.all():
        theirs_are = listed([f'"{each}"' for each in theirs[:3]])
        raise InputError(
            f"None of the data's ids, such as {examples}, is among those of columns, such as {theirs_are}. "
            f"{_NAME_THE_ID}."
        )
    left_out = f"{np.count_nonzero(lacking):,} of the data's {len(rows):,} rows"
    warn(Caution(f"Left out {left_out}, whose ids are not among those of columns. They begin with {examples}."))
    return rows
