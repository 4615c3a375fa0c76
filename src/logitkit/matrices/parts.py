"""A design as loose columns and codes. Plain NumPy, so that scoring starts without a compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Codes:
    """`n_columns` columns of which each row sets at most one: a category's indicators, never expanded."""

    codes: np.ndarray  # The column that each row sets, or -1 for none.
    n_columns: int
    values: np.ndarray | None = None  # What it is set to, if not 1: a category times a number.


Part = np.ndarray | Codes  # An array is one column of floats.


def spans(parts: Sequence[Part]) -> Iterator[tuple[Part, slice]]:
    """Each part with the design columns that it fills."""
    start = 0
    for part in parts:
        stop = start + (part.n_columns if isinstance(part, Codes) else 1)
        yield part, slice(start, stop)
        start = stop


def logits(parts: Sequence[Part], coef: np.ndarray, intercept: np.ndarray, n_rows: int) -> np.ndarray:
    """coef·Xᵀ + intercept, of shape (logits, rows). Unlike BLAS, it gives equal rows equal bits."""
    total = np.tile(np.asarray(intercept, dtype=float)[:, None], n_rows)
    for part, span in spans(parts):
        if isinstance(part, Codes):
            padded = np.concatenate([coef[:, span], np.zeros((len(coef), 1))], axis=1)
            gathered = padded[:, part.codes]  # Code -1 reads the padding.
            total += gathered if part.values is None else gathered * part.values
        else:
            total += coef[:, span] * part
    return total


def to_array(parts: Sequence[Part], n_rows: int) -> np.ndarray:
    """The design written out in full."""
    placed = list(spans(parts))
    array = np.zeros((n_rows, placed[-1][1].stop if placed else 0))
    for part, span in placed:
        if isinstance(part, Codes):
            rows = np.flatnonzero(part.codes >= 0)
            array[:, span][rows, part.codes[rows]] = 1.0 if part.values is None else part.values[rows]
        else:
            array[:, span.start] = part
    return array


def transposed_times(some: Sequence[Part], values: np.ndarray) -> np.ndarray:
    """values·X, for values of shape (logits, rows)."""
    products = [np.empty((len(values), 0))]
    for part in some:
        if isinstance(part, Codes):
            scaled = values if part.values is None else values * part.values
            products.append(np.array([np.bincount(part.codes + 1, row, part.n_columns + 1)[1:] for row in scaled]))
        else:
            products.append((values @ part)[:, None])
    return np.hstack(products)


def absolute(some: Sequence[Part]) -> list[Part]:
    return [
        (p if p.values is None else replace(p, values=np.abs(p.values))) if isinstance(p, Codes) else np.abs(p)
        for p in some
    ]


def mean_sizes(some: Sequence[Part], shares: np.ndarray) -> np.ndarray:
    """The mean absolute value of each column."""
    return transposed_times(absolute(some), shares[None])[0]
