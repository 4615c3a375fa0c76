"""The summary of a fit, in each format."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from logitkit.fitting.record import FitRecord
from logitkit.report import facts
from logitkit.report.formats import TextTable, wrap
from logitkit.report.terms import CoefficientRow, exact_table, readable_table, term_rows
from logitkit.results.group_effects import as_plain_values
from logitkit.runtime.pickling import PlainState

MOST_ROWS = 200  # On a screen. The other formats hold every coefficient.
_MARGIN = len("Diagnosis  ")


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
            return "\n".join(wrap(text, name.ljust(_MARGIN)) for name, text in stated)

        notes = "\n".join(wrap(note, "- ") for note in facts.notes(record))
        table = readable_table(record, self._rows, MOST_ROWS).to_text()
        parts = [facts.title(record), block(facts.setting(record)), table, block(self._outcome), notes]
        return "\n\n".join(filter(None, parts))

    def to_html(self) -> str:
        """A fragment of a page."""
        record = self._record
        tables = [
            TextTable(("", ""), facts.setting(record), facts.title(record), left=2),
            readable_table(record, self._rows, MOST_ROWS),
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
        statistics = "alpha", "log_likelihood", "deviance", "null_deviance", "aic", "bic"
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
            **{name: _finite(getattr(estimate, name)) for name in statistics},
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
        if self._record.n_groups:
            return {"n_groups": dict(self._record.n_groups), **as_plain_values(self._record)}
        values = {row.term: row.coef for row in self._rows if row.is_ancillary}
        return {self._record.response.ancillary_heading.lower(): values} if values else {}

    def _degrees(self) -> dict[str, Any]:
        estimate = self._record.estimate
        if estimate.pooling:
            return {
                "df": self._by_term(lambda row: _finite(row.df)),
                "fmi": self._by_term(lambda row: _finite(row.fmi)),
            }
        return {"df": estimate.df} if math.isfinite(estimate.df) else {}

    def _by_term(self, value: Callable[[CoefficientRow], Any]) -> Mapping[str, Any]:
        if not self._record.by_class:
            return {row.term: value(row) for row in self._rows if not row.is_ancillary}
        by_class: dict[str, dict[str, Any]] = {}
        for row in self._rows:
            by_class.setdefault(str(row.label), {})[row.term] = value(row)
        return by_class


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
