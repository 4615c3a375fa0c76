"""Which inference a fit allows, and the distribution that its Wald tests and limits refer to.

Gradients are rows over the flat parameters of the columns as given: `coef.ravel()`, and then any ancillary parameters.
Those at the end may be left off.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.fitting.record import POSTERIOR, Estimate, FitRecord
from logitkit.formula.terms import Term
from logitkit.inference import rubin
from logitkit.inference.estimates import Test, f_test, wald
from logitkit.inference.variance.small_sample import Degrees, JointDegrees
from logitkit.runtime.errors import InputError, warn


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
        df, scale = joint_degrees(record, solve_triangular(lower, gradients, lower=True)[given:])
    if (pooling := estimate.pooling) is not None:
        between = gradients @ np.nan_to_num(pooling.between) @ gradients.T
        return rubin.joint_test(estimates * np.sqrt(scale), lower @ lower.T, between, pooling.count, df, given)
    chi_square = wald(estimates, lower, given)
    return chi_square if df == np.inf else f_test(scale * chi_square.statistic / count, count, df)


def joint_degrees(record: FitRecord, whitened: np.ndarray) -> JointDegrees:
    """Had no value been missing, for combinations whose estimates are independent, with a variance of 1."""
    estimate = record.estimate
    if estimate.small_sample is None:
        return JointDegrees(_common_df(estimate), 1.0)
    found = estimate.small_sample.jointly(_in_full(estimate, whitened), _variances(estimate))
    if found.df == 0 and len(whitened) > 1:  # For one coefficient, the fit's own notes say so.
        warn(
            f"A joint test of {len(whitened):,} coefficients has no p-value, because too few clusters inform it. "
            "Test fewer at once with contrast, or merge levels."
        )
    return found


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


# The coefficients that can take part.


def has_likelihood(record: FitRecord) -> bool:
    """Whether likelihood ratios are valid: a sandwich says that the likelihood is not believed.

    At a bound they do not follow chi-squared.
    """
    require_covariance(record)
    return record.estimate.covariance_kind == "model" and not record.estimate.diagnosis.at_bound


def is_posterior(record: FitRecord) -> bool:
    """Whether it has a prior or a smooth."""
    return record.options.prior is not None or record.estimate.shrinkage is not None


def has_posterior_intervals(record: FitRecord) -> bool:
    """A smooth's may be a sandwich's instead, or pooled."""
    of_smooths = is_posterior(record) and record.estimate.covariance_kind in (None, POSTERIOR)
    return record.options.prior is not None or of_smooths


def refuse_posterior(record: FitRecord, what: str, advice: str) -> None:
    """For a question that rests on the likelihood's own maximum."""
    if is_posterior(record):
        raise InputError(f"{what} is not available for a model with a prior or a smooth. {advice}")


def is_firth(record: FitRecord) -> bool:
    return record.options.method == "firth"


def is_separated(record: FitRecord) -> bool:
    return bool(record.estimate.diagnosis.separated) and not is_firth(record)


def aliased(record: FitRecord) -> np.ndarray:
    """A mask shaped as the coefficients."""
    return _named(record, set(record.estimate.diagnosis.aliased))


def at_bound(record: FitRecord) -> np.ndarray:
    return _named(record, set(record.estimate.diagnosis.at_bound))


def _named(record: FitRecord, names: set[str]) -> np.ndarray:
    return np.broadcast_to(np.array([term in names for term in record.terms], bool), record.estimate.coef.shape)


def divergence(record: FitRecord) -> np.ndarray:
    """Shaped as the coefficients: "+", "-" or "±" for one that is infinite, and "" for the rest."""
    signs = np.full(record.estimate.coef.shape, "")
    if is_firth(record):
        return signs
    for j, term in enumerate(record.terms):
        found = record.estimate.diagnosis.separated.get(term, "")
        signs[:, j] = [found.get(k, "") for k in record.response.logits] if isinstance(found, Mapping) else found
    return signs


def positions(record: FitRecord, *terms: Term, with_aliased: bool = False) -> np.ndarray:
    """Of these terms' coefficients in `coef.ravel()`, over all classes, unless aliased, repeated or at a bound."""
    chosen = np.zeros(record.estimate.coef.shape, bool)
    for term in terms:
        chosen[:, int(record.design.intercept) :][:, term.columns] = True
    return np.flatnonzero(chosen & record.distinct & (with_aliased | ~aliased(record)) & ~at_bound(record))


def require_covariance(record: FitRecord) -> np.ndarray:
    """`Estimate.covariance`, or the reason that there is none."""
    if record.estimate.covariance is None:
        raise InputError(record.estimate.why_no_inference)
    return record.estimate.covariance
