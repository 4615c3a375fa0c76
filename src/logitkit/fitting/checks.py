"""Refusing options that are wrong, alone or together, before any row is read."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any, get_args

import numpy as np

from logitkit.data.cells.missing import check_named_columns
from logitkit.data.source import TableSource
from logitkit.data.table import Label
from logitkit.fitting.bounds import checked_limits
from logitkit.fitting.family import Family, Feature, family_of, needed_for, require
from logitkit.fitting.options import FitOptions, Option, ReplicateMethod, is_number
from logitkit.fitting.posterior.checks import check_posterior, checked_prior, with_earlier
from logitkit.formula.conditions import on_codes, parse_condition
from logitkit.formula.nodes import Input, inputs
from logitkit.formula.parsing import Formula, mentions, parse, quote
from logitkit.responses.softmax import BinaryResponse
from logitkit.runtime.errors import InputError, InputTypeError, counted, list_suggestion, listed, suggestion

MOST_POINTS = 100  # Of a quadrature. Far fewer are exact to rounding.


_WITHOUT_EFFECTS = "For errors that allow for groups, use cluster."
_ONE_MODEL = "Keep one, and write a factor of few levels as a term, such as C(year)."
_WHEN_LEFT_OUT = {
    "family": " Leave it out for a binomial or multinomial model.",
    "correlation": " For independence, give cluster alone.",
}
METHODS = get_args(ReplicateMethod)


def checked(text: str, source: TableSource, options: FitOptions) -> tuple[Formula, FitOptions]:
    """The parsed formula, and the options as plain Python values, for this source's columns."""
    options = FitOptions(**{option.name: _plain(option, value) for option, value in options.items()})
    _check_combinations(options)
    options = _with_replicates_named(options, source.names_as_written(options.columns))
    names = source.names_as_written(mentions(text) | mentions(options.subset or "") | set(options.columns))
    for option, name in options.named_columns():
        if name not in names:
            hint = (list_suggestion if option in ("absorb", "cluster") else suggestion)(name, names)
            raise InputError(f'{option} names "{name}", but there is no such column.{hint}')
    check_named_columns(source.conventions.options, names)
    formula = parse(text, names, (*options.columns, *source.index_names))
    for option, name in options.named_columns():
        if name == formula.target:
            raise InputError(f'"{formula.target}" is the target, so it cannot also be the {option} column.')
    if options.subset is not None:
        formula = replace(formula, subset=on_codes(parse_condition(options.subset, names), source.value_labels))
    source.conventions = replace(source.conventions, computed=formula.amounts)
    if options.missing == "level":
        # A penalty would crush the slope of a column that lies far from a 0 in its gaps.
        shrunk = options.alpha != 0 or not isinstance(options.prior, Mapping | None)
        formula = replace(formula, optional=_optional(formula, options), fills_means=shrunk)
    formula = with_earlier(formula, options)
    _check_effects(formula, options)
    family = family_of(options, 2, bool(formula.random))
    check_posterior(family, formula, options)
    if family != Family(BinaryResponse):  # Or else the number of classes may yet change it.
        check_support(family, options)
    if not family.has_intercept:
        formula = replace(formula, intercept=True)  # What stands in for it spans the same constant.
    return formula, options


def _optional(formula: Formula, options: FitOptions) -> frozenset[str]:
    """The columns of the fixed terms that have no other use."""
    needed = [*inputs(*formula.outcome.arguments), *options.columns]
    needed += [name for bar in formula.random for name in (*bar.formula.columns, *bar.group)]
    return frozenset(formula.columns) - set(needed)


def _check_effects(formula: Formula, options: FitOptions) -> None:
    asked = {
        'family="conditional"': options.family == "conditional",
        "absorb": options.absorb,
        "A random effect": formula.random,
        "correlation": options.correlation,
    }
    if len(chosen := [words for words, is_asked in asked.items() if is_asked]) > 1:
        raise InputError(
            f"{chosen[1]} cannot be used with {chosen[0].lower()}: they are different models. {_ONE_MODEL}"
        )
    family = family_of(options, 2, bool(formula.random))
    if not family.exists:
        raise InputError(f"{chosen[0]} cannot be used with {family.response.chosen_by}. {_WITHOUT_EFFECTS}")
    if family == Family(BinaryResponse):
        for feature, is_asked in _asked(options).items():
            if is_asked and feature in ("order", "nominal", "group", "quadrature"):
                raise InputError(f"{feature} needs {needed_for(feature)}. Add that, or leave out {feature}.")


def check_support(family: Family, options: FitOptions, formula: Formula | None = None) -> None:
    """Refuse an option that the family cannot serve."""
    if options.event is not None and formula is not None:
        (node,) = formula.outcome.arguments
        target = quote(node.name) if isinstance(node, Input) else formula.target.removeprefix("C")
        advice = (
            "Use baseline to choose the class that the others are compared with, or model one against the rest: "
            f'"I({target} == {options.event!r}) ~ ...".'
        )
        require(family, "event", advice)
    for feature in filter((asked := _asked(options)).get, asked):
        require(family, feature, "Leave it out." if feature in _without_substitute(family) else None)


def _without_substitute(family: Family) -> set[Feature]:
    """The features whose usual advice this family cannot follow."""
    needs: dict[Feature, Feature] = {"firth": "ridge", "trials": "likelihood"}
    return {feature for feature, needed in needs.items() if needed not in family.supports}


def _asked(options: FitOptions) -> dict[Feature, bool]:
    return {
        "group": options.group is not None,
        "quadrature": options.quadrature not in (None, 1),
        "ridge": options.alpha != 0,
        "event": options.event is not None,
        "baseline": options.baseline is not None,
        "order": options.order is not None,
        "nominal": options.nominal is not None,
        "offset": options.offset is not None,
        "trials": options.trials is not None,
        "firth": options.method == "firth",
        "lasso": options.l1_ratio > 0,
        "tuning": options.alpha == "cv",
        "bounds": options.bounds is not None,
        "HC3": options.cov == "HC3",
        "replicates": options.replicates is not None,
        "sandwich": options.cov not in (None, "model")
        or options.cluster is not None
        or options.weight_kind == "sampling",
    }


def _plain(option: Option, value: Any) -> Any:
    """The value in plain Python types, once it has been checked."""
    name = option.name
    if value is None and option.default is None:
        return None
    match option.kind:
        case "choice" if not (isinstance(value, str) and value in option.choices):
            *others, last = (f'"{word}"' for word in option.choices)
            allowed = " or ".join(filter(None, [", ".join(others), last]))
            advice = suggestion(str(value), option.choices) or _WHEN_LEFT_OUT.get(name, "")
            raise InputError(f"{name} must be {allowed}, not {value!r}.{advice}")
        case "column" if not isinstance(value, str):
            raise InputTypeError(
                f"{name} must be the name of a column, not a {type(value).__name__}. "
                "Add the values to the data as a column, and give its name."
            )
        case "columns" | "terms":
            names = tuple(value) if isinstance(value, list | tuple) else (value,)
            return (
                tuple(dict.fromkeys(_plain(option._replace(kind="column", default=""), each) for each in names)) or None
            )
        case "column or columns":
            columns = _plain(option._replace(kind="columns"), value)
            return columns[0] if columns and len(columns) == 1 else columns
        case "scale":
            return _checked_scale(value)
        case "positive":
            if not (_is_within(value, 0, math.inf) and value > 0):
                raise InputError(f"{name} must be a finite number above 0, not {value!r}.")
            return float(value)
        case "condition" if not isinstance(value, str):
            raise InputTypeError(
                f'{name} must be a condition as text, such as "age >= 20", not a {type(value).__name__}.'
            )
        case "count":
            if not (isinstance(value, Integral) and _is_within(value, 1, MOST_POINTS)):
                raise InputError(f"{name} must be a whole number from 1 to {MOST_POINTS}, not {value!r}.")
            return int(value)
        case "label":
            return _label(name, value)
        case "labels":
            return label_list(name, value)
        case "labels by column" if hasattr(value, "items"):
            return {column: _label(f"A {name} level", level) for column, level in value.items()}
        case "prior":
            return checked_prior(value)
        case "limits":
            return checked_limits(value) or None
        case "strength" if not (isinstance(value, str) and value == "cv"):
            if not _is_within(value, 0, math.inf):
                raise InputError(f'{name} must be a finite number that is 0 or more, or "cv", not {value!r}.')
            return float(value)
        case "share":
            if not _is_within(value, 0, 1):
                raise InputError(f"{name} must be a number from 0 to 1, not {value!r}.")
            return float(value)
        case "switch":
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")
            return bool(value)
    return value


def label_list(name: str, value: Any) -> tuple[Label, ...]:
    if isinstance(value, str | Set | Mapping) or not isinstance(value, Iterable):
        raise InputTypeError(f'{name} must be a list of labels, such as ["low", "high"], not a {type(value).__name__}.')
    return tuple(_label(f"Each entry of {name}", label) for label in value)


def _is_within(value: Any, low: float, high: float) -> bool:
    return is_number(value) and math.isfinite(value) and low <= value <= high


def _label(option: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise InputTypeError(f"{option} must be one label, not a {type(value).__name__}.")
    return value


def _check_combinations(options: FitOptions) -> None:
    sampling, firth = options.weight_kind == "sampling", options.method == "firth"
    clustered, robust = options.cluster is not None, options.cov not in (None, "model")
    clashes = {
        'family="conditional" needs group, the column that says which rows form a set.': (
            options.family == "conditional" and options.group is None
        ),
        "correlation is within clusters, so it needs cluster, as one column of their ids.": (
            options.correlation is not None and len(options.clusters) != 1
        ),
        f'correlation="{options.correlation}" needs time, the column that says which visit each row is.': (
            options.correlation in ("ar1", "unstructured") and options.time is None
        ),
        'time orders the visits for a working correlation. Give correlation too, such as "ar1", or leave out time.': (
            options.time is not None and options.correlation is None
        ),
        **_sampling_clashes(options),
        "With trials the target counts events, so event and baseline cannot apply. Leave them out.": (
            options.trials is not None and (options.event, options.baseline) != (None, None)
        ),
        'method="firth" is itself a penalty. Leave out alpha, or use method="mle".': firth and options.alpha != 0,
        "Firth's method cannot keep to bounds. Leave them out, or use a small penalty such as alpha=1.": (
            firth and options.bounds is not None
        ),
        "Firth's method rests on the likelihood of independent rows, so it cannot be used with sandwich errors, "
        'clusters or sampling weights. Leave those out, or use method="mle".': (
            firth and (robust or clustered or sampling)
        ),
        "A penalised fit has no standard errors, so cov cannot apply. Leave out cov or alpha.": (
            options.alpha != 0 and robust
        ),
        'l1_ratio does nothing without a penalty. Give alpha too, as a number or "cv".': (
            options.l1_ratio > 0 and options.alpha == 0
        ),
    }
    for message, clash in clashes.items():
        if clash:
            raise InputError(message)


# Checks of the options that say how the rows were sampled, and which errors follow.


def _checked_scale(value: Any) -> str | float | tuple[float, ...]:
    """`replicate_scale` in plain Python types."""
    if isinstance(value, str) and value in METHODS:
        return value
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    numbers = list(value) if several else [value]
    if not all(_is_within(each, 0, math.inf) for each in numbers) or not any(numbers):
        methods = ", ".join(f'"{method}"' for method in METHODS)
        raise InputError(
            f"replicate_scale must be {methods}, a number above 0, or a number for each replicate, not {value!r}."
            + suggestion(str(value), METHODS)
        )
    return tuple(map(float, numbers)) if several else float(value)


def _with_replicates_named(options: FitOptions, names: Sequence[str]) -> FitOptions:
    """A pattern stands for the columns that match it, in their order, but for those that other options name."""
    if options.replicates is None:
        return options
    taken, found = set(replace(options, replicates=None).columns), list[str]()
    for given in options.replicates:
        is_pattern = given not in names and any(sign in given for sign in "*?[")
        matches = [name for name in names if fnmatchcase(name, given) and name not in taken] if is_pattern else [given]
        if not matches:
            raise InputError(f'replicates names "{given}", but no column matches that.{suggestion(given, names)}')
        stems = {re.sub(r"\d+", "#", name): name for name in reversed(matches)}
        if len(stems) > 1 and any("#" in stem for stem in stems):
            raise InputError(
                f'The replicates "{given}" match columns with unlike names: {listed(sorted(stems.values()))}. '
                "Give a narrower pattern, or list the columns."
            )
        found += matches
    replicates, scale = tuple(dict.fromkeys(found)), options.replicate_scale
    if len(replicates) < 2:
        raise InputError(f'replicates needs two or more columns, and has only "{replicates[0]}". Give such as "rep*".')
    if isinstance(scale, tuple) and len(scale) != len(replicates):
        raise InputError(
            f"replicate_scale has {counted(len(scale), 'number')}, for {len(replicates):,} replicates: "
            f"{listed(replicates)}. Give one for each."
        )
    return replace(options, replicates=replicates)


def _sampling_clashes(options: FitOptions) -> dict[str, bool]:
    """Each refusal, and whether these options call for it."""
    sampling, cov, n_clusters = options.weight_kind == "sampling", options.cov, len(options.clusters)
    for_clusters, replicated = cov in ("CR1", "CR2"), options.replicates is not None
    own_errors = cov == "model" or (cov is None and options.family != "fractional")
    of_surveys = [name for name in ("strata", "fpc", "replicates") if getattr(options, name) is not None]
    return {
        'weight_kind="sampling" needs weights. Name their column.': sampling and options.weights is None,
        **{
            f'{name} describes a survey, so it needs weights with weight_kind="sampling".': not sampling
            for name in of_surveys
        },
        'Sampling weights need sandwich errors, so cov="model" would be wrong. Leave out cov.': (
            sampling and cov == "model"
        ),
        f'A survey design sets its own kind of errors, so cov="{cov}" cannot apply. Leave out cov.': (
            options.is_survey and cov is not None
        ),
        f'cluster sets its own kind of errors, so cov="{cov}" cannot apply. Leave out cov, or use "CR1" or "CR2".': (
            n_clusters > 0 and cov is not None and not for_clusters
        ),
        f'cov="{cov}" needs cluster. Name the column of cluster ids.': for_clusters and not n_clusters,
        f"cluster takes one or two columns, and has {n_clusters}. Of nested ones, give only the largest units.": (
            n_clusters > 2
        ),
        "A survey's cluster is one column, of its primary units. The later stages need no column.": (
            n_clusters > 1 and sampling
        ),
        'Two-way clusters have CR1 errors, so cov="CR2" cannot apply. Leave out cov.': n_clusters > 1 and cov == "CR2",
        'alpha="cv" holds out whole clusters, so it needs one column as cluster.': (
            n_clusters > 1 and options.alpha == "cv"
        ),
        "Replicate weights already hold the design. Leave out cluster, strata and fpc, or leave out replicates.": (
            replicated and (n_clusters > 0 or len(of_surveys) > 1)
        ),
        'replicates needs replicate_scale, which the survey\'s manual states: "jackknife", "brr", "sdr", "bootstrap" '
        "or a number.": replicated and options.replicate_scale is None,
        "replicate_scale needs replicates. Name their columns.": options.replicate_scale is not None and not replicated,
        "lonely is for a stratum with one unit, so it needs strata.": bool(options.lonely and not options.strata),
        "A penalised fit has no standard errors, so df, fpc and replicates cannot apply. Leave out those or alpha.": (
            options.alpha != 0 and (options.df, options.fpc, options.replicates) != (None, None, None)
        ),
        "df is for sandwich errors, since the model's own tests use the likelihood. Leave it out, or give cluster, "
        "cov or sampling weights.": options.df is not None and not (sampling or n_clusters) and own_errors,
    }
