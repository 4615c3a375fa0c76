"""Going back to the training rows, which may be views of a frame that its owner has since changed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from logitkit.data.table import Table
from logitkit.fitting.covariance import by_estimator
from logitkit.fitting.problem import Problem, Training, require_rows
from logitkit.fitting.record import FitRecord
from logitkit.fitting.softmax.fitter import FirthFitter
from logitkit.inference.variance.estimators import ModelBased
from logitkit.matrices import parts
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.results.degrees import at_bound, require_covariance
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Columns, Penalty

UNCHANGED_LOSS = 1e-11  # Relative. Sums taken in another order agree to this.
SAME_LOGIT = 1e-15  # Relative to the terms of a logit, which may be far larger than their sum.


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fit with the rows behind it."""

    record: FitRecord
    problem: Problem
    columns: Columns  # Those that are aliased or at a bound are not free.

    def least_loss(self, columns: Columns) -> float:
        return self.problem.fitter.least_loss(
            columns, self.record.estimate.parameters if columns is self.columns else None
        )

    def penalised_statistic(self, larger: Columns, held: np.ndarray) -> float:
        fitter = self.problem.fitter
        assert isinstance(fitter, FirthFitter)
        return fitter.statistic(larger, held)

    def with_model_errors(self) -> FitRecord:
        """The record as it would be without a sandwich. The same parameters are withheld."""
        record, withheld = self.record, np.isnan(require_covariance(self.record).diagonal())
        information = self.problem.fitter.information(self.columns, record.estimate.parameters)
        errors = by_estimator(self.problem, ModelBased(), information, withheld, withheld)
        estimate = replace(record.estimate, covariance=errors.covariance, covariance_root=errors.root)
        estimate = replace(estimate, covariance_kind=errors.kind, flat=None)
        return replace(record, estimate=estimate)


def fitted(record: FitRecord, training: Training | None, what: str) -> Fitted:
    """For a fit that allows inference. `what` is the question, for when it cannot be answered."""
    require_covariance(record)
    problem = replace(require_rows(training, what).problem, bounds=None)  # Refits serve only where none is reached.
    require_unchanged(record, problem, what)
    columns = problem.columns(0.0)
    columns.free[problem.first_term :] &= ~at_bound(record).any(axis=0)
    return Fitted(record, problem, problem.fitter.without_aliases(columns))


def require_unchanged(record: FitRecord, problem: Problem, what: str) -> None:
    """A pass must show that the rows' loss is still the record's."""
    _check_loss(record, problem, problem.fitter.loss(problem.columns(0.0), record.estimate.parameters), what)


def in_memory(training: Training, what: str) -> tuple[Table, MemorySource]:
    if training.table is None or not isinstance(training.problem.source, MemorySource):
        raise InputError(
            f"{what} needs the training rows in memory, and this model's were read in blocks. "
            "Fit again on a table in memory, or on a sample of it."
        )
    return training.table, training.problem.source


def unchanged_rows(record: FitRecord, training: Training, what: str) -> tuple[Table, Outcome]:
    """The table is checked itself, as the engine may hold a copy."""
    table, source = in_memory(training, what)
    outcome, coef, first = source.whole.outcome, record.estimate.coef, int(record.design.intercept)
    encoded = record.design.encode(table, "reference")
    logits = parts.logits(encoded.parts, coef[:, first:], coef[:, :first].sum(axis=1), table.n_rows)
    logits += outcome.shift
    # The logits, as columns with a coefficient of 1 each, have the loss of the fit.
    problem, k = training.problem, len(logits)
    as_columns = MemorySource.of(Block(from_array(logits.T), outcome._replace(offset=ABSENT)), centred=False)
    columns = Columns(as_columns, Penalty.none(k), np.arange(1 + k) > 0)
    loss = problem.fitter.loss(columns, record.estimate.parameters._replace(coef=np.eye(k)))
    _check_loss(record, problem, loss if encoded.valid.all() else np.nan, what)
    return table, outcome


def observations(outcome: Outcome, sampled: bool) -> np.ndarray:
    """How many each row stands for in the sample. Sampling weights count the population instead."""
    weights = outcome.weights()
    return (weights > 0) * (outcome.trials if outcome.trials.size else 1.0) if sampled else weights


def _check_loss(record: FitRecord, problem: Problem, loss: float, what: str) -> None:
    estimate, first = record.estimate, int(record.design.intercept)
    expected = estimate.deviance / 2 + (problem.trial_sums.saturated_loss if problem.trial_sums else 0)
    gap = abs(loss - expected) - UNCHANGED_LOSS * expected
    if gap <= 0:
        return
    # No row's loss moves faster than its weight times its logit, which is rounded in proportion to its terms.
    total = sum(record.classes.totals)
    squares = problem.source.sum(lambda block: block.X.transposed_times(block.outcome.weights()[None], True)[0])
    sizes = np.abs(problem.source.centre) + np.sqrt(squares / total)
    terms = np.abs(estimate.coef[:, first:] * sizes).sum() + np.abs(estimate.coef[:, :first]).sum()
    terms += np.abs(estimate.ancillary).max(initial=0)
    if not gap <= SAME_LOGIT * terms * total < np.inf:
        raise InputError(
            f"{what} needs the training rows as they were, and the data has been changed since the fit. "
            "Fit again, or give logitkit.fit a copy."
        )
