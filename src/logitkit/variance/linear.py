"""The information of a fit with one logit, whose coefficients are linear in its working coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block, Source
from logitkit.variance.information import TILE, FindClusterSums, Scores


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
    axes: np.ndarray  # Coefficients by working coordinates. Its rows `estimated` are an upper triangle.
    estimated: np.ndarray
    centre: np.ndarray | None = None  # If the first coefficient is an intercept: it is for the columns less this.

    def reported(self, covariance: np.ndarray) -> np.ndarray:
        full = self.reported_root(self.reported_root(covariance, 0.0).T, 0.0)
        return (full + full.T) / 2

    def reported_root(self, root: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
        full = self.axes @ root
        if self.centre is not None:
            full[0] += (centre - self.centre) @ full[1:]
        return full

    def diagonal(self) -> np.ndarray:
        found, identity = np.zeros((1, len(self.axes))), np.eye(len(self.inverse))
        if len(identity):
            back = solve_triangular(self.reported_root(identity, 0.0)[self.estimated], identity)
            found[0, self.estimated] = np.sum(np.linalg.solve(self.inverse, back) * back, axis=0)
        return found
