"""What a family's search for the maximum of its likelihood finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from logitkit.inference.rank import Aliases
from logitkit.inference.separation import Separation
from logitkit.inference.variance.information import Information
from logitkit.inference.variance.small_sample import SmallSample


class ProfileTests(NamedTuple):
    """For a method whose tests need the rows, and so are made at once. Both are shaped as the coefficients."""

    p_value: np.ndarray
    limits: np.ndarray  # Lower and upper at 95%, along a first axis.


@dataclass(frozen=True, eq=False)
class Maximum:
    theta: np.ndarray  # In the family's own layout, for the source's centred columns.
    loss: float
    converged: bool
    gap: float  # A proven bound on how far the objective is above its minimum, or NaN if it is not convex.
    iterations: int
    aliases: Aliases
    separation: Separation | None = None
    information: Information | None = None
    unchecked_extremes: int | None = None  # If too wide to be checked in full: the rows that seem separated.
    tests: ProfileTests | None = None
    n_effects: int = 0  # Parameters of the groups that were estimated: absorbed effects, or variances and covariances.
    notes: tuple[str, ...] = ()  # On them.
    small_sample: SmallSample | None = None  # If the likelihood itself calls for t, as that of few groups does.
    null_loss: float | None = None  # With no columns, if that is not the loss of an intercept alone.
    at_bound: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # Columns of theta.
