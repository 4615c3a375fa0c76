"""Anderson's irises (Fisher 1936), as scikit-learn ships them, and two well-known descents on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris
from sklearn.preprocessing import normalize

from logitkit.teaching.descent_classifier import GradientDescentClassifier

SEPALS, PETALS = ["sepal length (cm)", "sepal width (cm)"], ["petal length (cm)", "petal width (cm)"]
HELD_OUT = 33


class Run(NamedTuple):
    model: GradientDescentClassifier
    X: pd.DataFrame | np.ndarray
    y: np.ndarray


def irises(*species: str) -> tuple[pd.DataFrame, np.ndarray]:
    data = load_iris(as_frame=True)
    names = data.target_names[data.target]
    rows = np.isin(names, species or data.target_names)
    return data.data[rows], names[rows]


def setosa_by_sepals(old_copy: bool = False) -> Run:
    """Setosa, as 1, against versicolor. The old copy of the data, at UCI, has an error in its 38th row."""
    X, species = irises("setosa", "versicolor")
    X, y = X[SEPALS].copy(), (species == "setosa").astype(int)
    if old_copy:
        X.iloc[37, 1] = 3.1
    return Run(GradientDescentClassifier(0.001, 10_000, coef_init=[1, 1], intercept_init=4).fit(X, y), X, y)


def virginica_by_unit_rows() -> tuple[Run, int]:
    """Virginica against versicolor by a summed gradient, and how many of the held-out rows it gets right."""
    X, species = irises("versicolor", "virginica")
    order = np.arange(len(X))
    np.random.RandomState(1).shuffle(order)
    rows, y = normalize(X)[order], species[order]
    train, test = slice(-HELD_OUT), slice(-HELD_OUT, None)
    model = GradientDescentClassifier(0.1, 4000, reduction="sum", random_state=0).fit(rows[train], y[train])
    return Run(model, rows[train], y[train]), int((model.predict(rows[test]) == y[test]).sum())
