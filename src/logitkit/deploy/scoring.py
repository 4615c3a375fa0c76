"""From a fit and new rows to logits, probabilities, labels and cautions, with NumPy alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.cells.missing import check_named_columns
from logitkit.data.frames import as_table
from logitkit.data.reading import ReadOptions, TableSource, open_table
from logitkit.data.table import Column, Kind, Table
from logitkit.deploy.group_effects import averaged_at, group_cautions, group_terms, within_sets
from logitkit.fitting.family import require
from logitkit.fitting.labels_record import LabelsRecord
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import Calculator
from logitkit.formula.design import NumberVariable
from logitkit.formula.encoding import Unseen
from logitkit.formula.nodes import Input
from logitkit.formula.terms import as_categories
from logitkit.matrices import parts
from logitkit.responses.response import ARRAYS, MANY_CLASSES
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError, abridged, counted, warn

LARGEST = np.finfo(float).max / 2  # So that an overflowed logit still gives 0 or 1.
MOST_PROBABILITIES = 500_000_000  # Rows times classes: 4 GB.
VALUES_AT_ONCE = 2**20  # A link makes several arrays of this size on the way.
SLOPES_WORTH_PICKING, PICKED_SHARE = 2**17, 0.1  # Copying fewer, or picking more, is no gain.
DEFAULT_THRESHOLD = 0.5
UNSCORED = -1  # In place of a class's position.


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
    """`Response.logits` by rows, with any offset and groups. NaN where an input is missing.

    In a new group of a mixed model it is the logit of the risk averaged over that group's effects. An ordinal model
    then has one for each threshold, as `FitRecord.scoring_link` takes them.
    """
    total = _fixed_part(record, table, unseen)
    if record.options.group is not None:
        return within_sets(total[0], table.columns[record.options.group])[None]
    if not record.groups:
        return total
    effect, variance = (reduce(np.add, each) for each in zip(*group_terms(record, table, unseen), strict=True))
    with np.errstate(over="ignore", invalid="ignore"):
        return averaged_at(record.link.cuts, total[0] + effect, variance) if record.averages else total + effect


def group_contributions(record: FitRecord, table: Table, unseen: Unseen) -> Sequence[np.ndarray]:
    """What each factor adds to `logits`. New groups share what averaging adds, by their variances.

    With several thresholds it adds another amount at each, and is left out.
    """
    if not record.groups:
        return []
    effects, variances = map(np.array, zip(*group_terms(record, table, unseen), strict=True))
    typical, variance = _fixed_part(record, table, unseen)[0] + effects.sum(axis=0), variances.sum(axis=0)
    if len(cuts := record.link.cuts) > 1:
        return list(effects)
    new = np.flatnonzero(variance > 0)
    added = averaged_at(cuts, typical[new], variance[new])[0] - typical[new]
    effects[:, new] += added * variances[:, new] / variance[new]
    return list(effects)


def probabilities(record: FitRecord, table: Table, unseen: Unseen = "error") -> np.ndarray:
    """Rows by `Classes.labels`. NaN where an input is missing."""
    return from_logits(record, logits(record, table, unseen))


def from_logits(record: FitRecord, logits: np.ndarray) -> np.ndarray:
    logits, n_rows, n_classes = logits.clip(-LARGEST, LARGEST), logits.shape[1], len(record.classes.labels)
    if n_rows * n_classes <= VALUES_AT_ONCE:
        return record.scoring_link.probabilities(logits, ARRAYS).T
    if n_classes > MANY_CLASSES and n_rows * n_classes > MOST_PROBABILITIES:
        raise InputError(
            f"{n_rows:,} rows of {n_classes:,} classes are more than the limit of {MOST_PROBABILITIES:,} "
            "probabilities. Give fewer rows at once, or use predict, which needs no such table."
        )
    found = np.empty((n_classes, n_rows))
    for rows in tiles(n_rows, n_classes, VALUES_AT_ONCE, fewest_rows=1):
        found[:, rows] = record.scoring_link.probabilities(logits[:, rows], ARRAYS)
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


# Scoring an array, dense or sparse, with the model of an estimator. Its columns go by position.


def is_array(data: Any) -> bool:
    return hasattr(data, "tocsr") or (isinstance(data, np.ndarray) and data.dtype.names is None)


def as_columns(record: FitRecord, X: Any) -> dict[str, np.ndarray]:
    X = _checked(record, X)
    return dict(zip(record.design.names, (X.toarray() if hasattr(X, "tocsr") else X).T, strict=True))


def array_logits(record: FitRecord, X: Any) -> np.ndarray:
    """As `scoring.logits`, at the cost of one product."""
    X, coef, first = _checked(record, X), record.estimate.coef, int(record.design.intercept)
    is_sparse = hasattr(X, "tocsr")
    if (infinite := np.isinf(X.data if is_sparse else X)).any():
        at = int(infinite.argmax())
        row, column = (X.indptr.searchsorted(at, "right") - 1, X.indices[at]) if is_sparse else divmod(at, X.shape[1])
        raise InputError(f"Column {column} is infinite at row {row}. Correct the value or leave such rows out.")
    slopes = coef[:, first:]
    if is_sparse and has_few_entries(X.nnz, slopes):
        occupied = np.unique(X.indices)
        X, slopes = X[:, occupied], slopes[:, occupied]
    with np.errstate(over="ignore", invalid="ignore"):
        logits = (X @ slopes.T).T + coef[:, :first].sum(axis=1, keepdims=True)
    if not is_sparse:  # BLAS may skip a column whose coefficient is 0.
        logits[:, np.isnan(X).any(axis=1)] = np.nan
    return logits


def has_few_entries(n_entries: int, slopes: np.ndarray) -> bool:
    """Whether sparse rows should first pick out their columns. A product with several logits copies all its slopes."""
    return len(slopes) > 1 and slopes.size > SLOPES_WORTH_PICKING and n_entries < PICKED_SHARE * slopes.shape[1]


def without_offset_column(record: FitRecord) -> FitRecord:
    """For an offset that is given beside the rows, as an estimator takes it."""
    require(record.family, "offset")
    if record.formula is not None:
        raise InputError("offset= is for an estimator's model. A formula's reads its offset from a column of the data.")
    return replace(record, options=replace(record.options, offset=None))


def offsets(offset: Any, n_rows: int) -> np.ndarray:
    values = np.asarray(offset)
    if values.dtype.kind not in "biuf" or values.shape not in ((), (n_rows,)) or not np.isfinite(values).all():
        raise InputError(f"offset must be a finite number, or one for each of the {n_rows:,} rows.")
    return values


def require_offset_among(record: FitRecord, names: Collection[str]) -> None:
    """An estimator's offset never was a column, so its user may not know that the model reads one."""
    if record.formula is None and (name := record.options.offset) is not None and name not in names:
        raise InputError(
            f'The model was fitted with an offset, and these rows have none. Give them a column "{name}", or pass '
            "offset= to predict_proba or predict. An offset of 0 leaves it out."
        )


def _checked(record: FitRecord, X: Any) -> Any:
    if record.formula is not None or record.design.levels:
        raise InputError("This model finds its columns by name, so it cannot take an array. Give a table or a dict.")
    require_offset_among(record, ())
    if X.ndim != 2 or X.shape[1] != record.design.width:
        raise InputError(
            f"The array must have a row for each row and {record.design.width:,} columns, but has the shape {X.shape}."
        )
    if X.dtype.kind not in "biuf":
        raise InputError(f"The array must hold real numbers, not {X.dtype}. Convert it first.")
    return (
        X.tocsr() if hasattr(X, "tocsr") else np.asarray(np.ma.filled(X.astype(float), np.nan) if np.ma.isMA(X) else X)
    )


# Which class is predicted for each row.


def predicted(record: FitRecord, logits: np.ndarray, threshold: float | None, table: Table | None = None) -> np.ndarray:
    """The position of each row's class among `Classes.labels`. A conditional model finds its sets in the table."""
    if threshold is None and record.options.group is not None:
        assert table is not None
        is_event, baseline = _likeliest_in_set(logits[0], table.columns[record.options.group]), record.classes.baseline
        chosen = np.where(is_event, 1 - baseline, baseline)
    elif record.classes.event is None and threshold in (None, DEFAULT_THRESHOLD):
        chosen = record.scoring_link.likeliest(np.nan_to_num(logits.clip(-LARGEST, LARGEST)))
    else:
        checked_threshold(record, threshold)  # Before a table of many classes is made for nothing.
        return choices(record, from_logits(record, logits), threshold)
    return np.where(np.isnan(logits).any(axis=0), UNSCORED, chosen)


def choices(record: FitRecord, probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The same from probabilities that are already at hand, each row on its own."""
    threshold, baseline = checked_threshold(record, threshold), record.classes.baseline
    if record.classes.event is None:
        chosen = probabilities.argmax(axis=1)
    else:
        chosen = np.where(probabilities[:, 1 - baseline] >= threshold, 1 - baseline, baseline)
    return np.where(np.isnan(probabilities[:, 0]), UNSCORED, chosen)


def label_choices(record: LabelsRecord, probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """For many labels: 1 or 0, shaped as the probabilities."""
    chosen = (probabilities >= checked_threshold(record, threshold)).view(np.int8)
    chosen[np.isnan(probabilities)] = UNSCORED
    return chosen


def checked_threshold(record: FitRecord, threshold: float | None) -> float:
    if threshold is None:
        return DEFAULT_THRESHOLD
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")
    if record.classes.event is None and threshold != DEFAULT_THRESHOLD and not isinstance(record, LabelsRecord):
        raise InputError("A threshold needs two classes. With more, the likeliest is predicted: leave it out.")
    return threshold


def _likeliest_in_set(logits: np.ndarray, sets: Column) -> np.ndarray:
    """A mask of one row in each set that has a score. Of rows that tie, it is the first."""
    column, rows = as_categories(sets), np.flatnonzero(~np.isnan(logits))
    codes, largest = column.codes[rows], np.full(len(column.levels), -np.inf)
    np.maximum.at(largest, codes, logits[rows])
    is_top = logits[rows] == largest[codes]
    first = np.unique(codes[is_top], return_index=True)[1]
    chosen = np.zeros(len(logits), bool)
    chosen[rows[is_top][first]] = True
    return chosen


# What to tell the user about new rows, once, however many tables they came in.


class Cautions(NamedTuple):
    """They add up over tables with `runtime.blocks.add`."""

    notes: list[str]  # The reader's.
    far_out: Counter[str]  # Values far outside the training range, by column.
    missing: Counter[str]
    clauses: Counter[str]  # The rows that each holds for.

    @staticmethod
    def of(record: FitRecord, table: Table) -> Cautions:
        needed = (name for name in table.columns if name not in record.design.optional)
        missing = Counter({name: int(table.columns[name].missing().sum()) for name in needed})
        far_out = Counter(record.design.count_far_outside(table))
        clauses = group_cautions(record, table)
        if record.options.missing == "level":
            for name in filter(missing.get, record.design.variables):
                cause = f'"{name}" is missing, as it was in no fitted row'
                clauses[f"there is no prediction, because {cause}"] = missing[name]
            for (first, second), rows in record.design.lone_gaps(table).items():
                cause = f'only one of "{first}" and "{second}" is missing, as in no fitted row'
                clauses += Counter({f"there is no prediction, because {cause}": int(rows.sum())})
        return Cautions(list(table.notes), far_out, +missing, clauses)

    @staticmethod
    def only(notes: list[str]) -> Cautions:
        return Cautions(notes, Counter(), Counter(), Counter())

    def sentences(self) -> list[str]:
        said = list(dict.fromkeys(self.notes))
        if total := self.far_out.total():
            said.append(
                f"Far outside the training range: {counted(total, 'value')} "
                f"({by_column(self.far_out)}). Check the units; predictions there are extrapolations."
            )
        return said + [f"In {counted(count, 'row')} {clause}." for clause, count in self.clauses.items()]


def warn_about(record: FitRecord, table: Table) -> None:
    for sentence in Cautions.of(record, table).sentences():
        warn(sentence)


def by_column(counts: Counter[str]) -> str:
    """Such as "age 12, income 3"."""
    return abridged([f"{name} {count:,}" for name, count in counts.most_common()])
