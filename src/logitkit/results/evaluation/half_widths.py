"""The half-widths of 95% intervals for sums of the rows' influences, by the variance that a fit would use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitkit.data.table import Table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.sampling_frame import sampling_of
from logitkit.inference.estimates import half_width
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.information import ClusterSums, WrittenScores
from logitkit.inference.variance.totals import added_up
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Source
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class HalfWidths:
    variance: Variance
    clusters: np.ndarray | None
    outcome: Outcome  # For its weights.
    placed: np.ndarray  # A mask of the rows that have every value of the design. Each other row is a unit of its own.
    df: float | None  # If the user gave them.

    @classmethod
    def of(
        cls, options: FitOptions, design: Table, names: Sequence[str], places: np.ndarray, weight: np.ndarray
    ) -> HalfWidths:
        """For rows at these `places` in the table that has the design's columns. They are sorted, and may repeat."""
        placed = ~np.any([design.columns[name].missing() for name in names], axis=0)[places]
        if not placed.any():
            raise InputError(f'No row has a value of "{names[0]}" and of the rest of the design.')
        rows, repeats = np.unique(places[placed], return_inverse=True)
        used = np.zeros(design.n_rows, bool)
        used[rows] = True
        of_rows = Outcome(np.zeros(len(rows)), np.bincount(repeats, weight[placed]))
        variance, clusters = sampling_of(replace(options, alpha=0.0), design, design.take(rows), used, of_rows)
        assert variance is not None
        outcome = Outcome(np.zeros(len(repeats)), weight[placed])
        return cls(variance, None if clusters is None else clusters[repeats], outcome, placed, options.df)

    def __call__(self, influences: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each column. Its `shares` of the information add up to 1, and no row has a share in two columns."""
        own, width = influences[self.placed], influences.shape[1]

        def source() -> Source:
            return MemorySource(Block(from_array(own), self.outcome, 0, self.clusters), np.zeros(width))

        def cluster_sums(most_coordinates: int) -> ClusterSums:
            assert self.clusters is not None
            (clusters, scores), (_, held) = (added_up(each, self.clusters) for each in (own, shares[self.placed]))
            total = held.sum(axis=0)
            held = np.divide(held, total, out=np.full(held.shape, 1 / len(held)), where=total > 0)
            return ClusterSums(clusters, scores, held[:, :, None] * np.eye(width))

        found = self.variance(WrittenScores(np.eye(width), 1, source, find_cluster_sums=cluster_sums))
        if found.matrix is None:
            return np.full(width, np.nan)
        df = found.df if found.leverages is None else found.leverages.satterthwaite(np.eye(width)).df
        variances = found.matrix.diagonal().clip(0) + np.sum(influences[~self.placed] ** 2, axis=0)
        return half_width(0.95, self.df or np.where(np.greater(df, 0), df, np.nan)) * np.sqrt(variances)
