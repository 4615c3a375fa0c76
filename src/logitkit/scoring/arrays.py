"""Scoring an array, dense or sparse, with the model of an estimator. Its columns go by position."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from logitkit.errors import InputError
from logitkit.families.registry import require
from logitkit.fitting.record import FitRecord


def is_array(data: Any) -> bool:
    return hasattr(data, "tocsr") or (isinstance(data, np.ndarray) and data.dtype.names is None)


def as_columns(record: FitRecord, X: Any) -> dict[str, np.ndarray]:
    X = _checked(record, X)
    return dict(zip(record.design.names, (X.toarray() if hasattr(X, "tocsr") else X).T, strict=True))


def array_logits(record: FitRecord, X: Any) -> np.ndarray:
    """As `scoring.logits`, at the cost of one product."""
    X, coef, first = _checked(record, X), record.estimate.coef, int(record.design.intercept)
    is_sparse = hasattr(X, "tocsr")
    if (infinite := np.isinf(X.data if is_sparse else X)).any():
        at = int(infinite.argmax())
        row, column = (X.indptr.searchsorted(at, "right") - 1, X.indices[at]) if is_sparse else divmod(at, X.shape[1])
        raise InputError(f"Column {column} is infinite at row {row}. Correct the value or leave such rows out.")
    with np.errstate(over="ignore", invalid="ignore"):
        logits = (X @ coef[:, first:].T).T + coef[:, :first].sum(axis=1, keepdims=True)
    if not is_sparse:  # BLAS may skip a column whose coefficient is 0.
        logits[:, np.isnan(X).any(axis=1)] = np.nan
    return logits


def without_offset_column(record: FitRecord) -> FitRecord:
    """For an offset that is given beside the rows, as an estimator takes it."""
    require(record.family, "offset")
    if record.formula is not None:
        raise InputError("offset= is for an estimator's model. A formula's reads its offset from a column of the data.")
    return replace(record, options=replace(record.options, offset=None))


def offsets(offset: Any, n_rows: int) -> np.ndarray:
    values = np.asarray(offset)
    if values.dtype.kind not in "biuf" or values.shape not in ((), (n_rows,)) or not np.isfinite(values).all():
        raise InputError(f"offset must be a finite number, or one for each of the {n_rows:,} rows.")
    return values


def require_offset_among(record: FitRecord, names: Collection[str]) -> None:
    """An estimator's offset never was a column, so its user may not know that the model reads one."""
    if record.formula is None and (name := record.options.offset) is not None and name not in names:
        raise InputError(
            f'The model was fitted with an offset, and these rows have none. Give them a column "{name}", or pass '
            "offset= to predict_proba or predict. An offset of 0 leaves it out."
        )


def _checked(record: FitRecord, X: Any) -> Any:
    if record.formula is not None or record.design.levels:
        raise InputError("This model finds its columns by name, so it cannot take an array. Give a table or a dict.")
    require_offset_among(record, ())
    if X.ndim != 2 or X.shape[1] != record.design.width:
        raise InputError(
            f"The array must have a row for each row and {record.design.width:,} columns, but has the shape {X.shape}."
        )
    if X.dtype.kind not in "biuf":
        raise InputError(f"The array must hold real numbers, not {X.dtype}. Convert it first.")
    return (
        X.tocsr() if hasattr(X, "tocsr") else np.asarray(np.ma.filled(X.astype(float), np.nan) if np.ma.isMA(X) else X)
    )
