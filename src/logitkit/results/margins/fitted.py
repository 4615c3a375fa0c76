"""Means of each row's fitted probabilities, with any absorbed effects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from logitkit.data.table import Label
from logitkit.fitting.softmax.influence import DECIDED
from logitkit.formula.design import Design
from logitkit.formula.nodes import Input
from logitkit.formula.terms import CategoricalFactor
from logitkit.matrices import parts
from logitkit.matrices.parts import Codes, Part, mean_sizes, transposed_times
from logitkit.responses.response import ARRAYS, Slopes
from logitkit.results.degrees import is_separated
from logitkit.results.margins.populations import Mean, Population
from logitkit.results.variances import Variances

POINTS = 14  # In each interval: exact to rounding.


class FittedAverager:
    """Only the terms that a column enters are computed again, so memory stays that of a few columns.

    In a survey of `n_sampled` rows, its gradients end with the slopes by the logarithms of those rows' weights.
    """

    def __init__(self, variances: Variances, rows: Population, n_sampled: int = 0) -> None:
        record, n = rows.record, rows.table.n_rows
        self.rows, self.design, self.coef, self.shares = rows, record.design, record.estimate.coef, rows.shares
        self.separated, self.centred = is_separated(record), partial(variances.centred, n_rows=n)
        self.link, self.centre, self.reported = record.link, variances.centre, record.classes.reported
        self.parts = [np.ones(n)] * self.design.intercept + rows.design
        self.centred_parts, self.n_sampled = self.centred(self.parts, slice(None)), n_sampled
        # Of the flat parameters, and then of each factor's effects.
        self.ends = np.cumsum([len(variances.diagonal), *(len(factor.of_levels) for factor in rows.absorbed)])

    def observed(self) -> Mean:
        p, slopes = self._observed, self.link.slopes(self._observed, self.reported)
        gradient = [self._gradient(self.rows, each, self.centred_parts) for each in slopes]
        return self._mean(p[self.reported], gradient, np.zeros(self.coef.shape[1]))

    def at(self, name: str, values: Sequence[Label]) -> Iterator[Mean]:
        own, columns = self._entered_by(name)
        match [factor for term in own.terms for factor in term.factors]:
            case [CategoricalFactor(source=source)] if source == Input(name) and name in self.design.levels:
                only_shifts = len(self.coef) == 1 and not (self.rows.absorbed or self.n_sampled)
                if only_shifts and len(values) > POINTS + 1 and not self.centre[columns].any():
                    return self._by_shifts(own, columns, values)
        return self._by_rows(own, columns, name, values)

    def slope(self, name: str) -> Mean:
        """The mean of dp/dlogit · dlogit/dcolumn, and its gradient through both factors."""
        own, columns = self._entered_by(name)
        slopes = own.derivative(self.rows.table, name, "reference")
        moves = self._logits(slopes, columns) + (name == self.rows.record.options.offset)
        p, by_row, gradient = self._observed, [], []
        for first, bends in zip(
            self.link.slopes(p, self.reported), self.link.bends(p, self.reported, moves), strict=True
        ):
            by_row.append(np.sum(first.by_logit * moves, axis=0))
            gradient.append(self._gradient(self.rows, bends, self.centred_parts))
            self._by_coef(gradient[-1])[:, columns] += transposed_times(slopes, first.by_logit * self.shares)
        return self._mean(np.array(by_row), gradient, self._placed(mean_sizes(slopes, self.shares), columns))

    def _by_rows(self, own: Design, columns: np.ndarray, name: str, values: Sequence[Label]) -> Iterator[Mean]:
        rest, unmoved = self._without(columns)
        order = np.append(np.setdiff1d(np.arange(self.coef.shape[1]), columns), columns)
        for value in values:
            rows = self.rows.with_value(name, value)
            moved = own.encode(rows.table, "reference").parts
            p = self._probabilities(rest + rows.offset + self._logits(moved, columns))
            design = unmoved + self.centred(moved, columns)
            gradient = [self._gradient(rows, each, design, order) for each in self.link.slopes(p, self.reported)]
            yield self._mean(p[self.reported], gradient, self._placed(mean_sizes(moved, self.shares), columns))

    def _by_shifts(self, own: Design, columns: np.ndarray, levels: Sequence[Label]) -> Iterator[Mean]:
        """The same where there is one logit, and a level only adds its coefficient to every row's logit."""
        (rest, unmoved), (term,) = self._without(columns), own.terms
        points, sums = condensed(rest[0] + self.rows.offset, self.shares, [np.ones(len(self.shares)), *unmoved])
        column_of = {level: columns[at] for at, by_factor in enumerate(term.levels) for level in by_factor.values()}
        others = np.setdiff1d(np.arange(self.coef.shape[1]), columns)
        for level in levels:
            sizes, gradient = np.zeros(self.coef.shape[1]), np.zeros((len(self.reported), self.ends[-1]))
            if level in column_of:
                sizes[column_of[level]] = 1
            p = self._probabilities(points[None] + self.coef[0] @ sizes)
            for row, slopes in zip(gradient, self.link.slopes(p, self.reported), strict=True):
                by_column = slopes.by_logit[0] @ sums
                row[: len(sizes)] = by_column[0] * sizes
                row[others] = by_column[1:]
                self._fill_ancillary(row, slopes, sums[:, 0])
            yield Mean(p[self.reported] @ sums[:, 0], gradient, sizes)

    @cached_property
    def _observed(self) -> np.ndarray:
        return self._probabilities(self._logits(self.parts, np.arange(self.coef.shape[1])) + self.rows.offset)

    def _entered_by(self, name: str) -> tuple[Design, np.ndarray]:
        terms = self.design.terms_with(name)
        return replace(self.design, intercept=False, terms=terms), self.design.positions(terms)

    def _without(self, columns: np.ndarray) -> tuple[np.ndarray, list[Part]]:
        """The logits without these columns and the offset, and the other parts of the centred design."""
        others = self.coef.copy()
        others[:, columns] = 0
        rest = parts.logits(self.parts, others, np.zeros(len(others)), len(self.shares))
        return rest, [part for part, span in parts.spans(self.centred_parts) if span.start not in columns]

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        p = self.link.probabilities(logits, ARRAYS)
        if self.separated:
            p[p < DECIDED] = 0
            p /= p.sum(axis=0)
        return p

    def _mean(self, by_row: np.ndarray, gradient: list[np.ndarray], sizes: np.ndarray) -> Mean:
        """Of these values, which are laid out as classes by rows."""
        value, by_weight = by_row @ self.shares, np.zeros((len(by_row), self.n_sampled))
        if self.n_sampled:
            by_weight[:, self.rows.places] = self.shares * (by_row - value[:, None])
        return Mean(value, np.hstack([gradient, by_weight]), sizes)

    def _gradient(
        self, rows: Population, slopes: Slopes, design: list[Part], order: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Of a mean, from its rows' slopes. The design's columns are those of the coefficients in this order."""
        gradient, by_logit = np.zeros(self.ends[-1]), slopes.by_logit * self.shares
        self._by_coef(gradient)[:, order] = transposed_times(design, by_logit)
        self._fill_ancillary(gradient, slopes, self.shares)
        for factor, start, stop in zip(rows.absorbed, self.ends, self.ends[1:], strict=False):
            gradient[start:stop] = np.bincount(factor.codes, by_logit[0], stop - start)
        return gradient

    def _fill_ancillary(self, gradient: np.ndarray, slopes: Slopes, shares: np.ndarray) -> None:
        for position, by_row in zip(slopes.ancillary, slopes.by_ancillary, strict=True):
            gradient[self.coef.size + position] = by_row @ shares

    def _by_coef(self, gradient: np.ndarray) -> np.ndarray:
        """A view, shaped as the coefficients."""
        return gradient[: self.coef.size].reshape(self.coef.shape)

    def _logits(self, some: list[Part], columns: np.ndarray) -> np.ndarray:
        return parts.logits(some, self.coef[:, columns], np.zeros(len(self.coef)), len(self.shares))

    def _placed(self, sizes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.bincount(columns, sizes, self.coef.shape[1])


# Sums over rows of f(logit + shift), for many shifts at the cost of a few.


def condensed(logits: np.ndarray, weights: np.ndarray, parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Points z and a matrix W, with Σᵢ wᵢ·f(logitᵢ)·xᵢⱼ = Σₖ f(zₖ)·Wₖⱼ for each column j of the parts.

    Between whole numbers, f is replaced by its polynomial through Chebyshev points, so a row spreads its weight over
    the points of its interval. The logistic function's poles lie π from the real line, so each further point gains a
    factor of 4π in accuracy.
    """
    floors = np.floor(logits)
    starts, interval = np.unique(floors, return_inverse=True)
    nodes = chebyshev.chebpts1(POINTS)
    to_nodes = np.linalg.inv(chebyshev.chebvander(nodes, POINTS - 1))
    basis = chebyshev.chebvander(2 * (logits - floors) - 1, POINTS - 1) @ to_nodes  # Lagrange's: rows by points.
    basis *= weights[:, None]
    sums = []
    for part in parts:
        codes, width, values = (part.codes, part.n_columns, part.values) if isinstance(part, Codes) else (0, 1, part)
        values = (np.ones(len(logits)) if values is None else values) * (np.asarray(codes) >= 0)
        cells = interval * width + np.maximum(codes, 0)
        by_cell = sparse.csc_array((values, cells, np.arange(len(logits) + 1)), (len(starts) * width, len(logits)))
        sums.append((by_cell @ basis).reshape(len(starts), width, POINTS).transpose(0, 2, 1).reshape(-1, width))
    return (starts[:, None] + (nodes + 1) / 2).ravel(), np.hstack(sums)
