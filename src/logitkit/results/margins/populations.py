"""The rows that margins average over, and what they ask of a model: means and their gradients."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from logitkit.data.source import TableSource
from logitkit.data.table import Categories, Column, Label, Numbers, Table
from logitkit.fitting.preparation import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.builder import checked_levels
from logitkit.formula.conditions import on_codes, parse_condition, truth
from logitkit.formula.design import NumberVariable
from logitkit.formula.nodes import inputs
from logitkit.formula.terms import MISSING_LEVEL
from logitkit.matrices.parts import Part
from logitkit.responses.likelihood import Outcome
from logitkit.results.reference_grid import check_by, subgroups
from logitkit.results.training_rows import unchanged_rows
from logitkit.runtime.errors import InputError, InputTypeError

CERTAIN = 1000.0  # A logit at which the probability is exactly 0 or 1.


class Sample:
    """The complete rows of the data. Among them are those of groups that were dropped for having one outcome."""

    def __init__(self, record: FitRecord, training: Training, what: str) -> None:
        table, outcome = unchanged_rows(record, training, what)
        self._training, self._what = training, what
        self._preparation = Preparation(training.formula, record.options)
        assert training.rows_used is not None  # The rows are in memory.
        self.mask = training.rows_used  # Over the rows of the data.
        if training.before_dropping is not None:
            table, self.mask, _ = self._preparation.complete(training.before_dropping)
            outcome = self._preparation.outcome(table, record.classes)
        self.fitted = np.flatnonzero(training.rows_used[self.mask])  # Their places among the complete rows.
        absorbed = [
            _absorbed(group.codes(table), effects.values[:, 0], outcome, len(record.classes.labels) - 1)
            for group, effects in zip(record.groups, record.estimate.effects, strict=True)
            if not group.random
        ]
        self.rows = Population(record, table, outcome, np.arange(table.n_rows), absorbed)

    def populations(self, by: str | None, among: str | None) -> Iterator[tuple[tuple[Label, ...], Population]]:
        """One for each level of `by`, which is its key, or else one with an empty key."""
        chosen = np.ones(self.rows.table.n_rows, bool) if among is None else self._meeting(among)
        if by is None:
            yield (), self.rows if chosen.all() else self.rows.take(np.flatnonzero(chosen))
            return
        check_by(by, self._names)
        table = self._with_columns([by])
        for label, members in subgroups(table, by, self.rows.outcome.weights() * chosen):
            yield (label,), self.rows.take(members[chosen[members]])

    @cached_property
    def _source(self) -> TableSource | None:
        return self._training.open_data() if self._training.open_data else None

    @property
    def _names(self) -> list[str]:
        return [*self.rows.table.columns, *(self._source.names if self._source else ())]

    def _meeting(self, among: str) -> np.ndarray:
        """A row whose condition a missing value leaves open does not meet it."""
        if not isinstance(among, str):
            raise InputTypeError(f'among must be a condition, such as "treated == 1", not {type(among).__name__}.')
        labels = self._source.value_labels if self._source else {}
        condition = on_codes(parse_condition(among, self._names, "among"), labels)
        table = self._with_columns(inputs(*condition.arguments))
        levels = {name: column.levels for name, column in table.columns.items() if isinstance(column, Categories)}
        checked_levels(condition.arguments[0], levels, "among")
        chosen = truth(condition, table) == 1
        if not self.rows.outcome.weights()[chosen].any():
            raise InputError(f'No row of the fit meets among, "{among}".')
        return chosen

    def _with_columns(self, names: list[str]) -> Table:
        """Those that the model does not use are read now. So are those that it does, to show that no row has moved."""
        table, source = self.rows.table, self._source
        if not (wanted := [name for name in names if name not in table.columns]):
            return table
        assert source is not None  # Only its names can be wanted.
        rows, again = np.flatnonzero(self.mask), self._preparation.read(source)
        same = again.n_rows == len(self.mask) and all(
            _is_same(column, again.columns[name].take(rows)) for name, column in table.columns.items()
        )
        if not same:
            raise InputError(
                f'{self._what} reads "{wanted[0]}" from the data, which has been changed since the fit. '
                "Fit again, or give logitkit.fit a copy."
            )
        return replace(table, columns={**table.columns, **source.read(wanted).take(rows).columns})


def _absorbed(codes: np.ndarray, effects: np.ndarray, outcome: Outcome, highest: int) -> Absorbed:
    """A level that was dropped only after some of its rows had gone may have both outcomes, and then has no effect."""
    weights = outcome.weights()
    events, others = (
        np.bincount(codes, weights * share, len(effects)) > 0 for share in (outcome.y, highest - outcome.y)
    )
    limits = np.select([events & ~others, others & ~events], [np.inf, -np.inf], np.nan)
    dropped = np.isnan(effects)
    of_rows = np.where(dropped[codes], np.where(outcome.y > 0, np.inf, -np.inf), effects[codes])
    return Absorbed(codes, of_rows, np.where(dropped, limits, effects))


def indicator_matrix(codes: np.ndarray, n_levels: int | None = None) -> sparse.csr_array:
    """Rows by levels."""
    return sparse.eye_array(n_levels or codes.max() + 1, format="csr")[codes]


def _is_same(one: Column, other: Column) -> bool:
    if isinstance(one, Categories) and isinstance(other, Categories):
        return one.levels == other.levels and np.array_equal(one.codes, other.codes)
    if isinstance(one, Categories) or isinstance(other, Categories):
        return False
    return np.array_equal(one.values, other.values, equal_nan=True)


# What margins ask of a model: means over rows, and their gradients.


class Absorbed(NamedTuple):
    """One absorbed factor. A group that was dropped for having one outcome has an infinite effect."""

    codes: np.ndarray  # Each row's level,
    of_rows: np.ndarray  # and its effect.
    of_levels: np.ndarray

    def take(self, rows: np.ndarray) -> Absorbed:
        return Absorbed(self.codes[rows], self.of_rows[rows], self.of_levels)


@dataclass(frozen=True, eq=False)
class Population:
    """The rows to average over, and the model for them."""

    record: FitRecord
    table: Table
    outcome: Outcome  # For its weights and offsets.
    places: np.ndarray  # Of the rows, among all those that the fit had.
    absorbed: Sequence[Absorbed] = ()

    @property
    def shares(self) -> np.ndarray:
        return (weights := self.outcome.weights()) / weights.sum()

    @property
    def is_fitted(self) -> np.ndarray:
        """A mask of the rows that no dropped group decides."""
        return np.ones(self.table.n_rows, bool) & np.all([np.isfinite(each.of_rows) for each in self.absorbed], axis=0)

    @cached_property
    def design(self) -> list[Part]:
        """Without any intercept. A level that the fit lacks is only ever in rows that count for nothing."""
        return self.record.design.encode(self.table, "reference").parts

    @cached_property
    def offset(self) -> np.ndarray | float:
        """All that the logits have beside the design's columns. NaN where infinite effects are at odds."""
        offset = self.outcome.shift
        if not self.absorbed:
            return offset
        with np.errstate(invalid="ignore"):
            effects = np.sum([factor.of_rows for factor in self.absorbed], axis=0)
        effects = np.where(np.isinf(effects), CERTAIN * np.sign(effects), effects)
        return offset + np.where(self.outcome.weights() != 0, effects, 0)

    def take(self, rows: np.ndarray) -> Population:
        absorbed = [factor.take(rows) for factor in self.absorbed]
        return Population(self.record, self.table.take(rows), self.outcome.take(rows), self.places[rows], absorbed)

    def having(self, names: Iterable[str]) -> Population:
        """The rows in which these columns can be varied: a gap cannot, unless it is a level of its own."""
        design = self.record.design
        gappy = (n for n in names if n not in design.levels or MISSING_LEVEL not in design.settable_levels(n))
        gaps = np.any([self.table.columns[name].missing() for name in gappy if name in design.optional], axis=0)
        return self.take(np.flatnonzero(~gaps)) if gaps.any() and not gaps.all() else self

    def with_value(self, name: str, value: Label) -> Population:
        """In every row."""
        return self.with_values(name, [value], np.zeros(self.table.n_rows, np.int8))

    def with_values(self, name: str, values: Sequence[Label], chosen: np.ndarray) -> Population:
        """Each row gets the value that is `chosen` for it. As in a new row, its offset and its groups follow."""
        record, outcome, absorbed = self.record, self.outcome, list(self.absorbed)
        column: Numbers | Categories = Categories(chosen, tuple(values))
        if isinstance(record.inputs[name], NumberVariable):
            column = Numbers(np.array(values, float)[chosen])
            if name == record.options.offset:
                outcome = outcome._replace(offset=column.values)
        table = replace(self.table, columns={**self.table.columns, name: column})
        for at, factor in enumerate(absorbed):
            if (group := record.groups[at]).name == name:
                codes = group.codes(table)
                effects = np.where(codes < 0, np.nan, factor.of_levels[codes])
                if record.n_unvarying:  # A row of a dropped group may have a level that the fit never saw.
                    effects[np.isfinite(effects) & ~record.design.encode(table, "nan").valid] = np.nan
                absorbed[at] = Absorbed(np.maximum(codes, 0), effects, factor.of_levels)
        return Population(record, table, outcome, self.places, absorbed)


class Mean(NamedTuple):
    value: np.ndarray  # For each class reported.
    # Those classes by the flat parameters; then by any of the groups'; then, in a survey, by each row's log weight.
    gradient: np.ndarray
    sizes: np.ndarray  # For each coefficient whose column was varied, its mean absolute value; 0 for the rest.


class Averager(Protocol):
    """Its gradients are for the design as `Variances` centres it."""

    def observed(self) -> Mean:
        """The probabilities of the rows as they are."""

    def at(self, name: str, values: Sequence[Label]) -> Iterator[Mean]:
        """The probabilities with a column set to each value in turn."""

    def slope(self, name: str) -> Mean:
        """Their derivative by a numeric column."""
