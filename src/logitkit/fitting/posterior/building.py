"""From the option `prior` and a formula's smooths to a `Prior` on a design's columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.fitting.bounds import columns_named
from logitkit.fitting.options import Carried, FitOptions
from logitkit.fitting.posterior.prior import Prior
from logitkit.fitting.record import CovarianceRoot, FitRecord
from logitkit.formula.design import INTERCEPT, Design
from logitkit.formula.encoding import is_indicator
from logitkit.formula.smooths import curves_of
from logitkit.inference.estimates import triangular
from logitkit.responses.response import MANY_CLASSES, Response, recentred
from logitkit.runtime.errors import InputError, listed
from logitkit.solvers.solution import MOST_UNKNOWNS

NEW_COLUMN_SD = 2.5  # For a new level, if the first model of the line had no prior of its own.
NO_INFORMATION = 1e-12  # The rows' share in a posterior's precision, where it is only rounding.


def prior_of(options: FitOptions, design: Design, response: Response, scales: Callable[[], np.ndarray]) -> Prior:
    """`scales` gives the unit in which each column's slope is standardised, and takes a pass."""
    asked, width, n_logits = options.prior, design.width, len(response.logits)
    size = n_logits * (design.intercept + width) + len(response.ancillary)
    _check_size(size, response)
    bends = tuple(1 + curve.columns[1:] for curve in curves_of(design.terms) if len(curve.columns) > 1)
    strengths, means = np.zeros((2, 1 + width))
    prior = Prior(strengths, means, np.ones(1 + width), np.empty((0, size)), np.empty(0), bends)
    if isinstance(asked, Mapping):
        return _by_name(prior, asked, design, n_logits)
    if asked is not None:
        prior.strengths[1:] = (scales() / (carried(asked).sd if isinstance(asked, FitRecord) else asked)) ** 2
        for columns in bends:
            prior.strengths[columns] = 0
    return _after(prior, asked, design) if isinstance(asked, FitRecord) else prior


def carried(earlier: FitRecord) -> Carried:
    """What a record keeps of the model that was its prior."""
    before = earlier.options.prior
    if isinstance(before, Carried):
        return Carried(before.n_rows + earlier.n_used, before.sd)
    return Carried(earlier.n_used, before if isinstance(before, float) else NEW_COLUMN_SD)


def _check_size(size: int, response: Response) -> None:
    if size > MOST_UNKNOWNS:
        raise InputError(
            f"A model with a prior or a smooth takes at most {MOST_UNKNOWNS:,} coefficients, and this one has "
            f"{size:,}. Give a category of many levels a random effect or, for prediction, use alpha and ns()."
        )
    if len(response.classes.labels) > MANY_CLASSES:
        raise InputError(
            f"A model with a prior or a smooth takes at most {MANY_CLASSES:,} classes, and this one has "
            f"{len(response.classes.labels):,}. Round the outcome, or group it into bands."
        )


def _by_name(prior: Prior, asked: Mapping[str, tuple[float, float]], design: Design, n_logits: int) -> Prior:
    """A coefficient's own prior overrules that of its term."""
    slopes = {name: pair for name, pair in asked.items() if not (name == INTERCEPT and design.intercept)}
    named = columns_named("prior", slopes, design, "This model has no intercept.")
    for name in sorted(slopes, key=lambda name: named[name].start - named[name].stop):
        (mean, sd), columns = slopes[name], 1 + np.arange(design.width)[named[name]]
        if any(np.isin(columns, bends).any() for bends in prior.bends):
            raise InputError(f'prior names "{name}", but the data chooses the prior of a smooth. Leave it out.')
        prior.means[columns], prior.strengths[columns] = mean, sd**-2
    if len(slopes) == len(asked):
        return prior
    (mean, sd), rows = asked[INTERCEPT], np.kron(np.eye(n_logits), np.eye(1, 1 + design.width))
    return replace(prior, rows=rows / sd, targets=np.full(n_logits, mean / sd), is_proper=not prior.bare[1:].any())


def _after(prior: Prior, earlier: FitRecord, design: Design) -> Prior:
    """The earlier posterior, for the columns that it had. The others keep this prior."""
    _require_same_terms(earlier, design)
    estimate, first = earlier.estimate, int(design.intercept)
    position = {name: at for at, name in enumerate(design.coefficient_names)}
    columns = np.array([position[name] for name in earlier.terms], np.intp)
    size, of_logits = prior.rows.shape[1], columns + len(position) * np.arange(len(estimate.coef))[:, None]
    places = np.append(of_logits, np.arange(size - len(estimate.ancillary), size))

    own, targets = _evidence(earlier)
    rows, start = np.zeros((len(own), size)), np.zeros(size)
    rows[:, places], start[places] = own, estimate.parameters.flat
    informed = columns[~np.isin(earlier.terms, estimate.diagnosis.aliased)]
    prior.strengths[1 - first + informed] = 0
    return replace(prior, rows=rows, targets=targets, start=start, is_proper=True)


def _require_same_terms(earlier: FitRecord, design: Design) -> None:
    """A coefficient means something else beside other terms. Only levels, and indicators of gaps, may be new."""

    def terms(own: Design) -> set[str]:
        return {*[INTERCEPT] * own.intercept, *(term.name for term in own.terms if not is_indicator(term.factors[0]))}

    lost = set(earlier.design.names) - set(design.names)
    if apart := sorted(terms(earlier.design) ^ terms(design) or lost):
        same = f' Use its formula, "{earlier.formula}".' if earlier.formula else ""
        raise InputError(
            f"The model given as prior must have the same terms as this one, and only one has {listed(apart)}.{same}"
        )


def _evidence(earlier: FitRecord) -> tuple[np.ndarray, np.ndarray]:
    """`Prior.rows` and `Prior.targets` over that model's own parameters, without the penalty on its curves' bends."""
    estimate = earlier.estimate
    assert estimate.covariance is not None
    known = np.isfinite(estimate.covariance.diagonal())  # All but the aliased.
    lower, centred = _root(earlier, known)
    rows = np.zeros((len(lower), len(known)))
    rows[:, known] = solve_triangular(lower, centred, lower=True)
    if not known.all():
        assert estimate.flat is not None
        null = estimate.flat.aliased  # The rows said nothing along these. Each has a 1 for its own aliased column.
        rows[:, ~known] = -rows @ null.T @ np.linalg.inv(null[:, ~known]).T
    targets = rows @ estimate.parameters.flat
    bends = [column for curve in curves_of(earlier.design.terms) for column in curve.columns[1:]]
    if not bends:
        return rows, targets
    # Taking their penalty out lets all the rows so far choose the smoothness: a straight line may yet bend.
    of_bends = earlier.design.intercept + np.array(bends)
    penalised = np.sqrt(estimate.strengths[of_bends])[:, None] * lower[(np.cumsum(known) - 1)[of_bends]]
    shares, axes = np.linalg.eigh(np.eye(len(lower)) - penalised.T @ penalised)
    roots, axes = np.sqrt(shares[shares > NO_INFORMATION]), axes[:, shares > NO_INFORMATION]
    return roots[:, None] * (axes.T @ rows), targets @ axes / roots


def _root(earlier: FitRecord, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of the known parameters' covariance once some columns are centred, and the way to those."""
    estimate = earlier.estimate
    assert estimate.covariance is not None
    root, (n_logits, width) = estimate.covariance_root or CovarianceRoot.empty(len(known)), estimate.coef.shape
    centre, in_root = np.zeros(width), np.zeros((n_logits, width), bool)
    centre[root.columns], in_root[:, root.columns] = root.centre, True
    rest = known & ~np.pad(in_root.ravel(), (0, len(estimate.ancillary)), constant_values=in_root.any())
    others = np.zeros((len(known), np.count_nonzero(rest)))
    try:
        others[rest] = np.linalg.cholesky((estimate.covariance - root.factor @ root.factor.T)[np.ix_(rest, rest)])
    except np.linalg.LinAlgError:
        raise InputError(
            "The model given as prior has a singular covariance, as one with few clusters does. Fit it again with "
            "the model's own errors."
        ) from None
    lower = triangular(np.hstack([root.factor, others])[known]) if in_root.any() else others[known]
    centred = np.eye(len(known))
    if centre.any():
        centred = recentred(centred, centre[int(earlier.design.intercept) :], len(estimate.ancillary), n_logits)
    return lower, centred[np.ix_(known, known)]
