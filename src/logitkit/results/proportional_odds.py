"""Whether an ordinal model's odds ratios hold at every threshold."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitkit.errors import InputError, SeparationWarning, warn
from logitkit.families.ordinal.brant import brant
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.results.rows import fitted
from logitkit.results.validity import positions
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.costs import MOST_UNKNOWNS
from logitkit.wording import listed

MOST_CLASSES = 50  # The work grows as their square, and the outer thresholds have too few rows to be fitted alone.


def proportional_odds(record: FitRecord, training: Training | None) -> pd.DataFrame:
    names, terms = record.family.ancillary, record.design.terms
    if len(names) < 2:
        raise InputError("With two classes there is one threshold, so there is nothing for proportional_odds to test.")
    if len(names) >= MOST_CLASSES or len(names) * (1 + len(record.terms)) > MOST_UNKNOWNS:
        raise InputError(
            f"proportional_odds fits each threshold apart, for at most {MOST_CLASSES} classes and {MOST_UNKNOWNS:,} "
            f"coefficients in all. This model has {len(names) + 1:,} classes and {len(record.terms):,} terms. "
            "Group the outcome into fewer classes."
        )
    groups = [1 + positions(record, *chosen) for chosen in (terms, *([term] for term in terms))]
    with thread_pool():
        fit = fitted(record, training, "proportional_odds")
        tests, troubled = brant(fit.columns, len(names), fit.problem.variance, groups)
    if len(troubled):
        warn(
            f"Some of Brant's tests are NaN: fitted apart, the classes on either side of "
            f"{listed(np.take(names, troubled).tolist())} are separated. Merge rare classes or rare levels.",
            SeparationWarning,
        )
    elif any(test.df and np.isnan(test.statistic) for test in tests):
        warn(
            "Some of Brant's tests are NaN, because they have more degrees of freedom than there are clusters or rows."
        )
    return pd.DataFrame(
        [test[:3] for test in tests], ["all", *(term.name for term in terms)], ["statistic", "df", "p_value"]
    )
