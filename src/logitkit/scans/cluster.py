"""A scan's blocks on a Dask cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from logitkit.backends.dask.parts import connected, dask
from logitkit.runtime.threads import thread_pool

T = TypeVar("T")

AHEAD = 3  # Blocks sent for each of the cluster's threads. A block may hold its values, so not all go at once.


def on_cluster(address: str, function: Callable[[Any], T], blocks: Iterable[Any]) -> Iterator[T]:
    """`map`. The function, with all that it holds, goes to each worker only once."""
    with connected(address) as connection:
        client, pending = connection.client, deque[Any]()
        shared = _submit(client, _itself, function)  # Unlike scattered data, it outlives a lost worker.
        most_pending = AHEAD * max(sum(client.nthreads().values()), 1)
        for block in blocks:
            pending.append(_submit(client, _scan_block, shared, block))
            if len(pending) > most_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        connection.close()


def _submit(client: Any, *call: Any) -> Any:
    """Without Dask's advice to have the workers read large inputs, which they do wherever they can."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return client.submit(*call, pure=False)


def _itself(function: T) -> T:
    return function


def _scan_block(function: Callable[[Any], T], block: Any) -> T:
    with thread_pool():  # It holds BLAS to one thread. Dask has a thread for each core already.
        return function(block)
