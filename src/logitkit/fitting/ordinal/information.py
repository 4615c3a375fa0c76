"""From the ordinal theta to the coefficients and thresholds that users see, for estimates and for covariances."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from logitkit.fitting.ordinal.hessian import OrdinalHessian
from logitkit.fitting.ordinal.loss import RowTerms, by_threshold, row_terms
from logitkit.inference.variance.information import TILE, ClusterSums, Scores
from logitkit.inference.variance.totals import Members, Totals, by_cluster, cluster_sums
from logitkit.matrices.source import Block, Source
from logitkit.responses.response import MANY_CLASSES, gap_curvatures
from logitkit.runtime.blocks import tiles

HELD_CURVATURES = 2**21  # Rows times thresholds at a time.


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
        self._hessian, self.n_parameters = hessian, int(hessian.moving.sum())
        self.inverse = (self._bread[self._kept] + self._bread[self._kept].T) / 2

    def scores(self, left_out: bool = False) -> Scores:
        return Influences(self._theta, self._bread)

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return meat

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if len(self._theta) > most_coordinates:
            return None
        moving = self._hessian.moving
        influences = Influences(self._theta, self._hessian @ np.eye(len(moving))[:, moving])
        sums = cluster_sums(self.source, partial(totals_by_cluster, influences, self._theta, moving))
        # The expected information gives only the leverages. Its inverse takes these scores back to the influences.
        return sums._replace(scores=sums.scores @ sums.information.sum(axis=0))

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
class Influences(Scores):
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


def totals_by_cluster(influences: Scores, theta: np.ndarray, moving: np.ndarray, block: Block) -> tuple[Totals, Totals]:
    """Each cluster's sum of the influences, and its expected information over the entries of theta that move.

    The observed information would give all of a rare class's curvature to the cluster that happens to hold it.
    """
    (n, width), weights = block.X.shape, block.outcome.weights()
    members, logit = Members(block.clusters, weights), block.X.times(theta[None, :width])[0]
    logit += block.outcome.shift
    intercepts, n_thresholds = np.concatenate([[np.inf], theta[width:], [-np.inf]]), len(theta) - width
    # By cluster and threshold, for the columns [1, X]: the rows' curvatures, and their chances of the class above.
    across, classes = np.empty((2, len(members), n_thresholds, 1 + width))
    by_row = np.zeros(n)
    for run in tiles(n_thresholds, n, HELD_CURVATURES, 1):
        above = expit(logit + intercepts[run.start : run.stop + 2, None])
        own, chances = above[1:-1], -np.diff(above, axis=0) * weights
        curvatures = own * (1 - own) * (chances[:-1] + chances[1:])
        by_row += curvatures.sum(axis=0)
        sums, _ = members.products(block.X, None, np.vstack([curvatures, chances[1:]]), [])
        across[:, run], classes[:, run] = np.split(sums, 2, axis=1)

    information, diagonal = np.zeros((len(members), len(theta), len(theta))), np.arange(width, len(theta))
    information[:, :width, :width] = members.products(block.X, None, by_row[None], [by_row])[1][:, 0, 1:, 1:]
    information[:, width:, :width] = across[..., 1:]
    information[:, :width, width:] = across[..., 1:].transpose(0, 2, 1)
    gaps = gap_curvatures(classes[:, :-1, 0], -np.diff(theta[width:]))
    information[:, diagonal, diagonal] = (
        across[..., 0] + np.pad(gaps, [(0, 0), (1, 0)]) + np.pad(gaps, [(0, 0), (0, 1)])
    )
    information[:, diagonal[1:], diagonal[:-1]] = information[:, diagonal[:-1], diagonal[1:]] = -gaps
    return by_cluster(influences, block), Totals(members.clusters, information[:, moving][:, :, moving])
