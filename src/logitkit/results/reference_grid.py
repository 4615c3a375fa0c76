"""The values and levels of columns at which results are given, and the rows and coefficients of each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.cells.dates import plain_day
from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Categories, Column, Label, Numbers, Table
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.nodes import Node, inputs
from logitkit.formula.terms import (
    CategoricalFactor,
    Coded,
    Factor,
    Product,
    Term,
    as_categories,
    offer,
    plain,
    smoothed,
)
from logitkit.matrices.parts import to_array
from logitkit.runtime.errors import CURVE_CALL, InputError, suggestion

MOST_WHOLE_VALUES = 10  # A number is a modifier if it spans at most this many whole values.
MOST_SUBGROUPS = 1000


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


# The levels of a column as subgroups: the rows of each, and the combinations of coefficients that hold there.


_Key = str | tuple[Node, ...]


class WithinLevel(NamedTuple):
    level: Label
    design: Design  # Of the terms that interact with the column, without that column.
    weights: np.ndarray  # For each of its columns, the combination of one logit's coefficients that is its own here.


def within_levels(record: FitRecord, by: str) -> Iterator[WithinLevel]:
    checked_values(record, by, [])
    design = record.design
    own = {factor.name for factor in design.factors if inputs(*factor.nodes) == [by]}
    stripped = _without(design, own)
    if not stripped.terms:
        raise InputError(
            f'No term interacts with "{by}", so every odds ratio is the same in all its levels. Write {by} * x.'
        )
    _require_one_basis(design, stripped, by)
    for level in _levels(record, by):
        table = Table({by: constant_column(by, design.variables[by], level, 1)}, range(1))
        yield WithinLevel(level, stripped, _weights(design, stripped, own, table))


def _require_one_basis(design: Design, stripped: Design, by: str) -> None:
    """A level's curve is the common one plus its own difference, and they can be added only if their columns agree."""
    smooths = [factor for factor in design.factors if factor.is_smooth]
    for common, factor in product(smooths, stripped.factors):
        if _key(factor) != _key(common) and smoothed(common) in (smoothed(factor), factor.nodes[0]):
            raise InputError(
                f'Within a level of "{by}", {factor.name} adds to {common.name}, so it has no ratio of its own. '
                f"Hold {by} at each level in {CURVE_CALL}."
            )


def _levels(record: FitRecord, by: str) -> list[Label]:
    variable = record.design.variables[by]
    if not isinstance(variable, NumberVariable):
        return list(record.design.settable_levels(by))
    low, high = variable.min, variable.max
    if low is None or high is None or not (low.is_integer() and high.is_integer() and high - low < MOST_WHOLE_VALUES):
        raise InputError(f'by needs levels, and "{by}" is an amount. Hold it at a value in {CURVE_CALL}.')
    return [plain(low + step) for step in range(int(high - low) + 1)]


def _without(design: Design, own: set[str]) -> Design:
    """The interactions with these factors, less those factors. Each level stands against its reference."""
    terms, start = dict[frozenset[_Key], Term](), 0
    for term in design.terms:
        factors = tuple(factor for factor in term.factors if factor.name not in own)
        rest = Term(factors, (tuple(Coded(f, isinstance(f, CategoricalFactor)) for f in factors),), start)
        if 0 < len(factors) < len(term.factors) and rest.names and (key := _keys(factors)) not in terms:
            terms[key], start = rest, rest.columns.stop
    return replace(design, intercept=False, terms=tuple(terms.values()))


def _weights(design: Design, stripped: Design, own: set[str], table: Table) -> np.ndarray:
    """The stripped design's columns by the design's: the change in each, with the modifier as in this one row."""
    variables = {name: design.variables[name] for name in table.columns}

    def change(coded: Coded, varied: frozenset[_Key]) -> np.ndarray:
        factor = coded.factor
        if factor.name in own:
            return to_array(Design(False, (Term((factor,), ((coded,),), 0),), variables).encode(table).parts, 1)
        if not isinstance(factor, CategoricalFactor):
            return np.eye(coded.width) if _key(factor) in varied else np.zeros((1, coded.width))
        levels, reference = np.eye(len(factor.levels)), factor.levels.index(factor.reference)
        rows = np.delete(levels - levels[reference], reference, 0) if factor.name in varied else levels[[reference]]
        return np.delete(rows, reference, 1) if coded.reduced else rows

    def of_block(block: Product, term: Term) -> np.ndarray:
        keys, varied = [_key(coded.factor) for coded in block], _keys(term.factors)
        if not varied <= set(keys):
            return np.zeros((len(term.names), math.prod(coded.width for coded in block)))
        axes = [item for at, coded in enumerate(block) for item in (change(coded, varied), [at, len(block) + at])]
        rows = [keys.index(_key(factor)) for factor in term.factors]
        found = np.einsum(*axes, [*rows, *range(len(block), 2 * len(block))])
        return found.reshape(len(term.names), -1, order="F")  # The first factor varies fastest.

    blocks = [block for term in design.terms for block in term.blocks]
    weights = np.block([[of_block(block, term) for block in blocks] for term in stripped.terms])
    return np.pad(weights, [(0, 0), (int(design.intercept), 0)])


def _key(factor: Factor) -> _Key:
    """s(x) and s(x, by=g) have two names for the same columns."""
    return factor.nodes if factor.is_smooth else factor.name


def _keys(factors: Sequence[Factor]) -> frozenset[_Key]:
    return frozenset(map(_key, factors))


def check_by(by: object, names: Sequence[str]) -> None:
    if not isinstance(by, str) or by not in names:
        raise InputError(f'by names "{by}", but there is no such column.{suggestion(str(by), names)}')


def subgroups(table: Table, by: str, weights: np.ndarray) -> list[tuple[Label, np.ndarray]]:
    """Those that have weight, in the order of their levels. A row without a level is in none."""
    column = as_categories(table.columns[by])
    present = np.flatnonzero(np.bincount(column.codes + 1, weights)[1:])
    if len(present) > MOST_SUBGROUPS:
        raise InputError(f'by takes at most {MOST_SUBGROUPS:,} levels, and "{by}" has {len(present):,}. Band it first.')
    order = column.codes.argsort(kind="stable")
    ends = zip(*(np.searchsorted(column.codes[order], present, side) for side in ("left", "right")), strict=True)
    return [(plain(column.levels[code]), order[slice(*own)]) for code, own in zip(present, ends, strict=True)]
