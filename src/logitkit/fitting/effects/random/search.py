"""The search for the maximum of the marginal likelihood, and the check of it.

L-BFGS descends in a `Chart`: coordinates of unit curvature. The Hessian is then taken from its formula, if the
likelihood has one, or by differences of the exact gradient. It gives the standard errors, and it is the check: the
point is a minimum if no direction curves down, which covers every way off a boundary, and if Newton's step promises
nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.random.linearisation import Chart, Correlated, chart_at, coef_axes_at, on_principal_axes
from logitkit.fitting.effects.random.marginal import NOISE, Marginal, MarginalLikelihood
from logitkit.runtime.threads import in_order
from logitkit.solvers.objective import NotFiniteError
from logitkit.solvers.smooth.flat import LocalModel, descend

FIRST_DEVIATION = 0.7  # Of each random column, once that has a mean square of 1.
# A "promise" is the fall in the loss that the next step predicts.
NEARBY = 2.0  # The promise at which the first descent, on Laplace's approximation, stops.
CLOSE = 1e-2  # The promise at which a descent stops while the quadrature is still being chosen.
ROUGH, ACCURATE = 0.3, 1e-2  # What more points may still change, in standard errors and in the log-likelihood.
MOST_ROUGH_POINTS = 12  # Laplace's maximum can lie far beyond the true one, where no rule would be enough.
SAME_PLACE = 0.1  # After a descent that gains less, a rule needs no second check.
LARGEST_ERROR = 0.1  # The fit is refused if even the finest rule changes more than this from the rule before it.
COSTLY, VERY_COSTLY = 20_000, 100_000  # Rows times nodes.
HEAVY = 100  # Rows of such weights round too much for forward differences.
FLAT = 1e-6  # A curvature in the chart that cannot be told from 0.
LAST_PROMISE = 1e-18  # A step that promises less would move no estimate by 2e-9 of its error.
MOST_ROUNDS, STEPS_IN_ROUND = 12, 40
# Each has far less error than the last, so the difference between two is about the error of the first. The outermost
# weights of a larger rule would underflow.
LADDER = (1, 3, 5, 8, 12, 16, 24, 32, 48, 64, 96, 144, 216, 320)
MOST_NODES = 2**15  # Of one nest. Each row is visited at each.
ROUNDING = 1e-14  # Of the loss, relative.


class Tolerances(NamedTuple):
    settled: float  # The promise at which a descent stops.
    converged: float  # The most that Newton's step may promise where the Hessian is taken.
    difference: float  # In standard errors. The errors from its length and from rounding are then alike.
    central: bool


# The standard errors have about seven right digits, or six with half the passes. With four they still have more than
# the default quadrature's own.
FULL, FORWARD = Tolerances(1e-14, 1e-12, 1e-4, True), Tolerances(1e-13, 1e-12, 1e-5, False)
THRIFTY = Tolerances(1e-8, 1e-6, 1e-5, False)


class SearchResult(NamedTuple):
    point: Marginal
    converged: bool
    iterations: int
    chart: Chart
    covariance_root: np.ndarray  # The chart's coordinates by independent directions.
    error: float  # Of a quadrature that chose its own points, as `Refined.error`.


@dataclass(eq=False)
class Search:
    likelihood: MarginalLikelihood
    moving: np.ndarray  # The coefficients that are estimated.
    blocks: Sequence[Correlated]
    points: int | None  # Along each column, or None for as many as are needed.
    iterations: int = 0
    _known: tuple[Marginal | None, np.ndarray | None] = None, None  # The last `laplace_hessian`, with its point.

    def run(self, coef: np.ndarray) -> SearchResult:
        point = self.by_laplace(coef)
        chart, error = self._chart(point), 0.0
        if self.points == 1:
            point = self._settled(chart, point, self._tolerances(point).settled)
        else:
            chart, point, error = self._by_quadrature(chart, point)
        return self._checked(chart, point, error)

    def by_laplace(self, coef: np.ndarray, root: np.ndarray | None = None, settled: float = NEARBY) -> Marginal:
        """Near the maximum of Laplace's approximation."""
        width = len(self.likelihood.Z)
        root = FIRST_DEVIATION * np.eye(width) if root is None else root
        point = _reached(self.likelihood.at(coef, root, (1,) * width))
        return self._settled(self._chart(point), point, settled)

    def _by_quadrature(self, chart: Chart, point: Marginal) -> tuple[Chart, Marginal, float]:
        """Cheap rules come near first. Each later rule is checked at its own maximum."""
        if self.points is None:
            point = refined(self.likelihood, chart, point, ROUGH, MOST_ROUGH_POINTS).point
        point = self._settled(chart, point, CLOSE)
        points = (self.points or 1,) * len(point.points)
        point = _reached(self.likelihood.at(point.coef, on_principal_axes(point.root, self.blocks), points))
        error = 0.0
        for _ in range(MOST_ROUNDS):
            chart = self._chart(point)
            if self.points is None:
                point, error = refined(self.likelihood, chart, point, ACCURATE)
            before, point = point.value, self._settled(chart, point, CLOSE)
            if before - point.value < SAME_PLACE:
                break
        # A rule's nodes turn with the root, so its maximum depends a little on the chart. The check's chart is here.
        for settled in THRIFTY.settled, self._tolerances(point).settled:
            point = self._settled(chart_at(self.likelihood, point, chart.coef_axes, self.blocks, False), point, settled)
        return chart, point, error

    def _checked(self, chart: Chart, point: Marginal, error: float) -> SearchResult:
        likelihood, tolerances = self.likelihood, self._tolerances(point)
        for again in range(MOST_ROUNDS):
            axes = self._coef_axes(point) if again else chart.coef_axes
            chart = chart_at(likelihood, point, axes, self.blocks, snap=True)
            point = point if chart.inner.all() else _reached(likelihood.near(point, chart.coef, chart.root))
            hessian, gradient = self._hessian(chart, point, tolerances), chart.gradient(point)
            root = _inverse_root(hessian, chart.inner)
            curvatures, directions = np.linalg.eigh(hessian)
            if curvatures[0] < -FLAT:
                start = self._off_saddle(
                    chart, point, directions[:, 0] * (-1 if gradient @ directions[:, 0] > 0 else 1)
                )
            elif (promise := np.sum((gradient @ root) ** 2) / 2) > tolerances.converged:
                start = np.zeros(len(gradient))
            else:
                if promise > LAST_PROMISE:
                    point = _reached(likelihood.near(point, *chart.parameters(-root @ (gradient @ root))))
                return SearchResult(point, True, self.iterations, chart, root, error)
            point = self._descend(chart, point, start, _definite_inverse(hessian), tolerances.settled)
        return SearchResult(point, False, self.iterations, chart, root, error)

    def _tolerances(self, point: Marginal) -> Tolerances:
        weights = self.likelihood.block.outcome.weights()
        nodes = sum(prod(point.points[column] for column in nest.columns) for nest in self.likelihood.nests)
        if len(weights) * nodes <= COSTLY or weights.mean() >= HEAVY:
            return FULL
        is_default_rule = self.points is None and max(point.points) > 1
        return THRIFTY if is_default_rule and len(weights) * nodes > VERY_COSTLY else FORWARD

    def _chart(self, point: Marginal) -> Chart:
        return chart_at(self.likelihood, point, self._coef_axes(point), self.blocks, False)

    def _coef_axes(self, point: Marginal) -> np.ndarray:
        return coef_axes_at(self.likelihood, point, self.moving, self._laplace_hessian(point))

    def _laplace_hessian(self, point: Marginal) -> np.ndarray | None:
        if self._known[0] is not point:
            self._known = point, self.likelihood.laplace_hessian(point)
        return self._known[1]

    def _settled(self, chart: Chart, point: Marginal, settled: float) -> Marginal:
        """Where Laplace's Hessian is known, the latest is the model that L-BFGS corrects, for any rule."""
        size, hessian = len(chart.inner), self._known[1]
        inverse = np.eye(size) if hessian is None else _definite_inverse(chart.hessian(hessian))
        return self._descend(chart, point, np.zeros(size), inverse, settled)

    def _descend(
        self, chart: Chart, point: Marginal, start: np.ndarray, inverse: np.ndarray, settled: float
    ) -> Marginal:
        latest = point

        def surface(theta: np.ndarray) -> LocalModel:
            nonlocal latest
            found = self.likelihood.near(latest, *chart.parameters(theta)) if theta.any() else point
            if found is None:
                return LocalModel.out_of_reach(theta)
            latest = found if found.value <= latest.value * (1 + NOISE) else latest
            return LocalModel(theta, found.value, chart.gradient(found), inverse, NOISE * found.value)

        if not np.isfinite((first := surface(start)).value):
            raise NotFiniteError
        self.iterations += descend(surface, first, np.empty((len(start), 0)), settled, STEPS_IN_ROUND).iterations
        return latest

    def _hessian(self, chart: Chart, point: Marginal, tolerances: Tolerances) -> np.ndarray:
        if max(point.points) == 1 and (exact := self._laplace_hessian(point)) is not None:
            return chart.hessian(exact)

        def slope(step: np.ndarray) -> np.ndarray:
            """One Newton step leaves the modes an error of the second order, as the difference itself has."""
            moved = self.likelihood.near(point, *chart.parameters(step), adjacent=True)
            return chart.gradient(_reached(moved))

        def slopes(steps: np.ndarray) -> np.ndarray:
            return np.array(list(in_order(slope, list(steps), 16 * self.likelihood.Z.size)))

        steps = tolerances.difference * np.eye(len(chart.inner))
        if tolerances.central:
            hessian = (slopes(steps) - slopes(-steps)) / (2 * tolerances.difference)
        else:
            here, *ahead = slopes(np.pad(steps, [(1, 0), (0, 0)]))  # The point's own has its modes' last error.
            hessian = (ahead - here) / tolerances.difference
        return (hessian + hessian.T) / 2

    def _off_saddle(self, chart: Chart, point: Marginal, direction: np.ndarray) -> np.ndarray:
        """The lowest of some points along a direction that curves down."""
        steps = [length * direction for length in 4.0 ** np.arange(-4, 3)]
        values = [
            found.value if (found := self.likelihood.near(point, *chart.parameters(step))) else np.inf for step in steps
        ]
        return steps[int(np.argmin(values))]


def _definite_inverse(hessian: np.ndarray) -> np.ndarray:
    """It leads downhill even where the loss is flat or curves down."""
    curvatures, directions = np.linalg.eigh(hessian)
    return directions / np.maximum(np.abs(curvatures), np.sqrt(FLAT)) @ directions.T


def _inverse_root(hessian: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Of the Hessian over the inner coordinates, without its flat directions."""
    curvatures, directions = np.linalg.eigh(hessian[np.ix_(inner, inner)])
    curved = curvatures > FLAT
    root = np.zeros((len(inner), curved.sum()))
    root[inner] = directions[:, curved] / np.sqrt(curvatures[curved])
    return root


def _reached(point: Marginal | None) -> Marginal:
    if point is None:
        raise NotFiniteError
    return point


# How many points a quadrature needs: along each column, as many as make the estimates stop moving.


class Refined(NamedTuple):
    point: Marginal
    error: float  # The most that more points along one column changed, as `_change` measures it.


def refined(
    likelihood: MarginalLikelihood, chart: Chart, point: Marginal, tolerance: float, most: int = LADDER[-1]
) -> Refined:
    """The same parameters, with more points along each column where the next rule changes more than the tolerance."""
    changes, unchecked = np.zeros(len(point.points)), list(range(len(point.points)))
    while unchecked:
        column = unchecked.pop(0)
        nest = next(nest.columns for nest in likelihood.nests if column in nest.columns)
        count, nodes = point.points[column], prod(point.points[each] for each in nest)
        higher = [each for each in LADDER if count < each <= most and nodes // count * each <= MOST_NODES]
        other = higher[0] if higher else LADDER[max(LADDER.index(count) - 1, 0)]  # The finest is held against the last.
        compared = likelihood.with_points(point, (*point.points[:column], other, *point.points[column + 1 :]))
        changes[column] = _change(chart, point, compared) if compared else np.inf
        if compared and higher and changes[column] > tolerance:
            point = compared
            unchecked.append(column)
    return Refined(point, changes.max())


def _change(chart: Chart, before: Marginal, after: Marginal) -> float:
    """In the log-likelihood or, if that is larger, in its maximum's place, in standard errors."""
    move = float(np.linalg.norm(chart.gradient(after) - chart.gradient(before)))
    change = max(move, abs(after.value - before.value) - ROUNDING * before.value)
    return change if np.isfinite(change) else np.inf
