"""Drawing the rows to hold out: at random, in proportion from each class, and with clusters whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from logitkit.fitting.options import FitOptions
from logitkit.formula.computing import Calculator
from logitkit.formula.levels import as_categories
from logitkit.tables.table import Table

MAX_REPEATS = 10**9  # NumPy draws without replacement only from fewer than this.


@dataclass(frozen=True, eq=False)
class Units:
    """What is held out whole: a cluster, a row, or one repeat of a row that has a frequency weight."""

    of_row: np.ndarray  # Each row's group of like units.
    counts: np.ndarray  # The units in each group.
    strata: list[np.ndarray]  # The groups of each stratum.
    repeats: bool  # Whether the counts are the rows' weights.

    @staticmethod
    def of(table: Table, options: FitOptions, classes: np.ndarray) -> Units:
        """`classes` has a number for each row's outcome."""
        of_row, counts, repeats = np.arange(table.n_rows), np.ones(table.n_rows, int), False
        if options.cluster is not None:
            of_row = cluster_codes(table, options)
            counts = counts[: of_row.max() + 1]
        elif options.weights is not None and options.weight_kind != "sampling":
            weights = Calculator(table).numbers(options.weights)
            if repeats := bool((weights == np.rint(weights)).all() and weights.sum() < MAX_REPEATS):
                counts = weights.astype(int)
        # A cluster belongs with the rarest class in it, so that a rare class is spread over the folds.
        rarity = np.bincount(classes).argsort(kind="stable").argsort()[classes]
        stratum = np.full(len(counts), rarity.max())
        np.minimum.at(stratum, of_row, rarity)
        return Units(of_row, counts, [np.flatnonzero(stratum == s) for s in np.unique(stratum)], repeats)

    @property
    def sizes(self) -> np.ndarray:
        return np.array([self.counts[groups].sum() for groups in self.strata])

    def share_sizes(self, share: float) -> np.ndarray:
        """How many to hold out of each stratum, which keeps at least one."""
        return np.minimum(np.diff(np.rint(self.sizes.cumsum() * share), prepend=0).astype(int), self.sizes - 1)

    def fold_sizes(self, folds: int) -> np.ndarray:
        """The units to hold out, (folds, strata), as if assigned round-robin, one stratum after another."""
        dealt = (self.sizes.cumsum() + np.arange(folds)[::-1, None]) // folds
        return np.diff(dealt, axis=1, prepend=0)

    def draw(self, sizes: np.ndarray, seed: int | None) -> Iterator[np.ndarray]:
        """For each fold, how many units of each row it holds out. No unit is drawn twice."""
        generator, left = np.random.default_rng(seed), self.counts.copy()
        for fold in sizes:
            held = np.zeros_like(left)
            for groups, size in zip(self.strata, fold, strict=True):
                held[groups] = generator.multivariate_hypergeometric(left[groups], size)
            left -= held
            yield held[self.of_row]


def cluster_codes(table: Table, options: FitOptions) -> np.ndarray:
    """From 0 up. A survey's units lie within their strata, and of two kinds of cluster the fewer are kept whole."""
    kinds = (as_categories(table.columns[name]).codes.astype(np.intp) for name in options.clusters)
    codes = min((np.unique(each, return_inverse=True)[1] for each in kinds), key=np.max)
    if options.strata is None:
        return codes
    strata = as_categories(table.columns[options.strata]).codes.astype(np.intp)
    return np.unique(strata * (codes.max() + 1) + codes, return_inverse=True)[1]
