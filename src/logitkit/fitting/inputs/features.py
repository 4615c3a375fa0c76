"""The one place where every estimator checks X, y, weights and offsets.

NaN and infinity in X show in the first product with it, and only then is their place looked for. X is
searched in advance only where some rows may never enter a product, as those without weight.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from logitkit.data.table import Categories, Table, sorted_levels
from logitkit.fitting.family import Family, require, response_of
from logitkit.fitting.inputs.arrays import (
    as_array,
    as_floats,
    per_row,
    require_here,
    require_real,
    require_table_shape,
    require_width,
    spelled,
)
from logitkit.fitting.inputs.frames import Frame
from logitkit.fitting.inputs.labels import class_totals, read_labels, read_shares, read_weights, weigh_classes
from logitkit.fitting.options import FamilyName
from logitkit.formula.design import Design, PlainDesign, WideDesign, learn_plain, plain_design
from logitkit.formula.terms import CategoricalFactor, offer
from logitkit.matrices.building import from_array, from_codes, from_parts, from_scipy
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.parts import Codes, Part
from logitkit.matrices.row_major import RowMajor
from logitkit.matrices.source import Block, Matrix
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.errors import Caution, InputError, warn
from logitkit.solvers.objective import NotFiniteError

SOFT: FamilyName = "fractional"  # The family of soft labels.
NO_OVERFLOW = 1e-100  # Finite values times this have a finite sum.


class Features(NamedTuple):
    """X, not centred, and what is needed to read another X the same way."""

    matrix: Matrix
    design: Design  # A term for each column of X, and no intercept.
    names: tuple[str, ...] | None = None  # A frame's, if they are all text.
    cautions: tuple[Caution, ...] = ()  # On how the columns were read. Each has been warned of.
    kept: np.ndarray | None = None  # The positions of the columns that are fitted, if empty ones are left out.


@dataclass(frozen=True, eq=False)
class Target:
    outcome: Outcome  # Its weights include the class weights.
    classes: np.ndarray
    totals: np.ndarray  # Each class's weight.


def read_features(X: Any, penalised: bool | np.ndarray = True, intercept: bool = True) -> Features:
    """X at fit. The other arguments choose how categories are coded; `penalised` may go by column of X."""
    require_here(X)
    frame = Frame.of(X)
    if frame is None:
        return numeric_features(_read_array(X))
    frame.require_distinct_names()
    if (numbers := frame.as_one_array()) is not None:
        return numeric_features(_read_array(numbers), frame.names)
    table, p = frame.as_table(), frame.shape[1]
    design: Design = WideDesign(False, p, frame.names)
    if any(isinstance(column, Categories) for column in table.columns.values()):
        by_column = np.asarray(penalised).tolist() if np.shape(penalised) == (p,) else [bool(np.any(penalised))] * p
        _require_labels(table)
        design = learn_plain(table, by_column, intercept)
    cautions = tuple(note for note in table.notes if isinstance(note, Caution))
    for caution in cautions:
        warn(caution)
    return Features(_encoded(table, design, ignore_unknown=False), design, frame.names, cautions)


def numeric_features(matrix: Matrix, names: tuple[str, ...] | None = None) -> Features:
    return Features(matrix, WideDesign(False, matrix.shape[1], names), names)


def widths(design: Design) -> np.ndarray:
    """The number of coefficients for each column of X."""
    if not design.levels:
        return np.ones(design.width, np.intp)
    return np.diff([*(term.start for term in design.terms), design.width])


def place(design: Design, coefficient: int) -> str:
    """The column of X behind a coefficient, for a message."""
    if isinstance(design, WideDesign):
        return f'column "{design.given[coefficient]}"' if design.given else f"column {coefficient}"
    return next(f'column "{term.name}"' for term in design.terms if coefficient < term.columns.stop)


def read_target(
    y: Any,
    n_rows: int,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    family: str | None = None,
    classes: np.ndarray | None = None,
) -> Target:
    """`classes`, which are sorted, may hold some that y lacks."""
    if family == SOFT:
        return _soft_target(read_shares(y, n_rows), read_weights(sample_weight, n_rows), offset, class_weight)
    labels, weight = read_labels(y, n_rows, classes, family), read_weights(sample_weight, n_rows)
    totals, factors = weigh_classes(labels.classes, class_totals(labels, weight), class_weight)
    outcome = Outcome(labels.codes, weight, read_offset(offset, n_rows, len(labels.classes), family))
    return Target(with_class_weights(outcome, factors), labels.classes, totals)


def _soft_target(shares: np.ndarray, weight: np.ndarray, offset: Any, class_weight: Any) -> Target:
    """It stands for a row for each class, weighted by its share. So a class's weight changes the shares too."""
    n_rows, n_classes = shares.shape
    classes, by_row = np.arange(n_classes), weight if weight.size else np.ones(n_rows)
    totals, factors = weigh_classes(classes, by_row @ shares, class_weight)
    if factors is not None:
        masses = shares @ factors
        weighted = shares * factors
        shares = np.divide(weighted, masses[:, None], out=weighted, where=masses[:, None] > 0)
        weight = by_row * masses
    outcome = Outcome(shares[:, 1].copy(), weight, read_offset(offset, n_rows, n_classes))
    if n_classes > 2:
        outcome = outcome._replace(y=shares.argmax(axis=1).astype(float), shares=shares)
    return Target(outcome, classes, totals)


def with_class_weights(outcome: Outcome, factors: np.ndarray | None) -> Outcome:
    if factors is None:
        return outcome
    by_row = factors[outcome.y.astype(np.intp)]
    return outcome._replace(weight=by_row * outcome.weight if outcome.weight.size else by_row)


def read_offset(offset: Any, n_rows: int, n_classes: int, family: str | None = None) -> np.ndarray:
    require_offset_allowed(offset, n_classes, family)
    return ABSENT if offset is None else per_row(offset, "offset", n_rows)


def require_offset_allowed(offset: Any, n_classes: int, family: str | None = None) -> None:
    if offset is not None:
        require(Family(response_of(family, n_classes)), "offset")


def rows_of(features: Features, outcome: Outcome) -> Block:
    if not outcome.weight.all():
        require_finite(features)
    return Block(features.matrix, outcome)


def require_finite(features: Features) -> None:
    """One pass over X."""
    every = np.ones(features.matrix.shape[1], bool)
    source = MemorySource.of(Block(features.matrix, Outcome(ABSENT)), centred=False)
    if source.sum(lambda block: np.count_nonzero(not_finite(block.X, every))):
        raise bad_value(features)


def remember(estimator: Any, design: Design, names: tuple[str, ...] | None) -> None:
    """Set `n_features_in_` and `feature_names_in_`, and keep what `read_like_training` needs."""
    estimator._design, estimator.n_features_in_ = design, _n_inputs(design)
    if names:
        estimator.feature_names_in_ = np.array(names, object)
    else:
        vars(estimator).pop("feature_names_in_", None)


def read_like_training(estimator: Any, X: Any, learning: bool = False) -> Features:
    """X at prediction, for an estimator that `remember` has seen or whose `coef_` was set by hand.

    With `learning` it is for a further fit, whose design gains any new levels.
    """
    require_here(X)
    design = getattr(estimator, "_design", None) or WideDesign(False, estimator.coef_.shape[-1], None)
    frame, known = Frame.of(X), getattr(estimator, "feature_names_in_", None)
    names = None if known is None else tuple(known.tolist())
    if (frame and frame.names) != names:
        _check_names(estimator, X)
    if frame is None and design.levels:
        raise InputError("The fit had categorical columns, so X must be a frame with the same columns.")
    if frame is not None:
        require_width(frame.shape[1], _n_inputs(design), type(estimator).__name__)
        if design.levels or (X := frame.as_one_array()) is None:
            ignore = getattr(estimator, "handle_unknown", "error") == "ignore"
            table = frame.as_table(design)
            design = _with_new_levels(design, table) if learning and isinstance(design, PlainDesign) else design
            return Features(_encoded(table, design, ignore and not learning), design, names)
    matrix = _read_array(X, from_scipy if learning else _sparse_rows)
    require_width(matrix.shape[1], design.width, type(estimator).__name__)
    return Features(matrix, design, names)


@contextmanager
def naming_bad_values(features: Features) -> Iterator[None]:
    """Turn the engine's `NotFiniteError` into an `InputError` that names the row and column."""
    try:
        yield
    except NotFiniteError:
        raise bad_value(features) from None


def bad_value(features: Features) -> InputError:
    """The error that says where X has NaN, infinity or a huge value, after some sum over it was not finite."""
    X, design = features.matrix, features.design
    with np.errstate(all="ignore"):
        is_bad = not_finite(X, np.ones(X.shape[1], bool))
        if is_bad.any():
            row = int(is_bad.argmax())
            values = X.rows(np.array([row])).to_array()[0]
            column = int(np.isfinite(values).argmin())
            return InputError(
                f"Input X contains {spelled(values[column])} in row {row}, {place(design, column)} "
                f"({is_bad.sum():,} of its rows are not finite). Drop those rows or fill them in, "
                "as sklearn.impute.SimpleImputer does."
            )
        column = int(X.transposed_times(np.ones((1, X.shape[0])), squared=True).argmax())
    return InputError(
        f"Sums over X overflow. Its largest values are in {place(design, column)}: "
        "rescale that, and any very large weights or offsets."
    )


def not_finite(X: Matrix, columns: np.ndarray) -> np.ndarray:
    """Whether each row has NaN or infinity in the columns marked."""
    return ~np.isfinite(X.times(NO_OVERFLOW * columns[None])[0])


def _with_new_levels(design: PlainDesign, table: Table) -> PlainDesign:
    """Levels that were sorted stay so, as one fit to all the rows would have them. Otherwise new ones come last."""
    columns = design.columns
    for at, (factor, column) in enumerate(zip(design.factors, table.columns.values(), strict=True)):
        if not (isinstance(factor, CategoricalFactor) and isinstance(column, Categories)):
            continue
        if new := [level for level in column.levels if factor.finder.find(level) is None]:
            levels, was_sorted = [*factor.levels, *new], list(factor.levels) == sorted_levels(factor.levels)
            columns[at] = columns[at]._replace(levels=sorted_levels(levels) if was_sorted else levels)
    return design if columns == design.columns else plain_design(columns, intercept=False)


def _n_inputs(design: Design) -> int:
    return len(design.terms) if design.levels else design.width


def _encoded(table: Table, design: Design, ignore_unknown: bool) -> Matrix:
    parts, known = design.encode(table, "ignore" if ignore_unknown else "nan", caller_checks=True)
    if not known.all():
        _require_labels(table)
        raise _unknown_level(table, design, int(known.argmin()))
    if sparse.csc_array in map(type, parts):
        return from_scipy(sparse.hstack([_as_sparse(part, table.n_rows) for part in parts], "csc", np.float64))
    # Boolean columns must not force a float64 copy of float32 ones.
    common = np.result_type(np.float32, *{part.dtype for part in parts if isinstance(part, np.ndarray)})
    return from_parts([p if isinstance(p, Codes) else p.astype(common, copy=False) for p in parts], table.n_rows)


def _as_sparse(part: Part, n_rows: int) -> sparse.csc_array:
    if isinstance(part, Codes):
        return from_codes([part], n_rows).to_scipy().tocsc()
    return part if sparse.issparse(part) else sparse.csc_array(part[:, None])


def _require_labels(table: Table) -> None:
    for name, column in table.columns.items():
        if isinstance(column, Categories) and column.has_gaps:
            raise InputError(
                f'X has a missing value (NaN) in row {column.missing().argmax()}, column "{name}". '
                'Drop that row, or fill it with a level such as "unknown".'
            )


def _unknown_level(table: Table, design: Design, row: int) -> InputError:
    labels = {name: c.levels[c.codes[row]] for name, c in table.columns.items() if isinstance(c, Categories)}
    factor = next(
        f for f in design.factors if isinstance(f, CategoricalFactor) and f.finder.find(labels[f.name]) is None
    )
    label = labels[factor.name]
    return InputError(
        f'Column "{factor.name}" has "{label}" in row {row}, a level that the fit did not see.'
        f'{offer(label, factor.levels)} With handle_unknown="ignore" it would add nothing to the logit.'
    )


def _read_array(X: Any, from_sparse: Callable[[Any], Matrix] = from_scipy) -> Matrix:
    if type(X) is not np.ndarray and sparse.issparse(X):
        require_table_shape(X.shape)
        require_real(X.dtype, "X")
        return from_sparse(X)
    values = as_array(X, "X")
    require_table_shape(values.shape)
    values = as_floats(values, "X")
    return RowMajor(values) if values.flags.carray else from_array(values)  # The usual case skips the checks.


def _sparse_rows(X: Any) -> Matrix:
    """For prediction, whose products need neither duplicate entries summed nor columns centred."""
    rows = X.tocsr()
    arrays = rows.indptr, rows.indices, as_floats(rows.data, "X")
    starts, indices, values = map(np.ascontiguousarray, arrays)
    return Sparse(starts, indices, values, X.shape[1])


def _check_names(estimator: Any, X: Any) -> None:
    """scikit-learn words the warning or error, so that users' filters for it keep working."""
    try:
        validate_data(estimator, X, reset=False, skip_check_array=True, ensure_2d=False)
    except ValueError as error:
        raise InputError(str(error)) from None
