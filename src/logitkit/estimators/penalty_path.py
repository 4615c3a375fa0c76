"""The coefficients at every strength of a penalty."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from logitkit.backends.dispatch import within_device
from logitkit.estimators import settings
from logitkit.estimators.settings import ConvergenceWarning
from logitkit.estimators.task import Data, Setup
from logitkit.fitting.inputs.arrays import is_on_device
from logitkit.fitting.inputs.features import naming_bad_values
from logitkit.fitting.paths import alpha_grid, fit_path, warn_unconverged
from logitkit.formula.design import Design
from logitkit.runtime.pickling import PlainState
from logitkit.runtime.threads import thread_pool


@dataclass(frozen=True, eq=False)
class PenaltyPath(PlainState):
    """What `logitkit.path` returns.

    Attributes:
        alphas: The strengths: decreasing, or in the order given.
        coefs: Alphas by columns for two classes, otherwise alphas by classes by columns.
        intercepts: One for each alpha, or alphas by classes.
        classes: The labels, sorted. With two, the coefficients are for the second.
        converged: For each alpha, whether the fit reached the optimum.
    """

    alphas: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    classes: np.ndarray
    converged: np.ndarray
    _design: Design = field(repr=False)

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each column of `coefs`."""
        return self._design.names


@within_device
def path(
    X: Any,
    y: Any,
    *,
    alphas: Any = 100,
    l1_ratio: float = 1.0,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    class_weight: Any = None,
    penalty_factor: Any = None,
    standardize: bool = False,
    bounds: Any = None,
    soft_labels: bool = False,
    tol: float = settings.DEFAULT_STOPPING.tol,
    max_iter: int = settings.DEFAULT_STOPPING.max_iter,
) -> PenaltyPath:
    """Fit `LogisticRegression` at many alphas, each fit starting from the last. By default, the lasso.

    Args:
        alphas: The strengths, or how many to space evenly in logarithm, down from the smallest that sets
            every penalised coefficient to 0.

    The other arguments are those of `LogisticRegression` and its `fit`.

    Example:
        >>> fits = path([[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1], alphas=[4, 1])
        >>> (fits.coefs != 0).tolist()
        [[False], [True]]
    """
    grid, ratio = settings.grid("alphas", alphas), settings.number("l1_ratio", l1_ratio, most=1)
    setup = Setup(fit_intercept, class_weight, penalty_factor, standardize, bounds, soft_labels, tol, max_iter)
    data = Data(X, y, sample_weight, offset)
    task = setup.task(data, float(np.max(grid)), ratio, anywhere=is_on_device(X))
    task = task.without_empty_columns(float(np.min(grid)))
    problem, features, target = task.problem, task.features, task.target
    with thread_pool(), naming_bad_values(features):
        grid = alpha_grid(problem, grid, [ratio]) if isinstance(grid, int) else grid
        fits = fit_path(problem, grid, "Fitting the path")
    warn_unconverged(fits.converged, grid, ConvergenceWarning)
    thetas = fits.thetas[:, 0] if len(target.classes) == 2 else fits.thetas
    coefs = thetas[..., 1:] if features.kept is None else task.coefficients(thetas)  # A wide path is slow to copy.
    return PenaltyPath(grid, coefs, thetas[..., 0], target.classes, fits.converged, features.design)
