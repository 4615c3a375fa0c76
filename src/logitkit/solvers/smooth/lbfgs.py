"""L-BFGS (Nocedal and Wright 2006, algorithm 7.5) that starts from a model of the Hessian.

Each iteration is one pass. The decrement gᵀBg/2, B the approximate inverse Hessian, says what the next step
will gain; the rate at which decrements have been falling says what will be left after it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from logitkit.solvers.curvature.preconditioner import CurvatureModel, Solve, Structure
from logitkit.solvers.line_search import Evaluated, search
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import Iterate

STALE_DRIFT = 1e-2  # After this relative decrease, the curvature has changed enough to be measured again.
DIAGONAL_WAIT = 20  # Iterations. A fresh diagonal saves fewer passes than it costs in a shorter run.
SLOW_FALL = 0.1  # A step that leaves more than this share of the decrement.
MOST_PAIRS = 20
MEMORY_VALUES = 2**25  # Fewer steps are kept if they would hold more numbers than this,
FEWEST_PAIRS = 5  # down to this many.
RATE_WINDOW = 10  # Iterations over which the rate of convergence is measured.
FASTEST_RATE = 0.1  # No step is trusted to leave less than this share of its decrement.


def quasi_newton(model: CurvatureModel, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    point, passes = objective.at(start), 1
    lbfgs, decrements, measured_at = Lbfgs(point.theta.size), list[float](), 0
    wait = DIAGONAL_WAIT if model.structure is Structure.DIAGONAL else int(model.cost)
    exact_form = model.structure is not Structure.DIAGONAL and len(point.theta) == 1
    for iteration in count():
        # Measuring again waits until the last time has been paid for, and twice as long each time.
        paid_for = iteration - measured_at >= max(wait, measured_at)
        # An exact form that converges slowly has been left behind by a few coefficients, such as a rare flag's.
        lagging = exact_form and len(decrements) > 1 and decrements[-1] > SLOW_FALL * decrements[-2]
        if stale := (model.drift > STALE_DRIFT or lagging) and (paid_for or not iteration):
            model.measure(point.theta)
            measured_at = iteration
            if exact_form:
                lbfgs.pairs.clear()  # They describe curvature left behind, and this model needs little help.
        if stale or not iteration:
            solve = model.solver(objective)
        step = lbfgs.step(point.gradient, solve)
        decrements.append(-float(np.vdot(point.gradient, step)) / 2)
        left = remainder(decrements)
        yield Iterate(point, decrements[-1] + left, passes, step, left)

        if not (found := search(objective, point, step)):
            return
        lbfgs.add(point, found.point)
        model.drift += 1 - found.point.value / point.value
        point, passes = found


class _Pair(NamedTuple):
    move: np.ndarray
    change: np.ndarray  # Of the gradient.
    curvature: float


class Lbfgs:
    """What it remembers of its last steps (Nocedal and Wright 2006, algorithm 7.4)."""

    def __init__(self, size: int, most_pairs: int = MOST_PAIRS) -> None:
        self.pairs: deque[_Pair] = deque(maxlen=min(most_pairs, max(MEMORY_VALUES // max(2 * size, 1), FEWEST_PAIRS)))

    def add(self, before: Evaluated, after: Evaluated, moving: np.ndarray | bool = True) -> bool:
        """Whether the step showed positive curvature, without which it is not kept."""
        move, change = after.theta - before.theta, (after.gradient - before.gradient) * moving
        if (curvature := float(np.vdot(move, change))) > 0:
            self.pairs.append(_Pair(move.ravel(), change.ravel(), curvature))
        return curvature > 0

    def times(self, columns: np.ndarray, initial: Solve) -> np.ndarray:
        """B·columns, for the inverse Hessian B that starts from `initial` and agrees with every pair. It overwrites."""
        shares = []
        for pair in reversed(self.pairs):
            shares.append(pair.move @ columns / pair.curvature)
            columns = dger(-1.0, pair.change, shares[-1], a=columns, overwrite_a=True)
        columns = initial(columns)
        for pair, share in zip(self.pairs, reversed(shares), strict=True):
            columns = dger(1.0, pair.move, share - pair.change @ columns / pair.curvature, a=columns, overwrite_a=True)
        return columns

    def step(self, gradient: np.ndarray, solve: Solve) -> np.ndarray:
        """−B·gradient, where B starts from the multiple of `solve` that suits the last pair."""
        shape, scale = gradient.shape, 1.0
        if self.pairs:
            last = self.pairs[-1]
            scale = last.curvature / np.vdot(last.change, solve(last.change.reshape(shape)))

        def initial(column: np.ndarray) -> np.ndarray:
            solved = solve(column.reshape(shape)).reshape(-1, 1)
            return np.multiply(solved, scale, out=solved)

        return self.times(-gradient.reshape(-1, 1), initial).reshape(shape)


def remainder(decrements: list[float]) -> float:
    """The sum of all later decrements, if they keep falling geometrically."""
    recent = decrements[-RATE_WINDOW:]
    if len(recent) < 2 or min(recent) <= 0:
        return recent[-1]
    rate = max((recent[-1] / recent[0]) ** (1 / (len(recent) - 1)), FASTEST_RATE)
    return recent[-1] * rate / (1 - rate) if rate < 1 else np.inf
