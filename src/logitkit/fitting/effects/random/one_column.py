"""The marginal likelihood with a single random column, such as an intercept. Each group is then an integral of its own.

A group's h is as in `marginal`, with the loadings sd·column. At its mode u, and with s = 1/√h″, a rule with nodes x
gives G = −log(s·Σ weight·exp(x²/2 − h(u + s·x))). The gradient follows u and s as they move: it adds to G the
conditions h′ = 0 and h″ = 1/s², with the multipliers that cancel G's slopes by u and by s.

Laplace's approximation has its exact Hessian too: that of the same sum along the first-order moves of u and s. The rows
are sorted by group, so they need no factor, stay in the cache and are shared among threads.
"""

from __future__ import annotations

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from logitkit.fitting.effects.logistic_terms import TermRows
from logitkit.fitting.effects.random.marginal import MOST_STEPS, Marginal, MarginalLikelihood, Points, each_column
from logitkit.fitting.effects.within.factors import sorting_order
from logitkit.matrices.building import from_array
from logitkit.matrices.source import Block
from logitkit.responses.binary import loss_and_residual, variance_at
from logitkit.runtime.compiling import helper, kernel
from logitkit.runtime.elementary import exp_negative, log1p
from logitkit.runtime.threads import shared_sum

SPAN_ROWS = 2**14  # With fewer, the threads wait for each other at the interpreter.
MOST_COLUMNS, MOST_VALUES = 200, 2**26  # Of X, which is written out. With more columns, differences cost less.
LAST_MOVE = 1e-6  # Of a mode, and of its effect. Newton's step leaves an error of about its square.
TOWARDS_END = 0.75  # The longest step, as a share of the mode's bracket. It keeps Newton's method from cycling.

# Each row's group, counted from the first among them; its y, weight and random column; and its logit without effects.
Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Derivatives = tuple[np.ndarray, np.ndarray]  # As `_differentiate` fills them: by row (5, n), and by group (5, groups).


class _Span(NamedTuple):
    """Some whole groups."""

    groups: slice
    rows: slice
    group: np.ndarray  # As in `Rows`.


def suits_one_column(terms: TermRows) -> bool:
    n, width = terms.block.X.shape
    return sum(len(group.terms) for group in terms.groups) == 1 and width <= MOST_COLUMNS and n * width <= MOST_VALUES


class OneColumnLikelihood(MarginalLikelihood):
    def __init__(self, terms: TermRows, Z: np.ndarray) -> None:
        """It keeps the rows sorted by group."""
        (group,), (X, outcome, *_) = terms.groups, terms.block
        order = sorting_order(group.codes, group.n_levels)
        self._X = np.ones((1 + X.shape[1], len(order)))  # Columns by rows, with the intercept's first.
        for j, column in enumerate(each_column(X), 1):
            column.take(order, out=self._X[j], mode="wrap")
        block, self._weight = Block(from_array(self._X[1:].T), outcome.take(order)), outcome.weights()[order]
        super().__init__(terms._replace(block=block, groups=[group.take(order)]), Z[:, order])

        codes, self._spans = self.groups[0].codes, list[_Span]()
        step = len(codes) // (len(codes) // SPAN_ROWS // 2 * 2 or 1) + 1  # An even number, so threads end together.
        for first, end in pairwise(np.unique([0, *codes[step::step], group.n_levels]).astype(codes.dtype)):
            rows = slice(*codes.searchsorted([first, end]))
            self._spans.append(_Span(slice(first, end), rows, (codes[rows] - first).astype(np.uint32)))

    def laplace_hessian(self, point: Marginal) -> np.ndarray:
        sd, size = point.root.item(), len(point.coef) + 1

        def on_span(span: _Span) -> np.ndarray:
            (rows, at_mode, at_node, scratch), u = self._work(span, point.coef), point.u[span.groups]
            _integrate(rows, sd, _rule(1), u, at_mode, at_node, scratch)
            moves, weighted = np.empty((2, size, len(span.group) + 2 * len(u)))
            moves[:-1, : len(span.group)], moves[-1] = self._X[:, span.rows], 0
            of_product = np.zeros((size, size))
            _follow_modes(rows, sd, u, at_mode, scratch, moves, weighted, of_product[-1])
            return weighted @ moves.T + of_product + of_product.T

        return shared_sum(on_span, self._spans) + np.pad(self.hessian_without_rows(point.coef), (0, 1))

    def _of_rows(
        self, coef: np.ndarray, root: np.ndarray, points: Points, near: Marginal | None, adjacent: bool
    ) -> Marginal | None:
        modes = np.zeros(self.sparsity.n_unknowns) if near is None else near.u.copy()
        sd, rule, variance = root.item(), _rule(*points), np.empty(self.Z.size)

        def on_span(span: _Span) -> tuple[float, np.ndarray, np.ndarray]:
            (rows, at_mode, at_node, scratch), u = self._work(span, coef), modes[span.groups]
            found = _find_modes(rows, sd, 1 if adjacent else MOST_STEPS, u, at_mode, scratch) or adjacent
            value, by_sd = _integrate(rows, sd, rule, u, at_mode, at_node, scratch)
            by_logit, variance[span.rows] = at_mode[0][1:3]
            return value if found else np.nan, self._X[:, span.rows] @ by_logit, np.array([[by_sd]])

        found = Marginal(coef, root, points, *shared_sum(on_span, self._spans), modes, variance)
        return None if np.isnan(found.value) else found

    def _work(self, span: _Span, coef: np.ndarray) -> tuple[Rows, Derivatives, Derivatives, np.ndarray]:
        """With room for the derivatives at the modes and at a node, and for six more values for each group."""
        y, _, offset, *_ = self.block.outcome.take(span.rows)
        fixed = coef @ self._X[:, span.rows] + (offset if offset.size else 0)
        by_row, by_group = np.empty((7, len(y))), np.empty((13, span.groups.stop - span.groups.start))
        rows = span.group, y, self._weight[span.rows], self.Z[0, span.rows], fixed
        return rows, (by_row[:5], by_group[:5]), (by_row[5:], by_group[5:7]), by_group[7:]


@cache
def _rule(points: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The nodes that are not 0, their weights times exp(x²/2), and the weight at 0."""
    nodes, weights = roots_hermitenorm(points)
    weights = np.exp(np.log(weights / weights.sum()) + nodes**2 / 2)
    return nodes[nodes != 0], weights[nodes != 0], float(weights[nodes == 0].sum())


@helper
def _differentiate(rows: Rows, sd: float, u: np.ndarray, lowest: int, highest: int, out: Derivatives) -> None:
    """The derivatives of these orders at the effects sd·u: of each row's loss by its logit, and of each group's by its
    effect. The orders are constants, so the compiler leaves the others out.
    """
    (group, y, weight, column, fixed), (by_row, by_group) = rows, out
    for i in range(y.size):
        by_row[lowest, i] = fixed[i] + sd * column[i] * u[group[i]]
    for i in range(y.size):
        z, w = by_row[lowest, i], weight[i]
        (loss, residual), variance = loss_and_residual(z, y[i]), variance_at(z)
        found = loss, residual, variance, variance * (1 - 2 * (residual + y[i])), variance * (1 - 6 * variance)
        for order in range(lowest, highest + 1):
            by_row[order, i] = w * found[order]
    for order in range(lowest, highest + 1):
        for g in range(u.size):
            by_group[order, g] = 0.0
    for i in range(y.size):
        g, c = group[i], column[i]
        powers = 1.0, c, c * c, c * c * c, c * c * c * c
        for order in range(lowest, highest + 1):
            by_group[order, g] += powers[order] * by_row[order, i]


@kernel
def _find_modes(rows: Rows, sd: float, most_steps: int, u: np.ndarray, at: Derivatives, scratch: np.ndarray) -> bool:
    """Newton's method on u (groups,) in place, and whether it settled. `at` and scratch (2, groups) are overwritten."""
    slope, curvature, low, high = at[1][1], at[1][2], scratch[0], scratch[1]
    last_move = LAST_MOVE / max(abs(sd), 1.0)
    for g in range(u.size):
        low[g], high[g] = -np.inf, np.inf
    for _ in range(most_steps):
        _differentiate(rows, sd, u, 1, 2, at)
        n_moving = 0
        for g in range(u.size):
            mode, step = u[g], -(u[g] + sd * slope[g]) / (1 + sd * sd * curvature[g])
            below, above = low[g], high[g]
            below, above = (below if step < 0 else mode), (mode if step < 0 else above)
            longest = TOWARDS_END * (above - below)
            u[g], low[g], high[g] = mode + (np.copysign(longest, step) if abs(step) > longest else step), below, above
            n_moving += abs(step) > last_move
        if not n_moving:
            return True
    return False


@kernel
def _integrate(
    rows: Rows,
    sd: float,
    rule: tuple[np.ndarray, np.ndarray, float],
    u: np.ndarray,
    at_mode: Derivatives,
    at_node: Derivatives,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """Σ G and its slope by sd, at the modes u (groups,). It fills `at_mode`, with G's slopes in the residuals' place.

    `at_node` is overwritten. scratch (6, groups) ends with s in its first line, and the multipliers in its next two.
    """
    (group, _, _, column, _), (nodes, weights, central), (of_rows, of_groups) = rows, rule, at_mode
    s, by_u, by_s, by_sd, total, moved = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5]
    loss, slope, curvature, skew, by_logit = of_groups[0], of_groups[1], of_groups[2], of_groups[3], of_rows[1]
    _differentiate(rows, sd, u, 0, 4, at_mode)
    for g in range(u.size):
        s[g], total[g], by_s[g] = 1 / np.sqrt(1 + sd * sd * curvature[g]), central, 0.0
    for g in range(u.size):
        by_u[g], by_sd[g] = central * (u[g] + sd * slope[g]), central * u[g] * slope[g]
    for i in range(by_logit.size):
        by_logit[i] *= central

    for k in range(nodes.size):
        x, share, moved_slope = nodes[k], at_node[1][0], at_node[1][1]
        for g in range(u.size):
            moved[g] = u[g] + s[g] * x
        _differentiate(rows, sd, moved, 0, 1, at_node)
        for g in range(u.size):  # Each group's loss at the node makes way for its share.
            share[g] = weights[k] * exp_negative(loss[g] - share[g] + (u[g] * u[g] - moved[g] * moved[g]) / 2)
        for g in range(u.size):
            own, pull, through_sd = share[g], moved[g] + sd * moved_slope[g], moved[g] * moved_slope[g]
            total[g] += own
            by_u[g] += own * pull
            by_s[g] += own * pull * x
            by_sd[g] += own * through_sd
        for i in range(by_logit.size):
            by_logit[i] += share[group[i]] * at_node[0][1, i]

    value, slope_by_sd = 0.0, 0.0
    for g in range(u.size):  # The multipliers take the places of the slopes that they cancel.
        unit, variance = 1 / total[g], s[g] * s[g]
        of_s = variance * (1 - s[g] * by_s[g] * unit) / 2
        of_u = -variance * (by_u[g] * unit + of_s * sd * sd * sd * skew[g])
        value += loss[g] + (u[g] * u[g] + log1p((1 + sd * sd * curvature[g]) * unit * unit - 1)) / 2
        slope_by_sd += by_sd[g] * unit + of_u * (slope[g] + sd * u[g] * curvature[g])
        slope_by_sd += of_s * sd * (2 * curvature[g] + sd * u[g] * skew[g])
        total[g], by_u[g], by_s[g] = unit, of_u, of_s
    for i in range(by_logit.size):
        g, a = group[i], sd * column[i]
        by_logit[i] = by_logit[i] * total[g] + a * (by_u[g] * of_rows[2, i] + by_s[g] * a * of_rows[3, i])
    return value, slope_by_sd


@kernel
def _follow_modes(
    rows: Rows,
    sd: float,
    u: np.ndarray,
    at: Derivatives,
    scratch: np.ndarray,
    moves: np.ndarray,
    weighted: np.ndarray,
    with_sd: np.ndarray,
) -> None:
    """How each row's logit, each mode and each h″ move with each parameter. `at` and `scratch` are from `_integrate`.

    Those are the three parts of each line of moves (parameters, n + 2·groups). The first starts as a column of X.
    `weighted` becomes the moves times their curvatures. with_sd (parameters,) gets the terms from sd·u being a product.
    """
    (group, _, _, column, _), (of_rows, of_groups), n, m = rows, at, rows[0].size, u.size
    s, of_u, of_s, of_slope, of_curvature = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    slope, curvature, skew, bend = of_groups[1], of_groups[2], of_groups[3], of_rows[4]
    for i in range(n):
        g, a = group[i], sd * column[i]
        bend[i] = of_rows[2, i] + a * (of_u[g] * of_rows[3, i] + of_s[g] * a * bend[i])
    for j in range(len(moves)):
        is_sd, dz, du, dh, total = 1.0 * (j == len(moves) - 1), moves[j, :n], moves[j, n:], moves[j, n + m :], 0.0
        for g in range(m):
            of_slope[g], of_curvature[g] = 0.0, 0.0
        for i in range(n):
            g, c, x, variance, third = group[i], column[i], dz[i], of_rows[2, i], of_rows[3, i]
            of_slope[g] += c * variance * x
            of_curvature[g] += c * c * third * x
        for g in range(m):
            mode = -s[g] * s[g] * (sd * of_slope[g] + is_sd * (slope[g] + sd * u[g] * curvature[g]))
            effect = sd * mode + is_sd * u[g]
            first, second = of_slope[g] + curvature[g] * effect, of_curvature[g] + skew[g] * effect
            total += mode * slope[g] + of_u[g] * (first + sd * mode * curvature[g])
            total += of_s[g] * (sd * (2 * second + sd * mode * skew[g]) + is_sd * curvature[g])
            du[g], dh[g] = mode, sd * (sd * second + 2 * is_sd * curvature[g])
        for i in range(n):
            dz[i] += column[i] * (sd * du[group[i]] + is_sd * u[group[i]])
            weighted[j, i] = bend[i] * dz[i]
        for g in range(m):
            weighted[j, n + g], weighted[j, n + m + g] = du[g], -2 * of_s[g] * of_s[g] * dh[g]
        with_sd[j] = total
