"""Brant's test for the page: its table, and what it means for an ordinal model's odds ratios."""

from __future__ import annotations

import json
import math
import shlex
from typing import TYPE_CHECKING, NamedTuple

from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.report import formats
from logitkit.report.formats import Cell, TextTable
from logitkit.results.diagnostics import proportional_odds
from logitkit.results.display_names import DisplayNames
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SIGNIFICANT = 0.05


class OddsCheck(NamedTuple):
    finding: str  # For the diagnosis.
    rejected: bool = False
    table: TextTable | None = None


def check_odds(record: FitRecord, training: Training | None, for_command: bool) -> OddsCheck | None:
    """None if no odds ratio of the model serves several thresholds."""
    all_nominal = record.response.shares_slopes and record.distinct.all()
    if len(record.response.ancillary) < 2 or not record.design.terms or all_nominal:
        return None
    if "proportional_odds" not in record.family.supports:
        return _untested("Brant's test is for an ordinal model without groups or nominal terms.")
    if record.estimate.covariance is None:
        return _untested("Brant's test needs a fit with standard errors.")
    if training is None:
        return _untested("Brant's test needs the training rows, which were not at hand.")
    try:
        tests = proportional_odds(record, training)
    except InputError as refusal:
        return _untested(str(refusal))

    table, p = _table(record, tests), _overall_p(tests)
    if math.isnan(p):
        return _untested("Brant's test has no value for these rows.")._replace(table=table)
    stated = f"p < {formats.SMALLEST_P}" if p < formats.SMALLEST_P else f"p = {formats.p_value(p)}"
    if p >= SIGNIFICANT:
        return OddsCheck(f"Brant's test finds no odds ratio that differs between thresholds ({stated}).", False, table)
    by_term = tests["p_value"].iloc[1:]
    terms = by_term.index[by_term < SIGNIFICANT].tolist() or [by_term.idxmin()]
    flags = " ".join(f"--nominal {shlex.quote(term)}" for term in terms)
    option = flags if for_command else f"nominal={json.dumps(terms, ensure_ascii=False)}"
    finding = (
        f"Caution: Brant's test finds that the odds ratios differ between thresholds ({stated}), and this model gives "
        f"each term only one. For a ratio at each threshold, fit again with {option}."
    )
    return OddsCheck(finding, True, table)


def _untested(reason: str) -> OddsCheck:
    return OddsCheck(f"It was not tested whether the same odds ratios hold at every threshold. {reason}")


def _overall_p(tests: pd.DataFrame) -> float:
    """One term without a test leaves none of all terms together. Bonferroni's bound over the rest then stands in."""
    together, by_term = tests["p_value"].iloc[0], tests["p_value"].iloc[1:].dropna()
    return min(by_term.min() * len(by_term), 1.0) if math.isnan(together) and len(by_term) else together


def _table(record: FitRecord, tests: pd.DataFrame) -> TextTable:
    names = ["All terms", *map(DisplayNames(record).of_term, record.design.terms)]
    rows: list[list[Cell]] = [
        [name, formats.fixed(statistic), formats.count(df), formats.p_value(p)]
        for name, (statistic, df, p) in zip(names, tests.itertuples(index=False), strict=True)
    ]
    notes = []
    if tests["p_value"].isna().any():
        notes.append("A test is blank where a term is aliased or separated at some threshold, or clusters are too few.")
    return TextTable(("Term", "Statistic", "df", "p"), rows, "Brant's test", notes)
