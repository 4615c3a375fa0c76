"""Paths over the penalty's strength, and its choice by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from logitkit.errors import ConvergenceWarning, InputError, warn
from logitkit.families.softmax.fitter import SoftmaxFitter
from logitkit.fitting.folds import Fold, only, stratified_folds
from logitkit.fitting.problem import Problem, column_spreads
from logitkit.objective.objective import Objective
from logitkit.runtime.progress import progress
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.penalised import largest_alpha, losses, solve_path

FOLDS, ALPHAS = 5, 40  # For alpha="cv".
# How far a grid descends, as in glmnet. With more columns than rows, weak penalties only fit noise, slowly.
TALL_DEPTH, WIDE_DEPTH = 1e-4, 1e-2
RIDGE_HEIGHT = 30  # A ridge this many times the trace of the curvature leaves about 3% of any coefficient.


class Fits(NamedTuple):
    """One fit for each alpha."""

    thetas: np.ndarray  # For the columns as given.
    iterations: np.ndarray
    converged: np.ndarray


class Trial(NamedTuple):
    """One fold's path at one l1_ratio."""

    fits: Fits
    scores: np.ndarray


Scorer = Callable[[Fold, np.ndarray], np.ndarray]  # From thetas to their scores. Higher is better.


def tune_alpha(problem: Problem) -> float:
    """The alpha with the least log loss on rows left out. The folds are seeded, and keep clusters whole."""
    with thread_pool():
        ratios = [problem.options.l1_ratio]
        alphas, folds = alpha_grid(problem, ALPHAS, ratios), stratified_folds(problem.source, FOLDS)
        trials = cross_validate(problem, alphas, ratios, folds, log_loss_scorer(problem))
        scores, converged = zip(*((trial.scores, trial.fits.converged) for trial in trials), strict=True)
    warn_unconverged(np.array(converged), alphas, ConvergenceWarning)
    return float(alphas[best(np.array(scores)[:, None], alphas)[1]])


def alpha_grid(problem: Problem, count: int, l1_ratios: Sequence[float]) -> np.ndarray:
    """Evenly spaced in logarithm, from where the penalty is all that matters to where it hardly does."""
    n, p = problem.source.shape
    totals = np.array(problem.classes.totals)
    noise = (1 - np.sum((totals / totals.sum()) ** 2)) / 2  # With two classes, the variance of y.
    spread, largest, smallest = column_spreads(problem.source), 0.0, np.inf
    for ratio in l1_ratios:
        objective = _objective(_with_ratio(problem, ratio), 1.0)
        strength = (objective.penalty.l1 if ratio else objective.penalty.l2)[1:]
        if not strength.any():
            raise InputError("No column is penalised, so there is no alpha to choose.")
        # The loss's steepest slope by each column, for the lasso, or its curvature, for ridge. The median
        # takes the grid down to the usual column even if a few are in far larger units.
        pull = totals.sum() * (np.sqrt(noise) * spread if ratio else noise * spread**2)
        matching = pull[strength > 0] / strength[strength > 0]
        typical = float(np.median(matching))
        top = (largest_alpha(objective) or typical) if ratio else RIDGE_HEIGHT * float(matching.sum())
        largest, smallest = max(largest, top), min(smallest, top, typical)
    return np.geomspace(largest, smallest * (TALL_DEPTH if n > p else WIDE_DEPTH), count)


def fit_path(problem: Problem, alphas: np.ndarray, what: str | None = None) -> Fits:
    """Alphas may come in any order. `what` names a progress bar."""
    objective, order = _objective(problem, 1.0), np.argsort(-alphas, kind="stable")
    start = None if problem.start is None else objective.from_original(problem.start)
    fits = Fits(np.empty((len(alphas), *objective.shape)), np.empty(len(alphas), np.int32), alphas < 0)
    with thread_pool():
        solutions = solve_path(objective, alphas[order], problem.stopping, start)
        for at, solution in zip(order, progress(solutions, what, len(alphas)) if what else solutions, strict=True):
            fits.thetas[at] = objective.to_original(solution.theta)
            fits.iterations[at], fits.converged[at] = solution.iterations, solution.converged
    if objective.likelihood.symmetric:  # What all classes' intercepts share changes no probability.
        fits.thetas[..., 0] -= fits.thetas[..., 0].mean(axis=1, keepdims=True)
    return fits


def cross_validate(
    problem: Problem, alphas: np.ndarray, l1_ratios: Sequence[float], folds: Sequence[Fold], scorer: Scorer
) -> Iterator[Trial]:
    """For each fold, and within it each ratio. A fold's own rows set the scaling of its penalty.

    A fold that would train on one class is not fitted, and its scores are NaN.
    """
    start, stopping = None, problem.stopping._replace(objective_only=True)
    for (number, fold), ratio in progress(
        product(enumerate(folds, 1), l1_ratios), "Cross-validating", len(folds) * len(l1_ratios)
    ):
        rows = only(problem.source, fold.train)
        training = replace(_with_ratio(problem, ratio), source=rows, start=start, stopping=stopping)
        if _has_two_classes(training, number):
            fits = fit_path(training, alphas)
            start = fits.thetas[alphas.argmax()]
            yield Trial(fits, scorer(fold, fits.thetas))
        else:
            thetas = np.full((len(alphas), *_objective(training, 0).shape), np.nan)
            fits = Fits(thetas, np.zeros(len(alphas), np.int32), np.ones(len(alphas), bool))
            yield Trial(fits, np.full(len(alphas), np.nan))


def log_loss_scorer(problem: Problem) -> Scorer:
    """Minus the weighted mean of the log loss."""
    plain = _objective(problem, 0)

    def score(fold: Fold, thetas: np.ndarray) -> np.ndarray:
        test = only(problem.source, fold.test)
        objective = replace(plain, source=test)
        weight = test.sum(lambda block: block.outcome.weight.sum())
        return -losses(objective, [objective.from_original(theta) for theta in thetas]) / (weight or np.nan)

    return score


def best(scores: np.ndarray, alphas: np.ndarray, one_standard_error: bool = False) -> tuple[int, int]:
    """The positions of the ratio and alpha to use, from scores by fold, ratio and alpha.

    The rule of one standard error takes the largest alpha whose mean score is that close to the best.
    """
    scores = scores[scored_folds(scores)]
    mean = scores.mean(axis=0)
    ratio, alpha = np.unravel_index(mean.argmax(), mean.shape)
    if one_standard_error and len(scores) > 1:
        error = scores[:, ratio, alpha].std(ddof=1) / np.sqrt(len(scores))
        alpha = np.where(mean[ratio] >= mean[ratio, alpha] - error, alphas, -1).argmax()
    return int(ratio), int(alpha)


def scored_folds(scores: np.ndarray) -> np.ndarray:
    """The positions of the folds whose scores are all numbers."""
    scored = np.flatnonzero(~np.isnan(scores).any(axis=(1, 2)))
    if not scored.size:
        raise InputError(
            "No fold could be scored. Cross-validation needs each class in several rows or groups, "
            "spread over the folds."
        )
    return scored


def warn_unconverged(converged: np.ndarray, alphas: np.ndarray, category: type[Warning]) -> None:
    """Alphas run along the last axis."""
    if not converged.all():
        worst = np.broadcast_to(alphas, converged.shape)[~converged].max()
        warn(
            f"{np.count_nonzero(~converged)} of {converged.size} fits along the path did not converge, "
            f"at alpha={worst:.3g} or below. Use larger alphas, or raise max_iter.",
            category,
        )


def _objective(problem: Problem, alpha: float) -> Objective:
    fitter = problem.fitter
    assert isinstance(fitter, SoftmaxFitter)  # No other family supports tuning.
    return fitter.objective(problem.columns(alpha))


def _with_ratio(problem: Problem, l1_ratio: float) -> Problem:
    return replace(problem, options=replace(problem.options, l1_ratio=l1_ratio))


def _has_two_classes(training: Problem, number: int) -> bool:
    likelihood = _objective(training, 0).likelihood
    totals = training.source.sum(lambda block: likelihood.class_totals(block.outcome))
    lacking = [
        label
        for label, here, all_rows in zip(training.classes.labels, totals, training.classes.totals, strict=True)
        if all_rows and not here
    ]
    enough = bool(np.count_nonzero(totals) > 1)
    if lacking:
        outcome = "so its scores are poor" if enough else "and was left out"
        warn(f'Fold {number} has no training rows of class "{lacking[0]}", {outcome}.')
    return enough
