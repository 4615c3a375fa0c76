"""Each row's score, for sandwich covariances."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import iadd

import numpy as np

from logitkit.likelihoods.likelihood import Likelihood
from logitkit.matrices.forms import Form
from logitkit.matrices.matrix import Matrix, logits
from logitkit.objective.hessian import gram_in_basis
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block
from logitkit.variance.information import TILE
from logitkit.variance.totals import Members, Totals

FULL_LEVERAGE = 1e-9  # A row this near a leverage of 1 is fitted exactly, and its HC3 score is 0/0.


@dataclass(frozen=True, eq=False)
class SoftmaxScores:
    """A row's score is its residuals ⊗ its columns, laid out as a row of the Hessian."""

    likelihood: Likelihood
    theta: np.ndarray
    basis: np.ndarray | None
    inverse: np.ndarray | None  # Of the Hessian, if scores are to be corrected for leverage.

    def outer_products(self, block: Block, copies: np.ndarray) -> tuple[np.ndarray, int]:
        z, n_exact = logits(block.X, self.theta, block.outcome), 0
        residual = self.likelihood.residuals(z, block.outcome)[1] / np.sqrt(copies)
        if self.inverse is not None:
            residual, n_exact = self._left_out(block, z, residual, copies, self.inverse)
        if len(residual) == 1:
            return gram_in_basis(block.X, residual[0] ** 2, self.basis), n_exact
        return reduce(iadd, (scores.T @ scores for _, scores in outer_scores(block.X, residual, self.basis))), n_exact

    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        z = logits(block.X, self.theta, block.outcome)
        return outer_scores(block.X, self.likelihood.residuals(z, block.outcome)[1], self.basis)

    def by_cluster(self, kept: np.ndarray, block: Block) -> tuple[Totals, Totals]:
        """Each cluster's score and information, over the coordinates that are `kept`: logits by columns."""
        z, members = logits(block.X, self.theta, block.outcome), Members(block.clusters, block.outcome.weights())
        moving, curvature = np.flatnonzero(kept.any(axis=1)), self.likelihood.curvature(z, block.outcome)
        residuals, kept = self.likelihood.residuals(z, block.outcome)[1][moving], kept[moving]
        pairs = list(combinations_with_replacement(range(len(moving)), 2))
        sizes = [np.abs(curvature.entry(moving[a], moving[b])) for a, b in pairs]
        sums, grams = members.products(block.X, self.basis, residuals, sizes)
        if kept.all() and len(kept) == 1:
            return Totals(members.clusters, sums[:, 0]), Totals(members.clusters, grams[:, 0])
        ends = np.append(0, np.cumsum(kept.sum(axis=1)))
        information = np.empty((len(members), ends[-1], ends[-1]))
        for at, (a, b) in enumerate(pairs):
            own, other = slice(ends[a], ends[a + 1]), slice(ends[b], ends[b + 1])
            part = grams[:, at, kept[a]][:, :, kept[b]] * (1 if a == b else -1)  # Logits compete.
            information[:, own, other], information[:, other, own] = part, part.transpose(0, 2, 1)
        return Totals(members.clusters, sums[:, kept]), Totals(members.clusters, information)

    def _left_out(
        self, block: Block, z: np.ndarray, residual: np.ndarray, copies: np.ndarray, inverse: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """(I − hat)⁻¹·residual for each row: to first order, its residual had it been left out of the fit."""
        k, curvature = len(z), self.likelihood.curvature(z, block.outcome)
        blocks = inverse.reshape(k, len(inverse) // k, k, -1)
        spread, bend = np.empty((2, len(copies), k, k))
        for a, b in combinations_with_replacement(range(k), 2):
            form = Form((blocks[a, :, b] + blocks[b, :, a]) / 2, self.basis)
            spread[:, a, b] = spread[:, b, a] = form.by_row(block.X)
            bend[:, a, b] = bend[:, b, a] = curvature.entry(a, b) / copies
        rest = np.eye(k) - bend @ spread
        exact = np.linalg.det(rest) < FULL_LEVERAGE
        rest[exact] = np.eye(k)
        return np.linalg.solve(rest, residual.T[..., None])[..., 0].T, int(exact.sum())


def outer_scores(X: Matrix, residual: np.ndarray, basis: np.ndarray | None) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows at a time, and each one's residuals ⊗ its columns."""
    for rows in tiles(X.shape[0], len(residual) * (1 + X.shape[1]), TILE):
        columns = np.insert(X.rows(rows).to_array(), 0, 1.0, axis=1)
        columns = columns if basis is None else columns @ basis
        yield rows, (residual[:, rows].T[:, :, None] * columns[:, None]).reshape(len(columns), -1)
