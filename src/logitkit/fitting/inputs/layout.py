"""How the columns of X become the columns of the model. It is learnt at fit and holds no rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitkit.data.cells.cells import as_label
from logitkit.data.table import Label
from logitkit.formula.design import WIDE, Design, PlainColumn, WideDesign, numbered, plain_design
from logitkit.runtime.pickling import stored_as


@stored_as("coding")
@dataclass(frozen=True)
class Coding:
    """One categorical column."""

    levels: tuple[Label, ...]
    every_level: bool  # Otherwise the first is the reference, and has no column.

    @property
    def width(self) -> int:
        return len(self.levels) - (not self.every_level)

    @cached_property
    def column_of(self) -> dict[Label, int]:
        """Each level's column, or -1 for the reference."""
        return {as_label(level): at - (not self.every_level) for at, level in enumerate(self.levels)}


@stored_as("layout")
@dataclass(frozen=True, eq=False)
class Layout:
    n_inputs: int
    names: tuple[str, ...] | None = None  # A frame's, if they are all text.
    codings: tuple[Coding | None, ...] | None = None  # For each input, if any is categorical.

    def name(self, position: int) -> str:
        return self.names[position] if self.names else numbered(position)

    def widths(self) -> np.ndarray:
        """The number of model columns for each input."""
        if self.codings is None:
            return np.ones(self.n_inputs, np.intp)
        return np.array([coding.width if coding else 1 for coding in self.codings], np.intp)

    def place(self, column: int) -> str:
        """The input behind a model column, for a message."""
        position = int(np.searchsorted(self.widths().cumsum(), column, side="right"))
        return f'column "{self.names[position]}"' if self.names else f"column {position}"

    def design(self, intercept: bool) -> Design:
        if self.codings is None and self.n_inputs > WIDE:
            return WideDesign(intercept, self.n_inputs, self.names)
        columns = (
            PlainColumn(self.name(at), coding.levels, coding.every_level) if coding else self.name(at)
            for at, coding in enumerate(self.codings or [None] * self.n_inputs)
        )
        return plain_design(columns, intercept)
