"""The model that a scan's columns are added to: its own fits, and an ordinary fit with one more column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit.fitting.problem import Problem
from logitkit.fitting.softmax.firth import MOST_COEFFICIENTS, penalised_profile
from logitkit.fitting.softmax.maximum import maximise_plain
from logitkit.inference.rank import without_aliases
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource, whole_block
from logitkit.matrices.source import Block, logits
from logitkit.responses.binary import Binary
from logitkit.responses.likelihood import Outcome
from logitkit.runtime.errors import InputError
from logitkit.scans.newton import CONVERGED, EMPTY, SEPARATED, UNDECIDED
from logitkit.scans.null_fit import NullFit, laid_out
from logitkit.solvers.columns import Penalty
from logitkit.solvers.curvature.cholesky import Cholesky
from logitkit.solvers.curvature.hessian import evaluate_with_hessian
from logitkit.solvers.objective import NotFiniteError, Objective
from logitkit.solvers.solution import Stopping


class Single(NamedTuple):
    """One column's fit."""

    status: int
    coef: float = np.nan
    variance: float = np.nan
    statistic: float = np.nan  # The likelihood ratio, with any penalty.


@dataclass(frozen=True, eq=False)
class Covariates:
    X: np.ndarray  # Rows by columns, centred if there is an intercept. None is aliased.
    outcome: Outcome
    intercept: bool

    @classmethod
    def of(cls, problem: Problem) -> Covariates:
        if (count := problem.source.shape[1] + problem.intercept) >= MOST_COEFFICIENTS:
            raise InputError(
                f"A scan's model can have at most {MOST_COEFFICIENTS - 1:,} coefficients, and this one has {count:,}. "
                "Merge rare levels."
            )
        block, free = whole_block(problem.source), without_aliases(problem.columns(0.0))[0].free
        return cls(block.X.to_array()[:, free[1:]], block.outcome, problem.intercept)

    @cached_property
    def null(self) -> NullFit:
        """By maximum likelihood. Rows that the covariates separate tell nothing of a column, and get no weight."""
        objective = self._objective()
        maximum = maximise_plain(objective, Stopping(), None, 0)
        if (separation := maximum.separation) is None:
            return self._laid_out(objective, maximum.theta, maximum.aliases.columns)
        if separation.complete or separation.flat is None:
            raise InputError(
                "The formula's terms alone separate the classes completely, so no column can add to them. "
                'Leave out the terms that do, or use method="firth".'
            )
        flat, weight = separation.flat[:, 0], self.outcome.weights().copy()
        moves = np.abs(flat[:, 0] + (self.X - objective.source.centre) @ flat[:, 1:].T).sum(axis=1) * (weight > 0)
        weight[np.argsort(-moves, kind="stable")[: separation.n_separated]] = 0
        return replace(self, outcome=self.outcome._replace(weight=weight)).null

    @cached_property
    def firth_null(self) -> tuple[NullFit, bool]:
        """With whether its penalised likelihood has other maxima."""
        profile, descent = penalised_profile(objective := self._objective())
        theta = (profile.axes @ descent.point.theta)[None]
        return self._laid_out(objective, theta, np.empty(0, np.intp)), bool(profile.rivals)

    def fit_with(self, column: np.ndarray, penalised: bool) -> Single:
        """As `logitkit.fit` would, on the rows where the column is not NaN. It settles what `newton` leaves open."""
        rows = np.flatnonzero(~np.isnan(column))
        larger = Covariates(np.column_stack([self.X[rows], column[rows]]), self.outcome.take(rows), self.intercept)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                objective, _ = without_aliases(larger._objective())
            if not objective.free[-1]:
                return Single(EMPTY)
            return _by_firth(objective) if penalised else _by_likelihood(objective)
        except NotFiniteError:
            return Single(UNDECIDED)

    def _objective(self) -> Objective:
        source, width = MemorySource.of(Block(from_array(self.X), self.outcome), self.intercept), self.X.shape[1]
        return Objective(source, Penalty.none(width), np.append(self.intercept, np.ones(width, bool)), Binary())

    def _laid_out(self, objective: Objective, theta: np.ndarray, aliased: np.ndarray) -> NullFit:
        kept = objective.free.copy()
        kept[aliased] = False
        lines = np.vstack([np.ones(len(self.X)), (self.X - objective.source.centre).T])[kept]
        z = logits(whole_block(objective.source).X, theta, self.outcome)[0]
        return laid_out(lines, self.outcome.y, z, self.outcome.weights(), self.intercept)


def _by_likelihood(objective: Objective) -> Single:
    maximum = maximise_plain(objective, Stopping(), None, 0)
    if maximum.separation is not None and (maximum.separation.complete or maximum.separation.signs[0, -1]):
        return Single(SEPARATED)
    if maximum.information is None:
        return Single(UNDECIDED)
    last = np.eye(len(objective.free))[-1:]
    variance = -maximum.information.step(last)[0, -1]  # type: ignore[attr-defined]
    without = maximise_plain(replace(objective, free=objective.free & (last[0] == 0), basis=None), Stopping(), None, 0)
    return Single(CONVERGED, maximum.theta[0, -1], variance, 2 * (without.loss - maximum.loss))


def _by_firth(objective: Objective) -> Single:
    profile, descent = penalised_profile(objective)
    last = np.eye(len(objective.free))[:, -1:]
    statistic = profile.rise(profile.restricted(last)) if descent.converged else np.nan
    if np.isnan(statistic):
        return Single(UNDECIDED)
    theta = (profile.axes @ descent.point.theta)[None]
    hessian = evaluate_with_hessian(replace(objective, basis=profile.axes[:, objective.free]), theta).extra
    along = profile.axes[-1, objective.free]
    return Single(CONVERGED, theta[0, -1], along @ Cholesky(hessian).solve(along), statistic)
