"""Categories as a sparse matrix of codes: a product is a gather, a Gram block a cross-tabulation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from logitkit.likelihoods.likelihood import ABSENT
from logitkit.matrices.parts import Codes, spans
from logitkit.matrices.sparse import Sparse
from logitkit.runtime.compiling import kernel


def from_codes(categories: Sequence[Codes], n_rows: int) -> Sparse:
    """The categories side by side, at four bytes for each code that sets a column."""
    placed = [span for _, span in spans(categories)]
    index_type: Any = np.int32 if n_rows * len(categories) < 2**31 else np.int64
    starts = np.zeros(n_rows + 1, index_type)
    for category in categories:
        starts[1:] += category.codes >= 0
    np.cumsum(starts, out=starts)

    indices, filled = np.empty(starts[-1], np.int32), starts[:-1].copy()
    values = None if all(category.values is None for category in categories) else np.ones(starts[-1])
    for category, span in zip(categories, placed, strict=True):
        given = ABSENT if category.values is None else np.array(category.values, float)
        codes = category.codes.astype(np.int32)
        _append(codes, given, span.start, filled, indices, ABSENT if values is None else values)

    widest = max(placed, key=lambda span: span.stop - span.start)
    return Sparse(starts, indices, values, placed[-1].stop, np.arange(widest.start, widest.stop))


@kernel
def _append(
    codes: np.ndarray, given: np.ndarray, first: int, filled: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> None:
    """Add one category's entries to the CSR arrays indices (nnz,) and values (nnz,) or empty.

    codes (n,); given (n,) or empty, its values; filled (n,), each row's next free entry.
    """
    for i in range(codes.size):
        if codes[i] >= 0:
            indices[filled[i]] = first + codes[i]
            if given.size:
                values[filled[i]] = given[i]
            filled[i] += 1
