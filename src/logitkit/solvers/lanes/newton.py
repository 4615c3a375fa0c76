"""Newton's method with conjugate gradients, for up to `LANES` ridges in step with each other.

Each lane has its own line search and its own lengths of step. All is in float32 until the end is near. A lane has
converged only if the certificate accepts its duality gap, which comes from X itself in float64.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitkit.matrices.memory import MemorySource
from logitkit.responses.binary import Binary
from logitkit.runtime.compiling import kernel
from logitkit.solvers.certificate import Certificate, Verdict
from logitkit.solvers.lanes.hessians import Hessians, price_of_hessians
from logitkit.solvers.lanes.losses import Losses
from logitkit.solvers.lanes.products import Products
from logitkit.solvers.lanes.registers import LANES, get, like, put
from logitkit.solvers.lanes.rows import LaneRows
from logitkit.solvers.lanes.workspace import Vectors, Workspace, borrowed
from logitkit.solvers.line_search import ROUNDING
from logitkit.solvers.solution import MOST_UNKNOWNS, Stopping

MOST_STEPS, MOST_ROUGH_STEPS, CAUTIOUS_STEPS = 40, 20, 2
# The lanes give up after this many products for each that is still open. A fit of its own, which has stronger
# solvers, would by then have been as quick.
PRODUCTS_PER_LANE, FEWEST_PRODUCTS = 60, 200
# On wide rows a fit of its own has no Hessian either, and would take the same products. So the lanes go on for longer.
PRODUCTS_PER_WIDE_LANE, FEW_ROWS_PER_COLUMN = 400, 3
ROUGH_VALUE = 1e-6  # The rounding of an objective from float32 logits, relative,
ROUGH_DECREMENT = 1e-7  # and a step's gain from which their gradients are no longer trusted.
# A solve leaves this share of its squared residual, and less as the optimum nears, down to what float32 can show.
LOOSEST, TIGHTEST, TIGHTENING = 0.04, 1e-9, 0.5
SPENT = TIGHTEST**1.5  # A lane that leaves less has only rounding to work on, and waits for the others.
# A sampled row stands for at most this share of the ridge in the Hessian, and for less as the optimum nears.
LARGEST_ROW_SHARE, THINNING = 0.4, 0.2
AIMED_SHARE = 0.5  # Of the gap wanted. The rest is for what a step's model leaves out.
SETTLED = 0.1  # After a step that gains a smaller share of the objective, the preconditioner is kept.
SUFFICIENT_FALL, BACKTRACK, MOST_BACKTRACKS = 1e-4, 0.4, 15


class Lane(NamedTuple):
    source: MemorySource  # The rows that the `LaneRows` were made of, with this lane's own y and weights.
    alpha: float  # What multiplies their ridge.
    start: np.ndarray | None = None  # A theta.


class Reached(NamedTuple):
    theta: np.ndarray
    loss: float
    converged: bool
    gap: float
    iterations: int


def minimise_together(rows: LaneRows, lanes: Sequence[Lane], stopping: Stopping) -> list[Reached]:
    """With an intercept, each lane must have some weight in both classes."""
    # A lane that overflows is not proved, and does not disturb the others.
    with np.errstate(all="ignore"), borrowed(rows) as space:
        search = _Search(rows, space, lanes, stopping)
        search.run()
        return search.reached()[: len(lanes)]


class _Search:
    """Arrays have a last axis along lanes. Spare lanes repeat the last."""

    def __init__(self, rows: LaneRows, space: Workspace, lanes: Sequence[Lane], stopping: Stopping) -> None:
        # Labels are the logits of one model, but each fold is a model of its own.
        self._rows, self._n_logits = rows, 1 if stopping.objective_only else len(lanes)
        lanes = [*lanes, *[lanes[-1]] * (LANES - len(lanes))]
        self._losses = Losses(rows, space, [lane.source.whole.outcome for lane in lanes])
        self._certificates = [Certificate(lane.source, stopping) for lane in lanes]
        self._alpha = np.array([lane.alpha for lane in lanes], float)

        self._space, self._coef, self._vectors = space, space.coef, space.vectors
        self._coef[:] = self._vectors.step[:] = 0
        if any(lane.start is None for lane in lanes):
            self._intercept = np.array([_null_intercept(lane) if rows.has_intercept else 0.0 for lane in lanes])
        else:
            starts = np.concatenate([lane.start for lane in lanes])
            self._intercept = starts[:, 0] + starts[:, 1:] @ rows.axes.mean
            self._coef[:] = rows.axes.from_columns(starts[:, 1:])

        self._hessians: Hessians | None = None
        self._is_exact, self._products, self._renewed_at = False, 0, 0
        self._open, self._steps = np.ones(LANES, bool), np.zeros(LANES, int)
        self._gap, self._intercept_step = np.full(LANES, np.inf), np.zeros(LANES)  # Only an exact point has a gap.

    def run(self) -> None:
        self._move(np.zeros(LANES))
        gain = np.full(LANES, np.inf)
        for count in range(MOST_STEPS + 1):
            wanted = self._examine()
            if not self._open.any() or count == MOST_STEPS or self._products >= self._most_products():
                break
            progress = min((gain / self._total)[self._open].max(), 1)
            row_share = LARGEST_ROW_SHARE * progress**THINNING
            products = Products(self._rows, self._space, np.where(self._open, row_share * self._alpha, np.inf))
            self._renew_preconditioner(products, has_moved=progress > SETTLED)
            gain, gap_left = self._solve(products, wanted)
            is_near = (gap_left <= wanted) | (gain <= ROUGH_DECREMENT * self._total)
            self._steps += self._open
            self._search_line(gain, exact=self._is_exact or is_near[self._open].all() or count >= MOST_ROUGH_STEPS)

    def reached(self) -> list[Reached]:
        axes, thetas = self._rows.axes, np.empty((LANES, 1 + len(self._coef)))
        thetas[:, 0] = self._intercept - axes.to_columns(self._coef, out=thetas[:, 1:]) @ axes.mean
        each = zip(thetas, self._losses.sums.loss.tolist(), self._verdicts(), self._steps.tolist(), strict=True)
        return [Reached(theta[None], loss, verdict.holds, verdict.gap, steps) for theta, loss, verdict, steps in each]

    def _examine(self) -> np.ndarray:
        """Find the gradients and gaps, close the lanes that are done, and return the gaps that are wanted."""
        squares = np.empty((1, LANES))
        _set_residual(self._losses.gradient(), self._coef, self._alpha[None], self._vectors.residual, squares)
        totals = zip(self._certificates, self._total.tolist(), strict=True)
        wanted = np.array([certificate.wanted_gap(total, self._n_logits) for certificate, total in totals])
        self._open &= np.isfinite(self._total + squares[0])
        if self._is_exact:
            before, self._gap = self._gap, self._losses.gap(squares[0], self._alpha)
            # More may be wanted than a proof needs, and rounding may not leave that much.
            is_proved, has_stalled = np.array([verdict.holds for verdict in self._verdicts()]), self._gap > before / 2
            self._open &= (self._gap > wanted) & ~(is_proved & has_stalled)
        return wanted

    def _renew_preconditioner(self, products: Products, has_moved: bool) -> None:
        """Narrow rows get Hessians whenever the products since the last have cost as much as new ones would."""
        rows, inverse_diagonal = self._rows, self._vectors.preconditioner
        if self._products - self._renewed_at > price_of_hessians(rows):
            self._hessians = Hessians(rows, self._space.curvature, products.diagonal(), self._alpha, self._open)
            self._renewed_at, inverse_diagonal[:] = self._products, 1
        elif has_moved and self._hessians is None:
            _invert(products.diagonal(), rows.diagonal_share, self._alpha[None], inverse_diagonal)

    def _solve(self, products: Products, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Newton's step, by conjugate gradients. It returns −gradient·step, and the gap that the model would leave."""
        losses, vectors, alpha, sums = self._losses, self._vectors, self._alpha, np.empty((1, LANES))
        vectors.step[:] = vectors.direction[:] = 0
        self._intercept_step = losses.intercept_step
        gain = self._intercept_step**2 * losses.sums.curvature
        turn = np.zeros(LANES)
        preconditioned, left, squares = self._advance(vectors.step, length=np.zeros(LANES))
        enough = left * np.clip((left / self._total) ** TIGHTENING, TIGHTEST, LOOSEST)
        spent = left * SPENT
        while self._products < self._most_products():
            if not (self._open & (left > enough) & (squares > 2 * alpha * AIMED_SHARE * wanted)).any():
                break
            _turn(vectors._replace(residual=preconditioned), turn[None], sums)
            product, bend, of_intercept = products.times(vectors.direction)
            bend += alpha * sums[0]
            moving = self._open & (left > spent) & (bend > 0)
            length = np.where(moving, left / bend, 0)
            self._intercept_step += length * of_intercept
            gain += length * left
            before, (preconditioned, left, squares) = left, self._advance(product, length)
            turn = np.where(moving, left / before, 0)
            self._products += 1
        return gain, squares / (2 * alpha)

    def _advance(self, product: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The new residual r after any Hessians, rᵀ·M⁻¹·r for the whole preconditioner M, and rᵀ·r."""
        residual, sums = self._vectors.residual, np.empty((2, LANES))
        _advance(self._vectors, product, self._alpha[None], length[None], sums)
        if self._hessians is None:
            return residual, sums[0], sums[1]
        solved = self._hessians.solve(residual)
        return solved, np.einsum("jk,jk->k", solved, residual, dtype=float), sums[1]

    def _search_line(self, gain: np.ndarray, exact: bool) -> None:
        """Go back along each lane's step until its objective has fallen."""
        ceiling = self._total * (1 + (ROUNDING if self._is_exact else ROUGH_VALUE))
        self._is_exact, length = exact, self._open * 1.0
        self._move(length)
        for _ in range(MOST_BACKTRACKS):
            too_far = self._open & ~(self._total <= ceiling - SUFFICIENT_FALL * length * gain)
            if not too_far.any():
                return
            self._move(change := too_far * (BACKTRACK - 1) * length)
            length += change
        self._open &= ~too_far
        self._move(too_far * -length)

    def _move(self, length: np.ndarray) -> None:
        """Along the step, and evaluate there."""
        squares, rough = np.empty((1, LANES)), self._vectors.direction
        _add_step(self._coef, self._vectors.step, length[None], rough, squares)
        self._intercept += length * self._intercept_step
        cautious = not self._is_exact and self._steps.max() < CAUTIOUS_STEPS
        loss = self._losses.evaluate(self._intercept, self._coef if self._is_exact else rough, cautious).loss
        self._total = loss + self._alpha * squares[0] / 2

    def _verdicts(self) -> list[Verdict]:
        return list(map(Certificate.by_gap, self._certificates, self._total.tolist(), self._gap.tolist()))

    def _most_products(self) -> int:
        n, p = self._rows.shape
        is_wide = p > max(MOST_UNKNOWNS, n / FEW_ROWS_PER_COLUMN)
        each = PRODUCTS_PER_WIDE_LANE if is_wide else PRODUCTS_PER_LANE
        return max(FEWEST_PRODUCTS, each * int(np.count_nonzero(self._open)))


def _null_intercept(lane: Lane) -> float:
    outcome, likelihood = lane.source.whole.outcome, Binary()
    totals = likelihood.class_totals(outcome)
    mean_offset = outcome.weights() @ outcome.offset / totals.sum() if outcome.offset.size else 0.0
    return float(likelihood.null_logits(totals)[0] - mean_offset)


# In the kernels, a number for each lane is an array of shape (1, lanes).


@kernel
def _add_step(coef: np.ndarray, step: np.ndarray, length: np.ndarray, rough: np.ndarray, squares: np.ndarray) -> None:
    """coef (p, lanes) += length·step. rough (p, lanes) becomes its copy, and squares its squared length."""
    total, factor = like(squares, 0), get(length, 0)
    for j in range(len(coef)):
        moved = get(coef, j) + factor * get(step, j)
        total += moved * moved
        put(coef, j, moved)
        put(rough, j, moved)
    put(squares, 0, total)


@kernel
def _set_residual(
    of_loss: np.ndarray, coef: np.ndarray, alpha: np.ndarray, residual: np.ndarray, squares: np.ndarray
) -> None:
    """residual (p, lanes) = −(of_loss + alpha·coef), and squares is its squared length before it is rounded."""
    total, ridge = like(squares, 0), get(alpha, 0)
    for j in range(len(coef)):
        gradient = ridge * get(coef, j) + get(of_loss, j)
        total += gradient * gradient
        put(residual, j, gradient * -1)
    put(squares, 0, total)


@kernel
def _invert(diagonal: np.ndarray, share: float, alpha: np.ndarray, out: np.ndarray) -> None:
    """out (p, lanes) = 1/(share·diagonal + alpha)."""
    ridge = like(out, get(alpha, 0))
    for j in range(len(out)):
        put(out, j, like(out, 1) / (get(diagonal, j) * share + ridge))


@kernel
def _turn(vectors: Vectors, turn: np.ndarray, sums: np.ndarray) -> None:
    """direction = preconditioner·residual + turn·direction, and sums[0] is its squared length."""
    _, residual, direction, preconditioner = vectors
    total, kept = like(sums, 0), like(direction, get(turn, 0))
    for j in range(len(direction)):
        turned = get(preconditioner, j) * get(residual, j) + kept * get(direction, j)
        total += turned * turned
        put(direction, j, turned)
    put(sums, 0, total)


@kernel
def _advance(vectors: Vectors, product: np.ndarray, alpha: np.ndarray, length: np.ndarray, sums: np.ndarray) -> None:
    """Go so far along the direction, whose product (p, lanes) lacks the ridge.

    sums (2, lanes) becomes the residual's squared length, with the preconditioner and without.
    """
    step, residual, direction, preconditioner = vectors
    ridge, factor = like(step, get(alpha, 0)), like(step, get(length, 0))
    preconditioned = plain = like(sums, 0)
    for j in range(len(step)):
        put(step, j, get(step, j) + factor * get(direction, j))
        left = get(residual, j) - factor * (get(product, j) + ridge * get(direction, j))
        put(residual, j, left)
        plain += left * left
        preconditioned += left * left * get(preconditioner, j)
    put(sums, 0, preconditioned)
    put(sums, 1, plain)
