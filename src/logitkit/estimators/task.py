"""From X, y and an estimator's settings to the problem that the engine solves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from logitkit.backends.dispatch import paired, read_elsewhere
from logitkit.data.table import Label
from logitkit.estimators import settings
from logitkit.fitting.family import require
from logitkit.fitting.inputs.arrays import is_elsewhere, is_remote
from logitkit.fitting.inputs.features import SOFT, Features, Target, read_features, read_target, rows_of
from logitkit.fitting.options import FamilyName, FitOptions
from logitkit.fitting.problem import Problem, TrialSums
from logitkit.formula.design import WideDesign, for_model
from logitkit.formula.terms import plain
from logitkit.matrices.building import occupied_columns, renumbered
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.sparse import Sparse
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import Classes
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Bounds
from logitkit.solvers.solution import Stopping

CERTAIN_LOGIT = 36.0  # The logit of a probability that is 1 to rounding.
# Empty columns are looked for up to this many entries for each column, and left out if at most this share is occupied.
ENTRIES_PER_COLUMN, MOST_OCCUPIED = 20, 0.8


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
    tol: Any = settings.DEFAULT_STOPPING.tol
    max_iter: Any = settings.DEFAULT_STOPPING.max_iter
    family: FamilyName | None = None
    allows_one_class: bool = False  # If it has a penalty.

    def task(
        self,
        data: Data,
        alpha: float,
        l1_ratio: float,
        anywhere: bool = False,
        features: Features | None = None,
        read_y: Callable[[int], Target] | None = None,
    ) -> Task:
        """With `anywhere`, rows on a Dask cluster or a device stay there.

        A caller that reads X or y in its own way gives `features`, or `read_y`, which takes the number of rows.
        """
        intercept = settings.flag("fit_intercept", self.fit_intercept)
        standardize = settings.flag("standardize", self.standardize)
        stopping = Stopping(settings.number("tol", self.tol), settings.count("max_iter", self.max_iter, 0))
        factors = None if self.penalty_factor is None else settings.number_list("penalty_factor", self.penalty_factor)
        soft = settings.flag("soft_labels", self.soft_labels)
        family = SOFT if soft else self.family
        if soft and is_remote(data.X):
            raise InputError("soft_labels=True is not available on Dask or on a device. Give X as a NumPy array.")
        data = Data(*paired(**data._asdict()))
        if anywhere and not soft and is_elsewhere(data.X):
            features, target, source, kind = read_elsewhere(data, self.class_weight, intercept, family)
        else:
            features = features or read_features(data.X, alpha > 0 and (factors is None or factors > 0), intercept)
            n_rows = features.matrix.shape[0]
            target = read_y(n_rows) if read_y else read_target(data.y, n_rows, *data[2:], self.class_weight, family)
            source, kind = MemorySource.of(rows_of(features, target.outcome), intercept), Problem
        problem = kind(
            source,
            Classes(labels_of(target.classes), int(np.argmax(target.totals > 0)), tuple(target.totals.tolist())),
            intercept,
            partial(for_model, features.design, intercept),
            FitOptions(family, weight_kind="frequency", alpha=alpha, l1_ratio=l1_ratio, standardize=standardize),
            penalty_factor=None
            if factors is None
            else settings.by_coefficient("penalty_factor", factors, features.design),
            class_weighted=self.class_weight is not None,
            has_offset=data.offset is not None,
            stopping=stopping,
            trial_sums=_trial_sums(target) if soft else None,
        )
        if self.bounds is not None:
            require(problem.family, "bounds")
            problem = replace(problem, bounds=settings.bounds(self.bounds, features.design))
        if np.count_nonzero(target.totals) < 2 and not (self.allows_one_class and alpha):
            raise InputError(f"{weightless(target)} This fit needs at least 2 classes with some weight.")
        name = getattr(data.y, "name", None)
        return Task(problem, features, target, name if isinstance(name, str) and name else "y")


def _trial_sums(target: Target) -> TrialSums:
    """The least loss of soft labels is their entropy, and the deviance is measured from that."""
    shares, weight = shares_of(target.outcome), target.outcome.weights()
    entropy = sum(weight[rows] @ entr(shares[rows]).sum(axis=1) for rows in tiles(*shares.shape))
    return TrialSums(target.totals[0], target.totals[1:].sum(), 0.0, float(entropy))


def shares_of(outcome: Outcome) -> np.ndarray:
    """Its soft labels, as rows by classes."""
    return outcome.shares if outcome.shares.size else np.column_stack([1 - outcome.y, outcome.y])


def certain_theta(problem: Problem) -> np.ndarray:
    """For rows of one class. The objective falls to 0 as the intercepts part, whatever the columns."""
    present = np.array(problem.classes.totals) > 0
    logits = CERTAIN_LOGIT * (present - 0.5 if len(present) > 2 else 2 * present[1:] - 1.0)
    theta = np.column_stack([logits, np.zeros((len(logits), problem.source.shape[1]))])
    return theta.clip(*problem.bounds) if problem.bounds else theta


def weightless(target: Target) -> str:
    return f"Every row of class {target.classes[target.totals.argmin()]} has a weight of zero."


def labels_of(classes: np.ndarray) -> tuple[Label, ...]:
    return tuple(map(plain, (classes.astype(str) if classes.dtype.kind in "MmS" else classes).tolist()))
