"""The levels of a column as subgroups: the rows of each, and the combinations of coefficients that hold there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logitkit.data.table import Label, Table
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import Design, NumberVariable
from logitkit.formula.nodes import inputs
from logitkit.formula.terms import CategoricalFactor, Coded, Factor, Product, Term, as_categories, plain
from logitkit.matrices.parts import to_array
from logitkit.results.typical import checked_values, constant_column
from logitkit.runtime.errors import InputError, suggestion
from logitkit.runtime.wording import CURVE_CALL

MOST_WHOLE_VALUES = 10  # A number is a modifier if it spans at most this many whole values.
MOST_SUBGROUPS = 1000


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
    for level in _levels(record, by):
        table = Table({by: constant_column(by, design.variables[by], level, 1)}, range(1))
        yield WithinLevel(level, stripped, _weights(design, stripped, own, table))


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
    terms, start = dict[frozenset[str], Term](), 0
    for term in design.terms:
        factors = tuple(factor for factor in term.factors if factor.name not in own)
        rest = Term(factors, (tuple(Coded(f, isinstance(f, CategoricalFactor)) for f in factors),), start)
        if 0 < len(factors) < len(term.factors) and rest.names and (key := _names(factors)) not in terms:
            terms[key], start = rest, rest.columns.stop
    return replace(design, intercept=False, terms=tuple(terms.values()))


def _weights(design: Design, stripped: Design, own: set[str], table: Table) -> np.ndarray:
    """The stripped design's columns by the design's: the change in each, with the modifier as in this one row."""
    variables = {name: design.variables[name] for name in table.columns}

    def change(coded: Coded, varied: frozenset[str]) -> np.ndarray:
        factor = coded.factor
        if factor.name in own:
            return to_array(Design(False, (Term((factor,), ((coded,),), 0),), variables).encode(table).parts, 1)
        if not isinstance(factor, CategoricalFactor):
            return np.eye(coded.width) if factor.name in varied else np.zeros((1, coded.width))
        levels, reference = np.eye(len(factor.levels)), factor.levels.index(factor.reference)
        rows = np.delete(levels - levels[reference], reference, 0) if factor.name in varied else levels[[reference]]
        return np.delete(rows, reference, 1) if coded.reduced else rows

    def of_block(block: Product, term: Term) -> np.ndarray:
        names, varied = [coded.factor.name for coded in block], _names(term.factors)
        if not varied <= set(names):
            return np.zeros((len(term.names), math.prod(coded.width for coded in block)))
        axes = [item for at, coded in enumerate(block) for item in (change(coded, varied), [at, len(block) + at])]
        rows = [names.index(factor.name) for factor in term.factors]
        found = np.einsum(*axes, [*rows, *range(len(block), 2 * len(block))])
        return found.reshape(len(term.names), -1, order="F")  # The first factor varies fastest.

    blocks = [block for term in design.terms for block in term.blocks]
    weights = np.block([[of_block(block, term) for block in blocks] for term in stripped.terms])
    return np.pad(weights, [(0, 0), (int(design.intercept), 0)])


def _names(factors: Sequence[Factor]) -> frozenset[str]:
    return frozenset(factor.name for factor in factors)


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
