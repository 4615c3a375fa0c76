"""`scan`: from a formula, its data and many columns to a table of estimates and tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import erfc, log_ndtr

from logitkit.backends.routing import for_workers
from logitkit.data.options import setting
from logitkit.data.reading import open_table
from logitkit.data.source import TableSource
from logitkit.data.table import Label, Table
from logitkit.fitting.checks import checked
from logitkit.fitting.formula_fit import fit_table
from logitkit.fitting.options import FitOptions, is_number, read_options
from logitkit.fitting.preparation import Preparation, UnclearWeightsError
from logitkit.fitting.problem import Problem
from logitkit.formula.nodes import inputs
from logitkit.formula.parsing import mentions
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import (
    AliasWarning,
    ConvergenceWarning,
    InputError,
    InputTypeError,
    SeparationWarning,
    counted,
    listed,
    warn,
)
from logitkit.runtime.threads import in_order, thread_pool
from logitkit.scans.covariates import Covariates
from logitkit.scans.estimates import ColumnEstimates, Method, estimate
from logitkit.scans.gaps import with_gaps_marked
from logitkit.scans.newton import CONVERGED, EMPTY, NOT_FINITE, SEPARATED, UNDECIDED
from logitkit.scans.pairing import Paired, pair
from logitkit.scans.stores import BedStore, Reader

BLOCK_VALUES = 2**20  # Some milliseconds of work, beside which the interpreter's share is small.
FEWEST_COLUMNS = 8  # Of a block.
TASK_BLOCKS = 4  # Blocks' worth of columns in one task of a cluster,
FEWEST_TASKS = 16  # unless that would leave workers idle.

_WITHOUT_ESTIMATE = {
    EMPTY: ("are constant, are aliased with the model's terms, or have values in only one class", AliasWarning),
    SEPARATED: ('are separated, and method="mle" rules out Firth\'s estimate', SeparationWarning),
    UNDECIDED: ("are so extreme that their fits did not converge", ConvergenceWarning),
}


def scan(
    formula: str,
    data: Any,
    columns: Any,
    *,
    id: str | Literal[False] | None = None,
    missing_code: float | None = None,
    method: Literal["mle", "firth"] | None = None,
    event: Label | None = None,
    reference: Mapping[str, Label] | None = None,
    weights: str | None = None,
    weight_kind: Literal["frequency"] | None = None,
    trials: str | None = None,
    offset: str | None = None,
    subset: str | None = None,
    missing: Literal["drop", "error", "level"] = "drop",
    scheduler: str | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Add each of many columns, alone, to a model of two classes, and estimate and test its coefficient.

    Args:
        formula: The target and the covariates, such as "case ~ age + sex". A dot leaves out the scanned columns.
        data: A table or a file, as for `fit`.
        columns: A pattern such as "snp*", or a list of the data's names; a matrix, dense or sparse; another frame; or
            a file, which may be PLINK's .bed, Parquet, .npy, .npz or text.
        id: The data's column that matches its rows with those of another frame or file. By default it is the one
            called IID, id, sample_id or sample, or else a pandas index. With False they pair by position.
        missing_code: The number that stands for a missing value in the scanned columns, such as -1.
        method: "mle" or "firth" for every column. By default Firth's is for those where Wald's test fails.
        event: As in `fit`. So are `reference`, `trials`, `offset` and `subset`.
        weights: A column of repeat counts.
        missing: As in `fit`, for the formula's own columns. Each scanned column is fitted where it has a value.
        scheduler: The address of a Dask scheduler, whose cluster then fits the blocks of columns.
        **reading: How to read a file, as in `fit`.

    Returns:
        A row for each column: `n`, `coef`, `std_err`, `p_value`, `log10_p`, `q_value` and `method`.

    Example:
        >>> data = {"cured": [0, 0, 1, 0, 1, 1], "dose": [1, 2, 3, 4, 5, 6], "rash": [0, 0, 0, 0, 1, 1]}
        >>> scan("cured ~ 1", data, columns=["dose", "rash"]).loc["rash", "method"]
        'firth'
    """
    options = FitOptions(
        event=event,
        reference=reference,
        weights=weights,
        weight_kind=weight_kind,
        trials=trials,
        offset=offset,
        subset=subset,
        missing=missing,
        method=method or "mle",
    )
    _check(options, missing_code, reading)
    data = data if scheduler is None else for_workers(data, scheduler)
    source = open_table(data, read_options(reading, scan.__kwdefaults__ or ()))
    paired = pair(columns, data, source, id, _mentioned(formula, options))
    about = paired.store.about
    if not len(about):
        raise InputError("columns has no column to scan.")
    has_codes = not isinstance(paired.store, BedStore)
    if missing_code is not None and not has_codes:
        raise InputError("A .bed file marks its own missing values. Leave out missing_code (--missing-code).")

    with thread_pool():
        problem, table, rows = _null_model(formula, source, options, paired)
        work = _Work(Covariates.of(problem), method, has_codes, missing_code, table)
        width = _width(len(rows), len(about), scheduler is not None)
        readers = enumerate(paired.store.readers(rows, width, scheduler is not None))
        blocks = (_ColumnBlock(read, about.index[at * width : (at + 1) * width]) for at, read in readers)
        if scheduler is None:
            results = in_order(work, blocks)
        else:
            from logitkit.scans.cluster import on_cluster

            results = on_cluster(scheduler, work, blocks)
        found = _gathered(results, -(-len(about) // width))
    return _table(found, about, problem.classes.event)


def _check(options: FitOptions, missing_code: Any, reading: Mapping[str, Any]) -> None:
    for name in sorted(reading.keys() & FitOptions.__dataclass_fields__.keys()):
        raise InputError(
            f"A scan fits two classes on independent rows, with no penalty or prior, so {name} cannot apply. "
            "Leave it out, and fit the columns that the scan picks out with logitkit.fit."
        )
    if options.weight_kind == "sampling":
        raise InputError("A scan's tests rest on the likelihood, so its weights must be counts, not sampling weights.")
    if missing_code is not None and not is_number(missing_code):
        raise InputTypeError(f"missing_code must be one number, such as -1, not {missing_code!r}.")


def _mentioned(formula: str, options: FitOptions) -> set[str]:
    """The columns that the model names. Nothing has been checked yet, so any option may be of the wrong type."""
    named = (name for name in (options.weights, options.trials, options.offset) if isinstance(name, str))
    return {*mentions(formula), *(() if options.subset is None else mentions(options.subset)), *named}


def _null_model(
    text: str, source: TableSource, options: FitOptions, paired: Paired
) -> tuple[Problem, Table, np.ndarray]:
    """The formula's own problem and its rows, and where the store has each. Its fit warns as any other does."""
    source.index_names = (*source.index_names, *filter(None, paired.reserved))  # A dot leaves these out.
    formula, options = checked(text, source, options)
    if formula.random:
        raise InputError("A scan cannot have random effects. Write a factor of few levels as a term, such as C(site).")
    if formula.smooths:
        raise InputError("A scan cannot have a smooth, which needs a penalty. Write a spline, such as ns(age, df=4).")
    for name in set(inputs(*formula.outcome.arguments)).intersection(paired.reserved):
        raise InputError(f'"{name}" is the target, so it cannot also be scanned or hold the ids.')
    table = Preparation(formula, options).read(source)
    rows = paired.rows_for(table.n_rows)
    if (rows < 0).any():
        table, rows = table.take(np.flatnonzero(rows >= 0)), rows[rows >= 0]
    try:
        record, training = fit_table(formula, table, options)
    except UnclearWeightsError:
        raise InputError(
            f'The weights in "{options.weights}" are fractions or are large, so they may not be counts. A scan takes '
            f"no other kind. If each row stands for that many observations, use {setting('weight_kind', 'frequency')}. "
            "For survey weights, fit each column with logitkit.fit."
        ) from None
    if len(labels := record.classes.labels) != 2:
        raise InputError(
            f'A scan needs a target of two classes, and "{formula.target}" has {len(labels):,}: '
            f"{listed([str(label) for label in labels])}. If one of them means missing, say so as in "
            f'na_values={{"{formula.target}": {labels[0]!r}}} (--na-values {formula.target}={labels[0]}). Otherwise '
            f'model one class against the rest, as in "I({formula.target} == {labels[-1]!r}) ~ ...".'
        )
    assert training.table is not None
    return training.problem, replace(training.table, columns={}, spellings={}), rows[training.rows_used]


@dataclass(frozen=True, eq=False)
class _ColumnBlock:
    read: Reader
    names: pd.Index


@dataclass(frozen=True, eq=False)
class _Work:
    """What is done with each block."""

    covariates: Covariates
    method: Method
    has_codes: bool  # Whether the gaps have yet to be marked.
    missing_code: float | None
    rows: Table  # Without columns. It says where a row came from.

    def __post_init__(self) -> None:
        _ = self.covariates.firth_null if self.method == "firth" else self.covariates.null  # Once, for all threads.

    def __call__(self, block: _ColumnBlock) -> ColumnEstimates:
        values = block.read()
        if self.has_codes:
            values = with_gaps_marked(values, self.missing_code, block.names)
        found = estimate(self.covariates, values, self.method)
        if (is_infinite := found.status == NOT_FINITE).any():
            at = int(is_infinite.argmax())
            row = int(np.isinf(values[at]).argmax())
            raise InputError(
                f'Column "{block.names[at]}" has {values[at, row]} at {self.rows.place(row)} of the data. '
                "Replace it with a number, or with NaN for missing."
            )
        return found


def _gathered(results: Iterable[ColumnEstimates], count: int) -> ColumnEstimates:
    return ColumnEstimates(*map(np.concatenate, zip(*progress(results, "Scanning blocks", count), strict=True)))


def _width(n_rows: int, n_columns: int, remote: bool) -> int:
    """Of a block. Each column is fitted by itself, so no result depends on it."""
    width = max(BLOCK_VALUES // n_rows, FEWEST_COLUMNS)
    return min(TASK_BLOCKS * width, -(-n_columns // FEWEST_TASKS)) if remote else width


def _table(found: ColumnEstimates, about: pd.DataFrame, event: Label | None) -> pd.DataFrame:
    """It warns of the columns that have no estimate."""
    for status, (reason, category) in _WITHOUT_ESTIMATE.items():
        if len(names := about.index[found.status == status]):
            some = listed([f'"{name}"' for name in names])
            warn(
                f"No estimate for {len(names):,} of {counted(len(about), 'column')}, which {reason}: {some}.", category
            )
    fitted = found.status == CONVERGED
    coef, variance, statistic = np.where(fitted, [found.coef, found.variance, found.statistic], np.nan)
    p_value = erfc(np.sqrt(statistic / 2))
    results = {
        "n": found.n,
        "coef": coef,
        "std_err": np.sqrt(variance),
        "p_value": p_value,
        "log10_p": (log_ndtr(-np.sqrt(statistic)) + np.log(2)) / np.log(10),
        "q_value": _q_values(p_value),
        "method": pd.Index(["mle", "firth", np.nan]).take(np.where(fitted, found.by_firth, 2)),
    }
    index = about.index if about.index.nlevels > 1 else about.index.rename("column")
    table = pd.DataFrame(results | {name: column.array for name, column in about.items()}, index)
    table.attrs = {"event": event, "n_without_estimate": int(np.count_nonzero(~fitted))}
    return table


def _q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's (1995), among those that are not NaN."""
    count, found = np.count_nonzero(~np.isnan(p_values)), np.full(len(p_values), np.nan)
    falling = np.argsort(p_values)[:count][::-1]
    found[falling] = np.minimum.accumulate(p_values[falling] * count / np.arange(count, 0, -1))
    return found
