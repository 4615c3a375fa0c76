"""A timed call, and the judges of its answer that all contenders share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.workloads import Problem

CV_ALPHAS = np.geomspace(1e4, 1e-4, 10)  # scikit-learn's default grid
CV_FOLDS = 5


@dataclass(frozen=True)
class Job:
    """`run` is timed. `objective` maps what it returns to the value reached, one for each fit made."""

    run: Callable[[], Any]
    objective: Callable[[Any], Any] | None = None
    compiles: bool = False  # so its first call is not timed


def fit_job(model: Any, problem: Problem, X: Any = None, compiles: bool = False) -> Job:
    """Fit an estimator to the problem, or to another form `X` of its matrix."""
    X = problem.X if X is None else X
    return Job(lambda: model.fit(X, problem.y), lambda m: problem.objective(m.coef_, m.intercept_), compiles)


def as_frame(problem: Problem) -> Any:
    import pandas as pd

    return pd.DataFrame(problem.X).add_prefix("x")


def as_dicts(frame: Any) -> list[dict[str, Any]]:
    return frame.drop(columns="y").to_dict("records")


def log_loss(y: Any, probability: Any) -> float:
    return float(-np.log(np.where(y == 1, probability, 1 - probability)).sum())


def path_objectives(problem: Problem, alphas: Any, coefs: Any, intercepts: Any) -> list[float]:
    points = zip(alphas, coefs, intercepts, strict=True)
    return [replace(problem, alpha=alpha).objective(coef, intercept) for alpha, coef, intercept in points]


def cv_job(model: Any, problem: Problem, compiles: bool = False) -> Job:
    """Cross-validate and refit. Every fold's fit at every alpha is judged."""
    from sklearn.model_selection import StratifiedKFold

    def objectives(fitted: Any) -> list[float]:
        alphas = fitted.alphas_ if hasattr(fitted, "alphas_") else 1 / fitted.Cs_
        order = np.argsort(-alphas)
        paths = np.reshape(fitted.coefs_paths_, (CV_FOLDS, len(alphas), -1))[:, order]
        values = []
        for (rows, _), path in zip(model.cv.split(problem.X, problem.y), paths, strict=True):
            fold = replace(problem, X=problem.X[rows], y=problem.y[rows])
            values += path_objectives(fold, alphas[order], path[:, :-1], path[:, -1])
        return values

    model.set_params(cv=StratifiedKFold(CV_FOLDS))
    return Job(lambda: model.fit(problem.X, problem.y), objectives, compiles)


def information(X: np.ndarray, intercept: float, coef: np.ndarray) -> np.ndarray:
    """The Hessian of the log loss, intercept first."""
    root = 0.5 / np.cosh((X @ coef + intercept) / 2)
    weighted = X * root[:, None]
    edge = root @ weighted
    return np.block([[root @ root, edge], [edge[:, None], weighted.T @ weighted]])


def firth_objective(problem: Problem, intercept: float, coef: np.ndarray) -> float:
    """Log loss less half the log determinant of the information (Firth, 1993)."""
    penalty = np.linalg.slogdet(information(problem.X, intercept, coef))[1] / 2
    return problem.objective(coef, np.array([intercept])) - penalty
