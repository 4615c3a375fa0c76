"""Where results are written, and finding out before the work whether they can be."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from logitkit.runtime.errors import InputError
from logitkit.runtime.files import atomic_write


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
