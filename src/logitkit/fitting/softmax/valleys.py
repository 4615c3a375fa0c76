"""Whether Firth's loss has a second minimum along one coefficient, found by walking away from the first.

It serves where only that coefficient is loosely held, as a rare level's is. The others then hardly follow it, and the
determinant of the information changes as that column's own curvature does. A walk reads only the column's entries,
and so costs far less than the search in `multistart.py`.
"""

from __future__ import annotations

import numpy as np

from logitkit.responses.binary import loss_and_residual, variance_at
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.compiling import helper, kernel

RIVAL = 6.0  # A minimum this far above the lowest lies outside even its 99.9% region.
FIRST_STRIDE = 0.5  # In the logit of the row that moves most.
GROWTH = 1.4  # Of each stride over the last,
MOST_STRIDES = 64  # until entries a billion times smaller than the largest have moved too.


def have_one_valley(
    count: int, columns: np.ndarray, entries: np.ndarray, z: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """For each of `count` columns. The other arrays list their entries that are not 0, column by column.

    Each entry comes with its row's outcome, and its logit z at the minimum that is known.
    """
    found = np.empty(count, bool)
    _walk_each(np.searchsorted(columns, np.arange(count + 1)), entries, z, outcome.y, outcome.weights(), found)
    return found


@kernel
def _walk_each(
    starts: np.ndarray, entries: np.ndarray, z: np.ndarray, y: np.ndarray, weight: np.ndarray, found: np.ndarray
) -> None:
    """found (columns,) = whether the loss only rises on both sides. starts (columns + 1,) index the other arrays."""
    for at in range(found.size):
        own = slice(starts[at], starts[at + 1])
        found[at] = True
        for side in (-1.0, 1.0):
            found[at] &= _only_rises(side, entries[own], z[own], y[own], weight[own])


@helper
def _only_rises(side: float, x: np.ndarray, z: np.ndarray, y: np.ndarray, weight: np.ndarray) -> bool:
    largest = most_curvature = 0.0
    for i in range(x.size):
        largest = max(largest, abs(x[i]))
        most_curvature += weight[i] * x[i] * x[i] / 4
    change, stride, ceiling, last = 0.0, side * FIRST_STRIDE / largest, np.inf, -np.inf
    for count in range(MOST_STRIDES):
        loss = curvature = 0.0
        for i in range(x.size):
            moved = z[i] + change * x[i]
            loss += weight[i] * loss_and_residual(moved, y[i])[0]
            curvature += weight[i] * variance_at(moved) * x[i] * x[i]
        value = loss - np.log(curvature) / 2
        if count == 0:
            ceiling = value + RIVAL
        elif count > 1 and value < min(last, ceiling):  # The first stride may end nearer this model's own minimum.
            return False
        # The loss without the penalty is convex, so it will not come down again.
        if curvature == 0 or loss - np.log(most_curvature) / 2 > ceiling:
            break
        change, stride, last = change + stride, stride * GROWTH, value
    return True
