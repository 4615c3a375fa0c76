"""Checks of a fit on its own rows: goodness of fit, influence, collinearity and proportional odds."""

from __future__ import annotations

from math import expm1, nan

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtrtri
from scipy.special import chdtrc

from logitkit.data.table import Table
from logitkit.deploy import scoring
from logitkit.fitting.ordinal.brant import brant
from logitkit.fitting.problem import Training
from logitkit.fitting.record import POSTERIOR, FitRecord
from logitkit.fitting.softmax.fitter import SoftmaxFitter
from logitkit.fitting.softmax.influence import Influence, row_influence
from logitkit.formula.summaries import Quantiles
from logitkit.inference.estimates import triangular
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import MANY_CLASSES
from logitkit.results.degrees import (
    aliased,
    at_bound,
    divergence,
    has_likelihood,
    positions,
    refuse_posterior,
    require_covariance,
)
from logitkit.results.evaluation.scores import GROUPS
from logitkit.results.evaluation.tally import Judge
from logitkit.results.training_rows import fitted, in_memory, unchanged_rows
from logitkit.results.variances import Variances
from logitkit.runtime.errors import InputError, SeparationWarning, listed, warn
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.solution import MOST_UNKNOWNS

MOST_FOR_BRANT = 50  # The work grows as their square, and the outer thresholds have too few rows to be fitted alone.
_PLAIN_FIT = "Ask it of a fit without a prior, and with ns() in place of s()."


def influence(record: FitRecord, training: Training) -> pd.DataFrame:
    """Indexed as the rows were in a pandas frame, and otherwise by their position in the data."""
    refuse_posterior(record, "influence", _PLAIN_FIT)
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
        # Collinearity is in the columns, and a sandwich would mix in the residuals.
        if not (has_likelihood(record) or record.estimate.covariance_kind == POSTERIOR):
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
    refuse_posterior(record, "proportional_odds", _PLAIN_FIT)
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


# How well a model fits its own rows: pseudo-R², Hosmer and Lemeshow's test, and the dispersion of counts.


def goodness_of_fit(record: FitRecord, training: Training) -> pd.Series:
    (table, outcome), found = unchanged_rows(record, training, "goodness_of_fit"), _pseudo_r2(record, training)
    if "hosmer_lemeshow" in record.family.supports and len(record.classes.labels) <= MANY_CLASSES:
        found |= _hosmer_lemeshow(record, table, outcome)
    if record.options.trials is not None:
        found |= _dispersion(record, training, table, outcome)
    return pd.Series(found, name="goodness_of_fit")


def _pseudo_r2(record: FitRecord, training: Training) -> dict[str, float]:
    """Of the single trials, so that they do not depend on how those are put into rows."""
    estimate, problem = record.estimate, training.problem
    null = estimate.null_deviance + 2 * (problem.trial_sums.saturated_loss if problem.trial_sums else 0)
    n = problem.observations * problem.mean_weight if record.options.group else sum(record.classes.totals)
    cox_snell = -expm1((estimate.deviance - estimate.null_deviance) / n)
    gain = (estimate.null_deviance - estimate.deviance) / null
    return {"mcfadden": gain, "cox_snell": cox_snell, "nagelkerke": cox_snell / -expm1(-null / n)}


def _hosmer_lemeshow(record: FitRecord, table: Table, outcome: Outcome) -> dict[str, float]:
    """Cut at the deciles, as R's ResourceSelection does. More classes follow Fagerland and Hosmer (2008, 2013)."""
    names, options = ("hosmer_lemeshow", "hosmer_lemeshow_df", "hosmer_lemeshow_p_value"), record.options
    if options.cluster is not None or options.weight_kind == "sampling":
        warn("Hosmer and Lemeshow's test is NaN, because it does not hold with clusters or sampling weights.")
        return dict.fromkeys(names, nan)
    weights, k, ordered = outcome.weights(), len(record.classes.labels), bool(record.response.ancillary)
    table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
    p, observed = scoring.probabilities(record, table), Judge.of(record, table.columns, 0.5, "error").outcomes(table)
    risk = p @ np.arange(k) if ordered else np.delete(p, record.classes.baseline, axis=1).sum(axis=1)
    cuts = np.unique(Quantiles.of(risk, weights, np.linspace(0, 1, GROUPS + 1)).values)
    group = np.unique(np.searchsorted(cuts[1:-1], risk), return_inverse=True)[1]
    seen, expected = (
        np.array([np.bincount(group, weights * row) for row in each]) for each in (observed / observed.sum(axis=0), p.T)
    )
    if (count := seen.shape[1]) < 3:
        warn("Hosmer and Lemeshow's test is NaN, because the probabilities fall into fewer than three groups.")
        return dict.fromkeys(names, nan)
    statistic = np.divide((seen - expected) ** 2, expected, out=np.zeros(seen.shape), where=expected > 0).sum()
    df = (count - 2) * (k - 1) + ordered * (k - 2)
    return dict(zip(names, (statistic, df, chdtrc(df, statistic)), strict=True))


def _dispersion(record: FitRecord, training: Training, table: Table, outcome: Outcome) -> dict[str, float]:
    """Pearson's statistic over its degrees of freedom. Well above 1, the model's own errors are too small."""
    p = scoring.probabilities(record, table, "reference")[:, 1]
    weights = outcome.weights() / training.problem.mean_weight
    variance = p * (1 - p)
    pearson = np.divide(weights * (outcome.y - p) ** 2, variance, out=np.zeros(len(p)), where=variance > 0).sum()
    df = training.problem.observations - record.estimate.edf
    dispersion, p_value = (pearson / df, chdtrc(df, pearson)) if df > 0 else (nan, nan)
    return {"dispersion": dispersion, "dispersion_df": df, "dispersion_p_value": p_value}
