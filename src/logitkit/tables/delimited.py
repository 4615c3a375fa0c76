"""Cut a CSV or TSV file into blocks of whole rows.

A large file goes to the compiled scan for as long as it is plain. Otherwise, a block in which every line is
one full row goes to polars. Any other goes to Python's `csv`, which is slower but takes ragged rows, stray
quotes and cells of several lines, and knows each row's line.
"""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import re
import sys
import zlib
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, AnyStr

import numpy as np

from logitkit.errors import InputError
from logitkit.tables.layout import SAMPLE_ROWS, Row, find_layout
from logitkit.tables.plans import Parsed, Plans, parsed_ahead
from logitkit.tables.source import ReadOptions, setting

if TYPE_CHECKING:
    from logitkit.tables.blocks import LineBlock, RowBlock

BLOCK_CHARACTERS = 2**22  # Large enough for polars to use every core, small enough to stay in cache.
SCAN_FROM_BYTES = 2**25  # Below this, starting Numba for the scan would cost more than it saves.
_FOOTER_CHARACTERS = 2**12
_SEPARATORS = "\t;,|"  # In a tie the first wins: commas stand inside cells more often than the others.
_GZIP_MAGIC = b"\x1f\x8b"
_END = "\0"  # A last line that shows whether the rows before it closed their quotes.
_NEWLINE, _QUOTE, _SPACE = b'\n" '


class DelimitedFile:
    def __init__(self, path: Path, label: str, options: ReadOptions) -> None:
        self._path, self._label, self._encoding = path, label, options.encoding
        with self._opened("rt") as stream:
            lines = list(islice(stream, SAMPLE_ROWS + (options.header_row or 0)))
        if any(_END in line for line in lines):
            raise self._not_text(f", as line {next(at for at, s in enumerate(lines, 1) if _END in s)} has a NUL byte")
        declared = re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE) if lines else None
        if declared and declared[1].isascii():  # Excel's own way to name the separator.
            lines[0] = "\n"
        above = min((options.header_row or 1) - 1, len(lines))
        lines[:above] = ["\n"] * above
        named = options.separator or (declared[1] if declared and lines[0] == "\n" else None)
        self.separator = named or _likeliest_separator(lines)
        rows, unclosed = self._rows(lines, 1)
        if unclosed and not rows:
            raise self._unclosed(1)
        if self.separator != "," and _starts_with_row_names(rows):
            rows[0] = Row(rows[0].line, ["", *rows[0].cells])
        self.layout = find_layout(rows, options.header_row, label, "line")
        heading = self.layout.last_heading
        self._header_lines = heading.line + "".join(heading.cells).count("\n")
        self._header_text = lines[self.layout.header_row.line - 1]
        self._line_length = sum(map(len, lines)) / len(lines)

    def estimated_rows(self) -> int:
        size = self._path.stat().st_size
        if self._is_gzipped():  # The size in a gzip trailer wraps at 4 GB, so measure the ratio instead.
            with self._opened("rb") as stream:
                size = size * len(stream.read(BLOCK_CHARACTERS)) // stream.fileobj.tell()
        return int(size / self._line_length)

    def parsed(self, plans: Plans, notes: list[str]) -> Iterator[Parsed]:
        line: int | None = self._header_lines + 1
        if self._is_scannable():
            line = yield from self._scanned(plans)
        if line is not None:
            yield from parsed_ahead(lambda block: block.parse(plans), self._blocks(line, notes))

    def _is_scannable(self) -> bool:
        return (
            self.estimated_rows() * self._line_length >= SCAN_FROM_BYTES
            and codecs.lookup(self._encoding).name in ("utf-8", "utf-8-sig")
            and self.separator in _SEPARATORS
            and len(self.layout.header) > 1
        )

    def _scanned(self, plans: Plans) -> Generator[Parsed, None, int | None]:
        """The blocks before the first that is not plain. It returns that one's first line, if there is one."""
        from logitkit.tables.scanning import scan

        header = self._header_text.rstrip("\n").encode()

        def parse(run: tuple[bytes, bool]) -> tuple[Any, bool]:
            data, last = run
            found = None if header in data else scan(data, self.separator, len(self.layout.header), plans)
            return None if found and last and self._ends_in_footer(data, sys.maxsize) else found, last

        line = self._header_lines + 1
        for found, last in parsed_ahead(parse, self._byte_runs()):
            if found is None:
                break
            n_rows, columns = found
            yield Parsed(range(line, line + n_rows), columns)
            line += n_rows
            if last:
                return None
        return line

    def _byte_runs(self) -> Iterator[tuple[bytes, bool]]:
        """What `_texts` gives, but not decoded, and nothing if the header has old Mac line ends."""
        with self._opened("rb") as file:
            for _ in range(self._header_lines):
                if not re.fullmatch(rb"[^\r]*\r?\n", file.readline(BLOCK_CHARACTERS)):
                    return
            yield from _runs(file, b"\r\n\x1a", b"\n")

    def _ends_in_footer(self, data: bytes, line: int) -> bool:
        rows, _ = self._rows([data[data.rfind(b"\n", 0, -1) + 1 :].decode(errors="replace")], line)
        return not rows or self.layout.is_footer(rows[0], set_apart=False)

    def _blocks(self, line: int, notes: list[str]) -> Iterator[LineBlock | RowBlock]:
        from logitkit.tables.blocks import RowBlock

        unclosed = ""
        for text, last in self._texts(line):
            text = unclosed + text
            block = self._line_block(text, line, last)
            if block:
                line, unclosed = line + len(block.lines), ""
                yield block
                continue
            lines = io.StringIO(text).readlines()
            rows, n_unclosed = self._rows(lines, line)
            line += len(lines) - n_unclosed
            if n_unclosed and last:
                raise self._unclosed(line)
            self._check_no_rows_were_swallowed(rows, line)
            unclosed = "".join(lines[len(lines) - n_unclosed :])
            yield RowBlock(self.layout.body(rows, last, notes))

    def _texts(self, line: int) -> Iterator[tuple[str, bool]]:
        with self._opened("rt") as stream:
            for _ in range(line - 1):
                stream.readline()
            yield from _runs(stream, "\n\x1a", "\n")

    def _line_block(self, text: str, line: int, last: bool) -> LineBlock | None:
        """The block for polars, if there is nothing in it to skip, pad or explain."""
        from logitkit.tables.blocks import LineBlock

        width = len(self.layout.header)
        if width == 1 or self.separator == " " or self._header_text in text:
            return None
        data = text.encode(errors="replace")
        n_rows = _count_full_rows(np.frombuffer(data, np.uint8), ord(self.separator), width)
        if n_rows is None or (last and self._ends_in_footer(data, line + n_rows - 1)):
            return None
        return LineBlock(data, self.separator, width, range(line, line + n_rows))

    def _rows(self, lines: Sequence[str], first: int) -> tuple[list[Row], int]:
        """The rows in these lines, and how many lines at the end are inside a quote that is still open."""
        spaced = self.separator == " "
        reader = csv.reader(
            [*(map(str.strip, lines) if spaced else lines), _END], delimiter=self.separator, skipinitialspace=True
        )
        rows, done = [], 0
        try:
            for cells in reader:
                rows.append(Row(first + done, cells))
                done = reader.line_num
        except csv.Error:
            raise self._unclosed(first + done) from None
        return rows[:-1], first + len(lines) - rows[-1].line

    def _check_no_rows_were_swallowed(self, rows: Sequence[Row], end: int) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        separators = len(self.layout.header) - 1
        for row, following in zip(rows, [*(row.line for row in rows[1:]), end], strict=False):
            if following > row.line + 1 and separators:
                lines = self.separator.join(row.cells).split("\n")
                if all(line.count(self.separator) == separators for line in lines):
                    raise self._unclosed(row.line)

    def _is_gzipped(self) -> bool:
        with self._path.open("rb") as file:
            return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC

    @contextmanager
    def _opened(self, mode: str) -> Iterator[Any]:
        try:
            opener = gzip.open if self._is_gzipped() else open
            with opener(self._path, mode, encoding=self._encoding if mode == "rt" else None) as stream:
                if mode == "rt" and stream.read(1) != "\ufeff":  # Past a byte-order mark.
                    stream.seek(0)
                yield stream
        except UnicodeError as error:
            raise self._not_text() from error
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Could not read {self._label}: {error}.") from error

    def _not_text(self, why: str = "") -> InputError:
        return InputError(
            f"Could not read {self._label} as {self._encoding} text{why}. If it is a CSV file, name its encoding: "
            f'{setting("encoding", "cp1252")} for Excel in the West, "gb18030" for Chinese, '
            'or "utf-16" for Excel\'s Unicode text.'
        )

    def _unclosed(self, line: int) -> InputError:
        return InputError(
            f"A quote opens in line {line} of {self._label} and does not close in that row, or a cell there "
            f'is over {csv.field_size_limit():,} characters long. Close the quote, or write it twice ("").'
        )


def _runs(stream: IO[AnyStr], padding: AnyStr, newline: AnyStr) -> Iterator[tuple[AnyStr, bool]]:
    """Runs of whole lines, and whether each is the last, which holds all of a footer."""
    ahead = nothing = newline[:0]
    while True:
        run = nothing.join([ahead, stream.read(BLOCK_CHARACTERS), stream.readline()])
        ahead = stream.read(_FOOTER_CHARACTERS)
        if len(ahead) < _FOOTER_CHARACTERS:
            yield (run + ahead).rstrip(padding) + newline, True
            return
        yield run, False


def _starts_with_row_names(rows: Sequence[Row]) -> bool:
    """R's write.table starts each row with its name, and leaves that cell out of the header."""
    body = [row.cells for row in rows[1:]]
    if len(body) < 2 or len(rows[0].cells) < 2:
        return False
    one_more = all(len(cells) == len(rows[0].cells) + 1 and cells[-1] for cells in body)
    return one_more and len({cells[0] for cells in body}) == len(body)


def _likeliest_separator(lines: Sequence[str]) -> str:
    """The one that gives the most lines the same number of cells. The header tips a decimal comma's tie."""
    unquoted = [line for line in re.sub(r'"[^"]*"', "_", "".join(lines)).split("\n") if line.strip()]

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in unquoted if separator in line)
        if 2 * counts.total() < len(unquoted) or not counts:
            return 0
        return counts.total() + max(counts.values())

    best = max(_SEPARATORS, key=agreement)
    numbers_below = all(re.fullmatch(r"[-+\d.,%\s]+", line) for line in unquoted[1:])
    if best == "," and numbers_below and "," not in "".join(unquoted[:1]):
        return ";"  # One column of numbers with commas in them.
    if agreement(best):
        return best
    widths = [len(line.split()) for line in unquoted]
    spaced = len(set(widths[1:])) == 1 and widths[0] > 1 and widths[1] - widths[0] in (0, 1)
    return " " if spaced else ","


def _count_full_rows(data: np.ndarray, separator: int, width: int) -> int | None:
    """The number of lines, if each has `width` cells, is not empty, and quotes only whole cells."""
    found = np.empty(len(data), bool)  # One buffer for three searches: fresh pages cost more than they do.
    ends = np.flatnonzero(np.equal(data, _NEWLINE, out=found))
    starts = np.concatenate([[0], ends[:-1] + 1])
    quotes = np.flatnonzero(np.equal(data, _QUOTE, out=found))
    separators = np.equal(data, separator, out=found)
    if len(quotes):
        edges = np.zeros(256, bool)
        edges[[separator, _NEWLINE, _QUOTE]] = True
        whole_cells = edges[data[quotes[::2] - 1]].all() and edges[data[quotes[1::2] + 1]].all()
        if not whole_cells or (np.searchsorted(quotes, ends) % 2).any():
            return None
        outside = np.arange(len(quotes) + 1) % 2 == 0
        separators &= np.repeat(outside, np.diff(quotes, prepend=0, append=len(data)))
    # Sums in one byte are fast but wrap, so the exact total is checked too.
    by_line = np.add.reduceat(separators.view(np.uint8), starts, dtype=np.uint8)
    if (by_line != (width - 1) % 256).any() or np.count_nonzero(separators) != len(ends) * (width - 1):
        return None
    blanks = bytes([separator, _SPACE, _QUOTE])
    suspects = np.isin(data[starts], list(blanks)) & np.isin(data[ends - 1], list(blanks))
    suspects &= ends - starts < 4 * width
    if any(not data[starts[at] : ends[at]].tobytes().strip(blanks) for at in np.flatnonzero(suspects)):
        return None
    return len(ends)
