"""What came through a pipe, kept so that it can be read again."""

from __future__ import annotations

import io
import shutil
import tempfile
import threading
import weakref
from typing import IO, Any, Literal


class PipedFile:
    """A copy in a file that has no name, so the system deletes it however the process ends."""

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
