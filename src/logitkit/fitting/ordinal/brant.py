"""Brant's (1990) test: fit "above threshold j" as a binary outcome for each j, and compare those fits' slopes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from logitkit.fitting.softmax.information import outer_scores
from logitkit.fitting.softmax.maximum import maximise_plain
from logitkit.inference.estimates import SINGULAR, Test, square_root, triangular, wald
from logitkit.inference.rank import in_basis
from logitkit.inference.separation import most_moved
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.information import ClusterSums, Scores
from logitkit.inference.variance.totals import Members, Totals, cluster_sums
from logitkit.matrices.source import Block, bordered_gram, logits
from logitkit.responses.binary import Binary
from logitkit.solvers.columns import Columns
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Objective
from logitkit.solvers.solution import Stopping


class Brant(NamedTuple):
    tests: list[Test]  # NaN for columns that have no finite estimate at some threshold.
    troubled: np.ndarray  # The thresholds at which any has none.


def brant(columns: Columns, n_thresholds: int, variance: Variance, groups: Sequence[np.ndarray]) -> Brant:
    """A test for each group of free columns."""
    columns, axes = in_basis(columns)
    splits = _Splits(columns, n_thresholds)
    found, model = variance(splits), splits.inverse.diagonal()
    covariance, few = found.matrix, found.leverages and found.leverages.satterthwaite(np.eye(len(model)))
    root = (
        None
        if covariance is None
        else square_root(covariance, model * np.max(covariance.diagonal() / (model + ~splits.kept.ravel())))
    )
    differences = np.diff(np.eye(n_thresholds), axis=0)

    def test(group: np.ndarray) -> Test:
        weights, lower = np.kron(differences, axes[group]), None
        if root is not None and not weights[:, splits.infinite.ravel()].any():
            lower = triangular(weights @ root)
            lower = lower if (lower.diagonal() ** 2 > SINGULAR**2 * np.sum(lower**2, axis=1)).all() else None
        df, scale = few.jointly(weights, model) if few and lower is not None and len(lower) else (found.df, 1.0)
        return wald(weights @ splits.thetas.ravel() * np.sqrt(scale), lower, residual_df=df)

    return Brant(list(map(test, groups)), np.flatnonzero(splits.infinite.any(axis=1)))


class _Splits:
    """The binary fits, as one set of `EstimatingEquations`. Arrays are thresholds by columns."""

    def __init__(self, columns: Columns, count: int) -> None:
        self.source, free = columns.source, columns.free
        splits = (self.source.map(partial(_above, cut)) for cut in range(count))
        fits = [
            maximise_plain(Objective(rows, columns.penalty, free, Binary()), Stopping(), None, 0) for rows in splits
        ]
        self.thetas, self.kept = np.concatenate([fit.theta for fit in fits]), np.tile(free, (count, 1))
        self.infinite = np.zeros(self.kept.shape, bool)
        meat, breads = self.source.sum(partial(_expected_meat, self.thetas)), []
        for cut, (fit, kept) in enumerate(zip(fits, self.kept, strict=True)):
            hessian, bread = meat[cut, :, cut], np.zeros((len(free), len(free)))
            if fit.information is None:
                self.infinite[cut], kept[:] = free, False
            elif fit.separation is not None and fit.separation.flat is not None:
                self.infinite[cut] = fit.separation.signs[0] != ""
                kept[free] = ~most_moved(fit.separation.flat[:, 0, free], hessian.diagonal()[free])
            bread[np.ix_(kept, kept)] = Cholesky(hessian[np.ix_(kept, kept)]).solve(np.eye(kept.sum()))
            breads.append(bread)
        self._bread, self.n_parameters = block_diag(*breads), int(self.kept.sum())
        self.inverse = self.sandwich(meat.reshape(self._bread.shape))

    def scores(self, left_out: bool = False) -> Scores:
        return _SplitScores(self.thetas)

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return self._bread @ meat @ self._bread

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if self.kept.size > most_coordinates:
            return None
        return cluster_sums(self.source, partial(_SplitScores(self.thetas).by_cluster, self.kept))


@dataclass(frozen=True, eq=False)
class _SplitScores(Scores):
    thetas: np.ndarray

    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        return outer_scores(block.X, self._residuals(block, logits(block.X, self.thetas, block.outcome)), None)

    def by_cluster(self, kept: np.ndarray, block: Block) -> tuple[Totals, Totals]:
        """Each fit has its own leverages, so the information has a block for each."""
        z, weights = logits(block.X, self.thetas, block.outcome), block.outcome.weights()
        members, variances = Members(block.clusters, weights), list(expit(z) * expit(-z) * weights)
        sums, grams = members.products(block.X, None, self._residuals(block, z), variances)
        information = np.einsum("gaij,ab,ai,aj->gaibj", grams, np.eye(len(z)), kept, kept)
        scores = (sums * kept).reshape(len(members), kept.size)
        return Totals(members.clusters, scores), Totals(members.clusters, information.reshape(*scores.shape, kept.size))

    def _residuals(self, block: Block, z: np.ndarray) -> np.ndarray:
        return (expit(z) - (block.outcome.y > np.arange(len(z))[:, None])) * block.outcome.weights()


def _above(cut: int, block: Block) -> Block:
    return block._replace(outcome=block.outcome._replace(y=(block.outcome.y > cut).astype(float)))


def _expected_meat(thetas: np.ndarray, block: Block) -> np.ndarray:
    """For j ≤ k, "above j" and "above k" have the covariance (1 − pⱼ)·pₖ."""
    z, meat = logits(block.X, thetas, block.outcome), np.empty(thetas.shape * 2)
    for j, k in combinations_with_replacement(range(len(z)), 2):
        meat[j, :, k] = meat[k, :, j] = bordered_gram(block.X, block.outcome.weights() * expit(-z[j]) * expit(z[k]))
    return meat
