"""The figures that `validate` corrects, for one fit on one set of weighted rows."""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from logitkit.errors import InputError
from logitkit.evaluation.calibration import calibration_slope
from logitkit.evaluation.ranking import auc_with_interval, concordance
from logitkit.evaluation.scores import Scores, expit
from logitkit.families.classes import MANY_CLASSES
from logitkit.fitting.formula_fit import fit_table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.record import FitRecord
from logitkit.formula.parsing import parse
from logitkit.tables.table import Numbers, Table

FLAT = 1e-7  # A gradient of the mean loss this small leaves the slope right to more digits than are shown.
PERFECT = 1e-5  # A mean loss this small means that the logits part all classes, so that any larger slope is better.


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
) -> list[Scores]:
    """As an `Evaluation` has them."""
    log_odds, positions = fit.link.log_odds(logits), _positions(original, fit)
    judged = range(len(positions)) if original.classes.event is None else fit.classes.reported
    sides = (np.array([classes != positions[at], classes == positions[at]]) * weights for at in judged)
    return [Scores.of(log_odds[at], own, len(weights)) for at, own in zip(judged, sides, strict=True)]


def _brier(scores: Scores) -> float:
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

    found = minimize(loss, np.eye(len(logits))[0], method="trust-exact", jac=True, hess=hessian, options={"gtol": FLAT})
    return float(found.x[0]) if found.success and found.fun > PERFECT else math.nan
