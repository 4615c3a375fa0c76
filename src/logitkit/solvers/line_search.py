"""A step length that meets Wolfe's conditions (Nocedal and Wright 2006, section 3.5)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from logitkit.solvers.objective import Objective, Point, inner

SUFFICIENT_DECREASE = 1e-4
FLATTER = 0.7  # A shortened step must leave at most this share of the slope.
ROUNDING = 1e-13  # Values closer than this, relative, cannot be told apart; their slopes still can.
COARSE_ROUNDING = 1e-8  # The most that it can be where a logit's terms cancel, as two timestamps' do.
MOST_TRIALS = 30


class Evaluated(Protocol):
    @property
    def theta(self) -> np.ndarray: ...

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> np.ndarray: ...


P = TypeVar("P", bound=Evaluated)


class Found(NamedTuple, Generic[P]):
    point: P
    passes: int

    def point_by(self, evaluate: Callable[[np.ndarray], P]) -> P:
        """With all that the `evaluate` given to the search finds, which only its first trial has."""
        return self.point if self.passes == 1 else evaluate(self.point.theta)


class _Trial(NamedTuple):
    length: float
    rise: float
    slope: float


def search(
    objective: Objective, start: Point, step: np.ndarray, evaluate: Callable[[np.ndarray], Point] | None = None
) -> Found[Point] | None:
    """A lower point along the step, or None if rounding hides all progress. `evaluate` serves the first trial."""
    l1, total = objective.penalty.l1, objective.total(start)
    lasso = bool(l1.any())

    def slope_at(point: Point, side: int) -> float:
        """From the right or the left, which differ where a coefficient is 0."""
        signs = np.sign(np.where(point.theta == 0, side * step, point.theta)) if lasso else None
        return inner(point.gradient if signs is None else point.gradient + l1 * signs, step)

    def attempt(length: float, first: bool) -> tuple[Point, float, float]:
        point = (evaluate if evaluate and first else objective.evaluate)(
            objective.penalty.moved(start.theta, length * step)
        )
        return point, objective.total(point) - total, slope_at(point, -1)

    promise = objective.first_order_change(start, step)
    return _wolfe(attempt, total, promise, slope_at(start, 1) if lasso else promise, ROUNDING * total)


def search_smooth(
    evaluate: Callable[[np.ndarray], P], start: P, step: np.ndarray, slope: float, noise: float
) -> P | None:
    """The same for any smooth loss with this `slope` along the step, whose values are rounded by `noise`."""

    def attempt(length: float, _: bool) -> tuple[P, float, float]:
        point = evaluate(start.theta + length * step)
        return point, point.value - start.value, slope + inner(point.gradient - start.gradient, step)

    found = _wolfe(attempt, start.value, slope, slope, noise)
    return found and found.point


def _wolfe(
    attempt: Callable[[float, bool], tuple[P, float, float]], value: float, promise: float, slope: float, noise: float
) -> Found[P] | None:
    """`attempt` gives the point at a length, with its rise and slope. The whole step would rise by `promise`.

    An extreme value in X puts a kink in the objective, where its row changes sides. Stopping short of the kink,
    as plain backtracking does, leaves the row without curvature, and the next step would run into it again.
    """
    if not promise < 0:
        return None
    low, high, found = _Trial(0.0, 0.0, slope), None, None
    # No loss is negative, so a step that promises many times the whole value has met a flat tail.
    length = min(1.0, 10 * value / -promise)
    for passes in range(1, MOST_TRIALS + 1):
        point, rise, slope = attempt(length, passes == 1)
        trial = _Trial(length, rise, slope)
        # A convex objective rises by at most the length times its slope there. Any more is rounding too.
        rounded = rise <= noise or length * slope < rise <= COARSE_ROUNDING * value
        if rise <= SUFFICIENT_DECREASE * length * promise or (rounded and slope <= -promise / 2):
            found, low = Found(point, passes), trial
            if high is None or slope >= FLATTER * promise:
                return found
        else:
            high = trial
        length = _between(low, high or trial)
    return found and found._replace(passes=MOST_TRIALS)


def _between(low: _Trial, high: _Trial) -> float:
    """Where the slope is 0 if the two ends fit a parabola, and otherwise where their tangents cross: at the kink."""
    width, turn = high.length - low.length, high.slope - low.slope
    if not (0 < turn < np.inf and high.rise < np.inf):
        return low.length + width / 10
    crossing = (high.slope - (high.rise - low.rise) / width) / turn
    if abs(crossing - 0.5) < 0.1:
        return low.length + width * min(max(-low.slope / turn, 0.1), 0.9)
    return low.length + width * (crossing if 0 < crossing < 1 else 0.5)
