"""Smooths whose errors are a sandwich's, as with clusters, sampling weights or shares.

The marginal likelihood takes a score's variance to be its information. If the variance is d times that, a curve would
follow noise as though it were signal. So each curve has its own dispersion d, which is its design effect, and its
squared scores are divided by that. The bends' prior variance is then d over their strength.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.posterior.fitter import PosteriorFitter
from logitkit.fitting.posterior.information import PosteriorInformation
from logitkit.inference.variance.estimators import Variance
from logitkit.solvers.columns import Columns
from logitkit.solvers.solution import Stopping

MOST_REFITS = 5  # The errors are those of the last fit, so they hold even if its dispersions have not settled.
SAME_DISPERSION = 0.05  # Relative. A dispersion's own error is larger.
LEAST_OF_SHARES = 1e-6  # Shares may have no noise at all.
UNINFORMED = 1e-12  # Degrees of freedom. A curve whose bends have fewer shows no dispersion.


@dataclass(frozen=True, eq=False)
class DispersedFitter(PosteriorFitter):
    variance: Variance
    mean_weight: float  # The dispersion of independent rows with equal sampling weights.
    of_shares: bool

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        prior = replace(self.prior, dispersions=self.prior.dispersions * self.mean_weight)
        parameters, maximum = PosteriorFitter(self.plain, prior).maximise(columns, stopping, None)
        for _ in range(MOST_REFITS if prior.bends else 0):
            if not isinstance(maximum.information, PosteriorInformation):
                break
            dispersions = self._dispersions(maximum.information, prior.dispersions)
            if np.allclose(dispersions, prior.dispersions, rtol=SAME_DISPERSION, atol=0):
                break
            assert maximum.prior is not None
            prior = replace(maximum.prior, dispersions=dispersions, start=parameters.flat)
            parameters, maximum = PosteriorFitter(self.plain, prior).maximise(columns, stopping, None)
        return parameters, maximum

    def _dispersions(self, information: PosteriorInformation, before: np.ndarray) -> np.ndarray:
        """By column: the variance that the rows give a curve's bends, by the sandwich over that by the likelihood.

        Classes have no less than that of independent rows. A sandwich sees too little where events are rare, and the
        curve would bend there ever more freely.
        """
        inverse, penalty, posterior = information.inverse, information.penalty, information.posterior
        sandwich = self.variance(replace(information, pull_variance=0 * penalty)).matrix
        if sandwich is None:
            return before
        by_likelihood = inverse.diagonal() - inverse**2 @ penalty
        least, found = self.mean_weight * (LEAST_OF_SHARES if self.of_shares else 1), before.copy()
        for columns in self.prior.bends:
            weights = penalty * np.isin(posterior.prior.column_of[posterior.moving], columns)
            if (expected := weights @ by_likelihood) > UNINFORMED:
                found[columns] = max(weights @ sandwich.diagonal() / expected, least)
        return found
