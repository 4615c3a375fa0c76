"""The typed columns that every kind of input becomes, and finding columns by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

import numpy as np

from logitkit.runtime.errors import InputError, suggestion

MAX_LEVELS = 50_000  # More than there are postal codes in the United States.

Label = str | int | float | bool
Kind = Literal["numbers", "categories", "dates", "text"]
_NAMES_SHOWN = 12


class Ranking(IntEnum):
    """Whether a categorical type says that its levels run from low to high."""

    NONE = 0
    IMPLIED = 1  # A polars Enum sorts by its levels, but is as often used for labels that have no order.
    STATED = 2
    LOST = 3  # The type had an order, which its files or its parts do not keep.

    @classmethod
    def of(cls, ordered: bool) -> Ranking:
        return cls.STATED if ordered else cls.NONE


def sorted_levels(labels: Iterable[Label]) -> list[Label]:
    """The order of levels and classes where none is declared: numbers by size, then text by code point."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


@dataclass(frozen=True)
class Spellings:
    """How a column was written, as far as new rows need it to be read in the same way."""

    cells: Mapping[str, Label | None] = field(default_factory=dict)  # Text that stood for another label, or for none.
    decimal: str | None = None  # The decimal mark, if some cell such as "1,234" depended on it.
    day_first: bool | None = None  # For dates such as 03/04/2024.
    iso_dates: bool = True  # Whether every date began as 2024-03-31 does.
    numerals: bool = False  # Its levels are numbers, some written with decimals. So "250.10" may be a new code.
    merged: bool = False  # Some level had several spellings. Only the fit's notes need this.


@dataclass(frozen=True)
class Numbers:
    """A numeric column."""

    values: np.ndarray  # float64, NaN where missing.
    extent: tuple[float, float, float] | None = None  # Its minimum, maximum and sum, where they have been measured.

    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.extent[0] if self.extent else self.values).any())

    def take(self, rows: np.ndarray | slice) -> Numbers:
        return Numbers(self.values[rows])


@dataclass(frozen=True)
class Categories:
    """A column of text, booleans or a categorical type. Some levels may have no rows."""

    codes: np.ndarray  # Signed integers that index `levels`, -1 where missing.
    levels: tuple[Label, ...]
    declared_order: bool = False  # The order is a categorical type's own; otherwise it is `sorted_levels`.
    ranking: Ranking = Ranking.NONE

    def missing(self) -> np.ndarray:
        return self.codes < 0

    @property
    def has_gaps(self) -> bool:
        return bool(self.missing().any())

    def take(self, rows: np.ndarray | slice) -> Categories:
        return Categories(self.codes[rows], self.levels, self.declared_order, self.ranking)


Column = Numbers | Categories


@dataclass(frozen=True)
class Table:
    """Columns of one length, which remember where each row came from so that messages can say."""

    columns: Mapping[str, Column]
    row_numbers: np.ndarray | range  # As the user counts: positions in a frame, lines in a file.
    row_word: str = "row"
    notes: tuple[str, ...] = field(default=())  # What the reader decided that the user should know.
    spellings: Mapping[str, Spellings] = field(default_factory=dict)  # Of the columns that have any.

    @property
    def n_rows(self) -> int:
        return len(self.row_numbers)

    def place(self, row: int) -> str:
        """Such as "row 12" or "line 14"."""
        return f"{self.row_word} {self.row_numbers[row]}"

    def take(self, rows: np.ndarray | slice) -> Table:
        numbers = self.row_numbers
        if isinstance(numbers, range) and not isinstance(rows, slice):
            numbers = np.arange(numbers.start, numbers.stop, numbers.step)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Table(columns, numbers[rows], self.row_word, self.notes, self.spellings)  # type: ignore[arg-type]

    def slices(self, rows: int) -> Iterator[Table]:
        """In parts of at most `rows` rows. The first has the notes, and comes even if it is empty."""
        yield self.take(slice(0, rows))
        rest = replace(self, notes=())
        for start in range(rows, self.n_rows, rows):
            yield rest.take(slice(start, start + rows))


def positions(wanted: Sequence[str], header: Sequence[str | None]) -> dict[str, int]:
    """Where each wanted name stands in the header, which holds None for a column that cannot be used."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        if name is not None:
            found.setdefault(name, []).append(position)
    for name in wanted:
        if name not in found:
            shown = ", ".join(list(found)[:_NAMES_SHOWN]) + (", …" if len(found) > _NAMES_SHOWN else "")
            hint = suggestion(str(name), found) or f" The columns are: {shown or 'none'}."
            raise InputError(f'There is no column "{name}".{hint}')
        if len(found[name]) > 1:
            where = " and ".join(str(position + 1) for position in found[name])
            raise InputError(f'Columns {where} are each called "{name}". Give them different names.')
    return {name: found[name][0] for name in wanted}


def in_other_case(wanted: Iterable[str], header: Sequence[str | None]) -> dict[str, str]:
    """The header's spelling of each wanted name that it has once, and only in other letter case."""
    wanted, spelt = set(wanted), {}
    for name in wanted.difference(header):
        alike = [other for other in header if other and other.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            spelt[name] = alike[0]
    return spelt


def distinct_names(header: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in header if name is not None))


def chosen_part(names: Sequence[str], wanted: str | int, word: str, label: str) -> str:
    """A sheet of a workbook, or a data set of a library, by its name or its position from 1."""
    if str(wanted) in names:
        return str(wanted)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    hint = suggestion(str(wanted), names) or f" Its {word}s are: {', '.join(names)}."
    raise InputError(f'There is no {word} "{wanted}" in {label}.{hint}')
