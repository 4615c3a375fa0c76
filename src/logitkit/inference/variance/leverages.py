"""Bell and McCaffrey's (2002) CR2, in the form of Pustejovsky and Tipton (2018), with no matrix of a cluster's rows.

In coordinates where the information is I, a cluster has the share H of it. The fit shrinks the cluster's score s,
and A·s with A = (I − H)^(−1/2) has the variance that s would have at the true parameters. Under the model, two
clusters' corrected scores have the covariance −(A·H)·(A·H)′, from which the degrees of freedom follow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.inference.variance.information import ClusterSums
from logitkit.inference.variance.small_sample import MOST_WITH_MOMENTS, SandwichMoments, Satterthwaite, satterthwaite_df
from logitkit.runtime.blocks import tiles
from logitkit.runtime.threads import in_order
from logitkit.solvers.curvature.cholesky import Cholesky

FITTED_EXACTLY = 1e-6  # A leverage this near 1 leaves no residual, and A is then a pseudo-inverse.
SMALL_LEVERAGE = 0.25  # Below this norm of H, a few terms of A's power series cost less than its eigenvectors.
SCORE_ERROR = 1e-15  # Where that series is cut, for the scores,
COUPLING_ERROR = 1e-6  # and for A·H, which gives only a correction to the degrees of freedom.
IN_CACHE = 2**16  # Entries of the clusters' matrices that are worked on at a time.
FEWEST_DIRECTIONS = 32  # At a time, since each run of them reads every cluster's matrices.
MOST_COUPLINGS = 2048  # For a cluster, over all coordinates by the working ones. The moments need their square.


@dataclass(frozen=True, eq=False)
class Leverages:
    """Stacks have a matrix for each cluster."""

    axes: np.ndarray  # Working coordinates by whitened ones.
    scores: np.ndarray  # A·s
    shares: np.ndarray  # H, without the directions in which it is 1.
    couplings: np.ndarray  # A·H

    @classmethod
    def of(cls, sums: ClusterSums, n_working: int, penalty: np.ndarray) -> Leverages:
        """It overwrites the information in `sums`. Any `penalty` adds to the diagonal of their total."""
        factor = Cholesky(sums.information.sum(axis=0) + np.diag(penalty))
        whiten = solve_triangular(factor.lower, np.diag(factor.scale), lower=True)
        scores, shares, couplings = sums.scores @ whiten.T, sums.information, np.empty(sums.information.shape)

        def correct(clusters: slice) -> None:
            own = whiten @ shares[clusters] @ whiten.T
            norms = np.sqrt(np.einsum("gij,gij->g", own, own))
            for chosen, method in (norms < SMALL_LEVERAGE, _by_series), (norms >= SMALL_LEVERAGE, _by_eigenvectors):
                if len(at := clusters.start + np.flatnonzero(chosen)):
                    scores[at], shares[at], couplings[at] = method(scores[at], own[chosen])

        list(in_order(correct, tiles(len(scores), whiten.size, IN_CACHE, 1)))
        if penalty.any():  # The variance of its bias is estimated from all the clusters alike.
            shares += whiten * (penalty / len(shares)) @ whiten.T
        return cls(whiten.T[:n_working], scores, shares, couplings)

    def covariance(self) -> np.ndarray:
        """Over the working coordinates."""
        influences = self.scores @ self.axes.T
        return influences.T @ influences

    def satterthwaite(self, parameters: np.ndarray) -> Satterthwaite:
        """`parameters` has a row for each: its derivatives by the working coordinates."""
        whitened = parameters @ self.axes
        with np.errstate(invalid="ignore"):
            scaled = whitened / np.abs(whitened).max(axis=1, keepdims=True, initial=0)  # Squares could overflow.
        estimated = np.flatnonzero(np.isfinite(scaled).all(axis=1))
        directions = scaled[estimated] / np.linalg.norm(scaled[estimated], axis=1, keepdims=True)
        df = np.full(len(parameters), np.nan)
        runs = tiles(len(estimated), self.scores.size, IN_CACHE, FEWEST_DIRECTIONS)
        for run, found in zip(runs, in_order(lambda run: self._df(directions[run]), runs), strict=True):
            df[estimated[run]] = found
        narrow = len(self.axes) <= MOST_WITH_MOMENTS and self.axes.size <= MOST_COUPLINGS
        return Satterthwaite(df, partial(self._moments, whitened) if narrow else None)

    def _df(self, directions: np.ndarray) -> np.ndarray:
        (count, width), by_direction = self.scores.shape, (len(directions), *self.scores.shape)
        coupled = (directions @ self.couplings.reshape(-1, width).T).reshape(by_direction)
        shared = (directions @ self.shares.reshape(-1, width).T).reshape(by_direction)
        own, with_itself = np.einsum("dgi,di->dg", shared, directions), np.einsum("dgi,dgi->dg", coupled, coupled)
        # Either product has the same sum of squares, and the smaller is cheaper.
        products = (each @ each.T if count < width else each.T @ each for each in coupled)
        between = np.array([np.vdot(each, each) for each in products]) - np.sum(with_itself**2, axis=1)
        return satterthwaite_df(own.sum(axis=1), 2 * (np.sum(own**2, axis=1) + between))

    def _moments(self, whitened: np.ndarray) -> SandwichMoments:
        """By Isserlis's theorem: Cov(Vᵢⱼ, Vₖₗ) sums Cᵢₖ·Cⱼₗ + Cᵢₗ·Cⱼₖ over the covariances C of all pairs of scores."""
        count, size = len(self.scores), len(self.axes)
        basis = np.linalg.qr(self.axes.T)[0]
        coupled, own = self.couplings @ basis, basis.T @ self.shares @ basis

        def paired(stack: np.ndarray) -> np.ndarray:
            """Σ over the clusters of entry (a, i) times entry (b, j), with a row for each (a, b)."""
            flat, n_rows = stack.reshape(count, -1), stack.shape[1]
            return (flat.T @ flat).reshape(n_rows, size, n_rows, size).transpose(0, 2, 1, 3).reshape(n_rows**2, -1)

        across = paired(coupled)
        sums = across.T @ across + paired(own) - paired(coupled.transpose(0, 2, 1) @ coupled)
        sums, (i, j) = sums.reshape(4 * [size]), np.tril_indices(size)
        covariance = sums[i, j][:, i, j] + sums[i, j][:, j, i]
        return SandwichMoments(whitened @ basis, _symmetric(own.sum(axis=0)), _symmetric(covariance))


def _by_series(scores: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    norm = max(math.sqrt(np.einsum("gij,gij->g", shares, shares).max()), SCORE_ERROR)

    def times_root(right: np.ndarray, error: float) -> np.ndarray:
        """(I − H)^(−1/2) = I + (1/2)·H·(I + (3/4)·H·(I + …))"""
        found = right
        for term in range(int(math.log(error) / math.log(norm)), 0, -1):
            found = shares @ found
            found *= 1 - 1 / (2 * term)
            found += right
        return found

    return times_root(scores[..., None], SCORE_ERROR)[..., 0], shares, times_root(shares, COUPLING_ERROR)


def _by_eigenvectors(scores: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    leverages, vectors = np.linalg.eigh(shares)
    seen = 1 - leverages > FITTED_EXACTLY
    roots = seen / np.sqrt(np.where(seen, 1 - leverages, 1))

    def with_values(values: np.ndarray) -> np.ndarray:
        return vectors * values[:, None] @ vectors.transpose(0, 2, 1)

    corrected = np.einsum("gij,gj->gi", vectors, roots * np.einsum("gij,gi->gj", vectors, scores))
    return corrected, with_values(leverages * seen), with_values(leverages * roots)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    """Exactly so, because the model file stores one triangle."""
    return (matrix + matrix.T) / 2
