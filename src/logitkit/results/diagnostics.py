"""Checks of a fit's assumptions: influential rows, collinear terms and proportional odds."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtrtri

from logitkit.fitting.ordinal.brant import brant
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.fitting.softmax.fitter import SoftmaxFitter
from logitkit.fitting.softmax.influence import Influence, row_influence
from logitkit.inference.estimates import triangular
from logitkit.results.degrees import aliased, at_bound, divergence, has_likelihood, positions, require_covariance
from logitkit.results.rows import fitted, in_memory
from logitkit.results.variances import Variances
from logitkit.runtime.errors import InputError, SeparationWarning, warn
from logitkit.runtime.threads import thread_pool
from logitkit.runtime.wording import listed
from logitkit.solvers.solution import MOST_UNKNOWNS

MOST_FOR_BRANT = 50  # The work grows as their square, and the outer thresholds have too few rows to be fitted alone.


def influence(record: FitRecord, training: Training) -> pd.DataFrame:
    """Indexed as the rows were in a pandas frame, and otherwise by their position in the data."""
    in_memory(training, "influence")
    with thread_pool():
        fit = fitted(record, training, "influence")
        rank, separated = int(np.count_nonzero(~aliased(record) & ~at_bound(record))), (divergence(record) != "").any()
        fitter = training.problem.fitter
        assert isinstance(fitter, SoftmaxFitter)  # No other family supports it.
        theta = fitter.theta(fit.columns, record.estimate.parameters)
        found = row_influence(fitter.objective(fit.columns), theta, rank, separated)
    unit = training.problem.mean_weight  # The scale of sampling weights is arbitrary.
    found = Influence(*(values / unit**power for values, power in zip(found, (0, 1, 0.5, 0.5), strict=True)))
    used = np.flatnonzero(training.rows_used)  # type: ignore[arg-type]
    return pd.DataFrame(found._asdict(), used if training.index is None else training.index[used])


def variance_inflation(record: FitRecord, training: Training | None) -> pd.Series:
    """Fox and Monette's (1992). NaN for an aliased or separated term, and the others are measured without those."""
    with thread_pool():
        if not has_likelihood(record):  # Collinearity is in the columns, and a sandwich would mix in the residuals.
            record = fitted(record, training, "vif under robust errors").with_model_errors()
        logs = _log_inflation(record)
    with np.errstate(over="ignore"):
        return pd.Series(np.exp(logs), [term.name for term in record.design.terms], name="vif")


def _log_inflation(record: FitRecord) -> np.ndarray:
    variances, terms = Variances(record), record.design.terms
    kept = positions(record, *terms)
    spoiled = ~np.isfinite(require_covariance(record).diagonal())
    kept = kept[~spoiled[kept]]
    logs = np.full(len(terms), np.nan)
    chosen = variances.for_centred(1.0 * (kept[:, None] == np.arange(variances.size)))
    if len(kept) and (lower := variances.cholesky(chosen)) is not None:
        precision_root = dtrtri(lower, lower=True)[0].T
        for slot, term in enumerate(terms):
            own = positions(record, term)
            if len(own) and not spoiled[own].any():
                rows, dependent = np.searchsorted(kept, own), variances.in_root[own].any()
                # det(V₁₁)·det(V₂₂)/det(V), as det(V₂₂)/det(V) is the determinant of the inverse's block.
                logs[slot] = sum(_log_determinant(root[rows], dependent) for root in (lower, precision_root))
    variances.warn_of_lost_digits()
    return logs


def _log_determinant(root: np.ndarray, dependent: bool) -> float:
    """Of root·rootᵀ. Forming that product is quicker, but loses the digits of rows that are nearly dependent."""
    if dependent:
        return 2 * np.log(np.abs(triangular(root).diagonal())).sum()
    return np.linalg.slogdet(root @ root.T)[1]


def proportional_odds(record: FitRecord, training: Training | None) -> pd.DataFrame:
    """Brant's test of whether an ordinal model's odds ratios hold at every threshold."""
    names, terms = record.response.ancillary, record.design.terms
    if len(names) < 2:
        raise InputError("With two classes there is one threshold, so there is nothing for proportional_odds to test.")
    if len(names) >= MOST_FOR_BRANT or len(names) * (1 + len(record.terms)) > MOST_UNKNOWNS:
        raise InputError(
            f"proportional_odds fits each threshold apart, for at most {MOST_FOR_BRANT} classes and {MOST_UNKNOWNS:,} "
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
