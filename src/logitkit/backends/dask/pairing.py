"""Which value of y, the weights or the offset belongs to which row of X, when Dask holds one of them.

Estimators pair by position. But `dask.dataframe.from_pandas` sorts its rows by their index, so a shuffled table's
columns fall out of step if only some of them go through it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitkit.data.cells.series import is_dask
from logitkit.runtime.errors import InputError, import_extra


def in_order_of(X: Any, values: Any, name: str) -> Any:
    if np.isscalar(values) or getattr(values, "ndim", 1) == 0:
        return values
    sorted_alone = _was_sorted(X) != _was_sorted(values)
    if _has_index(X) and _has_index(values):
        return (
            values if is_dask(X) and is_dask(values) and not sorted_alone else _by_index(X, values, name, sorted_alone)
        )
    if _lost_its_index(X) or _lost_its_index(values):
        in_memory = [own for own in (X, values) if isinstance(own, pd.Series | pd.DataFrame)]
        if not all(own.index.is_monotonic_increasing for own in in_memory):
            raise _out_of_step(name, "one comes from a Dask frame, which may be sorted, and the other's index is not")
    elif sorted_alone:
        raise _out_of_step(name, "from_pandas sorted one of them by its index, and the other has no index")
    return values


def _by_index(X: Any, values: Any, name: str, sorted_alone: bool) -> Any:
    rows = X.index.compute() if is_dask(X) else X.index
    given = values.compute() if is_dask(values) else values
    if len(rows) != len(given) or rows.equals(given.index):  # Unequal lengths are refused later.
        return given
    same_labels = given.index.isin(rows).all()
    if sorted_alone and same_labels and given.index.is_unique:
        return given.loc[rows]
    # Such as files whose partitions each count from 0, beside a Series that counts straight through.
    in_memory = given.index if is_dask(X) else rows
    if not sorted_alone and not same_labels and in_memory.is_monotonic_increasing:
        return given
    raise _out_of_step(name, "their indexes are in different orders, and Dask may have sorted one")


def _lost_its_index(values: Any) -> bool:
    """Whether it is an array that was made from a Dask frame's `values`."""
    layers = values.dask.layers if is_dask(values) and not _is_dask_frame(values) else ()
    return any(layer.startswith("values-") for layer in layers)


def _has_index(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame) or _is_dask_frame(values)


def _is_dask_frame(values: Any) -> bool:
    return is_dask(values) and hasattr(values, "divisions")


def _was_sorted(values: Any) -> bool:
    """Whether `from_pandas` changed the order of its rows."""
    if not _is_dask_frame(values):
        return False
    sources = values.expr.find_operations(import_extra("dask.dataframe.dask_expr.io", "dask").FromPandas)
    return any(source.sort and not source.operand("frame").index.is_monotonic_increasing for source in sources)


def _out_of_step(name: str, reason: str) -> InputError:
    return InputError(
        f"The rows of X and {name} cannot be paired: {reason}. Take both from one Dask frame. To pair them by "
        f"position, make the Dask frame with sort=False and give {name} as a NumPy array."
    )
