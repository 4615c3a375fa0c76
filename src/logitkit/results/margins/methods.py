"""For each kind of effects: how its rows are averaged, and the covariance that follows from the means' gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from logitkit.fitting.effects.absorbed.fitter import AbsorbedFitter
from logitkit.fitting.effects.random.fitter import MixedFitter
from logitkit.fitting.estimation import solve
from logitkit.fitting.family import ABSORBED, CORRELATED, NO_EFFECTS, RANDOM
from logitkit.fitting.problem import Training
from logitkit.fitting.record import Estimate, FitRecord
from logitkit.formula.terms import as_categories
from logitkit.results.estimands import Estimands
from logitkit.results.margins.fitted import FittedAverager
from logitkit.results.margins.integrated import IntegratedAverager
from logitkit.results.margins.populations import Averager, Population, Sample
from logitkit.results.margins.short_groups import ShortGroups, has_short_groups, require_long_groups
from logitkit.results.margins.surveys import design_covariance, survey_covariance
from logitkit.results.training_rows import fitted
from logitkit.runtime.errors import InputError

# Each takes a fit, and serves all of its model's margins. It holds no rows, and goes when the record does.
_JOINT_MAXIMA: WeakKeyDictionary[FitRecord, Estimate] = WeakKeyDictionary()


class Method(NamedTuple):
    sample: Sample
    estimands: Estimands  # Of the fit that is averaged.
    averager: Callable[[Population], Averager]
    covariance: Callable[[np.ndarray], np.ndarray]  # From rows of gradients.
    n_sampled: int = 0  # The weights whose slopes end a gradient, if the errors count the sampling of rows.
    has_effects: bool = True  # If not, an absorbed column cannot be set.


def method_of(record: FitRecord, training: Training, what: str) -> Method:
    return _METHODS[record.family.effects](Sample(record, training, what), training, what)


def _without_effects(sample: Sample, training: Training, what: str) -> Method:
    if sample.rows.record.options.weight_kind == "sampling":
        return _of_sampled_rows(sample, training)
    estimands = Estimands(sample.rows.record)
    return Method(sample, estimands, partial(FittedAverager, estimands.variances), estimands.variances.covariance)


def _with_random_effects(sample: Sample, training: Training, what: str) -> Method:
    record, fitter = sample.rows.record, cast(MixedFitter, training.problem.fitter)
    estimands = Estimands(record)
    moves = fitter.information(fitted(record, training, what).columns, record.estimate.parameters).moves

    def covariance(gradients: np.ndarray) -> np.ndarray:
        projected = estimands.variances.for_given(gradients) @ moves
        return projected @ projected.T

    return Method(sample, estimands, partial(IntegratedAverager, estimands.variances), covariance)


def _with_absorbed_effects(sample: Sample, training: Training, what: str) -> Method:
    record, options = sample.rows.record, sample.rows.record.options
    _require_every_class(sample.rows, training, what)
    if options.bias_correction:
        if "sufficient_events" not in record.family.supports:
            require_long_groups(sample.rows, what)
        elif has_short_groups(sample.rows):
            return _of_short_groups(sample, training)
        record, training = _joint_maximum(record, training, what)
        sample = Sample(record, training, what)
    # The scores of an absorbed group add up to 0, so only its rows' own terms can show how a cluster varies.
    if options.weight_kind == "sampling" or (options.bias_correction and options.clusters):
        return _of_sampled_rows(sample, training)
    estimands, fitter = Estimands(record), cast(AbsorbedFitter, training.problem.fitter)
    equations, _ = fitter.delta_method(fitted(record, training, what).columns)
    inflation = _for_effects(sample.rows) if options.bias_correction and options.cov != "HC1" else 1.0

    def covariance(gradients: np.ndarray) -> np.ndarray:
        return inflation * np.asarray(training.problem.variance(equations(gradients)).matrix)

    return Method(sample, estimands, partial(FittedAverager, estimands.variances), covariance)


_METHODS = {
    NO_EFFECTS: _without_effects,
    CORRELATED: _without_effects,
    RANDOM: _with_random_effects,
    ABSORBED: _with_absorbed_effects,
}


def _of_sampled_rows(sample: Sample, training: Training) -> Method:
    """The errors count the sampling of the rows that are averaged."""
    estimands, n = Estimands(sample.rows.record), sample.rows.table.n_rows
    averager = partial(FittedAverager, estimands.variances, n_sampled=n)
    return Method(sample, estimands, averager, survey_covariance(sample, training, estimands.variances), n)


def _require_every_class(rows: Population, training: Training, what: str) -> None:
    if rows.record.n_unvarying and rows.record.estimate.ancillary:
        codes = as_categories(training.formula.response(rows.table)).codes
        if len(np.unique(codes)) > len(rows.record.classes.labels):
            raise InputError(
                f"{what} averages over all rows, and some have a class that occurs only in dropped groups, so that "
                "the model lacks it. Merge that class with its neighbour, and fit again."
            )


def _joint_maximum(record: FitRecord, training: Training, what: str) -> tuple[FitRecord, Training]:
    """The fit with absorbed effects and no bias correction.

    Its slopes are too steep and its effects too spread out, and in a mean probability the two errors all but cancel
    (Fernández-Val 2009). Corrected slopes beside such effects would shrink marginal effects by one part in T.
    """
    problem = replace(fitted(record, training, what).problem, options=replace(record.options, bias_correction=False))
    if record not in _JOINT_MAXIMA:
        _JOINT_MAXIMA[record], _ = solve(replace(problem, sampling=None))  # Margins find their own errors.
    return replace(record, estimate=_JOINT_MAXIMA[record]), replace(training, problem=problem)


def _for_effects(rows: Population) -> float:
    """Each absorbed effect, finite or not, takes one observation's worth from the fitted rows' variance."""
    weights = rows.outcome.weights()
    n_effects = 1 + sum(np.count_nonzero(np.bincount(factor.codes, weights)) - 1 for factor in rows.absorbed)
    observations = max(weights.sum(), np.count_nonzero(weights))
    return float(observations / max(observations - n_effects, 1))


def _of_short_groups(sample: Sample, training: Training) -> Method:
    """The slopes are conditional on each group's events, and the means rest on those alone. So their variances add."""
    groups, estimands = ShortGroups(sample.rows), Estimands(sample.rows.record)
    of_totals = None if training.problem.sampling is None else design_covariance(sample, training)

    def averager(rows: Population) -> Averager:
        return FittedAverager(estimands.variances, groups.at_nodes(rows), groups.n_entries)

    def covariance(gradients: np.ndarray) -> np.ndarray:
        by_coef, by_row = groups.total_gradients(gradients)
        if of_totals is not None:
            return estimands.variances.covariance(by_coef) + of_totals(by_row.T)
        totals = np.array([np.bincount(groups.codes, own) for own in by_row])
        return estimands.variances.covariance(by_coef) + totals @ totals.T

    return Method(sample, estimands, averager, covariance, groups.n_entries, has_effects=False)
