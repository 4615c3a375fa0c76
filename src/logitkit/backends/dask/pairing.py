"""Which value of y, the weights or the offset belongs to which row of X, when Dask holds one of them.

Estimators pair by position. But `from_pandas` sorts rows by their index, and sorting, shuffling and merging move them
too. So a table's columns fall out of step if only some of them went through such a step.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from logitkit.data.cells.cells import is_dask
from logitkit.runtime.errors import InputError, import_extra

dask = import_extra("dask", "dask")

SORTED = "sorted by the index"  # Or it may have been, where the steps are no longer known.
# Dask's expressions for the steps that move rows. It does not export the classes.
MOVING_STEPS = {"BaseSetIndexSortValues", "ShuffleBase", "Sample", "Merge", "DropDuplicates"}


def in_step(X: Any, given: Mapping[str, Any]) -> list[Any]:
    """X, and then each of these in the order of its rows."""
    of_X = _moves(X)
    moves = [of_X ^ _moves(values) for values in given.values()]
    collections = [X, *given.values()]
    if of_X - {SORTED}:  # A shuffle gives its rows in another order each time that it is computed.
        collections = list(dask.persist(*collections, traverse=False))
    X, *others = collections
    return [X, *(_in_order_of(X, *each) for each in zip(others, given, moves, strict=True))]


def _in_order_of(X: Any, values: Any, name: str, moves: set[str]) -> Any:
    """`moves` are those that only one of the two has made."""
    if values is None or np.isscalar(values) or getattr(values, "ndim", 1) == 0 or not (is_dask(X) or is_dask(values)):
        return values
    both_dask = is_dask(X) and is_dask(values)
    if _has_index(X) and _has_index(values):
        return values if both_dask and not moves else _by_index(X, values, name, bool(moves))
    spread, other = (X, values) if is_dask(X) else (values, X)
    if both_dask:
        in_doubt = bool(moves) and not (_frame_steps(X) or _frame_steps(values))
    elif _has_index(other):
        in_doubt = bool(_frame_steps(spread)) and not other.index.is_monotonic_increasing
    else:
        in_doubt = bool(moves) or "frompandas" in _frame_steps(spread)
    if in_doubt:
        raise _out_of_step(name, "Dask may have sorted or shuffled one of them, and one has no index")
    return values if is_dask(X) else values.compute()


def _by_index(X: Any, values: Any, name: str, one_moved: bool) -> Any:
    rows = X.index.compute() if is_dask(X) else X.index
    given = values.compute() if is_dask(values) else values
    if one_moved and rows.names != given.index.names:
        raise _out_of_step(name, "Dask may have sorted or shuffled one of them, and their indexes have different names")
    if len(rows) != len(given) or rows.equals(given.index):  # Unequal lengths are refused later.
        return values if is_dask(X) else given
    same_labels = given.index.isin(rows).all()
    if one_moved and same_labels and given.index.is_unique:
        return given.loc[rows]
    # Such as files whose partitions each count from 0, beside a Series that counts straight through.
    in_memory = given.index if is_dask(X) else rows
    if not one_moved and not same_labels and in_memory.is_monotonic_increasing:
        return given
    raise _out_of_step(name, "their indexes are in different orders, and Dask may have sorted one")


def _moves(values: Any) -> set[str]:
    """The steps behind a Dask frame that changed the order of its rows."""
    moves = set()
    for step in values.expr.walk() if _is_dask_frame(values) else ():
        kinds = {cls.__name__ for cls in type(step).__mro__}
        if kinds & MOVING_STEPS:
            moves.add(step._name)
        elif "FromPandas" in kinds:
            moves.update([SORTED] * (step.sort and not step.operand("frame").index.is_monotonic_increasing))
        elif "FromGraph" in kinds and step.known_divisions:  # A persisted frame, whose index is sorted.
            moves.add(SORTED)
    return moves


def _frame_steps(values: Any) -> set[str]:
    """The kinds of task behind a Dask array that was made of a frame's values. Nothing else of the frame is left."""
    layers = values.dask.layers if is_dask(values) and not _is_dask_frame(values) else {}
    keys = (key for name, layer in layers.items() if name.startswith("values-") for key in layer)
    return {key[0].partition("-")[0] for key in keys}


def _has_index(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame) or _is_dask_frame(values)


def _is_dask_frame(values: Any) -> bool:
    return is_dask(values) and hasattr(values, "divisions")


def _out_of_step(name: str, reason: str) -> InputError:
    return InputError(
        f"The rows of X and {name} cannot be paired: {reason}. Take both from one Dask frame. To pair them by "
        "position, give both as Dask arrays, from to_dask_array or dask.array.from_array, and make any Dask frame "
        "with sort=False."
    )
