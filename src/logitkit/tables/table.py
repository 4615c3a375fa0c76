"""The typed columns that every kind of input becomes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from logitkit.tables import spellings

Label = str | int | float | bool
Kind = Literal["numbers", "categories", "text"]


def level_key(label: Label) -> str:
    """What is left of a label without its spelling: "Yes ", "Y", True, 1 and "1.0" all give "1".

    Two levels of one column can share a key, so match by it only where exactly one level does.
    """
    text = spellings.fold(str(label))
    number = spellings.plain_number(text)
    return spellings.YES_NO.get(text, text) if number is None else str(number)


@dataclass(frozen=True)
class Numbers:
    """A numeric column."""

    values: np.ndarray  # float64, NaN where missing.

    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    def take(self, rows: np.ndarray | slice) -> Numbers:
        return Numbers(self.values[rows])


@dataclass(frozen=True)
class Categories:
    """A column of text, booleans or a categorical type. Some levels may have no rows."""

    codes: np.ndarray  # Signed integers that index `levels`, -1 where missing.
    levels: tuple[Label, ...]
    declared_order: bool = False  # The order is a categorical type's own; otherwise it is `sorted()`.

    def missing(self) -> np.ndarray:
        return self.codes < 0

    def take(self, rows: np.ndarray | slice) -> Categories:
        return Categories(self.codes[rows], self.levels, self.declared_order)


Column = Numbers | Categories


@dataclass(frozen=True)
class Table:
    """Columns of one length, which remember where each row came from so that messages can say."""

    columns: Mapping[str, Column]
    row_numbers: np.ndarray | range  # As the user counts: positions in a frame, lines in a file.
    row_word: str = "row"
    notes: tuple[str, ...] = field(default=())  # What the reader decided that the user should know.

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
        return Table(columns, numbers[rows], self.row_word, self.notes)  # type: ignore[arg-type]
