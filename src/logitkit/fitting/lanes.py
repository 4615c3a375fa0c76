"""Problems that share X, solved side by side in lanes where they are ridges of two classes.

They may differ in y, weights, alpha and start. One that the lanes do not prove goes on alone from where they left it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import cast

import numpy as np

from logitkit.fitting.paths import PathFits, fit_path
from logitkit.fitting.problem import Problem
from logitkit.matrices.memory import MemorySource
from logitkit.solvers.certificate import FEW_FOR_A_SCORE
from logitkit.solvers.lanes.newton import MOST_STEPS, Lane, Reached, minimise_together
from logitkit.solvers.lanes.registers import LANES
from logitkit.solvers.lanes.rows import LaneRows, lane_rows
from logitkit.solvers.solution import sample_rows

FEWEST_LANES = 3  # Fewer problems are solved as quickly one by one.
WIDEST_FOR_FOLDS = 2**16  # With more columns the lanes' vectors leave the cache, and a few folds no longer gain.


def rows_for_lanes(problem: Problem, count: int, same_weights: bool) -> LaneRows | None:
    """For so many problems like this one, each with an alpha above 0. None if lanes do not suit them."""
    options, source = problem.options, problem.source
    is_ridge = not options.l1_ratio and problem.bounds is None
    is_binary = options.family is None and problem.trial_sums is None and len(problem.classes.labels) == 2
    if not (is_ridge and is_binary and isinstance(source, MemorySource) and count >= FEWEST_LANES):
        return None
    if count * source.cost.values <= FEW_FOR_A_SCORE:  # So little work would not repay compiling the kernels.
        return None
    if problem.stopping.max_iter < MOST_STEPS or (options.standardize is not False and not same_weights):
        return None
    ridge = problem.columns(1.0).penalty.l2[1:]
    return lane_rows(source.whole.X, ridge, problem.intercept) if ridge.all() else None


def in_lanes(rows: LaneRows, problems: Sequence[Problem]) -> list[Reached]:
    """Of at most `LANES` problems. Each theta is for the columns as given."""
    columns = problems[0].columns(0)

    def lane(problem: Problem) -> Lane:
        start = None if problem.start is None else columns.from_original(problem.start)
        return Lane(cast(MemorySource, problem.source), float(problem.options.alpha), start)

    reached = minimise_together(rows, list(map(lane, problems)), problems[0].stopping)
    return [own._replace(theta=columns.to_original(own.theta)) for own in reached]


def resumed(problem: Problem, reached: Reached) -> Problem:
    """To go on alone."""
    stopping = problem.stopping._replace(max_iter=problem.stopping.max_iter - reached.iterations)
    return replace(problem, start=reached.theta, stopping=stopping) if np.isfinite(reached.loss) else problem


# The paths of a cross-validation's folds.


def rows_for_folds(problem: Problem, l1_ratios: Sequence[float], n_folds: int) -> LaneRows | None:
    """None where lanes do not suit the problem, or were measured to be no quicker than a path for each fold."""
    (n, width), values = problem.source.shape, problem.source.cost.values
    has_sample = values == n * width and sample_rows(problem.columns(0)) > 0
    if all(l1_ratios) or has_sample or width > WIDEST_FOR_FOLDS:
        return None
    return rows_for_lanes(problem.with_options(l1_ratio=0.0), n_folds, same_weights=False)


def ridge_paths(
    rows: LaneRows | None, problems: Iterator[Problem], count: int, alphas: np.ndarray
) -> Iterator[PathFits]:
    """`fit_path` for so many folds, as many at a time as the lanes hold."""
    assert rows is not None
    for group in np.array_split(range(count), -(-count // LANES)):
        yield from _paths_in_lanes(rows, list(islice(problems, len(group))), alphas)


def _paths_in_lanes(rows: LaneRows, folds: list[Problem], alphas: np.ndarray) -> Iterator[PathFits]:
    """Each round has a few alphas of every fold, which start from the last of the round before."""
    order, at_once = np.argsort(-alphas, kind="stable"), LANES // len(folds)
    shape, width = (len(folds), len(alphas)), 1 + folds[0].source.shape[1]
    thetas, iterations, converged = np.empty((*shape, 1, width)), np.empty(shape, np.int32), np.ones(shape, bool)
    # The weakest alphas take longest, so it is the first round that has any lanes to spare.
    for run in np.split(order, range(len(order) % at_once or at_once, len(order), at_once)):
        places = list(product(range(len(folds)), run))
        each = [folds[k].with_options(alpha=alphas[at]) for k, at in places]
        for (k, at), problem, reached in zip(places, each, in_lanes(rows, each), strict=True):
            thetas[k, at], iterations[k, at] = reached.theta, reached.iterations
            if not reached.converged:
                alone = fit_path(resumed(problem, reached), alphas[[at]])
                thetas[k, at], converged[k, at] = alone.thetas[0], alone.converged[0]
                iterations[k, at] += alone.iterations[0]
        folds = [replace(fold, start=thetas[k, run[-1]]) for k, fold in enumerate(folds)]
    return map(PathFits, thetas, iterations, converged)
