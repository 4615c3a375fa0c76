"""The coefficients of a fit, a row for each class and term, as tables for people and for programs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from math import inf, nan
from typing import NamedTuple

import numpy as np

from logitkit.data.table import Label
from logitkit.fitting.record import FitRecord
from logitkit.report import formats
from logitkit.report.formats import Cell, Figure, TextTable
from logitkit.results.coefficients import (
    ancillary_errors,
    coefficient_estimates,
    df_differs,
    missing_information,
    p_values,
)
from logitkit.results.group_effects import variance_components
from logitkit.results.ratios import ratio_figure
from logitkit.runtime.wording import INFINITIES

ALIASED = "aliased"
MOST_ANCILLARY = 20  # On a screen, where hundreds of thresholds would bury the coefficients.
_LIMIT = {"+∞": inf, "−∞": -inf}


class CoefficientRow(NamedTuple):
    """A number that does not exist is NaN. `lower` and `upper` are the 95% limits of the coefficient."""

    label: Label  # As `Response.logits`.
    term: str
    is_intercept: bool
    has_ratio: bool  # Not so for odds, as the intercept gives, nor for one column of a curve.
    mark: str  # What stands for a coefficient that is no estimate: "+∞", "−∞", "±∞" or "aliased".
    coef: float
    std_err: float
    z: float
    p_value: float
    lower: float
    upper: float
    df: float = nan  # Only where each coefficient has its own.
    fmi: float = nan  # The fraction of missing information, of a pooled fit.
    is_ancillary: bool = False

    @property
    def estimate(self) -> float:
        """The coefficient itself, where `coef` is only the finite value that predictions use."""
        return _LIMIT.get(self.mark, nan) if self.mark else self.coef

    @property
    def odds_ratios(self) -> list[float]:
        """The ratio and its two limits."""
        with np.errstate(over="ignore"):
            return np.exp([nan if self.is_ancillary else self.estimate, self.lower, self.upper]).tolist()


def term_rows(record: FitRecord) -> list[CoefficientRow]:
    estimate = record.estimate
    wald = coefficient_estimates(record)
    coef, errors, limits = wald.value, wald.error, wald.limits(0.95)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = coef / (wald.widening * errors)
    if estimate.firth_limits is not None:  # Firth's tests and limits do not come from z.
        z, limits = np.full_like(coef, np.nan), estimate.firth_limits
    df = wald.df if df_differs(record) else np.full_like(coef, nan)
    fmi = missing_information(record) if estimate.pooling else np.full_like(coef, nan)
    numbers = np.stack([coef, errors, z, p_values(record), *limits, df, fmi], axis=-1).tolist()
    aliased = set(estimate.diagnosis.aliased)

    def mark(label: Label, term: str) -> str:
        sign = estimate.diagnosis.separated.get(term, "")
        sign = sign if isinstance(sign, str) else sign.get(label, "")
        return ALIASED if term in aliased else INFINITIES.get(sign, "")

    intercept = record.design.intercept
    has_ratio = [False] * intercept + record.design.has_ratio
    rows = [
        CoefficientRow(label, term, intercept and position == 0, has_ratio[position], mark(label, term), *values)
        for label, by_term in zip(record.response.logits, numbers, strict=True)
        for position, (term, values) in enumerate(zip(record.terms, by_term, strict=True))
    ]
    ancillary = zip(record.response.ancillary, estimate.ancillary, ancillary_errors(record), strict=True)
    for name, value, error in (*ancillary, *((*pair, nan) for pair in variance_components(record))):
        rows.append(
            CoefficientRow("", name, False, False, mark("", name), value, error, nan, nan, nan, nan, is_ancillary=True)
        )
    return rows


def readable_table(record: FitRecord, rows: Sequence[CoefficientRow], most: int | None = None) -> TextTable:
    """Of at most `most` rows. A column with nothing in it, such as p under a penalty, is left out."""
    shown, notes = _shorten(rows, most, len(rows) if record.groups else MOST_ANCILLARY)
    statistic = "z" if (coefficient_estimates(record).df == inf).all() else "t"
    header = ["Term", "Coefficient", "Std. error", statistic, "df", "p", "Odds ratio", "95% interval", "FMI"]
    cells = [_readable_cells(row) for row in shown]
    kept = [column for column in range(len(header)) if column < 2 or any(str(row[column]) for row in cells)]
    baseline = record.classes.labels[record.classes.baseline]
    body: list[list[Cell]] = []
    for (label, is_ancillary), group in groupby(
        zip(shown, cells, strict=True), lambda pair: (pair[0].label, pair[0].is_ancillary)
    ):
        if is_ancillary or record.by_class:
            body.append([record.response.ancillary_heading if is_ancillary else f"{label} against {baseline}"])
        body += [[row[column] for column in kept] for _, row in group]
    return TextTable([header[column] for column in kept], body, notes=notes)


def exact_table(record: FitRecord, rows: Sequence[CoefficientRow]) -> TextTable:
    """For CSV: every row and every digit, under names that a program can use."""
    numeric = ["coef", "std_err", "z", "p_value", "odds_ratio", "odds_ratio_lower", "odds_ratio_upper"]
    numeric += ["df"] * df_differs(record) + ["fmi"] * bool(record.estimate.pooling)
    body: list[list[Cell]] = []
    for row in rows:
        numbers = [row.estimate, row.std_err, row.z, row.p_value, *row.odds_ratios, row.df, row.fmi][: len(numeric)]
        diagnosis = f"separated: {row.mark}" if row.mark in INFINITIES.values() else row.mark
        body.append([row.term, str(row.label), *(Figure("", value) for value in numbers), diagnosis])
    return TextTable(["term", "class" if record.by_class else "event", *numeric, "diagnosis"], body)


def _readable_cells(row: CoefficientRow) -> list[Cell]:
    ratio, lower, upper = (ratio_figure(value, row.odds_ratios[0]) for value in row.odds_ratios)
    interval = f"{lower} to {upper}" if lower and upper else ""
    return [
        row.term,
        row.mark or formats.number(row.coef),
        formats.number(row.std_err),
        formats.fixed(row.z),
        formats.fixed(row.df, 1) if row.df < inf and not np.isnan(row.p_value) else "",
        formats.p_value(row.p_value),
        *((ratio, interval) if row.has_ratio else ("", "")),
        formats.fixed(row.fmi),
    ]


def _shorten(
    rows: Sequence[CoefficientRow], most: int | None, most_ancillary: int
) -> tuple[Sequence[CoefficientRow], list[str]]:
    """Keep the marked rows first, then those that a lasso did not set to zero, each in their order."""
    first_hidden = sum(not row.is_ancillary for row in rows) + most_ancillary
    if most is None or len(rows) <= min(most, first_hidden):
        return rows, []
    wanted = [position for position, row in enumerate(rows[:first_hidden]) if row.mark or row.coef]
    wanted.sort(key=lambda position: not (rows[position].mark or rows[position].is_intercept))
    shown = [rows[position] for position in sorted(wanted[:most])]
    n_zeros = min(len(rows), first_hidden) - len(wanted)
    zeros = f", {n_zeros:,} of them zero" if n_zeros else ""
    return shown, [
        f"Not shown: {len(rows) - len(shown):,} of {len(rows):,} coefficients{zeros}. "
        "For all of them, use summary().to_csv() or --format csv."
    ]
