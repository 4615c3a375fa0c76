"""The estimate and test of each column of a block: Wald's where that holds its level, and Firth's where it does not."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from logitkit.fitting.softmax.multistart import LOOSE
from logitkit.fitting.softmax.valleys import have_one_valley
from logitkit.responses.binary import variance_slopes
from logitkit.responses.likelihood import Outcome
from logitkit.scans.covariates import Covariates
from logitkit.scans.newton import CONVERGED, NOT_FINITE, UNDECIDED, as_floats, fit_each, typical_values
from logitkit.scans.null_fit import NullFit, without_lost_terms

Method = Literal["mle", "firth"] | None

# Wald's test fails for a rare column if its statistic is this far from the likelihood ratio. Their p-values then differ
# by a factor of about 1.6.
DISAGREEMENT = 1.0
# A score is far from normal if it is as skewed as a count of 100 events, or has tails as heavy as a count of 10.
MOST_SKEWNESS = 0.1
FEWEST_EVENTS = 10
NEAR_END = 0.1  # Standard deviations. An imputed dosage is near 0, and not at it, in those who lack the allele.
ROUNDING = 1e-6  # A penalised likelihood ratio further below 0 shows that a higher maximum was missed.


class ColumnEstimates(NamedTuple):
    """Each array has an entry for each column."""

    status: np.ndarray  # As in `newton`.
    n: np.ndarray
    coef: np.ndarray
    variance: np.ndarray
    statistic: np.ndarray  # Chi-squared on one degree of freedom.
    by_firth: np.ndarray

    def put(self, columns: np.ndarray | list[int], theirs: ColumnEstimates) -> None:
        for of_all, of_some in zip(self, theirs, strict=True):
            of_all[columns] = of_some


def estimate(covariates: Covariates, values: np.ndarray, method: Method) -> ColumnEstimates:
    """`values` is as for `fit_each`. Without a `method`, each column gets the one that suits it."""
    found = _fitted(covariates, values, penalised=method == "firth")
    if method == "firth":
        return found
    likelihood_ratio = found.statistic
    found = found._replace(statistic=found.coef**2 / found.variance)
    if method == "mle":
        return found

    failed = (found.status != CONVERGED) & (found.status != NOT_FINITE)
    excess = found.statistic - likelihood_ratio
    doubtful = np.flatnonzero((found.status == CONVERGED) & ~(np.abs(excess) <= DISAGREEMENT))
    if doubtful.size:
        failed[doubtful] = _are_rare(covariates.null, as_floats(values[doubtful]), excess[doubtful] > 0)
    if failed.any():
        found.put(failed, _fitted(covariates, values[failed], penalised=True))
    return found


def _fitted(covariates: Covariates, values: np.ndarray, penalised: bool) -> ColumnEstimates:
    """With likelihood ratios as the statistics. The kernel fits nearly all columns, and ordinary fits the rest."""
    null, has_rivals = covariates.firth_null if penalised else (covariates.null, False)
    in_kernel = _by_firth if penalised else _by_likelihood
    found = in_kernel(null, values)
    for present, alike in _by_gaps(values, np.flatnonzero(found.status == UNDECIDED)):
        if (narrower := without_lost_terms(null, present)) is not None:
            found.put(alike, in_kernel(narrower, values[alike]))
    if has_rivals:  # An ordinary fit searches for the highest maximum.
        found.status[found.status == CONVERGED] = UNDECIDED
    for at in np.flatnonzero(found.status == UNDECIDED):
        single = covariates.fit_with(as_floats(values[at]), penalised)
        found.status[at], found.coef[at], found.variance[at], found.statistic[at] = single
    return found._replace(statistic=np.maximum(found.statistic, 0))


def _by_gaps(values: np.ndarray, columns: np.ndarray) -> Iterable[tuple[np.ndarray, list[int]]]:
    """Those of the columns that have gaps, in groups that have values in the same rows, each with a mask of those."""
    groups: dict[bytes, tuple[np.ndarray, list[int]]] = {}
    for at in columns:
        if not (present := ~np.isnan(as_floats(values[at]))).all():
            groups.setdefault(present.tobytes(), (present, []))[1].append(at)
    return groups.values()


def _by_likelihood(null: NullFit, values: np.ndarray) -> ColumnEstimates:
    status, n, coef, variance, loss, null_loss = fit_each(null, values)
    return ColumnEstimates(status, n, coef, variance, 2 * (null_loss - loss), np.zeros(len(n), bool))


def _by_firth(null: NullFit, values: np.ndarray) -> ColumnEstimates:
    status, n, coef, variance, loss, _ = fit_each(null, values, penalised=True)
    statistic = 2 * (fit_each(null, values, penalised=True, held=True).loss - loss)
    fitted = np.flatnonzero(status == CONVERGED)
    is_highest = _are_highest(null, values[fitted], coef[fitted], variance[fitted]) & (statistic[fitted] > -ROUNDING)
    status[fitted[~is_highest]] = UNDECIDED
    return ColumnEstimates(status, n, coef, variance, statistic, np.ones(len(n), bool))


def _are_highest(null: NullFit, values: np.ndarray, coef: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Whether each fit is at the only maximum of its penalised likelihood, if the covariates' own has only one."""
    n, y, z = values.shape[1], null.exact.y, null.exact.logits
    columns = as_floats(values) - (typical_values(values) * null.has_intercept)[:, None]
    sizes = np.abs(columns) * (null.weight[:n] > 0)
    loose = variance * np.fmax.reduce(sizes, axis=1) ** 2 + null.longest_row**2 >= LOOSE
    which, rows = np.nonzero((sizes > 0) & loose[:, None])
    entries, outcome = columns[which, rows], Outcome(y[rows], null.weight[rows])
    return ~loose | have_one_valley(len(values), which, entries, z[rows] + coef[which] * entries, outcome)


def _are_rare(null: NullFit, values: np.ndarray, overstated: np.ndarray) -> np.ndarray:
    """Of columns whose Wald statistics are far from their likelihood ratios, and above them where `overstated`.

    A measurement's long tail is no reason to leave its maximum-likelihood estimate, unless a few rows make Wald's test
    claim too much.
    """
    skewness, events = _shape_of_scores(null, values)
    has_few_events = events < FEWEST_EVENTS
    is_skewed = np.abs(skewness) > MOST_SKEWNESS
    return np.where(_have_few_carriers(null, values), is_skewed | has_few_events, overstated & has_few_events)


def _have_few_carriers(null: NullFit, values: np.ndarray) -> np.ndarray:
    """Whether most rows are at one end of each column, as they are for a variant, its dosage or a diagnosis."""
    weight = null.weight[: values.shape[1]] * ~np.isnan(values)
    weight /= weight.sum(axis=1, keepdims=True)
    values = np.where(weight > 0, values, np.nan)
    lowest, highest = (end.reduce(values, axis=1, keepdims=True) for end in (np.fmin, np.fmax))
    scaled = np.nan_to_num((values - lowest) / (highest - lowest))
    centred = scaled - np.einsum("ji,ji->j", weight, scaled)[:, None]
    near = NEAR_END * np.sqrt(np.einsum("ji,ji,ji->j", weight, centred, centred))[:, None]
    return np.maximum(weight.sum(axis=1, where=scaled <= near), weight.sum(axis=1, where=scaled >= 1 - near)) > 0.5


def _shape_of_scores(null: NullFit, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The skewness of each column's score under the null fit, and the count of events that has tails as heavy.

    The covariates are first taken out of the column.
    """
    n = values.shape[1]
    lines, z, weight = null.exact.covariates[: null.k, :n], null.exact.logits[:n], null.weight[:n]
    curvature, present = null.curvatures[:n], ~np.isnan(values)
    filled = np.where(present, values, 0)
    if null.has_intercept:
        filled -= present * (filled @ curvature / (present @ curvature))[:, None]
    residuals = (filled - (filled * curvature) @ lines.T @ lines) * present
    residuals /= np.abs(residuals).max(axis=1, keepdims=True)  # Or their powers could overflow.
    squares = residuals**2
    variance = squares @ curvature
    skewness = (squares * residuals) @ (weight * variance_slopes(z)) / variance**1.5
    return skewness, variance**2 / (squares**2 @ curvature)
