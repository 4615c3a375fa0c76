"""Profile-likelihood limits and likelihood-ratio statistics for combinations of theta.

A limit is solved for directly, as in Venzon and Moolgavkar (1988): each step goes to the farthest point of
the level set of a quadratic model. Where that model misleads, the limit is bracketed by refitting.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from logitkit.inference.surfaces import Memory, Spot, Surface, descend, moved_to

# The squared length, in standard errors, of a last step. It leaves an error in the limit smaller still.
LAST_STEP = 4e-10
MOST_DIRECT_STEPS = 25
MOST_DOUBLINGS = 60
BRACKET_TOLERANCE = 1e-11  # As a share of the bracket.


@dataclass(frozen=True, eq=False)
class Profile:
    """A loss around its minimum. The surfaces are the same loss, from the cheapest to the safest."""

    surfaces: Sequence[Surface]
    optimum: Spot
    origin: Spot  # A spot far from any flat tail, to start again from.

    def ratio_statistic(self, held: np.ndarray) -> float:
        """Twice the rise in the loss when theta·held is 0."""
        return max(2 * (self._refit(self.optimum, held, 0.0).value - self.optimum.value), 0.0)

    def limit(self, combination: np.ndarray, side: int, level: float, diverges: bool = False) -> float:
        """The lower (side −1) or upper (+1) limit for theta·combination; NaN if it cannot be found.

        With `diverges`, the estimate is infinite on the other side, and its curvature means nothing.
        """
        target = self.optimum.value + chdtri(1, 1 - level) / 2
        for surface in () if diverges else self.surfaces:
            if (found := _solve_directly(surface, self.optimum, side * combination, target)) is not None:
                return side * found
        return side * self._bracket(side * combination, target)

    def _refit(self, near: Spot, held: np.ndarray, value: float) -> Spot:
        """The minimum with theta·held = value. Its value is NaN if it was not reached."""
        surface = self.surfaces[-1]
        start = surface(moved_to(near, held, value))
        if start.value > self.origin.value:
            start = min(start, surface(moved_to(self.origin, held, value)), key=lambda spot: spot.value)
        if np.isfinite(start.value) and (descent := descend(surface, start, held)).converged:
            return descent.spot
        return near._replace(value=np.nan)

    def _bracket(self, combination: np.ndarray, target: float) -> float:
        from scipy.optimize import brentq

        held, lowest = combination[:, None], self.optimum.value
        inner = self.optimum.theta @ combination
        known = {inner: self.optimum}

        def excess(value: float) -> float:
            """On the scale of a square root, where a profile is nearly straight."""
            if value not in known:
                # Starting from inside the interval keeps to the optimum's own valley.
                inside = max(at for at, spot in known.items() if at < value and spot.value <= target)
                known[value] = self._refit(known[inside], held, value)
            return np.sqrt(np.maximum(known[value].value - lowest, 0)) - np.sqrt(target - lowest)

        stride = max(np.sqrt(combination @ self.origin.inverse @ combination), abs(inner) / 4)
        for _ in range(MOST_DOUBLINGS):
            over = excess(inner + stride)
            if over >= 0:
                try:
                    return brentq(excess, inner, inner + stride, xtol=BRACKET_TOLERANCE * stride)
                except (ValueError, RuntimeError):  # A refit failed on the way.
                    break
            inner, stride = (inner, stride / 4) if np.isnan(over) else (inner + stride, 2 * stride)
        return np.nan


def _solve_directly(surface: Surface, optimum: Spot, combination: np.ndarray, target: float) -> float | None:
    """The largest theta·combination at which the loss is `target`, or None if the iteration strays."""
    memory, spot, rise = Memory(), optimum, target - optimum.value
    for _ in range(MOST_DIRECT_STEPS):
        newton, along = memory.solve(spot, np.column_stack([spot.gradient, combination])).T
        # After the step t·along − newton, the model's value is value − gradient·newton/2 + t²·variance/2.
        room, variance = 2 * (target - spot.value) + spot.gradient @ newton, combination @ along
        if not variance > 0:
            return None
        t = np.sqrt(max(room, 0) / variance)
        step = t * along - newton
        if room > 0 and step @ (t * combination - spot.gradient) <= max(LAST_STEP, spot.noise):
            return (spot.theta + step) @ combination
        ceiling = max(spot.value, target) + 2 * rise
        trials = (surface(spot.theta + length * step) for length in (1, 1 / 2, 1 / 8))
        if (trial := next((trial for trial in trials if trial.value <= ceiling), None)) is None:
            return None
        memory.learn(spot, trial)
        spot = trial
    return None
