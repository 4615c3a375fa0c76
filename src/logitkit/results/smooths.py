"""How much a prior or a smooth's penalty has left of each term, and the test of a smooth."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, fdtrc

from logitkit.fitting.record import FitRecord
from logitkit.formula.smooths import curves_of
from logitkit.inference.estimates import Test
from logitkit.results.degrees import aliased, degrees, joint_degrees, require_covariance
from logitkit.results.estimands import Estimands
from logitkit.runtime.errors import InputAttributeError

SMOOTH_WALD = "smooth Wald"


def effective_df(record: FitRecord) -> pd.Series:
    """By term, over all logits."""
    if record.estimate.shrinkage is None:
        raise InputAttributeError("edf needs a smooth such as s(x), or a prior. Each coefficient here counts as 1.")
    require_covariance(record)
    by_column, terms = _by_column(record), record.design.terms
    return pd.Series([by_column[term.columns].sum() for term in terms], [term.name for term in terms], float, "edf")


def curve_tests(record: FitRecord) -> list[tuple[str, float, float]]:
    """Each curve's name, effective degrees of freedom and p-value."""
    curves, by_column = curves_of(record.design.terms), _by_column(record)
    if record.estimate.covariance is None:
        return [(curve.name, math.nan, math.nan) for curve in curves]
    estimands = Estimands(record)
    return [
        (name, float(by_column[columns].sum()), flatness_test(estimands.as_listed(term), columns).p_value)
        for name, term, columns in curves
    ]


def _by_column(record: FitRecord) -> np.ndarray:
    lost = 0.0 if record.estimate.shrinkage is None else record.estimate.shrinkage
    return np.sum(~aliased(record) - lost, axis=0)[int(record.design.intercept) :]


def flatness_test(estimands: Estimands, columns: slice | np.ndarray, given: np.ndarray | None = None) -> Test:
    """That the curves of these design columns are flat, in a model without the coefficients at the `given` places."""
    record = estimands.record
    picking = np.eye(record.estimate.coef.size)
    tested = picking[int(record.design.intercept) :][columns]
    return smooth_test(estimands, tested, None if given is None else picking[given])


def smooth_test(estimands: Estimands, weights: np.ndarray, given: np.ndarray | None = None) -> Test:
    """That these combinations of a smooth's coefficients are all 0, if those `given` are. It is after Wood (2013).

    Wald's statistic would spend most of its degrees of freedom on bends that the penalty has all but removed. So the
    combinations are made independent and ranked by the share of their precision that comes from the rows, and only
    the first count: as many as the smooth has degrees of freedom, with a fraction of the next.
    """
    record, variances = estimands.record, estimands.variances
    estimate, weights = record.estimate, weights[estimands.estimable(weights)]
    both = weights if given is None else np.vstack([given[estimands.estimable(given)], weights])
    if not len(weights) or (lower := variances.cholesky(variances.for_centred(both))) is None:
        return Test(math.nan, len(weights), math.nan, SMOOTH_WALD)
    whitened = solve_triangular(lower, both, lower=True)[-len(weights) :]
    penalised = np.flatnonzero(strengths := estimate.strengths)
    across = np.nan_to_num(require_covariance(record)[: weights.shape[1], penalised])
    pulls = whitened @ across * np.sqrt(strengths[penalised])
    from_penalty, axes = np.linalg.eigh(pulls @ pulls.T)
    tested, df = axes.T @ whitened, max(float(np.sum(1 - from_penalty.clip(0, 1) ** 2)), 1.0)
    statistic = float(np.clip(df - np.arange(len(tested)), 0, 1) @ (tested @ estimate.coef.ravel()) ** 2)
    leading = tested[: round(df)]
    spare, scale = joint_degrees(record, leading)
    if estimate.pooling is not None:
        spare = min(spare, degrees(record, leading).df.min())
    p_value = chdtrc(df, statistic) if spare == math.inf else fdtrc(df, spare, scale * statistic / df)
    return Test(statistic, df, float(p_value), SMOOTH_WALD)
