"""Printing a fit or an evaluation in the format asked for."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from logitkit.cli import console
from logitkit.model import Model
from logitkit.runtime.errors import warn

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.results.evaluation.result import Evaluation


def print_fit(model: Model, evaluation: Evaluation | None, style: str) -> None:
    summary = model.summary()
    if style == "json":
        _print_json(summary.to_dict() | ({"evaluation": evaluation.to_dict()} if evaluation else {}))
        return
    if style == "csv":  # One table, so the rest goes where a person will see it.
        console.emit(summary.to_csv())
        if evaluation:
            console.tell(str(evaluation))
        for note in model.diagnosis.notes:
            warn(note)
        return
    if style == "text":
        console.show(summary.to_text())
        console.mark_as_shown(model.diagnosis.notes)
    else:
        console.emit(summary.to_markdown() if style == "markdown" else summary.to_latex())
    if evaluation:
        console.emit("")
        print_evaluation(evaluation, style)


def print_evaluation(evaluation: Evaluation, style: str) -> None:
    from logitkit.report.performance import exact_figures, figures_table

    if style == "text":
        console.show(str(evaluation))
        console.mark_as_shown(evaluation.notes)
    elif style == "json":
        _print_json(evaluation.to_dict())
    elif style == "csv":
        console.emit(exact_figures(evaluation).to_csv())
        for note in evaluation.notes:
            warn(note)
    else:
        table = figures_table(evaluation)
        console.emit(table.to_markdown() if style == "markdown" else table.to_latex())


def print_levels(found: pd.DataFrame, style: str) -> None:
    from logitkit.report.performance import exact_levels, levels_table

    table = levels_table(found)
    if style == "json":
        plain = found.astype(object).where(found.notna(), None).rename(index=str)
        _print_json({"by": found.index.name, "levels": plain.to_dict("index")})
    elif style == "text":
        console.show(table.to_text())
    elif style == "csv":
        console.emit(exact_levels(found).to_csv())
    else:
        console.emit(table.to_markdown() if style == "markdown" else table.to_latex())


def _print_json(values: dict[str, Any]) -> None:
    console.emit(json.dumps(values, indent=2, allow_nan=False))
