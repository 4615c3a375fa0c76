"""A run of a file's rows, from which columns are taken as plain numbers or as cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from logitkit.tables import spellings
from logitkit.tables.cells import Cells
from logitkit.tables.layout import Row
from logitkit.tables.series import polars_cells
from logitkit.tables.table import Numbers


@dataclass(frozen=True)
class Plain:
    """The expectation that a column holds only numbers as a program writes them."""

    mark: str | None  # None for whole numbers, which could yet turn out to be codes.


Plans = Mapping[int, Plain | None]  # By position in the file.


class Block(Protocol):
    @property
    def lines(self) -> range | np.ndarray: ...

    def columns(self, plans: Plans) -> dict[int, Numbers | Cells]:
        """Numbers for each column that is as plain as planned, and cells for the others."""


@dataclass(frozen=True)
class RowBlock:
    rows: Sequence[Row]

    @property
    def lines(self) -> np.ndarray:
        return np.array([row.line for row in self.rows], dtype=np.int64)

    def columns(self, plans: Plans) -> dict[int, Numbers | Cells]:
        return {
            at: _column(pl.Series([row.cells[at] or None for row in self.rows], dtype=pl.String), plan)
            for at, plan in plans.items()
        }


@dataclass(frozen=True)
class LineBlock:
    data: bytes
    separator: str
    width: int
    lines: range

    def columns(self, plans: Plans) -> dict[int, Numbers | Cells]:
        if not plans:
            return {}
        try:
            frame = self._parse(plans, floats={at for at, plan in plans.items() if plan == Plain(".")})
        except pl.exceptions.ComputeError:
            frame = self._parse(plans, floats=set())
        return {at: _column(frame.get_column(str(at)), plan) for at, plan in plans.items()}

    def _parse(self, plans: Plans, floats: set[int]) -> pl.DataFrame:
        schema = {str(at): pl.Float64 if at in floats else pl.String for at in range(self.width)}
        return pl.read_csv(
            self.data, has_header=False, separator=self.separator, schema=schema, columns=sorted(plans)
        )


def _column(series: pl.Series, plan: Plain | None) -> Numbers | Cells:
    if series.dtype == pl.Float64:
        return Numbers(series.to_numpy())
    values = _plain_numbers(series, plan.mark) if plan else None
    return polars_cells(series) if values is None else Numbers(values.cast(pl.Float64).to_numpy())


def _plain_numbers(series: pl.Series, mark: str | None) -> pl.Series | None:
    if mark == ",":
        if series.str.contains(".", literal=True).any():
            return None
        series = series.str.replace(",", ".", literal=True)
    dtype = pl.Float64 if mark else pl.Int64
    values = series.cast(dtype, strict=False)
    if values.null_count() > series.null_count():
        series = series.str.strip_chars()
        values = series.cast(dtype, strict=False)
        others = series.filter(values.is_null()).drop_nulls().unique()
        if not others.str.to_lowercase().is_in(list(spellings.MISSING)).all():
            return None
    if mark is None and (series.str.starts_with("0") & (series.str.len_bytes() > 1)).any():
        return None
    return values
