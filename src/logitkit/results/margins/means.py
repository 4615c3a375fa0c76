"""What margins ask of a model: means over rows, and their gradients."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from logitkit.data.table import Categories, Label, Numbers, Table
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import NumberVariable
from logitkit.formula.terms import MISSING_LEVEL
from logitkit.matrices.parts import Part
from logitkit.responses.likelihood import Outcome

CERTAIN = 1000.0  # A logit at which the probability is exactly 0 or 1.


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
        offset = self.outcome.offset if self.outcome.offset.size else 0.0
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
