"""A fitted estimator as scikit-learn's own objects, for tools that accept no others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from logitkit.data.table import Label
from logitkit.formula.design import Design, PlainColumn, PlainDesign


def to_sklearn(fitted: Any, coef: np.ndarray, intercept: np.ndarray, design: Design) -> LogisticRegression | Pipeline:
    """Only what prediction needs is carried over. Fitted again, it is scikit-learn's default model."""
    model = LogisticRegression(fit_intercept=fitted.fit_intercept or bool(np.any(intercept)))
    columns = design.columns if isinstance(design, PlainDesign) else []
    names = getattr(fitted, "feature_names_in_", None)
    if columns:
        coef = np.hstack([_by_level(coef[:, t.columns], c) for t, c in zip(design.terms, columns, strict=True)])
    model.classes_, model.coef_, model.n_features_in_ = fitted.classes_.copy(), coef.copy(), coef.shape[1]
    model.intercept_ = np.broadcast_to(intercept, len(coef)).astype(np.float64)
    model.n_iter_ = np.array([np.max(fitted.n_iter_)], np.int32)
    if columns:
        keys = range(len(columns)) if names is None else names
        return Pipeline([("encode", _encoder(keys, columns, fitted.handle_unknown)), ("model", model)])
    if names is not None:
        model.feature_names_in_ = names.copy()
    return model


def _by_level(coef: np.ndarray, column: PlainColumn) -> np.ndarray:
    """A category's coefficients in the encoder's order, with 0 for any reference."""
    return np.pad(coef, [(0, 0), (int(not column.full), 0)])[:, _order(column.levels)] if column.levels else coef


def _order(levels: Sequence[Label]) -> np.ndarray:
    """The encoder wants numbers sorted."""
    return np.arange(len(levels)) if any(isinstance(level, str) for level in levels) else np.argsort(levels)


def _encoder(keys: Iterable[Any], columns: list[PlainColumn], handle_unknown: str) -> ColumnTransformer:
    steps, example = list[tuple[str, Any, list[Any]]](), dict[Any, list[Any]]()
    for is_number, run in groupby(zip(keys, columns, strict=True), lambda pair: pair[1].levels is None):
        levels = {key: [own[at] for at in _order(own)] if own else [0.0] for key, (_, own, _) in run}
        example |= {key: own[:1] for key, own in levels.items()}
        encoder = OneHotEncoder(categories=list(levels.values()), handle_unknown=handle_unknown)
        kind, step = ("numbers", "passthrough") if is_number else ("levels", encoder)
        steps.append((f"{kind}{len(steps)}", step, list(levels)))
    return ColumnTransformer(steps, verbose_feature_names_out=False).fit(pd.DataFrame(example))
