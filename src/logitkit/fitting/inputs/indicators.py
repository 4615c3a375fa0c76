"""A 2-D y of 0 and 1 as many labels. It is held as bits or as sparse columns, and written out a label at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from logitkit.data.cells.cells import library_of
from logitkit.data.table import Label
from logitkit.fitting.inputs.arrays import as_array, require_length
from logitkit.formula.terms import plain
from logitkit.runtime.blocks import WRITTEN_VALUES
from logitkit.runtime.errors import InputError, counted, suggestion

BITS = 8  # Rows in a byte.
FIRST_ROWS = 20  # So many usually show that y holds lists of tags.


@dataclass(frozen=True, eq=False)
class Indicators:
    names: tuple[Label, ...]  # A frame's, or else the positions.
    dtype: np.dtype  # y's own.
    n_rows: int
    counts: np.ndarray  # Each label's rows with a 1.
    _events: Any  # Packed bits, labels by rows; or sparse columns.

    def column(self, at: int) -> np.ndarray:
        if isinstance(events := self._events, np.ndarray):
            return np.unpackbits(events[at], count=self.n_rows).astype(np.float64)
        y, own = np.zeros(self.n_rows), slice(*events.indptr[at : at + 2])
        y[events.indices[own]] = events.data[own]
        return y


def has_many_labels(y: Any) -> bool:
    """Whether it has two dimensions and several columns. A single column is an ordinary y."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list | tuple | np.ndarray) and np.size(y[0]) > 1
    shape: Any = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def refuse_tags(y: Any) -> None:
    """A list or a set of tags for each row is how such data often come."""
    is_objects = (isinstance(y, np.ndarray) or library_of(y) == "pandas") and y.ndim == 1 and y.dtype == object
    if not (is_objects or isinstance(y, list | tuple)):
        return
    rows = [row for row in islice(y, FIRST_ROWS) if isinstance(row, list | tuple | set | frozenset)]
    if rows and (is_objects or isinstance(rows[0], set | frozenset) or len(set(map(len, rows))) > 1):
        raise InputError(
            "Unknown label type: y has a list or a set in each row. For many labels, give each a column of 0 and 1, "
            "as sklearn.preprocessing.MultiLabelBinarizer does."
        )


def read_indicators(y: Any, n_rows: int) -> Indicators:
    library = library_of(y)
    y = y if library or sparse.issparse(y) else as_array(y, "y")
    if len(y.shape) != 2:
        raise InputError(f"y must be rows by labels, but has the shape {y.shape}.")
    require_length(y.shape[0], "y", n_rows)
    names = _names(y, library) if library else tuple(range(y.shape[1]))
    if sparse.issparse(y):
        return _from_sparse(y, names)

    bits, counts = np.empty((len(names), -(-n_rows // BITS)), np.uint8), np.zeros(len(names), np.intp)
    dtypes = set[np.dtype]()
    for first, labels, values in _columns(y, library) if library else _runs_of_rows(y):
        packed = np.packbits(is_event := _checked(values, first, names[labels]), axis=0)
        bits[labels, first // BITS : first // BITS + len(packed)] = packed.T
        counts[labels] += np.count_nonzero(is_event, axis=0)
        dtypes.add(values.dtype if values.dtype.kind in "biuf" else np.dtype(np.int64))
    return Indicators(names, np.result_type(*dtypes), n_rows, counts, bits)


def outcomes_of(labels: Sequence[Label], y: Any, n_rows: int) -> Callable[[int], np.ndarray]:
    """The column of y for the fitted label at each position: by name if both have names, and otherwise by position."""
    given = read_indicators(y, n_rows)
    if _are_positions(given.names) or _are_positions(labels):
        if len(given.names) != len(labels):
            raise InputError(f"y has {counted(len(given.names), 'column')}, but the fit had {len(labels):,} labels.")
        if set(given.names) != set(labels):
            return given.column
    places = {name: at for at, name in enumerate(given.names)}
    if absent := [label for label in labels if label not in places]:
        raise InputError(f'y has no column "{absent[0]}".{suggestion(str(absent[0]), map(str, places))}')
    return lambda at: given.column(places[labels[at]])


def _are_positions(names: Sequence[Label]) -> bool:
    return list(names) == list(range(len(names)))


def _names(frame: Any, library: str) -> tuple[Label, ...]:
    header = frame.column_names if library == "pyarrow" else list(frame.columns)
    names = tuple(name if isinstance(name, str | int) else str(name) for name in map(plain, header))
    name, count = Counter(map(str, names)).most_common(1)[0]
    if count > 1:
        raise InputError(f'y has {count} columns named "{name}". Give each label its own name.')
    return names


def _columns(frame: Any, library: str) -> Iterator[tuple[int, slice, np.ndarray]]:
    """Pieces of y, each with its first row and its labels."""
    for at in range(frame.shape[1]):
        column = frame.iloc[:, at] if library == "pandas" else frame[:, at] if library == "polars" else frame.column(at)
        yield 0, slice(at, at + 1), np.asarray(column)[:, None]


def _runs_of_rows(y: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
    step = BITS * max(WRITTEN_VALUES // (BITS * y.shape[1]), 1)
    for first in range(0, len(y), step):
        yield first, slice(None), y[first : first + step]


def _checked(values: np.ndarray, first_row: int, names: Sequence[Label]) -> np.ndarray:
    """Where they are 1."""
    if values.dtype.kind in "biuf":
        is_sound = (values == 0) | (values == 1)
    else:  # A missing value may refuse to be compared.
        is_sound = np.vectorize(lambda cell: isinstance(cell, int | float | np.number | np.bool_) and cell in (0, 1))(
            values
        )
    if not is_sound.all():
        row, at = np.argwhere(~is_sound)[0]
        raise _not_an_indicator(values[row, at], first_row + row, names[at])
    return values == 1


def _from_sparse(y: Any, names: tuple[Label, ...]) -> Indicators:
    events = sparse.csc_array(y, copy=True)
    events.sum_duplicates()
    events.eliminate_zeros()
    if not (is_sound := events.data == 1).all():
        entry = is_sound.argmin()
        name = names[events.indptr.searchsorted(entry, "right") - 1]
        raise _not_an_indicator(events.data[entry], events.indices[entry], name)
    return Indicators(names, y.dtype, y.shape[0], np.diff(events.indptr), events)


def _not_an_indicator(value: Any, row: int, name: Label) -> InputError:
    value = value.item() if isinstance(value, np.generic) else value
    advice = "Give each label a column of 0 and 1, or fit a column of classes by itself."
    if isinstance(value, float) and 0 < value < 1:
        advice = "For probabilities by class, set soft_labels=True."
    return InputError(
        f'y has {value!r} in row {row}, column "{name}", but a y of several columns must hold only 0 and 1. {advice}'
    )
