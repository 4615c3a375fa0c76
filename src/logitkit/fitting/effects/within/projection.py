"""Weighted least squares on the factors' indicators: solving DᵀWD·a = b.

The first factor's block is diagonal, and is eliminated exactly. The other levels are found by conjugate gradients on
what remains, preconditioned by their weights. That takes about the square root of the steps of alternating projections.

A "table" has a row for each level, padded so that a pass takes as long for eight right-hand sides as for one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from logitkit.fitting.effects.within.factors import Factors, LevelSpan
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.simd import LANES, across, aligned_zeros, padded, read_lanes, write_lanes, zeros

LEAST_RESIDUAL = 1e-14  # Of a column's length. DᵀWD is singular, so steps taken below this would diverge.
FEW_LEVELS = 32  # Of a second factor, such as years. Writing out their equations takes fewer passes than iterating.
SHIFT = 1e-12  # Of their weights. It is above rounding, and settles the constant that two factors share.
SPARE_STEPS = 1000  # Allowed beyond one for each unknown, which would be enough without rounding.


class ProjectedEffects(NamedTuple):
    effects: np.ndarray  # Levels by right-hand sides. 0 for a level without weight.
    residual: np.ndarray  # Of the later levels' equations. The first factor's have none.
    converged: bool


def table(n_levels: int, width: int) -> np.ndarray:
    return aligned_zeros(n_levels, padded(width), dtype=float)


class Projection:
    def __init__(self, factors: Factors, weight: np.ndarray, totals: np.ndarray | None = None) -> None:
        """`totals` is Dᵀ·weight, if that is known."""
        self._factors, self._weight, self._cut = factors, weight, factors.n_first
        self._totals = factors.sums(weight) if totals is None else totals
        self.inverse = 1 / np.where(self._totals > 0, self._totals, np.inf)

    def solve(self, right: np.ndarray, squares: np.ndarray | float, tolerance: float = 0.0) -> ProjectedEffects:
        """For right = DᵀW·X, where X's columns have about these weighted sums of `squares`."""
        cut, width, alone = self._cut, right.shape[1], right * self.inverse[:, None]
        if cut == len(right) or not width:
            return ProjectedEffects(alone, right[cut:], True)
        (effects := table(*right.shape))[:cut, :width] = alone[:cut]
        wanted = np.maximum(tolerance**2 * _dots(right, alone), LEAST_RESIDUAL**2 * squares)
        return self.finish(effects, right[cut:] - self._product(effects[cut:], effects)[:, :width], wanted)

    def finish(self, effects: np.ndarray, residual: np.ndarray, wanted: np.ndarray) -> ProjectedEffects:
        """From a table that solves the first factor's equations, and what that leaves of the others'. It overwrites.

        It stops when the squares of each residual, each over its level's weight, add up to no more than `wanted`.
        """
        (n_later, width), cut = residual.shape, self._cut
        if not n_later:
            return ProjectedEffects(effects[:, :width], residual, True)
        later, direction, inverse = effects[cut:, :width], table(n_later, width), self.inverse[cut:, None]
        if n_later <= FEW_LEVELS and self._factors.later.shape[1] == 1:
            matrix, totals = self._written_out(), self._totals[cut:]
            later += np.linalg.solve(matrix + np.diag(np.where(totals > 0, SHIFT * totals, 1)), residual)
            residual = residual - matrix @ later
        before = np.ones(width)
        for _ in range(SPARE_STEPS + n_later):
            size = _dots(residual, residual * inverse)
            if not (going := size > wanted).any():
                break
            direction[:, :width] = move = going * (residual * inverse + size / before * direction[:, :width])
            product = self._product(direction, effects[:0])[:, :width]
            curvature = _dots(move, product)
            wanted[going & (curvature <= 0)] = np.inf  # Only rounding is left.
            length = np.divide(size, curvature, out=np.zeros(width), where=curvature > 0)
            later += length * move
            residual, before = residual - length * product, np.where(going, size, 1)
        self._factors.sum(lambda span: self._eliminate(span, effects[cut:], effects, effects[:0]))
        return ProjectedEffects(effects[:, :width], residual, not going.any())

    def _written_out(self) -> np.ndarray:
        """The matrix that `_product` multiplies by, for one later factor."""
        factors, n_later = self._factors, self._factors.n_levels - self._cut

        def on_span(span: LevelSpan) -> np.ndarray:
            inverse = self.inverse[span.levels, None]
            cells = (factors.first[span.rows] - span.levels.start) * n_later + span.later[:, 0]
            weights = np.bincount(cells, self._weight[span.rows], len(inverse) * n_later).reshape(-1, n_later)
            return (weights * inverse).T @ weights

        shared = factors.sum(on_span)
        np.fill_diagonal(shared, 0)  # Each row adds up to 0, which gives the diagonal without any cancelling.
        return np.diag(shared.sum(axis=1)) - shared

    def _product(self, later: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The later rows of DᵀWD·effects, once the first factor's effects have made up for the later ones.

        They do so in place, or start from 0 if their table is empty.
        """
        others = self._factors.sum(lambda span: self._eliminate(span, later, first, table(*later.shape)))
        return others + self._totals[self._cut :, None] * later

    def _eliminate(self, span: LevelSpan, later: np.ndarray, first: np.ndarray, out: np.ndarray) -> np.ndarray:
        own = span.levels
        _eliminate(span.starts, span.later, self._weight[span.rows], self.inverse[own], later, first[own], out)
        return out


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


@helper
def times(lanes: Any, factor: float) -> Any:
    return lanes * across(factor, factor, factor, factor)


@helper
def add_to_row(rows: np.ndarray, row: int, lane: int, lanes: Any) -> None:
    write_lanes(rows, row * rows.shape[1] + lane, _of_row(rows, row, lane) + lanes)


@helper
def _of_row(rows: np.ndarray, row: int, lane: int) -> Any:
    return read_lanes(rows, row * rows.shape[1] + lane, LANES)


@kernel
def _eliminate(
    starts: np.ndarray,
    later: np.ndarray,
    weight: np.ndarray,
    inverse: np.ndarray,
    of_later: np.ndarray,
    of_first: np.ndarray,
    out: np.ndarray,
) -> None:
    """Take from each level's row of of_first, or from 0, its mean of of_later. Then add to any table `out` each row's
    weight (n,) times the effects of its other factors. inverse (levels,) is 1 over each level's weight.
    """
    n_factors, n_sums = later.shape[1], later.shape[1] if out.size else 0
    for lane in range(0, of_later.shape[1], LANES):
        for level in range(starts.size - 1):
            first, end, own = np.uint64(starts[level]), np.uint64(starts[level + 1]), zeros()
            for factor in range(n_factors):
                for i in range(first, end):
                    own = own + times(_of_row(of_later, later[i, factor], lane), weight[i])
            own = times(own, -inverse[level])
            if of_first.size:
                add_to_row(of_first, level, lane, own)
                own = _of_row(of_first, level, lane)
            for factor in range(n_sums):
                for i in range(first, end):
                    add_to_row(out, later[i, factor], lane, times(own, weight[i]))
        for factor in range(n_sums):
            for other in range(n_factors):
                for i in range(weight.size if other != factor else 0):
                    add_to_row(out, later[i, factor], lane, times(_of_row(of_later, later[i, other], lane), weight[i]))
