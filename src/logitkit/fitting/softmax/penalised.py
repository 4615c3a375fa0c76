"""The maximum of a penalised likelihood, and what can still go wrong with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.fitting.maximum import Maximum
from logitkit.fitting.softmax.loss import Exact, well_conditioned
from logitkit.fitting.softmax.maximum import is_too_wide, maximise_plain
from logitkit.inference.rank import Aliases
from logitkit.matrices.source import Block
from logitkit.solvers.certificate import FINEST_TOL
from logitkit.solvers.lasso.choice import minimise_penalised
from logitkit.solvers.objective import Objective
from logitkit.solvers.smooth.polishing import polish
from logitkit.solvers.solution import Stopping

Unbounded = Callable[[Objective, Stopping, np.ndarray | None, int], Maximum]


def maximise_penalised(objective: Objective, stopping: Stopping, start: np.ndarray | None, baseline: int) -> Maximum:
    """A penalty makes its own columns' coefficients finite and unique. Any others are diagnosed by themselves."""
    l1, l2 = objective.penalty.strengths
    bare, aliases, separation, extremes = l1 + l2 == 0, Aliases.none(len(l1)), None, None
    if bare[1:].any():
        alone = maximise_plain(objective.restricted(bare), Stopping(), None, baseline)
        separation, extremes = alone.separation, alone.unchecked_extremes
        aliases = Aliases(np.flatnonzero(bare)[alone.aliases.columns], _widened(alone.aliases.null, bare))
        if separation is not None:
            separation = replace(separation, signs=_widened(separation.signs, bare))
        objective = replace(objective, free=objective.free & ~np.isin(np.arange(len(l1)), aliases.columns))
        start = None if start is None else aliases.removed_from(start)
    found = minimise_penalised(objective, stopping, start, has_minimum=separation is None and extremes is None)
    stalled = not found.converged and found.iterations < stopping.max_iter
    if stalled and not l1.any() and separation is None and not is_too_wide(objective):
        # An extreme value can hold a coefficient back by less than the objective shows. The polish goes by logits.
        exact = Exact(objective, baseline, known_finite=True)
        polished = well_conditioned(exact, polish(exact, found.theta, stopping, known_finite=True), stopping)
        again = minimise_penalised(objective, stopping, polished.theta)
        found = again._replace(iterations=min(found.iterations + again.iterations, stopping.max_iter))
    point, converged, gap, iterations = found
    return Maximum(point.theta, point.loss, converged, gap, iterations, aliases, separation, None, extremes)


def _widened(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    wide = np.zeros((len(values), len(columns)), values.dtype)
    wide[:, columns] = values
    return wide


# The maximum within bounds. Once it is known which coefficients they hold, the rest make an ordinary fit.


def maximise_bounded(
    objective: Objective, stopping: Stopping, start: np.ndarray | None, ordinary: Unbounded
) -> Maximum:
    """For two classes. The ordinary fit finds aliases, separation and the information."""
    penalty = objective.penalty
    assert penalty.bounds is not None
    all_penalised = bool((penalty.l1 + penalty.l2)[1:].all())
    point, converged, gap, iterations = minimise_penalised(objective, stopping, start, has_minimum=all_penalised)
    theta, held = point.theta, penalty.bounds.reached(point.theta[0])
    found = Maximum(
        theta, point.loss, converged, gap, iterations, Aliases.none(len(held)), at_bound=np.flatnonzero(held)
    )
    while not all_penalised:
        fixed = theta * held
        source = objective.source.map(partial(_with_offset, fixed)) if fixed.any() else objective.source
        rest = ordinary(
            replace(objective.unbounded(), source=source, free=objective.free & ~held), stopping, theta - fixed, 0
        )
        theta = penalty.confined(rest.theta + fixed)
        if (outside := (theta != rest.theta + fixed)[0]).any():  # An alias's share, or separation, took it there.
            held |= outside
            continue
        rise = objective.total(objective.point(theta, rest.loss, np.zeros(theta.shape))) - objective.total(point)
        if rise > max(stopping.tol, FINEST_TOL) ** 2 * max(objective.total(point), 1):
            break
        return replace(
            rest,
            theta=theta,
            converged=rest.converged and (converged or rest.separation is not None),
            gap=max(gap + rise, rest.gap),
            iterations=min(iterations + rest.iterations, stopping.max_iter),
            at_bound=np.flatnonzero(held),
        )
    return found


def _with_offset(theta: np.ndarray, block: Block) -> Block:
    offset = block.X.times(theta[:, 1:])[0]
    return block._replace(
        outcome=block.outcome._replace(offset=offset + block.outcome.offset if block.outcome.offset.size else offset)
    )
