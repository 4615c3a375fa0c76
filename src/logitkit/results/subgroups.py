"""The rows of each level of a column, for results within subgroups."""

from __future__ import annotations

import numpy as np

from logitkit.errors import InputError, suggestion
from logitkit.formula.levels import as_categories, plain
from logitkit.tables.table import Label, Table

MOST_SUBGROUPS = 1000


def subgroups(table: Table, by: str, weights: np.ndarray) -> list[tuple[Label, np.ndarray]]:
    """Those that have weight, in the order of their levels. A row without a level is in none."""
    if not isinstance(by, str) or by not in table.columns:
        hint = suggestion(str(by), table.columns)
        raise InputError(f'by names "{by}", but there is no such column.{hint}')
    column = as_categories(table.columns[by])
    present = np.flatnonzero(np.bincount(column.codes + 1, weights)[1:])
    if len(present) > MOST_SUBGROUPS:
        raise InputError(f'by takes at most {MOST_SUBGROUPS:,} levels, and "{by}" has {len(present):,}. Band it first.')
    order = column.codes.argsort(kind="stable")
    ends = zip(*(np.searchsorted(column.codes[order], present, side) for side in ("left", "right")), strict=True)
    return [(plain(column.levels[code]), order[slice(*own)]) for code, own in zip(present, ends, strict=True)]
