"""The reader's names for columns, terms and levels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Label
from logitkit.fitting.record import FitRecord
from logitkit.formula.nodes import Input, Missing, inputs
from logitkit.formula.terms import CategoricalFactor, Factor, NumericFactor, Term
from logitkit.runtime.errors import InputTypeError


class DisplayNames:
    """The data file's own, overruled by those given. A name that the model lacks is passed over."""

    def __init__(self, record: FitRecord, given: Mapping[str, Any] | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise InputTypeError(f'labels must map names to text, as in {{"bmi": "Body mass index"}}, not {given!r}.')
        self._names, self._levels = dict(record.labels), dict[str, dict[Label, str]]()
        for key, label in (given or {}).items():
            if isinstance(label, Mapping):
                self._levels.setdefault(key, {}).update({level: str(text) for level, text in label.items()})
            elif isinstance(key, tuple) and len(key) == 2:
                self._levels.setdefault(key[0], {})[key[1]] = str(label)
            else:
                self._names[key] = str(label)

    def __bool__(self) -> bool:
        return bool(self._names or self._levels)

    def of(self, name: str, otherwise: str | None = None) -> str:
        return self._names.get(name, name if otherwise is None else otherwise)

    def of_level(self, column: str, level: Label) -> str:
        texts = self._levels.get(column, {})
        position = LevelFinder(list(texts)).find(level) if texts else None
        return str(level) if position is None else list(texts.values())[position]

    def of_term(self, term: Term) -> str:
        return self.of(term.name, " × ".join(map(self._of_factor, term.named_factors)))

    def _of_factor(self, factor: Factor) -> str:
        columns, name = inputs(*factor.nodes), factor.name
        if (column := column_of(factor)) is not None:
            return self.of(name, self.of(column))
        if isinstance(factor.nodes[0], Missing) and columns[0] in self._names:
            return self.of(name, f"{self.of(columns[0])}, missing")
        if (factor.is_curve if isinstance(factor, NumericFactor) else factor.bands) and columns[0] in self._names:
            return self.of(name, self.of(columns[0]) + (f", by {self.of(factor.by)}" if factor.by else ""))
        return self.of(name, name[2:-1] if name.startswith("I(") and name.endswith(")") else name.strip("`"))


def column_of(factor: Factor) -> str | None:
    """If it is a column as that stands, or its levels."""
    (node, *others), plain = factor.nodes, isinstance(factor, CategoricalFactor) or not factor.labels
    return node.name if isinstance(node, Input) and plain and not others else None
