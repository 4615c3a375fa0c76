"""Adjusted risks: the mean probability over the rows, with a column set to each level or value in turn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from logitkit.data.table import Label
from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.formula.computing import Calculator
from logitkit.formula.design import CategoryVariable
from logitkit.formula.nodes import inputs
from logitkit.formula.terms import plain
from logitkit.results.margins.delta_method import Averages, Margins, Quantity, estimated
from logitkit.results.margins.effects import is_flag, steps_of
from logitkit.results.margins.means import Population
from logitkit.results.margins.populations import Sample
from logitkit.results.typical import checked_values, settable_levels
from logitkit.runtime.errors import InputError, InputTypeError

MOST_VALUES_SHOWN = (
    10  # A number with no more is shown at each. Others are shown at their quartiles, or each band's median.
)
RATIO_OF_RATIOS = "ratio_of_risk_ratios"  # Its value is a logarithm.
SIGNS = np.array([1.0, -1.0, -1.0, 1.0])  # Of the risks with neither, only the second, only the first, and both.
MOST_SETTINGS = 100_000
MOST_ABSORBED = 1000  # Each of an absorbed column's levels takes a pass over the rows, and a solve for its error.


def margins(
    record: FitRecord, fits: Fits, column: str, at: Mapping[str, Any] | None, by: str | None, among: str | None
) -> Margins:
    """By the level of `by`, then by each column that `at` gives several values, and last by the column's value."""
    if not isinstance(at, Mapping | None):
        raise InputTypeError(f'at must map columns to values, as in {{"age": [40, 60]}}, not {at!r}.')
    settings = {name: checked_values(record, name, values) for name, values in (at or {}).items()}
    checked_values(record, column, [])
    values = settings.pop(column, [])
    varied = [name for name, own in settings.items() if len(own) > 1]

    def risks(averages: Averages) -> Iterator[Quantity]:
        if not values:  # Those of the first imputed table serve for all.
            values.extend(_usual_values(_all_chosen(averages.sample, among).having([column, *settings]), column))
        populations = list(averages.sample.populations(by, among))
        if (count := len(populations) * len(values) * math.prod(map(len, settings.values()))) > MOST_SETTINGS:
            raise InputError(f"at makes {count:,} combinations of values, and the limit is {MOST_SETTINGS:,}.")
        for (key, population), chosen in product(populations, product(*settings.values())):
            rows, held = population.having([column, *settings]), dict(zip(settings, chosen, strict=True))
            for name, value in held.items():
                rows = rows.with_value(name, value)
            for value, mean in zip(values, averages.at(rows, column, values, held), strict=True):
                yield Quantity((*key, *(held[name] for name in varied), value), mean.value, mean.gradient)

    observed = [] if by is None else [f"observed {by}" if by in (column, *varied) else by]
    return estimated(record, fits, "margins", risks, [*observed, *varied, column])


def _all_chosen(sample: Sample, among: str | None) -> Population:
    return next(sample.populations(None, among))[1]


def _usual_values(rows: Population, column: str) -> list[Label]:
    record, calculator = rows.record, Calculator(rows.table)
    if levels := settable_levels(record, column):
        if column in (record.options.absorb or ()) and len(levels) > MOST_ABSORBED:
            raise InputError(
                f'margins shows at most {MOST_ABSORBED:,} levels of an absorbed column, and "{column}" has '
                f"{len(levels):,}. Name some in at."
            )
        return list(levels)
    numbers, shares = calculator.numbers(column), rows.shares
    quantiles = partial(np.quantile, numbers, method="inverted_cdf")
    if cuts := [step.node for step in steps_of(record.design, column) if step.bands and inputs(step.node) == [column]]:
        band = calculator.values(cuts[0])
        values = np.array([quantiles(0.5, weights=shares * (band == own)) for own in np.unique(band[shares > 0])])
    elif len(values := np.unique(numbers[shares > 0])) > MOST_VALUES_SHOWN:
        values = np.unique(quantiles([0.25, 0.5, 0.75], weights=shares))
    return list(map(plain, values.tolist()))


def interaction(record: FitRecord, fits: Fits, a: str, b: str, among: str | None) -> Margins:
    """Of two columns of two levels, from their four adjusted risks (VanderWeele and Knol 2014)."""
    for name in a, b:
        checked_values(record, name, [])
    if a == b:
        raise InputError(f'interaction needs two different columns, and was given "{a}" twice.')
    return estimated(record, fits, "interaction", partial(_measures, a, b, among), [None])


def _measures(a: str, b: str, among: str | None, averages: Averages) -> Iterator[Quantity]:
    of_a, of_b = (_two_levels(averages.sample.rows, name) for name in (a, b))
    rows = _all_chosen(averages.sample, among).having([a, b])
    means = [mean for level in of_a for mean in averages.at(rows.with_value(a, level), b, of_b, [a])]
    risks, gradients = np.array([mean.value for mean in means]), np.array([mean.gradient for mean in means])
    difference, by_difference = SIGNS @ risks, np.tensordot(SIGNS, gradients, 1)
    yield Quantity(("difference_of_differences",), difference, by_difference)
    with np.errstate(divide="ignore", invalid="ignore"):  # A cell without events has a risk of 0, and no error.
        ratio, by_ratio = SIGNS @ np.log(risks), np.tensordot(SIGNS, gradients / risks[..., None], 1)
        reri = difference / risks[0]
        by_reri = (by_difference - reri[:, None] * gradients[0]) / risks[0][:, None]
    yield Quantity((RATIO_OF_RATIOS,), ratio, by_ratio)
    yield Quantity(("reri",), reri, by_reri)


def _two_levels(rows: Population, name: str) -> list[Label]:
    """The reference, and then the other."""
    variable = rows.record.inputs[name]
    if is_flag(rows, name):
        return [0, 1]
    if isinstance(variable, CategoryVariable) and len(variable.levels) == 2:
        return sorted(variable.levels, key=lambda level: level != variable.reference)
    held = f"has {len(variable.levels):,}" if isinstance(variable, CategoryVariable) else "holds other numbers"
    raise InputError(
        f'interaction needs columns of two levels, or of 0 and 1, and "{name}" {held}. '
        "For others, use margins with at, and its covariance."
    )
