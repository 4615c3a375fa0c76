"""What a solver is asked for, what it reports on its way, and what comes of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.objective.objective import Point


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
