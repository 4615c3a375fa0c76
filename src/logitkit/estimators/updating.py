"""`partial_fit`: reading a batch like the earlier ones, and keeping the estimator's state from one to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.estimators import settings
from logitkit.estimators.exact import ModelParts, warn_of
from logitkit.estimators.task import Data, Task
from logitkit.fitting.diagnosis import Alarm
from logitkit.fitting.inputs.features import (
    SOFT,
    Target,
    naming_bad_values,
    read_features,
    read_like_training,
    read_target,
)
from logitkit.fitting.inputs.labels import OneClassError, read_classes
from logitkit.fitting.problem import column_means
from logitkit.fitting.record import NO_STATISTICS, Diagnosis, Estimate, with_notes
from logitkit.fitting.updating.curvature import placed
from logitkit.fitting.updating.order import Order
from logitkit.fitting.updating.past import Past, Unmeasured, past_of_fit
from logitkit.fitting.updating.update import Update, update
from logitkit.formula.design import Design, PlainDesign
from logitkit.matrices.memory import MemorySource
from logitkit.responses.likelihood import ABSENT
from logitkit.runtime.errors import (
    Caution,
    ConvergenceWarning,
    DataWarning,
    InputAttributeError,
    InputError,
    counted,
)
from logitkit.runtime.threads import thread_pool

if TYPE_CHECKING:
    from logitkit.estimators.logistic import LogisticRegression

NO_INFERENCE = "A fit that was updated in batches is penalised, so it has no standard errors or p-values."
MIX_THEM = (
    "Shuffle the rows before cutting them into batches, or fit them all at once. To follow recent rows, set forget."
)


class if_updatable:
    """A method that exists only where the estimator can be updated, since scikit-learn's tools ask `hasattr`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, estimator: LogisticRegression | None, owner: type | None = None) -> Callable[..., Any]:
        if estimator is not None and (obstacle := _obstacle(estimator) or _lost_past(estimator)):
            raise InputAttributeError(f"partial_fit {obstacle}")
        return self._method.__get__(estimator, owner)


def _obstacle(estimator: LogisticRegression) -> str | None:
    """What is wrong with the settings, to follow "partial_fit". A setting of the wrong type is left for the fit."""
    factors, ratio = estimator.penalty_factor, estimator.l1_ratio
    if estimator.penalty is None or _is(estimator.alpha, 0) or _is(estimator.C, np.inf):
        return "needs a ridge, which keeps a small batch's fit finite. Give alpha above 0; it may be small."
    if _is(estimator.penalty, "l1") or not (_is(estimator.penalty, "l2") or ratio is None or _is(ratio, 0)):
        return "updates a ridge, and not a lasso or an elastic net. Use l1_ratio=0, or fit all the rows again."
    if factors is not None and (np.asarray(factors, object) == 0).any():
        return "needs a ridge on every column. Give a small penalty_factor in place of 0."
    if estimator.bounds is not None:
        return "cannot keep to bounds. Leave them out, or fit all the rows again."
    if _is(estimator.standardize, True):
        return "cannot standardize, as each batch would give other scales. Scale X first, and leave standardize out."
    if _is(estimator.class_weight, "balanced"):
        return (
            'cannot use class_weight="balanced", as each batch would give other weights. '
            "Give them as a dict, such as sklearn.utils.class_weight.compute_class_weight finds."
        )
    return None


def _is(value: Any, wanted: Any) -> bool:
    return isinstance(value, str | int | float | np.generic) and bool(value == wanted)


def _lost_past(estimator: LogisticRegression) -> str | None:
    if not hasattr(estimator, "coef_") or hasattr(estimator, "_past"):
        return None
    return (
        "cannot go on from this coef_, which has no record of its rows. It needs a ridge fit of one label to rows in "
        "memory. Call fit again, or start from sklearn.base.clone of the estimator."
    )


def keep_past(estimator: LogisticRegression, task: Task, make: Callable[..., Past | Unmeasured] = past_of_fit) -> None:
    """For the fit that the estimator has just made, if that can be updated."""
    problem, kept = task.problem, task.features.kept
    if isinstance(problem.source, MemorySource) and estimator._result is not None and not _obstacle(estimator):
        columns = np.arange(1 + problem.source.shape[1]) if kept is None else np.append(0, 1 + kept)
        estimator._past = make(problem, _theta(estimator, columns), columns)


def partial_fit(estimator: LogisticRegression, data: Data, classes: Any) -> None:
    """The estimator changes only once the rows have been accepted."""
    forget, alpha = settings.number("forget", estimator.forget, most=1), estimator._alpha()
    is_first = not hasattr(estimator, "_past")
    if estimator._takes_as_labels(data.y):
        raise InputError("partial_fit takes one label for each row. For many labels, update an estimator for each.")
    with thread_pool():
        features = read_features(data.X) if is_first else read_like_training(estimator, data.X, learning=True)
        setup, read_y = estimator._setup(allows_one_class=True), partial(_read_target, estimator, data, classes)
        task = setup.task(data, alpha, estimator._l1_ratio(), features=features, read_y=read_y)
        if is_first and task.target.totals.all():
            task = task.without_empty_columns(alpha)
            estimator.n_iter_ = np.array([estimator._solve(task).iterations], np.int32)
            keep_past(estimator, task, Past.of)
        else:
            _update(estimator, task, forget, None if is_first else estimator._result)


def _read_target(estimator: LogisticRegression, data: Data, classes: Any, n_rows: int) -> Target:
    known = None if classes is None else read_classes(classes)
    if hasattr(estimator, "_past"):
        estimator._require_offset(data.offset)
        if known is not None and not np.array_equal(known, estimator.classes_):
            raise InputError(f"classes must stay {estimator.classes_.tolist()}, as in the fit so far.")
        known = estimator.classes_
    family = SOFT if settings.flag("soft_labels", estimator.soft_labels) else None
    try:
        target = read_target(data.y, n_rows, *data[2:], estimator.class_weight, family, known)
    except OneClassError as error:
        raise InputError(f"{error} Name them all in the first call, as in classes=[0, 1].") from None
    if known is not None and len(known) != len(target.classes):
        raise InputError(f"y has probabilities for {len(target.classes)} classes, and the model has {len(known)}.")
    return target


def _update(estimator: LogisticRegression, task: Task, forget: float, earlier: ModelParts | None) -> None:
    problem = task.problem
    rows = problem.objective(float(problem.options.alpha))
    if earlier is None:
        past, before = Past.empty(rows.shape[0]), np.zeros((rows.shape[0], 1))
    else:
        if earlier.intercept != problem.intercept:
            raise InputError("fit_intercept has changed since the last batch. Change it back, or call fit.")
        if (width := estimator._dense_coef().shape[1]) != estimator._design.width:  # Anyone can assign to coef_.
            raise InputError(f"coef_ has {width} columns, but the fit so far has {estimator._design.width}.")
        past = estimator._past.measured()
        before, places = _theta(estimator, past.columns), _places(estimator._design, task.features.design)
        if places is not None:
            used, means = earlier.means or (np.empty(0, np.intp), ABSENT)
            earlier = earlier._replace(means=(places[used], means))
            past = past._replace(columns=np.append(0, 1 + places[past.columns[1:] - 1]))
    with naming_bad_values(task.features):
        found = update(past, before, rows, forget, problem.stopping)
    # A fit that forgets is meant to follow the order of its rows.
    order = _checked_order(task, found, earlier) if earlier is not None and forget == 1 else Order()
    alarms = list(_alarms(task, found, order))
    result = _result(task, found, earlier, [alarm.message for alarm in alarms])
    kept = task._replace(features=task.features._replace(kept=found.past.columns[1:] - 1))
    estimator._keep(kept, found.theta, result.estimate.diagnosis)
    estimator._result, estimator._past = result, found.past._replace(order=order)
    estimator.n_iter_ = np.array([found.iterations], np.int32)
    warn_of(alarms)


def _checked_order(task: Task, found: Update, earlier: ModelParts) -> Order:
    totals, n_rows = np.array(earlier.classes.totals), earlier.n_rows + task.problem.source.shape[0]
    order = found.past.order.after(totals, task.target.totals, n_rows, found.earlier_move)
    if order.is_lost:
        raise InputError(
            f"{_in_order(task, order)} The earlier rows are gone, so an update would end far from one fit to all the "
            f"rows. This batch was not used. {MIX_THEM}"
        )
    return order


def _in_order(task: Task, order: Order) -> str:
    early, late = task.target.classes[[np.argmin(order.lateness), np.argmax(order.lateness)]]
    return f"The batches are in order of class: rows of class {early} come early, and those of class {late} late."


def _alarms(task: Task, found: Update, order: Order) -> Iterator[Alarm]:
    if not found.converged:
        stopped = (
            f"The update did not converge in {counted(found.iterations, 'iteration')}. Raise max_iter if that was the "
            "limit. Otherwise look for extreme values, or use a stronger penalty."
        )
        yield Alarm(stopped, ConvergenceWarning)
    if order.is_doubtful:
        doubt = f"{_in_order(task, order)} Until mixed batches mend it, this may be far from one fit. {MIX_THEM}"
        yield Alarm(Caution(doubt), DataWarning)


def _result(task: Task, found: Update, earlier: ModelParts | None, notes: list[str]) -> ModelParts:
    """Its counts and means are of all rows so far. Their loss at the new estimate is not known."""
    problem, used = task.problem, found.past.columns[1:] - 1
    totals, n_rows, means = task.target.totals, problem.source.shape[0], column_means(problem.source)[used]
    if earlier is not None and earlier.means is not None:
        totals, n_rows = totals + earlier.classes.totals, n_rows + earlier.n_rows
        before = placed(earlier.means[1], np.searchsorted(used, earlier.means[0]), len(used))
        means = before + (means - before) * task.target.totals.sum() / totals.sum()
    estimate = Estimate(
        coef=ABSENT,
        covariance=None,
        covariance_kind=None,
        why_no_inference=NO_INFERENCE,
        alpha=float(problem.options.alpha),
        iterations=found.iterations,
        diagnosis=with_notes(Diagnosis(found.converged, gap=found.gap), [*notes, *task.features.cautions]),
        **NO_STATISTICS,
    )
    classes = replace(problem.classes, baseline=0, totals=tuple(totals.tolist()))
    name = task.target_name if earlier is None else earlier.target
    return ModelParts(name, problem.intercept, problem.options, classes, estimate, n_rows, (used, means))


def _theta(estimator: LogisticRegression, columns: np.ndarray) -> np.ndarray:
    """Its entries in these columns, the first of which is the intercept's."""
    theta = estimator._dense_coef().take(columns - 1, axis=1)  # The first is overwritten.
    theta[:, 0] = estimator.intercept_
    return theta


def _places(old: Design, new: Design) -> np.ndarray | None:
    """Of the old design's columns among those of one with more levels. None if it is the same."""
    if new is old or not isinstance(new, PlainDesign):
        return None
    places = []
    for term in new.terms:
        position = {level: at for at, level in enumerate(new.levels.get(term.name, [None]), term.start)}
        places += [position[level] for level in old.levels.get(term.name, [None])]
    return np.array(places)
