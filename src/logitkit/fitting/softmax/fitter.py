"""The softmax's likelihood, between the parameters that users see and the theta that solvers do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import nan

import numpy as np
from scipy.linalg import solve_triangular

from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum, ProfileTests
from logitkit.fitting.softmax.information import SoftmaxInformation
from logitkit.fitting.softmax.loss import Exact
from logitkit.fitting.softmax.maximum import is_too_wide, maximise_bounded, maximise_penalised, maximise_plain
from logitkit.inference.profiles import Profile, likelihood_profile
from logitkit.inference.rank import in_basis, without_aliases
from logitkit.responses.likelihood import Likelihood
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Columns
from logitkit.solvers.objective import Objective
from logitkit.solvers.smooth.choice import minimise
from logitkit.solvers.solution import REFIT, Stopping


@dataclass(frozen=True)
class SoftmaxFitter:
    likelihood: Likelihood
    baseline: int

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        """`start` is a theta for the columns as given."""
        objective, find = self.objective(columns), maximise_penalised if columns.penalty.is_active else maximise_plain
        start = None if start is None else columns.from_original(start)
        if columns.penalty.bounds:
            maximum = maximise_bounded(objective, stopping, start, find)
        else:
            maximum = find(objective, stopping, start, self.baseline)
        if separation := maximum.separation:
            signs = separation.signs[:, int(not columns.free[0]) :].ravel()
            flat = None
            if maximum.information is not None and separation.flat is not None:
                flat = np.array([self._parameters(columns, theta).coef.ravel() for theta in separation.flat])
            maximum = replace(maximum, separation=replace(separation, signs=signs, flat=flat))
        return self._parameters(columns, maximum.theta), maximum

    def without_aliases(self, columns: Columns) -> Columns:
        return without_aliases(columns)[0]

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        return self.objective(columns).evaluate(self.theta(columns, parameters)).loss

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        objective = self.objective(columns)
        if not columns.free.any():
            return objective.evaluate(np.zeros(objective.shape)).loss
        solution = minimise(objective, REFIT, start and self.theta(columns, start), has_minimum=False)
        return solution.point.loss if solution.converged else nan

    def information(self, columns: Columns, parameters: Parameters) -> SoftmaxInformation:
        exact = Exact(self.objective(columns), self.baseline)
        return exact.curvature(exact.with_hessian(self.theta(columns, parameters)))

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        objective, axes = in_basis(self.objective(columns))
        axes = np.kron(np.eye(objective.shape[0]), axes)
        theta = solve_triangular(axes, self.theta(columns, parameters).ravel())
        profile = likelihood_profile(Exact(objective), theta, objective.null_theta().ravel(), axes)
        return profile, self._combinations(columns)

    def objective(self, columns: Columns) -> Objective:
        return Objective(columns.source, columns.penalty, columns.free, self.likelihood, basis=columns.basis)

    def theta(self, columns: Columns, parameters: Parameters) -> np.ndarray:
        """With many classes it has a row for the baseline too."""
        coef = np.pad(parameters.coef, [(0, 0), (int(not columns.free[0]), 0)])
        return columns.from_original(np.insert(coef, self.baseline, 0.0, axis=0) if self.likelihood.symmetric else coef)

    def against_baseline(self, theta: np.ndarray) -> np.ndarray:
        return np.delete(theta - theta[self.baseline], self.baseline, axis=0) if self.likelihood.symmetric else theta

    def _parameters(self, columns: Columns, theta: np.ndarray) -> Parameters:
        theta = columns.to_original(theta)
        if self.likelihood.symmetric:
            # Only a lasso's coefficients need not sum to zero, and undoing the centre adds theirs to the intercepts.
            theta -= theta.mean(axis=0) * (columns.penalty.l1 == 0)
        return Parameters(self.against_baseline(theta)[:, int(not columns.free[0]) :], theta=theta)

    def _combinations(self, columns: Columns) -> np.ndarray:
        """A row for each coefficient, which gives it from `theta.ravel()`."""
        by_column = columns.to_original(np.eye(len(columns.free))).T[int(not columns.free[0]) :]
        return np.kron(self.against_baseline(np.eye(self.likelihood.n_logits)), by_column)


class FirthFitter(SoftmaxFitter):
    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        from logitkit.fitting.softmax.firth import firth

        if is_too_wide(objective := self.objective(columns)):
            raise InputError(
                f"Firth's method cannot fit {objective.shape[1]:,} coefficients. Use a penalty, such as alpha=1."
            )
        objective, aliases = without_aliases(objective)
        fit, first = firth(objective, stopping), int(not columns.free[0])
        maximum = Maximum(fit.theta, fit.loss, fit.converged, nan, fit.iterations, aliases)
        if fit.converged:
            tests = ProfileTests(fit.p_value[:, first:], fit.limits[..., first:])
            maximum = replace(
                maximum, information=SoftmaxInformation(objective, fit.theta, fit.hessian, 0), tests=tests
            )
        return self._parameters(columns, fit.theta), maximum

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        from logitkit.fitting.softmax.firth import penalised_profile

        profile, _ = penalised_profile(self.objective(columns), self.theta(columns, parameters))
        return profile, self._combinations(columns)

    def statistic(self, larger: Columns, held: np.ndarray) -> float:
        """The penalised likelihood ratio for theta·held = 0, both fits under the larger model's penalty."""
        from logitkit.fitting.softmax.firth import penalised_profile

        profile, descent = penalised_profile(self.objective(larger))
        return profile.rise(profile.restricted(held)) if descent.converged else nan
