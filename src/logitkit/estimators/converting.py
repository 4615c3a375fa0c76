"""A fitted estimator as scikit-learn's own objects, for tools that accept no others."""

from __future__ import annotations

from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from logitkit.fitting.inputs.layout import Coding, Layout


def to_sklearn(fitted: Any, coef: np.ndarray, intercept: np.ndarray, layout: Layout) -> LogisticRegression | Pipeline:
    """Only what prediction needs is carried over. Fitted again, it is scikit-learn's default model."""
    model = LogisticRegression(fit_intercept=fitted.fit_intercept or bool(np.any(intercept)))
    if layout.codings is not None:
        coef = _for_every_level(coef, layout)
    model.classes_, model.coef_, model.n_features_in_ = fitted.classes_.copy(), coef.copy(), coef.shape[1]
    model.intercept_ = np.broadcast_to(intercept, len(coef)).astype(np.float64)
    model.n_iter_ = np.array([np.max(fitted.n_iter_)], np.int32)
    if layout.codings is not None:
        return Pipeline([("encode", _encoder(layout, fitted.handle_unknown)), ("model", model)])
    if layout.names:
        model.feature_names_in_ = np.array(layout.names, object)
    return model


def _for_every_level(coef: np.ndarray, layout: Layout) -> np.ndarray:
    """With 0 for each reference, and each category's levels in the encoder's order."""
    pieces = np.split(coef, layout.widths().cumsum()[:-1], axis=1)
    for at, coding in enumerate(layout.codings or ()):
        if coding:
            pieces[at] = np.pad(pieces[at], [(0, 0), (int(not coding.every_level), 0)])[:, _order(coding)]
    return np.hstack(pieces)


def _order(coding: Coding) -> np.ndarray:
    """The encoder wants numbers sorted."""
    has_text = any(isinstance(level, str) for level in coding.levels)
    return np.arange(len(coding.levels)) if has_text else np.argsort(coding.levels)


def _encoder(layout: Layout, handle_unknown: str) -> ColumnTransformer:
    names: list[Any] = list(layout.names or range(layout.n_inputs))
    steps, example = list[tuple[str, Any, list[Any]]](), dict[Any, list[Any]]()
    for is_number, run in groupby(zip(names, layout.codings or (), strict=True), lambda pair: pair[1] is None):
        columns, codings = map(list, zip(*run, strict=True))
        levels = [[coding.levels[at] for at in _order(coding)] for coding in codings if coding]
        example |= {name: own[:1] for name, own in zip(columns, levels or [[0.0]] * len(columns), strict=True)}
        step = "passthrough" if is_number else OneHotEncoder(categories=levels, handle_unknown=handle_unknown)
        steps.append((f"{'numbers' if is_number else 'levels'}{len(steps)}", step, columns))
    return ColumnTransformer(steps, verbose_feature_names_out=False).fit(pd.DataFrame(example))
