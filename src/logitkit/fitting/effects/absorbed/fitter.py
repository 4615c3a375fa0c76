"""The absorbed effects, between a theta and what users see."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitkit.fitting.effects.absorbed.sandwiches import cluster_sums
from logitkit.fitting.effects.within.identifying import Identified, identified
from logitkit.fitting.effects.within.loss import AbsorbedLoss
from logitkit.fitting.effects.within.maximum import Fit, WithinFitter
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import GroupEffects, Parameters
from logitkit.inference.variance.information import LinearInformation, WrittenScores
from logitkit.runtime.errors import Caution
from logitkit.solvers.columns import Columns
from logitkit.solvers.solution import REFIT

SHORT = 20  # With T observations for each effect, coefficients are too large by about 1/T (Greene 2004).


@dataclass(frozen=True, eq=False)
class AbsorbedFitter(WithinFitter):
    """The plain maximum of the likelihood, with an effect for every level."""

    places: Sequence[int]  # Of each group among the user's.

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
        notes = (*self.bias_notes(within, found.n_free), *_unconnected(found))
        return Parameters(coef[None], effects=ordered), found.n_free, notes

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        within, hessian = fit.within, fit.optimum.hessian
        return fit.information(within.width + n_effects, hessian.influences, partial(cluster_sums, within, hessian))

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

    def bias_notes(self, within: Within, n_effects: int) -> Iterator[str]:
        # Weights that average under 1 cannot be counts.
        length = max(float(within.outcome.weight.sum()), len(within.order)) / n_effects
        if length < SHORT and within.width:
            yield Caution(
                f"This is the plain maximum of the likelihood, with only {length:.3g} observations for each absorbed "
                f"effect. That pushes the coefficients away from 0, by very roughly {1 / max(length - 1, 1):.0%}: the "
                "incidental-parameter bias. Leave out bias_correction=False (--no-bias-correction) to remove it."
            )


def _unconnected(found: Identified) -> Iterator[str]:
    if found.most_sets > 1:
        yield (
            f"The absorbed levels fall into {found.most_sets:,} sets that share no rows, as when one factor is "
            "nested in another. The coefficients are unaffected, but effects can be compared only within a set."
        )
