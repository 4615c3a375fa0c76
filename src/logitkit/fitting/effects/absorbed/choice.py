"""Which way to remove the incidental-parameter bias.

Only the groups, outcomes and weights decide, never the columns, so that nested models share one likelihood.
"""

from __future__ import annotations

import numpy as np

from logitkit.fitting.effects.absorbed import remaining_bias
from logitkit.fitting.effects.absorbed.adjusted import AdjustedFitter
from logitkit.fitting.effects.absorbed.analytic import AnalyticFitter
from logitkit.fitting.effects.absorbed.conditioned import ConditionedFitter
from logitkit.fitting.effects.absorbed.fitter import AbsorbedFitter
from logitkit.fitting.effects.conditional.fitter import MOST_STATES
from logitkit.fitting.effects.within.identifying import overlaps
from logitkit.fitting.fitter import Fitter, FitterSetup
from logitkit.matrices.memory import whole_block
from logitkit.matrices.source import Membership
from logitkit.responses.likelihood import Outcome

# The conditional likelihood's work is counted in states of its recursion, each with a vector of about this length.
USUAL_WIDTH = 8
CHEAP_PER_ROW, CHEAP_IN_ALL = 7, 200_000  # Work that takes about as long as the plain fit.
MOST_WORK = 2**30  # About a minute.
MOST_INDICATORS, MOST_VALUES = 500, 2**27  # Observations times columns are written out: 1 GB.
# A fitted probability's p·(1 − p) is about 0.16, so a slope of 1 per sd is 0.4·√n standard errors from 0.
USUAL_SPREAD = 0.4
UNNOTICED = 0.2  # In standard errors: a 95% interval then covers 94.5% of the time.


def fitter_for(setup: FitterSetup) -> Fitter:
    """The factor with most levels comes first, as it is eliminated exactly."""
    places = sorted(range(len(setup.groups)), key=lambda place: -setup.groups[place].n_levels)
    groups = [setup.groups[place] for place in places]
    if not setup.bias_correction:
        return AbsorbedFitter(groups, places)
    assert setup.source is not None
    outcome = whole_block(setup.source).outcome
    sizes = [_observations(group, outcome, setup.sampling) for group in groups]
    n, n_joined = float(sizes[0].sum()), _count_later_effects(groups, sizes)
    shortness = remaining_bias.shortness(np.concatenate(sizes), n, int(np.count_nonzero(sizes[0])) + n_joined)
    work = _conditional_work(groups[0], outcome, setup.sampling, n_joined)

    # Biases are shares of the coefficients.
    unnoticed = max(UNNOTICED / (USUAL_SPREAD * np.sqrt(n)), remaining_bias.NEGLIGIBLE / 2)
    step_serves = remaining_bias.after_step(shortness) <= unnoticed
    conditioned: AbsorbedFitter = ConditionedFitter(groups, places, setup.sampling, setup.design)
    if n_joined / n > unnoticed:
        of_later = remaining_bias.shortness(np.concatenate(sizes[1:]), n, n_joined)
        conditioned = AdjustedFitter(groups, places, setup.sampling, setup.design, of_later)
    if work <= (CHEAP_PER_ROW * len(outcome.y) + CHEAP_IN_ALL if step_serves else MOST_WORK):
        return conditioned
    return AnalyticFitter(groups, places, setup.sampling, shortness, conditioned if work <= MOST_WORK else None)


def _observations(group: Membership, outcome: Outcome, sampling: bool) -> np.ndarray:
    """Of each level. With sampling weights it is their effective number (Kish 1965)."""
    totals = np.bincount(group.codes, outcome.weight if outcome.weight.size else None, group.n_levels).astype(float)
    if not sampling:
        return totals
    squares = outcome.weight**2 / (outcome.trials.clip(1) if outcome.trials.size else 1)
    return np.divide(totals**2, np.bincount(group.codes, squares, group.n_levels), out=totals, where=totals > 0)


def _count_later_effects(groups: list[Membership], sizes: list[np.ndarray]) -> int:
    """Those that the first factor's leave free."""
    ends = np.cumsum([0, *(group.n_levels for group in groups)])
    codes = [group.codes + first for group, first in zip(groups, ends.tolist(), strict=False)]
    return sum(len(each.levels) - each.n_sets for each in overlaps(codes, ends, np.concatenate(sizes) > 0))


def _conditional_work(first: Membership, outcome: Outcome, sampling: bool, n_joined: int) -> float:
    """Infinite where there is no conditional likelihood, or it is out of reach."""
    if n_joined > MOST_INDICATORS or (counts := _whole_counts(first, outcome, sampling)) is None:
        return np.inf
    sizes, events = np.bincount(first.codes, counts), np.bincount(first.codes, counts * outcome.y)
    states, width = sizes * np.minimum(events, sizes - events), USUAL_WIDTH + n_joined
    if states.max() > MOST_STATES or sizes.sum() * width > MOST_VALUES:
        return np.inf
    return float(states.sum() + sizes.sum()) * width / USUAL_WIDTH


def _whole_counts(first: Membership, outcome: Outcome, sampling: bool) -> np.ndarray | None:
    """Each row's observations, if they are whole and any sampling weight belongs to a whole group."""
    weight = outcome.weights()
    trials = outcome.trials if outcome.trials.size else np.ones(len(weight))
    rows = np.flatnonzero(weight) if outcome.weight.size else np.empty(0, np.intp)
    own = weight[rows] / trials[rows]
    if not sampling:
        return weight if (own == np.rint(own)).all() else None
    of_group = np.zeros(first.n_levels)
    of_group[first.codes[rows]] = own
    return trials * (weight > 0) if np.allclose(of_group[first.codes[rows]], own, rtol=1e-12, atol=0) else None
