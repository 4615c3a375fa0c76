"""Absorbed effects without bias, for short groups: the slopes maximise the conditional likelihood (Chamberlain 1980).

The first factor is conditioned away, and the later ones join the columns as indicators. Each of the first factor's
effects is then the one that gives its level the observed number of events.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.fitting.effects.absorbed.fitter import CorrectedFitter
from logitkit.fitting.effects.absorbed.sandwiches import RowScores
from logitkit.fitting.effects.conditional.fitter import ConditionalLoss
from logitkit.fitting.effects.within.factors import Factors, LevelSpan, sorting_order
from logitkit.fitting.effects.within.identifying import independent, indicators, overlaps
from logitkit.fitting.effects.within.maximum import Fit
from logitkit.fitting.effects.within.transformation import Within
from logitkit.inference.variance.information import LinearInformation
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.compiling import kernel
from logitkit.runtime.elementary import exp_negative
from logitkit.runtime.errors import Caution
from logitkit.solvers.smooth.flat import Smooth

LAST_STEP = 1e-6  # Newton's next step for an effect would be its square.
MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class ConditionedLoss(ConditionalLoss):
    """Its theta has the coefficients, and then the effects of some `levels` of the later factors."""

    levels: np.ndarray
    table: Within  # The same columns, before trials and counts were written out,
    origins: np.ndarray  # and the row there that each observation came from.

    @property
    def n_observations(self) -> float:
        return len(self.origins)


@dataclass(frozen=True, eq=False)
class ConditionedFitter(CorrectedFitter):
    """A sampling weight belongs to a whole group."""

    def minimised(self, within: Within) -> ConditionedLoss:
        sets, levels = sets_of_first_factor(within)
        observations, origins = _row_for_each_observation(sets, self.sampling)
        return ConditionedLoss(observations, ConditionalLoss.of(observations).batches, levels, sets, origins)

    def without_later_bias(self, fit: Fit) -> Fit:
        """The later factors' effects bring a bias of their own. Here they are too few for it to show."""
        found, own = fit.optimum, slice(fit.within.width)
        share = len(found.hessian.loss.levels) / found.hessian.loss.n_observations
        self.require_small(share, fit.within, found.theta[own], found.hessian.covariance[own, own])
        return fit

    def concluded(self, fit: Fit) -> Fit:
        if fit.optimum.reached and fit.within.width:
            fit = self.without_later_bias(fit)
        within, found = fit.within, fit.optimum
        loss: ConditionedLoss = found.hessian.loss
        coef, effects = found.theta[: within.width], np.zeros(within.factors.n_levels)
        effects[loss.levels] = found.theta[within.width :]
        effects[: within.factors.n_first], value = _first_effects(within, np.append(coef, effects))
        optimum = found._replace(theta=np.append(coef, effects), loss=value)
        return fit._replace(optimum=optimum, notes=(*self._notes(within), *fit.notes))

    def profiled(self, within: Within, theta: np.ndarray) -> tuple[Smooth, np.ndarray]:
        loss, later = self.minimised(within), theta.copy()
        later[: within.width + within.factors.n_first] = 0
        # The effects were shifted to have means of 0. These give the same logits within each group.
        joined = loss.table.X[:, within.width :]
        own = np.linalg.solve(joined.T @ joined, within.logits(later) @ joined)
        return loss, np.append(theta[: within.width], own)

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        """No effect of the first factor was spent on the slopes."""
        hessian = fit.optimum.hessian
        scores = RowScores(hessian, hessian.loss.table, hessian.loss.origins, self.sampling, self.variance)
        return fit.information(len(hessian.theta), partial(scores.influences, fit.within.width), scores.cluster_sums)

    def _notes(self, within: Within) -> Iterator[str]:
        name, outcome, factors = within.groups[0].name, within.outcome, within.factors
        if within.width:
            yield (
                f'The coefficients maximise the likelihood given the number of events in each group of "{name}", '
                "so its effects bring no incidental-parameter bias."
            )
        if outcome.weight.size and not self.sampling:
            repeats = within.given_weights
            if np.ptp(repeats) > 0 and (repeats == repeats[factors.starts[factors.first]]).all():
                yield Caution(
                    f'Each weight repeats its row inside its group of "{name}", though it is the same throughout that '
                    'group. If it counts whole groups, use family="conditional", where it does.'
                )


def sets_of_first_factor(within: Within) -> tuple[Within, np.ndarray]:
    """With that factor alone, and the indicators of some of the later factors' levels as more columns."""
    factors = Factors(within.groups[:1], within.order) if within.groups[1:] else within.factors
    levels, joined = _indicators(within, factors)
    X = np.hstack([within.X, joined]) if len(levels) else within.X
    axes, thresholds = np.pad(within.axes, [(0, 0), (0, len(levels))]), within.thresholds.widened(len(levels))
    return replace(within, groups=within.groups[:1], factors=factors, X=X, axes=axes, thresholds=thresholds), levels


def _indicators(within: Within, first: Factors) -> tuple[np.ndarray, np.ndarray]:
    """The later factors' levels, and their indicators less their means within the first factor's levels.

    It leaves out those that the others and the first factor's add up to.
    """
    factors, levels = within.factors, [np.empty(0, np.intp)]
    sizes = factors.sizes
    for overlap in overlaps(factors.codes, factors.ends, sizes > 0):
        levels.append(np.delete(overlap.levels, np.unique(overlap.sets[overlap.levels], return_index=True)[1]))
    kept = np.concatenate(levels)
    X = indicators(factors.codes, kept, factors.n_levels)
    means = first.sums(X) / sizes[: first.n_first, None].clip(1)
    first.sum(lambda span: first.residuals(span, X[span.rows], means, ABSENT, X[span.rows]))
    if len(within.groups) > 2 and len(kept):  # Three factors can repeat each other in ways that no two of them show.
        own = independent(X, sizes[kept])
        kept, X = kept[own], X.take(own, axis=1)
    return kept, X


def _row_for_each_observation(sets: Within, sampling: bool) -> tuple[Within, np.ndarray]:
    """Trials and counts are written out, with each set's events first. It also gives the row that each came from."""
    y, weight, offset, trials, _ = sets.outcome
    counts = trials if sampling else weight
    if not counts.size:
        return sets, np.arange(len(y))
    events = np.rint(counts * y)
    copies = np.concatenate([events, np.rint(counts) - events]).astype(np.intp)
    is_other, rows = np.divmod(np.repeat(np.arange(len(copies)), copies), len(y))
    order = sorting_order(2 * sets.factors.first[rows] + is_other, 2 * sets.factors.n_first)
    rows = rows[order]
    of_set = (weight / counts)[rows] if sampling else ABSENT
    outcome = Outcome(1.0 - is_other[order], of_set, offset[rows] if offset.size else ABSENT)
    factors = Factors(sets.groups, sets.order[rows])
    return replace(sets, order=sets.order[rows], factors=factors, outcome=outcome, X=sets.X[rows]), rows


def _first_effects(within: Within, theta: np.ndarray) -> tuple[np.ndarray, float]:
    """The first factor's best effects, beside a theta in which they are 0, and the loss with them."""
    outcome, factors = within.outcome, within.factors
    z = within.fitted_logits(theta)
    effects, weight = np.zeros(factors.n_first), outcome.weights()

    def on_span(span: LevelSpan) -> float:
        _match_events(span.starts, outcome.y[span.rows], weight[span.rows], z[span.rows], effects[span.levels])
        return Binary().residuals(z[None, span.rows], outcome.take(span.rows))[0]

    return effects, factors.sum(on_span) + within.thresholds.at(theta[: within.width])[0]


@kernel
def _match_events(starts: np.ndarray, y: np.ndarray, weight: np.ndarray, z: np.ndarray, effects: np.ndarray) -> None:
    """Find the effects (levels,) that give each level its weighted number of events, and add them to the logits z (n,).

    Level s has the rows starts[s] to starts[s + 1], and both outcomes if it has any. Newton's steps keep to a bracket.
    """
    for level in range(effects.size):
        first, end = starts[level], starts[level + 1]
        if first == end:
            continue
        events, others, mean, least, greatest = 0.0, 0.0, 0.0, z[first], z[first]
        for i in range(first, end):
            events, others = events + weight[i] * y[i], others + weight[i] * (1 - y[i])
            mean, least, greatest = mean + weight[i] * z[i], min(least, z[i]), max(greatest, z[i])
        odds = np.log(events / others)
        low, high, effect = odds - greatest, odds - least, odds - mean / (events + others)
        for _ in range(MOST_STEPS):
            excess, variance = 0.0, 0.0
            for i in range(first, end):
                e = exp_negative(-abs(z[i] + effect))
                rarer = e / (1 + e)  # Taken apart from y, so that a row that is fitted well keeps its digits.
                excess += weight[i] * ((1 - y[i]) - rarer if z[i] + effect > 0 else rarer - y[i])
                variance += weight[i] * rarer * (1 - rarer)
            if abs(excess) <= LAST_STEP * variance:
                effect -= excess / variance if variance > 0 else 0.0
                break
            low, high = (low, effect) if excess > 0 else (effect, high)
            is_inside = variance * (effect - high) < excess < variance * (effect - low)
            effect = effect - excess / variance if is_inside else (low + high) / 2
        effects[level] = effect
        for i in range(first, end):
            z[i] += effect
