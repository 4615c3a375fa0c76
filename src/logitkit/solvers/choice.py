"""Pick the solver for a smooth objective, and its start, from the shape of the problem."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.objective.preconditioner import CurvatureModel, Form
from logitkit.objective.row_space import RowSpace
from logitkit.objective.sampling import on_sample, telling_sample
from logitkit.objective.small import small_start
from logitkit.runtime.threads import team
from logitkit.solvers.costs import (
    CALL,
    FLOP,
    KEPT_HESSIAN,
    MODEL_STEP,
    MOST_UNKNOWNS,
    correction_cost,
    hessian_cost,
    is_flat,
    pass_cost,
    sample_rows,
    tightened,
)
from logitkit.solvers.newton import newton
from logitkit.solvers.quasi_newton import quasi_newton
from logitkit.solvers.solution import Solution, Stopping

NEWTON_PASSES = 1  # Newton is chosen at once if its Hessian costs no more passes than this,
MODEL_PASSES = 12  # and otherwise the best model of it that costs no more than this.
CORRECTION_STEPS = 6  # About what each measure of the exact Hessian along the logits saves.
PATIENCE = 2  # A solver gives way to a stronger one after spending the price of this many of its steps.
ROUGH_ROWS_PER_COLUMN = 25
PILOT = Stopping(tol=0.03, max_iter=20)  # Going further would fit the sample's noise.

Rung = CurvatureModel | None  # For quasi-Newton; None is Newton's method itself.


def minimise(objective: Objective, stopping: Stopping, start: np.ndarray | Solution | None = None) -> Solution:
    """The minimum of an objective without an L1 penalty.

    A `Solution` of the same rows under another penalty is the best start: what it measured still holds.
    """
    with team():
        stopping = tightened(stopping, objective)
        if isinstance(start, Solution):
            ladder = _ladder(objective, None)
            if isinstance(start.model, CurvatureModel) and start.model.form is not Form.DIAGONAL:
                ladder = [start.model, *(rung for rung in ladder if rung is None)]
            elif not start.model:
                ladder = [None]
            return _climb(objective, objective.revisit(start.last), ladder, stopping)
        if stopping.max_iter > PILOT.max_iter:
            start, sample = _pilot(objective, start)
        else:  # So few iterations are asked for that a pilot's would be most of them.
            start, sample = objective.null_theta() if start is None else start, None
        return _climb(objective, start, _ladder(objective, sample), stopping)


def _pilot(objective: Objective, start: np.ndarray | None) -> tuple[np.ndarray, Objective | None]:
    """A start from a smaller problem, which saves passes, and the sample if that was one."""
    rows = sample_rows(objective)
    if start is None and is_flat(objective) and (space := RowSpace.of(objective)):
        return space.lifted(minimise(space.objective, Stopping()).theta), None
    if not rows:
        return small_start(objective, objective.null_theta() if start is None else start), None
    rough_rows = min(rows, ROUGH_ROWS_PER_COLUMN * max(objective.shape[1], 40))
    rough = on_sample(objective, objective.source.sample(rough_rows))
    theta = _climb(rough, rough.null_theta(), _ladder(rough, None), PILOT).theta if start is None else start
    telling = telling_sample(objective, rough, theta, rows)
    sample = on_sample(objective, telling or objective.source.sample(rows))
    if start is None:
        guide = rough if telling is None and 4 * rough_rows < rows else sample
        theta = _climb(sample, theta, _ladder(sample, guide), PILOT).theta
    return theta, sample


def _ladder(objective: Objective, sample: Objective | None) -> list[Rung]:
    """The solvers that fit in memory, from the first worth trying to the strongest."""
    (k, width), source, one_pass = objective.shape, objective.source, pass_cost(objective)
    exact = hessian_cost(objective) / one_pass
    if objective.basis is not None or exact <= NEWTON_PASSES + k * MODEL_STEP / one_pass:
        return [None]
    gram, head = CALL + source.cost.gram, width - len(source.exclusive)
    models = [CurvatureModel(objective, Form.DIAGONAL, 1.5)]
    if width > 2 * head and k * head * width <= MOST_UNKNOWNS**2:
        cost = 1 + (gram + FLOP * k * head**2 * width) / one_pass
        models.append(CurvatureModel(objective, Form.ARROW, cost))
    elif k * width**2 <= MOST_UNKNOWNS**2 and (sample or exact > KEPT_HESSIAN):
        measured = replace(objective, source=sample.source) if sample else objective
        cost = pass_cost(measured) + CALL + measured.source.cost.gram + FLOP * k * width**3 / 3
        corrected = correction_cost(measured) <= CORRECTION_STEPS * (one_pass + MODEL_STEP)
        models.append(CurvatureModel(measured, Form.WHOLE, cost / one_pass, corrected))
    if len(models) > 1 and models[1].cost <= MODEL_PASSES:
        del models[0]
    elif exact <= MODEL_PASSES:
        return [None]
    return [*models, None] if k * width <= MOST_UNKNOWNS else [*models]


def _climb(objective: Objective, start: np.ndarray | Point, ladder: list[Rung], stopping: Stopping) -> Solution:
    spent = 0
    for position, model in enumerate(ladder):
        allowed = stopping.max_iter - spent
        for stronger in ladder[position + 1 :][:1]:
            price = stronger.cost if stronger else hessian_cost(objective) / pass_cost(objective)
            allowed = min(allowed, int(PATIENCE * (2 + price)))
        limit = stopping._replace(max_iter=allowed)
        if model is None:
            solution = newton(objective, start, limit)
        else:
            point = start if isinstance(start, Point) else require_finite(objective.evaluate(start))
            solution = quasi_newton(objective, point, model, limit)
        start, spent = solution.last, spent + solution.iterations
        if solution.converged or spent >= stopping.max_iter:
            break
    return solution._replace(iterations=min(spent, stopping.max_iter))
