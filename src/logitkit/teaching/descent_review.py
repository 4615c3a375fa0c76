"""Judging a descent: its largest safe rate, its distance from the optimum, and why it fell short if it did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Context
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from logitkit.fitting.inputs.features import place
from logitkit.fitting.softmax.maximum import is_separated
from logitkit.formula.design import Design
from logitkit.matrices.dense import Dense
from logitkit.matrices.source import Block, logits
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.objective import NotFiniteError, Point, require_finite
from logitkit.solvers.smooth.choice import approximate
from logitkit.solvers.smooth.newton import newton
from logitkit.solvers.solution import MOST_UNKNOWNS, Approximation, Stopping, pass_cost
from logitkit.teaching.descent import Landscape, Schedule, Trail

FAR_SHARE = 0.02  # A descent is far off if it leaves this share of the loss of a model without columns.
REVIEW = Stopping(tol=0.03, max_iter=20)  # An exact solver needs no more to tell near from far.
UNNOTICED = 2e7  # Nanoseconds that a review may take after even the shortest descent.
REVIEWED_ROWS = 1000
BADLY_SCALED = 10  # Columns whose sizes differ by this factor slow a descent a hundredfold.
RECENT = 10  # Iterations.
NOISY_RATE = 0.04  # Of the stable rate. Below it, the noise of batches does not leave a descent far off.
MOST_POWER_STEPS = 60
POWER_TOLERANCE = 1e-5
MOST_DRAWN_STEPS = 50
NEWTON_DONE = 1e-16  # A distance from the minimum, as a share of the first loss.

SEPARATED = (
    "The classes are separated, wholly or in part, so there is no optimum: the loss keeps falling as the "
    "coefficients grow, and their values depend on where the descent stops. "
    "With alpha above 0 there is an optimum."
)


@dataclass(frozen=True, eq=False)
class Distance:
    """How far a descent stopped from the exact optimum. Print it for a sentence.

    Attributes:
        exists: Whether there is an optimum. There is none if the classes are separated.
        loss: Where the descent stopped, as in `History.loss`.
        lowest_loss: At the optimum or, if there is none, the limit that the loss can approach.
        coef_distance: The Euclidean distance to the optimum, intercept included. Infinite if there is none.
        coef, intercept: The optimum's, shaped as `coef_` and `intercept_`. None if there is none.
    """

    exists: bool
    loss: float
    lowest_loss: float
    coef_distance: float
    coef: np.ndarray | None
    intercept: np.ndarray | None

    @property
    def excess_loss(self) -> float:
        return max(self.loss - self.lowest_loss, 0.0)

    def __str__(self) -> str:
        if not self.exists:
            limit = round(self.lowest_loss, 4)
            return f"The loss is {self.loss:.4g}, and could approach {limit:g}. {SEPARATED}"
        return (
            f"The loss is {self.loss:.6g}, which is {self.excess_loss:.2g} above the optimum's "
            f"{self.lowest_loss:.6g}. The coefficients are {self.coef_distance:,.4g} away from it."
        )


def distance_from_optimum(landscape: Landscape, theta: np.ndarray) -> Distance:
    loss = require_finite(landscape.objective.evaluate(theta)).value / landscape.weight
    best, lowest = exact_optimum(landscape, theta)
    if best is None:
        return Distance(False, loss, lowest, np.inf, None, None)
    distance = float(np.linalg.norm(landscape.objective.summing_to_zero(theta - best)))
    return Distance(True, loss, lowest, distance, best[:, 1:], best[:, 0])


@dataclass(frozen=True, eq=False)
class Review:
    """A convergence check that costs no more than the descent: after few passes over many rows, it uses a sample."""

    landscape: Landscape
    schedule: Schedule
    trail: Trail
    design: Design

    @cached_property
    def stable_rate(self) -> float:
        with np.errstate(all="ignore"):
            return stable_rate(self.landscape, self._sample, self.schedule, self._curvature)

    def complaint(self, end: Point | None) -> str | None:
        """`end` is what `descend` returned."""
        with thread_pool(), np.errstate(all="ignore"):
            if end is None:
                stop = f"Gradient descent diverged, and stopped after {self.trail.passes:,} iterations"
                return " ".join([f"{stop}, before it would overflow.", self._too_fast(), *self._scaling()])
            null, exact = self._null_value(), self._exact_value()
            # A step of 1/L would gain at least ‖g‖²/2L.
            one_step = end.value - np.vdot(end.gradient, end.gradient) / (2 * self._curvature)
            lowest = max(np.nanmin([null, exact, one_step, self._losses.min() * self.landscape.weight]), 0)
            if end.value - lowest <= FAR_SHARE * null:
                return None
            state = (
                f"Gradient descent has not converged after {self.trail.passes:,} iterations: its loss is "
                f"{end.value / self.landscape.weight:.4g}, where {lowest / self.landscape.weight:.4f} "
                "is within reach."
            )
            # One row on the wrong side costs at least log 2.
            weight = self.landscape.rows.outcome.weights()
            separated = not self.landscape.alpha and exact < np.log(2) * weight[weight > 0].min()
            return " ".join([state, self._cause(end.value > null), *self._scaling(), *[SEPARATED] * int(separated)])

    def _cause(self, worse_than_null: bool) -> str:
        rate = self.schedule.rate / (1 + self.schedule.decay * self.trail.passes)
        rose = (np.diff(self._losses[-RECENT:]) > 0).any() or self._losses[-1] > self._losses.min()
        if rate > self.stable_rate and (rose or worse_than_null):
            return self._too_fast()
        if self._in_batches and rate > NOISY_RATE * self.stable_rate and (rose or self.trail.passes == 1):
            return "Small batches give noisy steps. Set decay above 0, raise batch_size or lower the rate."
        if rate < self.stable_rate / 4:
            cure = "Raise it" if self.schedule.rate < self.stable_rate / 4 else "Lower decay"
            return f"The rate of {rate:.3g} is small: {self._advice()}. {cure}, or raise n_iterations."
        return "It is still on its way down. Raise n_iterations."

    def _too_fast(self) -> str:
        cause = f"With learning_rate={self.schedule.rate:g} the steps overshoot: {self._advice()}."
        return f"{cause} Batches need far less than that, or a decay, to settle." if self._in_batches else cause

    def _advice(self) -> str:
        if not self.stable_rate:
            return "no rate is stable for values as large as these"
        rounded = float(Context(prec=2, rounding=ROUND_DOWN).create_decimal(self.stable_rate))
        return f"any rate below {rounded:g} is stable for these data"

    def _scaling(self) -> Iterator[str]:
        """The largest column limits the rate, and the least variable converges slowest. The intercept's size is 1."""
        X = self._sample.rows.X
        share = np.full((1, X.shape[0]), 1 / X.shape[0])
        mean, size = X.transposed_times(share)[0], np.sqrt(X.transposed_times(share, squared=True)[0])
        size[np.isnan(size)] = np.inf
        spread = np.where(size < np.inf, np.sqrt(np.abs(size**2 - mean**2)), np.inf)
        # Far from 0, a column is nearly collinear with the intercept. Constant or sparse ones are skipped.
        width = np.where((spread > 1e-7 * size) & isinstance(X, Dense), spread / np.hypot(1, mean), np.inf)
        if size.max(initial=1) > BADLY_SCALED * width.min(initial=1):
            worst = int(np.fmax(size, 1 / width).argmax())
            yield (
                "Scale the columns first, as scikit-learn's StandardScaler does: "
                f"{place(self.design, worst)} has a mean of {mean[worst]:.3g} "
                f"and a spread of {spread[worst]:.3g}."
            )

    def _null_value(self) -> float:
        if not self.landscape.intercept:
            return self.landscape.weight * np.log(max(self.landscape.likelihood.n_logits, 2))
        totals = self.landscape.likelihood.class_totals(self.landscape.rows.outcome)
        return -xlogy(totals, totals / totals.sum()).sum()

    def _exact_value(self) -> float:
        try:
            return _solve_exactly(self.landscape, self.trail.theta, REVIEW).last.value if self._thorough else np.inf
        except NotFiniteError:  # The squares of X overflow, which the descent itself never forms.
            return np.inf

    @property
    def _in_batches(self) -> bool:
        return self.landscape.batch(self.schedule) < self.landscape.rows.X.shape[0]

    @cached_property
    def _thorough(self) -> bool:
        return max(self.trail.passes, UNNOTICED / pass_cost(self.landscape.objective)) >= REVIEW.max_iter

    @cached_property
    def _sample(self) -> Landscape:
        return self.landscape if self._thorough else thinned(self.landscape, REVIEWED_ROWS)

    @cached_property
    def _curvature(self) -> float:
        return greatest_curvature(self._sample)

    @cached_property
    def _losses(self) -> np.ndarray:
        return self.trail.losses()[1]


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


def _solve_exactly(landscape: Landscape, theta: np.ndarray, stopping: Stopping) -> Approximation:
    """For the columns as given. Where many points are optimal, starting from theta finds one near it."""
    objective = landscape.centred_objective
    start, null = objective.summing_to_zero(objective.from_original(theta)), objective.null_theta()
    if not objective.evaluate(start).value < 2 * objective.evaluate(null).value:  # The descent went astray.
        start = null
    solution = approximate(objective, stopping, start)
    return solution._replace(theta=objective.to_original(solution.theta))


def newton_way(landscape: Landscape, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Theta and the loss for each unit of weight, at the start and after each of Newton's steps."""
    _require_room_for_hessian(start, "Newton's method", "Set newton=False.")
    objective, points = landscape.centred_objective, []
    for point, distance, *_ in newton(objective, objective.summing_to_zero(objective.from_original(start))):
        points.append(point)
        if distance <= NEWTON_DONE * points[0].value or len(points) > MOST_DRAWN_STEPS:
            break
    thetas, losses = [point.theta for point in points], np.array([point.value for point in points]) / landscape.weight
    return np.array([objective.to_original(theta) for theta in thetas]), losses


def _require_room_for_hessian(theta: np.ndarray, what: str, cure: str) -> None:
    if theta.size > MOST_UNKNOWNS:
        raise InputError(f"{what} is limited to {MOST_UNKNOWNS:,} coefficients, not {theta.size:,}. {cure}")


def loss_on_grid(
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


class ExactOptimum(NamedTuple):
    theta: np.ndarray | None  # None if the classes are separated.
    loss: float  # For each unit of weight. Without an optimum, the limit that it can approach.


def exact_optimum(landscape: Landscape, near: np.ndarray) -> ExactOptimum:
    if not landscape.alpha:
        _require_room_for_hessian(near, "Deciding whether there is an optimum", "With alpha above 0 there always is.")
    best = _solve_exactly(landscape, near, Stopping(tol=1e-8))
    separated = not landscape.alpha and is_separated(landscape.centred_objective)
    return ExactOptimum(None if separated else best.theta, best.last.value / landscape.weight)
