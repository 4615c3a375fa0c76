"""Checks of an estimator's settings, and the warning that both libraries' filters catch."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from sklearn import exceptions

from logitkit.fitting.bounds import bounds_by_name, checked_limits, with_intercept
from logitkit.fitting.inputs.arrays import as_array, as_floats
from logitkit.fitting.inputs.features import place, widths
from logitkit.formula.design import Design
from logitkit.runtime import errors
from logitkit.runtime.errors import InputError, InputTypeError, warn
from logitkit.solvers.columns import Bounds
from logitkit.solvers.solution import Stopping

DEFAULT_STOPPING = Stopping()
SOLVERS = (
    *("auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram"),
    *("newton-cg", "newton-cholesky", "sag", "saga"),
)
_UNSET = ("auto", "deprecated", "warn")  # What scikit-learn's get_params gives for one that was not set.


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value in _UNSET)


def number(name: str, value: Any, most: float = math.inf) -> float:
    """Finite, and from 0 to `most`."""
    is_number = isinstance(value, float | int | numbers.Real)  # The plain types first, for speed.
    if is_number and 0 <= value <= most and value < math.inf:
        return float(value)
    span = "0 or more" if most == math.inf else f"from 0 to {most:g}"
    raise (InputError if is_number else InputTypeError)(f"{name} must be a number, {span}, not {value!r}.")


def number_list(name: str, values: Any, most: float = math.inf) -> np.ndarray:
    array = as_floats(as_array(values, name), name).astype(np.float64)
    if array.ndim != 1 or not array.size:
        raise InputError(f"{name} must be a list of one or more numbers, not {values!r}.")
    if not (allowed := np.isfinite(array) & (array >= 0) & (array <= most)).all():
        number(f"{name}[{allowed.argmin()}]", float(array[allowed.argmin()]), most)
    return array


def count(name: str, value: Any, least: int) -> int:
    if isinstance(value, int | numbers.Integral) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def grid(name: str, value: Any) -> int | np.ndarray:
    """How many values to choose, or the values themselves."""
    if isinstance(value, numbers.Integral):
        return count(name, value, 1)
    return number_list(name, value)


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_) or (isinstance(value, int) and value in (0, 1)):
        return bool(value)
    raise InputTypeError(f"{name} must be True or False, not {value!r}.")


def choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(f'"{option}"' for option in choices)
        raise InputError(f"{name} must be one of {listed}, not {value!r}.")


def alpha_from_C(name: str, C: Any) -> float:
    if not isinstance(C, numbers.Real) or not float(C) > 0:
        raise InputError(f"{name} must be a number above 0, not {C!r}.")
    return number(f"1/{name}", 1 / float(C))


def l1_ratios_under(penalty: Any, given: list[float], name: str) -> list[float]:
    """`penalty` is the older way to ask for ridge or lasso, and overrules the ratios, as it always did."""
    if is_unset(penalty):
        return given
    choice("penalty", penalty, ("l1", "l2", "elasticnet", "auto"))
    if penalty == "elasticnet":
        return given
    implied = [float(penalty == "l1")]
    if any(given) and given != implied:
        warn(f'{name} is ignored, because penalty="{penalty}". Leave penalty out to use it.')
    return implied


def check_legacy(solver: Any, multi_class: Any) -> None:
    choice("solver", solver, SOLVERS)
    if multi_class == "ovr":
        raise InputError(
            'multi_class="ovr" is not supported. For one model of each class against the rest, '
            "wrap the estimator in sklearn.multiclass.OneVsRestClassifier."
        )
    if not is_unset(multi_class):
        choice("multi_class", multi_class, ("auto", "multinomial"))


def bounds(given: Any, design: Design) -> Bounds | None:
    """Limits by name, or lower and upper ones: each None, a number, or one for each column."""
    if hasattr(given, "items"):
        return bounds_by_name(checked_limits(given), design) if len(given) else None
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != 2:
        raise InputTypeError(
            "bounds must map columns to pairs, or be a pair of arrays: the lower limits and the upper."
        )
    if len(widths(design)) == 2 and all(isinstance(side, tuple) and len(side) == 2 for side in given):
        raise InputError(
            f"bounds={given!r} could be a pair for each column, or the lower limits and the upper. "
            "Write the latter as two lists: ([lower, lower], [upper, upper])."
        )
    lower, upper = (_limits(side, open_end, design) for side, open_end in zip(given, (-np.inf, np.inf), strict=True))
    if not (sound := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        at = int(sound.argmin())
        raise InputError(f"The bounds on {place(design, at)} leave it no value: from {lower[at]:g} to {upper[at]:g}.")
    return with_intercept(lower, upper)


def _limits(side: Any, open_end: float, design: Design) -> np.ndarray:
    given = np.array(side, object)
    limits = as_floats(np.where(np.equal(given, None), open_end, given), "bounds").astype(np.float64)  # type: ignore[call-overload]
    return by_coefficient(
        "Each side of bounds", limits.ravel() if limits.ndim else np.full(design.width, limits), design
    )


def by_coefficient(name: str, factors: np.ndarray, design: Design) -> np.ndarray:
    """From one for each column of X, or one for each coefficient."""
    repeats = widths(design)
    if len(factors) == len(repeats):
        return np.repeat(factors, repeats)
    if len(factors) != design.width:
        raise InputError(f"{name} has {len(factors)} entries, but X has {len(repeats)} columns.")
    return factors


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either logitkit's or scikit-learn's catches it."""
