"""A learnt design: all that is needed to turn a table into the same columns again, with NumPy alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, get_args

import numpy as np

from logitkit.data.table import Label, Numbers, Table
from logitkit.formula.calculator import Calculator
from logitkit.formula.encoding import Encoder, SlopeEncoder, Unseen, is_indicator
from logitkit.formula.nodes import Input, dates, inputs
from logitkit.formula.terms import MISSING_LEVEL, CategoricalFactor, Coded, Factor, NumericFactor, Term, plain
from logitkit.matrices.parts import Part
from logitkit.runtime.errors import InputError, suggestion
from logitkit.runtime.pickling import stored_as_call

INTERCEPT = "Intercept"
FAR_SHARE = 0.5  # A value is far outside the training range when it misses it by more than this share of it.
FAR_DAYS = 3653  # Dates are expected to move on, but not by ten years.
WIDE = 1000  # A model with more plain numeric columns keeps them as a `WideDesign`.
UNSEEN_ACTIONS = get_args(Unseen)


@dataclass(frozen=True)
class NumberVariable:
    """A numeric input as it was in training, where that is known."""

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    missing: float = 0.0  # The rows that were fitted without it, or their total weight.
    missing_with: str | None = None  # An earlier column that had the very same gaps.


@dataclass(frozen=True)
class CategoryVariable:
    """A categorical input as it was in training."""

    levels: tuple[Label, ...]
    reference: Label
    counts: tuple[float, ...] | None = None  # Rows of each level, or their total weight.
    missing: float = 0.0  # The same of those that were fitted without a level.
    missing_with: str | None = None


Variable = NumberVariable | CategoryVariable


class Encoded(NamedTuple):
    parts: list[Part]
    valid: np.ndarray  # False for a row that lacks an input that it needs. Such a row's values mean nothing.


@dataclass(frozen=True)
class Design:
    """The columns of a model, the intercept apart."""

    intercept: bool
    terms: tuple[Term, ...]
    variables: Mapping[str, Variable]  # By the name of each table column that the terms read.

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for term in self.terms for name in term.names)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        """The columns' names, after that of any intercept."""
        return (INTERCEPT,) * self.intercept + self.names

    @cached_property
    def has_ratio(self) -> list[bool]:
        """For each column, whether its coefficient is a log odds ratio. That of one column of a curve is not."""
        return [bool(n) and not term.has_curve for term in self.terms for n in term.contrasts]

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple({factor.name: factor for term in self.terms for factor in term.factors}.values())

    @cached_property
    def indicators(self) -> tuple[Term, ...]:
        """The terms that stand in for others where a column is missing."""
        return tuple(term for term in self.terms if is_indicator(term.factors[0]))

    def terms_with(self, column: str) -> tuple[Term, ...]:
        return tuple(
            t for t in self.terms if column in inputs(*(node for factor in t.factors for node in factor.nodes))
        )

    def positions(self, terms: Sequence[Term]) -> np.ndarray:
        """Of their coefficients, among those that begin with any intercept's."""
        own = [at for term in terms for at in range(term.columns.start, term.columns.stop)]
        return self.intercept + np.array(own, np.intp)

    def encode(self, table: Table, unseen: Unseen = "error", *, caller_checks: bool = False) -> Encoded:
        """The design's columns, one row for each row of the table.

        With `caller_checks`, a numeric column that is only passed through is not read at all, so a missing or
        infinite value in it is the caller's to find.
        """
        if unseen not in UNSEEN_ACTIONS:
            raise InputError(f'unseen must be "error", "reference", "ignore" or "nan", not {unseen!r}.')
        valid = self._complete(table, caller_checks)
        encoder = Encoder(Calculator(table, self.levels), valid, self.optional, unseen, caller_checks)
        return Encoded(encoder.parts(self.terms), encoder.valid)

    def derivative(self, table: Table, column: str, unseen: Unseen = "error") -> list[Part]:
        """d(design)/d(column) for a numeric column, in parts laid out as those of `encode`."""
        if not isinstance(self.variables.get(column), NumberVariable):
            raise InputError(f'The model has no numeric column "{column}".{suggestion(column, self.variables)}')
        valid = self._complete(table, caller_checks=False)
        return SlopeEncoder(Calculator(table, self.levels), valid, self.optional, unseen, column).parts(self.terms)

    def usual_range(self, name: str) -> tuple[float, float]:
        """Outside it, a number is far from those of the training rows."""
        variable = self.variables.get(name)
        if not isinstance(variable, NumberVariable) or variable.min is None or variable.max is None:
            return -np.inf, np.inf
        margin = max(FAR_SHARE * (variable.max - variable.min), FAR_DAYS * (name in self.dates))
        return variable.min - margin, variable.max + margin

    def lone_gaps(self, table: Table) -> dict[tuple[str, str], np.ndarray]:
        """For each pair of `twins`, the rows that lack just one. The fit cannot say what such a gap means."""
        return {pair: table.columns[pair[0]].missing() != table.columns[pair[1]].missing() for pair in self.twins}

    def count_far_outside(self, table: Table) -> dict[str, int]:
        """For each column that has any, the number of values far outside the training range."""
        counts = {}
        for name, variable in self.variables.items():
            column = table.columns.get(name)
            if not isinstance(variable, NumberVariable) or not isinstance(column, Numbers):
                continue
            low, high = self.usual_range(name)
            counts[name] = int(np.count_nonzero((column.values < low) | (column.values > high)))
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def levels(self) -> dict[str, tuple[Label, ...]]:
        """By categorical column."""
        return {name: v.levels for name, v in self.variables.items() if isinstance(v, CategoryVariable)}

    @cached_property
    def optional(self) -> frozenset[str]:
        """The columns that a row may lack and still have a score."""
        return frozenset(name for name, variable in self.variables.items() if variable.missing)

    def settable_levels(self, name: str) -> tuple[Label, ...]:
        """A category's levels, with the one for gaps if any row could have that."""
        levelled = any(isinstance(f, CategoricalFactor) and f.source == Input(name) for f in self.factors)
        alone = levelled and name in self.optional and not any(name in pair for pair in self.twins)
        return tuple(dict.fromkeys([*self.levels[name], *[MISSING_LEVEL] * alone]))

    @cached_property
    def twins(self) -> list[tuple[str, str]]:
        """Pairs of columns that were only ever missing together."""
        return [(own.missing_with, name) for name, own in self.variables.items() if own.missing_with is not None]

    @cached_property
    def dates(self) -> set[str]:
        """The columns that hold dates. Their numbers are days since 1970."""
        return dates(*(node for factor in self.factors for node in factor.nodes))

    @property
    def width(self) -> int:
        return self.terms[-1].columns.stop if self.terms else 0

    @property
    def plain_means(self) -> np.ndarray | None:
        """The training mean of each column, if each term is an input as it stands."""
        means: list[float] = []
        for term in self.terms:
            node, *others = (node for factor in term.factors for node in factor.nodes)
            match self.variables[node.name] if isinstance(node, Input) and not others else None, term.factors[0]:
                case NumberVariable(mean=float(mean), missing=0), NumericFactor():
                    means.append(mean)
                case CategoryVariable(levels, _, tuple(counts), 0), CategoricalFactor(name):
                    shares = dict(zip(levels, np.divide(counts, sum(counts)), strict=True))
                    means += [shares[column[name]] for column in term.levels]
                case _:
                    return None
        return np.array(means)

    @cached_property
    def _computed_from(self) -> list[str]:
        """The table columns that are used in any way other than being passed through."""
        return inputs(
            *(
                node
                for term in self.terms
                for factor in term.factors
                for node in factor.nodes
                if len(term.factors) > 1 or isinstance(factor, CategoricalFactor) or not isinstance(node, Input)
            )
        )

    def _complete(self, table: Table, caller_checks: bool) -> np.ndarray:
        for name in self.variables:
            if name not in table.columns:
                others = (other for other in table.columns if other not in self.variables)
                raise InputError(f'The data has no column "{name}", which the model needs.{suggestion(name, others)}')
        missing = np.zeros(table.n_rows, dtype=bool)
        for name in self._computed_from if caller_checks else self.variables:
            if name not in self.optional:
                missing |= table.columns[name].missing()
        return ~missing


# Designs without a formula: a term for each column as it stands.


class PlainColumn(NamedTuple):
    """A column for `plain_design`: numeric, or categorical if it has levels."""

    name: str
    levels: Sequence[Label] | None = None
    full: bool = False  # A column for every level. Otherwise the first is the reference and has none.


class PlainDesign(Design):
    @property
    def columns(self) -> list[PlainColumn]:
        """What `plain_design` made it of."""
        return [
            PlainColumn(term.name, levels, not term.blocks[0][0].reduced)
            if (levels := self.levels.get(term.name))
            else PlainColumn(term.name)
            for term in self.terms
        ]


def plain_design(columns: Iterable[str | PlainColumn], intercept: bool = True) -> PlainDesign:
    terms, start, number = [], 0, NumberVariable()
    variables: dict[str, Variable] = {}
    for column in columns:
        name, given, full = (column, None, False) if isinstance(column, str) else column
        if given is None:
            coded = Coded(NumericFactor(name, (Input(name),)))
            variables[name] = number
        else:
            levels = tuple(map(plain, given))
            coded = Coded(CategoricalFactor(name, Input(name), levels, levels[0]), reduced=not full)
            variables[name] = CategoryVariable(levels, levels[0])
        terms.append(Term((coded.factor,), ((coded,),), start))
        start += coded.width
    return PlainDesign(intercept, tuple(terms), variables)


def learn_plain(table: Table, penalised: Iterable[bool], intercept: bool) -> PlainDesign:
    """The plain design of complete rows, without the intercept's own column. No number is read.

    A penalised category has a column for every level, even one without rows. Any other loses its empty levels and
    has a reference, unless it is the first and must stand in for the intercept.
    """
    columns: list[str | PlainColumn] = []
    for (name, column), is_penalised in zip(table.columns.items(), penalised, strict=True):
        if isinstance(column, Numbers):
            columns.append(name)
        elif is_penalised:
            columns.append(PlainColumn(name, column.levels, full=True))
        else:
            present = compress(column.levels, np.bincount(column.codes).tolist())
            columns.append(PlainColumn(name, tuple(present), full=not intercept))
            intercept = True
    return plain_design(columns, intercept=False)


class WideDesign(Design):
    """The plain design of numeric columns, at no cost for each. Its terms are made only if something asks for them."""

    def __init__(self, intercept: bool, width: int, given: tuple[str, ...] | None) -> None:
        """Without names `given`, the columns are x0, x1 and so on."""
        vars(self).update(intercept=intercept, _width=width, _given=given, levels={}, dates=set())

    @property
    def width(self) -> int:
        return vars(self)["_width"]

    @property
    def given(self) -> tuple[str, ...] | None:
        return vars(self)["_given"]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.given or numbered(self.width)

    @cached_property
    def terms(self) -> Any:
        return plain_design(self.names).terms

    @cached_property
    def has_ratio(self) -> list[bool]:
        return [True] * self.width

    @cached_property
    def variables(self) -> Any:
        return dict.fromkeys(self.names, NumberVariable())

    def encode(self, table: Table, unseen: Unseen = "error", *, caller_checks: bool = False) -> Encoded:
        if not caller_checks:
            return super().encode(table, unseen)
        return Encoded(list(map(Calculator(table).numbers, self.names)), np.ones(table.n_rows, bool))


def for_model(design: Design, intercept: bool) -> Design:
    """A plain design as a model holds it, with its terms written out unless they are very many."""
    if isinstance(design, WideDesign) and design.width > WIDE:
        return WideDesign(intercept, design.width, design.given)
    return Design(intercept, design.terms, design.variables)


def numbered(width: int) -> tuple[str, ...]:
    """The names of an array's columns."""
    return tuple(f"x{position}" for position in range(width))


# An estimator's pickle holds its design as the arguments that make it.
stored_as_call("plain design", PlainDesign, plain_design, lambda own: (list(map(tuple, own.columns)), own.intercept))
stored_as_call("wide design", WideDesign, WideDesign, lambda own: (own.intercept, own.width, own.given))
