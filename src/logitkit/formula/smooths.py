"""The basis of `s()`: a natural cubic spline, in columns that make its penalty a ridge.

The first column is a straight line, which is free. The others are the bends, scaled so that the integral of the squared
second derivative is the sum of their squared coefficients (Wood 2017).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from logitkit.formula.nodes import MAX_BENDS, MAX_CURVES, Node, Piecewise
from logitkit.formula.summaries import SKETCH_SIZE, Quantiles
from logitkit.formula.terms import NumericFactor, Term
from logitkit.runtime.errors import InputError

# Distances are in spans: the range of the middle four fifths of the distinct values.
TAIL = 0.1
OUTLYING = 3  # A value further than this from that range takes no part in placing the knots.
LONGEST_PIECE = 10  # A longer one counts as this long, so that a few far values cannot tilt the whole curve.
SHORTEST_PIECE = 1e-4  # Knots that are closer, such as values that differ by rounding, are one.
WIDEST_RANGE = 1e40  # And the narrowest is its inverse. A fit sums the sixth powers of distances.

STRAIGHT = "linear"  # The label of the first column.


class Curve(NamedTuple):
    """One function of a smooth's argument, with a smoothness of its own. `by` gives a term one for each level."""

    name: str
    term: Term
    columns: np.ndarray  # Of the design: the straight line, and then the bends.


def smooth_factor(name: str, x: Node, size: int, by: str | None, quantiles: Quantiles) -> NumericFactor:
    """With `size` knots, or one at each value if those are fewer. Its columns have a mean of 0."""
    low, high = quantiles.low, quantiles.high
    if low == high:  # The fit reports it as aliased, as it would the column itself.
        return NumericFactor(name, (Piecewise(x, (), (low,), ((0.0, 1.0, 0.0, 0.0),)),), (STRAIGHT,), 0.0, True, by)
    if not 1 / WIDEST_RANGE < high - low < WIDEST_RANGE:
        raise InputError(f"The values in {name} are too large or too small for it. Change their units.")
    knots, span = _knots(quantiles, size)
    origins, pieces = np.append(low, knots), _pieces(knots, span)
    at = np.searchsorted(knots, quantiles.points, side="right")
    powers = (quantiles.points - origins[at])[:, None] ** np.arange(4) * quantiles.weights[:, None]
    moments = np.array([np.bincount(at, power, len(origins)) for power in powers.T])
    pieces[:, :, 0] -= np.einsum("cpk,kp->c", pieces, moments)[:, None] / quantiles.weights.sum()
    breaks, starts = tuple(knots.tolist()), tuple(origins.tolist())
    nodes = tuple(Piecewise(x, breaks, starts, tuple(map(tuple, column))) for column in pieces.tolist())
    return NumericFactor(name, nodes, (STRAIGHT, *map(str, range(1, len(nodes)))), 0.0, True, by)


def _knots(quantiles: Quantiles, size: int) -> tuple[np.ndarray, float]:
    """At evenly spaced ranks of the distinct values, and around any outliers; with the span."""
    points, ends = quantiles.points.astype(float), [quantiles.low, quantiles.high]
    shares = np.ones(len(points))  # A tied value counts once.
    if len(points) > SKETCH_SIZE:  # Rows in memory would have been thinned, which passes over some of the rarest.
        shares = np.minimum(quantiles.weights / quantiles.weights.sum(), 1 / SKETCH_SIZE)
    first, last = np.searchsorted(np.cumsum(shares) / shares.sum(), [TAIL, 1 - TAIL])
    if len(middle := points[first + 1 : last]) < 2:
        knots = np.unique([*ends, *points])
        return _thinned(knots, np.ones(len(knots)), size), float(np.diff(knots).min())
    span = float(middle[-1] - middle[0])
    below, above = points < middle[0] - OUTLYING * span, points > middle[-1] + OUTLYING * span
    usual = ~below & ~above
    knots = _thinned(points[usual], shares[usual], size)
    # The extremes are knots. One that is near the usual values takes the place of their last.
    for side, end in zip((0, -1), ends, strict=True):
        knots[side] = end if abs(end - knots[side]) < span else knots[side]
    # So is the nearest outlier on each side, if a gap parts it from them.
    nearest = [x for x in (*points[below][-1:], *points[above][:1]) if not knots[0] - span < x < knots[-1] + span]
    knots = np.unique([*ends, *knots, *nearest])
    apart = knots[np.append(True, np.diff(knots) > SHORTEST_PIECE * span)]
    return np.append(apart[: max(len(apart) - 1, 1)], quantiles.high), span


def _thinned(points: np.ndarray, shares: np.ndarray, size: int) -> np.ndarray:
    """All of them, or else so many at evenly spaced ranks."""
    ranks = np.cumsum(shares) - shares / 2
    return points if len(points) <= size else np.interp(np.linspace(ranks[0], ranks[-1], size), ranks, points)


def _pieces(knots: np.ndarray, span: float) -> np.ndarray:
    """Columns by pieces by powers. The first and the last piece lie outside the knots, and are straight."""
    lengths = np.minimum(np.diff(knots) / span, LONGEST_PIECE)
    places, h = np.append(0, np.cumsum(lengths)), lengths[:, None]
    # The second derivative is linear between knots, and 0 at both ends. This is the Gram matrix of its inner values.
    gram = np.diag((lengths[:-1] + lengths[1:]) / 3)
    gram += (np.diag(lengths[1:-1], 1) + np.diag(lengths[1:-1], -1))[: len(gram), : len(gram)] / 6
    second = np.pad(np.linalg.inv(np.linalg.cholesky(gram)).T, [(1, 1), (0, 0)])
    slopes = _running(h * (second[:-1] + second[1:]) / 2)
    values = _running(h * slopes[:-1] + h**2 * (2 * second[:-1] + second[1:]) / 6)
    # Neither taking out a line nor turning the bends changes the penalty. They become orthogonal over the knots.
    centred = places - places.mean()
    tilt = centred @ values / (centred @ centred)
    values, slopes = values - values.mean(axis=0) - np.outer(centred, tilt), slopes - tilt
    turn = np.linalg.svd(values, full_matrices=False).Vh.T
    turn *= np.where(slopes[0] @ turn < 0, -1, 1)

    # By power and knot, with the line in front. Its slope is 1 in the units of x.
    terms = np.zeros((4, len(knots), len(knots) - 1))
    terms[0, :, 0], terms[1, :, 0] = span * centred, span
    terms[:3, :, 1:] = np.array([values, slopes, second / 2]) @ turn
    terms[3, :-1] = np.diff(terms[2], axis=0) / (3 * h)
    rates = lengths / np.diff(knots)
    terms = np.concatenate([terms[:, :1] * np.array([1, 1, 0, 0])[:, None, None], terms], axis=1)
    return terms.T * np.pad(rates, 1, mode="edge")[:, None] ** np.arange(4)


def _running(steps: np.ndarray) -> np.ndarray:
    """The sums of the rows before each, and of all."""
    return np.cumsum(np.pad(steps, [(1, 0), (0, 0)]), axis=0)


def curves_of(terms: Sequence[Term]) -> Iterator[Curve]:
    """A smooth has one for each combination of the columns that it is multiplied by."""
    for term in filter(lambda term: term.has_smooth, terms):
        start, levels = term.start, term.levels
        for block in term.blocks:
            widths = [coded.width for coded in block]
            axis = next(at for at, coded in enumerate(block) if coded.factor.is_smooth)
            columns = np.arange(start, start := start + math.prod(widths)).reshape(widths, order="F")
            for own in np.moveaxis(columns, axis, -1).reshape(-1, widths[axis]):
                within = ", ".join(map(str, levels[own[0] - term.start].values()))
                yield Curve(f"{term.name}[{within}]" if within else term.name, term, own)


def check_curves(terms: Sequence[Term]) -> None:
    curves = list(curves_of(terms))
    n_bends = sum(len(curve.columns) - 1 for curve in curves)
    if len(curves) > MAX_CURVES or n_bends > MAX_BENDS:
        raise InputError(
            f"The smooths make {len(curves):,} curves with {n_bends:,} penalised columns, and the limits are "
            f"{MAX_CURVES:,} and {MAX_BENDS:,}. Use fewer smooths, a smaller k, or fewer levels in by."
        )
