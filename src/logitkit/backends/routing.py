"""Choosing how a formula is fitted: in memory, streamed, or on a Dask cluster."""

from __future__ import annotations

import math
import os
import re
from dataclasses import replace
from functools import partial
from typing import Any

from logitkit.data.cells.cells import is_dask
from logitkit.data.frames import FrameSource
from logitkit.data.options import setting
from logitkit.data.reading import ReadOptions, TableSource, open_table
from logitkit.fitting.checks import checked
from logitkit.fitting.family import family_of
from logitkit.fitting.formula_fit import fit_table
from logitkit.fitting.options import FitOptions, is_number
from logitkit.fitting.preparation import Preparation
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.parsing import Formula
from logitkit.runtime.errors import InputError, InputTypeError, significant

DEFAULT_MEMORY_LIMIT = 4 * 10**9
PEAK_OVER_DATA = 2  # A fit in memory holds the columns, and for a while a copy of their complete rows.
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)


def fit_data(
    text: str,
    data: Any,
    options: FitOptions,
    read_options: ReadOptions,
    memory_limit: str | int | None = None,
    scheduler: str | None = None,
) -> tuple[FitRecord, Training]:
    limit = DEFAULT_MEMORY_LIMIT if memory_limit is None else _bytes(memory_limit)
    if scheduler is not None:
        data = for_workers(data, scheduler)
        if not (is_dask(data) or _is_path(data)):
            raise InputError(
                "With a scheduler, the data must be a Dask frame, or files that the workers can read. "
                "For other data, leave out the scheduler."
            )
    earlier = options.prior if isinstance(options.prior, FitRecord) else None
    if earlier is not None:  # The rows are read as that model reads new ones.
        read_options = read_options.with_lasting(earlier.reading)
    source = open_table(data, read_options, earlier.vocabularies if earlier else None)
    record, training = _fit_source(
        Preparation(*checked(text, source, options)), source, is_dask(data), limit, scheduler
    )
    # A frame may gain or lose columns after the fit. Standard input cannot be opened twice.
    open_data = partial(open_table, data, read_options) if isinstance(source, FrameSource) else lambda: source
    return as_read(record, source, read_options), replace(training, open_data=open_data)


def _fit_source(
    preparation: Preparation, source: TableSource, from_dask: bool, limit: int, scheduler: str | None
) -> tuple[FitRecord, Training]:
    needs_memory = _needing_memory(preparation.formula, preparation.options)
    if scheduler is not None or from_dask:
        if needs_memory:
            raise InputError(f"{needs_memory[0]} is not available on Dask. {needs_memory[1]}.")
        if not source.files and not from_dask:
            raise InputError(
                "Stata, SPSS and SAS files are not read on Dask. Leave out the scheduler, or save as Parquet."
            )
        from logitkit.backends.dask.formulas import fit_distributed

        return fit_distributed(preparation, source, scheduler, limit)

    size = source.size_hint(preparation.columns) or 0
    if needs_memory and size > limit:
        raise InputError(
            f"{needs_memory[0]} needs all rows in memory, and they take about {significant(size / 1e6, 2)} MB, more "
            f"than memory_limit. {needs_memory[1]}, or use {setting('memory_limit', f'{math.ceil(size / 1e9)}GB')}."
        )
    if PEAK_OVER_DATA * size > limit and not needs_memory:
        from logitkit.fitting.partitioned_fit import fit_streamed

        return fit_streamed(preparation, source, size, limit)

    record, training = fit_table(preparation.formula, preparation.read(source), preparation.options)
    return record, replace(training, index=source.index)


def as_read(record: FitRecord, source: TableSource, options: ReadOptions) -> FitRecord:
    """With the options that hold for new rows too, and a statistical file's own labels and missing codes."""
    used = {record.target, *record.inputs, *record.options.columns}
    labels = {name: label for name, label in source.labels.items() if name in used}
    declared = ReadOptions(na_values=tuple(code for code in source.missing_codes if code[0] in used))
    return replace(record, labels=labels, reading=options.lasting().with_lasting(declared))


def _needing_memory(formula: Formula, options: FitOptions) -> tuple[str, str] | None:
    """An option that would take hundreds of passes, and what to do instead."""
    if "streaming" not in family_of(options, 2, bool(formula.random)).supports:
        return "A model with groups", "Fit a sample of whole groups, or a plain model with cluster"
    for name in ("strata", "fpc", "replicates"):
        if getattr(options, name) is not None:
            return name, "Keep only the columns that the model uses"
    if options.method == "firth":
        return 'method="firth"', "For finite estimates use a small penalty, such as alpha=1"
    if options.alpha == "cv":
        return 'alpha="cv"', "Tune alpha on a sample of the rows and give it as a number"
    return None


def for_workers(data: Any, scheduler: Any) -> Any:
    """Check the address, and make any path absolute, since workers have their own working folders."""
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputTypeError(f'scheduler must be an address, such as "tcp://127.0.0.1:8786", not {scheduler!r}.')
    return os.path.abspath(os.path.expanduser(data)) if _is_path(data) else data


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and data != "-"


def _bytes(given: Any) -> int:
    size = math.nan
    if isinstance(given, str) and (match := _SIZE.fullmatch(given)):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    elif is_number(given):
        size = float(given)
    if not 1 <= size < math.inf:
        raise InputError(f'memory_limit must be a size such as "500MB" or "2GiB", or bytes, not {given!r}.')
    return int(size)
