"""The ordinal likelihood's maximum. As for the softmax, rank and separation are looked into only if the last
Newton step cannot vouch for the fit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan

import numpy as np
from scipy import sparse
from scipy.special import expit

from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.ordinal.information import Coordinates, OrdinalInformation
from logitkit.fitting.ordinal.loss import OrdinalLoss, by_threshold, classes_of, curvatures_of
from logitkit.fitting.ordinal.wide import WideLoss
from logitkit.inference.profiles import Profile, likelihood_profile
from logitkit.inference.rank import Aliases, in_basis, without_aliases
from logitkit.inference.separation import DOUBTFUL, Separation, find_separation, most_moved
from logitkit.matrices.source import Block, Source
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Columns
from logitkit.solvers.sampling import on_sample
from logitkit.solvers.smooth.flat import Descent, approach
from logitkit.solvers.smooth.polishing import polish
from logitkit.solvers.solution import FEWEST_ROWS_PER_COLUMN, MOST_UNKNOWNS, REFIT, Stopping, sample_rows

SIGN_WORK = 2e8  # Hundreds of thresholds can diverge together, and which way each does is not worth waiting for.
WIDE = 1000  # With more columns and a ridge, no Hessian is formed.
_MIRRORED = {"+": "-", "-": "+"}  # A threshold is minus an intercept.
_SIGNS = np.array([[1.0], [-1.0]])


@dataclass(frozen=True, eq=False)
class OrdinalFitter:
    totals: np.ndarray  # Each class's weight.

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        width = columns.source.shape[1]
        if width > WIDE and columns.penalty.is_active:
            maximum, coordinates = self._wide_maximum(columns, stopping)
        elif width > MOST_UNKNOWNS:
            raise InputError(
                f"Without a penalty an ordinal model takes at most {MOST_UNKNOWNS:,} coefficients, and this one has "
                f"{width:,}. Use a penalty, such as alpha=1, or merge rare levels."
            )
        else:
            maximum, coordinates = self._maximum(columns, stopping)
        coef, thresholds = np.split(coordinates.to_parameters(maximum.theta), [width])
        return Parameters(coef[None], thresholds), maximum

    def without_aliases(self, columns: Columns) -> Columns:
        return without_aliases(columns)[0]

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        loss, _, theta = self._at(columns, parameters)
        return loss.evaluate(theta).loss

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        loss = self._posed(columns)[0]
        near = _approach(loss) if start is None else approach(loss, self._at(columns, start)[2])
        if (optimum := polish(loss, near.point.theta, REFIT)).reached:
            return optimum.loss
        limit = approach(loss, near.point.theta)  # The classes may be separated.
        return limit.point.value if limit.converged else nan

    def information(self, columns: Columns, parameters: Parameters) -> OrdinalInformation:
        loss, coordinates, theta = self._at(columns, parameters)
        return OrdinalInformation(loss.source, theta, loss.curvature(loss.with_hessian(theta)), coordinates)

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        loss, coordinates, theta = self._at(columns, parameters)
        width = columns.source.shape[1]
        profile = likelihood_profile(loss, theta, loss.null_theta(), sparse.eye_array(len(theta), format="csr"))
        return profile, np.pad(coordinates.without_axes(np.eye(width))[:width], [(0, 0), (0, len(theta) - width)])

    def _posed(self, columns: Columns) -> tuple[OrdinalLoss, Coordinates]:
        turned, axes = (columns, None) if columns.basis is None else in_basis(columns)
        return OrdinalLoss.of(turned, self.totals), Coordinates(axes, columns.source.centre)

    def _at(self, columns: Columns, parameters: Parameters) -> tuple[OrdinalLoss, Coordinates, np.ndarray]:
        loss, coordinates = self._posed(columns)
        return loss, coordinates, coordinates.from_parameters(parameters.coef[0], parameters.ancillary)

    def _wide_maximum(self, columns: Columns, stopping: Stopping) -> tuple[Maximum, Coordinates]:
        loss = WideLoss.of(columns, self.totals)
        near = approach(loss, loss.null_theta())
        theta, least, hessian, reached, gap = polish(loss, near.point.theta, stopping, known_finite=True)
        reached, aliases = reached and hessian.solved, Aliases.none(len(columns.free))
        return Maximum(
            theta, least, reached, gap if reached else near.point.value, near.iterations, aliases
        ), Coordinates(None, columns.source.centre)

    def _maximum(self, columns: Columns, stopping: Stopping) -> tuple[Maximum, Coordinates]:
        (loss, coordinates), aliases = self._posed(columns), Aliases.none(len(columns.free))
        near, penalised = _approach(loss), columns.penalty.is_active  # A ridge leaves one finite optimum.
        optimum, separation, extremes = polish(loss, near.point.theta, stopping, known_finite=penalised), None, None
        if not optimum.reached and not penalised:
            columns, aliases = without_aliases(columns)
            if len(aliases.columns) or columns.basis is not None:
                loss, coordinates = self._posed(columns)
                near = _approach(loss)
                optimum = polish(loss, near.point.theta, stopping)
        if not optimum.reached and not penalised:
            theta = optimum.theta
            if len(theta) > MOST_UNKNOWNS:
                extremes = _count_extremes(loss, theta) or None
            elif separation := _separation(OrdinalLoss.of(columns, self.totals), coordinates.without_axes(theta)):
                assert separation.flat is not None
                theta, flat = coordinates.with_axes(separation.theta), coordinates.with_axes(separation.flat.T).T
                loss = _holding(loss, flat)
                separation = replace(separation, flat=coordinates.to_parameters(flat.T).T)
            optimum = optimum if extremes else polish(loss, theta, stopping, known_finite=True)
        theta, least, hessian, reached, gap = optimum
        has_errors = reached and not penalised and not (separation and separation.complete)
        information = OrdinalInformation(loss.source, theta, hessian, coordinates) if has_errors else None
        gap, steps = least if separation else gap, near.iterations
        return Maximum(theta, least, reached, gap, steps, aliases, separation, information, extremes), coordinates


def _approach(loss: OrdinalLoss) -> Descent:
    rows, sample = sample_rows(loss.columns), None
    if rows >= FEWEST_ROWS_PER_COLUMN * len(loss.moving):
        sample = loss.on(on_sample(loss.columns, loss.source.sample(rows)))
    return approach(loss, loss.null_theta(), sample)


def _separation(loss: OrdinalLoss, theta: np.ndarray) -> Separation | None:
    comparisons = Neighbours(loss.moving, len(loss.totals) - 1)

    def refit(rows: Source) -> np.ndarray:
        return _approach(loss.on(replace(loss.columns, source=rows)) or loss).point.theta[loss.moving]

    found = find_separation(loss.source, comparisons, theta[loss.moving], refit, SIGN_WORK)
    if found is None or found.flat is None:
        return None
    signs, far, flat = map(comparisons.to_theta, (found.signs, found.theta, found.flat))
    signs[-comparisons.n_thresholds :] = [_MIRRORED.get(sign, sign) for sign in signs[-comparisons.n_thresholds :]]
    return replace(found, signs=signs, theta=far, flat=flat)


def _holding(loss: OrdinalLoss, flat: np.ndarray) -> OrdinalLoss:
    """With one entry of theta held still for each separating direction."""
    rows, moving = loss.with_hessian(loss.null_theta()).extra, loss.moving.copy()
    curvatures = np.append(rows.columns.diagonal(), rows.intercepts)
    moving[loss.moving] = ~most_moved(flat[:, loss.moving], curvatures[loss.moving])
    return replace(loss, moving=moving)


def _count_extremes(loss: OrdinalLoss, theta: np.ndarray) -> int:
    """The rows that all but rule out a neighbouring class."""
    comparisons, fitted = Neighbours(loss.moving, len(loss.totals) - 1), theta[loss.moving]

    def on_block(block: Block) -> int:
        extreme = comparisons.present(block) & (comparisons.fitted(block, fitted) > -np.log(DOUBTFUL))
        return int(np.count_nonzero(extreme.any(axis=0)))

    return loss.source.sum(on_block)


# The ordinal test of separation: each row against the threshold below its class, and against the one above.


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A direction holds the entries of theta that move, which include all the intercepts."""

    moving: np.ndarray
    n_thresholds: int

    n_slots = 2

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        column = np.pad(1 + self._free, (0, self.n_thresholds))
        return np.zeros(len(column), np.intp), column

    def present(self, block: Block) -> np.ndarray:
        return np.array([block.outcome.y > 0, block.outcome.y < self.n_thresholds]) & (block.outcome.weights() > 0)

    def margins(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return _SIGNS * self._logits(block, directions, squared=False)

    def fitted(self, block: Block, parameters: np.ndarray) -> np.ndarray:
        margins = self.margins(block, parameters[None])[0]
        return margins + _SIGNS * block.outcome.offset if block.outcome.offset.size else margins

    def magnitudes(self, block: Block, directions: np.ndarray) -> np.ndarray:
        return np.sqrt(self._logits(block, directions**2, squared=True))

    def transposed(self, block: Block, values: np.ndarray) -> np.ndarray:
        signed, classes = _SIGNS * values, classes_of(block)
        of_intercepts = [by_threshold(classes, each, self.n_thresholds) for each in signed]
        return np.hstack([block.X.transposed_times(signed.sum(axis=1))[:, self._free], of_intercepts])

    def gram(self, block: Block, weight: np.ndarray) -> np.ndarray:
        columns, across, intercepts = curvatures_of(block.X, classes_of(block), weight, self.n_thresholds)
        return np.block([[columns, across.T], [across, np.diag(intercepts)]])[np.ix_(self.moving, self.moving)]

    def chances(self, margins: np.ndarray, present: np.ndarray) -> np.ndarray:
        return expit(-margins)

    def to_theta(self, directions: np.ndarray) -> np.ndarray:
        thetas = np.zeros((*directions.shape[:-1], len(self.moving)), directions.dtype)
        thetas[..., self.moving] = directions
        return thetas

    @cached_property
    def _free(self) -> np.ndarray:
        return np.flatnonzero(self.moving[: -self.n_thresholds])

    def _logits(self, block: Block, directions: np.ndarray, squared: bool) -> np.ndarray:
        coef, intercepts = np.split(self.to_theta(directions), [-self.n_thresholds], axis=1)
        own = np.pad(intercepts, [(0, 0), (1, 1)])[:, classes_of(block) + np.array([[0], [1]])]
        return block.X.times(np.ascontiguousarray(coef), squared)[:, None] + own
