"""Backtracking until Armijo's condition holds (Nocedal and Wright 2006, section 3.5)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from logitkit.objective.objective import Point

SUFFICIENT_DECREASE = 1e-4
ROUNDING = 1e-13  # Values closer than this, relative, cannot be told apart; their slopes still can.
MOST_TRIALS = 30


def search(evaluate: Callable[[np.ndarray], Point], start: Point, step: np.ndarray) -> Point | None:
    """A lower point along the step, or None if rounding hides all progress."""
    slope = np.vdot(start.gradient, step)
    # No loss is negative, so a step that promises many times the whole value has met a flat tail.
    length = min(1.0, 10 * start.value / -slope) if slope < 0 else 0.0
    for _ in range(MOST_TRIALS):
        trial = evaluate(start.theta + length * step)
        rise = trial.value - start.value
        if rise <= SUFFICIENT_DECREASE * length * slope:
            return trial
        if rise <= ROUNDING * start.value and np.vdot(trial.gradient, step) <= -slope / 2:
            return trial
        # The minimum of the parabola through what is known, within safe bounds.
        length *= min(max(0.1, -slope * length / (2 * (rise - slope * length))), 0.5)
    return None
