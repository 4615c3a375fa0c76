"""The exact optimum of a gradient descent's objective, or the finding that there is none."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.families.softmax.maximum import is_separated
from logitkit.solvers.solution import Stopping
from logitkit.teaching.descent import Landscape
from logitkit.teaching.descent_limits import require_room_for_hessian, solve_exactly


class ExactOptimum(NamedTuple):
    theta: np.ndarray | None  # None if the classes are separated.
    loss: float  # For each unit of weight. Without an optimum, the limit that it can approach.


def exact_optimum(landscape: Landscape, near: np.ndarray) -> ExactOptimum:
    if not landscape.alpha:
        require_room_for_hessian(near, "Deciding whether there is an optimum", "With alpha above 0 there always is.")
    best = solve_exactly(landscape, near, Stopping(tol=1e-8))
    separated = not landscape.alpha and is_separated(landscape.centred_objective)
    return ExactOptimum(None if separated else best.theta, best.last.value / landscape.weight)
