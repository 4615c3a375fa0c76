"""The few comparisons that a linear program sees, and the passes that hold its answers against all of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from logitkit.inference.comparisons import Comparisons, in_tiles
from logitkit.inference.cones import ZERO, unit
from logitkit.sources.source import Block, Source

FEWEST_ADDED = 300  # In one pass; a program this small takes no longer than its own set-up.
ADDED_PER_DIRECTION = 3
CLEAR = 1e-13  # A margin this small beside its terms may be their rounding.
TWIN_DIGITS = 12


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
        # Writing every comparison out would cost a product for each direction of the span. Two random directions
        # show instead which it moves at all, roughly how far, and which are parallel.
        self._probes = np.random.default_rng(0).standard_normal((2, len(span))) @ span

    def holds(self, directions: np.ndarray, strictly: bool, added: int = FEWEST_ADDED) -> np.ndarray:
        """Which directions harm no comparison or, `strictly`, favour all that the span moves.

        One pass, which also adds to the set the comparisons that they harm most or favour least.
        """
        comparisons, span, probes, known = self.comparisons, self.span, self._probes, self._marks
        limit = max(added, ADDED_PER_DIRECTION * len(span))
        flat = unit(directions) @ span

        def on_block(block: Block) -> tuple[np.ndarray, _Tightest]:
            moved, probed = _moved(comparisons, probes, block)
            failures, least = np.zeros(len(flat), int), np.empty(moved.shape)
            for rows, tile in in_tiles(comparisons, block, len(flat)):
                margins, sizes = comparisons.margins(tile, flat), comparisons.magnitudes(tile, flat)
                failed = margins <= CLEAR * sizes if strictly else margins < -ZERO * np.hypot(*probed[..., rows])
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
        return failures == 0

    def reach(self, ray: np.ndarray, fitted: np.ndarray, far: float) -> Reach:
        """How far along the ray from the fit every separated margin is `far`, and more where weights are uneven."""
        comparisons, probes, flat = self.comparisons, self._probes, (ray @ self.span)[None]

        def weight_range(block: Block) -> list[float]:
            weight = block.outcome.weights()
            return [weight[weight > 0].min(), weight.max()] if weight.any() else []

        needed = far + np.ptp(np.log(self.source.sum(weight_range)))

        def on_block(block: Block) -> tuple[Any, ...]:
            present, moved = comparisons.present(block), _moved(comparisons, probes, block)[0]
            now = comparisons.fitted(block, fitted)
            distances = (needed - now[moved]) / comparisons.margins(block, flat)[0][moved]
            counts = present.any(axis=0).sum(), moved.any(axis=0).sum(), (present & ~moved).sum()
            return [distances.max(initial=0.0)], *counts

        distances, n_rows, n_separated, n_tied = self.source.sum(on_block)
        return Reach(max(distances), int(n_rows), int(n_separated), not n_tied)


def _moved(comparisons: Comparisons, probes: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Which comparisons the span moves, and the probes' margins."""
    probed = comparisons.margins(block, probes)
    moved = (np.abs(probed) > ZERO * comparisons.magnitudes(block, probes)).any(axis=0)
    return moved & comparisons.present(block), probed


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
