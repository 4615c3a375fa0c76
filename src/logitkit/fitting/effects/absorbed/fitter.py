"""The fit with absorbed effects, and what the fitters that remove its bias have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitkit.data.options import setting
from logitkit.fitting.effects.absorbed.layout import Layout
from logitkit.fitting.effects.absorbed.remaining_bias import MOST_ERRORS, NEGLIGIBLE, BiasRemainsError
from logitkit.fitting.effects.absorbed.sandwiches import cluster_influences, cluster_sums
from logitkit.fitting.effects.within.identifying import Identified, identified
from logitkit.fitting.effects.within.loss import AbsorbedLoss
from logitkit.fitting.effects.within.maximum import Fit, WithinFitter, as_flat
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import GroupEffects, NeedsClustersError, Parameters
from logitkit.inference.variance.clusters import Clustered, TwoWay
from logitkit.inference.variance.estimators import Variance
from logitkit.inference.variance.information import LinearInformation, WrittenScores
from logitkit.runtime.errors import Caution, listed
from logitkit.solvers.columns import Columns
from logitkit.solvers.solution import REFIT

LONG_GROUP = 20  # With T observations for each effect, coefficients are too large by about 1/T (Greene 2004).


@dataclass(frozen=True, eq=False)
class AbsorbedFitter(WithinFitter):
    """The plain maximum of the likelihood, with an effect for every level."""

    layout: Layout
    sampling: bool  # The weights do not count observations.
    variance: Variance | None  # As `FitterSetup.variance`.

    def posed(self, within: Within) -> AbsorbedLoss:
        return AbsorbedLoss(within)

    def theta(self, within: Within, parameters: Parameters) -> np.ndarray:
        coef = as_flat(within, parameters.flat)
        effects = self.layout.to_fit(np.concatenate([found.values[:, 0] for found in parameters.effects]))
        effects[: within.factors.n_first] += within.columns.source.centre @ coef
        return within.from_given(coef, np.nan_to_num(effects))

    def described(self, within: Within, theta: np.ndarray) -> tuple[Parameters, int, tuple[str, ...]]:
        coef, effects = within.to_given(theta)
        effects[: within.factors.n_first] -= within.columns.source.centre @ coef
        found = identified(within.factors, effects)
        by_group = tuple(GroupEffects(own[:, None]) for own in self.layout.by_group(found.effects))
        notes = (*self.bias_notes(within, found.n_free), *_unconnected(found))
        slopes, thresholds = np.split(as_flat(within, coef), [len(coef) - within.terms.n_thresholds])
        return Parameters(slopes[None], thresholds, effects=by_group), found.n_free, notes

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        within, hessian = fit.within, fit.optimum.hessian
        by_cluster = isinstance(self.variance, Clustered | TwoWay)
        influences = partial(cluster_influences, within, hessian) if by_cluster else hessian.influences
        return fit.information(within.width + n_effects, influences, partial(cluster_sums, within, hessian))

    def delta_method(self, columns: Columns) -> tuple[Callable[[np.ndarray], WrittenScores], np.ndarray]:
        """For functions of the estimates, from their gradients: by the flat parameters, then each group's effects.

        With the rows of the source that their scores are of, in order.
        """
        fit, _ = self._fit(self._within(columns), REFIT)
        assert fit is not None  # Complete separation leaves no inference to ask for.
        within, hessian = fit.within, fit.optimum.hessian
        count = within.width + self.described(within, fit.optimum.theta)[1]

        def equations(gradients: np.ndarray) -> WrittenScores:
            by_flat, by_level = np.split(gradients.T, [len(within.axes)])
            by_effect = self.layout.to_fit(by_level)
            by_shift = by_effect[: within.factors.n_first].sum(axis=0)
            by_coef = as_flat(within, by_flat) - np.outer(within.columns.source.centre, by_shift)
            right = np.vstack([within.axes.T @ by_coef - within.means.T @ by_effect, by_effect])
            solved = hessian @ right
            return WrittenScores(right.T @ solved, count, partial(hessian.influences, solved))

        return equations, within.table_rows[within.table_places]

    def bias_notes(self, within: Within, n_effects: int) -> Iterator[str]:
        weights = within.outcome.weights()[within.table_places]
        length = max(float(weights.sum()), len(weights)) / n_effects  # Weights that average under 1 cannot be counts.
        if length < LONG_GROUP and within.width and "likelihood" in self.response.supports:
            yield Caution(
                f"This is the plain maximum of the likelihood, with only {length:.3g} observations for each absorbed "
                f"effect. That pushes the coefficients away from 0, by very roughly {1 / max(length - 1, 1):.0%}: the "
                f"incidental-parameter bias. Leave out {setting('bias_correction', False)} to remove it."
            )


@dataclass(frozen=True, eq=False)
class CorrectedFitter(AbsorbedFitter):
    """It removes the incidental-parameter bias, or refuses."""

    def bias_notes(self, within: Within, n_effects: int) -> Iterator[str]:
        return iter(())

    def require_clusters(self, columns: Columns) -> None:
        """If the fit will have errors."""
        if self.variance is None and not columns.penalty.is_active:
            raise NeedsClustersError(self.groups[0].name)

    def require_small(self, share: float, within: Within, coef: np.ndarray, covariance: np.ndarray) -> None:
        """For a bias of this share of the working coefficients, whose covariance is the model's own."""
        if share <= NEGLIGIBLE:
            return
        axes = within.axes[within.columns.free[1:]]
        variances = np.einsum("ij,ij->i", axes @ covariance, axes)
        if self.sampling:  # The model takes the weights for counts.
            variances *= within.usual_weight
        errors = share * np.max(np.abs(axes @ coef) / np.sqrt(variances), initial=0)
        if errors > MOST_ERRORS:
            names = listed([f'"{group.name}"' for group in self.groups])
            raise BiasRemainsError(
                f"The groups of {names} have too few observations for their effects to be absorbed: even when "
                f"corrected, the coefficients could be off by {errors:.1f} standard errors. {self._without_bias()} "
                f"{setting('bias_correction', False)} gives the plain fit, with all of its bias."
            )

    def _without_bias(self) -> str:
        name = self.groups[0].name
        conditional = f"{setting('family', 'conditional')} with {setting('group', name)}"
        if "sufficient_events" in self.response.supports:
            return f"The conditional model has no such bias: use {conditional}."
        return (
            f"The conditional model has no such bias: split the outcome in two, and use {conditional}. Or, in place of "
            f"absorb, add each column's mean within the groups as a term, with {setting('cluster', name)}."
        )


def _unconnected(found: Identified) -> Iterator[str]:
    if found.most_sets > 1:
        yield (
            f"The absorbed levels fall into {found.most_sets:,} sets that share no rows, as when one factor is "
            "nested in another. The coefficients are unaffected, but effects can be compared only within a set."
        )
