"""From a problem to its estimate: solve, diagnose, and find the covariance."""

from __future__ import annotations

from dataclasses import replace
from math import log, nan

import numpy as np

from logitkit.errors import InputError, warn
from logitkit.fitting.diagnosing import Alarm, diagnose
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import Estimate, with_notes
from logitkit.fitting.uncertainty import uncertainty
from logitkit.inference.information import Information
from logitkit.inference.maximum import Maximum, is_too_wide, maximise
from logitkit.inference.penalised import maximise_penalised
from logitkit.inference.rank import without_aliases
from logitkit.objective.objective import Objective, Penalty
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.choice import minimise
from logitkit.solvers.solution import Stopping

LAST_DIGITS = Stopping(tol=1e-8)


def estimate(problem: Problem) -> Estimate:
    """It warns of whatever cannot be trusted, and lets `NotFiniteError` through to the door."""
    found, alarms = solve(problem)
    for message, category in alarms:
        warn(message, category)
    return found


def solve(problem: Problem) -> tuple[Estimate, list[Alarm]]:
    """The estimate, and the warnings that it calls for."""
    with thread_pool():
        alpha = problem.options.alpha
        if alpha == "cv":
            from logitkit.fitting.tuning import tune_alpha

            alpha = tune_alpha(problem)
        objective = problem.objective(alpha)
        start = None if problem.start is None else objective.from_original(problem.start)
        if problem.options.method == "firth":
            return _firth(problem, objective)
        penalised = bool(objective.penalty.l1.any() or objective.penalty.l2.any())
        find = maximise_penalised if penalised else maximise
        maximum = find(objective, problem.stopping, start, problem.classes.baseline)
        return _report(problem, objective, maximum, alpha, penalised)


def _firth(problem: Problem, objective: Objective) -> tuple[Estimate, list[Alarm]]:
    from logitkit.inference.firth import firth

    if is_too_wide(objective):
        raise InputError(
            f"Firth's method cannot fit {objective.shape[1]:,} coefficients. Use a penalty, such as alpha=1."
        )
    objective, aliases = without_aliases(objective)
    fit = firth(objective, problem.stopping)
    information = Information(objective, fit.hessian, 0) if fit.converged else None
    maximum = Maximum(fit.theta, fit.loss, fit.converged, nan, fit.iterations, aliases, None, information)
    found, alarms = _report(problem, objective, maximum, 0.0, penalised=False)
    if found.covariance is not None:
        first = int(not problem.intercept)
        found = replace(found, firth_p_value=fit.p_value[:, first:], firth_limits=fit.limits[..., first:])
    return found, alarms


def _report(
    problem: Problem, objective: Objective, maximum: Maximum, alpha: float, penalised: bool
) -> tuple[Estimate, list[Alarm]]:
    theta, baseline = objective.to_original(maximum.theta), problem.classes.baseline
    coef = theta
    if len(theta) > 1:
        # Only a lasso's coefficients need not sum to zero, and undoing the centre adds theirs to the intercepts.
        theta -= theta.mean(axis=0) * (objective.penalty.l1 == 0)
        coef = np.delete(theta, baseline, axis=0) - theta[baseline]
    coef = coef[:, int(not problem.intercept) :]
    errors = uncertainty(problem, maximum, penalised)
    diagnosis, alarms = diagnose(problem, maximum, penalised)
    diagnosis = with_notes(diagnosis, errors.notes)

    grouping = problem.grouping
    ways, saturated = (grouping.log_ways, grouping.saturated_loss) if grouping else (0.0, 0.0)
    log_likelihood = float(ways - maximum.loss)
    # The criteria need a true likelihood, and a count of parameters that no penalty has shrunk.
    weighted = problem.class_weighted or problem.options.weight_kind == "sampling"
    count = nan if penalised or weighted else coef.size - len(coef) * len(maximum.aliases.columns)
    found = Estimate(
        coef=coef,
        covariance=errors.covariance,
        covariance_root=errors.root,
        covariance_kind=errors.kind,
        why_no_inference=errors.why_not,
        alpha=float(alpha),
        log_likelihood=log_likelihood,
        deviance=max(2 * float(maximum.loss - saturated), 0.0),
        null_deviance=max(2 * (_null_loss(problem) - saturated), 0.0),
        aic=2 * count - 2 * log_likelihood,
        bic=log(problem.observations) * count - 2 * log_likelihood,
        iterations=int(maximum.iterations),
        diagnosis=diagnosis,
        theta=theta,
    )
    return found, alarms


def _null_loss(problem: Problem) -> float:
    """Of the intercept, if the model has one, and any offset."""
    totals = problem.classes.totals
    total = sum(totals)
    if problem.has_offset:
        source = problem.source.columns(np.empty(0, np.intp))
        objective = Objective(source, problem.likelihood, Penalty.none(0), np.array([problem.intercept]))
        if problem.intercept:
            return float(minimise(objective, LAST_DIGITS).point.loss)
        return float(objective.evaluate(np.zeros((1, 1))).loss)
    if not problem.intercept:
        return total * log(len(totals))
    return -sum(part * log(part / total) for part in totals if part > 0)
