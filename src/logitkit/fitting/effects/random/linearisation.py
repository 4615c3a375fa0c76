"""The linear mixed model that a fit is near, and the coordinates of unit curvature that it gives the search.

Its covariance is Σ = W⁻¹ + A·Aᵀ for the loadings A, and the coefficients' information is XᵀΣ⁻¹X. That measures what
estimating the coefficients takes from the variances, as the restricted likelihood does (Patterson and Thompson 1971).

The root of the effects' covariance is left unconstrained. The loss is even in each of its columns, so a variance of 0
is an ordinary stationary point: a minimum if the boundary is the answer, and a saddle if not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.linalg.lapack import dpotrf

from logitkit.fitting.effects.random.marginal import Marginal, MarginalLikelihood, each_column
from logitkit.fitting.effects.random.sparsity import BlockCholesky, Loadings
from logitkit.inference.rank import inverse_factor
from logitkit.matrices.source import bordered_gram
from logitkit.solvers.curvature.cholesky import Cholesky

AT_BOUNDARY = 1e-4  # A standard deviation this many standard errors from 0 changes the loss by about 1e-8 or less.
LEAST_RELIABILITY = 0.1  # Near 0 a deviation's curvature comes from the score, which the model leaves out.


class AtRoot(NamedTuple):
    """The working model at one root."""

    factor: BlockCholesky
    axes: np.ndarray  # Coefficients by coordinates of unit information: an upper triangle in the rows that move.
    effects: np.ndarray  # H⁻¹AᵀWX = AᵀΣ⁻¹X: unknowns by coefficients.


class WorkingModel:
    def __init__(self, likelihood: MarginalLikelihood, point: Marginal, moving: np.ndarray) -> None:
        self.likelihood, self.point, self.moving, self.w = likelihood, point, moving, point.variance
        X, weighted = likelihood.block.X, Loadings(likelihood.sparsity, likelihood.Z * self.w)
        self._gram = bordered_gram(X, self.w) + likelihood.hessian_without_rows(point.coef)
        self._across = np.zeros((likelihood.sparsity.n_unknowns, 1 + X.shape[1]), order="F")  # ZᵀWX
        for across, column in zip(self._across.T, chain([np.ones(len(self.w))], each_column(X)), strict=True):
            weighted.sums(column, across)

    def at(self, root: np.ndarray) -> AtRoot:
        likelihood = self.likelihood
        factor = likelihood.factor(self.point) if root is self.point.root else likelihood.loadings(root).factor(self.w)
        effects = (across := self._by_level(root.T, self._across)).copy("F")
        for column in effects.T:
            factor.solve(column)
        return AtRoot(factor, _unit_axes(self._gram - effects.T @ across, self.moving), effects)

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
        matrix, Z = self.likelihood.sparsity.matrix, self.likelihood.Z
        return (matrix(Z * self.w) @ matrix(Z).T).tocsr()

    def _by_level(self, matrix: np.ndarray, by_unknown: np.ndarray) -> np.ndarray:
        """Each level's terms, multiplied by its factor's block of the matrix."""
        out = np.empty_like(by_unknown)
        for columns, own, target in zip(self._columns, self.split(by_unknown), self.split(out), strict=True):
            np.einsum("ab,lbj->laj", matrix[columns, columns], own, out=target)
        return out


# Coordinates around a point, in which the loss curves by about 1 in every direction. They make the search the same
# for any units and any size of data.


class Correlated(NamedTuple):
    """Random columns whose effects may be correlated."""

    columns: slice
    group: int  # The place of their factor.


class Chart(NamedTuple):
    coef: np.ndarray
    root: np.ndarray
    coef_axes: np.ndarray  # Coefficients by the first coordinates: an upper triangle in the rows that move.
    root_axes: np.ndarray  # The other coordinates by random columns by random columns.
    inner: np.ndarray  # A mask of the coordinates that do not lead away from a boundary.

    def parameters(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_coef, of_root = theta[: self.coef_axes.shape[1]], theta[self.coef_axes.shape[1] :]
        return self.coef + self.coef_axes @ of_coef, self.root + np.einsum("k,kab->ab", of_root, self.root_axes)

    def gradient(self, point: Marginal) -> np.ndarray:
        return np.concatenate([point.by_coef @ self.coef_axes, np.einsum("kab,ab->k", self.root_axes, point.by_root)])

    def hessian(self, exact: np.ndarray) -> np.ndarray:
        axes = block_diag(self.coef_axes, self.root_axes.reshape(len(self.root_axes), -1).T)
        return axes.T @ exact @ axes


def coef_axes_at(
    likelihood: MarginalLikelihood, point: Marginal, moving: np.ndarray, hessian: np.ndarray | None
) -> np.ndarray:
    """From the point's `laplace_hessian`, if it has one that curves up."""
    if hessian is not None and not dpotrf((own := hessian[:-1, :-1])[np.ix_(moving, moving)])[1]:
        return _unit_axes(own, moving)
    return WorkingModel(likelihood, point, moving).at(point.root).axes


def _unit_axes(information: np.ndarray, moving: np.ndarray) -> np.ndarray:
    axes = np.zeros((len(moving), moving.sum()))
    axes[moving] = inverse_factor(Cholesky(information[np.ix_(moving, moving)])).T
    return axes


def chart_at(
    likelihood: MarginalLikelihood, point: Marginal, coef_axes: np.ndarray, blocks: Sequence[Correlated], snap: bool
) -> Chart:
    """With `snap`, a deviation that is all but 0 becomes exactly so."""
    root, axes, inner = point.root.copy(), [], [True] * coef_axes.shape[1]
    for own, g in blocks:
        codes = likelihood.groups[g].codes
        left, deviations, right = np.linalg.svd(root[own, own])
        # Each group's information on each principal component, and the share of it that is left for the deviation.
        seen = [np.bincount(codes, point.variance * z**2) for z in left.T @ likelihood.Z[own]]
        curvatures = np.array([np.sum(w / (1 + sd**2 * w)) for w, sd in zip(seen, deviations, strict=True)])
        if snap and (vanished := deviations * np.sqrt(curvatures) < AT_BOUNDARY).any():
            deviations[vanished] = 0
            root[own, own] = left * deviations @ right
        for j, k, length in _lengths(seen, deviations, curvatures):
            axes.append(np.zeros(root.shape))
            axes[-1][own, own] = length * np.outer(left[:, j], right[k])
            inner.append(deviations[k] > 0)
    return Chart(point.coef, root, coef_axes, np.array(axes), np.array(inner))


def on_principal_axes(root: np.ndarray, blocks: Sequence[Correlated]) -> np.ndarray:
    """A root of the same covariance whose columns are its principal components. The small ones need few points."""
    turned = root.copy()
    for own, _ in blocks:
        left, deviations, _ = np.linalg.svd(root[own, own])
        turned[own, own] = left * deviations
    return turned


def _lengths(
    seen: list[np.ndarray], deviations: np.ndarray, curvatures: np.ndarray
) -> Iterator[tuple[int, int, float]]:
    """For the lower triangle of a root, on its principal components: about each entry's standard error."""
    for k, (w, sd) in enumerate(zip(seen, deviations, strict=True)):
        reliability = max(np.sum(sd**2 * w**2 / (1 + sd**2 * w) ** 2) / curvatures[k], LEAST_RELIABILITY)
        for j in range(k, len(seen)):
            yield j, k, 1 / np.sqrt((1 + (j == k)) * reliability * curvatures[j])
