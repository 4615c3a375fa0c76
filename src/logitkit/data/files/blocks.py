"""A run of a file's rows, from which polars takes columns as plain numbers or as cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import Raw, polars_cells
from logitkit.data.files.rows import Row
from logitkit.data.table import Numbers

_BYTES_PER_CELL_CHECK = 100  # Checking one cell's text for a leading zero costs as much as checking this many bytes.
_SCAN_BYTES = 2**17  # Temporaries this small stay in cache and need no fresh pages.
_NEWLINE, _RETURN, _QUOTE, _SPACE, _ZERO = b'\n\r" 0'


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
    columns = {
        at: _column(pl.Series([row.cells[at] or None for row in rows], dtype=pl.String), plan)
        for at, plan in plans.items()
    }
    return Parsed(np.array([row.line for row in rows], dtype=np.int64), columns)


def from_lines(data: bytes, separator: str, width: int, plans: Plans) -> Parsed | None:
    """Whole lines of UTF-8, counted from 0. None unless each is one full row, as polars would pad or cut it."""
    if not plans:
        n_rows = count_full_rows(data, separator, width)
        return None if n_rows is None else Parsed(range(n_rows), {})
    for types in _direct_types(data, separator, plans), dict.fromkeys(plans, pl.String()):
        try:
            frame = _frame(data, separator, width, types)
        except pl.exceptions.PolarsError:
            continue
        proven = frame.width == width and _has_full_rows(frame, data, separator)
        if not proven and count_full_rows(data, separator, width) != frame.height:
            return None
        return Parsed(range(frame.height), {at: _column(frame[str(at)], plan) for at, plan in plans.items()})
    return None


def _has_full_rows(frame: pl.DataFrame, data: bytes, separator: str) -> bool:
    """A quick check that no row is short, if every column was read. polars has then refused any that is too long."""
    numeric = [column for column in frame if column.dtype.is_numeric()]
    if not numeric or b'"' in data:
        return False
    if frame.to_series(-1).has_nulls() and count_bytes(data, separator) != frame.height * (frame.width - 1):
        return False
    empty = numeric[0].is_null()
    for column in numeric[1:]:
        if not empty.any():
            break
        empty &= column.is_null()
    return not empty.any()


def _direct_types(data: bytes, separator: str, plans: Plans) -> dict[int, pl.DataType]:
    """Types that spare polars from making strings, wherever no spelling that matters would be lost."""
    n_whole = sum(bool(plan and plan.whole) for plan in plans.values())
    codes_possible = n_whole * _BYTES_PER_CELL_CHECK <= data.index(b"\n") or has_leading_zero(data, separator)
    types: dict[int, pl.DataType] = {}
    for at, plan in plans.items():
        if plan is None:
            types[at] = pl.String()
        elif plan.whole:
            types[at] = pl.String() if codes_possible else pl.Int64()
        else:
            types[at] = pl.Float64() if plan.mark == "." else pl.String()
    return types


def _frame(data: bytes, separator: str, width: int, types: Mapping[int, pl.DataType]) -> pl.DataFrame:
    nulls = {str(at): "NA" for at, dtype in types.items() if dtype.is_numeric()}
    return pl.read_csv(
        data,
        has_header=False,
        separator=separator,
        schema={str(at): types.get(at, pl.String) for at in range(width)},
        columns=sorted(types),
        null_values=nulls if nulls and b"N" in data else None,
    )


def _column(series: pl.Series, plan: Plain | None) -> Raw:
    values = series if series.dtype.is_numeric() else _plain_numbers(series, plan) if plan else None
    if values is None:
        return polars_cells(series)
    return Numbers(values.cast(pl.Float64).to_numpy())


def _plain_numbers(series: pl.Series, plan: Plain) -> pl.Series | None:
    if plan.mark == ",":
        if series.str.contains(".", literal=True).any():
            return None
        series = series.str.replace(",", ".", literal=True)
    dtype = pl.Float64 if plan.mark else pl.Int64
    values = series.cast(dtype, strict=False)
    if values.null_count() > series.null_count():
        series = series.str.strip_chars()
        values = series.cast(dtype, strict=False)
        others = series.filter(values.is_null()).drop_nulls().unique()
        if not all(spellings.is_missing_number(text) or text in plan.absent for text in others):
            return None
    if plan.whole and series.str.contains("^0[0-9]+$").any():
        return None
    return values


def count_full_rows(lines: bytes, separator: str, width: int) -> int | None:
    """The number of lines, if each has `width` cells, is not empty, and quotes only whole cells."""
    data = np.frombuffer(lines, np.uint8)
    found = np.empty(len(data), bool)  # One buffer for three searches: new pages cost more than a search.
    ends = np.flatnonzero(np.equal(data, _NEWLINE, out=found))
    starts = np.concatenate([[0], ends[:-1] + 1])
    quotes = np.flatnonzero(np.equal(data, _QUOTE, out=found)) if b'"' in lines else ends[:0]
    separators = np.equal(data, ord(separator), out=found)
    if len(quotes):
        edges = np.zeros(256, bool)
        edges[[ord(separator), _NEWLINE, _RETURN, _QUOTE]] = True
        whole_cells = edges[data[quotes[::2] - 1]].all() and edges[data[quotes[1::2] + 1]].all()
        if not whole_cells or (np.searchsorted(quotes, ends) % 2).any():
            return None
        outside = np.arange(len(quotes) + 1) % 2 == 0
        separators &= np.repeat(outside, np.diff(quotes, prepend=0, append=len(data)))
    # Sums in one byte are fast but wrap, so the exact total is checked too.
    by_line = np.add.reduceat(separators.view(np.uint8), starts, dtype=np.uint8)
    if (by_line != (width - 1) % 256).any() or np.count_nonzero(separators) != len(ends) * (width - 1):
        return None
    blanks = bytes([ord(separator), _SPACE, _QUOTE, _RETURN])
    suspects = np.isin(data[starts], list(blanks)) & np.isin(data[ends - 1], list(blanks))
    suspects &= ends - starts < 4 * width
    if any(not lines[starts[at] : ends[at]].strip(blanks) for at in np.flatnonzero(suspects)):
        return None
    return len(ends)


def count_bytes(lines: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    data, byte = np.frombuffer(lines, np.uint8), ord(character)
    return sum(int(np.count_nonzero(data[at : at + _SCAN_BYTES] == byte)) for at in range(0, len(data), _SCAN_BYTES))


def has_leading_zero(lines: bytes, separator: str) -> bool:
    """Whether some cell starts with 0 and another digit."""
    data = np.frombuffer(lines, np.uint8)
    for start in range(0, len(data), _SCAN_BYTES):
        part = data[start : start + _SCAN_BYTES + 2]
        before, digit, after = part[:-2], part[1:-1], part[2:]
        starts_cell = (before <= _QUOTE) | (before == ord(separator))  # Or white space.
        if (starts_cell & (digit == _ZERO) & (after - _ZERO < 10)).any():
            return True
    return lines.startswith(b"0") and lines[1:2].isdigit()


def has_bare_return(lines: bytes) -> bool:
    """A carriage return that ends a line by itself, as on old Macs."""
    if b"\r" not in lines:
        return False
    data = np.frombuffer(lines, np.uint8)
    return bool(((data[:-1] == _RETURN) & (data[1:] != _NEWLINE)).any())
