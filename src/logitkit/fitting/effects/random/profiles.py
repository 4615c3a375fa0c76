"""Profile limits for any smooth function of the effects' covariance.

A spring pulls the function's value towards a target. Wherever the spring and the loss balance, the other parameters
are at their best for that value, so the point lies on the profile. A limit is where the loss has risen by χ²/2. No
constraint is needed, and a variance of 0 or a correlation of 1 is reached like any other value.

With few groups the likelihood favours variances that are too small, and its limits miss. The restricted likelihood
allows for the coefficients having been estimated, and differs little where groups are many.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from logitkit.fitting.effects.random.linearisation import WorkingModel
from logitkit.fitting.effects.random.marginal import NOISE, Points
from logitkit.fitting.effects.random.search import ACCURATE, LARGEST_ERROR, Search, SearchResult, refined
from logitkit.solvers.smooth.flat import LocalModel, descend

STIFFNESS = 10.0  # Of the spring, beside the loss's own curvature. It outweighs any part of a profile that is concave.
NUDGE = 0.3  # In standard errors. At a variance of exactly 0 every slope is 0, and no search would leave it.
NEAR = 1e-5  # In standard errors: of a limit, and of a value that is at the end of its range.
LEAST_PROMISE = NEAR**2  # A promised decrease that leaves the value about so near.
FURTHEST = 1e6  # In standard errors of a variance, which is about a thousand of its root.
MOST_STEPS = 200

# Of the effects' covariance, for the random columns as given: a value, and its slope by that matrix.
OfCovariance = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _NotConvergedError(Exception):
    pass


class _Spring(NamedTuple):
    function: OfCovariance
    target: float
    stiffness: float


class Profiles:
    """Its coordinates are those of the chart at the maximum."""

    def __init__(self, search: Search, found: SearchResult, axes: np.ndarray, restricted: bool) -> None:
        """`axes` takes the root to that of the random columns as given."""
        self._search, self._chart, self._axes = search, found.chart, axes
        self._maximum = self._latest = found.point
        self._working = WorkingModel(search.likelihood, found.point, search.moving) if restricted else None
        self._nudge = NUDGE * ~found.chart.inner
        self._centres: dict[Points, tuple[np.ndarray, float]] = {}  # The least loss, by each quadrature.

    def limit(self, function: OfCovariance, end: float, level: float) -> float:
        """On the side of this end of the function's range. NaN if it was not found."""
        self._latest, likelihood = self._maximum, self._search.likelihood
        try:
            while True:
                points, (theta, value) = self._latest.points, self._trace(function, end, float(ndtri((1 + level) / 2)))
                if self._search.points is not None:
                    return value
                self._loss(theta)  # Larger variances may need more points than the estimate did.
                self._latest, error = refined(likelihood, self._chart, self._latest, ACCURATE)
                if self._latest.points == points:
                    return value if error <= LARGEST_ERROR else np.nan
        except _NotConvergedError:
            return np.nan

    def _trace(self, function: OfCovariance, end: float, radius: float) -> tuple[np.ndarray, float]:
        """The point and value at which the root of twice the loss's rise is the radius, or else at the end."""
        from scipy.optimize import brentq  # Slow to import.

        if (rule := self._latest.points) not in self._centres:
            self._centres[rule] = self._balance(_Spring(function, 0.0, 0.0), np.zeros(len(self._nudge)))
        centre, least = self._centres[rule]
        estimate = self._value(function, centre)[0]
        error = float(np.linalg.norm(self._value(function, centre + self._nudge)[1]))
        points, excesses = {0.0: centre}, {0.0: -radius}

        def excess(pull: float) -> float:
            """With the target so many standard errors from the estimate."""
            if pull not in points:
                spring = _Spring(function, estimate + np.copysign(pull * error, end - estimate), STIFFNESS / error**2)
                points[pull], loss = self._balance(spring, points[max(each for each in points if each < pull)])
                excesses[pull] = np.sqrt(2 * max(loss - least, 0)) - radius
            return excesses[pull]

        inside, pull = 0.0, radius
        while abs(end - self._value(function, points[inside])[0]) > NEAR * error:
            if excess(pull) > 0:
                excess(pull := brentq(excess, inside, pull, xtol=NEAR, rtol=NEAR))
                return points[pull], self._value(function, points[pull])[0]
            if pull > FURTHEST:
                raise _NotConvergedError
            inside, pull = pull, 2 * pull
        return points[inside], end

    def _balance(self, spring: _Spring, start: np.ndarray) -> tuple[np.ndarray, float]:
        """The point, and the loss there without the spring."""

        def surface(theta: np.ndarray) -> LocalModel:
            (loss, gradient), (value, slope) = self._loss(theta), self._value(spring.function, theta)
            if not np.isfinite(loss + value):
                return LocalModel.out_of_reach(theta)
            force = spring.stiffness * (value - spring.target)
            stiff = spring.stiffness * np.outer(slope, slope)
            inverse = np.eye(len(theta)) - stiff / (1 + stiff.trace())
            total = loss + force * (value - spring.target) / 2
            return LocalModel(theta, total, gradient + force * slope, inverse, NOISE * abs(total))

        if np.isfinite((first := surface(start + self._nudge)).value):
            descent = descend(surface, first, np.empty((len(start), 0)), LEAST_PROMISE, MOST_STEPS)
            if descent.converged:
                stretch = self._value(spring.function, descent.point.theta)[0] - spring.target
                return descent.point.theta, descent.point.value - spring.stiffness * stretch**2 / 2
        raise _NotConvergedError

    def _loss(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        point = self._search.likelihood.near(self._latest, *self._chart.parameters(theta))
        if point is None or not np.isfinite(point.value):
            return np.inf, np.zeros(len(theta))
        self._latest = point
        if self._working is None:
            return point.value, self._chart.gradient(point)
        value, slope = self._working.restriction(point.root)
        return point.value + value, self._chart.gradient(point._replace(by_root=point.by_root + slope))

    def _value(self, function: OfCovariance, theta: np.ndarray) -> tuple[float, np.ndarray]:
        root = self._axes @ self._chart.parameters(theta)[1]
        value, slope = function(root @ root.T)
        by_root = np.tensordot(self._chart.root_axes, self._axes.T @ (slope + slope.T) @ root)
        return value, np.pad(by_root, (len(theta) - len(by_root), 0))
