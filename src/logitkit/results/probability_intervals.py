"""Confidence limits for predicted probabilities: Wald limits for each one's log odds, transformed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit

from logitkit import scoring
from logitkit.errors import warn
from logitkit.families.registry import require, require_few_classes
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.inference.estimates import check_level
from logitkit.results.coefficients import require_covariance
from logitkit.results.estimands import Estimands
from logitkit.scoring.averaging import averaged_logits
from logitkit.scoring.groups import for_typical_group, new_groups, new_variances
from logitkit.tables.reading import TableSource
from logitkit.tables.table import Table
from logitkit.wording import counted

if TYPE_CHECKING:
    import pandas as pd


def probability_intervals(record: FitRecord, source: TableSource, level: float, unseen: Unseen) -> pd.DataFrame:
    """For the event or, with three or more classes, under each class's label."""
    import pandas as pd

    from logitkit.results.predictions import new_rows

    require(record.family, "proba_interval")
    table = new_rows(record, source)
    limits = probability_limits(for_typical_group(record), table, level, unseen)
    if record.groups:  # The averaged risk rises with the typical group's.
        variances = new_variances(record, table, unseen).sum(axis=0)
        for side in limits[:, 1 - record.classes.baseline].T:
            side[:] = expit(averaged_logits(logit(side), variances))
    if record.groups and (known := ~np.all(list(new_groups(record, table).values()), axis=0)).any():
        limits[known] = np.nan
        warn(
            f"In {counted(int(known.sum()), 'row')} the limits are NaN, because the group is known or missing. "
            "They allow only for the coefficients, and so hold for a new group. A new label gives those."
        )
    if record.classes.event is not None:
        return pd.DataFrame(limits[:, 1 - record.classes.baseline], source.index, ["lower", "upper"])
    columns = pd.MultiIndex.from_product([record.classes.labels, ["lower", "upper"]])
    return pd.DataFrame(limits.reshape(len(limits), len(columns)), source.index, columns)


def probability_limits(record: FitRecord, table: Table, level: float, unseen: Unseen = "error") -> np.ndarray:
    """Rows by classes by lower and upper, for the classes reported. NaN where a row is incomplete or not estimable."""
    require_few_classes(record.classes, "proba_interval")
    require_covariance(record)
    check_level(level)
    logits = scoring.logits(record, table, unseen)
    if not table.n_rows:
        return np.empty((0, len(record.classes.labels), 2))
    with np.errstate(all="ignore"):  # Rows that miss an input may hold anything.
        return Estimands(record).of_rows(record.design.encode(table, unseen).parts, logits).limits(level).T
