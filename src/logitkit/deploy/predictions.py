"""Predictions for whatever a caller hands in, by the quickest way to score it."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.data.cells.cells import is_column
from logitkit.data.options import ReadOptions
from logitkit.data.reading import TableSource
from logitkit.data.table import Table
from logitkit.deploy import scoring
from logitkit.deploy.group_effects import NewGroupEffects, new_groups, with_effects
from logitkit.deploy.one_row import OneRow
from logitkit.deploy.scoring import (
    array_logits,
    from_logits,
    is_array,
    offsets,
    open_rows,
    warn_about,
    without_offset_column,
)
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import UNSEEN_ACTIONS
from logitkit.formula.encoding import Unseen

FEW_ROWS = 20  # More dicts than this are quicker as a table.
_ONE_POSITION = pd.RangeIndex(1)  # A view of it is three times quicker to make than a new index.


class Scored(NamedTuple):
    logits: np.ndarray  # `Response.logits` by rows.
    table: Table | None = None  # The rows, if they were read as one.
    index: Any = None  # The input's, if it has one.


class Scorer:
    """Threads may share one. At worst each builds the same `OneRow` once."""

    def __init__(self, record: FitRecord) -> None:
        self._record, self._heading = record, pd.Index(list(record.classes.labels))

    def probabilities(
        self, data: Any, unseen: Unseen | None, effects: NewGroupEffects, offset: Any, options: ReadOptions | None
    ) -> pd.DataFrame:
        record, unseen = with_effects(self._record, effects), unseen or self._record.unseen
        if offset is None and (found := self._of_dicts(data, unseen, options)) is not None:
            return probability_frame(found, None, self._heading)
        scored = _scored(record, data, unseen, offset, options)
        return probability_frame(from_logits(record, scored.logits), scored.index, self._heading)

    def labels(
        self,
        data: Any,
        threshold: float | None,
        unseen: Unseen | None,
        effects: NewGroupEffects,
        offset: Any,
        options: ReadOptions | None,
    ) -> pd.Series:
        record, unseen = with_effects(self._record, effects), unseen or self._record.unseen
        if offset is None and (found := self._of_dicts(data, unseen, options)) is not None:
            return label_series(record, scoring.choices(record, found, threshold), None)
        scored = _scored(record, data, unseen, offset, options)
        return label_series(record, scoring.predicted(record, scored.logits, threshold, scored.table), scored.index)

    def _of_dicts(self, data: Any, unseen: Unseen, options: ReadOptions | None) -> np.ndarray | None:
        """The probabilities of a few dicts, if all are plain enough for `OneRow`."""
        if options is not None or unseen not in UNSEEN_ACTIONS:
            return None
        if type(data) is dict and data and not is_column(next(iter(data.values()))):
            data = [data]
        elif type(data) is not list or not 0 < len(data) <= FEW_ROWS or any(type(row) is not dict for row in data):
            return None
        each = list(map(self._one_row.probabilities, data))
        return None if None in each else np.array(each)

    @cached_property
    def _one_row(self) -> OneRow:
        return OneRow(self._record)


def _scored(record: FitRecord, data: Any, unseen: Unseen, offset: Any, options: ReadOptions | None) -> Scored:
    if offset is not None:
        scored = _scored(without_offset_column(record), data, unseen, None, options)
        return scored._replace(logits=scored.logits + offsets(offset, scored.logits.shape[1]))
    if is_array(data) and options is None and unseen in UNSEEN_ACTIONS:
        return Scored(array_logits(record, data))
    source = open_rows(record, data, options)
    table = new_rows(record, source)
    return Scored(scoring.logits(record, table, unseen), table, source.index)


# Predictions for new rows, as pandas objects.


def probability_frame(probabilities: np.ndarray, index: Any, heading: pd.Index) -> pd.DataFrame:
    index = _positions(len(probabilities)) if index is None else index
    return pd.DataFrame(probabilities, index, heading.view(), copy=False)


def _positions(count: int) -> pd.RangeIndex:
    return _ONE_POSITION.view() if count == 1 else pd.RangeIndex(count)


def label_series(record: FitRecord, chosen: np.ndarray, index: Any) -> pd.Series:
    """Of the labels' own type or, if some rows have no prediction, the nullable form of it."""
    known = pd.Series(record.classes.labels)
    if (chosen < 0).any():
        known = known.convert_dtypes()
    return pd.Series(known.array.take(chosen, allow_fill=True), index, name=record.target)


def new_rows(record: FitRecord, source: TableSource) -> Table:
    """The columns that scoring needs, with a warning of anything odd in them."""
    table = source.read(*scoring.columns_needed(record))
    warn_about(record, table)
    return table


def new_group_frame(record: FitRecord, source: TableSource) -> pd.DataFrame:
    names = [name for group in record.groups for name in group.columns]
    kinds = {name: kind for name, kind in scoring.columns_needed(record)[1].items() if name in names}
    return pd.DataFrame(new_groups(record, source.read(list(kinds), kinds)), source.index)
