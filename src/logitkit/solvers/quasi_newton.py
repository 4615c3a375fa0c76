"""L-BFGS (Nocedal and Wright 2006, algorithm 7.5) that starts from a model of the Hessian.

Each iteration is one pass. The decrement gᵀBg/2, B the approximate inverse Hessian, says what the next step
will gain; the rate at which decrements have been falling says what will be left after it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np

from logitkit.objective.objective import Objective, Point
from logitkit.objective.preconditioner import CurvatureModel, Structure
from logitkit.solvers.lbfgs import Lbfgs, remainder
from logitkit.solvers.line_search import search
from logitkit.solvers.solution import Iterate

STALE = 1e-2  # After this relative decrease, the curvature has changed enough to be measured again.
DIAGONAL_WAIT = 20  # Iterations. A fresh diagonal saves fewer passes than it costs in a shorter run.
SLOW = 0.1  # A step that leaves more than this share of the decrement.


def quasi_newton(model: CurvatureModel, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    point, passes = objective.at(start), 1
    lbfgs, decrements, measured_at = Lbfgs(point.theta.size), list[float](), 0
    wait = DIAGONAL_WAIT if model.structure is Structure.DIAGONAL else int(model.cost)
    exact_form = model.structure is not Structure.DIAGONAL and len(point.theta) == 1
    for iteration in count():
        # Measuring again waits until the last time has been paid for, and twice as long each time.
        paid_for = iteration - measured_at >= max(wait, measured_at)
        # An exact form that converges slowly has been left behind by a few coefficients, such as a rare flag's.
        lagging = exact_form and len(decrements) > 1 and decrements[-1] > SLOW * decrements[-2]
        if stale := (model.drift > STALE or lagging) and (paid_for or not iteration):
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
