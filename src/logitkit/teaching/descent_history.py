"""The history of a descent, in memory that does not grow with its length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitkit.runtime.pickling import stored_as

MOST_ENTRIES = 2**14
MOST_VALUES = 2**20  # Of coefficients: 8 MB.
FEWEST_ENTRIES = 4  # However wide the model: the start and the end must survive a thinning.


@dataclass(frozen=True, eq=False)
class History:
    """The path that a descent took. Iteration 0 is the start.

    A long one is thinned, least at the beginning, where most happens. The start and the end always stay.

    Attributes:
        iterations: The iterations after which the loss was kept: all of them, up to 16,383.
        loss: The log loss and any penalty, for each unit of row weight.
        coef_iterations: The same as `iterations`, or fewer where the coefficients would pass 8 MB.
        coef: `coef_` after each of those.
        intercept: `intercept_` after each of those.
    """

    iterations: np.ndarray
    loss: np.ndarray
    coef_iterations: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray


@stored_as("log")
class _Log:
    """Values by iteration. Past its capacity it drops half, so an addition takes constant time on average."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.count = capacity, 0
        self.pieces: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, iterations: np.ndarray, values: np.ndarray) -> None:
        self.pieces.append((iterations, values))
        self.count += len(iterations)
        if self.count > self.capacity:
            iterations, values = self.read()
            # Those with the smallest odd factor: every iteration up to some m, every second up to 2m, …
            odd_factor = iterations // np.maximum(iterations & -iterations, 1)
            odd_factor[-1] = 0
            kept = np.sort(np.argsort(odd_factor, kind="stable")[: self.capacity // 2])
            self.pieces, self.count = [(iterations[kept], values[kept])], len(kept)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        iterations, values = zip(*self.pieces, strict=True)
        return np.concatenate(iterations), np.concatenate(values)


@stored_as("trail")
class Trail:
    """A descent so far. Further passes may go on from it, over the same rows or others."""

    def __init__(self, start: np.ndarray) -> None:
        self.theta, self.passes = start, 0
        self._losses = _Log(MOST_ENTRIES)
        self._thetas = _Log(min(max(MOST_VALUES // start.size, FEWEST_ENTRIES), MOST_ENTRIES))

    def begin(self, loss: float) -> None:
        """Note the loss at the start, unless the descent is already under way."""
        if not self._losses.count:
            self._note(np.array([0]), self.theta[None], np.array([loss]))

    def extend(self, thetas: np.ndarray, losses: np.ndarray) -> None:
        """Note where each of some further passes ended."""
        if len(thetas):
            self._note(self.passes + 1 + np.arange(len(thetas)), thetas, losses)
            self.theta, self.passes = thetas[-1].copy(), self.passes + len(thetas)

    def losses(self) -> tuple[np.ndarray, np.ndarray]:
        return self._losses.read()

    def history(self) -> History:
        iterations, thetas = self._thetas.read()
        return History(*self.losses(), iterations, thetas[..., 1:], thetas[..., 0])

    def _note(self, iterations: np.ndarray, thetas: np.ndarray, losses: np.ndarray) -> None:
        self._losses.add(iterations, losses)
        self._thetas.add(iterations, thetas.copy())
