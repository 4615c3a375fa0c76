"""What the estimators share: prediction, the last fit and `model_`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from logitkit.backends.device.arrays import on_host
from logitkit.backends.dispatch import anywhere, paired
from logitkit.data.options import LITERAL
from logitkit.deploy.scoring import has_few_entries
from logitkit.estimators import settings
from logitkit.estimators.callbacks import CallbackSupport
from logitkit.estimators.settings import ConvergenceWarning, Setup, Task
from logitkit.fitting.estimation import solve
from logitkit.fitting.inputs.features import (
    bad_value,
    naming_bad_values,
    not_finite,
    read_like_training,
    read_offset,
    remember,
)
from logitkit.fitting.inputs.indicators import has_many_labels, outcomes_of, refuse_tags
from logitkit.fitting.inputs.labels import read_shares
from logitkit.fitting.labels_record import LabelFit, LabelSet, LabelsRecord
from logitkit.fitting.options import FamilyName, FitOptions
from logitkit.fitting.problem import column_means
from logitkit.fitting.record import Diagnosis, Estimate, FitRecord, with_notes
from logitkit.formula.design import Design, PlainDesign, for_model
from logitkit.matrices.building import occupied_columns, renumbered
from logitkit.matrices.column_major import ColumnMajor
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Block
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.response import ARRAYS, Classes
from logitkit.runtime import errors
from logitkit.runtime.errors import InputError
from logitkit.runtime.pickling import PlainState, stored_as
from logitkit.solvers.objective import NotFiniteError

if TYPE_CHECKING:
    from logitkit.estimators.labels import LabelFits
    from logitkit.model import Model

LARGEST_LOGIT = 709.0  # Its exponential is still finite.
WORTH_THREADS = 1e6  # In the nanoseconds of `Cost`: several times what starting them takes.

Finish = Callable[[np.ndarray], np.ndarray]  # From logits by rows to a result for each row.


class LinearClassifier(PlainState, ClassifierMixin, BaseEstimator):
    """An `offset` is added to each row's logit. If the fit had one, it must be given."""

    classes_: np.ndarray
    label_names_: np.ndarray
    coef_: Any
    intercept_: Any
    _family: FamilyName | None = None
    _has_offset = False
    _label_type: str | None = None  # With many labels, the type of y.

    @anywhere
    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each row's log odds of `classes_[1]` or, with more classes or many labels, its logit for each."""
        return self._for_each_row(_decisions, X, offset)

    @anywhere
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class of each row or, for many labels, 1 for each whose probability is above a half."""
        if self._label_type:
            return self._for_each_row(lambda logits: (logits.T > 0).astype(self._label_type), X, offset)
        likeliest = self._for_each_row(_likeliest, X, offset)
        return np.take(self.classes_, likeliest)

    @anywhere
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Probabilities, rows by `classes_` or by labels."""
        return self._for_each_row(_label_probabilities if self._label_type else probabilities, X, offset)

    @anywhere
    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        return self._for_each_row(_label_log_probabilities if self._label_type else _log_probabilities, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows whose class is predicted or, for many labels, whose labels all are."""
        X, y, sample_weight, offset = paired(X, y=y, sample_weight=sample_weight, offset=offset)
        return float(self._accuracy(on_host(y), on_host(self.predict(X, offset)), on_host(sample_weight)))

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which is smaller when most of it is 0."""
        self._require_fitted()
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        self._require_fitted()
        self.coef_ = self._dense_coef()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _accuracy(self, y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
        if not self._label_type:
            return accuracy_score(y, predicted, sample_weight=sample_weight)
        outcome, all_right = self._outcomes(y, len(predicted)), np.ones(len(predicted), bool)
        for at, own in enumerate(predicted.T):
            all_right &= own == outcome(at)
        return accuracy_score(np.ones_like(all_right), all_right, sample_weight=sample_weight)

    def _outcomes(self, y: Any, n_rows: int) -> Callable[[int], np.ndarray]:
        return outcomes_of(self.label_names_.tolist(), y, n_rows)

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.")

    def _require_offset(self, offset: Any) -> None:
        if offset is None and self._has_offset:
            raise InputError(
                "The fit had an offset, so this needs one too: pass offset=, or offset=0 to leave it out. "
                "scikit-learn's scorers pass on no offset, so tune such a model with LogisticRegressionCV."
            )

    def _dense_coef(self) -> np.ndarray:
        coef = self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_
        return np.array(coef, np.float64, copy=None, ndmin=2)

    def _for_each_row(self, finish: Finish, X: Any, offset: Any) -> np.ndarray:
        self._require_fitted()
        features, coef = read_like_training(self, X), self._dense_coef()
        n, width = features.matrix.shape
        if coef.shape[1] != width:  # The kernels trust their shapes, and anyone can assign to coef_.
            raise InputError(f"coef_ has {coef.shape[1]} columns, but X gives {width}.")
        rows = Block(
            features.matrix, Outcome(ABSENT, offset=read_offset(offset, n, 2 if self._label_type else len(coef)))
        )
        try:
            return from_logits(finish, rows, coef, np.asarray(self.intercept_))
        except NotFiniteError:
            raise bad_value(features) from None


def from_logits(finish: Finish, rows: Block, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Block by block, while the logits are in cache, and on threads if there is enough to share."""
    if isinstance(rows.X, Sparse) and has_few_entries(int(rows.X.cost.values), coef):
        occupied = occupied_columns(rows.X)
        rows, coef = rows._replace(X=renumbered(rows.X, occupied)), coef[:, occupied]
    # A product with separate columns skips those whose coefficients are 0, and so would miss a NaN there.
    skips = type(rows.X) in (ColumnMajor, Mixed) and not coef.all()
    unread = np.count_nonzero(coef, axis=0) == 0 if skips else None

    def on_block(block: Block) -> list[np.ndarray]:
        logits = block.X.times(coef)
        if not np.isfinite(logits).all() or (unread is not None and not_finite(block.X, unread).any()):
            raise NotFiniteError
        logits += intercept.reshape(-1, 1)
        if block.outcome.offset.size:
            logits += block.outcome.offset
        return [finish(logits)]

    if rows.X.cost.product * len(coef) < WORTH_THREADS:
        return np.ascontiguousarray(on_block(rows)[0])
    pieces = MemorySource.of(rows, centred=False).sum(on_block)
    return np.concatenate(pieces, out=np.empty((rows.X.shape[0], *pieces[0].shape[1:]), pieces[0].dtype))


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Rows by classes, each to full relative accuracy."""
    if len(logits) > 1:
        return ARRAYS.softmax(logits).T
    odds = np.minimum(logits[0], LARGEST_LOGIT)
    total, both = np.exp(odds, out=odds) + 1, np.empty((len(odds), 2))
    np.divide(1.0, total, out=both[:, 0])
    np.divide(odds, total, out=both[:, 1])
    return both


def _decisions(logits: np.ndarray) -> np.ndarray:
    return logits[0] if len(logits) == 1 else logits.T


def _likeliest(logits: np.ndarray) -> np.ndarray:
    return (logits[0] > 0).view(np.int8) if len(logits) == 1 else logits.argmax(axis=0)


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    if len(logits) == 1:
        return special.log_expit(logits.T * [-1.0, 1.0])
    return special.log_softmax(logits, axis=0).T


def _label_probabilities(logits: np.ndarray) -> np.ndarray:
    return ARRAYS.sigmoid(logits).T


def _label_log_probabilities(logits: np.ndarray) -> np.ndarray:
    return special.log_expit(logits).T


# The estimators that solve to the optimum.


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
    _result: _Result | None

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
            raise errors.InputError(f"scikit-learn has no {self._family} model. Use model_.to_onnx() or to_sql().")
        if self._label_type:
            raise errors.InputError("scikit-learn's model has one label. Use model_.to_onnx() or to_sql().")
        if offset is None and self._has_offset:
            raise errors.InputError(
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
        self._result = _result_of(task, problem.classes, rest, theta[:, 1:].any(axis=0))
        _warn_of(warnings)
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
        _warn_of(fits.named_alarms())

    def _keep(self, task: Task, theta: np.ndarray, diagnosis: Diagnosis) -> None:
        """Nothing is set before this, so bad input leaves the estimator as it was."""
        self._remember(task, diagnosis)
        self.classes_ = task.target.classes
        self.coef_, self.intercept_ = task.coefficients(theta), theta[:, 0].copy()

    def _remember(self, task: Task, diagnosis: Diagnosis) -> None:
        remember(self, task.features)
        self.diagnosis_, self.solver_ = diagnosis, "auto"
        self._result, self._has_offset = None, task.problem.has_offset
        for name in "label_names_", "_label_type", "_past":
            self.__dict__.pop(name, None)


def _result_of(task: Task, classes: Classes, estimate: Estimate, is_used: np.ndarray) -> _Result:
    """`is_used` marks the problem's columns that have a coefficient."""
    problem, used, kept, means = task.problem, np.flatnonzero(is_used), task.features.kept, None
    if isinstance(source := problem.source, MemorySource):
        means = used if kept is None else kept[used], column_means(source)[used]
    return _Result(task.target_name, not problem.first_term, problem.options, classes, estimate, source.shape[0], means)


def _warn_of(alarms: Iterable[tuple[str, type[Warning]]]) -> None:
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
