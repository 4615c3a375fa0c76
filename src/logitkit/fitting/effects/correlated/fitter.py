"""Solving the estimating equations, from the fit that takes rows as independent.

That fit also finds the aliases and any separation, which do not depend on the correlation. The equations are the
gradient of nothing, so there is no loss to descend and no bound on a distance from its minimum.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from math import nan
from typing import NamedTuple

import numpy as np

from logitkit.data.options import setting
from logitkit.fitting.effects.correlated.equations import CorrelatedInformation, Equations, State
from logitkit.fitting.effects.correlated.structures import (
    Autoregressive,
    Exchangeable,
    ImpossibleCorrelationError,
    Independent,
    Structure,
    Unstructured,
)
from logitkit.fitting.effects.correlated.visits import Timetable
from logitkit.fitting.fitter import Parameters, WorkingCorrelation
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.softmax.fitter import SoftmaxFitter
from logitkit.fitting.softmax.information import SoftmaxInformation
from logitkit.fitting.softmax.maximum import is_too_wide
from logitkit.inference.separation import FAR
from logitkit.matrices.memory import whole_block
from logitkit.matrices.source import logits
from logitkit.runtime.errors import Caution, InputError, significant
from logitkit.solvers.columns import Columns
from logitkit.solvers.solution import MOST_UNKNOWNS, Stopping

# The equations hold if a scoring step would move no logit further than this, or than this share of a large one.
HOLDS = 1e-8
MOST_ROUNDS, STEPS_IN_ROUND = 12, 15  # Each round measures the information anew. Most fits need one.
REMEMBERED = 5  # Steps, from which the next is extrapolated.
LONGEST_MOVE = 1.0  # Of any logit in one step, measured in the same way. The correlation must be able to follow.
SHRINKAGES = (1.0, 0.8, 0.5, 0.25, 0.0)  # Of unstructured correlations. The first that gives a solution is used.


class Root(NamedTuple):
    information: CorrelatedInformation  # At the last point.
    holds: bool
    iterations: int


@dataclass(frozen=True)
class CorrelatedFitter(SoftmaxFitter):
    """Its other methods, `loss` among them, take the rows as independent."""

    timetable: Timetable

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        if is_too_wide(self.objective(columns)):
            raise InputError(
                f"Estimating equations are for at most {MOST_UNKNOWNS:,} coefficients, and this model has "
                f"{len(columns.free):,}. Use fewer terms."
            )
        parameters, maximum = super().maximise(columns, stopping, start)
        independent, separation = maximum.information, maximum.separation
        if not isinstance(independent, SoftmaxInformation) or (separation and separation.complete):
            return parameters, replace(maximum, gap=nan, information=None)
        rows, informative = whole_block(columns.source), np.ones(columns.source.shape[0], bool)
        if separation:
            # A row that is predicted with certainty has no residual to correlate, and would give a false finite root.
            informative = np.abs(logits(rows.X, maximum.theta, rows.outcome)[0]) < FAR - 1
        equations = Equations(independent, self.timetable.visits(rows.outcome, informative))
        root, notes = self._root(equations, maximum.theta)
        state, times = (
            root.information.state,
            self.timetable.labels if self.timetable.structure == "unstructured" else (),
        )
        return self._parameters(columns, state.theta), replace(
            maximum,
            theta=state.theta,
            loss=self.objective(columns).evaluate(state.theta).loss,
            converged=root.holds,
            gap=nan,
            iterations=maximum.iterations + root.iterations,
            information=root.information if root.holds else None,
            notes=(*self.timetable.notes, *notes),
            correlation=WorkingCorrelation(state.structure.values, times),
        )

    def _root(self, equations: Equations, theta: np.ndarray) -> tuple[Root, tuple[str, ...]]:
        name = self.timetable.structure
        if name == "unstructured":
            return _unstructured_root(equations, theta, len(self.timetable.labels))
        try:
            return solve(equations, theta, Autoregressive() if name == "ar1" else Exchangeable()), ()
        except ImpossibleCorrelationError as error:
            (correlation,) = error.args
        if name == "exchangeable" and correlation < 0:  # Chance does that where there is none and clusters are unequal.
            note = Caution(
                f"The exchangeable correlation came to {significant(correlation, 3)}, which is near or below the least "
                f"that a cluster of {equations.visits.sizes.max():,.0f} can have. It was set to 0, so the estimates "
                "are those of independent rows. Their cluster errors are valid."
            )
            return solve(equations, theta, Independent()), (note,)
        raise InputError(
            f"The working correlation reaches {correlation:.3g}, as happens where the outcome hardly varies within a "
            "cluster, or a few rows are fitted very badly. Leave out correlation: the cluster errors are still valid."
        )


def _unstructured_root(equations: Equations, theta: np.ndarray, n_times: int) -> tuple[Root, tuple[str, ...]]:
    """Correlations that are estimated pair by pair may fit no matrix. Shrunken ones give valid estimates too."""
    for shrinkage in SHRINKAGES:
        with suppress(ImpossibleCorrelationError):
            root = solve(equations, theta, Unstructured(np.eye(n_times), shrinkage))
            if root.holds:
                break
    if shrinkage == 1:
        return root, ()
    note = Caution(
        f"The unstructured correlations of the {n_times} times gave the equations no solution, as happens where few "
        f"clusters have some pair of times. Each was multiplied by {shrinkage:g}. The estimates and their errors are "
        f"valid, but few clusters are better served by {setting('correlation', 'exchangeable')}."
    )
    return root, (note,)


def solve(equations: Equations, theta: np.ndarray, structure: Structure) -> Root:
    """Fisher scoring, with the correlation estimated anew at each point (Liang and Zeger 1986).

    The test trusts none of the steps. It takes the residuals, the correlation and the information from theta alone.
    """
    state, iterations = equations.at(theta, structure), 0
    for rounds in range(MOST_ROUNDS + 1):
        information = CorrelatedInformation(equations, state)
        holds = _largest_move(equations, state, information.factor.solve(state.score)) <= HOLDS
        if holds or rounds == MOST_ROUNDS:
            break
        state, steps = _accelerated(equations, state, information.whiten)
        iterations += steps
    return Root(information, holds, iterations)


def _accelerated(equations: Equations, state: State, whiten: np.ndarray) -> tuple[State, int]:
    """Scoring steps on one information matrix. They leave out how the correlation moves, so each is extrapolated from
    the last few (Anderson 1965).
    """
    score, moves, changes = whiten @ state.score, list[np.ndarray](), list[np.ndarray]()
    for steps in range(STEPS_IN_ROUND):
        move = score
        if moves:
            shares = np.linalg.lstsq(np.transpose(changes), score)[0]
            move = score - shares @ np.add(moves, changes)
        length = _largest_move(equations, state, move @ whiten)
        if length <= HOLDS / 10:
            return state, steps
        move = move / max(length / LONGEST_MOVE, 1)
        state = equations.at(state.theta + equations.independent.to_theta(move @ whiten), state.structure)
        before, score = score, whiten @ state.score
        moves, changes = [*moves, move][-REMEMBERED:], [*changes, score - before][-REMEMBERED:]
    return state, STEPS_IN_ROUND


def _largest_move(equations: Equations, state: State, step: np.ndarray) -> float:
    return float(np.max(np.abs(equations.shifts(step)) / np.maximum(np.abs(state.logits), 1)))
