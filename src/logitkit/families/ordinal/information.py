"""From the ordinal theta to the coefficients and thresholds that users see, for estimates and for covariances."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.families.classes import MANY_CLASSES
from logitkit.families.ordinal.hessian import OrdinalHessian
from logitkit.families.ordinal.loss import RowTerms, by_threshold, row_terms, row_variances
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block, Source
from logitkit.variance.information import TILE, ClusterSums, Scores
from logitkit.variance.totals import Members, Totals, added_up, cluster_sums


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
        self._moving, self.n_parameters = hessian.moving, int(hessian.moving.sum())
        self.inverse = (self._bread[self._kept] + self._bread[self._kept].T) / 2

    def scores(self, left_out: bool = False) -> Scores:
        return _Influences(self._theta, self._bread)

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return meat

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if len(self._theta) > most_coordinates:
            return None
        return cluster_sums(self.source, partial(_by_cluster, self._theta, self._moving))

    def gradient_at(self, move: np.ndarray) -> Callable[[Block], np.ndarray] | None:
        if self._size < len(self._theta):
            return None
        theta, width = self._theta.copy(), self.source.shape[1]
        theta[self._kept] += move
        if not (np.diff(theta[width:]) < 0).all():  # Thresholds that cross have no likelihood.
            return lambda block: np.full(len(move), np.nan)

        def gradient(block: Block) -> np.ndarray:
            terms = row_terms(block, theta)
            of_columns = block.X.transposed_times(terms.slopes[:1] + terms.slopes[1:])
            of_intercepts = by_threshold(terms.classes, _whole_slopes(block, theta, terms), len(theta) - width)
            return np.append(of_columns, of_intercepts)[self._kept]

        return gradient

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
        (n, width), terms = block.X.shape, row_terms(block, self.theta)
        classes, slopes, of_columns = terms.classes, terms.slopes, np.ascontiguousarray(self.bread[:width].T)
        below, above = _whole_slopes(block, self.theta, terms)
        of_intercepts = np.pad(self.bread[width:], [(1, 1), (0, 0)])
        for rows in tiles(n, self.bread.shape[1] + 1, TILE):
            scores = (block.X.rows(rows).times(of_columns) * (slopes[0, rows] + slopes[1, rows])).T
            own = classes[rows]
            yield rows, scores + below[rows, None] * of_intercepts[own] + above[rows, None] * of_intercepts[own + 1]


def _whole_slopes(block: Block, theta: np.ndarray, terms: RowTerms) -> np.ndarray:
    """`RowTerms.slopes`, with each row's part in the term for the gap between its two thresholds."""
    with np.errstate(over="ignore"):
        push = np.pad(1 / np.expm1(-np.diff(theta[block.X.shape[1] :])), 1)[terms.classes] * block.outcome.weights()
    return terms.slopes + np.array([-push, push])


def _by_cluster(theta: np.ndarray, moving: np.ndarray, block: Block) -> tuple[Totals, Totals]:
    """Each cluster's score and observed information, over the entries of theta that move."""
    width, weights, terms = block.X.shape[1], block.outcome.weights(), row_terms(block, theta)
    members, variances, n_classes = (
        Members(block.clusters, weights),
        row_variances(block, terms),
        len(theta) - width + 1,
    )
    sums, grams = members.products(block.X, None, terms.slopes.sum(axis=0, keepdims=True), [variances.sum(axis=0)])

    # Sums over each class of each cluster, for the threshold below it and the one above.
    cells = np.repeat(np.arange(len(members)), np.diff(members.starts)) * n_classes + terms.classes[members.rows]
    shape = len(members), n_classes

    def by_cell(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values[members.rows], len(members) * n_classes).reshape(shape)

    def by_intercept(below: np.ndarray, above: np.ndarray) -> np.ndarray:
        return below[:, 1:] + above[:, :-1]

    across = np.zeros((2, len(members) * n_classes, width))
    for run in tiles(len(cells), width, TILE):
        columns = block.X.rows(members.rows[run]).to_array()
        for side, variance in zip(across, variances, strict=True):
            met, added = added_up(columns * variance[members.rows[run], None], cells[run])
            side[met] += added

    information, own = np.zeros((len(members), len(theta), len(theta))), np.arange(width, len(theta))
    information[:, :width, :width] = grams[:, 0, 1:, 1:]
    information[:, width:, :width] = by_intercept(*across.reshape(2, *shape, width))
    information[:, :width, width:] = information[:, width:, :width].transpose(0, 2, 1)
    with np.errstate(over="ignore"):
        gaps = by_cell(weights) * np.pad((2 * np.sinh(np.diff(theta[width:]) / 2)) ** -2.0, 1)
    information[:, own, own] = by_intercept(by_cell(variances[0]) + gaps, by_cell(variances[1]) + gaps)
    information[:, own[1:], own[:-1]] = information[:, own[:-1], own[1:]] = -gaps[:, 1:-1]
    scores = np.hstack([sums[:, 0, 1:], by_intercept(*map(by_cell, _whole_slopes(block, theta, terms)))])
    return Totals(members.clusters, scores[:, moving]), Totals(members.clusters, information[:, moving][:, :, moving])
