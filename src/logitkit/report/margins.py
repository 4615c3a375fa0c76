"""Adjusted risks, marginal effects and interactions as tables for a paper."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.inference.estimates import LOG, Estimates, check_level
from logitkit.report import facts, formats
from logitkit.report.formats import Cell, ratio_figure
from logitkit.report.paper import Line, PaperLayout, PaperTable
from logitkit.results.display_names import DisplayNames
from logitkit.results.margins import effects
from logitkit.results.margins.delta_method import MOST_HELD, MOST_JOINT, Margins
from logitkit.runtime.errors import InputAttributeError

DIGITS = 3  # Significant.
MEASURES = {
    "difference_of_differences": "Difference of risk differences",
    effects.RATIO_OF_RATIOS: "Ratio of risk ratios",
    "reri": "Relative excess risk (RERI)",
}


class _Row(NamedTuple):
    heading: str
    level: str | None = None
    is_ratio: bool = False


@dataclass(frozen=True, eq=False)
class _Layout(PaperLayout):
    covariance: pd.DataFrame | None = None


class MarginTable(PaperTable):
    """Means of the model's probabilities, or functions of them."""

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the column `estimate`, by the delta method. Both its axes are the table's index."""
        assert isinstance(self._layout, _Layout)
        if (whole := self._layout.covariance) is None:
            raise InputAttributeError(
                f"covariance is kept for at most {MOST_JOINT:,} estimates, and in a survey for {MOST_HELD:,} rows "
                "times estimates. Ask for fewer."
            )
        if self.index.equals(whole.index):
            return whole.copy()
        if self.index.nlevels != whole.index.nlevels or not self.index.isin(whole.index).all():
            raise InputAttributeError("covariance needs the table's own index. Take it before renaming the rows.")
        return whole.loc[self.index, self.index]


def risk_table(
    record: FitRecord,
    fits: Fits,
    column: str,
    at: Mapping[str, Any] | None,
    level: float,
    by: str | None,
    among: str | None,
) -> MarginTable:
    check_level(level)
    found, names = effects.margins(record, fits, column, at, by, among), DisplayNames(record)
    lower, upper = found.estimates.as_probabilities().limits(level)
    columns = {"estimate": found.estimates.value.clip(0, 1), "std_err": found.estimates.error}
    numbers = pd.DataFrame(columns | {"lower": lower, "upper": upper}, found.index)
    rows = [_Row(names.of(column), names.of_level(column, key[-1])) for key in _keys(found.index)]
    notes = [f"Each is the mean probability if every row had that value of {names.of(column)}."]
    notes += [f"Held: {name} = {value}." for name, value in (at or {}).items() if name not in found.index.names]
    return _table(record, numbers, found.covariance, rows, ("Adjusted risks", "Risk"), level, among, notes)


def effect_table(
    record: FitRecord, fits: Fits, level: float, scale: str, by: str | None, among: str | None
) -> MarginTable:
    check_level(level)
    (found, differences), names = effects.marginal_effects(record, fits, scale, by, among), DisplayNames(record)
    ratios, keys = np.full(len(found.index), scale == "ratio"), _keys(found.index)
    columns, covariance = _with_ratios(found, ratios, level)
    # Cutting a difference's limits to what is possible costs no coverage.
    bounded = np.array([key[-1] in differences for key in keys], bool) & ~ratios
    for side in "lower", "upper":
        columns[side] = np.where(bounded, columns[side].clip(-1, 1), columns[side])
    numbers = pd.DataFrame(columns, found.index)
    rows = [_Row(names.of(key[-1]), is_ratio=scale == "ratio") for key in keys]
    notes = ["A level stands against its reference, and 1 against 0. Any other number's effect is for one unit."]
    return _table(record, numbers, covariance, rows, ("Marginal effects", f"Risk {scale}"), level, among, notes)


def interaction_table(record: FitRecord, fits: Fits, a: str, b: str, level: float, among: str | None) -> MarginTable:
    check_level(level)
    found, names = effects.interaction(record, fits, a, b, among), DisplayNames(record)
    measures = [key[-1] for key in _keys(found.index)]
    columns, covariance = _with_ratios(found, np.array(measures) == effects.RATIO_OF_RATIOS, level)
    notes = [f"Of {names.of(a)} and {names.of(b)}, against the adjusted risk with both at their reference or 0."]
    rows = [_Row(MEASURES[measure], is_ratio=measure == effects.RATIO_OF_RATIOS) for measure in measures]
    numbers = pd.DataFrame(columns, found.index, ["estimate", "lower", "upper", "p_value"])
    return _table(record, numbers, covariance, rows, ("Interaction", "Estimate"), level, among, notes)


def _columns(estimates: Estimates, level: float) -> dict[str, np.ndarray]:
    lower, upper = estimates.limits(level)
    columns = {"estimate": estimates.estimate, "std_err": estimates.std_err, "p_value": estimates.p_value}
    return columns | {"lower": lower, "upper": upper}


def _with_ratios(found: Margins, ratios: np.ndarray, level: float) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The table's columns and their covariance. The values of the rows that are `ratios` are logarithms."""
    plain = _columns(found.estimates, level)
    if not ratios.any():
        return plain, found.covariance
    of_ratios = _columns(found.estimates._replace(scale=LOG), level)
    columns = {name: np.where(ratios, of_ratios[name], plain[name]) for name in plain}
    slopes = np.where(ratios, columns["estimate"], 1.0)
    with np.errstate(invalid="ignore"):  # An infinite ratio has no covariance.
        return columns, None if found.covariance is None else found.covariance * slopes * slopes[:, None]


def _keys(index: pd.Index) -> list[tuple]:
    return [key if isinstance(key, tuple) else (key,) for key in index]


def _table(
    record: FitRecord,
    numbers: pd.DataFrame,
    covariance: np.ndarray | None,
    rows: list[_Row],
    headings: tuple[str, str],
    level: float,
    among: str | None,
    notes: list[str],
) -> MarginTable:
    """The `headings` are the table's and its estimates'."""
    names, index, tested = DisplayNames(record), numbers.index, "p_value" in numbers
    outer = [record.target if name == "class" and record.classes.event is None else name for name in index.names[:-1]]
    lines, columns = [], list(numbers)
    for key, (name, words, is_ratio), values in zip(_keys(index), rows, numbers.to_numpy().tolist(), strict=True):
        row = dict(zip(columns, values, strict=True))
        section = ", ".join(f"{names.of(own)} = {names.of_level(own, at)}" for own, at in zip(outer, key, strict=False))
        lines.append([Line(name, words, _cells(row, is_ratio), section)])
    layout = _Layout(
        numbers,
        lines,
        ["", headings[1], f"{100 * level:g}% interval", *["p"] * tested],
        f"{headings[0]}: {facts.event(record, names.of(record.target))}",
        [*notes, *_notes(record, numbers, among)],
        record.estimate.diagnosis.cautions,
        covariance=None if covariance is None else pd.DataFrame(covariance, index, index, copy=False),
    )
    return MarginTable.of(layout)


def _cells(row: Mapping[str, float], is_ratio: bool) -> tuple[Cell, ...]:
    estimate, lower, upper = (
        ratio_figure(row[name], row["estimate"]) if is_ratio else formats.number(row[name], DIGITS)
        for name in ("estimate", "lower", "upper")
    )
    test = (formats.p_value(row["p_value"]),) if "p_value" in row else ()
    if math.isnan(row["estimate"]):
        return "not estimable", "", *test
    return estimate, "" if math.isnan(row["lower"]) else f"{lower} to {upper}", *test


def _notes(record: FitRecord, numbers: pd.DataFrame, among: str | None) -> Iterator[str]:
    yield facts.sample(record)
    if among is not None:
        yield f"The means are over the rows with {among}."
    if record.n_unvarying:
        yield "The means include the rows of groups with only one outcome, whose risk is 0 or 1."
    if record.options.weight_kind == "sampling":
        yield "The means are weighted, and their errors count the sampling of the rows too."
    if numbers["estimate"].isna().any():
        yield "An estimate that needs an empty cell, or a column that repeats others, is not estimable."
    if (numbers["lower"].isna() & numbers["estimate"].notna()).any():
        yield "There is no interval for an estimate that rests on a risk of 0 or 1, or on a coefficient at its bound."
