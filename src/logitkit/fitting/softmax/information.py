"""The exact Hessian at the optimum: the Newton step and the covariance that it gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement
from operator import iadd

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.inference.rank import inverse_of, is_ill_conditioned
from logitkit.inference.separation import most_moved
from logitkit.inference.variance.information import TILE, ClusterSums
from logitkit.inference.variance.totals import Members, Totals, cluster_sums
from logitkit.matrices.forms import QuadraticForm
from logitkit.matrices.source import Block, Matrix, logits
from logitkit.responses.likelihood import Likelihood
from logitkit.runtime.blocks import tiles
from logitkit.solvers.columns import widened
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.hessian import gram_in_basis, penalised_hessian
from logitkit.solvers.objective import Objective

FULL_LEVERAGE = 1e-9  # A row this near a leverage of 1 is fitted exactly, and its HC3 score is 0/0.


class SoftmaxInformation:
    """The loss's Hessian with the baseline class held still, factored.

    Its coordinates are each logit's columns or, if the objective has one, its basis. `flat` holds thetas along
    which the loss no longer curves. As many coordinates are held still too, which leaves the inverse right for
    every combination of coefficients that those thetas do not change.
    """

    def __init__(
        self,
        objective: Objective,
        theta: np.ndarray,
        hessian: np.ndarray,
        baseline: int,
        flat: np.ndarray | None = None,
    ) -> None:
        self.objective, self.source, self.theta, k = objective, objective.source, theta, objective.shape[0]
        self._compared = np.arange(k) != baseline if objective.likelihood.symmetric else np.ones(k, bool)
        self._first = int(not objective.free[0])  # An absent intercept is not reported.
        self.n_parameters = int(self._compared.sum() * objective.free.sum())
        self.kept = np.ones((k, len(hessian) // k), bool)
        if objective.basis is None:
            self.kept &= objective.free
        if objective.penalty.l2.any():  # Then it serves for steps alone, and the penalty moves every class.
            hessian = penalised_hessian(objective, hessian)
        else:
            self.kept[~self._compared] = False
        if flat is not None:
            self.kept.flat[self._most_moved(flat, hessian)] = False
        self.hessian, self.factor = hessian, Cholesky(self.restrict(hessian))

    def restrict(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix laid out as the Hessian, over the coordinates that move."""
        return matrix if self.kept.all() else matrix[self.kept.ravel()][:, self.kept.ravel()]

    @cached_property
    def inverse(self) -> np.ndarray:
        """Over the coordinates that move."""
        return inverse_of(self.factor)

    @property
    def ill_conditioned(self) -> bool:
        return is_ill_conditioned(self.factor, self.inverse)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's, shaped as theta."""
        basis = self.objective.basis
        move = -self.factor.solve((gradient if basis is None else gradient @ basis)[self.kept])
        return self.objective.summing_to_zero(self.to_theta(move))

    def to_theta(self, move: np.ndarray) -> np.ndarray:
        """A change of theta, from one of the coordinates that are kept."""
        full = widened(move, self.kept.ravel()).reshape(self.kept.shape)
        return full if self.objective.basis is None else full @ self.objective.basis.T

    def scores(self, left_out: bool = False) -> SoftmaxScores:
        inverse = self._widened(self.inverse) if left_out else None
        return SoftmaxScores(self.objective.likelihood, self.theta, self.objective.basis, inverse)

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return self.inverse @ self.restrict(meat) @ self.inverse

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if self._compared.sum() * self.kept.shape[1] > most_coordinates:
            return None
        return cluster_sums(self.source, partial(self.scores().by_cluster, self.kept))

    def gradient_at(self, move: np.ndarray) -> Callable[[Block], np.ndarray]:
        likelihood, basis, theta = self.objective.likelihood, self.objective.basis, self.theta + self.to_theta(move)

        def gradient(block: Block) -> np.ndarray:
            found = np.asarray(block.X.sweep(likelihood, theta, block.outcome).gradient)
            return (found if basis is None else found @ basis)[self.kept]

        return gradient

    def reported(self, covariance: np.ndarray) -> np.ndarray:
        objective, (k, size) = self.objective, self.kept.shape
        full = self._widened(covariance).reshape(k, size, k, size)[self._compared][:, :, self._compared]
        for _ in range(2):
            rows = full.reshape(-1, size)
            rows = (
                objective.to_original(rows)
                if objective.basis is None
                else rows @ objective.to_original(objective.basis.T)
            )
            full = rows.reshape(*full.shape[:3], -1).transpose(2, 3, 0, 1)
        full = full[:, self._first :, :, self._first :]
        full = full.reshape(2 * [len(full) * full.shape[1]])
        return (full + full.T) / 2

    def reported_root(self, root: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
        objective, full = self.objective, np.zeros((*self.kept.shape, root.shape[1]))
        full[self.kept] = root
        full = full[self._compared] if objective.basis is None else objective.basis @ full[self._compared]
        full[:, 0] += (centre - objective.source.centre) @ full[:, 1:]
        return np.concatenate(full[:, self._first :])

    def diagonal(self) -> np.ndarray:
        objective, (k, size) = self.objective, self.kept.shape
        blocks = np.einsum("aiaj->aij", self.hessian.reshape(k, size, k, size))
        if objective.basis is None:
            centre = np.append(0, objective.source.centre)
            found = np.einsum("aii->ai", blocks) + centre * (2 * blocks[:, 0] + centre * blocks[:, :1, 0])
        else:
            axes = objective.to_original(objective.basis.T).T[objective.free]
            columns, found = solve_triangular(axes, np.eye(size)), np.zeros(objective.shape)
            found[:, objective.free] = np.sum(blocks @ columns * columns, axis=1)
        return found[self._compared, self._first :]

    def _widened(self, matrix: np.ndarray) -> np.ndarray:
        """The reverse of `restrict`, with 0 for the coordinates that are held still."""
        full = np.zeros(2 * [self.kept.size])
        full[np.ix_(self.kept.ravel(), self.kept.ravel())] = matrix
        return full

    def _most_moved(self, flat: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Coordinates, one for each flat theta, that no combination of those leaves all unchanged."""
        basis, free = self.objective.basis, self.objective.free
        if basis is not None:
            flat = solve_triangular(basis[free], flat[..., free].reshape(-1, basis.shape[1]).T).T
        moves = flat.reshape(-1, self.kept.size)[:, self.kept.ravel()]
        curvatures = hessian.diagonal()[self.kept.ravel()]
        return np.flatnonzero(self.kept)[most_moved(moves, curvatures)]


# Each row's score, for sandwich covariances.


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
            form = QuadraticForm((blocks[a, :, b] + blocks[b, :, a]) / 2, self.basis)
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
