"""Scans of a cohort's variants. Each is judged by its Wald statistics, with NaN where it turned to Firth's method."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.contenders.commands import LOGITKIT, run_process
from benchmarks.contenders.job import Job, scratch
from benchmarks.real.genes import COVARIATES, Cohort

FORMULA = "y ~ " + " + ".join(COVARIATES)


def _statistics(table: Any) -> Any:
    return (table["coef"] / table["std_err"]).where(table["method"] == "mle")


def ours(cohort: Cohort) -> Job:
    import logitkit as lk

    return Job(lambda: lk.scan(FORMULA, cohort.frame, columns=cohort.bed), _statistics, compiles=True)


def command(cohort: Cohort) -> Job:
    people, output = map(scratch().joinpath, ["people.csv", "scan.csv"])
    cohort.frame.to_csv(people, index=False)
    return Job(
        lambda: run_process(LOGITKIT, "scan", people, FORMULA, "--columns", cohort.bed, "--output", output),
        lambda _: _statistics(pd.read_csv(output)),
        compiles=True,
    )


def plink2(cohort: Cohort) -> Job:
    if not shutil.which("plink2"):
        raise RuntimeError("it needs Debian's package plink2")
    people, output = map(scratch().joinpath, ["people.tsv", "scan"])
    cohort.frame.to_csv(people, sep="\t", index=False)
    version = run_process("plink2", "--version").output.split()[1].removeprefix("v")
    arguments = ["--bfile", cohort.bed.with_suffix(""), "--out", output, "--threads", os.cpu_count(), "--silent"]
    arguments += ["--pheno", people, "--no-psam-pheno", "--pheno-name", "y", "--1", "--covar-name", *COVARIATES]

    def statistics(_: Any) -> Any:
        table = pd.read_csv(f"{output}.y.glm.logistic.hybrid", sep="\t")
        return np.where((table["FIRTH?"] == "N") & (table["ERRCODE"] == "."), table["Z_STAT"], np.nan)

    glm = ["--glm", "hide-covar", "omit-ref"]
    return Job(lambda: replace(run_process("plink2", *arguments, *glm), version=version), statistics)
