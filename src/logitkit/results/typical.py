"""Made-up rows that vary one column and hold the others at typical values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from logitkit.data.cells.dates import plain_day
from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Categories, Column, Label, Numbers, Table
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable, Variable
from logitkit.formula.terms import offer
from logitkit.runtime.errors import InputError, suggestion


def typical_rows(
    record: FitRecord, column: str, at: Mapping[str, Label], points: int | Sequence[Label]
) -> tuple[np.ndarray | tuple[Label, ...], Table]:
    """The column's levels, or so many `points` over its training range, or those given; and a row for each."""
    variables = dict(record.inputs)
    for name in {column} - record.design.variables.keys() | at.keys() - variables.keys():
        raise InputError(f'The model has no column "{name}".{suggestion(str(name), record.design.variables)}')
    varied = variables.pop(column)
    grid: np.ndarray | tuple[Label, ...]
    columns: dict[str, Column] = {}
    if isinstance(varied, CategoryVariable):
        grid = varied.levels if isinstance(points, int) else tuple(points)
        levels = record.design.settable_levels(column)
        columns[column] = Categories(np.array(list(map(levels.index, grid))), levels)
    elif not isinstance(points, int):
        columns[column] = Numbers(grid := np.array(points, float))
    elif varied.min is None or varied.max is None:
        raise InputError(f'An estimator\'s model does not keep the range of "{column}". Use logitkit.fit.')
    else:
        grid = np.linspace(varied.min, varied.max, points)
        columns[column] = Numbers(grid)
    for name, variable in variables.items():
        columns[name] = constant_column(name, variable, at.get(name), len(grid))
    return grid, Table(columns, range(len(grid)))


def settable_levels(record: FitRecord, name: str) -> tuple[Label, ...]:
    """A number has none, unless it is absorbed."""
    if name in (record.options.absorb or ()) and name in record.levels:
        return record.levels[name]
    return record.design.settable_levels(name) if name in record.design.levels else ()


def checked_values(record: FitRecord, name: str, given: Any) -> list[Label]:
    """One or more values for a column of the logit: finite numbers, or levels as the model spells them."""
    known = [*record.design.variables, *(record.options.absorb or ()), *filter(None, [record.options.offset])]
    if not isinstance(name, str) or name not in known:
        raise InputError(f'The model has no column "{name}".{suggestion(str(name), known)}')
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if name in record.dates:
        values = [
            value if isinstance(value, Real) or (day := plain_day(str(value))) is None else day for value in values
        ]
    if not (levels := settable_levels(record, name)):
        for value in values:
            if not isinstance(value, Real) or not math.isfinite(value):
                held = "dates" if name in record.dates else "numbers"
                raise InputError(f'"{name}" holds {held}, so it cannot be set to {value!r}.')
        return values
    finder = LevelFinder(levels)
    return [levels[_position(finder, name, value, levels)] for value in values]


def _position(finder: LevelFinder, name: str, value: Any, levels: Sequence[Label]) -> int:
    if not isinstance(value, Label) or (position := finder.find(value)) is None:
        raise InputError(f'"{name}" has no level "{value}".{offer(str(value), levels)}')
    return position


def constant_column(name: str, variable: Variable, value: Label | None, n_rows: int) -> Column:
    if isinstance(variable, CategoryVariable):
        if value is None:
            value = variable.levels[np.argmax(variable.counts)] if variable.counts else variable.reference
        position = LevelFinder(variable.levels).find(value)
        return Categories(np.zeros(n_rows, np.int8), (value if position is None else variable.levels[position],))
    value = variable.mean if value is None else value
    if not isinstance(value, Real) or not np.isfinite(value):
        raise InputError(f'"{name}" needs a number to be held at, such as at={{"{name}": 1}}, not {value!r}.')
    return Numbers(np.full(n_rows, float(value)))
