"""Proportional odds, as a scikit-learn classifier."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from logitkit.backends.dispatch import anywhere
from logitkit.data.cells.cells import Cells, is_dask, library_of, raw_column
from logitkit.estimators import settings
from logitkit.estimators.callbacks import fit_task
from logitkit.estimators.exact import ExactClassifier
from logitkit.estimators.task import Data, Setup, Task, labels_of
from logitkit.fitting.checks import label_list
from logitkit.matrices.source import Block
from logitkit.responses.cumulative import Cumulative
from logitkit.responses.ordinal import OrdinalResponse
from logitkit.responses.response import ARRAYS, Classes, Stated
from logitkit.runtime.errors import InputError
from logitkit.runtime.pickling import public


@public
class OrdinalLogisticRegression(ExactClassifier):
    """Logistic regression for classes with an order: logit P(Y ≤ j) = thresholdⱼ − x·coef.

    It minimises Σ wᵢ·loglossᵢ + alpha/2·Σ βⱼ². The thresholds are never penalised. X is as for `LogisticRegression`,
    but not on a GPU.

    Args:
        alpha: The strength of the ridge. With 0, `model_` has standard errors and p-values.
        order: The labels from low to high. Numbers and ordered categories need none.
        standardize, handle_unknown: As in `LogisticRegression`.

    Attributes:
        classes_: The labels, sorted, as scikit-learn's scorers expect. `predict_proba` has a column for each.
        order_: The same labels, from low to high.
        thresholds_: One between each label of `order_` and the next.
        coef_: Of shape (1, columns). A positive one favours higher classes.
        intercept_: Zero, since the thresholds stand in for it.
        diagnosis_, model_, n_iter_, n_features_in_, feature_names_in_: As in `LogisticRegression`.

    Example:
        >>> X, y = [[1], [2], [3], [4], [5], [6]], ["low", "mid", "low", "high", "mid", "high"]
        >>> fit = OrdinalLogisticRegression(order=["low", "mid", "high"]).fit(X, y)
        >>> fit.predict([[0], [9]]).tolist()
        ['low', 'high']
    """

    _family = "ordinal"

    def __init__(
        self, *, alpha: float = 1.0, order: Any = None, standardize: bool = False, handle_unknown: str = "error"
    ) -> None:
        self.alpha = alpha
        self.order = order
        self.standardize = standardize
        self.handle_unknown = handle_unknown

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any) -> Self:
        """Fit the model. Weights are repeat counts. An offset is added to x·coef."""
        settings.choice("handle_unknown", self.handle_unknown, ("error", "ignore"))
        data, setup = Data(X, y, sample_weight, offset), Setup(standardize=self.standardize, family=self._family)
        task = setup.task(data, settings.number("alpha", self.alpha), 0.0, anywhere=True)
        task, ranks = _in_order(task, _stated_order(y), None if self.order is None else label_list("order", self.order))
        with fit_task(self, data, params):
            estimate = self._solve(task)
            self.thresholds_, self.order_ = np.array(estimate.ancillary), self.classes_[ranks.argsort()]
            self.n_iter_, self._ranks = np.array([estimate.iterations], np.int32), ranks
        return self

    @anywhere
    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each class's log odds against the rest or, with two classes, those of `classes_[1]`."""
        log_odds = self._for_each_row(self._log_odds, X, offset)
        return log_odds[:, 1] if len(self.classes_) == 2 else log_odds

    @anywhere
    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self._for_each_row(lambda logits: Cumulative(self.thresholds_).likeliest(logits), X, offset)
        return self.order_.take(likeliest)

    @anywhere
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Probabilities, rows by `classes_`."""
        return self._for_each_row(self._probabilities, X, offset)

    @anywhere
    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        return -np.logaddexp(0, -self._for_each_row(self._log_odds, X, offset))

    def _accuracy(self, y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
        """Unlike scikit-learn's, it takes labels such as 2.5."""
        if (given := column_or_1d(y)).dtype.kind != "f":
            return super()._accuracy(y, predicted, sample_weight)
        check_consistent_length(given, predicted)
        return np.average(given == predicted, weights=sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # On classes that have no order.
        return tags

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return Cumulative(self.thresholds_).probabilities(logits, ARRAYS)[self._ranks].T

    def _log_odds(self, logits: np.ndarray) -> np.ndarray:
        return Cumulative(self.thresholds_).log_odds(logits)[self._ranks].T


def _stated_order(y: Any) -> Stated:
    y = y.head(0) if is_dask(y) and hasattr(y, "head") else y
    if not (library := library_of(y)):
        return Stated()
    if len(getattr(y, "shape", (0,))) == 2:
        y = y.iloc[:, 0] if library == "pandas" else y.to_series() if library == "polars" else y.column(0)
    cells = raw_column("y", y, None)
    return Stated(cells.ranking, cells.values) if isinstance(cells, Cells) else Stated()


def _in_order(task: Task, stated: Stated, order: Any) -> tuple[Task, np.ndarray]:
    """The task with its classes from low to high, and the place there of each sorted class."""
    labels, totals = labels_of(task.target.classes), task.target.totals
    if not totals.all():
        raise InputError(f"Every row of class {labels[totals.argmin()]} has a weight of zero. Leave those rows out.")
    if len(labels) > OrdinalResponse.most_classes:
        raise InputError(f"y has {len(labels):,} labels, and the limit is {OrdinalResponse.most_classes:,}. Round it.")
    arranged = tuple(OrdinalResponse.arranged(labels, stated, order, task.target_name))
    place = {label: position for position, label in enumerate(arranged)}
    ranks = np.array([place[label] for label in labels])
    source = task.problem.source.map(partial(_ranked, ranks))
    classes = Classes(arranged, 0, tuple(totals[ranks.argsort()].tolist()))
    return task._replace(problem=replace(task.problem, source=source, classes=classes)), ranks


def _ranked(ranks: np.ndarray, block: Block) -> Block:
    return block._replace(outcome=block.outcome._replace(y=ranks.astype(float).take(block.outcome.y.astype(np.intp))))
