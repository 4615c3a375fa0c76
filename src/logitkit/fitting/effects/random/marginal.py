"""The marginal likelihood and its exact gradient: Laplace's approximation, which quadrature then corrects.

The effects are root·u with u standard normal, so a row with random columns z has the logit x·coef + a·u, where
a = rootᵀz are its "loadings". With h(u) = loss + u·u/2, its minimum at the modes, and its Hessian H = I + Σ w·a·aᵀ
there, Laplace's minus log-likelihood is h + ½ log det H (Bates, Mächler, Bolker and Walker 2015).

The gradient follows the modes as they move. With r the residuals, c = ½·w′·aᵀH⁻¹a and v = H⁻¹·Σ c·a, it is
e = r + c − w·a·v by each row's logit, and e·u + w·H⁻¹a − r·v by its loadings. A correction's own slope by the logits
joins c, and its slope by the loadings is added at the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.logistic_terms import TermRows
from logitkit.fitting.effects.random.quadrature import Nest, RowExpansion, nests_of
from logitkit.fitting.effects.random.sparsity import BlockCholesky, Loadings, Sparsity
from logitkit.fitting.posterior.prior import ThetaPrior
from logitkit.matrices.source import Matrix, bordered_sums, logits
from logitkit.responses.binary import Binary, variance_slopes
from logitkit.runtime.blocks import add, tiles
from logitkit.runtime.compiling import kernel

MODE_ERROR = 1e-11  # The most that a further Newton step may move a mode.
NOISE = 1e-11  # Of the loss, relative, from modes that are that far off.
MOST_STEPS = 200
TILE = 2**21  # Values of X that are written out at a time.
DEAR_FACTOR = 200  # With more crossed effects, the search for the modes reuses an old Cholesky factor.
FAST_FALL = 0.3  # It does so for as long as each step is at most this share of the last.

Points = tuple[int, ...]  # Of the quadrature, along each of u's columns. All 1 is Laplace's approximation.


class Modes(NamedTuple):
    u: np.ndarray
    value: float  # Of h.
    rows: RowExpansion
    factor: BlockCholesky
    solved: np.ndarray  # H⁻¹a, by loadings.


class Marginal(NamedTuple):
    """Minus the log-likelihood at some parameters."""

    coef: np.ndarray  # Of the terms' columns, with the intercept's in front.
    root: np.ndarray  # Random columns by random columns.
    points: Points
    value: float
    by_coef: np.ndarray
    by_root: np.ndarray
    u: np.ndarray  # The modes.
    variance: np.ndarray  # Each row's w·p·(1 − p) at the modes.
    modes: Modes | None = None  # With the factor there. `OneColumnLikelihood` needs none.


class MarginalLikelihood:
    def __init__(self, terms: TermRows, Z: np.ndarray) -> None:
        """Its rows are the logistic terms. Z is random columns by rows."""
        self.block, self.groups, self.gaps = terms.block, terms.groups, terms.gaps
        self.Z, self.sparsity = Z, Sparsity(self.groups)
        self.prior: ThetaPrior | None = None  # On the coefficients. Its penalty joins the value.

    @cached_property
    def nests(self) -> list[Nest]:
        return nests_of(self.groups)

    def at(self, coef: np.ndarray, root: np.ndarray, points: Points) -> Marginal | None:
        """None where it cannot be computed."""
        return self._at(coef, root, points, None, False)

    def near(self, point: Marginal, coef: np.ndarray, root: np.ndarray, adjacent: bool = False) -> Marginal | None:
        """With that point's quadrature, and starting from its modes. They take only one step if it is `adjacent`."""
        return self._at(coef, root, point.points, point, adjacent)

    def with_points(self, point: Marginal, points: Points) -> Marginal | None:
        return self._at(point.coef, point.root, points, point, True)

    def laplace_hessian(self, point: Marginal) -> np.ndarray | None:
        """Of Laplace's approximation, by the coefficients and then the root, where a formula gives it."""
        return None

    def hessian_without_rows(self, coef: np.ndarray) -> np.ndarray:
        """Of the gaps and any prior, by the coefficients."""
        return self.prior.added_to(self.gaps.hessian(coef)) if self.prior else self.gaps.hessian(coef)

    def factor(self, point: Marginal) -> BlockCholesky:
        return point.modes.factor if point.modes else self.loadings(point.root).factor(point.variance)

    def loadings(self, root: np.ndarray) -> Loadings:
        return Loadings(self.sparsity, root.T @ self.Z if len(root) > 1 else root * self.Z)

    def _at(
        self, coef: np.ndarray, root: np.ndarray, points: Points, near: Marginal | None, adjacent: bool
    ) -> Marginal | None:
        value, gradient = add(self.gaps.at(coef), self.prior.at(coef) if self.prior else (0.0, 0.0))
        with np.errstate(all="ignore"):
            found = self._of_rows(coef, root, points, near, adjacent) if value < np.inf else None
        return found and found._replace(value=found.value + value, by_coef=found.by_coef + gradient)

    def _of_rows(
        self, coef: np.ndarray, root: np.ndarray, points: Points, near: Marginal | None, adjacent: bool
    ) -> Marginal | None:
        loadings, modes = self.loadings(root), near and near.modes
        if near is None or near.coef is not coef or near.root is not root:  # Otherwise only the points differ.
            modes = self._modes(logits(self.block.X, coef[None], self.block.outcome)[0], loadings, modes, adjacent)
        return modes and self._integrated(coef, root, points, loadings, modes)

    def _modes(self, fixed: np.ndarray, loadings: Loadings, near: Modes | None, adjacent: bool) -> Modes | None:
        """Newton's method, whose first step borrows the factor that is at hand."""
        outcome, step = self.block.outcome, np.zeros(self.sparsity.n_unknowns)
        u, factor = (np.zeros(len(step)), None) if near is None else (near.u, near.factor)
        thrifty = self.sparsity.pattern.n_tail > DEAR_FACTOR and not adjacent
        lowest, last_move = np.inf, np.inf
        for iteration in range(MOST_STEPS):
            z = loadings.times(u + step, fixed.copy())
            loss, (residual,) = Binary().residuals(z[None], outcome)
            if not (value := loss + float((u + step) @ (u + step)) / 2) <= lowest * (1 + NOISE):
                step = step / 2
                continue
            u, lowest = u + step, value
            gradient = loadings.sums(residual, u.copy())
            if factor and (thrifty or not iteration):
                before, step = np.abs(step).max(), factor.solve(-gradient)
                if not iteration or MODE_ERROR / 2 < np.abs(step).max() <= FAST_FALL * before:
                    continue
            variance = Binary().curvature(z[None], outcome).variance
            if not np.isfinite((factor := loadings.factor(variance)).log_determinant):
                break
            step = factor.solve(-gradient)
            move = np.abs(step).max()
            if adjacent or move <= MODE_ERROR or last_move <= move < np.sqrt(MODE_ERROR):  # Or only rounding is left.
                skew = variance_slopes(z) * (outcome.weight if outcome.weight.size else 1)
                solved = loadings.times_symmetric(factor.selected_inverse())
                return Modes(u, value, RowExpansion(z, residual, variance, skew), factor, solved)
            last_move = move
        return None

    def _integrated(
        self, coef: np.ndarray, root: np.ndarray, points: Points, loadings: Loadings, modes: Modes
    ) -> Marginal:
        u, value, rows, factor, solved = modes
        value += factor.log_determinant / 2
        by_logit = np.einsum("ci,ci->i", loadings.values, solved)
        by_logit *= rows.skew
        by_logit *= 0.5
        by_logit += rows.residual
        by_loadings = rows.variance * solved
        for nest in self.nests if max(points) > 1 else ():
            own = tuple(points[column] for column in nest.columns)
            if max(own) > 1:
                correction = nest.correction(self.block.outcome.weight, rows, loadings.values[nest.columns], own)
                value += correction.value
                by_logit += correction.by_logit
                by_loadings[nest.columns] += correction.by_loadings
        v = factor.solve(loadings.sums(by_logit, u.copy()))  # At the modes, the terms in r and u cancel.
        by_logit -= rows.variance * loadings.times(v, np.zeros(len(by_logit)))
        _add_modes_part(self.sparsity.unknowns, u, v, by_logit, rows.residual, by_loadings)
        by_coef = bordered_sums(self.block.X, by_logit[None])[0]
        return Marginal(coef, root, points, value, by_coef, self.Z @ by_loadings.T, u, rows.variance, modes)


def each_column(X: Matrix) -> Iterator[np.ndarray]:
    for own in (cuts := tiles(*X.shape[::-1], TILE, 1)):
        some = X if len(cuts) == 1 else X.columns(np.arange(X.shape[1])[own])
        yield from np.ascontiguousarray(some.to_array().T)


@kernel
def _add_modes_part(
    unknowns: np.ndarray, u: np.ndarray, v: np.ndarray, e: np.ndarray, r: np.ndarray, out: np.ndarray
) -> None:
    """out (m, n) += e·u − r·v at each row's own unknowns, for e and r (n,)."""
    for c in range(len(unknowns)):
        for i in range(e.size):
            out[c, i] += e[i] * u[unknowns[c, i]] - r[i] * v[unknowns[c, i]]
