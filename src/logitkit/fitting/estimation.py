"""From a problem to its estimate: solve, diagnose, and find the covariance."""

from __future__ import annotations

from dataclasses import replace
from math import log, nan

import numpy as np

from logitkit.fitting.covariance import uncertainty
from logitkit.fitting.diagnosis import Alarm, diagnose
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import POSTERIOR, Estimate, with_notes
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.columns import Columns, Penalty


def solve(problem: Problem) -> tuple[Estimate, list[Alarm]]:
    """The estimate, and the warnings that it calls for. `NotFiniteError` is left for the caller to explain."""
    with thread_pool():
        alpha = problem.options.alpha
        if alpha == "cv":
            from logitkit.fitting.tuning import tune_alpha

            alpha = tune_alpha(problem)
        columns = problem.columns(alpha)
        parameters, maximum = problem.fitter.maximise(columns, problem.stopping, problem.start)
        return estimate_at(problem, parameters, maximum, alpha, columns.penalty.is_active)


def estimate_at(
    problem: Problem, parameters: Parameters, maximum: Maximum, alpha: float, penalised: bool
) -> tuple[Estimate, list[Alarm]]:
    coef, ancillary, theta, effects = parameters
    errors = uncertainty(problem, maximum, penalised)
    diagnosis, alarms = diagnose(problem, maximum, penalised or maximum.prior is not None)
    diagnosis = with_notes(diagnosis, (*maximum.notes, *errors.notes))

    trial_sums = problem.trial_sums
    ways, saturated = (trial_sums.log_ways, trial_sums.saturated_loss) if trial_sums else (0.0, 0.0)
    log_likelihood = float(ways - maximum.loss)
    null_loss = _null_loss(problem) if maximum.null_loss is None else maximum.null_loss
    found = Estimate(
        coef=coef,
        covariance=errors.covariance,
        covariance_root=errors.root,
        covariance_kind=POSTERIOR if maximum.prior and errors.kind == "model" else errors.kind,
        why_no_inference=errors.why_not,
        alpha=float(alpha),
        log_likelihood=log_likelihood,
        deviance=max(2 * float(maximum.loss - saturated), 0.0),
        null_deviance=max(2 * (null_loss - saturated), 0.0),
        aic=nan,
        bic=nan,
        iterations=int(maximum.iterations),
        diagnosis=diagnosis,
        firth_p_value=maximum.tests.p_value if maximum.tests else None,
        firth_limits=maximum.tests.limits if maximum.tests else None,
        theta=theta,
        ancillary=tuple(ancillary.tolist()),
        df=errors.df,
        small_sample=errors.small_sample,
        flat=errors.flat,
        effects=effects,
        n_effects=int(maximum.n_effects),
        n_repeated=maximum.n_repeated,
        correlation=maximum.correlation,
    )
    if maximum.prior is not None:
        found = replace(found, shrinkage=_shrinkage(found, maximum, maximum.prior.strengths[problem.first_term :]))
    # The criteria need a true likelihood, and a count of parameters. Only a smooth's are counted when shrunk.
    penalised |= problem.options.prior is not None
    reweighted = problem.class_weighted or problem.options.weight_kind == "sampling"
    if problem.family.supports >= {"likelihood", "deviance"} and not (penalised or reweighted):
        aic, bic = (price * found.edf - 2 * log_likelihood for price in (2, log(problem.observations)))
        found = replace(found, aic=aic, bic=bic)
    return found, alarms


def _shrinkage(found: Estimate, maximum: Maximum, strengths: np.ndarray) -> np.ndarray:
    """Each coefficient's penalty times its variance. That is the posterior's own, even if the errors are a sandwich."""
    if (covariance := found.covariance) is None:
        return np.where(strengths > 0, np.full(found.coef.shape, nan), 0.0)
    if found.covariance_kind != POSTERIOR:
        assert maximum.information is not None
        covariance = maximum.information.reported(maximum.information.inverse)
    variances = covariance.diagonal()[: found.coef.size].reshape(found.coef.shape)
    return np.where(strengths > 0, strengths * variances, 0.0)


def _null_loss(problem: Problem) -> float:
    """Of the intercept, if the model has one, and any offset."""
    totals = problem.classes.totals
    total = sum(totals)
    if total in totals or (problem.has_offset and 0 in totals):  # After an earlier model the rows may lack classes.
        return nan
    if problem.has_offset:
        source = problem.source.columns(np.empty(0, np.intp))
        fitter = problem.with_options(nominal=None).plain_fitter
        return float(fitter.least_loss(Columns(source, Penalty.none(0), np.array([problem.intercept]))))
    if not problem.intercept:
        return total * log(len(totals))
    return -sum(part * log(part / total) for part in totals if part > 0)
