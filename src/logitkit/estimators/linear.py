"""What every classifier with linear logits does once it has `coef_`, `intercept_` and `classes_`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from logitkit.estimators.inputs import bad_value, read_like_training, read_offset
from logitkit.likelihoods.likelihood import ABSENT, Outcome
from logitkit.matrices.matrix import Matrix
from logitkit.sources.memory import SMALLEST_BLOCK, MemorySource
from logitkit.sources.source import Block


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """An `offset` is added to each row's logit. Left out, it is 0, even if the fit had one."""

    classes_: np.ndarray
    coef_: Any
    intercept_: Any

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each row's log odds of `classes_[1]` or, with more classes, its logit for each."""
        logits = self._logits(X, offset)
        return logits[0] if len(logits) == 1 else np.ascontiguousarray(logits.T)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class of each row."""
        logits = self._logits(X, offset)
        return np.take(self.classes_, logits[0] > 0 if len(logits) == 1 else logits.argmax(axis=0))

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Probabilities, rows by `classes_`."""
        return probabilities(self._logits(X, offset))

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        logits = self._logits(X, offset)
        if len(logits) == 1:
            return special.log_expit(logits.T * [-1.0, 1.0])
        return np.ascontiguousarray(special.log_softmax(logits, axis=0).T)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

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

    def _require_fitted(self) -> None:
        if not hasattr(self, "coef_"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.")

    def _dense_coef(self) -> np.ndarray:
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        return np.array(coef, np.float64, copy=None, ndmin=2)

    def _logits(self, X: Any, offset: Any) -> np.ndarray:
        self._require_fitted()
        features, coef = read_like_training(self, X), self._dense_coef()
        logits = times(features.matrix, coef)
        if not np.isfinite(logits).all():
            raise bad_value(features)
        logits += np.asarray(self.intercept_).reshape(-1, 1)
        if offset is not None:
            logits += read_offset(offset, logits.shape[1], len(coef))
        return logits


def times(X: Matrix, coef: np.ndarray) -> np.ndarray:
    """coef·Xᵀ, on threads if it is worth them."""
    if X.shape[1] != coef.shape[1]:  # The kernels trust their shapes, and anyone can assign to coef_.
        raise ValueError(f"coef_ has {coef.shape[1]} columns, but X gives {X.shape[1]}.")
    if X.cost.product < 4 * SMALLEST_BLOCK:
        return X.times(coef)
    source = MemorySource.of(Block(X, Outcome(ABSENT)), centred=False)
    return np.concatenate(source.sum(lambda block: [block.X.times(coef)]), axis=1)


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Rows by classes, each to full relative accuracy."""
    if len(logits) > 1:
        return np.ascontiguousarray(special.softmax(logits, axis=0).T)
    both = np.empty((logits.shape[1], 2))
    special.expit(-logits[0], out=both[:, 0])
    special.expit(logits[0], out=both[:, 1])
    return both
