"""Objectives with any penalty, at one strength or along a path. A smooth one goes on to `smooth.choice`.

With an L1 penalty or bounds, `_Lasso` picks the solvers for the whole problem, and `working_set` for each set of
columns. Only speed depends on either choice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import is_filled
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.certificate import Certificate
from logitkit.solvers.duality import PATH_HESSIAN_PASSES
from logitkit.solvers.iteration import Turn, in_turn, until_certified
from logitkit.solvers.lasso.column_loops import TIE
from logitkit.solvers.lasso.compiled_path import PathFit, compiled_path
from logitkit.solvers.lasso.without_hessian import without_hessian
from logitkit.solvers.lasso.working_set import WorkingSets, pressure
from logitkit.solvers.objective import Objective, Point, require_finite
from logitkit.solvers.sampling import first_pass, is_better_than_null, on_sample
from logitkit.solvers.smooth.choice import PILOT, approximate, minimise, ridge_path
from logitkit.solvers.solution import Iterate, Solution, Stopping, sample_rows

MANY_UNKNOWNS = 1000  # With more, sparse columns are solved without a Hessian.
SETS_AIM = 0.1  # Working sets aim this much nearer than asked, since a failed check costs a pass over all columns.
NEARER = 1e-3  # After one, they aim this much nearer again,
NEAREST = 1e-28  # down to this relative distance.
STRETCH = 8  # Alphas solved on one shortlist of columns, then checked against all columns in one pass.
LONGEST_SHORTLIST = 0.25  # A shortlist is worth making if it has at most this share of the columns.
LISTED = 0.8  # A column is on it if its gradient is this share of the last of those penalties.
HEADROOM = 1 + 1e-8  # The first alpha is found from a fit that is about this far from exact.
RIDGE_AS_LASSO = 1e-3  # No ridge zeroes a coefficient, so its path starts where this l1_ratio's would.


def minimise_penalised(
    objective: Objective, stopping: Stopping, start: np.ndarray | None = None, has_minimum: bool = True
) -> Solution:
    return (minimise if objective.penalty.is_smooth else _minimise_lasso)(objective, stopping, start, has_minimum)


def solve_path(
    unit: Objective, alphas: Sequence[float] | np.ndarray, stopping: Stopping, start: np.ndarray | None = None
) -> Iterator[PathFit]:
    """The minimum for each multiple of the objective's penalty, in decreasing order. Each starts the next."""
    positive = [alpha for alpha in alphas if alpha > 0]
    if unit.penalty.is_smooth:
        yield from map(PathFit.of, ridge_path(unit, positive, stopping, start))
    else:
        yield from _lasso_path(unit, positive, stopping, start)
    yield from (PathFit.of(minimise_penalised(unit.scaled(0), stopping)) for alpha in alphas if alpha == 0)


def _minimise_lasso(objective: Objective, stopping: Stopping, start: np.ndarray | None, has_minimum: bool) -> Solution:
    with thread_pool():
        objective = objective.compressed()
        lasso = _Lasso(objective, stopping, Certificate(objective.source, stopping, has_minimum=has_minimum))
        if start is None and not lasso.by_columns and (pilot := _pilot(objective)):
            return lasso.solve(objective, pilot)
        return lasso.solve(objective, objective.penalty.confined(objective.null_theta() if start is None else start))


def _pilot(objective: Objective) -> Point | None:
    """A start from a sample of the rows, if one saves passes."""
    if not (rows := sample_rows(objective)):
        return None
    sample = on_sample(objective, objective.source.sample(rows))
    near = WorkingSets().solve(sample, objective.penalty.confined(sample.null_theta()), PILOT)
    point = first_pass(objective, near.theta)
    return point if is_better_than_null(point, sample) else None


def _lasso_path(
    unit: Objective, alphas: Sequence[float], stopping: Stopping, start: np.ndarray | None
) -> Iterator[PathFit]:
    with thread_pool():  # Not across a yield: the caller's own work must have its threads.
        unit = unit.compressed()
        certificate = Certificate(unit.source, stopping, PATH_HESSIAN_PASSES / STRETCH)
        lasso = _Lasso(unit, stopping, certificate)
        first = unit.at(unit.penalty.confined(unit.null_theta() if start is None else start))
    reached: np.ndarray | Point = first
    for fit in compiled_path(unit, np.array(alphas, float), first, certificate, stopping.max_iter, lasso.solve):
        alphas, reached = alphas[1:], fit.theta
        yield fit
    trail = list[Point]()
    while alphas:
        with thread_pool():
            trail = trail or [unit.at(reached)]
            solutions = lasso.stretch(unit, alphas[:STRETCH], trail)
        alphas, trail = alphas[len(solutions) :], [*trail, *(solution.point for solution in solutions)][-2:]
        yield from map(PathFit.of, solutions)


class _Lasso:
    """Solves objectives that differ only in their penalty's strength."""

    def __init__(self, unit: Objective, stopping: Stopping, certificate: Certificate) -> None:
        self._certificate, self._max_iter, self._sets = certificate, stopping.max_iter, WorkingSets()
        self.by_columns, by_sets = _is_wide_and_sparse(unit), Turn(self._by_working_sets)
        self._turns = [without_hessian(unit), by_sets] if self.by_columns else [by_sets]

    def solve(self, objective: Objective, start: np.ndarray | Point, found: Sequence[Iterate] = ()) -> Solution:
        """The solvers run only if no point already `found` passes."""
        iterates = chain(found, in_turn(self._turns, objective, start))
        solution = until_certified(iterates, objective, self._certificate, self._max_iter)
        return solution._replace(point=objective.least_penalised(solution.point))

    def stretch(self, unit: Objective, alphas: Sequence[float], trail: list[Point]) -> list[Solution]:
        """Solutions for the first one or more alphas. `trail` holds the last points of the path so far."""
        # The strong rule (Tibshirani et al. 2012) over the whole stretch would keep nearly every column, and
        # slopes seldom grow that fast. It is kept only as a guess, since every solution is checked.
        kept = (pressure(unit.scaled(alphas[-1]), trail[-1].loss_gradient) > LISTED) | trail[-1].theta.any(axis=0)
        kept[0] = True
        if self.by_columns or kept.mean() > LONGEST_SHORTLIST:
            objective = unit.scaled(alphas[0])
            return [self.solve(objective, _ahead(objective, trail))]

        short, points = unit.restricted(kept), [point.restricted(kept) for point in trail]
        sets, found = WorkingSets(), []
        for alpha in alphas:
            objective, aim = short.scaled(alpha), self._aim(unit.scaled(alpha), trail[-1])
            found.append(sets.solve(objective, _ahead(objective, points[-2:]), Stopping(aim**0.5, self._max_iter)))
            points.append(found[-1].last._replace(theta=found[-1].theta))
        thetas = np.zeros((len(alphas), *unit.shape))
        thetas[:, :, kept] = [near.theta for near in found]

        solutions: list[Solution] = []
        for alpha, near, theta, *passed in zip(alphas, found, thetas, *unit.evaluate_many(list(thetas)), strict=True):
            objective = unit.scaled(alpha)
            point = objective.point(theta, *passed)
            if (pressure(objective, point.gradient)[~kept] > 1 + TIE).any():
                return [*solutions, self.solve(objective, point)]
            solutions.append(
                self.solve(objective, point, [Iterate(point, 0.0, steps=near.iterations + (not near.arrived))])
            )
        return solutions

    def _aim(self, objective: Objective, near: Point) -> float:
        """Relative."""
        total = objective.total(near)
        return SETS_AIM * self._certificate.aim(objective, total) / total if total else NEAREST

    def _by_working_sets(self, objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
        point = objective.at(start)
        aim, left = max(self._aim(objective, point), NEAREST), self._max_iter
        while aim >= NEAREST:
            near = self._sets.solve(objective, point, Stopping(aim**0.5, left))
            point, left = near.last, left - near.iterations
            yield Iterate(point, aim * objective.total(point), steps=max(near.iterations, 1) + (left <= 0))
            aim *= NEARER


def _is_wide_and_sparse(objective: Objective) -> bool:
    """Then coordinate descent on all the columns goes first. It knows no bounds, and needs the rows in memory."""
    source, (k, width) = objective.source, objective.shape
    is_sparse = isinstance(source, MemorySource) and not is_filled(source.whole.X)
    return is_sparse and k * width > MANY_UNKNOWNS and not objective.penalty.bounds


def _ahead(objective: Objective, trail: list[Point]) -> Point:
    """A guess at the next point: the last step again, short of any change of sign. It has not been evaluated."""
    before, now = trail[0], trail[-1]
    theta = 2 * now.theta - before.theta
    theta[(theta * now.theta <= 0) & (objective.penalty.l1 > 0)] = 0
    return objective.point(objective.penalty.confined(theta), now.loss, 2 * now.loss_gradient - before.loss_gradient)


def largest_alpha(unit: Objective) -> float:
    """Where a path starts: the least multiple of this objective's penalty that zeroes all that it penalises."""
    lasso = unit.penalty.l1 if unit.penalty.l1.any() else unit.penalty.l2 * RIDGE_AS_LASSO
    unit = replace(unit, penalty=replace(unit.penalty, l1=lasso))
    shares = pressure(unit, _without_penalised(unit).gradient)
    return float(shares[np.isfinite(shares)].max(initial=0)) * HEADROOM


def losses(objective: Objective, thetas: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The loss at each theta, without the penalty, in one read of the columns that any of them uses."""
    used = np.any(thetas, axis=(0, 1))
    used[0] = True
    if used.mean() <= LONGEST_SHORTLIST:
        objective, thetas = objective.restricted(used), [theta.compress(used, axis=1) for theta in thetas]
    return objective.evaluate_many(list(thetas), gradients=False)[0]


def _without_penalised(objective: Objective) -> Point:
    """The optimum with every L1-penalised coefficient held at zero."""
    kept, theta = objective.penalty.l1 == 0, np.zeros(objective.shape)
    if (kept & objective.free).any():
        alone = objective.restricted(kept).scaled(0)
        solve = minimise_penalised if alone.penalty.bounds else approximate
        theta[:, kept] = solve(alone, Stopping(tol=1e-8)).theta
    return require_finite(objective.evaluate(theta))
