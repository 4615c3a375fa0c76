"""Random orders of rows. NumPy's shuffle waits on memory at each swap, and can outlast a pass over them."""

from __future__ import annotations

import numpy as np

from logitkit.runtime.compiling import kernel


def random_orders(random: np.random.Generator, count: int, n: int) -> np.ndarray:
    """`count` permutations of 0 … n − 1. They are the same whether drawn together or one at a time."""
    orders = np.empty((count, n), np.intp)
    _fisher_yates(random.random((count, n)), orders)
    return orders


@kernel
def _fisher_yates(uniform: np.ndarray, orders: np.ndarray) -> None:
    """Fill orders (count, n) by the inside-out Fisher–Yates shuffle, from the random numbers uniform (count, n)."""
    for t in range(orders.shape[0]):
        for i in range(orders.shape[1]):
            place = int(uniform[t, i] * (i + 1))
            orders[t, i] = orders[t, place]
            orders[t, place] = i
