"""The one place where every estimator checks X, y, weights and offsets.

NaN and infinity in X show in the first product with it, and only then is their place looked for. X is
searched in advance only where some rows may never enter a product, as those without weight.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from logitkit.fitting.family import Family, require, response_of
from logitkit.fitting.inputs import frames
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
from logitkit.fitting.inputs.labels import class_totals, read_labels, read_weights, weigh_classes
from logitkit.fitting.inputs.layout import Layout
from logitkit.matrices.building import from_array, from_scipy
from logitkit.matrices.matrix import Matrix
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.row_major import RowMajor
from logitkit.matrices.source import Block
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.errors import Caution, InputError, warn
from logitkit.solvers.objective import NotFiniteError

NO_OVERFLOW = 1e-100  # Finite values times this have a finite sum.


class Features(NamedTuple):
    """X, not centred, and what is needed to read another X the same way."""

    matrix: Matrix
    layout: Layout
    cautions: tuple[Caution, ...] = ()  # On how the columns were read. Each has been warned of.


@dataclass(frozen=True, eq=False)
class Target:
    outcome: Outcome  # Its weights include the class weights.
    classes: np.ndarray
    totals: np.ndarray  # Each class's weight.


def read_features(X: Any, penalised: bool | np.ndarray = True, intercept: bool = True) -> Features:
    """X at fit. The other arguments choose how categories are coded; `penalised` may go by column of X."""
    require_here(X)
    frame = frames.Frame.of(X)
    if frame is None:
        matrix = _read_array(X)
        return Features(matrix, Layout(matrix.shape[1]))
    n, p = X.shape
    require_table_shape((n, p))
    layout = Layout(p, frame.names())
    frames.require_distinct(layout.names or ())
    if (numbers := frame.as_one_array()) is not None:
        return Features(_read_array(numbers), layout)
    notes: list[str] = []
    columns = frame.columns(layout, notes)
    by_column = np.broadcast_to(penalised if np.shape(penalised) == (p,) else np.any(penalised), p)
    layout = replace(layout, codings=frames.learn_codings(columns, by_column, intercept))
    matrix = frames.assemble(columns, layout, n, ignore_unknown=False)
    cautions = tuple(note for note in notes if isinstance(note, Caution))
    for caution in cautions:
        warn(caution)
    return Features(matrix, layout, cautions)


def read_target(
    y: Any,
    n_rows: int,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    family: str | None = None,
) -> Target:
    labels, weight = read_labels(y, n_rows, family=family), read_weights(sample_weight, n_rows)
    totals, factors = weigh_classes(labels.classes, class_totals(labels, weight), class_weight)
    outcome = Outcome(labels.codes, weight, read_offset(offset, n_rows, len(labels.classes), family))
    return Target(with_class_weights(outcome, factors), labels.classes, totals)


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


def remember(estimator: Any, layout: Layout) -> None:
    """Set `n_features_in_` and `feature_names_in_`, and keep what `read_like_training` needs."""
    estimator._layout, estimator.n_features_in_ = layout, layout.n_inputs
    if layout.names:
        estimator.feature_names_in_ = np.array(layout.names, object)
    else:
        vars(estimator).pop("feature_names_in_", None)


def read_like_training(estimator: Any, X: Any) -> Features:
    """X at prediction, for an estimator that `remember` has seen or whose `coef_` was set by hand."""
    require_here(X)
    layout = getattr(estimator, "_layout", None) or Layout(estimator.coef_.shape[-1])
    frame = frames.Frame.of(X)
    if (frame and frame.names()) != layout.names:
        _check_names(estimator, X)
    if frame is None and layout.codings:
        raise InputError("The fit had categorical columns, so X must be a frame with the same columns.")
    if frame is not None:
        require_table_shape(X.shape)
        require_width(X.shape[1], layout.n_inputs, type(estimator).__name__)
        if layout.codings or (X := frame.as_one_array()) is None:
            ignore = getattr(estimator, "handle_unknown", "error") == "ignore"
            return Features(frames.assemble(frame.columns(layout), layout, len(frame.data), ignore), layout)
    matrix = _read_array(X, _sparse_rows)
    require_width(matrix.shape[1], layout.n_inputs, type(estimator).__name__)
    return Features(matrix, layout)


@contextmanager
def naming_bad_values(features: Features) -> Iterator[None]:
    """Turn the engine's `NotFiniteError` into an `InputError` that names the row and column."""
    try:
        yield
    except NotFiniteError:
        raise bad_value(features) from None


def bad_value(features: Features) -> InputError:
    """The error that says where X has NaN, infinity or a huge value, after some sum over it was not finite."""
    X, layout, _ = features
    with np.errstate(all="ignore"):
        is_bad = not_finite(X, np.ones(X.shape[1], bool))
        if is_bad.any():
            row = int(is_bad.argmax())
            values = X.rows(np.array([row])).to_array()[0]
            column = int(np.isfinite(values).argmin())
            return InputError(
                f"Input X contains {spelled(values[column])} in row {row}, {layout.place(column)} "
                f"({is_bad.sum():,} of its rows are not finite). Drop those rows or fill them in, "
                "as sklearn.impute.SimpleImputer does."
            )
        column = int(X.transposed_times(np.ones((1, X.shape[0])), squared=True).argmax())
    return InputError(
        f"Sums over X overflow. Its largest values are in {layout.place(column)}: "
        "rescale that, and any very large weights or offsets."
    )


def not_finite(X: Matrix, columns: np.ndarray) -> np.ndarray:
    """Whether each row has NaN or infinity in the columns marked."""
    return ~np.isfinite(X.times(NO_OVERFLOW * columns[None])[0])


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
