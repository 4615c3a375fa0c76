"""Inexact Newton (Nocedal and Wright 2006, algorithm 7.1): each step is solved for by conjugate gradients.

The Hessian is never formed. Its products are in float32 and thinned, which makes one far cheaper than a pass.
Only the gradient needs float64: steps from a rough Hessian still converge to the exact optimum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import saxpy

from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.solvers.iteration import Aim
from logitkit.solvers.line_search import search
from logitkit.solvers.solution import Iterate
from logitkit.sources.source import Block

import os
E=lambda n,d: float(os.environ.get(n,d))
# The share of its residual, as a squared length, that a solve leaves. It falls as Newton's model gets better.
ROUGHEST, FINEST = E("RO",0.1), E("FI",1e-3)
MOST_PRODUCTS = 250  # In one solve.
CAUTION = 3  # What is left after a step lies in the directions that the preconditioner knows least.


class HessianProducts(Protocol):
    """Its vectors are float32, in a layout of its own."""

    cost: float  # Of one product, in passes.

    def of_block(self, objective: Objective, block: Block, z: np.ndarray) -> list[Any]:
        """The curvature of some rows at their logits."""

    def use(self, objective: Objective, parts: list[Any], drift: float) -> None:
        """From now on, the curvature of these parts. The objective has fallen by this share since the last."""

    def pack(self, values: np.ndarray, factor: float) -> np.ndarray:
        """A multiple of values that are shaped as theta."""

    def unpack(self, vector: np.ndarray, factor: float) -> np.ndarray: ...

    def times(self, vector: np.ndarray) -> np.ndarray: ...

    def precondition(self, vector: np.ndarray) -> np.ndarray: ...


class _Solved(NamedTuple):
    solution: np.ndarray
    products: int


def newton_cg(
    products_of: Callable[[], HessianProducts], aim: Aim, objective: Objective, start: np.ndarray | Point
) -> Iterator[Iterate]:
    """No solve goes much further than it takes to reach the `aim`."""
    hessian = products_of()
    evaluate = partial(objective.evaluate, also=partial(hessian.of_block, objective))
    point = require_finite(evaluate(start.theta if isinstance(start, Point) else start))
    drift, passes, slack = 1.0, 1.0, np.inf
    while True:
        # The gradient is scaled to length 1, so that nothing leaves the range of float32.
        scale = float(np.linalg.norm(point.gradient)) or 1.0
        with np.errstate(all="ignore"):
            hessian.use(objective, point.extra, drift)
            residual = hessian.pack(point.gradient, -1 / scale)
            direction = hessian.precondition(residual)
            size = float(np.vdot(residual, direction)) * scale**2 / 2
        distance = CAUTION * slack * size if size else 0.0
        yield Iterate(point._replace(extra=None), distance, passes)

        share = max(min(ROUGHEST, E("SH",3) * drift**E("PW",.5)), FINEST, min(aim(point.value) / distance / 2, ROUGHEST) if distance else 0)
        with np.errstate(all="ignore"):
            solution, products = _conjugate_gradients(hessian, residual, direction, share)
        step = hessian.unpack(solution, scale)
        if not (size > 0 and np.isfinite(solution).all() and (found := search(objective, point, step, evaluate))):
            return
        gain = -float(np.vdot(point.gradient, step)) / 2
        if os.environ.get("V"): import time; print(f"{time.perf_counter()%100:.3f} {point.value:.9f} {gain:.1e} {distance:.1e} {share:.0e} {products} {found.passes} {np.vdot(found.point.gradient, step)/-2/gain:.2f}")
        slack, drift, passes = gain / size, gain / point.value, found.passes + products * hessian.cost
        point = found.point_by(evaluate)


def _conjugate_gradients(hessian: HessianProducts, residual: np.ndarray, direction: np.ndarray, share: float) -> _Solved:
    """From 0 (Nocedal and Wright 2006, algorithm 5.3). `direction` is the preconditioned residual."""
    solution, first = np.zeros_like(residual), float(np.vdot(residual, direction))
    size, products = first, 0
    while size > share * first and products < MOST_PRODUCTS:
        bent, products = hessian.times(direction), products + 1
        if not (bend := float(np.vdot(direction, bent))) > 0:
            break
        saxpy(direction.ravel(), solution.ravel(), a=size / bend)
        saxpy(bent.ravel(), residual.ravel(), a=-size / bend)
        fresh = hessian.precondition(residual)
        size, previous = float(np.vdot(residual, fresh)), size
        saxpy(direction.ravel(), fresh.ravel(), a=size / previous)
        direction = fresh
    return _Solved(solution, products)
