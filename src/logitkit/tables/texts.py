"""A column while it is being read: its cells, their text, and the notes made about them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from logitkit.errors import InputError
from logitkit.tables import spellings
from logitkit.tables.cells import Cells, Place
from logitkit.tables.conventions import Conventions


@dataclass(frozen=True)
class TextColumn:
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
    def for_amounts(self) -> str:
        """Advice, to follow "For amounts, "."""
        if self.conventions.literal:
            return "convert the column to numbers"
        return f'use amounts=["{self.name}"] (--amounts {self.name})'

    def first(self, among: Iterable[int]) -> tuple[str, str]:
        return self.cells.first(among, self.place)

    def refuse(self, among: Iterable[int], problem: str) -> NoReturn:
        cell, where = self.first(among)
        raise InputError(f'Column "{self.name}" has "{cell}" in {where}, {problem}')
