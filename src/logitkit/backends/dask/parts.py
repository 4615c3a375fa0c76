"""Parts that stay on the workers of a Dask cluster. Functions go to them, and only sums come back.

Dask does all scheduling. When a worker is lost it makes that worker's parts again, from the tasks behind them.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

from logitkit.matrices.source import Block
from logitkit.runtime.blocks import add
from logitkit.runtime.errors import InputError, RowsGoneError, import_extra
from logitkit.runtime.threads import thread_pool

dask = import_extra("dask", "dask")
distributed = import_extra("distributed", "dask")
sizeof = import_extra("dask.sizeof", "dask").sizeof

T = TypeVar("T")

FAN_IN = 8  # Results added by one task.
TASK = 5e6  # Nanoseconds that a task costs the scheduler and its worker,
ROUND_TRIP = 5e7  # and that a pass spends waiting for messages.
BYTES_PER_NANOSECOND = 16  # A product takes as long as reading its matrix, so its cost tells the size.


@dataclass(frozen=True, eq=False)
class DaskParts:
    pieces: Sequence[Any]  # Dask's delayed values.
    client: Any  # Without one, Dask's threads do the work in this process.
    check: Callable[[], None] = lambda: None  # After each pass, since a lost part is read again.
    connection: Connection | None = None  # Closes the client once no parts need it.
    are_kept = True

    @classmethod
    def on_current_cluster(cls, pieces: Sequence[Any]) -> DaskParts:
        try:
            return cls(pieces, distributed.default_client())
        except ValueError:
            return cls(pieces, None)

    def sum(self, function: Callable[[Any], T]) -> T:
        task, total = _task(function, "logitkit-sum"), _task(_total, "logitkit-add")
        level = [task(piece) for piece in self.pieces]
        while len(level) > 1:
            level = [total(*level[start : start + FAN_IN]) for start in range(0, len(level), FAN_IN)]
        try:
            with self._while_open():
                if self.client is None:
                    return level[0].compute()
                return self.client.compute(level[0], optimize_graph=False).result()
        finally:
            self.check()

    def map(self, function: Callable[[int, Any], Any]) -> DaskParts:
        """The results are made once, and kept where their parts are."""
        task = _task(function, "logitkit-keep")
        pieces = [task(position, piece) for position, piece in enumerate(self.pieces)]
        with self._while_open():
            return replace(self, pieces=self.client.persist(pieces) if self.client else dask.persist(*pieces))

    def fetching(self, n_values: int) -> float:
        return ROUND_TRIP + TASK * len(self.pieces)

    @contextmanager
    def _while_open(self) -> Iterator[None]:
        gone = RowsGoneError("The rows were on a Dask cluster whose client has closed. Open one, and fit again.")
        if self.client is not None and self.client.status != "running":
            raise gone
        try:
            yield
        except CancelledError as error:
            raise gone from error


class Connection:
    """A client that logitkit opened. It lasts as long as the model, whose later methods need the blocks."""

    def __init__(self, address: str) -> None:
        try:
            self.client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f'Could not reach a Dask scheduler at "{address}": {error}') from error
        self.close = weakref.finalize(self, self.client.close)


@contextmanager
def connected(address: str) -> Iterator[Connection]:
    """Closed at once on an error, whose traceback would otherwise keep the data on the workers."""
    connection = Connection(address)
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


def _task(function: Callable[..., Any], name: str) -> Any:
    work = partial(_run, function)
    work.__name__ = name  # type: ignore[attr-defined]  # What the dashboard shows.
    return dask.delayed(work, pure=False, traverse=False)


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    with thread_pool():  # Dask has a thread for each core already.
        result = function(*arguments)
        return list(result) if isinstance(result, Iterator) else result


def _total(*results: Any) -> Any:
    return reduce(add, results)


@sizeof.register(Block)
def _size_of_block(block: Block) -> int:
    """The scheduler needs a true size, or it would move blocks between workers as if they were small."""
    return int(BYTES_PER_NANOSECOND * block.X.cost.product) + sum(array.nbytes for array in block.outcome)
