"""One sheet of an Excel or OpenDocument workbook, as rows of text."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from logitkit.data.files.blocks import Parsed, Plans, from_rows
from logitkit.data.files.layout import SAMPLE_ROWS, find_layout
from logitkit.data.files.rows import Row
from logitkit.data.files.totals import CLOSING_ROWS, ends_in_summary, mentions_total
from logitkit.data.options import ReadOptions, setting
from logitkit.data.rereading import PipedFile
from logitkit.data.table import chosen_part
from logitkit.runtime.errors import InputError, import_extra


class Worksheet:
    def __init__(self, path: Path | PipedFile, label: str, options: ReadOptions) -> None:
        fastexcel = import_extra("fastexcel", "excel")
        try:
            with path.open("rb") as file:
                book = fastexcel.read_excel(file.read())
            name = _chosen_sheet(book, options.sheet, label)
            rows = [Row(line, cells) for line, cells in enumerate(_cells(book, name).iter_rows(), start=1)]
        except (fastexcel.FastExcelError, pl.exceptions.PolarsError, OSError) as error:
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"Could not read {label} as a workbook: {reason}") from error
        sample = rows[: SAMPLE_ROWS + (options.header_row or 0)]
        self.layout = find_layout(sample, options, f'sheet "{name}" of {label}', "row", ",")
        self._rows = rows[self.layout.last_heading.line :]
        self._notes = []
        if options.sheet is None and len(book.sheet_names) > 1:
            other = 2 if name == book.sheet_names[0] else 1
            self._notes.append(f'Read the sheet "{name}". For another, use {setting("sheet", other)}.')

    def estimated_rows(self) -> int:
        return len(self._rows)

    def quotes(self, _text: str) -> bool:
        return False

    def parsed(self, plans: Plans, keep_empty: bool, notes: list[str]) -> Iterator[Parsed]:
        notes += self._notes
        rows = self.layout.body(self._rows, True, keep_empty, notes)
        text = "".join("\t".join(row.cells) + "\n" for row in rows)
        suspect = mentions_total(text, "\t") or ends_in_summary(rows[-CLOSING_ROWS:], self.layout.sample)
        yield from_rows(rows, plans)._replace(may_have_totals=suspect)


def _chosen_sheet(book: Any, sheet: str | int | None, label: str) -> str:
    names: list[str] = book.sheet_names
    if not names:
        raise InputError(f"Could not read {label} as a workbook: it lists no sheet.")
    if sheet is None:  # The first that shows a table, which a cover or a page of remarks does not.
        pages = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
        tables = (page.name for page in pages if page.visible == "visible" and page.width > 1)
        return next(tables, names[0]) if len(names) > 1 else names[0]
    return chosen_part(names, sheet, "sheet", label)


def _cells(book: Any, name: str) -> pl.DataFrame:
    """fastexcel rounds a number that it gives as text, so those digits come from a second reading."""
    texts, floats = (
        pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)) for dtype in ("string", "float")
    )
    columns = []
    for text, exact in zip(texts, floats, strict=True):
        shown = text.cast(pl.Float64, strict=False)
        columns.append(exact.cast(pl.String).zip_with((shown != exact).fill_null(False), text).fill_null(""))
    return pl.DataFrame(columns)
