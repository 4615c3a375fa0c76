"""The estimate and test of each column of a block: Wald's where that holds its level, and Firth's where it does not."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from logitkit.fitting.softmax.multistart import LOOSE
from logitkit.fitting.softmax.valleys import have_one_valley
from logitkit.responses.binary import variance_slopes
from logitkit.responses.likelihood import Outcome
from logitkit.scans.covariates import Covariates
from logitkit.scans.newton import (
    CONVERGED,
    NOT_FINITE,
    UNDECIDED,
    NullFit,
    as_floats,
    fit_each,
    typical_values,
)

Method = Literal["mle", "firth"] | None

# Wald's test fails for a rare column if its statistic is this far from the likelihood ratio. Their p-values then differ
# by a factor of about 1.6.
DISAGREEMENT = 1.0
# A column is rare if its score is as skewed as a count of 100 expected events, or has tails as heavy as a count of 10.
MOST_SKEWNESS = 0.1
FEWEST_EVENTS = 10
ROUNDING = 1e-6  # A penalised likelihood ratio further below 0 shows that a higher maximum was missed.


class Estimates(NamedTuple):
    """Each array has an entry for each column."""

    status: np.ndarray  # As in `newton`.
    n: np.ndarray
    coef: np.ndarray
    variance: np.ndarray
    statistic: np.ndarray  # Chi-squared on one degree of freedom.
    by_firth: np.ndarray


def estimate(covariates: Covariates, values: np.ndarray, method: Method) -> Estimates:
    """`values` is as for `fit_each`. Without a `method`, each column gets the one that suits it."""
    if method == "firth":
        return _by_firth(covariates, values)
    found, likelihood_ratio = _by_likelihood(covariates, values)
    if method == "mle":
        return found

    failed = (found.status != CONVERGED) & (found.status != NOT_FINITE)
    doubtful = np.flatnonzero((found.status == CONVERGED) & ~(abs(found.statistic - likelihood_ratio) <= DISAGREEMENT))
    failed[doubtful] = _are_rare(covariates.null, as_floats(values[doubtful]))
    if failed.any():
        for of_all, of_failed in zip(found, _by_firth(covariates, values[failed]), strict=True):
            of_all[failed] = of_failed
    return found


def _by_likelihood(covariates: Covariates, values: np.ndarray) -> tuple[Estimates, np.ndarray]:
    """With Wald's statistics, and beside them the likelihood ratios."""
    status, n, coef, variance, loss, null_loss = fit_each(covariates.null, values)
    ratio = 2 * (null_loss - loss)
    for at in np.flatnonzero(status == UNDECIDED):
        status[at], coef[at], variance[at], ratio[at] = covariates.fit_with(as_floats(values[at]), penalised=False)
    return Estimates(status, n, coef, variance, coef**2 / variance, np.zeros(len(n), bool)), ratio


def _by_firth(covariates: Covariates, values: np.ndarray) -> Estimates:
    null, has_rivals = covariates.firth_null
    status, n, coef, variance, loss, _ = fit_each(null, values, penalised=True)
    statistic = 2 * (fit_each(null, values, penalised=True, held=True).loss - loss)

    fitted = np.flatnonzero(status == CONVERGED)
    is_highest = _are_highest(null, values[fitted], coef[fitted], variance[fitted]) & (statistic[fitted] > -ROUNDING)
    status[fitted[has_rivals | ~is_highest]] = UNDECIDED  # An ordinary fit searches for the highest maximum.
    for at in np.flatnonzero(status == UNDECIDED):
        status[at], coef[at], variance[at], statistic[at] = covariates.fit_with(as_floats(values[at]), penalised=True)
    return Estimates(status, n, coef, variance, np.maximum(statistic, 0), np.ones(len(n), bool))


def _are_highest(null: NullFit, values: np.ndarray, coef: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Whether each fit is at the only maximum of its penalised likelihood, if the covariates' own has only one."""
    n, y, z = values.shape[1], null.exact.y, null.exact.logits
    columns = as_floats(values) - (typical_values(values) * null.has_intercept)[:, None]
    sizes = np.abs(columns) * (null.weight[:n] > 0)
    loose = variance * np.fmax.reduce(sizes, axis=1) ** 2 + null.longest_row**2 >= LOOSE
    which, rows = np.nonzero((sizes > 0) & loose[:, None])
    entries, outcome = columns[which, rows], Outcome(y[rows], null.weight[rows])
    return ~loose | have_one_valley(len(values), which, entries, z[rows] + coef[which] * entries, outcome)


def _are_rare(null: NullFit, values: np.ndarray) -> np.ndarray:
    """Whether each column's score is far from normal under the null fit, once the covariates are taken out of it."""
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
    return (np.abs(skewness) > MOST_SKEWNESS) | (variance**2 / (squares**2 @ curvature) < FEWEST_EVENTS)
