"""Efron's (1983) correction for optimism: how much better a fit does on its own resample than on the original rows."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from logitkit.data.table import Numbers, Table
from logitkit.deploy import scoring
from logitkit.fitting.family import require
from logitkit.fitting.formula_fit import fit_table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import Fits, Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.nodes import Input
from logitkit.formula.parsing import parse
from logitkit.formula.recipes import Recipe
from logitkit.matrices.memory import whole_block
from logitkit.responses.response import MANY_CLASSES
from logitkit.results.evaluation.resampling import (
    NEW_GAP,
    Refits,
    check_seed,
    cluster_codes,
    for_refits,
    spare_name,
    troubles_of,
)
from logitkit.results.evaluation.scores import ClassScores, auc_with_interval, calibration_slope, concordance, expit
from logitkit.results.evaluation.tally import LARGEST_LOGIT, Judge
from logitkit.runtime.blocks import progress
from logitkit.runtime.errors import InputError, warn
from logitkit.runtime.threads import in_order, thread_pool

MOST_RESAMPLES = 100_000
SLOPE_GRADIENT = 1e-7  # Of the mean loss. It leaves the slope right to more digits than are shown.
PERFECT = 1e-5  # A mean loss this small means that the logits part all classes, so that any larger slope is better.


def validate(fits: Fits, bootstrap: int, seed: int | None) -> pd.DataFrame:
    """The fit to each imputed table is validated on that table, and the figures are averaged."""
    require(fits[0][0].family, "validation")
    if isinstance(bootstrap, bool) or not isinstance(bootstrap, Integral) or not 1 <= bootstrap <= MOST_RESAMPLES:
        raise InputError(f"bootstrap counts resamples, from 1 to {MOST_RESAMPLES:,}, so it cannot be {bootstrap!r}.")
    check_seed(seed)
    generator, troubles = np.random.default_rng(seed), Counter[str]()
    with thread_pool(), warnings.catch_warnings(action="ignore", category=UserWarning):  # Summed up below.
        each = [_Bootstrap(*fit).run(bootstrap, generator, troubles) for fit in fits]
    for trouble, count in troubles.items():
        warn(f"In {count:,} of the {bootstrap * len(fits):,} resamples{trouble}")
    apparent, optimism, resamples = np.transpose(each, (1, 0, 2))
    apparent, optimism = apparent.mean(axis=0), optimism.mean(axis=0)
    columns = {"apparent": apparent, "optimism": optimism, "corrected": apparent - optimism}
    index = pd.Index(figure_names(fits[0][0]), name="figure")
    return pd.DataFrame(columns | {"resamples": resamples.sum(axis=0).astype(int)}, index)


class _Bootstrap:
    """A resample is the rows with other weights, so a row's copies stay in one fold when a penalty is tuned."""

    def __init__(self, record: FitRecord, training: Training) -> None:
        options, self._refits = record.options, Refits(record, training, "validate")
        table, self.weights = self._refits.table, self._refits.weights
        if options.replicates:
            raise InputError(
                "validate draws a survey's units, which replicate weights do not name. "
                "Fit with cluster and strata in their place, or with the weights alone."
            )
        self._survey, self._clusters = training.problem.survey, whole_block(training.problem.source).clusters
        if len(options.clusters) > 1:
            self._clusters = cluster_codes(table, options)
        self._record, self._repeats = record, options.weight_kind == "frequency"
        judge = Judge.of(record, table.columns, 0.5, "reference")
        if options.trials is None:
            self._classes, self._counts = judge.classes(table), np.ones(table.n_rows)
            self._origins = np.arange(table.n_rows)
            return
        # Each row becomes one for its failures and one for its successes, with their counts.
        outcomes = judge.outcomes(table)
        (self._classes, self._origins), self._counts = np.nonzero(outcomes), outcomes[outcomes > 0]
        weights = self._by_row(self.weights)
        self._refits = _of_single_trials(training, table.take(self._origins), self._classes, weights)
        if self._repeats and options.cluster is None and options.cov in (None, "model"):
            # The errors take the trials for independent, so it is they that are drawn, and not the table's rows.
            self.weights, self._origins, self._counts = weights, np.arange(len(weights)), np.ones(len(weights))

    def run(self, count: int, generator: np.random.Generator, troubles: Counter[str]) -> list[np.ndarray]:
        """For each figure: its apparent value, its mean optimism, and the number of resamples behind that."""
        record, optimism = self._record, []
        apparent = figures(record, self._classes, record, self._logits(record), self._by_row(self.weights))
        for found, said in progress(in_order(self._optimism, self.draws(count, generator)), "Resampling", count):
            optimism.append(found)
            troubles.update(said)
        defined = np.isfinite(optimism)
        with np.errstate(invalid="ignore"):
            return [apparent, np.sum(optimism, axis=0, where=defined) / defined.sum(axis=0), defined.sum(axis=0)]

    def draws(self, count: int, seed: int | np.random.Generator) -> Iterator[np.ndarray]:
        """Each resample's weights. A survey draws m − 1 of each stratum's m units (Rao and Wu 1988)."""
        generator, weights, survey, units = np.random.default_rng(seed), self.weights, self._survey, self._clusters
        if survey is not None and survey.strata is None:
            strata, units = np.zeros(len(weights), np.intp) if units is None else units, None
        elif units is not None:
            held, units = np.unique(units, return_inverse=True)
            strata = np.zeros(len(held), np.intp) if survey is None else survey.strata[held]  # type: ignore[index]
        else:
            strata = np.zeros(len(weights), np.intp)
        sizes = np.bincount(strata) if survey is None else survey.sizes
        members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
        by_repeat = self._repeats and units is None and (weights != 1).any()
        for _ in range(count):
            if by_repeat:
                total = max(round(weights.sum()), len(weights))
                yield generator.multinomial(total, weights / weights.sum()) * (weights.sum() / total)
                continue
            times = np.empty(len(strata))
            for own in members:  # Those of the m that are not among the members hold no row of the fit.
                m = sizes[strata[own[0]]]
                drawn = max(m - (survey is not None), 1)
                times[own] = np.bincount(generator.integers(m, size=drawn), minlength=m)[: len(own)] * (m / drawn)
            yield weights * (times if units is None else times[units])

    def _optimism(self, drawn: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """A refit's figures on its own rows less those on the original ones, and what went wrong."""
        weights, failed = self._by_row(drawn), np.full(len(figure_names(self._record)), np.nan)
        try:
            refit = self._refits(weights)
        except InputError:
            return failed, [", too few rows of some kind were drawn to fit the model. They were left out."]
        # An ordinal fit has the same one logit whichever classes are drawn.
        if refit.classes.labels != self._record.classes.labels and not is_ordinal(refit):
            return failed, [", a class was not drawn. They were left out."]
        logits, troubles = self._logits(refit), troubles_of(refit)
        if (unscored := np.isnan(logits[0])).any():
            troubles.append(f", some rows were left out of the figures: {NEW_GAP}.")
        own, original = (
            figures(self._record, self._classes, refit, np.nan_to_num(logits), each)
            for each in (weights, self._by_row(self.weights) * ~unscored)
        )
        return own - original, troubles

    def _by_row(self, weights: np.ndarray) -> np.ndarray:
        return weights[self._origins] * self._counts

    def _logits(self, record: FitRecord) -> np.ndarray:
        return scoring.logits(record, self._refits.table, "reference").clip(-LARGEST_LOGIT, LARGEST_LOGIT)


def _of_single_trials(training: Training, table: Table, successes: np.ndarray, weights: np.ndarray) -> Refits:
    """For the same model, fitted to rows that each have one outcome and its count."""
    formula, options = for_refits(training.formula, training.problem.options)
    target = spare_name(table)
    columns = {**table.columns, target: Numbers(successes.astype(float)), f"{target}_": Numbers(weights)}
    formula = replace(formula, outcome=Recipe(target, (Input(target),)), columns=(target, *formula.columns))
    options = replace(options, weights=f"{target}_", trials=None)
    return Refits(*fit_table(formula, replace(table, columns=columns), options), "validate")


def is_ordinal(record: FitRecord) -> bool:
    return "thresholds" in record.family.supports


def figure_names(record: FitRecord) -> list[str]:
    if not is_ordinal(record):
        return ["auc", "calibration_slope", "brier"]
    if len(record.classes.labels) > MANY_CLASSES:  # The others would take a table of rows by classes.
        return ["calibration_slope", "concordance"]
    return ["auc", "calibration_slope", "brier", "concordance"]


def figures(
    original: FitRecord, classes: np.ndarray, fit: FitRecord, logits: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """In the order of their names. `classes` has each row's position among the `original` fit's classes.

    The slope multiplies all the logits at once, beside new intercepts or thresholds. So for a fit by maximum
    likelihood it is 1 on its own rows.
    """
    rows, names = np.flatnonzero(weights), figure_names(original)
    classes, logits, weights, found = classes[rows], logits[:, rows], weights[rows], dict[str, float]()
    if "auc" in names:
        by_class = _against_rest(original, classes, fit, logits, weights)
        found["auc"] = float(np.mean([auc_with_interval(scores)[0] for scores in by_class]))
        # A class that the fit lacks has a probability of 0.
        unknown = weights[~np.isin(classes, _positions(original, fit))].sum() / weights.sum()
        found["brier"] = sum(map(_brier, by_class)) + unknown
    if is_ordinal(original):
        found["calibration_slope"] = _ordinal_slope(classes, logits[0], weights)
        found["concordance"] = concordance(logits[0], classes, weights)
    elif original.classes.event is None:
        found["calibration_slope"] = _softmax_slope(classes, np.insert(logits, fit.classes.baseline, 0, 0), weights)
    else:
        found["calibration_slope"] = calibration_slope(by_class[0])
    return np.array([found[name] for name in names])


def _positions(original: FitRecord, fit: FitRecord) -> np.ndarray:
    """Of the fit's classes among the original's."""
    position = {label: at for at, label in enumerate(original.classes.labels)}
    return np.array([position[label] for label in fit.classes.labels])


def _against_rest(
    original: FitRecord, classes: np.ndarray, fit: FitRecord, logits: np.ndarray, weights: np.ndarray
) -> list[ClassScores]:
    """As an `Evaluation` has them."""
    log_odds, positions = fit.link.log_odds(logits), _positions(original, fit)
    judged = range(len(positions)) if original.classes.event is None else fit.classes.reported
    sides = (np.array([classes != positions[at], classes == positions[at]]) * weights for at in judged)
    return [ClassScores.of(log_odds[at], own, len(weights)) for at, own in zip(judged, sides, strict=True)]


def _brier(scores: ClassScores) -> float:
    p, (others, events) = expit(scores.logits), scores.weights
    return float((others @ p**2 + events @ (1 - p) ** 2) / scores.weights.sum())


def _ordinal_slope(classes: np.ndarray, logit: np.ndarray, weights: np.ndarray) -> float:
    columns = {"y": Numbers(classes.astype(float)), "z": Numbers(logit), "w": Numbers(weights)}
    options = FitOptions(family="ordinal", weights="w", weight_kind="frequency")
    try:
        record, _ = fit_table(parse("y ~ z", list(columns), ()), Table(columns, range(len(logit))), options)
    except InputError:  # Only one class has weight.
        return math.nan
    diagnosis = record.estimate.diagnosis
    is_sound = diagnosis.converged and not (diagnosis.separated or diagnosis.aliased)
    return float(record.estimate.coef[0, 0]) if is_sound else math.nan


def _softmax_slope(classes: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> float:
    """`logits` has a row for every class. The parameters are the slope, and a shift for each class but the first."""
    shares, rows = weights / weights.sum(), np.arange(len(classes))
    if not np.ptp(logits, axis=1).any():
        return math.nan

    def log_probabilities(theta: np.ndarray) -> np.ndarray:
        return log_softmax(theta[0] * logits + np.append(0, theta[1:])[:, None], axis=0)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = np.exp(logs := log_probabilities(theta))
        residuals[classes, rows] -= 1
        return -logs[classes, rows] @ shares, np.vstack([np.sum(residuals * logits, axis=0), residuals[1:]]) @ shares

    def hessian(theta: np.ndarray) -> np.ndarray:
        p = np.exp(log_probabilities(theta))
        weighted, centred = p * shares, logits - np.sum(p * logits, axis=0)
        found = np.diag(weighted.sum(axis=1)) - weighted @ p.T
        found[0] = found[:, 0] = np.sum(weighted * centred, axis=1)
        found[0, 0] = np.sum(weighted * centred**2)
        return found

    found = minimize(
        loss, np.eye(len(logits))[0], method="trust-exact", jac=True, hess=hessian, options={"gtol": SLOPE_GRADIENT}
    )
    return float(found.x[0]) if found.success and found.fun > PERFECT else math.nan
