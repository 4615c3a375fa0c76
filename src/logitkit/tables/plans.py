"""How the columns of a file are to be taken from a run of its rows, and what comes of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from logitkit.tables.cells import Cells
from logitkit.tables.table import Numbers

T = TypeVar("T")
R = TypeVar("R")

_BLOCKS_AHEAD = 2  # One is in compiled code while the other is in Python.


@dataclass(frozen=True)
class Plain:
    """The expectation that a column holds only numbers as a program writes them."""

    mark: str | None  # None where the mark is in doubt, so that only whole numbers are plain.
    whole: bool  # No fraction has been seen, so a leading zero would make the column codes.


Plans = Mapping[int, Plain | None]  # By position in the file.


class Parsed(NamedTuple):
    lines: range | np.ndarray
    columns: dict[int, Numbers | Cells]  # Numbers for each that is as plain as planned, cells for the others.


def parsed_ahead(parse: Callable[[T], R], blocks: Iterator[T]) -> Iterator[R]:
    """Each block's result in order. Later blocks are read and parsed while it is in use."""
    with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool:
        jobs = (pool.submit(parse, block) for block in blocks)
        started = deque(islice(jobs, _BLOCKS_AHEAD))
        while started:
            started.extend(islice(jobs, 1))
            yield started.popleft().result()
