"""A frame of numbers that prints as a table for a paper, also after its rows are selected or renamed."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd

from logitkit.report import formats
from logitkit.report.formats import Cell, Indented, TextTable, csv_text, markdown_text, typeset, visible
from logitkit.runtime.errors import import_extra
from logitkit.runtime.files import atomic_write, check_replaceable

Path = str | os.PathLike[str]
TABLE_POINTS, NOTE_POINTS, INDENT_POINTS = 10, 8.5, 10
WIDE = 6  # With more columns the page is turned on its side.
FIRST_COLUMN = 34  # The most characters that it is given room for. Longer names wrap.
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


class Line(NamedTuple):
    heading: str
    level: str | None  # None if the line stands alone, under the heading's name.
    cells: tuple[Cell, ...]
    section: str = ""


@dataclass(frozen=True, eq=False)
class PaperLayout:
    numbers: pd.DataFrame  # As they were made.
    lines: Sequence[Sequence[Line]]  # For each of their rows. Neighbours may share a line.
    header: Sequence[str]
    title: str = ""
    notes: Sequence[str] = ()
    cautions: tuple[str, ...] = ()
    labelled: bool = False  # If so, CSV has the lines' names too.

    def lines_of(self, frame: pd.DataFrame) -> list[list[Line]] | None:
        """For each of its rows. None unless they are all among the rows that were made, so no other number is shown."""
        if not frame.columns.equals(self.numbers.columns) or not frame.dtypes.equals(self.numbers.dtypes):
            return None
        by_values = defaultdict(list)
        for position, row in enumerate(self.numbers.to_numpy()):
            by_values[row.tobytes()].append(position)
        keys, found, after = self.numbers.index.tolist(), [], len(self.numbers)
        for key, row in reversed(list(zip(frame.index, frame.to_numpy(), strict=True))):
            if not (equal := by_values.get(row.tobytes())):
                return None
            # Reference levels can have equal numbers. A renamed one belongs with the row after it.
            named = [position for position in equal if _is_named(keys[position], key)]
            after = max([position for position in named or equal if position < after] or named or equal)
            found.append([line if named else _renamed(line, key, len(self.lines[after])) for line in self.lines[after]])
        return found[::-1]

    def table(self, lines: list[list[Line]]) -> TextTable:
        distinct = [line for line, _ in groupby(line for of_row in lines for line in of_row)]
        notes = [*(f"Caution: {caution}" for caution in self.cautions), *self.notes]
        return TextTable(self.header, list(_rows(distinct)), self.title, notes)


class PaperTable(pd.DataFrame):
    """A DataFrame that prints as a table for a paper. It still does when rows are selected, sorted or renamed.

    Each `to_` method for text returns it, or writes it to a path. Given one of pandas' own options, it is pandas'
    method, which gives the numbers without the notes. Whatever else is computed from it is a plain DataFrame, and
    so is `to_frame()`.
    """

    _metadata: ClassVar[list[str]] = ["_layout"]
    _layout: PaperLayout | None = None

    @classmethod
    def of(cls, layout: PaperLayout) -> Self:
        table = cls(layout.numbers, copy=True)
        table._layout = layout
        return table

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def __finalize__(self, other: Any, method: str | None = None, **more: Any) -> Any:
        """What is computed from the table, and is no longer some of its rows, is a plain frame."""
        super().__finalize__(other, method, **more)
        if self._lines() is None:
            self.__class__ = pd.DataFrame
        return self

    def __repr__(self) -> str:
        return self._table().to_text()

    def _repr_html_(self) -> str:
        return self._table().to_html()

    def to_frame(self) -> pd.DataFrame:
        """The numbers alone."""
        return pd.DataFrame(self, copy=True)

    def to_text(self, path: Path | None = None) -> str | None:
        return _deliver(self._table().to_text(), path)

    def to_html(self, path: Path | None = None, **options: Any) -> str | None:
        if options:
            return self.to_frame().to_html(_checked(path), **options)
        return _deliver(self._table().to_html(), path)

    def to_markdown(self, path: Path | None = None, **options: Any) -> str | None:
        if options:
            return self._escaped(markdown_text).to_markdown(_checked(path), **options)
        return _deliver(self._table().to_markdown(), path)

    def to_latex(self, path: Path | None = None, **options: Any) -> str | None:
        """It needs the booktabs package."""
        if options:
            return self.to_frame().to_latex(_checked(path), **{"escape": True} | options)
        return _deliver(self._table().to_latex(), path)

    def to_docx(self, path: Path) -> None:
        """Write a Word document, with the notes below the table. It needs the `word` extra."""
        write_docx(self._table(), path)

    def to_csv(self, path: Path | None = None, **options: Any) -> str | None:
        """Every digit, under the frame's own names. Any labels and cautions have a column of their own."""
        if options:
            return self._escaped(csv_text).to_csv(_checked(path), **options)
        table, layout = plain_table(self), self._layout
        if layout and layout.labelled and (lines := self._lines()):
            names = (": ".join(filter(None, [first.heading, None if more else first.level])) for first, *more in lines)
            table = replace(
                table, header=[*table.header, "label"], rows=[[*r, n] for r, n in zip(table.rows, names, strict=True)]
            )
        return _deliver(table.with_remarks("caution", layout.cautions if layout else ()).to_csv(), path)

    def to_excel(self, excel_writer: Any, *arguments: Any, **options: Any) -> None:
        """As pandas', but no label becomes a formula."""
        self._escaped(csv_text).to_excel(_checked(excel_writer), *arguments, **options)

    def _escaped(self, escape: Callable[[str], str]) -> pd.DataFrame:
        def name(label: Any) -> Any:
            return escape(label) if isinstance(label, str) else label

        return self.to_frame().rename(index=name, columns=name).rename_axis(index=name, columns=name)

    def _lines(self) -> list[list[Line]] | None:
        return self._layout.lines_of(self) if self._layout else None

    def _table(self) -> TextTable:
        if self._layout and (lines := self._lines()) is not None:
            return self._layout.table(lines)
        cautions = self._layout.cautions if self._layout else ()
        return replace(plain_table(self), notes=[f"Caution: {caution}" for caution in cautions])


def plain_table(frame: pd.DataFrame) -> TextTable:
    """Any frame's own rows and columns."""

    def cell(value: Any) -> Cell:
        if isinstance(value, bool) or not isinstance(value, Real):
            return str(value)
        return formats.count(int(value)) if isinstance(value, Integral) else formats.number(float(value))

    keys = (key if isinstance(key, tuple) else (key,) for key in frame.index)
    rows = [[*map(str, key), *map(cell, row)] for key, row in zip(keys, frame.itertuples(index=False), strict=True)]
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    return TextTable([*(str(name or "term") for name in frame.index.names), *names], rows, left=frame.index.nlevels)


def _is_named(made: Hashable, key: Hashable) -> bool:
    """Selecting one class or level leaves only the last part of a key."""
    return _last(made) == _last(key)


def _last(key: Hashable) -> Hashable:
    return key[-1] if isinstance(key, tuple) else key


def _renamed(line: Line, key: Hashable, n_lines: int) -> Line:
    name = str(_last(key))
    return line._replace(heading=name) if line.level is None or n_lines > 1 else line._replace(level=name)


def _rows(lines: list[Line]) -> Iterator[list[Cell]]:
    for section, of_section in groupby(lines, lambda line: line.section):
        if section:
            yield [section]
        for heading, of_heading in groupby(of_section, lambda line: line.heading):
            for position, line in enumerate(of_heading):
                if line.level is not None and not position:
                    yield [heading, *[""] * len(line.cells)]
                yield [heading if line.level is None else Indented(line.level), *line.cells]


def _checked(destination: Any) -> Any:
    """For pandas to write to."""
    if isinstance(destination, str | os.PathLike):
        check_replaceable(destination)
    return destination


def _deliver(text: str, path: Path | None) -> str | None:
    if path is None:
        return text
    if hasattr(path, "write"):
        path.write(text)
        return None
    with atomic_write(path) as file:
        file.write(text.encode())
    return None


def write_docx(table: TextTable, path: str | os.PathLike[str]) -> None:
    """As a Word document, ruled as journals ask: above, under the header, and below."""
    import_extra("docx", "word")
    from docx import Document
    from docx.enum.section import WD_ORIENT

    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    page: Any = document.sections[0]
    if len(table.header) > WIDE:
        page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, page.page_height, page.page_width
    if table.title:
        _write(document.add_paragraph(), table.title, TABLE_POINTS, bold=True).keep_with_next = True
    _add_table(document, table, page.page_width - page.left_margin - page.right_margin)
    for note in table.notes:
        _write(document.add_paragraph(), note, NOTE_POINTS)
    with atomic_write(path) as file:
        document.save(file)


def _add_table(document: Any, table: TextTable, width: int) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    rows, grid = [table.header, *table.rows], document.add_table(0, len(table.header))
    lengths = [
        2 + max(len(str(row[at])) for row in rows if len(row) == len(table.header)) for at in range(len(rows[0]))
    ]
    lengths[0] = min(lengths[0], FIRST_COLUMN)
    for column, length in zip(grid.columns, lengths, strict=True):
        column.width = width * length // sum(lengths)
    for number, row in enumerate(rows):
        line = grid.add_row()
        cells, is_heading = line.cells, len(row) < len(table.header)
        line._tr.get_or_add_trPr().extend(map(_element, ["cantSplit", *["tblHeader"] * (number == 0)]))
        if is_heading:
            cells[0].merge(cells[-1])
        for at, (cell, content) in enumerate(zip(cells, row, strict=False)):
            look = _write(cell.paragraphs[0], typeset(content), TABLE_POINTS, bold=is_heading or number == 0)
            look.alignment = WD_ALIGN_PARAGRAPH.LEFT if at < table.left else WD_ALIGN_PARAGRAPH.RIGHT
            look.left_indent = Pt(INDENT_POINTS * isinstance(content, Indented))
            if number in (0, len(rows) - 1):
                cell._tc.get_or_add_tcPr().append(borders := _element("tcBorders"))
                borders.extend(_element(side, val="single", sz="6") for side in ("top", "bottom")[number > 0 :])


def _write(paragraph: Any, text: str, points: float, bold: bool = False) -> Any:
    """It gives the paragraph's format."""
    from docx.shared import Pt

    run, look = paragraph.add_run(_NOT_IN_XML.sub("\ufffd", visible(text))), paragraph.paragraph_format
    run.bold, run.font.size, look.space_before, look.space_after = bold, Pt(points), Pt(2), Pt(2)
    return look


def _element(tag: str, **attributes: str) -> Any:
    """python-docx has no call for rules or repeated headers."""
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})
