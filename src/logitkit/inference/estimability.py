"""What the data determines. A function of the parameters is estimable if its gradient has no part in any direction
along which the likelihood is flat (Searle 1971). Which columns were left out, or held still, then makes no difference.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitkit.runtime.pickling import stored_as

CANCELS = 1e-8  # A sum this small beside its terms is the rounding of a zero.


@stored_as("flat directions")
@dataclass(frozen=True, eq=False)
class FlatDirections:
    """Each is a row over the flat parameters."""

    aliased: np.ndarray  # One for each logit and aliased column. They change no fitted row's probabilities.
    diverging: np.ndarray  # They span the directions that separate the classes.
    # The covariance's rows for the `separated` parameters. No such parameter has an error of its own, but with these
    # the covariance is a generalised inverse, which is right for every estimable function.
    covariance: np.ndarray

    @property
    def separated(self) -> np.ndarray:
        """A mask of the parameters."""
        return np.any(self.diverging, axis=0)

    @property
    def every(self) -> np.ndarray:
        return np.vstack([self.aliased, self.diverging])


def without_rounding(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """With 0 for each sum that cancels. `sizes` are those of its terms."""
    return np.where(np.abs(sums) <= CANCELS * sizes, 0.0, sums)


def moves(gradients: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """How fast each function changes along each direction. Gradients may leave off the last parameters."""
    if not len(directions):
        return np.empty((len(gradients), 0))
    directions = directions[:, : gradients.shape[1]]
    return without_rounding(gradients @ directions.T, np.abs(gradients) @ np.abs(directions.T))


def combinations_clear_of(directions: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows that span the combinations of the parameters at these positions that no direction moves."""
    own = directions[:, positions]
    moved = np.any(own, axis=0)
    mixed = np.empty((0, np.count_nonzero(moved)))
    if moved.any():
        own = own[np.ix_(own.any(axis=1), moved)]
        units = np.abs(own).max(axis=0)  # The columns' units must not decide the rank.
        scaled = own / units
        _, lengths, axes = np.linalg.svd(scaled / np.abs(scaled).max(axis=1, keepdims=True))
        mixed = axes[np.count_nonzero(lengths > CANCELS * lengths[0]) :]
        mixed = without_rounding(mixed, np.ones(1)) / units
    alone = positions[~moved]
    found = np.zeros((len(alone) + len(mixed), directions.shape[1]))
    found[np.arange(len(alone)), alone] = 1
    found[len(alone) :, positions[moved]] = mixed
    return found
