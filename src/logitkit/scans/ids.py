"""Finding which row of another table, or of a .bed file, belongs to each row of the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.data.cells.cells import Cells, as_label, is_absent
from logitkit.data.options import setting
from logitkit.data.source import TableSource
from logitkit.runtime.errors import Caution, InputError, listed, warn

ID_NAMES = ("iid", "#iid", "id", "sample_id", "sample")  # In any letter case, and in order of preference.
FAMILY_NAMES = ("fid", "#fid")
MOST_COMPARED = 3  # Of the columns that two tables share. Ids are nearly always among the first.
_NAME_THE_ID = f"Name the column of ids with {setting('id', 'COLUMN')}"
_BY_POSITION = f"To pair the rows by position, use {setting('id', False)}"


class Match(NamedTuple):
    rows: np.ndarray | None  # The other's row for each of the data's, or −1. None if they pair by position.
    ours: Sequence[str | None] = ()  # The data's columns of ids.
    theirs: str | None = None


@dataclass(frozen=True, eq=False)
class Ids:
    """What a table has to tell its rows apart. Ids are compared as text, since a file has no types."""

    source: TableSource

    def named(self, choices: Sequence[str] = ID_NAMES) -> str | None:
        by_folded = {name.casefold(): name for name in reversed(self.source.names)}
        return next((by_folded[choice] for choice in choices if choice in by_folded), None)

    @cached_property
    def index(self) -> Any:
        """That of a pandas frame, in memory or saved, or the names of a file's rows. Otherwise None."""
        if self.source.index_names and self.source.files:
            return pd.read_parquet(list(self.source.files), columns=[]).index
        if (cells := self.source.row_names()) is None or not cells.values:
            return self.source.index
        names = _texts(cells)
        if not all(name and name.isdecimal() and name == str(int(name)) for name in names):
            return names
        numbers = pd.Index(list(map(int, names)))
        return None if _counts_rows(numbers) or _counts_rows(numbers - 1) else numbers  # R counts from 1.

    @property
    def has_ids_as_index(self) -> bool:
        """Whole numbers without a name are row numbers, which could match numeric ids by chance."""
        return self.index is not None and (self.index.name is not None or self.index.dtype.kind not in "iu")

    @property
    def only_counts_rows(self) -> bool:
        return self.index is None or _counts_rows(self.index)

    def of_index(self) -> pd.Index:
        return pd.Index(list(map(_as_text, self.index.tolist())), dtype=object)

    def of_column(self, name: str) -> pd.Index:
        return _texts(self._cells(name))

    def of(self, name: str | None) -> pd.Index | None:
        """From the column of this name, or else from the index. None if neither holds any."""
        if name is not None and (name in self.source.names or getattr(self.index, "name", None) != name):
            return self.of_column(name)
        return self.of_index() if self.has_ids_as_index else None

    def as_key(self, name: str) -> pd.Index | None:
        """The column, if it could hold ids: no value repeats, and they are not measurements."""
        cells = self._cells(name)
        repeats = len(cells.values) < np.count_nonzero(cells.codes >= 0)
        measured = any(isinstance(value, float) and not value.is_integer() for value in cells.values)
        return None if repeats or measured else _texts(cells)

    def _cells(self, name: str) -> Cells:
        cells = self.source.whole([name], {name: "text"}).columns[name]
        assert isinstance(cells, Cells)
        return cells


def _texts(cells: Cells) -> pd.Index:
    return pd.Index(np.array([*map(_as_text, cells.values), None], object)[cells.codes], dtype=object)


def _as_text(id: Any) -> str | None:
    if isinstance(id, str):
        whole = id.strip().removesuffix(".0")  # pandas writes whole numbers so if their column has a gap.
        return whole if whole.isdecimal() else id.strip() or None
    return None if is_absent(id) else str(as_label(id))


def _counts_rows(index: pd.Index) -> bool:
    """Such an index says nothing of which row is which."""
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def match_samples(data: Ids, samples: pd.DataFrame, id: str | None) -> Match:
    """`samples` has the `family` and `id` of each row of a .bed file."""
    name, family = id or data.named(), data.named(FAMILY_NAMES)
    if (ours := data.of(name)) is None:
        raise InputError(
            f"The rows of a .bed file are matched by id, and the data has no column called IID. {_NAME_THE_ID}."
        )
    theirs = pd.Index(samples["id"].tolist(), dtype=object)
    if family and not theirs.is_unique:  # PLINK asks only that they differ within a family.
        ours = data.of_column(family) + " " + ours
        theirs = pd.Index(samples["family"].tolist(), dtype=object) + " " + theirs
    return Match(_by_ids(ours, theirs), [name, family])


def match_table(data: Ids, other: Ids, id: str | None) -> Match:
    """By their columns of ids, or else by their indexes. Position is the last resort."""
    if id is not None:
        return _by_stated_id(data, other, id)
    choices = [name for name in ID_NAMES if data.named([name]) and other.named([name])] or ID_NAMES
    our_name, their_name = data.named(choices), other.named(choices)
    if not (our_name and their_name) and data.index is not None and other.index is not None:
        if data.index.equals(other.index):
            _refuse_unnamed_ids(data, other)
            return Match(np.arange(len(data.index)), [our_name], their_name)
        if data.has_ids_as_index and other.has_ids_as_index:
            return Match(_by_ids(data.of_index(), other.of_index()), [our_name], their_name)
        # A file's row numbers may be R's, which are one more than a frame's.
        alike = data.source.conventions.untyped == other.source.conventions.untyped
        if alike and not (their_name or other.has_ids_as_index or (data.only_counts_rows and other.only_counts_rows)):
            return Match(_by_row_numbers(data.index, other.index), [our_name])

    ours, theirs = data.of(our_name), other.of(their_name)
    if ours is not None and theirs is not None:
        return Match(_by_ids(ours, theirs), [our_name], their_name)
    _refuse_unnamed_ids(data, other)
    # A file was made apart from the data, so its order cannot be assumed beside rows that have names or were moved.
    is_apart = bool(other.source.files) and (ours is not None or not data.only_counts_rows)
    if theirs is not None or not other.only_counts_rows or is_apart:
        raise _without_ids("columns" if theirs is None else "the data")
    if other.source.files:
        warn(Caution(f'Neither the data nor "{other.source.files[0].name}" has ids, so rows were paired by position.'))
    return Match(None, [our_name])


def _by_stated_id(data: Ids, other: Ids, id: str) -> Match:
    """The other table may hold the ids under another name, or none, in its first column."""
    name = id if id in other.source.names else other.named()
    ours, theirs = data.of(id), other.of(name)
    assert ours is not None
    if theirs is None and other.source.files and not other.only_counts_rows:
        theirs = other.of_index()
    if theirs is None:
        name = other.source.names[0]
        if not overlap(ours, theirs := other.as_key(name)):
            raise _without_ids("columns")
    return Match(_by_ids(ours, theirs), [id], name)


def _without_ids(lacking: str) -> InputError:
    return InputError(
        f"The rows of columns cannot be matched with the data's, because {lacking} has no ids. {_NAME_THE_ID}. "
        f"{_BY_POSITION}."
    )


def _refuse_unnamed_ids(data: Ids, other: Ids) -> None:
    """Before rows are paired in their order: two columns may hold ids under names that we do not know."""
    our_names, their_names = data.source.names, other.source.names
    shared = list(filter(set(our_names).__contains__, their_names))[:MOST_COMPARED]
    pairs = [*zip(shared, shared, strict=True), (data.named() or our_names[0], other.named() or their_names[0])]
    for our_name, their_name in dict.fromkeys(pairs):
        if (theirs := other.as_key(their_name)) is None:
            continue
        if overlap(ours := data.as_key(our_name), theirs) and not theirs.equals(ours):
            raise InputError(
                f'"{our_name}" in the data and "{their_name}" in columns have the same values in different rows. '
                f"To match the rows by them, use {setting('id', our_name)}. {_BY_POSITION}."
            )


def overlap(ours: pd.Index | None, theirs: pd.Index | None) -> bool:
    """Whether most values of the shorter are in the other."""
    if ours is None or theirs is None:
        return False
    return 2 * int(ours.dropna().isin(theirs).sum()) > min(len(ours), len(theirs))


def _by_row_numbers(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    was_reset = _counts_rows(ours) and len(ours) != len(theirs)
    if was_reset or not theirs.is_unique or not ours.isin(theirs).all():
        raise InputError(
            "The data and columns have different indexes, so their rows cannot be paired. "
            f"{_NAME_THE_ID}. {_BY_POSITION}."
        )
    return theirs.get_indexer(ours)


def _by_ids(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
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
