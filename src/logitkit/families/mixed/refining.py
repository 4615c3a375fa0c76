"""How many points a quadrature needs: along each column, as many as make the estimates stop moving."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from logitkit.families.mixed.charts import Chart
from logitkit.families.mixed.marginal import Marginal, MarginalLikelihood

# Each has far less error than the last, so the difference between two is about the error of the first. The outermost
# weights of a larger rule would underflow.
LADDER = (1, 3, 5, 8, 12, 16, 24, 32, 48, 64, 96, 144, 216, 320)
MOST_NODES = 2**15  # Of one nest. Each row is visited at each.
ROUNDING = 1e-14  # Of the loss, relative.


class Refined(NamedTuple):
    point: Marginal
    error: float  # The most that more points along one column changed, as `_change` measures it.


def refined(
    likelihood: MarginalLikelihood, chart: Chart, point: Marginal, tolerance: float, most: int = LADDER[-1]
) -> Refined:
    """The same parameters, with more points along each column where the next rule changes more than the tolerance."""
    changes, unchecked = np.zeros(len(point.points)), list(range(len(point.points)))
    while unchecked:
        column = unchecked.pop(0)
        nest = next(nest.columns for nest in likelihood.nests if column in nest.columns)
        count, nodes = point.points[column], prod(point.points[each] for each in nest)
        higher = [each for each in LADDER if count < each <= most and nodes // count * each <= MOST_NODES]
        other = higher[0] if higher else LADDER[max(LADDER.index(count) - 1, 0)]  # The finest is held against the last.
        compared = likelihood.with_points(point, (*point.points[:column], other, *point.points[column + 1 :]))
        changes[column] = _change(chart, point, compared)
        if higher and changes[column] > tolerance:
            point = compared
            unchecked.append(column)
    return Refined(point, changes.max())


def _change(chart: Chart, before: Marginal, after: Marginal) -> float:
    """In the log-likelihood or, if that is larger, in its maximum's place, in standard errors."""
    move = float(np.linalg.norm(chart.gradient(after) - chart.gradient(before)))
    change = max(move, abs(after.value - before.value) - ROUNDING * before.value)
    return change if np.isfinite(change) else np.inf
