"""The covariance that a fit's options call for, with every invalid entry withheld."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from logitkit.fitting.maximum import Maximum
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import CovarianceRoot
from logitkit.inference.estimability import FlatDirections, without_rounding
from logitkit.inference.estimates import leading_columns, square_root
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.information import Information
from logitkit.inference.variance.small_sample import SmallSample
from logitkit.responses.response import threshold_owners
from logitkit.runtime.errors import Caution, listed
from logitkit.solvers.solution import MOST_UNKNOWNS

COLLAPSED = 1e-10  # A sandwich variance this far below the model's is the rounding of a zero.
NEARLY_DEPENDENT = 1e8  # Past this variance inflation, a quadratic form in the covariance can lose half its digits.


class Uncertainty(NamedTuple):
    covariance: np.ndarray | None = None  # As `Estimate.covariance`.
    kind: str | None = None
    why_not: str | None = None
    notes: tuple[str, ...] = ()
    root: CovarianceRoot | None = None
    df: float = np.inf
    small_sample: SmallSample | None = None
    flat: FlatDirections | None = None


def uncertainty(problem: Problem, maximum: Maximum, penalised: bool) -> Uncertainty:
    if penalised or problem.class_weighted or maximum.information is None:
        return Uncertainty(why_not=_why_none(problem, maximum, penalised))
    response, unfitted = problem.response, np.zeros(1 + problem.source.shape[1], bool)
    unfitted[maximum.aliases.columns] = unfitted[maximum.at_bound] = True
    withheld = np.append(
        np.tile(unfitted[problem.first_term :], len(response.logits)), np.zeros(len(response.ancillary), bool)
    )
    separated = np.zeros_like(withheld) if maximum.separation is None else maximum.separation.signs != ""
    found = by_estimator(problem, problem.variance, maximum.information, withheld, separated)
    if (covariance := found.covariance) is None:
        return found
    flat, separated = flat_directions(problem, maximum, covariance), separated[: len(covariance)]
    covariance[separated] = covariance[:, separated] = np.nan
    if (own := maximum.small_sample) is not None:
        found = found._replace(df=float(own.by_parameter().df.min(initial=np.inf)), small_sample=own)
    return found._replace(flat=flat)


def by_estimator(
    problem: Problem, variance: Variance, information: Information, withheld: np.ndarray, separated: np.ndarray
) -> Uncertainty:
    """The masks are laid out as the flat parameters. Those that are only `separated` keep their entries."""
    found = variance(information)
    if found.matrix is None:
        return Uncertainty(why_not=found.why_not)
    covariance = model = information.reported(information.inverse)
    withheld, separated, notes = withheld[: len(model)], separated[: len(model)], found.notes
    fixed = model.diagonal() == 0  # As the first threshold is, beside absorbed effects.
    if found.matrix is not information.inverse:
        covariance = information.reported(found.matrix)
        # The model's variance takes sampling weights for counts, so their scale is taken out of it.
        collapsed = covariance.diagonal() <= COLLAPSED * problem.mean_weight * model.diagonal()
        collapsed &= ~withheld & ~separated & ~fixed
        withheld, notes = withheld | collapsed, (*notes, *_collapse(problem, collapsed))
    root = _root(problem, information, found.matrix, model.diagonal(), withheld)
    covariance[withheld] = covariance[:, withheld] = np.nan
    df, small_sample = found.degrees(information, withheld | separated | fixed)
    notes += tuple(_untested(problem, df, small_sample, withheld | separated | fixed))
    return Uncertainty(covariance, found.kind, None, notes, root, df, small_sample)


def _root(
    problem: Problem, information: Information, inner: np.ndarray, model: np.ndarray, withheld: np.ndarray
) -> CovarianceRoot:
    """Of `inner`, a covariance in the information's coordinates. It adds a few rows to a wide model's file.

    Which columns are nearly dependent is told from the `model`'s own variances, as a sandwich may be singular.
    """
    (unknown, unknown_ancillary, *_), first = problem.split(withheld), problem.first_term
    with np.errstate(over="ignore", invalid="ignore"):
        inflation = problem.split(model).coef * information.diagonal()
    dependent = ((inflation > NEARLY_DEPENDENT) & ~unknown).any(axis=0)
    if not dependent.any() or not np.isfinite(model).all():
        return CovarianceRoot.empty(len(withheld))
    # Centring a column mixes its coefficient into the intercepts, so neither may be withheld.
    intercepts = unknown_ancillary if first else unknown[:, 0]
    centred = dependent & ~unknown.any(axis=0) & (intercepts.size > 0 and not intercepts.any())
    centre = np.append(0, problem.source.centre)[first:] * centred
    dependent[0] |= not first and centre.any()
    variances = information.inverse.diagonal()
    root = square_root(inner, variances * np.max(inner.diagonal() / variances))
    root = information.reported_root(root, centre[1 - first :])
    root[withheld] = 0
    rows = np.append(dependent & ~unknown, ~unknown_ancillary)
    return CovarianceRoot(np.flatnonzero(dependent), centre[dependent], leading_columns(root, rows))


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
            "because their covariance is too large to hold. For inference, give a category of many levels to absorb, "
            "which finds the other terms' errors, or use fewer terms."
        )
    if maximum.converged and problem.has_smooths:
        return "There are no standard errors or p-values, because a curve separates the classes."
    if maximum.converged and problem.bounds:
        return "There are no standard errors or p-values, because columns with bounds repeat others. Leave some out."
    return "There are no standard errors or p-values, because the fit did not converge."


def _collapse(problem: Problem, collapsed: np.ndarray) -> Iterator[str]:
    if collapsed.any():
        yield (
            f"The sandwich error of {_named(problem, collapsed)} is 0, because the model fits each row or cluster "
            "behind it exactly, so it is withheld. Use the model's own errors, or fewer terms."
        )


def _untested(problem: Problem, df: float, small_sample: SmallSample | None, withheld: np.ndarray) -> Iterator[str]:
    if df == 0:
        yield Caution(
            "The design leaves no degrees of freedom for so many coefficients, so there are no p-values or intervals. "
            "Use fewer terms, or give df."
        )
    if small_sample is not None and (untested := (small_sample.by_parameter().df == 0) & ~withheld).any():
        yield Caution(
            f"There is no p-value or interval for {_named(problem, untested)}: one cluster alone decides much of the "
            "estimate, so the clusters cannot show its error. The other terms' are sound."
        )


def _named(problem: Problem, chosen: np.ndarray) -> str:
    (coef, ancillary, *_), terms = problem.split(chosen), problem.column_names()[problem.first_term :]
    return listed([*compress(terms, np.any(coef, axis=0)), *compress(problem.response.ancillary, ancillary)])


# The directions along which a fit's likelihood is flat, laid out as its parameters are reported.


def flat_directions(problem: Problem, maximum: Maximum, covariance: np.ndarray) -> FlatDirections | None:
    """None for a fit with neither aliases nor separation. No entry of `covariance` is yet withheld for separation."""
    if not len(maximum.aliases.columns) and maximum.separation is None:
        return None
    aliased = _aliased(problem, maximum.aliases.null)
    if (separation := maximum.separation) is None:
        return FlatDirections(aliased, aliased[:0], covariance[:0])
    assert separation.flat is not None  # Without them there is no covariance.
    diverging = _with_exact_zeros(problem, separation.flat * (separation.signs != ""))
    return FlatDirections(aliased, diverging, covariance[np.any(diverging, axis=0)[: len(covariance)]])


def _aliased(problem: Problem, null: np.ndarray) -> np.ndarray:
    """From rows like theta's. Thresholds are set against the logit, so they move as minus an intercept would."""
    response, slopes = problem.response, null[:, 1:]
    intercepts = null[:, :1] - slopes @ problem.source.centre[:, None]
    by_coef = np.kron(np.eye(len(response.logits)), np.hstack([intercepts, slopes])[:, problem.first_term :])
    by_ancillary = np.kron(threshold_owners(len(response.logits), len(response.ancillary)), -intercepts)
    return _with_exact_zeros(problem, np.hstack([by_coef, by_ancillary]))


def _with_exact_zeros(problem: Problem, directions: np.ndarray) -> np.ndarray:
    """Undoing the columns' centres leaves rounding in the intercepts and thresholds that do not move."""
    for direction in directions:
        coef, ancillary, *_ = problem.split(direction)
        slopes = coef[:, 1 - problem.first_term :]
        sizes = np.abs(slopes) @ np.abs(problem.source.centre)
        ancillary[:] = without_rounding(ancillary, sizes @ threshold_owners(len(coef), len(ancillary)))
        if not problem.first_term:
            coef[:, 0] = without_rounding(coef[:, 0], sizes)
    return directions
