"""Tests and limits of a mixed model that allow for its variances having been estimated, perhaps from few groups.

Maximum likelihood understates a variance, so an error is widened to what the restricted likelihood would give. The
degrees of freedom are Satterthwaite's. With G like groups and p coefficients that vary only between them, that is t on
G − p, widened by √(G / (G − p)). A contrast within groups has all but the normal distribution, unless its slope varies.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from logitkit.variance.small_sample import Degrees, JointDegrees

LEAST_DF = 1.0  # A variance that can be estimated at all rests on a difference of two groups.


@dataclass(frozen=True, eq=False)
class FewGroups:
    """Its coordinates are those in which the coefficients' covariance is the identity."""

    axes: np.ndarray  # Coefficients by coordinates.
    # How that covariance moves, for one standard error along each independent direction of the effects' variances.
    moves: np.ndarray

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
        turned = _of_length_one(gradients @ self.axes)
        return orth(turned.T) if turned.size else np.empty((self.axes.shape[1], 0))

    def _of(self, turned: np.ndarray) -> Degrees:
        turned = _of_length_one(turned)

        def forms(matrix: np.ndarray) -> np.ndarray:
            return np.sum(turned @ matrix * turned, axis=1)

        return _degrees(np.sum([forms(move) ** 2 for move in self.moves], axis=0), forms(self._bias))


def _degrees(variance: np.ndarray, bias: np.ndarray) -> Degrees:
    """From those of the estimate of a variance that is 1."""
    with np.errstate(divide="ignore", over="ignore"):
        return Degrees(np.maximum(2 / variance, LEAST_DF), np.sqrt(1 + np.maximum(bias, 0)))


def _of_length_one(rows: np.ndarray) -> np.ndarray:
    """A row of zeros stays so."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
