"""From the ordinal theta to the coefficients and thresholds that users see, for estimates and for covariances."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.families.classes import MANY_CLASSES
from logitkit.families.ordinal.hessian import OrdinalHessian
from logitkit.families.ordinal.loss import row_terms
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block, Source
from logitkit.variance.information import TILE, Scores


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Theta is for the columns [1, X − centre]·axes. Each method takes a theta, or several as columns."""

    axes: np.ndarray | None  # Upper triangular. None is the identity.
    centre: np.ndarray

    def without_axes(self, theta: np.ndarray) -> np.ndarray:
        if self.axes is None:
            return theta
        width = len(self.centre)
        turned = self.axes[:, 1:] @ theta[:width]
        return np.concatenate([turned[1:], theta[width:] + turned[0]])

    def with_axes(self, theta: np.ndarray) -> np.ndarray:
        if self.axes is None:
            return theta
        coef = solve_triangular(self.axes[1:, 1:], theta[: len(self.centre)])
        return np.concatenate([coef, theta[len(coef) :] - self.axes[0, 1:] @ coef])

    def to_parameters(self, theta: np.ndarray, centre: np.ndarray | float = 0.0) -> np.ndarray:
        """For the columns as given, less this `centre`."""
        coef, intercepts = np.split(self.without_axes(theta), [len(self.centre)])
        return np.concatenate([coef, (self.centre - centre) @ coef - intercepts])

    def from_parameters(self, coef: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return self.with_axes(np.concatenate([coef, self.centre @ coef - thresholds]))


class OrdinalInformation:
    """Its working coordinates are the entries of theta that move, without the intercepts if they are very many."""

    def __init__(self, source: Source, theta: np.ndarray, hessian: OrdinalHessian, coordinates: Coordinates) -> None:
        self.source, self._theta, self._rows, self._coordinates = source, theta, hessian.rows, coordinates
        self._size = len(theta) if len(hessian.rows.intercepts) < MANY_CLASSES else source.shape[1]
        self._kept = np.flatnonzero(hessian.moving[: self._size])
        self._bread = hessian @ (np.arange(len(theta))[:, None] == self._kept).astype(float)
        self.n_parameters = int(hessian.moving.sum())
        self.inverse = (self._bread[self._kept] + self._bread[self._kept].T) / 2

    def scores(self, left_out: bool = False) -> Scores:
        return _Influences(self._theta, self._bread)

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return meat

    def reported(self, covariance: np.ndarray) -> np.ndarray:
        full = self.reported_root(self.reported_root(covariance, 0.0).T, 0.0)
        return (full + full.T) / 2

    def reported_root(self, root: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
        full = np.zeros((self._size, root.shape[1]))
        full[self._kept] = root
        return self._coordinates.to_parameters(full, centre)

    def diagonal(self) -> np.ndarray:
        (columns, across, intercepts), axes, centre = self._rows, self._coordinates.axes, self._coordinates.centre
        sums, squares = across.sum(axis=0), columns.diagonal()
        if axes is not None:
            back = solve_triangular(axes, np.eye(len(axes)))[:, 1:]
            products = np.block([[intercepts.sum(), sums], [sums[:, None], columns]]) @ back
            sums, squares = products[0], np.sum(products * back, axis=0)
        return (squares + centre * (2 * sums + centre * intercepts.sum()))[None]


@dataclass(frozen=True, eq=False)
class _Influences(Scores):
    """Scores already multiplied by H⁻¹. A meat over thousands of intercepts is then never formed."""

    theta: np.ndarray
    bread: np.ndarray  # Entries of theta by working coordinates.

    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        (n, width), (_, classes, _, slopes) = block.X.shape, row_terms(block, self.theta)
        with np.errstate(over="ignore"):
            push = np.pad(1 / np.expm1(-np.diff(self.theta[width:])), 1)[classes] * block.outcome.weights()
        below, above, of_columns = slopes[0] - push, slopes[1] + push, np.ascontiguousarray(self.bread[:width].T)
        of_intercepts = np.pad(self.bread[width:], [(1, 1), (0, 0)])
        for rows in tiles(n, self.bread.shape[1] + 1, TILE):
            scores = (block.X.rows(rows).times(of_columns) * (slopes[0, rows] + slopes[1, rows])).T
            own = classes[rows]
            yield rows, scores + below[rows, None] * of_intercepts[own] + above[rows, None] * of_intercepts[own + 1]
