"""The covariance that a fit's options call for, with every invalid entry withheld."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from logitkit.errors import Caution
from logitkit.fitting.options import FitOptions
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import CovarianceRoot
from logitkit.fitting.wording import counted, listed
from logitkit.inference.covariance import Rule, sandwich
from logitkit.inference.information import Information
from logitkit.inference.maximum import Maximum
from logitkit.inference.square_root import leading_columns, square_root
from logitkit.solvers.costs import MOST_UNKNOWNS

FEW_CLUSTERS = 30  # Below about this many, cluster errors are known to run small (Cameron and Miller 2015).
COLLAPSED = 1e-10  # A sandwich variance this far below the model's is the rounding of a zero.
NEARLY_DEPENDENT = 1e8  # Past this variance inflation, a quadratic form in the covariance can lose half its digits.


class Uncertainty(NamedTuple):
    covariance: np.ndarray | None = None  # As `Estimate.covariance`.
    kind: str | None = None
    why_not: str | None = None
    notes: tuple[str, ...] = ()
    root: CovarianceRoot | None = None


def uncertainty(problem: Problem, maximum: Maximum, penalised: bool) -> Uncertainty:
    information, options = maximum.information, problem.options
    if penalised or problem.class_weighted or information is None:
        return Uncertainty(why_not=_why_none(problem, maximum, penalised))
    withheld = np.tile(~information.objective.free, (len(problem.classes.compared), 1))
    if maximum.separation is not None:
        withheld |= maximum.separation.signs != ""
    kind = _kind(options)
    if kind == "model":
        return model_uncertainty(information, withheld, problem.intercept)
    repeats = options.weights is not None and options.weight_kind == "frequency"
    found = sandwich(information, maximum.theta, Rule(kind, repeats, problem.observations))
    if found.covariance is None:
        return Uncertainty(why_not=found.why_not)
    model, covariance = map(information.for_coefficients, (information.inverse, found.covariance))
    # The model's variance takes sampling weights for counts, so their scale is taken out of it.
    floor = COLLAPSED * problem.mean_weight * model.diagonal()
    collapsed = ~withheld & (covariance.diagonal() <= floor).reshape(withheld.shape)
    notes = _sandwich_notes(problem, found.n_clusters, len(information.inverse), collapsed)
    withheld |= collapsed
    root = _root(information, found.covariance, model, withheld, problem.intercept)
    return Uncertainty(_shown(covariance, withheld, problem.intercept), kind, None, tuple(notes), root)


def model_uncertainty(information: Information, withheld: np.ndarray, intercept: bool) -> Uncertainty:
    """The inverse of the information. `withheld` is by compared class and column of theta."""
    covariance = information.for_coefficients(information.inverse)
    root = _root(information, information.inverse, covariance, withheld, intercept)
    return Uncertainty(_shown(covariance, withheld, intercept), "model", root=root)


def _shown(covariance: np.ndarray, withheld: np.ndarray, intercept: bool) -> np.ndarray:
    covariance[withheld.ravel()] = covariance[:, withheld.ravel()] = np.nan
    if intercept:
        return covariance
    shown = np.arange(len(covariance)) % withheld.shape[1] > 0
    return covariance[np.ix_(shown, shown)]


def _root(
    information: Information, inner: np.ndarray, model: np.ndarray, withheld: np.ndarray, intercept: bool
) -> CovarianceRoot:
    """Of `inner`, a covariance in the information's coordinates. It adds a few rows to a wide model's file.

    Which columns are nearly dependent is told from the `model`'s own covariance, as a sandwich may be singular.
    """
    first = int(not intercept)
    with np.errstate(over="ignore", invalid="ignore"):
        inflation = model.diagonal().reshape(withheld.shape) * information.diagonal_for_coefficients()
    dependent = ((inflation > NEARLY_DEPENDENT) & ~withheld).any(axis=0)
    if not dependent.any() or not np.isfinite(model.diagonal()).all():
        return CovarianceRoot.empty(withheld[:, first:].size)
    # Centring a column mixes its coefficient into the intercept, so neither may be withheld.
    known = ~withheld.any(axis=0)
    centre = np.append(0, information.objective.source.centre) * (dependent & known & known[0])
    columns = np.append(dependent[0] or centre.any(), dependent[1:])
    variances = information.inverse.diagonal()
    root = square_root(inner, variances * np.max(inner.diagonal() / variances))
    root = information.root_for_coefficients(root, centre[1:])
    root[withheld.ravel()] = 0
    factor = leading_columns(root, (columns & ~withheld).ravel()).reshape(*withheld.shape, -1)
    return CovarianceRoot(np.flatnonzero(columns) - first, centre[columns], np.concatenate(factor[:, first:]))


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
    if maximum.separation is not None and maximum.separation.complete:
        return "There are no standard errors or p-values, because the classes are completely separated."
    if maximum.unchecked_extremes is not None:
        return (
            f"There are no standard errors or p-values for a model of more than {MOST_UNKNOWNS:,} coefficients, "
            "because their covariance is too large to hold. For inference, use fewer terms or merge levels."
        )
    return "There are no standard errors or p-values, because the fit did not converge."


def _sandwich_notes(problem: Problem, n_clusters: int | None, n_coefficients: int, collapsed: np.ndarray) -> list[str]:
    notes: list[str] = []
    if n_clusters is not None and n_clusters < max(FEW_CLUSTERS, n_coefficients + 1):
        few = Caution(
            f'There are only {n_clusters:,} clusters in "{problem.options.cluster}", for '
            f"{counted(n_coefficients, 'coefficient')}. With so few, cluster errors tend to be too small, and so "
            "do p-values."
        )
        notes.append(few)
    if collapsed.any():
        names = problem.column_names()
        notes.append(
            f"The sandwich error of {listed([names[j] for j in np.flatnonzero(collapsed.any(axis=0))])} is 0, "
            "because the model fits each row or cluster behind it exactly, so it is withheld. "
            "Use the model's own errors, or fewer terms."
        )
    return notes
