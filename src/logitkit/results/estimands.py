"""The one way from a function of the parameters to its estimate, error, limits and test.

An estimand brings its value and its gradient: a row over the flat parameters of the columns as given, in which the
ancillary parameters may be left off. One that the data does not determine is NaN throughout.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import qr

from logitkit.deploy.group_effects import averaged_at
from logitkit.fitting.record import FitRecord
from logitkit.formula.terms import Term
from logitkit.inference.estimability import FlatDirections, combinations_clear_of, moves, without_rounding
from logitkit.inference.estimates import IDENTITY, LOGIT, Estimates, Scale, Test
from logitkit.matrices import parts
from logitkit.matrices.building import from_parts
from logitkit.matrices.parts import Part
from logitkit.matrices.source import Matrix
from logitkit.responses.response import Slopes
from logitkit.results.degrees import aliased, degrees, divergence, joint_test, positions
from logitkit.results.variances import Variances
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import warn

STEP = 1e-4  # For the slopes of an averaged logit. Their errors from length and from rounding are then alike.


class NewGroups:
    """Rows whose probabilities are averaged over random effects, which add a variance Σ zᵀ·T·z to each logit."""

    def __init__(self, record: FitRecord, columns: Sequence[np.ndarray], logit: np.ndarray) -> None:
        """`columns` has each factor's z, as rows by terms."""
        self._record, cuts = record, record.link.cuts
        self._products = np.vstack([(z.T[:, None] * z.T).reshape(-1, len(z)) for z in columns])
        variances = (
            np.concatenate([(own.root @ own.root.T).ravel() for own in record.estimate.effects]) @ self._products
        )
        self.logits = averaged_at(cuts, logit, variances)
        lower, higher = (averaged_at(cuts, logit + step, variances) for step in (-STEP, STEP))
        self._by_logit = (higher - lower) / (2 * STEP)
        lower, higher = (averaged_at(cuts, logit, variances * (1 + step)) for step in (-STEP, STEP))
        self._by_variance = (higher - lower) / np.where(variances > 0, 2 * STEP * variances, 1)

    def slopes(self, own: int) -> tuple[Slopes, np.ndarray]:
        """Of the log odds of the class at this position: by the parameters, and by each entry of each T."""
        by_cut, thresholds, _ = self._record.link.by_cut.log_odds_slopes(self.logits, own)
        by_entry, by_cut = np.sum(by_cut * self._by_variance, axis=0) * self._products, by_cut * self._by_logit
        return Slopes(by_cut.sum(axis=0, keepdims=True), thresholds, tuple(-by_cut[list(thresholds)])), by_entry


class Estimands:
    """Of one fit. If that has no covariance, they get their values alone."""

    def __init__(self, record: FitRecord) -> None:
        self.record, self.flat = record, record.estimate.flat or _supposed_directions(record)

    @cached_property
    def variances(self) -> Variances:
        return Variances(self.record)

    def as_listed(self, term: Term) -> Estimands:
        """For a term's row in a table, which shows the model without any other term that is wholly aliased."""
        record = self.record
        if record.estimate.flat is None or not len(null := self.flat.aliased):
            return self
        names = set(record.estimate.diagnosis.aliased)
        others = (other for other in record.design.terms if other is not term and names.issuperset(other.names))
        left_out = positions(record, *(other for other in others if not other.contains(term)), with_aliased=True)
        listed = copy(self)
        listed.flat = replace(self.flat, aliased=null[~null[:, left_out].any(axis=1)])
        return listed

    def estimable(self, gradients: np.ndarray) -> np.ndarray:
        return ~np.any(moves(gradients, self.flat.every), axis=1)

    def estimates(self, values: np.ndarray, gradients: np.ndarray, scale: Scale = IDENTITY) -> Estimates:
        """The values and gradients are on the scale: for a ratio, they are of its logarithm."""
        estimable, variance = self.estimable(gradients), np.full(len(values), np.nan)
        if self.record.estimate.covariance is not None:
            variance[estimable] = self.variances.of_gradients(self.variances.for_centred(gradients[estimable]))
            self.variances.warn_of_lost_digits()
        return self.with_variances(np.where(estimable, values, np.nan), gradients, variance)._replace(scale=scale)

    def with_variances(
        self, values: np.ndarray, gradients: np.ndarray, variances: np.ndarray, missing_share: np.ndarray | None = None
    ) -> Estimates:
        """For values that are known to be estimable or NaN, and that may rest on more than the flat parameters."""
        errors = np.sqrt(np.maximum(np.where(np.isnan(values), np.nan, variances), 0))
        return Estimates(values, errors, *degrees(self.record, gradients, missing_share))

    def linear(self, weights: np.ndarray, constants: np.ndarray | float = 0.0, scale: Scale = IDENTITY) -> Estimates:
        """Of combinations of `coef.ravel()`."""
        return self.estimates(weights @ self.record.estimate.coef.ravel() + constants, weights, scale)

    def test(self, weights: np.ndarray, constants: np.ndarray | float = 0.0, given: int = 0) -> Test:
        """That such combinations are all 0, beyond what the first `given` of them would explain if they were not."""
        variances, lower = self.variances, None
        if len(weights) > given and self.estimable(weights).all():
            lower = variances.cholesky(variances.for_centred(weights))
        variances.warn_of_lost_digits()
        return joint_test(self.record, weights, weights @ self.record.estimate.coef.ravel() + constants, lower, given)

    def with_aliased(self, weights: np.ndarray) -> np.ndarray:
        """Restrictions on the model that leaves out the aliased columns, as combinations that can be estimated."""
        left_out, null = aliased(self.record).ravel(), self.flat.aliased[:, : weights.shape[1]]
        if self.record.estimate.flat is not None:  # Each null direction has a 1 for its own aliased column.
            weights = weights.copy()
            weights[:, left_out] -= moves(weights, null)
        return weights

    def test_of_coefficients(self, tested: np.ndarray, given: np.ndarray) -> Test:
        """Of what the coefficients at some positions add to a model that lacks those `given`.

        Where other columns repeat theirs, that is less than all of them.
        """
        null = self.flat.aliased[:, : self.record.estimate.coef.size]
        first, both = (combinations_clear_of(null, own) for own in (given, np.append(given, tested)))
        return self.test(_completed(first, both), given=len(first))

    def of_rows(self, design: Sequence[Part], logits: np.ndarray, random: Sequence[np.ndarray] = ()) -> Estimates:
        """The probabilities of rows with these columns and logits, as classes by rows.

        With the `random` columns of `NewGroups`, they are averaged over the effects.
        A row's gradient is never written out unless its degrees of freedom need it, so a wide design costs no more.
        """
        variances, link, (k, n) = self.variances, self.record.link, logits.shape
        X = from_parts(variances.centred(design, slice(int(variances.intercept), None), n), n)
        found = np.full((4, len(self.record.classes.labels), n), np.nan)
        for tile in tiles(n, found.shape[1] + k * (k + variances.root.shape[1]) + sum(z.shape[1] ** 2 for z in random)):
            rows, z = X.rows(tile), logits[:, tile]
            covariances, (value, error, *distribution) = variances.of_logits(rows), found[..., tile]
            new = NewGroups(self.record, [each[tile] for each in random], z[0]) if random else None
            value[:] = link.log_odds(z) if new is None else link.by_cut.log_odds(new.logits)
            for own in self.record.classes.reported:
                slopes, by_entry = (link.log_odds_slopes(z, own), None) if new is None else new.slopes(own)
                variance = variances.of_slopes(rows, covariances, slopes)
                if by_entry is not None:
                    variance += variances.through_effects(rows, slopes, by_entry)
                error[own] = np.sqrt(np.maximum(variance, 0))
                distribution[0][own], distribution[1][own] = self._row_degrees(rows, slopes)
        found[:2, np.isneginf(found[0])] = np.nan  # Between curves that have crossed.
        for direction in self.flat.every:
            found[:2, :, self._moved_rows(design, direction, n)] = np.nan
        variances.warn_of_lost_digits()
        return Estimates(found[0], found[1], found[2], found[3], LOGIT)

    def _moved_rows(self, design: Sequence[Part], direction: np.ndarray, n_rows: int) -> np.ndarray:
        """A mask of the rows in which some probability changes along this direction."""
        coef, first = self.record.estimate.coef, int(self.record.design.intercept)
        slopes, thresholds = direction[: coef.size].reshape(coef.shape), direction[coef.size :]
        intercepts, slopes = slopes[:, :first].sum(axis=1), slopes[:, first:]
        move = parts.logits(design, slopes, intercepts, n_rows)
        size = parts.logits(parts.absolute(design), np.abs(slopes), np.abs(intercepts), n_rows)
        ends: Sequence[Any] = (0.0,)
        if len(thresholds):
            ends = (thresholds[:, None],) if self.record.by_class else (thresholds.min(), thresholds.max())
        return np.any([without_rounding(move - end, size + abs(end)) for end in ends], axis=(0, 1))

    def _row_degrees(self, X: Matrix, slopes: Slopes) -> np.ndarray:
        """The degrees of freedom and the widening, of one number for each row of the centred design."""
        estimate, variances = self.record.estimate, self.variances
        if estimate.small_sample is None and estimate.pooling is None:  # They are the same for any gradient.
            return np.array(degrees(self.record, np.ones((1, variances.size))))
        found = np.empty((2, X.shape[0]))
        for tile in tiles(X.shape[0], len(variances.diagonal)):
            columns = X.rows(tile).to_array()
            columns = np.pad(columns, [(0, 0), (int(variances.intercept), 0)], constant_values=1)
            gradients = np.zeros((len(columns), len(variances.diagonal)))
            by_coef = slopes.by_logit[:, tile].T[:, :, None] * columns[:, None]
            gradients[:, : variances.size] = by_coef.reshape(len(columns), -1)
            for position, by_row in zip(slopes.ancillary, slopes.by_ancillary, strict=True):
                gradients[:, variances.size + position] = by_row[tile]
            found[:, tile] = degrees(self.record, variances.for_given(np.nan_to_num(gradients)))
        return found


def _supposed_directions(record: FitRecord) -> FlatDirections:
    """For a record that has none: every parameter that could take part in one, as a direction by itself."""
    coef, diagnosis, ancillary = record.estimate.coef, record.estimate.diagnosis, record.response.ancillary
    separated = np.append(divergence(record) != "", [name in diagnosis.separated for name in ancillary])
    # An aliased column is a combination of those before it, and of any thresholds.
    before = np.logical_or.accumulate(aliased(record)[:, ::-1], axis=1)[:, ::-1]
    repeated = np.append(before, np.full(len(ancillary), before.any()))
    if before.any() and record.estimate.covariance is not None:
        warn(
            "Some results are NaN: this model has aliased columns, and its file does not say what they repeat. "
            "Fit the model again."
        )
    size = coef.size + len(ancillary)
    null, diverging = ((np.flatnonzero(mask)[:, None] == np.arange(size)) * 1.0 for mask in (repeated, separated))
    return FlatDirections(null, diverging, np.empty((0, size)))


def _completed(first: np.ndarray, both: np.ndarray) -> np.ndarray:
    """The `first` rows, and then as many of `both` as span the rest of those."""
    if not len(first):
        return both
    used = both.any(axis=0)
    units = np.abs(both[:, used]).max(axis=0)
    spanned, candidates = np.linalg.qr((first[:, used] / units).T)[0], (both[:, used] / units).T
    order = qr(candidates - spanned @ (spanned.T @ candidates), mode="r", pivoting=True)[1]
    return np.vstack([first, both[np.sort(order[: len(both) - len(first)])]])
