"""Going back to the training rows, which may be views of a frame that its owner has since changed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.errors import InputError
from logitkit.fitting.problem import Problem, Training, require_rows
from logitkit.fitting.record import FitRecord
from logitkit.fitting.uncertainty import model_uncertainty
from logitkit.inference.information import Information
from logitkit.inference.rank import without_aliases
from logitkit.likelihoods.likelihood import Outcome
from logitkit.matrices import parts
from logitkit.objective.hessian import Hessian, evaluate_with_hessian
from logitkit.objective.objective import Objective
from logitkit.results.coefficients import require_covariance, standard_errors
from logitkit.sources.memory import MemorySource
from logitkit.tables.table import Table

SAME_LOSS = 1e-11  # Relative. Sums taken in another order agree to this.
SAME_LOGIT = 1e-15  # Relative to the terms of a logit, which may be far larger than their sum.


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fit as the engine sees it."""

    record: FitRecord
    objective: Objective  # Its aliased columns are not free.
    theta: np.ndarray

    @property
    def combinations(self) -> np.ndarray:
        """A row for each entry of `coef.ravel()`, which gives it from `theta.ravel()`."""
        k, width = self.objective.shape
        baseline, classes = self.record.classes.baseline, np.eye(k)
        against = np.delete(classes - classes[baseline], baseline, axis=0) if k > 1 else classes
        return np.kron(against, self.objective.to_original(np.eye(width)).T[width - len(self.record.terms) :])

    def hessian(self) -> Hessian:
        return Hessian(self.objective, evaluate_with_hessian(self.objective, self.theta).extra)

    def with_model_errors(self) -> FitRecord:
        """The record as it would be without a sandwich. The same coefficients are withheld."""
        record, objective = self.record, self.objective
        hessian, intercept = evaluate_with_hessian(objective, self.theta).extra, record.design.intercept
        withheld = np.pad(np.isnan(standard_errors(record)), [(0, 0), (int(not intercept), 0)], constant_values=True)
        errors = model_uncertainty(Information(objective, hessian, record.classes.baseline), withheld, intercept)
        estimate = replace(
            record.estimate, covariance=errors.covariance, covariance_kind=errors.kind, covariance_root=errors.root
        )
        return replace(record, estimate=estimate)


class Rows(NamedTuple):
    table: Table
    outcome: Outcome
    parts: list[parts.Part]
    logits: np.ndarray  # Against the baseline, offset included.


def fitted(record: FitRecord, training: Training | None, what: str) -> Fitted:
    """For a fit that allows inference. `what` is the question, for when it cannot be answered."""
    require_covariance(record)
    problem = require_rows(training, what).problem
    theta = require_unchanged(record, problem, what)
    return Fitted(record, without_aliases(problem.objective(0.0))[0], theta)


def require_unchanged(record: FitRecord, problem: Problem, what: str) -> np.ndarray:
    """Theta for the problem's source, once a pass has shown that its loss is still the record's."""
    objective = problem.objective(0.0)
    coef = np.pad(record.estimate.coef, [(0, 0), (int(not problem.intercept), 0)])
    theta = objective.from_original(_every_logit(record, coef))
    _check_loss(record, problem, objective.evaluate(theta).loss, what)
    return theta


def in_memory(training: Training, what: str) -> tuple[Table, MemorySource]:
    if training.table is None or not isinstance(training.problem.source, MemorySource):
        raise InputError(
            f"{what} needs the training rows in memory, and this model's were read in blocks. "
            "Fit again on a table in memory, or on a sample of it."
        )
    return training.table, training.problem.source


def unchanged_rows(record: FitRecord, training: Training, what: str) -> Rows:
    """The table and its design. The table is checked itself, as the engine may hold a copy."""
    table, source = in_memory(training, what)
    outcome, coef, first = source.whole.outcome, record.estimate.coef, int(record.design.intercept)
    encoded = record.design.encode(table, "reference")
    logits = parts.logits(encoded.parts, coef[:, first:], coef[:, :first].sum(axis=1), table.n_rows)
    logits += outcome.offset if outcome.offset.size else 0
    loss, _ = training.problem.likelihood.residuals(_every_logit(record, logits), outcome)
    _check_loss(record, training.problem, loss if encoded.valid.all() else np.nan, what)
    return Rows(table, outcome, encoded.parts, logits)


def _every_logit(record: FitRecord, compared: np.ndarray) -> np.ndarray:
    """With many classes the engine has a logit for the baseline too."""
    return compared if len(compared) == 1 else np.insert(compared, record.classes.baseline, 0.0, axis=0)


def _check_loss(record: FitRecord, problem: Problem, loss: float, what: str) -> None:
    estimate, first = record.estimate, int(problem.intercept)
    expected = estimate.deviance / 2 + (problem.grouping.saturated_loss if problem.grouping else 0)
    gap = abs(loss - expected) - SAME_LOSS * expected
    if gap <= 0:
        return
    # No row's loss moves faster than its weight times its logit, which is rounded in proportion to its terms.
    total = sum(record.classes.totals)
    squares = problem.source.sum(lambda block: block.X.transposed_times(block.outcome.weights()[None], True)[0])
    sizes = np.abs(problem.source.centre) + np.sqrt(squares / total)
    terms = np.abs(estimate.coef[:, first:] * sizes).sum() + np.abs(estimate.coef[:, :first]).sum()
    if not gap <= SAME_LOGIT * terms * total < np.inf:
        raise InputError(
            f"{what} needs the training rows as they were, and the data has been changed since the fit. "
            "Fit again, or give logitkit.fit a copy."
        )
