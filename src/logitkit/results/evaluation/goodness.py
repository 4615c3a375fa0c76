"""How well a model fits its own rows: pseudo-R², Hosmer and Lemeshow's test, and the dispersion of counts."""

from __future__ import annotations

from math import expm1, nan

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from logitkit.data.table import Table
from logitkit.deploy import scoring
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.summaries import Quantiles
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import MANY_CLASSES
from logitkit.results.evaluation.calibration import GROUPS
from logitkit.results.evaluation.tally import Judge
from logitkit.results.rows import unchanged_rows
from logitkit.runtime.errors import warn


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
    null = estimate.null_deviance + 2 * (problem.grouping.saturated_loss if problem.grouping else 0)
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
    p, weights = (
        scoring.probabilities(record, table, "reference")[:, 1],
        outcome.weights() / training.problem.mean_weight,
    )
    variance = p * (1 - p)
    pearson = np.divide(weights * (outcome.y - p) ** 2, variance, out=np.zeros(len(p)), where=variance > 0).sum()
    df = training.problem.observations - record.estimate.n_parameters
    dispersion, p_value = (pearson / df, chdtrc(df, pearson)) if df > 0 else (nan, nan)
    return {"dispersion": dispersion, "dispersion_df": df, "dispersion_p_value": p_value}
