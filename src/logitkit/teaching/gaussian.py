"""The generative counterpart of logistic regression: a Gaussian for each class, and Bayes' rule.

With fewer rows than columns the covariance is never written out, so memory stays in proportion to the data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from logitkit.estimators import settings
from logitkit.fitting.inputs.features import (
    Features,
    bad_value,
    read_features,
    read_like_training,
    read_target,
    remember,
)
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError, InputTypeError
from logitkit.runtime.pickling import PlainState, public, stored_as

SCORED_VALUES = 2**18  # Values scored at a time.
NO_SPREAD = 1e-12  # A spread this far below a column's range is none.
SINGULAR = 1e-11  # A variance this far below the largest has lost nearly all its digits to rounding.


@public
class GaussianClassifier(PlainState, ClassifierMixin, BaseEstimator):
    """P(class | x) ∝ P(class) · N(x; mean, covariance), with all three estimated by maximum likelihood.

    Args:
        covariance: "shared" by the classes, which makes the log odds linear (linear discriminant analysis);
            "separate" for each, which makes them quadratic; or "diagonal" for each (naive Bayes).
        shrinkage: s from 0 to 1 gives (1 − s)·covariance + s·D, where the diagonal D holds the columns'
            variances within classes, so that units do not matter. "auto" estimates the best s, after Ledoit
            and Wolf. None does so only for a singular covariance, as with fewer rows than columns.
        priors: P(class), in the order of `classes_`. By default each class's share of the rows.

    Attributes:
        classes_, priors_, means_: By class.
        covariance_: Columns by columns if shared, and otherwise one such for each class.
        shrinkage_: The s that was used: a number if shared, and otherwise one for each class.
        coef_, intercept_: If shared, those that it implies, shaped as in `LogisticRegression`.

    Example:
        >>> fit = GaussianClassifier().fit([[0], [2], [4], [6]], ["a", "a", "b", "b"])
        >>> fit.coef_, fit.intercept_
        (array([[4.]]), array([-12.]))
    """

    def __init__(self, covariance: str = "shared", *, shrinkage: float | str | None = None, priors: Any = None) -> None:
        self.covariance = covariance
        self.shrinkage = shrinkage
        self.priors = priors

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the priors, means and covariances. Weights are repeat counts."""
        settings.choice("covariance", self.covariance, ("shared", "separate", "diagonal"))
        features = read_features(_dense(X))
        if categories := list(features.design.levels):
            raise InputError(f'Column "{categories[0]}" holds categories, not numbers. Encode or drop it.')
        target = read_target(y, features.matrix.shape[0], sample_weight)
        priors = self._priors(target.totals)
        rows, label, weight = _values(features), target.outcome.y.astype(np.intp), target.outcome.weights()
        if not weight.all():
            rows, label, weight = rows[weight > 0], label[weight > 0], weight[weight > 0]

        # Each column is brought to [0, 1] first, so that no square overflows and no large mean costs digits.
        with np.errstate(over="ignore"):
            low, width = rows.min(axis=0), np.ptp(rows, axis=0)
        if not np.isfinite(width).all():
            raise bad_value(features)
        varies = width > 0  # A constant column says nothing of the class.
        rows = (rows[:, varies] - low[varies]) / width[varies]
        share = sparse.csr_array(
            (weight / target.totals[label], (label, np.arange(len(label)))), (len(priors), len(label))
        )
        means = share @ rows
        rows -= means[label]
        unit = np.sqrt(np.einsum("i,ij,ij->j", weight / weight.sum(), rows, rows))
        unit[unit < NO_SPREAD] = 1.0
        rows /= unit

        groups = [slice(None)] if self.covariance == "shared" else [label == k for k in range(len(priors))]
        self._spreads = [self._spread(rows[group], weight[group]) for group in groups]
        self._varies, self._unit = varies, unit * width[varies]
        self.classes_, self.priors_, self.means_ = target.classes, priors, np.tile(low, (len(priors), 1))
        self.means_[:, varies] += means * width[varies]
        shrinkages = np.array([spread.rest for spread in self._spreads])
        self.shrinkage_ = shrinkages[0] if self.covariance == "shared" else shrinkages
        remember(self, features.design, features.names)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of `classes_[1]` for each row or, with more classes, a logit for each class."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self._logits(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, rows by `classes_`."""
        return special.softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        return special.log_softmax(self._logits(X), axis=1)

    @property
    def covariance_(self) -> np.ndarray:
        check_is_fitted(self)
        matrices = np.zeros((len(self._spreads), len(self._varies), len(self._varies)))
        for matrix, spread in zip(matrices, self._spreads, strict=True):
            matrix[np.ix_(self._varies, self._varies)] = spread.to_matrix() * np.outer(self._unit, self._unit)
        return matrices[0] if len(matrices) == 1 else matrices

    @property
    def coef_(self) -> np.ndarray:
        slopes, _ = self._implied()
        coef = np.zeros((len(slopes), len(self._varies)))
        coef[:, self._varies] = slopes / self._unit
        return coef

    @property
    def intercept_(self) -> np.ndarray:
        _, at_centre = self._implied()
        return at_centre - self.coef_ @ self.means_[self.priors_.argmax()]

    def _implied(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        if len(self._spreads) > 1:
            raise AttributeError('The log odds are linear, with coef_ and intercept_, only if covariance="shared".')
        terms = np.column_stack(self._linear_terms())
        terms = terms[1:] - terms[0] if len(terms) == 2 else terms - terms[self.priors_ > 0].mean(axis=0)
        return terms[:, :-1], terms[:, -1]

    def _linear_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Under one covariance xᵀΣ⁻¹x is the same for all classes, leaving xᵀΣ⁻¹μ − ½μᵀΣ⁻¹μ + log prior."""
        means = self._standardised(self.means_)
        slopes = self._spreads[0].solve(means)
        return slopes, self._log_priors() - (slopes * means).sum(axis=1) / 2

    def _logits(self, X: Any) -> np.ndarray:
        """log P(class) + log p(x | class), up to what is the same for every class."""
        check_is_fitted(self)
        features = read_like_training(self, _dense(X))
        with np.errstate(over="ignore", invalid="ignore"):
            pieces = (_values(features, rows) for rows in tiles(*features.matrix.shape, SCORED_VALUES, fewest_rows=1))
            logits = np.concatenate([self._logits_of(self._standardised(piece)) for piece in pieces])
        if not np.isfinite(logits.max(axis=1)).all():
            raise bad_value(features)
        return logits

    def _logits_of(self, rows: np.ndarray) -> np.ndarray:
        if len(self._spreads) == 1:
            slopes, constants = self._linear_terms()
            return rows @ slopes.T + constants
        logits = np.tile(self._log_priors(), (len(rows), 1))
        for logit, mean, spread in zip(logits.T, self._standardised(self.means_), self._spreads, strict=True):
            away = rows - mean
            logit -= (np.einsum("ij,ij->i", away, spread.solve(away)) + spread.log_determinant()) / 2
        return logits

    def _standardised(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.means_[self.priors_.argmax()])[:, self._varies] / self._unit

    def _log_priors(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.priors_)

    def _priors(self, totals: np.ndarray) -> np.ndarray:
        if self.priors is None:
            return totals / totals.sum()
        priors = settings.number_list("priors", self.priors, most=1)
        if len(priors) != len(totals) or not priors.all() or not np.isclose(priors.sum(), 1):
            raise InputError(f"priors must be {len(totals)} numbers above 0, one for each class, that sum to 1.")
        return priors * (totals > 0) / priors[totals > 0].sum()

    def _spread(self, residuals: np.ndarray, weight: np.ndarray) -> Spread:
        if not len(weight):  # A class of no weight is never predicted.
            return Spread(None, np.ones(residuals.shape[1]), 1.0)
        spread = Spread.of(residuals, weight, diagonal=self.covariance == "diagonal" or self.shrinkage == 1)
        if self.shrinkage is None and not spread.is_singular:
            return spread
        if self.shrinkage is None or str(self.shrinkage) == "auto":
            return spread.shrunk(spread.best_shrinkage(residuals, weight))
        spread = spread.shrunk(settings.number('shrinkage, unless "auto" or None,', self.shrinkage, most=1))
        if spread.is_singular:
            raise InputError(
                f"With shrinkage={self.shrinkage} a covariance is singular: there are too few rows, or in a "
                'class a column is constant or repeats others. Raise shrinkage, or set it to "auto".'
            )
        return spread


def _dense(X: Any) -> Any:
    if sparse.issparse(X):
        raise InputTypeError("X is a sparse matrix, but a Gaussian needs dense data. Use X.toarray().")
    return X


def _values(features: Features, rows: slice = slice(None)) -> np.ndarray:
    values = features.matrix.rows(rows).to_array()
    if not np.isfinite(values).all():
        raise bad_value(features)
    return values


@stored_as("spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """A covariance, as variances along some orthonormal axes and one variance for all other directions."""

    axes: np.ndarray | None  # One in each row. None stands for the columns themselves.
    variances: np.ndarray
    rest: float = 0.0

    @classmethod
    def of(cls, residuals: np.ndarray, weight: np.ndarray, diagonal: bool) -> Spread:
        """The maximum likelihood estimate, which divides by the total weight."""
        scaled = residuals * np.sqrt(weight / weight.sum())[:, None]
        if diagonal:
            return cls(None, np.einsum("ij,ij->j", scaled, scaled))
        if len(scaled) < scaled.shape[1]:
            _, singular_values, axes = np.linalg.svd(scaled, full_matrices=False)
            return cls(axes, singular_values**2)
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        return cls(axes.T, np.maximum(variances, 0))

    @property
    def n_rest(self) -> int:
        return 0 if self.axes is None else self.axes.shape[1] - len(self.axes)

    @property
    def is_singular(self) -> bool:
        least = self.rest if self.n_rest else self.variances.min(initial=1.0)
        return bool(least <= SINGULAR * self.variances.max(initial=1.0))

    def shrunk(self, shrinkage: float) -> Spread:
        return replace(self, variances=(1 - shrinkage) * self.variances + shrinkage, rest=shrinkage)

    def best_shrinkage(self, residuals: np.ndarray, weight: np.ndarray) -> float:
        """The estimate's own variance over its distance from the identity (Ledoit and Wolf 2004)."""
        total, squares = weight.sum(), residuals**2
        fourth = (squares**2).sum(axis=1) if self.axes is None else squares.sum(axis=1) ** 2
        noise = (weight @ fourth / total - self.variances @ self.variances) / total
        distance = ((self.variances - 1) ** 2).sum() + self.n_rest
        # One or two rows show no noise at all, so the identity always counts for at least one row.
        return float(np.clip(noise / distance if distance else 0.0, 1 / (1 + total), 1))

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """Σ⁻¹·x for each row x."""
        if self.axes is None:
            return rows / self.variances
        along = rows @ self.axes.T
        solved = along / self.variances @ self.axes
        return solved + (rows - along @ self.axes) / self.rest if self.n_rest else solved

    def log_determinant(self) -> float:
        return float(np.log(self.variances).sum() + (self.n_rest and self.n_rest * np.log(self.rest)))

    def to_matrix(self) -> np.ndarray:
        if self.axes is None:
            return np.diag(self.variances)
        return self.axes.T * (self.variances - self.rest) @ self.axes + self.rest * np.eye(self.axes.shape[1])
