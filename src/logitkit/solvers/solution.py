"""What a solver is asked for, and what it returns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.objective.objective import Point
from logitkit.objective.preconditioner import CurvatureModel
from logitkit.solvers.lasso_model import LassoModel

VANISHED = 1e-18  # An objective this far below its start is 0: the classes are separated.


class Stopping(NamedTuple):
    """Stop once the objective is within `tol`² of its minimum, relative.

    That makes `tol` a length of the gradient, measured by the inverse Hessian and so free of units.
    """

    tol: float = 1e-5
    max_iter: int = 5000


class Solution(NamedTuple):
    theta: np.ndarray
    converged: bool
    iterations: int
    last: Point  # The last point evaluated, one small step from theta. Newton's has the Hessian.
    model: CurvatureModel | LassoModel | None = None  # What the solver measured, for the next penalty.
