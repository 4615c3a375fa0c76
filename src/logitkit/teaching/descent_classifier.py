"""Logistic regression by gradient descent, with its whole path kept."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from logitkit.estimators import settings
from logitkit.estimators.linear import LinearClassifier
from logitkit.fitting.inputs.arrays import as_array, as_floats
from logitkit.fitting.inputs.features import (
    Features,
    bad_value,
    naming_bad_values,
    read_features,
    read_like_training,
    read_target,
    remember,
    rows_of,
)
from logitkit.fitting.inputs.labels import read_classes, read_labels, read_weights, require_two_classes
from logitkit.formula.design import INTERCEPT, Design
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.responses.multinomial import Multinomial
from logitkit.runtime.errors import ConvergenceWarning, InputError, SeparationWarning, warn
from logitkit.runtime.pickling import public
from logitkit.solvers.objective import Point
from logitkit.teaching.descent import LARGEST, History, Landscape, Schedule, Trail, descend
from logitkit.teaching.descent_review import SEPARATED, Distance, Review, distance_from_optimum


@public
class GradientDescentClassifier(LinearClassifier):
    """Logistic regression by full-batch, mini-batch or stochastic gradient descent, as textbooks have it.

    It is for learning and for streams; `LogisticRegression` finds the optimum itself, and sooner. Both
    minimise Σ wᵢ·loglossᵢ + alpha/2·‖coef‖². A fit that ends far from the optimum warns, with cause and cure.

    Args:
        learning_rate: Each step is this times the gradient.
        n_iterations: Passes over the rows. It makes all of them.
        batch_size: Rows in each step: None for all, 1 for stochastic descent.
        reduction: Whether a batch's gradient is the "mean" or the "sum" over its rows.
        coef_init: The start, shaped as `coef_`. By default uniform in ±1/√columns and, with three or more
            classes, then centred over them.
        intercept_init: A number, or one for each class.
        random_state: Seeds the start and the shuffling.
        decay: After t passes, fractions included, the rate is learning_rate / (1 + decay·t).
        alpha: The strength of the L2 penalty. Each batch bears its share.
        shuffle: Whether each pass takes the rows in a new order.
        fit_intercept: Whether the model has an intercept.

    Attributes:
        classes_, coef_, intercept_: As in `LogisticRegression`.
        history_: The loss and the coefficients along the way.
        stable_rate_: After `fit`, the rate below which steps do not overshoot on its data.
        n_iter_: The passes made. It falls short only if one more would have overflowed.

    Example:
        >>> X, y = [[-2.5], [-1.5], [-0.5], [0.5], [1.5], [2.5]], [0, 0, 1, 0, 1, 1]
        >>> fit = GradientDescentClassifier(learning_rate=1.0, n_iterations=200).fit(X, y)
        >>> fit.coef_.round(4), fit.distance_from_optimum(X, y).excess_loss < 1e-12
        (array([[1.214]]), True)
    """

    _design: Design
    _trail: Trail
    _shuffler: np.random.Generator

    def __init__(
        self,
        learning_rate: float = 0.1,
        n_iterations: int = 4000,
        *,
        batch_size: int | None = None,
        reduction: str = "mean",
        coef_init: Any = None,
        intercept_init: Any = 0.0,
        random_state: Any = None,
        decay: float = 0.0,
        alpha: float = 0.0,
        shuffle: bool = True,
        fit_intercept: bool = True,
    ) -> None:
        self.learning_rate = learning_rate
        self.n_iterations = n_iterations
        self.batch_size = batch_size
        self.reduction = reduction
        self.coef_init = coef_init
        self.intercept_init = intercept_init
        self.random_state = random_state
        self.decay = decay
        self.alpha = alpha
        self.shuffle = shuffle
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Descend from the start. Weights are repeat counts."""
        passes, features = settings.count("n_iterations", self.n_iterations, 0), self._read(X)
        target = read_target(y, features.matrix.shape[0], sample_weight)
        review, end = self._descend(features, target.outcome, target.classes, passes, fresh=True)
        self.stable_rate_ = review.stable_rate
        if complaint := review.complaint(end):
            warn(complaint, ConvergenceWarning)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on with one pass over these rows, which bear the whole penalty.

        The first call needs `classes`, unless its rows hold every one.
        """
        fresh = not hasattr(self, "coef_")
        features = self._read(X) if fresh else read_like_training(self, X)
        known = None if classes is None else read_classes(classes)
        if not fresh:
            if known is not None and not np.array_equal(known, self.classes_):
                raise InputError(f"classes must stay {self.classes_.tolist()}, as in the first call.")
            known = self.classes_
        n = features.matrix.shape[0]
        labels = read_labels(y, n, known)
        if len(labels.classes) < 2 and classes is None:
            raise InputError("These rows hold only one class. Name them all, as in classes=[0, 1].")
        require_two_classes(labels.classes)
        outcome = Outcome(labels.codes, read_weights(sample_weight, n))
        review, end = self._descend(features, outcome, labels.classes, 1, fresh)
        if end is None:
            warn(str(review.complaint(end)), ConvergenceWarning)
        return self

    def distance_from_optimum(self, X: Any, y: Any, sample_weight: Any = None) -> Distance:
        """Solve the problem exactly on these rows, and compare. It warns if there is no optimum."""
        distance = distance_from_optimum(self._landscape_of(X, y, sample_weight), self._trail.theta)
        if not distance.exists:
            warn(SEPARATED, SeparationWarning)
        return distance

    @property
    def history_(self) -> History:
        self._require_fitted()
        return self._trail.history()

    def _descend(
        self, features: Features, outcome: Outcome, classes: np.ndarray, passes: int, fresh: bool
    ) -> tuple[Review, Point | None]:
        """The estimator changes only once the rows have been accepted."""
        schedule, landscape = self._schedule(), self._landscape(features, outcome, classes)
        trail, shuffler = self._start(landscape) if fresh else (self._trail, self._shuffler)
        with naming_bad_values(features):
            end = descend(
                landscape, schedule, trail, passes, shuffler if settings.flag("shuffle", self.shuffle) else None
            )
        remember(self, features.design, features.names)
        self._trail, self._shuffler, self.classes_, self.n_iter_ = trail, shuffler, classes, trail.passes
        self.coef_, self.intercept_ = trail.theta[:, 1:].copy(), trail.theta[:, 0].copy()
        return Review(landscape, schedule, trail, features.design), end

    def _landscape_of(self, X: Any, y: Any, sample_weight: Any = None) -> Landscape:
        """This model's objective on some rows. The plots draw it."""
        self._require_fitted()
        features = read_like_training(self, X)
        n = features.matrix.shape[0]
        outcome = Outcome(read_labels(y, n, self.classes_).codes, read_weights(sample_weight, n))
        landscape = self._landscape(features, outcome, self.classes_)
        if not np.isfinite(landscape.objective.evaluate(self._trail.theta).gradient).all():
            raise bad_value(features)
        return landscape

    def _parameter_names(self) -> list[str]:
        return [INTERCEPT, *self._design.names]

    def _read(self, X: Any) -> Features:
        return read_features(X, settings.number("alpha", self.alpha) > 0, self._has_intercept())

    def _has_intercept(self) -> bool:
        return settings.flag("fit_intercept", self.fit_intercept)

    def _landscape(self, features: Features, outcome: Outcome, classes: np.ndarray) -> Landscape:
        likelihood = Binary() if len(classes) == 2 else Multinomial(len(classes))
        alpha = settings.number("alpha", self.alpha)
        return Landscape(rows_of(features, outcome), likelihood, alpha, self._has_intercept())

    def _schedule(self) -> Schedule:
        settings.choice("reduction", self.reduction, ("mean", "sum"))
        if not (rate := settings.number("learning_rate", self.learning_rate)):
            raise InputError("learning_rate must be above 0.")
        batch = None if self.batch_size is None else settings.count("batch_size", self.batch_size, 1)
        return Schedule(rate, settings.number("decay", self.decay), batch, self.reduction == "mean")

    def _start(self, landscape: Landscape) -> tuple[Trail, np.random.Generator]:
        try:
            random = check_random_state(self.random_state)
        except ValueError as error:
            raise InputError(f"random_state must be a whole number, a RandomState or None: {error}") from None
        k, p = landscape.likelihood.n_logits, landscape.rows.X.shape[1]
        if self.coef_init is None:
            coef = random.uniform(-1, 1, (k, p)) / np.sqrt(max(p, 1))
            coef -= coef.mean(axis=0) if k > 1 else 0.0
        else:
            coef = _given_start("coef_init", self.coef_init, (k, p))
        intercept = _given_start("intercept_init", self.intercept_init, (k,))
        if intercept.any() and not landscape.intercept:
            raise InputError("intercept_init must be 0 when fit_intercept is False.")
        return Trail(np.column_stack([intercept, coef])), np.random.default_rng(random.randint(2**31 - 1))


def _given_start(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = as_floats(as_array(given, name), name).astype(np.float64)
    if values.shape not in (shape, shape[-1:], ()):
        raise InputError(f"{name} must have the shape {shape}, not {values.shape}.")
    if not (np.abs(values) < LARGEST).all():
        raise InputError(f"{name} must hold finite numbers, smaller than {LARGEST:g}.")
    return np.broadcast_to(values, shape)
