"""The table of odds ratios for a paper."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from logitkit.data.table import Label
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import Design
from logitkit.formula.terms import CategoricalFactor
from logitkit.report import facts, formats
from logitkit.report.formats import Cell, ratio_figure
from logitkit.report.paper import Line, PaperLayout, PaperTable
from logitkit.results.coefficients import choose_method
from logitkit.results.degrees import has_posterior_intervals, is_posterior
from logitkit.results.display_names import DisplayNames
from logitkit.results.ratios import (
    ALIASED,
    NOT_ESTIMABLE,
    Ratio,
    RatioRow,
    ratio_rows,
    ratio_rows_within,
    steps_by_factor,
)
from logitkit.results.reference_grid import within_levels
from logitkit.runtime.errors import CURVE_CALL, InputError, listed

INFINITE = {"+": "∞", "-": "0", "±": "0 or ∞"}
NUMBERS = ("odds_ratio", "lower", "upper", "p_value")


class OddsRatios(PaperTable):
    """Odds ratios by term."""


def odds_ratio_table(
    record: FitRecord,
    training: Training | None,
    level: float = 0.95,
    method: str | None = None,
    crude: bool = False,
    per: Mapping[str, float] | None = None,
    by: str | None = None,
    labels: Mapping[str, Any] | None = None,
    digits: int | None = None,
) -> OddsRatios:
    formats.check_digits(digits)
    steps, names, design = steps_by_factor(record, per), DisplayNames(record, labels), record.design
    parts: list[tuple[tuple[Label, ...], str]] = [((), "")]
    if by is None:
        found = [ratio_rows(record, training, level, method, crude, steps, names)]
    elif crude or method == "profile":
        raise InputError("Odds ratios within levels have Wald intervals, and no crude ratios. Leave those out.")
    else:
        choose_method(record, method)
        levels = list(within_levels(record, by))
        found, design = [ratio_rows_within(record, each, level, steps, names) for each in levels], levels[0].design
        parts = [((each.level,), f"{names.of(by)} = {names.of_level(by, each.level)}") for each in levels]
    rows, shown = ([row for each in found for row in each[which]] for which in (0, 1))
    places = [part for part, each in zip(parts, found, strict=True) for _ in each.every]
    counted = any(not np.isnan(row.total) for row in rows)
    n_cells = 1 if record.estimate.covariance is None else 3  # Of a ratio, its interval and its p-value.
    heads = ["Crude odds ratio", "Adjusted odds ratio"] if crude else ["Odds ratio"]
    header = [name for head in heads for name in (head, f"{100 * level:g}% interval", "p")[:n_cells]]
    layout = PaperLayout(
        _numbers(record, rows, [key for key, *_ in places], by, counted, crude),
        [
            [_line(record, row, within, counted, n_cells, digits)]
            for row, (_, within) in zip(shown, places, strict=True)
        ],
        ["", *["Events/total"] * counted, *header],
        title(record, names),
        [*_notes(record, shown, method if by is None else "wald", by is None), *_meanings(record, design, shown)],
        record.estimate.diagnosis.cautions,
        bool(names),
    )
    return OddsRatios.of(layout)


def title(record: FitRecord, labels: DisplayNames) -> str:
    if record.options.trials:
        return f"Odds of {labels.of(record.target)} out of {labels.of(record.options.trials)}"
    return record.response.odds(labels.of(record.target))


def ratio_text(ratio: Ratio, digits: int | None = None) -> str:
    return INFINITE.get(ratio.mark, ratio.mark) or ratio_figure(ratio.value, None, digits)


def interval_text(ratio: Ratio, digits: int | None = None) -> str:
    if math.isnan(ratio.lower) or math.isnan(ratio.upper) or ratio.mark not in ("", "+", "-"):
        return ""
    if ratio.mark:  # A profile has one finite limit.
        finite = ratio_figure(ratio.lower if ratio.mark == "+" else ratio.upper, None, digits)
        return f"{finite} to ∞" if ratio.mark == "+" else f"0 to {finite}"
    return " to ".join(ratio_figure(limit, ratio.value, digits) for limit in (ratio.lower, ratio.upper))


def _numbers(
    record: FitRecord, rows: list[RatioRow], levels: Sequence[tuple], by: str | None, counted: bool, crude: bool
) -> pd.DataFrame:
    columns = ["events", "total"] * counted + [
        prefix + name for prefix in ["crude_"] * crude + [""] for name in NUMBERS
    ]
    numbers: list[list[Any]] = [
        [*[row.events, row.total] * counted, *(number for ratio in _ratios(row) for number in ratio[: len(NUMBERS)])]
        for row in rows
    ]
    index = pd.Index([row.name for row in rows], name="term")
    names = [*filter(None, [by]), *["class"] * record.by_class]
    if names:
        keys = [(*level, *[row.label] * record.by_class, row.name) for level, row in zip(levels, rows, strict=True)]
        index = pd.MultiIndex.from_tuples(keys, names=[*names, "term"])
    return pd.DataFrame(np.reshape(numbers, (len(rows), len(columns))), index, columns)


def _ratios(row: RatioRow) -> list[Ratio]:
    return [ratio for ratio in (row.crude, row.adjusted) if ratio is not None]


def _line(record: FitRecord, row: RatioRow, within: str, counted: bool, n_cells: int, digits: int | None) -> Line:
    cells: list[Cell] = []
    if counted:
        cells.append("" if np.isnan(row.total) else f"{formats.count(row.events)}/{formats.count(row.total)}")
    for ratio in _ratios(row):
        p_value = "" if row.is_odds or np.isnan(ratio.p_value) else formats.p_value(ratio.p_value)
        cells += (ratio_text(ratio, digits), interval_text(ratio, digits), p_value)[:n_cells]
    against = record.response.logit_heading(row.label)
    heading = row.heading + " (odds)" * (row.is_odds and row.level is not None)
    return Line(heading, row.level, tuple(cells), ": ".join(filter(None, [within, against])))


def _notes(record: FitRecord, rows: list[RatioRow], method: str | None, is_own: bool) -> Iterator[str]:
    setting = dict(facts.setting(record))
    yield f"{facts.sample(record)} {setting['Method']}."
    if record.estimate.why_no_inference:
        yield record.estimate.why_no_inference
    else:
        intervals = "Profile-likelihood" if choose_method(record, method) == "profile" else "Wald"
        intervals = "Posterior" if has_posterior_intervals(record) else intervals
        tests = "Wald" if record.estimate.firth_p_value is None or not is_own else "penalised likelihood-ratio"
        yield f"{intervals} intervals, and p-values from {tests} tests."
    if any(row.crude for row in rows):
        yield "A crude ratio comes from a fit of its term alone to the same rows."
    if record.n_groups:
        yield f"The ratios compare rows within the same group. Groups: {setting.get('Groups') or setting['Absorbed']}."
    if record.options.weights and any(not np.isnan(row.total) for row in rows):
        if record.options.weight_kind == "sampling":
            yield f"Counts are unweighted. The ratios are weighted by {record.options.weights}."
        else:
            yield f"Counts are weighted by {record.options.weights}."
    marks = {ratio.mark for row in rows for ratio in _ratios(row)}
    if marks & INFINITE.keys():
        remedy = ' method="firth" gives finite ones.' if "firth" in record.family.supports else ""
        remedy = " prior=2.5 gives finite ones." if is_posterior(record) else remedy
        if any(ratio.mark in ("+", "-") and interval_text(ratio) for row in rows for ratio in _ratios(row)):
            remedy = f" Its one limit is from the profile likelihood.{remedy}"
        yield f"A ratio of 0 or ∞ has no finite estimate, because the classes are separated.{remedy}"
    if ALIASED in marks:
        yield "An aliased column repeats earlier ones, and was left out of the fit. Any ratio of theirs includes it."
    if NOT_ESTIMABLE in marks:
        yield "A ratio is not estimable where a cell that it compares has no rows, or only one outcome."
    if held := record.estimate.diagnosis.at_bound:
        yield f"At a bound, and so without an interval: {listed(held)}."
    if not record.estimate.diagnosis.converged:
        yield "The fit did not converge, so its numbers cannot be trusted."


def _meanings(record: FitRecord, design: Design, rows: list[RatioRow]) -> Iterator[str]:
    """Of the rows that are not plain odds ratios."""
    terms = [term for term in design.terms if term.names]
    if any(row.is_odds for row in rows):
        yield (
            "With no intercept, rows marked as odds are the odds in each level, where the other terms are 0 or at "
            "their reference. They are not ratios, and have no p-value."
        )
    if any(term.has_curve for term in terms):
        tested = "" if record.estimate.covariance is None else " Its p-value tests all its coefficients together."
        yield f"A curve has no single odds ratio; {CURVE_CALL} gives one for each value.{tested}"
    interactions = [term for term in terms if len(term.factors) > 1]
    for term in interactions:
        for block in term.blocks:
            within = [c.factor.name for c in block if isinstance(c.factor, CategoricalFactor) and not c.reduced]
            if within and len(block) - len(within) == 1 and not term.has_curve:
                yield f"The rows of {term.name} are odds ratios within each level of {' and '.join(within)}."
    if any(max(term.contrasts) > 1 and not term.has_curve for term in interactions):
        yield "An interaction's row is a ratio of odds ratios."
    containing = [outer for outer in interactions if any(map(outer.contains, terms))]
    if not all(outer.has_smooth for outer in containing):
        yield "The ratio of a term within an interaction holds where the others in it are 0 or at their reference."
    if any(outer.has_smooth for outer in containing):
        yield "The ratio of a term that multiplies a smooth is an average over the smooth's values in the rows used."
