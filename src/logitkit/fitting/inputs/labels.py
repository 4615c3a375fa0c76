"""y as classes and codes, or as soft labels, and the weights that go with it."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from logitkit.data.cells.cells import Cells, is_absent, library_of, raw_column
from logitkit.fitting.family import response_of
from logitkit.fitting.inputs.arrays import as_array, as_floats, per_row, require_length, require_real, spelled
from logitkit.formula.terms import SMALL_RANGE
from logitkit.responses.likelihood import ABSENT
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError, warn
from logitkit.runtime.threads import in_runs

PLAUSIBLE_CLASSES = 20  # Past this, labels of which most occur once are probably amounts.
FIRST_LABELS = 20  # So many usually show a third class, if there is one.
ROW_SUM_ERROR = 1e-5  # How far from 1 a row of probabilities may add up. A float32 softmax is well within it.


class OneClassError(InputError):
    """y has a single class."""


class Labels(NamedTuple):
    classes: np.ndarray  # Sorted, and of y's own type.
    codes: np.ndarray  # Each row's position among them, as float64.
    counts: np.ndarray  # Each one's rows.


def read_labels(y: Any, n_rows: int, classes: np.ndarray | None = None, family: str | None = None) -> Labels:
    """`classes`, which are sorted, may hold some that y lacks."""
    require_given(y)
    if library_of(y) and len(getattr(y, "shape", ())) == 1 and np.asarray(y[:1]).dtype.kind in "OU":
        require_length(len(y), "y", n_rows)
        cells = raw_column("y", y, "categories")  # The library finds distinct text without Python objects.
        assert isinstance(cells, Cells)
        labels = _from_cells(cells, np.dtype(object if library_of(y) == "pandas" else str))
    else:
        labels = _from_array(_as_column(y, n_rows))
    measured = "measurements" in response_of(family, len(labels.classes)).supports
    if labels.classes.dtype.kind == "f":
        _require_whole(labels, or_fractions=measured)
    if classes is not None:
        return _among(labels, classes)
    if len(labels.classes) > max(PLAUSIBLE_CLASSES, n_rows / 2) and not measured:
        warn(f"y has {len(labels.classes):,} classes in {n_rows:,} rows. Does it hold amounts, not labels?")
    return labels


def read_classes(classes: Any) -> np.ndarray:
    """The argument of `partial_fit`, sorted."""
    if isinstance(classes, str) or not isinstance(classes, Collection) or len(classes) < 2:
        raise InputError(f"classes must list two or more labels, such as [0, 1], not {classes!r}.")
    given = list(classes)
    return read_labels(2 * given, 2 * len(given)).classes  # Labels that each occur once would look like amounts.


def read_shares(y: Any, n_rows: int) -> np.ndarray:
    """Soft labels, as rows by classes. A vector holds the second of two classes' shares."""
    require_given(y)
    given = as_array(y, "y")
    given = given if given.ndim == 2 and given.shape[1] > 1 else _as_column(given, n_rows)
    require_length(len(given), "y", n_rows)
    shares = np.require(as_floats(given, "y"), np.float64, ["C", "A", "W"])
    if not (shares.min() >= 0 and shares.max() <= 1 + ROW_SUM_ERROR):
        at = tuple(np.argwhere(~((shares >= 0) & (shares <= 1 + ROW_SUM_ERROR)))[0])
        raise InputError(
            f"y has {shares[at]:g} in row {at[0]}, but with soft_labels=True it must hold probabilities from 0 to 1: "
            "a vector for two classes, or else rows by classes."
        )
    if shares.ndim == 1:
        shares = np.minimum(shares, 1)
        return np.column_stack([1 - shares, shares])
    sums = shares @ np.ones(shares.shape[1])
    if (errors := np.abs(sums - 1)).max() > ROW_SUM_ERROR:
        row = np.argmax(errors > ROW_SUM_ERROR)
        raise InputError(
            f"Row {row} of y adds up to {sums[row]:.7g}, not to 1. If y holds counts or rounded probabilities, "
            "divide each row by its sum, and give any counts as sample_weight."
        )
    return shares if errors.max() <= shares.shape[1] * np.finfo(float).eps else shares / sums[:, None]


def require_given(y: Any) -> None:
    if y is None:
        raise InputError("The fit requires y to be passed, but the target y is None.")


def read_weights(sample_weight: Any, n_rows: int, all_rows: bool = True) -> np.ndarray:
    """Unless these are `all_rows` of the fit, every weight may be zero."""
    if sample_weight is None:
        return ABSENT
    weight = per_row(sample_weight, "sample_weight", n_rows)
    if weight.min() < 0:
        row = np.argmax(weight < 0)
        raise InputError(f"sample_weight is negative in row {row}: {weight[row]:g}. Weights must be 0 or more.")
    if all_rows:
        _require_some_weight(weight)
    return weight


def class_totals(labels: Labels, weight: np.ndarray) -> np.ndarray:
    if not weight.size:
        return labels.counts.astype(np.float64)
    return np.bincount(labels.codes.astype(np.intp), weight, len(labels.classes))


def weigh_classes(classes: np.ndarray, totals: np.ndarray, class_weight: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Check each class's total weight. Returns the totals under `class_weight`, and each class's factor if any."""
    _require_some_weight(totals)
    factors = None if class_weight is None else _class_factors(class_weight, classes, totals)
    totals = totals if factors is None else totals * factors
    require_two_classes(classes)
    _require_some_weight(totals)
    return totals, factors


def _require_some_weight(weights: np.ndarray) -> None:
    if not weights.any():
        raise InputError("Every sample_weight is zero, so there is nothing to fit.")


def _class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise InputError(f'class_weight must be "balanced", a dict by class or None, not {class_weight!r}.')
    known = classes.tolist()
    unknown = [label for label in class_weight if label not in known]
    # A fold may lack a class that has a weight. That is no mistake if all the others have theirs.
    if unknown and any(label not in class_weight for label in known):
        raise InputError(f"class_weight names {unknown[0]!r}, which is not among the classes {known}.")
    for label, factor in class_weight.items():
        if not isinstance(factor, numbers.Real) or not 0 <= float(factor) < np.inf:
            raise InputError(f"class_weight for {label!r} must be a number, 0 or more, not {factor!r}.")
    return np.array([class_weight.get(label, 1.0) for label in known], float)


def require_two_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise OneClassError(
            f"The fit needs at least 2 classes in y, but the data contains only one class: {classes[0]}."
        )


def _as_column(y: Any, n_rows: int) -> np.ndarray:
    values = as_array(y, "y")
    if values.dtype.kind == "U" and values.ndim == 1 and isinstance(y, list | tuple):
        values = values if all(isinstance(label, str) for label in y) else np.array(y, object)  # NaN is not "nan".
    if values.ndim == 2 and values.shape[1] == 1:
        warn("A column-vector y was passed when a 1d array was expected. Use y.ravel().", DataConversionWarning)
        values = values[:, 0]
    if values.ndim != 1:
        advice = " For probabilities by class, set soft_labels=True." * (values.ndim == 2 and values.dtype.kind == "f")
        raise InputError(f"y should be a 1d array, a label for each row, but has the shape {values.shape}.{advice}")
    require_length(len(values), "y", n_rows)
    if values.dtype.kind not in "Mm":
        require_real(values.dtype, "y")
    return values


def _from_array(values: np.ndarray) -> Labels:
    labels = None if values.dtype == object else _two_classes(values) or _small_integers(values)
    if labels is None:
        import pandas as pd

        try:
            codes, distinct = pd.factorize(values)
        except TypeError as error:
            raise InputError(f"Unknown label type: y must hold numbers or text ({error}).") from error
        labels = _from_cells(Cells(codes, list(distinct)), values.dtype)
    return labels


def _two_classes(values: np.ndarray) -> Labels | None:
    """Two comparisons settle the usual case, many times faster than hashing or sorting."""
    if len(set(values[:FIRST_LABELS].tolist())) > 2:
        return None
    for run in tiles(len(values), 1):
        if (differs := values[run] != values[0]).any():
            break
    else:
        return None
    classes, codes = np.sort(values[[0, run.start + differs.argmax()]]), np.empty(len(values))

    def count(rows: slice) -> tuple[int, int]:
        codes[rows] = is_second = values[rows] == classes[1]
        return int(np.count_nonzero(values[rows] == classes[0])), int(np.count_nonzero(is_second))

    counts = np.sum(in_runs(count, len(values)), axis=0)
    return Labels(classes, codes, counts) if counts.sum() == len(values) else None


def _small_integers(values: np.ndarray) -> Labels | None:
    """Small non-negative integers are counted directly, without hashing."""
    if values.dtype.kind != "i" or values.min() < 0 or values.max() > SMALL_RANGE:
        return None
    counts = np.bincount(values)
    present = np.flatnonzero(counts)
    codes = values.astype(np.float64) if counts.all() else (np.cumsum(counts > 0) - 1.0).take(values)
    return Labels(present.astype(values.dtype), codes, counts[present])


def _from_cells(cells: Cells, dtype: np.dtype) -> Labels:
    used = [at for at, count in enumerate(cells.counts) if count and not is_absent(cells.values[at])]
    values, counts = [cells.values[at] for at in used], np.take(cells.counts, used)
    if counts.sum() < len(cells.codes):
        row = np.isin(cells.codes, used).argmin()
        raise InputError(f"Input y contains NaN, a missing label, in row {row}. Drop that row.")
    if dtype.kind in "OU" and (others := [at for at in used if not isinstance(cells.values[at], str)]):
        if not all(isinstance(value, numbers.Real | np.bool_) for value in values):
            _, where = cells.first(others, "row {}".format)
            raise InputError(f"Unknown label type in {where} of y. Labels must be all text or all whole numbers.")
        dtype = np.array(values).dtype
    classes = np.array(values, dtype)
    order, rank = classes.argsort(), np.zeros(len(cells.values))
    rank[np.array(used)[order]] = np.arange(len(used))
    return Labels(classes[order], rank.take(cells.codes), counts[order])


def _require_whole(labels: Labels, or_fractions: bool) -> None:
    whole = np.isfinite(labels.classes) & (or_fractions | (labels.classes == np.floor(labels.classes)))
    if whole.all():
        return
    row = whole[labels.codes.astype(np.intp)].argmin()
    value = labels.classes[int(labels.codes[row])]
    if not np.isfinite(value):
        raise InputError(f"Input y contains {spelled(value)} in row {row}. Drop that row.")
    raise InputError(
        f"Unknown label type: continuous. y has {value:g} in row {row}, but must hold classes. "
        "For probabilities, set soft_labels=True. For counts of successes, use logitkit.fit with trials=."
    )


def _among(labels: Labels, classes: np.ndarray) -> Labels:
    position = {label: at for at, label in enumerate(classes.tolist())}
    codes = np.array([position.get(label, -1) for label in labels.classes.tolist()], float)
    found = codes[labels.codes.astype(np.intp)]
    if codes.min() < 0:
        row = found.argmin()
        raise InputError(
            f"y has {labels.classes[int(labels.codes[row])]} in row {row}, "
            f"which is not among the classes {classes.tolist()}."
        )
    return Labels(classes, found, np.bincount(found.astype(np.intp), minlength=len(classes)))
