"""Questions about the cone {d : rows·d ≥ 0}, for rows of length 1 held in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from logitkit.inference.comparisons import Comparisons, in_tiles
from logitkit.matrices.source import Block, Source
from logitkit.solvers.curvature.cholesky import Cholesky

ZERO = 1e-9  # A product of unit vectors this small is the rounding of a zero.
CENTRING_STEPS = 60
TOWARDS_FACE = 0.8  # A centring step goes at most this share of the way.
MOST_ROUNDS = 100
FEWEST_ADDED = 300  # In one pass; a program this small takes no longer than its own set-up.
ADDED_PER_DIRECTION = 3
CLEAR = 1e-13  # A margin this small beside its terms may be their rounding.
TWIN_DIGITS = 12


def interior(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A direction that is positive on every row that any is, and a mask of the other rows. None on failure.

    One linear program: maximise Σ t subject to rows·d ≥ t and 0 ≤ t ≤ 1. A cone holds every multiple of its
    directions, so each t is 0 or 1 at the optimum.
    """
    from scipy.optimize import linprog

    n, size = rows.shape
    result = linprog(
        np.append(np.zeros(size), -np.ones(n)),
        sparse.hstack([sparse.csr_array(-rows), sparse.identity(n)]),
        np.zeros(n),
        bounds=[(None, None)] * size + [(0, 1)] * n,
    )
    return (result.x[:size], result.x[size:] < 0.5) if result.success else None


def null_space(rows: np.ndarray) -> np.ndarray:
    """A basis, as rows, of the directions on which all these vanish. It is as sparse as elimination leaves it."""
    upper, order = qr(rows, mode="r", pivoting=True)
    rank, size = np.count_nonzero(np.abs(upper.diagonal()) > ZERO), rows.shape[1]
    basis = np.empty((size - rank, size))
    basis[:, order[:rank]] = -solve_triangular(upper[:rank, :rank], upper[:rank, rank:]).T
    basis[:, order[rank:]] = np.eye(size - rank)
    return basis


def held_by_single_rows(rows: np.ndarray, forms: np.ndarray) -> np.ndarray:
    """Which forms are never negative on the cone because each coordinate that they use has a known sign."""
    single = rows[np.count_nonzero(rows, axis=1) == 1]
    rising, falling = (single > 0).any(axis=0), (single < 0).any(axis=0)
    return (((forms <= 0) | rising) & ((forms >= 0) | falling)).all(axis=1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each at length 1, unless it is 0."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def centre(rows: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis, as columns, in which the cone is about as wide as it is long; and its centre in that basis.

    They come from the minimum of m·|d|²/2 − Σ log(row·d) over m rows, and the Hessian there: the analytic centre
    and Dikin's ellipsoid (Boyd and Vandenberghe 2004, section 8.5). Newton's method starts `inside`.
    """
    rows = rows[rows @ inside > 0]  # Rounding can put the start on a face.
    (m, size), point, basis = rows.shape, unit(inside), np.eye(len(inside))
    for _ in range(CENTRING_STEPS):
        # In the last step's basis the Hessian is near the identity, so its factor keeps its digits.
        scaled = rows @ basis / (rows @ point)[:, None]
        factor = Cholesky(scaled.T @ scaled + max(m, 1) * basis.T @ basis)
        turn = solve_triangular(factor.lower.T / factor.scale, np.eye(size))
        pull = (scaled.sum(axis=0) - m * point @ basis) @ turn
        basis = basis @ turn
        if pull @ pull < size:
            break
        point = point + basis @ pull / max(1, -(scaled @ (turn @ pull)).min() / TOWARDS_FACE)
    return basis, np.linalg.solve(basis, point)


def escape(rows: np.ndarray, form: np.ndarray) -> tuple[np.ndarray | None, int]:
    """A direction inside the cone on which the form is negative, if there is one; and the operations spent.

    It is the shortest d with rows·d ≥ 1 and form·d ≤ −1, by non-negative least squares (Lawson and Hanson 1974,
    chapter 23). That starts with the rows most like the form, and takes in those that its answer harms.
    """
    from scipy.optimize import nnls

    size, work = len(form), 0
    used, last_axis = np.argsort(-rows @ form)[:size], np.append(np.zeros(size), 1)
    for _ in range(MOST_ROUNDS):
        bounds = np.vstack([rows[used], -form])
        shares, distance = nnls(np.vstack([bounds.T, np.ones(len(bounds))]), last_axis, maxiter=30 * len(bounds))
        work += bounds.size * int(np.count_nonzero(shares)) + rows.size
        if distance < ZERO:
            return None, work
        way_out = shares @ bounds
        margins = rows @ way_out
        tightest = np.argsort(margins)[: size // 2 + 1]
        if margins.min(initial=1) > 0 or np.isin(tightest, used).all():
            break
        used = np.union1d(used[shares[:-1] > 0], tightest)
    return unit(way_out), work


# The few comparisons that a linear program sees, and the passes that hold its answers against all of them.


class Reach(NamedTuple):
    distance: float  # Along a direction, to where every comparison that it favours is far out.
    n_rows: int
    n_separated: int
    complete: bool


@dataclass(frozen=True)
class _Tightest:
    """Up to `limit` distinct comparisons, those with the least slack."""

    limit: int
    slack: np.ndarray
    marks: np.ndarray  # Equal for comparisons whose forms are parallel.
    rows: np.ndarray

    def __add__(self, other: _Tightest) -> _Tightest:
        pairs = (self.slack, other.slack), (self.marks, other.marks), (self.rows, other.rows)
        return _Tightest(self.limit, *map(np.concatenate, pairs)).trimmed()

    def trimmed(self) -> _Tightest:
        distinct = np.unique(self.marks, return_index=True)[1]
        chosen = distinct[np.argsort(self.slack[distinct], kind="stable")[: self.limit]]
        return _Tightest(self.limit, self.slack[chosen], self.marks[chosen], self.rows[chosen])


class WorkingSet:
    """Directions here are coordinates in `span`, and `rows` are comparisons in the same, of length 1."""

    def __init__(self, source: Source, comparisons: Comparisons, span: np.ndarray) -> None:
        self.source, self.comparisons, self.span = source, comparisons, span
        self.rows, self._marks = np.empty((0, len(span))), np.empty(0)
        self.is_whole = False  # It has every comparison that the span moves, or one that is parallel.
        # Writing every comparison out would cost a product for each direction of the span. Two random directions
        # show instead which it moves at all, roughly how far, and which are parallel.
        self._probes = np.random.default_rng(0).standard_normal((2, len(span))) @ span

    def holds(self, directions: np.ndarray, strictly: bool, added: int = FEWEST_ADDED) -> np.ndarray:
        """Which directions harm no comparison or, `strictly`, favour all that the span moves.

        At most one pass, which also adds to the set the comparisons that they harm most or favour least.
        """
        if self.is_whole and not strictly:
            return (self.rows @ unit(directions).T >= -ZERO).all(axis=0)
        comparisons, span, probes, known = self.comparisons, self.span, self._probes, self._marks
        limit = max(added, ADDED_PER_DIRECTION * len(span))
        flat = unit(directions) @ span

        def on_block(block: Block) -> tuple[np.ndarray, _Tightest]:
            block, moved, probed = _moved(comparisons, probes, block)
            failures, least = np.zeros(len(flat), int), np.empty(moved.shape)
            for rows, tile in in_tiles(comparisons, block, len(flat)):
                margins = comparisons.margins(tile, flat)
                if strictly:
                    failed = margins <= CLEAR * comparisons.magnitudes(tile, flat)
                else:
                    failed = margins < -ZERO * np.linalg.norm(probed[..., rows], axis=0)
                failures += np.count_nonzero(failed & moved[:, rows], axis=(1, 2))
                least[:, rows] = margins.min(axis=0)
            first, second = probed[:, moved]
            marks = np.arctan2(first, second).round(TWIN_DIGITS)
            new = ~np.isin(marks, known)
            slack = least[moved] / np.hypot(first, second)
            places = _Tightest(limit, slack[new], marks[new], np.argwhere(moved)[new]).trimmed()
            return failures, _Tightest(
                limit, places.slack, places.marks, _write_out(comparisons, span, block, places.rows)
            )

        failures, tightest = self.source.sum(on_block)
        self.rows, self._marks = np.vstack([self.rows, tightest.rows]), np.append(known, tightest.marks)
        self.is_whole = len(tightest.rows) < limit
        return failures == 0

    def reach(self, ray: np.ndarray, fitted: np.ndarray, far: float) -> Reach:
        """How far along the ray from the fit every separated margin is `far`, and more where weights are uneven."""
        comparisons, probes, flat = self.comparisons, self._probes, (ray @ self.span)[None]

        def weight_range(block: Block) -> list[float]:
            weight = block.outcome.weights()
            return [weight[weight > 0].min(), weight.max()] if weight.any() else []

        needed = far + np.ptp(np.log(self.source.sum(weight_range)))

        def on_block(block: Block) -> tuple[Any, ...]:
            present, (block, moved, _) = comparisons.present(block), _moved(comparisons, probes, block)
            now = comparisons.fitted(block, fitted)
            distances = (needed - now[moved]) / comparisons.margins(block, flat)[0][moved]
            counts = present.any(axis=0).sum(), moved.any(axis=0).sum(), present.sum() - moved.sum()
            return [distances.max(initial=0.0)], *counts

        distances, n_rows, n_separated, n_tied = self.source.sum(on_block)
        return Reach(max(distances), int(n_rows), int(n_separated), not n_tied)


def _moved(comparisons: Comparisons, probes: np.ndarray, block: Block) -> tuple[Block, np.ndarray, np.ndarray]:
    """The rows that the span may move, which of their comparisons it does move, and the probes' margins there."""
    probed = comparisons.margins(block, probes)
    touched = np.asarray(probed.any(axis=(0, 1)))
    touched[:1] = True  # So that the block is not empty.
    if not touched.all():
        block, probed = block.take(np.flatnonzero(touched)), probed[..., touched]
    moved = (np.abs(probed) > ZERO * comparisons.magnitudes(block, probes)).any(axis=0)
    return block, moved & comparisons.present(block), probed


def _write_out(comparisons: Comparisons, span: np.ndarray, block: Block, places: np.ndarray) -> np.ndarray:
    """The comparisons at these slots and rows, in the span's coordinates."""
    if not len(places):
        return np.empty((0, len(span)))
    slots, chosen, parts = places[:, 0], block.take(places[:, 1]), []
    for rows, tile in in_tiles(comparisons, chosen, len(span)):
        margins = comparisons.margins(tile, span)
        margins[np.abs(margins) <= ZERO * comparisons.magnitudes(tile, span)] = 0
        parts.append(margins[:, slots[rows], np.arange(margins.shape[2])].T)
    return unit(np.vstack(parts))
