"""The summary of a fit in each format, with a row for each class and coefficient."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.table import Label
from logitkit.fitting.record import STATISTICS, FitRecord
from logitkit.formula.smooths import curves_of
from logitkit.report import facts, formats
from logitkit.report.formats import Cell, Figure, TextTable, ratio_figure, wrap
from logitkit.responses.ordinal import EVERY_THRESHOLD
from logitkit.results.coefficients import (
    ancillary_errors,
    coefficient_estimates,
    df_differs,
    listing,
    missing_information,
    p_values,
)
from logitkit.results.degrees import has_posterior_intervals, is_posterior
from logitkit.results.group_effects import as_plain_values, variance_components
from logitkit.results.ratios import ALIASED
from logitkit.runtime.errors import INFINITIES
from logitkit.runtime.pickling import PlainState

MOST_COEFFICIENTS = 200  # On a screen. The other formats hold every coefficient.
_NAMES_WIDTH = len("Diagnosis  ")
MOST_ANCILLARY = 20  # On a screen, where hundreds of thresholds would bury the coefficients.
LARGE_DF = 10_000  # From here t is normal to four digits.
_LIMIT = {"+∞": inf, "−∞": -inf}


class Summary(PlainState):
    """The coefficients and the diagnosis of a fit. It prints as text, and shows as HTML in a notebook."""

    def __init__(self, record: FitRecord) -> None:
        self._record = record

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_text(self) -> str:
        """For a terminal 100 columns wide."""
        record = self._record

        def block(stated: list[facts.Fact]) -> str:
            return "\n".join(wrap(text, name.ljust(_NAMES_WIDTH)) for name, text in stated)

        notes = "\n".join(wrap(note, "- ") for note in facts.notes(record))
        table = readable_table(record, self._rows, MOST_COEFFICIENTS).to_text()
        parts = [facts.title(record), block(facts.setting(record)), table, block(self._outcome), notes]
        return "\n\n".join(filter(None, parts))

    def to_html(self) -> str:
        """A fragment of a page."""
        record = self._record
        tables = [
            TextTable(("", ""), facts.setting(record), facts.title(record), left=2),
            readable_table(record, self._rows, MOST_COEFFICIENTS),
            TextTable(("", ""), self._outcome, notes=facts.notes(record), left=2),
        ]
        return "\n".join(["<div>", *(table.to_html() for table in tables), "</div>"])

    def to_markdown(self) -> str:
        """With a table as GitHub and Pandoc read it."""
        return self._annotated_table().to_markdown()

    def to_latex(self) -> str:
        """A fragment of a document that uses the booktabs package."""
        return self._annotated_table().to_latex()

    def to_csv(self) -> str:
        """A row for each coefficient, with every digit."""
        table = exact_table(self._record, self._rows)
        return table.with_remarks("caution", self._record.estimate.diagnosis.cautions).to_csv()

    def to_json(self) -> str:
        """The object that `to_dict` gives."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain values under the names of the model's attributes, with None for a number that does not exist.

        In a multinomial model, results by term stand under each class.
        """
        record, estimate, classes = self._record, self._record.estimate, self._record.classes
        diagnosis = estimate.diagnosis
        has_loss = "deviance" in record.family.supports
        return {
            "formula": record.formula,
            "family": record.family.name,
            "classes": list(classes.labels),
            "event": classes.event,
            "baseline": classes.labels[classes.baseline],
            "n_used": record.n_used,
            "n_dropped": record.n_dropped,
            **({"subset": record.options.subset, "n_outside": record.n_outside} if record.options.subset else {}),
            "missing": dict(record.missing),
            "coef": self._by_term(lambda row: _finite(row.coef)),
            "std_err": self._by_term(lambda row: _finite(row.std_err)),
            "p_value": self._by_term(lambda row: _finite(row.p_value)),
            "conf_int": self._by_term(lambda row: {"lower": _finite(row.lower), "upper": _finite(row.upper)}),
            **self._ancillary(),
            "cov": estimate.covariance_kind,
            **self._degrees(),
            **self._smooths(),
            "alpha": _finite(estimate.alpha),
            **{name: _finite(getattr(estimate, name)) if has_loss else None for name in STATISTICS},
            "diagnosis": dataclasses.asdict(diagnosis)
            | {"gap": _finite(diagnosis.gap), "cautions": list(diagnosis.cautions)},
        }

    @cached_property
    def _rows(self) -> list[CoefficientRow]:
        return term_rows(self._record)

    @property
    def _outcome(self) -> list[facts.Fact]:
        stated = [("Fit", facts.fit_statistics(self._record)), ("Diagnosis", facts.verdict(self._record))]
        return [(name, text) for name, text in stated if text]

    def _annotated_table(self) -> TextTable:
        record = self._record
        stated = [f"{name}: {text}" for name, text in facts.setting(record) + self._outcome]
        table = readable_table(record, self._rows)
        return dataclasses.replace(table, title=facts.title(record), notes=stated + facts.notes(record))

    def _ancillary(self) -> dict[str, Any]:
        record = self._record
        thresholds = dict(zip(record.response.ancillary, record.estimate.ancillary, strict=True))
        groups = {"n_groups": dict(record.n_groups)} if record.n_groups else {}
        return ({"thresholds": thresholds} if thresholds else {}) | groups | as_plain_values(record)

    def _degrees(self) -> dict[str, Any]:
        estimate = self._record.estimate
        if not df_differs(self._record):
            return {"df": estimate.df} if math.isfinite(estimate.df) else {}
        found = {"df": self._by_term(lambda row: _finite(row.df))}
        return found | ({"fmi": self._by_term(lambda row: _finite(row.fmi))} if estimate.pooling else {})

    def _smooths(self) -> dict[str, Any]:
        if self._record.estimate.shrinkage is None or self._record.estimate.covariance is None:
            return {}
        from logitkit.results.smooths import curve_tests, effective_df

        curves = {name: {"edf": edf, "p_value": _finite(p_value)} for name, edf, p_value in curve_tests(self._record)}
        return {"edf": effective_df(self._record).to_dict()} | ({"curves": curves} if curves else {})

    def _by_term(self, value: Callable[[CoefficientRow], Any]) -> Mapping[str, Any]:
        if not self._record.coef_by_class:
            return {name: value(row) for name, row in zip(listing(self._record)[1], self._rows, strict=False)}
        by_class: dict[str, dict[str, Any]] = {}
        for row in self._rows:
            by_class.setdefault(str(row.label), {})[row.term] = value(row)
        return by_class


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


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
    is_curve: bool = False  # It stands for all the coefficients of one of a smooth's curves.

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
    rows, terms, labels, is_own = [], record.terms, record.response.logits, record.distinct[-1].tolist()
    for at, j in (divmod(place, len(terms)) for place in listing(record)[0].tolist()):
        label, term = labels[at] if is_own[j] else EVERY_THRESHOLD, terms[j]
        rows.append(CoefficientRow(label, term, intercept and j == 0, has_ratio[j], mark(label, term), *numbers[at][j]))
    thresholds = zip(record.response.ancillary, estimate.ancillary, ancillary_errors(record), strict=True)
    for name, value, error in (*thresholds, *((*pair, nan) for pair in variance_components(record))):
        rows.append(
            CoefficientRow("", name, False, False, mark("", name), value, error, nan, nan, nan, nan, is_ancillary=True)
        )
    return rows


def readable_table(record: FitRecord, rows: Sequence[CoefficientRow], most: int | None = None) -> TextTable:
    """Of at most `most` rows. A column with nothing in it, such as p under a penalty, is left out."""
    curves = list(curves_of(record.design.terms)) if is_posterior(record) else []  # A wide design has no terms yet.
    of_curves = {record.design.names[column] for curve in curves for column in curve.columns}
    rows = [row for row in rows if row.is_ancillary or row.mark or row.term not in of_curves]
    shown, notes = _shorten(rows, most, len(rows) if record.groups else MOST_ANCILLARY)
    if curves:
        shown = sorted([*shown, *_curve_rows(record)], key=lambda row: row.is_ancillary)
    statistic = "z" if (coefficient_estimates(record).df == inf).all() else "t"
    interval = "95% posterior interval" if has_posterior_intervals(record) else "95% interval"
    header = ["Term", "Coefficient", "Std. error", statistic, "df", "p", "Odds ratio", interval, "FMI"]
    cells = [_readable_cells(row) for row in shown]
    kept = [column for column in range(len(header)) if column < 2 or any(str(row[column]) for row in cells)]
    body, thresholds = list[list[Cell]](), set(record.response.ancillary)

    def heading(row: CoefficientRow) -> str:
        if row.is_ancillary and record.options.correlation:
            return "Working correlation"
        if row.is_ancillary:
            return "Thresholds" if row.term in thresholds else "Random effects"
        return "Smooths" if row.is_curve else record.response.logit_heading(row.label)

    for words, group in groupby(zip(shown, cells, strict=True), lambda pair: heading(pair[0])):
        body += [[words]] if words else []
        body += [[row[column] for column in kept] for _, row in group]
    return TextTable([header[column] for column in kept], body, notes=notes)


def _curve_rows(record: FitRecord) -> list[CoefficientRow]:
    """A curve's coefficients mean nothing apart, so it has one row, with its size and its test."""
    from logitkit.results.smooths import curve_tests

    rows = []
    for name, edf, p_value in curve_tests(record):
        name += "" if math.isnan(edf) else f", edf {edf:.2f}"
        rows.append(CoefficientRow("", name, False, False, "", nan, nan, nan, p_value, nan, nan, is_curve=True))
    return rows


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
        _readable_df(row.df) if row.df < inf and not np.isnan(row.p_value) else "",
        formats.p_value(row.p_value),
        *((ratio, interval) if row.has_ratio else ("", "")),
        formats.fixed(row.fmi),
    ]


def _readable_df(df: float) -> Cell:
    return formats.fixed(df, 1) if df < LARGE_DF else Figure(f">{LARGE_DF - 1:,}", df)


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
