"""The model's own covariance, and sandwiches as in Zeileis (2006) and R's sandwich and survey packages."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from logitkit.inference.variance.information import EstimatingEquations, Information, Scores
from logitkit.inference.variance.leverages import Leverages
from logitkit.inference.variance.small_sample import Satterthwaite
from logitkit.matrices.source import Block


class Covariance(NamedTuple):
    kind: str | None  # Its name in the model file.
    matrix: np.ndarray | None  # Over the information's working coordinates.
    why_not: str | None = None  # A sentence, if there is no matrix.
    notes: tuple[str, ...] = ()
    df: float = math.inf  # Of t, for tests and intervals. With infinitely many they are normal.
    leverages: Leverages | None = None  # If those give each combination its own degrees of freedom.

    @classmethod
    def none(cls, why_not: str) -> Covariance:
        return cls(None, None, why_not)

    def degrees(self, information: Information, withheld: np.ndarray) -> tuple[float, Satterthwaite | None]:
        """`Estimate.df` and `Estimate.small_sample`."""
        if self.leverages is None:
            return self.df, None
        found = self.leverages.satterthwaite(information.reported_root(np.eye(len(information.inverse)), 0.0))
        return float(np.min(found.df, where=~withheld & (found.df > 0), initial=self.df)), found


class Variance(Protocol):
    def __call__(self, equations: EstimatingEquations) -> Covariance:
        """One pass at most, unless it refits."""


class ModelBased:
    def __call__(self, equations: EstimatingEquations) -> Covariance:
        return Covariance("model", equations.inverse)


@dataclass(frozen=True)
class Robust:
    kind: str  # "HC0", "HC1", "HC3" or "sampling".
    weights_repeat: bool  # A weight counts copies of its row, each with a score of its own.
    n_observations: float
    sampled: bool = False  # With sampling weights, tests use t as a survey's do.

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        scores = equations.scores(left_out=self.kind == "HC3")
        meat, n_exact = equations.source.sum(partial(self._outer_products, scores))
        if n_exact:
            reason = f"HC3 errors are not defined, because the model fits {n_exact:,} of the rows exactly."
            return Covariance.none(f'{reason} Use cov="HC1".')
        spent = {"HC1": equations.n_parameters, "sampling": 1}.get(self.kind, 0)
        found = corrected(self.kind, equations.sandwich(meat), self.n_observations, spent, "observations")
        return found._replace(df=float(max(self.n_observations - equations.n_parameters, 0))) if self.sampled else found

    def _outer_products(self, scores: Scores, block: Block) -> tuple[np.ndarray, int]:
        weight, trials = block.outcome.weights(), block.outcome.trials
        if not self.weights_repeat:
            return scores.outer_products(block, np.ones(len(weight)))
        copies = weight / np.maximum(trials, 1) if trials.size else weight
        return scores.outer_products(block, np.where(weight > 0, copies, 1.0))


@dataclass(frozen=True)
class GivenDegrees:
    """Another estimator's covariance, with the degrees of freedom that the user chose."""

    variance: Variance
    df: float

    def __call__(self, equations: EstimatingEquations) -> Covariance:
        return self.variance(equations)._replace(df=self.df, leverages=None)


def corrected(kind: str, sandwich: np.ndarray, units: float, spent: int, what: str) -> Covariance:
    """For the degrees of freedom that the fit has spent."""
    if units <= spent:
        return Covariance.none(f"These sandwich errors need more {what} than {spent:,}, and the data has {units:g}.")
    return Covariance(kind, sandwich * (units / (units - spent)))
