"""The covariance that a fit's options call for, with every invalid entry withheld."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import Problem
from logitkit.fitting.wording import counted, listed
from logitkit.inference.covariance import Rule, sandwich
from logitkit.inference.maximum import Maximum
from logitkit.solvers.costs import MOST_UNKNOWNS

FEW_CLUSTERS = 30  # Below about this many, cluster errors are known to run small (Cameron and Miller 2015).
COLLAPSED = 1e-10  # A sandwich variance this far below the model's is the rounding of a zero.


class Uncertainty(NamedTuple):
    covariance: np.ndarray | None = None  # As `Estimate.covariance`.
    kind: str | None = None
    why_not: str | None = None
    notes: tuple[str, ...] = ()


def uncertainty(problem: Problem, maximum: Maximum, penalised: bool) -> Uncertainty:
    information, options = maximum.information, problem.options
    if penalised or problem.class_weighted or information is None:
        return Uncertainty(why_not=_why_none(problem, maximum, penalised))
    covariance, kind, notes = information.for_coefficients(information.inverse), _kind(options), []
    shape = len(problem.classes.compared), len(information.objective.free)
    withheld = np.broadcast_to(~information.objective.free, shape).ravel()
    if maximum.separation is not None:
        withheld = withheld | (maximum.separation.signs != "").ravel()
    if kind != "model":
        repeats = options.weights is not None and options.weight_kind == "frequency"
        found = sandwich(information, maximum.theta, Rule(kind, repeats, problem.observations))
        if found.covariance is None:
            return Uncertainty(why_not=found.why_not)
        # The model's variance takes sampling weights for counts, so their scale is taken out of it.
        floor = COLLAPSED * problem.mean_weight * covariance.diagonal()
        covariance = information.for_coefficients(found.covariance)
        collapsed = ~withheld & (covariance.diagonal() <= floor)
        withheld = withheld | collapsed
        notes = _sandwich_notes(problem, found.n_clusters, len(information.inverse), collapsed.reshape(shape))
    covariance[withheld] = covariance[:, withheld] = np.nan
    if not problem.intercept:
        shown = np.arange(len(covariance)) % shape[1] > 0
        covariance = covariance[np.ix_(shown, shown)]
    return Uncertainty(covariance, kind, None, tuple(notes))


def _kind(options: FitOptions) -> str:
    if options.cluster is not None:
        return "cluster"
    return options.cov or ("sampling" if options.weight_kind == "sampling" else "model")


def _why_none(problem: Problem, maximum: Maximum, penalised: bool) -> str:
    if penalised:
        return (
            "A penalised fit has no standard errors or p-values, because the penalty biases its coefficients "
            "towards 0. For inference, fit with alpha=0."
        )
    if problem.class_weighted:
        return (
            "A class-weighted fit has no standard errors or p-values, because its weights do not count "
            "observations. For inference, fit without class_weight."
        )
    if maximum.unchecked_extremes is not None:
        return (
            f"There are no standard errors or p-values for a model of more than {MOST_UNKNOWNS:,} coefficients, "
            "because their covariance is too large to hold. For inference, use fewer terms or merge levels."
        )
    return "There are no standard errors or p-values, because the fit did not converge."


def _sandwich_notes(problem: Problem, n_clusters: int | None, n_coefficients: int, collapsed: np.ndarray) -> list[str]:
    notes = []
    if n_clusters is not None and n_clusters < max(FEW_CLUSTERS, n_coefficients + 1):
        notes.append(
            f'There are only {n_clusters:,} clusters in "{problem.options.cluster}", for '
            f"{counted(n_coefficients, 'coefficient')}. With so few, cluster errors tend to be too small, and so "
            "do p-values."
        )
    if collapsed.any():
        names = problem.column_names()
        notes.append(
            f"The sandwich error of {listed([names[j] for j in np.flatnonzero(collapsed.any(axis=0))])} is 0, "
            "because the model fits each row or cluster behind it exactly, so it is withheld. "
            "Use the model's own errors, or fewer terms."
        )
    return notes
