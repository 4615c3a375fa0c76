"""Printing a fit, an evaluation or a table in the format asked for."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitkit.cli import console
from logitkit.report import performance
from logitkit.report.formats import Cell, Figure
from logitkit.results.evaluation.result import Evaluation
from logitkit.runtime.errors import InputError, import_extra, warn
from logitkit.runtime.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.model import Model
    from logitkit.results.evaluation.by_label import LabelsEvaluation

_BY_SUFFIX = {
    ".docx": "docx",
    ".html": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".json": "json",
    ".txt": "text",
}


def print_fit(model: Model, evaluation: Evaluation | None, style: str) -> None:
    summary = model.summary()
    if style == "json":
        _print_json(summary.to_dict() | ({"evaluation": evaluation.to_dict()} if evaluation else {}))
        return
    _print(summary, style, model.diagnosis.notes)
    if evaluation and style == "csv":  # That is one table, so the rest goes where a person will see it.
        console.tell(str(evaluation))
    elif evaluation:
        console.emit("")
        print_evaluation(evaluation, style)


def print_evaluation(evaluation: Evaluation | LabelsEvaluation, style: str) -> None:
    if style == "json":
        _print_json(evaluation.to_dict())
    elif style == "text":
        console.show(str(evaluation))
        console.mark_as_shown(evaluation.notes)
    elif not isinstance(evaluation, Evaluation):
        from logitkit.report.paper import plain_table

        _print(plain_table(evaluation.to_frame()), style, evaluation.notes)
    else:
        table = performance.exact_figures if style == "csv" else performance.figures_table
        _print(table(evaluation), style, evaluation.notes)


def print_levels(found: pd.DataFrame, style: str) -> None:
    if style == "json":
        plain = found.astype(object).where(found.notna(), None).rename(index=str)
        _print_json({"by": found.index.name, "levels": plain.to_dict("index")})
    else:
        _print(performance.exact_levels(found) if style == "csv" else performance.levels_table(found), style, [])


def frame_writer(output: str | None, style: str) -> Callable[[pd.DataFrame], None]:
    """It refuses a file of an unknown kind before the work is done."""
    from logitkit.report.paper import PaperTable, plain_table, write_docx

    if output is not None:
        if (suffix := Path(output).suffix.lower()) not in _BY_SUFFIX:
            raise InputError(f'--output cannot write "{output}": its name must end in one of {", ".join(_BY_SUFFIX)}.')
        if (style := _BY_SUFFIX[suffix]) == "docx":
            import_extra("docx", "word")

    def write(frame: pd.DataFrame) -> None:
        plain = plain_table(frame)
        if output is not None and style == "docx":
            write_docx(frame._table() if isinstance(frame, PaperTable) else plain, output)
            return
        if style == "json":
            text = json.dumps([dict(zip(plain.header, map(_exact, row), strict=True)) for row in plain.rows], indent=2)
        else:
            text = getattr(frame if isinstance(frame, PaperTable) else plain, f"to_{style}")()
        if output is None:
            (console.show if style == "text" else console.emit)(text)
        else:
            with atomic_write(output) as file:
                file.write(text.removesuffix("\n").encode() + b"\n")

    return write


def _print(table: Any, style: str, notes: list[str]) -> None:
    """CSV has no room for the table's notes, so there they become warnings."""
    (console.show if style == "text" else console.emit)(getattr(table, f"to_{style}")())
    if style == "text":
        console.mark_as_shown(notes)
    for note in notes if style == "csv" else ():
        warn(note)


def _print_json(values: dict[str, Any]) -> None:
    console.emit(json.dumps(values, indent=2, allow_nan=False))


def _exact(cell: Cell) -> str | float | None:
    if not isinstance(cell, Figure):
        return str(cell)
    return cell.value if math.isfinite(cell.value) else None
