"""An evaluation as tables."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from logitkit.report.figures import count
from logitkit.report.formats import Cell, Figure, TextTable

if TYPE_CHECKING:
    from logitkit.evaluation.result import Evaluation

_CURVES = "roc", "calibration"  # Too long for a table of figures. JSON has them.


def figures_table(evaluation: Evaluation) -> TextTable:
    return TextTable(("", ""), evaluation.figures(), f"Measured on {evaluation.measured_on}", evaluation.notes)


def confusion_table(evaluation: Evaluation) -> TextTable:
    labels = list(map(str, evaluation.classes))
    rows: list[list[Cell]] = [
        [f"Actually {label}", *map(count, counts)] for label, counts in zip(labels, evaluation.confusion, strict=True)
    ]
    return TextTable(["", *(f"Predicted {label}" for label in labels)], rows)


def exact_figures(evaluation: Evaluation) -> TextTable:
    """For CSV: a row for each value of the JSON, under its path there, such as `auc_conf.0`."""
    return TextTable(("figure", "value"), list(_leaves(evaluation.to_dict(), ())))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Cell]]:
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in _CURVES or path == ("by_class",):
                yield from _leaves(inner, (*path, str(key)))
    else:
        yield (".".join(path), value if isinstance(value, str) else Figure("", math.nan if value is None else value))
