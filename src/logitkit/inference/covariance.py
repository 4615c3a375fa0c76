"""Sandwich covariances H⁻¹·(Σ score·scoreᵀ)·H⁻¹, as in Zeileis (2006) and R's sandwich and survey packages."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy import sparse

from logitkit.inference.information import Information
from logitkit.likelihoods.likelihood import Likelihood
from logitkit.matrices.forms import Form
from logitkit.matrices.matrix import logits
from logitkit.objective.hessian import gram_in_basis
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block

TILE = 2**18  # Scores written out at a time.
FULL_LEVERAGE = 1e-9  # A row this near a leverage of 1 is fitted exactly, and its HC3 score is 0/0.


class Rule(NamedTuple):
    kind: str  # "HC0", "HC1", "HC3", "cluster" or "sampling".
    weights_repeat: bool  # A weight counts copies of its row, each with a score of its own.
    n_observations: float


class Sandwich(NamedTuple):
    covariance: np.ndarray | None  # Over the coordinates of the information that move.
    why_not: str | None = None
    n_clusters: int | None = None


def sandwich(information: Information, theta: np.ndarray, rule: Rule) -> Sandwich:
    """One pass."""
    objective, n = information.objective, rule.n_observations
    leverage = None
    if rule.kind == "HC3":
        leverage = np.zeros(2 * [information.kept.size])
        leverage[np.ix_(information.kept.ravel(), information.kept.ravel())] = information.inverse
    scores = _Scores(objective.likelihood, theta, objective.basis, rule.weights_repeat, leverage)
    n_clusters = None
    if rule.kind == "cluster":
        sums = objective.source.sum(scores.by_cluster).sums
        n_clusters = len(sums)
        meat, units, spent = sums.T @ sums, float(n_clusters), 1
    else:
        meat, n_exact = objective.source.sum(scores.outer_products)
        if n_exact:
            return Sandwich(
                None,
                f'HC3 errors are not defined, because the model fits {n_exact:,} of the rows exactly. Use cov="HC1".',
            )
        n_coefficients = max(objective.shape[0] - 1, 1) * int(objective.free.sum())
        units, spent = n, {"HC1": n_coefficients, "sampling": 1}.get(rule.kind, 0)
    if units <= spent:
        what = "clusters" if rule.kind == "cluster" else "observations"
        return Sandwich(None, f"These sandwich errors need more {what} than {spent:,}, and the data has {units:g}.")
    bread = information.inverse
    return Sandwich(bread @ information.restrict(meat) @ bread * (units / (units - spent)), None, n_clusters)


@dataclass(frozen=True)
class _ClusterSums:
    clusters: np.ndarray  # Sorted.
    sums: np.ndarray

    def __add__(self, other: _ClusterSums) -> _ClusterSums:
        clusters = np.union1d(self.clusters, other.clusters)
        sums = np.zeros((len(clusters), self.sums.shape[1]))
        for part in (self, other):
            sums[np.searchsorted(clusters, part.clusters)] += part.sums
        return _ClusterSums(clusters, sums)


@dataclass(frozen=True, eq=False)
class _Scores:
    """A row's score is its residuals ⊗ its columns, laid out as a row of the Hessian."""

    likelihood: Likelihood
    theta: np.ndarray
    basis: np.ndarray | None
    weights_repeat: bool
    inverse: np.ndarray | None  # Of the Hessian, if scores are to be corrected for leverage.

    def outer_products(self, block: Block) -> tuple[np.ndarray, int]:
        """With the count of rows whose leverage is 1."""
        z, copies, n_exact = logits(block.X, self.theta, block.outcome), self._copies(block), 0
        residual = self.likelihood.residuals(z, block.outcome)[1] / np.sqrt(copies)
        if self.inverse is not None:
            residual, n_exact = self._left_out(block, z, residual, copies, self.inverse)
        if len(residual) == 1:
            return gram_in_basis(block.X, residual[0] ** 2, self.basis), n_exact
        return reduce(iadd, (scores.T @ scores for _, scores in self._written_out(block, residual))), n_exact

    def by_cluster(self, block: Block) -> _ClusterSums:
        assert block.clusters is not None
        residual = self.likelihood.residuals(logits(block.X, self.theta, block.outcome), block.outcome)[1]
        clusters, own = np.unique(block.clusters, return_inverse=True)
        sums = np.zeros((len(clusters), len(residual) * (self.theta if self.basis is None else self.basis).shape[1]))
        for rows, scores in self._written_out(block, residual):
            met, member = np.unique(own[rows], return_inverse=True)
            sums[met] += sparse.csr_array((np.ones(len(member)), (member, np.arange(len(member))))) @ scores
        weighted = np.bincount(own, block.outcome.weights()) > 0
        return _ClusterSums(clusters[weighted], sums[weighted])

    def _copies(self, block: Block) -> np.ndarray:
        """How many observations each row stands for, and 1 where it has no weight."""
        weight, trials = block.outcome.weights(), block.outcome.trials
        if not self.weights_repeat:
            return np.ones(len(weight))
        return np.where(weight > 0, weight / np.maximum(trials, 1) if trials.size else weight, 1.0)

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

    def _written_out(self, block: Block, residual: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in tiles(residual.shape[1], self.theta.size, TILE):
            columns = np.insert(block.X.rows(rows).to_array(), 0, 1.0, axis=1)
            columns = columns if self.basis is None else columns @ self.basis
            yield rows, (residual[:, rows].T[:, :, None] * columns[:, None]).reshape(len(columns), -1)
