"""A dense matrix small enough to centre in a copy. BLAS does the products, so a first fit compiles little."""

from __future__ import annotations

import numpy as np

from logitkit.likelihoods.likelihood import Likelihood, Outcome
from logitkit.matrices.dense import Dense
from logitkit.matrices.matrix import Sweep, sweep_in_steps

MOST_VALUES = 2**15  # They stay in the second-level cache, so reading them twice is as quick as once.

_as_kernels_do = np.errstate(over="ignore", invalid="ignore")  # The fit's first pass reports what is not finite.


class SmallDense(Dense):
    def __init__(self, values: np.ndarray) -> None:
        """The values are float64, and any centre is already subtracted."""
        self.values, self.shape = np.asfortranarray(values), values.shape

    def centred(self, centre: np.ndarray) -> SmallDense:
        return SmallDense(self.values - centre)

    def rows(self, index: slice | np.ndarray) -> SmallDense:
        return SmallDense(self.values[index])

    def columns(self, index: np.ndarray) -> SmallDense:
        return SmallDense(self.values[:, index])

    @_as_kernels_do
    def times(self, coef: np.ndarray, squared: bool = False) -> np.ndarray:
        # BLAS can give equal rows different bits, which would break the ties among their scores.
        return np.einsum("kj,ji->ki", coef, (self.values**2 if squared else self.values).T, order="C")

    @_as_kernels_do
    def transposed_times(self, values: np.ndarray, squared: bool = False) -> np.ndarray:
        return values @ (self.values**2 if squared else self.values)

    def gram_by_kernel(self, weight: np.ndarray, head: np.ndarray | None) -> None:
        """It has no kernels."""

    def sweep(self, likelihood: Likelihood, theta: np.ndarray, outcome: Outcome) -> Sweep:
        return sweep_in_steps(self, likelihood, theta, outcome)

    @_as_kernels_do
    def _scaled_rows(self, start: int, scale: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        rows = self.values[start : start + len(scale)]
        return np.multiply(rows, scale[:, None], out=np.ndarray(rows.shape, buffer=buffer, order="F"))
