"""scikit-learn's splitters and scorers, as the folds and scores that tuning works with."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing  # Public, despite its name.

from logitkit.backends.device.arrays import Resident
from logitkit.estimators import settings
from logitkit.estimators.callbacks import routing_enabled
from logitkit.estimators.linear import LinearClassifier, from_logits
from logitkit.estimators.logistic import LogisticRegression
from logitkit.estimators.task import Task, shares_of
from logitkit.fitting.inputs.arrays import is_on_device
from logitkit.fitting.inputs.features import SOFT, remember
from logitkit.fitting.refits import Fold
from logitkit.fitting.tuning import FOLDS, FoldScorer, log_loss_scorer
from logitkit.matrices.source import Block
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.errors import InputError, suggestion

LOG_LOSS = "neg_log_loss"
# What `make_scorer` gives. Such a scorer sees only predictions, so it needs no rows of X.
_METRIC_SCORER = type(metrics.get_scorer("accuracy"))


def splitter(cv: Any, grouped: bool) -> Any:
    if cv is None or isinstance(cv, numbers.Integral):
        count = settings.count("cv", FOLDS if cv is None else cv, 2)
        return StratifiedGroupKFold(count) if grouped else StratifiedKFold(count)
    try:
        return check_cv(cv)
    except ValueError:
        raise InputError(f"cv must be a number of folds, a splitter or a list of folds, not {cv!r}.") from None


def outcome_on_host(task: Task) -> Outcome:
    """scikit-learn's splitters and scorers work there."""
    return Outcome(*(values.to_host() if isinstance(values, Resident) else values for values in task.target.outcome))


def split(cv: Any, X: Any, task: Task, params: Mapping[str, Any]) -> list[Fold]:
    outcome = outcome_on_host(task)
    codes = np.rint(outcome.y).astype(np.intp)  # A soft label is stratified by its likeliest class.
    rows = np.arange(len(codes))
    X = rows if is_on_device(X) else X
    try:
        pairs = splitter(cv, params.get("groups") is not None).split(X, codes, **params)
        # Indexing checks the positions, and settles masks and those that count from the end.
        folds = [Fold(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
    except (ValueError, IndexError) as error:
        raise InputError(f"cv cannot split these rows: {error}") from error
    if not folds:
        raise InputError("cv gave no folds. A generator is empty once it has been used: pass a list.")
    return [_with_trained_classes(fold, outcome) for fold in folds] if outcome.shares.size else folds


def _with_trained_classes(fold: Fold, outcome: Outcome) -> Fold:
    """Without the test rows that have a share of a class that the fold lacks. Their loss is infinite at every alpha."""
    lacking = (np.bincount(fold.train, minlength=len(outcome.y)) * outcome.weights()) @ outcome.shares == 0
    return fold._replace(test=fold.test[outcome.shares[fold.test] @ lacking == 0])


def sklearn_scorer(scoring: Any) -> Any:
    """A scorer given by name takes the weights without being asked."""
    if callable(scoring):
        return scoring
    names = metrics.get_scorer_names()
    if not isinstance(scoring, str) or scoring not in names:
        raise InputError(
            f"scoring must be a scorer or the name of one, not {scoring!r}.{suggestion(str(scoring), names)}"
        )
    scorer = metrics.get_scorer(scoring)
    return scorer.set_score_request(sample_weight=True) if routing_enabled() else scorer


def fold_scorer(scoring: Any, X: Any, task: Task, params: Mapping[str, Any]) -> FoldScorer:
    if scoring == LOG_LOSS:
        return log_loss_scorer(task.problem)
    outcome, classes = outcome_on_host(task), _classes_for(scoring, task.target.classes)
    scorer = _told_classes(scoring, classes) or sklearn_scorer(scoring)
    needs_X = not isinstance(scorer, _METRIC_SCORER)
    soft = task.problem.options.family == SOFT
    if outcome.offset.size or soft:
        _require_metric(scorer)
    if needs_X and is_on_device(X):
        raise InputError("With X on a device, scoring must be a name or come from sklearn.metrics.make_scorer.")
    if needs_X and not routing_enabled() and not _takes_weights(scorer):
        params = {}

    def score(fold: Fold, thetas: np.ndarray) -> np.ndarray:
        given = {name: _rows_of(value, fold.test, len(outcome.y)) for name, value in params.items()}
        logits = (_decisions(theta, task, outcome, fold) for theta in thetas)
        if soft:
            shares = shares_of(outcome.take(fold.test))
            return np.array([score_shares(scorer, own, shares, given) for own in logits])
        y = classes[outcome.y[fold.test].astype(np.intp)]
        if needs_X:
            rows = _safe_indexing(X.tocsr() if hasattr(X, "tocsr") else X, fold.test)
            return np.array([scorer(_fitted(theta, classes, task), rows, y, **given) for theta in thetas])
        return np.array([score_logits(scorer, own, classes, y, given) for own in logits])

    return score


def score_logits(scorer: Any, logits: np.ndarray, classes: np.ndarray, y: Any, params: Mapping[str, Any]) -> float:
    """The scorer is handed the logits as X, and a classifier that passes them through."""
    _require_metric(scorer)
    model, logits = LinearClassifier(), logits.reshape(len(logits), -1)
    model.classes_, model.coef_, model.intercept_ = classes, np.eye(logits.shape[1]), 0.0
    return float(scorer(model, logits, y, **params))


def score_shares(scorer: Any, logits: np.ndarray, shares: np.ndarray, params: Mapping[str, Any]) -> float:
    """Metrics take only hard labels, so each row is repeated for its classes, and weighted by their shares."""
    rows, labels = np.nonzero(shares)
    given = {name: _rows_of(value, rows, len(shares)) for name, value in params.items()}
    given["sample_weight"] = shares[rows, labels] * np.asarray(given.get("sample_weight", 1.0))
    return score_logits(scorer, logits[rows], np.arange(shares.shape[1]), labels, given)


def score_labels(
    scorer: Any, logits: np.ndarray, outcome: Callable[[int], np.ndarray], params: Mapping[str, Any]
) -> float:
    """The mean of each label's own score. `outcome` gives the y of the label at a position."""
    of_one, labels = for_one_label(scorer), range(logits.shape[1])
    scores = [score_logits(of_one, logits[:, at], np.arange(2), outcome(at), params) for at in labels]
    if _average(scorer) != "weighted":
        return float(np.mean(scores))
    events = np.array([np.average(outcome(at), weights=params.get("sample_weight")) for at in labels])
    return float(np.sum(events * scores, where=events > 0) / (events.sum() or 1))


def for_one_label(scoring: Any) -> Any:
    """From a mean over labels, such as "f1_macro", the score of one. The mean is highest where each of those is.

    Left as it is, the scorer would average over a label's 0 and 1.
    """
    scorer = sklearn_scorer(scoring)
    if (average := _average(scorer)) in ("micro", "samples"):
        raise InputError(
            f'Each label is tuned by itself, so scoring cannot be a "{average}" mean, which mixes the labels. Use the '
            '"macro" mean, or choose one alpha for all labels with GridSearchCV over LogisticRegression.'
        )
    if average not in ("macro", "weighted"):
        return scoring
    of_one = copy(scorer)
    of_one._kwargs = {name: value for name, value in scorer._kwargs.items() if name not in ("average", "pos_label")}
    return of_one


def _average(scorer: Any) -> str | None:
    return scorer._kwargs.get("average") if isinstance(scorer, _METRIC_SCORER) else None


def _classes_for(scoring: Any, classes: np.ndarray) -> np.ndarray:
    """The user's own labels. A metric such as "f1" looks for the label 1: where there is none, it sees 0 and 1."""
    scorer = sklearn_scorer(scoring)
    if len(classes) == 2 and isinstance(scorer, _METRIC_SCORER):
        wanted = scorer._get_pos_label()
        if (wanted in (0, 1) and wanted not in classes.tolist()) or (wanted is None and isinstance(scoring, str)):
            return np.arange(2)
    return classes


def _require_metric(scorer: Any) -> None:
    if not isinstance(scorer, _METRIC_SCORER):
        raise InputError(
            "With an offset, soft labels or many labels, scoring must be a name or come from "
            "sklearn.metrics.make_scorer."
        )


def _told_classes(scoring: Any, classes: np.ndarray) -> Any:
    """These scores of probabilities must be told the classes, since a fold may lack one."""
    if len(classes) == 2 or scoring not in ("neg_brier_score", "d2_brier_score", "d2_log_loss_score"):
        return None
    is_loss = scoring == "neg_brier_score"
    metric = getattr(metrics, "brier_score_loss" if is_loss else scoring)
    return metrics.make_scorer(metric, greater_is_better=not is_loss, response_method="predict_proba", labels=classes)


def _takes_weights(scorer: Any) -> bool:
    parameters = inspect.signature(scorer).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


def _rows_of(value: Any, rows: np.ndarray, n_rows: int) -> Any:
    return _safe_indexing(value, rows) if np.shape(value)[:1] == (n_rows,) else value


def _decisions(theta: np.ndarray, task: Task, outcome: Outcome, fold: Fold) -> np.ndarray:
    rows = Block(task.features.matrix, outcome)
    return from_logits(np.transpose, rows, task.coefficients(theta), theta[:, 0])[fold.test]


def _fitted(theta: np.ndarray, classes: np.ndarray, task: Task) -> LogisticRegression:
    model = LogisticRegression()
    model.classes_, model.coef_, model.intercept_ = classes, task.coefficients(theta), theta[:, 0]
    remember(model, task.features.design, task.features.names)
    return model
