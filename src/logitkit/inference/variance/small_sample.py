"""Degrees of freedom that differ from one combination of the parameters to another.

Gradients are rows over the flat parameters, laid out as the covariance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from logitkit.runtime.blocks import tiles

# A cluster that alone decides a combination is fitted exactly, and shows nothing of its error. With more than this
# share of its variance hidden so, a combination has no test.
HIDDEN = 0.1
MOST_WITH_MOMENTS = 32  # Parameters. The `SandwichMoments` of so many are 140,000 numbers.
LEAST_DF = 1.0  # A variance that can be estimated at all rests on a difference of two groups.


class Degrees(NamedTuple):
    """An estimate divided by `widening` times its standard error follows t with `df`."""

    df: np.ndarray
    widening: np.ndarray


class JointDegrees(NamedTuple):
    """Wald's statistic for q restrictions, times `scale` over q, follows F with q and `df`."""

    df: float
    scale: float


class SmallSample(Protocol):
    """`variances` has one for each parameter, and 0 where there is none."""

    def by_parameter(self) -> Degrees: ...

    def by_row(self, gradients: np.ndarray, variances: np.ndarray) -> Degrees: ...

    def jointly(self, gradients: np.ndarray, variances: np.ndarray) -> JointDegrees: ...


class SandwichMoments(NamedTuple):
    """Of an estimated covariance V, were the model true. They are sums over all clusters, and describe no single one.

    In their coordinates the true covariance is the identity.
    """

    axes: np.ndarray  # Parameters by coordinates.
    mean: np.ndarray
    covariance: np.ndarray  # Among the entries of V's lower triangle, row by row.

    def variances(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Of leftᵀ·V·right, for each row of those."""
        i, j = np.tril_indices(len(self.mean))
        found = np.empty(len(left))
        for rows in tiles(len(left), len(i)):
            a, b = left[rows], right[rows]
            weights = a[:, i] * b[:, j] + a[:, j] * b[:, i] * (i != j)
            found[rows] = np.sum(weights @ self.covariance * weights, axis=1)
        return found


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """For CR2 errors: the chi-square or Wishart distribution that has the estimated variance's first two moments.

    Those grow as the fourth power of the parameters. A wide model keeps only each parameter's degrees of freedom,
    and a combination then has a mean of those, weighted by their parts in its variance.
    """

    df: np.ndarray  # NaN for a parameter that was not estimated.
    find_moments: Callable[[], SandwichMoments] | None = None  # The table of coefficients does not need them.

    @cached_property
    def moments(self) -> SandwichMoments | None:
        return None if self.find_moments is None else self.find_moments()

    def by_parameter(self) -> Degrees:
        return Degrees(self.df, np.ones(len(self.df)))

    def by_row(self, gradients: np.ndarray, variances: np.ndarray) -> Degrees:
        if (moments := self.moments) is None:
            return Degrees(self._blended(gradients, variances), np.ones(len(gradients)))
        turned = _of_length_one(gradients @ moments.axes)
        seen = np.sum(turned @ moments.mean * turned, axis=1)
        return Degrees(satterthwaite_df(seen, moments.variances(turned, turned)), np.ones(len(gradients)))

    def jointly(self, gradients: np.ndarray, variances: np.ndarray) -> JointDegrees:
        """Hotelling's T², as in the HTZ test of Tipton and Pustejovsky (2015)."""
        q, df = len(gradients), self.by_row(gradients, variances).df
        if not (df > 0).all():
            return JointDegrees(0.0, 1.0)
        if (moments := self.moments) is None:
            wishart_df = np.mean(df**-0.5) ** -2
        else:
            turned = np.linalg.qr((gradients @ moments.axes).T)[0].T
            seen, directions = np.linalg.eigh(turned @ moments.mean @ turned.T)
            if seen.min() < 1 - HIDDEN:
                return JointDegrees(0.0, 1.0)
            standard = (directions / np.sqrt(seen)).T @ turned
            total = moments.variances(np.repeat(standard, q, axis=0), np.tile(standard, (q, 1))).sum()
            wishart_df = q * (q + 1) / total
        left = float(wishart_df - q + 1)
        return JointDegrees(left, left / wishart_df) if left > 0 else JointDegrees(0.0, 1.0)

    def _blended(self, gradients: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """As if the parameters' estimated variances rose and fell together, which leaves the fewest."""
        shares, tested = _of_length_one(gradients * np.sqrt(variances)) ** 2, self.df > 0
        seen = shares[:, tested].sum(axis=1)
        return satterthwaite_df(seen, 2 * (shares[:, tested] @ self.df[tested] ** -0.5) ** 2)


def satterthwaite_df(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """From the moments of an estimate of a variance that is truly 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(mean < 1 - HIDDEN, 0.0, 2 * mean**2 / variance)


def _of_length_one(rows: np.ndarray) -> np.ndarray:
    """NaN for a row of zeros."""
    with np.errstate(invalid="ignore"):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class FewGroups:
    """For a mixed model, whose variances were estimated, perhaps from few groups.

    Maximum likelihood understates a variance, so an error is widened to what the restricted likelihood would give. The
    degrees of freedom are Satterthwaite's. With G like groups and p coefficients that vary only between them, that is
    t on G − p, widened by √(G / (G − p)). A contrast within groups is all but normal, unless its slope varies.

    The coordinates are those in which the coefficients' covariance is the identity.
    """

    axes: np.ndarray  # Coefficients by coordinates.
    # How that covariance moves, for one standard error along each independent direction of the effects' variances.
    moves: np.ndarray
    # A row for each entry of each factor's covariance matrix: its estimate's covariance with the flat parameters, and
    # then with those entries. With None they count as known.
    of_variances: np.ndarray | None = None

    def by_parameter(self) -> Degrees:
        return self._of(self.axes)

    def by_row(self, gradients: np.ndarray, variances: np.ndarray) -> Degrees:
        return self._of(gradients @ self.axes)

    def jointly(self, gradients: np.ndarray, variances: np.ndarray) -> JointDegrees:
        return self.beyond(gradients, gradients[:0])

    def beyond(self, gradients: np.ndarray, given: np.ndarray) -> JointDegrees:
        """For a test of some combinations, beyond what the `given` ones explain.

        Its F has the mean of Wald's statistic, to the first order of Kenward and Roger (1997).
        """
        tested, known = self._basis(gradients), self._basis(given)
        if not (count := tested.shape[1]):
            return JointDegrees(np.inf, 1.0)
        tested = np.linalg.qr(np.hstack([known, tested]))[0][:, known.shape[1] :]
        df, widening = _degrees(
            np.sum((tested.T @ self.moves @ tested) ** 2) / count, np.trace(tested.T @ self._bias @ tested) / count
        )
        return JointDegrees(float(df), float(widening**-2))

    @cached_property
    def _bias(self) -> np.ndarray:
        """What one scoring step, from the likelihood's maximum to the restricted one's, adds to the covariance."""
        return np.tensordot(np.trace(self.moves, axis1=1, axis2=2) / 2, self.moves, 1)

    def _basis(self, gradients: np.ndarray) -> np.ndarray:
        from scipy.linalg import orth  # Loading a model needs NumPy alone.

        turned = _of_length_one_or_zero(gradients @ self.axes)
        return orth(turned.T) if turned.size else np.empty((self.axes.shape[1], 0))

    def _of(self, turned: np.ndarray) -> Degrees:
        turned = _of_length_one_or_zero(turned)

        def forms(matrix: np.ndarray) -> np.ndarray:
            return np.sum(turned @ matrix * turned, axis=1)

        return _degrees(np.sum([forms(move) ** 2 for move in self.moves], axis=0), forms(self._bias))


def _degrees(variance: np.ndarray, bias: np.ndarray) -> Degrees:
    """From those of the estimate of a variance that is 1."""
    with np.errstate(divide="ignore", over="ignore"):
        return Degrees(np.maximum(2 / variance, LEAST_DF), np.sqrt(1 + np.maximum(bias, 0)))


def _of_length_one_or_zero(rows: np.ndarray) -> np.ndarray:
    """A row of zeros stays so."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
