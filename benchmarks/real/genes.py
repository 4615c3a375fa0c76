"""Problems with a column for each gene or variant: lasso paths, and scans."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import environments
from benchmarks.data import FOLDER
from benchmarks.real.sources import from_debian, from_tar
from benchmarks.workloads import Problem, standardised_lasso

COVARIATES = [f"c{j}" for j in range(10)]
# The object's slots are read as attributes, so that Biobase is not needed.
READ_LEUKAEMIA = """
load(commandArgs(TRUE)[1])
fusion <- attr(attr(ALL, "phenoData"), "data")$mol.biol == "BCR/ABL"
writeBin(c(rbind(fusion, attr(ALL, "assayData")$exprs)), commandArgs(TRUE)[2])
"""


@dataclass(frozen=True)
class Cohort:
    """PLINK's file of genotypes, and a frame of each person's FID, IID, outcome y and covariates."""

    bed: Path
    frame: Any


def leukaemia(n: int = 128) -> Problem:
    """Does an acute lymphoblastic leukaemia carry BCR/ABL? 12,625 probes (Chiaretti and others 2004)."""
    source, file = from_debian("r-bioc-all", "usr/lib/R/site-library/ALL/data/ALL.rda"), FOLDER / "leukaemia.bin"
    subprocess.run([environments.rscript("base"), "-e", READ_LEUKAEMIA.strip(), source, file], check=True)
    table = np.fromfile(file).reshape(128, -1)[:n]
    return standardised_lasso(table[:, 1:], table[:, 0].astype(np.int64))


def _cohort(bed: Path, outcome: Any) -> Cohort:
    """The covariates are drawn at random. `outcome` gives y from the frame."""
    import pandas as pd

    frame = pd.read_csv(bed.with_suffix(".fam"), sep=r"\s+", names=["FID", "IID"], usecols=[0, 1])
    frame[COVARIATES] = np.random.default_rng(0).standard_normal((len(frame), len(COVARIATES))).round(6)
    return Cohort(bed, frame.assign(y=outcome(frame).astype(np.int64)))


def europeans() -> Cohort:
    """379 people of the 1000 Genomes Project, from BOLT-LMM's example. Does the id begin NA20, as Tuscans' do?"""
    archive = from_debian("bolt-lmm-example", "usr/share/doc/bolt-lmm/examples/examples.tar.xz")
    bed, *_ = [from_tar(archive, f"EUR_subset.{suffix}") for suffix in ("bed", "bim", "fam")]
    return _cohort(bed, lambda frame: frame["IID"].str.startswith("NA20"))


def genotypes() -> Problem:
    """Their counts of an allele at 54,051 variants."""
    from bed_reader import open_bed

    cohort = europeans()
    return standardised_lasso(open_bed(cohort.bed).read(dtype="float64"), cohort.frame["y"].to_numpy())


def generated_cohort(n: int, variants: int = 1_000) -> Cohort:
    """No public cohort is this large. Allele frequencies run from 0.01 to 0.5, and one call in 200 is missing."""
    from bed_reader import to_bed

    rng, bed, missing = np.random.default_rng(1), FOLDER / f"cohort-{n}x{variants}.bed", -127
    counts = np.empty((n, variants), np.int8, order="F")
    for j, frequency in enumerate(rng.uniform(0.01, 0.5, variants)):
        counts[:, j] = np.sum(rng.random((2, n)) < frequency, axis=0)
        counts[rng.integers(n, size=n // 200), j] = missing
    ids = [f"person{i}" for i in range(n)]
    to_bed(bed, counts, {"fid": ids, "iid": ids, "chromosome": ["1"] * variants, "bp_position": range(1, variants + 1)})
    slopes = rng.normal(0, 0.2, len(COVARIATES))
    return _cohort(bed, lambda frame: frame[COVARIATES] @ slopes + rng.logistic(size=n) > 1)
