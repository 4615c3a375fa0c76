"""From a problem to its estimate: solve, diagnose, and find the covariance."""

from __future__ import annotations

import numpy as np

from logitkit.fitting.problem import Problem
from logitkit.fitting.record import Diagnosis, Estimate
from logitkit.objective.hessian import Hessian, evaluate_with_hessian
from logitkit.runtime.threads import team
from logitkit.solvers.penalised import minimise_penalised


def estimate(problem: Problem) -> Estimate:
    with team():
        alpha = problem.options.alpha
        if alpha == "cv":
            from logitkit.fitting.tuning import tune_alpha

            alpha = tune_alpha(problem)
        objective = problem.objective(alpha)
        start = None if problem.start is None else objective.from_original(problem.start)
        solution = minimise_penalised(objective, problem.stopping, start)
        theta, (k, width) = objective.to_original(solution.theta), objective.shape
        first = int(not problem.intercept)
        contrast = (
            np.eye(1)
            if k == 1
            else np.delete(np.eye(k) - np.eye(k)[problem.classes.baseline], problem.classes.baseline, 0)
        )
        covariance, loss = None, solution.last.loss
        if not alpha:
            point = evaluate_with_hessian(objective, solution.theta)
            report = np.kron(contrast, objective.to_original(np.eye(width)).T[first:])
            covariance, loss = report @ Hessian(objective, point.extra).inverse() @ report.T, point.loss
        totals, coef = np.array(problem.classes.totals), (contrast @ theta)[:, first:]
        return Estimate(
            coef,
            covariance,
            None if alpha else "model",
            "A penalised fit has no p-values." if alpha else None,
            alpha,
            -loss,
            2 * loss,
            -2 * totals @ np.log(totals / totals.sum()),
            2 * loss + 2 * coef.size,
            2 * loss + np.log(totals.sum()) * coef.size,
            solution.iterations,
            Diagnosis(solution.converged),
            theta=theta,
        )
