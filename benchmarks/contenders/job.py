"""A timed call, and the judges of its answer that all contenders share."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Problem, lasso_grid

CV_FOLDS = 5


@dataclass(frozen=True)
class Job:
    """`run` is timed. `objective` maps what it returns to the figures that are judged, as one for each fit made."""

    run: Callable[[], Any]
    objective: Callable[[Any], Any] | None = None
    compiles: bool = False  # so its first call is not timed


def scratch() -> Path:
    """A new folder that lasts as long as the process."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def converged(model: Any) -> Any:
    """A fit of ours that has no certificate fails its row."""
    diagnosis = getattr(model, "diagnosis_", None) or model.diagnosis
    if not diagnosis.converged:
        raise RuntimeError("logitkit did not converge")
    return model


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


def cv_alphas(problem: Problem) -> np.ndarray:
    """glmnet's default grid for a lasso, and scikit-learn's for a ridge."""
    return lasso_grid(problem.X, problem.y) if problem.l1_ratio else np.geomspace(1e4, 1e-4, 10)


def cv_folds(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn.model_selection import StratifiedKFold

    return list(StratifiedKFold(CV_FOLDS).split(problem.X, problem.y))


def fold_objectives(problem: Problem, paths: np.ndarray) -> list[float]:
    """Of every fold's fit at every alpha. Each fit is its coefficients, then its intercept."""
    alphas, values = cv_alphas(problem), []
    for (rows, _), path in zip(cv_folds(problem), paths.reshape(CV_FOLDS, len(alphas), -1), strict=True):
        fold = replace(problem, X=problem.X[rows], y=problem.y[rows])
        values += path_objectives(fold, alphas, path[:, :-1], path[:, -1])
    return values


def cv_job(model: Any, problem: Problem, compiles: bool = False) -> Job:
    """Cross-validate and refit."""
    model.set_params(cv=cv_folds(problem))
    return Job(
        lambda: model.fit(problem.X, problem.y), lambda _: fold_objectives(problem, model.coefs_paths_), compiles
    )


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
