"""Objectives with any penalty, at one strength or along a path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from logitkit.objective.objective import Objective, Point, require_finite
from logitkit.objective.sampling import on_sample
from logitkit.runtime.threads import team
from logitkit.solvers.choice import PILOT, minimise
from logitkit.solvers.coordinate_descent import TIE
from logitkit.solvers.costs import sample_rows, tightened
from logitkit.solvers.solution import Solution, Stopping
from logitkit.solvers.working_set import WorkingSets, pressure, restrict

RIDGE_AS_LASSO = 1e-3  # No ridge zeroes a coefficient, so its path starts where this l1_ratio's would.
STRETCH = 8  # Alphas solved on one shortlist of columns, then checked against all columns in one pass.
SHORTLIST = 0.25  # A shortlist is worth making if it has at most this share of the columns.


def minimise_penalised(objective: Objective, stopping: Stopping, start: np.ndarray | None = None) -> Solution:
    if not objective.penalty.l1.any():
        return minimise(objective, stopping, start)
    with team():
        if start is None and (rows := sample_rows(objective)):
            sample = on_sample(objective, objective.source.sample(rows))
            start = WorkingSets().solve(sample, sample.null_theta(), PILOT).theta
        start = objective.null_theta() if start is None else start
        return _unique(objective, WorkingSets().solve(objective, start, tightened(stopping, objective)))


def largest_alpha(unit: Objective) -> float:
    """Where a path starts: the least multiple of this objective's penalty that zeroes all that it penalises."""
    lasso = unit.penalty.l1 if unit.penalty.l1.any() else unit.penalty.l2 * RIDGE_AS_LASSO
    unit = replace(unit, penalty=unit.penalty._replace(l1=lasso))
    shares = pressure(unit, _without_penalised(unit).gradient)
    return float(shares[np.isfinite(shares)].max(initial=0))


def solve_path(
    unit: Objective, alphas: Sequence[float] | np.ndarray, stopping: Stopping, start: np.ndarray | None = None
) -> Iterator[Solution]:
    """The minimum for each multiple of the objective's penalty, in decreasing order. Each starts the next."""
    if not unit.penalty.l1.any():
        previous: np.ndarray | Solution | None = start
        for alpha in alphas:
            yield (previous := minimise(unit.scaled(alpha), stopping, previous))
        return
    left, stopping = [alpha for alpha in alphas if alpha > 0], tightened(stopping, unit)
    with team():
        point = require_finite(unit.evaluate(unit.null_theta() if start is None else start))
    trail, sets = [point], WorkingSets()
    while left:
        with team():  # Not across a yield: the caller's own work must have its threads.
            solutions = _stretch(unit, left[:STRETCH], trail, sets, stopping)
        left, trail = left[len(solutions) :], [*trail, *(solution.last for solution in solutions)][-2:]
        yield from (_unique(unit, solution) for solution in solutions)
    yield from (minimise(unit.scaled(0), stopping) for alpha in alphas if alpha == 0)


def losses(objective: Objective, thetas: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The loss at each theta, without the penalty, in one read of X."""
    return objective.evaluate_many(list(thetas), gradients=False)[0]


def _stretch(
    unit: Objective, alphas: list[float], trail: list[Point], sets: WorkingSets, stopping: Stopping
) -> list[Solution]:
    """Solutions for the first one or more alphas. `trail` holds the last points of the path so far."""
    last = unit.scaled(alphas[-1])
    shares = pressure(last, trail[-1].loss_gradient)
    # The strong rule (Tibshirani et al. 2012) over the whole stretch would keep nearly every column, and
    # slopes seldom grow that fast. It is kept only as a guess, since every solution is checked.
    kept = (shares > 0.8) | trail[-1].theta.any(axis=0)
    kept[0] = True
    if kept.mean() > SHORTLIST:
        objective = unit.scaled(alphas[0])
        return [sets.solve(objective, _ahead(objective, trail), stopping)]

    with sets.among(kept) as kept:
        short, points, found = unit.restricted(kept), [restrict(point, kept) for point in trail], []
        for objective in map(short.scaled, alphas):
            found.append(sets.solve(objective, _ahead(objective, points[-2:]), stopping))
            points.append(found[-1].last._replace(theta=found[-1].theta))
    thetas = np.zeros((len(alphas), *unit.shape))
    thetas[:, :, kept] = [solution.theta for solution in found]

    checked: list[Solution] = []
    for alpha, solution, theta, loss, gradient in zip(
        alphas, found, thetas, *unit.evaluate_many(list(thetas)), strict=True
    ):
        objective = unit.scaled(alpha)
        point = objective.point(theta, loss, gradient)
        if (pressure(objective, point.gradient)[~kept] > 1 + TIE).any():
            return [*checked, sets.solve(objective, point, stopping)]
        checked.append(solution._replace(theta=theta, last=point))
    return checked


def _ahead(objective: Objective, trail: list[Point]) -> Point:
    """A guess at the next point: the last step again, short of any change of sign."""
    before, now = trail[0], trail[-1]
    theta = 2 * now.theta - before.theta
    theta[(theta * now.theta <= 0) & (objective.penalty.l1 > 0)] = 0
    return objective.point(theta, now.loss, 2 * now.loss_gradient - before.loss_gradient)


def _without_penalised(objective: Objective) -> Point:
    """The optimum with every L1-penalised coefficient held at zero."""
    kept, theta = objective.penalty.l1 == 0, np.zeros(objective.shape)
    if (kept & objective.free).any():
        theta[:, kept] = minimise(objective.restricted(kept).scaled(0), Stopping(tol=0)).theta
    return require_finite(objective.evaluate(theta))


def _unique(objective: Objective, solution: Solution) -> Solution:
    """Of equally good symmetric solutions, the one nearest to summing to zero over the logits."""
    if not objective.likelihood.symmetric:
        return solution
    return solution._replace(theta=solution.theta - objective.penalty.best_shift(solution.theta))
