"""Writing a file so that a failure leaves the old one whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from logitkit.errors import InputError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an error."""
    given = Path(path).expanduser()
    if given.is_dir():
        raise InputError(f'Cannot write "{given}": it is a folder. Give the name of a file.')
    if given.exists() and not given.is_file():  # A pipe or a device must be written to, never replaced.
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()  # A link goes on pointing at the file.
    draft = target.with_name(f".logitkit-{os.urandom(8).hex()}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        reason = error.strerror if target.parent.is_dir() else f'there is no folder "{given.parent}"'
        raise InputError(f'Cannot write "{given}": {reason}.') from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
