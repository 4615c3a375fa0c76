"""Weighted least squares on the indicators: solving DᵀWD·a = b.

The first factor's block is diagonal, and is eliminated exactly. The other levels are found by conjugate gradients on
what remains, preconditioned by their weights. That takes about the square root of the steps of alternating projections.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.families.within.factors import Factors, LevelSpan
from logitkit.runtime.compiling import kernel
from logitkit.runtime.lanes import add_multiple, aligned_zeros, padded

ROUNDING = 1e-14  # Of a column's length. DᵀWD is singular, so steps taken below this would diverge.
LEAST_STEPS = 1000  # Allowed beyond one for each unknown, which would be enough without rounding.


class Solved(NamedTuple):
    effects: np.ndarray  # Levels by right-hand sides. 0 for a level without weight.
    converged: bool


class Projection:
    def __init__(self, factors: Factors, weight: np.ndarray, totals: np.ndarray | None = None) -> None:
        """`totals` is Dᵀ·weight, if that is known."""
        self._factors, self._weight = factors, weight
        self._totals = factors.sums(weight) if totals is None else totals
        self._inverse = np.divide(1, self._totals, out=np.zeros(factors.n_levels), where=self._totals > 0)

    def solve(self, right: np.ndarray, squares: np.ndarray | float, tolerance: float = 0.0) -> Solved:
        """For right = DᵀW·X, where X's columns have about these weighted sums of `squares`."""
        cut, width, inverse = self._factors.n_first, right.shape[1], self._inverse[:, None]
        if cut == len(right) or not width:
            return Solved(right * inverse, True)
        wanted = np.maximum(tolerance**2 * _dots(right, right * inverse), ROUNDING**2 * squares)
        effects, direction, move = (aligned_zeros(len(right), padded(width), dtype=float) for _ in range(3))
        effects[:cut, :width] = right[:cut] * inverse[:cut]
        residual, before = right[cut:] - self._eliminated(effects)[:, :width], np.ones(width)
        for _ in range(LEAST_STEPS + len(right) - cut):
            size = _dots(residual, residual * inverse[cut:])
            if not (going := size > wanted).any():
                break
            direction[cut:, :width] = going * (residual * inverse[cut:] + size / before * direction[cut:, :width])
            direction[:cut] = 0
            product = self._eliminated(direction)[:, :width]
            curvature = _dots(direction[cut:, :width], product)
            wanted[going & (curvature <= 0)] = np.inf  # Only rounding is left.
            length = np.divide(size, curvature, out=np.zeros(width), where=curvature > 0)
            effects += np.multiply(direction, np.pad(length, (0, effects.shape[1] - width)), out=move)
            residual, before = residual - length * product, np.where(going, size, 1)
        return Solved(np.ascontiguousarray(effects[:, :width]), not going.any())

    def _eliminated(self, effects: np.ndarray) -> np.ndarray:
        """Let the first factor's effects make up for the later ones, in place. Give the later rows of DᵀWD·effects."""
        later = effects[self._factors.n_first :]

        def on_span(span: LevelSpan) -> np.ndarray:
            out, own = aligned_zeros(*later.shape, dtype=float), span.levels
            _eliminate(span.starts, span.later, self._weight[span.rows], self._inverse[own], later, effects[own], out)
            return out

        return self._factors.sum(on_span) + self._totals[self._factors.n_first :, None] * later


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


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
    """Take from of_first (levels, k) its rows' mean of of_later (later levels, k). Then add to out (later levels, k)
    each row's weight (n,) times the effects of its other factors. inverse (levels,) is 1 over each level's weight.
    """
    for level in range(starts.size - 1):
        own = of_first[level]
        for factor in range(later.shape[1]):
            for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                add_multiple(own, -weight[i] * inverse[level], of_later[np.uint32(later[i, factor])])
        for factor in range(later.shape[1]):
            for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                add_multiple(out[np.uint32(later[i, factor])], weight[i], own)
    for factor in range(later.shape[1]):
        for other in range(later.shape[1]):
            for i in range(weight.size if other != factor else 0):
                add_multiple(out[np.uint32(later[i, factor])], weight[i], of_later[np.uint32(later[i, other])])
