"""What a descent is measured against: the largest safe rate, and where an exact solver gets to."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logitkit.fitting.softmax.maximum import is_separated
from logitkit.matrices.matrix import logits
from logitkit.matrices.source import Block
from logitkit.runtime.errors import InputError
from logitkit.solvers.smooth.choice import approximate
from logitkit.solvers.smooth.newton import newton
from logitkit.solvers.solution import MOST_UNKNOWNS, Approximation, Stopping
from logitkit.teaching.descent import Landscape, Schedule

MOST_POWER_STEPS = 60
POWER_TOLERANCE = 1e-5
MOST_NEWTON_STEPS = 50
NEWTON_DONE = 1e-16  # A distance from the minimum, as a share of the first loss.


def thinned(landscape: Landscape, size: int) -> Landscape:
    """About `size` evenly spaced rows, weighted to stand for all."""
    n = landscape.rows.X.shape[0]
    X, outcome, *_ = landscape.rows.take(np.arange(0, n, max(n // size, 1)))
    weight = outcome.weights() * (n / len(outcome.y))
    return replace(landscape, rows=Block(X, outcome._replace(weight=weight)))


def greatest_curvature(landscape: Landscape) -> float:
    """L, which no eigenvalue of the objective's Hessian exceeds anywhere. It is found by power iteration."""
    X, weight = landscape.rows.X, landscape.rows.outcome.weights()
    direction, eigenvalue = np.random.default_rng(0).standard_normal(X.shape[1] + 1), 0.0
    for _ in range(MOST_POWER_STEPS):
        direction[0] *= landscape.intercept
        direction /= np.linalg.norm(direction)
        moves = weight * (direction[0] + X.times(direction[None, 1:]))
        direction = np.append(landscape.intercept * moves.sum(), X.transposed_times(moves))
        previous, eigenvalue = eigenvalue, float(np.linalg.norm(direction))
        if not previous * (1 + POWER_TOLERANCE) < eigenvalue < np.inf:
            break
    return _row_curvature(landscape) * np.nan_to_num(eigenvalue, nan=np.inf, posinf=np.inf) + landscape.alpha


def stable_rate(landscape: Landscape, sample: Landscape, schedule: Schedule, curvature: float) -> float:
    """2/L, below which every full step lowers the loss.

    For a batch, L lies between that of all rows and that of the longest (Gower and others 2019,
    "SGD: general analysis and improved rates", proposition 3.8).
    """
    n, batch, (X, outcome, *_) = landscape.rows.X.shape[0], landscape.batch(schedule), sample.rows
    per_row = curvature / n
    if batch < n:
        lengths = landscape.intercept + X.times(np.ones((1, X.shape[1])), squared=True)[0]
        longest = np.nanmax(lengths * outcome.weights()) * len(lengths) / n
        share = n * (batch - 1) / (batch * (n - 1))
        per_row += (1 - share) * np.fmax(_row_curvature(landscape) * longest + landscape.alpha / n - per_row, 0)
    return float(np.divide(2, per_row * (n / landscape.weight if schedule.averaged else batch)))


def solve_exactly(landscape: Landscape, theta: np.ndarray, stopping: Stopping) -> Approximation:
    """For the columns as given. Where many points are optimal, starting from theta finds one near it."""
    objective = landscape.centred_objective
    start, null = _summing_to_zero(objective.from_original(theta)), objective.null_theta()
    if not objective.evaluate(start).value < 2 * objective.evaluate(null).value:  # The descent went astray.
        start = null
    solution = approximate(objective, stopping, start)
    return solution._replace(theta=objective.to_original(solution.theta))


def coefficient_distance(theta: np.ndarray, other: np.ndarray) -> float:
    return float(np.linalg.norm(_summing_to_zero(theta - other)))


def newton_way(landscape: Landscape, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Theta and the loss for each unit of weight, at the start and after each of Newton's steps."""
    require_room_for_hessian(start, "Newton's method", "Set newton=False.")
    objective, points = landscape.centred_objective, []
    for point, distance, *_ in newton(objective, _summing_to_zero(objective.from_original(start))):
        points.append(point)
        if distance <= NEWTON_DONE * points[0].value or len(points) > MOST_NEWTON_STEPS:
            break
    thetas, losses = [point.theta for point in points], np.array([point.value for point in points]) / landscape.weight
    return np.array([objective.to_original(theta) for theta in thetas]), losses


def require_room_for_hessian(theta: np.ndarray, what: str, cure: str) -> None:
    if theta.size > MOST_UNKNOWNS:
        raise InputError(f"{what} is limited to {MOST_UNKNOWNS:,} coefficients, not {theta.size:,}. {cure}")


def loss_surface(
    landscape: Landscape, theta: np.ndarray, pair: list[int], across: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """The loss for each unit of weight as two entries of a binary theta vary, of shape (up, across)."""
    X, outcome, *_ = landscape.rows
    directions = np.zeros((3, theta.shape[1]))
    directions[0] = theta[0]
    directions[:, pair] = [[0, 0], [1, 0], [0, 1]]
    rest, first, second = logits(X, directions, outcome)
    losses = [
        [landscape.likelihood.residuals((rest + a * first + b * second)[None], outcome)[0] for a in across] for b in up
    ]
    squares = directions[0, 1:] @ directions[0, 1:] + (pair[0] > 0) * across**2 + (pair[1] > 0) * up[:, None] ** 2
    return (np.array(losses) + landscape.alpha / 2 * squares) / landscape.weight


def _row_curvature(landscape: Landscape) -> float:
    """p·(1 − p) ≤ ¼, and no eigenvalue of diag(p) − p·pᵀ exceeds ½ (Böhning 1992)."""
    return 0.5 if landscape.likelihood.symmetric else 0.25


def _summing_to_zero(theta: np.ndarray) -> np.ndarray:
    """What is common to all of many classes changes no probability."""
    return theta - theta.mean(axis=0) if len(theta) > 1 else theta


# The exact optimum of a gradient descent's objective, or the finding that there is none.


class ExactOptimum(NamedTuple):
    theta: np.ndarray | None  # None if the classes are separated.
    loss: float  # For each unit of weight. Without an optimum, the limit that it can approach.


def exact_optimum(landscape: Landscape, near: np.ndarray) -> ExactOptimum:
    if not landscape.alpha:
        require_room_for_hessian(near, "Deciding whether there is an optimum", "With alpha above 0 there always is.")
    best = solve_exactly(landscape, near, Stopping(tol=1e-8))
    separated = not landscape.alpha and is_separated(landscape.centred_objective)
    return ExactOptimum(None if separated else best.theta, best.last.value / landscape.weight)
