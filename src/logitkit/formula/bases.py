"""Orthogonal polynomials and splines, as R defines them, written out as piecewise polynomials."""

from __future__ import annotations

import numpy as np

from logitkit.formula.nodes import Node, Piecewise, apply
from logitkit.formula.recipes import Spline
from logitkit.formula.summaries import Quadrature, Quantiles, lanczos
from logitkit.runtime.errors import InputError

SHOVE = 1 / 8  # As in R, a knot that falls on a boundary moves this share of the way to the next one.


def orthogonal_basis(name: str, x: Node, rule: Quadrature) -> tuple[Node, ...]:
    """R's `poly`: columns of length 1 that are orthogonal to each other and to the intercept."""
    diagonal, beside = lanczos(rule.points, rule.weights, rule.size)
    if not np.isfinite(diagonal).all():
        raise _out_of_range(name)
    if len(diagonal) < rule.size:
        raise InputError(
            f"{name} needs more distinct values than its degree, and the data has {len(diagonal)}. Lower the degree."
        )
    mean, spread = rule.origin + diagonal[0], beside[0]
    # In powers of the standardised column, whose recurrence has these coefficients.
    a, b = (np.array(diagonal) - (mean - rule.origin)) / spread, np.array(beside) / spread
    rows = np.zeros((rule.size, rule.size))
    rows[0, 0] = rule.weights.sum() ** -0.5
    for k in range(rule.size - 1):
        rows[k + 1] = (np.roll(rows[k], 1) - a[k] * rows[k] - (b[k - 1] * rows[k - 1] if k else 0)) / b[k]
    standard = apply("/", apply("-", x, mean), spread)
    return tuple(Piecewise(standard, (), (0.0,), (tuple(rows[k, : k + 1].tolist()),)) for k in range(1, rule.size))


def spline_basis(name: str, x: Node, spline: Spline, quantiles: Quantiles | None) -> tuple[Node, ...]:
    """R's `bs` or `ns` without an intercept. Past the boundary knots, each column is a straight line."""
    knots = _knots(name, spline, quantiles)
    breaks = np.unique(knots)
    padded = np.pad(knots, spline.degree, mode="edge")
    # Indexed by piece, column and power.
    pieces = np.array([_b_splines(padded, left, spline.degree) for left in breaks[:-1]])[:, 1:]
    powers, last = np.arange(spline.degree + 1), breaks[-1] - breaks[-2]
    # Takes the last piece to its value, slope and half its curvature at the upper boundary.
    to_end = np.array(
        [factor * last ** (powers - k) for k, factor in enumerate((1, powers, powers * (powers - 1) / 2))]
    )
    if spline.natural:
        curvatures = np.column_stack([pieces[0, :, 2], pieces[-1] @ to_end[2]])
        curvatures[:-3, 1] = 0  # Exactly: the sign of a rounding error here would choose another basis.
        straight_ends = np.linalg.qr(curvatures, mode="complete").Q[:, 2:]
        pieces = straight_ends.T @ pieces
    before, after = np.zeros((2, 1, *pieces.shape[1:]))
    before[0, :, :2], after[0, :, :2] = pieces[0, :, :2], pieces[-1] @ to_end[:2].T
    if not np.isfinite([before, after]).all() or not np.isfinite(pieces).all():
        raise _out_of_range(name)
    places = tuple(breaks.tolist())
    return tuple(
        Piecewise(x, places, (places[0], *places), tuple(map(tuple, column)))
        for column in np.concatenate([before, pieces, after]).transpose(1, 0, 2).tolist()
    )


def _out_of_range(name: str) -> InputError:
    return InputError(f"The values in {name} are too large or too small for it. Change their units.")


def _knots(name: str, spline: Spline, quantiles: Quantiles | None) -> np.ndarray:
    """The boundary knots with the inner ones between them."""
    if quantiles is None:
        raise InputError(f"{name} has no values between its bounds. Widen them.")
    low = quantiles.low if spline.lower is None else spline.lower
    high = quantiles.high if spline.upper is None else spline.upper
    if spline.knots and not low < spline.knots[0] <= spline.knots[-1] < high:
        raise InputError(f"The knots of {name} must lie strictly between {low:g} and {high:g}, its boundaries.")
    inner = np.array(spline.knots) if spline.knots else quantiles.values
    if low == high or (len(inner) and (inner[-1] == low or inner[0] == high)):
        raise _no_room_for_knots(name, quantiles, low, high)
    if low in inner:
        inner = np.where(inner == low, low + SHOVE * (inner[inner > low][0] - low), inner)
    if high in inner:
        inner = np.where(inner == high, high - SHOVE * (high - inner[inner < high][-1]), inner)
    return np.concatenate([[low], inner, [high]])


def _no_room_for_knots(name: str, quantiles: Quantiles, low: float, high: float) -> InputError:
    between = (low < quantiles.points) & (quantiles.points < high)
    points, weights = quantiles.points[between], quantiles.weights[between]
    if len(points) <= len(quantiles.values):
        return InputError(f"{name} has too few distinct values to place its knots. Give knots=[...], or use no spline.")
    tied = quantiles.values[0]
    share = quantiles.weights[quantiles.points == tied].sum() / quantiles.weights.sum()
    knots = np.unique(np.quantile(points, quantiles.probabilities, method="inverted_cdf", weights=weights))
    return InputError(
        f"In {name}, {share:.0%} of the values are tied at {tied:g}, and so is every knot at a quantile. In place "
        f"of df, give knots among the other values: knots=[{', '.join(f'{knot:.15g}' for knot in knots)}]."
    )


def _b_splines(knots: np.ndarray, left: float, degree: int) -> np.ndarray:
    """Every B-spline on the piece that starts at `left`, in powers of x − left (Cox and de Boor)."""
    splines = np.zeros((len(knots) - 1, degree + 1))
    splines[np.searchsorted(knots, left, side="right") - 1, 0] = 1
    for k in range(1, degree + 1):
        spans = (knots[k:] - knots[:-k])[:, None]
        scaled = np.divide(splines, spans, out=np.zeros_like(splines), where=spans > 0)
        rising = np.roll(scaled, 1, axis=1) + (left - knots[:-k, None]) * scaled  # (x − tᵢ)/(tᵢ₊ₖ − tᵢ)·Bᵢ
        splines = rising[:-1] + (splines - rising)[1:]
    return splines
