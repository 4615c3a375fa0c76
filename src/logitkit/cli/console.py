"""Where the command writes. Results go to standard output or a file, and everything else to standard error."""

from __future__ import annotations

import codecs
import glob
import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn

import click

from logitkit.report.formats import visible, wrap
from logitkit.runtime.errors import InputError, in_flags
from logitkit.runtime.files import atomic_write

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


@contextmanager
def opened(path: str | None) -> Iterator[BinaryIO]:
    """A file that is replaced only if the block succeeds or, without a path, standard output."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with atomic_write(path) as file:
            yield file


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str]) -> None:
    """`outputs` maps a flag to its path. `inputs` are paths, folders or patterns, as they were typed."""
    claimed: dict[Path, str] = {}
    for flag, given in outputs.items():
        if given is None:
            continue
        path = Path(os.path.realpath(os.path.expanduser(given)))
        if reason := _obstacle(given, path, inputs, claimed):
            raise InputError(f'{flag} cannot write "{given}": {reason}.')
        claimed[path] = flag


def _obstacle(given: str, path: Path, inputs: Iterable[str], claimed: Mapping[Path, str]) -> str | None:
    if given in ("", "-"):
        return "give the name of a file"
    if given.endswith(("/", os.sep)) or os.path.isdir(path):
        return "that is a folder. Give the name of a file"
    if os.path.exists(given) and not os.path.isfile(given):
        return None  # A pipe or a device.
    if not os.path.isdir(path.parent):
        return f'there is no folder "{os.path.dirname(given)}"'
    if path in claimed:
        return f"{claimed[path]} writes there too. Give them different names"
    if os.path.exists(path) and any(_is_same(path, file) for file in _files(inputs)):
        return "that would overwrite the input. Choose another name"
    if not os.access(path.parent, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        return "permission denied"
    return None


def _is_same(path: Path, file: str | int) -> bool:
    return os.path.exists(file) and os.path.samefile(path, file)


def _files(inputs: Iterable[str]) -> Iterator[str | int]:
    for text in map(os.path.expanduser, inputs):
        if text == "-":
            yield 0  # Standard input may be a file too.
        elif os.path.isdir(text):
            yield from (str(file) for file in Path(text).rglob("*") if file.suffix.lower() in (".parquet", ".pq", ""))
        else:
            yield from [text] if os.path.exists(text) else glob.iglob(text, recursive=True)
