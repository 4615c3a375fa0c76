"""What the estimators that solve to the optimum share: keeping a fit, and giving it as `model_`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from logitkit.data.options import LITERAL
from logitkit.estimators import settings
from logitkit.estimators.callbacks import CallbackSupport
from logitkit.estimators.linear import LinearClassifier
from logitkit.estimators.settings import ConvergenceWarning
from logitkit.estimators.task import Setup, Task
from logitkit.fitting.estimation import solve
from logitkit.fitting.inputs.features import naming_bad_values, read_offset, remember
from logitkit.fitting.inputs.indicators import has_many_labels, refuse_tags
from logitkit.fitting.inputs.labels import read_shares
from logitkit.fitting.labels_record import LabelFit, LabelSet, LabelsRecord
from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import column_means
from logitkit.fitting.record import Diagnosis, Estimate, FitRecord, with_notes
from logitkit.formula.design import Design, PlainDesign, for_model
from logitkit.matrices.memory import MemorySource
from logitkit.responses.likelihood import ABSENT
from logitkit.responses.response import Classes
from logitkit.runtime import errors
from logitkit.runtime.errors import InputError
from logitkit.runtime.pickling import stored_as

if TYPE_CHECKING:
    from logitkit.estimators.labels import LabelFits
    from logitkit.model import Model


@stored_as("result")
class ModelParts(NamedTuple):
    """What `model_` needs besides the coefficients, which are held once so that `sparsify` saves space."""

    target: str
    intercept: bool
    options: FitOptions
    classes: Classes
    estimate: Estimate
    n_rows: int
    means: tuple[np.ndarray, np.ndarray] | None = None  # The columns that have a coefficient, and their means.
    fits: tuple[LabelFit, ...] = ()  # Of many labels.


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
    _result: ModelParts | None

    @property
    def model_(self) -> Model:
        """The fit as `logitkit.fit` gives it, without its rows: to read, save or export.

        If the fit had an offset, the model reads it from a column named "offset".
        """
        from logitkit.api import model_of

        self._require_fitted()
        if self._result is None:
            raise AttributeError(f"model_ needs an estimate from all rows. {' '.join(self.diagnosis_.notes)}")
        target, intercept, options, classes, estimate, n_rows, means, fits = self._result
        design = for_model(self._design, intercept)  # Naming many columns is slow, so it waits until here.
        names = getattr(self, "feature_names_in_", np.empty(0)).tolist()
        taken = set(map(str, names))
        targets = [_as_target(name, taken, bool(names)) for name in [fit.target for fit in fits] or [target]]
        if self._has_offset:
            options = replace(options, offset=_unused("offset", taken))
        coef = self._dense_coef()
        theta = np.column_stack([np.broadcast_to(self.intercept_, len(coef)), coef])
        compared = theta
        if len(theta) > len(classes.compared):
            compared = np.delete(theta - theta[classes.baseline], classes.baseline, 0)
        estimate = replace(estimate, coef=compared[:, int(not intercept) :], theta=theta)
        if means is not None:
            estimate = replace(estimate, means=np.bincount(*means, minlength=design.width).astype(float))
        record = FitRecord(None, targets[0], design, options, classes, estimate, n_rows, reading=LITERAL.options)
        if fits:
            record = LabelsRecord.of(
                record, tuple(fit._replace(target=name) for fit, name in zip(fits, targets, strict=True))
            )
        return model_of(replace(record, unseen="ignore") if self.handle_unknown == "ignore" else record)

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
            raise InputError(f"scikit-learn has no {self._family} model. Use model_.to_onnx() or to_sql().")
        if self._label_type:
            raise InputError("scikit-learn's model has one label. Use model_.to_onnx() or to_sql().")
        if offset is None and self._has_offset:
            raise InputError(
                "The fit had an offset, which scikit-learn's model cannot take. Use model_.to_onnx() or to_sql(), "
                "or give every row the same one: to_sklearn(offset=0)."
            )
        shift = read_offset(offset, 1, len(self.classes_))
        return to_sklearn(self, self._dense_coef(), self.intercept_ + shift.sum(), self._design)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._family is None and not self.soft_labels
        return tags

    def _takes_as_labels(self, y: Any) -> bool:
        if settings.flag("soft_labels", self.soft_labels):
            return False
        refuse_tags(y)
        return has_many_labels(y)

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
            raise InputError(f"y has {shares.shape[1]} columns, but the fit had {len(self.classes_)} classes.")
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
        self._result = _result_of(task, problem.classes, rest, theta[:, 1:].any(axis=0))
        warn_of(warnings)
        return estimate

    def _keep_labels(self, fits: LabelFits, diagnosis: Diagnosis | None = None) -> None:
        """With a `diagnosis`, the coefficients are no estimate from all rows."""
        task, indicators, result = fits.tasks.shared, fits.tasks.indicators, None
        if diagnosis is None:
            labels = LabelSet(indicators.names, 0, (float(task.target.totals.sum()),) * len(indicators.names))
            is_used = fits.coef.any(axis=0)[slice(None) if task.features.kept is None else task.features.kept]
            result = _result_of(task, labels, fits.estimate(), is_used)._replace(fits=fits.in_order())
            diagnosis = result.estimate.diagnosis
        self._remember(task, diagnosis)
        self.classes_, self.label_names_ = np.arange(len(fits.coef)), np.array(indicators.names, object)
        self.coef_, self.intercept_ = fits.coef, fits.intercept
        self._result, self._label_type = result, indicators.dtype.name
        warn_of(fits.named_alarms())

    def _keep(self, task: Task, theta: np.ndarray, diagnosis: Diagnosis) -> None:
        """Nothing is set before this, so bad input leaves the estimator as it was."""
        self._remember(task, diagnosis)
        self.classes_ = task.target.classes
        self.coef_, self.intercept_ = task.coefficients(theta), theta[:, 0].copy()

    def _remember(self, task: Task, diagnosis: Diagnosis) -> None:
        remember(self, task.features.design, task.features.names)
        self.diagnosis_, self.solver_ = diagnosis, "auto"
        self._result, self._has_offset = None, task.problem.has_offset
        for name in "label_names_", "_label_type", "_past":
            self.__dict__.pop(name, None)


def _result_of(task: Task, classes: Classes, estimate: Estimate, is_used: np.ndarray) -> ModelParts:
    """`is_used` marks the problem's columns that have a coefficient."""
    problem, used, kept, means = task.problem, np.flatnonzero(is_used), task.features.kept, None
    if isinstance(source := problem.source, MemorySource):
        means = used if kept is None else kept[used], column_means(source)[used]
    return ModelParts(
        task.target_name, not problem.first_term, problem.options, classes, estimate, source.shape[0], means
    )


def warn_of(alarms: Iterable[tuple[str, type[Warning]]]) -> None:
    for message, category in alarms:
        errors.warn(message, ConvergenceWarning if category is errors.ConvergenceWarning else category)


def _as_target(name: str, taken: set[str], has_names: bool) -> str:
    """A name that no column of X has. It is then taken too."""
    taken.add(name := _unused(name + "_" * (not has_names and bool(re.fullmatch(r"x\d+", name))), taken))
    return name


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
