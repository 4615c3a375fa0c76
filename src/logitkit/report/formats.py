"""Numbers as people read them, and a table of them in text, HTML, Markdown, LaTeX and CSV, with all escaping."""

from __future__ import annotations

import csv
import html
import io
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from logitkit.runtime.errors import FIXED_RANGE, InputError, significant

LINE_WIDTH = 100  # Sentences are wrapped to this in plain text.
GAP = "  "

# What makes a spreadsheet take a cell for a formula. It must suit both Python's `re` and polars.
FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
PLAIN_NUMBER = r"^[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?$"

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "`": r"\textasciigrave{}",
        # In braces, or the line break before a row would take its first character for an argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "−": "$-$",
        "–": "--",
        "∞": r"$\infty$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "²": "$^2$",
        "…": r"\dots{}",
    }
)
NEAR_ONE, MOST_DECIMALS = 0.1, 8  # A ratio so near 1 gets more decimals, up to so many.
SMALLEST_P = 0.001  # Journals ask for "<0.001" below this.


@dataclass(frozen=True)
class Figure:
    """A number as people read it. CSV gets the exact value instead, and nothing for NaN."""

    text: str
    value: float

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Indented:
    """A first cell that belongs under the row above, such as a level under its column."""

    text: str

    def __str__(self) -> str:
        return self.text


Cell = str | Figure | Indented


@dataclass(frozen=True)
class TextTable:
    """A row with one cell only is a heading for the rows below it."""

    header: Sequence[str]  # All empty for a table without one.
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    notes: Sequence[str] = ()  # Sentences that stand below.
    left: int = 1  # How many of the first columns are aligned left.

    def __str__(self) -> str:
        return self.to_text()

    def with_remarks(self, name: str, remarks: Sequence[str]) -> TextTable:
        """For CSV, where a line under the table would be read as a row: any remarks fill the first cell of a column."""
        if not remarks:
            return self
        rows = [[*row, "" if at else " ".join(remarks)] for at, row in enumerate(self.rows)]
        return replace(self, header=[*self.header, name], rows=rows)

    def to_text(self) -> str:
        head, *body = self._aligned(lambda cell: visible(str(cell)), "  ")
        lines = [GAP.join(row).rstrip() for row in body]
        if any(self.header):
            lines[:0] = GAP.join(head).rstrip(), "─" * display_width(GAP.join(head))
        return "\n".join([*map(wrap, filter(None, [self.title])), *lines, *map(wrap, self.notes)])

    def to_markdown(self) -> str:
        head, *body = self._aligned(lambda cell: markdown_text(str(cell)), "&emsp;")
        dashes = ["-" * max(display_width(name) - 1, 1) for name in head]
        rule = [f":{line}" if column < self.left else f"{line}:" for column, line in enumerate(dashes)]
        body = [[f"**{row[0]}**", *[""] * (len(head) - 1)] if self._is_heading(row) else row for row in body]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])
        title = [f"**{markdown_text(self.title)}**"] if self.title else []
        return "\n\n".join([*title, table, *map(markdown_text, self.notes)])

    def to_html(self) -> str:
        def cells(row: Sequence[Cell], tag: str) -> Iterator[str]:
            for column, cell in enumerate(row):
                style = f"text-align:{'left' if column < self.left else 'right'}"
                style += ";padding-left:1.5em" if isinstance(cell, Indented) else ""
                span = f' colspan="{len(self.header)}"' if self._is_heading(row) else ""
                yield f'<{tag}{span} style="{style}">{html_text(typeset(cell))}</{tag}>'

        lines = ["<table>"]
        if self.title:
            lines.append(f'<caption style="text-align:left">{html_text(self.title)}</caption>')
        if any(self.header):
            lines.append(f"<thead><tr>{''.join(cells(self.header, 'th'))}</tr></thead>")
        body = (f"<tr>{''.join(cells(row, 'th' if self._is_heading(row) else 'td'))}</tr>" for row in self.rows)
        notes = (f"<p>{html_text(note)}</p>" for note in self.notes)
        return "\n".join([*lines, "<tbody>", *body, "</tbody>", "</table>", *notes])

    def to_latex(self) -> str:
        """A `tabular` that needs the booktabs package."""
        count = len(self.header)
        head, *body = self._aligned(lambda cell: latex_text(typeset(cell)), r"\quad ")
        body = [[rf"\multicolumn{{{count}}}{{l}}{{{row[0]}}}"] if self._is_heading(row) else row for row in body]
        lines = [
            rf"\begin{{tabular}}{{{('l' * self.left).ljust(count, 'r')}}}",
            r"\toprule",
            *([" & ".join(head) + r" \\", r"\midrule"] if any(self.header) else []),
            *(" & ".join(row) + r" \\" for row in body),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        title = [rf"\textbf{{{latex_text(self.title)}}}"] if self.title else []
        return "\n\n".join([*title, "\n".join(lines), *map(latex_text, self.notes)])

    def to_csv(self) -> str:
        """The header and the rows alone."""
        out = io.StringIO()
        # With "\r" in the line ending, Python quotes a cell that holds one.
        writer = csv.writer(out, lineterminator="\r\n")
        lines = []
        for row in [self.header, *self.rows]:
            writer.writerow([*map(_csv_cell, row), *[""] * (len(self.header) - len(row))])
            lines.append(out.getvalue().removesuffix("\r\n") + "\n")
            out.seek(0)
            out.truncate()
        return "".join(lines)

    def _is_heading(self, row: Sequence[Cell]) -> bool:
        return len(row) == 1 < len(self.header)

    def _aligned(self, escape: Callable[[Cell], str], indent: str) -> list[list[str]]:
        """The header and the rows as escaped cells, padded to the width of their column."""
        rows = [self.header, *self.rows]
        texts = [[indent * isinstance(cell, Indented) + escape(cell) for cell in row] for row in rows]
        full = [row for row in texts if not self._is_heading(row)]
        for column in range(len(self.header)):
            widths = [display_width(row[column]) for row in full]
            widest = max(widths)
            for row, width in zip(full, widths, strict=True):
                padding = " " * (widest - width)
                row[column] = row[column] + padding if column < self.left else padding + row[column]
        return texts


def visible(text: str) -> str:
    """With line breaks and control codes spelled out, so that a label cannot move a terminal's cursor."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def html_text(text: str) -> str:
    # Notebooks typeset what lies between two dollar signs, unless they stand in different elements.
    return html.escape(visible(text)).replace("$", "<span>$</span>")


def markdown_text(text: str) -> str:
    return html.escape(_MARKDOWN.sub(r"\\\g<0>", visible(text)), quote=False)


def latex_text(text: str) -> str:
    return visible(text).translate(_LATEX)


def csv_text(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula. Numbers keep their sign."""
    return "'" + text if re.match(FORMULA_START, text) and not re.match(PLAIN_NUMBER, text) else text


def wrap(sentence: str, bullet: str = "") -> str:
    return textwrap.fill(
        visible(sentence),
        LINE_WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def display_width(text: str) -> int:
    """Columns on a terminal: two for a wide character such as 年, and none for an accent."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def typeset(cell: Cell) -> str:
    """With a true minus sign. Plain text keeps the hyphen, so that a number can be pasted into code."""
    return cell.text.replace("-", "−") if isinstance(cell, Figure) else str(cell)


def _csv_cell(cell: Cell) -> str:
    if not isinstance(cell, Figure):
        return csv_text(str(cell))
    return "" if math.isnan(cell.value) else str(cell.value)


# Figures. Each keeps its exact value for CSV.


def number(value: float, digits: int = 4) -> Figure:
    """With `digits` significant digits, or all those before the point. NaN is blank."""
    return Figure(significant(float(value), digits), float(value))


def fixed(value: float, decimals: int = 2) -> Figure:
    value = float(value)
    if not math.isfinite(value):
        return number(value)
    return Figure(f"{value:z,.{decimals}f}", value)


def count(value: float) -> Figure:
    """Rows, or their total weight, which need not be whole."""
    return Figure(f"{int(value):,}", int(value)) if float(value).is_integer() else fixed(value, 1)


def percent(share: float) -> Figure:
    if math.isnan(share):
        return number(share)
    return Figure(f"{share:.1%}" if share == 0 or share >= 0.001 else f"{number(100 * share, 2)}%", float(share))


def p_value(p: float) -> Figure:
    return Figure(f"<{SMALLEST_P}", float(p)) if p < SMALLEST_P else fixed(p, 3)


def ratio_figure(value: float, beside: float | None = None, digits: int | None = None) -> str:
    """One near 1 gets the decimals that tell it from 1: a gram's 1.0067 is not 1.01. So do limits `beside` it."""
    if digits is not None and 0 < value < FIXED_RANGE[1]:
        return f"{value:,.{digits}f}" if round(value, digits) else f"<{10**-digits:.{digits}f}"
    gap = abs((value if beside is None else beside) - 1)
    if 0 < gap < NEAR_ONE and abs(value - 1) < NEAR_ONE:
        return f"{value:.{min(1 - math.floor(math.log10(gap)), MOST_DECIMALS)}f}"
    return significant(value, 3).lstrip("+")


def check_digits(digits: object) -> None:
    if digits is not None and (
        isinstance(digits, bool) or not isinstance(digits, Integral) or not 0 <= int(digits) <= 15
    ):
        raise InputError(f"digits counts decimals, from 0 to 15, so it cannot be {digits!r}.")
