"""The absorbed effects, between a theta and what users see."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitkit.errors import Caution
from logitkit.families.absorbed.identifying import Identified, identified
from logitkit.families.absorbed.loss import AbsorbedLoss
from logitkit.families.absorbed.maximum import WithinFitter
from logitkit.families.absorbed.within import Within
from logitkit.families.family import GroupEffects, Parameters
from logitkit.objective.columns import Columns
from logitkit.solvers.solution import REFIT
from logitkit.sources.groups import Membership
from logitkit.variance.linear import WrittenScores

SHORT = 20  # With T observations for each effect, coefficients are too large by about 1/T (Greene 2004).


@dataclass(frozen=True, eq=False)
class AbsorbedFitter(WithinFitter):
    places: Sequence[int]  # Of each group among the user's.

    @classmethod
    def of(cls, groups: Sequence[Membership]) -> AbsorbedFitter:
        """The factor with most levels comes first, as it is eliminated exactly."""
        places = sorted(range(len(groups)), key=lambda place: -groups[place].n_levels)
        return cls([groups[place] for place in places], places)

    def posed(self, within: Within) -> AbsorbedLoss:
        return AbsorbedLoss(within)

    def theta(self, within: Within, parameters: Parameters) -> np.ndarray:
        coef, effects = parameters.coef[0], self.laid_out([found.values[:, 0] for found in parameters.effects])
        effects[: within.factors.n_first] += within.columns.source.centre @ coef
        return within.from_given(coef, np.nan_to_num(effects))

    def laid_out(self, by_group: Sequence[np.ndarray]) -> np.ndarray:
        """Values for the levels of each of the user's groups, in the order of a theta."""
        return np.concatenate([by_group[place] for place in self.places])

    def described(self, within: Within, theta: np.ndarray) -> tuple[Parameters, int, tuple[str, ...]]:
        coef, effects = within.to_given(theta)
        effects[: within.factors.n_first] -= within.columns.source.centre @ coef
        found = identified(within.factors, effects)
        by_group = np.split(found.effects[:, None], within.factors.ends[1:-1])
        ordered = tuple(GroupEffects(by_group[position]) for position in np.argsort(self.places))
        return Parameters(coef[None], effects=ordered), found.n_free, tuple(self._notes(within, found))

    def delta_method(self, columns: Columns) -> tuple[Callable[[np.ndarray], WrittenScores], np.ndarray]:
        """For functions of the estimates, from their gradients: by the coefficients, then each group's effects.

        With the rows of the source that their scores are of, in order.
        """
        fit, _ = self._fit(self._within(columns), REFIT)
        assert fit is not None  # Complete separation leaves no inference to ask for.
        within, hessian = fit.within, fit.optimum.hessian
        ends = np.cumsum([len(within.axes), *(self.groups[at].n_levels for at in np.argsort(self.places))])
        count = within.width + self.described(within, fit.optimum.theta)[1]

        def equations(gradients: np.ndarray) -> WrittenScores:
            by_coef, *by_group = np.split(gradients.T, ends[:-1])
            by_effect = self.laid_out(by_group)
            by_coef = by_coef - np.outer(columns.source.centre, by_effect[: within.factors.n_first].sum(axis=0))
            right = np.vstack([within.axes.T @ by_coef - within.means.T @ by_effect, by_effect])
            solved = hessian @ right
            return WrittenScores(right.T @ solved, count, partial(hessian.influences, solved))

        return equations, within.order

    def _notes(self, within: Within, found: Identified) -> Iterator[str]:
        weight = within.outcome.weight
        # Weights that average under 1 cannot be counts.
        length = max(float(weight.sum()), len(within.order)) / found.n_free
        if length < SHORT and within.width:
            yield Caution(
                f"There are only {length:.3g} observations for each absorbed effect. That pushes the coefficients away "
                f"from 0, by very roughly {min(1 / max(length - 1, 1), 1):.0%}, and more groups do not cure it: the "
                f'incidental-parameter bias. The conditional model has none: use family="conditional" with '
                f'group="{self.groups[0].name}".'
            )
        if found.most_sets > 1:
            yield (
                f"The absorbed levels fall into {found.most_sets:,} sets that share no rows, as when one factor is "
                "nested in another. The coefficients are unaffected, but effects can be compared only within a set."
            )
