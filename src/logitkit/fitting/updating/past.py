"""What stands for the rows of a first fit.

Most fits are never updated, so `fit` does as little as it can for that: see `past_of_fit`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logitkit.fitting.problem import Problem
from logitkit.fitting.updating.curvature import Brief, Whole, whole_ahead
from logitkit.fitting.updating.order import Order
from logitkit.matrices.dense import SmallDense
from logitkit.matrices.memory import MemorySource
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.pickling import stored_as, stored_as_call

MOST_WHOLE = 1000  # Entries of theta, for a whole Hessian. It takes 8 MB, and some milliseconds to factor.
MOST_WHOLE_AFTER_FIT = 250  # Half a megabyte in a pickle.
FEWEST_SAMPLED = 1000  # Rows.
SAMPLED_SHARE, SAMPLED_VALUES = 1 / 16, (2**15, 2**20)  # For a whole Hessian: of X's values, and the fewest and most.
ROWS_PER_COLUMN = 10  # The fewest for a whole Hessian.
ENTRIES_PER_COLUMN = 200  # They give a column's variance to about a tenth.


@stored_as("past rows")
class Past(NamedTuple):
    """What stands for the rows so far. Its arrays are over the columns that have had an entry."""

    columns: np.ndarray  # Their positions in theta. The first is the intercept's.
    centre: np.ndarray  # What the curvature has taken from the others. This and the next are `compact`.
    ridge: np.ndarray  # The rows' gradient at the estimate is minus this times the coefficients.
    curvature: Whole | Brief
    order: Order = Order()

    @classmethod
    def empty(cls, n_logits: int) -> Past:
        return cls(np.zeros(1, np.intp), np.empty(0), np.empty(0), Whole(np.zeros((n_logits, 1, n_logits, 1))))

    @classmethod
    def of(cls, problem: Problem, theta: np.ndarray, columns: np.ndarray, may_be_whole: bool = True) -> Past:
        """From a problem and its solution for the columns as given. They have these places in the whole theta."""
        rows = problem.objective(float(problem.options.alpha))
        theta, ridge = rows.from_original(theta), rows.penalty.l2
        is_whole = may_be_whole and theta.size <= MOST_WHOLE
        curvature = whole_ahead(rows, theta, ridge) if is_whole else Brief.of(rows, theta)
        return cls(columns, compact(rows.source.centre), compact(ridge[1:]), curvature)

    def measured(self) -> Past:
        return self


class Unmeasured(NamedTuple):
    """The arguments of `Past.of`. They hold rows, so a pickle or a copy gets the `Past` in their place."""

    problem: Problem
    theta: np.ndarray
    columns: np.ndarray

    def measured(self) -> Past:
        return Past.of(*self)


def _plain(unmeasured: Unmeasured) -> tuple[np.ndarray, ...]:
    past = unmeasured.measured()
    return past.columns, past.centre, past.ridge, *past.curvature


def _from_plain(columns: np.ndarray, centre: np.ndarray, ridge: np.ndarray, blocks: np.ndarray) -> Past:
    return Past(columns, centre, ridge, Whole(blocks))


stored_as_call("past of a fit", Unmeasured, _from_plain, _plain)


def past_of_fit(problem: Problem, theta: np.ndarray, columns: np.ndarray) -> Past | Unmeasured:
    """As `Past.of`, on a sample if the rows are many. A whole Hessian costs more than a copy of that, so it waits."""
    source = problem.source
    assert isinstance(source, MemorySource)
    if theta.size <= MOST_WHOLE_AFTER_FIT:
        return Unmeasured(replace(problem, source=_copy_for_whole(source)), theta, columns)
    (n, width), values = source.shape, max(source.cost.values, 1)
    size = int(max(n * ENTRIES_PER_COLUMN * width / values, FEWEST_SAMPLED))
    sampled = replace(problem, source=source.sample(size)) if 2 * size < n else problem
    return Past.of(sampled, theta, columns, may_be_whole=False)


def _copy_for_whole(source: MemorySource) -> MemorySource:
    """It shares no array with the user, who may go on to change or free them."""
    whole = source.whole
    if isinstance(whole.X, SmallDense):  # That is a copy already.
        return MemorySource(whole._replace(outcome=Outcome(*map(np.copy, whole.outcome))), source.centre)
    (n, width), values = source.shape, max(source.cost.values, 1)
    wanted = min(max(SAMPLED_SHARE * values, SAMPLED_VALUES[0]), SAMPLED_VALUES[1])
    size = int(max(n * wanted / values, ROWS_PER_COLUMN * width, FEWEST_SAMPLED))
    return source.sample(size) if size < n else MemorySource(whole.take(np.arange(n)), source.centre)


def compact(values: np.ndarray) -> np.ndarray:
    """Only the first if all are the same, as they are for most wide matrices. It broadcasts to the rest."""
    return values[:1].copy() if (values == values[:1]).all() else values
