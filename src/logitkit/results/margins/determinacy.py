"""Whether the data determines the probabilities of rows in which some columns have been set.

A row that moves along an aliased direction has none. One that moves along the diverging directions has a limit, 0 or
1, if every separating direction takes it the same way. By Farkas's lemma that is so when its moves are a sum, with no
weight below 0, of those of the fitted rows that are separated.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.linalg import lsqr

from logitkit.data.table import Categories, Label
from logitkit.fitting.softmax.influence import DECIDED
from logitkit.formula.nodes import inputs
from logitkit.inference.estimability import CANCELS, FlatDirections, moves, without_rounding
from logitkit.matrices import parts
from logitkit.responses.response import ARRAYS
from logitkit.results.margins.populations import Population, indicator_matrix
from logitkit.runtime.blocks import tiles

IN_CONE = 1e-6  # The distance within which a unit vector lies in a cone.
LEAST_SQUARES_ERROR = 1e-14  # Of the absorbed effects' moves.
MOST_SEPARATED_LEVELS = 100  # Each adds a dimension to the cone.


class Determinacy:
    """Its directions go on from the flat parameters to any absorbed effects, as the gradients of means do."""

    def __init__(self, flat: FlatDirections, rows: Population) -> None:
        self._rows, self._n_parameters = rows, flat.aliased.shape[1]
        self._aliased, self._diverging = flat.aliased, flat.diverging
        if rows.absorbed and (len(flat.every) or len(rows.absorbed) > 1):
            self._aliased = self._with_effects(flat.aliased, self._fitted)
            self._diverging = self._with_separated_levels(self._with_effects(flat.diverging, self._overlap))
        self._every = np.nan_to_num(np.vstack([self._aliased, self._diverging]))
        self._moved = flat.every[:, : rows.record.estimate.coef.size].any(axis=0)

    def estimable(self, gradients: np.ndarray) -> np.ndarray:
        """They are for the columns as given."""
        return ~np.any(moves(gradients[:, : self._every.shape[1]], self._every), axis=1)

    def at(self, rows: Population, held: Collection[str], name: str, values: Sequence[Label]) -> np.ndarray:
        """For each value of a column. The columns that are `held` have already been set in these rows."""
        changed, names, found = {name, *held}, self._moved_columns(rows), np.ones(len(values), bool)
        regrouped = not changed.isdisjoint(rows.record.options.absorb or ())
        aliased = np.vstack([self._aliased, self._among_effects]) if regrouped else self._aliased
        n_directions = len(aliased) + len(self._diverging)
        if not n_directions or (changed.isdisjoint(names) and not regrouped):  # Each row moves as it did in the fit.
            return found
        distinct = _distinct(rows, names - {name})
        n = distinct.table.n_rows
        for some in tiles(len(values), n * n_directions * len(rows.record.estimate.coef), fewest_rows=1):
            chosen = np.repeat(np.arange(len(values))[some], n)
            trial = distinct.take(np.arange(len(chosen)) % n).with_values(name, values, chosen)
            undetermined = self._moves_along(trial, aliased)
            if len(self._diverging):
                places, falls = self._falls(trial)
                undetermined[places[~_in_cone(falls, self._cone)]] = True
            found[chosen[undetermined & trial.is_fitted]] = False
        return found

    @cached_property
    def mean_row(self) -> np.ndarray:
        """Of the design, over the rows that are not separated."""
        return parts.transposed_times(self._overlap.design, self._overlap.shares[None])[0]

    def _moved_columns(self, rows: Population) -> set[str]:
        """Those of the table that enter a term whose coefficients some direction moves."""
        design, moved = rows.record.design, np.any(self._moved.reshape(rows.record.estimate.coef.shape), axis=0)
        terms = (term for term in design.terms if moved[design.positions([term])].any())
        return set(inputs(*(node for term in terms for factor in term.factors for node in factor.nodes)))

    def _logits(self, rows: Population, directions: np.ndarray, absolute: bool = False) -> np.ndarray:
        """Directions by logits by rows. With `absolute`, the sizes of their terms."""
        record, n = rows.record, rows.table.n_rows
        coef, first, design = record.estimate.coef, int(record.design.intercept), rows.design
        if absolute:
            design, directions = parts.absolute(design), np.abs(directions)
        slopes = directions[:, : coef.size].reshape(len(directions) * len(coef), -1)
        found, start = parts.logits(design, slopes[:, first:], slopes[:, :first].sum(axis=1), n), self._n_parameters
        for factor in rows.absorbed if directions.shape[1] > start else ():
            found += directions[:, start + factor.codes]
            start += len(factor.of_levels)
        return found.reshape(len(directions), len(coef), n)

    def _moves_along(self, rows: Population, aliased: np.ndarray) -> np.ndarray:
        """A mask of the rows. Along an aliased direction all the thresholds of a logit move together."""
        if not len(aliased):
            return np.zeros(rows.table.n_rows, bool)
        coef, threshold = rows.record.estimate.coef, np.zeros(1)
        if rows.record.estimate.ancillary:
            threshold = aliased[:, coef.size : coef.size + len(coef), None]
        sizes = self._logits(rows, aliased, absolute=True) + np.abs(threshold)
        return np.any(without_rounding(self._logits(rows, aliased) - threshold, sizes), axis=(0, 1))

    def _falls(self, rows: Population) -> tuple[np.ndarray, np.ndarray]:
        """For each class that the fit rules out in a row: that row, and how its log odds move along the directions.

        The moves have length 1. Those that are 0 are left out, as the probability is then small but finite.
        """
        record, directions = rows.record, self._diverging
        logits, thresholds = self._fitted_logits(rows), directions[:, record.estimate.coef.size :]
        shifts, sizes = (self._logits(rows, directions, absolute) for absolute in (False, True))
        places, falls = [np.empty(0, np.intp)], [np.empty((0, len(directions)))]
        for own, ruled_out in enumerate(record.link.probabilities(logits, ARRAYS) < DECIDED):
            by_logit, cuts, by_cut = record.link.log_odds_slopes(logits[:, ruled_out], own)
            slopes = np.vstack([by_logit, *by_cut])
            slopes[np.abs(slopes) < DECIDED] = 0  # By a rival that is ruled out too. The rest then cancel less exactly.
            slack = DECIDED / CANCELS if len(slopes) > 1 else 1
            of_cuts = np.repeat(thresholds[:, list(cuts), None], slopes.shape[1], axis=2)
            fall = np.einsum("dkn,kn->nd", np.hstack([shifts[..., ruled_out], of_cuts]), slopes)
            size = np.einsum("dkn,kn->nd", np.hstack([sizes[..., ruled_out], np.abs(of_cuts)]), np.abs(slopes))
            fall = without_rounding(fall, size * slack)
            moving = fall.any(axis=1)
            places.append(np.flatnonzero(ruled_out)[moving])
            falls.append(fall[moving] / np.linalg.norm(fall[moving], axis=1, keepdims=True))
        return np.concatenate(places), np.concatenate(falls)

    def _fitted_logits(self, rows: Population) -> np.ndarray:
        return self._logits(rows, rows.record.estimate.coef.reshape(1, -1))[0] + rows.offset

    @cached_property
    def _cone(self) -> np.ndarray:
        rows = _distinct(self._rows, self._moved_columns(self._rows))
        places, falls = self._falls(rows)
        return np.unique(falls[rows.is_fitted[places] & ~np.isnan(falls).any(axis=1)], axis=0)

    def _with_effects(self, directions: np.ndarray, still: Population) -> np.ndarray:
        """With the moves of the absorbed effects that keep these rows `still`, each beside its nearest threshold."""
        indicators = _indicators(still)
        effects = np.zeros((len(directions), indicators.shape[1]))
        for own, direction in zip(effects, directions[:, None], strict=True):
            shifts, sizes = (self._logits(still, direction, absolute)[0, 0] for absolute in (False, True))
            if still.record.estimate.ancillary:
                of_cuts = direction[0, still.record.estimate.coef.size + self._from_cuts(still).argmin(axis=0)]
                shifts, sizes = shifts - of_cuts, sizes + np.abs(of_cuts)
            own[:] = without_rounding(-_least_squares(indicators, shifts), sizes.max())
        return np.hstack([directions, effects])

    def _with_separated_levels(self, diverging: np.ndarray) -> np.ndarray:
        """A level that has only separated rows is a direction by itself. If those are many, their moves are NaN."""
        if not len(diverging):
            return diverging
        fitted, overlap = (_indicators(rows).sum(axis=0) > 0 for rows in (self._fitted, self._overlap))
        free = self._n_parameters + np.flatnonzero(fitted & ~overlap)
        if len(free) > MOST_SEPARATED_LEVELS:
            diverging[:, free] = np.nan
            return diverging
        return np.vstack([diverging, free[:, None] == np.arange(diverging.shape[1])])

    @cached_property
    def _among_effects(self) -> np.ndarray:
        """With several factors: a blend of all the directions that move their effects and no fitted row."""
        if len(self._rows.absorbed) < 2:
            return self._aliased[:0]
        indicators = _indicators(self._overlap)
        blend = np.random.default_rng(0).uniform(1, 2, indicators.shape[1])
        null = blend - _least_squares(indicators, indicators @ blend)
        return np.append(np.zeros(self._n_parameters), null)[None]

    @cached_property
    def _fitted(self) -> Population:
        rows = self._rows
        return rows.take(np.flatnonzero(rows.is_fitted & (rows.outcome.weights() > 0)))

    @cached_property
    def _overlap(self) -> Population:
        """The fitted rows that are not separated."""
        return self._fitted.take(np.flatnonzero(self._from_cuts(self._fitted).min(axis=0) < -np.log(DECIDED)))

    def _from_cuts(self, rows: Population) -> np.ndarray:
        """Cuts by rows: how far each logit is from each of the link's cuts."""
        return np.abs(self._fitted_logits(rows)[0] - rows.record.link.cuts[:, None])


def _indicators(rows: Population) -> sparse.csr_array:
    """Of their absorbed levels."""
    each = [indicator_matrix(factor.codes, len(factor.of_levels)) for factor in rows.absorbed]
    return sparse.hstack(each, format="csr")


def _distinct(rows: Population, names: Collection[str]) -> Population:
    """One row with weight for each combination of these columns and the absorbed levels."""
    columns = [rows.table.columns[name] for name in names]
    keys = [own.codes if isinstance(own, Categories) else np.nan_to_num(own.values, nan=np.inf) for own in columns]
    keys += [factor.codes for factor in rows.absorbed]
    weighted = np.flatnonzero(rows.outcome.weights() > 0)
    combined = np.zeros(len(weighted), np.intp)
    for key in keys:
        own = np.unique(key[weighted], return_inverse=True)[1]
        combined = np.unique(combined * len(weighted) + own, return_inverse=True)[1]
    return rows.take(weighted[np.unique(combined, return_index=True)[1]])


def _least_squares(indicators: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    scale = 1 / np.sqrt(np.maximum(indicators.sum(axis=0), 1))  # With one factor, a single step then solves it.
    scaled, error = indicators @ sparse.diags_array(scale), LEAST_SQUARES_ERROR
    return scale * lsqr(scaled, values, atol=error, btol=error, conlim=0)[0]


def _in_cone(vectors: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Which of these unit vectors are sums of the edges with no weight below 0.

    Each that is tested settles others too: those that the same edges give, or that its residual shows to be outside.
    """
    inside, waiting = np.zeros(len(vectors), bool), np.flatnonzero(~np.isnan(vectors).any(axis=1))
    while len(waiting) and len(edges):
        rest = vectors[waiting]
        nearness = edges @ rest[0]
        if nearness.max() > 1 - IN_CONE**2 / 2:
            used, residual = edges[[nearness.argmax()]], np.zeros(edges.shape[1])
        else:
            weights = nnls(edges.T, rest[0])[0]
            used, residual = edges[weights > 0], rest[0] - weights @ edges
        if (distance := np.linalg.norm(residual)) > IN_CONE:
            settled = rest @ residual > IN_CONE * distance
        else:
            weights = np.linalg.lstsq(used.T, rest.T)[0].clip(0)
            settled = np.linalg.norm(rest - weights.T @ used, axis=1) <= IN_CONE
            inside[waiting[settled]] = inside[waiting[0]] = True
        settled[0] = True
        waiting = waiting[~settled]
    return inside
