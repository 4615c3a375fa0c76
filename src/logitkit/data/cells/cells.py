"""A column before its type is known: each distinct cell once, and a code for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.options import Conventions
from logitkit.data.table import Label, Numbers, Ranking
from logitkit.runtime.errors import InputError

Place = Callable[[int], str]  # From a row's position to "line 14".
_LONGEST_QUOTE = 60


@dataclass(frozen=True)
class Cells:
    """A dictionary-encoded column. Work on its distinct values is cheap, however many rows there are."""

    codes: np.ndarray  # Signed integers that index `values`, -1 where there is no cell.
    values: Sequence[Any]
    categorical: bool = False  # The input's own type says that these are labels.
    declared_order: bool = False
    ranking: Ranking = Ranking.NONE

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Cells:
        seen: dict[Any, int] = {None: -1}
        codes = np.array([seen.setdefault(cell, len(seen) - 1) for cell in cells], dtype=np.int32)
        return cls(codes, list(seen)[1:])

    @classmethod
    def joined(cls, pieces: Sequence[Cells], first: Sequence[Any] = ()) -> Cells:
        """The values begin with `first`, and the others follow as they appear."""
        seen = {cell: at for at, cell in enumerate(first)}
        codes = [
            piece.spread([seen.setdefault(cell, len(seen)) for cell in piece.values], -1, np.int32) for piece in pieces
        ]
        return cls(np.concatenate(codes), list(seen))

    @cached_property
    def counts(self) -> list[int]:
        """How many rows hold each value."""
        return np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.values) + 1)[1:].tolist()

    def take(self, rows: np.ndarray | slice) -> Cells:
        """With only the values that these rows hold, unless a type declares them."""
        some = replace(self, codes=self.codes[rows])
        return some if self.declared_order else some.held()

    def held(self) -> Cells:
        """Without the values that no row holds."""
        held, codes = np.unique(np.append(self.codes, -1), return_inverse=True)
        return replace(self, codes=(codes[:-1] - 1).astype(np.int32), values=[self.values[at] for at in held[1:]])

    def spread(self, by_value: Sequence[Any], absent: float, dtype: Any) -> np.ndarray:
        """One entry for each row, from one for each value."""
        return np.array([*by_value, absent], dtype=dtype).take(self.codes)

    def first(self, among: Iterable[int], place: Place) -> tuple[str, str]:
        """The earliest cell that is one of some values, cut to fit a message, and where it is."""
        row = int(np.isin(self.codes, list(among)).argmax())
        text = str(self.values[self.codes[row]]).strip()
        return text[:_LONGEST_QUOTE] + ("…" if len(text) > _LONGEST_QUOTE else ""), place(row)


Raw = Numbers | Cells  # A column as a source gives it.


def is_absent(cell: Any) -> bool:
    """None, NaN, or the NA and NaT of pandas, told without importing it."""
    if isinstance(cell, (float, np.floating, Decimal, np.datetime64, np.timedelta64)):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def as_label(cell: Any) -> Label:
    if isinstance(cell, np.number | np.bool_ | np.str_):
        cell = cell.item()
    if isinstance(cell, float):
        return spellings.as_level(cell)
    return cell if isinstance(cell, str | int) else str(cell)


def covering_order(lists: Sequence[list[Any]]) -> list[Any]:
    """Of the categories that the pieces of a column list, the list that holds all the others. Empty if none does."""
    longest = max(lists, key=len, default=[])
    return longest if set(longest).issuperset(label for one in lists for label in one) else []


@dataclass(frozen=True)
class TextColumn:
    """A column while it is being read: its cells, their text, and the notes made about them."""

    name: str
    cells: Cells
    texts: Mapping[int, str]  # For each value that is not missing, by its position in `cells.values`.
    conventions: Conventions
    place: Place
    notes: list[str]

    def among_numbers(self) -> TextColumn:
        """Without the texts that mean missing in a column of numbers, though elsewhere they could be labels."""
        if self.conventions.literal:
            return self
        return replace(self, texts={at: t for at, t in self.texts.items() if not spellings.is_missing_number(t)})

    def written(self) -> dict[int, str]:
        """The texts of the cells that are text themselves."""
        return {at: text for at, text in self.texts.items() if isinstance(self.cells.values[at], str)}

    def all_booleans(self) -> bool:
        return bool(self.texts) and all(isinstance(self.cells.values[at], bool | np.bool_) for at in self.texts)

    def n_rows(self, among: Iterable[int]) -> int:
        return sum(self.cells.counts[at] for at in among)

    @property
    def for_categories(self) -> str:
        """Advice, to follow "For categories, "."""
        return "give the column a categorical type" if self.conventions.literal else f"write C({self.name})"

    @property
    def for_either(self) -> str:
        """Advice for numbers that could be amounts or codes."""
        option = f'use amounts=["{self.name}"] (--amounts {self.name})'
        amounts = "convert the column to numbers" if self.conventions.literal else option
        return f"For amounts, {amounts}. For categories, {self.for_categories}."

    def first(self, among: Iterable[int]) -> tuple[str, str]:
        return self.cells.first(among, self.place)

    def refuse(self, among: Iterable[int], problem: str) -> NoReturn:
        cell, where = self.first(among)
        raise InputError(f'Column "{self.name}" has "{cell}" in {where}, {problem}')
