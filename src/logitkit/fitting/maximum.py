"""The way to the maximum of any model's likelihood, and what is found there.

A sound fit pays for one Hessian, which its standard errors need anyway. Only if that cannot vouch for the fit are the
columns' rank, and then the classes' overlap, looked into.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from logitkit.fitting.fitter import WorkingCorrelation
from logitkit.inference.rank import Aliases
from logitkit.inference.separation import Separation
from logitkit.inference.variance.information import Information
from logitkit.inference.variance.small_sample import SmallSample
from logitkit.solvers.smooth.flat import Optimum, Smooth, polish
from logitkit.solvers.solution import Stopping

if TYPE_CHECKING:
    from logitkit.fitting.posterior.prior import Prior


class ProfileTests(NamedTuple):
    """For a method whose tests need the rows, and so are made at once. Both are shaped as the coefficients."""

    p_value: np.ndarray
    limits: np.ndarray  # Lower and upper at 95%, along a first axis.


@dataclass(frozen=True, eq=False)
class Maximum:
    theta: np.ndarray  # In the fitter's own layout, for the source's centred columns.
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
    n_repeated: int = 0  # As `Estimate.n_repeated`.
    notes: tuple[str, ...] = ()
    small_sample: SmallSample | None = None  # If the likelihood itself calls for t, as that of few groups does.
    null_loss: float | None = None  # With no columns, if that is not the loss of an intercept alone.
    at_bound: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # Columns of theta.
    prior: Prior | None = None  # If this is a posterior's mode. It has the strengths that were chosen.
    correlation: WorkingCorrelation | None = None


class Attempt(Protocol):
    """A model's loss on some columns, and a point near its minimum."""

    @property
    def loss(self) -> Smooth: ...

    @property
    def theta(self) -> np.ndarray: ...

    def without_aliases(self, stalled: Optimum) -> Self:
        """On columns that are clear of each other. It is this very attempt if that would change nothing."""

    def without_separation(self, theta: np.ndarray) -> Self | None:
        """Far out along any directions that diverge from theta, with those held still; or at theta, if none does.

        None if the model is too large to tell, and seems separated.
        """


A = TypeVar("A", bound=Attempt)


def maximise(attempt: A, stopping: Stopping, known_finite: bool = False) -> tuple[A, Optimum]:
    """With the last attempt, which tells of any aliases and separation. A ridge makes the optimum `known_finite`."""
    optimum = polish(attempt.loss, attempt.theta, stopping, known_finite)
    if optimum.reached or known_finite:
        return attempt, optimum
    if (clear := attempt.without_aliases(optimum)) is not attempt:
        attempt, optimum = clear, polish(clear.loss, clear.theta, stopping)
    if optimum.reached or (finite := attempt.without_separation(optimum.theta)) is None:
        return attempt, optimum
    return finite, polish(finite.loss, finite.theta, stopping, known_finite=True)
