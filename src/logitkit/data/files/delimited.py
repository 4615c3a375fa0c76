"""Cut a CSV or TSV file into blocks of whole rows.

A block in which every line is one full row goes to polars. Any other goes to Python's `csv`, which is slower but
takes ragged rows, stray quotes and cells of several lines, and knows each row's line.
"""

from __future__ import annotations

import codecs
import gzip
import io
import re
import sys
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, AnyStr, NamedTuple

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.files.blocks import Parsed, Plans, from_lines, from_rows, has_bare_return
from logitkit.data.files.headings import is_spaced
from logitkit.data.files.layout import SAMPLE_ROWS, find_layout
from logitkit.data.files.rows import END, Row, RowCutter
from logitkit.data.files.totals import CLOSING_ROWS, ends_in_summary, mentions_total
from logitkit.data.options import ReadOptions, setting
from logitkit.data.rereading import PipedFile
from logitkit.data.table import Numbers
from logitkit.runtime.errors import InputError

BLOCK_CHARACTERS = 2**23  # Large enough for polars to use every core, small enough to stay in cache.
_BLOCKS_AHEAD = 3  # So that polars has work while a block is in Python.
_FOOTER_CHARACTERS = 2**12
_SEARCHED_BYTES = 2**16  # For the word "Total", at each end of a file. Subtotals show at one end or the other.
_RATIO_BYTES = 2**21  # Enough to measure how well a file is compressed.
_SAMPLE_CELLS = 400_000  # All of `SAMPLE_ROWS`, up to 2,000 columns.
_FEWEST_SAMPLE_ROWS = 25  # Enough to see past any title.
_SEPARATORS = "\t;,|"  # In a tie the first wins: commas stand inside cells more often than the others.
_GZIP_MAGIC = b"\x1f\x8b"


class _Run(NamedTuple):
    """Whole lines, in UTF-8."""

    data: bytes
    last: bool  # The last run holds all of any footer.


class DelimitedFile:
    def __init__(self, path: Path | PipedFile, label: str, options: ReadOptions) -> None:
        self._path, self._label, self._encoding = path, label, options.encoding or "utf-8"
        with path.open("rb") as file:
            self._gzipped = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        with self._opened("rt") as stream:
            lines = _first_lines(stream, options.header_row or 0)
            self._as_bytes = codecs.lookup(self._encoding).name == "utf-8" and stream.newlines in ("\n", "\r\n")
        if any(END in line for line in lines):
            raise self._not_text(f", as line {next(at for at, s in enumerate(lines, 1) if END in s)} has a NUL byte")
        declared = re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE) if lines else None
        if declared and declared[1].isascii():  # Excel's own way to name the separator.
            lines[0] = "\n"
        above = min((options.header_row or 1) - 1, len(lines))
        lines[:above] = ["\n"] * above
        named = options.separator or (declared[1] if declared and lines[0] == "\n" else None)
        self.separator = named or _likeliest_separator(lines)
        self._cutter = RowCutter(self.separator, label, options.multiline)
        rows, n_unclosed, *_ = self._cutter.cut(lines, 1)
        if n_unclosed and not rows:
            raise self._cutter.unclosed(1)
        quoted = any(line.startswith('"') for line in lines[:2])
        self.layout = find_layout(rows, options, label, "line", self.separator, quoted)
        self._header_lines = self.layout.last_heading.last_line
        self._header_text = lines[self.layout.header_row.line - 1].rstrip("\n").encode(errors="replace")
        self._line_length = sum(map(len, lines)) / len(lines)

    def estimated_rows(self) -> int:
        size = self._size()
        if self._gzipped:  # The size in a gzip trailer wraps at 4 GB, so measure the ratio instead.
            with self._opened("rb") as stream:
                size = size * len(stream.read(_RATIO_BYTES)) // stream.fileobj.tell()
        return int(size / self._line_length)

    def quotes(self, text: str) -> bool:
        """Whether some cell is this text in quotes."""
        return any(f'"{text}"'.encode() in run.data for run in self._runs())

    def parsed(self, plans: Plans, keep_empty: bool, notes: list[str]) -> Iterator[Parsed]:
        line, carried = self._header_lines + 1, ""
        for number, (run, plain) in enumerate(_ahead(lambda run: self._plain(run, plans), self._runs())):
            if plain and not carried:
                lines: range | np.ndarray = range(line, line := line + len(plain.lines))
                columns = plain.columns
            else:
                text = io.StringIO(carried + self._decoded(run.data), newline=None).readlines()
                rows, n_carried = self._rows(text, line, run.last, notes)
                line, carried = line + len(text) - n_carried, "".join(text[len(text) - n_carried :])
                lines, columns, _ = from_rows(self.layout.body(rows, run.last, keep_empty, notes), plans)
            yield Parsed(lines, columns, self._may_have_totals(run, first=number == 0))

    def _rows(self, lines: Sequence[str], first: int, last: bool, notes: list[str]) -> tuple[list[Row], int]:
        """With the number of lines at the end whose meaning depends on those that follow."""
        rows, n_open, stray, doubtful = self._cutter.cut(lines, first, [self.layout.header_row, *self.layout.sample])
        if doubtful:
            raise self._cutter.ambiguous(doubtful)
        if n_open and last:
            raise self._cutter.unclosed(first + len(lines) - n_open)
        if stray:
            notes.append(f"Read a stray quote as text, first in line {stray}.")
        while not last and rows and rows[-1].is_empty():  # They are no data if only a footer follows.
            n_open = first + len(lines) - rows.pop().line
        return rows, n_open

    def _may_have_totals(self, run: _Run, first: bool) -> bool:
        """Subtotals must be known before any is given out, so the first run looks ahead to the end of the file."""
        searched = [run.data[:_SEARCHED_BYTES]] if first else []
        if run.last and (not first or len(run.data) > _SEARCHED_BYTES):
            searched.append(run.data[-_SEARCHED_BYTES:])
        elif not run.last and self._gzipped:  # Its end is out of reach, so each run is searched for the usual word.
            found = (run.data.find(word) for word in (b"otal", b"OTAL") if word[-1:] in run.data)
            searched += [run.data[max(at - _FOOTER_CHARACTERS, 0) : at + _SEARCHED_BYTES] for at in found if at >= 0]
        elif first and not run.last:
            with self._path.open("rb") as file:
                file.seek(max(self._size() - _SEARCHED_BYTES, 0))
                searched.append(file.read())
        if mentions_total(b"\n".join(searched).decode(errors="ignore"), self.separator):
            return True
        if not run.last:
            return False
        closing = run.data[-_SEARCHED_BYTES:].splitlines()[-CLOSING_ROWS:]
        rows = [Row(0, self._cutter.alone(line.decode(errors="ignore").strip(" "), padded=True)) for line in closing]
        return ends_in_summary(rows, self.layout.sample)

    def _runs(self) -> Iterator[_Run]:
        with self._opened("rb" if self._as_bytes else "rt") as stream:
            for _ in range(self._header_lines):
                stream.readline()
            if self._as_bytes:
                yield from _leading_runs(stream, 0 if self._gzipped else self._size())
                yield from map(_Run._make, _whole_lines(stream, b"\r\n\x1a", b"\n"))
            else:
                yield from (
                    _Run(text.encode(errors="replace"), last) for text, last in _whole_lines(stream, "\n\x1a", "\n")
                )

    def _plain(self, run: _Run, plans: Plans) -> Parsed | None:
        """The run parsed by polars, or None if it has something to skip, pad or report."""
        data, width = run.data, len(self.layout.header)
        if width == 1 or self.separator == " " or has_bare_return(data):
            return None
        if not data.isascii():
            self._decoded(data)
        if run.last and self._ends_in_footer(data):
            return None
        parsed = from_lines(data, self.separator, width, plans)
        return None if parsed and self._repeats_header(data, parsed) else parsed

    def _repeats_header(self, data: bytes, parsed: Parsed) -> bool:
        """A repeated header would have made a numeric column text, so the search is often not needed."""
        names = (self.layout.header[at] or "" for at, column in parsed.columns.items() if isinstance(column, Numbers))
        words = (
            name for name in names if not spellings.is_missing_number(name) and spellings.number(name, ".") is None
        )
        return not any(words) and self._header_text in data

    def _ends_in_footer(self, data: bytes) -> bool:
        rows = self._cutter.cut([data[data.rfind(b"\n", 0, -1) + 1 :].decode()], sys.maxsize).rows
        return not rows or self.layout.may_be_footer(rows[0])

    def _decoded(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeError as error:
            raise self._not_text() from error

    def _size(self) -> int:
        with self._path.open("rb") as file:
            return file.seek(0, io.SEEK_END)

    @contextmanager
    def _opened(self, mode: str) -> Iterator[Any]:
        try:
            with ExitStack() as opened:
                stream: Any = opened.enter_context(self._path.open("rb"))
                if self._gzipped:
                    stream = opened.enter_context(gzip.open(stream))
                if mode == "rt":
                    stream = opened.enter_context(io.TextIOWrapper(stream, self._encoding))
                    if stream.read(1) != "\ufeff":  # Past a byte-order mark.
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


def _first_lines(stream: IO[str], n_above: int) -> list[str]:
    """Each of their cells is looked at in Python, so a table of thousands of columns gives fewer."""
    lines = list(islice(stream, n_above + min(_FEWEST_SAMPLE_ROWS, SAMPLE_ROWS)))
    last = "".join(lines[-1:])
    width = max(map(last.count, _SEPARATORS)) or last.count(" ")
    n_rows = min(SAMPLE_ROWS, _SAMPLE_CELLS // (width + 1))
    return lines + list(islice(stream, max(n_above + n_rows - len(lines), 0)))


def _ahead(parse: Callable[[_Run], Parsed | None], runs: Iterator[_Run]) -> Iterator[tuple[_Run, Parsed | None]]:
    """Each run with its result, in order. Later runs are read and parsed while it is in use."""
    with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool:
        jobs = ((run, pool.submit(parse, run)) for run in runs)
        started = deque(islice(jobs, _BLOCKS_AHEAD))
        while started:
            started.extend(islice(jobs, 1))
            run, job = started.popleft()
            yield run, job.result()


def _leading_runs(file: IO[bytes], size: int) -> Iterator[_Run]:
    """All but the last. Looking ahead for a line's end spares the copy that would join its two parts."""
    while (start := file.tell()) + BLOCK_CHARACTERS < size:
        end = file.seek(start + BLOCK_CHARACTERS) + len(file.readline())
        file.seek(start)
        if end + _FOOTER_CHARACTERS >= size:
            return
        yield _Run(file.read(end - start), last=False)


def _whole_lines(stream: IO[AnyStr], padding: AnyStr, newline: AnyStr) -> Iterator[tuple[AnyStr, bool]]:
    """Runs of them, and whether each is the last."""
    ahead = nothing = newline[:0]
    while True:
        run = nothing.join([ahead, stream.read(BLOCK_CHARACTERS), stream.readline()])
        ahead = stream.read(_FOOTER_CHARACTERS)
        if len(ahead) < _FOOTER_CHARACTERS:
            yield (run + ahead).rstrip(padding) + newline, True
            return
        yield run, False


def _likeliest_separator(lines: Sequence[str]) -> str:
    """The one that gives the most lines the same number of cells. The header breaks a tie with a decimal comma."""
    text = re.sub(r'"[^"]*"|(?<![^\n\t;,|])"[^"]*$', "_", "".join(lines))  # The last cell may go on below these lines.
    unquoted = [line for line in text.split("\n") if line.strip()]

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in unquoted if separator in line)
        if 2 * counts.total() < len(unquoted) or not counts:
            return 0
        return counts.total() + max(counts.values())

    best = max(_SEPARATORS, key=agreement)
    numbers_below = all(re.fullmatch(r"[-+\d.,%\s]+", line) for line in unquoted[1:])
    if best == "," and numbers_below and "," not in "".join(unquoted[:1]):
        return ";"  # One column of numbers with commas in them.
    return best if agreement(best) else " " if is_spaced(text.split("\n")) else ","
