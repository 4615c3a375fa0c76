"""What a solver is asked for, what it reports on its way, what comes of it, and what its work costs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.matrices.pair_grams import cost_together, count_values
from logitkit.solvers.columns import Columns
from logitkit.solvers.objective import Objective, Point

# Costs are in nanoseconds on one core, and decide speed alone.
CALL = 3e4  # Of any pass or Gram matrix, however small, in the interpreter.
MODEL_STEP = 2e5  # Of a quasi-Newton step in the interpreter, for each logit.
ROW = 8  # Of the likelihood, for one row and logit.
FLOP = 0.04  # Of one operation in a factorisation.
KEPT_HESSIAN = 3  # A Hessian that costs more passes serves for several steps.

MOST_UNKNOWNS = 6000  # For a matrix that is kept whole: 290 MB.

SAMPLE_ROWS_PER_COLUMN = 500  # A step on a Hessian from this many leaves about 1/300 of the distance.
FEWEST_ROWS_PER_COLUMN = 10
SAVED_PASSES = 100  # About what quasi-Newton takes on a ridge with more columns than rows.
LARGEST_SAMPLE = 0.08  # As a share of the rows, so that samples stay well below a copy of the data.


class Stopping(NamedTuple):
    """Stop once the objective is within `tol`² of its minimum, relative.

    That makes `tol` a length of the gradient, measured by the inverse Hessian and so free of units.
    """

    tol: float = 1e-5
    max_iter: int = 5000
    objective_only: bool = False  # For a fit that only gives a score: nobody reads its coefficients.


REFIT = Stopping(tol=1e-7)  # A likelihood-ratio statistic is a small difference between two large losses.


class Iterate(NamedTuple):
    """A solver yields one for its start and one after each step. Its estimates decide only when it is checked."""

    point: Point
    distance: float  # The solver's estimate of how far the objective is above its minimum.
    passes: float = 1.0  # What it cost to get here from the last.
    step: np.ndarray | None = None  # The next, if it is known already,
    distance_after: float = np.inf  # and the estimate for the point that it leads to.
    steps: int = 1  # More for a solver that reports only after a whole round of them.


class Solution(NamedTuple):
    """A point that the certificate has examined."""

    point: Point
    converged: bool
    gap: float  # A proven bound on how far the objective is above its minimum.
    iterations: int

    @property
    def theta(self) -> np.ndarray:
        return self.point.theta


class Approximation(NamedTuple):
    """Where a solver believes the minimum to be. Nothing has checked it."""

    theta: np.ndarray
    arrived: bool
    iterations: int
    last: Point  # The last point evaluated, at most one step from theta.


def pass_cost(objective: Objective) -> float:
    k, source = objective.shape[0], objective.source
    return CALL + source.cost.product * (1 + k / 2) + ROW * k * source.shape[0]


def hessian_cost(objective: Objective, share: float = 1.0, width: int | None = None) -> float:
    """With its factor. It may need only a `share` of the Gram matrices' work, for a `width` of the columns."""
    k, width = objective.shape[0], objective.shape[1] if width is None else width
    source, n_pairs = objective.source, max(k * (k - 1) / 2, 1)
    grams = n_pairs * (CALL + share * source.cost.gram)
    if k > 2 and share == 1 and isinstance(source, MemorySource) and source.cost.gram > CALL:
        grams = min(grams, CALL + cost_together(source.shape, count_values(source.whole.X), n_pairs))
    return grams + factor_cost(k * width)


def factor_cost(unknowns: int) -> float:
    return FLOP * unknowns**3 / 3


def correction_cost(objective: Objective) -> float:
    """Of a Hessian with the logits as its columns, and of two factors of its size."""
    k, n = objective.shape[0], objective.source.shape[0]
    return k**2 / 2 * (CALL + 1.5 * FLOP * n * k**2) + 2 * FLOP * k**6 / 3


def sample_rows(columns: Columns) -> int:
    """The size of a sample that saves passes, or 0 if none would."""
    n, width = columns.source.shape[0], len(columns.free)
    rows = int(min(SAMPLE_ROWS_PER_COLUMN * max(width, 20), LARGEST_SAMPLE * n))
    return rows if rows >= FEWEST_ROWS_PER_COLUMN * max(width, 100) and width > 1 else 0


def is_wide(objective: Objective) -> bool:
    """Whether the rows are so few that a fit in their span costs less than the passes that it saves."""
    (n, p), k = objective.source.shape, objective.shape[0]
    return p >= 2 * n and FLOP * n**2 * (p + 10 * k**2 * n) <= SAVED_PASSES * pass_cost(objective)
