"""The separation that one pass can prove, for a model too wide for its Hessian to be held.

Either the fit itself puts every row in its own class, or one column alone only ever speaks for or against a
class. Separation of some rows by a combination of columns is not found here.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logitkit.families.softmax.comparisons import comparisons_of
from logitkit.inference.separation import DOUBTFUL, Separation
from logitkit.matrices.matrix import Matrix
from logitkit.matrices.mixed import Mixed
from logitkit.matrices.sparse import Sparse
from logitkit.objective.objective import Objective
from logitkit.runtime.tiling import tiles
from logitkit.sources.source import Block, for_host

TILE = 2**18  # Dense values written out at a time.


class Screening(NamedTuple):
    separation: Separation | None
    n_extreme: int  # Rows in which the fit all but rules out a class, as it would if they were separated.


def screen(objective: Objective, theta: np.ndarray, baseline: int) -> Screening:
    many, centre = objective.likelihood.symmetric, objective.source.centre
    comparisons = comparisons_of(objective, baseline)
    fitted = comparisons.from_theta(theta)[None]

    def on_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
        present, margins = comparisons.present(block), comparisons.margins(block, fitted)[0]
        counted = present.any(axis=0)
        members = ~present & counted if many else present[::-1]
        rows = (counted, (present & (margins <= 0)).any(axis=0), (present & (margins > -np.log(DOUBTFUL))).any(axis=0))
        return np.count_nonzero(rows, axis=1), _count_signs(block.X, centre, members.astype(float))

    (n_rows, n_wrong, n_extreme), (above, below) = for_host(objective.source).sum(on_block)
    # Raising a class's coefficient harms no row if the column is above 0 only in that class, and below only outside.
    above_outside, below_outside = above.sum(axis=0) - above, below.sum(axis=0) - below
    used = (above + below).any(axis=0) & objective.free[1:]
    rises, falls = used & (above_outside + below == 0), used & (below_outside + above == 0)
    reference = baseline if many else 0
    up, down = (np.delete(a | b[reference], reference, axis=0) for a, b in ((rises, falls), (falls, rises)))
    up, down = np.pad(up, ((0, 0), (1, 0))), np.pad(down, ((0, 0), (1, 0)))
    if not n_wrong:
        given = objective.to_original(comparisons.to_theta(fitted[0]))
        given = np.delete(given, baseline, axis=0) if many else given
        up, down = up | (given > 0), down | (given < 0)
    elif not (up | down).any():
        return Screening(None, int(n_extreme))
    signs = np.array(["", "+", "-", "±"])[up + 2 * down]
    n_separated = int(n_extreme if n_wrong else n_rows)
    return Screening(Separation(signs, int(n_rows), n_separated, not n_wrong, False, theta), int(n_extreme))


def _count_signs(X: Matrix, centre: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each class and column as given, the rows above 0 and the rows below."""
    counts = np.zeros((2, len(members), X.shape[1]))
    if isinstance(X, Mixed):
        for part, columns in ((X.dense, X.is_dense), (X.sparse, ~X.is_dense)):
            counts[..., columns] = _count_signs(part, centre[columns], members)
    elif isinstance(X, Sparse):
        own = X.to_scipy()
        for side, chosen in enumerate((own.data > 0, own.data < 0)):
            marked = replace(X, starts=own.indptr, indices=own.indices, values=chosen.astype(float))
            counts[side] = marked.transposed_times(members)
    else:
        for rows in tiles(*X.shape, TILE, fewest_rows=1):
            values = X.rows(rows).to_array()
            counts += [members[:, rows] @ (values > -centre), members[:, rows] @ (values < -centre)]
    return counts
