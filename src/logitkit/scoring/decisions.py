"""Which class is predicted for each row."""

from __future__ import annotations

from numbers import Real

import numpy as np

from logitkit.errors import InputError
from logitkit.fitting.record import FitRecord
from logitkit.formula.levels import as_categories
from logitkit.scoring.tables import LARGEST, from_logits
from logitkit.tables.table import Column, Table

DEFAULT_THRESHOLD = 0.5
UNSCORED = -1  # In place of a class's position.


def predicted(record: FitRecord, logits: np.ndarray, threshold: float | None, table: Table | None = None) -> np.ndarray:
    """The position of each row's class among `Classes.labels`. A conditional model finds its sets in the table."""
    if threshold is None and record.options.group is not None:
        assert table is not None
        is_event, baseline = _likeliest_in_set(logits[0], table.columns[record.options.group]), record.classes.baseline
        chosen = np.where(is_event, 1 - baseline, baseline)
    elif record.classes.event is None and threshold in (None, DEFAULT_THRESHOLD):
        chosen = record.link.likeliest(np.nan_to_num(logits.clip(-LARGEST, LARGEST)))
    else:
        _checked(record, threshold)  # Before a table of many classes is made for nothing.
        return choices(record, from_logits(record, logits), threshold)
    return np.where(np.isnan(logits).any(axis=0), UNSCORED, chosen)


def choices(record: FitRecord, probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The same from probabilities that are already at hand, each row on its own."""
    threshold, baseline = _checked(record, threshold), record.classes.baseline
    if record.classes.event is None:
        chosen = probabilities.argmax(axis=1)
    else:
        chosen = np.where(probabilities[:, 1 - baseline] >= threshold, 1 - baseline, baseline)
    return np.where(np.isnan(probabilities[:, 0]), UNSCORED, chosen)


def _checked(record: FitRecord, threshold: float | None) -> float:
    if threshold is None:
        return DEFAULT_THRESHOLD
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")
    if record.classes.event is None and threshold != DEFAULT_THRESHOLD:
        raise InputError("A threshold needs two classes. With more, the likeliest is predicted: leave it out.")
    return threshold


def _likeliest_in_set(logits: np.ndarray, sets: Column) -> np.ndarray:
    """A mask of one row in each set that has a score. Of rows that tie, it is the first."""
    column, rows = as_categories(sets), np.flatnonzero(~np.isnan(logits))
    codes, largest = column.codes[rows], np.full(len(column.levels), -np.inf)
    np.maximum.at(largest, codes, logits[rows])
    is_top = logits[rows] == largest[codes]
    first = np.unique(codes[is_top], return_index=True)[1]
    chosen = np.zeros(len(logits), bool)
    chosen[rows[is_top][first]] = True
    return chosen
