"""The maximum of a penalised likelihood, and what can still go wrong with it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.inference.maximum import Maximum, is_too_wide, maximise
from logitkit.inference.polishing import settle
from logitkit.inference.rank import Aliases
from logitkit.objective.objective import Objective
from logitkit.solvers.penalised import minimise_penalised
from logitkit.solvers.solution import Stopping

# A solver that one extreme value x has stopped short leaves a coefficient near 20/x, and that takes an x past 1e9.
HELD_BACK = 3e-8


def maximise_penalised(objective: Objective, stopping: Stopping, start: np.ndarray | None, baseline: int) -> Maximum:
    """A penalty makes its own columns' coefficients finite and unique. Any others are diagnosed by themselves."""
    l1, l2 = objective.penalty
    bare, aliases, separation, extremes = l1 + l2 == 0, Aliases.none(len(l1)), None, None
    if bare[1:].any():
        alone = maximise(objective.restricted(bare), Stopping(), None, baseline)
        separation, extremes = alone.separation, alone.unchecked_extremes
        aliases = Aliases(np.flatnonzero(bare)[alone.aliases.columns], _widened(alone.aliases.null, bare))
        if separation is not None:
            separation = replace(separation, signs=_widened(separation.signs, bare))
        objective = replace(objective, free=objective.free & ~np.isin(np.arange(len(l1)), aliases.columns))
        start = None if start is None else aliases.removed_from(start)
    theta, converged, iterations, last, _ = minimise_penalised(objective, stopping, start)
    smooth = converged and not l1.any()
    if smooth and separation is None and _is_held_back(theta) and not is_too_wide(objective):
        theta, _, _, converged = settle(objective, theta, baseline)
        loss = objective.evaluate(theta).loss
    elif smooth:
        # The solver's last step is not evaluated. It ends where the loss's slope balances the penalty's.
        loss = last.loss + float(np.vdot(last.gradient / 2 - l2 * last.theta, theta - last.theta))
    else:
        loss = last.loss if np.array_equal(theta, last.theta) else objective.evaluate(theta).loss
    return Maximum(theta, loss, converged, iterations, aliases, separation, None, extremes)


def _is_held_back(theta: np.ndarray) -> bool:
    sizes = np.abs(theta[:, 1:])
    return bool(sizes.min(initial=np.inf, where=sizes > 0) < HELD_BACK)


def _widened(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    wide = np.zeros((len(values), len(columns)), values.dtype)
    wide[:, columns] = values
    return wide
