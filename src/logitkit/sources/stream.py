"""Parts that are read again for every pass, a few at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count, starmap
from typing import Any, TypeVar

from logitkit.runtime.progress import progress
from logitkit.runtime.sums import add
from logitkit.runtime.threads import in_order, thread_pool

T = TypeVar("T")

READING = 5  # Nanoseconds to read and decode one value.


@dataclass(frozen=True, eq=False)
class Stream:
    read: Callable[[], Generator[Any, None, None]]
    expected: int  # About how many parts there are, for the progress bar.
    at_once: int = 4  # However many threads there are: this is what bounds memory.
    make: Callable[[int, Any], Any] = lambda _, part: part
    passes: Iterator[int] = field(default_factory=lambda: count(1))
    are_kept = False

    def sum(self, function: Callable[[Any], T]) -> T:
        slots = threading.Semaphore(self.at_once)

        def admitted(parts: Iterable[Any]) -> Iterator[list[Any]]:
            for position, part in enumerate(parts):
                slots.acquire()
                yield [position, part]

        def work(numbered: list[Any]) -> T:
            try:
                return function(self.make(*numbered))
            finally:
                numbered.clear()  # The pool keeps its arguments for a while.
                slots.release()

        with thread_pool(), closing(self.read()) as parts:
            shown = progress(parts, f"Pass {next(self.passes)} over the data", self.expected)
            return reduce(add, in_order(work, admitted(shown)))

    def each(self) -> Generator[Any, None, None]:
        with closing(self.read()) as parts:
            yield from starmap(self.make, enumerate(parts))

    def map(self, function: Callable[[int, Any], Any]) -> Stream:
        return replace(self, make=lambda position, part: function(position, self.make(position, part)))

    def fetching(self, n_values: int) -> float:
        return READING * n_values
