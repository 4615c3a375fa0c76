"""With this little data, is a generative or a discriminative model better? (Ng and Jordan 2001)"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from logitkit.data.cells.cells import library_of
from logitkit.estimators import settings
from logitkit.estimators.logistic import LogisticRegression
from logitkit.fitting.inputs.arrays import as_array
from logitkit.fitting.inputs.features import read_features, read_target, require_finite
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import thread_pool
from logitkit.teaching.gaussian import GaussianClassifier

KINDS = ("generative", "discriminative")
ROWS_PER_CLASS = 2  # In every sample: the fewest that have a spread.
USUAL_SIZES = 8
LARGEST_USUAL = 1000  # Rows. Beyond this the data are no longer little.
TRAINING_SHARE = 0.7  # The most of the rows that a usual size takes.
MOST_TEST_ROWS = 5000  # With so many, one test's error is within a point or so.


@dataclass(frozen=True, eq=False)
class LearningCurves:
    """Error rates on held-out rows. Printing it shows `table`.

    Attributes:
        sizes: The numbers of training rows.
        errors: For "generative" and "discriminative", an array of sizes by repeats.
        level: Of the intervals.
    """

    sizes: np.ndarray
    errors: dict[str, np.ndarray]
    level: float

    @property
    def table(self) -> pd.DataFrame:
        """By size: each model's mean error and their difference, with intervals, and which is better.

        Both models see the same samples, so the difference is known more closely than either error.
        """
        columns: dict[str, np.ndarray] = {}
        difference = self.errors["generative"] - self.errors["discriminative"]
        for name, errors in {**self.errors, "difference": difference}.items():
            mean, repeats = errors.mean(axis=1), errors.shape[1]
            margin = stdtrit(repeats - 1, (1 + self.level) / 2) * errors.std(axis=1, ddof=1) / np.sqrt(repeats)
            columns |= {name: mean, f"{name}_lower": mean - margin, f"{name}_upper": mean + margin}
        clear = [columns["difference_upper"] < 0, columns["difference_lower"] > 0]
        return pd.DataFrame(columns | {"better": np.select(clear, KINDS, "unclear")}, pd.Index(self.sizes, name="rows"))

    def __repr__(self) -> str:
        shown = self.table.drop(columns=[f"{kind}_{end}" for kind in KINDS for end in ("lower", "upper")])
        return shown.to_string(float_format="{:.3f}".format)


def learning_curves(
    X: Any,
    y: Any,
    *,
    generative: Any = None,
    discriminative: Any = None,
    sizes: Any = None,
    n_repeats: int = 50,
    level: float = 0.95,
    random_state: int | None = 0,
) -> LearningCurves:
    """Fit both kinds of model to many small random samples, and test each on rows that it did not see.

    Every sample holds at least two rows of each class. The intervals are for the mean error over samples
    of these rows: more repeats narrow them, but do not make the rows stand better for others.

    Args:
        X, y: As an estimator takes them.
        generative: Any classifier. By default `GaussianClassifier(shrinkage=1)`, the naive Bayes whose log
            odds are linear, so that the two differ only in how they are fitted.
        discriminative: Any classifier. By default `LogisticRegression(standardize=True)`.
        sizes: The numbers of training rows. By default eight, up to 70% of the rows or 1,000.
        n_repeats: Samples of each size.
        level: Of the intervals.
        random_state: Seeds the samples.
    """
    features = read_features(X)
    require_finite(features)  # Here, a bad value's row is counted in X and not in a sample.
    n = features.matrix.shape[0]
    X = X.tocsr() if sparse.issparse(X) else X if library_of(X) else as_array(X, "X")
    target = read_target(y, n)
    codes, labels = target.outcome.y, target.classes[target.outcome.y.astype(np.intp)]
    if target.totals.min() < ROWS_PER_CLASS:
        raise InputError(f"Class {target.classes[target.totals.argmin()]} has one row, and each needs two.")
    chosen = _sizes(sizes, ROWS_PER_CLASS * len(target.classes), n)
    if not 0 < settings.number("level", level, most=1) < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    models = (
        GaussianClassifier(shrinkage=1) if generative is None else generative,
        LogisticRegression(standardize=True) if discriminative is None else discriminative,
    )
    errors = np.empty((len(models), len(chosen), settings.count("n_repeats", n_repeats, 2)))
    random = np.random.default_rng(random_state)
    with thread_pool():  # Once, since the fits are too small to pay for it each.
        for repeat in progress(range(n_repeats), "Samples"):
            order = _shuffled_with_every_class_first(codes, random)
            for at, size in enumerate(chosen):
                train, test = order[:size], order[size:][-MOST_TEST_ROWS:]
                X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, test)
                for error, model in zip(errors, models, strict=True):
                    predicted = clone(model).fit(X_train, labels[train]).predict(X_test)
                    error[at, repeat] = np.mean(predicted != labels[test])
    return LearningCurves(chosen, dict(zip(KINDS, errors, strict=True)), level)


def _sizes(given: Any, fewest: int, n: int) -> np.ndarray:
    if n <= fewest:
        raise InputError(f"Learning curves need more than {fewest} rows, and X has {n}.")
    if given is None:
        most = max(min(TRAINING_SHARE * n, LARGEST_USUAL), fewest)
        return np.unique(np.geomspace(fewest, most, USUAL_SIZES).round().astype(int))
    sizes = settings.number_list("sizes", given)
    if sizes.min() < fewest or sizes.max() >= n or (sizes % 1).any():
        raise InputError(f"sizes must be whole numbers from {fewest} (two a class) to {n - 1:,} (one is left to test).")
    return np.unique(sizes.astype(int))


def _shuffled_with_every_class_first(codes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    order = random.permutation(len(codes))
    is_first = np.zeros(len(codes), bool)
    for code in np.unique(codes):
        is_first[np.flatnonzero(codes[order] == code)[:ROWS_PER_CLASS]] = True
    # The rest are shuffled again, or the commonest class would be scarce in the rows that come next.
    return np.concatenate([order[is_first], random.permutation(order[~is_first])])
