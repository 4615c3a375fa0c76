"""Running solvers. A solver only takes steps: which one runs, and when it stops, are decided here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from logitkit.solvers.certificate import Certificate
from logitkit.solvers.duality import Effort
from logitkit.solvers.line_search import ROUNDING
from logitkit.solvers.objective import Objective, Point
from logitkit.solvers.solution import Approximation, Iterate, Solution, Stopping

Solver = Callable[[Objective, np.ndarray | Point], Iterator[Iterate]]  # It ends if it can go no further.
Aim = Callable[[float], float]  # From the objective's value to the distance from its minimum that is wanted.

VANISHED = 1e-18  # An objective this far below its start is 0: the classes are separated.
IDLE_STEPS = 30  # A solver has stalled after this many that neither lower the objective nor halve its distance.
STALLED_NEAR = 1e-9  # A solver that stalls within this relative distance has met the objective's rounding.
STRIDE = 1e-4  # After a failed check, the next waits for at most this much further fall in the distance.


class Turn(NamedTuple):
    solver: Solver
    patience: float = np.inf  # The passes after which it gives way to the next.


def in_turn(turns: list[Turn], objective: Objective, start: np.ndarray | Point) -> Iterator[Iterate]:
    """Each solver goes on from where the last stopped. One that runs out of patience leaves the list."""
    for turn in turns.copy():
        spent, idle, lowest, nearest = 0.0, 0, np.inf, np.inf
        for iterate in turn.solver(objective, start):
            yield iterate
            start, total, spent, idle = iterate.point, objective.total(iterate.point), spent + iterate.passes, idle + 1
            if total < lowest * (1 - ROUNDING) or iterate.distance < nearest / 2:
                idle, lowest, nearest = 0, total, iterate.distance
            if spent > turn.patience:
                turns.remove(turn)
            if spent > turn.patience or idle > IDLE_STEPS:
                break


def until_certified(
    iterates: Iterable[Iterate], objective: Objective, certificate: Certificate, max_iter: int
) -> Solution:
    """The first point that passes, or else the last. A failed check sends the solver on."""
    threshold, failures, first, steps, nearest = np.inf, 0, 0.0, 0, None
    for iterate in iterates:
        point, total, steps = iterate.point, objective.total(iterate.point), steps + iterate.steps
        first = first or total
        nearest = nearest if nearest and nearest.distance < iterate.distance else iterate
        if steps > max_iter or total <= VANISHED * first:
            break
        if iterate.distance <= min(certificate.aim(objective, total), threshold):
            verdict = certificate.examine(objective, point, Effort.THOROUGH if failures > 1 else Effort.USUAL)
            if verdict.holds:
                return Solution(point, True, verdict.gap, steps)
            threshold, failures = iterate.distance * max(1 / verdict.shortfall, STRIDE) or np.inf, failures + 1
    verdict = certificate.examine(objective, point, Effort.UTMOST if steps <= max_iter else Effort.THOROUGH)
    # A solver that has stalled at the objective's rounding wanders, so its last point need not be its best.
    if not verdict.holds and steps <= max_iter and nearest and nearest.point is not point:
        other = certificate.examine(objective, nearest.point, Effort.UTMOST)
        point, verdict = (nearest.point, other) if other.holds else (point, verdict)
    return Solution(point, verdict.holds, verdict.gap, min(steps, max_iter))


def until_near(
    iterates: Iterable[Iterate], objective: Objective, stopping: Stopping, floor: float = 0.0
) -> Approximation:
    """Until the solver's own estimate is within the tolerance, or the objective is under the floor.

    The last step is taken on trust.
    """
    first = 0.0
    for steps, (point, distance, _, step, distance_after, _) in enumerate(iterates):
        total = objective.total(point)
        first = first or total
        if min(distance, distance_after) <= stopping.tol**2 * total or total <= max(VANISHED * first, floor):
            return Approximation(
                point.theta if step is None else objective.penalty.moved(point.theta, step), True, steps + 1, point
            )
        if steps == stopping.max_iter:
            return Approximation(point.theta, distance < ROUNDING * total, steps, point)
    return Approximation(point.theta, distance < STALLED_NEAR * total, steps, point)
