"""Which way to remove the incidental-parameter bias.

Only the groups, outcomes and weights decide, never the columns, so that nested models share one likelihood.
"""

from __future__ import annotations

import numpy as np

from logitkit.fitting.effects.absorbed import remaining_bias
from logitkit.fitting.effects.absorbed.adjusted import AdjustedFitter
from logitkit.fitting.effects.absorbed.analytic import AnalyticFitter, QuasiFitter
from logitkit.fitting.effects.absorbed.conditioned import ConditionedFitter
from logitkit.fitting.effects.absorbed.fitter import AbsorbedFitter
from logitkit.fitting.effects.absorbed.layout import laid_out
from logitkit.fitting.effects.absorbed.pairwise import PairwiseFitter
from logitkit.fitting.effects.conditional.fitter import MOST_STATES
from logitkit.fitting.effects.within.factors import joint_codes, level_ends
from logitkit.fitting.effects.within.identifying import overlaps
from logitkit.fitting.fitter import Fitter, FitterSetup
from logitkit.matrices.memory import whole_block
from logitkit.matrices.source import Membership
from logitkit.responses.likelihood import Outcome

# The conditional likelihood's work is counted in states of its recursion, each with a vector of about this length.
USUAL_WIDTH = 8
CHEAP_PER_ROW, CHEAP_IN_ALL = 7, 200_000  # Work that takes about as long as the plain fit.
MOST_WORK = 2**30  # About a minute.
MOST_INDICATORS = 500  # Of the later factors' levels.
MOST_WRITTEN_OUT = 2**27  # Observations times columns: 1 GB.
FEWEST_FOR_STEP = 7  # Rows in a group, on average. With fewer and thresholds, its intervals covered 91% of the time.


def fitter_for(setup: FitterSetup) -> Fitter:
    groups, layout = laid_out(setup.groups)
    shared = setup.response, groups, layout, setup.sampling_weights, setup.variance
    if not setup.bias_correction:
        return AbsorbedFitter(*shared)
    assert setup.source is not None
    outcome, n_thresholds = whole_block(setup.source).outcome, len(setup.response.ancillary)
    sizes = [
        remaining_bias.observations(group.codes, group.n_levels, outcome, setup.sampling_weights) for group in groups
    ]
    n, n_joined = float(sizes[0].sum()), _count_later_effects(groups, sizes)
    n_effects = int(np.count_nonzero(sizes[0])) + n_joined
    shortness = remaining_bias.shortness(np.concatenate(sizes), n, n_effects)
    if "likelihood" not in setup.response.supports:
        dispersion = remaining_bias.dispersion(groups[0].codes, outcome)
        return QuasiFitter(*shared, shortness * dispersion, n_effects / n, None)

    conditioned: AbsorbedFitter
    if n_thresholds > 1:  # A composite likelihood has no likelihood ratios, so it is only for short groups.
        conditioned = PairwiseFitter(*shared)
        work = _pairwise_work(groups[0], outcome, n_thresholds, n_joined)
        cheap = MOST_WORK if n < FEWEST_FOR_STEP * np.count_nonzero(sizes[0]) else 0
    else:
        conditioned = ConditionedFitter(*shared)
        if n_joined / n > remaining_bias.unnoticed(n):
            conditioned = AdjustedFitter(*shared, remaining_bias.shortness(np.concatenate(sizes[1:]), n, n_joined))
        work = _conditional_work(groups[0], outcome, setup.sampling_weights, n_joined)
        cheap = CHEAP_PER_ROW * len(outcome.y) + CHEAP_IN_ALL
    step_serves = remaining_bias.after_step(shortness) <= remaining_bias.unnoticed(n)
    if work <= (cheap if step_serves else MOST_WORK):
        return conditioned
    return AnalyticFitter(*shared, shortness, n_effects / n, conditioned if work <= MOST_WORK else None)


def _count_later_effects(groups: list[Membership], sizes: list[np.ndarray]) -> int:
    """Those that the first factor's leave free."""
    found = overlaps(joint_codes(groups), level_ends(groups), np.concatenate(sizes) > 0)
    return sum(len(each.levels) - each.n_sets for each in found)


def _conditional_work(first: Membership, outcome: Outcome, sampling: bool, n_joined: int) -> float:
    """Infinite where there is no conditional likelihood, or it is out of reach."""
    if n_joined > MOST_INDICATORS or (counts := _whole_counts(first, outcome, sampling)) is None:
        return np.inf
    sizes, events = np.bincount(first.codes, counts), np.bincount(first.codes, counts * outcome.y)
    states, width = sizes * np.minimum(events, sizes - events), USUAL_WIDTH + n_joined
    if states.max() > MOST_STATES or sizes.sum() * width > MOST_WRITTEN_OUT:
        return np.inf
    return float(states.sum() + sizes.sum()) * width / USUAL_WIDTH


def _pairwise_work(first: Membership, outcome: Outcome, n_thresholds: int, n_joined: int) -> float:
    """One comparison takes about as long as a state. Infinite where they are out of reach."""
    width = USUAL_WIDTH + n_thresholds + n_joined
    if n_joined > MOST_INDICATORS or 2 * len(outcome.y) * width > MOST_WRITTEN_OUT:
        return np.inf
    above, below = (np.bincount(first.codes, thresholds) for thresholds in (outcome.y, n_thresholds - outcome.y))
    return float(above @ below + np.sum(np.bincount(first.codes) ** 2.0) * width / USUAL_WIDTH)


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
