"""Gradient descent as the textbooks have it, and its history.

The gradient is that of all rows (Cauchy 1847), or of a batch of them in turn (Robbins and Monro 1951). There
is no line search and no stopping rule, and the columns are taken as given: the path is the point.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.likelihood import Likelihood
from logitkit.runtime.pickling import stored_as
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.columns import Penalty
from logitkit.solvers.objective import Objective, Point, require_finite
from logitkit.solvers.solution import CALL, pass_cost
from logitkit.teaching.row_steps import Pace, SingleRows, losses_at, take_passes

LARGEST = 1e100  # A coefficient or loss beyond this is on its way to overflow.
STRETCH_VALUES = 2**17  # Of row orders or coefficients, in one compiled call: 1 MB, and Ctrl-C never waits.
MOST_ENTRIES = 2**14
MOST_VALUES = 2**20  # Of coefficients: 8 MB.
FEWEST_ENTRIES = 4  # However wide the model: the start and the end must survive a thinning.


@dataclass(frozen=True)
class Schedule:
    """After t passes the rate is rate / (1 + decay·t)."""

    rate: float
    decay: float = 0.0
    batch_size: int | None = None  # None is all the rows.
    averaged: bool = True  # Whether a batch's gradient is its rows' mean or their sum.


@dataclass(frozen=True, eq=False)
class Landscape:
    """A descent's objective: the loss of rows in memory, not centred, plus alpha/2 · ‖coef‖²."""

    rows: Block
    likelihood: Likelihood
    alpha: float = 0.0
    intercept: bool = True

    @cached_property
    def weight(self) -> float:
        outcome = self.rows.outcome
        return float(outcome.weight.sum()) if outcome.weight.size else len(outcome.y)

    @cached_property
    def objective(self) -> Objective:
        return self._objective(centred=False)

    @cached_property
    def centred_objective(self) -> Objective:
        """The same function, as the exact solvers want it."""
        return self._objective(centred=self.intercept)

    def batch(self, schedule: Schedule) -> int:
        n = self.rows.X.shape[0]
        return min(schedule.batch_size or n, n)

    def _objective(self, centred: bool) -> Objective:
        ones = np.ones(self.rows.X.shape[1])
        penalty = Penalty(np.zeros(len(ones) + 1), np.append(0.0, self.alpha * ones))
        free = np.append(self.intercept, ones).astype(bool)
        return Objective(MemorySource.of(self.rows, centred), penalty, free, self.likelihood)


def descend(
    landscape: Landscape, schedule: Schedule, trail: Trail, passes: int, shuffler: np.random.Generator | None
) -> Point | None:
    """Extend the trail, and return its end. If it would overflow, stop before that and return None."""
    objective, stepper, last = (landscape.objective, _Stepper(landscape, schedule, shuffler), trail.passes + passes)
    with thread_pool(), np.errstate(over="ignore", invalid="ignore"):
        point = require_finite(objective.evaluate(trail.theta))
        trail.begin(point.value / landscape.weight)
        while trail.passes < last:
            thetas, values = stepper.stretch(point, trail.passes, last)
            point = objective.evaluate(thetas[-1])
            losses = np.append(values, point.value) / landscape.weight
            sound = (losses < LARGEST) & (np.abs(thetas).max(axis=(1, 2)) < LARGEST)
            kept = np.logical_and.accumulate(sound)
            trail.extend(thetas[kept], losses[kept])
            if not kept[-1]:
                return None
    return point


class _Stepper:
    """Takes one pass at a time, or many where the interpreter would cost more than a pass does."""

    def __init__(self, landscape: Landscape, schedule: Schedule, shuffler: np.random.Generator | None) -> None:
        self.landscape, self.schedule = landscape, schedule
        self.n, self.batch = landscape.rows.X.shape[0], landscape.batch(schedule)
        self.shuffler = shuffler if self.batch < self.n else None
        is_small = pass_cost(landscape.objective) < 1.5 * CALL
        self.most_passes = STRETCH_VALUES // max(self.n, prod(landscape.objective.shape)) if is_small else 1

    @cached_property
    def rows(self) -> SingleRows:
        return SingleRows.of(self.landscape.rows.X)

    def stretch(self, start: Point, made: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """Theta after each of some passes, and the objective's value at all of them but the last."""
        count, pace = max(min(self.most_passes, last - made), 1), self._pace(made)
        if count == 1 and self.batch == self.n:  # The gradient is at hand, and was summed on threads.
            step = pace.rate / (1 + pace.decay * made) / (self.n if pace.averaged else 1)
            return (start.theta - step * start.gradient)[None], np.empty(0)
        orders = np.tile(np.arange(self.n), (count, 1))
        if self.shuffler:
            self.shuffler.permuted(orders, axis=1, out=orders)
        outcome = self.landscape.rows.outcome
        thetas, met = take_passes(self.rows, outcome, start.theta, orders, pace)
        # With full batches, the loss computed during a pass is that at the end of the previous pass.
        losses = met[1:] if self.batch == self.n or count == 1 else losses_at(self.rows, outcome, thetas[:-1])
        return thetas, losses + self.landscape.alpha / 2 * np.square(thetas[:-1, :, 1:]).sum(axis=(1, 2))

    def _pace(self, made: int) -> Pace:
        schedule, landscape = self.schedule, self.landscape
        # A mean is taken by weight, and each batch is taken to hold its even share of that.
        rate = schedule.rate * (self.n / landscape.weight if schedule.averaged else 1.0)
        return Pace(
            rate=rate,
            decay=schedule.decay,
            made=float(made),
            batch=self.batch,
            averaged=schedule.averaged,
            l2=landscape.alpha / self.n,
            intercept=landscape.intercept,
        )


# The history of a descent, in memory that does not grow with its length.


@dataclass(frozen=True, eq=False)
class History:
    """The path that a descent took. Iteration 0 is the start.

    A long one is thinned, least at the beginning, where most happens. The start and the end always stay.

    Attributes:
        iterations: The iterations after which the loss was kept: all of them, up to 16,383.
        loss: The log loss and any penalty, for each unit of row weight.
        coef_iterations: The same as `iterations`, or fewer where the coefficients would pass 8 MB.
        coef: `coef_` after each of those.
        intercept: `intercept_` after each of those.
    """

    iterations: np.ndarray
    loss: np.ndarray
    coef_iterations: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray


@stored_as("log")
class _Log:
    """Values by iteration. Past its capacity it drops half, so an addition takes constant time on average."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.count = capacity, 0
        self.pieces: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, iterations: np.ndarray, values: np.ndarray) -> None:
        self.pieces.append((iterations, values))
        self.count += len(iterations)
        if self.count > self.capacity:
            iterations, values = self.read()
            # Those with the smallest odd factor: every iteration up to some m, every second up to 2m, …
            odd_factor = iterations // np.maximum(iterations & -iterations, 1)
            odd_factor[-1] = 0
            kept = np.sort(np.argsort(odd_factor, kind="stable")[: self.capacity // 2])
            self.pieces, self.count = [(iterations[kept], values[kept])], len(kept)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        iterations, values = zip(*self.pieces, strict=True)
        return np.concatenate(iterations), np.concatenate(values)


@stored_as("trail")
class Trail:
    """A descent so far. Further passes may go on from it, over the same rows or others."""

    def __init__(self, start: np.ndarray) -> None:
        self.theta, self.passes = start, 0
        self._losses = _Log(MOST_ENTRIES)
        self._thetas = _Log(min(max(MOST_VALUES // start.size, FEWEST_ENTRIES), MOST_ENTRIES))

    def begin(self, loss: float) -> None:
        """Note the loss at the start, unless the descent is already under way."""
        if not self._losses.count:
            self._note(np.array([0]), self.theta[None], np.array([loss]))

    def extend(self, thetas: np.ndarray, losses: np.ndarray) -> None:
        """Note where each of some further passes ended."""
        if len(thetas):
            self._note(self.passes + 1 + np.arange(len(thetas)), thetas, losses)
            self.theta, self.passes = thetas[-1].copy(), self.passes + len(thetas)

    def losses(self) -> tuple[np.ndarray, np.ndarray]:
        return self._losses.read()

    def history(self) -> History:
        iterations, thetas = self._thetas.read()
        return History(*self.losses(), iterations, thetas[..., 1:], thetas[..., 0])

    def _note(self, iterations: np.ndarray, thetas: np.ndarray, losses: np.ndarray) -> None:
        self._losses.add(iterations, losses)
        self._thetas.add(iterations, thetas.copy())
