"""Inexact Newton (Nocedal and Wright 2006, algorithm 7.1): each step is solved for by conjugate gradients.

The Hessian is never formed. Its products are usually in float32 and subsampled, so each costs far less than a pass.
Only the gradient needs float64: steps from a rough Hessian still converge to the exact optimum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from logitkit.matrices.source import Block
from logitkit.solvers.iteration import Aim
from logitkit.solvers.line_search import search
from logitkit.solvers.objective import Objective, Point, inner, require_finite, theta_of
from logitkit.solvers.solution import Iterate

# The forcing term: the share of its squared residual that a solve leaves. It falls as the quadratic model improves.
ROUGHEST, FINEST = 0.1, 1e-3
FORCING = 3  # Between those, it is this many times the root of the last step's relative gain.
MOST_PRODUCTS, MOST_PRECISE_PRODUCTS = 250, 2000  # In one solve: of float32, and of float64.
CAUTION = 3  # A safety factor on the distance: what a step leaves lies where the preconditioner is least accurate.
STRIDES = 1.1, 1.6  # A step is lengthened by a factor between these, or not at all,
SETTLED = 1e-5  # until one gains less than this share of the objective.


class HessianProducts(Protocol):
    """Hessian-vector products, on vectors whose type and layout the implementation chooses."""

    cost: float  # Of one product, in passes.
    order: Literal["C", "F"]  # The memory order of theta that makes a pass fastest.

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[Any]:
        """The curvature of some rows at their logits, after a step that gained the share `drift` of the objective."""

    def use(self, objective: Objective, parts: list[Any], drift: float, products: int) -> None:
        """Use the curvature of these parts from now on. `products` is the number that the last step took."""

    def pack(self, values: np.ndarray, factor: float) -> np.ndarray:
        """factor·values, from theta's shape to the implementation's layout. `unpack` goes back."""

    def unpack(self, vector: np.ndarray, factor: float) -> np.ndarray: ...

    def dot(self, a: np.ndarray, b: np.ndarray) -> float: ...

    def plus_multiple(self, vector: np.ndarray, factor: float, other: np.ndarray) -> np.ndarray:
        """vector + factor·other. It may overwrite the vector."""

    def times(self, vector: np.ndarray) -> np.ndarray: ...

    def precondition(self, vector: np.ndarray) -> np.ndarray: ...


@runtime_checkable
class OffersProducts(Protocol):
    """A source that has Hessian products of its own."""

    def hessian_products(self, objective: Objective) -> list[Callable[[], HessianProducts]]: ...


class _Solved(NamedTuple):
    solution: np.ndarray
    products: int


def newton_cg(
    products_of: Callable[[], HessianProducts], aim: Aim, objective: Objective, start: np.ndarray | Point
) -> Iterator[Iterate]:
    """No step is solved much more accurately than the `aim` requires."""
    hessian, drift = products_of(), 1.0  # The drift is the last step's gain, as a share of the objective.

    def evaluate(theta: np.ndarray) -> Point:
        return objective.evaluate(theta, partial(hessian.of_block, objective, drift))

    point = require_finite(evaluate(np.asarray(theta_of(start), order=hessian.order)))
    passes, products, slack, stride = 1.0, 0, np.inf, 1.0
    while True:
        # The gradient is scaled to length 1, so that nothing leaves the range of float32.
        scale = inner(point.gradient, point.gradient) ** 0.5 or 1.0
        with np.errstate(all="ignore"):
            hessian.use(objective, point.extra, drift, products)
            residual = hessian.pack(point.gradient, -1 / scale)
            direction = hessian.precondition(residual)
            promise = hessian.dot(residual, direction) * scale**2 / 2
        # The decrease that the preconditioner predicts, corrected by its error in the last step.
        distance = CAUTION * slack * promise if promise else 0.0
        yield Iterate(point._replace(extra=None), distance, passes)

        if not 0 < promise < np.inf:
            return
        share = min(max(FORCING * drift**0.5, FINEST, aim(point.value) / distance / 2), ROUGHEST)
        with np.errstate(all="ignore"):
            solution, products = _conjugate_gradients(hessian, residual, direction, share)
            step = hessian.unpack(solution, scale * stride)
            slope = inner(point.gradient, step)
        gain = -slope / stride / 2
        drift = gain / point.value
        if not (gain < np.inf and (found := search(objective, point, step, evaluate))):
            return
        # Where classes nearly separate the loss flattens ahead, and Newton's steps fall short time after time.
        best = stride / (1 - min(inner(found.point.gradient, step) / slope, 0.5))
        stride = min(best, STRIDES[1]) if found.passes == 1 and best > STRIDES[0] and drift > SETTLED else 1.0
        point, slack, passes = found.point_by(evaluate), gain / promise, found.passes + products * hessian.cost


def _conjugate_gradients(
    hessian: HessianProducts, residual: np.ndarray, direction: np.ndarray, share: float
) -> _Solved:
    """From 0 (Nocedal and Wright 2006, algorithm 5.3). `direction` is the preconditioned residual."""
    solution, first = 0 * residual, hessian.dot(residual, direction)
    size, products, most = first, 0, MOST_PRECISE_PRODUCTS if residual.dtype is np.dtype(float) else MOST_PRODUCTS
    while size > share * first and products < most:
        bent, products = hessian.times(direction), products + 1
        if not (bend := hessian.dot(direction, bent)) > 0:
            break
        solution = hessian.plus_multiple(solution, size / bend, direction)
        residual = hessian.plus_multiple(residual, -size / bend, bent)
        fresh = hessian.precondition(residual)
        size, previous = hessian.dot(residual, fresh), size
        direction = hessian.plus_multiple(fresh, size / previous, direction)
    return _Solved(solution, products)
