"""An estimator's settings: checked, and turned with X and y into the engine's problem."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr
from sklearn import exceptions

from logitkit.backends.dispatch import paired, read_elsewhere
from logitkit.data.table import Label
from logitkit.fitting.bounds import bounds_by_name, checked_limits, with_intercept
from logitkit.fitting.family import require
from logitkit.fitting.inputs.arrays import as_array, as_floats, is_elsewhere, is_remote
from logitkit.fitting.inputs.features import (
    SOFT,
    Features,
    Target,
    place,
    read_features,
    read_offset,
    read_target,
    rows_of,
    widths,
)
from logitkit.fitting.inputs.labels import read_weights
from logitkit.fitting.options import FamilyName, FitOptions
from logitkit.fitting.problem import Problem, TrialSums
from logitkit.formula.design import Design, WideDesign, for_model
from logitkit.formula.terms import plain
from logitkit.matrices.building import occupied_columns, renumbered
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import Classes
from logitkit.runtime import errors
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError, InputTypeError, warn
from logitkit.solvers.columns import Bounds
from logitkit.solvers.solution import Stopping

DEFAULT_STOPPING = Stopping()
CERTAIN_LOGIT = 36.0  # The logit of a probability that is 1 to rounding.
SOLVERS = (
    *("auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram"),
    *("newton-cg", "newton-cholesky", "sag", "saga"),
)
# Empty columns are looked for up to this many entries for each column, and left out if at most this share is occupied.
ENTRIES_PER_COLUMN, MOST_OCCUPIED = 20, 0.8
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


# From X, y and an estimator's settings to the problem that the engine solves.


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either logitkit's or scikit-learn's catches it."""


class Data(NamedTuple):
    """As the user gave them."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any


class Task(NamedTuple):
    problem: Problem
    features: Features
    target: Target
    target_name: str

    def without_empty_columns(self, least_alpha: float) -> Task:
        """A penalty holds their coefficients at 0. Hashing leaves so many that they would be most of a fit's work."""
        problem, design = self.problem, self.features.design
        if not (least_alpha and isinstance(source := problem.source, MemorySource) and isinstance(design, WideDesign)):
            return self
        if not isinstance(X := source.whole.X, Sparse | Mixed) or X.cost.values > ENTRIES_PER_COLUMN * design.width:
            return self
        kept, factors, limits = occupied_columns(X), problem.penalty_factor, problem.bounds
        if factors is not None:
            kept |= factors == 0
        if limits:
            kept |= limits.reached(np.zeros(1))[1:]
        columns = np.flatnonzero(kept)
        factors, of_theta = None if factors is None else factors[columns], np.append(0, 1 + columns)
        if not 0 < len(columns) <= MOST_OCCUPIED * design.width or (factors is not None and not factors.any()):
            return self
        intercept = problem.intercept  # So that `describe` does not keep the rows alive.
        narrow = replace(
            problem,
            source=MemorySource(source.whole._replace(X=renumbered(X, kept)), source.centre[columns]),
            describe=lambda: WideDesign(intercept, len(columns), tuple(design.names[j] for j in columns)),
            penalty_factor=factors,
            start=None if problem.start is None else problem.start[:, of_theta],
            bounds=limits and Bounds(limits.lower[of_theta], limits.upper[of_theta]),
        )
        return self._replace(problem=narrow, features=self.features._replace(kept=columns))

    def coefficients(self, thetas: np.ndarray, then_intercept: bool = False) -> np.ndarray:
        """From thetas of the problem, along the last axis: a new array with one for each column of X."""
        width, kept = self.features.matrix.shape[1], self.features.kept
        found = np.zeros((*thetas.shape[:-1], width + then_intercept))
        found[..., slice(width) if kept is None else kept] = thetas[..., 1:]
        if then_intercept:
            found[..., -1] = thetas[..., 0]
        return found


@dataclass(frozen=True)
class Setup:
    """The settings that one fit, a path and a cross-validation share, not yet checked."""

    fit_intercept: Any = True
    class_weight: Any = None
    penalty_factor: Any = None
    standardize: Any = False
    bounds: Any = None
    soft_labels: Any = False
    tol: Any = DEFAULT_STOPPING.tol
    max_iter: Any = DEFAULT_STOPPING.max_iter
    family: FamilyName | None = None
    allows_one_class: bool = False  # If it has a penalty.

    def task(
        self,
        data: Data,
        alpha: float,
        l1_ratio: float,
        anywhere: bool = False,
        many_labels: bool = False,
        read: tuple[Features, Target] | None = None,
    ) -> Task:
        """With `anywhere`, rows on a Dask cluster or a device stay there. With `many_labels`, y is left unread.

        `read` is X and y, if the caller has read them already.
        """
        intercept = flag("fit_intercept", self.fit_intercept)
        standardize = flag("standardize", self.standardize)
        stopping = Stopping(number("tol", self.tol), count("max_iter", self.max_iter, 0))
        factors = None if self.penalty_factor is None else number_list("penalty_factor", self.penalty_factor)
        soft = flag("soft_labels", self.soft_labels)
        family = SOFT if soft else self.family
        if soft and is_remote(data.X):
            raise InputError("soft_labels=True is not available on Dask or on a device. Give X as a NumPy array.")
        data = Data(*paired(**data._asdict()))
        if anywhere and not soft and is_elsewhere(data.X):
            features, target, source, kind = read_elsewhere(data, self.class_weight, intercept, family)
        else:
            features = (
                read[0] if read else read_features(data.X, alpha > 0 and (factors is None or factors > 0), intercept)
            )
            n_rows = features.matrix.shape[0]
            if many_labels:
                target = _target_without_y(data, n_rows)
            else:
                target = read[1] if read else read_target(data.y, n_rows, *data[2:], self.class_weight, family)
            source, kind = MemorySource.of(rows_of(features, target.outcome), intercept), Problem
        problem = kind(
            source,
            Classes(labels_of(target.classes), int(np.argmax(target.totals > 0)), tuple(target.totals.tolist())),
            intercept,
            partial(for_model, features.design, intercept),
            FitOptions(family, weight_kind="frequency", alpha=alpha, l1_ratio=l1_ratio, standardize=standardize),
            penalty_factor=None if factors is None else by_coefficient("penalty_factor", factors, features.design),
            class_weighted=self.class_weight is not None,
            has_offset=data.offset is not None,
            stopping=stopping,
            trial_sums=_trial_sums(target) if soft else None,
        )
        if self.bounds is not None:
            require(problem.family, "bounds")
            problem = replace(problem, bounds=bounds(self.bounds, features.design))
        if np.count_nonzero(target.totals) < 2 and not (self.allows_one_class and alpha):
            raise InputError(f"{weightless(target)} This fit needs at least 2 classes with some weight.")
        name = getattr(data.y, "name", None)
        return Task(problem, features, target, name if isinstance(name, str) and name else "y")


def _target_without_y(data: Data, n_rows: int) -> Target:
    """What many labels share: the weights and the offset. Until a label's own y comes, each row is half an event."""
    weight, offset = read_weights(data.sample_weight, n_rows), read_offset(data.offset, n_rows, 2)
    outcome = Outcome(np.full(n_rows, 0.5), weight, offset)
    return Target(outcome, np.arange(2), np.full(2, outcome.weights().sum() / 2))


def _trial_sums(target: Target) -> TrialSums:
    """The least loss of soft labels is their entropy, and the deviance is measured from that."""
    shares, weight = shares_of(target.outcome), target.outcome.weights()
    entropy = sum(weight[rows] @ entr(shares[rows]).sum(axis=1) for rows in tiles(*shares.shape))
    return TrialSums(target.totals[0], target.totals[1:].sum(), 0.0, float(entropy))


def shares_of(outcome: Outcome) -> np.ndarray:
    """Its soft labels, as rows by classes."""
    return outcome.shares if outcome.shares.size else np.column_stack([1 - outcome.y, outcome.y])


def weightless(target: Target) -> str:
    return f"Every row of class {target.classes[target.totals.argmin()]} has a weight of zero."


def labels_of(classes: np.ndarray) -> tuple[Label, ...]:
    return tuple(map(plain, (classes.astype(str) if classes.dtype.kind in "MmS" else classes).tolist()))
