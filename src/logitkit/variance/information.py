"""What a variance estimator asks of a fit: the inverse of its information, and each row's score.

Both are over working coordinates of the family's own choosing, in which they are well conditioned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import iadd
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from logitkit.sources.source import Block, Source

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
class Refittable(Protocol):
    """Those that can be solved again with other weights."""

    def gradient_at(self, move: np.ndarray) -> Callable[[Block], np.ndarray] | None:
        """Of a block's loss, once the estimate has made this move. None if the working coordinates omit parameters."""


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
