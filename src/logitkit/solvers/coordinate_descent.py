"""A quadratic plus an L1 penalty, minimised exactly: the inner problem of proximal Newton.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) finds which coefficients are nonzero, and their
signs. Given those the problem is linear, and one Cholesky solve ends what descent would only approach.
"""

from __future__ import annotations

import numpy as np

from logitkit.objective.cholesky import Cholesky
from logitkit.runtime.compiling import kernel

SWEEPS = 30  # Between solves, if signs keep changing.
MOST_ROUNDS = 200
STALLED = 1e-6  # A round that adds less than this share to the gain is the last.
TIE = 1e-10  # A slope this close to its threshold, relative, does not make a coefficient nonzero.


class LassoQuadratic:
    """gᵀ(x − x₀) + (x − x₀)ᵀH(x − x₀)/2 + Σ l1·|x|, for one H and any g and x₀."""

    def __init__(self, hessian: np.ndarray, l1: np.ndarray) -> None:
        """An infinite `l1` holds its coefficient at 0."""
        self.hessian, self.l1 = hessian, l1
        self._support = np.empty(0, np.intp)
        self._factor = Cholesky(np.empty((0, 0)))

    def minimise(self, gradient: np.ndarray, start: np.ndarray) -> np.ndarray:
        x, slope = start.copy(), gradient.copy()
        change, finite_l1 = 0.0, np.nan_to_num(self.l1, posinf=0)
        for _ in range(MOST_ROUNDS):
            _descend(self.hessian, self.l1, x, slope)
            kept_signs = self._solve_on_support(x, slope)
            move = x - start
            before, change = change, (gradient + slope) @ move / 2 + finite_l1 @ (np.abs(x) - np.abs(start))
            if change >= before + STALLED * before:
                break
            if kept_signs and not (np.abs(slope) > self.l1 * (1 + TIE))[(x == 0) & (self.l1 > 0)].any():
                break
        return x

    def _solve_on_support(self, x: np.ndarray, slope: np.ndarray) -> bool:
        """Move x and its slope to the minimum for x's signs, or toward it if a sign would change."""
        support = np.flatnonzero((x != 0) | (self.l1 == 0))
        if not np.array_equal(support, self._support):
            self._support, self._factor = support, Cholesky(self.hessian.take(support, 0).take(support, 1))
        now, l1 = x[support], self.l1[support]
        pull = slope[support] + l1 * np.sign(now)
        step = -self._factor.solve(pull)
        crossing = (now * (now + step) < 0) & (l1 > 0)
        reach = np.divide(-now, step, out=np.full(len(now), np.inf), where=crossing)

        # Stopping at the first zero always descends. Going on, with each coefficient held once it reaches
        # zero, usually descends further and saves a solve for each.
        best, move = np.inf, np.zeros(len(x))
        for length in {1.0, *np.quantile(reach[crossing], [0, 0.5])} if crossing.any() else {1.0}:
            move[support] = np.where(reach <= length, -now, length * step)
            turn = self.hessian @ move
            if (change := pull @ move[support] + move @ turn / 2) < best:
                best, chosen = change, (move.copy(), turn)
        x += chosen[0]
        slope += chosen[1]
        return not crossing.any()


@kernel
def _descend(hessian: np.ndarray, l1: np.ndarray, x: np.ndarray, slope: np.ndarray) -> None:
    """Sweep until two sweeps in a row change no sign. `slope` is the quadratic's gradient at x."""
    calm = 0
    for _ in range(SWEEPS):
        calm += 1
        for j in range(x.size):
            curvature = hessian[j, j]
            pull = curvature * x[j] - slope[j]
            new = (
                0.0
                if abs(pull) <= l1[j] * (1 + TIE) or curvature <= 0
                else (pull - np.sign(pull) * l1[j]) / curvature
            )
            if new != x[j]:
                if np.sign(new) != np.sign(x[j]):
                    calm = 0
                move, x[j] = new - x[j], new
                for i in range(x.size):
                    slope[i] += move * hessian[j, i]
        if calm == 2:
            return
