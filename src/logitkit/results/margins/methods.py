"""For each kind of model: how its rows are averaged, and the covariance that follows from the means' gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.families.absorbed.fitter import AbsorbedFitter
from logitkit.families.mixed.fitter import MixedFitter
from logitkit.fitting.estimation import solve
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.results.margins.given import GivenAverager
from logitkit.results.margins.integrated import IntegratedAverager
from logitkit.results.margins.means import Averager, Population
from logitkit.results.margins.populations import Sample
from logitkit.results.margins.surveys import survey_covariance
from logitkit.results.rows import fitted
from logitkit.results.variances import Variances


class Method(NamedTuple):
    averager: Callable[[Population], Averager]
    covariance: Callable[[np.ndarray], np.ndarray]  # From rows of gradients.
    n_sampled: int = 0  # The rows whose weights end a gradient, if the errors count their sampling.


def joint_maximum(record: FitRecord, training: Training, what: str) -> tuple[FitRecord, Training]:
    """With absorbed effects: the fit without a bias correction.

    Its slopes are too steep and its effects too spread out, and in a mean probability the two errors all but cancel
    (Fernández-Val 2009). Corrected slopes beside such effects would halve the marginal effects of pairs.
    """
    if not (record.options.absorb and record.options.bias_correction):
        return record, training
    problem = replace(fitted(record, training, what).problem, options=replace(record.options, bias_correction=False))
    estimate, _ = solve(replace(problem, sampling=None))  # Margins find their own errors.
    return replace(record, estimate=estimate), replace(training, problem=problem)


def method_of(sample: Sample, training: Training, variances: Variances, what: str) -> Method:
    record, fitter = sample.rows.record, training.problem.fitter
    options, n = record.options, sample.rows.table.n_rows
    corrected = bool(options.absorb) and options.bias_correction
    # The scores of an absorbed group add up to 0, so only its rows' own terms can show how a cluster varies.
    if options.weight_kind == "sampling" or (corrected and options.clusters):
        return Method(partial(GivenAverager, variances, n_sampled=n), survey_covariance(sample, training, variances), n)
    if isinstance(fitter, MixedFitter):
        moves = fitter.information(fitted(record, training, what).columns, record.estimate.parameters).moves

        def of_mixed(gradients: np.ndarray) -> np.ndarray:
            projected = variances.for_given(gradients) @ moves
            return projected @ projected.T

        return Method(partial(IntegratedAverager, variances), of_mixed)
    if isinstance(fitter, AbsorbedFitter):
        equations, _ = fitter.delta_method(fitted(record, training, what).columns)
        inflation = _for_effects(sample.rows) if corrected and options.cov != "HC1" else 1.0

        def of_absorbed(gradients: np.ndarray) -> np.ndarray:
            return inflation * np.asarray(training.problem.variance(equations(gradients)).matrix)

        return Method(partial(GivenAverager, variances), of_absorbed)
    return Method(partial(GivenAverager, variances), variances.covariance)


def _for_effects(rows: Population) -> float:
    """Each absorbed effect, finite or not, takes one observation's worth from the fitted rows' variance."""
    weights = rows.outcome.weights()
    n_effects = 1 + sum(np.count_nonzero(np.bincount(factor.codes, weights)) - 1 for factor in rows.absorbed)
    observations = max(weights.sum(), np.count_nonzero(weights))
    return float(observations / max(observations - n_effects, 1))
