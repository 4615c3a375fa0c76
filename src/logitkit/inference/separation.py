"""Whether some direction favours some rows and harms none, so that the likelihood has no maximum.

That is separation (Albert and Anderson 1984). It is decided in two steps. Comparisons that are proved to overlap
confine such a direction to their null space, which is usually small or empty. Linear programs then search that
space, on a working set of comparisons that grows until their answer holds for every row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lu

from logitkit.inference import cones
from logitkit.inference.comparisons import Comparisons
from logitkit.inference.cones import MOST_ROUNDS, ZERO, WorkingSet, unit
from logitkit.inference.rank import reveal
from logitkit.matrices.source import Block, Source, for_host
from logitkit.responses.likelihood import Outcome
from logitkit.solvers.smooth.flat import OVERLAP
from logitkit.solvers.solution import Stopping

SIGN_WORK = 1e10  # Operations allowed for finding which signs are certain: some seconds.
VALUES_ADDED = 2**20  # To the working set in one pass. The more it holds, the fewer witnesses fail on the rest.
DOUBTFUL = 1e-6  # A comparison that the fit gives a smaller chance of losing is left to the linear programs.
MOST_CUTS = 8
FAR = 30  # A margin at which a row's share of the loss is 1e-13.
SEARCH = Stopping(max_iter=200)  # Newton gains one unit of margin a step, and stops by FAR.


def divergent_signs(working: WorkingSet, ray: np.ndarray, most_work: float) -> tuple[np.ndarray, bool]:
    """Each parameter diverges as it does along the ray, and also the other way if some direction lets it.

    The signs are for the columns as given, and come with whether every parameter was tried.
    """
    (logit, column), centred = working.comparisons.coordinates, working.span.T
    is_intercept, centre = column == 0, np.append(0, working.source.centre)[column]
    shifts = sparse.csr_array((centre, (logit, np.arange(len(logit)))))[logit[is_intercept]]
    intercepts = centred[is_intercept] - shifts @ centred
    intercepts[np.abs(intercepts) <= ZERO * (np.abs(centred[is_intercept]) + abs(shifts) @ np.abs(centred))] = 0
    forms = centred.copy()
    forms[is_intercept] = intercepts
    infinite = np.asarray(forms.any(axis=1))
    forms, ray = unit(forms[infinite]), unit(ray)
    along = forms @ ray
    either, certain = _reversible(working, ray, forms * np.sign(along)[:, None], most_work)
    signs = np.full(len(infinite), "")
    signs[infinite] = np.where(either, "±", np.where(along > 0, "+", "-"))
    return signs, certain


def _reversible(working: WorkingSet, ray: np.ndarray, forms: np.ndarray, most_work: float) -> tuple[np.ndarray, bool]:
    """Which of these forms, none negative on the ray, is negative elsewhere in the cone; and if all were tried."""
    either, work, added = ~np.asarray(forms.any(axis=1)), 0.0, VALUES_ADDED // len(ray)
    undecided = ~either & ~cones.held_by_single_rows(working.rows, forms)
    if undecided.any() and not working.is_whole:
        working.holds(ray[None], strictly=True, added=added)
    for _ in range(MOST_ROUNDS):
        if not undecided.any() or (work := work + 4 * working.rows.size * len(ray)) > most_work:
            break
        basis, middle = cones.centre(working.rows, ray)
        rows, turned = unit(working.rows @ basis), unit(forms @ basis)
        # Most forms turn negative on a straight line from the centre, before it leaves the cone.
        shots = middle - turned[undecided] * (1.05 * np.abs(turned[undecided] @ middle) + 0.01)[:, None]
        witnesses = unit(shots[(rows @ shots.T > 0).all(axis=0)])
        for term in np.flatnonzero(undecided):
            if work <= most_work and not (witnesses @ turned[term] < -ZERO).any():
                way_out, spent = cones.escape(rows, turned[term])
                undecided[term], work = way_out is not None, work + spent
                witnesses = witnesses if way_out is None else np.vstack([witnesses, way_out])
        if not len(witnesses):
            break
        sound = witnesses[working.holds(witnesses @ basis.T, strictly=False, added=added)]
        either |= (turned @ sound.T < -ZERO).any(axis=1)
        undecided &= ~either
    return either, not undecided.any()


@dataclass(frozen=True, eq=False)
class Separation:
    """`find_separation` lays its arrays out as directions. A family lays them out as it does its parameters."""

    signs: np.ndarray  # "+", "-", "±" or "", for the columns as given.
    n_rows: int  # Those that have weight.
    n_separated: int  # Those that rule out some class with certainty.
    complete: bool  # Every row's own class is certain.
    signs_certain: bool  # If not, a "+" or "-" may be only one of two ways in which the term can diverge.
    theta: np.ndarray  # Far enough out for the separated comparisons to count for nothing.
    flat: np.ndarray | None = None  # Its rows span the separating directions. A fitter gives them as it does `signs`.


def find_separation(
    source: Source,
    comparisons: Comparisons,
    fitted: np.ndarray,
    refit: Callable[[Source], np.ndarray],
    sign_work: float = SIGN_WORK,
) -> Separation | None:
    """No column may be aliased. `fitted` is where a solver stopped, and `refit` runs one on other rows."""
    rows = for_host(source)
    plain, scale = rows.sum(_column_sizes)
    scale = np.sqrt(scale / scale[0])[comparisons.coordinates[1]]
    # Only the rows' pattern matters, and uneven weights or offsets would bury some rows in others' rounding.
    span, guess = _beyond_overlap(rows, comparisons, fitted if all(plain) else refit(source.map(_pattern)))
    ray: np.ndarray | None = guess
    while len(span):
        sizes = np.abs(span * scale).max(axis=1)
        span = np.where(np.abs(span * scale) > ZERO * sizes[:, None], span, 0) / sizes[:, None]
        working = WorkingSet(rows, comparisons, span)
        ray, ties = _interior(working, np.zeros(len(span)) if ray is None else ray * sizes)
        if ray is not None:
            signs, certain = divergent_signs(working, ray, sign_work)
            reach = working.reach(ray, fitted, FAR)
            far = fitted + reach.distance * (ray @ span)
            return Separation(signs, reach.n_rows, reach.n_separated, reach.complete, certain, far, span)
        if ties is None:
            break
        span = cones.null_space(ties) @ span
    return None


def negated(signs: np.ndarray) -> list[str]:
    """Those of minus the parameters, as a threshold is minus an intercept."""
    return [{"+": "-", "-": "+"}.get(sign) or str(sign) for sign in signs]


def most_moved(flat: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """A mask of coordinates, one for each flat direction, that no combination of those leaves all unchanged.

    Holding them still leaves a Hessian that can be inverted. Any such choice is right; weighing by curvature makes
    this one free of the columns' units.
    """
    return lu((flat * np.sqrt(np.maximum(curvatures, np.finfo(float).tiny))).T, p_indices=True)[0] < len(flat)


def _column_sizes(block: Block) -> tuple[list[bool], np.ndarray]:
    """Whether the rows have no weights, offsets or soft labels, and the columns' sums of squares."""
    counts = (block.outcome.weights() > 0).astype(float)
    squares = np.append(counts.sum(), block.X.transposed_times(counts[None], squared=True))
    return [not (block.outcome.weight.size or block.outcome.offset.size or block.outcome.shares.size)], squares


def pattern(outcome: Outcome) -> Outcome:
    """All of an outcome that separation depends on."""
    y, shares = outcome.y, np.sign(outcome.shares)
    if shares.size:
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    return Outcome(np.where((y > 0) & (y < 1), 0.5, y), np.sign(outcome.weights()), shares=shares)


def _pattern(block: Block) -> Block:
    return block._replace(outcome=pattern(block.for_host().outcome))


def _beyond_overlap(source: Source, comparisons: Comparisons, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions that span every separating one, and the fit's own coordinates among them.

    Weigh each comparison by its fitted chance of being lost, and regress 1 on their forms. If every fitted value
    is below 1, weight·(1 − value) is positive and sums the forms to zero, so no direction can favour any of them
    without harming another. Comparisons that spoil this are cut, and the rest are tried again.
    """
    tests = fitted[None]
    for _ in range(MOST_CUTS):
        weigh = partial(_chance_of_losing, comparisons, tests)
        rank = reveal(source, comparisons, weigh)
        regression = rank.solve(source.sum(partial(_pull, comparisons, tests)))
        if not source.sum(partial(_count_spoilers, comparisons, tests, regression)):
            return rank.null, fitted[~rank.kept]
        tests = np.vstack([tests, regression])
    return np.eye(len(fitted)), fitted


def _chance_of_losing(comparisons: Comparisons, tests: np.ndarray, block: Block) -> np.ndarray:
    """By the fit, which is the first of the tests. It is 0 if doubtful, or cut by one of the others."""
    margins, present = comparisons.margins(block, tests), comparisons.present(block)
    chance = comparisons.chances(margins[0], present)
    return chance * (present & (chance >= DOUBTFUL) & (margins[1:] < OVERLAP).all(axis=0))


def _pull(comparisons: Comparisons, tests: np.ndarray, block: Block) -> np.ndarray:
    return comparisons.transposed(block, _chance_of_losing(comparisons, tests, block)[None])[0]


def _count_spoilers(comparisons: Comparisons, tests: np.ndarray, regression: np.ndarray, block: Block) -> int:
    spoils = comparisons.margins(block, regression[None])[0] >= OVERLAP
    return int(np.count_nonzero(_chance_of_losing(comparisons, tests, block)[spoils]))


def _interior(working: WorkingSet, ray: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A direction that favours every comparison that the span moves, or else some that none can favour."""
    for _ in range(MOST_ROUNDS):
        if working.holds(ray[None], strictly=True)[0]:
            return ray, None
        found = cones.interior(working.rows)
        if found is None:
            break
        ray, tied = found
        if tied.any():
            return None, working.rows[tied]
    return None, None
