"""The posterior's curvature, and the rows' scores that a sandwich around it needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from logitkit.fitting.ordinal.information import Influences, totals_by_cluster
from logitkit.fitting.ordinal.loss import OrdinalLoss
from logitkit.fitting.posterior.loss import Posterior, PosteriorHessian
from logitkit.fitting.softmax.information import SoftmaxScores
from logitkit.inference.variance.information import ClusterSums, FindClusterSums, LinearInformation, Scores
from logitkit.inference.variance.totals import cluster_sums
from logitkit.responses.binary import Binary


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorInformation(LinearInformation):
    """Its working coordinates are the entries of theta that move. Sandwiches are for one logit, under smooths alone.

    Its axes are sparse, so that thousands of levels cost no more products than their covariance does.
    """

    posterior: Posterior
    theta: np.ndarray
    hessian: np.ndarray  # With the penalty's.
    penalty: np.ndarray  # The diagonal that the strengths add to it.
    pull_variance: np.ndarray  # Of the penalty's gradient at the true coefficients, under their prior.

    @classmethod
    def at(cls, posterior: Posterior, theta: np.ndarray, hessian: PosteriorHessian) -> PosteriorInformation:
        axes, moving, prior = posterior.axes, posterior.moving, posterior.prior
        estimated = axes.estimated.copy()
        estimated[axes.estimated] = moving[axes.moving]
        penalty = prior.strengths[moving]
        return cls(
            inverse=hessian.covariance,
            n_parameters=round(len(penalty) - penalty @ hessian.covariance.diagonal()),
            influences=lambda: posterior.source,
            axes=sparse.csr_array(axes.centred)[:, moving],
            estimated=estimated,
            centre=axes.centre,
            n_thresholds=axes.n_thresholds,
            n_logits=axes.n_logits,
            posterior=posterior,
            theta=theta,
            hessian=hessian.matrix,
            penalty=penalty,
            pull_variance=penalty * prior.dispersions[moving],
        )

    def diagonal(self) -> np.ndarray:
        found, identity = np.zeros(self.axes.shape[0]), np.eye(len(self.hessian))
        forth = sparse.csc_array(self.reported_root(identity, 0.0)[self.estimated])
        back = sparse.csr_array(splu(forth).solve(identity).T)
        found[self.estimated] = back.multiply(back @ self.hessian).sum(axis=1)
        return found[: len(found) - self.n_thresholds].reshape(self.n_logits, -1)

    @cached_property
    def bias_root(self) -> np.ndarray:
        return self.inverse * np.sqrt(self.pull_variance)

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        moving = self.posterior.moving
        return self.inverse @ meat[np.ix_(moving, moving)] @ self.inverse + self.bias_root @ self.bias_root.T

    def scores(self, left_out: bool = False) -> Scores:
        """Over all of theta."""
        moving, inverse = self.posterior.moving, None
        if isinstance(self.posterior.likelihood, OrdinalLoss):
            return Influences(self.theta, np.eye(len(moving)))
        if left_out:
            inverse = np.zeros((len(moving), len(moving)))
            inverse[np.ix_(moving, moving)] = self.inverse
        return SoftmaxScores(Binary(), self.theta[None], None, inverse)

    @property
    def cluster_sums(self) -> FindClusterSums:
        return self._cluster_sums

    def _cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        moving = self.posterior.moving
        if len(moving) > most_coordinates:
            return None
        if isinstance(scores := self.scores(), SoftmaxScores):
            return cluster_sums(self.source, partial(scores.by_cluster, moving[None]))
        influences = Influences(self.theta, np.eye(len(moving))[:, moving] @ self.inverse)
        sums = cluster_sums(self.source, partial(totals_by_cluster, influences, self.theta, moving))
        # As for any ordinal fit, the expected information gives only the leverages.
        return sums._replace(scores=sums.scores @ (sums.information.sum(axis=0) + np.diag(self.penalty)))
