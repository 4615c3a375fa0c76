"""A normal prior on a model's parameters, and the penalty that it puts on a fitter's own theta."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from logitkit.fitting.fitter import ThetaAxes


@dataclass(frozen=True, eq=False)
class Prior:
    """Minus its log density is Σ strengths·(coef − means)²/2 + ‖rows·flat − targets‖²/2.

    Strengths and means are by column, and hold for every logit. The intercept's come first and are 0: centring the
    columns mixes it with all the slopes, so its prior is among the rows.
    """

    strengths: np.ndarray
    means: np.ndarray
    dispersions: np.ndarray  # By column: its score's variance over its information. Only a sandwich makes it not 1.
    rows: np.ndarray  # A root of a precision matrix, over the flat parameters of the columns as given.
    targets: np.ndarray
    bends: tuple[np.ndarray, ...] = ()  # For each curve, the columns whose common strength the data chooses.
    start: np.ndarray | None = None  # Flat parameters near the posterior's mode, if any are known.
    is_proper: bool = False  # It bounds every parameter, so none can be aliased or diverge.

    @property
    def bare(self) -> np.ndarray:
        """A mask of the columns that it leaves to the data alone, with the intercept's."""
        bare = (self.strengths == 0) & (not self.is_proper)
        for columns in self.bends:
            bare[columns] = False
        return bare

    def on(self, axes: ThetaAxes, column_of: np.ndarray) -> ThetaPrior:
        """`column_of` gives each entry of theta's column, or 0 if it is no slope."""
        rows = self.rows @ axes.to_flat(np.eye(len(column_of))) if len(self.rows) else np.empty((0, len(column_of)))
        bends = tuple(np.flatnonzero(np.isin(column_of, columns)) for columns in self.bends)
        strengths, means, dispersions = (each[column_of] for each in (self.strengths, self.means, self.dispersions))
        return ThetaPrior(strengths, means, dispersions, rows, self.targets, bends, column_of)

    def as_chosen(self, chosen: ThetaPrior) -> Prior:
        """With the strengths that a fit has chosen for the bends."""
        strengths = self.strengths.copy()
        strengths[chosen.column_of] = chosen.strengths
        return replace(self, strengths=strengths)


@dataclass(frozen=True, eq=False)
class ThetaPrior:
    """The same over the entries of a theta."""

    strengths: np.ndarray
    means: np.ndarray
    dispersions: np.ndarray
    rows: np.ndarray
    targets: np.ndarray
    bends: tuple[np.ndarray, ...]
    column_of: np.ndarray = field(repr=False)

    def at(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalty and its gradient."""
        away, misses = theta - self.means, self.rows @ theta - self.targets
        pull = self.strengths * away
        return float(pull @ away + misses @ misses) / 2, pull + misses @ self.rows

    def added_to(self, hessian: np.ndarray) -> np.ndarray:
        """A new matrix."""
        total = hessian + self._of_rows
        total[np.diag_indices(len(total))] += self.strengths
        return total

    @cached_property
    def _of_rows(self) -> np.ndarray | float:
        return self.rows.T @ self.rows if len(self.rows) else 0.0
