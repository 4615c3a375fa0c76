"""Average marginal effects on the probabilities, with errors by the delta method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from logitkit.analysis.rows import Rows, unchanged_rows
from logitkit.analysis.validity import aliased, normal_quantile
from logitkit.analysis.variances import Variances
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable, Design
from logitkit.formula.nodes import Input, inputs
from logitkit.formula.terms import CategoricalFactor, NumericFactor, Term
from logitkit.inference.influence import DECIDED
from logitkit.matrices import parts
from logitkit.matrices.parts import Codes, Part
from logitkit.tables.table import Categories, Label


class Effect(NamedTuple):
    estimate: np.ndarray  # For each class reported.
    gradient: np.ndarray  # Classes reported, by the shape of the coefficients. It is for the centred design.
    moved: np.ndarray  # The coefficients whose columns the change reaches.
    # Those that may be infinite and still leave it a value, as a level without events has probability 0.
    may_diverge: np.ndarray


def marginal_effects(record: FitRecord, training: Training, level: float) -> pd.DataFrame:
    """By column or level and, with three or more classes, by class first."""
    variances = Variances(record)
    quantile, left_out, spoiled = normal_quantile(level), aliased(record)[0], variances.spoiled
    averager = _Averager(record, unchanged_rows(record, training, "marginal_effects"), variances)
    infinite = spoiled.reshape(record.estimate.coef.shape).any(axis=0)
    names, found = [], []
    for name, effect in averager.effects():
        gradient = effect.gradient.reshape(len(effect.estimate), -1)
        error = np.sqrt(np.maximum(variances.of_gradients(gradient), 0))
        diverges = (effect.moved & infinite).any()
        error[gradient[:, spoiled].any(axis=1) | diverges] = np.nan
        undefined = (effect.moved & left_out).any() or (diverges and (infinite & ~effect.may_diverge).any())
        names.append(name)
        found.append(np.array([effect.estimate, error]) * (np.nan if undefined else 1))
    estimate, error = np.reshape(found, (len(names), 2, len(averager.reported))).transpose(1, 2, 0).reshape(2, -1)
    index = pd.Index(names)
    if record.classes.event is None:
        index = pd.MultiIndex.from_product([record.classes.labels, names], names=["class", "term"])
    columns = {
        "estimate": estimate,
        "std_err": error,
        "p_value": 2 * ndtr(-np.abs(estimate / np.where(error > 0, error, np.nan))),
        "lower": estimate - quantile * error,
        "upper": estimate + quantile * error,
    }
    return pd.DataFrame(columns, index)


class _Averager:
    """Only the terms that a column enters are computed again, so memory stays that of a few columns."""

    def __init__(self, record: FitRecord, rows: Rows, variances: Variances) -> None:
        self.design, self.coef, self.rows = record.design, record.estimate.coef, rows
        self.separated, self.centred = variances.spoiled.any(), partial(variances.centred, n_rows=rows.table.n_rows)
        self.baseline = record.classes.baseline
        self.reported = range(len(self.coef) + 1) if record.classes.event is None else [1 - self.baseline]
        weights = rows.outcome.weights()
        self.shares = weights / weights.sum()
        self.parts = [np.ones(len(weights))] * self.design.intercept + rows.parts
        self.centred_parts = self.centred(self.parts, slice(None))

    def effects(self) -> Iterator[tuple[str, Effect]]:
        design, table = self.design, self.rows.table
        bands = [f for f in design.factors if isinstance(f, CategoricalFactor) and not isinstance(f.source, Input)]
        for name, variable in design.variables.items():
            terms = [t for t in design.terms if name in inputs(*(n for f in t.factors for n in f.nodes))]
            factors = [f for t in terms for f in t.factors if name in inputs(*f.nodes)]
            if isinstance(variable, CategoryVariable):
                label = next((f.name for f in factors if f.nodes == (Input(name),)), name)
                yield from self._differences(label, terms, name, variable)
            elif any(isinstance(factor, NumericFactor) for factor in factors):
                slopes = replace(design, terms=tuple(terms)).derivative(table, name, "reference")
                yield name, self._slope(slopes, self._columns(terms))
            else:
                # Numbers cut into bands have no slope. The bands are compared instead.
                for factor in [f for f in bands if f in factors]:
                    bands.remove(factor)
                    terms = [_reading(t, factor) for t in design.terms if factor in t.factors]
                    levels = CategoryVariable(factor.levels, factor.reference)
                    yield from self._differences(factor.name, terms, factor.name, levels)

    def _slope(self, slopes: list[Part], columns: np.ndarray) -> Effect:
        """dp = p·(dz − Σ p·dz), averaged, and its derivative through both p and dz."""
        p = self._probabilities(self.rows.logits)
        dz = np.insert(self._logits(slopes, columns), self.baseline, 0.0, axis=0)
        dz -= np.sum(p * dz, axis=0)
        gradient = np.zeros((len(self.reported), *self.coef.shape))
        for slot, own in enumerate(self.reported):
            by_logit = self._by_logit(p, own)
            bend = by_logit * dz[own] - self.shares * p[own] * np.delete(p * dz, self.baseline, axis=0)
            gradient[slot] = _transposed_times(self.centred_parts, bend)
            gradient[slot][:, columns] += _transposed_times(slopes, by_logit)
        moved = self._mask(columns[_sizes(slopes, self.shares) > 0])
        return Effect((p * dz)[self.reported] @ self.shares, gradient, moved, self._mask(columns[:0]))

    def _differences(
        self, label: str, terms: Sequence[Term], name: str, variable: CategoryVariable
    ) -> Iterator[tuple[str, Effect]]:
        """The mean probabilities with every row set to a level, less those with the reference."""
        columns, table = self._columns(terms), self.rows.table
        design = Design(False, tuple(terms), self.design.variables)
        others = self.coef.copy()
        others[:, columns] = 0
        rest = parts.logits(self.parts, others, np.zeros(len(others)), table.n_rows)
        rest += self.rows.outcome.offset if self.rows.outcome.offset.size else 0
        unmoved = [(part, span) for part, span in parts.spans(self.centred_parts) if span.start not in columns]
        same = np.zeros(table.n_rows, np.int8)

        def at(level: Label) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            changed = replace(table, columns={**table.columns, name: Categories(same, (level,))})
            own = design.encode(changed, "reference").parts
            p, centred = self._probabilities(rest + self._logits(own, columns)), self.centred(own, columns)
            gradient = np.zeros((len(self.reported), *self.coef.shape))
            for slot, reported in enumerate(self.reported):
                by_logit = self._by_logit(p, reported)
                for part, span in unmoved:
                    gradient[slot][:, span] = _transposed_times([part], by_logit)
                gradient[slot][:, columns] = _transposed_times(centred, by_logit)
            return p[self.reported] @ self.shares, gradient, _sizes(own, self.shares)

        mean, gradient, sizes = at(variable.reference)
        alone = np.append(np.arange(self.design.intercept), columns) if len(terms) == 1 else columns[:0]
        for level in variable.levels:
            if level != variable.reference:
                new_mean, new_gradient, new_sizes = at(level)
                masks = self._mask(columns[new_sizes != sizes]), self._mask(alone)
                yield f"{label}[T.{level}]", Effect(new_mean - mean, new_gradient - gradient, *masks)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        p = softmax(np.insert(logits, self.baseline, 0.0, axis=0), axis=0)
        if self.separated:
            p[p < DECIDED] = 0
            p /= p.sum(axis=0)
        return p

    def _by_logit(self, p: np.ndarray, own: int) -> np.ndarray:
        """The derivative of one class's mean probability by each logit of each row."""
        slopes = -p
        slopes[own] += 1
        return np.delete(slopes, self.baseline, axis=0) * (self.shares * p[own])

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


def _reading(term: Term, band: CategoricalFactor) -> Term:
    """The term with the band's levels read from a column of the band's name, and not computed."""
    read = replace(band, source=Input(band.name))
    blocks = (tuple(replace(c, factor=read) if c.factor == band else c for c in block) for block in term.blocks)
    return Term(tuple(read if factor == band else factor for factor in term.factors), tuple(blocks), term.start)
