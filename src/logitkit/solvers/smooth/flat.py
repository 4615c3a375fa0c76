"""Minimising any model's loss over a flat vector: the descent, and the last Newton steps with their proof.

Each point brings a model of the inverse Hessian, which L-BFGS pairs correct (Nocedal and Wright 2006,
algorithm 7.4). `descend` also serves Firth's loss, which is not convex; `approach` takes a `Smooth`, which is.

If a Newton step moves no row's logit by 1, then the residuals after it, taken to first order, keep their signs
and sum to zero against every column. No direction can then favour some rows and harm none (Stiemke's lemma), so
the classes overlap. With many classes the same holds of the range of a row's moves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from logitkit.matrices.source import Source
from logitkit.runtime.elementary import SMALLEST_EXPONENT
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.duality import SHORT_MOVE
from logitkit.solvers.line_search import ROUNDING, search_smooth
from logitkit.solvers.objective import NotFiniteError, Point, require_finite
from logitkit.solvers.sampling import NULL_MARGIN
from logitkit.solvers.smooth.lbfgs import FEWEST_PAIRS, MOST_PAIRS, Lbfgs
from logitkit.solvers.solution import Stopping

SUM_ERROR = 2e-15  # The rounding of a sum over rows, relative.
MOST_DESCENT_STEPS = 500
NEGLIGIBLE_PROMISE = 1e-12  # A promised decrease that changes no printed digit of a test or a limit.
NEAR = 1e-17  # A share of the loss. From there, the next Newton step seldom moves a logit enough to need another.
PILOT_PROMISE = 1e-6  # Going further would fit a sample's noise.
MOST_GUIDED_STEPS = 20
MOST_NEWTON_STEPS = 200  # On separated classes each gains one unit of margin.
OVERLAP = SHORT_MOVE  # Separated rows tend to a move of exactly 1, where rounding would decide.
NEGLIGIBLE_MOVE = 2e-7  # A step that moves no logit further changes no standard error by 1e-7.
MOST_POLISHING_STEPS = 50 - int(SMALLEST_EXPONENT)  # A row with an extreme value gains one unit of logit in each.


class FactoredHessian(Protocol):
    """The exact Hessian at one point, factored."""

    @property
    def ill_conditioned(self) -> bool:
        """Whether its inverse has lost too many digits to be trusted."""

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's."""


class Smooth(Protocol):
    """A convex loss that is never negative, with any ridge, over a flat vector. Outside its domain it is infinite."""

    @property
    def source(self) -> Source: ...

    def evaluate(self, theta: np.ndarray) -> Point:
        """One pass."""

    def with_hessian(self, theta: np.ndarray) -> Point:
        """One pass. The point's `extra` is what the next three methods need."""

    def curvature(self, point: Point) -> FactoredHessian: ...

    def inverse(self, point: Point) -> Any:
        """Of the Hessian: a matrix, or anything else that multiplies by `@`. It is 0 for what may not move."""

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        """How far the step moves any row's logits. It must bound the relative change of that row's curvature."""


class LocalModel(NamedTuple):
    """A loss near one point. It is never negative, and is infinite where it cannot be computed."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    inverse: Any  # Of the Hessian or a model of it, as a matrix or an operator; 0 for what may not move.
    noise: float  # Values closer than this cannot be told apart.
    exact: bool = False  # The inverse is the Hessian's own.
    logit_variance: float = 0.0  # The largest among the rows, where the loss is Firth's.
    rough: bool = False  # The inverse may be wrong by a factor, as a diagonal's is for correlated columns.

    @classmethod
    def out_of_reach(cls, theta: np.ndarray) -> LocalModel:
        return cls(theta, np.inf, np.zeros(len(theta)), np.empty((0, 0)), 0.0)


Surface = Callable[[np.ndarray], LocalModel]


class Descent(NamedTuple):
    point: LocalModel
    converged: bool
    iterations: int


def loss_surface(objective: Smooth, inverse: Any = None) -> Surface:
    """The objective with its exact Hessian at each point or, far more cheaply, with one `inverse` for all."""

    def at(theta: np.ndarray) -> LocalModel:
        point = objective.with_hessian(theta) if inverse is None else objective.evaluate(theta)
        if not np.isfinite(point.value):
            return LocalModel.out_of_reach(theta)
        model = objective.inverse(point) if inverse is None else inverse
        return LocalModel(theta, point.value, point.gradient.ravel(), model, SUM_ERROR * point.value, inverse is None)

    return at


def learn(memory: Lbfgs, before: LocalModel, after: LocalModel) -> None:
    """An exact inverse needs no correction, and earlier pairs mislead once the curvature has turned negative."""
    if after.exact or not memory.add(before, after):
        memory.pairs.clear()


def solved(memory: Lbfgs, point: LocalModel, held: np.ndarray) -> np.ndarray:
    """The corrected inverse times the gradient, and then times each column of `held`."""
    return memory.times(np.column_stack([point.gradient, held]), point.inverse.__matmul__)


def moved_to(point: LocalModel, held: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """The theta with theta·held = values that the point's curvature takes to be nearest."""
    along = point.inverse @ held
    return point.theta + along @ np.linalg.solve(held.T @ along, values - point.theta @ held)


def _step(memory: Lbfgs, point: LocalModel, held: np.ndarray) -> tuple[np.ndarray, float]:
    """The step that keeps theta·held as it is, and the loss's slope along it."""
    if point.rough and not held.size:
        step = memory.step(point.gradient, point.inverse.__matmul__)
        return step, point.gradient @ step
    along = solved(memory, point, held)
    pull = np.linalg.solve(held.T @ along[:, 1:], held.T @ along[:, 0])
    step = along[:, 1:] @ pull - along[:, 0]
    return step, (point.gradient - held @ pull) @ step  # The part of the gradient that is held only adds rounding.


def descend(
    surface: Surface,
    point: LocalModel,
    held: np.ndarray,
    settled: float = NEGLIGIBLE_PROMISE,
    most_steps: int = MOST_DESCENT_STEPS,
) -> Descent:
    """Go down from the point, keeping theta·held as it is, until a step promises no more than `settled`."""
    memory, best_promise, stalled = Lbfgs(point.theta.size, FEWEST_PAIRS if point.rough else MOST_PAIRS), np.inf, 0
    for iteration in range(most_steps):
        step, slope = _step(memory, point, held)
        promise = -slope / 2
        # Below what the value can show, only the gradient tells of progress, until it too is rounding.
        stalled = stalled + 1 if best_promise <= promise <= point.noise else 0
        if promise <= settled or stalled > 2:
            return Descent(point, True, iteration)
        lower = search_smooth(surface, point, step, slope, point.noise)
        if lower is None and not memory.pairs:
            return Descent(point, promise <= 100 * point.noise, iteration)
        learn(memory, point, lower or point)
        point, best_promise = lower or point, min(best_promise, promise)
    return Descent(point, False, most_steps)


def approach(objective: Smooth, start: np.ndarray, sample: Smooth | None = None, share: float = NEAR) -> Descent:
    """Come near the minimum, for `polish` to finish. Nothing is held, and nothing is proved.

    A `sample` of the rows gives a better start and a model of the Hessian, and then no pass needs the exact one.
    It stops when a step promises no more than this `share` of the loss.
    """
    nothing, exact, steps = np.empty((len(start), 0)), loss_surface(objective), 0
    if sample is not None:
        null = _finite((rough := loss_surface(sample))(start))
        pilot = descend(rough, null, nothing, PILOT_PROMISE * null.value, MOST_GUIDED_STEPS).point
        first = (guided := loss_surface(objective, pilot.inverse))(pilot.theta)
        if first.value <= NULL_MARGIN * null.value:  # Or else the sample has missed something, such as extreme values.
            descent = descend(guided, first, nothing, share * first.value, MOST_GUIDED_STEPS)
            if descent.converged:
                return descent
            start, steps = descent.point.theta, descent.iterations
    first = _finite(exact(start))
    descent = descend(exact, first, nothing, share * first.value, MOST_NEWTON_STEPS)
    return descent._replace(iterations=steps + descent.iterations)


def _finite(start: LocalModel) -> LocalModel:
    if not (np.isfinite(start.value) and np.isfinite(start.gradient).all()):
        raise NotFiniteError
    return start


# The last Newton steps to the optimum, and the proof that there is an optimum.


class Optimum(NamedTuple):
    theta: np.ndarray
    loss: float
    hessian: Any  # What `Smooth.curvature` gave, at most one short step from theta.
    reached: bool
    gap: float  # A proven bound on how far the objective is above its minimum.


def polish(objective: Smooth, theta: np.ndarray, stopping: Stopping, known_finite: bool = False) -> Optimum:
    """Newton steps until the next would change no standard error. Usually the first pass shows that.

    Unless the optimum is `known_finite` and unique, it gives up at any sign of dependent columns or separated classes.
    Only a step that moves every logit a little shows anything. One extreme value can supply nearly all of a
    column's curvature, and make the step promise nothing while the coefficient is far from its estimate.
    """
    certificate = Certificate(objective.source, stopping)
    point, expected = require_finite(objective.with_hessian(theta)), np.inf
    for _ in range(MOST_POLISHING_STEPS):
        hessian = objective.curvature(point)
        if not known_finite and hessian.ill_conditioned:
            break
        step = hessian.step(point.gradient)
        promise, move = max(-float(np.vdot(point.gradient, step)), 0.0), objective.largest_move(point, step)
        if move < OVERLAP:
            verdict = certificate.by_newton_step(point.value, promise, move if move <= NEGLIGIBLE_MOVE else OVERLAP)
            if (move <= NEGLIGIBLE_MOVE and verdict.holds) or promise > expected:
                loss = point.loss + float(np.vdot(point.loss_gradient, step)) + promise / 2
                return Optimum(point.theta + step, loss, hessian, verdict.holds, verdict.gap)
            # The curvature changes too little for so short a step to fail, whatever rounding says of the loss.
            point, expected = objective.with_hessian(point.theta + step), promise / 2
        elif known_finite and (lower := _not_higher(objective, point, step, promise)):
            point, expected = lower, np.inf
        else:
            break
    return Optimum(point.theta, point.loss, hessian, False, point.value)


def _not_higher(objective: Smooth, point: Point, step: np.ndarray, promise: float) -> Point | None:
    """The whole step unless the loss is seen to rise, since what one extreme row gains is lost in rounding."""
    noise = ROUNDING * point.value
    if promise <= noise and (trial := objective.with_hessian(point.theta + step)).value <= point.value + noise:
        return trial
    return search_smooth(objective.with_hessian, point, step, -promise, noise)
