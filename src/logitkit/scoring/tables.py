"""Opening new rows, and scoring a table of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from logitkit.errors import InputError
from logitkit.families.classes import MANY_CLASSES
from logitkit.families.link import ARRAYS
from logitkit.fitting.record import FitRecord
from logitkit.formula.computing import Calculator
from logitkit.formula.design import NumberVariable
from logitkit.formula.encoding import Unseen
from logitkit.formula.nodes import Input
from logitkit.matrices import parts
from logitkit.runtime.tiling import tiles
from logitkit.scoring.arrays import as_columns, is_array, require_offset_among
from logitkit.scoring.averaging import averaged_logits
from logitkit.scoring.groups import group_terms, within_sets
from logitkit.tables.missing import check_named_columns
from logitkit.tables.reading import ReadOptions, TableSource, open_table
from logitkit.tables.records import as_table
from logitkit.tables.table import Kind, Table

LARGEST = np.finfo(float).max / 2  # So that an overflowed logit still gives 0 or 1.
MOST_PROBABILITIES = 500_000_000  # Rows times classes: 4 GB.
VALUES_AT_ONCE = 2**20  # A link makes several arrays of this size on the way.


def open_rows(record: FitRecord, data: Any, options: ReadOptions | None = None) -> TableSource:
    """New rows, whose cells are read as those of the fit were."""
    options = options or ReadOptions()
    data = as_columns(record, data) if is_array(data) else as_table(data, record.design.optional)
    source = open_table(data, options.with_lasting(record.reading), record.vocabularies)
    if record.formula is None and record.options.offset is not None:
        require_offset_among(record, source.names_as_written([record.options.offset]))
    if options.na_values:
        check_named_columns(options, source.names_as_written([record.target, *columns_needed(record)[0]]))
    return source


def columns_needed(record: FitRecord) -> tuple[tuple[str, ...], dict[str, Kind]]:
    """The columns that scoring reads, and how to read each."""
    kinds: dict[str, Kind] = {
        name: "numbers" if isinstance(variable, NumberVariable) else "categories"
        for name, variable in record.inputs.items()
    }
    kinds |= dict.fromkeys(record.dates, "dates")
    if record.options.group is not None:
        kinds.setdefault(record.options.group, "categories")
    return tuple(kinds), kinds


def logits(record: FitRecord, table: Table, unseen: Unseen = "error") -> np.ndarray:
    """`Family.logits` by rows, with any offset and groups. NaN where an input is missing.

    In a new group of a mixed model it is the logit of the risk averaged over that group's effects.
    """
    total = _fixed_part(record, table, unseen)
    if record.options.group is not None:
        return within_sets(total[0], table.columns[record.options.group])[None]
    if not record.groups:
        return total
    effect, variance = (reduce(np.add, each) for each in zip(*group_terms(record, table, unseen), strict=True))
    with np.errstate(over="ignore", invalid="ignore"):
        return averaged_logits(total[0] + effect, variance)[None]


def group_contributions(record: FitRecord, table: Table, unseen: Unseen) -> Sequence[np.ndarray]:
    """What each factor adds to `logits`. New groups share what averaging adds, by their variances."""
    if not record.groups:
        return []
    effects, variances = map(np.array, zip(*group_terms(record, table, unseen), strict=True))
    typical, variance = _fixed_part(record, table, unseen)[0] + effects.sum(axis=0), variances.sum(axis=0)
    new = np.flatnonzero(variance > 0)
    added = averaged_logits(typical[new], variance[new]) - typical[new]
    effects[:, new] += added * variances[:, new] / variance[new]
    return list(effects)


def probabilities(record: FitRecord, table: Table, unseen: Unseen = "error") -> np.ndarray:
    """Rows by `Classes.labels`. NaN where an input is missing."""
    return from_logits(record, logits(record, table, unseen))


def from_logits(record: FitRecord, logits: np.ndarray) -> np.ndarray:
    logits, n_rows, n_classes = logits.clip(-LARGEST, LARGEST), logits.shape[1], len(record.classes.labels)
    if n_rows * n_classes <= VALUES_AT_ONCE:
        return record.link.probabilities(logits, ARRAYS).T
    if n_classes > MANY_CLASSES and n_rows * n_classes > MOST_PROBABILITIES:
        raise InputError(
            f"{n_rows:,} rows of {n_classes:,} classes are more than the limit of {MOST_PROBABILITIES:,} "
            "probabilities. Give fewer rows at once, or use predict, which needs no such table."
        )
    found = np.empty((n_classes, n_rows))
    for rows in tiles(n_rows, n_classes, VALUES_AT_ONCE, fewest_rows=1):
        found[:, rows] = record.link.probabilities(logits[:, rows], ARRAYS)
    return found.T


def _fixed_part(record: FitRecord, table: Table, unseen: Unseen) -> np.ndarray:
    design, coef, offset = record.design, record.estimate.coef, record.options.offset
    encoded = design.encode(table, unseen)
    intercept = coef[:, 0] if design.intercept else np.zeros(len(coef))
    with np.errstate(over="ignore", invalid="ignore"):  # Rows that are not valid may hold anything.
        total = parts.logits(encoded.parts, coef[:, int(design.intercept) :], intercept, table.n_rows)
        if offset is not None:
            present = encoded.valid & ~table.columns[offset].missing()
            total += Calculator(table).finite(Input(offset), offset, present)
    for unscored in ~encoded.valid, *design.lone_gaps(table).values():
        total[:, unscored] = np.nan
    return total
