"""Parsing a file's columns with polars, as plain numbers or as cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import polars as pl

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import Raw, polars_cells
from logitkit.data.files.lines import count_bytes, count_full_rows, has_leading_zero
from logitkit.data.table import Numbers

if TYPE_CHECKING:
    from logitkit.data.files.blocks import Plain, Plans

_BYTES_PER_CELL_CHECK = 100  # Checking one cell's text for a leading zero costs as much as checking this many bytes.


def column_of(cells: Sequence[str | None], plan: Plain | None) -> Raw:
    return _column(pl.Series(cells, dtype=pl.String), plan)


def columns_of(data: bytes, separator: str, width: int, plans: Plans) -> tuple[range, dict[int, Raw]] | None:
    """The lines and their columns. None unless each line is one full row, as polars would pad or cut it."""
    for types in _direct_types(data, separator, plans), dict.fromkeys(plans, pl.String()):
        try:
            frame = _frame(data, separator, width, types)
        except pl.exceptions.PolarsError:
            continue
        proven = frame.width == width and _has_full_rows(frame, data, separator)
        if not proven and count_full_rows(data, separator, width) != frame.height:
            return None
        return range(frame.height), {at: _column(frame[str(at)], plan) for at, plan in plans.items()}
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
