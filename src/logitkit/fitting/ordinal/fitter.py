"""The maximum of the ordinal likelihood, its test of separation, and its loss for wide ridge fits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import nan

import numpy as np
from scipy import sparse

from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum, maximise
from logitkit.fitting.ordinal.hessian import Curvatures, OrdinalHessian
from logitkit.fitting.ordinal.information import Coordinates, OrdinalInformation
from logitkit.fitting.ordinal.loss import Neighbours, OrdinalLoss, by_threshold, row_terms, row_variances
from logitkit.inference.profiles import Profile, likelihood_profile
from logitkit.inference.rank import Aliases, in_basis, without_aliases
from logitkit.inference.separation import DOUBTFUL, Separation, find_separation, most_moved, negated
from logitkit.matrices.source import Block, Source
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Columns
from logitkit.solvers.curvature.products import HostVectors, conjugate_gradients
from logitkit.solvers.objective import NotFiniteError, Point
from logitkit.solvers.sampling import on_sample
from logitkit.solvers.smooth.flat import Descent, Optimum, approach, polish
from logitkit.solvers.solution import FEWEST_ROWS_PER_COLUMN, MOST_UNKNOWNS, REFIT, Stopping, sample_rows

# Hundreds of thresholds can diverge together, and which way each does is not worth waiting for.
THRESHOLD_SIGN_WORK = 2e8
WIDE = 1000  # With more columns and a ridge, no Hessian is formed.

# The share of the gradient that a step leaves: on the way, and for a last step, which must stand for Newton's own.
LEFT_ON_THE_WAY, LEFT_AT_THE_END = 1e-2, 1e-6
MOST_ORDINAL_PRODUCTS = 5000


@dataclass(frozen=True, eq=False)
class OrdinalFitter:
    totals: np.ndarray  # Each class's weight.

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        width, penalised = columns.source.shape[1], columns.penalty.is_active
        if width > MOST_UNKNOWNS and not penalised:
            raise InputError(
                f"Without a penalty an ordinal model takes at most {MOST_UNKNOWNS:,} coefficients, and this one has "
                f"{width:,}. Use a penalty, such as alpha=1, or merge rare levels."
            )
        first = _Attempt.on(columns, self.totals, Aliases.none(len(columns.free)))
        last, (theta, least, hessian, reached, gap) = maximise(first, stopping, known_finite=penalised)
        if isinstance(last.loss, WideLoss) and not hessian.solved:
            reached, gap = False, last.loss.evaluate(theta).value
        unchecked = not (reached or penalised) and len(theta) > MOST_UNKNOWNS
        separation, extremes = last.separation, (_count_extremes(last.loss, theta) or None) if unchecked else None
        has_errors = reached and not penalised and not (separation and separation.complete)
        information = OrdinalInformation(last.loss.source, theta, hessian, last.coordinates) if has_errors else None
        gap = least if separation else gap
        maximum = Maximum(theta, least, reached, gap, last.iterations, last.aliases, separation, information, extremes)
        coef, thresholds = np.split(last.coordinates.to_parameters(theta), [width])
        return Parameters(coef[None], thresholds), maximum

    def without_aliases(self, columns: Columns) -> Columns:
        return without_aliases(columns)[0]

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        loss, _, theta = self._at(columns, parameters)
        return loss.evaluate(theta).loss

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        """Unlike `maximise`, it need not know which directions diverge, and only follows them."""
        loss = _posed(columns, self.totals)[0]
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

    def _at(self, columns: Columns, parameters: Parameters) -> tuple[OrdinalLoss, Coordinates, np.ndarray]:
        loss, coordinates = _posed(columns, self.totals)
        return loss, coordinates, coordinates.from_parameters(parameters.coef[0], parameters.ancillary)


@dataclass(frozen=True, eq=False)
class _Attempt:
    columns: Columns
    loss: OrdinalLoss
    coordinates: Coordinates
    theta: np.ndarray
    iterations: int
    aliases: Aliases
    separation: Separation | None = None

    @classmethod
    def on(cls, columns: Columns, totals: np.ndarray, aliases: Aliases) -> _Attempt:
        loss, coordinates = _posed(columns, totals)
        if columns.source.shape[1] > WIDE and columns.penalty.is_active:
            near = approach(loss := WideLoss.of(columns, totals), loss.null_theta())
        else:
            near = _approach(loss)
        return cls(columns, loss, coordinates, near.point.theta, near.iterations, aliases)

    def without_aliases(self, stalled: Optimum) -> _Attempt:
        columns, aliases = without_aliases(self.columns)
        changed = len(aliases.columns) or columns.basis is not None
        return _Attempt.on(columns, self.loss.totals, aliases) if changed else self

    def without_separation(self, theta: np.ndarray) -> _Attempt | None:
        if len(theta) > MOST_UNKNOWNS:
            return None if _count_extremes(self.loss, theta) else replace(self, theta=theta)
        coordinates = self.coordinates
        if (
            found := _separation(OrdinalLoss.of(self.columns, self.loss.totals), coordinates.without_axes(theta))
        ) is None:
            return replace(self, theta=theta)
        assert found.flat is not None
        theta, flat = coordinates.with_axes(found.theta), coordinates.with_axes(found.flat.T).T
        found = replace(found, flat=coordinates.to_parameters(flat.T).T)
        return replace(self, loss=_holding(self.loss, flat), theta=theta, separation=found)


def _posed(columns: Columns, totals: np.ndarray) -> tuple[OrdinalLoss, Coordinates]:
    turned, axes = (columns, None) if columns.basis is None else in_basis(columns)
    return OrdinalLoss.of(turned, totals), Coordinates(axes, columns.source.centre)


def _approach(loss: OrdinalLoss) -> Descent:
    rows, sample = sample_rows(loss.columns), None
    if rows >= FEWEST_ROWS_PER_COLUMN * len(loss.moving):
        sample = loss.on(on_sample(loss.columns, loss.source.sample(rows)))
    return approach(loss, loss.null_theta(), sample)


def _separation(loss: OrdinalLoss, theta: np.ndarray) -> Separation | None:
    comparisons = Neighbours(loss.moving, len(loss.totals) - 1)

    def refit(rows: Source) -> np.ndarray:
        return _approach(loss.on(replace(loss.columns, source=rows)) or loss).point.theta[loss.moving]

    found = find_separation(loss.source, comparisons, theta[loss.moving], refit, THRESHOLD_SIGN_WORK)
    if found is None or found.flat is None:
        return None
    signs, far, flat = map(comparisons.to_theta, (found.signs, found.theta, found.flat))
    signs[-comparisons.n_thresholds :] = negated(signs[-comparisons.n_thresholds :])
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


# The ordinal loss under a ridge, for more columns than a Hessian is worth. Conjugate gradients find each step.


class WideLoss(OrdinalLoss):
    def with_hessian(self, theta: np.ndarray) -> Point:
        return self.evaluate(theta)

    def curvature(self, point: Point) -> _Products:  # type: ignore[override]
        return _Products(self, point.theta, LEFT_AT_THE_END)

    def inverse(self, point: Point) -> _Products:  # type: ignore[override]
        return _Products(self, point.theta, LEFT_ON_THE_WAY)


class _Products(HostVectors):
    """The Hessian, known by its products. The preconditioner is the columns' diagonal and the intercepts' block."""

    ill_conditioned = False  # A ridge vouches for it.
    solved = False  # Whether the last solve left no more than its `share`.

    def __init__(self, loss: OrdinalLoss, theta: np.ndarray, share: float) -> None:
        self._loss, self._theta, self._share, self._width = loss, theta, share, loss.source.shape[1]
        self._ridge, self._gap_curvatures = loss.columns.penalty.l2[1:], loss.gaps.curvatures(theta)
        of_columns, of_intercepts = loss.source.sum(partial(_diagonal, theta))
        self._diagonal = of_columns + self._ridge
        if np.isinf(self._diagonal).any():
            raise NotFiniteError
        alone = Curvatures(np.empty((0, 0)), np.empty((len(of_intercepts), 0)), of_intercepts)
        self._chain = OrdinalHessian(alone, self._gap_curvatures, np.empty(0), np.ones(len(of_intercepts), bool))

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        """For one right-hand side, as a vector or a column."""
        residual = right.flatten()
        solution, _, self.solved = conjugate_gradients(
            self, residual, self.precondition(residual), self._share**2, MOST_ORDINAL_PRODUCTS
        )
        return solution.reshape(right.shape)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -(self @ gradient)

    def times(self, vector: np.ndarray) -> np.ndarray:
        product, width = self._loss.source.sum(partial(_product, self._theta, vector)), self._width
        product[:width] += self._ridge * vector[:width]
        product[width:] -= np.diff(self._gap_curvatures * np.diff(vector[width:]), prepend=0, append=0)
        return product

    def precondition(self, vector: np.ndarray) -> np.ndarray:
        return np.append(vector[: self._width] / self._diagonal, self._chain @ vector[self._width :])


def _diagonal(theta: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    terms = row_terms(block, theta)
    variances, count = row_variances(block, terms), len(theta) - block.X.shape[1]
    of_columns = block.X.transposed_times(variances[:1] + variances[1:], squared=True)[0]
    return of_columns, by_threshold(terms.classes, variances, count)


def _product(theta: np.ndarray, move: np.ndarray, block: Block) -> np.ndarray:
    terms, width = row_terms(block, theta), block.X.shape[1]
    of_intercepts = np.pad(move[width:], 1)[terms.classes + np.array([[0], [1]])]
    pulls = row_variances(block, terms) * (block.X.times(move[None, :width]) + of_intercepts)
    return np.append(
        block.X.transposed_times(pulls[:1] + pulls[1:]), by_threshold(terms.classes, pulls, len(theta) - width)
    )
