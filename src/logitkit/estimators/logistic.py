"""Logistic regression at one strength of penalty."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np

from logitkit.backends.dispatch import within_device
from logitkit.estimators import settings, updating
from logitkit.estimators.callbacks import fit_task
from logitkit.estimators.exact import ExactClassifier
from logitkit.estimators.task import Data, Setup, Task, certain_theta, weightless
from logitkit.fitting.record import Diagnosis
from logitkit.fitting.updating.past import Past, Unmeasured
from logitkit.runtime.errors import InputError, SeparationWarning, warn
from logitkit.runtime.pickling import public
from logitkit.runtime.threads import thread_pool

LARGEST_START = 1e10  # From further out, rounding hides the way back to the optimum.


@public
class LogisticRegression(ExactClassifier):
    """Logistic regression for two or more classes, in place of scikit-learn's.

    It minimises Σ wᵢ·loglossᵢ + alpha·Σ fⱼ·(l1_ratio·|βⱼ| + (1 − l1_ratio)/2·βⱼ²). The intercept is never
    penalised. X is an array, a SciPy sparse matrix or a frame, whose text and categorical columns need no
    encoding. Columns need no scaling for the solver's sake.

    A y of several columns of 0 and 1, dense or sparse, is many labels, each of which gets its own fit.

    Args:
        alpha: The strength of the penalty. With 0, `model_` has standard errors and p-values.
        l1_ratio: The penalty's mix, from 0 (ridge) to 1 (lasso).
        fit_intercept: Whether the model has an intercept.
        class_weight: "balanced", or a factor for each class's weights, as a dict. Many labels may have a list.
        penalty_factor: f above, for each column of X. A column with 0 is not penalised.
        standardize: Penalise as if each column had a standard deviation of 1. `coef_` keeps X's units.
        bounds: For two classes: limits by name, such as {"income": (None, 0)}, or a pair of arrays, lower and upper.
        handle_unknown: At prediction, a level that the fit did not see is an "error" or, with "ignore",
            adds nothing to the logit.
        soft_labels: y holds probabilities: a vector for two classes, or rows by classes. The classes are 0, 1, ….
        tol: The objective ends within tol² of its minimum, relative. Whatever it is, each coefficient ends
            within 0.01 of its standard error, and each fitted probability within 1e-4.
        max_iter: The most steps that the solver may take.
        warm_start: Start from `coef_`, fitted or assigned. This changes the time taken, never the answer.
        forget: From 0 to 1. Each `partial_fit` multiplies the weight of all earlier rows by it.
        C: 1/alpha, in place of `alpha`.
        penalty: "l2", "l1", "elasticnet" or None, as in scikit-learn before 1.8.
        solver, dual, intercept_scaling, multi_class, n_jobs, random_state, verbose: Accepted, so that code
            for scikit-learn runs. They change nothing, and multi_class="ovr" is refused.

    Attributes:
        classes_: The labels, sorted. With two, the coefficients are for the second. With many labels, their positions.
        label_names_: With many labels: the names of y's columns or, if it has none, their positions.
        coef_: Of shape (1, columns) for two classes, otherwise (classes, columns) or (labels, columns).
        coef_names_: One for each column of `coef_`. A categorical column of X has one for each level.
        feature_importances_: One for each column of X, for scikit-learn's selectors.
        intercept_: Of shape (1,) or (classes,).
        diagnosis_: Whether the fit converged, and which terms are separated or aliased.
        model_: The fit as `logitkit.fit` gives it, without its rows.
        n_iter_, n_features_in_, feature_names_in_, solver_: As in scikit-learn.

    Example:
        >>> fit = LogisticRegression(alpha=0).fit([[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1])
        >>> fit.coef_.round(4)
        array([[1.214]])
    """

    _past: Past | Unmeasured  # Only a fit that can be updated has one.

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        penalty_factor: Any = None,
        standardize: bool = False,
        bounds: Any = None,
        handle_unknown: str = "error",
        soft_labels: bool = False,
        tol: float = settings.DEFAULT_STOPPING.tol,
        max_iter: int = settings.DEFAULT_STOPPING.max_iter,
        warm_start: bool = False,
        forget: float = 1.0,
        C: float | None = None,
        solver: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1,
        multi_class: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.standardize = standardize
        self.bounds = bounds
        self.handle_unknown = handle_unknown
        self.soft_labels = soft_labels
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.forget = forget
        self.C = C
        self.solver = solver
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @within_device
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any) -> Self:
        """Fit the model. Weights are repeat counts. An offset is added to the logit of two classes.

        Other `params` go to the callbacks that request them, under scikit-learn's metadata routing.
        """
        data, setup = Data(X, y, sample_weight, offset), self._setup(allows_one_class=True)
        with fit_task(self, data, params), thread_pool():
            if self._takes_as_labels(y):
                return self._fit_labels(setup, data)
            task = setup.task(data, alpha := self._alpha(), self._l1_ratio(), anywhere=True)
            if self._is_warm():
                task = self._warm_started(task)
            task = task.without_empty_columns(alpha)
            alone = np.count_nonzero(task.target.totals) < 2
            if alone and not task.problem.intercept:
                warn(f"{weightless(task.target)} Only the penalty keeps the coefficients finite.", SeparationWarning)
            steps = self._keep_one_class(task) if alone and task.problem.intercept else self._solve(task).iterations
            self.n_iter_ = np.array([steps], np.int32)
            updating.keep_past(self, task)
        return self

    @updating.if_updatable
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Update a ridge fit with new rows, whose prior is the fit so far. It may follow `fit`, or start afresh.

        The first call needs `classes`, unless its rows hold every one. A frame may bring new levels.
        """
        updating.partial_fit(self, Data(X, y, sample_weight, offset), classes)
        return self

    def _fit_labels(self, setup: Setup, data: Data) -> Self:
        from logitkit.estimators.labels import LabelFits, LabelTasks

        fits = LabelFits.unfitted(LabelTasks.of(setup, data, np.array([self._alpha()]), self._l1_ratio()))
        if self._is_warm() and (start := self._start(fits.coef.shape, bool(self.fit_intercept))) is not None:
            fits.intercept[:], fits.coef[:], fits.has_starts = start[:, 0], start[:, 1:], True
        fits.solve()
        self._keep_labels(fits)
        self.n_iter_ = np.array([fit.estimate.iterations for fit in fits.in_order()], np.int32)
        return self

    def _accuracy(self, y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
        """A soft label is right by its share of the predicted class."""
        if (shares := self._shares_to_score(y, len(predicted))) is None:
            return super()._accuracy(y, predicted, sample_weight)
        return np.average(shares[np.arange(len(shares)), predicted], weights=sample_weight)

    def _keep_one_class(self, task: Task) -> int:
        """As in a resample of rare events."""
        only = task.target.classes[task.target.totals.argmax()]
        note = f"{weightless(task.target)} Every row is predicted to be of class {only}."
        self._keep(task, certain_theta(task.problem), Diagnosis(notes=[note]))
        warn(note, SeparationWarning)
        return 0

    def _alpha(self) -> float:
        alpha = settings.number("alpha", self.alpha)
        if not settings.is_unset(self.C):
            if alpha != 1:
                raise InputError("Set either alpha or C, which is 1/alpha, but not both.")
            alpha = settings.alpha_from_C("C", self.C)
        if self.penalty is None and alpha not in (0, 1):
            warn("alpha and C are ignored, because penalty=None.")
        return 0.0 if self.penalty is None else alpha

    def _l1_ratio(self) -> float:
        if self.l1_ratio is None and self.penalty == "elasticnet":
            raise InputError('penalty="elasticnet" needs an l1_ratio, from 0 to 1.')
        ratio = 0.0 if self.l1_ratio is None else settings.number("l1_ratio", self.l1_ratio, most=1)
        return settings.l1_ratios_under(self.penalty, [ratio], "l1_ratio")[0]

    def _is_warm(self) -> bool:
        return settings.flag("warm_start", self.warm_start) and hasattr(self, "coef_")

    def _warm_started(self, task: Task) -> Task:
        problem, n_classes = task.problem, len(task.problem.classes.labels)
        start = self._start((1 if n_classes == 2 else n_classes, problem.source.shape[1]), problem.intercept)
        return task if start is None else task._replace(problem=replace(problem, start=start))

    def _start(self, shape: tuple[int, ...], has_intercept: bool) -> np.ndarray | None:
        """A theta from `coef_` and any `intercept_`, fitted or assigned, if they suit coefficients of this shape."""
        coef, intercept = self._dense_coef(), np.ravel(getattr(self, "intercept_", 0.0))
        if coef.shape != shape or len(intercept) not in (1, len(coef)):
            return None
        start = np.column_stack([np.broadcast_to(intercept if has_intercept else 0.0, len(coef)), coef])
        return start if np.abs(start).max() < LARGEST_START else None
