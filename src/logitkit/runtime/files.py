"""Writing a file so that a failure leaves the old one whole, and so that no data is overwritten or exposed."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from logitkit.runtime.errors import InputError

_data_files: set[tuple[int, ...]] = set()  # The identities of all that this process has read as data.


def protect(paths: Iterable[Path]) -> None:
    """These hold data, so no result may replace them, under any of their names."""
    _data_files.update(map(_identity, paths))


def check_replaceable(path: str | os.PathLike[str]) -> None:
    file = Path(path).expanduser()
    if file.is_file() and _identity(file) in _data_files:
        raise InputError(f'Cannot write "{path}": that would overwrite data that was read. Choose another name.')
    if file.is_file() and not os.access(file, os.W_OK):
        raise InputError(f'Cannot write "{path}": the file is read-only.')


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
    check_replaceable(given)
    target = given.resolve()  # A link goes on pointing at the file.
    draft = target.with_name(f".logitkit-{os.urandom(8).hex()}.tmp")
    try:
        # Nobody else may open it before it has the old file's permissions.
        file = open(draft, "xb", opener=partial(os.open, mode=0o600 if target.exists() else 0o666))  # noqa: SIM115
    except OSError as error:
        reason = error.strerror if target.parent.is_dir() else f'there is no folder "{given.parent}"'
        raise InputError(f'Cannot write "{given}": {reason}.') from None
    try:
        with file:
            if target.exists():
                _copy_permissions(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, ...]:
    """With its size and time, because a deleted file's number is soon given to another."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _copy_permissions(old: Path, new: Path) -> None:
    wanted = old.stat()
    if hasattr(os, "chown"):
        for owner, group in (-1, wanted.st_gid), (wanted.st_uid, -1):
            with suppress(OSError):  # Only root can give a file away, and only a member can give it to a group.
                os.chown(new, owner, group)
    shutil.copystat(old, new)  # With any access control list.
    if new.stat().st_gid != wanted.st_gid:
        new.chmod(stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)
