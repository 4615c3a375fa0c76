"""Problems that share X, solved side by side in lanes where they are ridges of two classes.

They may differ in y, weights, alpha and start. One that the lanes do not prove goes on alone from where they left it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from logitkit.fitting.problem import Problem
from logitkit.matrices.memory import MemorySource
from logitkit.solvers.certificate import FEW_FOR_A_SCORE
from logitkit.solvers.lanes.newton import MOST_STEPS, Lane, Reached, minimise_together
from logitkit.solvers.lanes.rows import LaneRows, lane_rows

FEWEST_LANES = 3  # Fewer problems are solved as quickly one by one.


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
