"""A row of text from a file, and what the first rows show to be usual in each column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from logitkit.data.cells import spellings


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def filled(self) -> list[str]:
        return [cell for cell in map(spellings.tidy, self.cells) if cell]

    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()

    def has_values(self) -> bool:
        return any(map(is_value, self.filled()))


def is_value(text: str) -> bool:
    """A number or a date, as opposed to a word."""
    return any(spellings.number(text, mark) is not None for mark in ".,") or spellings.is_date(text)


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells. Titles come first, so the later rows break a tie."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


class SampleColumn:
    """One column's cells in some rows. A row of one cell may be a remark, so it does not count."""

    def __init__(self, rows: Sequence[Row], at: int) -> None:
        reaching = (row.cells for row in rows if at < len(row.cells))
        self.cells = [spellings.tidy(cells[at]) for cells in reaching if len(cells) - cells.count("") > 1]
        self.present = [cell for cell in self.cells if not spellings.is_missing_number(cell)]

    @cached_property
    def n_values(self) -> int:
        return sum(map(is_value, self.present))

    @property
    def holds_values(self) -> bool:
        """Most of its cells, since a total or a slip may be among them."""
        return 2 * self.n_values > len(self.present)

    def has_any_like(self, text: str) -> bool:
        """Whether it has a value, if this is one, or else a word."""
        return self.n_values > 0 if is_value(text) else self.n_values < len(self.present)
