"""Covariances for rows that are dependent within clusters, of one kind or of two that cross."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from logitkit.inference.variance.estimators import Covariance, corrected
from logitkit.inference.variance.information import EstimatingEquations, Penalised
from logitkit.inference.variance.leverages import Leverages
from logitkit.inference.variance.totals import added_up, by_cluster
from logitkit.runtime.errors import Caution, InputError
from logitkit.solvers.curvature.cholesky import Cholesky

FEW_CLUSTERS = 50  # With fewer, CR1 rejects too often to stand in for CR2.
MANY_CLUSTERS = 500  # With more, CR1 is the default: it is cheaper, and differs little.
# CR2 holds a matrix of the parameters for each cluster, twice over. These are the most entries in one such stack.
MOST_BY_DEFAULT = 2**25  # 270 MB, and some seconds.
MOST_IF_NEEDED = 2**27
NEGATIVE_EIGENVALUE = 1e-10  # An eigenvalue further below 0 than this share of the largest is not rounding.


@dataclass(frozen=True)
class Clustered:
    count: int  # Of the clusters that have weight.
    correction: str | None = None  # "CR1" or "CR2", if the user chose.

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        wanted = self.correction or ("CR2" if self.count <= MANY_CLUSTERS else "CR1")
        if wanted == "CR1" or self.count < 2 or not len(equations.inverse) or equations.cluster_sums is None:
            return _first_order(equations)
        needed = self.correction is not None or self.count < FEW_CLUSTERS
        most = math.isqrt((MOST_IF_NEEDED if needed else MOST_BY_DEFAULT) // self.count)
        if (sums := equations.cluster_sums(most)) is None:
            limit = f"With {self.count:,} clusters, CR2 errors are for at most {most:,} parameters"
            if needed:
                raise InputError(f'{limit}, and this model has more. Use cov="CR1", or fewer terms.')
            return _first_order(equations)._replace(notes=(Caution(f"{limit} by default, so these are CR1."),))
        if len(sums.clusters) < 2:
            return _first_order(equations)
        penalty, bias = np.zeros(sums.scores.shape[1]), 0.0
        if isinstance(equations, Penalised):
            penalty, bias = equations.penalty, equations.bias_root @ equations.bias_root.T
        leverages = Leverages.of(sums, len(equations.inverse), penalty)
        return Covariance("CR2", leverages.covariance() + bias, df=len(sums.clusters) - 1.0, leverages=leverages)


@dataclass(frozen=True)
class TwoWay:
    """Cameron, Gelbach and Miller (2011). A block's clusters number the pairs: first·`n_second` + second."""

    n_second: int

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        pairs = equations.source.sum(partial(by_cluster, equations.scores()))
        totals = [added_up(pairs.sums, numbers)[1] for numbers in np.divmod(pairs.clusters, self.n_second)]
        first, second, both = (_of_totals(equations, sums) for sums in (*totals, pairs.sums))
        if first.matrix is None or second.matrix is None:
            return first if first.matrix is None else second
        found = first._replace(matrix=first.matrix + second.matrix - both.matrix, df=min(first.df, second.df))
        return _without_negative_variances(found, equations.inverse)


def _first_order(equations: EstimatingEquations) -> Covariance:
    return _of_totals(equations, equations.source.sum(partial(by_cluster, equations.scores())).sums)


def _of_totals(equations: EstimatingEquations, sums: np.ndarray) -> Covariance:
    found = corrected("cluster", equations.sandwich(sums.T @ sums), len(sums), 1, "clusters")
    return found._replace(df=len(sums) - 1.0)


def _without_negative_variances(found: Covariance, model: np.ndarray) -> Covariance:
    """Eigenvalues are taken against the `model`'s covariance, so that the result does not depend on units or coding."""
    assert found.matrix is not None
    root = Cholesky(model).root
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, found.matrix).T))
    if values.min(initial=0) >= -NEGATIVE_EIGENVALUE * values.max(initial=0):
        return found
    positive = root @ vectors * np.sqrt(values.clip(0))
    note = (
        "The two-way formula gave some combinations of the coefficients a negative variance, as it can with few "
        "clusters. Those were raised to 0, which can only widen the errors."
    )
    return found._replace(matrix=positive @ positive.T, notes=(note,))
