"""Coordinates around a point, in which the loss curves by about 1 in every direction. They make the search the same
for any units and any size of data.

The root of the effects' covariance is left unconstrained. The loss is even in each of its columns, so a variance of 0
is an ordinary stationary point: a minimum if the boundary is the answer, and a saddle if not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.random.linearisation import WorkingModel
from logitkit.fitting.effects.random.marginal import Marginal, MarginalLikelihood

AT_BOUNDARY = 1e-4  # A standard deviation this many standard errors from 0 changes the loss by about 1e-8 or less.
LEAST_RELIABILITY = 0.1  # Near 0 a deviation's curvature comes from the score, which the model leaves out.


class Correlated(NamedTuple):
    """Random columns whose effects may be correlated."""

    columns: slice
    codes: np.ndarray


class Chart(NamedTuple):
    coef: np.ndarray
    root: np.ndarray
    coef_axes: np.ndarray  # Coefficients by the first coordinates: an upper triangle in the rows that move.
    root_axes: np.ndarray  # The other coordinates by random columns by random columns.
    inner: np.ndarray  # A mask of the coordinates that do not lead away from a boundary.

    def parameters(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_coef, of_root = theta[: self.coef_axes.shape[1]], theta[self.coef_axes.shape[1] :]
        return self.coef + self.coef_axes @ of_coef, self.root + np.einsum("k,kab->ab", of_root, self.root_axes)

    def gradient(self, point: Marginal) -> np.ndarray:
        return np.concatenate([point.by_coef @ self.coef_axes, np.einsum("kab,ab->k", self.root_axes, point.by_root)])


def coef_axes_at(likelihood: MarginalLikelihood, point: Marginal, moving: np.ndarray) -> np.ndarray:
    return WorkingModel(likelihood, point, moving).at(point.root).axes


def chart_at(
    likelihood: MarginalLikelihood, point: Marginal, coef_axes: np.ndarray, blocks: Sequence[Correlated], snap: bool
) -> Chart:
    """With `snap`, a deviation that is all but 0 becomes exactly so."""
    root, axes, inner = point.root.copy(), [], [True] * coef_axes.shape[1]
    for own, codes in blocks:
        left, deviations, right = np.linalg.svd(root[own, own])
        # Each group's information on each principal component, and the share of it that is left for the deviation.
        seen = [np.bincount(codes, point.modes.rows.variance * z**2) for z in left.T @ likelihood.Z[own]]
        curvatures = np.array([np.sum(w / (1 + sd**2 * w)) for w, sd in zip(seen, deviations, strict=True)])
        if snap and (vanished := deviations * np.sqrt(curvatures) < AT_BOUNDARY).any():
            deviations[vanished] = 0
            root[own, own] = left * deviations @ right
        for j, k, length in _lengths(seen, deviations, curvatures):
            axes.append(np.zeros(root.shape))
            axes[-1][own, own] = length * np.outer(left[:, j], right[k])
            inner.append(deviations[k] > 0)
    return Chart(point.coef, root, coef_axes, np.array(axes), np.array(inner))


def on_principal_axes(root: np.ndarray, blocks: Sequence[Correlated]) -> np.ndarray:
    """A root of the same covariance whose columns are its principal components. The small ones need few points."""
    turned = root.copy()
    for own, _ in blocks:
        left, deviations, _ = np.linalg.svd(root[own, own])
        turned[own, own] = left * deviations
    return turned


def _lengths(
    seen: list[np.ndarray], deviations: np.ndarray, curvatures: np.ndarray
) -> Iterator[tuple[int, int, float]]:
    """For the lower triangle of a root, on its principal components: about each entry's standard error."""
    for k, (w, sd) in enumerate(zip(seen, deviations, strict=True)):
        reliability = max(np.sum(sd**2 * w**2 / (1 + sd**2 * w) ** 2) / curvatures[k], LEAST_RELIABILITY)
        for j in range(k, len(seen)):
            yield j, k, 1 / np.sqrt((1 + (j == k)) * reliability * curvatures[j])
