"""A run of a file's rows, and its columns as plain numbers or as cells.

polars parses them. But it takes a tenth of a second to load, so a short and ordinary file does without.
"""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.data.cells.cells import Cells, Raw
from logitkit.data.files.lines import count_full_rows
from logitkit.data.files.rows import Row
from logitkit.data.table import Numbers

SHORT_BYTES = 2**19  # Python parses these in a fraction of the time that polars takes to load.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Plain:
    """The expectation that a column holds only numbers as a program writes them."""

    mark: str | None  # None where the mark is in doubt, so that only whole numbers are plain.
    whole: bool  # No fraction has been seen, so a leading zero would make the column codes.
    absent: tuple[str, ...] = ()  # The user's words for missing.


Plans = Mapping[int, Plain | None]  # By position in the file.


class Parsed(NamedTuple):
    lines: range | np.ndarray
    columns: dict[int, Raw]  # Numbers for each that is as plain as planned, cells for the others.
    may_have_totals: bool = False  # Some cell of these lines is a word such as "Total".

    def without(self, lines: np.ndarray) -> Parsed:
        own = np.asarray(self.lines, np.int64)
        kept = np.flatnonzero(~np.isin(own, lines))
        if len(kept) == len(own):
            return self
        return Parsed(own[kept], {at: column.take(kept) for at, column in self.columns.items()})


def from_rows(rows: Sequence[Row], plans: Plans) -> Parsed:
    from logitkit.data.files.polars_columns import column_of

    columns = {at: column_of([row.cells[at] or None for row in rows], plan) for at, plan in plans.items()}
    return Parsed(np.array([row.line for row in rows], dtype=np.int64), columns)


def from_lines(data: bytes, separator: str, width: int, plans: Plans) -> Parsed | None:
    """Whole lines of UTF-8, counted from 0. None unless each is one full row."""
    if not plans:
        n_rows = count_full_rows(data, separator, width)
        return None if n_rows is None else Parsed(range(n_rows), {})
    spares_polars = len(data) <= SHORT_BYTES and "polars" not in sys.modules
    if spares_polars and (parsed := _without_polars(data, separator, width, plans)):
        return parsed
    from logitkit.data.files.polars_columns import columns_of

    found = columns_of(data, separator, width, plans)
    return None if found is None else Parsed(*found)


def _without_polars(data: bytes, separator: str, width: int, plans: Plans) -> Parsed | None:
    """What polars would give. None at the first sight of anything that two parsers might read differently."""
    if b'""' in data or count_full_rows(data, separator, width) is None:
        return None
    try:
        rows = list(csv.reader(data.decode().split("\n")[:-1], delimiter=separator))
    except csv.Error:  # A cell is past its limit.
        return None
    columns: dict[int, Raw] = {}
    for at, plan in plans.items():
        cells = Cells.of(row[at] or None for row in rows)
        if plan is None:
            columns[at] = cells
            continue
        usual = _DECIMAL if plan.mark == "." else _WHOLE
        if not all(text == "NA" or usual.fullmatch(text) for text in cells.values):
            return None
        numbers = [np.nan if text == "NA" else float(text) for text in cells.values]
        columns[at] = Numbers(cells.spread(numbers, np.nan, np.float64))
    return Parsed(range(len(rows)), columns)
