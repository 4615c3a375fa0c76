"""Whether one model's random effects lie within another's, and likelihood-ratio tests in mixed models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, fdtrc

from logitkit.fitting.record import FitRecord
from logitkit.inference.hypotheses import Test
from logitkit.inference.nesting import IN_SPAN
from logitkit.sources.groups import Membership
from logitkit.variance.few_groups import FewGroups

ON_BOUNDARY = "likelihood ratio on the boundary"
NO_GAIN = 1e-8  # A statistic below this is rounding: the added variance was estimated as 0.


def partition(group: Membership) -> bytes:
    """The same for any two factors that divide the rows alike, whatever their names and labels."""
    _, firsts, codes = np.unique(group.codes, return_index=True, return_inverse=True)
    return firsts[codes].tobytes()


def effects_within(small: Sequence[Membership], large: Sequence[Membership]) -> bool:
    """By the columns' values: each set of correlated columns must lie in the span of one, for the same groups."""
    spans = [(partition(group), group.values[own].T) for group in large for own in group.blocks]
    return all(
        any(split == theirs and _in_span(group.values[own].T, columns) for theirs, columns in spans)
        for group, split in zip(small, map(partition, small), strict=True)
        for own in group.blocks
    )


def _in_span(columns: np.ndarray, others: np.ndarray) -> bool:
    own, theirs = (np.linalg.qr(each)[0] for each in (columns, others))
    return bool(np.linalg.norm(own - theirs @ (theirs.T @ own)) <= IN_SPAN)


def for_added_effects(test: Test, small: Sequence[Membership], large: Sequence[Membership]) -> Test:
    """A variance cannot be negative, so the statistic is χ² on df − 1 or on df, half the time each (Stram and Lee
    1994). With several new variances that mixture overstates the p-value (Kodde and Palm 1986).
    """
    if sum(len(group.terms) for group in small) == sum(len(group.terms) for group in large):
        return test  # Only correlations were added.
    fewer = chdtrc(test.df - 1, test.statistic) if test.df > 1 else float(test.statistic < NO_GAIN)
    return test._replace(p_value=float(test.p_value + fewer) / 2, test=ON_BOUNDARY)


def for_few_groups(test: Test, record: FitRecord, tested: np.ndarray, given: np.ndarray) -> Test:
    """A likelihood-ratio test of some coefficients, in the model without the `given` ones.

    Each is given by positions, or by rows of weights. In a linear model of G like groups, with ν of them to spare, the
    statistic is exactly G·log(1 + df·F/ν).
    """
    if not isinstance(few := record.estimate.small_sample, FewGroups):
        return test
    tested, given = (np.eye(len(few.axes))[each] if each.ndim == 1 else each for each in (tested, given))
    spare, scale = few.beyond(tested, given)
    if spare == np.inf:
        return test
    with np.errstate(over="ignore"):
        f = np.expm1(test.statistic * scale / spare) * spare / test.df
    return test._replace(p_value=float(fdtrc(test.df, spare, f)))
