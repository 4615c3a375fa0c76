"""L-BFGS (Nocedal and Wright 2006, algorithms 7.4 and 7.5) that starts from a model of the Hessian.

Each iteration is one pass. The decrement gᵀBg/2, B the approximate inverse Hessian, says what the next step
will gain; the rate at which decrements have been falling says what will be left after it. The solver takes
that step and stops when the remainder is within the tolerance.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitkit.objective.objective import Objective, Point
from logitkit.objective.preconditioner import Solve
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.solution import VANISHED, Solution, Stopping

MEMORY = 20
RATE_WINDOW = 10  # Iterations over which the rate of convergence is measured.
FASTEST_RATE = 0.1  # No step is trusted to leave less than this share of its decrement.
STALE = 1e-4  # After this relative decrease, the curvature has changed enough to measure again.
UNSEEN = 100  # How far above the tolerance the ridge's bound may stay.
EXHAUSTED = 1e-17  # A decrement this small ends the search whatever else is known.


class CurvatureModel(NamedTuple):
    build: Callable[[np.ndarray], Solve]
    cost: float  # Of building it, in passes.
    sees_correlation: bool


class _Pair(NamedTuple):
    move: np.ndarray
    change: np.ndarray  # Of the gradient.
    curvature: float


def quasi_newton(objective: Objective, point: Point, model: CurvatureModel, stopping: Stopping) -> Solution:
    pairs: deque[_Pair] = deque(maxlen=MEMORY)
    decrements: list[float] = []
    first_value, solve, built, built_at = point.value, model.build(point.theta), point.value, 0
    for iteration in range(stopping.max_iter + 1):
        # Rebuilding waits until it has been paid for, and twice as long each time.
        if built - point.value > STALE * point.value and iteration - built_at >= max(model.cost, built_at):
            solve, built, built_at = model.build(point.theta), point.value, iteration
            if model.sees_correlation and objective.shape[0] == 1:
                pairs.clear()  # They describe the curvature left behind, and this model needs little help.
        step = -_two_loop(point.gradient, pairs, solve)
        decrements.append(-np.vdot(point.gradient, step) / 2 / point.value)
        arrived = _remainder(decrements) <= stopping.tol**2 and (
            model.sees_correlation or _ridge_bound(objective, point) <= UNSEEN * stopping.tol**2
        )
        if arrived or decrements[-1] <= EXHAUSTED or point.value <= VANISHED * first_value:
            return Solution(point.theta + step, True, iteration + 1, point)
        lower = search(objective.evaluate, point, step) if iteration < stopping.max_iter else None
        if lower is None:
            break
        move, change = lower.theta - point.theta, lower.gradient - point.gradient
        if (curvature := float(np.vdot(move, change))) > 0:
            pairs.append(_Pair(move, change, curvature))
        point = lower
    return Solution(
        point.theta, iteration < stopping.max_iter and decrements[-1] < ROUNDING, iteration, point
    )


def _two_loop(gradient: np.ndarray, pairs: deque[_Pair], solve: Solve) -> np.ndarray:
    step, shares = gradient.copy(), []
    for pair in reversed(pairs):
        shares.append(np.vdot(pair.move, step) / pair.curvature)
        step -= shares[-1] * pair.change
    step = solve(step)
    if pairs:
        step *= pairs[-1].curvature / np.vdot(pairs[-1].change, solve(pairs[-1].change))
    for pair, share in zip(pairs, reversed(shares), strict=True):
        step += (share - np.vdot(pair.change, step) / pair.curvature) * pair.move
    return step


def _remainder(decrements: list[float]) -> float:
    """The sum of all later decrements, if they keep falling geometrically."""
    recent = decrements[-RATE_WINDOW:]
    if len(recent) < 2 or min(recent) <= 0:
        return np.inf
    rate = max((recent[-1] / recent[0]) ** (1 / (len(recent) - 1)), FASTEST_RATE)
    return recent[-1] * rate / (1 - rate) if rate < 1 else np.inf


def _ridge_bound(objective: Objective, point: Point) -> float:
    """A proof, where a diagonal could hide a flat direction: f − f* ≤ Σ g²/(2·l2), relative."""
    l2, squares = objective.penalty.l2[1:], (point.gradient[:, 1:] ** 2).sum(axis=0)
    if not l2.any():
        return np.inf
    return (squares[l2 > 0] / l2[l2 > 0]).sum() / 2 / point.value
