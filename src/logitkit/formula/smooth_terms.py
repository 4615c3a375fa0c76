"""What a smooth changes among a formula's terms, once the columns' types and means are known."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from logitkit.formula.design import NumberVariable, Variable
from logitkit.formula.nodes import apply, inputs
from logitkit.formula.parsing import Formula, as_written
from logitkit.formula.recipes import Smoothed
from logitkit.formula.summaries import Moments
from logitkit.formula.terms import Factor, NumericFactor, held_by_smooths

Products = list[tuple[int, ...]]  # Terms, as positions among the factors.
SDS_IN_RANGE = 4  # Roughly. A plain column's range is known without another scan, and its deviation is not.


def multipliers(formula: Formula) -> set[str]:
    """The names of the factors that share a term with a smooth."""
    smooths = {at for at, recipe in enumerate(formula.factors) if isinstance(recipe.expansion, Smoothed)}
    return {formula.factors[at].name for term in formula.terms if smooths & set(term) for at in set(term) - smooths}


def beside_smooths(
    formula: Formula, factors: Sequence[Factor], summaries: Sequence[Any], variables: Mapping[str, Variable]
) -> tuple[list[Factor], Products]:
    """The design's factors and terms. `summaries` has what the scans found for each of the formula's factors."""
    factors, products = list(factors), list(formula.terms)
    if not formula.smooths:
        return factors, products
    _add_common_curves(formula, factors, products)
    names = multipliers(formula)
    for at, (recipe, summary) in enumerate(zip(formula.factors, summaries, strict=True)):
        if recipe.name in names and isinstance(own := factors[at], NumericFactor) and not own.labels:
            centred = _centred(formula, own, f"center({as_written(recipe)})", summary, variables)
            if centred is not None:
                _multiply_by(centred, at, factors, products)
    repeats = {(at,) for at in held_by_smooths(factors, products)}  # As x is in s(x) + x, which a dot may bring.
    return factors, sorted((term for term in products if term not in repeats), key=len)


def _has_term(smooth: Factor, factors: Sequence[Factor], products: Products) -> bool:
    """Whether the smooth's column has a term to itself."""
    return inputs(*smooth.nodes) in (inputs(*factors[first].nodes) for first, *others in products if not others)


def _add_common_curves(formula: Formula, factors: list[Factor], products: Products) -> None:
    """A smooth by a number brings the smooth alone, or else x would have no effect wherever that number is 0."""
    numeric = {factor.name for factor in factors if isinstance(factor, NumericFactor)}
    for factor, recipe in zip(factors, formula.factors, strict=False):
        if not (isinstance(factor, NumericFactor) and isinstance(asked := recipe.expansion, Smoothed)):
            continue
        if asked.by is not None and asked.by.name in numeric and not _has_term(factor, factors, products):
            products.append((len(factors),))
            factors.append(replace(factor, name=asked.alone, by=None))


def _centred(
    formula: Formula, number: NumericFactor, name: str, summary: Any, variables: Mapping[str, Variable]
) -> Factor | None:
    """The number less its mean, if that is over a deviation from 0. An indicator stays as it is.

    Times a number such as a year, a curve is nearly a multiple of the common curve. That one would have to bend back as
    far, and their two penalties would keep both straight.
    """
    if formula.earlier is not None:
        known = (factor for term in formula.earlier.terms if term.has_smooth for factor in term.factors)
        return next((factor for factor in known if factor.name == name), None)
    column = variables.get(number.name)
    if isinstance(summary, Moments):
        mean, deviation = summary.mean, math.sqrt(summary.squares / summary.weight)
    elif isinstance(column, NumberVariable) and (column.min, column.max) != (0, 1):
        mean, deviation = column.mean or 0.0, ((column.max or 0.0) - (column.min or 0.0)) / SDS_IN_RANGE
    else:
        return None
    return NumericFactor(name, (apply("-", number.nodes[0], mean),)) if abs(mean) > deviation > 0 else None


def _multiply_by(centred: Factor, old: int, factors: list[Factor], products: Products) -> None:
    """In place of the factor at `old`, in each smooth whose column has its own term to take up the difference."""
    new = next((at for at, factor in enumerate(factors) if factor.name == centred.name), len(factors))
    factors[new : new + 1] = [centred]
    for place, term in enumerate(products):
        for at in term if old in term else ():
            if isinstance(own := factors[at], NumericFactor) and own.is_smooth and _has_term(own, factors, products):
                products[place] = tuple(new if each == old else each for each in term)
                factors[at] = replace(own, by=centred.name) if own.by == factors[old].name else own
