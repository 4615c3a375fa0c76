"""Separation by columns and effects together. Linear programs over millions of effects are out of reach.

Newton's method drives separated rows far out. Taking from its theta the least-squares fit to the other rows' logits
leaves a direction that moves none of those. If it favours every row that is far out, that proves them separated. Rows
that it does not favour rejoin the others. That no more are separated is for the last Newton step on the rest to prove.

Thresholds need no test of their own. A direction that harms neither term of a row does not narrow the gap between them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.within.loss import AbsorbedLoss
from logitkit.fitting.effects.within.thresholds import Thresholds
from logitkit.fitting.effects.within.transformation import Within
from logitkit.inference.separation import DOUBTFUL, FAR, pattern

FAVOURED = 1e-6  # Of the largest logit. A smaller margin may be the rounding of a zero.
# Each test of a sign is a fit of its own. Signs are tested until one Newton step of each would take this long in all,
# so the tests take some seconds.
SIGN_NANOSECONDS = 1e8


class Witness(NamedTuple):
    """A direction that favours these rows. Of the rows that no earlier witness has, it moves no others."""

    theta: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    whole: Within
    rest: Within | None  # The rows that are not separated, if there are any.
    witnesses: list[Witness]

    @property
    def separated(self) -> np.ndarray:
        """Their places in the whole."""
        return np.concatenate([witness.rows for witness in self.witnesses])

    def far_out(self, theta: np.ndarray) -> np.ndarray:
        """From the rest's optimum, as a theta of the whole, to where the separated rows count for nothing."""
        whole, sides = self.whole, _sides(self.whole)
        others = np.ones(len(sides), bool)
        others[self.separated] = False
        for direction, rows in reversed(self.witnesses):
            z = whole.fitted_logits(theta)
            # The conditional likelihood sets a separated row against the others of its set, and not against 0.
            wanted = FAR + np.abs(z[others]).max(initial=0)
            lengths = (wanted - sides * z)[rows] / (sides * whole.logits(direction))[rows]
            theta = theta + max(lengths.max(), 1.0) * direction
        return theta

    def signs(self, along: np.ndarray) -> tuple[np.ndarray, bool]:
        """For each of the source's columns, which way it diverges; and whether each was tried both ways.

        `along` is their part in one separating direction.
        The separating directions are an open cone, so a coefficient has both signs in it if it is 0 somewhere in it.
        """
        whole, infinite = self.whole, self.whole.columns.free[1:]
        if self.rest is not None:
            infinite = np.count_nonzero(self.rest.aliases.null[:, 1:], axis=0) > 0
        signs = np.where(infinite, np.select([along > 0, along < 0], ["+", "-"], "±"), "")
        affordable = int(SIGN_NANOSECONDS / _step_nanoseconds(whole))
        for column in np.flatnonzero(infinite)[:affordable]:
            fewer = replace(whole.columns, free=whole.columns.free & (np.arange(-1, len(infinite)) != column))
            split = split_rows(Within.of(fewer, whole.terms, whole.order))
            if split is not None and len(split.separated) == len(self.separated):
                signs[column] = "±"
        return signs, int(infinite.sum()) <= affordable


def split_rows(whole: Within) -> Split | None:
    rest: Within | None = whole
    places, witnesses = np.arange(len(whole.order)), []
    while rest is not None and (found := _separate(rest)):
        direction, apart, fewer = found
        witnesses.append(Witness(whole.from_given(*rest.to_given(direction)), places[apart]))
        rest, places = fewer, places[~apart]
    if rest is not None and len(witnesses) > 1:  # A round knows only the aliases that it added to the earlier ones'.
        rest = Within.of(whole.columns, whole.terms, rest.order)
    return Split(whole, rest, witnesses) if witnesses else None


def _separate(within: Within) -> tuple[np.ndarray, np.ndarray, Within | None] | None:
    """A direction, a mask of the rows that it favours, and the others."""
    bare = replace(within, outcome=pattern(within.outcome), thresholds=Thresholds.none(within.width))
    theta = AbsorbedLoss(bare).approach().point.theta
    z, sides = within.logits(theta), _sides(within)
    apart = sides * z > -np.log(DOUBTFUL)
    if apart.all():
        return theta, apart, None
    while apart.any():
        rest = within.take(~apart)
        direction = theta - within.from_given(*rest.to_given(rest.least_squares(z[~apart])))
        moves = within.logits(direction)
        favoured = sides * moves > FAVOURED * np.abs(z).max()
        if favoured[apart].all():
            is_still = np.abs(moves[~apart]).max() <= FAVOURED * np.abs(moves[apart]).min()
            return (direction, apart, rest) if is_still else None
        apart &= favoured
    return None


def _step_nanoseconds(within: Within) -> float:
    """A rough cost of one Newton step: each row's loss and its part of the Hessian, and the interpreter's share."""
    return len(within.order) * (30 + within.width**2 / 10) + 5e5


def _sides(within: Within) -> np.ndarray:
    """1 for an event, -1 for none, and 0 for a row of trials with both."""
    return (within.outcome.y == 1) * 1.0 - (within.outcome.y == 0)
