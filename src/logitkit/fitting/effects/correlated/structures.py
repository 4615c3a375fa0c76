"""The working correlations: each one's estimate from the residuals, and its inverse.

The estimates are by least squares on the products of all pairs of residuals in a cluster (Prentice 1988), as in
R's geepack. Residuals are Pearson's, scaled to a mean square of 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from logitkit.fitting.effects.correlated.visits import Visits
from logitkit.runtime.compiling import helper, kernel

SINGULAR = 1e-6  # A visit with less of its variance left, given the others, is determined by them.
# A negative exchangeable correlation raises a cluster's weight without limit as the matrix nears a singular one.
MOST_WEIGHT_GAIN = 20
TRIED = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.95])  # Correlations of neighbouring visits, for AR(1)'s start.
FIRST_STRIDE = 0.01  # Of the search for an AR(1) correlation, on the scale of its inverse hyperbolic tangent.
FURTHEST = 12.0  # On that scale. The correlation is then within 1e-10 of 1.


class ImpossibleCorrelationError(ArithmeticError):
    """The estimates do not make a positive definite matrix for some cluster."""


class Residuals(NamedTuple):
    """For each of the visits, the mean over its copies."""

    values: np.ndarray
    squares: np.ndarray


class Structure(Protocol):
    """A working correlation."""

    @property
    def values(self) -> np.ndarray:
        """As `WorkingCorrelation.values`."""

    def estimated(self, visits: Visits, residuals: Residuals) -> Structure:
        """Another of its kind. Its own values serve at most as a start."""

    def solve(self, visits: Visits, columns: np.ndarray) -> np.ndarray:
        """R⁻¹·columns within each cluster, added up over each row's copies. `columns` has a row for each visit."""


@dataclass(frozen=True)
class Exchangeable:
    """Any two observations of a cluster have the same correlation."""

    correlation: float = 0.0

    @property
    def values(self) -> np.ndarray:
        return np.full((1, 1), self.correlation)

    def estimated(self, visits: Visits, residuals: Residuals) -> Exchangeable:
        firsts, sizes = visits.starts[:-1], visits.sizes
        sums, weights = np.add.reduceat(visits.copies * residuals.values, firsts), visits.weights[firsts]
        products = weights @ sums**2 - (visits.weights * visits.copies) @ residuals.squares
        n_pairs = weights @ (sizes * (sizes - 1))
        correlation = float(products / n_pairs) if n_pairs > 0 else 0.0
        if correlation > 1 - SINGULAR or 1 + (sizes.max() - 1) * correlation < 1 / MOST_WEIGHT_GAIN:
            raise ImpossibleCorrelationError(correlation)
        return Exchangeable(correlation)

    def solve(self, visits: Visits, columns: np.ndarray) -> np.ndarray:
        solved = np.empty(columns.shape)
        _solve_exchangeable(self.correlation, visits.starts, visits.copies, columns, np.empty(columns.shape[1]), solved)
        return solved


class Independent(Exchangeable):
    """Its correlation stays 0."""

    def estimated(self, visits: Visits, residuals: Residuals) -> Independent:
        return self


@kernel
def _solve_exchangeable(
    rho: float, starts: np.ndarray, copies: np.ndarray, columns: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """out (n, k) = `Structure.solve` of columns (n, k). sums (k,) is room to work in.

    For m observations, R⁻¹ = (I − 11ᵀ·ρ/(1 + (m − 1)·ρ)) / (1 − ρ).
    """
    width = columns.shape[1]
    for cluster in range(starts.size - 1):
        size = 0.0
        for j in range(width):
            sums[j] = 0.0
        for i in range(starts[cluster], starts[cluster + 1]):
            size += copies[i]
            for j in range(width):
                sums[j] += copies[i] * columns[i, j]
        shared = rho / (1 + (size - 1) * rho)
        for i in range(starts[cluster], starts[cluster + 1]):
            factor = copies[i] / (1 - rho)
            for j in range(width):
                out[i, j] = factor * (columns[i, j] - shared * sums[j])


@dataclass(frozen=True)
class Autoregressive:
    """Visits that are d steps apart have the correlation ρᵈ."""

    correlation: float = math.nan

    @property
    def values(self) -> np.ndarray:
        return np.full((1, 1), self.correlation)

    def estimated(self, visits: Visits, residuals: Residuals) -> Autoregressive:
        gaps, gap_of = visits.gaps

        @cache
        def misfit(angle: float) -> tuple[float, float]:
            return _lagged_misfit(_decays(math.tanh(angle), gaps), gap_of, visits.weights, residuals.values)

        if math.isnan(self.correlation):  # The misfit may have a minimum of each sign.
            usual_gap = gaps[gap_of].sum() / max(np.count_nonzero(gap_of), 1)
            tried = np.arctanh(TRIED ** (1 / max(usual_gap, 1)))
            start = min([*tried.tolist(), *(-tried).tolist()], key=lambda angle: misfit(angle)[0])
        else:
            start = math.atanh(self.correlation)
        return Autoregressive(math.tanh(_nearest_minimum(lambda angle: misfit(angle)[1], start)))

    def solve(self, visits: Visits, columns: np.ndarray) -> np.ndarray:
        (gaps, gap_of), solved = visits.gaps, columns.copy()
        _solve_autoregressive(_decays(self.correlation, gaps), gap_of, columns, solved)
        return solved


def _nearest_minimum(slope: Callable[[float], float], start: float) -> float:
    """Walk downhill in growing strides until the slope turns, and find where it does."""
    from scipy.optimize import brentq  # Slow to import.

    here, stride = start, -math.copysign(FIRST_STRIDE, slope(start))
    while slope(here) * stride < 0:
        if abs(here) > FURTHEST:
            raise ImpossibleCorrelationError(math.tanh(here))
        start, here, stride = here, here + stride, 2 * stride
    return here if slope(here) == 0 else brentq(slope, start, here, disp=False)


def _decays(rho: float, gaps: np.ndarray) -> np.ndarray:
    """ρᵈ for each gap d, and its derivative by ρ. Both are 0 for a gap of 0, which begins a cluster."""
    lower = rho ** np.maximum(gaps - 1, 0) * (gaps > 0)
    return np.array([lower * rho, lower * gaps])


@kernel
def _lagged_misfit(
    decays: np.ndarray, gap_of: np.ndarray, weights: np.ndarray, residuals: np.ndarray
) -> tuple[float, float]:
    """Σ weight·(ρ²ᵈ − 2·ρᵈ·rᵢ·rⱼ) over the pairs of each cluster, and its derivative by ρ. gap_of (n,) indexes decays.

    Each visit's sums over the earlier ones follow from those of the visit before, so no pair is visited.
    """
    misfit, slope = 0.0, 0.0
    faded, faded_slope, squares, squares_slope = 0.0, 0.0, 0.0, 0.0  # Σ ρᵈ·rⱼ and Σ ρ²ᵈ, with their derivatives.
    for i in range(1, residuals.size):
        decay, decay_slope = decays[0, gap_of[i]], decays[1, gap_of[i]]
        faded, squares = faded + residuals[i - 1], squares + 1
        faded, faded_slope = decay * faded, decay * faded_slope + decay_slope * faded
        squares, squares_slope = decay**2 * squares, decay**2 * squares_slope + 2 * decay * decay_slope * squares
        misfit += weights[i] * (squares - 2 * residuals[i] * faded)
        slope += weights[i] * (squares_slope - 2 * residuals[i] * faded_slope)
    return misfit, slope


@kernel
def _solve_autoregressive(decays: np.ndarray, gap_of: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """out (n, k), a copy of columns, becomes `Structure.solve` of them. R⁻¹ is tridiagonal, whatever the gaps."""
    for i in range(1, gap_of.size):
        decay = decays[0, gap_of[i]]
        factor = decay / (1 - decay**2)
        for j in range(columns.shape[1]):
            out[i - 1, j] += factor * (decay * columns[i - 1, j] - columns[i, j])
            out[i, j] += factor * (decay * columns[i, j] - columns[i - 1, j])


@dataclass(frozen=True, eq=False)
class Unstructured:
    """Each pair of times has its own correlation. It is NaN, and never needed, if no cluster has both."""

    values: np.ndarray
    shrinkage: float = 1.0  # It multiplies the estimates.

    def estimated(self, visits: Visits, residuals: Residuals) -> Unstructured:
        products, counts = np.zeros((2, *self.values.shape))
        _add_pairs(visits.starts, visits.times, visits.weights, residuals.values, products, counts)
        with np.errstate(invalid="ignore"):
            values = self.shrinkage * (products + products.T) / (counts + counts.T)
        np.fill_diagonal(values, 1.0)
        return Unstructured(values, self.shrinkage)

    def solve(self, visits: Visits, columns: np.ndarray) -> np.ndarray:
        solved, lower, factored = columns.copy(), np.empty(self.values.shape), np.empty(len(self.values), np.intp)
        if not _solve_unstructured(self.values, visits.starts, visits.times, solved, lower, factored):
            raise ImpossibleCorrelationError(math.nan)
        return solved


@kernel
def _add_pairs(
    starts: np.ndarray,
    times: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
    products: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add the pairs of each cluster to the lower triangles of products and counts, which are times by times."""
    for cluster in range(starts.size - 1):
        for i in range(starts[cluster], starts[cluster + 1]):
            for earlier in range(starts[cluster], i):
                products[times[i], times[earlier]] += weights[i] * residuals[i] * residuals[earlier]
                counts[times[i], times[earlier]] += weights[i]


@kernel
def _solve_unstructured(
    matrix: np.ndarray,
    starts: np.ndarray,
    times: np.ndarray,
    columns: np.ndarray,
    lower: np.ndarray,
    factored: np.ndarray,
) -> bool:
    """Replace columns (n, k) by `Structure.solve` of them. False if some cluster's matrix is not positive definite.

    lower, shaped as the matrix, is room for a cluster's Cholesky factor, and factored for that cluster's times. The
    factor keeps the rows of the last cluster's for as long as their times agree.
    """
    n_factored = 0
    for cluster in range(starts.size - 1):
        first, size = starts[cluster], starts[cluster + 1] - starts[cluster]
        for a in range(size):
            if a >= n_factored or factored[a] != times[first + a]:
                factored[a], n_factored = times[first + a], a + 1
                if not _extend_factor(matrix, factored, a, lower):
                    return False
        for j in range(columns.shape[1]):
            for a in range(size):
                rest = columns[first + a, j]
                for b in range(a):
                    rest -= lower[a, b] * columns[first + b, j]
                columns[first + a, j] = rest * lower[a, a]
            for a in range(size - 1, -1, -1):
                rest = columns[first + a, j]
                for b in range(a + 1, size):
                    rest -= lower[b, a] * columns[first + b, j]
                columns[first + a, j] = rest * lower[a, a]
    return True


@helper
def _extend_factor(matrix: np.ndarray, times: np.ndarray, a: int, lower: np.ndarray) -> bool:
    """Write row a of the Cholesky factor of matrix[times, times], with the inverse of its pivot on the diagonal."""
    left = 1.0
    for b in range(a):
        entry = matrix[times[a], times[b]]
        for c in range(b):
            entry -= lower[a, c] * lower[b, c]
        lower[a, b] = entry * lower[b, b]
        left -= lower[a, b] ** 2
    lower[a, a] = 1 / math.sqrt(max(left, SINGULAR))
    return left > SINGULAR
