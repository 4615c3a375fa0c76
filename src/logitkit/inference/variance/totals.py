"""The rows' scores and curvatures, added up within clusters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from logitkit.inference.variance.information import ClusterSums, Scores
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Matrix, Source
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order
from logitkit.solvers.curvature.hessian import gram_in_basis

DENSE_KEYS = 16  # With up to this many possible numbers for each one given, counting beats sorting.
OWN_GRAM = 2**21  # Rows times columns squared. A larger cluster repays a call of the matrix's own kernel.
IN_CACHE = 2**16  # Values of smaller clusters that are written out at a time.


@dataclass(frozen=True)
class Totals:
    clusters: np.ndarray  # Those that have weight, sorted.
    sums: np.ndarray  # By cluster, along the first axis.

    def __add__(self, other: Totals) -> Totals:
        clusters, places = distinct(np.append(self.clusters, other.clusters))
        sums = np.zeros((len(clusters), *self.sums.shape[1:]))
        sums[places[: len(self.sums)]] = self.sums
        sums[places[len(self.sums) :]] += other.sums
        return Totals(clusters, sums)


def by_cluster(scores: Scores, block: Block) -> Totals:
    assert block.clusters is not None
    (clusters, own), sums = distinct(block.clusters), np.empty(0)
    for rows, values in scores.by_row(block):
        sums = sums if sums.ndim > 1 else np.zeros((len(clusters), values.shape[1]))
        met, added = added_up(values, own[rows])
        sums[met] += added
    weighted = np.bincount(own, block.outcome.weights()) > 0
    return Totals(clusters[weighted], sums[weighted])


def added_up(values: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers, and the sum of the rows of `values` that have each."""
    met, member = distinct(numbers)
    return met, sparse.csc_array((np.ones(len(member)), member, np.arange(len(member) + 1))) @ values


def distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse."""
    shifted = numbers - (least := numbers.min(initial=numbers.max(initial=0)))
    if shifted.max(initial=0) > DENSE_KEYS * len(numbers):
        return np.unique(numbers, return_inverse=True)
    present = np.bincount(shifted) > 0
    return np.flatnonzero(present) + least, (np.cumsum(present) - 1)[shifted]


class Members:
    """Some rows' clusters, in the order of their numbers. Rows without weight are left out."""

    def __init__(self, clusters: np.ndarray | None, weights: np.ndarray) -> None:
        assert clusters is not None
        weighted = np.flatnonzero(weights)
        self.clusters, own = distinct(clusters[weighted])
        narrow = own.astype(np.min_scalar_type(len(self.clusters)))  # NumPy sorts up to 16 bits in linear time.
        self.rows = weighted[np.argsort(narrow, kind="stable")]
        self.starts = np.append(0, np.cumsum(np.bincount(own)))  # Of each cluster among `rows`, and their end.

    def __len__(self) -> int:
        return len(self.clusters)

    def products(
        self, X: Matrix, basis: np.ndarray | None, slopes: np.ndarray, curvatures: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Σ slope·x and Σ curvature·x·xᵀ in each cluster, where x is a row of [1, X]·basis.

        `slopes` and `curvatures` hold any number of sets of a value for each row. No curvature is negative.
        """
        width = 1 + X.shape[1] if basis is None else basis.shape[1]
        sums, grams = np.empty((len(self), len(slopes), width)), np.empty((len(self), len(curvatures), width, width))

        def of_large(cluster: int) -> None:
            rows = self.rows[self.starts[cluster] : self.starts[cluster + 1]]
            own = X.rows(rows)
            found = np.column_stack([slopes[:, rows].sum(axis=1), own.transposed_times(slopes.take(rows, axis=1))])
            sums[cluster] = found if basis is None else found @ basis
            for at, weight in enumerate(curvatures):
                grams[cluster, at] = gram_in_basis(own, weight[rows], basis)

        def of_small(first: int, last: int) -> None:
            starts = self.starts[first : last + 1]
            rows = self.rows[starts[0] : starts[-1]]
            columns = np.insert(X.rows(rows).to_array(), 0, 1.0, axis=1)
            columns, own_slopes = columns if basis is None else columns @ basis, slopes.take(rows, axis=1)
            spans = [slice(*ends) for ends in pairwise((starts - starts[0]).tolist())]
            for cluster, span in enumerate(spans, first):
                np.dot(own_slopes[:, span], columns[span], out=sums[cluster])
            for at, weight in enumerate(curvatures):
                scaled = columns * weight[rows, None]
                for cluster, span in enumerate(spans, first):
                    np.dot(scaled[span].T, columns[span], out=grams[cluster, at])

        large = np.diff(self.starts) * float(width) ** 2 > OWN_GRAM
        stretch = self.starts[:-1] * width // IN_CACHE
        cuts = [0, *(1 + np.flatnonzero(large[1:] | large[:-1] | (np.diff(stretch) > 0))), len(self)]
        runs = [(first, last) for first, last in pairwise(cuts) if first < last]
        list(in_order(lambda run: of_large(run[0]) if large[run[0]] else of_small(*run), runs))
        return sums, grams


def cluster_sums(source: Source, of_block: Callable[[Block], tuple[Totals, Totals]]) -> ClusterSums:
    """From each block's scores and information. Rows in memory are not cut, as each block could meet every cluster."""
    scores, information = of_block(source.whole) if isinstance(source, MemorySource) else source.sum(of_block)
    return ClusterSums(scores.clusters, scores.sums, information.sums)


def sums_of_rows(left: np.ndarray, right: np.ndarray, scores: np.ndarray, members: Members) -> ClusterSums:
    """For rows that are written out. A cluster's information is the symmetric part of leftᵀ·right."""
    width = scores.shape[1]
    sums, information = np.empty((len(members), width)), np.empty((len(members), width, width))

    def fill(clusters: slice) -> None:
        for cluster in range(len(members))[clusters]:
            rows = members.rows[members.starts[cluster] : members.starts[cluster + 1]]
            product = left[rows].T @ right[rows]
            sums[cluster], information[cluster] = scores[rows].sum(axis=0), (product + product.T) / 2

    list(in_order(fill, tiles(len(members), 1 + scores.size // max(len(members), 1), IN_CACHE, 1)))
    return ClusterSums(members.clusters, sums, information)
