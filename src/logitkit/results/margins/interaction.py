"""The interaction of two columns of two levels, from their four adjusted risks (VanderWeele and Knol 2014)."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from logitkit.errors import InputError
from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import CategoryVariable
from logitkit.results.margins.effects import is_flag
from logitkit.results.margins.estimating import Averages, Margins, Quantity, estimated
from logitkit.results.margins.means import Population
from logitkit.results.typical import checked_values
from logitkit.tables.table import Label

RATIO = "ratio_of_risk_ratios"  # Its value is a logarithm.
SIGNS = np.array([1.0, -1.0, -1.0, 1.0])  # Of the risks with neither, only the second, only the first, and both.


def interaction(record: FitRecord, fits: Fits, a: str, b: str, among: str | None) -> Margins:
    for name in a, b:
        checked_values(record, name, [])
    if a == b:
        raise InputError(f'interaction needs two different columns, and was given "{a}" twice.')
    return estimated(record, fits, "interaction", partial(_measures, a, b, among), [None])


def _measures(a: str, b: str, among: str | None, averages: Averages) -> Iterator[Quantity]:
    of_a, of_b = (_two_levels(averages.sample.rows, name) for name in (a, b))
    rows = next(averages.sample.populations(None, among))[1].having([a, b])
    means = [mean for level in of_a for mean in averages.at(rows.with_value(a, level), b, of_b, [a])]
    risks, gradients = np.array([mean.value for mean in means]), np.array([mean.gradient for mean in means])
    difference, by_difference = SIGNS @ risks, np.tensordot(SIGNS, gradients, 1)
    yield Quantity(("difference_of_differences",), difference, by_difference)
    with np.errstate(divide="ignore", invalid="ignore"):  # A cell without events has a risk of 0, and no error.
        ratio, by_ratio = SIGNS @ np.log(risks), np.tensordot(SIGNS, gradients / risks[..., None], 1)
        reri = difference / risks[0]
        by_reri = (by_difference - reri[:, None] * gradients[0]) / risks[0][:, None]
    yield Quantity((RATIO,), ratio, by_ratio)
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
