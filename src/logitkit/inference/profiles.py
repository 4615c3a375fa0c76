"""Profile-likelihood limits and likelihood-ratio statistics for combinations of theta.

A limit is solved for directly, as in Venzon and Moolgavkar (1988): each step goes to the farthest point of
the level set of a quadratic model. Where that model misleads, the limit is bracketed by refitting, which takes
about five times as long.

If the loss is not convex, each local minimum of the restricted fits traces a branch, and the profile is the lowest
of them. The values that it accepts may then have gaps. The limits are the outermost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import chdtri

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Source
from logitkit.runtime.threads import in_order
from logitkit.solvers.smooth.flat import LocalModel, Smooth, Surface, descend, learn, loss_surface, moved_to, solved
from logitkit.solvers.smooth.lbfgs import Lbfgs

T = TypeVar("T")
BranchSearch = Callable[
    [LocalModel, np.ndarray], list[LocalModel]
]  # From a minimum with theta·held fixed to all such, lowest first.

LIMIT_ERROR = 1e-9  # In standard errors.
TEST_ERROR = 1e-9  # In a restricted fit's loss.
SAME_LOSS = 1e-6  # From a refit this near its target, one Newton step finds the limit to rounding.
MOST_DIRECT_STEPS = 25
MOST_REFITS = 200
MOST_BRANCHES = 20
UNBOUNDED = 1e6  # A profile that is still flat this many times the estimate or its error from 0 never rises.
WALK = 8  # Refits on the way from an estimate to 0, each started from the last.
BRACKET_TOLERANCE = 1e-9  # As a share of the first stride.
THREADED_COSTS = 5e4, 4e6  # Of one product with the matrix, in nanoseconds.


class _End(NamedTuple):
    """Where a branch of a profile reaches its target."""

    limit: float  # NaN if it was not found, and infinite if the profile is flat.
    point: LocalModel


def _only_minimum(point: LocalModel, held: np.ndarray) -> list[LocalModel]:
    return [point]


@dataclass(frozen=True, eq=False)
class Profile:
    """A loss around its minimum. The surfaces are the same loss, from the cheapest to the safest."""

    surfaces: Sequence[Surface]
    optimum: LocalModel
    origin: LocalModel  # A point far from any flat tail, to start again from.
    axes: Any  # Takes a point's theta to the objective's, in whose terms all questions are put.
    # If the loss is not convex: its other local minima, and how to find those of a restricted fit.
    rivals: Sequence[LocalModel] = ()
    search: BranchSearch = _only_minimum

    def rise(self, point: LocalModel) -> float:
        """The likelihood-ratio statistic of a restricted fit."""
        return 2 * (point.value - self.optimum.value)

    def restricted(self, held: np.ndarray) -> LocalModel:
        """The minimum with theta·held = 0. Its value is NaN if it was not reached."""
        held = self.axes.T @ held
        fits = [self._refit(near, held, 0.0) for near in (self.optimum, *self.rivals)]
        if np.isnan(fits[0].value):
            fits[0] = self.optimum
            for values in np.linspace(self.optimum.theta @ held, 0, WALK)[1:]:
                fits[0] = self._refit(fits[0], held, values)
        reached = [fit for fit in fits if not np.isnan(fit.value)]
        return self.search(min(reached, key=lambda fit: fit.value), held)[0] if reached else fits[0]

    def test_and_limits(self, combination: np.ndarray, level: float) -> tuple[LocalModel, list[float]]:
        """The fit with the combination at 0, and both limits, which enclose 0 if the test accepts it."""
        null, combination, target = self.restricted(combination[:, None]), combination @ self.axes, self._target(level)
        inside = [self.optimum, *(rival for rival in self.rivals if rival.value < target)]
        limits = [side * self._farthest(inside, side * combination, target) for side in (-1, 1)]
        if null.value < target and limits[0] * limits[1] > 0:
            side = -1 if limits[0] > 0 else 1
            limits[side > 0] = side * self._farthest([null], side * combination, target)
        return null, limits

    def limit(self, combination: np.ndarray, side: int, level: float, diverges: bool = False) -> float:
        """The lower (side −1) or upper (+1) limit for theta·combination, of a convex loss; NaN if it is not found.

        With `diverges`, the estimate is infinite on the other side.
        """
        target, outwards = self._target(level), side * combination @ self.axes
        if not diverges:
            return side * self._end_of_branch(self.optimum, outwards, target).limit
        # The optimum lies far out, where the rows have no curvature to guide a refit.
        start = self._refit(self.origin, outwards[:, None], self.origin.theta @ outwards)
        return side * self._by_refitting(start, outwards, target).limit

    def _target(self, level: float) -> float:
        return self.optimum.value + chdtri(1, 1 - level) / 2

    def _farthest(self, inside: Sequence[LocalModel], outwards: np.ndarray, target: float) -> float:
        """The largest theta·outwards at which the loss is `target`, from points where it is less.

        At the farthest end of their branches another branch may lie lower, and is then followed in turn.
        """
        for _ in range(MOST_BRANCHES):
            ends = [self._end_of_branch(point, outwards, target) for point in inside]
            if not all(np.isfinite(end.limit) for end in ends):
                break
            end = max(ends, key=lambda end: end.limit)
            inside = self.search(end.point, outwards[:, None])[:1]
            if inside[0].value > target - max(SAME_LOSS, end.point.noise):
                return end.limit
        return np.nan

    def _end_of_branch(self, inside: LocalModel, outwards: np.ndarray, target: float) -> _End:
        for surface in self.surfaces:
            point = _solve_directly(surface, inside, outwards, target)
            if point is not None and point.theta @ outwards >= inside.theta @ outwards:
                return _End(point.theta @ outwards, point)
        return self._by_refitting(inside, outwards, target)

    def _refit(self, near: LocalModel, held: np.ndarray, values: np.ndarray | float) -> LocalModel:
        """A local minimum with theta·held = values. Its value is NaN if none was reached."""
        surface = self.surfaces[-1]
        starts = [surface(moved_to(near, held, values))]
        if starts[0].value > self.origin.value:
            starts.append(surface(moved_to(self.origin, held, values)))
        for start in sorted(starts, key=lambda point: point.value):
            if np.isfinite(start.value) and (descent := descend(surface, start, held, TEST_ERROR)).converged:
                return descent.point
        return near._replace(value=np.nan)

    def _by_refitting(self, point: LocalModel, outwards: np.ndarray, target: float) -> _End:
        """Newton's method on the profile from one of its points, with bisection once the limit is bracketed."""
        held, error = outwards[:, None], np.sqrt(outwards @ (self.origin.inverse @ outwards))
        unbounded = UNBOUNDED * max(error, abs(self.optimum.theta @ outwards))
        stride = first = max(error, abs(point.theta @ outwards) / 4)
        near, inner, outer = point, -np.inf, np.inf
        for _ in range(MOST_REFITS):
            if np.isnan(point.value):
                break
            at, step = point.theta @ outwards, self._newton_step(point, outwards, target)
            if abs(point.value - target) <= max(SAME_LOSS, point.noise) and np.isfinite(step):
                return _End(at + step, point._replace(value=target))
            if at > unbounded and self.rise(point) < SAME_LOSS:
                return _End(np.inf, point)
            inner, outer = (at, outer) if point.value < target else (inner, at)
            if point.value < target or np.isinf(inner):  # Refits that start inside keep to one branch.
                near = point
            if outer - inner < BRACKET_TOLERANCE * first:  # The outer refit had strayed to a higher branch.
                outer = np.inf
            step = np.clip(step, -stride, stride)
            value = at + step if inner < at + step < outer else (inner + outer) / 2
            point = self._refit_towards(near, held, value)
            stride = max(2 * abs(value - at), first)
        return _End(np.nan, point)

    def _refit_towards(self, near: LocalModel, held: np.ndarray, value: float) -> LocalModel:
        """As `_refit`, but it goes only part of the way if it must."""
        at = near.theta @ held
        for share in 0.25 ** np.arange(WALK):
            if not np.isnan((point := self._refit(near, held, at + share * (value - at))).value):
                break
        return point

    def _newton_step(self, point: LocalModel, outwards: np.ndarray, target: float) -> float:
        """For the square root of the profile's rise, which is nearly straight. Infinite if it is not rising."""
        # At a restricted minimum the gradient is the profile's slope times the combination.
        along = self.origin.inverse @ outwards
        slope, rise = point.gradient @ along / (outwards @ along), point.value - self.optimum.value
        if slope <= 0 or rise <= TEST_ERROR:
            return np.copysign(np.inf, target - point.value)
        return 2 * (np.sqrt(rise * (target - self.optimum.value)) - rise) / slope


def likelihood_profile(objective: Smooth, theta: np.ndarray, null: np.ndarray, axes: Any) -> Profile:
    """From a theta near the minimum. Most limits need no Hessian but the minimum's."""
    exact = loss_surface(objective)
    optimum = descend(exact, exact(theta), np.empty((theta.size, 0))).point
    return Profile([loss_surface(objective, optimum.inverse), exact], optimum, exact(null), axes)


def side_by_side(function: Callable[[Any], T], items: Iterable[Any], source: Source) -> list[T]:
    """`map`, on threads where a pass is too short to share among them and too long to be all interpreter."""
    threaded = isinstance(source, MemorySource) and THREADED_COSTS[0] < source.cost.product < THREADED_COSTS[1]
    return list(in_order(function, items) if threaded else map(function, items))


def _solve_directly(surface: Surface, inside: LocalModel, combination: np.ndarray, target: float) -> LocalModel | None:
    """Where theta·combination is locally largest among points whose loss is `target`; None if the iteration strays."""
    memory, point, rise, previous = Lbfgs(inside.theta.size), inside, target - inside.value, 0.0
    for _ in range(MOST_DIRECT_STEPS):
        newton, along = solved(memory, point, combination).T
        # After the step t·along − newton, the model's value is value − gradient·newton/2 + t²·variance/2.
        room, variance = 2 * (target - point.value) + point.gradient @ newton, combination @ along
        if not variance > 0:
            return None
        t = np.sqrt(max(room, 0) / variance)
        step = t * along - newton
        # The step leaves an error of its squared length times the model's own, which is how fast steps shrink.
        square = max(step @ (t * combination - point.gradient), 0)
        error = square * np.sqrt(square / previous) if square < previous else square
        if room > 0 and error <= max(LIMIT_ERROR, point.noise):
            return point._replace(theta=point.theta + step, value=target)
        ceiling = max(point.value, target) + 2 * rise
        trials = (surface(point.theta + length * step) for length in (1, 1 / 2, 1 / 8))
        if (trial := next((trial for trial in trials if trial.value <= ceiling), None)) is None:
            return None
        learn(memory, point, trial)
        point, previous = trial, square
    return None
