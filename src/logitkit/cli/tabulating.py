"""The work behind `logitkit table`."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from logitkit.cli import console
from logitkit.cli.options import split_list
from logitkit.model import Model
from logitkit.report.formats import Cell, Figure
from logitkit.report.paper import PaperTable, plain_table, write_docx
from logitkit.runtime.errors import InputError, import_extra
from logitkit.runtime.files import atomic_write

_BY_SUFFIX = {
    ".docx": "docx",
    ".html": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".json": "json",
    ".txt": "text",
}
_ARGUMENTS = {"against": "reference", "interval": "method"}  # In the command, those two are options of the fit.


def tabulate(model: Model, method: str, asked: dict[str, Any]) -> pd.DataFrame:
    def value(column: str, text: str) -> Any:
        return text if column in model._record.levels else _number(column, text)

    if not method:
        return pd.DataFrame(
            (model.absorbed_effects if model._record.options.absorb else model.random_effects)(asked["column"])
        )
    if method == "interaction":
        asked["a"], asked["b"] = asked.pop("column"), asked.pop("second")
    if "at" in asked:
        asked["at"] = {name: [value(name, text) for text in split_list(texts)] for name, texts in asked["at"].items()}
    if "per" in asked:
        asked["per"] = {name: _number(name, step) for name, step in asked["per"].items()}
    if "against" in asked:
        asked["against"] = value(asked["column"], asked["against"])
    found = getattr(model, method)(**{_ARGUMENTS.get(name, name): given for name, given in asked.items()})
    return found.rename_axis("figure").to_frame("value") if isinstance(found, pd.Series) else found


def deliverer(output: str | None, style: str) -> Callable[[pd.DataFrame], None]:
    """It refuses a file of an unknown kind before the work is done."""
    if output is not None:
        if (suffix := Path(output).suffix.lower()) not in _BY_SUFFIX:
            raise InputError(f'--output cannot write "{output}": its name must end in one of {", ".join(_BY_SUFFIX)}.')
        if (style := _BY_SUFFIX[suffix]) == "docx":
            import_extra("docx", "word")

    def deliver(frame: pd.DataFrame) -> None:
        table = frame if isinstance(frame, PaperTable) else plain_table(frame)
        if output is None:
            (console.show if style == "text" else console.emit)(_as_text(frame, table, style))
        elif style == "docx":
            write_docx(table._table() if isinstance(table, PaperTable) else table, output)
        else:
            with atomic_write(output) as file:
                file.write(_as_text(frame, table, style).removesuffix("\n").encode() + b"\n")

    return deliver


def _as_text(frame: pd.DataFrame, table: Any, style: str) -> str:
    if style != "json":
        return getattr(table, f"to_{style}")()
    plain = plain_table(frame)
    return json.dumps([dict(zip(plain.header, map(_exact, row), strict=True)) for row in plain.rows], indent=2)


def _exact(cell: Cell) -> str | float | None:
    return str(cell) if not isinstance(cell, Figure) else cell.value if math.isfinite(cell.value) else None


def _number(column: str, text: str) -> float:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise InputError(f'"{column}" takes a number, not "{text}".') from None
