"""The conditional likelihood has no effects to estimate, so its theta is the coefficients alone."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln

from logitkit.families.conditional.loss import ConditionalLoss
from logitkit.families.family import Parameters
from logitkit.families.within.maximum import Fit, WithinFitter
from logitkit.families.within.transformation import Within
from logitkit.variance.linear import LinearInformation


class ConditionalFitter(WithinFitter):
    def posed(self, within: Within) -> ConditionalLoss:
        return ConditionalLoss.of(within)

    def theta(self, within: Within, parameters: Parameters) -> np.ndarray:
        return within.from_given(parameters.coef[0], np.zeros(within.factors.n_levels))[: within.width]

    def described(self, within: Within, theta: np.ndarray) -> tuple[Parameters, int, tuple[str, ...]]:
        return Parameters((within.axes @ theta)[None]), 0, ()

    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        hessian = fit.optimum.hessian
        return fit.information(fit.within.width, hessian.influences, hessian.cluster_sums)

    def null_loss(self, within: Within) -> float:
        """Without an offset, every choice of a set's events is as likely."""
        loss = self.posed(within)
        if within.outcome.offset.size:
            return loss.evaluate(loss.null_theta()).loss
        sizes, events, weight = map(
            np.concatenate, zip(*((np.diff(b.starts), b.events, b.weight) for b in loss.batches), strict=True)
        )
        log_factorials = gammaln(1.0 + np.arange(sizes.max() + 1))
        return float(weight @ (log_factorials[sizes] - log_factorials[events] - log_factorials[sizes - events]))
