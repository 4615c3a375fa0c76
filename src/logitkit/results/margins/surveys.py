"""The covariance of margins in a survey, where the rows that they average are a sample too (Graubard and Korn 1999).

A row moves a mean in two ways: through the parameters, by its score, and as one of the mean's own terms. The sum of the
two is its influence, and the survey's design gives the covariance of the influences' totals.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logitkit.fitting.effects.absorbed.fitter import AbsorbedFitter
from logitkit.fitting.effects.correlated.equations import CorrelatedInformation
from logitkit.fitting.problem import Training
from logitkit.fitting.sampling_frame import sampling_of
from logitkit.inference.variance.information import Information, Penalised, WrittenScores
from logitkit.matrices import parts
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource, whole_block
from logitkit.matrices.source import Block
from logitkit.results.margins.populations import Population, Sample
from logitkit.results.variances import Variances

Influences = Callable[[np.ndarray], np.ndarray]  # From gradients by the parameters: rows by estimates.


def survey_covariance(sample: Sample, training: Training, variances: Variances) -> Callable[[np.ndarray], np.ndarray]:
    rows, of_totals = sample.rows, design_covariance(sample, training)
    n, problem, bias_root = rows.table.n_rows, training.problem, None
    if rows.absorbed:
        through_fit = _absorbed(sample, training)
    else:
        _, maximum = problem.fitter.maximise(problem.columns(0.0), problem.stopping, rows.record.estimate.theta)
        information, centre = maximum.information, variances.centre[int(rows.record.design.intercept) :]
        assert information is not None  # The fit had one.
        through_fit = _through_parameters(rows, information, variances)
        if isinstance(information, Penalised):
            bias_root = information.reported_root(information.bias_root, centre)

    def covariance(gradients: np.ndarray) -> np.ndarray:
        by_parameters, by_row = gradients[:, :-n], gradients[:, -n:]
        found = of_totals(through_fit(by_parameters) + by_row.T)
        return found if bias_root is None else found + by_parameters @ bias_root @ (by_parameters @ bias_root).T

    return covariance


def design_covariance(sample: Sample, training: Training) -> Callable[[np.ndarray], np.ndarray]:
    """Of the totals of influences, which are laid out as rows by estimates."""
    rows, problem = sample.rows, training.problem
    variance, clusters = problem.variance, whole_block(problem.source).clusters
    if training.before_dropping is not None:
        sampling = sampling_of(problem.options, training.before_dropping, rows.table, sample.mask, rows.outcome)
        n_weighted = int(np.count_nonzero(rows.outcome.weights()))
        variance = replace(problem, sampling=sampling.variance, n_observations=n_weighted).variance
        clusters = sampling.clusters

    def covariance(influences: np.ndarray) -> np.ndarray:
        count = influences.shape[1]
        source = MemorySource(Block(from_array(influences), rows.outcome, 0, clusters), np.zeros(count))
        equations = WrittenScores(np.eye(count), rows.record.estimate.n_parameters, lambda: source)
        return np.asarray(variance(equations).matrix)

    return covariance


def _through_parameters(rows: Population, information: Information, variances: Variances) -> Influences:
    """Each row's score, times the inverse of the information, times the gradient."""
    record, n = rows.record, rows.table.n_rows
    coef, first = record.estimate.coef, int(record.design.intercept)
    root = information.reported_root(np.linalg.cholesky(information.inverse), variances.centre[first:])
    by_logit, by_ancillary = _scores(rows)
    if isinstance(information, CorrelatedInformation):  # Its equations are not the likelihood's.
        by_logit = information.state.residuals[None]
    design = variances.centred(rows.design, slice(first, None), n)

    def influences(gradients: np.ndarray) -> np.ndarray:
        steps = gradients @ root @ root.T
        slopes = steps[:, : coef.size].reshape(len(steps) * len(coef), -1)
        shifts = parts.logits(design, slopes[:, first:], slopes[:, :first].sum(axis=1), n).reshape(-1, len(coef), n)
        return np.einsum("qkn,kn->nq", shifts, by_logit) + by_ancillary.T @ steps[:, coef.size :].T

    return influences


def _scores(rows: Population) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of each row's weighted log-likelihood: by its logits, and by the ancillary parameters."""
    record, y, n = rows.record, rows.outcome.y, rows.table.n_rows
    coef, first, classes = record.estimate.coef, int(record.design.intercept), record.classes
    logits = parts.logits(rows.design, coef[:, first:], coef[:, :first].sum(axis=1), n) + rows.offset
    by_logit, by_ancillary = np.zeros((len(coef), n)), np.zeros((len(record.estimate.ancillary), n))
    for own, log_odds in enumerate(record.link.log_odds(logits)):
        share = (y == own) if classes.event is None else 1 - y if own == classes.baseline else y
        weights = rows.outcome.weights() * share * np.exp(-np.logaddexp(0, log_odds))  # d log p = (1 − p)·d log odds.
        slopes = record.link.log_odds_slopes(logits, own)
        by_logit += weights * slopes.by_logit
        for position, by_row in zip(slopes.ancillary, slopes.by_ancillary, strict=True):
            by_ancillary[position] += weights * by_row
    return by_logit, by_ancillary


def _absorbed(sample: Sample, training: Training) -> Influences:
    fitter = training.problem.fitter
    assert isinstance(fitter, AbsorbedFitter)
    equations, order = fitter.delta_method(fitter.without_aliases(training.problem.columns(0.0)))

    def influences(gradients: np.ndarray) -> np.ndarray:
        found = np.zeros((sample.rows.table.n_rows, len(gradients)))
        found[sample.fitted[order]] = -whole_block(equations(gradients).source).X.to_array()  # They are of the loss.
        return found

    return influences
