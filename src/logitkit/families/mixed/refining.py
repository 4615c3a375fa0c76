"""How many points a quadrature needs: along each column, as many as make the estimates stop moving."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from logitkit.families.mixed.charts import Chart
from logitkit.families.mixed.marginal import Marginal, MarginalLikelihood, Points

# Each has far less error than the last, so the difference between two is about the error of the first. The outermost
# weights of a larger rule would underflow.
LADDER = (1, 3, 5, 8, 12, 16, 24, 32, 48, 64, 96, 144, 216, 320)
MOST_NODES = 2**15  # Of one nest. Each row is visited at each.
ROUNDING = 1e-14  # Of the loss, relative.


class Refined(NamedTuple):
    point: Marginal
    error: float  # The most that more points along one column changed, as `_change` measures it.


def refined(likelihood: MarginalLikelihood, chart: Chart, point: Marginal, tolerance: float) -> Refined:
    """The same parameters, with more points along each column where the next rule changes more than the tolerance."""
    changes = dict.fromkeys(range(len(point.points)), np.inf)
    unchecked = list(changes)
    while unchecked:
        column = unchecked.pop(0)
        nest = next(nest.columns.tolist() for nest in likelihood.nests if column in nest.columns)
        if (more := _more(point.points, column, nest)) is None:
            continue
        finer = likelihood.with_points(point, more)
        changes[column] = _change(chart, point, finer)
        if changes[column] > tolerance:
            point = finer
            unchecked.append(column)
    return Refined(point, max(changes.values()))


def _more(points: Points, column: int, nest: list[int]) -> Points | None:
    """None if that would be too many."""
    if points[column] >= LADDER[-1]:
        return None
    more = list(points)
    more[column] = next(count for count in LADDER if count > points[column])
    return tuple(more) if prod(more[each] for each in nest) <= MOST_NODES else None


def _change(chart: Chart, before: Marginal, after: Marginal) -> float:
    """In the log-likelihood or, if that is larger, in its maximum's place, in standard errors."""
    move = float(np.linalg.norm(chart.gradient(after) - chart.gradient(before)))
    return max(move, abs(after.value - before.value) - ROUNDING * before.value)
