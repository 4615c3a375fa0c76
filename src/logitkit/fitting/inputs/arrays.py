"""Arrays, lists and sparse matrices as floats of the right shape, and telling them from arrays that live elsewhere.

Some messages hold a phrase that scikit-learn's estimator checks look for.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from logitkit.data.cells.cells import is_dask
from logitkit.runtime.errors import InputError, InputTypeError

DLPACK_CPU = 1


def as_array(values: Any, name: str) -> np.ndarray:
    if type(values) is np.ndarray:
        return values
    if sparse.issparse(values):
        raise InputTypeError(f"{name} is a sparse matrix, but must be dense. Use {name}.toarray().")
    if is_dask(values):  # An estimator that takes one has by now put its rows in the order of X's.
        raise InputTypeError(
            f"{name} is a Dask collection, whose rows may not be in the order of X's. Compute it first."
        )
    if np.ma.is_masked(values):
        raise InputError(f"{name} is masked in {_place(np.argwhere(values.mask)[0])}. Drop or fill it first.")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not an array: its rows must all have one length ({error}).") from error


def as_floats(values: np.ndarray, name: str) -> np.ndarray:
    """float32 and float64 stay as they are."""
    if values.dtype in (np.float64, np.float32):
        return values
    require_real(values.dtype, name)
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        for index, cell in np.ndenumerate(values):
            _require_number(cell, name, index)
        raise


def require_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind in "MmV":
        raise InputError(f"{name} has the type {dtype}. Turn it into plain numbers first.")


def require_table_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"X must have two dimensions, rows by columns, but has the shape {shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if not shape[0]:
        raise InputError(f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if not shape[1]:
        raise InputError(f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def require_length(length: int, name: str, n_rows: int) -> None:
    if length != n_rows:
        raise InputError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows:,} rows "
            f"and {name} has {length:,}."
        )


def require_width(width: int, expected: int, estimator: str = "the estimator") -> None:
    if width != expected:
        raise InputError(f"X has {width} features, but {estimator} is expecting {expected} features as input.")


def per_row(values: Any, name: str, n_rows: int) -> np.ndarray:
    """A finite float64 for each row, from as many numbers or from one."""
    array = as_floats(as_array(values, name), name)
    if array.ndim == 0:
        array = np.full(n_rows, array)
    if array.ndim != 1:
        raise InputError(f"{name} must have one number for each row, but has the shape {array.shape}.")
    require_length(len(array), name, n_rows)
    if not np.isfinite(array).all():
        row = np.isfinite(array).argmin()
        raise InputError(f"{name} contains {spelled(array[row])} in row {row}. Drop or correct that row.")
    return np.require(array, np.float64, ["C", "A", "W"])  # A read-only array would compile every kernel again.


def spelled(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity"


def _require_number(cell: Any, name: str, index: tuple[int, ...]) -> None:
    try:
        np.float64(cell if cell is None or isinstance(cell, str | bytes) else float(cell))
    except (TypeError, ValueError, OverflowError) as error:
        kind = InputTypeError if isinstance(error, TypeError) else InputError
        advice = " For categories, pass a pandas or polars frame." if name == "X" else ""
        raise kind(f"{name} must hold numbers, and does not in {_place(index)}: {error}.{advice}") from None


def _place(index: Any) -> str:
    return ", ".join(f"{word} {at}" for word, at in zip(("row", "column"), index, strict=False)) or "it"


# Whether an array is here, on a Dask cluster or on a device. No library is imported to find out.


def is_on_device(values: object) -> bool:
    """Whether it is an array of a library such as CuPy or PyTorch, found without importing any."""
    kind: type = type(values)
    return _is_device_type(kind)


@lru_cache
def _is_device_type(kind: type) -> bool:
    libraries = {cls.__module__.partition(".")[0] for cls in kind.__mro__}
    standard = hasattr(kind, "__array_namespace__") and hasattr(kind, "__dlpack__")
    return "numpy" not in libraries and (standard or bool(libraries & {"torch", "cupy"}))


def is_elsewhere(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_dask(X) or is_on_device(X))


def is_remote(X: Any) -> bool:
    """Whether it is elsewhere, and not merely another library's array in this process's memory."""
    return is_elsewhere(X) and (is_dask(X) or X.__dlpack_device__()[0] != DLPACK_CPU)


def require_here(X: Any) -> None:
    """Rather than gather a cluster's rows, or copy a GPU's, without being asked."""
    if is_remote(X):
        where = "a Dask collection" if is_dask(X) else "on a device"
        others = " is" if is_dask(X) else ", with its cross-validation and path, is"
        raise InputError(
            f"X is {where}, and only LogisticRegression{others} fitted where the rows are. "
            "Use that, or give this a NumPy array."
        )
