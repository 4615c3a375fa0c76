"""Predictions for new rows, as pandas objects."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitkit import scoring
from logitkit.fitting.record import FitRecord
from logitkit.scoring.cautions import warn_about
from logitkit.scoring.groups import new_groups
from logitkit.tables.reading import TableSource
from logitkit.tables.table import Table

_ONE_POSITION = pd.RangeIndex(1)  # A view of it is three times quicker to make than a new index.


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
