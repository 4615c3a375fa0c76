"""From the limits that a user gives by name to bounds on the columns of theta."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from logitkit.formula.design import INTERCEPT, Design
from logitkit.runtime.errors import InputError, InputTypeError, suggestion
from logitkit.solvers.columns import Bounds

Limits = Mapping[str, tuple[float | None, float | None]]


def checked_limits(given: Any) -> Limits:
    """In plain numbers, with None for no limit."""
    if not hasattr(given, "items"):
        raise InputTypeError(f'bounds must map terms to pairs, as in {{"income": (None, 0)}}, not {given!r}.')
    return {str(name): _pair(name, pair) for name, pair in given.items()}


def bounds_by_name(limits: Limits, design: Design) -> Bounds:
    """A coefficient's name, or a term's for all its coefficients. Where both are given, both hold."""
    named = columns_named("bounds", limits, design, "The intercept cannot be bounded.")
    lower, upper = np.multiply.outer([-1, 1], np.full(len(design.names), np.inf))
    for name, (low, high) in limits.items():
        columns = named[name]
        lower[columns] = lower[columns].clip(-np.inf if low is None else low)
        upper[columns] = upper[columns].clip(None, np.inf if high is None else high)
    if (lower > upper).any():
        raise InputError(f'The bounds on "{design.names[(lower > upper).argmax()]}" and on its term leave it no value.')
    return with_intercept(lower, upper)


def columns_named(option: str, names: Iterable[str], design: Design, on_intercept: str) -> dict[str, slice]:
    """Of each term or coefficient that an option names. `on_intercept` is the sentence that refuses the intercept."""
    places = {term.name: term.columns for term in design.terms}
    places |= {name: slice(at, at + 1) for at, name in enumerate(design.names)}
    unspaced, found = {_bare(name): columns for name, columns in places.items()}, {}
    for name in names:
        if (columns := places.get(name) or unspaced.get(_bare(name))) is None:
            hint = f" {on_intercept}" if name == INTERCEPT else _hint(name, design, places)
            raise InputError(f'{option} names "{name}", which is not a term or coefficient.{hint}')
        found[name] = columns
    return found


def known_names(names: Iterable[str], design: Design) -> list[str]:
    """Those that a design with fewer terms still has."""
    known = {_bare(name) for term in design.terms for name in (term.name, *term.names)}
    return [name for name in names if _bare(name) in known or (name == INTERCEPT and design.intercept)]


def with_intercept(lower: np.ndarray, upper: np.ndarray) -> Bounds:
    return Bounds(np.append(-np.inf, lower), np.append(np.inf, upper))


def _bare(name: str) -> str:
    """A term is printed with spaces and quotes of its own."""
    return name.replace(" ", "").replace('"', "'")


def _pair(name: str, pair: Any) -> tuple[float | None, float | None]:
    if isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2:
        low, high = -math.inf if pair[0] is None else pair[0], math.inf if pair[1] is None else pair[1]
        if isinstance(low, Real) and isinstance(high, Real):
            low, high = float(low), float(high)
            if low <= high and low < math.inf and high > -math.inf:
                return low if low > -math.inf else None, high if high < math.inf else None
    raise InputError(f'The bounds on "{name}" must be a lower and an upper limit, such as (None, 0), not {pair!r}.')


def _hint(name: str, design: Design, known: Mapping[str, Any]) -> str:
    if terms := design.terms_with(name):
        return f' Name a term that uses that column, such as "{terms[0].name}".'
    return suggestion(name, known)
