"""A run of a file's rows, from which columns are taken as plain numbers or as cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from logitkit.tables import spellings
from logitkit.tables.cells import Cells
from logitkit.tables.layout import Row
from logitkit.tables.plans import Parsed, Plain, Plans
from logitkit.tables.series import polars_cells
from logitkit.tables.table import Numbers

_SCAN_BYTES = 2**16  # Temporaries this small stay in cache and need no fresh pages.


@dataclass(frozen=True)
class RowBlock:
    rows: Sequence[Row]

    def parse(self, plans: Plans) -> Parsed:
        columns = {
            at: _column(pl.Series([row.cells[at] or None for row in self.rows], dtype=pl.String), plan)
            for at, plan in plans.items()
        }
        return Parsed(np.array([row.line for row in self.rows], dtype=np.int64), columns)


@dataclass(frozen=True)
class LineBlock:
    data: bytes
    separator: str
    width: int
    lines: range

    def parse(self, plans: Plans) -> Parsed:
        if not plans:
            return Parsed(self.lines, {})
        try:
            frame = self._frame(self._direct_types(plans))
        except pl.exceptions.ComputeError:
            frame = self._frame(dict.fromkeys(plans, pl.String()))
        return Parsed(self.lines, {at: _column(frame[str(at)], plan) for at, plan in plans.items()})

    def _direct_types(self, plans: Plans) -> dict[int, pl.DataType]:
        """Types that spare polars from making strings, wherever no spelling that matters would be lost."""
        codes_possible = any(plan and plan.whole for plan in plans.values()) and self._has_leading_zero()
        types: dict[int, pl.DataType] = {}
        for at, plan in plans.items():
            if plan is None:
                types[at] = pl.String()
            elif plan.whole:
                types[at] = pl.String() if codes_possible else pl.Int64()
            else:
                types[at] = pl.Float64() if plan.mark == "." else pl.String()
        return types

    def _has_leading_zero(self) -> bool:
        data = np.frombuffer(self.data, np.uint8)
        for start in range(0, len(data), _SCAN_BYTES):
            part = data[start : start + _SCAN_BYTES + 2]
            before, digit, after = part[:-2], part[1:-1], part[2:]
            starts_cell = (before <= ord('"')) | (before == ord(self.separator))  # Or white space.
            if (starts_cell & (digit == ord("0")) & (after - ord("0") < 10)).any():
                return True
        return self.data.startswith(b"0") and self.data[1:2].isdigit()

    def _frame(self, types: Mapping[int, pl.DataType]) -> pl.DataFrame:
        nulls = {str(at): "NA" for at, dtype in types.items() if dtype.is_numeric()}
        return pl.read_csv(
            self.data,
            has_header=False,
            separator=self.separator,
            schema={str(at): types.get(at, pl.String) for at in range(self.width)},
            columns=sorted(types),
            null_values=nulls if nulls and b"N" in self.data else None,
        )


def _column(series: pl.Series, plan: Plain | None) -> Numbers | Cells:
    if series.dtype.is_numeric():
        return Numbers(series.cast(pl.Float64).to_numpy())
    values = _plain_numbers(series, plan) if plan else None
    return polars_cells(series) if values is None else Numbers(values.cast(pl.Float64).to_numpy())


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
        if not others.str.to_lowercase().is_in(list(spellings.MISSING)).all():
            return None
    if plan.whole and series.str.contains("^0[0-9]+$").any():
        return None
    return values
