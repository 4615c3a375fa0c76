"""Means of a mixed model's probabilities over the distribution of its random effects: those of the population.

A row's effects add a normal of variance v = Σ zᵀ·T·z to its logit η. With Fₖ the mean over that normal of the logistic
function's k-th derivative, the probability is F₀, and each Fₖ has the slopes Fₖ₊₁ by η and ½·Fₖ₊₂ by v. An ordinal
model has them for the logit less each threshold.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from logitkit.data.table import Label
from logitkit.fitting.softmax.influence import DECIDED
from logitkit.formula.design import Design
from logitkit.matrices import parts
from logitkit.matrices.parts import Part, mean_sizes, to_array, transposed_times
from logitkit.results.margins.populations import Mean, Population
from logitkit.results.variances import Variances

# The trapezoid rule on a normal converges geometrically: these give about 12 digits (Trefethen and Weideman 2014).
REACH, WIDEST_SPACING, SPACING_IN_LOGITS = 7.5, 0.6, 0.5
MOST_NODES = 2001


class IntegratedAverager:
    """Its gradients go on to each group's T, row by row."""

    def __init__(self, variances: Variances, rows: Population) -> None:
        self.variances = variances
        self.rows, self.record, self.shares, self.n = rows, rows.record, rows.shares, rows.table.n_rows
        self.covariances = [effects.root @ effects.root.T for effects in rows.record.estimate.effects]
        self.X = [np.ones(self.n)] * self.record.design.intercept + rows.design
        self.centred = variances.centred(self.X, slice(None), self.n)
        self.Z = [to_array(group.encode(rows.table, "reference").parts, self.n) for group in self.record.groups]
        logits = self._times(self.X) + rows.offset
        of_effects = self._forms(self.Z)
        self.F = np.stack([_smoothed(logits - cut, of_effects) for cut in self.record.link.cuts], axis=1)
        if self.record.estimate.diagnosis.separated:
            decided = self.F[1] < DECIDED
            self.F[0, decided], self.F[1:, decided] = self.F[0, decided].round(), 0

    def observed(self) -> Mean:
        F = self.F * self.shares
        gradient = self._gradient(self.centred, F[1], -F[1], self.Z, F[2] / 2)
        return self._of_classes(F[0].sum(axis=1), 1.0, gradient, np.zeros(len(self.record.terms)))

    def at(self, name: str, values: Sequence[Label]) -> Iterator[Mean]:
        design = self.record.design
        own = np.isin(np.arange(len(self.record.terms)), design.positions(design.terms_with(name)))
        for value in values:
            changed = IntegratedAverager(self.variances, self.rows.with_value(name, value))
            yield changed.observed()._replace(sizes=own * mean_sizes(changed.X, self.shares))

    def slope(self, name: str) -> Mean:
        """The mean of F₁·η′ + ½·F₂·v′."""
        X, F = self._derivative(self.record.design, name), self.F * self.shares
        Z = [
            to_array([part for design, _ in group.random for part in self._derivative(design, name)], self.n)
            for group in self.record.groups
        ]
        move, half_spread = self._times(X) + (name == self.record.options.offset), self._forms(Z)
        bend, gradient = F[2] * move + F[3] * half_spread, self._gradient(X, F[1], 0 * F[1], Z, F[2])
        gradient += self._gradient(self.centred, bend, -bend, self.Z, (F[3] * move + F[4] * half_spread) / 2)
        return self._of_classes(F[1] @ move + F[2] @ half_spread, 0.0, gradient, mean_sizes(X, self.shares))

    def _of_classes(self, above: np.ndarray, total: float, gradient: np.ndarray, sizes: np.ndarray) -> Mean:
        """From the means above each cut. Over all classes they add up to this total."""
        if self.record.classes.event is not None:
            return Mean(above, gradient, sizes)
        return Mean(-np.diff(above, prepend=total, append=0), -np.diff(gradient, axis=0, prepend=0, append=0), sizes)

    def _derivative(self, design: Design, name: str) -> list[Part]:
        zero: list[Part] = [np.zeros(self.n)]
        if name not in design.variables:
            return zero * (design.intercept + len(design.names))
        return zero * design.intercept + design.derivative(self.rows.table, name, "reference")

    def _times(self, X: list[Part]) -> np.ndarray:
        return parts.logits(X, self.record.estimate.coef, np.zeros(1), self.n)[0]

    def _forms(self, left: list[np.ndarray]) -> np.ndarray:
        """Σ leftᵀ·T·z for each row."""
        each = zip(left, self.covariances, self.Z, strict=True)
        return np.sum([np.einsum("it,it->i", own @ T, z) for own, T, z in each], axis=0)

    def _gradient(
        self, X: list[Part], by_logit: np.ndarray, by_cut: np.ndarray, left: list[np.ndarray], by_form: np.ndarray
    ) -> np.ndarray:
        """A row for each cut."""
        of_thresholds = np.diag(by_cut.sum(axis=1))[:, : len(self.record.estimate.ancillary)]
        pairs = zip(left, self.Z, strict=True)
        of_groups = ([(own.T * each @ z).ravel() for each in by_form] for own, z in pairs)
        return np.hstack([transposed_times(X, by_logit), of_thresholds, *of_groups])


def _smoothed(logits: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """F₀ to F₄, by rows."""
    deviations = np.sqrt(np.maximum(variances, 0))
    count = REACH * max(1 / WIDEST_SPACING, deviations.max() / SPACING_IN_LOGITS)
    nodes = np.linspace(-REACH, REACH, min(2 * int(count) + 3, MOST_NODES))
    F, density = np.zeros((5, len(logits))), np.exp(-(nodes**2) / 2)
    for node, weight in zip(nodes, density / density.sum(), strict=True):
        p = expit(logits + node * deviations)
        slope, tilt = p * (1 - p), 1 - 2 * p
        F += weight * np.array([p, slope, slope * tilt, slope * (1 - 6 * slope), slope * tilt * (1 - 12 * slope)])
    return F
