"""The linear mixed model that a fit is near: that of the logits, with each row's variance held at its mode.

Its covariance is Σ = W⁻¹ + A·Aᵀ for the loadings A, and the coefficients' information is XᵀΣ⁻¹X. That measures what
estimating the coefficients takes from the variances, as the restricted likelihood does (Patterson and Thompson 1971).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from logitkit.fitting.effects.random.marginal import Marginal, MarginalLikelihood
from logitkit.fitting.effects.random.sparsity import Factor
from logitkit.inference.rank import inverse_factor
from logitkit.matrices.matrix import bordered_gram
from logitkit.runtime.blocks import tiles
from logitkit.solvers.curvature.cholesky import Cholesky

TILE = 2**22


class Solved(NamedTuple):
    """The working model at one root."""

    factor: Factor
    axes: np.ndarray  # Coefficients by coordinates of unit information: an upper triangle in the rows that move.
    effects: np.ndarray  # H⁻¹AᵀWX = AᵀΣ⁻¹X: unknowns by coefficients.


class WorkingModel:
    def __init__(self, likelihood: MarginalLikelihood, point: Marginal, moving: np.ndarray) -> None:
        self.likelihood, self.point, self.moving, self.w = likelihood, point, moving, point.modes.rows.variance
        X, self._weighted = likelihood.block.X, likelihood.sparsity.matrix(likelihood.Z * self.w)
        self._gram = bordered_gram(X, self.w) + likelihood.gaps.hessian(point.coef)
        self._across = np.zeros((self._weighted.shape[0], 1 + X.shape[1]))  # ZᵀWX
        self._across[:, 0] = self._weighted @ np.ones(len(self.w))
        for rows in (cuts := tiles(*X.shape, TILE)):
            own = self._weighted if len(cuts) == 1 else self._weighted[:, rows]
            self._across[:, 1:] += own @ X.rows(rows).to_array()

    def at(self, root: np.ndarray) -> Solved:
        known = root is self.point.root
        factor = self.point.modes.factor if known else self.likelihood.loadings(root).factor(self.w)
        across = self._by_level(root.T, self._across)
        effects = np.array([factor.solve(column) for column in across.T]).T
        information = (self._gram - effects.T @ across)[np.ix_(self.moving, self.moving)]
        axes = np.zeros((len(self.moving), self.moving.sum()))
        axes[self.moving] = inverse_factor(Cholesky(information)).T
        return Solved(factor, axes, effects)

    def restriction(self, root: np.ndarray) -> tuple[float, np.ndarray]:
        """½ log det XᵀΣ⁻¹X, which the restricted likelihood adds to the loss, and its slope by the root."""
        _, axes, effects = self.at(root)
        seen = (self._across - self._random_gram @ self._by_level(root, effects)) @ axes  # ZᵀΣ⁻¹X
        slope = np.zeros(root.shape)
        for columns, of_z, of_a in zip(self._columns, self.split(seen), self.split(effects @ axes), strict=True):
            slope[columns, columns] = -np.tensordot(of_z, of_a, ((0, 2), (0, 2)))
        return -float(np.log(axes[self.moving].diagonal()).sum()), slope

    def split(self, by_unknown: np.ndarray) -> Sequence[np.ndarray]:
        """For each factor, a view of levels by terms by the array's columns."""
        each = zip(self.likelihood.groups, self.likelihood.sparsity.of_group, strict=True)
        return [by_unknown[own].reshape(group.n_levels, len(group.terms), -1) for group, own in each]

    @property
    def _columns(self) -> Sequence[slice]:
        return self.likelihood.sparsity.columns_of_group

    @cached_property
    def _random_gram(self) -> sparse.csr_array:
        return (self._weighted @ self.likelihood.sparsity.matrix(self.likelihood.Z).T).tocsr()

    def _by_level(self, matrix: np.ndarray, by_unknown: np.ndarray) -> np.ndarray:
        """Each level's terms, multiplied by its factor's block of the matrix."""
        out = np.empty(by_unknown.shape)
        for columns, own, target in zip(self._columns, self.split(by_unknown), self.split(out), strict=True):
            target[:] = np.tensordot(matrix[columns, columns], own, (1, 1)).transpose(1, 0, 2)
        return out
