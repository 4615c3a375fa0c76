"""Minimising a loss over the flat vector `theta.ravel()` while some combinations of it are held fixed.

Each spot brings a model of the inverse Hessian, which L-BFGS pairs correct (Nocedal and Wright 2006,
algorithm 7.4). The loss need not be convex.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitkit.objective.hessian import Hessian, evaluate_with_hessian
from logitkit.objective.objective import Objective

ROUNDING = 2e-15  # Of a sum over rows, relative.
SUFFICIENT_DECREASE = 1e-4
MOST_TRIALS = 40
MOST_STEPS = 500
MOST_PAIRS = 20
SETTLED = 1e-12  # A promised decrease that changes no printed digit of a test or a limit.


class Spot(NamedTuple):
    """A loss at one point. It is never negative, and is infinite where it cannot be computed."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    inverse: np.ndarray  # Of the Hessian, or of something like it; 0 for what may not move.
    noise: float  # Values closer than this cannot be told apart.
    exact: bool = False  # The inverse is the Hessian's own.
    logit_variance: float = 0.0  # The largest among the rows, where the loss is Firth's.

    @classmethod
    def out_of_reach(cls, theta: np.ndarray) -> Spot:
        return cls(theta, np.inf, np.zeros(len(theta)), np.empty((0, 0)), 0.0)


Surface = Callable[[np.ndarray], Spot]


class Descent(NamedTuple):
    spot: Spot
    converged: bool
    iterations: int


def loss_surface(objective: Objective, inverse: np.ndarray | None = None) -> Surface:
    """The objective with its exact Hessian at each spot or, far more cheaply, with one `inverse` for all."""

    def at(theta: np.ndarray) -> Spot:
        shaped = theta.reshape(objective.shape)
        point = evaluate_with_hessian(objective, shaped) if inverse is None else objective.evaluate(shaped)
        if not np.isfinite(point.value):
            return Spot.out_of_reach(theta)
        model = Hessian(objective, point.extra).inverse() if inverse is None else inverse
        return Spot(theta, point.value, point.gradient.ravel(), model, ROUNDING * point.value, inverse is None)

    return at


class Memory:
    """What recent steps have shown of the curvature."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=MOST_PAIRS)

    def learn(self, before: Spot, after: Spot) -> None:
        step, change = after.theta - before.theta, after.gradient - before.gradient
        if after.exact or (bend := step @ change) <= 0:
            self.pairs.clear()
        else:
            self.pairs.append((step, change, bend))

    def solve(self, spot: Spot, right: np.ndarray) -> np.ndarray:
        """The corrected inverse times the columns of `right`."""
        shares = []
        for step, change, bend in reversed(self.pairs):
            shares.append(step @ right / bend)
            right = right - change[:, None] * shares[-1]
        result = spot.inverse @ right
        for (step, change, bend), share in zip(self.pairs, reversed(shares), strict=True):
            result += step[:, None] * (share - change @ result / bend)
        return result


def moved_to(spot: Spot, held: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """The theta with theta·held = values that the spot's curvature takes to be nearest."""
    along = spot.inverse @ held
    return spot.theta + along @ np.linalg.solve(held.T @ along, values - spot.theta @ held)


def descend(
    surface: Surface, spot: Spot, held: np.ndarray, settled: float = SETTLED, most_steps: int = MOST_STEPS
) -> Descent:
    """Go down from the spot, keeping theta·held as it is, until a step promises no more than `settled`."""
    memory, best_promise, stalled = Memory(), np.inf, 0
    for iteration in range(most_steps):
        solved = memory.solve(spot, np.column_stack([spot.gradient, held]))
        pull = np.linalg.solve(held.T @ solved[:, 1:], held.T @ solved[:, 0])
        step = solved[:, 1:] @ pull - solved[:, 0]
        slope = (spot.gradient - held @ pull) @ step  # The part of the gradient that is held only adds rounding.
        promise = -slope / 2
        # Below what the value can show, only the gradient tells of progress, until it too is rounding.
        stalled = stalled + 1 if best_promise <= promise <= spot.noise else 0
        if promise <= settled or stalled > 2:
            return Descent(spot, True, iteration)
        lower = _search(surface, spot, step, slope)
        if lower is None and not memory.pairs:
            return Descent(spot, promise <= 100 * spot.noise, iteration)
        memory.learn(spot, lower or spot)
        spot, best_promise = lower or spot, min(best_promise, promise)
    return Descent(spot, False, most_steps)


def _search(surface: Surface, start: Spot, step: np.ndarray, slope: float) -> Spot | None:
    """A lower spot along the step, or None if rounding hides all progress."""
    # No value is negative, so a step that promises many times the whole value has met a flat tail.
    length = min(1.0, 10 * start.value / -slope)
    for _ in range(MOST_TRIALS):
        trial = surface(start.theta + length * step)
        rise = trial.value - start.value
        if rise <= min(SUFFICIENT_DECREASE * length * slope, -start.noise):
            return trial
        if rise <= start.noise and (trial.gradient - start.gradient) @ step <= -1.5 * slope:
            return trial
        # The minimum of the parabola through what is known, within safe bounds.
        length *= min(max(0.1, -slope * length / (2 * (abs(rise) - slope * length))), 0.5)
    return None
