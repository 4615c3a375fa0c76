"""The rows that say anything about the coefficients: those whose every level has both outcomes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from logitkit.matrices.source import Membership
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import kernel


def varying_rows(outcome: Outcome, groups: Sequence[Membership]) -> np.ndarray:
    """A mask. Dropping one factor's level can leave another's with one outcome, so it goes on until none is left."""
    ends = np.cumsum([0, *(group.n_levels for group in groups)]).tolist()
    levels = np.array([group.codes + first for group, first in zip(groups, ends, strict=False)])
    kept = np.ones(len(outcome.y), bool)
    _peel(levels, outcome.y, outcome.weight, np.zeros((ends[-1], 2), np.int32), kept)
    return kept


@kernel
def _peel(levels: np.ndarray, y: np.ndarray, weight: np.ndarray, counts: np.ndarray, kept: np.ndarray) -> None:
    """Clear kept (n,) for the rows to drop. levels (factors, n); weight (n,) or empty; counts (levels, 2), zeros."""
    for own in levels:
        for i in range(y.size):
            if not weight.size or weight[i] > 0:
                counts[own[i], 0] += y[i] < 1
                counts[own[i], 1] += y[i] > 0
    changed = True
    while changed:
        changed = False
        for own in levels:
            for i in range(y.size):
                if kept[i] and not (counts[own[i], 0] and counts[own[i], 1]):
                    kept[i], changed = False, len(levels) > 1
                    for factor in range(len(levels) if not weight.size or weight[i] > 0 else 0):
                        counts[levels[factor, i], 0] -= y[i] < 1
                        counts[levels[factor, i], 1] -= y[i] > 0
