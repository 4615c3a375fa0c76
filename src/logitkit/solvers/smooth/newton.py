"""Damped Newton's method for an `Objective`. Each step comes from a factor of the Hessian, or from its products.

Its distance from the minimum is the Newton decrement gᵀH⁻¹g/2, the decrease that the next step promises.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from logitkit.solvers.curvature.hessian import Hessian, evaluate_with_hessian
from logitkit.solvers.curvature.products import HessianProducts, conjugate_gradients
from logitkit.solvers.iteration import Aim
from logitkit.solvers.line_search import ROUNDING, search
from logitkit.solvers.objective import Objective, Point, inner, require_finite, theta_of
from logitkit.solvers.solution import KEPT_HESSIAN, Iterate, hessian_cost, pass_cost

# Columns that nearly repeat have huge coefficients, whose rounding makes the value noisy up to about this share.
NOISY_DECREMENT = 1e-8
MOST_LETDOWNS = 3  # Steps that promise less than that and then do not keep their promise.
STEADY_DECREMENT = 1e-2  # A step with a smaller decrement, relative, hardly changes the Hessian,
FAST_FALL = 0.05  # if it also left at most this share of the decrement before it.
UNSEEN_DECREMENT = 1e-16  # The value cannot show a smaller decrease, but the step still adds digits to theta,
LAST_DECREMENT = 1e-26  # down to here.
TAIL_FALL = 0.33, 0.41  # A decrement that falls by a share between these has its step lengthened:
RIDGE_STRIDE, FREE_STRIDE = 4, 8  # by this factor under a ridge, which ends the tail, and without one.
TAIL_END = 1e-11  # A decrement. The rows in such a tail are then far enough out for the test of separation.
# The forcing term: the share of its squared residual that a solve leaves. It falls as the quadratic model improves.
ROUGHEST, FINEST = 0.1, 1e-4
FORCING = 3  # Between those, it is at most this many times the root of the last step's relative gain,
AHEAD = 0.3  # and at most this many times the share of its promise that the last step left.
MOST_PRODUCTS, MOST_PRECISE_PRODUCTS = 250, 2000  # In one solve: of float32, and of float64.
CG_CAUTION = 3  # A factor on the distance: what a step leaves lies where the preconditioner is least accurate.


def newton(objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    """On the exact Hessian (Boyd and Vandenberghe 2004, algorithm 9.5).

    `flat.descend` can take the same steps, but small fits and cross-validation then take 10 to 16% longer.
    """
    measure, price = partial(evaluate_with_hessian, objective), hessian_cost(objective) / pass_cost(objective)
    has_hessian = isinstance(start, Point) and start.extra is not None
    point = objective.at(start) if has_hessian else require_finite(measure(theta_of(start)))
    # Without a penalty, inference wants the Hessian at the last point anyway.
    thrifty = objective.penalty.l2.any() and price > KEPT_HESSIAN
    stride = RIDGE_STRIDE if objective.penalty.l2.any() else FREE_STRIDE
    previous, gained, letdowns, passes = np.inf, np.inf, 0, 1
    while letdowns <= MOST_LETDOWNS:
        if fresh := point.extra is not None:
            hessian = Hessian(objective, point.extra)
        step = -hessian.solve(point.gradient)
        gain = -float(np.vdot(point.gradient, step)) / 2
        decrement = gain / point.value
        distance = gain if decrement < LAST_DECREMENT else max(gain, UNSEEN_DECREMENT * point.value)
        left = 0.0 if _ends_tail(objective, decrement, gain / gained) else gain
        yield Iterate(point._replace(extra=None), distance, passes + fresh * price, step, left)

        kept = decrement < min(STEADY_DECREMENT if thrifty else ROUNDING, FAST_FALL * previous)
        # In a flat tail each step gains one unit of logit, and the next promises 1/e as much.
        in_tail = decrement < STEADY_DECREMENT and TAIL_FALL[0] < gain / gained < TAIL_FALL[1]
        if not (found := search(objective, point, step * stride if in_tail else step, None if kept else measure)):
            return
        lower, passes = found.point_by(measure), found.passes
        # Below what the value can show, only a falling decrement tells of progress.
        idle = decrement > previous / 2 if decrement < ROUNDING else 1 - lower.value / point.value < decrement / 10
        letdowns += decrement < NOISY_DECREMENT and idle
        point, previous, gained = lower, decrement, gain * np.exp((1 - stride) * in_tail) or np.inf


def _ends_tail(objective: Objective, decrement: float, fall: float) -> bool:
    """Whether a small decrement still falls slowly. Without a ridge that is separation, which has no last digit."""
    return decrement < TAIL_END and fall > 2 * FAST_FALL and not objective.penalty.l2.any()


def newton_cg(
    products_of: Callable[[], HessianProducts], aim: Aim, objective: Objective, start: np.ndarray | Point
) -> Iterator[Iterate]:
    """Inexact Newton (Nocedal and Wright 2006, algorithm 7.1). No step is solved much finer than the `aim` requires.

    The products are usually in float32 and subsampled, so each costs far less than a pass. Only the gradient needs
    float64: steps from a rough Hessian still converge to the exact optimum.
    """
    hessian, drift = products_of(), 1.0  # The drift is the last step's gain, as a share of the objective.

    def evaluate(theta: np.ndarray) -> Point:
        return objective.evaluate(theta, partial(hessian.of_block, objective, drift))

    point = require_finite(evaluate(np.asarray(theta_of(start), order=hessian.order)))
    passes, products, slack, earlier, promised = 1.0, 0, np.inf, 1.0, 0.0
    while True:
        # The gradient is scaled to length 1, so that nothing leaves the range of float32.
        scale = inner(point.gradient, point.gradient) ** 0.5 or 1.0
        with np.errstate(all="ignore"):
            hessian.use(objective, point, drift, products)
            residual = hessian.pack(point.gradient, -1 / scale)
            direction = hessian.precondition(residual)
            promise = hessian.dot(residual, direction) * scale**2 / 2
        # The decrease that the preconditioner predicts, corrected by its error in the last step.
        distance = CG_CAUTION * slack * promise if promise else 0.0
        left = 0.0 if _ends_tail(objective, drift, drift / earlier) else np.inf
        yield Iterate(point._replace(extra=None), distance, passes, None, left)

        if not 0 < promise < np.inf:
            return
        forcing = min(FORCING * drift**0.5, AHEAD * promise / promised if promised else ROUGHEST)
        share = min(max(forcing, FINEST, aim(point.value) / distance / 2), ROUGHEST)
        with np.errstate(all="ignore"):
            most = MOST_PRECISE_PRODUCTS if residual.dtype is np.dtype(float) else MOST_PRODUCTS
            solution, products, _ = conjugate_gradients(hessian, residual, direction, share, most)
            step = hessian.unpack(solution, scale)
            gain = -inner(point.gradient, step) / 2
        earlier, drift, promised = drift or 1.0, gain / point.value, promise
        if not (gain < np.inf and (found := search(objective, point, step, evaluate))):
            return
        point, slack, passes = found.point_by(evaluate), gain / promise, found.passes + products * hessian.cost
