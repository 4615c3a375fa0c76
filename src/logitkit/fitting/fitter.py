"""What the rest of the package asks of a model's likelihood. It loads no Numba, as a saved model uses its types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from logitkit.responses.response import Response, recentred
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    from logitkit.data.table import Label
    from logitkit.fitting.maximum import Maximum
    from logitkit.inference.profiles import Profile
    from logitkit.inference.variance.estimators import Variance
    from logitkit.inference.variance.information import Information
    from logitkit.matrices.source import Membership, Source
    from logitkit.solvers.columns import Columns
    from logitkit.solvers.solution import Stopping


class FitterSetup(NamedTuple):
    """What the fitter of some effects needs to know beside the columns."""

    response: Response
    plain: Fitter  # Of that response without effects.
    quadrature: int | None = None
    groups: Sequence[Membership] = ()
    bias_correction: bool = False
    sampling_weights: bool = False  # They do not count observations.
    source: Source | None = None  # For its outcomes and weights, which decide how a bias is corrected.
    variance: Variance | None = None  # Of the clusters or the survey, which decide what the independent units are.


class GroupEffects(NamedTuple):
    """Of one grouping factor."""

    values: np.ndarray  # Levels by terms: absorbed effects, NaN where a level was dropped; or random effects' modes.
    root: np.ndarray = np.empty((0, 0))  # The random effects' covariance is root·rootᵀ.
    spreads: np.ndarray = np.empty((0, 0))  # Of the modes, given the parameters.
    points: tuple[int, ...] = ()  # Of the quadrature, along each of the root's columns. Empty if unknown.


class WorkingCorrelation(NamedTuple):
    """Of estimating equations."""

    values: np.ndarray  # Times by times if it is unstructured, with NaN for two that no cluster has. Otherwise 1 by 1.
    times: tuple[Label, ...] = ()


class Parameters(NamedTuple):
    """For the columns as given. Laid out flat, the coefficients come first, row by row."""

    coef: np.ndarray  # Logits by terms.
    ancillary: np.ndarray = np.empty(0)  # Those that multiply no column, such as thresholds.
    theta: np.ndarray | None = None  # As `Estimate.theta`.
    effects: tuple[GroupEffects, ...] = ()  # These are not among the flat parameters.

    @property
    def flat(self) -> np.ndarray:
        return np.append(self.coef, self.ancillary)


class ThetaAxes(NamedTuple):
    """Between a fitter's own theta and the flat parameters. `to_flat` and `from_flat` also take several as columns."""

    centred: np.ndarray  # The flat parameters, for the source's centred columns, by entries of theta.
    estimated: np.ndarray  # A mask of the flat parameters that leaves out the aliased and any that repeat others.
    moving: np.ndarray  # A mask of as many entries of theta.
    centre: np.ndarray | None  # None with neither an intercept nor thresholds.
    n_thresholds: int
    n_logits: int = 1

    def to_flat(self, theta: np.ndarray) -> np.ndarray:
        return self._recentred(self.centred @ theta, -1)

    def from_flat(self, flat: np.ndarray) -> np.ndarray:
        square, theta = self.centred[np.ix_(self.estimated, self.moving)], np.zeros((len(self.moving), *flat.shape[1:]))
        theta[self.moving] = np.linalg.solve(square, self._recentred(flat, 1)[self.estimated])
        return theta

    def parameters(self, theta: np.ndarray) -> Parameters:
        coef, thresholds = np.split(self.to_flat(theta), [len(self.centred) - self.n_thresholds])
        return Parameters(coef.reshape(self.n_logits, -1), thresholds)

    def _recentred(self, flat: np.ndarray, sign: int) -> np.ndarray:
        return flat if self.centre is None else recentred(flat, sign * self.centre, self.n_thresholds, self.n_logits)


def theta_axes(columns: Columns, axes: np.ndarray, n_thresholds: int) -> ThetaAxes:
    """For one logit's theta: the intercept's entry, the columns', and then minus each threshold.

    Beside thresholds the first entry stays 0. `axes` are those of `in_basis`.
    """
    free, first = columns.free, int(n_thresholds > 0 or not columns.free[0])
    of_thresholds = -np.hstack([np.tile(axes[0], (n_thresholds, 1)), np.eye(n_thresholds)])
    centred = np.vstack([np.pad(axes[first:], [(0, 0), (0, n_thresholds)]), of_thresholds])
    estimated = np.append(free[first:], np.ones(n_thresholds, bool))
    centre = columns.source.centre if free[0] else None
    return ThetaAxes(centred, estimated, np.append(np.zeros(first, bool), estimated), centre, n_thresholds)


class NeedsClustersError(InputError):
    """A fitter has no valid errors unless this column's groups are clusters. A formula's fit then makes them so."""

    def __init__(self, column: str) -> None:
        super().__init__(f'This fit has valid errors only with clusters. Give "{column}" as cluster.')
        self.column = column


class Fitter(Protocol):
    """A model's likelihood, on any columns of one set of rows."""

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        """With the columns' penalty. The signs of any separation are laid out as the flat parameters."""

    def without_aliases(self, columns: Columns) -> Columns:
        """Those that repeat earlier ones are no longer free."""

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        """Minus the log-likelihood."""

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        """Over the free columns, none of them aliased. The infimum if it has no minimum; NaN if not reached.

        A `start` is the estimate that `maximise` gave for these very columns.
        """

    def information(self, columns: Columns, parameters: Parameters) -> Information: ...

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        """With a row for each coefficient: the combination to ask the profile about."""
