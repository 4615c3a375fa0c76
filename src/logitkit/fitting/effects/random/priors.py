"""A prior beside random effects. It joins the marginal likelihood, and the working model chooses the smoothness."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.fitting.effects.random.linearisation import WorkingModel
from logitkit.fitting.effects.random.search import Search
from logitkit.fitting.fitter import ThetaAxes
from logitkit.fitting.maximum import Maximum
from logitkit.fitting.posterior.smoothness import MOST_ROUNDS, UNSETTLED, Smoothness
from logitkit.matrices.source import bordered_sums

SETTLED_GAIN = 1e-6  # Of a descent under the new strengths.


def join_prior(search: Search, plain: Maximum, axes: ThetaAxes, coef: np.ndarray) -> tuple[np.ndarray, Maximum]:
    """Give the search's likelihood the prior of the fit without effects, and choose any curves' strengths anew.

    That choice is under Laplace's approximation. It returns a start for the search, and the fit with the new prior.
    """
    likelihood, prior, notes = search.likelihood, plain.prior, tuple[str, ...]()
    assert prior is not None
    likelihood.prior = prior.on(axes, np.pad(np.arange(len(prior.strengths)), (0, axes.n_thresholds)))
    if not prior.bends:
        return coef, plain
    point = search.by_laplace(coef)
    information = bordered_sums(likelihood.block.X, point.variance[None], squared=True)[0]
    smoothness = Smoothness(likelihood.prior, information)
    for _ in range(MOST_ROUNDS):
        root = WorkingModel(likelihood, point, search.moving).at(point.root).axes
        smoothness.improve(point.coef, point.by_coef, root @ root.T)
        before = point.value - likelihood.prior.at(point.coef)[0] + smoothness.prior.at(point.coef)[0]
        likelihood.prior = smoothness.prior
        point = search.by_laplace(point.coef, point.root, SETTLED_GAIN / 100)
        if before - point.value <= SETTLED_GAIN:
            break
    else:
        notes = (UNSETTLED,)
    return point.coef, replace(plain, prior=prior.as_chosen(likelihood.prior), notes=notes)
