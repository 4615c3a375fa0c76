"""Prediction from `coef_` and `intercept_`, which every linear estimator shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from logitkit.backends.device.arrays import on_host
from logitkit.backends.dispatch import anywhere, paired
from logitkit.deploy.scoring import has_few_entries
from logitkit.fitting.inputs.features import bad_value, not_finite, read_like_training, read_offset
from logitkit.fitting.inputs.indicators import outcomes_of
from logitkit.fitting.options import FamilyName
from logitkit.matrices.building import occupied_columns, renumbered
from logitkit.matrices.column_major import ColumnMajor
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.source import Block
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.response import ARRAYS
from logitkit.runtime.errors import InputError
from logitkit.runtime.pickling import PlainState
from logitkit.solvers.objective import NotFiniteError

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

    def _logits_per_model(self, coef: np.ndarray) -> int:
        """Each of many labels is a model of its own. Only a model with one logit takes an offset."""
        return 1 if self._label_type else len(coef)

    def _for_each_row(self, finish: Finish, X: Any, offset: Any) -> np.ndarray:
        self._require_fitted()
        features, coef = read_like_training(self, X), self._dense_coef()
        n, width = features.matrix.shape
        if coef.shape[1] != width:  # The kernels trust their shapes, and anyone can assign to coef_.
            raise InputError(f"coef_ has {coef.shape[1]} columns, but X gives {width}.")
        rows = Block(features.matrix, Outcome(ABSENT, offset=read_offset(offset, n, self._logits_per_model(coef))))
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
