"""Adjusted risks: the mean probability over the rows, with a column set to each level or value in turn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from logitkit.errors import InputError, InputTypeError
from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.formula.computing import Calculator
from logitkit.formula.levels import plain
from logitkit.formula.nodes import inputs
from logitkit.results.margins.estimating import Averages, Margins, Quantity, estimated
from logitkit.results.margins.means import Population
from logitkit.results.margins.populations import Sample
from logitkit.results.margins.steps import steps_of
from logitkit.results.typical import checked_values, settable_levels
from logitkit.tables.table import Label

FEW_VALUES = 10  # A number with no more is shown at each. Others are shown at their quartiles, or each band's median.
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
    elif len(values := np.unique(numbers[shares > 0])) > FEW_VALUES:
        values = np.unique(quantiles([0.25, 0.5, 0.75], weights=shares))
    return list(map(plain, values.tolist()))
