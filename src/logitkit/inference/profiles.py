"""Profile-likelihood limits and likelihood-ratio statistics for combinations of theta.

A limit is solved for directly, as in Venzon and Moolgavkar (1988): each step goes to the farthest point of
the level set of a quadratic model. Where that model misleads, the limit is bracketed by refitting.

If the loss is not convex, each local minimum of the restricted fits traces a branch, and the profile is the lowest
of them. The values that it accepts may then have gaps. The limits are the outermost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtri

from logitkit.inference.bases import in_basis
from logitkit.objective.objective import Objective
from logitkit.runtime.threads import in_order
from logitkit.solvers.constrained import Descent, Memory, Spot, Surface, descend, loss_surface, moved_to
from logitkit.sources.memory import MemorySource

T = TypeVar("T")
Search = Callable[[Spot, np.ndarray], list[Spot]]  # From a minimum with theta·held fixed to all such, lowest first.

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
    spot: Spot


def _only_minimum(spot: Spot, held: np.ndarray) -> list[Spot]:
    return [spot]


@dataclass(frozen=True, eq=False)
class Profile:
    """A loss around its minimum. The surfaces are the same loss, from the cheapest to the safest."""

    surfaces: Sequence[Surface]
    optimum: Spot
    origin: Spot  # A spot far from any flat tail, to start again from.
    axes: np.ndarray  # Takes a spot's theta to the objective's, in whose terms all questions are put.
    # If the loss is not convex: its other local minima, and how to find those of a restricted fit.
    rivals: Sequence[Spot] = ()
    search: Search = _only_minimum

    def rise(self, spot: Spot) -> float:
        """The likelihood-ratio statistic of a restricted fit."""
        return 2 * (spot.value - self.optimum.value)

    def restricted(self, held: np.ndarray) -> Spot:
        """The minimum with theta·held = 0. Its value is NaN if it was not reached."""
        held = self.axes.T @ held
        fits = [self._refit(near, held, 0.0) for near in (self.optimum, *self.rivals)]
        if np.isnan(fits[0].value):
            fits[0] = self.optimum
            for values in np.linspace(self.optimum.theta @ held, 0, WALK)[1:]:
                fits[0] = self._refit(fits[0], held, values)
        reached = [fit for fit in fits if not np.isnan(fit.value)]
        return self.search(min(reached, key=lambda fit: fit.value), held)[0] if reached else fits[0]

    def test_and_limits(self, combination: np.ndarray, level: float) -> tuple[Spot, list[float]]:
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

    def _farthest(self, inside: Sequence[Spot], outwards: np.ndarray, target: float) -> float:
        """The largest theta·outwards at which the loss is `target`, from spots where it is less.

        At the farthest end of their branches another branch may lie lower, and is then followed in turn.
        """
        for _ in range(MOST_BRANCHES):
            ends = [self._end_of_branch(spot, outwards, target) for spot in inside]
            if not all(np.isfinite(end.limit) for end in ends):
                break
            end = max(ends, key=lambda end: end.limit)
            inside = self.search(end.spot, outwards[:, None])[:1]
            if inside[0].value > target - max(SAME_LOSS, end.spot.noise):
                return end.limit
        return np.nan

    def _end_of_branch(self, inside: Spot, outwards: np.ndarray, target: float) -> _End:
        for surface in self.surfaces:
            spot = _solve_directly(surface, inside, outwards, target)
            if spot is not None and spot.theta @ outwards >= inside.theta @ outwards:
                return _End(spot.theta @ outwards, spot)
        return self._by_refitting(inside, outwards, target)

    def _refit(self, near: Spot, held: np.ndarray, values: np.ndarray | float) -> Spot:
        """A local minimum with theta·held = values. Its value is NaN if none was reached."""
        surface = self.surfaces[-1]
        starts = [surface(moved_to(near, held, values))]
        if starts[0].value > self.origin.value:
            starts.append(surface(moved_to(self.origin, held, values)))
        for start in sorted(starts, key=lambda spot: spot.value):
            if np.isfinite(start.value) and (descent := descend(surface, start, held, TEST_ERROR)).converged:
                return descent.spot
        return near._replace(value=np.nan)

    def _by_refitting(self, spot: Spot, outwards: np.ndarray, target: float) -> _End:
        """Newton's method on the profile from one of its points, with bisection once the limit is bracketed."""
        held, error = outwards[:, None], np.sqrt(outwards @ self.origin.inverse @ outwards)
        unbounded = UNBOUNDED * max(error, abs(self.optimum.theta @ outwards))
        stride = first = max(error, abs(spot.theta @ outwards) / 4)
        near, inner, outer = spot, -np.inf, np.inf
        for _ in range(MOST_REFITS):
            if np.isnan(spot.value):
                break
            at, step = spot.theta @ outwards, self._newton_step(spot, outwards, target)
            if abs(spot.value - target) <= max(SAME_LOSS, spot.noise) and np.isfinite(step):
                return _End(at + step, spot._replace(value=target))
            if at > unbounded and self.rise(spot) < SAME_LOSS:
                return _End(np.inf, spot)
            inner, outer = (at, outer) if spot.value < target else (inner, at)
            if spot.value < target or np.isinf(inner):  # Refits that start inside keep to one branch.
                near = spot
            if outer - inner < BRACKET_TOLERANCE * first:  # The outer refit had strayed to a higher branch.
                outer = np.inf
            step = np.clip(step, -stride, stride)
            value = at + step if inner < at + step < outer else (inner + outer) / 2
            spot = self._refit_towards(near, held, value)
            stride = max(2 * abs(value - at), first)
        return _End(np.nan, spot)

    def _refit_towards(self, near: Spot, held: np.ndarray, value: float) -> Spot:
        """As `_refit`, but it goes only part of the way if it must."""
        at = near.theta @ held
        for share in 0.25 ** np.arange(WALK):
            if not np.isnan((spot := self._refit(near, held, at + share * (value - at))).value):
                break
        return spot

    def _newton_step(self, spot: Spot, outwards: np.ndarray, target: float) -> float:
        """For the square root of the profile's rise, which is nearly straight. Infinite if it is not rising."""
        # At a restricted minimum the gradient is the profile's slope times the combination.
        along = self.origin.inverse @ outwards
        slope, rise = spot.gradient @ along / (outwards @ along), spot.value - self.optimum.value
        if slope <= 0 or rise <= TEST_ERROR:
            return np.copysign(np.inf, target - spot.value)
        return 2 * (np.sqrt(rise * (target - self.optimum.value)) - rise) / slope


def likelihood_profile(objective: Objective, theta: np.ndarray) -> tuple[Profile, Descent]:
    """Of the plain loss, from a theta near its minimum. Most limits need no Hessian but the minimum's."""
    objective, axes = in_basis(objective)
    exact, axes = loss_surface(objective), np.kron(np.eye(len(theta)), axes)
    descent = descend(exact, exact(solve_triangular(axes, theta.ravel())), np.empty((theta.size, 0)))
    surfaces = [loss_surface(objective, descent.spot.inverse), exact]
    return Profile(surfaces, descent.spot, exact(objective.null_theta().ravel()), axes), descent


def side_by_side(function: Callable[[Any], T], items: Iterable[Any], objective: Objective) -> list[T]:
    """`map`, on threads where a pass is too short to share among them and too long to be all interpreter."""
    source = objective.source
    threaded = isinstance(source, MemorySource) and THREADED_COSTS[0] < source.cost.product < THREADED_COSTS[1]
    return list(in_order(function, items) if threaded else map(function, items))


def _solve_directly(surface: Surface, inside: Spot, combination: np.ndarray, target: float) -> Spot | None:
    """Where theta·combination is locally largest among spots whose loss is `target`; None if the iteration strays."""
    memory, spot, rise, previous = Memory(), inside, target - inside.value, 0.0
    for _ in range(MOST_DIRECT_STEPS):
        newton, along = memory.solve(spot, np.column_stack([spot.gradient, combination])).T
        # After the step t·along − newton, the model's value is value − gradient·newton/2 + t²·variance/2.
        room, variance = 2 * (target - spot.value) + spot.gradient @ newton, combination @ along
        if not variance > 0:
            return None
        t = np.sqrt(max(room, 0) / variance)
        step = t * along - newton
        # The step leaves an error of its squared length times the model's own, which is how fast steps shrink.
        square = max(step @ (t * combination - spot.gradient), 0)
        error = square * np.sqrt(square / previous) if square < previous else square
        if room > 0 and error <= max(LIMIT_ERROR, spot.noise):
            return spot._replace(theta=spot.theta + step, value=target)
        ceiling = max(spot.value, target) + 2 * rise
        trials = (surface(spot.theta + length * step) for length in (1, 1 / 2, 1 / 8))
        if (trial := next((trial for trial in trials if trial.value <= ceiling), None)) is None:
            return None
        memory.learn(spot, trial)
        spot, previous = trial, square
    return None
