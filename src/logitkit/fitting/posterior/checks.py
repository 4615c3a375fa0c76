"""Refusing what a prior or a smooth cannot be used with, and an earlier model that cannot be a prior."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from logitkit.fitting.family import NO_EFFECTS, Family
from logitkit.fitting.options import FitOptions, is_number
from logitkit.fitting.record import POSTERIOR, FitRecord
from logitkit.formula.parsing import Formula
from logitkit.runtime.errors import InputError, InputTypeError, listed

SMALLEST_SD, LARGEST_SD = 1e-100, 1e100  # So that its square and their inverses are numbers.

_EXAMPLE = 'a standard deviation such as 2.5, means and deviations such as {"dose": (0, 0.5)}, or an earlier model'


def checked_prior(given: Any) -> float | Mapping[str, tuple[float, float]] | FitRecord | None:
    """The option, in plain numbers."""
    if isinstance(given, FitRecord):
        _check_earlier(given)
        return given
    if hasattr(given, "items"):
        return {str(name): _mean_and_sd(name, pair) for name, pair in given.items()} or None
    if not is_number(given):
        raise InputTypeError(f"prior must be {_EXAMPLE}, not a {type(given).__name__}.")
    if not SMALLEST_SD < float(given) < LARGEST_SD:
        raise InputError(f"prior is a standard deviation, so it must be a finite number above 0, not {given!r}.")
    return float(given)


def _mean_and_sd(name: str, pair: Any) -> tuple[float, float]:
    numbers = list(pair) if hasattr(pair, "__len__") and not isinstance(pair, Mapping | set) else []
    if len(numbers) == 2 and all(map(is_number, numbers)):
        mean, sd = map(float, numbers)
        if math.isfinite(mean) and SMALLEST_SD < sd < LARGEST_SD:
            return mean, sd
    raise InputError(
        f'The prior of "{name}" must be a mean and a standard deviation above 0, such as (0, 0.5), not {pair!r}.'
    )


def _check_earlier(earlier: FitRecord) -> None:
    estimate, diagnosis = earlier.estimate, earlier.estimate.diagnosis
    if earlier.family.effects is not NO_EFFECTS:
        raise InputError(
            f"The model given as prior is {earlier.family.effects.name}, and a model with groups cannot be "
            "carried forward. Write the groups as a category, with a prior such as prior=1."
        )
    if estimate.covariance is None:
        raise InputError(
            "The model given as prior has no covariance, which says how far its estimates may move. Fit it again "
            "without alpha, and with a prior such as prior=2.5."
        )
    if any(term.has_smooth for term in earlier.design.terms) and estimate.covariance_kind != POSTERIOR:
        raise InputError(
            "The model given as prior has a smooth beside sandwich errors or pooled ones, so its penalty cannot be "
            "told from its rows. Fit all the rows at once, or write ns(x, df=4) in both."
        )
    repeated = set(diagnosis.aliased) if estimate.flat else set()
    terms = [*earlier.terms] * len(estimate.coef) + [*earlier.response.ancillary]
    pairs = zip(terms, estimate.covariance.diagonal(), strict=False)
    if unknown := [name for name, variance in pairs if not math.isfinite(variance) and name not in repeated]:
        raise InputError(
            f"The model given as prior has no standard error for {listed(list(dict.fromkeys(unknown)))}. Fit it again "
            "with a prior such as prior=2.5, which keeps every estimate finite."
        )


def with_earlier(formula: Formula, options: FitOptions) -> Formula:
    """It reads its columns as the model that is the prior did, if there is one."""
    if not isinstance(earlier := options.prior, FitRecord):
        return formula
    if earlier.formula is not None and earlier.target != formula.target:
        raise InputError(
            f'The model given as prior is of "{earlier.target}", and this one of "{formula.target}". Use its formula, '
            f'"{earlier.formula}".'
        )
    if earlier.options.offset is not None and options.offset is None:
        raise InputError(
            f'The model given as prior has the offset "{earlier.options.offset}", so this fit needs one too. Give '
            "offset, with a column of zeros if these rows have none."
        )
    design = earlier.design
    categorical = dict.fromkeys([*formula.categorical, *filter(formula.columns.__contains__, design.levels)])
    fills_means = any(getattr(f, "fill", 0) for f in design.factors) if design.optional else formula.fills_means
    return replace(formula, earlier=design, categorical=tuple(categorical), fills_means=fills_means)


def check_posterior(family: Family, formula: Formula, options: FitOptions) -> None:
    """The family may still change with the number of classes, so this is asked again once they are known."""
    smooths = formula.smooths
    if not smooths and options.prior is None:
        return
    what = smooths[0].name if smooths else "prior"
    instead = "write ns(x, df=4), a spline of a fixed size" if smooths else "leave out prior"
    shrunk = "Give prior, such as prior=2.5, in its place" if smooths else "Keep one of them"
    refusals = {
        f"alpha. {shrunk}": options.alpha != 0,
        f'method="firth". {shrunk}': options.method == "firth",
        f"bounds. Leave them out, or {instead}": options.bounds is not None,
        f"correlation. Keep cluster alone, or {instead}": smooths and options.correlation,
        f"{family.effects.chosen_by}. Give the groups a random effect, or {instead}": family.effects.within,
        f"nominal. Leave that out, or {instead}": options.nominal is not None,
        f'three or more classes without an order. Give family="ordinal", or {instead}': (
            smooths and "one_logit" not in family.supports
        ),
    }
    for words, is_refused in refusals.items():
        if is_refused:
            raise InputError(f"{what} cannot be used with {words}.")
    if options.prior is not None:
        _check_likelihood(family, options)
    if isinstance(options.prior, FitRecord) and formula.random:
        raise InputError(
            "An earlier model cannot be the prior of one with random effects. Write the groups as a category in both."
        )


def _check_likelihood(family: Family, options: FitOptions) -> None:
    """A prior that the user gives has a fixed weight against the rows, which only their likelihood can set."""
    if options.clusters or options.weight_kind == "sampling" or options.cov not in (None, "model"):
        raise InputError(
            "prior cannot be used with cluster, cov or sampling weights, since its intervals rest on the likelihood of "
            'independent rows. Give the clusters a random effect, as in "+ (1 | group)", or leave out prior.'
        )
    if "likelihood" not in family.supports:
        raise InputError(
            f"prior cannot be used with {family.response.chosen_by}, which has no likelihood. Give trials, or leave "
            "out prior."
        )
