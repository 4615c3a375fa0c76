"""Refusing options that are wrong, alone or together, before any row is read."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import Any, get_args

import numpy as np

from logitkit.errors import InputError, InputTypeError, suggestion
from logitkit.fitting.options import Covariance, FitOptions
from logitkit.formula.nodes import Input
from logitkit.formula.parsing import Formula, mentions, parse, quote
from logitkit.tables.missing import check_named_columns
from logitkit.tables.source import TableSource

CHOICES = {
    "weight_kind": ("frequency", "sampling"),
    "method": ("mle", "firth"),
    "cov": (None, *get_args(Covariance)),
    "missing": ("drop", "error"),
}
COLUMN_OPTIONS = ("weights", "trials", "offset", "cluster")


def checked(text: str, source: TableSource, options: FitOptions) -> tuple[Formula, FitOptions]:
    """The parsed formula, and the options as plain Python values, for this source's columns."""
    options = _plain_values(options)
    _check_combinations(options)
    names = source.names_as_written(mentions(text) | {name for name in options.columns if isinstance(name, str)})
    for option in COLUMN_OPTIONS:
        name = getattr(options, option)
        if not isinstance(name, str | None):
            raise InputTypeError(
                f"{option} must be the name of a column, not a {type(name).__name__}. "
                "Add the values to the data as a column, and give its name."
            )
        if name is not None and name not in names:
            raise InputError(f'{option} names "{name}", but there is no such column.{suggestion(name, names)}')
    check_named_columns(source.conventions.options, names)
    formula = parse(text, names, (*options.columns, *source.index_names))
    for option in COLUMN_OPTIONS:
        if getattr(options, option) == formula.target:
            raise InputError(f'"{formula.target}" is the target, so it cannot also be the {option} column.')
    return formula, options


def check_for_many_classes(options: FitOptions, formula: Formula, count: int) -> None:
    """What only the number of classes can rule out."""
    has = f'but "{formula.target}" has {count} labels'
    if options.event is not None:
        (node,) = formula.outcome.arguments
        target = quote(node.name) if isinstance(node, Input) else formula.target.removeprefix("C")
        raise InputError(
            f"event is for a target with two labels, {has}. Use baseline to choose the class that the others "
            f'are compared with, or model one against the rest: "I({target} == {options.event!r}) ~ ...".'
        )
    if options.offset is not None:
        raise InputError(f"An offset needs a target with two labels, {has}. Leave out the offset.")
    if options.method == "firth":
        raise InputError(
            f"Firth's method needs a target with two labels, {has}. "
            "For finite estimates use a small penalty, such as alpha=1."
        )


def _plain_values(options: FitOptions) -> FitOptions:
    for option, allowed in CHOICES.items():
        value = getattr(options, option)
        if not isinstance(value, str | None) or value not in allowed:
            words = [word for word in allowed if word]
            listed = ", ".join(f'"{word}"' for word in words[:-1]) + f' or "{words[-1]}"'
            raise InputError(f"{option} must be {listed}, not {value!r}.{suggestion(str(value), words)}")
    alpha, ratio = options.alpha, options.l1_ratio
    tuned = isinstance(alpha, str) and alpha == "cv"
    if not tuned and not _is_number(alpha, 0, math.inf):
        raise InputError(f'alpha must be a finite number that is 0 or more, or "cv", not {alpha!r}.')
    if not _is_number(ratio, 0, 1):
        raise InputError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {ratio!r}.")
    if not isinstance(options.standardize, bool | np.bool_):
        raise InputError(f"standardize must be True or False, not {options.standardize!r}.")
    reference = options.reference
    if hasattr(reference, "items"):
        reference = {name: _label("A reference level", level) for name, level in reference.items()}  # type: ignore[union-attr]
    return replace(
        options,
        alpha="cv" if tuned else float(alpha),
        l1_ratio=float(ratio),
        standardize=bool(options.standardize),
        event=_label("event", options.event),
        baseline=_label("baseline", options.baseline),
        reference=reference,
    )


def _is_number(value: Any, low: float, high: float) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value) and low <= float(value) <= high
    )


def _label(option: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise InputTypeError(f"{option} must be one label, not a {type(value).__name__}.")
    return value


def _check_combinations(options: FitOptions) -> None:
    sampling, firth = options.weight_kind == "sampling", options.method == "firth"
    clustered, robust = options.cluster is not None, options.cov not in (None, "model")
    clashes = {
        'weight_kind="sampling" needs weights. Name their column.': sampling and options.weights is None,
        'Sampling weights need sandwich errors, so cov="model" would be wrong. Leave out cov.': (
            sampling and options.cov == "model"
        ),
        f'cluster sets its own kind of errors, so cov="{options.cov}" cannot apply. Leave out cov.': (
            clustered and options.cov is not None
        ),
        "With trials the target counts events, so event and baseline cannot apply. Leave them out.": (
            options.trials is not None and (options.event, options.baseline) != (None, None)
        ),
        'method="firth" is itself a penalty. Leave out alpha, or use method="mle".': firth and options.alpha != 0,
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
