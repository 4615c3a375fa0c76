"""The distribution that a fit's Wald tests and limits refer to. Degrees of freedom are decided here alone.

Gradients are rows over the flat parameters of the columns as given: `coef.ravel()`, and then any ancillary parameters.
Those at the end may be left off.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.fitting.record import Estimate, FitRecord
from logitkit.inference import rubin
from logitkit.inference.hypotheses import Test, f_test, wald
from logitkit.variance.small_sample import Degrees, JointDegrees


def parameter_degrees(record: FitRecord) -> Degrees:
    """For each of the flat parameters."""
    estimate = record.estimate
    size = estimate.coef.size + len(estimate.ancillary)
    df, widening = np.full(size, _common_df(estimate)), np.ones(size)
    if estimate.small_sample is not None:
        own = estimate.small_sample.by_parameter()
        df[: len(own.df)], widening[: len(own.df)] = own
    if (pooling := estimate.pooling) is not None:
        assert estimate.covariance is not None
        share = rubin.missing_share(pooling.between.diagonal(), estimate.covariance.diagonal(), pooling.count)
        df[: len(share)] = rubin.degrees(share, pooling.count, df[: len(share)])
    return Degrees(df, widening)


def degrees(record: FitRecord, gradients: np.ndarray, missing_share: np.ndarray | None = None) -> Degrees:
    """For each row of the gradients.

    An estimate that was pooled from each imputed table's own gives its `rubin.missing_share`. Otherwise that follows
    from the gradient.
    """
    estimate = record.estimate
    gradients = _in_full(estimate, gradients)
    if estimate.small_sample is None:
        complete = Degrees(np.full(len(gradients), _common_df(estimate)), np.ones(len(gradients)))
    else:
        complete = estimate.small_sample.by_row(gradients, _variances(estimate))
    if (pooling := estimate.pooling) is None:
        return complete
    if missing_share is None:
        assert estimate.covariance is not None
        between, total = (_quadratic_forms(gradients, each) for each in (pooling.between, estimate.covariance))
        missing_share = rubin.missing_share(between, total, pooling.count)
    return complete._replace(df=rubin.degrees(missing_share, pooling.count, complete.df))


def joint_test(
    record: FitRecord, gradients: np.ndarray, estimates: np.ndarray, lower: np.ndarray | None, given: int = 0
) -> Test:
    """That the estimates are all 0, beyond what the first `given` of them would explain if they were not.

    `lower` is the Cholesky factor of their covariance, or None if that is singular or unknown.
    """
    estimate, count = record.estimate, len(estimates) - given
    if lower is None or not count:
        return wald(estimates, None, given, estimate.df)
    gradients = _in_full(estimate, gradients)
    if estimate.small_sample is None:
        df, scale = JointDegrees(_common_df(estimate), 1.0)
    else:
        tested = solve_triangular(lower, gradients, lower=True)[given:]
        df, scale = estimate.small_sample.jointly(tested, _variances(estimate))
    if (pooling := estimate.pooling) is not None:
        between = gradients @ np.nan_to_num(pooling.between) @ gradients.T
        return rubin.joint_test(estimates * np.sqrt(scale), lower @ lower.T, between, pooling.count, df, given)
    chi_square = wald(estimates, lower, given)
    return chi_square if df == np.inf else f_test(scale * chi_square.statistic / count, count, df)


def _common_df(estimate: Estimate) -> float:
    """Had no value been missing."""
    return estimate.df if estimate.pooling is None else estimate.pooling.complete_df


def _in_full(estimate: Estimate, gradients: np.ndarray) -> np.ndarray:
    """Laid out as the covariance, which has no ancillary parameters if they are very many."""
    size = gradients.shape[1] if estimate.covariance is None else len(estimate.covariance)
    if gradients.shape[1] >= size:
        return gradients[:, :size]
    return np.pad(gradients, [(0, 0), (0, size - gradients.shape[1])])


def _variances(estimate: Estimate) -> np.ndarray:
    assert estimate.covariance is not None
    return np.nan_to_num(estimate.covariance.diagonal())


def _quadratic_forms(gradients: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.sum(gradients @ np.nan_to_num(matrix) * gradients, axis=1)
