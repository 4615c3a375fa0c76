"""Maximum likelihood, with all that can go wrong: aliased columns, separation and a solver that stops short.

A sound fit pays for one Hessian, which its standard errors need anyway. Only if that cannot vouch for the fit
are the columns' rank, and then the classes' overlap, looked into.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from logitkit.inference.information import Information
from logitkit.inference.polishing import Optimum, last_safe, polish, settle
from logitkit.inference.rank import Aliases, without_aliases
from logitkit.inference.screening import screen
from logitkit.inference.separation import SEARCH, Separation, find_separation
from logitkit.objective.objective import Objective
from logitkit.solvers.choice import approximate, minimise
from logitkit.solvers.costs import MOST_UNKNOWNS, hessian_cost, pass_cost
from logitkit.solvers.solution import Approximation, Stopping

# Where a Hessian costs more than a pass, this tolerance asks for a few more cheap steps, to save a second one.
BEFORE_DEAR_HESSIAN = 1e-8


@dataclass(frozen=True, eq=False)
class Maximum:
    theta: np.ndarray
    loss: float
    converged: bool
    gap: float  # A proven bound on how far the objective is above its minimum, or NaN if it is not convex.
    iterations: int
    aliases: Aliases
    separation: Separation | None = None
    information: Information | None = None
    unchecked_extremes: int | None = None  # If too wide to be checked in full, as `Screening.n_extreme`.


def is_too_wide(objective: Objective) -> bool:
    """Whether its Hessian is too large to hold."""
    return objective.shape[0] * objective.shape[1] > MOST_UNKNOWNS


def maximise(objective: Objective, stopping: Stopping, start: np.ndarray | None, baseline: int) -> Maximum:
    """For an objective without a penalty."""
    if is_too_wide(objective):
        point, converged, gap, iterations = minimise(objective, stopping, start, has_minimum=False)
        separation, extremes = screen(objective, point.theta, baseline)
        aliases = Aliases.none(objective.shape[1])
        return Maximum(point.theta, point.loss, converged, gap, iterations, aliases, separation, None, extremes)

    # A solver that needs more than the search allows is lost among dependent columns, and is helped below.
    dear = hessian_cost(objective) > pass_cost(objective)
    first = Stopping(BEFORE_DEAR_HESSIAN if dear else SEARCH.tol, min(stopping.max_iter, SEARCH.max_iter))
    near = approximate(objective, first, start)
    found = _examine(objective, near, baseline, stopping)
    if near.arrived or near.iterations < stopping.max_iter:
        return replace(found, iterations=min(near.iterations + found.iterations, stopping.max_iter))
    # The diagnosis went on to the optimum, but the answer keeps to the limit that the user set.
    theta = found.aliases.removed_from(near.theta)
    loss = objective.evaluate(theta).loss
    gap = max(loss - found.loss, 0) + found.gap
    return Maximum(theta, loss, False, min(gap, loss), near.iterations, found.aliases, found.separation)


def _examine(objective: Objective, near: Approximation, baseline: int, stopping: Stopping) -> Maximum:
    theta, aliases, iterations = last_safe(near), Aliases.none(objective.shape[1]), 0

    def result(optimum: Optimum, separation: Separation | None = None) -> Maximum:
        theta, loss, information, reached, gap = optimum
        return Maximum(theta, loss, reached, gap, iterations, aliases, separation, information if reached else None)

    optimum = polish(objective, theta, baseline, stopping)
    if not optimum.reached and (optimum.information.ill_conditioned or not near.arrived):
        objective, aliases = without_aliases(objective)
        if len(aliases.columns) or objective.basis is not None or not near.arrived:
            near = approximate(objective, SEARCH, aliases.removed_from(theta))
            optimum, iterations = polish(objective, last_safe(near), baseline, stopping), near.iterations
    if optimum.reached:
        return result(optimum)
    separation = find_separation(objective, optimum.theta, baseline)
    if separation is None:
        return result(settle(objective, optimum.theta, baseline, stopping))
    return result(settle(objective, separation.theta, baseline, stopping, separation.flat), separation)
