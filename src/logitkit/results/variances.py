"""Variances of combinations of the parameters. Every quadratic form in their covariance is taken here.

The coefficients of year, year² and year³ are so nearly dependent that wᵀ·V·w cancels to nothing. So V is split
into L·Lᵀ + R, where the record's `CovarianceRoot` L accounts for all such coefficients, and the variance is
‖wᵀL‖² + wᵀ·R·w. In most models L has no columns.

Gradients are rows over the parameters that have a covariance. L is for a centred design, and so are they.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from logitkit.fitting.record import CovarianceRoot, FitRecord
from logitkit.inference.estimates import SINGULAR, square_root, triangular
from logitkit.inference.variance.small_sample import FewGroups
from logitkit.matrices.forms import row_covariances
from logitkit.matrices.parts import Codes, Part, spans, to_array
from logitkit.matrices.source import Matrix
from logitkit.responses.response import Slopes, threshold_owners
from logitkit.results.degrees import aliased, at_bound, require_covariance
from logitkit.runtime.errors import warn

CANCELLED = 1e-13  # A sum this small beside its terms has about three right digits.


class Variances:
    """Whether a combination is estimable is not asked here. A coefficient at its bound counts as known.

    A record without a root has only V. Its answers are NaN where rounding has taken their digits.
    """

    def __init__(self, record: FitRecord) -> None:
        covariance, root = _generalised_inverse(record), record.estimate.covariance_root
        self.shape, self.intercept = record.estimate.coef.shape, record.design.intercept
        self.size, n_ancillary = record.estimate.coef.size, len(covariance) - record.estimate.coef.size
        self._owners, missing = threshold_owners(self.shape[0], n_ancillary), ~np.isfinite(covariance.diagonal())
        self._held = np.pad(at_bound(record).ravel(), (0, n_ancillary))
        # Such as one whose sandwich error collapsed. Whatever rests on these has no error.
        self.unknown = missing & ~self._held & ~np.pad(aliased(record).ravel(), (0, n_ancillary))
        self.diagonal = np.where(missing, 0.0, covariance.diagonal())
        few = record.estimate.small_sample
        self._of_variances = few.of_variances if isinstance(few, FewGroups) else None
        self.has_root, self.lost_digits = root is not None, False
        root = root or CovarianceRoot.empty(len(covariance))
        self.root, self.centre, in_root = root.factor, np.zeros(self.shape[1]), np.zeros(self.shape, bool)
        self.centre[root.columns], in_root[:, root.columns] = root.centre, True
        self.in_root = np.pad(in_root.ravel(), (0, n_ancillary), constant_values=in_root.any())
        self.rest = covariance - self.root @ self.root.T if self.in_root.any() else covariance
        self._errors = np.sqrt(np.maximum(self.diagonal, 0))
        if (left_out := missing | self.in_root).any():
            self.rest = np.where(left_out | left_out[:, None], 0.0, self.rest)

    def centred(self, parts: Sequence[Part], columns: np.ndarray | slice, n_rows: int) -> list[Part]:
        """These columns of the design, less their centres. Sums over them keep digits that raw sums lose."""
        centres, found = self.centre[columns], list[Part]()
        for part, span in spans(parts):
            if not centres[span].any():
                found.append(part)
            else:
                values = to_array([part], n_rows).T if isinstance(part, Codes) else part[None]
                found.extend(values - centres[span, None])
        return found

    def for_centred(self, gradients: np.ndarray) -> np.ndarray:
        """From gradients for the columns as given, which may leave off the ancillary parameters."""
        padded = np.zeros((len(gradients), len(self.diagonal)))
        padded[:, : gradients.shape[1]] = gradients[:, : len(self.diagonal)]
        return self._shifted(padded, -self.centre)

    def for_given(self, gradients: np.ndarray) -> np.ndarray:
        """The reverse."""
        return self._shifted(gradients, self.centre)

    def of_gradients(self, gradients: np.ndarray) -> np.ndarray:
        """By the delta method. NaN where there is none."""
        found = np.sum((gradients @ self.root) ** 2, axis=1) + np.sum(gradients @ self.rest * gradients, axis=1)
        return np.where(self._lacking(gradients, found), np.nan, found)

    def covariance(self, gradients: np.ndarray) -> np.ndarray:
        """The same jointly. They may be dependent."""
        projected = gradients @ self.root
        found = projected @ projected.T + gradients @ self.rest @ gradients.T
        lacking = self._lacking(gradients, found.diagonal())
        found[lacking] = found[:, lacking] = np.nan
        return found

    def on_bounds_alone(self, gradients: np.ndarray) -> np.ndarray:
        """Which of these have only coefficients that are at their bounds, and so have no error."""
        if not (held := self._held[: gradients.shape[1]]).any():
            return np.zeros(len(gradients), bool)
        return np.any(gradients[:, held], axis=1) & ~np.any(gradients[:, ~held], axis=1)

    def of_logits(self, X: Matrix) -> np.ndarray:
        """Rows by logits by logits, for rows of the `centred` design."""
        k, times = self.shape[0], partial(self._times, X)
        found = row_covariances(X, self._blocks)
        if self.root.size:
            projected = times(self.root[: self.size].T).reshape(-1, k, X.shape[0])
            found += np.einsum("rai,rbi->iab", projected, projected)
        if self.unknown.any():
            found[times(self.unknown[: self.size].astype(float), squared=True).any(axis=0)] = np.nan
        if not self.has_root:
            terms = times(self.diagonal[: self.size], squared=True)
            lost = (np.einsum("iaa->ai", found) < CANCELLED * terms).any(axis=0)
            found[lost], self.lost_digits = np.nan, self.lost_digits or lost.any()
        return found

    def of_slopes(self, X: Matrix, of_logits: np.ndarray, slopes: Slopes) -> np.ndarray:
        """By the delta method, of one number for each row of the `centred` design."""
        found = np.einsum("ai,iab,bi->i", slopes.by_logit, of_logits, slopes.by_logit)
        if slopes.ancillary:
            own, by_own = self.size + np.array(slopes.ancillary), np.array(slopes.by_ancillary)
            rows = np.where(self.unknown[own, None], np.nan, self.rest[own] + self.root[own] @ self.root.T)
            across = self._times(X, rows[:, : self.size]).reshape(len(own), self.shape[0], -1)
            found += np.einsum("ti,ti->i", by_own, 2 * np.sum(across * slopes.by_logit, axis=1) + rows[:, own] @ by_own)
        return found

    def through_effects(self, X: Matrix, slopes: Slopes, by_entry: np.ndarray) -> np.ndarray | float:
        """What is added to `of_slopes` by the slopes by each entry of the random effects' covariances."""
        if (joint := self._of_variances) is None:
            return 0.0
        with_parameters, among = np.split(joint, [len(self.diagonal)], axis=1)
        by_coef, by_ancillary = np.split(with_parameters, [self.size], axis=1)
        across = (self._times(X, by_coef) + by_coef @ self.centre[:, None]) * slopes.by_logit
        for position, by_row in zip(slopes.ancillary, slopes.by_ancillary, strict=True):
            across += by_ancillary[:, position, None] * by_row
        return np.sum(by_entry * (2 * across + among @ by_entry), axis=0)

    def cholesky(self, gradients: np.ndarray) -> np.ndarray | None:
        """The lower factor of their covariance, up to signs. None if it is singular or unknown."""
        if gradients[:, self.unknown].any():
            return None
        sizes = np.abs(gradients * self._errors).max(axis=1, keepdims=True)
        scaled = gradients / np.where(sizes > 0, sizes, 1)  # So that no variance leaves the range of floats.
        weights = sparse.csr_array(scaled)  # Most pick out single coefficients.
        rest, terms = weights @ self.rest @ weights.T, self._terms(scaled)
        uses_root = gradients[:, self.in_root].any(axis=1)
        if self.in_root.any():
            lower = triangular(np.hstack([weights @ self.root, square_root(rest, terms)]))
        else:
            try:
                lower = np.linalg.cholesky(rest)
            except np.linalg.LinAlgError:
                self.lost_digits |= not self.has_root
                return None
        # A pivot is a square, so one that comes from the root can be as small as the square of rounding.
        least = np.where(uses_root, np.finfo(float).eps ** 2, SINGULAR)
        singular = not (lower.diagonal() ** 2 > least * np.sum(lower**2, axis=1)).all()
        if not self.has_root and (singular or _cancels(lower, terms)):
            self.lost_digits = singular = True
        return None if singular else lower * sizes

    def warn_of_lost_digits(self) -> None:
        """If an answer since the last call was NaN for want of a root."""
        if self.lost_digits:
            self.lost_digits = False
            warn(
                "Some results are NaN: the coefficients behind them are nearly dependent, as those of year, year² and "
                "year³ are, and this model is pooled, or its file has too few digits of their covariance. "
                "Fit the model again, with such columns centred if it is to be pooled."
            )

    def _terms(self, gradients: np.ndarray) -> np.ndarray:
        """The size of the terms of wᵀ·R·w. A gradient is in its column's units, so its own square may overflow."""
        return np.sum((gradients * (self._errors * ~self.in_root)) ** 2, axis=1)

    def _lacking(self, gradients: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Which of these variances mean nothing."""
        lost = variances < CANCELLED * self._terms(gradients)
        self.lost_digits |= bool(lost.any()) and not self.has_root
        return lost | gradients[:, self.unknown].any(axis=1) | self.on_bounds_alone(gradients)

    def _times(self, X: Matrix, values: np.ndarray, squared: bool = False) -> np.ndarray:
        """The logits that these values give, taken as one or more sets of coefficients."""
        values = values.reshape(len(np.atleast_2d(values)) * self.shape[0], self.shape[1])
        values = np.pad(values, [(0, 0), (int(not self.intercept), 0)])
        return values[:, :1] + X.times(np.ascontiguousarray(values[:, 1:]), squared=squared)

    @cached_property
    def _blocks(self) -> np.ndarray:
        """R by logit and column, twice over, with a place for the intercept."""
        blocks = self.rest[: self.size, : self.size].reshape(*self.shape, *self.shape)
        return blocks if self.intercept else np.pad(blocks, [(0, 0), (1, 0)] * 2)

    def _shifted(self, gradients: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """For the columns plus this shift. Without an intercept, the thresholds stand for minus one."""
        if not shift.any():
            return gradients
        by_coef, by_others = gradients[:, : self.size].reshape(-1, *self.shape), gradients[:, self.size :]
        by_intercept = (
            by_coef[..., :1] if self.intercept else -(by_others[:, : self._owners.shape[1]] @ self._owners.T)[..., None]
        )
        return np.hstack([(by_coef + by_intercept * shift).reshape(-1, self.size), by_others])


def _generalised_inverse(record: FitRecord) -> np.ndarray:
    """The covariance, with the rows of separated parameters put back."""
    covariance, flat = require_covariance(record), record.estimate.flat
    if flat is None or not len(flat.covariance):
        return covariance
    whole, separated = covariance.copy(), flat.separated[: len(covariance)]
    whole[separated], whole[:, separated] = flat.covariance, flat.covariance.T
    return whole


def _cancels(lower: np.ndarray, terms: np.ndarray) -> bool:
    """Whether some combination's variance, given those before it, is lost among the terms that add up to it."""
    whiten = solve_triangular(lower, np.eye(len(lower)), lower=True)
    return bool((CANCELLED * (whiten**2 @ terms) > 1).any())
