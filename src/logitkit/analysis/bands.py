"""Confidence limits for predicted probabilities: Wald limits for each one's log odds, transformed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logsumexp, softmax

from logitkit.analysis.validity import normal_quantile, usable_covariance
from logitkit.fitting import scoring
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.matrices.building import from_parts
from logitkit.matrices.forms import row_covariances
from logitkit.runtime.tiling import tiles
from logitkit.tables.reading import TableSource
from logitkit.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd


def probability_intervals(record: FitRecord, source: TableSource, level: float, unseen: Unseen) -> pd.DataFrame:
    """For the event or, with three or more classes, under each class's label."""
    import pandas as pd

    from logitkit.analysis.predictions import new_rows

    limits = probability_limits(record, new_rows(record, source), level, unseen)
    if record.classes.event is not None:
        return pd.DataFrame(limits[:, 1 - record.classes.baseline], source.index, ["lower", "upper"])
    columns = pd.MultiIndex.from_product([record.classes.labels, ["lower", "upper"]])
    return pd.DataFrame(limits.reshape(len(limits), len(columns)), source.index, columns)


def probability_limits(record: FitRecord, table: Table, level: float, unseen: Unseen = "error") -> np.ndarray:
    """Rows by classes by lower and upper. NaN where an input is missing or a separated term is involved."""
    covariance, spoiled = usable_covariance(record)
    quantile, baseline, (k, width) = (normal_quantile(level), record.classes.baseline, record.estimate.coef.shape)
    logits = np.insert(scoring.logits(record, table, unseen), baseline, 0.0, axis=0)
    limits = np.full((table.n_rows, k + 1, 2), np.nan)
    if not table.n_rows:
        return limits
    X = from_parts(record.design.encode(table, unseen).parts, table.n_rows)
    absent = int(not record.design.intercept)
    blocks = np.pad(covariance.reshape(k, width, k, width), [(0, 0), (absent, 0)] * 2)
    involved = np.pad(spoiled.reshape(k, width).any(axis=0), (absent, 0)).astype(float)
    with np.errstate(all="ignore"):  # Rows that miss an input may hold anything.
        for tile in tiles(table.n_rows, k * k):
            rows = X.rows(tile)
            centre, variance = _log_odds(logits[:, tile], row_covariances(rows, blocks), baseline)
            half = quantile * np.sqrt(np.maximum(variance, 0))
            if involved.any():
                half[:, involved[0] + rows.times(involved[None, 1:], squared=True)[0] > 0] = np.nan
            limits[tile] = expit([centre - half, centre + half]).T
    return limits


def _log_odds(logits: np.ndarray, covariances: np.ndarray, baseline: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's log odds against all the others, and its variance by the delta method."""
    centre, variance = np.empty((2, *logits.shape))
    for own in range(len(logits)):
        others = np.delete(logits, own, axis=0)
        centre[own] = logits[own] - logsumexp(others, axis=0)
        slopes = np.delete(np.insert(-softmax(others, axis=0), own, 1.0, axis=0), baseline, axis=0)
        variance[own] = np.einsum("ai,iab,bi->i", slopes, covariances, slopes)
    return centre, variance
