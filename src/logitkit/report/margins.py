"""Adjusted risks, marginal effects and interactions as tables for a paper."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import InputAttributeError
from logitkit.fitting.problem import Fits
from logitkit.fitting.record import FitRecord
from logitkit.inference.estimates import LOG, Estimates, check_level
from logitkit.report import facts, figures
from logitkit.report.formats import Cell
from logitkit.report.paper import Line, PaperLayout, PaperTable
from logitkit.results.labels import DisplayNames
from logitkit.results.margins import effects, interaction, risks
from logitkit.results.margins.estimating import MOST_HELD, MOST_JOINT, Margins

DIGITS = 3  # Significant.
MEASURES = {
    "difference_of_differences": "Difference of risk differences",
    interaction.RATIO: "Ratio of risk ratios",
    "reri": "Relative excess risk (RERI)",
}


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
    found, names = risks.margins(record, fits, column, at, by, among), DisplayNames(record)
    numbers = _numbers(found.index, found.estimates.as_probabilities(), level).drop(columns="p_value")
    numbers["estimate"], numbers["std_err"] = found.estimates.value, found.estimates.error
    rows = [(names.of(column), names.of_level(column, key[-1])) for key in _keys(found.index)]
    notes = [f"Each is the mean probability if every row had that value of {names.of(column)}."]
    notes += [f"Held: {name} = {value}." for name, value in (at or {}).items() if name not in found.index.names]
    return _table(record, numbers, found.covariance, rows, "Adjusted risk", level, among, notes)


def effect_table(
    record: FitRecord, fits: Fits, level: float, scale: str, by: str | None, among: str | None
) -> MarginTable:
    check_level(level)
    (found, differences), names = effects.marginal_effects(record, fits, scale, by, among), DisplayNames(record)
    ratios, keys = np.full(len(found.index), scale == "ratio"), _keys(found.index)
    numbers, covariance = _with_ratios(found, ratios, level)
    if scale == "difference":  # Clipping a limit to what is possible costs no coverage.
        bounded = np.array([key[-1] in differences for key in keys], bool)
        numbers.loc[bounded, ["lower", "upper"]] = numbers.loc[bounded, ["lower", "upper"]].clip(-1, 1)
    rows = [(names.of(str(key[-1])), None) for key in keys]
    notes = ["A level stands against its reference, and 1 against 0. Any other number's effect is for one unit."]
    return _table(record, numbers, covariance, rows, f"Risk {scale}", level, among, notes)


def interaction_table(record: FitRecord, fits: Fits, a: str, b: str, level: float, among: str | None) -> MarginTable:
    check_level(level)
    found, names = interaction.interaction(record, fits, a, b, among), DisplayNames(record)
    measures = [key[-1] for key in _keys(found.index)]
    numbers, covariance = _with_ratios(found, np.array(measures) == interaction.RATIO, level)
    notes = [f"Of {names.of(a)} and {names.of(b)}, against the adjusted risk with both at their reference or 0."]
    rows = [(MEASURES[measure], None) for measure in measures]
    numbers = numbers[["estimate", "lower", "upper", "p_value"]]
    return _table(record, numbers, covariance, rows, "Interaction", level, among, notes)


def _numbers(index: pd.Index, estimates: Estimates, level: float) -> pd.DataFrame:
    lower, upper = estimates.limits(level)
    columns = {"estimate": estimates.estimate, "std_err": estimates.std_err, "p_value": estimates.p_value}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index)


def _with_ratios(found: Margins, ratios: np.ndarray, level: float) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The numbers and their covariance. The values of the rows that are `ratios` are logarithms."""
    plain, logs = (_numbers(found.index, own, level) for own in (found.estimates, found.estimates._replace(scale=LOG)))
    numbers = pd.DataFrame(np.where(ratios[:, None], logs, plain), found.index, plain.columns)
    slopes = np.where(ratios, numbers["estimate"], 1.0)
    return numbers, None if found.covariance is None else found.covariance * slopes * slopes[:, None]


def _keys(index: pd.Index) -> list[tuple]:
    return [key if isinstance(key, tuple) else (key,) for key in index]


def _table(
    record: FitRecord,
    numbers: pd.DataFrame,
    covariance: np.ndarray | None,
    rows: list[tuple[str, str]] | list[tuple[str, None]],
    heading: str,
    level: float,
    among: str | None,
    notes: list[str],
) -> MarginTable:
    """`rows` has each one's heading and level."""
    names, index, tested = DisplayNames(record), numbers.index, "p_value" in numbers
    outer = [record.target if name == "class" and record.classes.event is None else name for name in index.names[:-1]]
    lines = []
    for key, (name, words), row in zip(_keys(index), rows, numbers.itertuples(), strict=True):
        section = ", ".join(f"{names.of(own)} = {names.of_level(own, at)}" for own, at in zip(outer, key, strict=False))
        cells = _cells(row.estimate, row.lower, row.upper) + ((figures.p_value(row.p_value),) if tested else ())
        lines.append([Line(name, words, cells, section)])
    event = "" if record.classes.event is None or record.options.trials else f" = {record.classes.event}"
    layout = _Layout(
        numbers,
        lines,
        ["", heading if heading != "Interaction" else "Estimate", f"{100 * level:g}% interval", *["p"] * tested],
        f"{heading}s: {names.of(record.target)}{event}",
        [*notes, *_notes(record, numbers, among)],
        record.estimate.diagnosis.cautions,
        covariance=None if covariance is None else pd.DataFrame(covariance, index, index),
    )
    return MarginTable.of(layout)


def _cells(estimate: float, lower: float, upper: float) -> tuple[Cell, ...]:
    if np.isnan(estimate):
        return "not estimable", ""
    limits = (figures.number(limit, DIGITS) for limit in (lower, upper))
    return figures.number(estimate, DIGITS), "" if np.isnan(lower) else " to ".join(map(str, limits))


def _notes(record: FitRecord, numbers: pd.DataFrame, among: str | None) -> Iterator[str]:
    setting = dict(facts.setting(record))
    yield " ".join(f"{name}: {setting[name]}." for name in ("Rows", "Subset", "Design") if name in setting)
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
