"""Profile-likelihood limits and likelihood-ratio statistics for combinations of theta.

A limit is solved for directly, as in Venzon and Moolgavkar (1988): each step goes to the farthest point of
the level set of a quadratic model. Where that model misleads, the limit is bracketed by refitting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtri

from logitkit.inference.bases import in_basis
from logitkit.inference.surfaces import Descent, Memory, Spot, Surface, descend, loss_surface, moved_to
from logitkit.objective.objective import Objective
from logitkit.runtime.threads import in_order
from logitkit.sources.memory import MemorySource

T = TypeVar("T")

LIMIT_ERROR = 1e-9  # In standard errors.
TEST_ERROR = 1e-9  # In a restricted fit's loss.
MOST_DIRECT_STEPS = 25
MOST_DOUBLINGS = 60
WALK = 8  # Refits on the way from an estimate to 0, each started from the last.
BRACKET_TOLERANCE = 1e-11  # As a share of the bracket.
THREADED_COSTS = 5e4, 4e6  # Of one product with the matrix, in nanoseconds.


@dataclass(frozen=True, eq=False)
class Profile:
    """A loss around its minimum. The surfaces are the same loss, from the cheapest to the safest."""

    surfaces: Sequence[Surface]
    optimum: Spot
    origin: Spot  # A spot far from any flat tail, to start again from.
    axes: np.ndarray  # Takes a spot's theta to the objective's, in whose terms all questions are put.

    def rise(self, spot: Spot) -> float:
        """The likelihood-ratio statistic of a restricted fit."""
        return 2 * (spot.value - self.optimum.value)

    def restricted(self, held: np.ndarray) -> Spot:
        """The minimum with theta·held = 0. Its value is NaN if it was not reached."""
        return self._refit(self.optimum, self.axes.T @ held, 0.0)

    def test_and_limits(self, combination: np.ndarray, level: float) -> tuple[Spot, list[float]]:
        """The fit with the combination at 0, and both limits, for a loss that may have several valleys.

        Where the two disagree on whether 0 is in the interval, one has missed a valley that the other found.
        """
        null, limits = self.restricted(combination[:, None]), [self.limit(combination, side, level) for side in (-1, 1)]
        combination = combination @ self.axes
        held, target, estimate = combination[:, None], self._target(level), self.optimum.theta @ combination
        if null.value <= target and limits[0] * limits[1] > 0:
            side = -1 if estimate > 0 else 1
            limits[side > 0] = side * self._bracket(null, side * combination, target)
        elif not null.value <= target and not limits[0] * limits[1] > 0:
            walked = self.optimum
            for value in np.linspace(estimate, 0, WALK)[1:]:
                walked = self._refit(walked, held, value)
            null = walked if walked.value < null.value or np.isnan(null.value) else null
        return null, limits

    def limit(self, combination: np.ndarray, side: int, level: float, diverges: bool = False) -> float:
        """The lower (side −1) or upper (+1) limit for theta·combination; NaN if it cannot be found.

        With `diverges`, the estimate is infinite on the other side, and its curvature means nothing.
        """
        target, combination = self._target(level), combination @ self.axes
        for surface in () if diverges else self.surfaces:
            if (found := _solve_directly(surface, self.optimum, side * combination, target)) is not None:
                return side * found
        return side * self._bracket(self.optimum, side * combination, target)

    def _target(self, level: float) -> float:
        return self.optimum.value + chdtri(1, 1 - level) / 2

    def _refit(self, near: Spot, held: np.ndarray, value: float) -> Spot:
        """The minimum with theta·held = value. Its value is NaN if it was not reached."""
        surface = self.surfaces[-1]
        start = surface(moved_to(near, held, value))
        if start.value > self.origin.value:
            start = min(start, surface(moved_to(self.origin, held, value)), key=lambda spot: spot.value)
        if np.isfinite(start.value) and (descent := descend(surface, start, held, TEST_ERROR)).converged:
            return descent.spot
        return near._replace(value=np.nan)

    def _bracket(self, start: Spot, combination: np.ndarray, target: float) -> float:
        """Step outwards from a fit inside the interval until one is outside, then close in."""
        from scipy.optimize import brentq

        held, lowest = combination[:, None], self.optimum.value
        inner = start.theta @ combination
        known = {inner: start}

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


def likelihood_profile(objective: Objective, theta: np.ndarray) -> tuple[Profile, Descent]:
    """Of the plain loss, from a theta near its minimum. Most limits need no Hessian but the minimum's."""
    objective, axes = in_basis(objective)
    exact, axes = loss_surface(objective), np.kron(np.eye(len(theta)), axes)
    descent = descend(exact, exact(solve_triangular(axes, theta.ravel())), np.empty((theta.size, 0)))
    surfaces = [loss_surface(objective, descent.spot.inverse), exact]
    return Profile(surfaces, descent.spot, exact(objective.null_theta().ravel()), axes), descent


def side_by_side(function: Callable[[Any], T], items: Iterable[Any], objective: Objective) -> list[T]:
    """`map`, on threads where a pass is too short to share among them and too long to be all interpreter."""
    source = objective.source
    threaded = isinstance(source, MemorySource) and THREADED_COSTS[0] < source.cost.product < THREADED_COSTS[1]
    return list(in_order(function, items) if threaded else map(function, items))


def _solve_directly(surface: Surface, optimum: Spot, combination: np.ndarray, target: float) -> float | None:
    """The largest theta·combination at which the loss is `target`, or None if the iteration strays."""
    memory, spot, rise, previous = Memory(), optimum, target - optimum.value, 0.0
    for _ in range(MOST_DIRECT_STEPS):
        newton, along = memory.solve(spot, np.column_stack([spot.gradient, combination])).T
        # After the step t·along − newton, the model's value is value − gradient·newton/2 + t²·variance/2.
        room, variance = 2 * (target - spot.value) + spot.gradient @ newton, combination @ along
        if not variance > 0:
            return None
        t = np.sqrt(max(room, 0) / variance)
        step = t * along - newton
        # The step leaves an error of its squared length times the model's own, which is how fast steps shrink.
        square = max(step @ (t * combination - spot.gradient), 0)
        error = square * np.sqrt(square / previous) if square < previous else square
        if room > 0 and error <= max(LIMIT_ERROR, spot.noise):
            return (spot.theta + step) @ combination
        ceiling = max(spot.value, target) + 2 * rise
        trials = (surface(spot.theta + length * step) for length in (1, 1 / 2, 1 / 8))
        if (trial := next((trial for trial in trials if trial.value <= ceiling), None)) is None:
            return None
        memory.learn(spot, trial)
        spot, previous = trial, square
    return None
