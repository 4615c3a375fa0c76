"""Fits along a grid of the penalty's strength."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitkit.fitting.problem import Problem, column_spreads
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import InputError, warn
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.lasso.choice import largest_alpha, solve_path

# How far a grid descends, as in glmnet. With more columns than rows, weak penalties only fit noise, slowly.
TALL_DEPTH, WIDE_DEPTH = 1e-4, 1e-2
MANY_COLUMNS = 1000  # With more, weak ridges are slow, so a grid that may grow starts without them.
RIDGE_HEIGHT = 30  # A ridge this many times the trace of the curvature leaves about 3% of any coefficient.


class PathFits(NamedTuple):
    """One fit for each alpha."""

    thetas: np.ndarray  # For the columns as given.
    iterations: np.ndarray
    converged: np.ndarray


def alpha_grid(problem: Problem, count: int, l1_ratios: Sequence[float], may_grow: bool = False) -> np.ndarray:
    """Evenly spaced in logarithm, from where the penalty is all that matters to where it hardly does.

    Columns that do not vary have no say, as the empty ones that hashing leaves.
    """
    totals = np.array(problem.classes.totals)
    noise = (1 - np.sum((totals / totals.sum()) ** 2)) / 2  # With two classes, the variance of y.
    spread, largest, smallest = column_spreads(problem.source, if_constant=0.0), 0.0, np.inf
    for ratio in l1_ratios:
        objective = problem.with_options(l1_ratio=ratio).objective(1.0)
        strength = (objective.penalty.l1 if ratio else objective.penalty.l2)[1:]
        if not strength.any():
            raise InputError("No column is penalised, so there is no alpha to choose.")
        # The loss's steepest slope by each column, for the lasso, or its curvature, for ridge. The median
        # takes the grid down to the usual column even if a few are in far larger units.
        pull = totals.sum() * (np.sqrt(noise) * spread if ratio else noise * spread**2)
        counted = (strength > 0) & (spread > 0)
        matching = pull[counted] / strength[counted] if counted.any() else np.ones(1)
        typical = float(np.median(matching))
        top = (largest_alpha(objective) or typical) if ratio else RIDGE_HEIGHT * float(matching.sum())
        largest, smallest = max(largest, top), min(smallest, top, typical)
    width = np.count_nonzero(spread)
    is_wide = width >= problem.source.shape[0] or (may_grow and width > MANY_COLUMNS and not any(l1_ratios))
    return np.geomspace(largest, smallest * (WIDE_DEPTH if is_wide else TALL_DEPTH), count)


def fit_path(problem: Problem, alphas: np.ndarray, what: str | None = None) -> PathFits:
    """Alphas may come in any order. `what` names a progress bar."""
    objective, order = problem.objective(1.0), np.argsort(-alphas, kind="stable")
    start = None if problem.start is None else objective.from_original(problem.start)
    fits = PathFits(np.empty((len(alphas), *objective.shape)), np.empty(len(alphas), np.int32), alphas < 0)
    with thread_pool():
        solutions = solve_path(objective, alphas[order], problem.stopping, start)
        for at, solution in zip(order, progress(solutions, what, len(alphas)) if what else solutions, strict=True):
            fits.thetas[at] = objective.to_original(solution.theta)
            fits.iterations[at], fits.converged[at] = solution.iterations, solution.converged
    if objective.likelihood.symmetric:  # What all classes' intercepts share changes no probability.
        fits.thetas[..., 0] -= fits.thetas[..., 0].mean(axis=1, keepdims=True)
    return fits


def warn_unconverged(converged: np.ndarray, alphas: np.ndarray, category: type[Warning]) -> None:
    if message := unconverged_note(converged, alphas):
        warn(message, category)


def unconverged_note(converged: np.ndarray, alphas: np.ndarray) -> str | None:
    """Alphas run along the last axis."""
    if converged.all():
        return None
    worst = np.broadcast_to(alphas, converged.shape)[~converged].max()
    return (
        f"{np.count_nonzero(~converged)} of {converged.size} fits along the path did not converge, "
        f"at alpha={worst:.3g} or below. Use larger alphas, or raise max_iter."
    )
