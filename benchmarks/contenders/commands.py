"""Contenders that are processes of their own: our command, scripts that do the same jobs, and R."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import environments
from benchmarks.contenders import job
from benchmarks.contenders.job import Job
from benchmarks.data import FOLDER, Table
from benchmarks.workloads import Problem, lasso_grid

LOGITKIT = Path(sys.executable).with_name("logitkit")
SCRIPTS = Path(__file__).parent.parent / "scripts"
PENGUINS = "sex ~ species + bill_length_mm + body_mass_g"
MIXED = "y ~ " + " + ".join(f"x{j}" for j in range(20))
R_PACKAGES = {"glm": "stats", "logistf": "logistf", "orm": "rms", "clm": "ordinal", "clmm": "ordinal"}
R_PACKAGES |= {"svyglm": "survey", "replicates": "survey", "marginaleffects": "marginaleffects", "validate": "rms"}
R_PACKAGES |= {"clogit": "survival", "breslow": "survival", "feglm": "fixest", "glmer": "lme4", "glmmTMB": "glmmTMB"}
R_PACKAGES |= {"bam": "mgcv", "serial_bam": "mgcv", "exchangeable": "geepack", "ar1": "geepack"}
# As after an ordinary installation, both sides have their bytecode cached.
INSTALLED = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}


@dataclass(frozen=True)
class Finished:
    output: str
    peak_bytes: int | None
    seconds: float | None = None  # where the process timed the job itself
    version: str = ""


def run_process(*command: Any, **variables: str) -> Finished:
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=INSTALLED | variables
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), Path(command[0]).name)
    return Finished(output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def fit_penguins(file: Path) -> Job:
    return Job(lambda: run_process(LOGITKIT, "fit", file, PENGUINS), compiles=True)


def first_fit(file: Path) -> Job:
    def run() -> Finished:
        with tempfile.TemporaryDirectory() as empty:
            return run_process(LOGITKIT, "fit", file, PENGUINS, NUMBA_CACHE_DIR=empty)

    return Job(run)


def fit_mixed(file: Path) -> Job:
    return Job(
        lambda: run_process(LOGITKIT, "fit", file, MIXED, "--format", "json"),
        lambda done: json.loads(done.output)["deviance"] / 2,
        compiles=True,
    )


def statsmodels(file: Path, tol: float, engine: str) -> Job:
    formula = PENGUINS if file.stem == "penguins" else MIXED
    return Job(
        lambda: run_process(sys.executable, SCRIPTS / "statsmodels_fit.py", file, formula, engine, tol),
        lambda done: float(done.output.split()[-1]),
    )


def _hundred_rows(file: Path) -> Path:
    header, *lines = file.read_text().splitlines(keepends=True)
    rows = FOLDER / "hundred-penguins.csv"
    rows.write_text(header + "".join([line for line in lines if ",," not in line][:100]))
    return rows


def predict(file: Path) -> Job:
    model, rows = FOLDER / "penguins.json", _hundred_rows(file)
    run_process(LOGITKIT, "fit", file, PENGUINS, "--save", model)
    return Job(lambda: run_process(LOGITKIT, "predict", model, rows), compiles=True)


def pipeline(file: Path) -> Job:
    model, rows = FOLDER / "penguins.pickle", _hundred_rows(file)
    run_process(sys.executable, SCRIPTS / "pipeline_save.py", model, file)
    return Job(lambda: run_process(sys.executable, SCRIPTS / "pipeline_predict.py", model, rows))


def _r_script(package: str, script: str, *arguments: Any) -> Finished:
    """R's start-up and its reading of the data are not counted. The output is the fit's numbers."""
    version, seconds, *numbers = run_process(environments.rscript(package), SCRIPTS / script, *arguments).output.split()
    return Finished(" ".join(numbers), None, float(seconds), version)


def _r(frame: Any, terms: str, method: str, tol: float) -> Finished:
    import polars as pl

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        pl.from_pandas(frame).write_csv(file)
        formula = "y ~ " + terms.replace("C(", "factor(")
        return _r_script(R_PACKAGES[method], "fit.R", file, formula, method, tol, R_PACKAGES[method])


def r_formula(table: Table, method: str, tol: float) -> Job:
    return Job(lambda: _r(table.frame, table.terms, method, tol), lambda done: np.array(done.output.split(), float))


def logistf(problem: Problem, tol: float) -> Job:
    def objective(done: Finished) -> float:
        coef = np.array(done.output.split(), dtype=float)
        return job.firth_objective(problem, coef[0], coef[1:])

    return Job(lambda: _r(job.as_frame(problem).assign(y=problem.y), ".", "logistf", tol), objective)


def glmnet(problem: Problem, tol: float, cv: bool = False, parallel: bool = False) -> Job:
    folder, alphas = job.scratch(), lasso_grid(problem.X, problem.y)
    folds = np.zeros(len(problem.y) if cv else 0)
    for number, (_, held_out) in enumerate(job.cv_folds(problem) if cv else [], start=1):
        folds[held_out] = number
    for name, values in {"X": problem.X.T, "y": problem.y, "alphas": alphas, "folds": folds}.items():
        np.asarray(values, float).tofile(folder / name)

    def objectives(_: Finished) -> list[float]:
        fits = np.fromfile(folder / "coefficients").reshape(-1, problem.X.shape[1] + 1)
        if cv:
            return job.fold_objectives(problem, fits)
        return job.path_objectives(problem, alphas, fits[:, :-1], fits[:, -1])

    return Job(lambda: _r_script("glmnet", "glmnet.R", folder, tol, parallel), objectives)
