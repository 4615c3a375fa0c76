"""What L-BFGS remembers of its last steps (Nocedal and Wright 2006, algorithm 7.4), and when it may stop."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from logitkit.objective.objective import Point
from logitkit.objective.preconditioner import Solve

MEMORY = 20
MEMORY_VALUES = 2**25  # Fewer steps are kept if they would hold more numbers than this,
LEAST_MEMORY = 5  # down to this many.
RATE_WINDOW = 10  # Iterations over which the rate of convergence is measured.
FASTEST_RATE = 0.1  # No step is trusted to leave less than this share of its decrement.


class _Pair(NamedTuple):
    move: np.ndarray
    change: np.ndarray  # Of the gradient.
    curvature: float


class Lbfgs:
    def __init__(self, size: int) -> None:
        self.pairs: deque[_Pair] = deque(maxlen=min(MEMORY, max(MEMORY_VALUES // (2 * size), LEAST_MEMORY)))

    def add(self, before: Point, after: Point, moving: np.ndarray | bool = True) -> None:
        move, change = after.theta - before.theta, (after.gradient - before.gradient) * moving
        if (curvature := float(np.vdot(move, change))) > 0:
            self.pairs.append(_Pair(move.ravel(), change.ravel(), curvature))

    def step(self, gradient: np.ndarray, solve: Solve) -> np.ndarray:
        """−B·gradient, for the inverse Hessian B that starts from `solve` and agrees with every pair."""
        step, shares, shape = -gradient.ravel(), [], gradient.shape
        for pair in reversed(self.pairs):
            shares.append(pair.move @ step / pair.curvature)
            step = daxpy(pair.change, step, a=-shares[-1])
        step = solve(step.reshape(shape)).ravel()
        if self.pairs:
            last = self.pairs[-1]
            step *= last.curvature / np.vdot(last.change, solve(last.change.reshape(shape)))
        for pair, share in zip(self.pairs, reversed(shares), strict=True):
            step = daxpy(pair.move, step, a=share - pair.change @ step / pair.curvature)
        return step.reshape(shape)


def remainder(decrements: list[float]) -> float:
    """The sum of all later decrements, if they keep falling geometrically."""
    recent = decrements[-RATE_WINDOW:]
    if len(recent) < 2 or min(recent) <= 0:
        return recent[-1]
    rate = max((recent[-1] / recent[0]) ** (1 / (len(recent) - 1)), FASTEST_RATE)
    return recent[-1] * rate / (1 - rate) if rate < 1 else np.inf
