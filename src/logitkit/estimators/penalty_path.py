"""The coefficients and the predictions at every strength of a penalty."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from logitkit.backends.device.arrays import Device
from logitkit.backends.dispatch import anywhere, within_device
from logitkit.estimators import settings
from logitkit.estimators.linear import LinearClassifier
from logitkit.estimators.settings import ConvergenceWarning
from logitkit.estimators.task import Data, Setup
from logitkit.fitting.inputs.arrays import is_on_device
from logitkit.fitting.inputs.features import naming_bad_values, remember
from logitkit.fitting.paths import alpha_grid, fit_path, warn_unconverged
from logitkit.formula.design import Design
from logitkit.responses.response import ARRAYS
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
    _names: tuple[str, ...] | None = field(repr=False)  # Of X's columns, if it was a frame that had names.
    _has_offset: bool = field(repr=False)

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each column of `coefs`."""
        return self._design.names

    def predict_proba(self, X: Any, offset: Any = None, *, handle_unknown: str = "error") -> np.ndarray:
        """The probabilities of `classes[1]`, as rows by alphas. With more classes, rows by classes by alphas.

        X and `offset` are as for `LogisticRegression.predict_proba`. A level that the fit did not see is an "error"
        or, with `handle_unknown="ignore"`, adds nothing to the logit.
        """
        settings.choice("handle_unknown", handle_unknown, ("error", "ignore"))
        if is_on_device(X):  # A device scores one model at a time.
            singles = (self._filled(LinearClassifier(), at) for at in range(len(self.alphas)))
            each = [single.predict_proba(X, offset) for single in singles]
            return Device.of(X).xp.stack([own[:, 1] if len(self.classes) == 2 else own for own in each], axis=-1)
        return self._filled(PathClassifier(handle_unknown), slice(None)).predict_proba(X, offset)

    def _filled(self, estimator: LinearClassifier, alphas: int | slice) -> LinearClassifier:
        """As if it had been fitted, with a row of `coef_` for each logit at each of these alphas."""
        remember(estimator, self._design, self._names)
        estimator.classes_, estimator._has_offset = self.classes, self._has_offset
        estimator.coef_ = np.ascontiguousarray(self.coefs[alphas].reshape(-1, self.coefs.shape[-1]))
        estimator.intercept_ = np.ravel(self.intercepts[alphas])
        return estimator


class PathClassifier(LinearClassifier):
    """The fits of a path side by side, so that X is read once for them all."""

    def __init__(self, handle_unknown: str) -> None:
        self.handle_unknown = handle_unknown

    @anywhere
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        return self._for_each_row(self._by_alpha, X, offset)

    def _logits_per_model(self, coef: np.ndarray) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _by_alpha(self, logits: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return ARRAYS.sigmoid(logits).T
        by_class = logits.reshape(-1, len(self.classes_), logits.shape[1]).swapaxes(0, 1)
        return np.moveaxis(ARRAYS.softmax(by_class), -1, 0)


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
    return PenaltyPath(
        grid, coefs, thetas[..., 0], target.classes, fits.converged, features.design, features.names, problem.has_offset
    )
