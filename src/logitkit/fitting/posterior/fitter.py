"""The posterior's mode, for rows without effects.

A prior makes its own columns' coefficients finite and unique. The bare ones are looked into only if the fit fails, and
then alone: they are aliased or separated here exactly if they are so without the others.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np

from logitkit.fitting.fitter import Fitter, Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.posterior.loss import Posterior
from logitkit.fitting.posterior.prior import Prior
from logitkit.fitting.posterior.smoothness import MOST_ROUNDS, UNSETTLED, Smoothness
from logitkit.inference.rank import TRACE, Aliases, without_aliases
from logitkit.inference.separation import Separation, most_moved
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Columns
from logitkit.solvers.line_search import ROUNDING, search_smooth
from logitkit.solvers.objective import require_finite
from logitkit.solvers.sampling import on_sample
from logitkit.solvers.smooth.flat import Optimum, approach, polish
from logitkit.solvers.solution import Stopping, sample_rows

SETTLED_PROMISE = 1e-8  # Of a step under the new strengths. It is then a ten-thousandth of a standard error long.


class _Found(NamedTuple):
    posterior: Posterior  # With the strengths that were chosen.
    optimum: Optimum
    iterations: int
    settled: bool


@dataclass(frozen=True, eq=False)
class PosteriorFitter:
    plain: Fitter
    prior: Prior

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        posterior, aliases, separation = self._posed(columns), Aliases.none(len(columns.free)), None
        found = self._climb(posterior, columns, self.prior.start, stopping, known_finite=self.prior.is_proper)
        if not (found.optimum.reached or self.prior.is_proper):
            columns, aliases = self._clear(columns)
            posterior, (far, separation) = self._posed(columns), self._separation(columns)
            if len(self.prior.rows):
                _require_intercept_clear(columns, aliases, separation, self.prior)
            if far is not None and separation is not None:
                if separation.complete:
                    return self._at_infinity(posterior, far, aliases, separation)
                posterior = _holding(posterior, separation)
            found = self._climb(posterior, columns, far, stopping, known_finite=True)
        posterior, (theta, loss, hessian, reached, gap), iterations, settled = found
        maximum = Maximum(
            theta,
            loss,
            reached,
            loss if separation else gap,
            iterations,
            aliases,
            separation,
            posterior.information(hessian) if reached else None,
            notes=() if settled else (UNSETTLED,),
            prior=self.prior.as_chosen(posterior.prior),
        )
        return posterior.axes.parameters(theta), maximum

    def without_aliases(self, columns: Columns) -> Columns:
        return self._clear(columns)[0]

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        return self.plain.loss(columns, parameters)

    def _needs_likelihood(self, *_: object) -> NoReturn:
        raise NotImplementedError  # The result refuses such a question first.

    least_loss = information = profile = _needs_likelihood

    def _posed(self, columns: Columns) -> Posterior:
        return Posterior.of(self.plain, columns, self.prior)

    def _climb(
        self, posterior: Posterior, columns: Columns, start: np.ndarray | None, stopping: Stopping, known_finite: bool
    ) -> _Found:
        theta = posterior.null_theta() if start is None else posterior.axes.from_flat(start)
        if self.prior.bends:
            posterior, theta, iterations, settled = _with_smoothness(posterior, theta)
        else:
            near = approach(posterior, theta, None if known_finite and start is not None else self._sample(columns))
            theta, iterations, settled = near.point.theta, near.iterations, True
        posterior = posterior.with_finite_optimum() if known_finite else posterior
        return _Found(posterior, polish(posterior, theta, stopping, known_finite), iterations, settled)

    def _sample(self, columns: Columns) -> Posterior | None:
        """Of many rows: a sample, whose fit is a start and whose Hessian guides the steps."""
        if columns.basis is not None or not (rows := sample_rows(columns)):
            return None
        sample = on_sample(columns, columns.source.sample(rows))
        steadied = replace(self.prior, strengths=self.prior.strengths + sample.penalty.l2)
        return Posterior.of(self.plain, replace(sample, penalty=columns.penalty), steadied)

    def _clear(self, columns: Columns) -> tuple[Columns, Aliases]:
        """With the aliased bare columns fixed, and a basis for the other bare ones if they are nearly dependent."""
        if not (bare := columns.free & self.prior.bare).any():
            return columns, Aliases.none(len(bare))
        own, aliases = without_aliases(replace(columns, free=bare))
        free, basis = own.free | (columns.free & ~bare), None
        if own.basis is not None:
            basis = np.eye(len(free))
            basis[:, own.free] = own.basis
            basis = basis[:, free]
        return replace(columns, free=free, basis=basis), aliases

    def _separation(self, columns: Columns) -> tuple[np.ndarray | None, Separation | None]:
        """By the bare columns, with flat parameters that lie far out along it."""
        kept = np.append(True, (columns.free & self.prior.bare)[1:])
        if not kept[1:].any():
            return None, None
        alone = Columns(
            columns.source.columns(np.flatnonzero(kept[1:])), columns.penalty.restricted(kept), columns.free[kept]
        )
        parameters, maximum = self.plain.maximise(alone, Stopping(), None)
        first = int(kept.sum() > parameters.coef.shape[1])  # The intercept's column may have no coefficient.
        places = np.append(np.tile(kept[first:], len(parameters.coef)), np.ones(len(parameters.ancillary), bool))

        def widened(values: np.ndarray) -> np.ndarray:
            wide = np.zeros((*values.shape[:-1], len(places)), values.dtype)
            wide[..., places] = values
            return wide

        separation = maximum.separation
        if separation is not None:
            flat = None if separation.flat is None else widened(separation.flat)
            separation = replace(separation, signs=widened(separation.signs), flat=flat)
        return (None, None) if separation is None else (widened(parameters.flat), separation)

    def _at_infinity(
        self, posterior: Posterior, far: np.ndarray, aliases: Aliases, separation: Separation
    ) -> tuple[Parameters, Maximum]:
        """Where the bare columns alone put every row in its class."""
        theta = posterior.axes.from_flat(far)
        loss = posterior.evaluate(theta).loss
        return posterior.axes.parameters(theta), Maximum(
            theta, loss, True, loss, 0, aliases, separation, prior=self.prior
        )


def _with_smoothness(posterior: Posterior, theta: np.ndarray) -> tuple[Posterior, np.ndarray, int, bool]:
    """One pass a round. With the point reached, the rounds taken, and whether the strengths settled."""
    point = require_finite(posterior.with_hessian(theta))
    smoothness = Smoothness(posterior.prior, posterior.prior.added_to(posterior.hessian_of(point.extra)).diagonal())
    for rounds in range(MOST_ROUNDS):
        posterior = replace(posterior, prior=smoothness.prior)
        hessian = posterior.curvature(point := posterior.revisit(point.extra))
        smoothness.improve(hessian @ np.eye(len(theta)), point.theta + hessian.step(point.gradient))

        posterior = replace(posterior, prior=smoothness.prior)
        point = posterior.revisit(point.extra)
        step = posterior.curvature(point).step(point.gradient)
        if (promise := -float(point.gradient @ step)) <= SETTLED_PROMISE:
            return posterior, point.theta + step * (promise > 0), rounds, True
        if not (lower := search_smooth(posterior.with_hessian, point, step, -promise, ROUNDING * point.value)):
            return posterior, point.theta, rounds, True  # Rounding hides any more progress.
        point = lower
    return posterior, point.theta, MOST_ROUNDS, False


def _holding(posterior: Posterior, separation: Separation) -> Posterior:
    """With one entry of theta held still for each separating direction."""
    if separation.flat is None:
        return posterior
    axes, moving = posterior.axes, posterior.moving.copy()
    curvatures = posterior.hessian_of(posterior.with_hessian(posterior.null_theta()).extra).diagonal()
    moving[axes.moving] = ~most_moved(axes.from_flat(separation.flat.T)[axes.moving].T, curvatures[axes.moving])
    return replace(posterior, moving=moving)


def _require_intercept_clear(columns: Columns, aliases: Aliases, separation: Separation | None, prior: Prior) -> None:
    """The bare columns were examined with a free intercept. That holds under its prior only if it takes no part."""
    null = aliases.null
    aliased = np.abs(columns.to_original(null)[:, 0]) > TRACE * (
        np.abs(null) @ np.abs(np.append(1, columns.source.centre))
    )
    if aliased.any() or (separation is not None and (separation.signs != "")[prior.rows.any(axis=0)].any()):
        raise InputError(
            "Some terms without a prior repeat the intercept, or separate the classes together with it. Give those "
            'terms a prior too, or leave "Intercept" out of prior.'
        )
