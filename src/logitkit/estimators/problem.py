"""From X, y and an estimator's settings to the problem that the engine solves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr
from sklearn import exceptions

from logitkit.backends.dispatch import paired, read_elsewhere
from logitkit.data.table import Label
from logitkit.estimators import settings
from logitkit.fitting.family import require
from logitkit.fitting.inputs.arrays import is_elsewhere, is_remote
from logitkit.fitting.inputs.reading import SOFT, Features, Target, read_features, read_target, rows_of
from logitkit.fitting.options import FamilyName, FitOptions
from logitkit.fitting.problem import Grouping, Problem
from logitkit.formula.design import for_model
from logitkit.formula.terms import plain
from logitkit.matrices.memory import MemorySource
from logitkit.responses.likelihood import Outcome
from logitkit.responses.response import Classes
from logitkit.runtime import errors
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError
from logitkit.solvers.solution import Stopping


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

    def task(self, data: Data, alpha: float, l1_ratio: float, anywhere: bool = False) -> Task:
        """With `anywhere`, rows that are on a Dask cluster or a device stay there."""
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
            features = read_features(data.X, alpha > 0 and (factors is None or factors > 0), intercept)
            target = read_target(data.y, features.matrix.shape[0], *data[2:], self.class_weight, family)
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
            grouping=_grouping(target) if soft else None,
        )
        if self.bounds is not None:
            require(problem.family, "bounds")
            problem = replace(problem, bounds=settings.bounds(self.bounds, features.design))
        if np.count_nonzero(target.totals) < 2 and not (self.allows_one_class and alpha):
            raise InputError(f"{weightless(target)} This fit needs at least 2 classes with some weight.")
        name = getattr(data.y, "name", None)
        return Task(problem, features, target, name if isinstance(name, str) and name else "y")


def _grouping(target: Target) -> Grouping:
    """The least loss of soft labels is their entropy, and the deviance is measured from that."""
    shares, weight = shares_of(target.outcome), target.outcome.weights()
    entropy = sum(weight[rows] @ entr(shares[rows]).sum(axis=1) for rows in tiles(*shares.shape))
    return Grouping(target.totals[0], target.totals[1:].sum(), 0.0, float(entropy))


def shares_of(outcome: Outcome) -> np.ndarray:
    """Its soft labels, as rows by classes."""
    return outcome.shares if outcome.shares.size else np.column_stack([1 - outcome.y, outcome.y])


def weightless(target: Target) -> str:
    return f"Every row of class {target.classes[target.totals.argmin()]} has a weight of zero."


def labels_of(classes: np.ndarray) -> tuple[Label, ...]:
    return tuple(map(plain, (classes.astype(str) if classes.dtype.kind in "MmS" else classes).tolist()))
