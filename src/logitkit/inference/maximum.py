"""Maximum likelihood, with all that can go wrong: aliased columns, separation and a solver that stops short.

A sound fit pays for one Hessian, which its standard errors need anyway. Only if that cannot vouch for the fit
are the columns' rank, and then the classes' overlap, looked into.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from logitkit.inference.information import Information
from logitkit.inference.polishing import Optimum, certify, last_safe, settle
from logitkit.inference.rank import Aliases, without_aliases
from logitkit.inference.screening import screen
from logitkit.inference.separation import SEARCH, Separation, find_separation
from logitkit.objective.objective import Objective
from logitkit.solvers.choice import minimise
from logitkit.solvers.costs import MOST_UNKNOWNS, hessian_cost, pass_cost
from logitkit.solvers.solution import Stopping

# Where a Hessian costs more than a pass, this tolerance asks for a few more cheap steps, to save a second one.
BEFORE_DEAR_HESSIAN = 1e-8


@dataclass(frozen=True, eq=False)
class Maximum:
    theta: np.ndarray
    loss: float
    converged: bool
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
        solution = minimise(objective, stopping, start)
        theta, aliases = last_safe(solution), Aliases.none(objective.shape[1])
        separation, extremes = screen(objective, theta, baseline)
        loss = objective.evaluate(theta).loss
        return Maximum(theta, loss, solution.converged, solution.iterations, aliases, separation, None, extremes)

    dear = hessian_cost(objective) > pass_cost(objective)
    # A solver that needs more than the search allows is lost among dependent columns, and is helped below.
    first = Stopping(
        min(stopping.tol, BEFORE_DEAR_HESSIAN) if dear else stopping.tol, min(stopping.max_iter, SEARCH.max_iter)
    )
    solution = minimise(objective, first, start)
    found = _examine(objective, last_safe(solution), solution.converged, baseline)
    if solution.converged or solution.iterations < stopping.max_iter:
        return replace(found, iterations=min(solution.iterations + found.iterations, stopping.max_iter))
    # The diagnosis went on to the optimum, but the answer keeps to the limit that the user set.
    theta = found.aliases.removed_from(solution.theta)
    return Maximum(theta, objective.evaluate(theta).loss, False, solution.iterations, found.aliases, found.separation)


def _examine(objective: Objective, theta: np.ndarray, converged: bool, baseline: int) -> Maximum:
    aliases, iterations = Aliases.none(objective.shape[1]), 0

    def result(optimum: Optimum, separation: Separation | None = None) -> Maximum:
        theta, loss, information, reached = optimum
        return Maximum(theta, loss, reached, iterations, aliases, separation, information if reached else None)

    optimum = certify(objective, theta, baseline)
    if not optimum.reached and (optimum.information.ill_conditioned or not converged):
        objective, aliases = without_aliases(objective)
        if len(aliases.columns) or objective.basis is not None or not converged:
            solution = minimise(objective, SEARCH, aliases.removed_from(theta))
            optimum, iterations = certify(objective, last_safe(solution), baseline), solution.iterations
    if optimum.reached:
        return result(optimum)
    separation = find_separation(objective, optimum.theta, baseline)
    if separation is None:
        return result(settle(objective, optimum.theta, baseline))
    return result(settle(objective, separation.theta, baseline, separation.flat), separation)
