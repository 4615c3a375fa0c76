"""Average marginal effects on the probabilities, with errors by the delta method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.families.link import ARRAYS, Slopes
from logitkit.families.registry import require_few_classes
from logitkit.families.softmax.influence import DECIDED
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.computing import Calculator
from logitkit.formula.design import Design, NumberVariable
from logitkit.formula.nodes import Input, inputs
from logitkit.formula.terms import CategoricalFactor, Term
from logitkit.matrices import parts
from logitkit.matrices.parts import Codes, Part
from logitkit.results.coefficients import half_width, wald_p_values
from logitkit.results.rows import Rows, unchanged_rows
from logitkit.results.shifts import POINTS, condensed
from logitkit.results.steps import reading, steps_of
from logitkit.results.validity import aliased
from logitkit.results.variances import Variances
from logitkit.tables.table import Categories, Label, Table

LEVELS_AT_ONCE = 64  # Their errors come from one product of matrices.


class Effects(NamedTuple):
    """The arrays have a first axis along the names."""

    names: list[str]
    estimate: np.ndarray  # For each class reported.
    gradient: np.ndarray  # Classes reported by flat parameters. It is for the centred design.
    moved: np.ndarray  # The coefficients whose columns the change reaches.
    # Those that may be infinite and still leave them a value, as a level without events has probability 0.
    may_diverge: np.ndarray


class _Mean(NamedTuple):
    """Over the rows, with a category set to one level."""

    probabilities: np.ndarray
    gradient: np.ndarray
    sizes: np.ndarray  # Of the columns that the category enters.


def marginal_effects(record: FitRecord, training: Training, level: float) -> pd.DataFrame:
    """By column or level and, with three or more classes, by class first."""
    require_few_classes(record.classes, "marginal_effects")
    variances = Variances(record)
    quantile, left_out, spoiled = half_width(record, level), aliased(record)[0], variances.spoiled
    averager = _Averager(record, unchanged_rows(record, training, "marginal_effects"), variances)
    infinite = spoiled[: variances.size].reshape(variances.shape).any(axis=0)
    names, found = [], [np.empty((2, 0, len(averager.reported)))]
    for effects in averager.effects():
        gradient, shape = effects.gradient.reshape(effects.estimate.size, -1), effects.estimate.shape
        error = np.sqrt(np.maximum(variances.of_gradients(gradient), 0)).reshape(shape)
        diverges = (effects.moved & infinite).any(axis=1)
        error[gradient[:, spoiled].any(axis=1).reshape(shape) | diverges[:, None]] = np.nan
        undefined = (effects.moved & left_out).any(axis=1) | (diverges & (infinite & ~effects.may_diverge).any())
        names += effects.names
        found.append(np.where(undefined[:, None], np.nan, [effects.estimate, error]))
    estimate, error = np.concatenate(found, axis=1).transpose(0, 2, 1).reshape(2, -1)
    index = pd.Index(names)
    if record.classes.event is None:
        index = pd.MultiIndex.from_product([record.classes.labels, names], names=["class", "term"])
    columns = {
        "estimate": estimate,
        "std_err": error,
        "p_value": wald_p_values(record, estimate, error),
        "lower": estimate - quantile * error,
        "upper": estimate + quantile * error,
    }
    return pd.DataFrame(columns, index)


class _Averager:
    """Only the terms that a column enters are computed again, so memory stays that of a few columns."""

    def __init__(self, record: FitRecord, rows: Rows, variances: Variances) -> None:
        self.design, self.coef, self.rows = record.design, record.estimate.coef, rows
        self.separated, self.centred = variances.spoiled.any(), partial(variances.centred, n_rows=rows.table.n_rows)
        self.link, self.centre, self.reported = record.link, variances.centre, record.classes.reported
        self.n_parameters = len(variances.diagonal)
        weights = rows.outcome.weights()
        self.shares = weights / weights.sum()
        self.parts = [np.ones(len(weights))] * self.design.intercept + rows.parts
        self.centred_parts = self.centred(self.parts, slice(None))

    def effects(self) -> Iterator[Effects]:
        table, done = self.rows.table, set()
        for name, variable in self.design.variables.items():
            steps = steps_of(self.design, name) if isinstance(variable, NumberVariable) else []
            if not steps:
                yield from self._of_column(self.design, table, name)
            for step in steps:
                if step.node not in done:
                    done.add(step.node)
                    values = Calculator(table, self.design.levels).column(step.node, step.name)
                    stepped = replace(table, columns={**table.columns, step.name: values})
                    yield from self._of_column(reading(self.design, step), stepped, step.name)

    def _of_column(self, design: Design, table: Table, name: str) -> Iterator[Effects]:
        variable = design.variables[name]
        terms = tuple(t for t in design.terms if name in inputs(*(n for f in t.factors for n in f.nodes)))
        own, columns = replace(design, intercept=False, terms=terms), self._columns(terms)
        if isinstance(variable, NumberVariable):
            yield self._slope(name, own.derivative(table, name, "reference"), columns)
            return
        factors = [f for t in terms for f in t.factors if isinstance(f, CategoricalFactor) and f.source == Input(name)]
        label = factors[0].name if factors else name
        is_test = not factors and name not in self.design.variables  # It has one coefficient, and is named as that is.
        others = [level for level in variable.levels if level != variable.reference]
        names = [name] if is_test else [f"{label}[T.{level}]" for level in others]
        only_shifts = len(terms) == len(terms[0].factors) == len(factors) == len(self.coef) == 1
        shifts = only_shifts and len(others) > POINTS and not self.centre[columns].any()
        means = (self._by_shifts if shifts else self._by_rows)(own, table, name, [variable.reference, *others])
        alone = np.append(np.arange(self.design.intercept), columns) if len(terms) == 1 else columns[:0]
        first = next(means)
        for start in range(0, len(names), LEVELS_AT_ONCE):
            found = list(islice(means, LEVELS_AT_ONCE))
            yield Effects(
                names[start : start + LEVELS_AT_ONCE],
                np.array([mean.probabilities for mean in found]) - first.probabilities,
                np.array([mean.gradient for mean in found]) - first.gradient,
                np.array([self._mask(columns[mean.sizes != first.sizes]) for mean in found]),
                self._mask(alone),
            )

    def _slope(self, name: str, slopes: list[Part], columns: np.ndarray) -> Effects:
        """The mean of dp/dlogit · dlogit/dcolumn, and its gradient through both factors."""
        p, moves = self._probabilities(self.rows.logits), self._logits(slopes, columns)
        estimate, gradient = np.zeros(len(self.reported)), np.zeros((len(self.reported), self.n_parameters))
        by_class = zip(self.link.slopes(p, self.reported), self.link.bends(p, self.reported, moves), strict=True)
        for slot, (first, bends) in enumerate(by_class):
            by_logit = first.by_logit * self.shares
            estimate[slot], by_coef = np.vdot(by_logit, moves), self._by_coef(gradient[slot], bends, self.shares)
            by_coef[:] = _transposed_times(self.centred_parts, bends.by_logit * self.shares)
            by_coef[:, columns] += _transposed_times(slopes, by_logit)
        moved = self._mask(columns[_sizes(slopes, self.shares) > 0])
        return Effects([name], estimate[None], gradient[None], moved[None], self._mask(columns[:0]))

    def _by_rows(self, own: Design, table: Table, name: str, levels: Sequence[Label]) -> Iterator[_Mean]:
        """With every row set to each level in turn. `own` has the terms that the column enters."""
        columns = self._columns(own.terms)
        rest, unmoved = self._without(columns)
        same = np.zeros(table.n_rows, np.int8)
        for level in levels:
            changed = replace(table, columns={**table.columns, name: Categories(same, (level,))})
            moved = own.encode(changed, "reference").parts
            p, centred = self._probabilities(rest + self._logits(moved, columns)), self.centred(moved, columns)
            gradient = np.zeros((len(self.reported), self.n_parameters))
            for slot, slopes in enumerate(self.link.slopes(p, self.reported)):
                by_logit, by_coef = slopes.by_logit * self.shares, self._by_coef(gradient[slot], slopes, self.shares)
                for part, span in unmoved:
                    by_coef[:, span] = _transposed_times([part], by_logit)
                by_coef[:, columns] = _transposed_times(centred, by_logit)
            yield _Mean(p[self.reported] @ self.shares, gradient, _sizes(moved, self.shares))

    def _by_shifts(self, own: Design, table: Table, name: str, levels: Sequence[Label]) -> Iterator[_Mean]:
        """The same where there is one logit, and a level only adds its coefficient to every row's logit."""
        columns, (term,) = self._columns(own.terms), own.terms
        rest, unmoved = self._without(columns)
        points, sums = condensed(rest[0], self.shares, [np.ones(table.n_rows), *(part for part, _ in unmoved)])
        column_of = {level: at for at, by_factor in enumerate(term.levels) for level in by_factor.values()}
        others = ~self._mask(columns)
        for level in levels:
            sizes, gradient = np.zeros(len(columns)), np.zeros((len(self.reported), self.n_parameters))
            if level in column_of:
                sizes[column_of[level]] = 1
            p = self._probabilities(points[None] + self.coef[0, columns] @ sizes)
            for slot, slopes in enumerate(self.link.slopes(p, self.reported)):
                by_column, (by_coef,) = slopes.by_logit[0] @ sums, self._by_coef(gradient[slot], slopes, sums[:, 0])
                by_coef[others], by_coef[columns] = by_column[1:], by_column[0] * sizes
            yield _Mean(p[self.reported] @ sums[:, 0], gradient, sizes)

    def _without(self, columns: np.ndarray) -> tuple[np.ndarray, list[tuple[Part, slice]]]:
        """The logits without these columns, and the other parts of the centred design."""
        others = self.coef.copy()
        others[:, columns] = 0
        rest = parts.logits(self.parts, others, np.zeros(len(others)), len(self.shares))
        rest += self.rows.outcome.offset if self.rows.outcome.offset.size else 0
        return rest, [(part, span) for part, span in parts.spans(self.centred_parts) if span.start not in columns]

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        p = self.link.probabilities(logits, ARRAYS)
        if self.separated:
            p[p < DECIDED] = 0
            p /= p.sum(axis=0)
        return p

    def _by_coef(self, gradient: np.ndarray, slopes: Slopes, shares: np.ndarray) -> np.ndarray:
        """Fill in the gradient by the ancillary parameters, and give a view of the rest, shaped as the coefficients."""
        for position, by_row in zip(slopes.ancillary, slopes.by_ancillary, strict=True):
            gradient[self.coef.size + position] = by_row @ shares
        return gradient[: self.coef.size].reshape(self.coef.shape)

    def _columns(self, terms: Sequence[Term]) -> np.ndarray:
        every = np.arange(int(self.design.intercept), self.coef.shape[1])
        return np.concatenate([every[term.columns] for term in terms])

    def _logits(self, some: list[Part], columns: np.ndarray) -> np.ndarray:
        return parts.logits(some, self.coef[:, columns], np.zeros(len(self.coef)), len(self.shares))

    def _mask(self, columns: np.ndarray) -> np.ndarray:
        return np.bincount(columns, minlength=self.coef.shape[1]) > 0


def _transposed_times(some: Sequence[Part], values: np.ndarray) -> np.ndarray:
    """values·X, for values of shape (logits, rows)."""
    products = [np.empty((len(values), 0))]
    for part in some:
        if isinstance(part, Codes):
            scaled = values if part.values is None else values * part.values
            products.append(np.array([np.bincount(part.codes + 1, row, part.n_columns + 1)[1:] for row in scaled]))
        else:
            products.append((values @ part)[:, None])
    return np.hstack(products)


def _sizes(some: Sequence[Part], shares: np.ndarray) -> np.ndarray:
    """The mean absolute value of each column."""
    absolute = [
        (p if p.values is None else replace(p, values=np.abs(p.values))) if isinstance(p, Codes) else np.abs(p)
        for p in some
    ]
    return _transposed_times(absolute, shares[None])[0]
