"""logitkit at its defaults."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import logitkit as lk
from benchmarks.contenders import job
from benchmarks.contenders.job import Job
from benchmarks.data import Coded, Table
from benchmarks.workloads import Problem, lasso_grid
from logitkit.data.reading import open_table

LAYOUTS = {
    "as given": lambda problem: problem.frame if isinstance(problem, Coded) else problem.X,
    "float32": lambda problem: problem.X.astype(np.float32),
    "columns": lambda problem: np.asfortranarray(problem.X),
    "pandas": job.as_frame,
}


def fit(problem: Problem, layout: str = "as given") -> Job:
    model = lk.LogisticRegression(alpha=problem.alpha, l1_ratio=problem.l1_ratio, bounds=problem.bounds)
    fitting = job.fit_job(model, problem, LAYOUTS[layout](problem), compiles=True)
    return replace(fitting, objective=lambda fitted: fitting.objective(job.converged(fitted)))


def path(problem: Problem) -> Job:
    alphas = lasso_grid(problem.X, problem.y)
    return Job(
        lambda: lk.path(problem.X, problem.y, alphas=alphas),
        lambda fits: job.path_objectives(problem, alphas, fits.coefs, fits.intercepts),
        compiles=True,
    )


def cv(problem: Problem) -> Job:
    model = lk.LogisticRegressionCV(alphas=job.cv_alphas(problem), l1_ratios=[problem.l1_ratio])
    return job.cv_job(model, problem, compiles=True)


def descent(problem: Problem) -> Job:
    model = lk.GradientDescentClassifier(0.001, 10_000, coef_init=np.ones(2), intercept_init=4.0)
    return job.fit_job(model, problem, compiles=True)


def sgd(problem: Problem, rate: float) -> Job:
    model = lk.GradientDescentClassifier(rate, 1, batch_size=1, random_state=0)
    return Job(lambda: model.fit(problem.X, problem.y), compiles=True)


def one_row(problem: Problem) -> Job:
    model, row = fit(problem).run(), problem.X[:1]
    return Job(lambda: model.predict_proba(row), compiles=True)


def one_dict(table: Table) -> Job:
    model, row = lk.fit(f"y ~ {table.terms}", table.frame, alpha=1), job.as_dicts(table.frame[:1])[0]
    return Job(lambda: model.predict_proba(row), compiles=True)


def save(problem: Problem) -> Job:
    fitted, file = fit(problem).run(), job.scratch() / "model.json"
    return Job(lambda: fitted.model_.save(file))


def load(problem: Problem) -> Job:
    file = job.scratch() / "model.json"
    fit(problem).run().model_.save(file)
    return Job(lambda: lk.load(file).predict_proba(problem.X[:1]))


def _with_errors(formula: str, frame: Any) -> Job:
    def run() -> Any:
        model = lk.fit(formula, frame)
        return model, model.std_err, model.diagnosis

    return Job(run, lambda done: job.log_loss(frame["y"], done[0].predict_proba(frame)[1]), compiles=True)


def formula(table: Table) -> Job:
    return _with_errors(f"y ~ {table.terms}", table.frame)


def ordinal(table: Table) -> Job:
    def run() -> Any:
        model = lk.fit(f"y ~ {table.terms}", table.frame, family="ordinal")
        return model, model.std_err, model.diagnosis

    def loss(done: Any) -> float:
        pieces = (rows for _, rows in table.frame.groupby(np.arange(len(table.frame)) // 10_000))
        own = (done[0].predict_proba(rows).to_numpy()[np.arange(len(rows)), rows["y"]] for rows in pieces)
        return -sum(np.log(probabilities).sum() for probabilities in own)

    return Job(run, loss, compiles=True)


def halves(table: Table) -> Job:
    """The binary fit of an ordinal table, split at its median."""
    frame = table.frame.assign(y=(table.frame["y"] >= table.frame["y"].median()) * 1)
    return Job(_with_errors(f"y ~ {table.terms}", frame).run, compiles=True)


def margins(table: Table) -> Job:
    return Job(lk.fit(f"y ~ {table.terms}", table.frame).marginal_effects)


def read_csv(file: Path) -> Job:
    def run() -> Any:
        source = open_table(file)
        return source.read(source.names)

    return Job(run)


def polars_csv(file: Path) -> Job:
    """The floor under `read_csv`, in the same version of polars."""
    return Job(lambda: pl.read_csv(file))


def errors(problem: Problem) -> Job:
    return _with_errors("y ~ .", job.as_frame(problem).assign(y=problem.y))


def firth(problem: Problem) -> Job:
    frame = job.as_frame(problem).assign(y=problem.y)

    def run() -> Any:
        model = lk.fit("y ~ .", frame, method="firth")
        model.conf_int(method="profile")
        return model.coef.to_numpy()

    return Job(run, lambda coef: job.firth_objective(problem, coef[0], coef[1:]), compiles=True)
