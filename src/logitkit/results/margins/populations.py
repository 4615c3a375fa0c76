"""The rows that margins average over: all that the fit had, or those that `among` and `by` choose."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from logitkit.data.source import TableSource
from logitkit.data.table import Categories, Column, Label, Table
from logitkit.fitting.preparing import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.conditions import on_codes, parse_condition, truth
from logitkit.formula.learning import checked_levels
from logitkit.formula.nodes import inputs
from logitkit.responses.likelihood import Outcome
from logitkit.results.margins.means import Absorbed, Population
from logitkit.results.rows import unchanged_rows
from logitkit.results.subgroups import check_by, subgroups
from logitkit.runtime.errors import InputError, InputTypeError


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
            _absorbed(group.codes(table), effects.values[:, 0], outcome)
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


def _absorbed(codes: np.ndarray, effects: np.ndarray, outcome: Outcome) -> Absorbed:
    """A level that was dropped only after some of its rows had gone may have both outcomes, and then has no effect."""
    weights = outcome.weights()
    events, others = (np.bincount(codes, weights * share, len(effects)) > 0 for share in (outcome.y, 1 - outcome.y))
    limits = np.select([events & ~others, others & ~events], [np.inf, -np.inf], np.nan)
    dropped = np.isnan(effects)
    of_rows = np.where(dropped[codes], np.where(outcome.y > 0, np.inf, -np.inf), effects[codes])
    return Absorbed(codes, of_rows, np.where(dropped, limits, effects))


def _is_same(one: Column, other: Column) -> bool:
    if isinstance(one, Categories) and isinstance(other, Categories):
        return one.levels == other.levels and np.array_equal(one.codes, other.codes)
    if isinstance(one, Categories) or isinstance(other, Categories):
        return False
    return np.array_equal(one.values, other.values, equal_nan=True)
