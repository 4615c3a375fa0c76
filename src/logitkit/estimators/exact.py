"""What the estimators that solve to the optimum share: their settings, last fit, diagnosis and `model_`."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from logitkit.data.options import LITERAL
from logitkit.estimators import settings
from logitkit.estimators.callbacks import CallbackSupport
from logitkit.estimators.linear import LinearClassifier
from logitkit.estimators.problem import ConvergenceWarning, Setup, Task
from logitkit.fitting.estimation import solve
from logitkit.fitting.inputs.labels import read_shares
from logitkit.fitting.inputs.reading import naming_bad_values, read_offset, remember
from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import column_means
from logitkit.fitting.record import Diagnosis, Estimate, FitRecord, with_notes
from logitkit.formula.design import Design, PlainDesign, for_model
from logitkit.matrices.memory import MemorySource
from logitkit.responses.likelihood import ABSENT
from logitkit.responses.response import Classes
from logitkit.runtime import errors
from logitkit.runtime.pickling import stored_as

if TYPE_CHECKING:
    from logitkit.model import Model


@stored_as("result")
class _Result(NamedTuple):
    """What `model_` needs besides the coefficients, which are held once so that `sparsify` saves space."""

    target: str
    intercept: bool
    options: FitOptions
    classes: Classes
    estimate: Estimate
    n_rows: int
    means: tuple[np.ndarray, np.ndarray] | None = None  # The columns that have a coefficient, and their means.


class ExactClassifier(CallbackSupport, LinearClassifier):
    fit_intercept: bool
    class_weight: Any
    penalty_factor: Any
    standardize: bool
    bounds: Any = None  # The ordinal estimator takes none.
    handle_unknown: str
    soft_labels: bool
    tol: float
    max_iter: int
    solver: str
    multi_class: str
    _design: Design
    _result: _Result | None

    @property
    def model_(self) -> Model:
        """The fit as `logitkit.fit` gives it, without its rows: to read, save or export.

        If the fit had an offset, the model reads it from a column named "offset".
        """
        from logitkit.model import Model

        self._require_fitted()
        if self._result is None:
            raise AttributeError(f"model_ needs an estimate from all rows. {' '.join(self.diagnosis_.notes)}")
        target, intercept, options, classes, estimate, n_rows, means = self._result
        design = for_model(self._design, intercept)  # Naming many columns is slow, so it waits until here.
        names = getattr(self, "feature_names_in_", np.empty(0)).tolist()
        while target in names or (not names and re.fullmatch(r"x\d+", target)):
            target += "_"
        if self._has_offset:
            options = replace(options, offset=_unused("offset", (target, *names)))
        coef = self._dense_coef()
        theta = np.column_stack([np.broadcast_to(self.intercept_, len(coef)), coef])
        compared = theta if len(theta) == 1 else np.delete(theta - theta[classes.baseline], classes.baseline, 0)
        estimate = replace(estimate, coef=compared[:, int(not intercept) :], theta=theta)
        if means is not None:
            estimate = replace(estimate, means=np.bincount(*means, minlength=design.width).astype(float))
        record = FitRecord(None, target, design, options, classes, estimate, n_rows, reading=LITERAL.options)
        return Model(replace(record, unseen="ignore") if self.handle_unknown == "ignore" else record)

    @property
    def coef_names_(self) -> np.ndarray:
        """One for each column of `coef_`."""
        self._require_fitted()
        return np.array(self._design.names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, over the classes: the size of a number's coefficient, or the range of a category's."""
        self._require_fitted()
        coef, design = self._dense_coef(), self._design
        if not isinstance(design, PlainDesign):
            return np.abs(coef).sum(axis=0)
        parts = zip((coef[:, term.columns] for term in design.terms), design.columns, strict=True)
        ranges = (own if column.full else np.pad(own, [(0, 0), (0, 1)]) for own, column in parts)
        return np.array([np.ptp(own, axis=1).sum() for own in ranges])

    def to_sklearn(self, offset: float | None = None) -> Any:
        """scikit-learn's own `LogisticRegression` with the same probabilities, after an encoder for any categories.

        That takes no offset. So a fit with one needs an `offset` for all rows, which is added to the intercept.
        """
        from logitkit.estimators.conversion import to_sklearn

        self._require_fitted()
        if self._family is not None:
            raise errors.InputError(f"scikit-learn has no {self._family} model. Use model_.to_onnx() or to_sql().")
        if offset is None and self._has_offset:
            raise errors.InputError(
                "The fit had an offset, which scikit-learn's model cannot take. Use model_.to_onnx() or to_sql(), "
                "or give every row the same one: to_sklearn(offset=0)."
            )
        shift = read_offset(offset, 1, len(self.classes_))
        return to_sklearn(self, self._dense_coef(), self.intercept_ + shift.sum(), self._design)

    def _setup(self, allows_one_class: bool = False) -> Setup:
        settings.check_legacy(self.solver, self.multi_class)
        settings.choice("handle_unknown", self.handle_unknown, ("error", "ignore"))
        shared = self.fit_intercept, self.class_weight, self.penalty_factor, self.standardize, self.bounds
        return Setup(*shared, self.soft_labels, self.tol, self.max_iter, allows_one_class=allows_one_class)

    def _shares_to_score(self, y: Any, n_rows: int) -> np.ndarray | None:
        """None for hard labels. With three or more classes, a vector can only be those."""
        if not self.soft_labels or (len(self.classes_) > 2 and np.shape(y)[1:] in ((), (1,))):
            return None
        shares = read_shares(y, n_rows)
        if shares.shape[1] != len(self.classes_):
            raise errors.InputError(f"y has {shares.shape[1]} columns, but the fit had {len(self.classes_)} classes.")
        return shares

    def _solve(self, task: Task) -> Estimate:
        """Fit, and keep the result."""
        problem = task.problem
        with naming_bad_values(task.features):
            estimate, warnings = solve(problem)
        if task.features.cautions:
            estimate = replace(estimate, diagnosis=with_notes(estimate.diagnosis, task.features.cautions))
        theta = np.pad(estimate.coef, [(0, 0), (1, 0)]) if estimate.theta is None else estimate.theta
        self._keep(task, theta, estimate.diagnosis)
        rest = replace(estimate, coef=ABSENT, theta=None)
        source, used = problem.source, np.flatnonzero(self.coef_.any(axis=0))
        means = (used, column_means(source)[used]) if isinstance(source, MemorySource) else None
        self._result = _Result(
            task.target_name, not problem.first_term, problem.options, problem.classes, rest, source.shape[0], means
        )
        for message, category in warnings:
            errors.warn(message, ConvergenceWarning if category is errors.ConvergenceWarning else category)
        return estimate

    def _keep(self, task: Task, theta: np.ndarray, diagnosis: Diagnosis) -> None:
        """Nothing is set before this, so bad input leaves the estimator as it was."""
        remember(self, task.features)
        self.classes_ = task.target.classes
        self.coef_, self.intercept_ = theta[:, 1:].copy(), theta[:, 0].copy()
        self.diagnosis_, self.solver_ = diagnosis, "auto"
        self._result, self._has_offset = None, task.problem.has_offset


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
