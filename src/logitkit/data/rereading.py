"""Reading the same rows many times: from a pipe, cheaply, and with an error if they change in between."""

from __future__ import annotations

import io
import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

from logitkit.runtime.errors import InputError

Read = Callable[[], Iterator[Any]]  # Of partitions, or of tables.


class Watch:
    """Remembers each file's size and times."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._stamps = {file.absolute(): _stamp(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise InputError(
                    f'"{file}" has changed since the fit began to read it, so the passes would see different '
                    "rows. Fit again when nothing is writing to it."
                )

    def over(self, read: Read) -> Generator[Any, None, None]:
        self.check()
        try:
            yield from read()
        finally:  # A change also explains a read that failed, or rows that made no sense.
            self.check()


class Spool:
    """A temporary file that caches parts which are slow to make, filled as they are first read.

    The file has no name, so the system deletes it however the process ends, and no other process can open it.
    """

    def __init__(self, read: Read) -> None:
        self._read, self._lock = read, threading.Lock()
        self._places: list[int] | None = None
        with _explained():
            self._file = tempfile.TemporaryFile(prefix="logitkit-")  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)

    def __call__(self) -> Iterator[Any]:
        if self._places is None:
            yield from self._fill()
            return
        for place in self._places:
            with self._lock:
                self._file.seek(place)
                table = pickle.load(self._file)
            yield table

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing fails to flush but still closes.
            self._close()

    def _fill(self) -> Iterator[Any]:
        places = []
        for table in self._read():
            with _explained():
                places.append(self._file.tell())
                pickle.dump(table, self._file, protocol=5)
                self._file.flush()
            yield table
        self._places = places


def _stamp(file: Path) -> tuple[int, ...] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f'Could not keep the parsed rows in "{tempfile.gettempdir()}": {error.strerror or error}. They take '
            "8 bytes a number. Set TMPDIR to a folder with room, or give Parquet files, which need none."
        ) from error


class PipedFile:
    """What came through a pipe, in a file that has no name, so the system deletes it however the process ends."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.file = tempfile.TemporaryFile(prefix="logitkit-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        shutil.copyfileobj(pipe, self.file)
        self.file.flush()
        self.lock = threading.Lock()

    def open(self, _mode: Literal["rb"]) -> IO[bytes]:
        """As `Path.open`. Each reader has a position of its own, so passes can run side by side."""
        return io.BufferedReader(_Reader(self))

    def rewound(self) -> IO[bytes]:
        """The file itself, for polars, which maps it into memory from where it stands."""
        self.file.seek(0)
        return self.file


class _Reader(io.RawIOBase):
    def __init__(self, piped: PipedFile) -> None:
        self._piped, self._position = piped, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._piped.lock:
            self._piped.file.seek(self._position)
            self._position = self._piped.file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._piped.lock:
            self._piped.file.seek(self._position)
            count = self._piped.file.readinto(buffer)
        self._position += count
        return count
