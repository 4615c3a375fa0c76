"""Contenders that are processes of their own: our command, scripts that do the same jobs, and R."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import environments
from benchmarks.contenders import job
from benchmarks.contenders.job import Job
from benchmarks.data import FOLDER, Table
from benchmarks.workloads import Problem

LOGITKIT = Path(sys.executable).with_name("logitkit")
SCRIPTS = Path(__file__).parent.parent / "scripts"
PENGUINS = "sex ~ species + bill_length_mm + body_mass_g"
MIXED = "y ~ " + " + ".join(f"x{j}" for j in range(20))
R_PACKAGES = {"glm": "stats", "logistf": "logistf", "orm": "rms", "clm": "ordinal", "clmm": "ordinal"}
R_PACKAGES |= {"svyglm": "survey", "replicates": "survey", "marginaleffects": "marginaleffects", "validate": "rms"}
R_PACKAGES |= {"clogit": "survival", "breslow": "survival", "feglm": "fixest", "glmer": "lme4", "glmmTMB": "glmmTMB"}
# As after an ordinary installation, both sides have their bytecode cached.
INSTALLED = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}


@dataclass(frozen=True)
class Finished:
    output: str
    peak_bytes: int | None
    seconds: float | None = None  # where the process timed the job itself


def _run(*command: Any, **variables: str) -> Finished:
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=INSTALLED | variables
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), Path(command[0]).name)
    return Finished(output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def fit_penguins(file: Path) -> Job:
    return Job(lambda: _run(LOGITKIT, "fit", file, PENGUINS), compiles=True)


def first_fit(file: Path) -> Job:
    def run() -> Finished:
        with tempfile.TemporaryDirectory() as empty:
            return _run(LOGITKIT, "fit", file, PENGUINS, NUMBA_CACHE_DIR=empty)

    return Job(run)


def fit_mixed(file: Path) -> Job:
    return Job(
        lambda: _run(LOGITKIT, "fit", file, MIXED, "--format", "json"),
        lambda done: json.loads(done.output)["deviance"] / 2,
        compiles=True,
    )


def statsmodels(file: Path, tol: float, engine: str) -> Job:
    formula = PENGUINS if file.stem == "penguins" else MIXED
    return Job(
        lambda: _run(sys.executable, SCRIPTS / "statsmodels_fit.py", file, formula, engine, tol),
        lambda done: float(done.output.split()[-1]),
    )


def _hundred_rows(file: Path) -> Path:
    header, *lines = file.read_text().splitlines(keepends=True)
    rows = FOLDER / "hundred-penguins.csv"
    rows.write_text(header + "".join([line for line in lines if ",," not in line][:100]))
    return rows


def predict(file: Path) -> Job:
    model, rows = FOLDER / "penguins.json", _hundred_rows(file)
    _run(LOGITKIT, "fit", file, PENGUINS, "--save", model)
    return Job(lambda: _run(LOGITKIT, "predict", model, rows), compiles=True)


def pipeline(file: Path) -> Job:
    model, rows = FOLDER / "penguins.pickle", _hundred_rows(file)
    _run(sys.executable, SCRIPTS / "pipeline_save.py", model, file)
    return Job(lambda: _run(sys.executable, SCRIPTS / "pipeline_predict.py", model, rows))


def _r(frame: Any, terms: str, method: str, tol: float) -> Finished:
    """R's start-up and its reading of the data are not counted. The output is the fit's numbers."""
    import polars as pl

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        pl.from_pandas(frame).write_csv(file)
        formula = "y ~ " + terms.replace("C(", "factor(")
        done = _run(environments.rscript(R_PACKAGES[method]), SCRIPTS / "fit.R", file, formula, method, tol)
    seconds, numbers = done.output.split(maxsplit=1)
    return replace(done, output=numbers, peak_bytes=None, seconds=float(seconds))


def r_formula(table: Table, method: str, tol: float) -> Job:
    return Job(lambda: _r(table.frame, table.terms, method, tol), lambda done: float(done.output))


def logistf(problem: Problem, tol: float) -> Job:
    def objective(done: Finished) -> float:
        coef = np.array(done.output.split(), dtype=float)
        return job.firth_objective(problem, coef[0], coef[1:])

    return Job(lambda: _r(job.as_frame(problem).assign(y=problem.y), ".", "logistf", tol), objective)
