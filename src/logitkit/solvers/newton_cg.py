"""Inexact Newton (Nocedal and Wright 2006, algorithm 7.1): each step is solved for by conjugate gradients.

The Hessian is never formed. Its products are in float32 and thinned, which makes one far cheaper than a pass.
Only the gradient needs float64: steps from a rough Hessian still converge to the exact optimum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import saxpy

from logitkit.objective.objective import Objective, Point, inner, require_finite
from logitkit.solvers.iteration import Aim
from logitkit.solvers.line_search import search
from logitkit.solvers.solution import Iterate
from logitkit.sources.source import Block

import os
E=lambda n,d: float(os.environ.get(n,d))
# The share of its residual, as a squared length, that a solve leaves. It falls as Newton's model gets better.
ROUGHEST, FINEST = E("RO",0.1), E("FI",1e-3)
MOST_PRODUCTS = 250  # In one solve.
LONGEST_STRIDE = E('LS',1.6)
CAUTION = 3  # What is left after a step lies in the directions that the preconditioner knows least.


class HessianProducts(Protocol):
    """Its vectors are float32, in a layout of its own."""

    cost: float  # Of one product, in passes.
    order: Literal["C", "F"]  # In which its rows read theta fastest.

    def of_block(self, objective: Objective, block: Block, z: np.ndarray) -> list[Any]:
        """The curvature of some rows at their logits."""

    def use(self, objective: Objective, parts: list[Any], drift: float, products: int) -> None:
        """From now on, the curvature of these parts. The last step gained the share `drift`, with so many products."""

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
    point = require_finite(evaluate(np.asarray(start.theta if isinstance(start, Point) else start, order=hessian.order)))
    drift, passes, slack, stride, products = 1.0, 1.0, np.inf, 1.0, 0
    while True:
        # The gradient is scaled to length 1, so that nothing leaves the range of float32.
        scale = inner(point.gradient, point.gradient) ** 0.5 or 1.0
        with np.errstate(all="ignore"):
            hessian.use(objective, point.extra, drift, products)
            residual = hessian.pack(point.gradient, -1 / scale)
            direction = hessian.precondition(residual)
            size = float(np.vdot(residual, direction)) * scale**2 / 2
        distance = CAUTION * slack * size if size else 0.0
        yield Iterate(point._replace(extra=None), distance, passes)

        share = max(min(ROUGHEST, E("SH",3) * drift**E("PW",.5)), FINEST, min(aim(point.value) / distance / 2, ROUGHEST) if distance else 0)
        with np.errstate(all="ignore"):
            solution, products = _conjugate_gradients(hessian, residual, direction, share)
        step = hessian.unpack(solution, scale * stride)
        if not (size > 0 and np.isfinite(solution).all() and (found := search(objective, point, step, evaluate))):
            return
        slope, end_slope = inner(point.gradient, step), inner(found.point.gradient, step)
        gain = -slope / stride / 2
        if os.environ.get("V"): import time; print(f"{time.perf_counter()%100:.3f} {point.value:.9f} {gain:.1e} {distance:.1e} {share:.0e} {products} {found.passes} {stride:.2f} {end_slope/slope:.2f}")
        slack, drift, passes = gain / size, gain / point.value, found.passes + products * hessian.cost
        # Where classes nearly separate the loss flattens ahead, and Newton's steps fall short time after time.
        best = stride / (1 - min(end_slope / slope, 0.5))
        stride = min(1 + E('LE',1)*(best-1), LONGEST_STRIDE) if found.passes == 1 and best > 1.1 and drift > E('LD',1e-5) else 1.0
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
