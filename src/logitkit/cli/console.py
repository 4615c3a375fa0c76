"""What the command says. Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import codecs
import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import click

from logitkit.report.formats import visible, wrap
from logitkit.runtime.wording import in_flags

_IN_ASCII = {"─": "-", "−": "-", "–": "-", "∞": "inf", "±": "+/-", "…": "...", "×": "x", "²": "2"}
_SHOWN = "logitkit.shown"


def show(text: str) -> None:
    """Text for a person, in the terminal's own encoding. Its first line is a title."""
    title, newline, rest = text.partition("\n")
    click.echo(_styled(title) + newline + rest, sys.stdout)  # Left to itself, click would replace ASCII by UTF-8.


def emit(text: str) -> None:
    """Text for a program: always UTF-8, since a changed character would change a name."""
    click.echo(text.removesuffix("\n").encode())


def tell(message: str, kind: str = "", colour: str | None = None) -> None:
    """A sentence on standard error."""
    prefix = f"{kind}: " if kind else ""
    lines = [in_flags(line) for line in message.split("\n")]
    text = wrap(lines[0], prefix).removeprefix(prefix) if sys.stderr.isatty() else visible(lines[0])
    click.echo(_styled(prefix, colour) + "\n".join([text, *map(visible, lines[1:])]), sys.stderr)


def fail(message: str, status: int) -> NoReturn:
    tell(message, "Error", "red")
    raise click.exceptions.Exit(status)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Hold warnings back, and give each once at the end, where no table or progress bar can bury it."""
    shown = click.get_current_context().meta.setdefault(_SHOWN, set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if message not in shown:
            tell(message, "Warning", "yellow")


def mark_as_shown(sentences: Iterable[str]) -> None:
    """Where both streams reach the same screen, what a result has said needs no warning below it."""
    if sys.stdout.isatty() and sys.stderr.isatty():
        click.get_current_context().meta[_SHOWN].update(sentences)


def tolerate_narrow_encodings() -> None:
    """Spell out what a terminal's encoding lacks, rather than fail after the work is done."""

    def spell(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        lacking = error.object[error.start : error.end]
        return "".join(_IN_ASCII.get(c) or c.encode("unicode_escape").decode() for c in lacking), error.end

    codecs.register_error("logitkit", spell)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="logitkit")


def _styled(text: str, colour: str | None = None) -> str:
    """click takes the style off again when the stream is not a terminal."""
    plain = not text or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else click.style(text, fg=colour, bold=True)
