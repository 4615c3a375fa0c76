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
from logitkit.fitting.posterior.information import PosteriorInformation
from logitkit.fitting.posterior.loss import Posterior
from logitkit.fitting.posterior.prior import Prior
from logitkit.fitting.posterior.smoothness import MOST_ROUNDS, UNSETTLED, Smoothness
from logitkit.fitting.posterior.ties import tallied
from logitkit.inference.rank import TRACE, Aliases, without_aliases
from logitkit.inference.separation import Separation, most_moved
from logitkit.inference.variance.information import Information
from logitkit.runtime.errors import Caution, InputError
from logitkit.solvers.columns import Columns, widened
from logitkit.solvers.line_search import ROUNDING, search_smooth
from logitkit.solvers.objective import require_finite
from logitkit.solvers.sampling import on_sample
from logitkit.solvers.smooth.flat import Optimum, approach, descend, loss_surface, polish
from logitkit.solvers.solution import Stopping, sample_rows

SETTLED_PROMISE = 1e-8  # Of a step under the new strengths. It is then a ten-thousandth of a standard error long.
SMALL_LOSS = 0.1  # For each row. A fit that loses more has rows on the wrong side, and is spared a pass.
STEEPER = 1e3  # Times the fit. A row on the wrong side then loses far more than all the others gain.
CLOSED_GAP = 1e-8  # Between thresholds. The search has then run into their order.
STEPS_TO_CLOSE = 5  # A step that would cross two thresholds ends where they meet, so a few show it.

PARTED = Caution(
    "A curve separates the classes completely, so the data sets no limit to how steep it is. The predicted classes "
    "hold, but the probabilities are too extreme. Check that no term gives the outcome away, or use ns() with a prior."
)


class _Near(NamedTuple):
    """Where a search has ended. Nothing is proved yet."""

    posterior: Posterior  # With the strengths that were chosen.
    theta: np.ndarray
    iterations: int
    settled: bool


@dataclass(frozen=True, eq=False)
class PosteriorFitter:
    plain: Fitter
    prior: Prior

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        prior, aliases, separation = self.prior, Aliases.none(len(columns.free)), None
        near = self._search(self._posed(columns), columns, prior.start, stopping)
        optimum = _polished(near, stopping, known_finite=prior.is_proper)
        if not (optimum.reached or prior.is_proper):
            columns, aliases = self._clear(columns)
            posterior, separation = self._posed(columns), self._separation(columns)
            _require_intercept_clear(prior, columns, aliases, separation)
            if separation is not None and separation.complete:
                theta = posterior.axes.from_flat(separation.theta)
                loss = posterior.evaluate(theta).loss
                return posterior.axes.parameters(theta), Maximum(
                    theta, loss, True, loss, 0, aliases, separation, prior=prior
                )
            if separation is not None:
                near = self._search(_holding(posterior, separation), columns, separation.theta, stopping)
            elif len(aliases.columns) or columns.basis is not None:  # Or else the first search was sound after all.
                near = self._search(posterior, columns, None, stopping)
            optimum = _polished(near, stopping, known_finite=True)

        posterior, (theta, loss, hessian, reached, gap) = near.posterior, optimum
        information, notes = None, () if near.settled or not prior.bends else (UNSETTLED,)
        if reached and self._curve_separates(posterior, theta, loss):
            notes = (PARTED,)
        elif reached:
            information = PosteriorInformation.at(posterior, theta, hessian)
        gap, chosen = loss if separation else gap, prior.as_chosen(posterior.prior)
        maximum = Maximum(theta, loss, reached, gap, near.iterations, aliases, separation, information)
        return posterior.axes.parameters(theta), replace(maximum, notes=notes, prior=chosen)

    def without_aliases(self, columns: Columns) -> Columns:
        return self._clear(columns)[0]

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        return self.plain.loss(columns, parameters)

    def information(self, columns: Columns, parameters: Parameters) -> Information:
        """It fits again, since the parameters do not say which strengths were chosen."""
        found = self.maximise(columns, Stopping(), None)[1].information
        assert found is not None  # The fit had one.
        return found

    def _needs_likelihood(self, *_: object) -> NoReturn:
        raise NotImplementedError  # The result refuses such a question first.

    least_loss = profile = _needs_likelihood

    def _posed(self, columns: Columns) -> Posterior:
        return Posterior.of(self.plain, columns, self.prior)

    def _search(self, posterior: Posterior, columns: Columns, start: np.ndarray | None, stopping: Stopping) -> _Near:
        """From these flat parameters, or else from the null model."""
        theta = posterior.null_theta() if start is None else posterior.axes.from_flat(start)
        if posterior.lacking.any():  # A search that has run into a closed gap would go on for thousands of passes.
            surface, nothing = loss_surface(posterior), np.empty((len(theta), 0))
            first = descend(surface, surface(theta), nothing, most_steps=STEPS_TO_CLOSE)
            _require_open_gaps(posterior, first.point.theta)
        if not self.prior.bends:
            descent = approach(posterior, theta, self._sample(columns) if start is None else None)
            near = _Near(posterior, descent.point.theta, descent.iterations, descent.converged)
        elif (distinct := tallied(columns.source)) is None:
            near = _with_smoothness(posterior, theta)
        else:
            fewer = replace(self._posed(replace(columns, source=distinct)), moving=posterior.moving)
            near = _with_smoothness(fewer, theta)
            theta = _polished(near, stopping, known_finite=False).theta  # All the rows then need only one pass.
            near = near._replace(posterior=replace(posterior, prior=near.posterior.prior), theta=theta)
        _require_open_gaps(near.posterior, near.theta)
        return near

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

    def _separation(self, columns: Columns) -> Separation | None:
        """By the bare columns. Its theta, far out along it, is laid out as the flat parameters."""
        kept = np.append(True, (columns.free & self.prior.bare)[1:])
        if not kept[1:].any():
            return None
        source, penalty = columns.source.columns(np.flatnonzero(kept[1:])), columns.penalty.restricted(kept)
        parameters, maximum = self.plain.maximise(Columns(source, penalty, columns.free[kept]), Stopping(), None)
        if (found := maximum.separation) is None:
            return None
        first = int(kept.sum() > parameters.coef.shape[1])  # The intercept's column may have no coefficient.
        places = np.append(np.tile(kept[first:], len(parameters.coef)), np.ones(len(parameters.ancillary), bool))
        flat = None if found.flat is None else widened(found.flat, places)
        return replace(found, signs=widened(found.signs, places), theta=widened(parameters.flat, places), flat=flat)

    def _curve_separates(self, posterior: Posterior, theta: np.ndarray, loss: float) -> bool:
        """Whether every row is fitted into its own class, so that a far steeper curve would lose less."""
        if not self.prior.bends or self.prior.is_proper:
            return False
        if not posterior.source.weighted and loss > SMALL_LOSS * posterior.source.shape[0]:
            return False
        return bool(posterior.evaluate(STEEPER * theta).loss < loss / 2)


def _polished(near: _Near, stopping: Stopping, known_finite: bool) -> Optimum:
    posterior = near.posterior.with_finite_optimum() if known_finite else near.posterior
    return polish(posterior, near.theta, stopping, known_finite)


def _with_smoothness(posterior: Posterior, theta: np.ndarray) -> _Near:
    """Each round chooses the strengths for the quadratic at its point, and takes one Newton step under them."""
    point = require_finite(posterior.with_hessian(theta))
    smoothness = Smoothness(posterior.prior, posterior.prior.added_to(posterior.hessian_of(point.extra)).diagonal())
    for rounds in range(MOST_ROUNDS):
        posterior = replace(posterior, prior=smoothness.prior)
        hessian = posterior.curvature(point := posterior.revisit(point.extra))
        smoothness.improve(point.theta, point.gradient, hessian @ np.eye(len(theta)))

        posterior = replace(posterior, prior=smoothness.prior)
        point = posterior.revisit(point.extra)
        step = posterior.curvature(point).step(point.gradient)
        if (promise := -float(point.gradient @ step)) <= SETTLED_PROMISE * posterior.prior.dispersions.min():
            return _Near(posterior, point.theta + step, rounds, True)
        if not (lower := search_smooth(posterior.with_hessian, point, step, -promise, ROUNDING * point.value)):
            return _Near(posterior, point.theta, rounds, True)  # Rounding hides any more progress.
        point = lower
    return _Near(posterior, point.theta, MOST_ROUNDS, False)


def _holding(posterior: Posterior, separation: Separation) -> Posterior:
    """With one entry of theta held still for each separating direction."""
    if separation.flat is None:
        return posterior
    axes, moving = posterior.axes, posterior.moving.copy()
    curvatures = posterior.hessian_of(posterior.with_hessian(posterior.null_theta()).extra).diagonal()
    moving[axes.moving] = ~most_moved(axes.from_flat(separation.flat.T)[axes.moving].T, curvatures[axes.moving])
    return replace(posterior, moving=moving)


def _require_intercept_clear(prior: Prior, columns: Columns, aliases: Aliases, separation: Separation | None) -> None:
    """The bare columns were examined with a free intercept. Under a prior on it, that holds if it takes no part."""
    if not len(prior.rows):
        return
    sizes = np.abs(aliases.null) @ np.abs(np.append(1, columns.source.centre))
    aliased = (np.abs(columns.to_original(aliases.null)[:, 0]) > TRACE * sizes).any()
    if aliased or (separation is not None and (separation.signs != "")[prior.rows.any(axis=0)].any()):
        raise InputError(
            "Some terms without a prior repeat the intercept, or separate the classes together with it. Give those "
            'terms a prior too, or leave "Intercept" out of prior.'
        )


def _require_open_gaps(posterior: Posterior, theta: np.ndarray) -> None:
    """Only the rows of a class keep its thresholds apart."""
    if (np.diff(posterior.axes.parameters(theta).ancillary)[posterior.lacking] < CLOSED_GAP).any():
        raise InputError(
            "These rows lack a class that the model given as prior has, and would close the gap between its "
            "thresholds. Update with rows that have every class, or merge rare classes and fit again."
        )
