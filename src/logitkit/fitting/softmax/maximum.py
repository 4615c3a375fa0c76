"""The softmax's maximum: with its fast solvers and a limit on their steps, and under a penalty or bounds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitkit.fitting.maximum import Maximum, maximise
from logitkit.fitting.softmax.comparisons import comparisons_of, screen
from logitkit.fitting.softmax.loss import Exact, last_safe, well_conditioned
from logitkit.inference.rank import Aliases, without_aliases
from logitkit.inference.separation import FAR, SEARCH, Separation, find_separation
from logitkit.matrices.source import Block, Source
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.certificate import FINEST_TOL, lightest_weight
from logitkit.solvers.columns import widened
from logitkit.solvers.lasso.choice import minimise_penalised
from logitkit.solvers.objective import Objective
from logitkit.solvers.smooth.choice import approximate, minimise
from logitkit.solvers.smooth.flat import Optimum, polish
from logitkit.solvers.solution import MOST_UNKNOWNS, Approximation, Stopping, hessian_cost, pass_cost

# Where a Hessian costs more than a pass, this tolerance asks for a few more cheap steps, to save a second one.
BEFORE_DEAR_HESSIAN = 1e-8
FEW_UNKNOWNS = 400  # With more, linear programs take seconds, so complete separation is told from the fit alone.
Unbounded = Callable[[Objective, Stopping, np.ndarray | None, int], Maximum]


def is_too_wide(objective: Objective) -> bool:
    """Whether its Hessian is too large to hold."""
    return objective.shape[0] * objective.shape[1] > MOST_UNKNOWNS


def maximise_plain(objective: Objective, stopping: Stopping, start: np.ndarray | None, baseline: int) -> Maximum:
    """For an objective without a penalty."""
    # A solver that needs more than the search allows is lost among dependent columns, and is helped below.
    dear = hessian_cost(objective) > pass_cost(objective)
    first = Stopping(BEFORE_DEAR_HESSIAN if dear else SEARCH.tol, min(stopping.max_iter, SEARCH.max_iter))
    # A row on the wrong side costs at least log 2, so a smaller loss suggests complete separation.
    large = objective.shape[0] * objective.shape[1] > FEW_UNKNOWNS
    floor = lightest_weight(objective.source) / 2 if large else 0.0
    near = approximate(objective, first._replace(tol=SEARCH.tol) if is_too_wide(objective) else first, start, floor)
    if near.last.loss <= floor and (complete := _completely_separated(objective, near, baseline)):
        return complete
    if is_too_wide(objective):
        rest = stopping._replace(max_iter=max(stopping.max_iter - near.iterations, 0))
        point, converged, gap, more = minimise(objective, rest, near.last.theta, has_minimum=False)
        (separation, extremes), aliases = screen(objective, point.theta, baseline), Aliases.none(objective.shape[1])
        iterations = min(near.iterations + more, stopping.max_iter)
        return Maximum(point.theta, point.loss, converged, gap, iterations, aliases, separation, None, extremes)

    found = _examine(objective, near, baseline, stopping)
    if near.arrived or near.iterations < stopping.max_iter:
        return replace(found, iterations=min(near.iterations + found.iterations, stopping.max_iter))
    # The diagnosis went on to the optimum, but the answer keeps to the limit that the user set.
    theta = found.aliases.removed_from(near.theta)
    loss = objective.evaluate(theta).loss
    gap = max(loss - found.loss, 0) + found.gap
    return Maximum(theta, loss, False, min(gap, loss), near.iterations, found.aliases, found.separation)


def is_separated(objective: Objective) -> bool:
    """Whether the loss, without any penalty, has no minimum. The Hessian must fit in memory."""
    with thread_pool():
        objective, _ = without_aliases(objective.scaled(0))
        theta = last_safe(approximate(objective, SEARCH))
        return not polish(Exact(objective), theta, SEARCH).reached and _separation(objective, theta, 0) is not None


def _separation(objective: Objective, theta: np.ndarray, baseline: int) -> Separation | None:
    """Its signs are by compared class and column of theta."""
    comparisons = comparisons_of(objective, baseline)

    def refit(rows: Source) -> np.ndarray:
        return comparisons.from_theta(last_safe(approximate(replace(objective, source=rows), SEARCH)))

    found = find_separation(objective.source, comparisons, comparisons.from_theta(theta), refit)
    if found is None or found.flat is None:
        return None
    signs = np.full((objective.shape[0] - objective.likelihood.symmetric, objective.shape[1]), "")
    signs[comparisons.coordinates] = found.signs
    far = objective.summing_to_zero(comparisons.to_theta(found.theta))
    return replace(found, signs=signs, theta=far, flat=comparisons.to_theta(found.flat))


def _completely_separated(objective: Objective, near: Approximation, baseline: int) -> Maximum | None:
    """If the fit puts every row in its own class. That is proof enough, and spares a Hessian and linear programs."""
    wide, aliases = is_too_wide(objective), Aliases.none(objective.shape[1])
    if not wide:
        objective, aliases = without_aliases(objective)
    theta = aliases.removed_from(near.last.theta)
    separation, extremes = screen(objective, theta, baseline)
    if separation is None or not separation.complete:
        return None
    point = objective.evaluate(theta)
    while point.loss > np.exp(-FAR) * near.last.loss:  # Doubling every margin about squares each row's loss.
        point = objective.evaluate(2 * point.theta)
    unchecked = extremes if wide else None
    return Maximum(point.theta, point.loss, True, point.loss, near.iterations, aliases, separation, None, unchecked)


def _examine(objective: Objective, near: Approximation, baseline: int, stopping: Stopping) -> Maximum:
    first = _Attempt(Exact(objective, baseline), last_safe(near), near.arrived, Aliases.none(objective.shape[1]))
    last, optimum = maximise(first, stopping)
    if last.separation is not None:
        optimum = optimum._replace(gap=optimum.loss)
    elif last.loss.known_finite:
        optimum = well_conditioned(last.loss, optimum, stopping)
    theta, loss, hessian, reached, gap = optimum
    information = hessian if reached else None
    return Maximum(theta, loss, reached, gap, last.iterations, last.aliases, last.separation, information)


@dataclass(frozen=True, eq=False)
class _Attempt:
    loss: Exact
    theta: np.ndarray
    arrived: bool  # The fast solver came as near as it was asked to.
    aliases: Aliases
    iterations: int = 0  # Of any second approach.
    separation: Separation | None = None

    def without_aliases(self, stalled: Optimum) -> _Attempt:
        if self.arrived and not stalled.hessian.ill_conditioned:
            return self
        objective, aliases = without_aliases(self.loss.objective)
        if self.arrived and objective.basis is None:
            if not len(aliases.columns):
                return self
            # The logits stay as they are, and so does the Hessian.
            theta = aliases.removed_from(stalled.theta)
            known = objective.evaluate(theta)._replace(extra=(stalled.hessian.hessian, [0.0]))
            return _Attempt(Exact(objective, self.loss.baseline, known=known), theta, True, aliases)
        near = approximate(objective, SEARCH, aliases.removed_from(self.theta))
        return _Attempt(Exact(objective, self.loss.baseline), last_safe(near), near.arrived, aliases, near.iterations)

    def without_separation(self, theta: np.ndarray) -> _Attempt:
        if (found := _separation(self.loss.objective, theta, self.loss.baseline)) is None:
            return replace(self, loss=replace(self.loss, known_finite=True), theta=theta)
        loss = replace(self.loss, flat=found.flat, known_finite=True)
        return replace(self, loss=loss, theta=found.theta, separation=found)


# The maximum of a penalised likelihood, and what can still go wrong with it.


def maximise_penalised(objective: Objective, stopping: Stopping, start: np.ndarray | None, baseline: int) -> Maximum:
    """A penalty makes its own columns' coefficients finite and unique. Any others are diagnosed by themselves."""
    l1, l2 = objective.penalty.strengths
    bare, aliases, separation, extremes = l1 + l2 == 0, Aliases.none(len(l1)), None, None
    if bare[1:].any():
        alone = maximise_plain(objective.restricted(bare), Stopping(), None, baseline)
        separation, extremes = alone.separation, alone.unchecked_extremes
        aliases = Aliases(np.flatnonzero(bare)[alone.aliases.columns], widened(alone.aliases.null, bare))
        if separation is not None:
            separation = replace(separation, signs=widened(separation.signs, bare))
        objective = replace(objective, free=objective.free & ~np.isin(np.arange(len(l1)), aliases.columns))
        start = None if start is None else aliases.removed_from(start)
    found = minimise_penalised(objective, stopping, start, has_minimum=separation is None and extremes is None)
    stalled = not found.converged and found.iterations < stopping.max_iter
    if stalled and not l1.any() and separation is None and not is_too_wide(objective):
        # An extreme value can hold a coefficient back by less than the objective shows. The polish goes by logits.
        exact = Exact(objective, baseline, known_finite=True)
        polished = well_conditioned(exact, polish(exact, found.theta, stopping, known_finite=True), stopping)
        again = minimise_penalised(objective, stopping, polished.theta)
        found = again._replace(iterations=min(found.iterations + again.iterations, stopping.max_iter))
    point, converged, gap, iterations = found
    return Maximum(point.theta, point.loss, converged, gap, iterations, aliases, separation, None, extremes)


# The maximum within bounds. Once it is known which coefficients they hold, the rest make an ordinary fit.


def maximise_bounded(
    objective: Objective, stopping: Stopping, start: np.ndarray | None, ordinary: Unbounded
) -> Maximum:
    """For two classes. The ordinary fit finds aliases, separation and the information."""
    penalty = objective.penalty
    assert penalty.bounds is not None
    all_penalised = bool((penalty.l1 + penalty.l2)[1:].all())
    point, converged, gap, iterations = minimise_penalised(objective, stopping, start, has_minimum=all_penalised)
    theta, held = point.theta, penalty.bounds.reached(point.theta[0])
    found = Maximum(
        theta, point.loss, converged, gap, iterations, Aliases.none(len(held)), at_bound=np.flatnonzero(held)
    )
    while not all_penalised:
        fixed = theta * held
        source = objective.source.map(partial(_with_offset, fixed)) if fixed.any() else objective.source
        rest = ordinary(
            replace(objective.unbounded(), source=source, free=objective.free & ~held), stopping, theta - fixed, 0
        )
        theta = penalty.confined(rest.theta + fixed)
        if (outside := (theta != rest.theta + fixed)[0]).any():  # An alias's share, or separation, took it there.
            held |= outside
            continue
        rise = objective.total(objective.point(theta, rest.loss, np.zeros(theta.shape))) - objective.total(point)
        if rise > max(stopping.tol, FINEST_TOL) ** 2 * max(objective.total(point), 1):
            break
        return replace(
            rest,
            theta=theta,
            converged=rest.converged and (converged or rest.separation is not None),
            gap=max(gap + rise, rest.gap),
            iterations=min(iterations + rest.iterations, stopping.max_iter),
            at_bound=np.flatnonzero(held),
        )
    return found


def _with_offset(theta: np.ndarray, block: Block) -> Block:
    offset = block.X.times(theta[:, 1:])[0] + block.outcome.shift
    return block._replace(outcome=block.outcome._replace(offset=offset))
