"""What a variance estimator asks of a fit: the inverse of its information, and each row's score.

Both are over working coordinates of the family's own choosing, in which they are well conditioned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import iadd
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from logitkit.matrices.source import Block, Source
from logitkit.responses.response import recentred
from logitkit.runtime.blocks import tiles

TILE = 2**18  # Scores written out at a time.


class Scores(Protocol):
    """It holds no rows, so it can be sent to where they are."""

    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, and the gradient of each one's weighted loss."""

    def outer_products(self, block: Block, copies: np.ndarray) -> tuple[np.ndarray, int]:
        """Σ score·scoreᵀ/copies, and the number of rows that have no score because their leverage is 1."""
        root = np.sqrt(copies)[:, None]
        each = (scores / root[rows] for rows, scores in self.by_row(block))
        return reduce(iadd, (scores.T @ scores for scores in each)), 0


class ClusterSums(NamedTuple):
    """Each cluster's score and its share of the information. Further coordinates may follow the working ones."""

    clusters: np.ndarray  # Those that have weight, sorted.
    scores: np.ndarray
    information: np.ndarray


# One pass, given the most coordinates allowed. It gives None if it would need more.
FindClusterSums = Callable[[int], ClusterSums | None]


class EstimatingEquations(Protocol):
    @property
    def source(self) -> Source: ...

    @property
    def n_parameters(self) -> int:
        """Those that were estimated."""

    @property
    def inverse(self) -> np.ndarray:
        """The model's own covariance."""

    def scores(self, left_out: bool = False) -> Scores:
        """With `left_out`, each row's as if it had been left out of the fit. That is for families that support HC3."""

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        """H⁻¹·meat·H⁻¹, for a sum of the scores' outer products. The scores may already hold the H⁻¹."""

    @property
    def cluster_sums(self) -> FindClusterSums | None:
        """None for equations without leverages, whose cluster errors are CR1."""


@runtime_checkable
class Refittable(EstimatingEquations, Protocol):
    """Those that can be solved again with other weights."""

    def gradient_at(self, move: np.ndarray) -> Callable[[Block], np.ndarray] | None:
        """Of a block's loss, once the estimate has made this move. None if the working coordinates omit parameters."""


@runtime_checkable
class Penalised(Protocol):
    """Equations with a smooth's penalty. Their `inverse` includes it, and their `sandwich` allows for its bias."""

    @property
    def penalty(self) -> np.ndarray:
        """Its curvature along each working coordinate."""

    @property
    def bias_root(self) -> np.ndarray:
        """A square root of the covariance of that bias, under the prior that the penalty stands for."""


class Information(EstimatingEquations, Protocol):
    """With the way from working coordinates to the parameters that users see."""

    def reported(self, covariance: np.ndarray) -> np.ndarray:
        """Over the coefficients of the columns as given, and then any ancillary parameters that have a covariance.

        It is exactly symmetric, because the model file stores one triangle.
        """

    def reported_root(self, root: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
        """The same for a square root of a covariance, and for the columns less `centre`."""

    def diagonal(self) -> np.ndarray:
        """The information's own, for the columns as given, shaped as the coefficients."""


class _AsWritten(Scores):
    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        return ((rows, block.X.rows(rows).to_array()) for rows in tiles(*block.X.shape, TILE))


@dataclass(frozen=True, eq=False)
class WrittenScores:
    """Estimating equations whose source has each independent unit's score as a row. It is made only for a sandwich."""

    inverse: np.ndarray
    n_parameters: int
    influences: Callable[[], Source] | None  # Of the scores, already multiplied by the inverse.
    find_cluster_sums: FindClusterSums | None = field(default=None, kw_only=True)

    @cached_property
    def source(self) -> Source:
        assert self.influences is not None  # A family without scores refuses sandwiches.
        return self.influences()

    @property
    def cluster_sums(self) -> FindClusterSums | None:
        return self.find_cluster_sums

    def scores(self, left_out: bool = False) -> Scores:
        return _AsWritten()

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return meat


@dataclass(frozen=True, eq=False)
class LinearInformation(WrittenScores):
    """Of a fit whose parameters are linear in its working coordinates."""

    axes: np.ndarray  # The flat parameters by working coordinates.
    estimated: np.ndarray  # As many of its rows as determine the coordinates.
    centre: np.ndarray | None = None  # If there are intercepts or thresholds: they are for the columns less this.
    n_thresholds: int = 0
    n_logits: int = 1

    def reported(self, covariance: np.ndarray) -> np.ndarray:
        full = self.reported_root(self.reported_root(covariance, 0.0).T, 0.0)
        return (full + full.T) / 2

    def reported_root(self, root: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
        full = self.axes @ root
        return full if self.centre is None else recentred(full, centre - self.centre, self.n_thresholds, self.n_logits)

    def diagonal(self) -> np.ndarray:
        found, identity = np.zeros(len(self.axes)), np.eye(len(self.inverse))
        if len(identity):
            back = np.linalg.inv(self.reported_root(identity, 0.0)[self.estimated])
            found[self.estimated] = np.sum(np.linalg.solve(self.inverse, back) * back, axis=0)
        return found[: len(found) - self.n_thresholds].reshape(self.n_logits, -1)
