"""The conditional likelihood, summed over the sets. It has no effects to estimate, so its theta is the coefficients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from logitkit.fitting.effects.conditional.recursion import choose_one, sweep, switch_chances
from logitkit.fitting.effects.within.maximum import Fit, WithinFitter
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Fitter, FitterSetup, Parameters
from logitkit.inference.rank import ILL_CONDITIONED
from logitkit.inference.variance.information import ClusterSums, LinearInformation
from logitkit.inference.variance.totals import Members, sums_of_rows
from logitkit.matrices.source import Source
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import in_order, shared_sum
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.objective import Point
from logitkit.solvers.smooth.flat import Descent, approach

BATCH_VALUES = 2**17  # Rows times columns at a time, so that the Hessian's two factors stay in the cache.
MOST_STATES = 2**25  # Rows times the fewer of events and others, in one set: 270 MB.
BATCHES_PER_SAMPLED = 8  # One batch in this many makes the pilot fit.
LEAST_CURVATURE = 1e-16  # As a share of a column's sum of squares. Less is rounding.


def fitter_for(setup: FitterSetup) -> Fitter:
    return ConditionalFitter(setup.response, setup.groups)


class ConditionalFitter(WithinFitter):
    def posed(self, within: Within) -> ConditionalLoss:
        return ConditionalLoss.of(within)

    def theta(self, within: Within, parameters: Parameters) -> np.ndarray:
        return within.from_given(parameters.coef[0], np.zeros(within.factors.n_levels))[: within.width]

    def described(self, within: Within, theta: np.ndarray) -> tuple[Parameters, int, tuple[str, ...]]:
        return Parameters((within.axes @ theta)[None]), 0, ()

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        hessian = fit.optimum.hessian
        return fit.information(fit.within.width, hessian.influences, hessian.cluster_sums)

    def null_loss(self, within: Within) -> float:
        """Without an offset, every choice of a set's events is as likely."""
        loss = self.posed(within)
        if within.outcome.offset.size:
            return loss.evaluate(loss.null_theta()).loss
        sizes, events, weight = map(
            np.concatenate, zip(*((np.diff(b.starts), b.events, b.weight) for b in loss.batches), strict=True)
        )
        log_factorials = gammaln(1.0 + np.arange(sizes.max() + 1))
        return float(weight @ (log_factorials[sizes] - log_factorials[events] - log_factorials[sizes - events]))


class SetBatch(NamedTuple):
    """Some whole sets."""

    rows: slice
    starts: np.ndarray  # Of each set among these rows, and their end.
    events: np.ndarray
    weight: np.ndarray

    @property
    def most_switches(self) -> np.ndarray:
        return np.minimum(self.events, np.diff(self.starts) - self.events)


class BatchTerms(NamedTuple):
    """A set's Hessian is the symmetric part of leftᵀ·right, over its own rows. They have none unless it is wanted."""

    loss: float
    residual: np.ndarray
    left: np.ndarray
    right: np.ndarray


def batches_of(within: Within, weight: np.ndarray | None = None) -> list[SetBatch]:
    """Of the first factor's levels that have rows. By default a set has the `weight` of its rows."""
    starts = within.factors.starts[np.append(True, np.diff(within.factors.starts) > 0)]
    events = np.add.reduceat(within.outcome.y, starts[:-1]).astype(np.intp)
    weight = within.outcome.weights()[starts[:-1]] if weight is None else weight
    step = max(BATCH_VALUES // max(within.width, 8), 1)
    cuts = np.unique([*np.searchsorted(starts, np.arange(0, starts[-1], step)), len(events)])
    return [
        SetBatch(slice(starts[a], starts[b]), starts[a : b + 1] - starts[a], events[a:b], weight[a:b])
        for a, b in pairwise(cuts)
    ]


@dataclass(frozen=True, eq=False)
class ConditionalLoss:
    within: Within
    batches: list[SetBatch]

    @classmethod
    def of(cls, within: Within) -> ConditionalLoss:
        batches = batches_of(within)
        for batch in batches:
            if (states := np.diff(batch.starts) * batch.most_switches).max() > MOST_STATES:
                name, largest = within.groups[0].name, states.argmax()
                raise InputError(
                    f'A set of "{name}" has {np.diff(batch.starts)[largest]:,} rows and {batch.events[largest]:,} '
                    f"events. The exact likelihood allows {MOST_STATES:,} for the rows times the rarer outcome's "
                    f'count. Sets so large need no conditioning: use absorb=["{name}"].'
                )
        return cls(within, batches)

    @property
    def source(self) -> Source:
        return self.within.source

    def null_theta(self) -> np.ndarray:
        return np.zeros(self.within.width)

    def approach(self) -> Descent:
        sample = None
        if len(self.batches) >= BATCHES_PER_SAMPLED and self.within.width:
            chosen = self.batches[BATCHES_PER_SAMPLED // 2 :: BATCHES_PER_SAMPLED]
            scale = sum(b.weight.sum() for b in self.batches) / sum(b.weight.sum() for b in chosen)
            sample = replace(self, batches=[batch._replace(weight=batch.weight * scale) for batch in chosen])
        return approach(self, self.null_theta(), sample)

    def evaluate(self, theta: np.ndarray) -> Point:
        return self._point(theta, with_hessian=False)

    def with_hessian(self, theta: np.ndarray) -> Point:
        return self._point(theta, with_hessian=True)

    def curvature(self, point: Point) -> ConditionalHessian:
        return ConditionalHessian(self, point.theta, Cholesky(point.extra))

    def inverse(self, point: Point) -> np.ndarray:
        """Far out along a separating direction the curvature is lost in rounding, and is taken to be that much."""
        floored = point.extra + np.diag(LEAST_CURVATURE * self.within.squares)
        return Cholesky(floored).solve(np.eye(len(floored)))

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        """A bound on the range of moves among the ways to choose each set's events."""

        def on_batch(batch: SetBatch) -> float:
            moves, starts = self.within.X[batch.rows] @ step, batch.starts[:-1]
            ranges = np.maximum.reduceat(moves, starts) - np.minimum.reduceat(moves, starts)
            return float(np.max(ranges * batch.most_switches))

        return max(in_order(on_batch, self.batches))

    def of_batch(self, batch: SetBatch, theta: np.ndarray, with_hessian: bool) -> BatchTerms:
        X, offset, states = self.within.X[batch.rows], self.within.outcome.offset, 1 + batch.most_switches
        z, residual = X @ theta + offset[batch.rows] if offset.size else X @ theta, np.empty(len(X))
        if batch.events.max() == 1:
            scaled = np.empty((len(X) * with_hessian, len(theta)))
            loss = choose_one(batch.starts, batch.weight, z, residual, X, scaled)
            return BatchTerms(loss, residual, scaled, scaled)
        switch_chances(batch.starts, batch.events, z, rows := np.empty((3, len(X))))
        before, after = np.empty(np.max((np.diff(batch.starts) + 1) * states)), np.empty(states.max())
        X = X if with_hessian else X[:0]
        vectors, (centred, partners) = np.empty((len(after), len(theta))), np.empty((2, *X.shape))
        loss = sweep(*batch[1:], rows, before, after, residual, X, vectors, centred, partners)
        return BatchTerms(loss, residual, centred, partners)

    def sums(self, theta: np.ndarray, with_hessian: bool) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, its gradient, and a matrix whose symmetric part is its Hessian."""

        def on_batch(batch: SetBatch) -> tuple[float, np.ndarray, np.ndarray]:
            with np.errstate(over="ignore", invalid="ignore"):  # The caller tests the result.
                loss, residual, left, right = self.of_batch(batch, theta, with_hessian)
                return loss, residual @ self.within.X[batch.rows], left.T @ right

        return shared_sum(on_batch, self.batches)

    def _point(self, theta: np.ndarray, with_hessian: bool) -> Point:
        (loss, gradient, hessian), ridge = self.sums(theta, with_hessian), self.within.ridge
        pull = ridge @ theta
        return Point(theta, loss + pull @ theta / 2, gradient + pull, loss, gradient, (hessian + hessian.T) / 2 + ridge)


@dataclass(frozen=True, eq=False)
class ConditionalHessian:
    loss: ConditionalLoss
    theta: np.ndarray
    factor: Cholesky

    solved = True

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.factor.solve(np.eye(len(self.theta)))

    @property
    def ill_conditioned(self) -> bool:
        """Judged beside the columns' spread, since along a separating direction all curvature vanishes."""
        return not (self.covariance.diagonal() * self.loss.within.squares <= ILL_CONDITIONED).all()

    def step(self, gradient: np.ndarray) -> np.ndarray:
        return -self.factor.solve(gradient)

    def residuals(self) -> np.ndarray:
        """For each row, its weight times its chance of being an event, given their number, less its outcome."""
        each = in_order(lambda batch: self.loss.of_batch(batch, self.theta, with_hessian=False), self.loss.batches)
        return np.concatenate([terms.residual for terms in each])

    def influences(self) -> Source:
        """The independent units are the sets."""
        loss, within = self.loss, self.loss.within

        def on_batch(batch: SetBatch) -> np.ndarray:
            residual = loss.of_batch(batch, self.theta, with_hessian=False).residual
            return np.add.reduceat(residual[:, None] * within.X[batch.rows], batch.starts[:-1]) @ self.covariance

        firsts = np.concatenate([batch.rows.start + batch.starts[:-1] for batch in loss.batches])
        outcome = Outcome(np.ones(len(firsts)), within.outcome.weight[firsts] if within.outcome.weight.size else ABSENT)
        return within.units_at(firsts, np.concatenate(list(in_order(on_batch, loss.batches))), outcome)

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        """Each set lies in one cluster."""
        loss, within = self.loss, self.loss.within
        if within.width > most_coordinates:
            return None
        each = in_order(lambda batch: loss.of_batch(batch, self.theta, with_hessian=True)[1:], loss.batches)
        residual, left, right = map(np.concatenate, zip(*each, strict=True))
        members = Members(within.clusters, within.outcome.weights())
        return sums_of_rows(left, right, residual[:, None] * within.X, members)
