"""Pick the solver, and its start, from the shape of the problem."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.objective.objective import Objective, require_finite
from logitkit.objective.preconditioner import Form, preconditioner
from logitkit.objective.sampling import evaluate_and_sketch, pilot
from logitkit.runtime.threads import team
from logitkit.solvers.newton import newton
from logitkit.solvers.quasi_newton import CurvatureModel, quasi_newton
from logitkit.solvers.solution import Solution, Stopping
from logitkit.sources.memory import MemorySource

# Costs are nanoseconds on one core, as in `Cost`.
CALL = 3e4  # Of any pass or Gram matrix, however small, in the interpreter.
ROW = 8  # Of the likelihood, for one row and logit.
FLOP = 0.04  # Of one operation in a factorisation.
CHEAP_PASS = 5e6  # Up to here, going on to the last digit takes no time that anyone notices.

LAST_DIGIT = 3e-9  # The tolerance that asks for it.
MOST_UNKNOWNS = 6000  # For a matrix that is kept whole: 290 MB.
NEWTON_PASSES = 3  # Newton is chosen if its Hessian costs no more passes than this,
MODEL_PASSES = 12  # and otherwise the best model of it that costs no more than this.
PATIENCE = 3  # A solver gives way to a stronger one after spending the price of this many of its steps.

SAMPLE_ROWS_PER_COLUMN = 400  # A step on a Hessian from this many leaves about 1/400 of the distance.
FEWEST_ROWS_PER_COLUMN = 10
LARGEST_SAMPLE = 0.06  # As a share of the rows: two samples stay well below a copy of the data.
PILOT = Stopping(tol=0.05, max_iter=20)  # Going further would fit the sample's noise.


class _Rung(NamedTuple):
    """A way to solve the problem, and what one measure of its curvature costs, in passes."""

    form: Form | None  # None is the exact Hessian.
    cost: float
    sketch_rows: int = 0  # If the curvature is measured on a sample.


def minimise(objective: Objective, stopping: Stopping, start: np.ndarray | None = None) -> Solution:
    """The minimum of a smooth objective: one without an L1 penalty."""
    with team():
        if pass_cost(objective) <= CHEAP_PASS:
            stopping = stopping._replace(tol=min(stopping.tol, LAST_DIGIT))
        if start is None:
            start = _start(objective) if stopping.max_iter else np.zeros(objective.shape)
        return _climb(objective, start, stopping)


def pass_cost(objective: Objective) -> float:
    k, source = objective.shape[0], objective.source
    return CALL + source.cost.product * (1 + k / 2) + ROW * k * source.shape[0]


def _sample_rows(objective: Objective) -> int:
    """0 if the problem is too small for a sample to help."""
    n, width = objective.source.shape[0], objective.shape[1]
    rows = int(min(SAMPLE_ROWS_PER_COLUMN * max(width, 20), LARGEST_SAMPLE * n))
    return rows if rows >= FEWEST_ROWS_PER_COLUMN * max(width, 100) else 0


def _start(objective: Objective) -> np.ndarray:
    """A fit to a sample, itself started from a smaller one, saves the first few passes."""
    rows = _sample_rows(objective)
    if not rows:
        return objective.null_theta()
    sample = pilot(objective, rows)
    return _climb(sample, _start(sample), PILOT).theta


def _ladder(objective: Objective) -> list[_Rung]:
    """The solvers that fit in memory, from the cheapest worth trying to the strongest."""
    (k, width), source, one_pass = objective.shape, objective.source, pass_cost(objective)
    gram, head = CALL + source.cost.gram, width - len(source.exclusive)

    def rung(form: Form | None, cost: float, sketch_rows: int = 0) -> _Rung:
        return _Rung(form, cost / one_pass, sketch_rows)

    exact = rung(None, k * (k + 1) / 2 * gram + FLOP * (k * width) ** 3 / 3)
    if objective.basis is not None or exact.cost <= NEWTON_PASSES:
        return [exact]
    rungs = [rung(Form.DIAGONAL, 1.5 * one_pass)]
    if width > 2 * head and k * head * width <= MOST_UNKNOWNS**2:
        rungs.append(rung(Form.ARROW, one_pass + gram + FLOP * k * head**2 * width))
    elif k * width**2 <= MOST_UNKNOWNS**2:
        factors, rows = FLOP * k * width**3 / 3, _sample_rows(objective)
        if rows and isinstance(source, MemorySource):
            rungs.append(rung(Form.WHOLE, (one_pass + gram) * rows / source.shape[0] + factors, rows))
        elif k > 1:
            rungs.append(rung(Form.WHOLE, one_pass + gram + factors))
    if k * width <= MOST_UNKNOWNS:
        rungs.append(exact)
    affordable = [i for i, (form, cost, _) in enumerate(rungs) if form and cost <= MODEL_PASSES]
    if affordable[-1] == 0 and rungs[-1].cost <= MODEL_PASSES:
        return rungs[-1:]
    return rungs[affordable[-1] :]


def _climb(objective: Objective, theta: np.ndarray, stopping: Stopping) -> Solution:
    ladder, spent = _ladder(objective), 0
    for rung, stronger in zip(ladder, [*ladder[1:], None], strict=True):
        allowed = stopping.max_iter - spent
        if stronger:
            allowed = min(allowed, int(PATIENCE * (1 + stronger.cost)))
        solution = _run(objective, theta, rung, stopping._replace(max_iter=allowed))
        theta, spent = solution.theta, spent + solution.iterations
        if solution.converged or spent >= stopping.max_iter:
            break
    return solution._replace(iterations=min(spent, stopping.max_iter))


def _run(objective: Objective, theta: np.ndarray, rung: _Rung, stopping: Stopping) -> Solution:
    form = rung.form
    if form is None:
        return newton(objective, theta, stopping)
    if rung.sketch_rows:
        point, measured = evaluate_and_sketch(objective, theta, rung.sketch_rows)
    else:
        point, measured = require_finite(objective.evaluate(theta)), objective
    model = CurvatureModel(
        lambda at: preconditioner(measured, at, form), rung.cost, form is not Form.DIAGONAL
    )
    return quasi_newton(objective, point, model, stopping)
